"""Source is preprocessed and compiled for the CPU that was asked for."""

import pickle
import re

import pytest

import polyscop as ps
from polyscop import native
from polyscop.cli import main
from polyscop.toolchain import compilers

pytestmark = pytest.mark.skipif(not native.Target.host().is_x86, reason="names x86 CPUs")

WIDE = "skylake-avx512"
LOOP = "for (int i = 0; i < n; i++) a[i] = a[i] * a[i] + 1;"
ROWS_AND_LOOKUPS = """
void rows(int n, double a[][2100], double *restrict x, double *restrict y) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) y[i] += a[i][j] * x[j];
}
void lookups(int n, int *at, float *table, float *restrict y) {
  for (int i = 0; i < n; i++) y[i] = table[at[i]];
}
"""
WIDTH = """int width(void) {
#if defined __AVX512F__
  return 512;
#elif defined __AVX2__
  return 256;
#endif
  return 128;
}
"""


@pytest.fixture(autouse=True, params=["any clang", "ziglang"])
def compiler(request, monkeypatch):
    if request.param == "ziglang":
        monkeypatch.setattr(compilers.shutil, "which", lambda name: None)


def functions_of(program):
    assembly = native.emit_assembly(program.text, native.Target.named(program.cpu))
    return dict(re.findall(r"(?ms)^([a-z][\w.]*):(.*?)^\.Lfunc_end", assembly))


def test_a_zen_gets_sse4a_only_where_the_source_asks_for_it():
    shuffle = """typedef char V __attribute__((vector_size(16)));
        V f(V a, V b) { return __builtin_shufflevector(a, b, 0, 1, 2, 16, 17, 5, 6, 7, -1, -1, -1, -1,
                                                       -1, -1, -1, -1); }"""
    asked = """typedef long long V __attribute__((vector_size(16)));
        V f(V a, V b) { return __builtin_ia32_insertq(a, b); }"""
    for source, cpu, is_used in [
        (shuffle, "amdfam10", True),
        (shuffle, "znver3", False),
        (asked, "znver3", True),
    ]:
        assert ("insertq" in functions_of(ps.parse(source, cpu=cpu).optimize(cpu=cpu))["f"]) == is_used


@pytest.mark.parametrize("cpu", ["icelake-server", "znver5"])
def test_jammed_rows_are_not_gathered(cpu):
    functions = functions_of(ps.parse(ROWS_AND_LOOKUPS, cpu=cpu).optimize(cpu=cpu))
    assert functions["rows"].count("vfmadd") >= 8 and "vgather" not in functions["rows"]
    assert "vgather" in functions["lookups"]


@pytest.mark.parametrize("language", ["c", "ll"])
def test_assembly_and_intrinsics_bring_no_other_instructions(language):
    source = f"""void relax(void) {{ __asm__ volatile("pause"); }}
        void beside(int n, float *a) {{ {LOOP} }}
        void within(int n, float *a) {{ __asm__ volatile("nop" :: "r"(n)); __builtin_ia32_pause(); {LOOP} }}
    """
    program = ps.parse(source, cpu=WIDE)
    program = ps.parse(program.text, "ll") if language == "ll" else program
    code = functions_of(program.optimize(cpu="x86-64"))
    assert "mulps" in code["beside"] and "mulps" in code["within"]
    assert not re.search(r"\tv|%[yz]mm", "".join(code.values()))


def test_macros_describe_the_cpu_however_it_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.c").write_text(WIDTH)
    program = ps.load("k.c", cpu=WIDE)
    main(["opt", "k.c", "--cpu", "x86-64-v3", "-o", "k.ll"])
    assert "ret i32 256" in (tmp_path / "k.ll").read_text()
    monkeypatch.chdir("/")
    assert "ret i32 512" in program.optimize().text
    assert "ret i32 256" in pickle.loads(pickle.dumps(program)).optimize(cpu="haswell").text
    assert (
        program.compile(cpu="x86-64").width() == program.compile(cpu="x86-64", optimize=False).width() == 128
    )


def test_a_name_that_the_compiler_does_not_know_gets_the_same_vectors():
    assert "ret i32 256" in ps.parse(WIDTH, cpu="core_4th_gen_avx").optimize().text


def test_what_was_made_for_one_cpu_is_refused_for_another_only_if_the_source_minds():
    kernel = f"void f(int n, float *a) {{ {LOOP} }}"
    program = ps.parse(kernel, cpu=WIDE)
    assert "%zmm" not in functions_of(program.optimize(ps.Schedule(program.scops()[0]), cpu="haswell"))["f"]
    program = ps.parse(kernel + WIDTH, cpu=WIDE)
    with pytest.raises(ps.PolyscopError, match="load it with cpu='haswell'"):
        program.optimize(ps.Schedule(program.scops()[0]), cpu="haswell")
    with pytest.raises(ps.PolyscopError, match="depends on the CPU"):
        program.run_passes("gvn").optimize(cpu="haswell")


def test_an_intrinsic_that_the_cpu_lacks_is_an_error():
    program = ps.parse("unsigned f(unsigned x) { return __builtin_ia32_crc32si(0, x); }", cpu=WIDE)
    with pytest.raises(ps.InputError, match="needs target feature"):
        program.optimize(cpu="x86-64")


@pytest.mark.parametrize("change", [lambda path: path.unlink(), lambda path: path.write_text("int other;")])
def test_a_program_outlives_its_file(tmp_path, change):
    (tmp_path / "k.c").write_text("int f(void) { return 7; }")
    program = ps.load(tmp_path / "k.c", cpu=WIDE)
    change(tmp_path / "k.c")
    with pytest.warns(UserWarning, match="has changed since it was loaded"):
        assert program.compile(cpu="x86-64").f() == 7


@pytest.mark.parametrize("cpu", ["x86-64", WIDE])
def test_a_target_attribute_holds(cpu):
    source = f"""__attribute__((target("avx2,fma"))) void newer(int n, float *a) {{ {LOOP} }}
        __attribute__((target("no-avx"))) void older(int n, float *a) {{ {LOOP} }}
        __attribute__((target_clones("avx2", "default"))) void both(int n, float *a) {{ {LOOP} }}"""
    code = functions_of(ps.parse(source).optimize(cpu=cpu))
    assert "vfmadd" in code["newer"] and re.search("%[yz]mm", code["both.avx2.0"])
    assert "\tmulps" in code["older"] and "fma" not in code["older"] and "\tv" not in code["older"]

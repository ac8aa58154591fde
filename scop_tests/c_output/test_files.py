"""`Program.to_c` and `polyscop opt -o OUT.c`: the user's file, with new loops in it."""

import shutil
import subprocess

import numpy as np
import pytest

import polyscop as ps
from polyscop.cli import main
from scop_tests.c_output.building import Built, assert_same, random

CPU = "haswell"
COLUMNS = """for (j = 0; j < n; j++)
    for (i = 0; i < n; i++) b[i][j] = a[i][j] * 0.3 + b[i][j];"""


def function(body, before="", after="return 0;"):
    header = "double f(int n, double a[n][n], double b[n][n])"
    return f"{before}\n{header} {{\n  int i, j;\n  {body}\n  {after}\n}}\n"


def compare(source, result, sizes=(0, 1, 70), **options):
    """Returns how often new loops ran."""
    built, plain = Built(result, **options), ps.parse(source, **options).compile(optimize=False)
    for n in sizes:
        assert_same(built.module.f, plain.f, n, random(n, n), random(n, n) + 1)
    return built.new_runs


def kept(result):
    return [remark.message for remark in result.remarks if remark.stage == "c"]


def test_a_product_gets_register_tiles_and_keeps_its_bits(tmp_path):
    body = """for (i = 0; i < n; i++)
    for (j = 0; j < n; j++)
      for (int k = 0; k < n; k++) b[i][j] += 0.7 * a[i][k] * a[k][j];"""
    result = ps.parse(source := function(body)).to_c(cpu=CPU)
    assert "ps_double4 b_held[" in result.text and "for (long k " in result.text and body in result.text
    assert compare(source, result, sizes=(0, 2, 37, 48)) == 2
    result.save(tmp_path / "out.c")
    for compiler in filter(shutil.which, ("gcc", "clang")):
        subprocess.run([compiler, "-Wall", "-Werror", "-fsyntax-only", "out.c"], cwd=tmp_path, check=True)


@pytest.mark.skipif(not shutil.which("gcc"), reason="the warning is gcc's")
def test_gcc_does_not_warn_of_partial_tiles_that_constant_sizes_never_reach(tmp_path):
    source = """#include <stdlib.h>
static void sums(int n, double a[800][800], double x[800], double y[800]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) x[i] += a[i][j] * y[j];
}
void fill(void *, void *, void *);
void f(void) {
  void *a = malloc(8 * 800 * 800), *x = malloc(8 * 800), *y = malloc(8 * 800);
  fill(a, x, y), sums(800, a, x, y), fill(a, x, y);
}
"""
    result = ps.parse(source).to_c(cpu=CPU)
    assert "x_held" in result.text
    result.save(tmp_path / "out.c")
    subprocess.run(["gcc", "-O3", "-Wall", "-Werror", "-c", "out.c"], cwd=tmp_path, check=True)


def test_overlapping_arrays_take_the_original_text():
    source = function(COLUMNS)
    built, plain = Built(ps.parse(source).to_c(cpu=CPU)), ps.parse(source).compile(optimize=False)
    memories = random(80 * 80), random(80 * 80)
    for module, memory in zip((built.module, plain), memories, strict=True):
        module.f(70, memory[:4900].reshape(70, 70), memory[69:4969].reshape(70, 70))
    assert built.new_runs == 0 and (memories[0] == memories[1]).all()


def test_all_else_is_kept_byte_for_byte(tmp_path):
    data = b"\xef\xbb\xbf" + function("/* caf\xe9 */ " + COLUMNS + " // end").replace("\n", "\r\n").encode(
        "latin-1"
    )
    folder = tmp_path / "my cöde"
    folder.mkdir()
    (folder / "k.c").write_bytes(data)
    assert main(["opt", str(folder / "k.c"), "-o", str(folder / "out.c"), "--cpu", CPU]) == 0
    written, nest = (folder / "out.c").read_bytes(), COLUMNS.replace("\n", "\r\n").encode()
    before, after = data[3:].split(nest)
    assert written.startswith(data[:3]) and before in written and nest in written and written.endswith(after)
    assert b"done = 1;" in written and written.count(b"\n") == written.count(b"\r\n")


@pytest.mark.parametrize(
    "body, before, after",
    [
        (COLUMNS, "", "return i + 100 * j;"),
        (f"double s = n; i = 3; {COLUMNS[:-1]}, s = a[i][j];", "", "return s + i;"),
        (f"int m = n; m -= 2; n = m; {COLUMNS}", "", "return m;"),
        (f"if (n > 3) {COLUMNS} else return 1;", "", "return 0;"),
        (f'for (int t = 0; t < 2; t++) {{ __asm__(""); {COLUMNS.replace("0.3", "t")} }}', "", "return 0;"),
        (
            COLUMNS.replace("0.3", "g[j] * k.scale"),
            "double g[99] = {1, 2}; struct { float scale; } k = {3};",
            "return 0;",
        ),
        ("double w[2] = {n, 2}; " + COLUMNS.replace("0.3", "w[j % 2]"), "", "return 0;"),
        (COLUMNS.replace("0.3", "half(j)"), "static double half(int x) { return x / 2.0; }", "return 0;"),
        (
            "int done = 1, lane = 2, ps_min = 3; " + COLUMNS.replace("0.3", "(done + lane + ps_min)"),
            "",
            "return 0;",
        ),
        (f"\n#ifdef _OPENMP\n#pragma omp parallel for private(i)\n#endif\n{COLUMNS}", "", "return 0;"),
        ("double größe = n; " + COLUMNS.replace("b[i][j];", "größe;"), "", "return 0;"),
        ("double g$ = n; " + COLUMNS.replace("b[i][j];", "g$;"), "", "return 0;"),
        (f"{COLUMNS} double s = 2; {COLUMNS.replace('0.3', 's')}", "", "return s;"),
        (COLUMNS.replace("+ b[i][j]", "+ TWICE(b[i][j])"), "#define TWICE(x) 2 * x", "return 0;"),
    ],
)
def test_variables_cross_the_ends_of_a_nest(body, before, after):
    source = function(body, before, after).replace("int i, j;", "int i = 0, j = 0;")
    result = ps.parse(source).to_c(cpu=CPU)
    assert not kept(result) and compare(source, result) > 0


@pytest.mark.parametrize(
    "body, before, reason",
    [
        ("NEST", f"#define NEST {' '.join(COLUMNS.split())}", "inside a macro"),
        (f"TIMED({COLUMNS})", "#define TIMED(x) x", "inside a macro"),
        (f"\n#pragma omp for\n{COLUMNS}", "", "team of threads"),
        (COLUMNS.replace("j = 0", "j = 0, b[0][0] = 1"), "", "effect before"),
        (f"if (n) {COLUMNS.replace('+ b[i][j];', 'AND;')}", "#define AND + 1; n = 5", "in braces"),
    ],
)
def test_a_nest_that_cannot_be_spliced_stays_with_a_remark(body, before, reason):
    source = function(body, before, "return n;")
    result = ps.parse(source).to_c(cpu=CPU)
    [message] = kept(result)
    assert result.text == source and reason in message


@pytest.mark.parametrize(
    "defines, runs", [({}, 1), ({"SCALE": 2}, 0), ({"LIMIT": 9}, 0), ({"REAL": "float"}, 0)]
)
def test_a_build_with_other_macros_takes_the_original_text(defines, runs):
    defaults = {"SCALE": 3, "LIMIT": 70, "REAL": "double"}
    head = "".join(f"#ifndef {name}\n#define {name} {text}\n#endif\n" for name, text in defaults.items())
    body = "REAL r = 0.1; " + COLUMNS.replace("0.3", "SCALE * r").replace("i < n", "i < ROWS")
    source = function(body, head + "enum { ROWS = LIMIT };")
    assert compare(source, ps.parse(source).to_c(cpu=CPU), sizes=[70], defines=defines) == runs


def test_only_marked_regions_get_new_loops_and_take_a_schedule():
    source = function(f"{COLUMNS}\n#pragma scop\n  b[0][0] = 2;\n  {COLUMNS}\n#pragma endscop")
    program = ps.parse(source, cpu=CPU)
    [scop] = program.scops()
    mapped = ps.Schedule(scop, ps.Schedule(scop).tile(j=8, i=4).tree)
    for result in (program.to_c(), program.to_c(mapped)):
        assert result.text.index("#pragma scop") < result.text.index("int done")
        assert compare(source, result, sizes=[70]) == 1


def test_a_script_with_threads_from_the_command_line(tmp_path, capsys):
    (tmp_path / "k.c").write_text(source := function(COLUMNS))
    (tmp_path / "steps").write_text('polyscop schedule 1\ninterchange("j", "i")\nparallelize("i")\n')
    command = ["opt", str(tmp_path / "k.c"), "--schedule", str(tmp_path / "steps"), "--threads", "2", "-o"]
    assert main([*command, str(tmp_path / "out.c")]) == 0
    text = (tmp_path / "out.c").read_text()
    assert "#pragma omp parallel for num_threads(2)" in text and compare(source, text) == 3
    assert main([*command, str(tmp_path / "k.c")]) == 1 and "replace the input" in capsys.readouterr().err


def test_a_buffer_that_dies_becomes_a_ring():
    source = function(
        """double (*t)[n] = __builtin_malloc(sizeof(double[n][n]));
  for (i = 0; i < n; i++) for (j = 1; j < n; j++) t[i][j] = a[i][j - 1] + a[i][j];
  for (i = 1; i < n - 1; i++) for (j = 1; j < n; j++) b[i][j] = t[i - 1][j] + t[i + 1][j];
  __builtin_free(t);"""
    )
    program = ps.parse(source)
    result = program.to_c(ps.Schedule(*program.scops()).localize("t").shift("i#2", 1).fuse("i").contract())
    assert ", 3)]" in result.text and compare(source, result, sizes=[2, 20]) == 2


def test_a_fragment_comes_back_as_a_function():
    result = ps.parse("for (j = 0; j < N; j++)\n  for (i = 0; i < N; i++) b[i][j] += a[i][j];").to_c(cpu=CPU)
    a, b, built = random(70, 70), np.zeros((70, 70)), Built(result)
    built.module.fragment(N=70, a_size1=70, b_size1=70, a=a, b=b)
    assert built.new_runs == 1 and (a == b).all()


@pytest.mark.parametrize("last", ["", "s = 1;"])
def test_a_fragment_in_a_file_gives_plain_c_without_warnings(tmp_path, last):
    (path := tmp_path / "déjà vu.c").write_text(f"#pragma scop\n{COLUMNS}\n#pragma endscop\n{last}")
    result = ps.load(path).to_c(cpu=CPU)
    assert not kept(result) and "#line" not in result.text
    assert result.text.index("void fragment(int n") < result.text.index("#pragma scop")
    result.save(tmp_path / "out.c")
    for compiler in filter(shutil.which, ("gcc", "clang")):
        subprocess.run([compiler, "-Wall", "-Werror", "-c", "out.c"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    "scale, before, defines",
    [
        ("(double)j * 0.1", "#define double float", {}),
        ("0.3", "#define long short", {}),
        ("size", "", {"size": 3, "start": 4}),
    ],
)
def test_macros_leave_the_words_of_new_loops_alone(scale, before, defines):
    nest = COLUMNS.replace("0.3", scale).replace("b[i][j] =", "b[i][j] = 1 / 3.0 + sqrt(i) +")
    source = "double sqrt(double);" + function(f"\n{before}\n{nest}")
    program = ps.parse(source, defines=defines)
    result = program.to_c(ps.Schedule(*program.scops()).interchange("j", "i"))
    assert "push_macro" in result.text and compare(source, result, sizes=[70], defines=defines) == 1


def test_other_languages_and_changed_files_are_refused(tmp_path):
    with pytest.raises(ps.PolyscopError, match="c_function"):
        ps.parse("void f() {}", "c++").to_c()
    (tmp_path / "k.c").write_text(function(COLUMNS))
    program = ps.load(tmp_path / "k.c")
    (tmp_path / "k.c").write_text(function(""))
    with pytest.raises(ps.InputError, match="has changed"):
        program.to_c()


def test_a_schedule_of_the_source_level():
    body = "for (j = 0; j < n; j++) { double s = 1; for (i = n - 1; i >= 0; i--) b[i][j] = s += a[i][j]; }"
    program = ps.parse(source := function(body))
    schedule = ps.Schedule(*program.scops(level="source")).interchange("j", "i")
    assert compare(source, program.to_c(schedule), sizes=[9]) == 1
    built = Built(ps.c_function(schedule))
    assert_same(built.module.f, program.compile(optimize=False).f, 9, random(9, 9), random(9, 9))
    assert built.new_runs == 1

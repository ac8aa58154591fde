"""A compiler's flags, in `load`, on the command line and in a compilation database."""

import ctypes.util
import json
import os
from pathlib import Path

import llvmlite.binding as llvm
import pytest

import polyscop as ps
from polyscop import native
from polyscop.cli import main
from polyscop.runtime.openmp import load_openmp
from polyscop.toolchain import compilers
from polyscop.toolchain.flags import flag_words

x86_only = pytest.mark.skipif(not native.Target.host().is_x86, reason="names x86 CPUs")
LOOP = "void f(real *a) {\n  for (int i = 0; i < N; i++) a[i] = 0;\n}\n"
PRAGMA = "void f(int n, int *a) {\n#pragma omp parallel for\n  for (int i = 0; i < n; i++) a[i] = 0;\n}\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_version_of_llvm_is_llvmlites():
    assert llvm.llvm_version_info[0] == compilers.LLVM_VERSION


def test_flags_mean_what_they_mean_to_clang():
    Path("first.h").write_text("#define BASE 1000\n")
    Path("more").write_text("-Wp,-DA=20 '-DB=(1 + 2)'", encoding="utf-8-sig")
    source = "long f(void) { return __STDC_VERSION__ + BASE + A + B + ((char) -1 > 0); }"
    flags = ["-std=c99", "-include", Path("first.h"), "@more", "-funsigned-char"]
    assert ps.parse(source, flags=flags).compile(optimize=False).f() == 199901 + 1024


def test_flags_about_outputs_and_warnings_are_harmless():
    Path("k.c").write_text("int f(int unused) { return 7; }")
    flags = (
        "-c -O0 -g0 -o k.o -MD -MF k.d -Wp,-MMD,j.d -save-temps -flto -Wextra -Werror -fplugin=none.so -lm"
    )
    program = ps.load("k.c", flags=flags)
    assert "optnone" not in program.text and str(program.compile(optimize=False).f.signature).count("unused")
    assert os.listdir() == ["k.c"]


def test_bad_flags_are_named():
    with pytest.raises(ps.InputError, match=r"unknown argument.*-fno-such-thing"):
        ps.parse("int x;", flags=["-fno-such-thing"])
    with pytest.raises(ps.ArgumentError, match="each of flags"):
        ps.parse("int x;", flags=[3])
    Path("loop").write_text("@loop")
    with pytest.raises(ps.InputError, match="includes itself"):
        flag_words("@loop")


@x86_only
def test_march_names_the_cpu_unless_cpu_does():
    source = "#ifdef __AVX2__\nvoid wide(void) {}\n#else\nvoid narrow(void) {}\n#endif"
    program = ps.parse(source, flags="-march=haswell")
    assert (program.cpu, program.functions) == ("haswell", ["wide"])
    assert ps.parse(source, flags="-march=haswell", cpu="x86-64").functions == ["narrow"]
    assert "aarch64" in ps.parse(source, flags="--target=aarch64-linux-gnu").text


@pytest.mark.parametrize(
    "flags", [["-std=c11", "-include", "k.h", "-UN", "-D", "N=8", "-c"], ["--flags", "-include k.h -DN=8"]]
)
def test_commands_take_flags(flags, capsys):
    Path("k.h").write_text("typedef int real;")
    Path("k.c").write_text(LOOP)
    assert main(["scops", *flags, "k.c", "--index", "0"]) == 0
    assert " <= 7 }" in capsys.readouterr().out


def test_ignored_openmp_directives_are_reported(capsys):
    Path("k.c").write_text(PRAGMA)
    assert str(ps.load("k.c").explain()).startswith(
        "k.c:2:9: this OpenMP directive and any others are ignored"
    )
    assert main(["opt", "-v", "k.c", "-o", "k.ll"]) == 0
    assert capsys.readouterr().err.count("pass -fopenmp") == 1
    assert not ps.load("k.c", flags=["-fopenmp"]).explain().notes
    assert not ps.parse(f"#ifdef _OPENMP\n{PRAGMA}#endif\nint x;").explain().notes


def test_a_survey_reads_each_entry_as_it_is_built():
    for folder in ("build", "quoted", "angled"):
        os.mkdir(folder)
    Path("quoted/k.h").write_text("typedef int real;")
    Path("angled/k.h").write_text("#error not this one")
    Path("build/first.h").write_text("#if __STDC_VERSION__ != 199901 || __AVX2__\n#error\n#endif")
    Path("build/flags.rsp").write_text("-I../angled -iquote ../quoted -Wp,-DN=8 -Wp,-MMD,k.d")
    Path("k.c").write_text(f'#include "k.h"\n{LOOP}')
    Path("plus.c").write_text("void g(int (&a)[9]) { for (int i = 1; i < 9; i++) a[i] = a[i - 1]; }")
    commands = {
        "../k.c": "ccache gcc @flags.rsp -std=c99 -include first.h -fconserve-stack -O0 -o k.o -c ../k.c",
        "../plus.c": "/usr/bin/g++ -c ../plus.c",
    }
    entries = [{"directory": "build", "file": file, "command": line} for file, line in commands.items()]
    Path("compile_commands.json").write_text(json.dumps(entries))
    found = [(r.error, r.file, r.parallel) for r in ps.survey("compile_commands.json")]
    assert found == [("", os.path.abspath("k.c"), True), ("", os.path.abspath("plus.c"), False)]
    assert sorted(os.listdir("build")) == ["first.h", "flags.rsp"]


@pytest.mark.skipif(not ctypes.util.find_library("omp"), reason="needs libomp")
def test_openmp_programs_keep_their_threads_beside_another_runtime():
    load_openmp()
    source = """int omp_get_thread_num(void);
        int threads(void) {
          int seen[2] = {0, 0};
        #pragma omp parallel num_threads(2)
          seen[omp_get_thread_num()] = 1;
          return seen[0] + seen[1];
        }"""
    assert ps.parse(source, flags="-fopenmp").compile().threads() == 2

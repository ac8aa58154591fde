"""`polyscop cc` beside the clang that it stands in for."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from polyscop import native
from polyscop.toolchain.compilers import LLVM_VERSION, find_compiler
from scop_tests.frontend.test_cpus import ROWS_AND_LOOKUPS

ROOT = str(Path(__file__).parents[2])
CLANG = list(find_compiler("c").command)
IS_CURRENT = find_compiler("c").version == LLVM_VERSION
pytestmark = pytest.mark.skipif(bool(find_compiler("c").linker), reason="needs the system's linker")
x86_only = pytest.mark.skipif(not native.Target.host().is_x86, reason="names x86 CPUs")
current_only = pytest.mark.skipif(not IS_CURRENT, reason="needs clang's own back end")

KERNEL = """\
#include "size.h"
void scale(int n, double a[][N], double b[][N]) {
  int unused;
  for (int j = 0; j < n; j++)
    for (int i = 0; i < n; i++)
      b[i][j] = a[i][j] * 1.1 + b[i][j];
}
"""
MAIN = """\
#include <stdio.h>
#include <stdlib.h>
#include "size.h"
void scale(int n, double a[][N], double b[][N]);
int main(int count, char **words) {
  double (*a)[N] = calloc(N, sizeof *a), (*b)[N] = calloc(N, sizeof *b), sum = 0;
  for (int k = 0; k < N * N; k++) a[k / N][k % N] = rand() / 7.0;
  scale(0, a, b), scale(N, a, b), scale(N - 1, b + 1, b);
  for (int k = 0; k < N * N; k++) sum = sum / 2 + b[k / N][k % N];
  printf("%a\\n", sum);
}
"""
PLAIN = '#include <stdio.h>\nint f(int n) { int x; for (; n; n--) printf("%d", n); return n / 0; }\n'
THREADED = """\
#include <stdio.h>
int omp_get_thread_num(void);
double a[4][200][200];
int main(void) {
  int seen[2] = {0, 0};
#pragma omp parallel for num_threads(2)
  for (int t = 0; t < 4; t++) {
    seen[omp_get_thread_num()] = 1;
    for (int j = 0; j < 200; j++)
      for (int i = 1; i < 200; i++)
        a[t][i][j] = a[t][i - 1][j] + j + t;
  }
  printf("%d %g\\n", seen[0] + seen[1], a[3][199][199]);
}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ROOT)
    for name, text in {
        "my k.c": KERNEL,
        "main.c": MAIN,
        "plain.c": PLAIN,
        "size.h": "#define N 200\n",
    }.items():
        Path(name).write_text(text)


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


def cc(*words, command="cc", prelude="", **options):
    start = ["-c", f"{prelude}\nfrom polyscop.cli import main\nraise SystemExit(main())"]
    return run(sys.executable, *start, command, *words, **options)


def outcome(done, *files):
    found = [Path(file).read_bytes() if os.path.exists(file) else None for file in files]
    for file in files:
        Path(file).unlink(missing_ok=True)
    return done.returncode, done.stdout, done.stderr, found


@pytest.mark.parametrize(
    "line",
    [
        "-O2 -g -Wall -MMD -MP -fPIC -ffunction-sections -c plain.c -o out -lm",
        "-O2 -Wall -Werror -c plain.c -o out",
        "-O2 -c plain.c -o out -Wframe-larger-than=1",
        "-O2 -c missing.c -fno-such-flag",
        "-O2 -E -MD -MF out.d size.h",
        "-O0 -c main.c -o out",
        "-O2 -x c - -c -o out",
        "-O2 --version -dumpmachine",
        "-O2 -fsanitize=address -c plain.c -o out",
        "-O2 -c plain.c -o out -I",
    ],
)
def test_what_it_does_not_improve_is_clangs(line):
    ours = outcome(cc(*line.split(), input=PLAIN), "out", "out.d")
    assert ours == outcome(run(*CLANG, *line.split(), input=PLAIN), "out", "out.d")


def test_an_option_without_its_value_leaves_no_file():
    before = set(os.listdir())
    assert cc("-O2", "-c", "plain.c", "-o").returncode and set(os.listdir()) == before


def test_a_nest_is_improved_and_all_else_is_clangs():
    Path("flags").write_text("-O2 -Wall -MD -MF k.d 'my k.c'")
    line = ["@flags", "-c", "-o", "k.o"]
    ours, theirs = outcome(cc(*line), "k.d", "k.o"), outcome(run(*CLANG, *line), "k.d", "k.o")
    assert ours[:3] == theirs[:3] and "unused" in ours[2]
    assert ours[3][0] == theirs[3][0] and ours[3][1] != theirs[3][1]
    assert b".debug_" not in ours[3][1] and (b".llvm_addrsig" in ours[3][1] or not IS_CURRENT)


def test_a_program_prints_what_clangs_does():
    line = ["-O3", "-ffp-contract=off", "-gline-tables-only", "my k.c", "main.c", "-o", "program"]
    built = cc(*line, "-Rpass=polyscop")
    assert built.stderr.startswith("my k.c:4:3: remark: ") and built.stderr.endswith(" [-Rpass=polyscop]\n")
    ours = run("./program", check=True).stdout
    run(*CLANG, *line, check=True)
    assert ours == run("./program").stdout


@x86_only
def test_jammed_rows_are_not_gathered():
    Path("rows.c").write_text(ROWS_AND_LOOKUPS)
    assert cc("-O3", "-march=icelake-server", "-S", "rows.c").returncode == 0
    rows, lookups = Path("rows.s").read_text().split("\nlookups:")
    assert "vgather" not in rows and "vgather" in lookups


@x86_only
def test_the_target_is_what_march_says():
    def assembly(*flags):
        return cc("-O2", "-S", "-o", "-", "my k.c", *flags).stdout

    assert "mulpd" in (baseline := assembly()) and "%ymm" not in baseline
    assert "%ymm" in (narrow := assembly("-march=haswell", "-mno-fma")) and "vfmadd" not in narrow
    assert "%zmm" in (wide := assembly("-march=skylake-avx512")) and "vfmadd" in wide


@current_only
def test_sanitizers_visibility_and_debug_info_reach_new_loops():
    flags = ["-fsanitize=address", "-fvisibility=hidden", "-g", "-Rpass=polyscop"]
    done = cc("-O2", "-S", "-emit-llvm", "-o", "-", "my k.c", *flags)
    assert "reordered" in done.stderr
    assert all(text in done.stdout for text in ("__asan_report", "define hidden void @scale", "FullDebug"))
    assert "module.ll" not in done.stdout  # Or no two builds would be the same.


def test_missed_remarks_say_why():
    done = cc("-O2", "-w", "-c", "plain.c", "-Rpass-missed=poly.*")
    assert done.stderr.startswith("plain.c:2:23: remark: loop not modelled: ") and "printf" in done.stderr


@pytest.mark.parametrize(
    "fault",
    ["lambda *_: 1 / 0", "lambda *_: __import__('os').abort()", "lambda *_: (b'not IR', [])"],
)
def test_clang_compiles_what_polyscop_fails_on(fault):
    if "not IR" in fault and not IS_CURRENT:
        pytest.skip("needs clang's own back end")
    line = ["-O2", "-Werror", "-c", "my k.c", "-o", "k.o"]
    ours = outcome(
        cc(*line, prelude=f"from polyscop.driver import optimizing\noptimizing.improve = {fault}"), "k.o"
    )
    assert ours[0] == 0 and "warning: polyscop failed, so clang compiled this alone" in ours[2]
    assert ours[3] == outcome(run(*CLANG, *line), "k.o")[3]


def test_a_file_without_loops_loads_neither_llvm_nor_isl():
    Path("k.cpp").write_text("#include <vector>\nint f(int n) { return std::vector<int>(n, 1)[0]; }")
    prelude = "import sys\nsys.modules |= dict.fromkeys(['llvmlite', 'islpy', 'numpy', 'dataclasses'])"
    done = cc("-O2", "-c", "k.cpp", command="c++", prelude=prelude)
    assert (done.returncode, done.stderr) == (0, "") and os.path.exists("k.o")


def test_openmp_regions_keep_their_threads_and_are_optimized():
    Path("omp.c").write_text(THREADED)
    assert "omp.c:6:9: warning: OpenMP pragmas are ignored" in cc("-O1", "-Werror", "-c", "omp.c").stderr
    done = cc("-O2", "-fopenmp", "-Rpass=polyscop", "-c", "omp.c")
    assert done.stderr.startswith("omp.c:9:5: remark: ") and "reordered" in done.stderr
    if cc("-fopenmp", "omp.o").returncode:
        pytest.skip("needs libomp to link")
    assert run("./a.out").stdout == "2 40198\n"

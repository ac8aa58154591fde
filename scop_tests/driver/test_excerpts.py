"""In a long file, `polyscop cc` works on an excerpt and splices the improved functions into clang's IR."""

import re
from pathlib import Path

import pytest

from polyscop import native
from polyscop.native.excerpts import excerpt, have_same_globals, spliced
from scop_tests.driver.test_cc import CLANG, cc, project, pytestmark, run  # noqa: F401

PRODUCT = "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++) {};\n"
LONG_FILE = f"""
#include <stdio.h>
#include <stdlib.h>
struct grid {{ int n; struct {{ double scale; }} in; }};
static double a[90][90], b[90][90], c[90][90];
static void report(const char *what) {{ {'if (!*what) puts("never");' * 150} puts(what); }}
void say(const char *) __attribute__((alias("report")));
static double scaled(struct grid g, double x) {{ return g.in.scale * x; }}
void columns(struct grid g) {{
  static int calls;
  say(calls++ ? "again" : "first");
  for (int j = 0; j < g.n; j++) for (int i = 0; i < g.n; i++) a[i][j] += scaled(g, b[i][j]);
}}
void chain(int n, double x[n][n], double y[n][n], double z[n][n]) {{
{"".join(PRODUCT.format("{}[i][j] += {}[i][k] * {}[k][j]".format(*o)) for o in ("xyz", "yzx", "zxy", "xzy"))}
}}
int main(void) {{
  for (int k = 0; k < 8100; k++) b[k / 90][k % 90] = rand() / 1e12, c[k % 90][k / 90] = k / 1e7;
  columns((struct grid){{0, {{2}}}}), columns((struct grid){{90, {{1.5}}}}), chain(90, a, b, c);
  report("done");
  printf("%a %a %a\\n", a[89][3], b[7][88], c[50][50]);
}}
"""
MODULE = """
@0 = private constant [2 x i8] c"a\\00"
@1 = private constant [2 x i8] c"b\\00"
define internal ptr @small() {
  ret ptr @1
}

define ptr @f() {
  %p = call ptr @small()
  ret ptr %p
}

define ptr @g() {
  ret ptr @0
}
"""


@pytest.mark.parametrize("debug", [[], ["-g"], ["-Rpass=polyscop"]])
def test_a_long_file_prints_what_clangs_does(debug):
    Path("long.c").write_text(LONG_FILE)
    line = ["-O2", "-ffp-contract=off", "long.c", "-o", "program", *debug]
    built = cc(*line, "-fverify-intermediate-code")
    assert built.returncode == 0 and "warning" not in built.stderr
    assert b"chain.nest" in Path("program").read_bytes()
    ours = run("./program", check=True).stdout
    run(*CLANG, *line, check=True)
    assert ours == run("./program").stdout


def test_an_excerpt_has_small_callees_and_keeps_unnamed_globals_apart():
    part = native.canonicalize(native.read_text(excerpt(MODULE, ["f"])))
    assert re.findall(r"define .*@(\w+)", part) == ["small", "f"]
    whole = native.read_text(spliced(MODULE, part, ["f"]))
    assert re.findall(r"ret ptr (\S+)", whole) == ["@1", "@1", "@0"]


def test_new_loops_do_not_call_what_a_file_calls_free():
    source = f"""
    static int free = 1;
    double x[3][300][300];
    void product(int n, double c[n][n], double a[n][n], double b[n][n]) {{
      {PRODUCT.format("c[i][j] += a[i][k] * b[k][j]")}
    }}
    int main(void) {{ product(300, x[0], x[1], x[2]); return --free; }}
    """
    Path("free.c").write_text(source)
    assert cc("-O2", "-w", "free.c").stderr == ""
    assert run("./a.out").returncode == 0


def test_readings_may_differ_only_in_metadata():
    assert have_same_globals(MODULE, MODULE.replace('b\\00"', 'b\\00", !dbg !7'))
    assert not have_same_globals(MODULE, MODULE.replace('"b', '"c'))
    assert not have_same_globals(MODULE, MODULE.replace("@small", "@small.1"))


def test_readings_may_number_their_types_differently():
    one = f'@t = global %struct.anon.1 {{ [4 x i8] c"%d.1" }}\n{MODULE}'
    assert have_same_globals(one, one.replace("anon.1", "anon.7"))
    assert not have_same_globals(one, one.replace("%d.1", "%d.7"))


def test_an_excerpt_has_only_the_debug_info_that_it_uses():
    source = "enum { APART } other; int used; int f(void) { return used; }"
    ir = run(*CLANG, "-g", "-S", "-emit-llvm", "-o", "-", "-x", "c", "-", input=source).stdout
    part = native.read_text(excerpt(ir, ["f"]))
    assert 'name: "used"' in part and "APART" not in part


@pytest.mark.parametrize("length", [0, 1200])
def test_each_openmp_region_keeps_its_own_code(length):
    nest = "for (int j = 0; j < 200; j++) for (int i = 1; i < 200; i++) a[t][i][j] = a[t][i - 1][j] {};\n"
    regions = (
        f'puts("{step}");\n#pragma omp parallel for\nfor (int t = 0; t < 2; t++) {nest.format(step)}'
        'printf("%g\\n", a[1][199][199]);\n'
        for step in ("+ 1", "- 2", "+ j", "* 2 + t")
    )
    padding = f"void other(void) {{ {'puts(__func__);' * length} }}"
    source = f"#include <stdio.h>\ndouble a[2][200][200];\n{padding}\nint main(void) {{\n{''.join(regions)}}}"
    Path("omp.c").write_text(source)
    if run(*CLANG, "-O2", "-fopenmp", "omp.c").returncode:
        pytest.skip("needs libomp to link")
    theirs = run("./a.out").stdout
    done = cc("-O2", "-fopenmp", "-Rpass=polyscop", "omp.c")
    assert done.stderr.count("reordered") == 4 and "warning" not in done.stderr
    assert run("./a.out").stdout == theirs

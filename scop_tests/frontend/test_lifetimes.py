"""Large variables share stack space exactly when their scopes are disjoint."""

import re

import numpy as np
import pytest

import polyscop as ps
from polyscop import native
from polyscop.frontend import clang
from polyscop.runtime import NativeModule

BYTES = 80_000
FILL = """__attribute__((noinline)) void fill(double *t, double x) {
  for (int i = 0; i < 10000; i++) ((volatile double *)t)[i] = x;
}
struct Big { double t[10000]; };
__attribute__((noinline)) struct Big make(double x) { struct Big big; fill(big.t, x); return big; }
"""
x86_only = pytest.mark.skipif(
    not native.Target.host().is_x86, reason="reads the frame's size in x86 assembly"
)


def arrays_in_frame(program):
    assembly = native.emit_assembly(program.text, native.Target.host())
    body = re.search(r"(?ms)^f:.*?^\.Lfunc_end", assembly)[0]
    return max(map(int, re.findall(r"subq\t\$(\d+), %rsp", body)), default=0) // BYTES


def repeated(step, count=4):
    return "".join(step.replace("K", str(k)) for k in range(1, count + 1))


@x86_only
@pytest.mark.parametrize(
    ("body", "arrays", "expected"),
    [
        (repeated("{ double t[10000]; fill(t, K); s += t[n]; }"), 1, 10),
        ("while (n--) {" + repeated("if (n != K) { double t[10000]; fill(t, K); s += t[n]; }") + "}", 1, 27),
        (repeated("s += make(K).t[n];"), 1, 10),
        (
            "double a[10000]; fill(a, 7);" + repeated("{ double t[10000]; fill(t, K); s += t[n] * a[n]; }"),
            2,
            70,
        ),
        (repeated("double tK[10000]; fill(tK, K);") + repeated("s += tK[n];"), 4, 10),
        (  # The variable lives on after its last mention.
            "double a[10000], *volatile p = a; fill(a, 7);"
            "{ double t[10000]; fill(t, 1); s = t[n]; } s += *p;",
            2,
            8,
        ),
        (  # Its declaration is jumped over.
            "switch (n) { double a[10000]; case 3: fill(a, 7); { double t[10000]; fill(t, 1); } s = a[n]; }",
            2,
            7,
        ),
        (  # It has no debug info to tell where it is declared.
            "{ double t[10000]; fill(t, 1); } __attribute__((nodebug)) double a[10000];"
            "for (int i = 0; i < n; i++) { volatile double *p = a + n; if (i) s += *p; *p = 5; }",
            2,
            10,
        ),
    ],
)
def test_frames(body, arrays, expected):
    program = ps.parse(f"{FILL} double f(int n) {{ double s = 0; {body} return s; }}")
    assert arrays_in_frame(program.optimize()) == arrays
    assert program.compile().f(3) == expected


@x86_only
def test_a_temporary_lives_as_long_as_its_reference():
    body = "const Big &kept = make(7);" + repeated("s += make(K).t[n];") + "s *= kept.t[n];"
    program = ps.parse(f'{FILL} extern "C" double f(int n) {{ double s = 0; {body} return s; }}', "c++")
    assert arrays_in_frame(program.optimize()) == 2
    assert program.compile().f(3) == 70


SCRATCH = """for (int i = 0; i < n; i++) {
  double t[10000];
  for (int j = 0; j < n; j++) t[j] = K;
  for (int j = 0; j < n; j++) for (int k = 0; k < n; k++) t[j] += a[i * n + k] * a[k * n + j];
  for (int j = 0; j < n; j++) c[i * n + j] = c[i * n + j] / 2 + t[j];
}
"""
HANDED_ON = """for (int i = 0; i < n; i++) c[i] += K;
{
  double t[10000];
  for (int j = 0; j < n; j++) t[j] = K;
  for (int j = 0; j < n; j++) for (int k = 0; k < n; k++) t[j] += c[k] * a[k * n + j];
  keep(t, c, n);
}
"""


@x86_only
@pytest.mark.parametrize(
    ("step", "count", "arrays", "threads"),
    [(SCRATCH, 2, 1, 2), (HANDED_ON, 3, 2, 1)],
    ids=["scratch", "handed on"],
)
def test_markers_cost_no_optimization_and_new_loops_no_stack(monkeypatch, step, count, arrays, threads):
    source = f"""__attribute__((noinline))
        void keep(volatile double *t, double *c, int n) {{ if (n) *c = t[n - 1]; }}
        void f(int n, double *c, const double *a) {{ {repeated(step, count)} }}"""
    program = ps.parse(source)
    monkeypatch.setattr(clang, "with_lifetimes", lambda text, _: text)
    unmarked = ps.parse(source)
    assert "lifetime.start" in program.text and "lifetime.start" not in unmarked.text
    optimized, plain = program.optimize(threads=threads), unmarked.run_passes("polyhedral", threads=threads)
    ours, theirs = (
        [remark.message for remark in p.remarks if remark.stage == "polyhedral"] for p in (optimized, plain)
    )
    assert ours == theirs
    assert any(remark.applied and remark.stage == "polyhedral" for remark in optimized.remarks)
    assert arrays_in_frame(optimized) <= arrays
    new = NativeModule(optimized.text, native.Target.host(), program.module).f
    old = unmarked.compile(optimize=False).f
    for n, overlapping in ((0, False), (1, False), (131, False), (40, True)):
        results = []
        for f in (new, old):
            c, a = np.random.default_rng(0).random((2, n, n)) / 100
            f(n, c, c if overlapping else a)
            results.append(c)
        assert np.array_equal(*results)

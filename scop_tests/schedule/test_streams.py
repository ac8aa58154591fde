"""Nests that touch a new element in each instance have little to gain from a new order, and must not lose."""

import islpy as isl

import polyscop as ps
from scop_tests.generating import random
from scop_tests.passes.normalizing import FOR, Optimized

PATCHES = """long f(int n, int taps, int pad, double *image, double *patches) {
  FOR(u,0,taps) FOR(y,0,n) FOR(x,0,n) {
    int column = x + u - pad;
    patches[(u*n + y)*n + x] = column >= 0 && column < n ? image[y*n + column] : 0; }
  return 0; }"""


def test_padding_of_unknown_width_leaves_the_inner_loop():
    code = Optimized(PATCHES)
    assert "order kept" in code.said and "jammed" not in code.said
    for n, taps, pad in ((0, 3, 1), (1, 3, 1), (40, 3, 1), (40, 5, 50), (40, 2, -7)):
        code.agrees(n, taps, pad, random(n * n + 1), random(taps * n * n + 1))
    [scop] = ps.parse(FOR + PATCHES).scops()
    assert ps.loop_ir(ps.Schedule(scop)).count("for c.2 in") == 3


def test_the_strips_of_a_stream_must_be_full():
    [scop] = ps.parse(f"""{FOR}void f(int n, int m, double a[n][m], double *x, double *y) {{
      FOR(i,0,n) FOR(j,0,m) y[i] += a[i][j] * x[j]; }}""").scops()
    runs = ps.auto_schedule(scop, cpu="haswell").scop.assumed_context
    assert not runs.is_disjoint(isl.Set("[n, m] -> { : n = m = 5000 }"))
    assert runs.is_disjoint(isl.Set("[n, m] -> { : n = 2 and m = 5000 }"))

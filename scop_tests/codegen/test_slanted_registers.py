"""A temporary whose subscripts are slanted, as in a triangle, still stays in registers."""

import polyscop as ps
from scop_tests.generating import random
from scop_tests.passes.normalizing import FOR, Optimized

SOURCE = """long f(int n, double a[n][n], double c[n][n]) {
  FOR(j,0,n) FOR(i,j,n) { double s = 0; FOR(k,0,n) s += a[i][k] * a[j][k]; c[j][i] = 2 * c[j][i] + s; }
  return 0; }"""


def test_the_sums_of_an_upper_triangle_are_held():
    [scop] = ps.parse(FOR + SOURCE).scops()
    assert "expanded.held[point.0, point.1]" in ps.loop_ir(
        ps.auto_schedule(scop, cpu="haswell"), cpu="haswell"
    )
    code = Optimized(SOURCE)
    for n in (0, 1, 45):
        code.agrees(n, random(n * n + 1), random(n * n + 2))

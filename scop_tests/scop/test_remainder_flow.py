"""isl's flow analysis fails on some schedule trees whose domains have remainders."""

import numpy as np

import polyscop as ps

SOURCE = """void f(int n, unsigned a[n][n], unsigned c[n][n]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < i; j++) {
    unsigned v;
    if (i % 3 == 1) v = c[j][i] / 5; else v = a[j][i] / 3;
    a[j][i] = v; } }"""


def test_a_branch_on_a_remainder_has_the_dependences_of_a_run():
    [scop] = ps.parse(SOURCE).scops()
    assert not scop.dependences().raw.is_empty()
    assert ps.validate(scop, 6, *np.ones((2, 6, 6), np.uint32)).instances == 30

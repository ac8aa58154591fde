"""The generator as the pipeline and `Program.compile` use it."""

import numpy as np
import pytest

import polyscop as ps
from scop_tests.generating import random

SCATTERED_PRODUCTS = """
void f(int n, int steps, const int *row, double a[n][n], double c[n][n], double *out) {
  for (int t = 0; t < steps; t++) {
    for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
      c[i][j] += a[i][k] * a[k][j];
    out[row[row[t]]] += c[0][0];
  }
}"""


def test_the_exact_nest_inside_a_refused_scop_is_still_optimized():
    program = ps.parse(SCATTERED_PRODUCTS, "c")
    remarks = [remark for remark in program.optimize().remarks if remark.stage == "polyhedral"]
    assert any(remark.applied and "vectorized" in remark.message for remark in remarks)
    results = []
    for optimize in (False, True):
        c, out = random(21, 21), np.zeros(4)
        program.compile(optimize=optimize).f(21, 3, np.array([2, 0, 2], np.int32), random(21, 21), c, out)
        results.append(np.append(c, out))
    np.testing.assert_array_equal(*results)


def test_a_schedule_that_cannot_be_generated_warns():
    program = ps.parse(SCATTERED_PRODUCTS, "c")
    with pytest.warns(UserWarning, match="overlap cannot be tested"):
        program.compile(ps.Schedule(program.scops()[0]))


def test_schedules_must_be_for_distinct_scops_of_the_program():
    program, other = ps.parse(SCATTERED_PRODUCTS, "c"), ps.parse(SCATTERED_PRODUCTS, "c")
    schedule = ps.Schedule(program.scops()[0])
    with pytest.raises(ps.PolyscopError, match="same loops"):
        program.apply(schedule, schedule)
    with pytest.raises(ps.PolyscopError, match="another program"):
        other.apply(schedule)

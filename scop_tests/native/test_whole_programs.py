"""Code with more than loops in it goes through the whole pipeline."""

import numpy as np
import pytest

import polyscop as ps
from polyscop.ir.debuginfo import location

GUARDED_PRODUCT = """\
struct Guard { int &count; ~Guard() { count++; } };
__attribute__((noinline)) static void check(int n) { if (n < 0) throw n; }
extern "C" int product(int n, double *c, const double *a, const double *b) {
  int destroyed = 0;
  try {
    Guard guard{destroyed};
    check(n);
    for (int i = 0; i < n; i++)
      for (int j = 0; j < n; j++)
        for (int k = 0; k < n; k++)
          c[i * n + j] += a[i * n + k] * b[k * n + j];
    check(n - 50);
  } catch (int value) { return value * destroyed; }
  return destroyed;
}
"""


@pytest.fixture(scope="module")
def optimized():
    program = ps.parse(GUARDED_PRODUCT, "c++").run_passes("polyhedral")
    assert any(remark.applied for remark in program.remarks)
    return program


def test_exceptions_unwind_past_generated_loops(optimized):
    product = optimized.compile(optimize=False).product
    for n, expected in ((-3, -3), (20, -30), (60, 1)):
        a, c = np.ones((abs(n), abs(n))), np.zeros((abs(n), abs(n)))
        assert product(n, c, a, a) == expected
        assert (c == max(n, 0)).all()


def test_generated_arithmetic_keeps_its_source_line(optimized):
    [function] = optimized.select("product")
    products = [i for i in function.instructions() if getattr(i, "intrinsic", "") in ("fmuladd", "fma")]
    assert len(products) > 1
    assert all("dbg" in product.metadata and location(product).line == 11 for product in products)

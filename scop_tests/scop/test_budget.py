import sys

import islpy as isl
import pytest

import polyscop as ps
from polyscop.scop.budget import budget

EXPLODING = """void f(long n, long m, long p, long q, float *a) {
  for (long i = p; i < n; i++) for (long j = q; j < m; j++) for (long k = 0; k < n; k++)
    a[i*37 + j*101 + k*331] = a[i*41 + j*7 + k*13 + 3] + a[i*5 + j*331 + k*17 + 7] + a[i*19 + j*23 + k*29];
}"""


def test_a_partial_answer_is_never_returned():
    triangle = isl.Set("{ [i, j, k] : 0 <= k <= j <= i < 300 }")
    with pytest.raises(ps.BudgetExceeded, match="while counting"), budget(100, "counting"):
        triangle.count_val()
    assert triangle.count_val().to_python() == 300 * 301 * 302 // 6


@pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX timers")
def test_few_operations_on_huge_numbers_are_stopped_too():
    [scop] = ps.parse(EXPLODING).scops()
    with pytest.raises(ps.BudgetExceeded):
        scop.dependences()
    assert not isl.Set("{ [i] : 0 <= i < 3 }").is_empty()

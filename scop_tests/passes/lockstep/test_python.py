"""Python kernels, whose inner loops also end at failed checks."""

import numpy as np
import pytest

import polyscop as ps


def search(keys, x, high, out):
    for i in range(len(x)):
        lo, hi = 0, high[i]
        while lo < hi:
            middle = (lo + hi) // 2
            if keys[middle] < x[i]:
                lo = middle + 1
            else:
                hi = middle
        out[i] = lo


def test_an_error_comes_after_the_iterations_before_it():
    rng, kernel = np.random.default_rng(0), ps.jit(search)
    keys, x, high = np.sort(rng.random(50)), rng.random(200), np.full(200, 50)
    found, expected = np.zeros((2, 200), np.int64)
    assert "lockstep under masks" in str(kernel.program(keys, x, high, found).explain(cpu="skylake-avx512"))
    high[150] = 1000
    for function, out in ((kernel, found), (search, expected)):
        with pytest.raises(IndexError):
            function(keys, x, high, out)
    np.testing.assert_equal(found, expected)


def climb(x):
    is_open, best, at = True, 10.0, -1
    for i in range(len(x)):
        if x[i] > best and is_open:
            best, at, is_open = x[i], i, x[i] < 50
    return at


def test_a_flag_that_changes_with_the_maximum_may_end_the_search():
    assert ps.jit(climb)(np.arange(200.0)) == 50

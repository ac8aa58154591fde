"""Small windows become constants, in a bounded number of versions."""

import random

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, define, numbers


def pool(out, x, size, stride):
    for i in range(len(out)):
        for k in range(size):
            out[i] += x[i * stride + k]


def fixed(program):
    return [guard for guard in program.guards if " == " in guard]


def test_the_first_small_windows_get_versions_and_the_rest_share_one():
    kernel, out, x = ps.jit(pool), np.zeros(9), numbers(400)
    for size, stride in [(20, 2), (3, 2), (2, 30), (3, 2), (4, 1), (5, 1), (6, 1), (3, 2)]:
        assert_agrees(kernel, out, x, size, stride)
    expected = [[], ["size == 3", "stride == 2"], ["size == 2"], ["size == 4", "stride == 1"]]
    assert list(map(fixed, kernel.programs)) == expected
    assert assert_agrees(kernel, out, x[:10], 3, 2) is IndexError


def test_a_schedule_leaves_other_windows_to_the_kernel():
    kernel, out, x = ps.jit(pool), np.zeros(9), numbers(40)
    compiled = kernel.program(out, x, 3, 2).compile().pool
    assert_agrees(kernel, out, x, 2, 1, compiled=compiled)


def test_the_extent_of_a_filter_is_a_window_but_the_size_of_a_matrix_is_not():
    @ps.jit
    def correlate(out, x, taps):
        for i in range(len(out)):
            out[i] = (x[i : i + len(taps)] * taps).max()

    @ps.jit
    def double(a, n):
        for i in range(n):
            for j in range(n):
                a[i, j] *= 2

    assert fixed(correlate.program(np.zeros(5), numbers(9), numbers(3))) == ["taps.shape0 == 3"]
    assert fixed(double.program(numbers(3, 3), 3)) == []


@pytest.mark.parametrize("seed", range(5))
def test_random_windows(seed):
    rng = random.Random(seed)
    span = rng.choice(["size", "-size, size + 1", "len(w)", "size - 1, -1, -1"])
    index = rng.choice(["i * stride + k - pad", "i + k * stride", "i + pad - k"])
    test = rng.choice(["True", f"0 <= {index} < len(x)"])
    text = f"""
        def kernel(out, x, w, size, stride, pad):
            for i in range(len(out)):
                for k in range({span}):
                    if {test}:
                        out[i] += x[{index}] * w[0]
    """
    kernel = ps.jit(define(text))
    for size in (3, 0, 13):
        stride, pad = rng.choice([0, 1, 2, np.int32(2), -1]), rng.randint(0, 3)
        assert_agrees(
            kernel, np.zeros(20), numbers(rng.choice([25, 70])), numbers(size + 1), size, stride, pad
        )
    assert any(map(fixed, kernel.programs))

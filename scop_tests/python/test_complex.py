"""Complex numbers have the interpreter's types and bits."""

import itertools
import math

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, assert_expressions_agree, define, numbers

PARTS = [0.0, -0.0, 1.1, -2.7, math.inf, math.nan]
SPECIAL = [complex(*pair) for pair in itertools.product(PARTS, PARTS)]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (complex, complex),
        (np.complex128, complex),
        (np.complex64, np.complex64),
        (complex, np.float64),
        (float, np.complex64),
    ],
)
def test_operators_on_numbers(left, right, llvm_alone):
    def of(kind):
        return [
            kind(z if np.dtype(kind).kind == "c" else z.real) for z in (*SPECIAL, *numbers(9, dtype=complex))
        ]

    kernel = ps.jit(
        lambda a, b: (a + b, a - b, a * b, a == b, -a, abs(a), a.real, a.imag, a.conjugate(), not a, a / b)
    )
    for a, b in itertools.product(of(left), of(right)):
        assert_agrees(kernel, a, b)


def test_functions_of_numbers(llvm_alone):
    expressions = """
        z ** 3, z ** 0.5, z ** -2, np.complex128(z) ** 3, cmath.exp(z), cmath.polar(z), np.exp(z),
        np.abs(z), complex(z.imag, 1), np.complex64(z), np.isnan(z),
        np.angle(z)
    """
    kernel = assert_expressions_agree("z", expressions, *([complex(z)] for z in numbers(30, dtype=complex)))
    for z in (*SPECIAL, 705 + 1j, 1e200 + 0j):
        assert_agrees(kernel, z)


@pytest.mark.parametrize("dtype", [np.complex128, np.complex64])
def test_arrays(dtype, llvm_alone):
    expressions = """
        a * b, a * (b + 1), (a + 1) * (b + 1), (0.3 + 0.7j) * (b + 1), a[0] * (b + 1), a / b, a ** 2,
        a ** 3, a * b.real, abs(a), np.sqrt(a), a.real, a.imag + 1, a.conj(), a != b, a.mean(),
        np.where(a.real > 0, a, 1)
    """
    a, b = (numbers(40_000, dtype=dtype, seed=seed) for seed in (0, 1))
    kernel = assert_expressions_agree("a, b", expressions, (a[:50], b[:50]))
    # NumPy computes `a * (b + 1)` the other way round when it is large.
    assert all(map(np.array_equal, kernel(a, b), kernel.py_func(a, b)))


def test_parts_are_views(llvm_alone):
    kernel = ps.jit(
        define("def kernel(a):\n    a.imag[1:] = a.real[:-1]\n    a[:] = a.imag\n    a.real[0] = 5")
    )
    assert_agrees(kernel, numbers(4, 5, dtype=complex).T)


def test_a_nest_on_complex_numbers_is_modelled():
    @ps.jit
    def product(c, a, b):
        for i, j in np.ndindex(c.shape):
            total = 0
            for k in range(len(b)):
                total += a[i, k] * b[k, j]
            c[i, j] = total

    arguments = [numbers(17, 17, dtype=complex, seed=seed) for seed in range(3)]
    [scop] = product.program(*arguments).scops()
    assert len(scop.loops) == 3
    assert_agrees(product, *arguments)

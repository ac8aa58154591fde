"""Sums, statistics and matrix products have NumPy's bits, and mostly need no interpreter."""

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, assert_expressions_agree, calls_python, define, numbers

VIEWS = {
    "c": lambda a: a,
    "fortran": np.asfortranarray,
    "window": lambda a: np.pad(a, 1)[(slice(1, -1),) * a.ndim],
    "backwards": lambda a: np.flip(a.repeat(2, -1))[..., ::2],
}


@pytest.mark.parametrize(("view", "dtype"), [*zip(VIEWS, "dfdf", strict=True), ("c", "D"), ("fortran", "i")])
def test_along_axes(view, dtype, llvm_alone):
    expressions = """
        a.sum(), a.sum(0), a.sum(1), a.sum(-1, keepdims=True), a.sum((1, 2)), a.sum((0, 2)),
        (a + a).sum((0, 1)), a.mean(1), a.std(2), np.var(a, ddof=1), a.prod(0), abs(a).max(1),
        (a != 0).all(2)
    """
    shapes = [(9, 10, 130), (9, 140, 1)] if view == "c" else [(9, 10, 13)]
    assert_expressions_agree("a", expressions, *([VIEWS[view](numbers(*s, dtype=dtype))] for s in shapes))


@pytest.mark.parametrize("dtype", "fl")
def test_statistics_of_a_vector_need_no_interpreter(dtype, llvm_alone):
    expressions = """
        a.sum(), a.std(), np.linalg.norm(a), np.nansum(a), np.nanmean(a), np.nanmax(a), np.ptp(a),
        np.median(a), np.count_nonzero(a), a @ a, np.dot(a[::-1], a)
    """
    a = numbers(9000, dtype=dtype) * (1 << 58 | 1 if dtype == "l" else 1)
    gaps = np.where(a > 1, np.nan, a).astype(dtype) if dtype in "df" else a
    kernel = assert_expressions_agree("a", expressions, [a], [a[:8192]], [gaps[:201]], [a[:2]], [-0 * a[:1]])
    assert calls_python(kernel, a) == (
        dtype == "l"
    )  # For the mean of more integers than NumPy's buffer holds.


@pytest.mark.parametrize(("view", "dtype"), [*zip(VIEWS, "dfdf", strict=True), ("c", "D"), ("window", "l")])
def test_matrix_products(view, dtype, llvm_alone):
    expressions = """
        a @ b, a @ v, v @ b, a.T @ a, v @ v, np.dot(a, b), a.dot(v), np.dot(v, b), np.dot(v, v),
        np.dot(a, a.T), s @ b, v @ s.transpose(0, 2, 1), v @ np.arange(len(v)), a @ b.astype(np.complex64)
    """
    calls = [
        [VIEWS[view](numbers(*shape, dtype=dtype)) for shape in ((m, n), (n, p), (n,), (2, m, n))]
        for m, n, p in [(33, 70, 21), *[(1, 40, 9), (9, 1, 9), (9, 40, 1), (3, 0, 2)] * (view == "c")]
    ]
    assert_expressions_agree("a, b, v, s", expressions, *calls)


def test_errors_of_shapes(llvm_alone):
    kernel = ps.jit(lambda a, b: (a @ b, a.min(1)))
    assert assert_agrees(kernel, numbers(3, 4), numbers(1)) is ValueError
    assert assert_agrees(kernel, numbers(3, 0), numbers(0)) is ValueError


ELIMINATION = """
def kernel(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] -= a[i, :j] @ a[:j, j] + a[:j, i].sum()
"""


def test_products_inside_a_loop_need_no_interpreter():
    kernel, a = ps.jit(define(ELIMINATION)), numbers(40, 40) / 50
    assert_agrees(kernel, a)
    assert not calls_python(kernel, a)


@pytest.mark.parametrize(("dtype", "reassociate"), [(np.int64, False), (np.float64, True)])
def test_products_in_any_order_are_loops_of_the_scop(dtype, reassociate):
    kernel, a = ps.jit(define(ELIMINATION), reassociate=reassociate), numbers(4, 4, dtype=int).astype(dtype)
    [scop] = kernel.program(a).scops()
    assert len(scop.loops) == 4
    assert_agrees(kernel, a)  # These floats are whole numbers, so that no order rounds.


def test_short_sums_are_loops_of_the_scop():
    @ps.jit
    def distances(out, x):
        for i in range(len(x)):
            for j in range(len(x)):
                out[i, j] = np.sum((x[i] - x[j]) ** 2)

    out = np.zeros((20, 20))
    [scop] = distances.program(out, numbers(20, 7)).scops()
    assert len(scop.loops) == 3
    for width in (7, 0, 8):
        assert_agrees(distances, out, numbers(20, width))

"""Sorting, selecting and joining; and the general way in which a kernel calls the rest of NumPy."""

import gc
import threading
import weakref

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, assert_expressions_agree, calls_python, define, numbers

pytestmark = pytest.mark.usefixtures("llvm_alone")


def with_gaps(size, dtype):
    """Ties and, among floats, NaNs."""
    values = numbers(size, dtype=int).astype(dtype)
    return np.where(values == 5, np.nan, values).astype(dtype) if values.dtype.kind == "f" else values


@pytest.mark.parametrize("dtype", "fB")
def test_ordering_needs_no_interpreter(dtype):
    expressions = """
        np.sort(a), np.argsort(a), a[::-1].argsort(kind="stable"), np.unique(a), np.median(a),
        np.searchsorted(np.sort(a), a), np.searchsorted(np.sort(a), x, side="right")
    """
    calls = [(with_gaps(size, dtype), x) for size, x in [(300, 3.0), (6, np.nan), (1, 1e-50), (0, 0.0)]]
    assert not calls_python(assert_expressions_agree("a, x", expressions, *calls), *calls[0])


@pytest.mark.parametrize("dtype", "d")
def test_selecting_and_joining_need_no_interpreter(dtype):
    expressions = """
        a[a > k], np.where(a > k), np.cumsum(-a), a.cumprod(), np.diff(a),
        np.repeat(a[:, None], 2, axis=1), a.repeat(abs(k)), np.roll(a, k), k in a,
        np.concatenate([a, np.ones(2, np.float32)]), np.array_equal(a, a), np.linspace(k, 9.1, len(a))
    """
    rare = np.zeros(1000, dtype)
    rare[[0, 63, 64, 700, 999]] = 9
    calls = [(with_gaps(70, dtype), 3), (rare, 1), (rare[:1], 2), (rare[:0], -5)]
    assert not calls_python(assert_expressions_agree("a, k", expressions, *calls), *calls[0])


@pytest.mark.parametrize("dtype", "dfB")
def test_small_helpers_need_no_interpreter(dtype):
    expressions = """
        np.append(a, x), np.append(a[:, None], a[::-1]), np.append([1, 2], a), np.atleast_2d(a),
        np.atleast_1d(x), np.atleast_2d(x), np.atleast_1d((x, 2)), np.isclose(a, x),
        np.isclose(x, a, atol=0.5), np.isclose(x, 3),
        np.allclose(a, a), np.allclose(x, 3.0, 0.1)
    """
    calls = [(with_gaps(20, dtype), x) for x in (3.00001, 3.2, np.inf, np.nan)] + [
        (numbers(0, dtype=dtype), 0.0)
    ]
    assert not calls_python(assert_expressions_agree("a, x", expressions, *calls), *calls[0])


def test_bins_in_any_order_and_cross_products():
    expressions = "np.digitize(a, bins), np.digitize(a[0], bins, right=True), np.cross(a[:3], bins[:3])"
    ascending = np.array([0, 2, 2, 6], np.float32)
    calls = [(with_gaps(20, "d") / k, bins) for k in (1, 3) for bins in (ascending, ascending[::-1].copy())]
    kernel = assert_expressions_agree("a, bins", expressions, *calls)
    assert assert_agrees(kernel, numbers(4), ascending[[0, 3, 1]]) is ValueError


def test_rounding_to_digits_follows_python_and_numpy():
    @ps.jit
    def kernel(a, digits):
        out = np.empty((len(a), 3))
        for k, x in enumerate(a):
            out[k] = round(float(x), digits), round(x, digits), np.around(x, digits)
        return out, a.round(digits), round(a[0], 2), round(float(a[0]), 2), round(digits, -1)

    near_ties = (np.arange(-300, 300) * 10 + 5) / 1000
    a = np.r_[numbers(200) * 10.0 ** numbers(200, dtype=int), near_ties, -1e-9, -0.0, 1e300, np.inf, np.nan]
    for digits in (2, 0, 9, 22, 23, -1):
        assert_agrees(kernel, a, digits)


def test_a_vector_of_indices_among_integers_and_slices():
    expressions = "a[1, 2, i], a[i, 1:], a[:, i].sum(1), a[:, 0, i], a[0, :, i], a[::2, i, 1].sum(1)"
    arguments = numbers(9, 10, 11), numbers(12, dtype=int) - 2
    assert not calls_python(assert_expressions_agree("a, i", expressions, arguments), *arguments)
    scatter = ps.jit(define("def kernel(a, i):\n    a[i] = a[::-1]\n    a[a[:2]] = 7"))
    results = [assert_agrees(scatter, np.arange(3), np.array(i)) for i in ([1, 1, -1], [0, 3, 1], [0, 1])]
    assert results[1:] == [IndexError, ValueError]


def test_quantiles_and_spacings():
    expressions = "np.quantile(a, q), np.percentile(a, [0, 37, 100]), np.linspace(q, a[0], 7, endpoint=False)"
    calls = [(numbers(n), q) for n in (1, 2, 50) for q in (0.0, 0.3, 0.5, 1.0)]
    kernel = assert_expressions_agree(
        "a, q", expressions, *calls, (with_gaps(30, "d"), 0.5), (np.full(3, 5e-324), 0.0)
    )
    assert assert_agrees(kernel, numbers(3), 1.5) is ValueError


@pytest.mark.parametrize("order", "CF")
def test_the_long_tail(order):
    expressions = """
        np.histogram(a, n), np.cov(a), np.linalg.solve(a, a[0]), np.linalg.slogdet(a), np.triu(a, k=1),
        np.sort(a, 0).sum(0), np.unique(i, return_counts=True), np.allclose(a, a.T),
        np.add.reduceat(a[0], i), a[:, i].sum(1), a[i, i], a[a[0] > 0], a[[0, -1]], np.mgrid[0:n, 1:3],
        a.argmax(1), np.hstack((a, a)).sum(0), np.sum(i, dtype=np.float32), np.gcd(i, n), math.comb(n, 2),
        round(float(a[0, 0]), n), np.fft.rfft(a[0])
    """
    calls = [
        (numbers(size, size).copy(order), numbers(size + 2, dtype=int), n) for size, n in [(9, 4), (20, 1)]
    ]
    assert_expressions_agree("a, i, n", expressions, *calls)


def test_a_ufunc_stores_at_indices_even_where_samples_stay_the_same():
    @ps.jit
    def kernel(a, i):
        before = a * 2 + np.sum(a)
        return before, a * 3 + (np.minimum.at(a, i, 1e9) is None), np.minimum.at(a, i, -5.0), a[0]

    assert_agrees(kernel, numbers(4) * 1e12, np.arange(4))


def test_views_and_stores_of_numpys_functions_reach_the_arrays():
    @ps.jit
    def kernel(a, counts, i):
        before = a[0] * 2 + np.cumsum(a[1], 0, None, a[0])
        np.swapaxes(a, 0, 1)[2] = -1
        np.fill_diagonal(a, 7)
        np.add.at(counts, i, 1)
        a[3].sort()
        a[i, 1] += counts[i]
        a[a < 0] = np.exp(a[a < 0])
        np.multiply(a, a[:, :1], out=a)
        np.tanh(a[4], a[5])
        return before, np.diagonal(a), counts.sum()

    assert_agrees(kernel, numbers(9, 9), np.zeros(9, int), numbers(20, dtype=int))
    read_only = ps.jit(define("def kernel(a):\n    np.broadcast_to(a, (2, 3))[0, 0] = 1"))
    assert assert_agrees(read_only, numbers(3)) is ValueError


def test_the_type_of_a_result_may_depend_on_the_path():
    kernel = ps.jit(lambda a, n: np.interp(0.5 if n else a[0], a, a) + np.polyval(a, 2 if n else a[0]))
    for n in (0, 1):
        assert_agrees(kernel, np.arange(4, dtype=np.float32), n)


def test_a_result_of_an_unforeseen_type_is_an_error():
    kernel = ps.jit(lambda a: np.squeeze(a))
    assert_agrees(kernel, numbers(2, 3))
    with pytest.raises(
        ps.KernelError, match=r"test_library.py:\d+:\d+: squeeze gave a result of another type"
    ):
        kernel(numbers(1, 3))


def test_numpys_exceptions_arrive_after_the_earlier_stores_and_are_freed():
    class Marker:
        pass

    @ps.jit
    def kernel(a):
        a[0] = 0
        return np.linalg.inv(a)

    a = numbers(3, 3)
    with pytest.raises(np.linalg.LinAlgError, match="Singular") as caught:
        kernel(a)
    caught.value.marker = Marker()
    marker = weakref.ref(caught.value.marker)
    del caught
    gc.collect()
    assert not a[0].any() and marker() is None


def test_threads_get_their_own_results():
    kernel = ps.jit(lambda a, n: np.tile(a, n))
    kernel(numbers(3), 1)
    lengths = {}

    def work(n):
        lengths[n] = {len(kernel(np.ones(100), n)) for _ in range(300)}

    threads = [threading.Thread(target=work, args=(n,)) for n in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert lengths == {n: {100 * n} for n in range(1, 5)}

"""New arrays lie in memory as NumPy's do, which decides how NumPy rounds their sums."""

import random

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, define, numbers


def axis_order(array):
    """From the longest stride to the shortest, without the axes that have one element."""
    return sorted((k for k, n in enumerate(array.shape) if n > 1), key=lambda k: -array.strides[k])


def assert_laid_out_alike(expressions, *calls, before="pass"):
    text = f"def kernel(a, b, c):\n    {before}\n    return {', '.join(expressions)},"
    kernel = ps.jit(define(text, doubled=doubled))
    for arguments in calls:
        for expression, actual, expected in zip(
            expressions, kernel(*arguments), kernel.py_func(*arguments), strict=True
        ):
            context = expression, [(x.shape, x.strides) for x in arguments]
            assert axis_order(actual) == axis_order(expected) and np.array_equal(actual, expected), context
    return kernel


def doubled(x):
    twice = x * 2
    return twice  # noqa: RET504


def random_view(rng, shape):
    """Axes in any order, each dense, stepped, reversed, broadcast or overlapping the next."""
    strides, reach = [0] * len(shape), 8
    for axis in rng.sample(range(len(shape)), len(shape)):
        strides[axis] = reach * rng.choice([1, 1, 1, 1, 2, -1, 11, 0])
        reach = max(reach, abs(strides[axis]) * rng.choice([shape[axis]] * 3 + [1]))
    sizes = [abs(stride) * (n - 1) for stride, n in zip(strides, shape, strict=True)]
    start = sum(size for size, stride in zip(sizes, strides, strict=True) if stride < 0)
    return np.ndarray(shape, float, numbers(sum(sizes) // 8 + 1), start, strides)


EXPRESSIONS = [
    "a + b",
    "(a[:, :1] + b[:1]) * c",
    "np.where(a > 0, b, c)",
    "np.clip(a[0], b, c)",
    "np.exp(a)",
    "np.round(a)",
    "a.astype(np.float32)",
    "np.ones_like(b[::2])",
    "a.sum(axis=1)",
    "(a - c).var(axis=0, keepdims=True)",
    "a[np.arange(2) * 0]",
    "a[..., None, :] @ b[..., None]",
]


@pytest.mark.parametrize("seed", range(6))
def test_results_of_random_views(seed):
    rng = random.Random(seed)
    shape = [rng.choice([1, 2, 3, 3, 4, 5]) for _ in range(rng.choice([3, 3, 4]))]
    views = [random_view(rng, shape) for _ in range(3)]
    assert_laid_out_alike(rng.sample(EXPRESSIONS, 4), views)


def test_layouts_that_depend_on_the_path():
    a, b = numbers(3, 4, 5), numbers(5, 3, 4).transpose(1, 2, 0)
    kernel = assert_laid_out_alike(
        ["x * 2", "x + b", "x.copy('K')", "x.sum(axis=1)", "x[np.arange(2)]"],
        (a, b, np.ones(1)),
        (a, b, np.zeros(1)),
        before="x = a if c[0] else b",
    )
    assert len(kernel.programs) == 1


REUSES = {
    "expressions": ["2 * a + b", "b + 2 * a", "b - 2 * a", "np.add(2 * a, b)", "a.astype(np.float32) + b"],
    "arrays": ["a.copy('K') / b", "doubled(a) * b", "(2 * b).T[::1] + b", "(2 * b).T + b", "kept + b"],
}


@pytest.mark.parametrize("name", REUSES)
def test_a_large_temporary_is_reused(name):
    calls = [(numbers(n, n).T, numbers(n, n, seed=1), np.ones(1)) for n in (181, 182)]  # 256 kB is between.
    assert_laid_out_alike(REUSES[name], *calls, before="kept = a * 2")


def test_whether_a_temporary_is_large_may_depend_on_data():
    a, b = numbers(256, 256).T, numbers(256, 256, seed=1)
    calls = [(a, b, np.array([rows])) for rows in (0, 1, 127, 128)]
    assert_laid_out_alike(["2 * a[:n] + b[:n]", "(2 * a[:n] + b[:n]).sum(axis=0)"], *calls, before="n = c[0]")


def test_sums_over_a_reused_temporary_round_as_numpys():
    kernel = ps.jit(lambda x, y: ((x.T * x.T - y).sum(), (x.T / 3 * y).mean(axis=1)))
    assert_agrees(kernel, numbers(400, 200, dtype=np.float32), numbers(200, 400, dtype=np.float32))


@pytest.mark.parametrize("view", [np.asarray, np.transpose, lambda a: a[1:, ::2], lambda a: a[:, :, ::-11]])
def test_ordinary_operands_give_a_fixed_layout_without_guards(view):
    a = view(numbers(4, 6, 23))
    plain, mixed = ps.jit(lambda a: a.copy("K")).program(a), ps.jit(lambda a: a * 2 + a).program(a)
    assert mixed.guards == plain.guards and "select" not in str(mixed)


def test_a_temporary_is_reshaped_whatever_layout_its_size_gives_it():
    kernel = ps.jit(lambda a, b: ((2 * a.T + b).reshape(-1), (2 * a.T + b).reshape(len(a), 2, -1).sum()))
    for n in (0, 4, 200):
        assert_agrees(kernel, numbers(n, n), numbers(n, n, seed=1))


def test_reshape_gives_a_view_just_where_numpy_does(llvm_alone):
    @ps.jit
    def kernel(a, rows):
        b = a.reshape(rows, -1)
        for _ in range(2):
            b[::-1] += b
            b = b.T.reshape(b.shape)
        return b, b.sum()

    block = numbers(4, 12)
    for a in (block.T, block[:, ::2], block[:, :6], block[::-1, ::-1], block[:1, :4], block[:0, ::2]):
        for rows in (2, 4, 5):
            assert_agrees(kernel, a, rows)

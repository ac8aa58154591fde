"""Indices, slices, layouts, array expressions and local arrays."""

import itertools
import resource

import numpy as np
import pytest

import polyscop as ps
from scop_tests.python.support import assert_agrees, define, numbers

LAYOUTS = {
    "fortran": np.asfortranarray,
    "window": lambda a: a[1:-1, 2:],
    "steps": lambda a: a[::2, ::3],
    "reversed": lambda a: a[::-1, ::-2].T,
    "column": lambda a: a[:, 3:4],
    "irregular": lambda a: a[:, ::11],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    @ps.jit
    def smooth(a):
        for i in range(1, a.shape[0]):
            for j in range(a.shape[1]):
                a[i][j] += a[i - 1, j] * a[-1, -1]
        a[1:] -= a[:-1]
        return a[::-1, 0], a.T

    assert_agrees(smooth, LAYOUTS[layout](numbers(10, 23)))


def test_every_index():
    @ps.jit
    def move(a, table, i):
        a[i] = a[table[0]]

    results = [
        assert_agrees(move, numbers(3), np.array([j]), i) for i in range(-5, 5) for j in (-4, -3, 2, 3)
    ]
    assert results.count(IndexError) == 28
    for i in (2**63 - 1, -(2**63)):
        assert assert_agrees(move, numbers(3), np.array([0]), i) is IndexError
    with pytest.raises(IndexError, match="index -4 is out of bounds for axis 0 with size 3"):
        move(numbers(3), np.array([-4]), 0)


def test_every_slice():
    @ps.jit
    def parts(a, start, stop, step):
        return a[start:stop:step], a[start::step], a[:stop:step], a[start:stop], a[start:stop:-2]

    ends = (-(2**63), -7, -5, -1, 0, 2, 5, 9, 2**63 - 1)
    for bounds in itertools.product(ends, ends, (1, -1, 3, -2, 0, 2**62)):
        assert_agrees(parts, np.arange(5), *bounds)


def test_overlapping_slices_behave_as_if_copied():
    @ps.jit
    def shift(a, b, k):
        a[1:-1] = b[:-2] + b[2:]
        a[k] += a[1] * a[1, 0]
        a[:, 1:] += a[:, :-1]
        b[::-1] = b

    square = numbers(6, 6)
    for a, b in [(square, numbers(6, 6, seed=1)), (square, square), (square, square.T)]:
        assert_agrees(shift, a, b, 1)
    assert_agrees(shift, square, square, 3)


def test_overlapping_arguments_in_loops():
    @ps.jit
    def blur(out, x):
        for i in range(1, len(x) - 1):
            out[i] = x[i - 1] + x[i + 1]

    memory = numbers(200)
    for out, x in [(memory[:100], memory[100:]), (memory, memory), (memory[3:], memory[:-3])]:
        assert_agrees(blur, out, x)


def test_broadcasting():
    @ps.jit
    def spread(out, a, row):
        out[...] = a * row + a[:, :1] - row[None, :]

    results = [
        assert_agrees(spread, np.zeros((3, 4)), numbers(*shape), numbers(length))
        for shape, length in [((3, 4), 4), ((1, 4), 1), ((3, 1), 4), ((3, 4), 3), ((2, 4), 4)]
    ]
    assert results.count(ValueError) == 2


EXPRESSIONS = {
    "promotion": "(f * 2.5 + u, u * 2 + 250, u / 3, -i // u, (u > 3) & (f < 0), f ** 2,"
    " abs(f) ** 0.5, i ** u, u < -1,"
    " )",
    "choices": "(np.where(f > 0, f, 0), np.clip(i, 2, 5), np.maximum(f, u), np.outer(f[0],"
    " i[1]), np.add.outer(u[0], u[1]))",
    "makers": "(np.zeros_like(f), np.ones((2, n), np.int8), np.full(n, 2.5),"
    " np.full_like(u, 7), np.arange(n, 0, -2), np.eye(n))",
    "copies": "(f.copy(), f.T.astype(np.int16), np.array([[1, n], [2.5, 0]]), i.T.flatten(), f[u[0] % 5],"
    " np.zeros(f.shape, f.dtype))",
    "views": "(f.reshape(-1, 3), f.reshape(n, 2, -1)[1], np.flip(i), i[..., None],"
    " u.ravel(), f.size, f.ndim)",
    "extremes": "(f.max(), np.min(i, axis=0), f.max(axis=-1, keepdims=True), f.argmax(),"
    " u.sum(), (i > 7).any(), i[0] @ u[1])",
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_array_expressions(name):
    kernel = ps.jit(define(f"def kernel(f, i, u, n):\n    return {EXPRESSIONS[name]}"))
    arrays = [
        numbers(5, 6, dtype=dtype, seed=seed) for seed, dtype in enumerate((np.float32, np.int32, np.uint8))
    ]
    assert isinstance(assert_agrees(kernel, *arrays, 5), tuple)


def test_float_sums_round_as_numpy_does():
    kernel = ps.jit(lambda a: (a.sum(), a[::-1, 0].sum(), a.mean(axis=0), a.std(axis=1)))
    for shape in [(3, 7), (200, 129), (300, 1), (1, 9000)]:
        assert_agrees(kernel, numbers(*shape, dtype=np.float32))


def test_products_are_left_to_numpy():
    @ps.jit
    def products(a, b, stack):
        total = 0.0
        for i in range(1, len(a)):
            total += np.dot(a[i, :i], b[:i, i] * 2)
            a[i] = a[i - 1] @ b / 40
        return total, (stack @ a.T).sum(axis=(0, 2)), b.dot(stack.transpose(0, 2, 1)), np.linalg.norm(a)

    assert_agrees(products, numbers(40, 40), numbers(40, 40, seed=1), numbers(2, 3, 40))
    assert assert_agrees(products, numbers(4, 4), numbers(5, 4), numbers(2, 3, 4)) is ValueError


def test_periodic_subscripts():
    @ps.jit
    def neighbours(out, a, reach):
        n = len(a)
        for i in range(n):
            for d in range(-reach, reach + 1):
                out[i] += a[(i + d) % n] * a[i - 1]

    assert "srem" not in str(neighbours.program(numbers(5), numbers(5), 2))
    for size, reach in [(5, 2), (5, 5), (5, 6), (1, 1)]:
        assert_agrees(neighbours, np.zeros(size), numbers(size), reach)


def test_masks_and_updates_in_place():
    @ps.jit
    def rectify(a, b):
        alias = a
        alias *= b
        a[a < 0] = 0
        b.fill(2)
        b[0, :2] = (1, 3)

    assert_agrees(rectify, numbers(3, 4, dtype=np.float32), numbers(3, 4, seed=1))


def test_read_only_arrays_are_not_written():
    @ps.jit
    def clear(a, n):
        for i in range(n):
            a[i] = 0

    frozen = numbers(4)
    frozen.flags.writeable = False
    assert assert_agrees(clear, frozen, 2) is ValueError
    assert assert_agrees(clear, frozen, 0) is not ValueError


def test_arrays_that_a_loop_swaps_or_keeps():
    @ps.jit
    def relax(a, steps):
        b, older, state = np.zeros_like(a), a, a[::-1]
        for _ in range(steps):
            b[1:-1] = (a[:-2] + a[2:]) / 2
            a, b = b, a
            older, state = state, state * 0.5 + older
        return a, b, older, state

    for steps in (0, 1, 5):
        assert_agrees(relax, numbers(9), steps)


def test_arrays_whose_size_comes_from_data():
    @ps.jit
    def ramps(sizes):
        longest = np.zeros(0)
        for size in sizes:
            ramp = np.zeros(size)
            for i in range(1, size):
                ramp[i] = ramp[i - 1] + size
            if size > len(longest):
                longest = ramp
        return longest

    assert_agrees(ramps, np.array([3, 8, 2, 0, 5]))
    assert assert_agrees(ramps, np.array([3, -1])) is ValueError
    assert assert_agrees(ramps, np.array([2**55])) is MemoryError


def test_a_large_array_starts_at_a_huge_page_also_when_its_memory_is_reused():
    @ps.jit
    def last(sizes):
        for size in sizes:
            ramp = np.arange(size)
        return ramp

    for sizes in ([5, 1 << 19], [1 << 20, 5, 1 << 19]):
        ramp = last(np.array(sizes))
        assert ramp.ctypes.data % (1 << 21) == 0 and (ramp == np.arange(1 << 19)).all()


def test_returned_arrays_are_the_callers_own_or_views_of_them():
    kernel = ps.jit(lambda a: (a, a[1:], a + 1))
    a = numbers(5)
    same, tail, fresh = kernel(a)
    assert same is a and np.shares_memory(tail, a) and fresh.flags.owndata
    assert not np.shares_memory(fresh, kernel(a)[2])


def test_local_arrays_are_freed_when_a_kernel_raises():
    @ps.jit
    def wasteful(sizes):
        scratch = np.ones(sizes[0])
        scratch[sizes[1]] = 2
        return scratch[sizes[2]]

    def peak_after(calls):
        for _ in range(calls):
            with pytest.raises(IndexError):
                wasteful(np.array([1 << 20, 0, 1 << 20]))
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    before = peak_after(3)
    assert peak_after(100) < before * 1.2


def test_an_update_of_a_view_that_overlaps_itself():
    kernel = ps.jit(define("def kernel(a): a += 1"))
    assert_agrees(kernel, np.ndarray((9, 16), float, numbers(24), 0, (8, 8)))
    strided = kernel.program(numbers(6, 6)[::2, 1:])
    assert len(strided.scops()[0].statements) == 1


@pytest.mark.parametrize("store", ["a[...] = b * 2", "a += b", "a[::-1].T[...] = b.T"])
def test_the_store_that_lasts_in_a_view_that_overlaps_itself(store):
    kernel = ps.jit(define(f"def kernel(a, b): {store}"))
    for strides in [(-8, 8), (16, 8)]:
        assert_agrees(kernel, np.ndarray((5, 4), float, numbers(24), 64, strides), numbers(5, 4))


def test_ravel_copies_only_what_is_not_contiguous():
    @ps.jit
    def clear_column(a):
        a[:, 0].ravel()[0] = 0
        a.T.ravel()[-1] = 0

    for shape in [(4, 1), (4, 2), (1, 3)]:
        assert_agrees(clear_column, numbers(*shape))
    assert_agrees(ps.jit(lambda a: (a.argmax(), a[0].argmin())), numbers(4, 5).T)

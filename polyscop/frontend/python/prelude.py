# mypy: ignore-errors
"""Library functions that are easiest to say as kernels. They are inlined like a user's, and never run here.

Tests on `ndim`, `dtype` and None are settled at compile time, which also ends the recursions.
"""

import math
import operator

import numpy as np

_BLOCK = 128  # NumPy adds floats in blocks of at most this many, eight at a time, and the blocks pairwise.


def refuse(message, hint=""):
    """Stop the compilation."""


def is_c_contiguous(a):
    """Whether that is known at compile time."""


def by_numpy(function, a, axis, keepdims):
    """Leave a reduction to NumPy."""


def addend(item):
    """The item, unless this Python's `sum` would treat it specially."""


def builtin_sum(iterable, /, start=0):
    for item in iterable:
        start = start + addend(item)
    return start


def builtin_any(iterable, /):
    for item in iterable:  # noqa: SIM110
        if item:
            return True
    return False


def builtin_all(iterable, /):
    for item in iterable:  # noqa: SIM110
        if not item:
            return False
    return True


def builtin_extreme(pick, iterable):
    best = None
    for item in iterable:
        best = item if best is None else pick(best, item)
    if best is None:
        raise ValueError("the argument of min() or max() is empty")
    return best


def gcd(x, y, /):
    a, b = operator.index(x), operator.index(y)
    while b:
        a, b = b, a % b
    return abs(a)


def isclose(a, b, *, rel_tol=1e-9, abs_tol=0.0):
    x, y = float(a), float(b)
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    if x == y or math.isinf(x) or math.isinf(y):
        return x == y
    gap, scale = abs(x - y), float(rel_tol)
    return gap <= abs(scale * x) or gap <= abs(scale * y) or gap <= float(abs_tol)


def numpy_round(a):
    number = np.positive(a)
    return np.rint(number) if number.dtype.kind == "f" else number


def _fold(function, result, a):
    for item in a:
        result = function(result, item) if a.ndim == 1 else _fold(function, result, item)
    return result


def _first(a):
    return a[0] if a.ndim == 1 else _first(a[0])


def _extreme(function, a):
    if a.size == 0:
        raise ValueError("zero-size array to a reduction that has no identity")
    return _fold(function, _first(a), a)


def amax(a, axis=None, *, keepdims=False):
    return _extreme(np.maximum, a) if axis is None and not keepdims else by_numpy(np.max, a, axis, keepdims)


def amin(a, axis=None, *, keepdims=False):
    return _extreme(np.minimum, a) if axis is None and not keepdims else by_numpy(np.min, a, axis, keepdims)


def array_any(a, axis=None, *, keepdims=False):
    if axis is None and not keepdims:
        return _fold(np.logical_or, np.False_, a)
    return by_numpy(np.any, a, axis, keepdims)


def array_all(a, axis=None, *, keepdims=False):
    if axis is None and not keepdims:
        return _fold(np.logical_and, np.True_, a)
    return by_numpy(np.all, a, axis, keepdims)


def _position_of_best(is_better, a):
    items = a if a.ndim == 1 else a.ravel() if is_c_contiguous(a) else a.flatten()
    if len(items) == 0:
        raise ValueError("attempt to get argmax or argmin of an empty sequence")
    position, best = 0, items[0]
    for index, item in enumerate(items):
        if item != item:
            return np.intp(index)
        if is_better(item, best):
            position, best = index, item
    return np.intp(position)


def argmax(a):
    return _position_of_best(np.greater, a)


def argmin(a):
    return _position_of_best(np.less, a)


def _sum_block(a):
    n, total = len(a), a.dtype.type(-0.0)
    whole = n - n % 8
    if whole:
        r0, r1, r2, r3, r4, r5, r6, r7 = a[:8]
        for i in range(8, whole, 8):
            x0, x1, x2, x3, x4, x5, x6, x7 = a[i : i + 8]
            r0, r1, r2, r3, r4, r5, r6, r7 = (
                r0 + x0,
                r1 + x1,
                r2 + x2,
                r3 + x3,
                r4 + x4,
                r5 + x5,
                r6 + x6,
                r7 + x7,
            )
        total = ((r0 + r1) + (r2 + r3)) + ((r4 + r5) + (r6 + r7))
    for item in a[whole:]:
        total += item
    return total


def _sum_pairwise(a):
    """The recursion on halves, with a stack of the right halves that wait and the left ones that are done."""
    waiting, done = np.empty(64, np.int64), np.empty(64, a.dtype)
    start, n, depth = 0, len(a), 0
    while True:
        while n > _BLOCK:
            half = n // 16 * 8
            waiting[depth], n, depth = n - half, half, depth + 1
        total = _sum_block(a[start : start + n])
        start += n
        while depth and waiting[depth - 1] == 0:
            depth -= 1
            total = done[depth] + total
        if depth == 0:
            return 0 + total
        n, waiting[depth - 1], done[depth - 1] = int(waiting[depth - 1]), 0, total


def array_sum(a, axis=None, *, keepdims=False):
    if axis is None and not keepdims and a.dtype.kind != "f":
        return _fold(np.add, np.uint64(0) if a.dtype.kind == "u" else np.int64(0), a)
    if axis is None and not keepdims and a.ndim == 1:
        return _sum_pairwise(a)
    return by_numpy(np.sum, a, axis, keepdims)


def count_nonzero(a):
    return array_sum(a != 0)


def mean(a, axis=None, *, keepdims=False):
    if axis is None and not keepdims and a.ndim == 1 and a.dtype.kind == "f":
        return a.dtype.type(_sum_pairwise(a) / np.intp(len(a)))
    return by_numpy(np.mean, a, axis, keepdims)


def ufunc_outer(function, a, b):
    if a.ndim != 1 or b.ndim != 1:
        refuse("outer products are supported for one-dimensional arrays")
    return function(a[:, None], b[None, :])


def outer(a, b):
    return ufunc_outer(np.multiply, a, b)


def ravel(a):
    return a.reshape(-1)


def flatten(a):
    return a.copy().reshape(-1)


def eye(N, M=None, k=0, dtype=float):
    result = np.zeros((N, N if M is None else M), dtype)
    for i in range(max(0, -k), min(N, result.shape[1] - k)):
        result[i, i + k] = 1
    return result


def identity(n, dtype=float):
    return eye(n, dtype=dtype)


def take(a, indices):
    """`a[indices]`."""
    if indices.ndim != 1:
        refuse("an array of indices must have one dimension")
    result = np.empty((len(indices), *a.shape[1:]), a.dtype)
    for position, index in enumerate(indices):
        result[position] = a[index]
    return result

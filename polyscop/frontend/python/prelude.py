# mypy: ignore-errors
"""Library functions that are easiest to say as kernels. They are inlined like a user's, and never run here.

Tests on `ndim`, `dtype` and None are settled at compile time, which also ends the recursions.
"""

import numpy as np

_BLOCK = 128  # NumPy adds floats in blocks of at most this many, eight at a time, and the blocks pairwise.


def refuse(message, hint=""):
    """Stop the compilation."""


def is_c_contiguous(a):
    """Whether that is known at compile time."""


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


def _fold(function, result, a):
    for item in a:
        result = function(result, item) if a.ndim == 1 else _fold(function, result, item)
    return result


def _first(a):
    return a[0] if a.ndim == 1 else _first(a[0])


def _reduce(function, initial, a, axis):
    """Combine the elements in order. Without an `initial` value there must be one."""
    if axis is None or a.ndim == 1:
        a = a if axis is None else np.moveaxis(a, axis, 0)
        if initial is not None:
            return _fold(function, initial, a)
        if a.size == 0:
            raise ValueError("zero-size array to a reduction that has no identity")
        return _fold(function, _first(a), a)
    parts = np.moveaxis(a, axis, 0)
    if initial is None and len(parts) == 0:
        raise ValueError("zero-size array to a reduction that has no identity")
    result = parts[0].copy() if initial is None else np.full(parts.shape[1:], initial)
    for part in parts:
        result[...] = function(result, part)
    return result


def _kept(result, a, axis, keepdims):
    if not keepdims:
        return result
    if axis is None or a.ndim == 1:
        refuse("keepdims is supported only with an axis of an array that has several")
    return np.expand_dims(result, axis)


def amax(a, axis=None, *, keepdims=False):
    return _kept(_reduce(np.maximum, None, a, axis), a, axis, keepdims)


def amin(a, axis=None, *, keepdims=False):
    return _kept(_reduce(np.minimum, None, a, axis), a, axis, keepdims)


def array_any(a, axis=None, *, keepdims=False):
    return _kept(_reduce(np.logical_or, np.False_, a, axis), a, axis, keepdims)


def array_all(a, axis=None, *, keepdims=False):
    return _kept(_reduce(np.logical_and, np.True_, a, axis), a, axis, keepdims)


def _position_of_best(is_better, a):
    items = a.ravel()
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


def _sum_rows(a, sums):
    for i in range(len(a)):
        if a.ndim == 2:
            sums[i] = _sum_pairwise(a[i])
        else:
            _sum_rows(a[i], sums[i])
    return sums


def _sum_floats(a, axis):
    """NumPy sums pairwise along the axis that is last in memory, and in order along the others."""
    if a.ndim == 1:
        return _sum_pairwise(a if axis is None else np.moveaxis(a, axis, 0))
    if not is_c_contiguous(a):
        refuse(
            "the order of NumPy's sum is known only for C-contiguous arrays", "sum a .copy(), or write a loop"
        )
    if axis is None:
        return _sum_pairwise(a.ravel())
    rows, is_last = np.moveaxis(a, axis, -1), True
    for extent in a.shape[axis % a.ndim + 1 :]:
        is_last = is_last and extent == 1
    if is_last:
        return _sum_rows(rows, np.empty(rows.shape[:-1], a.dtype))
    return _reduce(np.add, a.dtype.type(0), a, axis)


def array_sum(a, axis=None, *, keepdims=False):
    if a.dtype.kind == "f":
        return _kept(_sum_floats(a, axis), a, axis, keepdims)
    zero = np.uint64(0) if a.dtype.kind == "u" else np.int64(0)
    return _kept(_reduce(np.add, zero, a, axis), a, axis, keepdims)


def count_nonzero(a):
    return array_sum(a != 0)


def mean(a, axis=None, *, keepdims=False):
    if a.dtype.kind != "f":
        refuse("the mean of integers is not supported", "divide their sum by their number")
    count = np.intp(a.size if axis is None else a.shape[axis])
    return (array_sum(a, axis, keepdims=keepdims) / count).astype(a.dtype)


def var(a, axis=None, *, keepdims=False):
    centre = mean(a) if axis is None or a.ndim == 1 else mean(a, axis, keepdims=True)
    return mean(np.square(a - centre), axis, keepdims=keepdims)


def std(a, axis=None, *, keepdims=False):
    return np.sqrt(var(a, axis, keepdims=keepdims))


def dot(a, b):
    if a.dtype.kind == "f" or b.dtype.kind == "f":
        refuse(
            "NumPy multiplies float matrices in an order that BLAS chooses", "write the loops of the product"
        )
    if a.ndim != 1 or b.ndim != 1:
        refuse("only products of two integer vectors are supported", "write the loops of the product")
    if len(a) != len(b):
        raise ValueError("the shapes of the vectors are not aligned")
    products = a * b
    return _fold(np.add, products.dtype.type(0), products)


def ufunc_outer(function, a, b):
    if a.ndim != 1 or b.ndim != 1:
        refuse("outer products are supported for one-dimensional arrays")
    return function(a[:, None], b[None, :])


def outer(a, b):
    return ufunc_outer(np.multiply, a, b)


def ravel(a):
    if a.ndim == 1 and not is_c_contiguous(a):
        return a.copy()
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


def assign_where(a, mask, value):
    """`a[mask] = value`, for a number."""
    if mask.ndim != a.ndim:
        refuse("a mask must have as many dimensions as its array")
    if mask.shape != a.shape:
        raise IndexError("boolean index did not match indexed array")
    stored = np.empty(1, a.dtype)
    stored[0] = value
    a[...] = np.where(mask, stored[0], a)

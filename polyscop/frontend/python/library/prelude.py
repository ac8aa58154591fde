# mypy: ignore-errors
"""Library functions that are easiest to say as kernels. They are inlined like a user's, and never run here.

Tests on `ndim`, `dtype` and None are settled at compile time, which also ends the recursions.
"""

import math
import operator

import numpy as np

_ROUND_COPIES = np.round(_sample := np.arange(1)) is not _sample  # Integers, as of NumPy 2.4.


def refuse(message, hint=""):
    """Stop the compilation."""


def is_c_contiguous(a):
    """Whether that is known at compile time."""


def happens_to_be_contiguous(a):
    """Whether it is C-contiguous at run time."""


def flat_view(a):
    """The elements of a C-contiguous array along one axis."""


def is_one_run(a):
    """Whether the elements are known to be evenly spaced in memory."""


def sum_of_run(a):
    """NumPy's own sum of such floats."""


def empty_rows(a, count):
    """Room for that many rows of the array."""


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
    if number.dtype.kind == "f":
        return np.rint(a)
    return number if _ROUND_COPIES or np.ndim(number) == 0 else a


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
    items = a if a.ndim == 1 else a.ravel()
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


def array_sum(a, axis=None, *, keepdims=False):
    if axis is None and not keepdims and a.dtype.kind != "f":
        return _fold(np.add, np.uint64(0) if a.dtype.kind == "u" else np.int64(0), a)
    if axis is None and not keepdims and is_one_run(a):
        return sum_of_run(a)
    return by_numpy(np.sum, a, axis, keepdims)


def count_nonzero(a):
    return array_sum(a != 0)


def mean(a, axis=None, *, keepdims=False):
    if axis is None and not keepdims and is_one_run(a) and a.dtype.kind == "f":
        return a.dtype.type(sum_of_run(a) / np.intp(a.size))
    return by_numpy(np.mean, a, axis, keepdims)


def ufunc_outer(function, a, b):
    if a.ndim != 1 or b.ndim != 1:
        refuse("outer products are supported for one-dimensional arrays")
    return function(a[:, None], b[None, :])


def outer(a, b):
    return ufunc_outer(np.multiply, a, b)


def ravel(a):
    return flat_view(a) if is_c_contiguous(a) or happens_to_be_contiguous(a) else a.flatten()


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
    result = empty_rows(a, len(indices))
    for position, index in enumerate(indices):
        result[position] = a[index]
    return result

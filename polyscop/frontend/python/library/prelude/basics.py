# mypy: ignore-errors
"""Built-in functions, functions of numbers, and simple ways to make an array."""

import cmath
import math
import operator

import numpy as np

from polyscop.frontend.python.library.prelude.intrinsics import (
    addend,
    by_numpy,
    flat_view,
    happens_to_be_contiguous,
    is_c_contiguous,
    nearest_int,
)

_LARGEST_PLAIN_EXPONENT = 700.0  # Nearer to overflow, cmath.exp scales its result.
_MOST_DIGITS = 22  # Higher powers of ten are not exact in a double.
_ROUND_COPIES = np.round(_sample := np.arange(1)) is not _sample  # Integers, as of NumPy 2.4.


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


def builtin_round(number, ndigits=None):
    if ndigits is None:
        return nearest_int(number)
    if isinstance(number, float) and 0 <= ndigits <= _MOST_DIGITS:
        scale = 10.0 ** operator.index(ndigits)
        scaled = number * scale
        whole = float(np.rint(scaled))
        # Python rounds the exact product, which is on the same side of a half unless this one hits it.
        if abs(scaled) < 2.0**51 and abs(scaled - whole) != 0.5:
            return number * 0 + whole / scale  # The zero gives it the number's type.
    return by_numpy(round, number, ndigits)


def gcd(x, y, /):
    a, b = operator.index(x), operator.index(y)
    while b:
        a, b = b, a % b
    return abs(a)


def math_isclose(a, b, *, rel_tol=1e-9, abs_tol=0.0):
    x, y = float(a), float(b)
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    if x == y or math.isinf(x) or math.isinf(y):
        return x == y
    gap, scale = abs(x - y), float(rel_tol)
    return gap <= abs(scale * x) or gap <= abs(scale * y) or gap <= float(abs_tol)


def isclose(a, b, rtol=1e-05, atol=1e-08):
    if np.result_type(a, b).kind == "c":
        return by_numpy(np.isclose, a, b, rtol, atol)
    real = b * 1.0
    return np.less_equal(abs(a - real), atol + rtol * abs(real)) & np.isfinite(real) | (a == real)


def allclose(a, b, rtol=1e-05, atol=1e-08):
    are_close = isclose(a, b, rtol, atol)
    return bool(np.all(are_close) if np.ndim(are_close) else are_close)


def complex_exp(z, /):
    x, y = complex(z).real, complex(z).imag
    if abs(x) < _LARGEST_PLAIN_EXPONENT and math.isfinite(y):
        return complex(math.exp(x) * math.cos(y), math.exp(x) * math.sin(y))
    return by_numpy(cmath.exp, complex(z))


def numpy_round(a, decimals=None):
    number = np.positive(a)
    if decimals is not None:
        if number.dtype != np.float64 or np.ndim(number) > 1 or not 0 <= decimals <= _MOST_DIGITS:
            return by_numpy(np.round, a, decimals)
        scale = 10.0 ** operator.index(decimals)
        return np.rint(number * scale) / scale
    if number.dtype.kind in ("f", "c"):
        return np.rint(a)
    return number if _ROUND_COPIES or np.ndim(number) == 0 else a


def ufunc_outer(function, a, b):
    if a.ndim != 1 or b.ndim != 1:
        return by_numpy(function.outer, a, b)
    return function(a[:, None], b[None, :])


def outer(a, b):
    return ufunc_outer(np.multiply, a if a.ndim == 1 else a.ravel(), b if b.ndim == 1 else b.ravel())


def cross(a, b):
    if a.shape != (3,) or b.shape != (3,) or a.dtype.kind != "f" or b.dtype.kind != "f":
        return by_numpy(np.cross, a, b)
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


def atleast_1d(a, /):
    return a if isinstance(a, np.ndarray) else np.array(a if isinstance(a, tuple) else (a,))


def atleast_2d(a, /):
    array = atleast_1d(a)
    return array if array.ndim > 1 else array[None, :]


def ravel(a):
    return flat_view(a) if is_c_contiguous(a) or happens_to_be_contiguous(a) else a.flatten()


def ascontiguousarray(a, dtype=None):
    converted = a if dtype is None or np.dtype(dtype) == a.dtype else a.astype(dtype)
    if is_c_contiguous(converted):
        return converted
    return converted.reshape(a.shape) if happens_to_be_contiguous(converted) else converted.copy()


def flatten(a):
    return a.copy().reshape(-1)


def eye(N, M=None, k=0, dtype=float):
    result = np.zeros((N, N if M is None else M), dtype)
    for i in range(max(0, -k), min(N, result.shape[1] - k)):
        result[i, i + k] = 1
    return result


def _triangle(function, m, k):
    if m.ndim != 2 or not is_c_contiguous(m):
        return by_numpy(function, m, k)
    result, offset = np.empty_like(m), operator.index(k)
    for i, j in np.ndindex(m.shape):
        is_kept = j - i >= offset if function is np.triu else j - i <= offset
        result[i, j] = m[i, j] if is_kept else m.dtype.type(0)
    return result


def triu(m, k=0):
    return _triangle(np.triu, m, k)


def tril(m, k=0):
    return _triangle(np.tril, m, k)


def identity(n, dtype=float):
    return eye(n, dtype=dtype)

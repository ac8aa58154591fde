# mypy: ignore-errors
"""Sort and search vectors, and take their quantiles. NaNs sort last."""

import math

import numpy as np

from polyscop.frontend.python.library.prelude.intrinsics import by_numpy, is_c_contiguous, sort_run


def _is_along_vector(a, axis):
    return a.ndim == 1 and (axis is None or axis in (0, -1))


def sort(a, axis=-1, kind=None):
    if not _is_along_vector(a, axis):
        return by_numpy(np.sort, a, axis, kind)
    result = a.copy()
    sort_run(result, kind)
    return result


def sort_in_place(a, *, kind=None):
    if a.ndim == 1:
        a[:] = sort(a, kind=kind)
    else:
        by_numpy(np.ndarray.sort, a, kind=kind)


def argsort(a, axis=-1, kind=None):
    if not _is_along_vector(a, axis):
        return by_numpy(np.argsort, a, axis, kind)
    positions = np.arange(len(a))
    sort_run(a if is_c_contiguous(a) else a.copy(), kind, positions)
    return positions


def unique(ar):
    if ar.dtype.kind == "c":
        return by_numpy(np.unique, ar)
    values, count = ar.flatten(), 0
    sort_run(values, None)
    for item in values:
        if count == 0 or _sorts_before(values[count - 1], item):
            values[count] = item
            count += 1
    return values[:count].copy()


def _sorts_before(x, y):
    return (x < y) | ((y != y) & (x == x))


def _bisect(a, key, side):
    low, count = 0, len(a)
    while count > 0:
        half = count >> 1
        item = key.dtype.type(a[low + half])
        is_after = _sorts_before(item, key) if side == "left" else not _sorts_before(key, item)
        low += int(is_after) * (count - half)
        count = half
    return np.intp(low)


def searchsorted(a, v, side="left"):
    kind = np.result_type(a, np.result_type(v)).type
    if a.ndim != 1 or np.ndim(v) > 1 or np.dtype(kind).kind == "c" or side not in ("left", "right"):
        return by_numpy(np.searchsorted, a, v, side)
    if np.ndim(v) == 0:
        return _bisect(a, kind(v), side)
    result = np.empty(len(v), np.intp)
    for position, key in enumerate(v):
        result[position] = _bisect(a, kind(key), side)
    return result


def digitize(x, bins, right=False):
    if bins.ndim != 1 or np.result_type(x, bins).kind == "c" or not np.all(bins[:-1] <= bins[1:]):
        return by_numpy(np.digitize, x, bins, right)
    return searchsorted(bins, x, "left") if right else searchsorted(bins, x, "right")


def _sorted_elements(a):
    values = a.flatten()
    sort_run(values, None)
    return values


def median(a):
    if a.dtype.kind == "c":
        return by_numpy(np.median, a)
    values = _sorted_elements(a)
    middle = np.mean(values[max(len(values) - 1, 0) // 2 : len(values) // 2 + 1])
    return middle.dtype.type(np.nan) if len(values) and np.isnan(values[-1]) else middle


def _interpolated(values, fraction):
    """The quantile of sorted doubles. NumPy works from the nearer of the two neighbours."""
    if not 0 <= fraction <= 1:
        raise ValueError("quantiles must be in the range [0, 1], and percentiles in [0, 100]")
    place = (len(values) - 1) * fraction
    below = math.floor(place)
    low, high, weight = values[below], values[min(below + 1, len(values) - 1)], place - below
    if np.isnan(values[-1]):
        return values[-1]
    return high - (high - low) * (1 - weight) if weight >= 0.5 else low + (high - low) * weight


def _quantiles(function, a, q, whole):
    given = np.array(q) if isinstance(q, tuple) else q
    kind = np.result_type(given)
    if (
        a.dtype != np.float64
        or np.ndim(given) > 1
        or not (kind == np.float64 or (kind.kind == "i" and whole > 1))
    ):
        return by_numpy(function, a, q)
    values = _sorted_elements(a)
    if np.ndim(given) == 0:
        return _interpolated(values, np.float64(given) / whole)
    result = np.empty(len(given))
    for position, each in enumerate(given):
        result[position] = _interpolated(values, each / whole)
    return result


def quantile(a, q):
    return _quantiles(np.quantile, a, q, 1)


def percentile(a, q):
    return _quantiles(np.percentile, a, q, 100)

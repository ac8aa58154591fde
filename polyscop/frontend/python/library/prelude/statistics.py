# mypy: ignore-errors
"""Norms, ranges, and the reductions that skip NaNs. Each takes the steps that give NumPy's rounding."""

import operator

import numpy as np

from polyscop.frontend.python.library.prelude.intrinsics import by_numpy, is_c_contiguous


def norm(x, ord=None, axis=None, keepdims=False):
    is_euclidean = ord is None or (x.ndim == 1 and ord == 2)
    if (
        x.dtype.kind == "c"
        or not is_euclidean
        or keepdims
        or (axis is None and x.ndim > 1 and not is_c_contiguous(x))
    ):
        return by_numpy(np.linalg.norm, x, ord, axis, keepdims)
    reals = x if x.dtype.kind == "f" else x.astype(np.float64)
    if axis is None:
        flat = reals.ravel()
        return np.sqrt(np.dot(flat, flat))
    return np.sqrt(np.sum(reals * reals, operator.index(axis)))


def ptp(a, axis=None, *, keepdims=False):
    return np.subtract(np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims))


def nansum(a, axis=None, *, keepdims=False):
    if a.dtype.kind not in ("f", "c"):
        return np.sum(a, axis, keepdims=keepdims)
    return np.sum(np.where(np.isnan(a), 0, a), axis, keepdims=keepdims)


def _for_each_number(total, a, axis, keepdims):
    return (total / np.count_nonzero(a == a, axis, keepdims=keepdims)).astype(a.dtype)


def nanmean(a, axis=None, *, keepdims=False):
    if a.dtype.kind not in ("f", "c"):
        return np.mean(a, axis, keepdims=keepdims)
    return _for_each_number(nansum(a, axis, keepdims=keepdims), a, axis, keepdims)


def nanvar(a, axis=None, *, keepdims=False):
    if a.dtype.kind != "f":
        return by_numpy(np.nanvar, a, axis, keepdims=keepdims)
    centre = nanmean(a, axis, keepdims=axis is not None)
    total = np.sum(np.where(np.isnan(a), 0, np.square(a - centre)), axis, keepdims=keepdims)
    return _for_each_number(total, a, axis, keepdims)


def nanstd(a, axis=None, *, keepdims=False):
    return np.sqrt(nanvar(a, axis, keepdims=keepdims))

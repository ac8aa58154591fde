# mypy: ignore-errors
"""Select, accumulate, join and shift the elements of arrays."""

import operator

import numpy as np

from polyscop.frontend.python.library.prelude.intrinsics import by_numpy, empty_rows, is_c_contiguous

_BLOCK = 64  # Elements of a mask that are skipped at once.


def take(a, indices):
    """`a[indices]`."""
    if indices.ndim > 1 and a.ndim == 1 and is_c_contiguous(indices):
        return take(a, indices.ravel()).reshape(indices.shape)
    if indices.ndim > 1:
        return by_numpy(operator.getitem, a, indices)
    result = empty_rows(a, len(indices))
    for position, index in enumerate(indices):
        result[position] = a[index]
    return result


def take_along(a, indices, axis, place):
    """The items at a vector of indices along `axis`, which is moved to `place` in the result."""
    rows = take(np.moveaxis(a, axis, 0), indices)
    return np.moveaxis(rows, 0, place) if place else rows


def put(a, indices, values):
    """`a[indices] = values`, for vectors. All is read and checked before anything is stored."""
    positions, items = indices.copy(), np.empty(len(indices), a.dtype)
    items[:] = values
    for index in positions:
        a[index]
    for position, index in enumerate(positions):
        a[index] = items[position]


def compress(a, mask):
    """`a[mask]`."""
    if mask.ndim != a.ndim:
        return by_numpy(operator.getitem, a, mask)
    if mask.shape != a.shape and mask.size:
        raise IndexError("boolean index did not match indexed array")
    return _chosen(mask if a.ndim == 1 else mask.ravel(), a if a.ndim == 1 else a.ravel())


def _chosen(mask, items):
    """The items at which a vector of bools is true or, if `items` is None, those positions."""
    total = int(np.count_nonzero(mask))
    result, count = np.empty(total + 1, np.intp if items is None else items.dtype), 0
    for start in range(0, len(mask), _BLOCK):
        if start + _BLOCK > len(mask) or _has_any(mask, start):
            # Each item is stored, and overwritten unless it is chosen. A branch would be mispredicted.
            for position in range(start, min(start + _BLOCK, len(mask))):
                result[count] = position if items is None else items[position]
                count += int(mask[position])
    return result[:total]


def _has_any(mask, start):
    found = np.uint8(0)
    for offset in range(_BLOCK):
        found |= np.uint8(mask[start + offset])
    return found


def flatnonzero(a):
    mask = a if a.dtype.kind == "b" else a != 0
    return _chosen(mask if a.ndim == 1 else mask.ravel(), None)


def nonzero(a):
    return (flatnonzero(a),) if a.ndim == 1 else by_numpy(np.nonzero, a)


def argwhere(a):
    return flatnonzero(a)[:, None] if a.ndim == 1 else by_numpy(np.argwhere, a)


def array_equal(a1, a2):
    return a1.shape == a2.shape and bool(np.all(a1 == a2))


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


def _accumulate(ufunc, start, a):
    """The running results, in the type of a sum. `start` changes no element, not even the sign of a zero."""
    total = (a.dtype.type if a.dtype.kind == "f" else np.uint64 if a.dtype.kind == "u" else np.int64)(start)
    result = np.empty(a.size, total.dtype)
    for position, item in enumerate(a if a.ndim == 1 else a.ravel()):
        result[position] = total = ufunc(total, item)
    return result


def _is_plain_scan(a, axis):
    return a.dtype.kind != "c" and (axis is None or (a.ndim == 1 and axis in (0, -1)))


def cumsum(a, axis=None):
    return _accumulate(np.add, -0.0, a) if _is_plain_scan(a, axis) else by_numpy(np.cumsum, a, axis)


def cumprod(a, axis=None):
    return _accumulate(np.multiply, 1, a) if _is_plain_scan(a, axis) else by_numpy(np.cumprod, a, axis)


def diff(a):
    if a.ndim > 1 or a.dtype.kind == "b":
        return by_numpy(np.diff, a)
    return a[1:] - a[:-1]


def _are_vectors(arrays):
    return len(arrays) == 0 or (np.ndim(arrays[0]) == 1 and _are_vectors(arrays[1:]))


def concatenate(arrays, axis=0):
    if not _are_vectors((*arrays,)) or axis not in (0, -1):
        return by_numpy(np.concatenate, arrays, axis)
    length = 0
    for part in arrays:
        length += len(part)
    result, start = np.empty(length, np.result_type(*arrays)), 0
    for part in arrays:
        for position, item in enumerate(part):
            result[start + position] = item
        start += len(part)
    return result


def _as_vector(items):
    if isinstance(items, np.ndarray):
        return items if items.ndim == 1 else items.ravel()
    return np.array([items]).ravel()


def append(arr, values):
    return concatenate((_as_vector(arr), _as_vector(values)))


def hstack(tup):
    return concatenate(tup) if _are_vectors((*tup,)) else by_numpy(np.hstack, tup)


def roll(a, shift, axis=None):
    if axis is None and a.ndim > 1:
        return by_numpy(np.roll, a, shift)
    result, along = np.empty_like(a), 0 if axis is None else axis
    source, target = np.moveaxis(a, along, 0), np.moveaxis(result, along, 0)
    length = len(source)
    moved = operator.index(shift) % max(length, 1)
    target[moved:] = source[: length - moved]
    target[:moved] = source[length - moved :]
    return result


def repeat(a, repeats, axis=None):
    if np.ndim(repeats) or (axis is not None and not -a.ndim <= axis < a.ndim):
        return by_numpy(np.repeat, a, repeats, axis)
    source, count = a.ravel() if axis is None else a, operator.index(repeats)
    if count < 0:
        raise ValueError("negative dimensions are not allowed")
    after = 1 if axis is None else axis % a.ndim + 1
    outer, inner = source.shape[:after], source.shape[after:]
    result = np.empty((*outer[:-1], outer[-1] * count, *inner), a.dtype)
    result.reshape((*outer, count, *inner))[...] = np.expand_dims(source, after)
    return result


def linspace(start, stop, num=50, endpoint=True, *, dtype=None):
    is_double = np.result_type(start, stop, 1.0) == np.float64 and (
        dtype is None or np.dtype(dtype) == np.float64
    )
    if not is_double or np.ndim(start) or np.ndim(stop):
        return by_numpy(np.linspace, start, stop, num, endpoint, dtype=dtype)
    if num < 0:
        raise ValueError("the number of samples must be non-negative")
    result, first, gaps = np.empty(num), np.float64(start), len(range(num)) - int(bool(endpoint))
    span = np.float64(stop) - first
    step = span / gaps if gaps > 0 else span
    for k in range(num):
        result[k] = (k / np.float64(gaps) * span if step == 0 and gaps > 0 else k * step) + first
    if endpoint and num > 1:
        result[-1] = stop
    return result

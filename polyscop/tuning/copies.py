"""Copies of a call's arguments that can be reset, and the comparison of what two calls have left in them.

Arrays that share memory still do so in the copies. Strides and the place within a page are kept too, since
they decide which version of the code runs, and how fast.
"""

import ctypes
import mmap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from polyscop.frontend.python.core.values import is_named_tuple, retupled

_SLACK = 1 << 20  # By how many bytes, and a factor of two, the array behind a view may exceed it.


class Copies:
    """`arguments` are the copies. They hold nothing until `reset` is called."""

    def __init__(self, originals: Sequence[Any]) -> None:
        arrays = [array for value in originals for array in _arrays_in(value) if array.size]
        self._originals = originals  # They own the memory that `_blocks` reads.
        self._blocks = [(_bytes_at(*span), _room_for(*span)) for span in _merged(list(map(_span, arrays)))]
        self.arguments = [self._copy(value) for value in originals]

    def reset(self) -> None:
        for original, copy in self._blocks:
            copy[:] = original

    def _copy(self, value: Any) -> Any:
        if type(value) is tuple or is_named_tuple(value):
            return retupled(value, map(self._copy, value))
        array = _as_array(value)
        if array is None or not array.size:
            return value
        start = array.ctypes.data
        original, copy = next(pair for pair in reversed(self._blocks) if pair[0].ctypes.data <= start)
        view = np.ndarray(array.shape, array.dtype, copy, start - original.ctypes.data, array.strides)
        view.flags.writeable = array.flags.writeable
        return view


def outputs(result: Any, arguments: Sequence[Any]) -> list[np.ndarray]:
    """What a call has returned, and its arguments that it could write to."""
    written = (array for value in arguments for array in _arrays_in(value) if array.flags.writeable)
    return [*_returned(result), *written]


def agree(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], may_round: bool) -> bool:
    """Whether two lists of `outputs` have the same bits, NaN payloads aside; or only close values."""
    return len(ours) == len(theirs) and all(
        _agree(*pair, may_round) for pair in zip(ours, theirs, strict=True)
    )


def _agree(ours: np.ndarray, theirs: np.ndarray, may_round: bool) -> bool:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    if ours.dtype.kind == "c":
        return agree([ours.real, ours.imag], [theirs.real, theirs.imag], may_round)
    if ours.dtype.kind != "f":
        return np.array_equal(ours, theirs) or ours.tobytes() == theirs.tobytes()
    if may_round:  # Half of the digits, of the largest element.
        tolerance = np.sqrt(np.finfo(ours.dtype).eps) * np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        return bool(np.allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=True))
    is_same = (ours == theirs) & (np.signbit(ours) == np.signbit(theirs))
    return bool(np.all(is_same | (np.isnan(ours) & np.isnan(theirs))))


def _returned(result: Any) -> Iterator[np.ndarray]:
    if isinstance(result, tuple | list):
        for part in result:
            yield from _returned(part)
    elif isinstance(result, np.ndarray | np.generic | int | float | complex | str):
        yield np.asarray(result)


def _arrays_in(value: Any) -> Iterator[np.ndarray]:
    if type(value) is tuple or is_named_tuple(value):
        for part in value:
            yield from _arrays_in(part)
    elif (array := _as_array(value)) is not None:
        yield array


def _as_array(value: Any) -> np.ndarray | None:
    """None for what is passed by value, or refused by the call itself."""
    if isinstance(value, np.ndarray):
        return None if value.dtype.hasobject else value
    if isinstance(value, np.generic | ctypes.c_void_p):
        return None
    try:
        return np.asarray(memoryview(value))
    except (TypeError, ValueError):
        return None


def _span(array: np.ndarray) -> tuple[int, int]:
    """The addresses to copy. As in C, a function may step back from `a[1:]` into `a`."""
    start, end = byte_bounds(array)
    base = array.base
    if isinstance(base, memoryview) and isinstance(base.obj, bytes | bytearray):
        return start, end + 1  # These end in a zero byte, which C may look for.
    if isinstance(base, np.ndarray) and base.flags.forc and base.nbytes <= 2 * (end - start) + _SLACK:
        first, last = byte_bounds(base)
        return min(start, first), max(end, last)
    return start, end


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _bytes_at(start: int, end: int) -> np.ndarray:
    return np.ctypeslib.as_array((ctypes.c_uint8 * (end - start)).from_address(start))


def _room_for(start: int, end: int) -> np.ndarray:
    memory = np.empty(end - start + mmap.PAGESIZE, np.uint8)
    return memory[(start - memory.ctypes.data) % mmap.PAGESIZE :][: end - start]

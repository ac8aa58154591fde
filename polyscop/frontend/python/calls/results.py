"""Hand a kernel's result back: the kernel writes words to its frame, and a decoder makes objects of them."""

import ctypes
import struct
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from polyscop import ir
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.source import python_function
from polyscop.frontend.python.core.values import (
    MIXED,
    ArrayView,
    Number,
    Object,
    OneOf,
    Static,
    Unsupported,
    describe,
    ir_type,
)
from polyscop.frontend.python.primitives import geometry

Owners = Any  # Indexed by `ArrayView.owner`: the arrays of the call, and the blocks of its pool.
Decoder = Callable[[Any, Owners], Any]  # From the frame.

_free = ctypes.CDLL(None).free
_free.argtypes, _free.restype = [ctypes.c_void_p], None


class PoolBlock:
    """Memory that a kernel took with malloc. It is freed when no returned array needs it."""

    def __init__(self, address: int) -> None:
        self._address = address

    def __del__(self, free: Any = _free) -> None:
        free(self._address)


def send(code: Emitter, value: Object) -> Decoder:
    match value:
        case Number():
            return _send_number(code, value)
        case ArrayView():
            return _send_array(code, geometry.flattened(code, value))
        case tuple():
            parts = [send(code, item) for item in value]
            return lambda frame, owners: tuple([part(frame, owners) for part in parts])
        case OneOf(members):
            options = [(_send_number(code, Number(bool, c, (0, 1))), send(code, m)) for c, m in members]
            return lambda *call: next(decode for holds, decode in options if holds(*call))(*call)
        case Static(item) if python_function(item):  # It comes from outside, and is alive during the call.
            function = weakref.ref(item)
            return lambda *_: function()
        case Static(item) if value != MIXED:
            return lambda *_: item
    raise Unsupported(f"a kernel cannot return {describe(value)}")


def _send_words(code: Emitter, values: Sequence[ir.Value], format: str) -> Callable[[Any], tuple]:
    first = code.frame.reserve_words(len(values))
    for word, value in enumerate(values, first):
        code.insert(ir.Store(value, code.frame_word(word), 8))
    return partial(struct.Struct(format).unpack_from, offset=8 * first)


def _send_number(code: Emitter, number: Number) -> Decoder:
    known, kind, dtype = number.constant, number.type, number.dtype
    if known is not None:
        return lambda *_: known
    stored = code.cast("zext", number.value, ir.I8) if ir_type(dtype) == ir.I1 else number.value
    read = _send_words(code, [stored], dtype.char)
    return lambda frame, _: kind(read(frame)[0])


def _send_array(code: Emitter, array: ArrayView) -> Decoder:
    dtype, rank = array.dtype, len(array.axes)
    numbers = (array.owner, array.writable, *array.shape, *array.strides)
    read = _send_words(code, [array.pointer, *(number.value for number in numbers)], "Q" + "q" * len(numbers))

    def decode(frame: Any, owners: Owners) -> np.ndarray:
        words = read(frame)
        address, owner, is_writable = words[0], owners[words[1]], words[2]
        shape, steps = words[3 : 3 + rank], words[3 + rank :]
        strides = tuple(
            [(step if n > 1 else 1) * dtype.itemsize for n, step in zip(shape, steps, strict=True)]
        )
        if isinstance(owner, np.ndarray) and _is_whole(owner, address, shape, strides):
            return owner
        interface = {
            "data": (address, not is_writable),
            "shape": shape,
            "strides": strides,
            "typestr": dtype.str,
        }
        return np.asarray(SimpleNamespace(__array_interface__={**interface, "version": 3}, owner=owner))

    return decode


def _is_whole(array: np.ndarray, address: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    if array.shape != shape or not array.size:
        return array.shape == shape
    same_steps = array.strides == strides or all(
        n == 1 or a == b for n, a, b in zip(shape, array.strides, strides, strict=True)
    )
    return same_steps and array.ctypes.data == address

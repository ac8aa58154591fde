"""Hand a kernel's result back: the kernel writes words to its frame, and a decoder makes objects of them."""

import ctypes
import struct
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
    is_named_tuple,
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


@dataclass(frozen=True, slots=True)
class KnownResult:
    item: Any

    def __call__(self, frame: Any, owners: Owners) -> Any:
        return self.item


@dataclass(frozen=True, slots=True)
class NumberResult:
    word: int
    type: type

    def __call__(self, frame: Any, owners: Owners) -> Any:
        return self.type(*struct.unpack_from(np.dtype(self.type).char, frame, 8 * self.word))


@dataclass(frozen=True, slots=True)
class TupleResult:
    parts: tuple[Decoder, ...]

    def __call__(self, frame: Any, owners: Owners) -> Any:
        return tuple([part(frame, owners) for part in self.parts])


@dataclass(frozen=True, slots=True)
class ComplexResult:
    type: type
    parts: Decoder

    def __call__(self, frame: Any, owners: Owners) -> Any:
        return self.type(complex(*self.parts(frame, owners)))


@dataclass(frozen=True, slots=True)
class NamedResult:
    type: Any  # The class of a named tuple.
    items: Decoder

    def __call__(self, frame: Any, owners: Owners) -> Any:
        return tuple.__new__(self.type, self.items(frame, owners))


@dataclass(frozen=True, slots=True)
class ChosenResult:
    """A result whose type depends on the path. Each option comes after a bool, of which one is true."""

    options: tuple[tuple[Decoder, Decoder], ...]

    def __call__(self, frame: Any, owners: Owners) -> Any:
        return next(option for is_chosen, option in self.options if is_chosen(frame, owners))(frame, owners)


@dataclass(frozen=True, slots=True)
class ArrayResult:
    """From `word` on, the frame holds an address, an owner, whether it is writable, a shape and steps."""

    word: int
    dtype: np.dtype
    rank: int

    def __call__(self, frame: Any, owners: Owners) -> np.ndarray:
        address, number, is_writable, *sizes = frame[self.word : self.word + 3 + 2 * self.rank]
        owner, dtype, shape, steps = owners[number], self.dtype, tuple(sizes[: self.rank]), sizes[self.rank :]
        strides = tuple([(s if n > 1 else 1) * dtype.itemsize for n, s in zip(shape, steps, strict=True)])
        is_alike = isinstance(owner, np.ndarray) and owner.dtype == dtype
        if is_alike and _is_whole(owner, address, shape, strides):
            return owner
        interface = {
            "data": (address, not is_writable),
            "shape": shape,
            "strides": strides,
            "typestr": dtype.str,
        }
        return np.asarray(SimpleNamespace(__array_interface__={**interface, "version": 3}, owner=owner))


def send(code: Emitter, value: Object) -> Decoder:
    match value:
        case Number() if value.is_complex:
            return ComplexResult(value.type, send(code, value.parts))
        case Number():
            return _send_number(code, value)
        case ArrayView():
            array = geometry.flattened(code, value)
            numbers = (array.owner, array.writable, *array.shape, *array.strides)
            first = _send_words(code, [array.pointer, *(number.value for number in numbers)])
            return ArrayResult(first, array.dtype, len(array.axes))
        case tuple() if is_named_tuple(value):
            return NamedResult(type(value), send(code, tuple(value)))
        case tuple():
            return TupleResult(tuple(send(code, item) for item in value))
        case OneOf(members):
            return ChosenResult(
                tuple((_send_number(code, Number(bool, c, (0, 1))), send(code, m)) for c, m in members)
            )
        case Static(item) if python_function(item):  # It comes from outside, and is alive during the call.
            function = weakref.ref(item)
            return lambda *_: function()
        case Static(item) if value != MIXED:
            return KnownResult(item)
    raise Unsupported(f"a kernel cannot return {describe(value)}")


def _send_words(code: Emitter, values: Sequence[ir.Value]) -> int:
    """Store the values to new words of the frame, and give the first of those."""
    first = code.frame.reserve_words(len(values))
    for word, value in enumerate(values, first):
        code.insert(ir.Store(value, code.frame_word(word), 8))
    return first


def _send_number(code: Emitter, number: Number) -> Decoder:
    if number.constant is not None:
        return KnownResult(number.constant)
    stored = code.cast("zext", number.value, ir.I8) if ir_type(number.dtype) == ir.I1 else number.value
    return NumberResult(_send_words(code, [stored]), number.type)


def _is_whole(array: np.ndarray, address: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    if array.shape != shape or not array.size:
        return array.shape == shape
    same_steps = array.strides == strides or all(
        n == 1 or a == b for n, a, b in zip(shape, array.strides, strides, strict=True)
    )
    return same_steps and array.ctypes.data == address

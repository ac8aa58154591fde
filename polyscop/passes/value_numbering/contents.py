"""Read constants as memory holds them, so that a load may see one at another type or offset."""

import math
import struct

from polyscop.ir import (
    DOUBLE,
    FLOAT,
    ArrayType,
    Constant,
    ConstantAggregate,
    ConstantFloat,
    ConstantInt,
    ConstantZero,
    DataLayout,
    IntType,
    PointerType,
    StructType,
    Type,
    Value,
    VectorType,
    is_sized,
    zero,
)
from polyscop.passes.value_numbering.folding import aggregate

_FORMATS: dict[Type, str] = {FLOAT: "f", DOUBLE: "d"}


def read(whole: Constant, offset: int, type: Type, layout: DataLayout) -> Constant | None:
    """What a load of `type` gives from `offset` bytes into `whole`."""
    size = layout.store_size(type)
    if offset < 0 or offset + size > layout.store_size(whole.type):
        return None
    while whole.type != type and (inner := _member_at(whole, offset, layout)):
        part, start = inner
        if offset - start + size > layout.store_size(part.type):
            break
        whole, offset = part, offset - start
    if whole.type == type:
        return whole
    data = [_byte_at(whole, at, layout) for at in range(offset, offset + size)]
    known = bytes(byte for byte in data if byte is not None)
    return from_bytes(known, type, layout) if len(known) == size else None


def reinterpret(value: Value, type: Type, layout: DataLayout) -> Constant | None:
    """A bit cast of a constant, which is defined as a store and a load."""
    return read(value, 0, type, layout) if isinstance(value, Constant) and is_sized(type) else None


def _member_at(whole: Constant, offset: int, layout: DataLayout) -> tuple[Constant, int] | None:
    """The last member of an aggregate that starts at or before `offset`, and where it starts."""
    type = whole.type
    if not isinstance(whole, ConstantAggregate) or not whole.operands:
        return None
    if isinstance(type, StructType):
        index = max(n for n in range(len(type.fields)) if layout.field_offset(type, n) <= offset)
        return whole.operands[index], layout.field_offset(type, index)
    assert isinstance(type, ArrayType | VectorType)
    stride = layout.size(type.element)
    if not stride or (isinstance(type, VectorType) and not _fills_bytes(type.element, layout)):
        return None
    index = min(offset // stride, type.count - 1)
    return whole.operands[index], index * stride


def _fills_bytes(type: Type, layout: DataLayout) -> bool:
    return layout.bits(type) == 8 * layout.size(type)


def _byte_at(whole: Constant, offset: int, layout: DataLayout) -> int | None:
    """The byte at `offset` in the constant `whole`. None for padding, and within an address or a NaN."""
    while inner := _member_at(whole, offset, layout):
        whole, offset = inner[0], offset - inner[1]
    size = layout.store_size(whole.type)
    if offset >= size:
        return None
    if isinstance(whole, ConstantZero):
        return 0
    if isinstance(whole, ConstantInt) and whole.type.bits == 8 * size:
        return whole.unsigned.to_bytes(size, "little" if layout.little_endian else "big")[offset]
    if isinstance(whole, ConstantFloat) and not math.isnan(whole.value):
        return struct.pack(_format(whole.type, layout), whole.value)[offset]
    return None


def _format(type: Type, layout: DataLayout) -> str:
    return ("<" if layout.little_endian else ">") + _FORMATS[type]


def from_bytes(data: bytes, type: Type, layout: DataLayout) -> Constant | None:
    if isinstance(type, VectorType) and _fills_bytes(type.element, layout):
        step = layout.size(type.element)
        parts = (data[at : at + step] for at in range(0, len(data), step))
        return aggregate(type, [from_bytes(part, type.element, layout) for part in parts])
    if isinstance(type, IntType) and type.bits == 8 * len(data):
        return ConstantInt.get(type, int.from_bytes(data, "little" if layout.little_endian else "big"))
    if type in _FORMATS:
        (number,) = struct.unpack(_format(type, layout), data)
        return None if math.isnan(number) else ConstantFloat.get(type, number)
    return zero(type) if type == PointerType() and not any(data) else None

"""Sizes, alignments and field offsets, from a module's data layout string."""

import re

from polyscop.ir.types import ArrayType, FloatType, IntType, PointerType, StructType, Type, VectorType

_DEFAULT = "e-p:64:64-i1:8-i8:8-i16:16-i32:32-i64:32-f16:16-f32:32-f64:64-f128:128-v64:64-v128:128"


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def is_sized(type: Type) -> bool:
    """Whether the type's size is a known constant."""
    if isinstance(type, StructType):
        return all(map(is_sized, type.fields))
    if isinstance(type, ArrayType):
        return is_sized(type.element)
    if isinstance(type, VectorType):
        return not type.scalable
    return isinstance(type, IntType | FloatType | PointerType)


class DataLayout:
    """The sizes and alignments of types, in bytes unless a name says bits. Types must satisfy `is_sized`."""

    def __init__(self, text: str = "") -> None:
        self.little_endian = "E" not in text.split("-")
        self.has_plain_stack = not re.search(r"(?:^|-)A[1-9]", text)  # Else allocas have an address space.
        self._pointers: dict[int, tuple[int, int, int]] = {}  # Bits, alignment, index bits.
        self._alignments: dict[str, dict[int, int]] = {"i": {}, "f": {}, "v": {}}
        self._structs: dict[StructType, tuple[list[int], int]] = {}
        for entry in filter(None, f"{_DEFAULT}-{text}".split("-")):
            head, *numbers = entry.split(":")
            if head[0] == "p":
                space = int("".join(filter(str.isdigit, head)) or 0)
                index_bits = numbers[3] if len(numbers) > 3 else numbers[0]
                self._pointers[space] = int(numbers[0]), int(numbers[1]) // 8, int(index_bits)
            elif head[0] in self._alignments:
                self._alignments[head[0]][int(head[1:])] = int(numbers[0]) // 8

    def _pointer(self, type: Type) -> tuple[int, int, int]:
        assert isinstance(type, PointerType)
        return self._pointers.get(type.address_space, self._pointers[0])

    def index_type(self, pointer: Type) -> IntType:
        """The integer type in which offsets from such a pointer are computed."""
        return IntType(self._pointer(pointer)[2])

    def bits(self, type: Type) -> int:
        if isinstance(type, IntType | FloatType):
            return type.bits
        if isinstance(type, VectorType):
            return type.count * self.bits(type.element)
        if isinstance(type, ArrayType):
            return 8 * type.count * self.size(type.element)
        if isinstance(type, StructType):
            return 8 * self._struct(type)[1]
        return self._pointer(type)[0]

    def store_size(self, type: Type) -> int:
        """The bytes that a load or store touches."""
        return (self.bits(type) + 7) // 8

    def size(self, type: Type) -> int:
        """The size of `type` with its padding: the distance between two array elements."""
        return _round_up(self.store_size(type), self.alignment(type))

    def alignment(self, type: Type) -> int:
        if isinstance(type, IntType):
            known = self._alignments["i"]
            return known[min((bits for bits in known if bits >= type.bits), default=max(known))]
        if isinstance(type, FloatType | VectorType):
            natural = 1 << (self.store_size(type) - 1).bit_length()
            return self._alignments["f" if isinstance(type, FloatType) else "v"].get(self.bits(type), natural)
        if isinstance(type, ArrayType):
            return self.alignment(type.element)
        if isinstance(type, StructType):
            return 1 if type.packed else max(map(self.alignment, type.fields), default=1)
        return self._pointer(type)[1]

    def field_offset(self, type: StructType, index: int) -> int:
        return self._struct(type)[0][index]

    def _struct(self, type: StructType) -> tuple[list[int], int]:
        if type not in self._structs:
            offsets, end = [], 0
            for member in type.fields:
                offsets.append(end if type.packed else _round_up(end, self.alignment(member)))
                end = offsets[-1] + self.size(member)
            self._structs[type] = offsets, _round_up(end, self.alignment(type))
        return self._structs[type]

"""Values and constants. Values compare by identity; equal constants are one object."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self, cast
from weakref import WeakValueDictionary

from polyscop.ir.names import quote
from polyscop.ir.types import (
    DOUBLE,
    FLOAT,
    I1,
    ArrayType,
    FloatType,
    IntType,
    PointerType,
    StructType,
    Type,
    VectorType,
)

if TYPE_CHECKING:
    from polyscop.ir.instructions import Instruction


class Value:
    """Anything that can be an operand."""

    def __init__(self, type: Type, name: str = "") -> None:
        self.type = type
        self.name = name  # May be empty or repeated; the printer makes names unique.
        self.uses: dict[Instruction, int] = {}  # How often each instruction names this value.
        self.replacement: Value | None = None  # Lets debug records follow a replaced value.

    @property
    def users(self) -> list[Instruction]:
        """The instructions that use this value, each once. Constants and globals keep no users."""
        return list(self.uses)

    def replace_all_uses_with(self, other: Value) -> None:
        if other is not self:
            self.replacement = other
            for user in self.users:
                user.replace_operand(self, other)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} %{self.name or '?'}>"


_interned: WeakValueDictionary[tuple[Any, ...], Constant] = WeakValueDictionary()


class Constant(Value):
    """A value known before the program runs. Those we do not look into are of this class itself."""

    def __init__(self, type: Type, text: str) -> None:
        super().__init__(type)
        self.text = text

    @classmethod
    def _intern(cls, type: Type, text: str, **fields: Any) -> Self:
        key = (cls, type, text, *fields.get("operands", ()))
        constant = _interned.get(key)
        if constant is None:
            fresh = cls(type, text)
            for name, value in fields.items():
                setattr(fresh, name, value)
            constant = _interned.setdefault(key, fresh)
        return cast(Self, constant)

    @staticmethod
    def spelled(type: Type, text: str) -> Constant:
        return Constant._intern(type, text)

    def __repr__(self) -> str:
        return f"<{self.type} {self.text}>"


class ConstantInt(Constant):
    type: IntType
    value: int  # Signed, so `true` is -1.

    @staticmethod
    def get(type: Type, value: int) -> ConstantInt:
        """The constant with the low bits of `value`."""
        assert isinstance(type, IntType)
        half = 1 << (type.bits - 1)
        value = (value + half) % (2 * half) - half
        text = str(value) if type.bits > 1 else "true" if value else "false"
        return ConstantInt._intern(type, text, value=value)

    @property
    def unsigned(self) -> int:
        return self.value % (1 << self.type.bits)


class ConstantFloat(Constant):
    """A float or a double. Constants of the other floating-point types are plain `Constant`s."""

    type: FloatType
    value: float

    @staticmethod
    def get(type: Type, value: float) -> ConstantFloat:
        """The constant nearest to `value`."""
        if type == FLOAT:
            try:
                (value,) = struct.unpack("<f", struct.pack("<f", value))
            except OverflowError:
                value = math.copysign(math.inf, value)
        return ConstantFloat.from_double_bits(type, int.from_bytes(struct.pack("<d", value), "little"))

    @staticmethod
    def from_double_bits(type: Type, bits: int) -> ConstantFloat:
        """The constant with the value of a double's `bits`.

        IR spells floats and doubles alike that way, which also keeps a NaN's payload.
        """
        assert type in (FLOAT, DOUBLE)
        (value,) = struct.unpack("<d", bits.to_bytes(8, "little"))
        return ConstantFloat._intern(type, f"0x{bits:016X}", value=value)


class ConstantZero(Constant):
    """`null` or `zeroinitializer`."""


class Undef(Constant):
    """`undef`, and through its subclass also `poison`."""

    @classmethod
    def get(cls, type: Type) -> Self:
        return cls._intern(type, cls.__name__.lower())


class Poison(Undef):
    pass


class ConstantAggregate(Constant):
    """A vector, array or struct with its members listed."""

    operands: tuple[Constant, ...]

    @staticmethod
    def get(type: Type, members: Sequence[Constant]) -> ConstantAggregate:
        if isinstance(type, StructType):
            brackets = "<{{ {} }}>" if type.packed else "{{ {} }}"
        else:
            brackets = "[{}]" if isinstance(type, ArrayType) else "<{}>"
        text = brackets.format(", ".join(f"{member.type} {member.text}" for member in members))
        return ConstantAggregate._intern(type, text, operands=tuple(members))


class ConstantExpr(Constant):
    """An operation on constants, such as an address within a global."""

    opcode: str
    operands: tuple[Constant, ...]
    source_type: Type | None  # Of a getelementptr.

    @staticmethod
    def get(
        type: Type, text: str, opcode: str, operands: Sequence[Constant], source_type: Type | None
    ) -> ConstantExpr:
        return ConstantExpr._intern(
            type, text, opcode=opcode, operands=tuple(operands), source_type=source_type
        )


class Global(Constant):
    """The address of a function, variable or alias."""

    def __init__(self, type: Type, name: str, spelling: str = "") -> None:
        super().__init__(type, spelling or f"@{quote(name)}")
        self.name = name


def zero(type: Type) -> Constant:
    if isinstance(type, IntType):
        return ConstantInt.get(type, 0)
    if type in (FLOAT, DOUBLE):
        return ConstantFloat.get(type, 0.0)
    return ConstantZero._intern(type, "null" if isinstance(type, PointerType) else "zeroinitializer")


def constant(type: Type, value: float) -> Constant:
    """A number of an integer or floating-point type, or that number in every lane of a vector."""
    if isinstance(type, VectorType):
        return ConstantAggregate.get(type, [constant(type.element, value)] * type.count)
    return ConstantInt.get(type, int(value)) if isinstance(type, IntType) else ConstantFloat.get(type, value)


TRUE, FALSE = ConstantInt.get(I1, 1), ConstantInt.get(I1, 0)

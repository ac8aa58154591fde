"""LLVM's types. They are immutable and compare by structure, so use `==`, not `is`."""

from dataclasses import dataclass, field

FLOAT_BITS = {
    "half": 16,
    "bfloat": 16,
    "float": 32,
    "double": 64,
    "x86_fp80": 80,
    "fp128": 128,
    "ppc_fp128": 128,
}


class Type:
    """An LLVM type. `str` gives LLVM's spelling."""

    __slots__ = ()

    @property
    def scalar(self) -> "Type":
        """The type of one lane."""
        return self

    def with_scalar(self, scalar: "Type") -> "Type":
        """The type with as many lanes as this one, each a `scalar`."""
        return scalar


@dataclass(frozen=True, slots=True)
class IntType(Type):
    bits: int

    def __str__(self) -> str:
        return f"i{self.bits}"


@dataclass(frozen=True, slots=True)
class FloatType(Type):
    name: str

    @property
    def bits(self) -> int:
        return FLOAT_BITS[self.name]

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class PointerType(Type):
    address_space: int = 0

    def __str__(self) -> str:
        return f"ptr addrspace({self.address_space})" if self.address_space else "ptr"


@dataclass(frozen=True, slots=True)
class VectorType(Type):
    count: int
    element: Type
    scalable: bool = False

    @property
    def scalar(self) -> Type:
        return self.element

    def with_scalar(self, scalar: Type) -> Type:
        return VectorType(self.count, scalar, self.scalable)

    def __str__(self) -> str:
        return f"<{'vscale x ' if self.scalable else ''}{self.count} x {self.element}>"


@dataclass(frozen=True, slots=True)
class ArrayType(Type):
    count: int
    element: Type

    def __str__(self) -> str:
        return f"[{self.count} x {self.element}]"


@dataclass(frozen=True, slots=True)
class StructType(Type):
    fields: tuple[Type, ...] = field(hash=False)
    packed: bool = False
    name: str = ""  # As spelled, with its `%`; empty for a literal struct.

    def __str__(self) -> str:
        if self.name:
            return self.name
        body = f"{{ {', '.join(map(str, self.fields))} }}" if self.fields else "{}"
        return f"<{body}>" if self.packed else body


@dataclass(frozen=True, slots=True)
class FunctionType(Type):
    result: Type
    parameters: tuple[Type, ...]
    variadic: bool = False

    def __str__(self) -> str:
        return f"{self.result} ({', '.join([*map(str, self.parameters), *['...'] * self.variadic])})"


@dataclass(frozen=True, slots=True)
class OtherType(Type):
    """A type without a layout that we know: void, label, token, opaque structs, target types."""

    text: str

    def __str__(self) -> str:
        return self.text


def member_type(aggregate: Type, index: int) -> Type:
    """The type of a field or element."""
    if isinstance(aggregate, StructType):
        return aggregate.fields[index]
    assert isinstance(aggregate, ArrayType | VectorType)
    return aggregate.element


I1, I8, I16, I32, I64, I128 = (IntType(bits) for bits in (1, 8, 16, 32, 64, 128))
FLOAT, DOUBLE = FloatType("float"), FloatType("double")
PTR = PointerType()
VOID, LABEL, TOKEN, METADATA = (OtherType(text) for text in ("void", "label", "token", "metadata"))

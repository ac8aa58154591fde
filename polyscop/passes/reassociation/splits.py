"""The ways to write an instruction as a value that may exist already, combined with one more operand."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from polyscop.analysis.scev import Polynomial, ScalarEvolution, extremum, modular
from polyscop.analysis.scev.rules import readings
from polyscop.ir import (
    EXTREMA,
    Binary,
    Builder,
    Call,
    ConstantInt,
    GetElementPtr,
    Instruction,
    IntType,
    PointerType,
    Select,
    Type,
    Value,
    is_sized,
    member_type,
)

_REUSABLE = ("add", "sub", "mul", "shl", "or", "getelementptr")
_MAX_PRODUCT_TERMS = 64


@dataclass(frozen=True, slots=True)
class OperandSplit(ABC):
    """`whole` is a value with the evolution `wanted`, combined with `rest`."""

    evolution: ScalarEvolution
    whole: Instruction
    inner: Instruction  # The operation that is taken apart.
    wanted: Polynomial
    rest: Value
    kind: str  # For remarks.

    @abstractmethod
    def build(self, found: Instruction, flags: frozenset[str]) -> Instruction:
        """Insert the new form before `whole`."""

    def flags_with(self, found: Instruction) -> frozenset[str]:
        """The flags of `whole` that still hold, provided that `found` keeps its own and is not poison."""
        return frozenset()


@dataclass(frozen=True, slots=True)
class _Arithmetic(OperandSplit):
    def build(self, found: Instruction, flags: frozenset[str]) -> Instruction:
        return Builder.before(self.whole).insert(Binary(self.whole.opcode, found, self.rest, flags))

    def flags_with(self, found: Instruction) -> frozenset[str]:
        signed = self.evolution.signed
        exact = _combine(self.whole.opcode, signed(found), signed(self.rest))
        return self.whole.flags & {"nsw"} if exact == signed(self.whole) else frozenset()


@dataclass(frozen=True, slots=True)
class _ExtremumSplit(OperandSplit):
    name: str

    def build(self, found: Instruction, flags: frozenset[str]) -> Instruction:
        return Builder.before(self.whole).intrinsic(self.name, found.type, found, self.rest)


@dataclass(frozen=True, slots=True)
class _AddressSplit(OperandSplit):
    element: Type
    is_signed: bool

    def build(self, found: Instruction, flags: frozenset[str]) -> Instruction:
        builder = Builder.before(self.whole)
        index = builder.resize(self.rest, self.evolution.layout.index_type(found.type), self.is_signed)
        return builder.insert(GetElementPtr(self.element, found, [index], flags))

    def flags_with(self, found: Instruction) -> frozenset[str]:
        """Keep `inbounds` if both have it: two addresses in one object are no further apart than its size."""
        return self.whole.flags & found.flags & {"inbounds"}


def _operation(value: Value) -> tuple[str, Value, Value] | None:
    """The name and operands of an associative and commutative operation on single integers."""
    if not isinstance(value, Instruction) or not isinstance(value.type, IntType):
        return None
    if value.opcode in ("add", "mul"):
        return value.opcode, value.operands[0], value.operands[1]
    if isinstance(value, Call) and value.intrinsic in EXTREMA:
        return value.intrinsic, value.arguments[0], value.arguments[1]
    if isinstance(value, Select) and value.extremum:
        return value.extremum, value.if_true, value.if_false
    return None


def is_reusable(instruction: Instruction) -> bool:
    if instruction.opcode in _REUSABLE:
        return isinstance(instruction.type, IntType | PointerType)
    return _operation(instruction) is not None


def may_split(instruction: Instruction) -> bool:
    """Whether `instruction` has a form that can be split. This is quick, as it needs no scalar evolution."""
    found = _sums(instruction) if isinstance(instruction, GetElementPtr) else _triples(instruction)
    return next(found, None) is not None


def splits(instruction: Instruction, evolution: ScalarEvolution) -> Iterator[OperandSplit]:
    if isinstance(instruction, GetElementPtr):
        yield from _address_splits(instruction, evolution)
    for name, inner, kept, rest, outer in _triples(instruction):
        bits = evolution.bits(instruction)
        if name in EXTREMA:
            wanted = modular(_extremum(name, kept, outer, evolution), bits)
            yield _ExtremumSplit(evolution, instruction, inner, wanted, rest, "minima and maxima", name)
        elif (both := _combine(name, evolution.modular(kept), evolution.modular(outer))) is not None:
            kind = "sums" if name == "add" else "products"
            yield _Arithmetic(evolution, instruction, inner, modular(both, bits), rest, kind)


def _triples(whole: Instruction) -> Iterator[tuple[str, Instruction, Value, Value, Value]]:
    """Each way to read `whole` as `(kept op rest) op outer`, where nothing else uses the inner operation."""
    operation = _operation(whole)
    if operation is None:
        return
    name, left, right = operation
    parts = (
        {whole, whole.condition} if isinstance(whole, Select) and len(whole.condition.uses) == 1 else {whole}
    )
    for inner, outer in ((left, right), (right, left)):
        found = _operation(inner)
        if found and found[0] == name and inner is not outer and inner.uses.keys() <= parts:
            assert isinstance(inner, Instruction)
            yield name, inner, found[1], found[2], outer
            yield name, inner, found[2], found[1], outer


def _combine(opcode: str, left: Polynomial, right: Polynomial) -> Polynomial | None:
    if opcode == "add":
        return left + right
    return left * right if len(left.terms) * len(right.terms) <= _MAX_PRODUCT_TERMS else None


def _extremum(name: str, left: Value, right: Value, evolution: ScalarEvolution) -> Polynomial:
    bits = evolution.bits(left)
    if name[0] == "s":
        return extremum(name[1:], map(evolution.signed, (left, right)), bits)
    unsigned = extremum(name[1:], map(evolution.unsigned, (left, right)), bits + 1)
    return readings(bits, unsigned=unsigned).signed


def _sums(address: GetElementPtr) -> Iterator[tuple[Type, Value, Instruction]]:
    """Each index that is a sum, perhaps extended: the type that it counts, the index, and the sum."""
    type = address.source_type
    for position, index in enumerate(address.indices if is_sized(type) else ()):
        if position:
            type = member_type(type, index.value if isinstance(index, ConstantInt) else 0)
        total = (
            index.operands[0]
            if isinstance(index, Instruction) and index.opcode in ("sext", "zext")
            else index
        )
        if isinstance(total, Binary) and (total.opcode == "add" or "disjoint" in total.flags):
            yield type, index, total


def _address_splits(address: GetElementPtr, evolution: ScalarEvolution) -> Iterator[OperandSplit]:
    bits = evolution.bits(address)
    for element, index, total in _sums(address):
        if evolution.bits(index) != bits and index is not total:
            continue
        assert isinstance(index, Instruction)
        is_signed = index.opcode != "zext" or "nneg" in index.flags
        read = evolution.signed if is_signed else evolution.unsigned
        left, right = total.operands
        # Extending a sum is the same as adding the extended terms only if it does not wrap.
        if evolution.bits(total) < bits and read(total) != read(left) + read(right):
            continue
        for rest in (right, left):
            wanted = modular(evolution.signed(address) + read(rest) * -evolution.layout.size(element), bits)
            yield _AddressSplit(evolution, address, total, wanted, rest, "addresses", element, is_signed)

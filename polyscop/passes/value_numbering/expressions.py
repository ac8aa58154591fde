"""Symbolic expressions: what an instruction computes, said in terms of value numbers.

A value number is the leader of a congruence class. Expressions leave out flags, and nothing that reasons
about them may rely on one, since the instruction that survives a merge may lose it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from polyscop.ir import (
    COMMUTATIVE,
    EXTREMA,
    Alloca,
    Call,
    Compare,
    Constant,
    ConstantAggregate,
    ConstantFloat,
    ConstantInt,
    ConstantZero,
    ExtractValue,
    GetElementPtr,
    InsertValue,
    Instruction,
    IntType,
    MemoryInstruction,
    Opaque,
    Phi,
    Type,
    Value,
    VectorType,
    swapped_predicate,
    zero,
)
from polyscop.ir.effects import call_attributes, may_write
from polyscop.ir.types import TOKEN, VOID

_COMPARES = ("icmp", "fcmp")
_SYMMETRIC = COMMUTATIVE | {*EXTREMA, *_COMPARES, "fma", "fmuladd"}  # In their first two operands.
_UNIQUE_CALLS = {"convergent", "returns_twice", "nomerge", "strictfp"}


class Expression(NamedTuple):
    opcode: str  # For a call of an intrinsic, its short name.
    type: Type
    operands: tuple[Value, ...]
    detail: Any = None  # What else decides the result: a predicate, a source type, a PHI's block.
    promises: Any = None  # Keeps apart instructions whose flags must not be merged.

    def swapped(self) -> Expression:
        """The same computation with the first two operands exchanged, where that is possible."""
        if self.opcode not in _SYMMETRIC:
            return self
        first, second, *rest = self.operands
        detail = swapped_predicate(self.detail) if self.opcode in _COMPARES else self.detail
        return Expression(self.opcode, self.type, (second, first, *rest), detail, self.promises)

    def ordered(self, rank: Callable[[Value], int]) -> Expression:
        """The canonical form: the higher rank first, so a constant comes second."""
        if self.opcode in _SYMMETRIC and rank(self.operands[0]) < rank(self.operands[1]):
            return self.swapped()
        return self


Definitions = Callable[[Value], Expression | None]  # What a value number stands for, if that is known.


def is_operation(instruction: Instruction) -> bool:
    """Whether the result depends on the operands alone, and for a call perhaps on what it reads."""
    if instruction.type is VOID or instruction.type is TOKEN:
        return False
    if isinstance(instruction, Call):
        return _is_function_of_inputs(instruction)
    # Two freezes of the same poison may differ.
    return instruction.opcode != "freeze" and not isinstance(
        instruction, Phi | MemoryInstruction | Alloca | Opaque
    )


def _is_function_of_inputs(call: Call) -> bool:
    is_assembly = isinstance(call.callee, Constant) and call.callee.text.startswith("asm ")
    has_bundles = len(call.operands) > 1 + len(call.arguments)
    return not (
        call.is_terminator
        or is_assembly
        or has_bundles
        or call.tail == "musttail"
        or may_write(call)
        or _UNIQUE_CALLS.intersection(call_attributes(call))
    )


def expression_of(instruction: Instruction, operands: Sequence[Value]) -> Expression:
    """What an operation would compute from `operands`."""
    detail: Any = None
    match instruction:
        case Compare():
            detail = instruction.predicate
        case GetElementPtr():
            detail = instruction.source_type
        case ExtractValue() | InsertValue():
            detail = instruction.path
        case Call():
            # Attributes can promise things as flags do, so calls match only if theirs are the same.
            detail = operands[0], instruction.prefix, instruction.argument_attributes, instruction.suffix
            name = instruction.intrinsic if instruction.callee_name.count(".") == 2 else ""
            return Expression(name or "call", instruction.type, tuple(operands[1:]), detail)
    return Expression(instruction.opcode, instruction.type, tuple(operands), detail)


def operands_if(opcode: str, value: Value, define: Definitions) -> tuple[Value, ...]:
    """The operands of `value` if it is such an operation, else none."""
    definition = define(value)
    return definition.operands if definition is not None and definition.opcode == opcode else ()


def lanes(value: Value) -> Sequence[Constant] | None:
    """The lanes of a constant vector that has them spelled out, or is zero."""
    if not isinstance(value.type, VectorType) or value.type.scalable:
        return None
    if isinstance(value, ConstantZero):
        return [zero(value.type.element)] * value.type.count
    return value.operands if isinstance(value, ConstantAggregate) else None


def _uniform(value: Value) -> Value:
    """The constant in every lane of a vector, else the value itself."""
    members = lanes(value) if isinstance(value, Constant) else None
    return members[0] if members and all(member is members[0] for member in members) else value


def integer(value: Value) -> int | None:
    """The signed value of an integer constant, or of one that fills a vector."""
    scalar = _uniform(value)
    return scalar.value if isinstance(scalar, ConstantInt) else None


def real(value: Value) -> float | None:
    scalar = _uniform(value)
    return scalar.value if isinstance(scalar, ConstantFloat) else None


def width(type: Type) -> int:
    """The bits in each lane of an integer type."""
    assert isinstance(type.scalar, IntType)
    return type.scalar.bits

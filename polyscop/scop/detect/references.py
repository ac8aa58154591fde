"""What each instruction does to memory: nothing, a reference that can be modelled, or the unknown."""

from __future__ import annotations

from dataclasses import dataclass

from polyscop.analysis.scev import Polynomial, pointer_base
from polyscop.ir import (
    FALSE,
    Alloca,
    Block,
    Call,
    Instruction,
    MemoryInstruction,
    Opaque,
    Type,
    Value,
    is_sized,
)
from polyscop.ir.effects import call_attributes, call_effects, is_errno, is_libm_call, is_marker, sets_flag
from polyscop.scop.detect.row_starts import RowStarts
from polyscop.scop.detect.values import RegionValues

_MEMORY_INTRINSICS = ("llvm.memset.p", "llvm.memcpy.p", "llvm.memmove.p", "llvm.memset.in", "llvm.memcpy.in")


@dataclass(frozen=True, slots=True, eq=False)
class MemoryReference:
    """One instruction's access to the bytes from `base + offset` up to `base + offset + length`."""

    instruction: Instruction
    pointer: Value
    is_write: bool
    base: Value
    offset: Polynomial
    length: Polynomial
    type: Type | None  # None for a memory intrinsic.
    starts: RowStarts | None = None  # If there is one, `offset` counts from the start of the row `rows`.
    rows: tuple[Polynomial, ...] = ()

    @property
    def block(self) -> Block:
        return self.instruction.block


def is_memory_intrinsic(instruction: Instruction) -> bool:
    return isinstance(instruction, Call) and instruction.callee_name.startswith(_MEMORY_INTRINSICS)


def is_obstacle(instruction: Instruction) -> bool:
    """Whether the instruction has an effect that the model cannot describe."""
    if isinstance(instruction, MemoryInstruction):
        is_plain = instruction.is_simple and is_sized(instruction.accessed_type)
        return not is_plain or is_errno(instruction.pointer)
    if not isinstance(instruction, Call):
        return isinstance(instruction, Alloca | Opaque) or instruction.opcode in ("ret", "unreachable")
    if is_memory_intrinsic(instruction):
        return instruction.arguments[3] is not FALSE  # It is volatile.
    if instruction.opcode != "call" or "sideeffect" in getattr(instruction.callee, "text", "").split():
        return True
    if is_marker(instruction) or is_libm_call(instruction) or sets_flag(instruction):
        return False
    return bool(call_effects(instruction) or {"noreturn", "convergent"} & set(call_attributes(instruction)))


def references(values: RegionValues, instruction: Instruction) -> list[MemoryReference]:
    block = instruction.block

    def through(pointer: Value, is_write: bool, length: Polynomial, type: Type | None) -> MemoryReference:
        address = values.at(pointer, block)
        base = pointer_base(address)
        assert base is not None
        return MemoryReference(instruction, pointer, is_write, base.value, address - base, length, type)

    if isinstance(instruction, MemoryInstruction):
        type = instruction.accessed_type
        size = Polynomial.of(block.function.module.layout.store_size(type))
        return [through(instruction.pointer, instruction.opcode == "store", size, type)]
    if isinstance(instruction, Call) and is_memory_intrinsic(instruction):
        target, source, count = instruction.arguments[:3]
        length = values.at(count, block, signed=values.evolution.bits(count) >= 64)  # No object is larger.
        read = [] if instruction.intrinsic == "memset" else [through(source, False, length, None)]
        return [through(target, True, length, None), *read]
    return []

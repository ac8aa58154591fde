"""Reuse must not add poison.

Equal evolutions say that two values are equal where neither is poison. `add nuw %x, %z` may be poison
where `(%x + %y) + %z` is not, so it loses its flag when it is reused; and `(%x + %w) - %w` is not reused
at all, as `%w` may be poison. A flag cannot be dropped if the evolution rests on it, as that of
`sext (add nsw %x, 1)` does.
"""

from collections.abc import Iterable

from polyscop.analysis.dominators import DominatorTree
from polyscop.ir import (
    EXTREMA,
    SHIFTS,
    Argument,
    Branch,
    Call,
    Constant,
    ConstantInt,
    DataLayout,
    GetElementPtr,
    Instruction,
    IntType,
    MemoryInstruction,
    Phi,
    Select,
    Undef,
    Value,
)

_BUDGET = 32  # The values that one search looks at.
_MODULAR = ("add", "sub", "mul", "shl", "trunc")  # Low bits depend on the low bits of the operands alone.
_EXACT = ("sext", "zext", "and", "or", "xor", "icmp", "select", "lshr", "ashr", "getelementptr")


def flags_to_drop(candidate: Instruction, user: Instruction, tree: DominatorTree) -> list[Instruction] | None:
    """The instructions that must lose their flags so that `candidate` is poison only where `user` is.

    None if dropping flags is not enough.
    """
    harmless = _poisoning(user)
    twins = {_spelling(value) for value in harmless if isinstance(value, Instruction) and _is_clean(value)}
    layout = user.function.module.layout
    dropped: dict[Instruction, None] = {}
    pending: list[tuple[Value, bool]] = [(candidate, True)]
    for _ in range(_BUDGET):
        if not pending:
            return list(dropped)
        value, may_drop = pending.pop()
        if value in harmless or _is_defined_at(value, user, tree):
            continue
        if not isinstance(value, Instruction) or not _is_clean(value):
            return None
        if _spelling(value) in twins:
            continue
        if value.flags:
            if not may_drop or value.opcode not in (*_MODULAR, "getelementptr"):
                return None
            dropped[value] = None
        pending += ((v, may_drop and _needs_low_bits_only(value, v, layout)) for v in value.operands)
    return None


def _spelling(instruction: Instruction) -> tuple[object, ...]:
    detail = getattr(instruction, "predicate", None), getattr(instruction, "source_type", None)
    return instruction.opcode, instruction.type, instruction.flags, detail, *instruction.operands


def _is_clean(instruction: Instruction) -> bool:
    """Whether `instruction` can be poison only through its flags and its operands."""
    if isinstance(instruction, Call):
        return (
            instruction.intrinsic in EXTREMA
            and not instruction.prefix
            and not instruction.metadata.get("range")
        )
    if instruction.opcode in SHIFTS:
        amount = instruction.operands[1]
        return isinstance(amount, ConstantInt) and amount.unsigned < amount.type.bits
    return instruction.opcode in _MODULAR or instruction.opcode in _EXACT


def _spreading_operands(instruction: Instruction) -> list[Value]:
    """The operands that make `instruction` poison if they are poison."""
    if isinstance(instruction, Select):
        return [instruction.condition]
    return instruction.operands if _is_clean(instruction) else []


def _poisoning(user: Instruction) -> set[Value]:
    """The values that make `user` poison if they are poison."""
    found: list[Value] = [user]
    for value in found:
        if isinstance(value, Instruction) and len(found) < _BUDGET:
            found += (operand for operand in _spreading_operands(value) if operand not in found)
    return set(found)


def _is_defined_at(value: Value, place: Instruction, tree: DominatorTree) -> bool:
    """Whether `value` may be taken not to be poison at `place`.

    That holds too if poison would already have caused undefined behaviour.
    """
    if isinstance(value, Constant):
        return not isinstance(value, Undef)
    if isinstance(value, Argument) and "noundef" in value.attributes:
        return True
    reached, budget = [value], _BUDGET
    for current in reached:
        for user in current.uses:
            if (budget := budget - 1) < 0:
                return False
            if _has_run(user, place, tree):
                if isinstance(user, Branch) or (
                    isinstance(user, MemoryInstruction) and user.pointer is current
                ):
                    return True
                if current in _spreading_operands(user):
                    reached.append(user)
    return False


def _has_run(instruction: Instruction, place: Instruction, tree: DominatorTree) -> bool:
    if instruction.block is place.block:
        return instruction.comes_before(place)
    return tree.dominates(instruction.block, place.block)


def _needs_low_bits_only(user: Instruction, operand: Value, layout: DataLayout) -> bool:
    if isinstance(user, GetElementPtr):
        type = operand.type
        return not isinstance(type, IntType) or type.bits >= layout.index_type(user.type.scalar).bits
    return user.opcode in _MODULAR or isinstance(user, Phi)


class Staleness:
    """Tracks the values whose evolutions relied on flags that this sweep has dropped."""

    def __init__(self, layout: DataLayout) -> None:
        self._layout = layout
        self.blurred: set[Value] = set()  # Right but for overflow, which is all that matching needs.
        self.wrong: set[Value] = set()

    def spread(self, weakened: Iterable[Instruction]) -> None:
        pending = [(instruction, False) for instruction in weakened]
        while pending:
            value, is_wrong = pending.pop()
            marked = self.wrong if is_wrong else self.blurred
            if value not in marked:
                marked.add(value)
                for user in value.uses:
                    pending.append((user, is_wrong or not _needs_low_bits_only(user, value, self._layout)))

"""Sink an operation shared by all inputs of a PHI below that PHI.

    left:  %a = add nsw i64 %x, 4
    right: %b = add i64 %y, 4                   =>  join: %s = phi i64 [%x, %left], [%y, %right]
    join:  %p = phi i64 [%a, %left], [%b, %right]         %p = add i64 %s, 4

At most one operand may differ, so one PHI takes the place of one. The inputs must die with the fold, so the
code never grows: all their users must be PHIs over exactly these values, no more of them than there are
inputs, and all of those are folded together. A flag survives only if every input has it: keeping `nsw`
here could create poison on the path through %right.

Each fold removes the earliest input and adds operations only after it, never more than it removes, so
folding ends.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import loop_forest
from polyscop.analysis.memory_ssa import MemoryState, memory_ssa
from polyscop.ir import (
    COMMUTATIVE,
    DIVISIONS,
    VOID,
    Binary,
    Block,
    Builder,
    Cast,
    Compare,
    Constant,
    ConstantInt,
    Function,
    GetElementPtr,
    Instruction,
    IntType,
    Load,
    Phi,
    PointerType,
    StructType,
    Value,
    member_type,
)
from polyscop.ir.edit import uses_of
from polyscop.passes.merging import merge_into, merged_location
from polyscop.passes.nests import Nests
from polyscop.passes.tally import Tally
from polyscop.support.diagnostics import Remark

_PADS = ("landingpad", "catchpad", "cleanuppad")


@dataclass(frozen=True, slots=True)
class _Fold:
    phis: list[Phi]
    operations: list[Instruction]  # The inputs, less any constants.
    varying: int | None  # The position, in the first operation, of the operand that differs.
    operand_of: dict[Value, Value]  # That operand for each input.


def fold_phis(function: Function, *, before_model: bool = False) -> list[Remark]:
    """Sink operations below the PHIs of `function` until none is left to sink.

    `before_model` makes no pointer PHI, and leaves alone the loops that may be modelled.
    """
    return _Folder(function, Nests(function) if before_model else None).run()


class _Folder:
    def __init__(self, function: Function, nests: Nests | None) -> None:
        self._function, self._nests = function, nests
        self._tree, self._loops = dominators(function), loop_forest(function)
        self._tally = Tally("fold-phis")
        self._marks: dict[Block, Instruction] = {}  # Stand-ins for the first place after the PHIs.
        self._pending: deque[Phi] = deque()
        self._is_pending: set[Phi] = set()
        self._memory = memory_ssa(function)  # No fold moves a write, so it stays true.
        self._seen_by: dict[Value, MemoryState] = dict(self._memory.before.items())

    def run(self) -> list[Remark]:
        self._enqueue(phi for block in self._tree.reverse_post_order for phi in block.phis)
        while self._pending:
            phi = self._pending.popleft()
            self._is_pending.remove(phi)
            if phi.parent and (fold := _find_fold(phi)) and self._is_allowed(fold):
                self._apply(fold)
        for mark in self._marks.values():
            mark.erase()
        return self._tally.remarks()

    def _enqueue(self, values: Iterable[Value]) -> None:
        for value in values:
            if isinstance(value, Phi) and value not in self._is_pending:
                self._is_pending.add(value)
                self._pending.append(value)

    def _is_allowed(self, fold: _Fold) -> bool:
        edges = [edge for phi in fold.phis for edge in phi.incoming]
        if not all(block in self._tree for block, _ in edges) or not all(map(_has_room, fold.phis)):
            return False
        if isinstance(fold.operations[0], Load) and any(
            self._seen_by.get(load) is not self._memory.at_end[block] for block, load in edges
        ):
            return False
        return self._nests is None or not (
            any(isinstance(value.type, PointerType) for value in fold.operand_of.values())
            or any(self._nests.may_be_modelled(i.block) for i in (*fold.phis, *fold.operations))
        )

    def _apply(self, fold: _Fold) -> None:
        # All results exist before any PHI is replaced, since one PHI may be an operand of an input.
        results = [self._operation_below(phi, fold) for phi in fold.phis]
        for phi, result in zip(fold.phis, results, strict=True):
            self._tally.note("operations moved below a PHI", phi)
            phi.replace_and_erase(result)
        for operation in fold.operations:
            operation.erase()
        for result in results:
            if not isinstance(result, Load):
                self._sink(result)
            self._enqueue((*result.operands, *result.uses))

    def _operation_below(self, phi: Phi, fold: _Fold) -> Instruction:
        first, *others = fold.operations
        result = first.clone()
        result.name = phi.name
        for other in others:
            merge_into(result, other)
        if any(isinstance(value, ConstantInt) and value.value < 0 for value in fold.operand_of.values()):
            result.flags -= {"nneg"}
        result.metadata.pop("llvm.access.group", None)
        result.metadata.pop("dbg", None)
        if place := merged_location(self._function.module, [i.metadata.get("dbg") for i in fold.operations]):
            result.metadata["dbg"] = place
        if fold.varying is not None:
            incoming = [(block, fold.operand_of[value]) for block, value in phi.incoming]
            name = phi.name and f"{phi.name}.in"
            result.set_operand(fold.varying, Builder(phi.block).phi(incoming[0][1].type, incoming, name))
        if isinstance(result, Load):
            result.align = min(load.align or 1 for load in fold.operations if isinstance(load, Load))
            self._seen_by[result] = self._memory.phis.get(phi.block) or self._memory.at_end[phi.blocks[0]]
        return self._put_first(result, phi.block)

    def _put_first(self, instruction: Instruction, block: Block) -> Instruction:
        if block not in self._marks:
            first = block.first_non_phi
            self._marks[block] = block.insert(
                Instruction("mark", VOID), first.next if first.opcode in _PADS else first
            )
        return block.insert(instruction, self._marks[block].next)

    def _sink(self, result: Instruction) -> None:
        """Move `result` to the only block that needs it, unless it would run more often there."""
        for user in result.users:
            if isinstance(user, Phi) and len(user.operands) == 1:
                user.replace_and_erase(result)
        places = {place.block for _, _, place in uses_of(result)}
        if len(places) != 1:
            return
        (target,) = places
        loop = self._loops.innermost(target)
        if (
            target is not result.block
            and target in self._tree
            and (loop is None or result in loop)
            and (self._loops.is_reducible or target.predecessors == [result.block])
            and _has_room(target.terminator)
        ):
            self._tally.note("operations sunk to their only user", result)
            self._put_first(result, target)


def _has_room(instruction: Instruction) -> bool:
    """Whether the block of `instruction` may hold ordinary instructions."""
    return instruction.block.terminator.opcode != "catchswitch"


def _find_fold(phi: Phi) -> _Fold | None:
    inputs = dict.fromkeys(phi.operands)
    operations = [value for value in inputs if isinstance(value, Instruction)]
    if len(inputs) < 2 or not operations or not _are_alike(operations):
        return None
    if any(len(operation.uses) > len(operations) for operation in operations):
        return None
    users = dict.fromkeys(user for operation in operations for user in operation.uses)
    phis = [user for user in users if isinstance(user, Phi) and inputs.keys() == set(user.operands)]
    if not len(phis) == len(users) <= len(operations):
        return None
    if len(operations) < len(inputs):
        narrow = _narrowed(list(inputs), operations[0])
        return None if narrow is None else _Fold(phis, operations, 0, narrow)
    first = operations[0]
    rows = [_aligned(operation, first) for operation in operations]
    varying = [
        index for index, operand in enumerate(first.operands) if any(r[index] is not operand for r in rows)
    ]
    if not varying:
        return _Fold(phis, operations, None, {})
    column: dict[Value, Value] = {i: row[varying[0]] for i, row in zip(operations, rows, strict=True)}
    if len(varying) > 1 or _should_stay_constant(first, varying[0], column.values()):
        return None
    return _Fold(phis, operations, varying[0], column)


def _are_alike(operations: list[Instruction]) -> bool:
    first = _shape(operations[0])
    return first is not None and all(_shape(operation) == first for operation in operations[1:])


def _shape(operation: Instruction) -> tuple[object, ...] | None:
    """A key that is equal for operations that differ only in their operands; None if this one cannot sink."""
    detail: object = None
    if isinstance(operation, Compare):
        detail = operation.predicate
    elif isinstance(operation, GetElementPtr):
        detail = operation.source_type
    elif isinstance(operation, Load):
        if not operation.is_simple:
            return None
    elif not isinstance(operation, Binary | Cast) and operation.opcode != "fneg":
        return None
    return operation.opcode, detail, *(operand.type for operand in operation.operands)


def _aligned(operation: Instruction, model: Instruction) -> list[Value]:
    """The operands, exchanged if that is allowed and matches more of them with those of `model`."""

    def matches(operands: list[Value]) -> int:
        return sum(a is b for a, b in zip(operands, model.operands, strict=True))

    if operation.opcode not in COMMUTATIVE:
        return operation.operands
    return max(operation.operands, operation.operands[::-1], key=matches)


def _narrowed(inputs: list[Value], extension: Instruction) -> dict[Value, Value] | None:
    """Map each of `inputs` to its value before the `zext`.

    None unless the inputs without one are constants that survive truncation.
    """
    type = extension.operands[0].type
    if extension.opcode != "zext" or not isinstance(type, IntType):
        return None
    narrow: dict[Value, Value] = {}
    for value in inputs:
        if isinstance(value, Instruction):
            narrow[value] = value.operands[0]
        elif isinstance(value, ConstantInt) and not value.unsigned >> type.bits:
            narrow[value] = ConstantInt.get(type, value.unsigned)
        else:
            return None
    return narrow


def _should_stay_constant(operation: Instruction, position: int, values: Iterable[Value]) -> bool:
    """Whether the operand at `position` must not become a PHI.

    The number of a field must be a constant, and division by a constant is many times faster.
    """
    if isinstance(operation, GetElementPtr) and position > 1:
        type = operation.source_type
        for index in operation.operands[2:position]:
            if isinstance(type, StructType) and not isinstance(index, ConstantInt):
                return True
            type = member_type(type, index.value if isinstance(index, ConstantInt) else 0)
        return isinstance(type, StructType)
    is_divisor = operation.opcode in DIVISIONS and position == 1
    return is_divisor and any(isinstance(value, Constant) for value in values)

"""Turn a branch into a select when its arms only repeat what the test has already loaded.

    %x = load %p;  %y = load %q;  br %x < %y            %x = load %p;  %y = load %q
    then: %a = load %p        else: %b = load %q   =>   %m = select %x < %y, %x, %y
    join: %m = phi [%a, then], [%b, else]

A `min` or `max` macro expands to this. As straight-line code the update is one statement of the model,
which can then be seen to be a reduction. Arms of a little integer arithmetic go too, so that a clamped index
is piecewise affine. No load is added, and what else is hoisted cannot trap.

`std::min` and `std::max` choose between two addresses instead, and load again. That becomes a select too.
"""

from collections.abc import Hashable

from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import loop_forest
from polyscop.ir import (
    PTR,
    Binary,
    Block,
    Branch,
    Builder,
    Cast,
    Compare,
    Function,
    Instruction,
    IntType,
    Load,
    Select,
    Type,
    Value,
)
from polyscop.ir.edit import erase_if_dead, remove_unreachable_blocks
from polyscop.ir.effects import is_speculatable, may_write
from polyscop.passes.merging import allow_poison, merge_into
from polyscop.passes.tally import Tally
from polyscop.support.diagnostics import Remark

_MOST_HOISTED = 6  # Instructions that one side did not need.


def form_selects(function: Function) -> list[Remark]:
    """Turn small branches in the loops of `function` into selects.

    Inner branches go first, so that nested conditions collapse.
    """
    loops, tally = loop_forest(function), Tally("selects")
    heads = [block for block in reversed(dominators(function).index) if loops.innermost(block)]
    for block in heads:
        _choose_loaded_values(block, tally)
    for head in heads:
        arms = _arms(head)
        if arms and (repeats := _repeats(head, arms)) is not None:
            tally.note("branch turned into a select", head.terminator)
            _flatten(head, arms, repeats)
    remove_unreachable_blocks(function)
    return tally.remarks()


def _choose_loaded_values(block: Block, tally: Tally) -> None:
    """Turn a load from one of two addresses that have both been read into a choice between their values."""
    contents: dict[tuple[Value, Type], Value] = {}
    for load in block:
        contents = {} if may_write(load) else contents
        if not isinstance(load, Load) or not load.is_simple:
            continue
        pointer = load.pointer
        arms = (
            [contents.get((arm, load.type)) for arm in pointer.operands[1:]]
            if isinstance(pointer, Select)
            else []
        )
        if isinstance(pointer, Select) and arms[0] and arms[1]:
            tally.note("load of a chosen address turned into a select", load)
            chosen = Builder.before(load).select(pointer.condition, arms[0], arms[1], load.name)
            load.replace_and_erase(chosen)
            contents[pointer, load.type] = chosen
        else:
            contents[pointer, load.type] = load
    erase_if_dead(i for i in block if isinstance(i, Select) and i.type == PTR)


def _arms(head: Block) -> list[Block]:
    """The blocks between `head` and the one where its two ways meet again, if nothing else leads there."""
    if not isinstance(head.terminator, Branch) or len(head.successors) != 2:
        return []
    arms = [b for b in head.successors if b.predecessors == [head] and isinstance(b.terminator, Branch)]
    arms = [arm for arm in arms if len(arm.successors) == 1 and not arm.phis]
    ends = {block.successors[0] if block in arms else block for block in head.successors}
    return arms if len(ends) == 1 and len(ends.pop().predecessors) == 2 else []


def _computation(instruction: Instruction, repeats: dict[Value, Instruction]) -> Hashable:
    """A key that is equal for instructions that give the same value while memory stays as it is."""
    if isinstance(instruction, Binary | Cast | Compare | Select) or (
        isinstance(instruction, Load) and instruction.is_simple
    ):
        operands = tuple(repeats.get(operand, operand) for operand in instruction.operands)
        predicate = instruction.predicate if isinstance(instruction, Compare) else ""
        return instruction.opcode, predicate, instruction.type, instruction.flags, operands
    return instruction


def _repeats(head: Block, arms: list[Block]) -> dict[Value, Instruction] | None:
    """Map each instruction in `arms` that repeats one in `head` to that one.

    None if the arms have another load, or too much else to hoist.
    """
    repeats: dict[Value, Instruction] = {}
    known: dict[Hashable, Instruction] = {}
    for instruction in head:
        known = {} if may_write(instruction) else known
        if (first := known.setdefault(_computation(instruction, repeats), instruction)) is not instruction:
            repeats[instruction] = first
    rest = []
    for instruction in (instruction for arm in arms for instruction in arm.instructions[:-1]):
        if (earlier := known.get(_computation(instruction, repeats))) is not None:
            repeats[instruction] = earlier
        else:
            rest.append(instruction)
    reloads = any(
        isinstance(instruction, Load) and instruction in repeats for arm in arms for instruction in arm
    )
    is_index = all(isinstance(phi.type, IntType) for phi in arms[0].successors[0].phis) and all(
        isinstance(instruction.type, IntType) for instruction in rest
    )
    return (
        repeats
        if (reloads or is_index) and len(rest) <= _MOST_HOISTED and all(map(is_speculatable, rest))
        else None
    )


def _flatten(head: Block, arms: list[Block], repeats: dict[Value, Instruction]) -> None:
    branch, join = head.terminator, arms[0].successors[0]
    for instruction in (*head, *(instruction for arm in arms for instruction in arm.instructions[:-1])):
        if instruction in repeats:
            merge_into(repeats[instruction], instruction)
            instruction.replace_and_erase(repeats[instruction])
        elif instruction.block is not head:
            allow_poison(instruction)
            instruction.move_before(branch)
    sources = [target if target in arms else head for target in branch.targets]
    for phi in join.phis:
        if_true, if_false = map(phi.value_from, sources)
        phi.replace_and_erase(Builder.before(branch).select(branch.operands[0], if_true, if_false, phi.name))
    branch.erase()
    for successor in join.successors:
        for phi in successor.phis:
            phi.replace_block(join, head)
    for instruction in join:
        head.insert(instruction)
    Builder(join).unreachable()

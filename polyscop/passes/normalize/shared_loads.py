"""Part an update from a reduction that only shares loads with it, as in a product with a symmetric matrix.

    for j, i, k < i:                        for j, i, k < i:
        x = a[i][k]                             x = a[i][k]                 a block of its own
        c[j][k] += t * x            =>          c[j][k] += t * x            two statements, which each load
        s += b[j][k] * x                        s += b[j][k] * x            x again once `x` is expanded

As one statement, neither `i` nor `k` could be a loop of a register tile. Only the ends of blocks change.
"""

from collections.abc import Iterable
from itertools import takewhile

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.ir import Block, Builder, FloatType, Instruction, Load, Phi, Store, Value
from polyscop.ir.effects import has_side_effects
from polyscop.passes.normalize.copying import Outcome


def shared_loads(nest: Loop) -> dict[Block, list[Instruction]]:
    """For each body to part, the loads of its reduction before its first store, with their addresses."""
    loops = (loop for loop in loop_forest(nest.header.function).loops if loop in nest and not loop.children)
    deep = (loop for loop in loops if loop.depth >= nest.depth + 2)
    return {block: early for loop in deep for block in loop.blocks if (early := _early_part(block, loop))}


def part_bodies(nest: Loop) -> Outcome:
    for block, early in shared_loads(nest).items():
        rest = block.function.add_block(block.name and f"{block.name}.rest")
        for phi in (phi for successor in block.successors for phi in successor.phis):
            phi.replace_block(block, rest)
        for instruction in block.instructions:
            if instruction not in early and not isinstance(instruction, Phi):
                rest.insert(instruction)
        Builder(block).jump(rest)
    return Outcome([nest.header], "an update parted from a reduction")


def _early_part(block: Block, loop: Loop) -> list[Instruction]:
    results = (phi.value_from(loop.latches[0]) for phi in loop.header.phis if isinstance(phi.type, FloatType))
    reduction = _computing(results, block)
    update = _computing((store.value for store in block if isinstance(store, Store)), block)
    first = list(takewhile(lambda instruction: not has_side_effects(instruction), block))
    shared = reduction & update
    if not shared or not all(isinstance(each, Load) and each in first for each in shared):
        return []
    early: set[Value] = {each for each in reduction if isinstance(each, Load) and each in first}
    for instruction in reversed(first):
        if instruction in early:
            early.update(
                operand
                for operand in instruction.operands
                if operand in first and not isinstance(operand, Phi)
            )
    return [instruction for instruction in first if instruction in early]


def _computing(values: Iterable[Value], block: Block) -> set[Value]:
    """The instructions of `block` that compute `values`, down to the loads."""
    found: set[Value] = set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if (
            isinstance(value, Instruction)
            and value.block is block
            and not (value in found or isinstance(value, Phi))
        ):
            found.add(value)
            pending += [] if isinstance(value, Load) else value.operands
    return found

"""Run ahead of a nest with a *pilot*: a copy that keeps only the instructions that lead to some of its own.

    for i < n:                              for i < n:
        b[i] = 0                    =>          for j < i: stop with p->mode
        for j < i: use(p->mode)

The pilot takes the nest's own way, so it does nothing that the nest would not do. For that the nest must
leave alone whatever the pilot reads.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from polyscop.analysis.alias import MemoryLocation, alias_analysis
from polyscop.analysis.dominators import DominatorTree
from polyscop.analysis.loops import Loop
from polyscop.ir import Block, Builder, Call, Function, Instruction, Load, Phi, Poison, Value
from polyscop.ir.edit import clone_blocks, remove_unreachable_blocks, split_predecessors
from polyscop.ir.effects import is_speculatable, may_write
from polyscop.passes.promotion import promote


@dataclass(frozen=True, slots=True, eq=False)
class Stop:
    """The pilot ends with `result` when it leaves `source` for one of `targets`."""

    source: Block
    targets: Collection[Block]
    result: Value


def _post_dominators(nest: Loop) -> DominatorTree:
    """Those within one run of `nest`. The function's own would miss the exits that never lead to a return."""
    return DominatorTree(
        list(dict.fromkeys(target for _, target in nest.exit_edges)),
        lambda block: [source for source in block.predecessors if source in nest],
        lambda block: block.successors if block in nest else [],
    )


def needed_for(nest: Loop, wanted: Iterable[Value]) -> set[Instruction]:
    """The instructions that compute the `wanted` values and decide whether they run. A block may be one."""
    deciders = _post_dominators(nest).frontiers
    seen: set[Value] = set()
    pending = list(wanted)
    while pending:
        if (value := pending.pop()) in seen or value not in nest:
            continue
        seen.add(value)
        if isinstance(value, Block):
            pending += [block.terminator for block in deciders.get(value, ())]
        elif isinstance(value, Instruction):
            pending += [value.block, *(o for o in value.operands if not isinstance(o, Block))]
            pending += [block.terminator for block in value.blocks] if isinstance(value, Phi) else []
    return {value for value in seen if isinstance(value, Instruction)}


def can_run_ahead(nest: Loop, instructions: Iterable[Instruction]) -> bool:
    """Whether the nest has an end, and these have no effect and read nothing that it may write."""
    analysis = alias_analysis(nest.header.function)
    writers = [instruction for block in nest.blocks for instruction in block if may_write(instruction)]
    return bool(nest.exit_edges) and all(
        not any(analysis.may_modify(writer, MemoryLocation.of(instruction)) for writer in writers)
        if isinstance(instruction, Load)
        else not isinstance(instruction, Call) or is_speculatable(instruction)
        for instruction in instructions
    )


def run_ahead(nest: Loop, kept: set[Instruction], stops: Sequence[Stop], otherwise: Value) -> Value:
    """Put a pilot before `nest`, and return what it ends with: `otherwise` if it meets no stop.

    `kept` comes from `needed_for`. The nest's `Loop` is stale afterwards.
    """
    header, function, blocks = nest.header, nest.header.function, list(nest.blocks)
    after = _post_dominators(nest).parent
    start = split_predecessors(header, nest.entering, "pilot")
    done = split_predecessors(header, [start], "pilot.done")
    slot = Builder(function.entry).alloca(otherwise.type)
    Builder.before(start.terminator).store(otherwise, slot)
    result = Builder.before(done.terminator).load(otherwise.type, slot)
    copies = clone_blocks(blocks, ".pilot")
    start.terminator.replace_operand(done, copies[header])
    for phi in cast(Block, copies[header]).phis:
        phi.replace_block(done, start)
    for block in blocks:
        copy = cast(Block, copies[block])
        for instruction in reversed(block.instructions[:-1]):
            if instruction not in kept:
                cast(Instruction, copies[instruction]).replace_and_erase(Poison.get(instruction.type))
        endings = {
            stop: _ending(function, slot, copies.get(stop.result, stop.result), done)
            for stop in stops
            if stop.source is block
        }
        for target in block.successors:
            way = target if block.terminator in kept or len(block.successors) == 1 else after.get(block)
            stopping = (ending for stop, ending in endings.items() if target in stop.targets)
            onward = next(stopping, copies.get(way or done, done))
            _redirect(copy, cast(Block, copies.get(target, target)), onward, is_copied=target in copies)
        _tidy(copy)
    remove_unreachable_blocks(function)
    holder = Builder.before(done.terminator).freeze(result)
    Builder.before(done.terminator).fence()  # So that no SCoP holds the pilot.
    promote(function, [slot])
    return holder


def _ending(function: Function, slot: Value, result: Value, done: Block) -> Block:
    """One block for all edges of a stop, so that a test which the pilot has dropped decides nothing."""
    builder = Builder(function.add_block("pilot.stop"))
    builder.store(result, slot)
    builder.jump(done)
    return builder.block


def _redirect(source: Block, old: Block, new: Value, is_copied: bool) -> None:
    if new is not old:
        for phi in old.phis if is_copied else ():
            for _ in range(phi.blocks.count(source)):
                phi.remove_incoming(source)
        source.terminator.replace_operand(old, new)


def _tidy(block: Block) -> None:
    """Drop a test that decides nothing now, and what would make the copy pass for the user's own loop."""
    if len(block.successors) == 1:
        [target] = block.successors
        block.terminator.erase()
        Builder(block).jump(target)
    for instruction in block:
        instruction.debug_records = ()
        instruction.metadata.pop("llvm.loop", None)
        if not isinstance(instruction, Call):
            instruction.metadata.pop("dbg", None)

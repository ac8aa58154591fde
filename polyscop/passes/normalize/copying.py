"""Copy a loop, and keep the code after it valid."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import cast

from polyscop.analysis.loops import Loop
from polyscop.ir import Alloca, Block, Builder, Instruction, Phi, Value
from polyscop.ir.edit import clone_blocks, uses_of
from polyscop.passes.normalize.wagers import Wager
from polyscop.passes.promotion import promote

Copies = dict[Value, Value]


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a rewrite has made of a nest."""

    headers: list[Block]  # Of the nests that now stand in its place.
    words: str  # For a remark.
    wagers: Sequence[Wager] = ()


def size_of(loop: Loop) -> int:
    return sum(len(block.instructions) for block in loop.blocks)


@contextmanager
def values_in_slots(loop: Loop) -> Iterator[None]:
    """Meanwhile, what is used after `loop` goes through a stack slot, so that any copy can supply it."""
    function = loop.header.function
    slots: list[Alloca] = []
    for value in [instruction for block in loop.blocks for instruction in block]:
        uses = [use for use in uses_of(value) if use[2] not in loop]
        if uses:
            following = value.block.first_non_phi if isinstance(value, Phi) else value.next
            assert following is not None
            slots.append(slot := Builder(function.entry).alloca(value.type, value.name))
            Builder.before(following).store(value, slot)
            for user, position, place in uses:
                user.set_operand(position, Builder.before(place).load(value.type, slot))
    yield
    promote(function, slots)


def copy_loop(loop: Loop, exits: list[tuple[Block, Block]]) -> Copies:
    """The copy of each block and instruction. It leaves by the loop's `exits`; nothing enters it yet."""
    copies = clone_blocks(loop.blocks, "")
    for original, copy in copies.items():
        if isinstance(original, Instruction) and isinstance(copy, Instruction):
            copy.debug_records = tuple(
                replace(record, values=tuple(copies.get(value, value) for value in record.values))
                for record in original.debug_records
            )
    for source, target in exits:
        for phi in target.phis:
            for block, value in phi.incoming:
                if block is source:
                    phi.add_incoming(cast(Block, copies[source]), copies.get(value, value))
    return copies


def unroll(loop: Loop, count: int) -> Block:
    """Repeat the body so that one iteration does `count`, each with its exit tests. Returns the last latch.

    The loop keeps its header.
    """
    header, [latch], exits = loop.header, loop.latches, list(loop.exit_edges)
    with values_in_slots(loop):
        following = {phi: phi.value_from(latch) for phi in header.phis}
        rounds = [copy_loop(loop, exits) for _ in range(count - 1)]
        last, target, values = latch, header, dict(following)
        for copies in rounds:
            start = cast(Block, copies[header])
            last.terminator.replace_operand(target, start)
            last.terminator.metadata.pop("llvm.loop", None)
            for phi, value in values.items():
                cast(Phi, copies[phi]).replace_and_erase(value)
            copies.update(values.items())
            values = {phi: copies.get(value, value) for phi, value in following.items()}
            last, target = cast(Block, copies[latch]), start
        last.terminator.replace_operand(target, header)
        for phi, value in values.items():
            phi.remove_incoming(latch)
            phi.add_incoming(last, value)
    return last

"""Move each stage down to the next one, past the code that makes the next one's buffers.

    first stage: writes a                       b = malloc(..); if (!b) { free(a); return -1; }
    b = malloc(..)                              first stage
    if (!b) { free(a); return -1; }     =>      second stage
    second stage: reads a, writes b             third stage
    free(a)                                     free(a)
    third stage

The code in between, the *gap*, may touch only buffers that the stage does not. It may leave by a side exit
only if the stage's results are dead there, since the stage then no longer runs. What the gap releases is
released after the last stage instead.
"""

from itertools import pairwise

from polyscop.analysis.buffers import Buffer, allocation_of, is_allocation, is_release, result_slot
from polyscop.analysis.dominators import dominators, post_order
from polyscop.analysis.lifetimes import lifetime_event, markers, precedes
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.regions import regions
from polyscop.ir import (
    Alloca,
    Binary,
    Block,
    Builder,
    Call,
    Compare,
    Instruction,
    MemoryInstruction,
    Select,
    Value,
)
from polyscop.ir.edit import split_predecessors
from polyscop.ir.effects import (
    call_attributes,
    errno_codes,
    has_side_effects,
    is_libm_call,
    is_marker,
    may_read,
    may_write,
)
from polyscop.scop.detect.references import is_memory_intrinsic, is_obstacle
from polyscop.stages.chains import large_buffers, loop_at


def gather(headers: list[Block]) -> list[Block]:
    """Bring the stages with these headers together as far as possible. Returns those that have moved."""
    moved, last = [], headers[-1]  # The last of the stages that are together so far.
    for header, following in reversed(list(pairwise(headers))):
        gap = _Gap.between(loop_at(header), loop_at(following))
        if gap and gap.is_harmless:
            continue
        if gap and _has_one_exit(loop_at(last)) and gap.can_be_passed():
            gap.close(loop_at(last))
            moved.append(header)
        else:
            last = header
    return moved


def _has_one_exit(loop: Loop) -> bool:
    return len(loop.entering) == len(loop.exit_edges) == 1 and loop.exit_edges[0][0].terminator.opcode == "br"


class _Gap:
    """The blocks on the way from one stage to the next."""

    def __init__(self, stage: Loop, following: Loop, blocks: list[Block]) -> None:
        self.stage, self.following, self.blocks = stage, following, blocks
        self.instructions = [instruction for block in blocks for instruction in block]
        inside = {*blocks, following.header}
        self.side_exits = [(b, target) for b in blocks for target in b.successors if target not in inside]
        self.releases = [i for i in self.instructions if is_release(i) or lifetime_event(i) == "end"]

    @staticmethod
    def between(stage: Loop, following: Loop) -> "_Gap | None":
        """None unless each run of `following` comes after exactly one of `stage`."""
        if not (_has_one_exit(stage) and len(following.entering) == 1):
            return None
        [(exiting, start)], tree = stage.exit_edges, dominators(stage.header.function)
        if start.predecessors != [exiting] or not tree.dominates(start, following.entering[0]):
            return None
        blocks = post_order(following.entering, lambda b: [] if b is start else b.predecessors)
        is_direct = following.header not in blocks and all(block in tree for block in blocks)
        return _Gap(stage, following, list(blocks)) if is_direct else None

    @property
    def is_harmless(self) -> bool:
        """Whether a SCoP can hold it."""
        effects = (i for i in self.instructions if not is_marker(i))
        return not self.side_exits and not any(is_obstacle(i) or may_write(i) for i in effects)

    def can_be_passed(self) -> bool:
        own = [instruction for block in self.stage.blocks for instruction in block]
        if any(map(is_obstacle, own)) or any(user not in self.stage for i in own for user in i.users):
            return False
        buffers = large_buffers(self.stage.header.function)
        used = [b for b in buffers if any(access in self.stage for access in (*b.reads, *b.writes))]
        others = {buffer.allocation for buffer in buffers if buffer not in used}
        writes = [i for i in own if may_write(i) and not is_libm_call(i) and not is_marker(i)]
        is_hidden = all(_stays_in(write, {b.allocation for b in used}, writes_only=True) for write in writes)
        if any(map(errno_codes, own)) and not all(_is_failure(*edge) for edge in self.side_exits):
            return False
        return (
            (not self.side_exits or (is_hidden and self._is_dead_at_side_exits(used)))
            and all(self._is_independent(i, others, used if is_hidden else None) for i in self.instructions)
            and all(map(self._can_wait, self.releases))
        )

    def _is_dead_at_side_exits(self, used: list[Buffer]) -> bool:
        written = (buffer for buffer in used if any(write in self.stage for write in buffer.writes))
        return all(
            buffer.reached_from(target).isdisjoint(buffer.reads)
            for buffer in written
            for _, target in self.side_exits
        )

    def _is_independent(
        self, instruction: Instruction, others: set[Value], hidden: list[Buffer] | None
    ) -> bool:
        """The stage does not touch the buffers `others`. If it writes only buffers, it touches `hidden`."""
        if instruction in self.releases:
            return True
        if isinstance(instruction, Call) and is_allocation(instruction):  # `new` may throw.
            return hidden is not None or "nounwind" in call_attributes(instruction)
        if isinstance(instruction, Call) and (
            instruction.intrinsic == "stacksave" or result_slot(instruction)
        ):
            return True
        if lifetime_event(instruction):
            return isinstance(variable := instruction.operands[-1], Alloca) and variable in others
        if (
            is_marker(instruction)
            or instruction.opcode in ("br", "switch")
            or not (has_side_effects(instruction) or may_read(instruction))
        ):
            return True
        if instruction.opcode == "load" and hidden is not None and not is_obstacle(instruction):
            return not any(instruction in buffer.reads for buffer in hidden)
        return not is_obstacle(instruction) and _stays_in(instruction, others, writes_only=False)

    def _can_wait(self, release: Instruction) -> bool:
        """Whether it runs once on the way to the next stage, and can move to the side exits after it."""
        exits = (source.terminator for source, _ in self.side_exits)
        return (
            release.opcode == "call"
            and (
                not isinstance(variable := release.operands[-1], Alloca)
                or len(markers(variable, "start")) == 1
            )
            and loop_forest(release.function).innermost(release.block) is self.stage.parent
            and precedes(release, self.following.header.terminator)
            and all(exit.opcode == "br" or not precedes(release, exit) for exit in exits)
        )

    def close(self, last: Loop) -> None:
        """Put the stage after the gap, and the gap's releases after the loop `last`."""
        [(exiting, start)], [entering] = self.stage.exit_edges, self.stage.entering
        edges = {r: [e for e in self.side_exits if precedes(r, e[0].terminator)] for r in self.releases}
        places = {edge: _on_edge(*edge) for edge in dict.fromkeys(e for own in edges.values() for e in own)}
        end = _on_edge(*last.exit_edges[0])
        for release, own in edges.items():
            for place in (end, *(places[edge] for edge in own)):
                Builder.before(place.terminator).insert(release.clone())
            release.erase()
        before = _on_edge(entering, self.stage.header)
        arrival = _on_edge(self.following.entering[0], self.following.header)
        onward = _on_edge(arrival, self.following.header)
        for phi in start.phis:
            phi.replace_and_erase(phi.operands[0])
        for phi in self.stage.header.phis:
            phi.replace_block(before, arrival)
        before.terminator.replace_operand(self.stage.header, start)
        arrival.terminator.replace_operand(onward, self.stage.header)
        exiting.terminator.replace_operand(start, onward)


def _is_failure(source: Block, target: Block) -> bool:
    """Whether the edge is an error path, or tests a new pointer. Then `errno` tells of that error instead."""
    tested = source.terminator.operands[:1]
    for value in tested:
        tested += value.operands if isinstance(value, Binary | Compare | Select) else []
    return target in regions(source.function).dead_ends or any(map(is_allocation, tested))


def _on_edge(source: Block, target: Block) -> Block:
    return split_predecessors(target, [source])


def _stays_in(instruction: Instruction, allocations: set[Value], writes_only: bool) -> bool:
    """Whether the instruction touches no other memory than these; or, with `writes_only`, writes no other."""
    if isinstance(instruction, MemoryInstruction):
        pointers = [instruction.pointer]
    elif isinstance(instruction, Call) and is_memory_intrinsic(instruction):
        pointers = instruction.arguments[: 1 if writes_only or instruction.intrinsic == "memset" else 2]
    else:
        return False
    return all(allocation_of(pointer) in allocations for pointer in pointers)

"""Single-entry single-exit regions, with the paths that end the program set aside.

    for (i = 0; i < n; i++) {
        if (i >= length) abort();       a dead end: the edge to it is no exit of the loop
        v[i] = 0;
    }

A region is entered only at its first block and left only for one block, its exit, which is not part of
it. It holds the whole of every loop whose header it holds.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from polyscop.analysis.cache import analysis
from polyscop.analysis.dominators import DominatorTree, dominators, post_order
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.ir import Block, Call, Function, Instruction, Value
from polyscop.ir.effects import call_attributes

RARE_PATH = "sideeffect"  # An intrinsic that does nothing. Rewrites put it before a loop that seldom runs.


@dataclass(frozen=True, slots=True, eq=False)
class Region:
    entry: Block
    exit: Block
    blocks: dict[Block, None]  # An ordered set, in reverse post-order.

    def __contains__(self, item: Value | Loop) -> bool:
        """Whether a block, instruction or loop lies within the region."""
        if isinstance(item, Loop):
            return item.header in self.blocks
        return (item.parent if isinstance(item, Instruction) else item) in self.blocks

    @staticmethod
    def joining(regions: list[Region]) -> Region:
        """One region from several, each of which starts at the exit of the one before."""
        return Region(regions[0].entry, regions[-1].exit, {b: None for r in regions for b in r.blocks})


class Regions:
    def __init__(self, function: Function) -> None:
        self.dominators, self.loops = dominators(function), loop_forest(function)
        self.dead_ends = self._find_dead_ends()  # For each, the instruction that gives up.
        order = self.dominators.reverse_post_order
        self.successors = {  # Without the edges into dead ends.
            b: [s for s in b.successors if b in self.dead_ends or s not in self.dead_ends] for b in order
        }
        sources: dict[Block, list[Block]] = {block: [] for block in order}
        for block, targets in self.successors.items():
            for target in targets:
                sources[target].append(block)
        ends = [block for block in order if not self.successors[block]]
        ends += [loop.latches[-1] for loop in self.loops.loops if not loop.exit_edges]
        self._after = DominatorTree(ends, sources.__getitem__, self.successors.__getitem__).parent

    def _find_dead_ends(self) -> dict[Block, Instruction]:
        found: dict[Block, Instruction] = {}
        for block in reversed(self.dominators.reverse_post_order):
            if self.loops.innermost(block) is None:
                later = [found.get(successor) for successor in block.successors]
                cause = _giving_up(block) or (later[0] if later and all(later) else None)
                if cause is not None:
                    found[block] = cause
        for loop in self.loops.top_level:  # A loop before `exit(0)` still has an ordinary way out.
            edges = loop.exit_edges
            if edges and all(target in found for _, target in edges):
                _, way_out = next((edge for edge in edges if edge[0] in loop.latches), edges[0])
                for block in post_order([way_out], lambda b: b.successors if b in found else []):
                    found.pop(block, None)
        return found

    def predecessors(self, block: Block) -> list[Block]:
        """The predecessors of `block` that are reachable."""
        return [source for source in block.predecessors if source in self.dominators]

    def ordered(self, blocks: Iterable[Block]) -> dict[Block, None]:
        return dict.fromkeys(sorted(blocks, key=self.dominators.index.__getitem__))

    def starting_at(self, entry: Block, max_blocks: int, holding: Block | None = None) -> Region | None:
        """The smallest region with this entry, unless it has more than `max_blocks` blocks.

        If it need only be `holding` some block, it may start at a loop's header and be a part of that loop.
        """
        blocks: set[Block] = set()
        awaited = {holding or entry}  # Also those that jump into the region, and so must join it.
        pending, exit = [entry], self._after.get(entry)
        while exit is not None:
            while pending:
                block = pending.pop()
                if block is exit or block in blocks:
                    continue
                if len(blocks) == max_blocks or not self.dominators.dominates(entry, block):
                    return None
                blocks.add(block)
                pending += self.successors[block]
                if block is not entry:
                    awaited.update(self.predecessors(block))
                elif holding is None and (loop := self.loops.headed_by(entry)):
                    awaited.update(loop.latches)
            awaited -= blocks
            if not awaited:
                return Region(entry, exit, self.ordered(blocks))
            pending, exit = [exit], self._after.get(exit)
        return None

    def around(self, block: Block, within: Region) -> Region | None:
        """The smallest region in `within` that holds `block` and in which nothing jumps back to the entry."""
        entry: Block | None = block
        while entry is not None and entry in within:
            region = self.starting_at(entry, len(within.blocks), holding=block)
            if region and not any(p in region for p in entry.predecessors):
                return region
            entry = self.dominators.parent[entry]
        return None


def is_rare_path(instruction: Instruction | None) -> bool:
    """Whether this marks a way that a model may assume not to be taken, with the loop that it leads to."""
    return isinstance(instruction, Call) and instruction.intrinsic == RARE_PATH


def _giving_up(block: Block) -> Instruction | None:
    """The instruction that marks `block` as an error path, if it has one."""
    for instruction in block:
        if isinstance(instruction, Call) and {"noreturn", "cold"} & set(call_attributes(instruction)):
            return instruction
        if instruction.opcode in ("unreachable", "resume", "landingpad"):
            return instruction
    return None


@analysis
def regions(function: Function) -> Regions:
    return Regions(function)

"""Natural loops and their nesting. An irreducible cycle is no loop."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from polyscop.analysis.cache import control_flow_analysis
from polyscop.analysis.dominators import dominators
from polyscop.ir import Block, Function, Instruction, Value
from polyscop.ir.debuginfo import block_location, resolve_location
from polyscop.support.diagnostics import Location


class Loop:
    def __init__(self, header: Block, latches: list[Block]) -> None:
        self.header = header
        self.latches = latches  # The blocks that jump back to the header.
        self.parent: Loop | None = None
        self.children: list[Loop] = []
        self.depth = 1
        self.blocks: dict[Block, None] = {}  # An ordered set, in reverse post-order, with inner loops.

    def __contains__(self, item: Value | Loop | None) -> bool:
        """Whether a block, instruction or loop lies within this loop. A loop contains itself."""
        if isinstance(item, Loop):
            return item.header in self.blocks
        return (item.parent if isinstance(item, Instruction) else item) in self.blocks

    @property
    def entering(self) -> list[Block]:
        """The blocks outside that jump to the header."""
        return [block for block in self.header.predecessors if block not in self.blocks]

    @cached_property
    def exit_edges(self) -> list[tuple[Block, Block]]:
        return [(b, target) for b in self.blocks for target in b.successors if target not in self.blocks]

    @property
    def nest(self) -> list[Loop]:
        """The loops around this one, outermost first, and then itself."""
        loops = [self]
        while loops[-1].parent is not None:
            loops.append(loops[-1].parent)
        return loops[::-1]

    @cached_property
    def location(self) -> Location:
        """Where the loop statement starts, if the front end recorded that.

        It also names the header, which tells apart the loops of one macro or of a function inlined twice.
        """
        function = self.header.function
        for latch in self.latches:
            for element in function.module.node(latch.terminator.metadata.get("llvm.loop")).elements:
                if found := resolve_location(function, element):
                    return replace(found, block=self.header.label)
        return replace(block_location(self.header), block=self.header.label)

    def __repr__(self) -> str:
        return f"<Loop %{self.header.name}>"


class LoopForest:
    def __init__(self, function: Function) -> None:
        tree = dominators(function)
        self.is_reducible = all(  # Whether every cycle is a loop.
            tree.index[target] > index or tree.dominates(target, block)
            for block, index in tree.index.items()
            for target in block.successors
        )
        self._innermost: dict[Block, Loop] = {}
        for header in reversed(tree.reverse_post_order):  # Inner loops first.
            latches = [block for block in header.predecessors if tree.dominates(header, block)]
            if latches:
                self._discover(Loop(header, sorted(latches, key=tree.index.__getitem__)))
        self.loops: list[Loop] = []  # Every loop, in program order, outer before inner.
        for block in tree.reverse_post_order:
            loop = self._innermost.get(block)
            if loop is not None and loop.header is block:
                self.loops.append(loop)
                if loop.parent is not None:
                    loop.parent.children.append(loop)
                    loop.depth = loop.parent.depth + 1
            while loop is not None:
                loop.blocks[block] = None
                loop = loop.parent

    def _discover(self, loop: Loop) -> None:
        """Walk back from the latches, stepping over the loops that are already known."""
        reachable = dominators(loop.header.function)
        self._innermost[loop.header] = loop
        pending = list(loop.latches)
        while pending:
            block = pending.pop()
            inner = self._innermost.get(block)
            if inner is None and block in reachable:
                self._innermost[block] = loop
                pending += block.predecessors
            elif inner is not None and (outermost := inner.nest[0]) is not loop:
                outermost.parent = loop
                pending += outermost.header.predecessors

    @property
    def top_level(self) -> list[Loop]:
        return [loop for loop in self.loops if loop.parent is None]

    def innermost(self, block: Block) -> Loop | None:
        """The innermost loop that contains `block`."""
        return self._innermost.get(block)

    def headed_by(self, block: Block) -> Loop | None:
        loop = self._innermost.get(block)
        return loop if loop is not None and loop.header is block else None


@control_flow_analysis
def loop_forest(function: Function) -> LoopForest:
    return LoopForest(function)

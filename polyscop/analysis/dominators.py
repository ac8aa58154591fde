"""Dominator and post-dominator trees, by the iteration of Cooper, Harvey and Kennedy."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from operator import attrgetter

from polyscop.analysis.cache import control_flow_analysis
from polyscop.ir import Block, Function, Instruction, Value

Edges = Callable[[Block], Sequence[Block]]


def post_order(roots: Iterable[Block], successors: Edges) -> list[Block]:
    """The blocks that `roots` reach, in post-order.

    The last successor is visited first, so that the reverse follows the source's order.
    """
    order: list[Block] = []
    seen: set[Block] = set()
    stack: list[tuple[Block | None, list[Block]]] = [(None, list(roots))]
    while stack:
        block, pending = stack[-1]
        if not pending:
            stack.pop()
            if block is not None:
                order.append(block)
        elif (following := pending.pop()) not in seen:
            seen.add(following)
            stack.append((following, list(successors(following))))
    return order


class DominatorTree:
    """The dominator tree of the blocks that the roots reach. One without a dominator has the parent None."""

    def __init__(self, roots: Sequence[Block], successors: Edges, predecessors: Edges) -> None:
        self.reverse_post_order = post_order(roots, successors)[::-1]
        self.index = {block: index for index, block in enumerate(self.reverse_post_order)}
        self._predecessors = predecessors
        self.parent = self._immediate_dominators(set(roots))
        self.children: dict[Block, list[Block]] = {block: [] for block in self.reverse_post_order}
        for block, parent in self.parent.items():
            if parent is not None:
                self.children[parent].append(block)
        tops = [block for block, parent in self.parent.items() if parent is None]
        self.pre_order = post_order(tops, self.children.__getitem__)[::-1]
        self.enter = {block: number for number, block in enumerate(self.pre_order)}
        self.leave: dict[Block, int] = {}  # The greatest `enter` number in the block's subtree.
        for block in reversed(self.pre_order):
            self.leave[block] = max((self.leave[c] for c in self.children[block]), default=self.enter[block])

    def _immediate_dominators(self, roots: set[Block]) -> dict[Block, Block | None]:
        order, index = self.reverse_post_order, self.index
        # Sources are listed latest first, so that meeting them climbs each tree edge once.
        sources = [
            sorted((index[p] for p in self._predecessors(b) if p in index), reverse=True) for b in order
        ]
        parents = {index[root]: -1 for root in roots}  # -1 stands above all roots.
        changed = True
        while changed:
            changed = False
            for number, block in enumerate(order):
                if block in roots:
                    continue
                common, *others = (source for source in sources[number] if source in parents)
                for other in others:
                    while common != other:
                        common, other = (
                            (parents[common], other) if common > other else (common, parents[other])
                        )
                changed |= parents.get(number) != common
                parents[number] = common
        return {block: order[parents[n]] if parents[n] >= 0 else None for n, block in enumerate(order)}

    def __contains__(self, block: Block) -> bool:
        return block in self.index

    def dominates(self, above: Block, below: Block) -> bool:
        """Whether `above` dominates `below`. A block dominates itself. False if either is unreachable."""
        return above in self.enter and self.enter[above] <= self.enter.get(below, -1) <= self.leave[above]

    def is_available(self, value: Value, at: Instruction) -> bool:
        """Whether `value` has been computed whenever control is about to run `at`."""
        if not isinstance(value, Instruction):
            return True
        if value.block is at.block:
            return value.comes_before(at)
        if value.is_terminator:  # The result of an invoke exists on its first edge only.
            return self.edge_dominates(value.block, value.targets[0], at.block)
        return self.dominates(value.block, at.block)

    def edge_dominates(self, source: Block, target: Block, below: Block) -> bool:
        """Whether every path to `below` takes the one edge from `source` to `target`."""
        return (
            self.dominates(target, below)
            and target.uses.get(source.terminator) == 1
            and all(p is source or p not in self or self.dominates(target, p) for p in target.predecessors)
        )

    @cached_property
    def frontiers(self) -> dict[Block, list[Block]]:
        """The dominance frontier of each block."""
        frontiers: dict[Block, list[Block]] = {block: [] for block in self.reverse_post_order}
        for block in self.reverse_post_order:
            for source in self._predecessors(block):
                runner = source if source in self else None
                while runner is not None and runner is not self.parent[block]:
                    if frontiers[runner][-1:] == [block]:
                        break
                    frontiers[runner].append(block)
                    runner = self.parent[runner]
        return frontiers

    def iterated_frontier(self, blocks: Iterable[Block]) -> list[Block]:
        """The iterated dominance frontier: where a variable that is assigned in `blocks` may need a PHI."""
        found: dict[Block, None] = {}
        pending = list(blocks)
        while pending:
            fresh = [block for block in self.frontiers.get(pending.pop(), ()) if block not in found]
            found |= dict.fromkeys(fresh)
            pending += fresh
        return list(found)


@control_flow_analysis
def dominators(function: Function) -> DominatorTree:
    return DominatorTree([function.entry], attrgetter("successors"), attrgetter("predecessors"))


@control_flow_analysis
def post_dominators(function: Function) -> DominatorTree:
    """The post-dominator tree, rooted at the blocks without successors.

    It lacks the blocks that only lead into endless loops.
    """
    ends = [block for block in function.blocks if not block.successors]
    return DominatorTree(ends, attrgetter("predecessors"), attrgetter("successors"))

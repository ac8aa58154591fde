"""Find the maximal SCoPs of a function, and a reason for each loop that is in none.

Blocks are visited in order, so outer regions are tried before those within them. From a block, the
smallest regions that follow each other form a chain, and the longest prefix that has an exact model
becomes a SCoP. A nest that has only an approximate model stands alone, so that it costs its
neighbours nothing. Chains have a bounded size, which keeps the whole search near linear.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

from polyscop.analysis.dominators import post_order
from polyscop.analysis.loops import Loop
from polyscop.analysis.marked import uncut
from polyscop.analysis.regions import Region, regions
from polyscop.ir import Block, Function
from polyscop.polyhedra.budget import budget
from polyscop.scop import limits
from polyscop.scop.construct.builder import build_scop
from polyscop.scop.detect import rejections
from polyscop.scop.detect.outline import Outline
from polyscop.scop.detect.references import is_obstacle
from polyscop.scop.detect.rejections import Rejected
from polyscop.scop.facade import Scop
from polyscop.support.diagnostics import BudgetExceeded, InputError, Rejection
from polyscop.support.entry import entry_point

_BEYOND_LIMITS = ("too-large", "budget-exceeded")  # Approximate subscripts would not help with these.


@dataclass(frozen=True, slots=True)
class Detection:
    scops: tuple[Scop, ...]  # In program order. Each holds a loop.
    rejections: dict[Loop, Rejection]  # For every loop that is not among a SCoP's `loops`.
    unmodelled: tuple[Rejection, ...] = ()  # For every marked region that is no SCoP.


@entry_point
def find_scops(
    function: Function,
    granularity: str | None = None,
    approximate: bool = True,
    alternatives: bool = True,
    *,
    plain: bool = False,
    skipped: Set[Block] = frozenset(),
) -> Detection:
    """Find and model the SCoPs of `function`, which is not edited.

    `granularity` is "bb" for one statement per block, or None for one per independent computation.
    Without `approximate`, no SCoP has an inexact access or a loop within a statement.
    Without `alternatives`, nests of which only one can run are SCoPs of their own.
    With `plain`, the models are plain ones; see `Outline`. No SCoP holds a block that is `skipped`.
    """
    return _ScopSearch(function, splits_blocks(granularity), approximate, alternatives, plain, skipped).run()


def model_region(region: Region, split: bool) -> Detection | Rejection:
    """The one SCoP that is all of `region`, which has a loop, with reasons for the loops that it lacks."""
    return _ScopSearch(region.entry.function, split, True, True, False, frozenset()).whole(region)


def splits_blocks(granularity: str | None) -> bool:
    """Whether a block can be several statements."""
    if granularity not in (None, "bb"):
        raise InputError(f"unknown granularity {granularity!r}: use 'bb', or leave it out")
    return granularity is None


def _outline(region: Region, approximate: bool, plain: bool) -> Outline | Rejection:
    try:
        return Outline(region, approximate, plain)
    except Rejected as rejected:
        return rejected.rejection


def _idle_by_assumption(outline: Outline, scop: Scop) -> dict[Loop, Rejection]:
    """The loops with a result that have no statement, if that may be due to what the model assumes."""
    assumed = [assumption.description for assumption in scop.assumptions if assumption.holds is not None]
    results = [
        *(reference.instruction for reference in outline.references if reference.is_write),
        *scop.escaping,
    ]
    modelled = {described.loop for described in scop.loops}
    idle = (x for x in outline.loops if assumed and x not in modelled and any(i in x for i in results))
    return {loop: rejections.idle_by_assumption(loop, assumed) for loop in idle}


def _longest(attempt: Callable[[int], object], most: int) -> int:
    """The greatest length up to `most` that is not rejected. Short ones are tried first: they cost least."""

    def fails(length: int) -> bool:
        return isinstance(attempt(length), Rejection)

    good = 0
    while good < most and not fails(longer := min(2 * good + 1, most)):
        good = longer
    return bisect_left(range(most + 1), True, good + 1, min(2 * good + 1, most + 1), key=fails) - 1


class _ScopSearch:
    def __init__(
        self,
        function: Function,
        split: bool,
        approximate: bool,
        alternatives: bool,
        plain: bool,
        skipped: Set[Block],
    ) -> None:
        self.function, self.split, self.approximate = function, split, approximate
        self.alternatives, self.plain, self.skipped = alternatives, plain, skipped
        self.regions = regions(function)
        self.forest, self.tree = self.regions.loops, self.regions.dominators
        self.reasons: dict[Loop, Rejection] = {}
        self.overruns: Counter[Block] = Counter()  # How many regions around a block ran out of budget.
        self.piece = cache(lambda block: self.regions.starting_at(block, limits.MAX_BLOCKS))

    def run(self) -> Detection:
        scops: list[Scop] = []
        covered: set[Block] = set()
        before_loops = self._blocks_that_dominate_loops()
        for block in self.tree.reverse_post_order[1:]:
            may_start = len(block.successors) > 1 or self.forest.headed_by(block)
            if may_start and block in before_loops and block not in covered:
                region, scop = self._largest_from(block)
                covered.update(region.blocks if region else ())
                scops += [scop] if scop else []
        if "optnone" in self.function.attributes:  # Its variables are still in memory, which hides all else.
            self.reasons = {loop: rejections.optnone(loop) for loop in self.forest.loops}
        modelled = {described.loop for scop in scops for described in scop.loops}
        left_out = (loop for loop in self.forest.loops if loop not in modelled)
        return Detection(tuple(scops), {x: self.reasons.get(x) or rejections.no_effect(x) for x in left_out})

    def whole(self, region: Region) -> Detection | Rejection:
        loops = [loop for loop in self.forest.loops if loop in region]
        found = self._model(exact := _outline(region, approximate=False, plain=False))
        if isinstance(found, Rejection) and (
            isinstance(exact, Rejection) or found.code not in _BEYOND_LIMITS
        ):
            found = self._model(_outline(region, approximate=True, plain=False))
        if isinstance(found, Rejection):
            return found
        reasons = {loop: self.reasons.get(loop) or rejections.no_effect(loop) for loop in loops}
        if found is None or not found.loops:
            return reasons[loops[0]]
        modelled = {described.loop for described in found.loops}
        return Detection((found,), {loop: reasons[loop] for loop in loops if loop not in modelled})

    def _blocks_that_dominate_loops(self) -> set[Block]:
        found: set[Block] = set()
        for loop in self.forest.loops:
            block: Block | None = loop.header
            while block is not None and block not in found:
                found.add(block)
                block = self.tree.parent[block]
        return found

    def _largest_from(self, entry: Block) -> tuple[Region | None, Scop | None]:
        """The largest region from `entry` that can be modelled, and its model.

        The model is None if the region has no loop that does something.
        """
        chain, loop = self._chain(entry), self.forest.headed_by(entry)
        if not chain:
            if loop is not None:
                self.reasons[loop] = self._why_no_region(loop)
            return None, None

        @cache
        def outline(length: int) -> Outline | Rejection:
            return _outline(Region.joining(chain[:length]), approximate=False, plain=self.plain)

        @cache
        def model(length: int) -> Scop | Rejection | None:
            return self._model(outline(length))

        length = _longest(outline, len(chain))
        if length and isinstance(model(length), Rejection):
            length = _longest(model, length - 1)
        if length:
            found = model(length)
        else:
            found = model(1)
            is_hopeless = isinstance(found, Rejection) and found.code in _BEYOND_LIMITS
            if (
                loop is not None
                and self.approximate
                and (isinstance(outline(1), Rejection) or not is_hopeless)
            ):
                found = self._model(_outline(chain[0], approximate=True, plain=self.plain))
        if not isinstance(found, Rejection):
            return Region.joining(chain[: max(length, 1)]), found
        if found.code == "budget-exceeded":
            self.overruns.update(list(chain[0].blocks))
        if loop is not None:
            self.reasons[loop] = found
        return None, None

    def _chain(self, entry: Block) -> list[Region]:
        chain: list[Region] = []
        blocks: set[Block] = set()
        loops = 0
        while (piece := self.piece(entry)) is not None and (self.alternatives or not self._forks(piece)):
            blocks.update(piece.blocks)
            loops += sum(self.forest.headed_by(block) is not None for block in piece.blocks)
            if not self.skipped.isdisjoint(piece.blocks):
                break
            if chain and (
                loops > limits.MAX_JOINED_LOOPS
                or len(blocks) > limits.MAX_BLOCKS
                or not blocks.issuperset(self.regions.predecessors(entry))
                or entry in self.regions.dead_ends
                or any(map(is_obstacle, uncut(entry)))
            ):
                break
            chain.append(piece)
            entry = piece.exit
        return chain

    def _forks(self, piece: Region) -> bool:
        """Whether `piece` has two outermost nests with no way from one to the other."""
        loops = filter(None, map(self.forest.headed_by, piece.blocks))
        headers = [
            loop.header
            for loop in loops
            if loop.children and (len(loop.nest) < 2 or loop.nest[-2] not in piece)
        ]
        return any(
            later not in post_order([earlier], lambda block: block.successors if block in piece else [])
            for earlier, later in pairwise(headers)
        )

    def _model(self, outline: Outline | Rejection) -> Scop | Rejection | None:
        """Build the model of `outline`, or give the reason why not.

        None for a region that could be part of a SCoP, but has no loop or no statement.
        """
        if isinstance(outline, Rejection):
            return outline
        # What was too hard for a nest is mostly too hard for each loop in it, so those get less and less.
        operations = limits.MAX_OPERATIONS >> min(self.overruns[outline.region.entry], 4)
        try:
            with budget(operations, "building the model"):
                scop = build_scop(outline, self.split) if outline.loops else None
        except Rejected as rejected:
            return rejected.rejection
        except BudgetExceeded:
            return rejections.over_budget(outline.region.entry)
        self.reasons |= outline.boxed
        self.reasons |= _idle_by_assumption(outline, scop) if scop else {}
        return scop if scop and scop.statements else None

    def _why_no_region(self, loop: Loop) -> Rejection:
        if obstacle := next((i for block in loop.blocks for i in block if is_obstacle(i)), None):
            return rejections.obstacle(obstacle)
        if len(loop.blocks) > limits.MAX_BLOCKS:
            return rejections.too_large(loop.location, "blocks", limits.MAX_BLOCKS)
        return rejections.no_single_exit(loop)

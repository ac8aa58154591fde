"""For which counters and parameters each block runs.

Within one iteration of a loop, conditions flow along the edges from its header. The iterations that do
not reach a back edge are the ones that `stop` the loop, and the header runs until the first of them:

    for (i = 0; i < n; i += 2)      stop = { [k] : 2k >= n }        header = { [k] : no k' < k is in stop }

Error edges are taken never to be followed, and loops to end. Both are assumptions of the model.
"""

from __future__ import annotations

import islpy as isl

from polyscop.analysis.loops import Loop
from polyscop.ir import Block
from polyscop.polyhedra.helpers import integer
from polyscop.scop.construct import sets
from polyscop.scop.construct.affine import Affine, Obligation
from polyscop.scop.construct.sets import SET

BUSY_ITERATIONS = 3  # A loop that gets this far does real work.


class Domains:
    def __init__(self, affine: Affine) -> None:
        self.affine, self.outline = affine, affine.outline
        self._reached: dict[Block | Loop, isl.Set] = {}  # Given that the innermost loop's header runs.
        self._iterations: dict[Loop, isl.Set] = {}  # Given that the loop is entered.
        self._endless: dict[Loop, isl.Set] = {}  # Likewise.
        self.endless: dict[Loop, isl.Set] = {}  # The parameter values for which a loop is entered for ever.
        self._domains: dict[Block, isl.Set] = {}
        self._busy: dict[int, isl.Set] = {}
        self._flow(None, self.outline.region.entry, sets.universe(0))
        self._finish(None, sets.universe(0))

    def __getitem__(self, block: Block) -> isl.Set:
        """The domain of the statement that `block` is in."""
        return self._domains[self.outline.head(block)]

    def violations(self, obligation: Obligation) -> isl.Set:
        """The parameter values for which an obligation is not met."""
        domain = self[obligation.place.block]
        found = domain.intersect(obligation.violated).params()
        return found.intersect(self.affine.parameters.context).coalesce()

    def busy(self, block: Block) -> isl.Set:
        """The parameter values for which `block` runs in a late iteration of each loop around it.

        That is the third iteration, or the last that the loop can have.
        """
        domain = self[block]
        if id(domain) not in self._busy:
            points = domain.intersect_params(self.affine.parameters.context)
            for position in range(domain.dim(SET)):
                bounds = (integer(low) for low in range(BUSY_ITERATIONS - 1, 0, -1))
                later = (points.lower_bound_val(SET, position, low) for low in bounds)
                points = next((found for found in later if not found.is_empty()), points)
            self._busy[id(domain)] = points.params().coalesce()
        return self._busy[id(domain)]

    def can_assume(self, obligation: Obligation) -> bool:
        """Whether `obligation` can be met while the loops around its statement still do real work."""
        violations = self.violations(obligation)
        return violations.is_empty() or not self.busy(obligation.place.block).is_subset(violations)

    def _flow(self, loop: Loop | None, start: Block, points: isl.Set) -> dict[Block, isl.Set]:
        """Propagate `points` from `start` through one iteration of `loop`, or through the region for None.

        Return the points that reach the header again, and those that reach each block outside.
        """
        arriving = {start: [points]}
        entered: dict[Block, isl.Set] = {}
        for node in self.outline.children(loop):
            first = node.header if isinstance(node, Loop) else node
            here = self._reached[node] = entered[first] = self._join(first, arriving.pop(first), entered)
            edges = self._through_loop(node, here) if isinstance(node, Loop) else self._branch(node, here)
            for target, taken in edges.items():
                arriving.setdefault(target, []).append(taken)
        return {target: sets.union(ways, points.dim(SET)) for target, ways in arriving.items()}

    def _join(self, block: Block, ways: list[isl.Set], entered: dict[Block, isl.Set]) -> isl.Set:
        """The points that reach `block` by any of the `ways`.

        Where branches meet again, this reuses the set from before they parted.
        """
        if len(ways) == 1:
            return ways[0]
        points, parents = sets.union(ways, ways[0].dim(SET)), self.outline.regions.dominators.parent
        above = parents[block]
        while above is not None and above not in entered:
            above = parents[above]
        if above is not None and entered[above].is_subset(points):
            return entered[above]
        return self.affine.simplified(points, block.terminator)

    def _branch(self, block: Block, here: isl.Set) -> dict[Block, isl.Set]:
        conditions, branch = self.outline.conditions[block], block.terminator
        if len(conditions) == 1:
            return dict.fromkeys(conditions, here)
        return {
            target: self.affine.simplified(here.intersect(self.affine.condition(condition, branch)), branch)
            for target, condition in conditions.items()
        }

    def _through_loop(self, loop: Loop, here: isl.Set) -> dict[Block, isl.Set]:
        position, branch = here.dim(SET), loop.header.terminator
        counted = sets.universe(position + 1)
        for outer in range(position + 1):
            counted = counted.lower_bound_val(SET, outer, 0)
        leaving = self._flow(loop, loop.header, counted)
        stop = counted.subtract(leaving.pop(loop.header)).coalesce()
        ends = stop.eliminate(SET, position, 1).coalesce()
        later = isl.Map.lex_lt(counted.get_space())
        for outer in range(position):
            later = later.equate(isl.dim_type.in_, outer, isl.dim_type.out, outer)
        iterations = self.affine.simplified(counted.subtract(stop.apply(later)).intersect(ends), branch)
        self._iterations[loop] = iterations
        self._endless[loop] = counted.subtract(ends)
        if len(leaving) == 1:
            return dict.fromkeys(leaving, here)
        left = {t: way.intersect(iterations).project_out(SET, position, 1) for t, way in leaving.items()}
        return {target: self.affine.simplified(here.intersect(way), branch) for target, way in left.items()}

    def _finish(self, loop: Loop | None, header: isl.Set) -> None:
        """Compute the domains of the blocks in `loop`, given the domain of its `header`."""
        done: dict[int, isl.Set] = {}
        for node in self.outline.children(loop):
            reached = self._reached[node]
            branch = (node.header if isinstance(node, Loop) else node).terminator
            if id(reached) not in done:
                done[id(reached)] = self.affine.simplified(
                    header.intersect(reached), branch
                ).remove_redundancies()
            domain = done[id(reached)]
            if isinstance(node, Loop):
                entered = sets.deepened(domain, domain.dim(SET) + 1)
                self.endless[node] = entered.intersect(self._endless[node]).params().coalesce()
                self._finish(node, entered.intersect(self._iterations[node]).coalesce())
            else:
                self._domains[node] = domain

"""Sort a region's blocks into error paths, subregions and blocks with affine branches, or reject it.

for (i = 0; i < n; i++) {           a modelled loop
    if (i >= length) abort();       an error edge, assumed never to be taken
    if (i > 2) a[i] = 0;            an affine branch: it shapes the domains
    if (b[i] > 0) c[i] = 1;         a subregion: one statement with its own control flow
}
"""

from __future__ import annotations

from dataclasses import dataclass

from polyscop.analysis.loops import Loop
from polyscop.analysis.regions import Region, is_rare_path, regions
from polyscop.analysis.scev import Atom, Polynomial
from polyscop.ir import Block, Call, Instruction, Phi
from polyscop.ir.effects import is_complex_routine
from polyscop.scop import limits
from polyscop.scop.detect import rejections
from polyscop.scop.detect.conditions import (
    ALWAYS,
    Condition,
    comparisons,
    edge_conditions,
    negation,
    polynomials,
)
from polyscop.scop.detect.gathers import with_gathers
from polyscop.scop.detect.pitches import with_pitches
from polyscop.scop.detect.references import MemoryReference, is_obstacle, references
from polyscop.scop.detect.rejections import Rejected
from polyscop.scop.detect.steps import CountedExit, Premise
from polyscop.scop.detect.tables import with_tables
from polyscop.scop.detect.triangles import with_triangles
from polyscop.scop.detect.values import RegionValues, is_remainder
from polyscop.scop.source_names import without_wraps
from polyscop.support.diagnostics import Rejection


@dataclass(frozen=True, slots=True)
class ErrorEdge:
    source: Block
    condition: Condition
    cause: Instruction  # The call that the edge leads to.


class Outline:
    """A region's control flow and references, sorted for modelling.

    Creating it may raise `Rejected`. With `approximate`, subregions may hold loops and subscripts may be
    unknown. A `plain` model does without rows that start anywhere, groups within a row, running sums,
    branches in bounds, complex routines and what tests say of wraps. Stored schedules may be for it, so it
    must not learn more.
    """

    def __init__(self, region: Region, approximate: bool, plain: bool = False) -> None:
        self.region, self.approximate, self.plain = region, approximate, plain
        self.function = region.entry.function
        self.regions = regions(self.function)
        self.forest = self.regions.loops
        self._nests: dict[Loop | None, tuple[Loop, ...]] = {None: ()}
        self._failing = self._find_failing_blocks()
        self.live = self._find_live_blocks()  # Those that run without an error, in order.
        self.values = RegionValues(region, plain)
        self.conditions: dict[Block, dict[Block, Condition]] = {}  # By source and target.
        self.error_edges: list[ErrorEdge] = []
        self.premises: list[Premise] = []
        self.subregion_of: dict[Block, Region] = {}
        self.boxed: dict[Loop, Rejection] = {}  # The loops within subregions.
        self._sort_branches()
        headed = (self.forest.headed_by(block) for block in self.live)
        self.loops = [loop for loop in headed if loop and loop not in self.boxed]
        self._check_loops()
        self._check_returning_calls()
        self._find_error_edges()
        self.row_finders: set[Instruction] = set()  # These only find rows in tables. No statement has them.
        self.references = self._find_references()
        self.blocks = self._with_private_dead_ends()
        self.exit_edges = sum(b.terminator.targets.count(region.exit) for b in self.blocks)
        self.escaping = [i for block in self.live for i in block if self._escapes(i)]

    def head(self, block: Block) -> Block:
        """The first block of the statement that `block` is in."""
        return self.subregion_of[block].entry if block in self.subregion_of else block

    def loops_around(self, block: Block) -> tuple[Loop, ...]:
        """The modelled loops around `block`, outermost first."""
        innermost = self.forest.innermost(self.head(block))
        if innermost and innermost not in self._nests:
            self._nests[innermost] = tuple(loop for loop in innermost.nest if loop in self.region)
        return self._nests[innermost]

    def children(self, loop: Loop | None) -> list[Block | Loop]:
        """The loops and the statements' first blocks directly within a loop or the region, in order."""
        found: list[Block | Loop] = []
        for block in loop.blocks if loop else self.live:
            if block in self.live and self.head(block) is block:
                nest: list[Loop | None] = [None, *self.loops_around(block)]
                if nest[-1] is loop:
                    found.append(block)
                elif (inner := self.forest.headed_by(block)) and nest[-2] is loop:
                    found.append(inner)
        return found

    def is_conditional(self, block: Block) -> bool:
        """Whether the statement that `block` is in may run without it."""
        subregion = self.subregion_of.get(block)
        return subregion is not None and not all(
            self.regions.dominators.dominates(block, source)
            for source in subregion.exit.predecessors
            if source in subregion and source in self.live
        )

    def _failure(self, block: Block) -> Instruction | None:
        return self._failing.get(block) or self.regions.dead_ends.get(block)

    def _is_obstacle(self, instruction: Instruction) -> bool:
        is_complex = self.plain and isinstance(instruction, Call) and is_complex_routine(instruction)
        return is_complex or is_obstacle(instruction)

    def _find_failing_blocks(self) -> dict[Block, Instruction]:
        """The blocks that are sure to reach a call with unknown effects, with that call."""
        failing: dict[Block, Instruction] = {}
        for block in reversed(self.region.blocks):
            obstacles = [instruction for instruction in block if self._is_obstacle(instruction)]
            later = [failing.get(successor) for successor in self.regions.successors[block]]
            calls = [obstacle for obstacle in obstacles if isinstance(obstacle, Call)]
            if cause := calls[0] if calls else later[0] if later and all(later) else None:
                failing[block] = cause
                if block is self.region.entry or self.forest.headed_by(block):
                    raise Rejected(rejections.obstacle(cause))
            elif obstacles:
                raise Rejected(rejections.obstacle(obstacles[0]))
        return failing

    def _find_live_blocks(self) -> dict[Block, None]:
        tree, reached = self.regions.dominators, {self.region.entry}
        for block in self.region.blocks:
            for target in self.regions.successors[block] if block in reached else ():
                if tree.index[target] <= tree.index[block] and not tree.dominates(target, block):
                    raise Rejected(rejections.irreducible(block.terminator))
                if target not in self._failing:
                    reached.add(target)
                elif self.forest.innermost(target) is not self.forest.innermost(block):
                    raise Rejected(rejections.obstacle(self._failing[target]))
        for loop in filter(None, map(self.forest.headed_by, self.region.blocks)):
            is_rare = all(is_rare_path(self._failing.get(block)) for block in loop.entering)
            if not is_rare and not any(latch in reached for latch in loop.latches):
                causes = (cause for block, cause in reversed(self._failing.items()) if block in loop)
                raise Rejected(rejections.obstacle(next(causes, next(iter(self._failing.values())))))
        return {block: None for block in self.region.blocks if block in reached}

    def _sort_branches(self) -> None:
        for block in self.live:
            if block in self.subregion_of:
                continue
            targets = [target for target in self.regions.successors[block] if target not in self._failing]
            if len(targets) == 1:
                self.conditions[block] = {targets[0]: ALWAYS}
                continue
            found = edge_conditions(self.values, block)
            self.conditions[block] = {target: found[target] for target in targets}
            if culprit := self._non_affine_part(*found.values(), block=block):
                if not self._count_variable_steps(block):
                    self._enclose(block, culprit)
            elif self._needs_more_parameters(found) and (small := self._plain_subregion(block)):
                self.subregion_of |= dict.fromkeys(small.blocks, small)
        for block, conditions in self.conditions.items():
            if block in self.subregion_of:
                self.conditions[block] = {self.subregion_of[block].exit: ALWAYS}
            else:
                self._hoist(*conditions.values())
        self.premises = [premise for premise in self.premises if premise.block not in self.subregion_of]

    def _non_affine_part(self, *conditions: Condition, block: Block) -> Polynomial | None:
        loops = self.loops_around(block)
        sides = (side for condition in conditions for side in polynomials(condition))
        return next((side for side in sides if not self.values.is_affine(side, loops)), None)

    def _count_variable_steps(self, block: Block) -> bool:
        """Make a loop's exit test affine, if only a step that is not constant keeps it from that."""
        loop, conditions = self.forest.innermost(block), self.conditions[block]
        inside = [target for target in conditions if loop and loop in self.region and target in loop]
        if loop is None or len(inside) != 1 or len(block.successors) != 2:
            return False
        counted = CountedExit(self.values, loop, block, conditions[inside[0]])
        if self._non_affine_part(counted.stays, block=block):
            return False
        self.conditions[block] = dict.fromkeys(conditions, negation(counted.stays)) | {
            inside[0]: counted.stays
        }
        self.premises += counted.premises
        return True

    def _needs_more_parameters(self, conditions: dict[Block, Condition]) -> bool:
        """Whether a branch tests a flag or memory. Each such test would double the model's cases."""
        tests = (test for condition in conditions.values() for test in comparisons(condition))
        return any(test.is_flag or self.values.loads_in(test.left - test.right) for test in tests)

    def _plain_subregion(self, block: Block) -> Region | None:
        """The subregion for a branch, if it hides neither a loop nor an error edge."""
        found = self.regions.around(block, self.region)
        if found is None or any(map(self.forest.headed_by, list(found.blocks)[1:])):
            return None
        return None if any(self._failure(s) for b in found.blocks for s in b.successors) else found

    def _enclose(self, block: Block, culprit: Polynomial) -> None:
        """Make a branch that is not affine part of a subregion."""
        subregion = self.regions.around(block, self.region)
        inner = (
            list(filter(None, map(self.forest.headed_by, list(subregion.blocks)[1:]))) if subregion else []
        )
        if subregion is None or inner:
            reason = rejections.non_affine_branch(self.values, block, culprit)
            if subregion is None or not self.approximate or self._is_better_alone(inner, culprit):
                raise Rejected(reason)
            self.boxed = dict.fromkeys(inner, reason) | self.boxed
        self.subregion_of |= dict.fromkeys(subregion.blocks, subregion)

    def _is_better_alone(self, loops: list[Loop], culprit: Polynomial) -> bool:
        """Whether a subregion would hide a whole nest, or a loop up to a product of outer counters."""
        own = self.values.evolution.iteration(loops[0])
        step = (without_wraps(culprit).split(own) or (culprit, culprit))[1]
        return any(loop.children for loop in loops) or (
            self.values.is_known(culprit) and step.constant is not None
        )

    def _hoist(self, *conditions: Condition) -> None:
        for condition in conditions:
            for test in comparisons(condition):
                for side in (test.left, test.right, *test.written):
                    self.values.hoist(side)

    def _check_loops(self) -> None:
        for loop in self.loops:
            if len(self.loops_around(loop.header)) > limits.MAX_DEPTH:
                raise Rejected(rejections.too_large(loop.location, "nested loops", limits.MAX_DEPTH))

    def _check_returning_calls(self) -> None:
        """Raise `Rejected` for a call with unknown effects that is not inside every loop of the region.

        A call that returns may well happen, and assuming it away would then cost the other loops their new
        code.
        """
        for block, call in self._failing.items():
            if not is_rare_path(call) and not all(block in loop for loop in self.loops):
                raise Rejected(rejections.obstacle(call))

    def _find_error_edges(self) -> None:
        for block in self.live:
            for target in block.successors:
                is_ordinary = target in self.regions.successors[block] and target not in self._failing
                if not is_ordinary and (cause := self._failure(target)):
                    self._add_error_edge(block, target, cause)

    def _add_error_edge(self, block: Block, target: Block, cause: Instruction) -> None:
        condition = edge_conditions(self.values, block)[target]
        loops = self.loops_around(block)
        for side in polynomials(condition):
            if not all(self.values.is_affine_atom(leaf, loops) for leaf in side.leaves):
                if cause is target.first and cause.opcode == "unreachable":
                    return  # The program promises that it is not taken.
                raise Rejected(rejections.unpredictable_error(self.values, block, cause, side))
        self._hoist(condition)
        self.error_edges.append(ErrorEdge(block, condition, cause))

    def _find_references(self) -> list[MemoryReference]:
        found = [r for block in self.live for i in block for r in references(self.values, i)]
        if len(found) > limits.MAX_ACCESSES:
            raise Rejected(rejections.too_large_at(self.region.entry, "memory accesses", limits.MAX_ACCESSES))
        found = found if self.plain else self._with_rows(found)
        for reference in found:
            origin = reference.starts.origin if reference.starts else reference.base
            base = Polynomial.of(self.values.evolution.unknown(origin))
            if not self.values.is_fixed(base):
                raise Rejected(rejections.variant_base(reference.instruction, reference.base))
            for part in (base, *reference.rows, reference.offset, reference.length):
                self.values.hoist(part)
                if not (self.approximate or all(map(self._may_be_exact, part.leaves))):
                    raise Rejected(rejections.unknown_subscript(self.values, reference, part))
        return found

    def _with_rows(self, found: list[MemoryReference]) -> list[MemoryReference]:
        """Give a subscript to each row that a table, an index, a pitch or a triangle's formula picks."""
        found, self.row_finders = with_tables(self.values, found)
        if not self.boxed:  # Rows have exact subscripts throughout.
            depth = max((len(self.loops_around(loop.header)) for loop in self.loops), default=0)
            found, self.row_finders = with_gathers(
                self.values, found, self.row_finders, depth, self.is_conditional
            )
            found = with_pitches(self.values, found, self._counter_limits(), depth)
        return with_triangles(self.values, found)

    def _counter_limits(self) -> dict[Atom, set[Atom]]:
        """What the tests that end each loop name."""
        limits: dict[Atom, set[Atom]] = {}
        for loop in self.loops:
            tests = (self.conditions.get(block, {}).get(target) for block, target in loop.exit_edges)
            sides = (side for test in tests if test for side in polynomials(test))
            limits[self.values.evolution.iteration(loop)] = {atom for side in sides for atom in side.walk()}
        return limits

    def _may_be_exact(self, leaf: Atom) -> bool:
        return self.values.is_fixed(leaf) or self.values.is_counter(leaf) or is_remainder(leaf)

    def _with_private_dead_ends(self) -> dict[Block, None]:
        """The region's blocks and the dead ends that only they lead to."""
        blocks = dict(self.region.blocks)
        pending = [target for block in blocks for target in block.successors]
        while pending:
            block = pending.pop()
            is_new = block not in blocks and block is not self.region.exit and block in self.regions.dead_ends
            if is_new and all(source in blocks for source in self.regions.predecessors(block)):
                blocks[block] = None
                pending += block.successors
        self._has_side_exit = any(
            s not in blocks and s is not self.region.exit for b in blocks for s in b.successors
        )
        return self.regions.ordered(blocks)

    def _escapes(self, value: Instruction) -> bool:
        """Whether code after the region needs the value, other than through an exit PHI's own cell."""
        exit, found = self.region.exit, False
        for user in value.uses:
            places = [b for b, v in user.incoming if v is value] if isinstance(user, Phi) else [user.block]
            for place in places:
                if place in self.blocks:
                    found |= user.block is exit and self.exit_edges == 1
                elif place in self.regions.dominators:
                    if self._has_side_exit and not self._is_only_reached_by_exit(place):
                        raise Rejected(rejections.used_after_error(value))
                    found = True
        return found

    def _is_only_reached_by_exit(self, block: Block) -> bool:
        exit, tree = self.region.exit, self.regions.dominators
        sources = self.regions.predecessors(exit)
        return tree.dominates(exit, block) and all(
            b in self.blocks or tree.dominates(exit, b) for b in sources
        )

"""The part of a loop's body that runs in vectors, and which of its values differ between lanes.

A value is uniform if all lanes that compute it at one time get the same. An inner loop is divergent unless
all lanes leave it together. What such a loop computes differs between lanes afterwards, even if it was
uniform inside.
"""

from collections.abc import Collection, Iterable

from polyscop.analysis.loops import Loop
from polyscop.analysis.scev import Iteration
from polyscop.ir import (
    DOUBLE,
    FLOAT,
    I1,
    I8,
    I16,
    I32,
    I64,
    PTR,
    Block,
    Branch,
    Call,
    Compare,
    Instruction,
    Load,
    Phi,
    Store,
    Value,
)
from polyscop.ir.effects import has_side_effects, is_complex_routine, is_square_root, sets_flag
from polyscop.passes.exits.shape import Unsuitable
from polyscop.passes.lockstep.counted import (
    CountedLoop,
    StridedAddress,
    exits_of,
    is_constant_query,
    is_failure,
    values_in,
)
from polyscop.passes.lockstep.totals import totals_of
from polyscop.passes.widening import can_be_masked, has_vector_form

_LANE_TYPES = (I1, I8, I16, I32, I64, FLOAT, DOUBLE, PTR)


class VectorBody:
    """The `blocks` of a loop, reduced to what `results` and the branches between them need.

    The caller supplies the values in `given`, and the PHIs of the header.
    """

    def __init__(
        self,
        counted: CountedLoop,
        blocks: Collection[Block],
        results: Collection[Value],
        given: Collection[Value] = (),
    ) -> None:
        self.counted, self.loop, self.given = counted, counted.loop, given
        self.blocks = [block for block in self.loop.blocks if block in blocks]
        self.inner = [o for o in counted.forest.loops if o.header in blocks and o is not self.loop]
        self.rare = set(filter(_repairs_nans, self.blocks))  # A lane that gets there ends the round.
        outermost = (loop for loop in self.inner if loop.parent is self.loop)
        self.totals = {phi: total for loop in outermost for phi, total in totals_of(loop).items()}
        self.needed = self._needed(results)
        while used := [phi for phi in self.totals if self._is_used_in_vectors(phi)]:
            del self.totals[used[0]]
            self.needed = self._needed(results)
        self.instructions = [i for i in counted.instructions if i in self.needed and i.block not in self.rare]
        for instruction in self.instructions:
            _check(instruction)
        self.loads = [i for i in self.instructions if isinstance(i, Load) and i not in given]
        self.varying: set[Value] = {*self.loop.header.phis, *given, *self.totals}
        self.divergent = {loop for loop in self.inner if not self._has_one_test(loop)}
        self._spread()
        self.addresses = {load: self._address(load) for load in self.loads}  # None for a gather.

    def _needed(self, results: Iterable[Value]) -> set[Instruction]:
        header = self.loop.header
        branches = (
            block.terminator
            for block in self.blocks
            if block is not self.counted.exiting
            and any(target in self.blocks and target is not header for target in block.successors)
        )
        needed: set[Instruction] = set()
        pending = [*results, *branches, *(b.terminator for loop in self.inner for b in loop.blocks)]
        while pending:
            value = pending.pop()
            if isinstance(value, Instruction) and value in self.loop and value not in needed:
                needed.add(value)
                pending += self._inputs(value)
        return needed

    def _is_used_in_vectors(self, phi: Phi) -> bool:
        """Whether later vector code needs the whole of a total, of which a lane has only its share."""
        links = self.totals[phi].links
        return any(links.intersection(self._inputs(user)) for user in self.needed - links)

    def _inputs(self, instruction: Instruction) -> list[Value]:
        if isinstance(instruction, Phi) and instruction in self.totals:
            return [value for value in instruction.operands if value in self.totals[instruction].links]
        is_supplied = instruction in self.given or instruction in self.loop.header.phis
        is_supplied |= instruction.block in self.rare or is_constant_query(instruction)
        return [] if is_supplied else instruction.operands

    def always_follows(self, first: Block, second: Block) -> bool:
        """Whether each lane that runs `first` gets to `second` in the same iteration of their loop."""
        loop = self.counted.forest.innermost(first)
        assert loop is not None
        pending, seen = [first] * (first is not second), {first, second}
        while pending:
            for target in pending.pop().successors:
                is_exit = target not in loop and loop is not self.loop and not is_failure(target)
                if target is loop.header or is_exit:
                    return False
                if target not in seen and target in loop:
                    seen.add(target)
                    pending.append(target)
        return self.counted.forest.innermost(second) is loop

    def _has_one_test(self, loop: Loop) -> bool:
        return len(exits_of(loop)) == 1 and self.always_follows(loop.header, exits_of(loop)[0][0])

    def varies_at(self, value: Value, user: Instruction) -> bool:
        return value in self.varying or any(value in loop and user not in loop for loop in self.divergent)

    def _spread(self) -> None:
        size = -1
        while size != (size := len(self.varying) + len(self.divergent)):
            for instruction in self.instructions:
                is_join = (
                    isinstance(instruction, Phi)
                    and len(instruction.operands) > 1
                    and not self.counted.forest.headed_by(instruction.block)
                )
                operands = (operand for operand in instruction.operands if not isinstance(operand, Block))
                if is_join or (
                    not is_constant_query(instruction)
                    and any(self.varies_at(operand, instruction) for operand in operands)
                ):
                    self.varying.add(instruction)
            self.divergent.update(
                loop for loop in self.inner if any(b.terminator in self.varying for b, _ in exits_of(loop))
            )

    def _address(self, load: Load) -> StridedAddress | None:
        found = self.counted.strided(load.pointer)
        if found is None:
            return None
        is_known = all(
            value not in self.loop
            or value in self.counted.fixed
            or (value in self.needed and not self.varies_at(value, load))
            for value in values_in(found.exact)
        )
        loops = (leaf.loop for leaf in found.exact.leaves if isinstance(leaf, Iteration))
        return found if is_known and all(load in loop for loop in loops) else None

    def results_of(self, loop: Loop) -> list[Instruction]:
        """The values of an inner loop that are used after it."""
        inside = (instruction for instruction in self.instructions if instruction in loop)
        return [value for value in inside if outlives(value, loop)]

    def is_loaded_once(self, load: Load) -> bool:
        """Whether the first iteration of the inner loop around `load` reads all that it ever does."""
        loop = self.counted.forest.innermost(load.block)
        assert loop is not None
        return (
            loop is not self.loop
            and self.counted.dominators.dominates(load.block, loop.latches[0])
            and not self.counted.evolution.varies_in(self.counted.polynomial(load.pointer), loop)
        )


def _repairs_nans(block: Block) -> bool:
    """Whether `block` only redoes a complex product that has given NaNs."""
    sources = block.predecessors
    test = sources[0].terminator.operands[0] if len(sources) == 1 else None
    return (
        isinstance(test, Compare)
        and test.predicate == "uno"
        and sources[0].successors[0] is block
        and len(block.successors) == 1
        and any(isinstance(i, Call) and is_complex_routine(i) for i in block)
        and not any(map(has_side_effects, block.instructions[:-1]))
    )


def outlives(value: Instruction, loop: Loop) -> bool:
    return any(user not in loop and not is_failure(user.block) for user in value.users)


def _check(instruction: Instruction) -> None:
    if isinstance(instruction, Branch) or sets_flag(instruction) or is_constant_query(instruction):
        return
    type = instruction.accessed_type if isinstance(instruction, Store) else instruction.type
    has_lanes = isinstance(instruction, Phi | Load | Store) or is_square_root(instruction)
    if type not in _LANE_TYPES or not (
        has_lanes or (has_vector_form(instruction) and can_be_masked(instruction))
    ):
        raise Unsuitable.at(instruction, "has no vector form")

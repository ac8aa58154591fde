"""A loop whose number of iterations is known when it starts, and how its addresses move.

A load from a fixed address, such as `image->width`, counts as a constant of the loop. `overlap` makes sure
that no store changes it.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from polyscop.analysis.alias import MemoryLocation, alias_analysis
from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev import (
    Address,
    Atom,
    Iteration,
    Polynomial,
    ScalarEvolution,
    Unknown,
    Wrap,
    extremum,
    pointer_base,
)
from polyscop.analysis.scev.evolution import has_evolution
from polyscop.ir import I64, PTR, Block, Branch, Call, Instruction, Load, Phi, Value
from polyscop.ir.effects import (
    always_continues,
    call_attributes,
    is_errno,
    is_libm_call,
    is_speculatable,
    may_write,
)
from polyscop.passes.exits.shape import Unsuitable, check_permission

MAX_INSTRUCTIONS = 400


@dataclass(frozen=True, slots=True)
class StridedAddress:
    """An address that moves by `stride` bytes in each iteration, as long as none of `wraps` wraps."""

    exact: Polynomial
    start: Polynomial  # In iteration 0, without the wraps.
    stride: Polynomial
    wraps: tuple[Wrap, ...]


def is_constant_query(instruction: Instruction) -> bool:
    """Whether this is `__builtin_constant_p`, which may always say no."""
    return isinstance(instruction, Call) and instruction.callee_name.startswith("llvm.is.constant.")


def is_failure(block: Block) -> bool:
    """Whether `block` reports an error, and does not return."""
    return block.terminator.opcode == "unreachable"


def exits_of(loop: Loop) -> list[tuple[Block, Block]]:
    return [edge for edge in loop.exit_edges if not is_failure(edge[1])]


def operation_key(instruction: Instruction, operands: Iterable[Hashable]) -> Hashable:
    """Equal for instructions that give the same value, if `operands` are equal and memory is unchanged."""
    details = (getattr(instruction, name, None) for name in ("predicate", "source_type", "path"))
    return instruction.opcode, instruction.type, *details, *operands


def may_change(writer: Instruction, load: Load) -> bool:
    """Whether `writer` may change what `load` reads, in any two iterations. No array is `errno`."""
    place = MemoryLocation.of(load).unbounded()
    return not is_libm_call(writer) and alias_analysis(load.function).may_modify(writer, place)


def values_in(polynomial: Polynomial) -> Iterator[Value]:
    return (leaf.value for leaf in polynomial.leaves if isinstance(leaf, Unknown | Address))


class _EvolutionWithFixedLoads(ScalarEvolution):
    def __init__(self, loop: Loop, fixed: dict[Value, Instruction]) -> None:
        super().__init__(loop.header.function, within=loop)
        self._fixed = fixed

    def varies_in(self, polynomial: Polynomial, loop: Loop) -> bool:
        return any(value in loop and value not in self._fixed for value in values_in(polynomial)) or any(
            isinstance(leaf, Iteration) and leaf.loop in loop for leaf in polynomial.leaves
        )


class CountedLoop:
    """Raises `Unsuitable` unless the loop has one exit besides failures, not taken in `count` iterations."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.function = loop, loop.header.function
        self.forest, self.dominators = loop_forest(self.function), dominators(self.function)
        self.instructions = [instruction for block in loop.blocks for instruction in block]
        self._check_shape()
        [self.latch], [(self.exiting, _)] = loop.latches, exits_of(loop)
        self.failures = [edge for edge in loop.exit_edges if is_failure(edge[1])]
        self.writers = [instruction for instruction in self.instructions if may_write(instruction)]
        self.fixed = self._fixed_values()  # Each with an equal one that every iteration computes.
        self.evolution = _EvolutionWithFixedLoads(loop, self.fixed)
        self.iteration = self.evolution.iteration(loop)
        found = self.evolution.exit_count(loop, self.exiting)
        count = found.count if found else None
        inputs = (v for v in values_in(count or Polynomial()) if isinstance(v, Instruction) and v in loop)
        if count is None or not all(self.runs_before_exit(value.block) for value in inputs):
            raise Unsuitable("its number of iterations is not known when it starts")
        self.count = count
        counters = {phi: self._counter(phi) for phi in loop.header.phis if has_evolution(phi)}
        self.counters = {phi: parts for phi, parts in counters.items() if parts}  # The start and the step.

    def _check_shape(self) -> None:
        check_permission(self.loop)
        if self.function.module.layout.index_type(PTR) != I64 or self.function.taken_blocks:
            raise Unsuitable("its addresses are not plain 64-bit ones")
        if len(self.instructions) > MAX_INSTRUCTIONS:
            raise Unsuitable("its body is too large")
        if len(exits_of(self.loop)) != 1:
            raise Unsuitable("it can end early")
        loops = (loop for loop in self.forest.loops if loop in self.loop)
        if not self.forest.is_reducible or any(len(o.latches) != 1 or len(o.entering) != 1 for o in loops):
            raise Unsuitable("a loop in it has several entries or back edges")
        ends = (*self.loop.latches, *(block for block, _ in self.loop.exit_edges))
        if any(not isinstance(block.terminator, Branch) for block in ends):
            raise Unsuitable("it ends at a switch")
        if any(isinstance(each, Load) and is_errno(each.pointer) for each in self.instructions):
            raise Unsuitable("it reads errno")
        inner_stores = (
            s
            for s in self.instructions
            if s.opcode == "store" and self.forest.innermost(s.block) is not self.loop
        )
        if any(inner_stores) and any(
            isinstance(i, Call) and i.intrinsic.startswith("mem") for i in self.instructions
        ):
            raise Unsuitable("it moves a block of memory that its inner loops may also write")
        for instruction in (*self.instructions, self.loop.entering[0].terminator):
            if not _can_be_copied(instruction) or instruction.flags & {"atomic", "volatile"}:
                raise Unsuitable.at(instruction, "must not be passed by later iterations")

    def count_of(self, loop: Loop) -> Polynomial | None:
        """How often an inner loop jumps back, unless it fails."""
        exits = [self.evolution.exit_count(loop, block) for block, _ in exits_of(loop)]
        counts = [found.count for found in exits if found and found.exact]
        return extremum("min", counts) if exits and len(counts) == len(exits) else None

    def always_runs(self, block: Block) -> bool:
        return self.forest.innermost(block) is self.loop and self.dominators.dominates(block, self.latch)

    def runs_before_exit(self, block: Block) -> bool:
        return self.always_runs(block) and self.dominators.dominates(block, self.exiting)

    def _fixed_values(self) -> dict[Value, Instruction]:
        fixed: dict[Value, Instruction] = {}
        known: dict[Hashable, Instruction] = {}
        for instruction in sorted(self.instructions, key=lambda each: not self.always_runs(each.block)):
            if any(operand in self.loop and operand not in fixed for operand in instruction.operands):
                continue
            key = operation_key(instruction, (fixed.get(each, each) for each in instruction.operands))
            if key in known or is_speculatable(instruction) or self._can_be_loaded_first(instruction):
                fixed[instruction] = known.setdefault(key, instruction)
        return fixed

    def _can_be_loaded_first(self, load: Instruction) -> bool:
        if not isinstance(load, Load) or not self.always_runs(load.block):
            return False
        position = self.instructions.index
        obstacles = [block.terminator for block, _ in self.failures]
        obstacles += [writer for writer in self.writers if may_change(writer, load)]
        return all(position(load) < position(obstacle) for obstacle in obstacles)

    def polynomial(self, value: Value) -> Polynomial:
        """The evolution of `value`, in which equal fixed values have one name."""
        found = self.evolution.modular(value)
        names: dict[Atom, Polynomial] = {
            leaf: Polynomial.of(self.evolution.unknown(self.fixed[leaf.value]))
            for leaf in found.leaves
            if isinstance(leaf, Unknown) and leaf.value in self.fixed
        }
        return found.substitute(names)

    def _counter(self, phi: Phi) -> tuple[Polynomial, Polynomial] | None:
        return self.evolution.recurrence(self.polynomial(phi), self.loop)

    def strided(self, pointer: Value) -> StridedAddress | None:
        """How `pointer` follows this loop's counter. Its start and stride may have any other variables."""
        exact = self.polynomial(pointer)
        wraps = tuple(
            atom
            for atom in exact.atoms
            if isinstance(atom, Wrap) and (parts := atom.operand.split(self.iteration)) and parts[1].constant
        )
        parts = exact.map_atoms(lambda a: a.operands[0] if a in wraps else a).split(self.iteration)
        return StridedAddress(exact, *parts, wraps) if parts and pointer_base(exact) else None

    def stream(self, pointer: Value) -> StridedAddress | None:
        """Like `strided`, but only if the start and the stride are known before the loop."""
        found = self.strided(pointer)
        varies = found and any(self.evolution.varies_in(p, self.loop) for p in (found.start, found.stride))
        return None if varies else found


def _can_be_copied(instruction: Instruction) -> bool:
    if instruction.is_terminator:
        return instruction.opcode in ("br", "switch")
    if is_constant_query(instruction):
        return True
    if isinstance(instruction, Call) and {"noduplicate", "convergent"} & set(call_attributes(instruction)):
        return False
    return instruction.opcode != "alloca" and always_continues(instruction)

"""Values that move by a constant step, and the bounds within which they do.

Iterations are numbered from the *origin*: the last of those that run before any vector code. It is known
to have completed, so whatever it computes can be used without speculation, and the polynomials here are
over its values. That lets them say more than scalar evolution can:

- A load from a fixed address is a constant, such as `v->size`. (`dependences` sees to it that it stays so.)
- A narrow or unsigned counter is linear until it wraps, and `i < 0 ? i + n : i` is `i` while `i >= 0`.
- A branch on counters that is marked as very unlikely, like Python's for a negative index, is not taken
  until its condition changes.

Each such "until" is a bound. So is each exit that compares linear values. Vector code stops short of the
first bound that fails, and leaves the rest to the original loop.
"""

from dataclasses import dataclass

from polyscop.analysis.loops import Loop
from polyscop.analysis.scev import Atom, Polynomial, ScalarEvolution, Wrap, modular, pointer_base, wrap
from polyscop.analysis.scev.atoms import as_integer
from polyscop.analysis.scev.evolution import MAX_KEY_LENGTH
from polyscop.analysis.scev.rules import Readings, apply_rule, inputs, readings, wrapped, wrapped_pointer
from polyscop.ir import (
    PTR,
    Block,
    Branch,
    Compare,
    ConstantInt,
    Instruction,
    IntType,
    Load,
    Phi,
    PointerType,
    Select,
    Value,
    inverse_predicate,
)
from polyscop.ir.effects import has_side_effects, is_speculatable, may_read
from polyscop.passes.exits.shape import requirements

ADDRESS_BITS = 64
_OVERWHELMING_ODDS = 100
_SIGN_TESTS = {("slt", 0): False, ("sle", -1): False, ("sge", 0): True, ("sgt", -1): True}


@dataclass(frozen=True, slots=True)
class LinearValue:
    """The value `start + step * k` in iteration k. As a bound, it holds while it is not negative."""

    start: Polynomial
    step: int


Bounds = tuple[LinearValue, ...]


class Recurrences:
    def __init__(self, loop: Loop) -> None:
        # The origin gives the starting values. Tracing them would lead through all earlier vector code.
        self.loop, self.evolution = loop, ScalarEvolution(loop.header.function, within=loop)
        self._iteration = self.evolution.iteration(loop)
        dominates = self.evolution.dominators.dominates
        self.every_iteration = {b for b in loop.blocks if all(dominates(b, latch) for latch in loop.latches)}
        self.counters: dict[Phi, int] = {}  # With their steps.
        self.invariants: dict[Instruction, Instruction] = {}  # Each with the first one that equals it.
        self._fixed_loads: dict[tuple[object, ...], Instruction] = {}
        self._readings: dict[Value, Readings] = {}
        self._conditions: dict[Value, Bounds] = {}  # Under which the readings are right.
        self.guesses: Bounds = ()  # Within which no unlikely branch is taken.
        self.successors: dict[Block, list[Block]] = {}  # For the blocks that can run then, in order.
        reached = {loop.header}
        for block in loop.blocks:
            if block in reached:
                for instruction in block:
                    self._visit(instruction)
                self.successors[block] = self._likely_successors(block)
                reached.update(self.successors[block])

    def incoming(self, phi: Phi) -> list[tuple[Block, Value]]:
        """What a PHI gets over the edges within the loop that can be taken."""
        return [
            (block, value) for block, value in phi.incoming if phi.block in self.successors.get(block, ())
        ]

    def is_invariant(self, value: Value) -> bool:
        return value not in self.loop or value in self.invariants

    def address(self, pointer: Value) -> tuple[LinearValue, Bounds] | None:
        if pointer.type != PTR or self.evolution.bits(pointer) != ADDRESS_BITS:
            return None
        found = self._linear(modular(self._read(pointer).signed, ADDRESS_BITS))
        return found and (found[0], found[1] + self._conditions.get(pointer, ()))

    def exit_tests(self, block: Block) -> tuple[list[tuple[Value, bool]], Bounds]:
        """The conditions for staying in the loop at the end of `block`.

        They are tests on data, each with the result that it needs, and bounds on the counters.
        """
        branch = block.terminator
        assert isinstance(branch, Branch) and branch.condition is not None
        stays = branch.targets[0] in self.loop
        always = block in self.every_iteration
        # A test that only some iterations make may fail all the time in the others, as in `a[i] && i > 9`,
        # and would then be a useless bound. One that guards code of its own is taken for a bounds check.
        may_bound = always or len(branch.targets[not stays].predecessors) == 1
        tests: list[tuple[Value, bool]] = []
        bounds: Bounds = ()
        for test, result in requirements(branch.condition, stays):
            if self.is_invariant(test):
                tests += [] if always else [(test, result)]
            elif may_bound and (found := self._while(test, result, always)) is not None:
                bounds += found
            else:
                tests.append((test, result))
        return tests, bounds

    def _likely_successors(self, block: Block) -> list[Block]:
        branch = block.terminator
        profile = block.function.module.node(branch.metadata.get("prof")).elements
        weights = [int(element.split()[1]) % (1 << 32) for element in profile if element.startswith("i32 ")]
        is_inner = all(target in self.loop for target in block.successors)
        if isinstance(branch, Branch) and branch.condition and is_inner and len(weights) == 2:
            result = weights[0] > weights[1]
            bounds = self._while(branch.condition, result, held_at_origin=False)
            if bounds is not None and max(weights) >= _OVERWHELMING_ODDS * max(1, min(weights)):
                self.guesses += bounds
                return [branch.targets[not result]]
        return block.successors

    def _visit(self, instruction: Instruction) -> None:
        if instruction.block is not self.loop.header or not isinstance(instruction, Phi):
            self._note_invariance(instruction)
        if not isinstance(instruction.type, IntType | PointerType):
            return
        sources = list(inputs(instruction))
        if isinstance(instruction, Phi) and instruction.block is self.loop.header:
            found = self._counter(instruction)
        elif isinstance(instruction, Phi):
            sources = self._choices(instruction)
            found = self._read(sources[0]) if len(sources) == 1 else None
        elif self.invariants.get(instruction, instruction) is not instruction:
            found = self._read(self.invariants[instruction])
        elif isinstance(instruction, Select) and (found := self._by_sign(instruction)):
            sources = []
        elif sources:
            found = apply_rule(instruction, [self._read(v) for v in sources], self.evolution.layout)
        else:
            found = None
        if found and max(len(reading.key) for reading in found) <= MAX_KEY_LENGTH:
            self._readings[instruction] = found
            self._add_conditions(instruction, *(self._conditions.get(source, ()) for source in sources))

    def _add_conditions(self, value: Value, *groups: Bounds) -> None:
        known = self._conditions.get(value, ())
        self._conditions[value] = tuple(dict.fromkeys(sum(groups, known)))

    def _choices(self, phi: Phi) -> list[Value]:
        return list(dict.fromkeys(value for _, value in self.incoming(phi)))

    def _note_invariance(self, instruction: Instruction) -> None:
        operands = self._choices(instruction) if isinstance(instruction, Phi) else instruction.operands
        if not all(map(self.is_invariant, operands)) or has_side_effects(instruction):
            return
        if isinstance(instruction, Phi) and len(operands) > 1:
            return
        always = instruction.block in self.every_iteration
        if isinstance(instruction, Load):
            key = instruction.type, self._read(instruction.pointer).signed
            if always:
                self._fixed_loads.setdefault(key, instruction)
            if key in self._fixed_loads:
                self.invariants[instruction] = self._fixed_loads[key]
        elif not may_read(instruction) and (always or is_speculatable(instruction)):
            self.invariants[instruction] = instruction

    def _read(self, value: Value) -> Readings:
        if isinstance(value, ConstantInt):
            return self.evolution.readings(value)
        if value in self._readings:
            return self._readings[value]
        itself = Polynomial.of(self.evolution.unknown(value))
        return (
            readings(value.type.bits, itself) if isinstance(value.type, IntType) else Readings(itself, itself)
        )

    def _counter(self, phi: Phi) -> Readings | None:
        evolution = self.evolution
        parts = evolution.recurrence(evolution.modular(phi), self.loop)
        if parts is None or parts[1].constant is None:
            return None
        self.counters[phi], bits = parts[1].constant, evolution.bits(phi)
        travel, origin = parts[1] * self._iteration, self._read(phi)
        signed, unsigned = (
            start + travel
            if (exact := evolution.recurrence(own, self.loop)) and exact[1] == parts[1]
            else None
            for start, own in zip(origin, evolution.readings(phi), strict=True)
        )
        if isinstance(phi.type, PointerType):
            return Readings(*[signed or wrapped_pointer(origin.signed + travel, bits)] * 2)
        return (
            readings(bits, signed, unsigned) if signed or unsigned else wrapped(bits, origin.signed + travel)
        )

    def _by_sign(self, select: Select) -> Readings | None:
        """The readings of a `select` on a counter's sign, under the bound that it is not negative."""
        test = select.condition
        if (
            not isinstance(test, Compare)
            or not isinstance(test.right, ConstantInt)
            or self.is_invariant(test)
        ):
            return None
        result = _SIGN_TESTS.get((test.predicate, test.right.value))
        if result is None or (bounds := self._while(test, result, held_at_origin=False)) is None:
            return None
        chosen = select.if_true if result else select.if_false
        self._add_conditions(select, bounds, self._conditions.get(chosen, ()))
        return self._read(chosen)

    def _linear(self, polynomial: Polynomial) -> tuple[LinearValue, Bounds] | None:
        """`polynomial` as a linear value, with the bounds within which nothing in it wraps.

        None if its step is not constant.
        """
        bounds: list[LinearValue] = []

        def unwrapped(atom: Atom) -> Polynomial | Atom:
            found = isinstance(atom, Wrap) and self._linear(atom.operand)
            if not isinstance(atom, Wrap) or not found or not found[0].step:
                return atom
            start, step = wrap(found[0].start, atom.bits, atom.signed), found[0].step
            room = -start + atom.interval[1] if step > 0 else start - atom.interval[0]
            bounds.extend([*found[1], LinearValue(room, -abs(step))])
            return start + Polynomial.of(step) * self._iteration

        parts = polynomial.map_atoms(unwrapped).split(self._iteration)
        if parts is None or parts[1].constant is None:
            return None
        values = (getattr(leaf, "value", None) for leaf in parts[0].leaves)
        if not all(value in self.counters or (value and self.is_invariant(value)) for value in values):
            return None
        return LinearValue(parts[0], parts[1].constant), tuple(bounds)

    def _while(self, test: Value, result: bool, held_at_origin: bool) -> Bounds | None:
        """Bounds within which a comparison of linear values has that result."""
        if not isinstance(test, Compare) or not isinstance(test.left.type, IntType | PointerType):
            return None
        predicate = test.predicate if result else inverse_predicate(test.predicate)
        low, high = (self._read(side)[predicate[0] == "u"] for side in test.operands)
        if predicate[0] != "n" and predicate[1] == "g":
            low, high = high, low
        gap, bits = as_integer(high) - as_integer(low), self.evolution.bits(test.left)
        found = self._linear(modular(gap, bits) if predicate == "ne" else gap)
        if found is None or predicate == "eq" or (predicate == "ne" and not found[0].step):
            return None
        start, step = found[0].start, found[0].step
        if predicate == "ne":
            start, step = wrap(start if step < 0 else -start, bits, signed=False), -abs(step)
        elif pointer_base(low) != pointer_base(high):  # A program's addresses lie in one half of the space.
            start = wrap(start, bits, signed=True)
        start -= predicate[-1] == "t" or predicate == "ne"
        if held_at_origin:  # Then `start` is not negative, which lets it be computed without extra bits.
            start = wrap(start, bits, signed=False)
        conditions = (self._conditions.get(side, ()) for side in test.operands)
        return sum(conditions, (*found[1], LinearValue(start, step)))

"""The control flow around vector rounds.

    before:  if (count is small) goto resume;
    round:   ...; if (a test fails) goto resume; ...; first += the round's iterations; goto round or resume;
    resume:  the original loop, from iteration `first` on

A round changes nothing until it has passed its tests. The original loop always takes the exit, so the code
after it stays as it is.
"""

from collections.abc import Callable

from polyscop.analysis.scev import Address, Atom, Expander, Polynomial, Unknown, pointer_base
from polyscop.ir import (
    FAST_MATH_FLAGS,
    I64,
    Alloca,
    Block,
    Builder,
    Instruction,
    IntType,
    Type,
    Value,
    constant,
)
from polyscop.ir.edit import remove_unreachable_blocks
from polyscop.passes.exits.copies import add_hints
from polyscop.passes.lockstep.counted import CountedLoop
from polyscop.passes.merging import allow_poison
from polyscop.passes.promotion import promote

_MOST_ITERATIONS = 1 << 62


class RoundFrame:
    """Emits what comes before the rounds, which start if the loop has `least` iterations."""

    def __init__(self, counted: CountedLoop, least: int) -> None:
        self.counted, self.header = counted, counted.loop.header
        [self._preheader] = counted.loop.entering
        self.build = build = Builder(counted.function.add_block("lockstep"))
        build.debug_location = self.header.terminator.metadata.get("dbg")
        self._start, self.resume = build.block, self.new_block("resume")
        self.fallback = self.resume  # Where a failed test leads.
        self._slots: list[Alloca] = []
        self._fixed: dict[Value, Value] = {}
        self.first = self.slot(constant(I64, 0))  # The next iteration.
        self.state = {phi: self.slot(phi.value_from(self._preheader)) for phi in self.header.phis}
        self._compute_fixed(counted.runs_before_exit)
        count = self.expand(counted.count)
        self.count = build.intrinsic("umin", I64, count, constant(I64, _MOST_ITERATIONS))
        self.give_up_if(build.compare("slt", self.count, least))
        self._compute_fixed(lambda _: True)

    def _compute_fixed(self, is_ready: Callable[[Block], bool]) -> None:
        for value in dict.fromkeys(self.counted.fixed.values()):
            if value not in self._fixed and is_ready(value.block):
                self._fixed[value] = self.build.insert(self.bare_copy(value, self.fixed))

    @staticmethod
    def bare_copy(instruction: Instruction, operands: Callable[[Value], Value]) -> Instruction:
        """A copy without the flags and metadata that hold only where the original stands."""
        copy = instruction.clone(operands)
        copy.flags = copy.flags.intersection(FAST_MATH_FLAGS)
        allow_poison(copy)
        copy.metadata = {key: node for key, node in copy.metadata.items() if key in ("dbg", "tbaa")}
        return copy

    def fixed(self, value: Value) -> Value:
        """The name before the loop of a value that does not change in it."""
        return self._fixed[self.counted.fixed[value]] if value in self.counted.fixed else value

    def expand(
        self,
        polynomial: Polynomial,
        iteration: Value | None = None,
        type: Type = I64,
        inner: Callable[[Atom], Value | None] = lambda _: None,
    ) -> Value:
        """Emit a pointer, or an integer of `type`. `inner` gives the variables that change in the loop."""

        def leaf(atom: Atom) -> Value:
            if atom == self.counted.iteration:
                assert iteration is not None
                return iteration
            if value := inner(atom):
                return value
            assert isinstance(atom, Unknown | Address)
            return self.fixed(atom.value)

        expander = Expander(self.build, leaf)
        if pointer_base(polynomial):
            return expander.pointer(polynomial)
        return expander.integer(polynomial, type if isinstance(type, IntType) else I64)

    def new_block(self, name: str) -> Block:
        return self.counted.function.add_block(f"lockstep.{name}")

    def enter(self, name: str) -> Block:
        """Go on in a new block, which a later branch may lead back to."""
        block = self.new_block(name)
        self.build.jump(block)
        self.build.move_to_end(block)
        return block

    def leave_if(self, condition: Value, target: Block) -> Instruction:
        following = self.new_block("next")
        branch = self.build.branch(condition, target, following)
        self.build.move_to_end(following)
        return branch

    def give_up_if(self, condition: Value) -> None:
        self.leave_if(condition, self.fallback)

    def repeat_if(self, condition: Value, header: Block) -> None:
        add_hints(self.leave_if(condition, header))

    def slot(self, value: Value) -> Alloca:
        """A new variable, which is set to `value` here."""
        self._slots.append(self.build.alloca(value.type))
        self.build.store(value, self._slots[-1])
        return self._slots[-1]

    def get(self, slot: Alloca) -> Value:
        return self.build.load(slot.allocated_type, slot)

    def remaining(self) -> Value:
        return self.build.binary("sub", self.count, self.get(self.first))

    def finish(self) -> None:
        """Lead from the current block to the original loop, and from before that loop to the new code."""
        self.build.jump(self.resume)
        self.build.move_to_end(self.resume)
        for phi, slot in self.state.items():
            phi.remove_incoming(self._preheader)
            phi.add_incoming(self.resume, self.get(slot))
        self.build.jump(self.header)
        self._preheader.terminator.replace_operand(self.header, self._start)
        remove_unreachable_blocks(self.counted.function)
        promote(self.counted.function, self._slots)

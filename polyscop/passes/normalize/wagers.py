"""A result that the model takes for granted, and that new loops have to secure. See `skips`."""

from dataclasses import dataclass
from typing import cast

from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev import scalar_evolution
from polyscop.ir import FALSE, TRUE, Block, Branch, Instruction, Load, Phi, Value


@dataclass(frozen=True, slots=True)
class Wager:
    """A branch that a pilot has shown always to have one result, unless the nest changes what it tests."""

    header: Block  # Of the nest.
    branch: Branch
    expected: bool

    def tested(self) -> list[Load]:
        """The loads in the nest that the condition is computed from."""
        nest = self._nest
        seen: dict[Value, None] = {}
        pending = [self.branch.operands[0]]
        while pending:
            if (value := pending.pop()) not in seen and isinstance(value, Instruction) and value in nest:
                seen[value] = None
                pending += [] if isinstance(value, Load | Phi) else value.operands
        return [value for value in seen if isinstance(value, Load)]

    def take_as_won(self) -> None:
        """Edit a copy for the model: the branch is decided, and a tested element is read only once."""
        function = self.header.function
        evolution, tree = scalar_evolution(function), dominators(function)
        first = {(evolution.signed(load.pointer), load.type): load for load in self.tested()}
        loads = (i for block in self._nest.blocks for i in block if isinstance(i, Load))
        repeats = {load: first.get((evolution.signed(load.pointer), load.type), load) for load in loads}
        for load, earlier in repeats.items():
            if earlier is not load and tree.is_available(earlier, load):
                load.replace_all_uses_with(earlier)
        self.branch.set_operand(0, TRUE if self.expected else FALSE)

    @property
    def _nest(self) -> Loop:
        return cast(Loop, loop_forest(self.header.function).headed_by(self.header))

"""Exit tests of loops whose step is fixed but not constant.

    for (i = start; i < n; i += step)       start + step*k < n    ->    k < (n - start + step - 1) / step

The quotient is a parameter, so the new test is affine. It equals the old one if the step moves the
variable towards its bound and nothing wraps. Those are premises, which the model turns into assumptions.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from polyscop.analysis.loops import Loop
from polyscop.analysis.scev import Polynomial, Wrap
from polyscop.analysis.scev.atoms import fits, type_range
from polyscop.analysis.scev.operations import IntegerOperation
from polyscop.analysis.scev.polynomial import Interval
from polyscop.ir import Block
from polyscop.scop.detect.conditions import Condition, Formula, IntegerComparison, negation
from polyscop.scop.detect.values import RegionValues
from polyscop.scop.source_names import expression, loop_name

COUNT_BITS = 64


@dataclass(frozen=True, slots=True)
class Premise:
    """A condition that the model needs to hold whenever `block` runs."""

    block: Block
    kind: str  # Of the assumption.
    description: str
    condition: Condition


class CountedExit:
    """The branch at the end of `block`, which may leave `loop`, with trip counts for variable steps."""

    def __init__(self, values: RegionValues, loop: Loop, block: Block, stays: Condition) -> None:
        self.values, self.loop, self.block = values, loop, block
        self.premises: list[Premise] = []
        always_runs = all(values.evolution.dominators.dominates(block, latch) for latch in loop.latches)
        self.stays = self._rewritten(stays, keeps_going=True, is_decisive=always_runs)

    def _rewritten(self, condition: Condition, keeps_going: bool, is_decisive: bool) -> Condition:
        """`condition` with each comparison that has a variable step replaced by one with a trip count.

        `keeps_going` is the outcome of `condition` that favours another iteration.

        If `is_decisive`, the other outcome is sure to end the loop.
        """
        if isinstance(condition, IntegerComparison):
            return self._counted(condition, keeps_going, is_decisive) or condition
        is_decisive &= condition.connective != ("or" if keeps_going else "and")
        keeps_going ^= condition.connective == "not"
        return Formula(
            condition.connective, tuple(self._rewritten(p, keeps_going, is_decisive) for p in condition.parts)
        )

    def _counted(self, test: IntegerComparison, rises: bool, is_decisive: bool) -> Condition | None:
        counter, wrap = self.values.evolution.iteration(self.loop), test.left.atom
        moving = wrap.operand if isinstance(wrap, Wrap) else test.left
        parts = moving.split(counter)
        if test.relation == "eq" or parts is None or parts[1].constant is not None:
            return None
        if not all(map(self.values.is_fixed, (*parts, test.right))):
            return None
        if isinstance(wrap, Wrap) and not is_decisive:  # The variable might go on past its bound, and wrap.
            return None
        (start, step), name = parts, loop_name(self.loop)
        room = test.right - start - int(test.relation == "lt")  # The test says step*k <= room.
        if not rises:
            step, room = -step, -room - 1
        text = f"the step of {name}, {expression(self.block.function, step)}, is positive"
        self.premises.append(
            Premise(self.block, "bounded", text, IntegerComparison("lt", Polynomial(), step))
        )
        for operand in (step, room + step):
            self._require_within(operand, type_range(COUNT_BITS, signed=True), f"the range of {name}")
        count = Polynomial.of(IntegerOperation("sdiv", (room + step, step), COUNT_BITS))
        if isinstance(wrap, Wrap):
            for end in (start, start + parts[1] * count):
                self._require_within(end, wrap.interval, name)
        within = replace(test, relation="lt", left=Polynomial.of(counter), right=count)
        return within if rises else negation(within)

    def _require_within(self, value: Polynomial, interval: Interval, name: str) -> None:
        if not fits(value, interval):
            low, high = map(Polynomial.of, interval)
            both = Formula("and", (IntegerComparison("le", low, value), IntegerComparison("le", value, high)))
            self.premises.append(Premise(self.block, "no-wrap", f"{name} does not wrap around", both))

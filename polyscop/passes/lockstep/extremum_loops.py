"""Vectorize an innermost loop that keeps minima, maxima and their positions.

Each lane runs the source's own test on its share of the iterations, and also notes when it last took a
candidate. After the rounds the best lane wins, and among equal ones, which +0 and -0 are, the note decides.
That is the source's result, bit for bit.

A test such as `v > best` passes over NaNs in any order. One such as `!(v <= best)` takes them, and then
forgets all that came before. So a round that meets a NaN there is left to the original loop, as is one
in which `fmin` or `fmax` meets a NaN or a -0.
"""

from dataclasses import dataclass, replace
from functools import reduce

from polyscop.ir import (
    I1,
    I32,
    I64,
    PTR,
    TRUE,
    Alloca,
    Cast,
    FloatType,
    Instruction,
    IntType,
    Load,
    Phi,
    Value,
    constant,
    zero,
)
from polyscop.ir.effects import has_side_effects, is_marker
from polyscop.native import Target
from polyscop.passes.exits.copies import NOT_UNROLLED, add_hints
from polyscop.passes.exits.shape import Unsuitable
from polyscop.passes.lockstep.body import VectorBody
from polyscop.passes.lockstep.cost import gains, round_shape
from polyscop.passes.lockstep.counted import CountedLoop
from polyscop.passes.lockstep.extrema import RunningExtremum, choices, find_extrema
from polyscop.passes.lockstep.frame import RoundFrame
from polyscop.passes.lockstep.lanes import Lanes, Round, RoundShape
from polyscop.passes.lockstep.masking import MaskedRun
from polyscop.passes.lockstep.overlap import Overlaps
from polyscop.passes.widening import Widener

_NANS, _NEGATIVE_ZERO = 3, 32  # As `llvm.is.fpclass` numbers them.
_MOST = (1 << 31) - 1  # What a note can hold. The original loop does the rest.


@dataclass(frozen=True, slots=True)
class ExtremumPlan:
    overlaps: Overlaps
    shape: RoundShape
    extrema: list[RunningExtremum]

    def describe(self) -> str:
        names = (
            ("maximum" if each.is_maximum else "minimum") + " with its position" * each.has_position
            for each in self.extrema
        )
        return f"its {' and '.join(dict.fromkeys(names))} found in {self.shape}, with ties settled as written"


def plan_extrema(counted: CountedLoop, target: Target) -> ExtremumPlan | None:
    """None unless the loop keeps extrema which LLVM leaves scalar, and carries nothing else."""
    extrema = find_extrema(counted)
    if sum(len(each.phis) for each in extrema) + len(counted.counters) != len(counted.loop.header.phis):
        return None
    if all(isinstance(each.best.type, IntType) and not each.has_position for each in extrema):
        return None
    if (
        counted.failures
        or 0 < (counted.count.constant or 0) < _least(extrema)
        or any(each.best.type == PTR for each in extrema)
    ):
        return None
    results = [phi.value_from(counted.latch) for each in extrema for phi in each.phis]
    results += [
        i for i in counted.instructions if has_side_effects(i) and not (i.is_terminator or is_marker(i))
    ]
    body = VectorBody(
        counted, counted.loop.blocks, results, [e.best for e in extrema if isinstance(e.best, Load)]
    )
    shape = round_shape(body, target)
    notes = sum(len(each.phis) + 1 + isinstance(each.best, Load) for each in extrema)
    shape = replace(shape, vectors=4 if 8 * notes <= target.vector_registers and not counted.writers else 2)
    plan = ExtremumPlan(Overlaps(body, shape.width), shape, extrema)
    if not gains(body, shape):
        raise Unsuitable("vectors are not expected to be faster")
    return plan


def _least(extrema: list[RunningExtremum]) -> int:
    """The iterations below which comparing the lanes takes longer than the scalar loop."""
    return 32 if any(each.has_position for each in extrema) else 80


def vectorize_extrema(plan: ExtremumPlan) -> None:
    frame = RoundFrame(plan.overlaps.counted, _least(plan.extrema))
    build = frame.build
    frame.count = build.intrinsic("smin", I64, frame.count, constant(I64, _MOST))
    contests = [Contest(frame, plan.shape, extremum) for extremum in plan.extrema]
    for contest in contests:
        contest.start()
    frame.fallback = frame.new_block("settle")
    for shape in (plan.shape, replace(plan.shape, vectors=1)):
        start, done = frame.enter("round"), frame.new_block("rounds.done")
        frame.leave_if(build.compare("slt", frame.remaining(), shape.width), done)
        _round(plan, Round(frame, shape), contests)
        add_hints(build.jump(start), NOT_UNROLLED)
        build.move_to_end(done)
    build.jump(frame.fallback)
    build.move_to_end(frame.fallback)
    for contest in contests:
        contest.settle()
    for phi, (first, step) in frame.counted.counters.items():
        value = frame.expand(first + step * frame.counted.iteration, frame.get(frame.first), phi.type)
        build.store(value, frame.state[phi])
    frame.finish()


def _round(plan: ExtremumPlan, round: Round, contests: list["Contest"]) -> None:
    round.define_counters()
    for contest in contests:
        contest.define(round)
    run = MaskedRun(round, plan.overlaps)
    run.emit(plan.overlaps.counted.loop, round.mask)
    for contest in contests:
        contest.refuse_odd_candidates(round)
    run.memory.write_cells()
    for contest in contests:
        contest.advance(round, run)
    round.build.store(round.build.binary("add", round.last, 1), round.frame.first)


class Contest:
    """The lanes' copies of the variables of one extremum."""

    def __init__(self, frame: RoundFrame, shape: RoundShape, extremum: RunningExtremum) -> None:
        self.frame, self.build, self.shape, self.extremum = frame, frame.build, shape, extremum
        self._slots: dict[Value, list[Alloca]] = {}
        self._notes: list[Alloca] = []  # The first iteration of the vector in which each lane last improved.

    def start(self) -> None:
        frame, best = self.frame, self.extremum.best
        initial: dict[Value, Value] = {phi: frame.get(frame.state[phi]) for phi in self.extremum.phis}
        initial[best] = self._at_start(best)
        if isinstance(best.type, FloatType):
            frame.give_up_if(self._is_odd(initial[best]))
        self._slots = {variable: self._spread(self.build.freeze(v)) for variable, v in initial.items()}
        self._notes = self._spread(constant(I32, -self.shape.lanes))

    def _at_start(self, value: Value) -> Value:
        frame = self.frame
        if isinstance(value, Phi) and value in frame.state:
            return frame.get(frame.state[value])
        if (
            not isinstance(value, Instruction)
            or value not in frame.counted.loop
            or value in frame.counted.fixed
        ):
            return frame.fixed(value)
        return self.build.insert(frame.bare_copy(value, self._at_start))

    def _spread(self, value: Value) -> list[Alloca]:
        vector = self.build.splat(value, self.shape.lanes)
        return [self.frame.slot(vector) for _ in range(self.shape.vectors)]

    def define(self, round: Round) -> None:
        for variable, slots in self._slots.items():
            round.define(variable, round.get(slots[: round.shape.vectors]))

    def _is_odd(self, value: Value) -> Value:
        """Whether it is a NaN, or for `fmin` and `fmax`, which leave open which zero they return, a -0."""
        classes = constant(I32, _NANS | _NEGATIVE_ZERO * bool(self.extremum.calls))
        return self.build.intrinsic(
            "is.fpclass", value.type.with_scalar(I1), self.build.freeze(value), classes
        )

    def refuse_odd_candidates(self, round: Round) -> None:
        own = (self.extremum.best, *self.extremum.calls)
        candidates = [a for call in self.extremum.calls for a in call.arguments if a not in own]
        if self.extremum.takes_nans:
            candidates.append(self.extremum.candidate)
        for candidate in candidates:
            round.give_up_if(round.mask, list(map(self._is_odd, round.of(candidate))))

    def advance(self, round: Round, run: MaskedRun) -> None:
        extremum, count, latch = self.extremum, round.shape.vectors, self.frame.counted.latch
        took = round.nowhere if extremum.calls else self._improved(round, run)
        for phi in extremum.phis:
            round.set(self._slots[phi][:count], round.of(phi.value_from(latch)))
        if extremum.replacement:
            lanes = round.select(took, round.of(extremum.replacement), round.of(extremum.best))
            round.set(self._slots[extremum.best][:count], lanes)
        now = [self.build.splat(self.build.resize(start, I32), self.shape.lanes) for start in round.starts]
        round.set(self._notes[:count], round.select(took, now, round.get(self._notes[:count])))

    def _improved(self, round: Round, run: MaskedRun) -> Lanes:
        """The lanes that have taken their candidate: those whose choices did not pass the old value on."""
        counted, phi = self.frame.counted, self.extremum.phis[0]
        took: dict[Value, Lanes] = {phi: round.nowhere}
        for choice in (each for each in choices(counted, [phi]) if each in run.body.needed):
            arms = [took.get(operand, round.everywhere) for operand in choice.operands]
            if isinstance(choice, Phi):
                took[choice] = run.join(choice, arms)
            else:
                took[choice] = round.select(round.of(choice.operands[0]), *arms[1:])
        return took[phi.value_from(counted.latch)]

    def settle(self) -> None:
        """Give the original loop the variables of the lane that wins."""
        build, extremum, lanes = self.build, self.extremum, self.shape.lanes
        numbers = Widener(build, lanes).linear(zero(I32), 1)
        times = [build.binary("add", self.frame.get(note), numbers) for note in self._notes]
        values = [self._as_compared(self.frame.get(slot)) for slot in self._slots[extremum.best]]
        kind = "f" if isinstance(extremum.best.type, FloatType) else extremum.predicate[0]
        best = self._reduce(values, kind + ("max" if extremum.is_maximum else "min"))
        order, never = ("smin", _MOST) if extremum.prefers_first else ("smax", -_MOST)
        ties = [build.compare("oeq" if kind == "f" else "eq", vector, best) for vector in values]
        tied = [build.select(tie, t, constant(t.type, never)) for tie, t in zip(ties, times, strict=True)]
        time = self._reduce(tied, order)
        winners = [build.compare("eq", vector, time) for vector in tied]
        for phi in extremum.phis:
            build.store(
                self._pick(winners, list(map(self.frame.get, self._slots[phi]))), self.frame.state[phi]
            )

    def _as_compared(self, vector: Value) -> Value:
        compared = self.extremum.compared
        if isinstance(compared, Cast) and compared.opcode in ("sext", "zext"):
            return self.build.cast(compared.opcode, vector, vector.type.with_scalar(compared.type))
        return vector

    def _reduce(self, vectors: Lanes, operation: str) -> Value:
        """The least or greatest of all lanes, none of which is a NaN, in every lane."""
        build, lanes = self.build, self.shape.lanes
        predicate = operation[0].replace("f", "o") + ("gt" if operation.endswith("max") else "lt")

        def better(one: Value, other: Value) -> Value:
            return build.select(build.compare(predicate, one, other), one, other)

        vector = reduce(better, vectors)
        for bit in reversed(range(lanes.bit_length() - 1)):
            vector = better(vector, build.shuffle(vector, [lane ^ (1 << bit) for lane in range(lanes)]))
        return vector

    def _pick(self, winners: Lanes, vectors: Lanes) -> Value:
        """The value in a lane that has won. If several have, they all still hold the initial one."""
        build, vector, mask = self.build, vectors[0], winners[0]
        for wins, other in zip(winners[1:], vectors[1:], strict=True):
            vector, mask = build.select(wins, other, vector), build.binary("or", wins, mask)
        bits = build.cast("bitcast", mask, IntType(self.shape.lanes))
        return build.extract_element(vector, build.intrinsic("cttz", bits.type, bits, TRUE))

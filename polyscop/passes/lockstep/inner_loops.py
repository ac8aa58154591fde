"""Run the inner loops of several iterations side by side, ahead of the rest of those iterations.

    for (i = 0; i < n; i++) {          for (first = 0; first < n; first += 64) {
        x = a[i];                          x = a[first : first + 64];
        while (x > 1) x = f(x);   =>       while (any(x > 1)) x = f(x) where x > 1;
        total += g(x);                     for (k = 0; k < 64; k++) total += g(x[k]);
    }                                  }

The vector code only fills tables. A scalar copy of the outer loop then replays the iterations in order, with
a look-up in place of each inner loop. So whatever follows those loops may sum, call and scatter as it likes.
If round after round keeps only a few lanes busy, the original loop takes over.
"""

from dataclasses import dataclass
from itertools import takewhile
from typing import cast

from polyscop.analysis.loops import Loop
from polyscop.analysis.scev.evolution import has_evolution
from polyscop.ir import (
    DIVISIONS,
    I64,
    SHIFTS,
    Binary,
    Block,
    Call,
    FloatType,
    Instruction,
    Phi,
    Select,
    Store,
    Value,
    constant,
)
from polyscop.ir.effects import has_side_effects, is_marker, is_speculatable, is_square_root, sets_flag
from polyscop.native import Target
from polyscop.passes.exits.carried import variable_name
from polyscop.passes.exits.shape import Unsuitable
from polyscop.passes.lockstep.body import VectorBody, outlives
from polyscop.passes.lockstep.cost import gains, round_shape
from polyscop.passes.lockstep.counted import CountedLoop, values_in
from polyscop.passes.lockstep.frame import RoundFrame
from polyscop.passes.lockstep.lanes import Round, RoundShape
from polyscop.passes.lockstep.masking import MaskedRun
from polyscop.passes.lockstep.overlap import Overlaps
from polyscop.passes.lockstep.replay import Replay

_PYTHON_RAISE = "polyscop.raise"
_MOST_LOSSES = 12
_UNROLLED = 16  # LLVM unrolls loops up to this length, and can then vectorize the one around them.


@dataclass(frozen=True, slots=True)
class LockstepPlan:
    overlaps: Overlaps
    shape: RoundShape
    loops: list[Loop]  # The children of the outer loop that run in vectors.

    @property
    def least(self) -> int:
        """The iterations for which a round is worth its idle lanes."""
        return max(4, self.shape.width // 4)

    def describe(self) -> str:
        body = self.overlaps.body
        return f"its inner loops run in lockstep{' under masks' * bool(body.divergent)}, in {self.shape}"


def plan_lockstep(counted: CountedLoop, target: Target) -> LockstepPlan | None:
    """None if no inner loop has control that depends on data. Raises `Unsuitable` if one has, in vain."""
    below = (inner for inner in counted.forest.loops if inner.parent in counted.loop)
    following = [inner for inner in below if _follows_data(counted, inner)]
    loops = _leading_loops(counted) if following else []
    if not any(_is_in(inner, loops) for inner in following):
        return None
    blocks = _blocks_before(counted.loop, [block for loop in loops for block in loop.blocks])
    inside = [(i, loop) for loop in loops for block in loop.blocks for i in block]
    results = [i for i, loop in inside if _is_effect(i) or outlives(i, loop)]
    last = max(counted.instructions.index(instruction) for instruction, _ in inside)
    results += [i for i in counted.instructions[:last] if isinstance(i, Store) and i.block in blocks]
    body = VectorBody(counted, blocks, results)
    for phi in counted.loop.header.phis:
        if phi in body.needed and phi not in counted.counters and not _steps_evenly(counted, phi):
            raise Unsuitable(
                f"its inner loops depend on {variable_name(phi)}, which earlier iterations compute"
            )
    _check_failures(body)
    shape = round_shape(body, target)
    plan = LockstepPlan(Overlaps(body, shape.width), shape, loops)
    if not gains(body, shape) or (counted.count.constant or shape.width) < shape.width // 2:
        raise Unsuitable("vectors are not expected to be faster")
    return plan


def _check_failures(body: VectorBody) -> None:
    """Lanes after one that fails run on for a while, and must neither fault nor keep it from failing.

    A Python kernel tests each subscript and divisor itself.
    """
    is_risky = any(load not in body.counted.fixed for load in body.loads) or any(
        i.opcode in DIVISIONS and not is_speculatable(i) for i in body.instructions
    )
    for block, target in body.counted.failures:
        is_python = any(isinstance(i, Call) and i.callee_name == _PYTHON_RAISE for i in target)
        if (is_risky and not is_python) or len(body.inner) > 1 or block not in body.blocks:
            raise Unsuitable.at(block.terminator, "may end the program before later iterations")


def _is_effect(instruction: Instruction) -> bool:
    return isinstance(instruction, Store) or is_square_root(instruction) or sets_flag(instruction)


def _is_in(inner: Loop, loops: list[Loop]) -> bool:
    return any(inner in loop for loop in loops)


def _leading_loops(counted: CountedLoop) -> list[Loop]:
    """The inner loops up to the first that has an effect which a table cannot hold."""

    def fits(instruction: Instruction) -> bool:
        if isinstance(instruction, Store):
            return counted.stream(instruction.pointer) is not None
        is_harmless = instruction.is_terminator or is_marker(instruction) or _is_effect(instruction)
        return is_harmless or not has_side_effects(instruction)

    children = counted.loop.children
    return list(takewhile(lambda loop: all(fits(i) for block in loop.blocks for i in block), children))


def _follows_data(counted: CountedLoop, loop: Loop) -> bool:
    """Whether data decides how long `loop` runs or what it carries on, in a way that LLVM leaves scalar."""
    count = counted.count_of(loop)
    carried = [phi for phi in loop.header.phis if not _is_counter(counted, phi, loop)]
    updates = [phi.value_from(loop.latches[0]) for phi in carried]
    if count is None:
        return not (len(carried) == 1 and _counts_bits(updates[0], carried[0]))
    if counted.iteration in count.leaves or (count.constant is not None and count.constant <= _UNROLLED):
        return False
    is_serial = len(carried) > 1 or any(isinstance(phi.type, FloatType) for phi in carried)
    is_ragged = any(value in counted.loop and value not in counted.fixed for value in values_in(count))
    return is_serial and (is_ragged or any(isinstance(update, Select | Phi) for update in updates))


def _counts_bits(update: Value, phi: Phi) -> bool:
    """Whether `update` is like `x >>= 1` or `x &= x - 1`. LLVM makes one instruction of such a loop."""
    if not isinstance(update, Binary) or phi not in update.operands:
        return False
    return update.opcode in ("and", *SHIFTS) or (
        update.opcode == "udiv" and update.right is constant(phi.type, 2)
    )


def _is_counter(counted: CountedLoop, phi: Phi, loop: Loop) -> bool:
    return has_evolution(phi) and counted.evolution.recurrence(counted.polynomial(phi), loop) is not None


def _blocks_before(loop: Loop, ends: list[Block]) -> set[Block]:
    """The blocks from which an iteration of `loop` can get to one of `ends`, and those."""
    found, pending = set(ends), list(ends)
    while pending:
        if (block := pending.pop()) is not loop.header:
            pending += [source for source in block.predecessors if source not in found]
            found.update(block.predecessors)
    return found


def _steps_evenly(counted: CountedLoop, phi: Phi) -> bool:
    """Whether `phi` is like `x += dx` in floating point, whose values can be listed one by one."""
    update = phi.value_from(counted.latch)
    return (
        isinstance(update, Binary)
        and is_speculatable(update)
        and all(operand is phi or operand not in counted.loop for operand in update.operands)
    )


def run_in_lockstep(plan: LockstepPlan) -> None:
    counted, width = plan.overlaps.counted, plan.shape.width
    frame = RoundFrame(counted, plan.least)
    losses = frame.slot(constant(I64, 0))  # The rounds in a row in which most lanes were idle.
    build, start = frame.build, frame.enter("round")
    size = build.intrinsic("smin", I64, frame.remaining(), constant(I64, width))
    round = Round(frame, plan.shape, size)
    round.define_counters()
    for phi in counted.loop.header.phis:
        if phi in plan.overlaps.body.needed and phi not in counted.counters:
            _list_steps(round, phi)
    run = MaskedRun(round, plan.overlaps)
    Replay(run, plan.loops).emit(size)
    build.store(build.binary("add", round.first, size), frame.first)
    has_lost = build.compare("slt", frame.get(run.balance), 0)
    build.store(build.select(has_lost, build.binary("add", frame.get(losses), 1), constant(I64, 0)), losses)
    frame.give_up_if(build.compare("eq", frame.get(losses), _MOST_LOSSES))
    frame.repeat_if(build.compare("sge", frame.remaining(), plan.least), start)
    frame.finish()


def _list_steps(round: Round, phi: Phi) -> None:
    update = cast(Instruction, phi.value_from(round.frame.counted.latch))
    values = [round.frame.get(round.frame.state[phi])]
    while len(values) < round.shape.width:
        values.append(round.build.insert(update.clone(lambda v: values[-1] if v is phi else v)))
    for number, part in enumerate(round.parts):
        part.define_lanes(phi, values[number * part.lanes : (number + 1) * part.lanes])

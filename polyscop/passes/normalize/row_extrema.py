"""Give each row of a sweep a minimum or maximum of its own, so that rows can run side by side.

    for i:                                       for i:
        for j:                                       row = start
            if (v > best) best = v, at = j    =>     for j: if (v > row) row = v, row_at = j
                                                     if (row > best) best = row, at = row_at

Rows are compared in their order and by the source's test, so ties end as they did. Where a tie replaces the
best value, a row also notes whether it has taken anything. Where a NaN does, as in `best > v ? best : v`, the
next number replaces the NaN in turn. Such a row starts from a NaN, and wins outright if it has met one.
"""

import math
from collections.abc import Iterator

from polyscop.analysis.loops import Loop
from polyscop.ir import (
    DOUBLE,
    FLOAT,
    I32,
    Builder,
    Call,
    Cast,
    ConstantFloat,
    Phi,
    Select,
    Value,
    constant,
    zero,
)
from polyscop.passes.exits.shape import Unsuitable
from polyscop.passes.lockstep.counted import CountedLoop
from polyscop.passes.lockstep.extrema import RunningExtremum, choices, find_extrema
from polyscop.passes.normalize.copying import Outcome
from polyscop.passes.sweeps import sweeps_in

_TOOK, _TOOK_NAN = 1, 3  # What a row notes, as bits.


def shared_extrema(nest: Loop) -> list[tuple[CountedLoop, RunningExtremum]]:
    """The extrema that run on from one row of a sweep to the next, and that nothing else looks at."""
    return [
        (counted, extremum)
        for counted in _counted_sweeps(nest)
        for extremum in find_extrema(counted)
        if extremum.best in extremum.phis
        and all(_is_passed_on(counted.loop, phi) for phi in extremum.phis)
        and _has_one_zero(counted.loop, extremum)
        and (not extremum.takes_nans or _can_hold_nan(counted, extremum))
    ]


def _counted_sweeps(nest: Loop) -> Iterator[CountedLoop]:
    for loop in sweeps_in(nest):
        try:
            yield CountedLoop(loop)
        except Unsuitable:
            continue


def _outer_phi(loop: Loop, phi: Value) -> Value:
    assert isinstance(phi, Phi)
    return phi.value_from(loop.entering[0])


def _is_passed_on(loop: Loop, phi: Phi) -> bool:
    outer, rows = _outer_phi(loop, phi), loop.parent
    assert rows is not None
    return (
        outer in rows.header.phis
        and all(user is phi or user not in rows for user in outer.users)
        and [user for user in phi.users if user not in loop] == [outer]
        and all(
            user in loop
            for block in loop.blocks
            for i in block
            if i not in loop.header.phis
            for user in i.users
        )
    )


def _start(loop: Loop, phi: Value) -> Value:
    assert loop.parent is not None
    return _outer_phi(loop.parent, _outer_phi(loop, phi))


def _has_one_zero(loop: Loop, extremum: RunningExtremum) -> bool:
    """Whether `fmin` and `fmax`, which may return either zero, never meet a -0."""
    start, own = _start(loop, extremum.best), (extremum.best, *extremum.calls)
    candidates = (argument for call in extremum.calls for argument in call.arguments if argument not in own)
    return not extremum.calls or (
        isinstance(start, ConstantFloat)
        and math.copysign(1, start.value) > 0
        and all(isinstance(value, Call) and value.intrinsic == "fabs" for value in candidates)
    )


def _can_hold_nan(counted: CountedLoop, extremum: RunningExtremum) -> bool:
    is_ruled_out = any(instruction.flags & {"fast", "nnan"} for instruction in counted.instructions)
    return extremum.best.type in (FLOAT, DOUBLE) and not is_ruled_out


def split_extrema(nest: Loop) -> Outcome:
    for counted, extremum in shared_extrema(nest):
        _split(counted, extremum)
    return Outcome([nest.header], "each row finds its own extremum, and the rows are compared in order")


def _split(counted: CountedLoop, extremum: RunningExtremum) -> None:
    loop, rows = counted.loop, counted.loop.parent
    assert rows is not None
    build = Builder.before(rows.latches[0].terminator)
    wins = _row_wins(build, counted, extremum)
    for phi in extremum.phis:
        outer, start = _outer_phi(loop, phi), _start(loop, phi)
        assert isinstance(outer, Phi)
        if extremum.calls:
            following: Value = build.intrinsic(extremum.calls[0].intrinsic, phi.type, outer, phi)
        else:
            following = build.select(wins, phi, outer)
        outer.replace_operand(phi, following)
        is_nan = phi is extremum.best and extremum.takes_nans
        phi.set_operand(phi.blocks.index(loop.entering[0]), constant(phi.type, math.nan) if is_nan else start)


def _row_wins(build: Builder, counted: CountedLoop, extremum: RunningExtremum) -> Value:
    sides = [extremum.best, _outer_phi(counted.loop, extremum.best)]
    if isinstance(extremum.compared, Cast):
        sides = [build.cast(extremum.compared.opcode, side, extremum.compared.type) for side in sides]
    is_better = build.compare(extremum.predicate, sides[0], sides[1])
    if extremum.prefers_first and not extremum.takes_nans:
        return is_better
    note = _add_note(counted, extremum)
    has_better = build.binary("and", build.compare("ne", note, 0), is_better)
    return build.binary("or", has_better, build.compare("eq", note, _TOOK_NAN))


def _add_note(counted: CountedLoop, extremum: RunningExtremum) -> Phi:
    """Add a variable to the loop that changes whenever the extremum does, and return its PHI."""
    loop, best = counted.loop, extremum.phis[0]
    note = Builder(loop.header).phi(I32, [(loop.entering[0], zero(I32))], "took")
    copies: dict[Value, Value] = {best: note}
    for choice in list(choices(counted, [best])):
        build = Builder.before(choice)
        if isinstance(choice, Select):
            arms = [copies.get(arm) or _noted(build, note, extremum) for arm in choice.operands[1:]]
            copies[choice] = build.select(choice.condition, arms[0], arms[1])
        else:
            assert isinstance(choice, Phi)
            incoming = [
                (block, copies.get(value) or _noted(Builder.before(block.terminator), note, extremum))
                for block, value in choice.incoming
            ]
            copies[choice] = build.phi(I32, incoming)
    note.add_incoming(counted.latch, copies[best.value_from(counted.latch)])
    return note


def _noted(build: Builder, note: Phi, extremum: RunningExtremum) -> Value:
    bits: Value = constant(I32, _TOOK)
    if extremum.takes_nans:
        is_nan = build.compare("uno", extremum.candidate, extremum.candidate)
        bits = build.select(is_nan, constant(I32, _TOOK_NAN), bits)
    return build.binary("or", note, bits)

"""Bound a sum of small integers by the number of its terms.

    total = 0
    for k in range(n):               afterwards 0 <= total <= 255 * n, so a guard on n
        total += int(pixels[k])      replaces the check that total fits the element below
    int32s[i] = total

Sums wrap, so the reasoning is modulo 2**64. It gives the true value if the whole range fits in 64 bits.
"""

from dataclasses import replace

from polyscop import ir
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.notes import Drift
from polyscop.frontend.python.core.values import Number, limits, overlap
from polyscop.frontend.python.primitives import integers

_MAX_STEPS = 10  # From a PHI to the value that comes back to it.
_MAX_TERM = 1 << 32
_NOTHING = Polynomial.of(0)


def note_drift(code: Emitter, phi: ir.Phi, iterations: Polynomial) -> None:
    """Record the drift of a finished loop's header PHI: how far it can move in `iterations` iterations."""
    step = _drift(code, phi.operands[1], phi, _MAX_STEPS) if phi.type == ir.I64 else None
    # An outer loop adds this drift even if it skips this loop, so no fact from the way here may be used.
    if step and code.prover.guard(code.prover.condition(iterations, [])):
        code.ranges.drifts[phi] = step[0] * iterations, step[1] * iterations


def bounded(code: Emitter, first: Number, last: Number) -> Number:
    """Return `last`, a variable after a loop, with the bounds that its drift and its value `first` imply."""
    if last.value not in code.ranges.drifts or not first.dtype == last.dtype == int:
        return last
    low, high = (first.polynomial + end for end in code.ranges.drifts[last.value])
    if not (integers.fits(code, low, last.dtype) and integers.fits(code, high, last.dtype)):
        return last
    symbol = code.prover.symbol(overlap(limits(last.dtype), (low.interval[0], high.interval[1])))
    symbol.facts = [-low + symbol, high - symbol]
    return replace(last, polynomial=Polynomial.of(symbol), bounds=symbol.interval)


def _drift(code: Emitter, value: ir.Value, start: ir.Phi, steps: int) -> Drift | None:
    if value is start:
        return _NOTHING, _NOTHING
    if not steps or not isinstance(value, ir.Instruction):
        return None
    if value in code.ranges.drifts:
        before = _drift(code, value.operands[0], start, steps - 1)
        return before and _sum([before, code.ranges.drifts[value]])
    for operand, (low, high) in code.ranges.terms.get(value, ()):
        if max(-low, high) <= _MAX_TERM and (before := _drift(code, operand, start, steps - 1)):
            return _sum([before, (Polynomial.of(min(low, 0)), Polynomial.of(max(high, 0)))])
    is_open = any(value.parent is loop.header for loop in code.loops) or value.parent is start.parent
    if is_open or not isinstance(value, ir.Phi | ir.Select):
        return None
    arms = [_drift(code, arm, start, steps - 1) for arm in value.operands if arm.type == ir.I64]
    return _sum([arm for arm in arms if arm]) if all(arms) else None


def _sum(drifts: list[Drift]) -> Drift:
    """Add drifts. Each includes zero, so their sum also covers any single one."""
    return sum((low for low, _ in drifts), _NOTHING), sum((high for _, high in drifts), _NOTHING)

"""How often a loop jumps back before one of its exits is taken."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from polyscop.analysis.loops import Loop
from polyscop.analysis.scev.atoms import Wrap, as_integer, divide, extremum, fits, modular, pointer_base, wrap
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.ir import FALSE, TRUE, Binary, Block, Branch, Compare, Select, Value, inverse_predicate

if TYPE_CHECKING:
    from polyscop.analysis.scev.evolution import ScalarEvolution

MAX_CONDITION_DEPTH = 8


@dataclass(frozen=True, slots=True)
class ExitCount:
    """The exit is not taken in iterations 0 to `count - 1`. If `exact`, it is taken in the next."""

    count: Polynomial
    exact: bool = True


def exit_count(evolution: ScalarEvolution, loop: Loop, exiting: Block) -> ExitCount | None:
    branch = exiting.terminator
    if not isinstance(branch, Branch) or branch.condition is None:
        return None
    if evolution.loops.innermost(exiting) is not loop:
        return None
    found = _while(evolution, loop, branch.condition, branch.targets[0] in loop, MAX_CONDITION_DEPTH)
    is_always_tested = all(evolution.dominators.dominates(exiting, latch) for latch in loop.latches)
    return found and ExitCount(found.count, found.exact and is_always_tested)


def conjuncts(condition: Value, holds: bool) -> list[Value]:
    """Split `condition` into two that both have the value `holds` exactly when it has; else give nothing."""
    if isinstance(condition, Binary) and condition.opcode == ("and" if holds else "or"):
        return condition.operands
    if isinstance(condition, Select) and holds and condition.if_false is FALSE:
        return [condition.condition, condition.if_true]
    if isinstance(condition, Select) and not holds and condition.if_true is TRUE:
        return [condition.condition, condition.if_false]
    return []


def _while(evolution: ScalarEvolution, loop: Loop, test: Value, holds: bool, depth: int) -> ExitCount | None:
    """For how many iterations of `loop` the condition `test` keeps the value `holds`."""
    if isinstance(test, Compare) and test.opcode == "icmp":
        predicate = test.predicate if holds else inverse_predicate(test.predicate)
        if predicate == "ne":
            return _until_equal(evolution, loop, test)
        return None if predicate == "eq" else _while_ordered(evolution, loop, predicate, test)
    parts = [_while(evolution, loop, part, holds, depth - 1) for part in conjuncts(test, holds) if depth]
    if not parts or parts[0] is None or parts[1] is None:
        return None
    return ExitCount(extremum("min", (parts[0].count, parts[1].count)), parts[0].exact and parts[1].exact)


def _gap(evolution: ScalarEvolution, loop: Loop, gap: Polynomial) -> tuple[Polynomial, int] | None:
    """The start and the step of the difference `gap` in `loop`, if the step is a nonzero constant."""
    parts = evolution.recurrence(gap, loop)
    return (parts[0], parts[1].constant) if parts and parts[1].constant else None


def _while_ordered(evolution: ScalarEvolution, loop: Loop, predicate: str, test: Compare) -> ExitCount | None:
    read = evolution.signed if predicate[0] == "s" else evolution.unsigned
    low, high = (evolution.at_scope(read(operand), loop) for operand in test.operands)
    if predicate[1] == "g":
        low, high = high, low
    is_strict, bits = predicate[2] == "t", evolution.bits(test.left)
    if is_strict and not evolution.varies_in(high, loop):
        low = _without_wrap(evolution, loop, low, +1, high, bits)
    elif is_strict and not evolution.varies_in(low, loop):
        high = _without_wrap(evolution, loop, high, -1, low, bits)
    parts = _gap(evolution, loop, as_integer(high) - as_integer(low) + (not is_strict))
    if parts is None or parts[1] > 0:
        return None
    start, step = parts
    if pointer_base(low) != pointer_base(high):  # A program's addresses all lie in one half of the space.
        start = wrap(start, bits, signed=True)
    return ExitCount(divide("floordiv", extremum("max", (start, Polynomial())) - step - 1, -step))


def _without_wrap(
    evolution: ScalarEvolution, loop: Loop, counter: Polynomial, step: int, bound: Polynomial, bits: int
) -> Polynomial:
    """`counter` without its wrap, if it steps by one towards a `bound` that it must meet before it wraps."""
    atom = counter.atom
    if not isinstance(atom, Wrap) or not (atom.bits == bits or fits(bound, atom.interval)):
        return counter
    parts = _gap(evolution, loop, atom.operand)
    if parts is None or parts[1] != step:
        return counter
    return wrap(parts[0], atom.bits, atom.signed) + Polynomial.of(step) * evolution.iteration(loop)


def _until_equal(evolution: ScalarEvolution, loop: Loop, test: Compare) -> ExitCount | None:
    left, right = (as_integer(evolution.at_scope(evolution.signed(side), loop)) for side in test.operands)
    bits = evolution.bits(test.left)
    for atom in (left.atom, right.atom):  # Narrow integers that were widened to be compared.
        if isinstance(atom, Wrap) and fits(left, atom.interval) and fits(right, atom.interval):
            bits = atom.bits
    parts = _gap(evolution, loop, modular(left - right, bits))
    if parts is None:
        return None
    start, step = parts
    distance = start if step < 0 else -start
    # A counter that may step over its bound still cannot reach it sooner than this.
    count = divide("floordiv", wrap(distance, bits, signed=False), abs(step))
    return ExitCount(count, abs(step).bit_count() == 1 and distance.common_factor % step == 0)

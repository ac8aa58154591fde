"""Comparisons as sets, so that one implies another exactly if its set is a subset.

Two values stand in one of a few relations, and a predicate is the set of those in which it holds. A
comparison with a constant is also the set of numbers that pass it, kept as unsigned intervals.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from polyscop.ir import ConstantFloat, ConstantInt, Value, inverse_predicate, swapped_predicate

Intervals = list[tuple[int, int]]  # Both ends are included.

# For integers, the signed and then the unsigned order. For reals, "?" is unordered.
_ALL = {"icmp": frozenset({"==", "<<", "<>", "><", ">>"}), "fcmp": frozenset("=<>?")}
_ORDERS = {"eq": "=", "ne": "<>", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_SPECIAL = {"false": "", "true": "=<>?", "ord": "=<>", "uno": "?"}


@cache
def outcomes(opcode: str, predicate: str) -> frozenset[str]:
    if opcode == "icmp":
        return frozenset(o for o in _ALL[opcode] if o[predicate[0] == "u"] in _ORDERS[predicate[-2:]])
    if predicate in _SPECIAL:
        return frozenset(_SPECIAL[predicate])
    return frozenset(_ORDERS[predicate[1:]] + "?" * (predicate[0] == "u"))


def outcome(left: Value, right: Value) -> str:
    """The relation between two integer constants, or two real ones that are not NaN."""
    if isinstance(left, ConstantInt) and isinstance(right, ConstantInt):
        return _order(left.value, right.value) + _order(left.unsigned, right.unsigned)
    assert isinstance(left, ConstantFloat) and isinstance(right, ConstantFloat)
    return _order(left.value, right.value)


def _order(left: float, right: float) -> str:
    return "<" if left < right else ">" if left > right else "="


def negated(opcode: str, predicate: str) -> str:
    if opcode == "icmp":
        return inverse_predicate(predicate)
    if predicate in _SPECIAL:
        return {"false": "true", "true": "false", "ord": "uno", "uno": "ord"}[predicate]
    return "ou"[predicate[0] == "o"] + inverse_predicate(predicate[1:])


class Relation(NamedTuple):
    """The claim that `left predicate right` holds."""

    opcode: str
    predicate: str
    left: Value
    right: Value

    def swapped(self) -> "Relation":
        return Relation(self.opcode, swapped_predicate(self.predicate), self.right, self.left)


def decide(question: Relation, known: Iterable[Relation], numbers: Intervals | None) -> bool | None:
    """Whether `question` holds, given other relations and the `numbers` that its left side may be."""
    opcode, predicate, left, right = question
    possible = _ALL[opcode] & {"==", "=", "?"} if left is right else _ALL[opcode]
    for fact in known:
        fact = fact if fact.left is left else fact.swapped()
        if fact.left is left and fact.right is right:
            possible &= outcomes(opcode, fact.predicate)
        if fact.left is left and isinstance(fact.right, ConstantInt) and numbers is not None:
            numbers = intersection(numbers, passing(fact.predicate, fact.right))
    wanted = outcomes(opcode, predicate)
    if possible <= wanted or possible.isdisjoint(wanted):
        return possible <= wanted
    if numbers is not None and isinstance(right, ConstantInt):
        for answer, refuting in ((True, inverse_predicate(predicate)), (False, predicate)):
            if not intersection(numbers, passing(refuting, right)):
                return answer
    return None


def passing(predicate: str, bound: ConstantInt) -> Intervals:
    """The set of numbers `x` for which `x predicate bound` holds."""
    size = 1 << bound.type.bits
    low, at = (-size // 2, bound.value) if predicate[0] == "s" else (0, bound.unsigned)
    parts = {"<": (low, at - 1), "=": (at, at), ">": (at + 1, low + size - 1)}
    return [part for order in _ORDERS[predicate[-2:]] for part in as_unsigned(*parts[order], size)]


def as_unsigned(low: int, high: int, size: int) -> Intervals:
    """The interval from `low`, which may be negative, to `high`, modulo `size`."""
    parts = (low + size, min(high, -1) + size), (max(low, 0), high)
    return [(start, end) for start, end in parts if start <= end]


def intersection(first: Intervals, second: Intervals) -> Intervals:
    parts = ((max(a, c), min(b, d)) for a, b in first for c, d in second)
    return [(start, end) for start, end in parts if start <= end]

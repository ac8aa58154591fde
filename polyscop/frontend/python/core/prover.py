"""Prove inequalities about a kernel's integers, or reduce them to guards on its arguments.

    for i in range(1, n):           0 <= i - 1       always holds
        out[i - 1] = ...            i - 1 < len(out) holds if len(out) - n + 1 >= 0

The newest symbol is replaced by one of its bounds until only arguments are left, as in Fourier-Motzkin
elimination. What remains is a guard: a Python expression over `w`, the words of the call, that is tested
before every call. A call that fails some guards gets a variant of the kernel which does without them.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import count

from polyscop.analysis.scev.polynomial import Atom, Polynomial
from polyscop.frontend.python.core.values import Bounds

Condition = bool | str  # Proved, not provable, or the guard under which it is proved.

_STEPS_PER_QUERY = 300
_PLAUSIBLE = 1 << 20  # No guard is made that needs an argument to be larger than this.


class Symbol(Atom):
    """An integer that is no polynomial of others. It has a `formula` if it depends on arguments alone."""

    def __init__(self, key: str, interval: Bounds, formula: str = "") -> None:
        self.key, self.interval, self.formula = key, interval, formula
        self.facts: list[Polynomial] = []  # Not negative, by the symbol's definition.
        self.cases: list[Polynomial] = []  # If there are any, the symbol equals one of them.


def formula(polynomial: Polynomial) -> str:
    """How a guard computes the polynomial; empty if it is not known before the kernel runs."""
    if _newest(polynomial):
        return ""
    return f"({polynomial.describe(lambda atom: atom.key.removeprefix('0'))})"


def _newest(polynomial: Polynomial) -> Symbol | None:
    """Of the symbols that guards cannot compute, the one defined last."""
    return max((a for a in polynomial.atoms if isinstance(a, Symbol) and not a.formula), default=None)


def _join(conditions: Iterable[Condition], word: str) -> Condition:
    decisive = word == "or"
    guards: dict[str, None] = {}
    for condition in conditions:
        if condition is decisive:
            return decisive
        if isinstance(condition, str):
            guards[condition] = None
    if len(guards) > 1:
        return "(" + f" {word} ".join(guards) + ")"
    return next(iter(guards), not decisive)


class Prover:
    """Proves claims and collects the guards used. Those in `refuted` may not be used; None bars all."""

    def __init__(self, refuted: frozenset[str] | None) -> None:
        self._refuted = refuted
        self.guards: dict[str, None] = {}  # Those relied on, as an ordered set.
        self._serials = count()
        self._steps = 0

    @property
    def may_guard(self) -> bool:
        return self._refuted is not None

    def symbol(self, interval: Bounds, formula: str = "") -> Symbol:
        return Symbol(f"0{formula}" if formula else f"1:{next(self._serials):07}", interval, formula)

    def guard(self, *conditions: Condition) -> bool:
        """Rely on all of the conditions if that is allowed, and say whether it is."""
        guards = [condition for condition in conditions if isinstance(condition, str)]
        if not all(conditions) or (guards and (self._refuted is None or self._refuted.intersection(guards))):
            return False
        self.guards.update(dict.fromkeys(guards))
        return True

    def condition(self, claim: Polynomial, facts: Sequence[Polynomial]) -> Condition:
        """The condition on the arguments under which `claim >= 0`, given that each of `facts` is `>= 0`."""
        self._steps = _STEPS_PER_QUERY
        return self._reduce(claim, facts)

    def _reduce(self, claim: Polynomial, facts: Sequence[Polynomial]) -> Condition:
        low, high = claim.interval
        self._steps -= 1
        if low >= 0 or high < 0 or self._steps < 0:
            return low >= 0
        if symbol := _newest(claim):
            return self._eliminate(symbol, claim, facts)
        if any((claim - fact).interval[0] >= 0 for fact in facts if not _newest(fact)):
            return True
        return claim.terms.get((), 0) >= -_PLAUSIBLE and f"{formula(claim)} >= 0"

    def _eliminate(self, symbol: Symbol, claim: Polynomial, facts: Sequence[Polynomial]) -> Condition:
        parts = claim.split(symbol)
        if parts is None:
            return False
        rest, slope = parts
        sign = 1 if slope.terms[max(slope.terms, key=len)] > 0 else -1

        def options() -> Iterable[Condition]:
            for weight, others in _bounds(symbol, sign, facts):
                yield self._reduce(rest * weight - slope * sign * others + (weight - 1), facts)
            end = symbol.interval[0 if sign > 0 else 1]
            at_end = self._reduce(rest + slope * end, facts)
            yield at_end if abs(end) <= _PLAUSIBLE else at_end is True
            if symbol.cases:
                yield _join((self._reduce(rest + slope * case, facts) for case in symbol.cases), "and")

        direction = self._reduce(slope * sign, facts)
        return direction and _join([direction, _join(options(), "or")], "and")

    def ceiling(self, polynomial: Polynomial, facts: Sequence[Polynomial]) -> Polynomial | None:
        """An upper bound on `polynomial` that guards can compute, or None."""
        while symbol := _newest(polynomial):
            parts = polynomial.split(symbol)
            slope = parts[1].constant if parts else None
            if parts is None or slope is None:
                return None
            sign = -1 if slope > 0 else 1
            found = [others * -sign for weight, others in _bounds(symbol, sign, facts) if weight == 1]
            end = symbol.interval[0 if sign > 0 else 1]
            if not found and abs(end) > _PLAUSIBLE:
                return None
            polynomial = parts[0] + (found[0] if found else Polynomial.of(end)) * slope
        return polynomial


def _bounds(symbol: Symbol, sign: int, facts: Sequence[Polynomial]) -> Iterable[tuple[int, Polynomial]]:
    """Each (weight, others) with `sign * weight * symbol + others >= 0` and only older symbols in others."""
    for fact in (*symbol.facts, *facts):
        parts = fact.split(symbol) if _newest(fact) == symbol else None
        slope = parts[1].constant if parts else None
        if parts and slope and slope * sign > 0:
            yield abs(slope), parts[0]

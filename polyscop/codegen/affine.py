"""Loop bounds, subscripts and conditions, as the polynomials of scalar evolution.

A condition is a *test*: a polynomial that stands for `polynomial >= 0`. So `and` is a minimum, `or` is
a maximum, and one kind of object serves for everything. Every polynomial knows the interval of its
values, from which the generated code takes an integer width in which it cannot overflow.
"""

from collections.abc import Iterable, Mapping

from polyscop.analysis.scev import Atom, Extremum, Polynomial, divide, extremum
from polyscop.analysis.scev.operations import choose

Tests = tuple[Polynomial, ...]  # All of them hold.
ZERO = ALWAYS = Polynomial.of(0)
NEVER = Polynomial.of(-1)


class Variable(Atom):
    """A parameter, or the counter of a generated loop. Its size never exceeds `magnitude`."""

    def __init__(self, name: str, magnitude: int) -> None:
        self.name, self.key, self.interval = name, f"${name}", (-magnitude, magnitude)

    def __str__(self) -> str:
        return self.name


def where(test: Polynomial, if_true: Polynomial, if_false: Polynomial) -> Polynomial:
    return choose(test, if_false, if_true)


def magnitude(*polynomials: Polynomial) -> int:
    return max(abs(end) for polynomial in polynomials for end in polynomial.interval)


def floor_divide(dividend: Polynomial, divisor: int) -> Polynomial:
    return divide("floordiv", dividend, divisor)


def all_of(tests: Iterable[Polynomial]) -> Polynomial:
    return extremum("min", conjuncts(tests) or [ALWAYS])


def any_of(tests: Iterable[Polynomial]) -> Polynomial:
    return extremum("max", [test for test in tests if test.interval[1] >= 0] or [NEVER])


def negation(test: Polynomial) -> Polynomial:
    return -test - 1


def equal(left: Polynomial, right: Polynomial) -> Tests:
    return left - right, right - left


def conjuncts(tests: Iterable[Polynomial]) -> Tests:
    """The same condition with minima taken apart, and without the tests that always hold."""
    found: dict[Polynomial, None] = {}
    pending = list(tests)[::-1]
    while pending:
        test = pending.pop()
        if test.interval[0] >= 0:
            continue
        for monomial, factor in test.terms.items():
            atom = monomial[0] if len(monomial) == 1 else None
            if isinstance(atom, Extremum) and (atom.kind == "min") == (factor > 0):
                pending += [test + (operand - atom) * factor for operand in reversed(atom.operands)]
                break
        else:
            found[test] = None
    return tuple(found)


def slope(polynomial: Polynomial, variable: Atom) -> int | None:
    """How much the value grows with each step of `variable`, if that is a constant."""
    if variable not in polynomial.leaves:
        return 0
    parts = polynomial.split(variable)
    return None if parts is None else parts[1].constant


def solve(tests: Iterable[Polynomial], variable: Atom) -> tuple[list[Polynomial], list[Polynomial]]:
    """The lower and the upper bounds that tests put on a variable. Each must have a `slope` in it."""
    lower, upper = [], []
    for test in tests:
        factor = slope(test, variable)
        assert factor is not None
        rest = test - Polynomial.of(variable) * factor
        if factor > 0:
            lower.append(floor_divide(-rest + (factor - 1), factor))
        elif factor < 0:
            upper.append(floor_divide(rest, -factor))
    return lower, upper


def mentions(polynomials: Iterable[Polynomial], variables: Iterable[Atom]) -> bool:
    wanted = list(variables)
    return any(variable in polynomial.leaves for polynomial in polynomials for variable in wanted)


def substituted(polynomials: Iterable[Polynomial], values: Mapping[Atom, Polynomial]) -> Tests:
    return tuple(polynomial.substitute(dict(values)) for polynomial in polynomials)

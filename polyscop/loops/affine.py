"""Loop bounds, subscripts and conditions, as the polynomials of scalar evolution.

A condition is a *test*: a polynomial that stands for `polynomial >= 0`. So `and` is a minimum, `or` is
a maximum, and one kind of object serves for everything. Every polynomial knows the interval of its
values, from which the generated code takes an integer width in which it cannot overflow.
"""

from collections.abc import Iterable, Mapping

from polyscop.analysis.scev import Atom, Division, Extremum, Polynomial, divide, extremum
from polyscop.analysis.scev.operations import choose

Tests = tuple[Polynomial, ...]  # All of them hold.
ZERO = ALWAYS = Polynomial.of(0)
NEVER = Polynomial.of(-1)


class Variable(Atom):
    """A loop counter or a parameter of new code. Its absolute value never exceeds `magnitude`."""

    def __init__(self, name: str, magnitude: int) -> None:
        self.name, self.key, self.interval = name, f"${name}.", (-magnitude, magnitude)

    def __str__(self) -> str:
        return self.name


class ParameterVariable(Variable):
    """A parameter of the SCoP. Its key has no dot, unlike a counter's, so the user may give it any name."""

    def __init__(self, name: str, magnitude: int) -> None:
        super().__init__(name, magnitude)
        self.key = f"${name}"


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
    """`tests` split into the simplest tests that say the same, without those that always hold."""
    found: dict[Polynomial, None] = {}
    pending = list(tests)[::-1]
    while pending:
        test = pending.pop()
        if test.interval[0] < 0:
            if parts := _taken_apart(test):
                pending += reversed(parts)
            else:
                found[test] = None
    return tuple(found)


def _taken_apart(test: Polynomial) -> list[Polynomial]:
    """Tests that together equal `test`, with one minimum or division fewer; none if it has neither."""
    terms = [(monomial[0], factor) for monomial, factor in test.terms.items() if len(monomial) == 1]
    for atom, factor in terms:
        if isinstance(atom, Extremum) and (atom.kind == "min") == (factor > 0):
            return [test + (operand - atom) * factor for operand in atom.operands]
    match [term for term in terms if term[0].operands]:
        case [(Division(kind="floordiv") as quotient, 1 | -1 as sign)]:
            rest = (test - Polynomial.of(quotient) * sign) * quotient.divisor
            return [rest + quotient.operand if sign > 0 else rest - quotient.operand + (quotient.divisor - 1)]
    return []


def alternatives(test: Polynomial) -> list[Tests]:
    """`test` as a disjunction: it holds if all tests of one of these do."""
    is_choice = isinstance(test.atom, Extremum) and test.atom.kind == "max"
    return [conjuncts([way]) for way in test.atom.operands] if test.atom and is_choice else [(test,)]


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


def recombined(polynomial: Polynomial) -> Polynomial:
    """The same value, with each `d * floordiv(x, d) + mod(x, d)` as `x`."""
    for atom in polynomial.atoms:
        if isinstance(atom, Division) and atom.kind == "mod":
            quotient, factor = floor_divide(atom.operand, atom.divisor), polynomial.terms.get((atom,), 0)
            if factor and quotient.atom and polynomial.terms.get((quotient.atom,)) == factor * atom.divisor:
                polynomial += (atom.operand - quotient * atom.divisor - atom) * factor
    return polynomial

"""Count the integer points of a parametric polyhedron by summing over one variable at a time.

    sum of p(x) for max(l1, l2) <= x <= u   =   P(u) - P(l1 - 1)   where l1 >= l2 and l1 <= u
                                              + P(u) - P(l2 - 1)   where l2 >  l1 and l2 <= u

`P` comes from Faulhaber's formula, which is right only for a range that is not empty; hence the split.
A bound such as `3x <= y + n` needs a floor. Splitting `y` by its remainder leaves a floor of parameters
alone, which is then one more parameter. This follows Pugh, "Counting solutions to Presburger formulas".
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import gcd, lcm, prod

import islpy as isl
import sympy

from polyscop.scop.counting.forms import ONE, Form, Polynomial, from_isl, to_isl
from polyscop.support.diagnostics import PolyscopError

MAX_PIECES = 3000
MAX_FLOORS = 40


class NotCountable(PolyscopError):
    """A quantity that has no exact count: it is infinite, depends on the data, or is too intricate."""


@dataclass(frozen=True, slots=True)
class _Piece:
    """The sum of `weight` over the values of `variables` that satisfy `inequalities`."""

    variables: tuple[str, ...]
    inequalities: list[Form]
    weight: Polynomial

    def substitute(self, name: str, value: Form) -> "_Piece":
        inequalities = [form.substitute(name, value) for form in self.inequalities]
        return _Piece(self.variables, inequalities, _at(self.weight, name, value))


class Summation:
    """Counts the points of one polyhedron.

    Parameters are called `p0`, `p1`..., and floors of them get names that start with `f`.
    """

    def __init__(self, polyhedron: isl.BasicSet, parameters: Sequence[sympy.Symbol]) -> None:
        """The parameters are the polyhedron's first dimensions."""
        self._meanings = {f"p{position}": symbol for position, symbol in enumerate(parameters)}
        self._parameter_count = len(parameters)
        self._floors: dict[str, tuple[Form, int]] = {}
        self._pieces = 0
        variables = tuple(f"x{k}" for k in range(polyhedron.dim(isl.dim_type.set) - len(parameters)))
        names = [*self._meanings, *variables]
        self._ring = sympy.ring([*names, *(f"f{k}" for k in range(MAX_FLOORS))], sympy.QQ)[0]
        self._whole = _Piece(variables, from_isl(polyhedron, names), self._ring.one)

    def terms(self) -> Iterator[tuple[isl.Set, sympy.Expr]]:
        """Regions of the parameter space, which may overlap, and what each adds to the count."""
        pending = [self._whole]
        while pending:
            piece = pending.pop()
            names = [*self._meanings, *piece.variables]
            geometry = to_isl([*piece.inequalities, *self._floor_definitions(piece.inequalities)], names)
            if geometry.is_empty():
                continue
            if piece.variables:
                inequalities = from_isl(geometry.detect_equalities().remove_redundancies(), names)
                pending += self._eliminate(_Piece(piece.variables, inequalities, piece.weight))
            else:
                region = geometry.project_out(isl.dim_type.set, self._parameter_count, len(self._floors))
                yield isl.Set.from_basic_set(region), self._expression(piece.weight)

    def _expression(self, polynomial: Polynomial) -> sympy.Expr:
        return polynomial.as_expr(*(self._meanings.get(symbol.name, symbol) for symbol in self._ring.symbols))

    def _floor_definitions(self, inequalities: list[Form]) -> Iterator[Form]:
        """The bounds that define the floors in `inequalities`, and the floors within those."""
        needed = {name for form in inequalities for name in form}
        for name, (numerator, divisor) in reversed(self._floors.items()):
            if name in needed:
                needed.update(numerator)
                remainder = numerator - Form({name: divisor})
                yield from (remainder, remainder * -1 + (divisor - 1))

    def _eliminate(self, piece: _Piece) -> Iterator[_Piece]:
        periods = {name: _periods(piece, name) for name in reversed(piece.variables)}
        variable = min(periods, key=lambda x: (prod(periods[x].values()), _bound_pairs(piece, x)))
        self._pieces += prod(periods[variable].values()) * _bound_pairs(piece, variable)
        if self._pieces > MAX_PIECES:
            raise NotCountable(f"the count has more than {MAX_PIECES} cases")
        for remainders in product(*map(range, periods[variable].values())):
            part = piece
            for (name, period), remainder in zip(periods[variable].items(), remainders, strict=True):
                part = part.substitute(name, Form({name: period, ONE: remainder}))
            yield from self._sum_over(part, variable)

    def _sum_over(self, piece: _Piece, variable: str) -> Iterator[_Piece]:
        lows, highs, rest = [], [], []
        for form in piece.inequalities:
            if form[variable] > 0:
                lows.append(self._floor(form.without(variable) * -1 + (form[variable] - 1), form[variable]))
            elif form[variable] < 0:
                highs.append(self._floor(form.without(variable), -form[variable]))
            else:
                rest.append(form)
        if not lows or not highs:
            raise NotCountable("the set is unbounded")
        others = tuple(name for name in piece.variables if name != variable)
        below = _sum_below(piece.weight, variable)
        for (low, is_greatest), (high, is_least) in product(_extremes(lows, 1), _extremes(highs, -1)):
            weight = _at(below, variable, high + 1) - _at(below, variable, low)
            yield _Piece(others, [*rest, *is_greatest, *is_least, high - low], weight)

    def _floor(self, numerator: Form, divisor: int) -> Form:
        """The quotient, rounded down. `divisor` divides the coefficient of every variable."""
        whole = Form({name: value // divisor for name, value in numerator.items()})
        rest = numerator - whole * divisor
        if not rest.without(ONE):
            return whole
        if (rest, divisor) not in self._floors.values():
            if len(self._floors) == MAX_FLOORS:
                raise NotCountable(f"the count has more than {MAX_FLOORS} different floors")
            name = f"f{len(self._floors)}"
            self._floors[name] = rest, divisor
            self._meanings[name] = sympy.floor(self._expression(rest.polynomial(self._ring)) / divisor)
        return whole + Form({name: 1 for name, floor in self._floors.items() if floor == (rest, divisor)})


def _at(polynomial: Polynomial, name: str, value: Form) -> Polynomial:
    return polynomial.compose(Form({name: 1}).polynomial(polynomial.ring), value.polynomial(polynomial.ring))


def _sum_below(polynomial: Polynomial, name: str) -> Polynomial:
    """`P` such that `P(x + 1) - P(x)` is the polynomial, with `x` the variable `name`."""
    x, total = Form({name: 1}).polynomial(polynomial.ring), polynomial.ring.zero
    for power in range(polynomial.degree(x) + 1 if polynomial else 0):
        bernoulli = sympy.bernoulli(power + 1, sympy.Symbol(name)) / (power + 1)
        total += polynomial.coeff_wrt(x, power) * polynomial.ring(bernoulli)
    return total


def _periods(piece: _Piece, variable: str) -> dict[str, int]:
    """By what each other variable must be split into remainders, to make the bounds linear."""
    bounds = [form for form in piece.inequalities if form[variable]]
    return {
        other: period
        for other in piece.variables
        if (period := lcm(*(abs(form[variable]) // gcd(form[variable], form[other]) for form in bounds))) > 1
    }


def _bound_pairs(piece: _Piece, variable: str) -> int:
    signs = [form[variable] > 0 for form in piece.inequalities if form[variable]]
    return signs.count(True) * signs.count(False)


def _extremes(bounds: list[Form], sign: int) -> list[tuple[Form, list[Form]]]:
    """Each bound, with the conditions for it to be the first of the greatest (1) or of the least (-1)."""
    return [
        (bound, [(bound - other) * sign - int(k < position) for k, other in enumerate(bounds)])
        for position, bound in enumerate(bounds)
    ]

"""Add up polynomials that each hold on a region of the parameters, into one readable `Piecewise`.

Regions with floors in them, or very many regions, would cut each other into exponentially many cases.
Those stay terms of their own.
"""

from collections.abc import Iterable, Sequence

import islpy as isl
import sympy

MAX_CASES = 24
Case = tuple[isl.Set, sympy.Expr]  # The set's dimensions are the parameters.


def piecewise(terms: Iterable[Case], context: isl.Set, symbols: Sequence[sympy.Symbol]) -> sympy.Expr:
    """The sum of `terms`, for parameters within `context`."""
    cases, apart = {sympy.S.Zero: context}, []
    for region, term in terms:
        if len(cases) < MAX_CASES and not any(p.dim(isl.dim_type.div) for p in region.get_basic_sets()):
            cases = _added(cases, region, term)
        else:
            apart.append(sympy.Piecewise((term, _condition(region, symbols)), (0, True)))
    cases = cases if apart else _without_special_cases(cases, symbols)
    *ordered, last = sorted(cases, key=lambda value: (value == 0, -_degree(value), str(value)))
    arms = []
    for value in ordered:
        arms.append((_tidy(value), _condition(cases[value].gist(context), symbols)))
        context = context.subtract(cases[value]).coalesce()
    return sympy.Add(sympy.Piecewise(*arms, (_tidy(last), True)), *apart)


def _added(cases: dict[sympy.Expr, isl.Set], region: isl.Set, term: sympy.Expr) -> dict[sympy.Expr, isl.Set]:
    sums: dict[sympy.Expr, isl.Set] = {}
    for value, where in cases.items():
        for total, part in ((sympy.expand(value + term), where & region), (value, where - region)):
            if not part.is_empty():
                sums[total] = (sums[total] | part if total in sums else part).coalesce()
    return sums


def _without_special_cases(
    cases: dict[sympy.Expr, isl.Set], symbols: Sequence[sympy.Symbol]
) -> dict[sympy.Expr, isl.Set]:
    """Let a general formula take over a thin region, such as `n = 1`, where it gives the same."""
    ranked = sorted(
        (value for value in cases if value != 0 and not value.has(sympy.floor)),
        key=lambda value: (-_degree(value), str(value)),
    )
    for position, special in reversed(list(enumerate(ranked))):
        for part in cases[special].compute_divs().get_basic_sets():
            hull = part.remove_divs().affine_hull()
            equations = [_expression(constraint.get_aff(), symbols) for constraint in hull.get_constraints()]
            for solution in sympy.solve(equations, dict=True) if equations else ():
                equal = (g for g in ranked[:position] if sympy.expand((g - special).subs(solution)) == 0)
                if (general := next(equal, None)) is not None:
                    moved = cases[special] & isl.Set.from_basic_set(part)
                    cases[general], cases[special] = (
                        (cases[general] | moved).coalesce(),
                        cases[special] - moved,
                    )
    return {value: where for value, where in cases.items() if not where.is_empty()}


def _degree(value: sympy.Expr) -> int:
    return sympy.Poly(value).total_degree() if value.free_symbols else 0


def _tidy(value: sympy.Expr) -> sympy.Expr:
    return value if value.has(sympy.floor) else sympy.factor(value)


def _expression(function: isl.Aff, symbols: Sequence[sympy.Symbol]) -> sympy.Expr:
    total = sympy.Rational(str(function.get_constant_val()))
    for position, symbol in enumerate(symbols):
        total += sympy.Rational(str(function.get_coefficient_val(isl.dim_type.in_, position))) * symbol
    for position in range(function.dim(isl.dim_type.div)):
        if factor := sympy.Rational(str(function.get_coefficient_val(isl.dim_type.div, position))):
            total += factor * sympy.floor(_expression(function.get_div(position), symbols))
    return total


def _condition(region: isl.Set, symbols: Sequence[sympy.Symbol]) -> sympy.Expr:
    def holds(constraint: isl.Constraint) -> sympy.Expr:
        constant, rest = _expression(constraint.get_aff(), symbols).as_coeff_Add()
        return (sympy.Eq if constraint.is_equality() else sympy.Ge)(rest, -constant).canonical

    parts = region.coalesce().compute_divs().get_basic_sets()
    return sympy.Or(*(sympy.And(*map(holds, part.get_constraints())) for part in parts))

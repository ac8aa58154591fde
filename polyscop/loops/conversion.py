"""Translate between isl's objects and the polynomials of `affine`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce

import islpy as isl

from polyscop.analysis.scev import Atom, Division, Extremum, Polynomial, divide, extremum
from polyscop.analysis.scev.operations import SignChoice
from polyscop.loops.affine import (
    ZERO,
    all_of,
    any_of,
    conjuncts,
    equal,
    floor_divide,
    where,
)
from polyscop.polyhedra.helpers import integer, operands_of

Names = Mapping[str, Polynomial]  # What isl's parameters and iterators stand for.
_Operation = isl.ast_expr_op_type
_DIVISIONS = {
    _Operation.div: "floordiv",
    _Operation.fdiv_q: "floordiv",
    _Operation.pdiv_q: "floordiv",
    _Operation.pdiv_r: "mod",
    _Operation.zdiv_r: "mod",
}
_COMBINATIONS: dict[isl.ast_expr_op_type, Callable[..., Polynomial]] = {
    _Operation.add: lambda a, b: a + b,
    _Operation.sub: lambda a, b: a - b,
    _Operation.mul: lambda a, b: a * b,
    _Operation.minus: lambda a: -a,
    _Operation.min: lambda *operands: extremum("min", operands),
    _Operation.max: lambda *operands: extremum("max", operands),
    _Operation.cond: where,
    _Operation.select: where,
}
_TESTS = {
    _Operation.le: lambda a, b: b - a,
    _Operation.lt: lambda a, b: b - a - 1,
    _Operation.ge: lambda a, b: a - b,
    _Operation.gt: lambda a, b: a - b - 1,
    _Operation.eq: lambda a, b: all_of(equal(a, b)),
}
_CONNECTIVES = {
    _Operation.and_: all_of,
    _Operation.and_then: all_of,
    _Operation.or_: any_of,
    _Operation.or_else: any_of,
}


def from_expression(expression: isl.AstExpr, names: Names) -> Polynomial:
    """The value of an integer expression of isl's AST."""
    kind = expression.get_type()
    if kind == isl.ast_expr_type.int:
        return Polynomial.of(expression.get_val().to_python())
    if kind == isl.ast_expr_type.id:
        return names[expression.get_id().get_name()]
    operation, operands = expression.get_op_type(), operands_of(expression)
    if operation in _TESTS or operation in _CONNECTIVES:
        return where(from_condition(expression, names), Polynomial.of(1), ZERO)
    if operation in _DIVISIONS:
        divisor = operands[1].get_val().to_python()
        return divide(_DIVISIONS[operation], from_expression(operands[0], names), divisor)
    tests = [from_condition(operands.pop(0), names)] if _COMBINATIONS[operation] is where else []
    return _COMBINATIONS[operation](*tests, *(from_expression(operand, names) for operand in operands))


def from_condition(expression: isl.AstExpr, names: Names) -> Polynomial:
    """The test that a condition of isl's AST makes."""
    operation = expression.get_op_type() if expression.get_type() == isl.ast_expr_type.op else None
    if operation in _CONNECTIVES:
        return _CONNECTIVES[operation](
            [from_condition(operand, names) for operand in operands_of(expression)]
        )
    if operation in _TESTS:
        return _TESTS[operation](*(from_expression(operand, names) for operand in operands_of(expression)))
    value = from_expression(expression, names)
    return any_of([value - 1, -value - 1])


def _from_aff(aff: isl.Aff, names: Names, inputs: Sequence[Polynomial]) -> Polynomial:
    """Rounded down, if `aff` is rational."""
    denominator = aff.get_denominator_val()
    aff = aff.scale_val(denominator)
    total = Polynomial.of(aff.get_constant_val().to_python())
    for kind in (isl.dim_type.param, isl.dim_type.in_, isl.dim_type.div):
        for position in range(aff.dim(kind)):
            if factor := aff.get_coefficient_val(kind, position).to_python():
                if kind == isl.dim_type.div:
                    total += _from_aff(aff.get_div(position), names, inputs) * factor
                elif kind == isl.dim_type.param:
                    total += names[aff.get_dim_name(kind, position)] * factor
                else:
                    total += inputs[position] * factor
    return floor_divide(total, denominator.to_python())


def from_set(points: isl.Set, names: Names, inputs: Sequence[Polynomial] = ()) -> Polynomial:
    """The test for membership, where `inputs` are the coordinates of the point."""
    alternatives = []
    for part in points.compute_divs().get_basic_sets():
        tests: list[Polynomial] = []
        for constraint in part.get_constraints():
            value = _from_aff(constraint.get_aff(), names, inputs)
            tests += equal(value, ZERO) if constraint.is_equality() else [value]
        alternatives.append(all_of(tests))
    return any_of(alternatives)


def from_function(function: isl.PwAff, names: Names, inputs: Sequence[Polynomial] = ()) -> Polynomial:
    """The function's value. Outside its domain the result is arbitrary."""
    pieces = function.coalesce().get_pieces()
    if not pieces:
        return ZERO
    value = _from_aff(pieces.pop()[1], names, inputs)
    for piece, aff in reversed(pieces):
        test = from_set(piece.gist(function.domain()), names, inputs)
        value = where(test, _from_aff(aff, names, inputs), value)
    return value


class _Space:
    """An isl space in which each variable is a dimension or a parameter."""

    def __init__(self, dimensions: Sequence[Atom], parameters: Sequence[Atom]) -> None:
        space = isl.Space.set_alloc(isl.DEFAULT_CONTEXT, len(parameters), len(dimensions))
        for position, parameter in enumerate(parameters):
            space = space.set_dim_name(isl.dim_type.param, position, str(parameter))
        self.universe = isl.Set.universe(space)
        self._zero = isl.Aff.zero_on_domain(isl.LocalSpace.from_space(space))
        self._places = {variable: (isl.dim_type.in_, k) for k, variable in enumerate(dimensions)}
        self._places |= {variable: (isl.dim_type.param, k) for k, variable in enumerate(parameters)}

    def function(self, polynomial: Polynomial) -> isl.PwAff:
        linear, others = self._zero, []
        for monomial, coefficient in polynomial.terms.items():
            factor = integer(coefficient)
            if not monomial:
                linear = linear.set_constant_val(factor)
            elif monomial[0] in self._places:
                linear = linear.set_coefficient_val(*self._places[monomial[0]], factor)
            else:
                others.append(self._operation(monomial[0]).scale_val(factor))
        return reduce(isl.PwAff.add, others, isl.PwAff.from_aff(linear))

    def _operation(self, atom: Atom) -> isl.PwAff:
        operands = [self.function(operand) for operand in atom.operands]
        if isinstance(atom, Extremum):
            return reduce(isl.PwAff.min if atom.kind == "min" else isl.PwAff.max, operands)
        if isinstance(atom, SignChoice):
            holds = operands[0].nonneg_set()
            return operands[2].intersect_domain(holds).union_add(operands[1].subtract_domain(holds))
        assert isinstance(atom, Division)
        divisor = integer(atom.divisor)
        if atom.kind == "mod":
            return operands[0].mod_val(divisor)
        return operands[0].scale_down_val(divisor).floor()


def to_set(
    tests: Iterable[Polynomial], dimensions: Sequence[Atom] = (), parameters: Sequence[Atom] = ()
) -> isl.Set:
    """The values of `dimensions` for which some values of the unlisted variables pass all tests."""
    tests = conjuncts(tests)
    leaves = dict.fromkeys(leaf for test in tests for leaf in test.leaves)
    hidden = [leaf for leaf in leaves if leaf not in dimensions and leaf not in parameters]
    space = _Space([*dimensions, *hidden], parameters)
    points = reduce(isl.Set.intersect, (space.function(test).nonneg_set() for test in tests), space.universe)
    return points.project_out(isl.dim_type.set, len(dimensions), len(hidden))


def can_hold(tests: Iterable[Polynomial]) -> bool:
    """Whether some values of the variables pass all tests."""
    tests = conjuncts(tests)
    if any(test.interval[1] < 0 for test in tests):
        return False
    return not to_set(tests, list(dict.fromkeys(leaf for test in tests for leaf in test.leaves))).is_empty()

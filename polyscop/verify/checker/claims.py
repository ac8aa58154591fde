"""The loop IR's expressions as isl objects, and the one way in which the checker decides a claim.

Every counter is an isl parameter. So an expression means the same wherever it stands, and a question about
a subtree is asked for one iteration of the loops around it. Each claim is that some set is empty.
"""

from collections.abc import Iterable, Sequence
from functools import cache, reduce
from typing import Any

import islpy as isl

from polyscop.analysis.scev import Atom, Division, Extremum, Polynomial
from polyscop.analysis.scev.operations import SignChoice
from polyscop.loops.ir import ForLoop, If, Point, Run
from polyscop.loops.routine import Routine
from polyscop.polyhedra.helpers import integer, loosened
from polyscop.support.diagnostics import PolyscopError

PARAM, IN, OUT = isl.dim_type.param, isl.dim_type.in_, isl.dim_type.out


class Unproven(PolyscopError):
    """New loops that the checker cannot show to be right. The message names the claim that failed."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Unproven(fault)


class Claims:
    """Translates the expressions of one routine, and decides claims under its SCoP's assumptions."""

    def __init__(self, routine: Routine) -> None:
        self.always = isl.Set("{ : }")
        self.function, self.holds, self.point = cache(self._function), cache(self._holds), cache(self._point)
        ranges = (
            test
            for parameter in routine.parameters
            for test in (
                Polynomial.of(parameter) - parameter.interval[0],
                -Polynomial.of(parameter) + parameter.interval[1],
            )
        )
        self.in_range = self.all_hold(ranges)
        self.valid = routine.scop.assumed_context.intersect(self.in_range)
        self._roughly_valid = loosened(self.valid)

    def is_empty(self, wrong: Any, around: Sequence[isl.Set] = ()) -> bool:
        """Whether a set or map has no point where the assumptions and the conditions `around` it hold.

        Most claims hold without those, which make isl's work much harder, so they are added one by one.
        """
        for known in (*reversed(around), self._roughly_valid, self.valid):
            if wrong.is_empty():
                return True
            wrong = wrong.intersect_params(known)
        return bool(wrong.is_empty())

    def never(self, wrong: Any, fault: str, around: Sequence[isl.Set] = ()) -> None:
        require(self.is_empty(wrong, around), fault)

    def all_hold(self, tests: Iterable[Polynomial]) -> isl.Set:
        return reduce(isl.Set.intersect, map(self.holds, tests), self.always)

    def branches(self, node: If) -> tuple[isl.Set, isl.Set]:
        """When the body runs, and when `otherwise` does."""
        failures = (self.holds(-test - 1) for test in node.tests if node.otherwise)
        return self.all_hold(node.tests), reduce(isl.Set.union, failures, isl.Set("{ : false }"))

    def iterations(self, loop: ForLoop | Point) -> isl.Set:
        """The values that the variable takes; with a stride, all from its first to its bound."""
        counter = Polynomial.of(loop.variable)
        if isinstance(loop, Point):
            return self.all_hold([counter, -counter + (loop.count - 1)])
        within = self.all_hold([counter - loop.lower, loop.upper - counter])
        if loop.step == 1:
            return within
        return within.intersect(self.function(counter - loop.lower).mod_val(loop.step).zero_set())

    def _point(self, name: str, coordinates: tuple[Polynomial, ...]) -> isl.Set:
        """`{ name[coordinates] }`"""
        parts = (isl.Set.from_pw_aff(self.function(coordinate)) for coordinate in coordinates)
        return reduce(isl.Set.flat_product, parts, isl.Set("{ [] }")).set_tuple_name(name)

    def instance(self, run: Run) -> isl.Set:
        assert run.recipe is not None
        return self.point(run.recipe.statement.name, run.iteration)

    def _holds(self, test: Polynomial) -> isl.Set:
        """Where `test >= 0`. Taking minima, maxima and quotients apart keeps convex sets in one piece."""
        nested = [
            (monomial[0], factor)
            for monomial, factor in test.terms.items()
            if len(monomial) == 1 and monomial[0].operands
        ]
        for atom, factor in nested:
            if isinstance(atom, Extremum):
                parts = (self.holds(test + (operand - atom) * factor) for operand in atom.operands)
                return reduce(
                    isl.Set.intersect if (atom.kind == "min") == (factor > 0) else isl.Set.union, parts
                )
        match nested:
            case [(Division(kind="floordiv") as quotient, 1)]:
                return self.holds((test - quotient) * quotient.divisor + quotient.operand)
            case [(Division(kind="floordiv") as quotient, -1)]:
                return self.holds((test + quotient + 1) * quotient.divisor - quotient.operand - 1)
        return self.function(test).nonneg_set()

    def _function(self, polynomial: Polynomial) -> isl.PwAff:
        require(all(len(monomial) < 2 for monomial in polynomial.terms), f"{polynomial} is not affine")
        terms = [(monomial[0], factor) for monomial, factor in polynomial.terms.items() if monomial]
        variables = [(atom, factor) for atom, factor in terms if not atom.operands]
        space = isl.Space.params_alloc(isl.DEFAULT_CONTEXT, len(variables))
        for position, (variable, _) in enumerate(variables):
            space = space.set_dim_name(PARAM, position, _name(variable))
        linear = isl.Aff.val_on_domain(isl.LocalSpace.from_space(space), integer(polynomial.terms.get((), 0)))
        for position, (_, factor) in enumerate(variables):
            linear = linear.set_coefficient_val(PARAM, position, integer(factor))
        others = (self._operation(atom).scale_val(integer(factor)) for atom, factor in terms if atom.operands)
        return reduce(isl.PwAff.add, others, isl.PwAff.from_aff(linear))

    def _operation(self, atom: Atom) -> isl.PwAff:
        if isinstance(atom, SignChoice):
            test, if_negative, otherwise = atom.operands
            holds = self.holds(test).coalesce()
            chosen = self.function(otherwise).intersect_params(holds)
            return chosen.union_add(self.function(if_negative).intersect_params(holds.complement()))
        operands = [self.function(operand) for operand in atom.operands]
        if isinstance(atom, Extremum):
            return reduce(isl.PwAff.min if atom.kind == "min" else isl.PwAff.max, operands)
        if not isinstance(atom, Division) or atom.kind not in ("floordiv", "mod"):
            raise Unproven(f"{atom} is not affine")
        divisor = integer(atom.divisor)
        return (
            operands[0].mod_val(divisor)
            if atom.kind == "mod"
            else operands[0].scale_down_val(divisor).floor()
        )


def _name(variable: Atom) -> str:
    """A parameter has its name in the model. A counter's ends in a dot, so it differs from all those."""
    return variable.key.removeprefix("$")


def over(points: isl.Set, variables: Sequence[Atom]) -> isl.Map:
    """`points`, which depend on these counters, as a map from the counters' values."""
    relation = isl.Map.from_range(points)
    for count, variable in enumerate(variables):
        position = relation.find_dim_by_name(PARAM, _name(variable))
        relation = (
            relation.add_dims(IN, 1) if position < 0 else relation.move_dims(IN, count, PARAM, position, 1)
        )
    return relation

"""Linear forms over named integers, and polyhedra as lists of forms that are not negative."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import islpy as isl
import sympy

from polyscop.polyhedra.helpers import integer

Polynomial: TypeAlias = sympy.polys.rings.PolyElement  # Far faster than a general expression.
ONE = ""  # The name under which a form keeps its constant term.


class Form(dict[str, int]):
    """Coefficients by name, without zeros. It is not changed once it is made."""

    def __init__(self, terms: Mapping[str, int]) -> None:
        super().__init__((name, value) for name, value in sorted(terms.items()) if value)

    def __missing__(self, name: str) -> int:
        return 0

    def __add__(self, other: Form | int) -> Form:
        other = Form({ONE: other}) if isinstance(other, int) else other
        return Form({name: self[name] + other[name] for name in (*self, *other)})

    def __sub__(self, other: Form | int) -> Form:
        return self + other * -1

    def __mul__(self, factor: int) -> Form:
        return Form({name: value * factor for name, value in self.items()})

    def without(self, name: str) -> Form:
        return Form({**self, name: 0})

    def substitute(self, name: str, value: Form) -> Form:
        return self.without(name) + value * self[name]

    def polynomial(self, ring: sympy.polys.rings.PolyRing) -> Polynomial:
        generators = {ONE: ring.one} | {
            symbol.name: g for symbol, g in zip(ring.symbols, ring.gens, strict=True)
        }
        return sum((generators[name] * value for name, value in self.items()), ring.zero)


def to_isl(inequalities: Iterable[Form], names: Sequence[str]) -> isl.BasicSet:
    """The polyhedron with `names` as its dimensions."""
    space = isl.Space.set_alloc(isl.DEFAULT_CONTEXT, 0, len(names))
    polyhedron = isl.BasicSet.universe(space)
    for form in inequalities:
        constraint = isl.Constraint.inequality_alloc(space).set_constant_val(integer(form[ONE]))
        for name, value in form.without(ONE).items():
            constraint = constraint.set_coefficient_val(isl.dim_type.set, names.index(name), integer(value))
        polyhedron = polyhedron.add_constraint(constraint)
    return polyhedron


def from_isl(polyhedron: isl.BasicSet, names: Sequence[str]) -> list[Form]:
    """The inverse of `to_isl`. An equality becomes two inequalities."""
    inequalities = []
    for constraint in polyhedron.get_constraints():
        terms = {name: constraint.get_coefficient_val(isl.dim_type.set, k) for k, name in enumerate(names)}
        form = Form({name: value.to_python() for name, value in terms.items()})
        form += constraint.get_constant_val().to_python()
        inequalities += [form, form * -1] if constraint.is_equality() else [form]
    return inequalities

"""Conditions on products, such as a bounds check on a flat index, as affine conditions that cover them.

    p*i + k >= length   for i < n, k < p      can only happen if   p < 0  or  (p*n) - p + k >= length

A polynomial that is linear in a counter is least at one end of that counter's range, so the counter is
replaced by that end. What remains are products of parameters, each of which becomes a parameter itself.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import islpy as isl

from polyscop.analysis.scev import Polynomial, divide
from polyscop.ir import Instruction
from polyscop.scop.construct import sets
from polyscop.scop.construct.affine import Affine
from polyscop.scop.construct.sets import PARAM, SET


def may_be_negative(affine: Affine, polynomial: Polynomial, domain: isl.Set, place: Instruction) -> isl.Set:
    """A superset of the points of `domain` at which `polynomial` is negative. At worst it is all points."""
    if affine.is_affine(polynomial, place):
        return affine.function(polynomial, place).neg().pos_set()
    covers = (
        sets.union(
            (_within_piece(affine, polynomial, piece, place, prefer) for piece in domain.get_basic_sets()),
            affine.depth(place),
        )
        for prefer in (max, min)
    )
    return reduce(isl.Set.intersect, covers).coalesce()


def _within_piece(
    affine: Affine,
    polynomial: Polynomial,
    piece: isl.BasicSet,
    place: Instruction,
    prefer: Callable[..., Polynomial],
) -> isl.Set:
    """Like `may_be_negative`, for one convex `piece` of the domain.

    Where a counter has several bounds, `prefer` picks one with variables (`max`) or a constant (`min`).
    """
    whole, doubts = isl.Set.from_basic_set(piece), []
    counters = [affine.values.evolution.iteration(loop) for loop in affine.outline.loops_around(place.block)]
    for position, counter in reversed(list(enumerate(counters))):
        parts = polynomial.split(counter)
        if parts is None or parts[1].constant is not None:
            continue
        start, step = parts
        grows = max(step.terms.items(), key=lambda term: len(term[0]))[1] > 0
        ends = _ends(affine, piece, position, place, lower=grows)
        if not ends or not affine.is_affine(step, place):
            return whole
        doubts.append(affine.function(-step if grows else step, place).pos_set())
        polynomial = start + step * prefer(ends, key=lambda end: end.constant is None)
    if not affine.is_affine(polynomial, place):
        return whole
    return reduce(isl.Set.union, doubts, affine.function(polynomial, place).neg().pos_set()).intersect(whole)


def _ends(
    affine: Affine, piece: isl.BasicSet, position: int, place: Instruction, lower: bool
) -> list[Polynomial]:
    """The bounds on one counter in terms of the outer ones."""
    outer = piece.project_out(SET, position + 1, piece.dim(SET) - position - 1).remove_divs()
    loops = affine.outline.loops_around(place.block)
    by_name = {parameter.name: value for value, parameter in affine.parameters.by_value.items()}
    variables = [(PARAM, k, by_name[outer.get_dim_name(PARAM, k)]) for k in range(outer.dim(PARAM))]
    variables += [
        (SET, k, Polynomial.of(affine.values.evolution.iteration(loops[k]))) for k in range(position)
    ]
    found = []
    for constraint in outer.get_constraints():
        factor = constraint.get_coefficient_val(SET, position).to_python()
        if factor and (constraint.is_equality() or (factor > 0) == lower):
            rest = Polynomial.of(constraint.get_constant_val().to_python())
            for kind, index, value in variables:
                rest += value * constraint.get_coefficient_val(kind, index).to_python()
            found.append(divide("floordiv", rest, abs(factor)) * (-1 if factor > 0 else 1))
    return found

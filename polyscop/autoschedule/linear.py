"""Affine functions as plain integers, since the search compares them far more often than it calls isl."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import islpy as isl

from polyscop.polyhedra.helpers import integer


class LinearForm(NamedTuple):
    """A sum of multiples of a statement's coordinates and of the SCoP's parameters, plus a constant."""

    terms: tuple[int, ...]
    parameters: tuple[int, ...]
    constant: int = 0

    @staticmethod
    def of(aff: isl.Aff) -> LinearForm | None:
        """None if `aff` divides a coordinate. Quotients of parameters only move it, and are left out."""
        depth, divisions = aff.dim(isl.dim_type.in_), range(aff.dim(isl.dim_type.div))
        used = (
            aff.get_div(k) for k in divisions if not aff.get_coefficient_val(isl.dim_type.div, k).is_zero()
        )
        terms, parameters = (
            [aff.get_coefficient_val(kind, index) for index in range(aff.dim(kind))]
            for kind in (isl.dim_type.in_, isl.dim_type.param)
        )
        if any(q.involves_dims(isl.dim_type.in_, 0, depth) for q in used) or not all(map(_is_whole, terms)):
            return None
        return LinearForm(
            tuple(factor.to_python() for factor in terms),
            tuple(factor.to_python() if _is_whole(factor) else 0 for factor in parameters),
            aff.get_constant_val().floor().to_python(),
        )

    @staticmethod
    def coordinate(index: int, domain: isl.Set) -> LinearForm:
        """The function whose value is one coordinate of that set."""
        terms = tuple(int(other == index) for other in range(domain.dim(isl.dim_type.set)))
        return LinearForm(terms, (0,) * domain.dim(isl.dim_type.param))

    @property
    def used(self) -> list[int]:
        """The coordinates that this depends on."""
        return _nonzero(self.terms)

    def plus(self, other: LinearForm, factor: int = 1) -> LinearForm:
        return LinearForm(
            tuple([a + factor * b for a, b in zip(self.terms, other.terms, strict=True)]),
            tuple([a + factor * b for a, b in zip(self.parameters, other.parameters, strict=True)]),
            self.constant + factor * other.constant,
        )

    def times(self, factor: int) -> LinearForm:
        return self.plus(self, factor - 1)

    def shifted(self, amount: int) -> LinearForm:
        return LinearForm(self.terms, self.parameters, self.constant + amount)

    def offset(self, depth: int) -> LinearForm:
        """The part that no coordinate changes, as a function of `depth` coordinates."""
        return LinearForm((0,) * depth, self.parameters, self.constant)

    def resized(self, depth: int) -> LinearForm:
        """The same function of a longer or shorter list of coordinates."""
        return LinearForm((self.terms + (0,) * depth)[:depth], self.parameters, self.constant)

    def substituted(self, coordinates: Sequence[LinearForm]) -> LinearForm:
        """This function after a change of coordinates."""
        result = self.offset(len(coordinates))
        for index in self.used:
            result = result.plus(coordinates[index], self.terms[index])
        return result

    def to_aff(self, space: isl.Space) -> isl.Aff:
        aff = isl.Aff.zero_on_domain(isl.LocalSpace.from_space(space)).set_constant_val(
            integer(self.constant)
        )
        for kind, factors in ((isl.dim_type.in_, self.terms), (isl.dim_type.param, self.parameters)):
            for index, factor in enumerate(factors):
                if factor:
                    aff = aff.set_coefficient_val(kind, index, integer(factor))
        return aff


def _is_whole(factor: isl.Val) -> bool:
    return bool(factor.is_int())


@lru_cache(maxsize=1024)
def _nonzero(terms: tuple[int, ...]) -> list[int]:
    return [index for index, factor in enumerate(terms) if factor]

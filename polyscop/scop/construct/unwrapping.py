"""Remove the wraps from an address, so that its strides can be seen.

    8 * uint32(m*i + j)   ->   8*m*i + 8*j      if 0 <= j < m, and i and m are below 2^16

The range of a product is not affine, so it is assumed through bounds on its factors.
"""

from __future__ import annotations

from bisect import bisect_left
from itertools import islice
from math import prod

import islpy as isl

from polyscop.analysis.scev import Atom, Polynomial, Wrap, modular
from polyscop.analysis.scev.atoms import fits
from polyscop.ir import Instruction
from polyscop.scop.construct import sets
from polyscop.scop.construct.domains import Domains
from polyscop.scop.construct.shapes import split, variable_sizes
from polyscop.scop.construct.subscripts import Fitting

MAX_GUESSES = 6


def unwrapped_offset(domains: Domains, offset: Polynomial, bits: int, place: Instruction) -> Polynomial:
    """`offset` is added to a pointer of `bits` bits."""
    affine = domains.affine
    if not affine.is_affine(offset, place) and modular(offset, bits) != offset:
        # The sum is taken modulo 2^bits anyway, so only the total has to be in range.
        whole = Polynomial.of(Wrap(modular(offset, bits), bits, signed=True))
        found = unwrapped(domains, whole, place)
        if found != whole:
            return found
    return unwrapped(domains, offset, place)


def unwrapped(domains: Domains, polynomial: Polynomial, place: Instruction) -> Polynomial:
    """The polynomial without those of its outer wraps that can be assumed away."""
    affine = domains.affine

    def bare(atom: Atom) -> Polynomial | Atom:
        if not (isinstance(atom, Wrap) and affine.is_assumed_away(atom)):
            return atom
        operand = unwrapped(domains, atom.operand, place)
        if fits(operand, atom.interval):
            return operand
        if not all(affine.is_affine(Polynomial.of(factor), place) for factor in operand.atoms):
            return atom
        if all(len(term) <= 1 for term in operand.terms):
            violated = sets.outside(affine.function(operand, place), *atom.interval)
        else:
            violated = _product_may_wrap(domains, operand, atom, place)
        if violated is None:
            return atom
        affine.assume_no_wrap(atom, violated, place)
        return operand

    return polynomial.map_atoms(bare)


def _product_may_wrap(
    domains: Domains, operand: Polynomial, atom: Wrap, place: Instruction
) -> isl.Set | None:
    affine = domains.affine

    def overflows(bits: int) -> bool:
        sizes = {factor: min(max(map(abs, factor.interval)), (1 << bits) - 1) for factor in operand.atoms}
        return (
            sum(abs(c) * prod(map(sizes.__getitem__, t)) for t, c in operand.terms.items()) > atom.interval[1]
        )

    limit = (1 << max(bisect_left(range(atom.bits + 1), True, key=overflows) - 1, 0)) - 1
    ways = [sets.outside(affine.function(Polynomial.of(f), place), -limit, limit) for f in operand.atoms]
    negative = [] if atom.signed else _may_be_negative(domains, operand, place)
    return None if negative is None or not limit else sets.union(ways + negative, affine.depth(place))


def _may_be_negative(domains: Domains, operand: Polynomial, place: Instruction) -> list[isl.Set] | None:
    """An index is not negative if it has subscripts that are not, in some shape."""
    affine = domains.affine
    if all(coefficient > 0 for coefficient in operand.terms.values()):
        return [affine.function(Polynomial.of(factor), place).neg().pos_set() for factor in operand.atoms]
    for sizes in islice(variable_sizes(affine.values, [operand]), MAX_GUESSES):
        fitting = Fitting(domains, "", sizes)
        ranges = fitting.fit(split(operand, sizes), place)
        if ranges and ranges[0] and all(ranges):
            return [ranges[0].low.neg().pos_set(), *(found.violated for found in fitting.obligations)]
    return None

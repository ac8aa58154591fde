"""Remove the wraps from an address or a check, so that its strides can be seen.

    8 * uint32(m*i + j)   ->   8*m*i + 8*j      if m*i + j stays below 2^32

For 64 bits it is enough, and cheaper to test, that each factor of a product is moderate.
"""

from __future__ import annotations

from bisect import bisect_left
from math import prod

import islpy as isl

from polyscop.analysis.scev import Atom, Polynomial, Wrap, modular
from polyscop.analysis.scev.atoms import fits
from polyscop.ir import Instruction
from polyscop.scop.construct import sets
from polyscop.scop.construct.bounds import may_be_negative
from polyscop.scop.construct.domains import Domains
from polyscop.scop.construct.periodic import periodic_value

ROOMY_BITS = 64


def unwrapped_offset(domains: Domains, offset: Polynomial, bits: int, place: Instruction) -> Polynomial:
    """Like `unwrapped`, for an `offset` that is added to a pointer of `bits` bits."""
    if not domains.affine.is_affine(offset, place) and modular(offset, bits) != offset:
        # The sum is taken modulo 2^bits anyway, so only the total has to be in range.
        whole = Polynomial.of(Wrap(modular(offset, bits), bits, signed=True))
        if (found := unwrapped(domains, whole, place)) != whole:
            return found
    return unwrapped(domains, offset, place)


def unwrapped(domains: Domains, polynomial: Polynomial, place: Instruction) -> Polynomial:
    """The polynomial without those of its outer wraps that can be assumed away."""
    affine = domains.affine

    def bare(atom: Atom) -> Polynomial | Atom:
        if not (isinstance(atom, Wrap) and affine.is_assumed_away(atom)):
            return atom
        operand = unwrapped(domains, atom.operand, place)
        if not fits(operand, atom.interval):
            if (violated := _may_wrap(domains, operand, atom, place)) is None:
                return atom
            affine.assume_no_wrap(atom, operand, violated, place)
        return operand

    return polynomial.map_atoms(bare)


def _may_wrap(domains: Domains, operand: Polynomial, atom: Wrap, place: Instruction) -> isl.Set | None:
    """The points at which `operand` may leave the range of the wrap `atom`; None if that depends on data."""
    affine, (low, high) = domains.affine, atom.interval
    factors = [_known_value(domains, factor, place) for factor in operand.atoms]
    if any(factor is None for factor in factors):
        return None
    is_linear = affine.is_affine(operand, place) and all(len(term) <= 1 for term in operand.terms)
    if atom.bits >= ROOMY_BITS and not is_linear:
        limit = _largest_factor(operand, high)
        ways = [sets.outside(factor, -limit, limit) for factor in factors]
        margins = [] if atom.signed else [operand]
    else:
        ways, margins = [], [operand - low, -operand + high]
    ways += [may_be_negative(affine, margin, domains[place.block], place) for margin in margins]
    return sets.union(ways, affine.depth(place))


def _known_value(domains: Domains, atom: Atom, place: Instruction) -> isl.PwAff | None:
    if domains.affine.is_affine(Polynomial.of(atom), place):
        return domains.affine.function(Polynomial.of(atom), place)
    return periodic_value(domains, atom, place)


def _largest_factor(polynomial: Polynomial, high: int) -> int:
    """A size for the variables up to which the polynomial stays within `high`; negative if there is none."""

    def overflows(bits: int) -> bool:
        sizes = {atom: min(max(map(abs, atom.interval)), (1 << bits) - 1) for atom in polynomial.atoms}
        return sum(abs(c) * prod(map(sizes.__getitem__, term)) for term, c in polynomial.terms.items()) > high

    return (1 << bisect_left(range(high.bit_length() + 1), True, key=overflows)) // 2 - 1

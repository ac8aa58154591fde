"""Subscripts that wrap around at a boundary that is a parameter.

    a[(i + 1) % n]   for 0 <= i < n     ->     a[i + 1] if i + 1 < n,  else a[i + 1 - n]

A remainder has a few affine pieces if the dividend provably stays within a few periods. That is
never assumed: the counter of a ring buffer goes round any number of times.
"""

from __future__ import annotations

import islpy as isl

from polyscop.analysis.scev import Atom, Polynomial, Unknown
from polyscop.ir import Instruction
from polyscop.scop.construct.domains import Domains
from polyscop.scop.detect.values import is_remainder

MAX_PERIODS = 3


def periodic_value(domains: Domains, atom: Atom, place: Instruction) -> isl.PwAff | None:
    operands = _operands(domains, atom, place)
    if operands is None:
        return None
    value, period = (domains.affine.function(operand, place) for operand in operands)
    if not _never(domains, value.ge_set(period.scale_val(MAX_PERIODS)), place):
        return None
    for _ in range(MAX_PERIODS - 1):
        value = value.ge_set(period).indicator_function().cond(value.sub(period), value)
    return value


def _operands(domains: Domains, atom: Atom, place: Instruction) -> list[Polynomial] | None:
    """The dividend and the divisor of a remainder, if both are affine and the dividend is not negative."""
    affine, values = domains.affine, domains.affine.values
    if not (is_remainder(atom) and isinstance(atom, Unknown) and isinstance(atom.value, Instruction)):
        return None
    signed = atom.value.opcode == "srem"
    operands = [values.at(operand, place.block, signed) for operand in atom.value.operands]
    if not all(affine.is_affine(operand, place) and values.is_hoisted(operand) for operand in operands):
        return None
    return operands if _never(domains, affine.function(operands[0], place).neg().pos_set(), place) else None


def _never(domains: Domains, points: isl.Set, place: Instruction) -> bool:
    return bool(
        domains[place.block].intersect(points).intersect_params(domains.affine.parameters.context).is_empty()
    )

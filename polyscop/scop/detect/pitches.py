"""Model dense blocks that lie a pitch apart, where the pitch is no multiple of their own strides.

    a[y*pitch + x*channels + c], c < channels       row y starts at a + y*pitch       ->   a[y, x, c]

No shape gives these strides, so the array gets row starts. Generated code tests that the rows lie apart.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from polyscop.analysis.scev import Atom, Monomial, Polynomial, modular, wrap
from polyscop.ir import Value
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.detect.row_starts import ROW, RowStarts, RowStep
from polyscop.scop.detect.values import RegionValues

_ADDRESS_BITS = 64

_Factors = dict[Monomial, Polynomial]  # For each product of fixed values, what an offset multiplies it by.


def with_pitches(
    values: RegionValues, references: Sequence[MemoryReference], limits: Mapping[Atom, set[Atom]], depth: int
) -> list[MemoryReference]:
    """The references, with rows for each array that has a pitch.

    `limits` has what each counter is compared with. The rows are sorted for their test, which pays if
    `depth`, that of the deepest loop, leaves two loops within them.
    """
    rewritten: dict[MemoryReference, MemoryReference] = {}
    for base in dict.fromkeys(reference.base for reference in references):
        own = [reference for reference in references if reference.base is base]
        if all(r.type and not r.starts and values.is_linear(_offset(r), r.block) for r in own):
            factors = {reference: _factors(values, _offset(reference)) for reference in own}
            pitches = _pitches(values, list(factors.values()), limits)
            is_read_only = not any(reference.is_write for reference in own)
            if 0 < len(pitches) <= depth - 2 and _stay_in_rows(factors.values(), pitches, is_read_only):
                rewritten |= _in_rows(values, base, factors, pitches)
    return [rewritten.get(reference, reference) for reference in references]


def _offset(reference: MemoryReference) -> Polynomial:
    return modular(reference.offset, _ADDRESS_BITS)


def _factors(values: RegionValues, offset: Polynomial) -> _Factors:
    found: _Factors = {}
    for term, coefficient in offset.terms.items():
        fixed, counters = (tuple(a for a in term if values.is_counter(a) == moves) for moves in (False, True))
        found[fixed] = found.get(fixed, Polynomial()) + Polynomial([(counters, coefficient)])
    return found


def _pitches(
    values: RegionValues, factors: list[_Factors], limits: Mapping[Atom, set[Atom]]
) -> list[Monomial]:
    """If the length of a dense row is a stride, the strides that it has no part in, largest first."""
    strides = dict.fromkeys(stride for own in factors for stride, by in own.items() if stride and by.leaves)
    ends = {
        end
        for own in factors
        for counter in own.get((), Polynomial()).leaves
        for end in limits.get(counter, ())
    }
    lengths = [stride[0] for stride in strides if len(stride) == 1 and stride[0] in ends]
    if len(lengths) != 1:
        return []
    pitches = [stride for stride in strides if lengths[0] not in stride]
    whole = (values.as_quotient(lengths[0]) or [Polynomial()])[0]
    if any(atom in whole.leaves for pitch in pitches for atom in pitch):
        return []  # It has a shape in groups.
    return sorted(pitches, key=len, reverse=True)


def _stay_in_rows(factors: Iterable[_Factors], pitches: list[Monomial], may_overlap: bool) -> bool:
    """Whether no offset has another multiple of a pitch. Unless each has every pitch, the rows overlap."""
    atoms = {atom for pitch in pitches for atom in pitch}
    used = [{stride for stride in own if atoms.intersection(stride)} for own in factors]
    return all(own <= set(pitches) if may_overlap else own == set(pitches) for own in used)


def _in_rows(
    values: RegionValues, base: Value, factors: dict[MemoryReference, _Factors], pitches: list[Monomial]
) -> dict[MemoryReference, MemoryReference]:
    units = {
        p: math.gcd(*(own.get(p, Polynomial()).common_factor for own in factors.values())) for p in pitches
    }
    steps = (RowStep(Polynomial([(pitch, unit)]) * ROW, is_loaded=False) for pitch, unit in units.items())
    starts, rewritten = RowStarts(base, tuple(steps)), {}
    for reference, own in factors.items():
        values.hoist(reference.offset)
        rows = tuple(own.get(pitch, Polynomial()) // unit for pitch, unit in units.items())
        column = _offset(reference) - sum(starts.offsets(rows), Polynomial())
        column = (
            column if _offset(reference) == reference.offset else wrap(column, _ADDRESS_BITS, signed=True)
        )
        rewritten[reference] = replace(reference, offset=column, rows=rows, starts=starts)
    return rewritten

"""A row that is divided into equal groups, as the channels of an attention layer are into heads.

    a[t*c + h*size + i]    with size = c / heads    ->    a[t*heads*size + h*size + i]    ->    a[t][h][i]

This assumes that the division leaves no remainder.
"""

from __future__ import annotations

from dataclasses import dataclass

from polyscop.analysis.scev import Atom, Polynomial
from polyscop.ir import Instruction
from polyscop.scop.construct import sets
from polyscop.scop.construct.affine import Affine, Obligation
from polyscop.scop.construct.shapes import variable_sizes
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.detect.values import RegionValues
from polyscop.scop.source_names import expression

_Offsets = dict[MemoryReference, Polynomial]


@dataclass(frozen=True, slots=True)
class Grouping:
    """`size` is `whole / count`."""

    whole: Atom
    count: Polynomial
    size: Atom

    def applied_to(self, offsets: _Offsets) -> _Offsets:
        def image(atom: Atom) -> Polynomial | Atom:
            return self.count * self.size if atom == self.whole else atom

        return {reference: offset.map_atoms(image) for reference, offset in offsets.items()}

    def obligation(self, affine: Affine, place: Instruction) -> Obligation:
        whole, count = (expression(place.function, p) for p in (Polynomial.of(self.whole), self.count))
        remainder = affine.function(self.count * self.size - self.whole, place)
        return Obligation("shape", f"{whole} is a multiple of {count}", place, sets.outside(remainder, 0, 0))


def find_grouping(values: RegionValues, offsets: _Offsets) -> Grouping | None:
    """A division that gives these offsets a shape, if they have none without it."""

    def has_shape(offsets: _Offsets) -> bool:
        return next(variable_sizes(values, list(offsets.values())), None) is not None

    atoms = dict.fromkeys(
        atom for offset in offsets.values() for atom in offset.atoms if values.is_fixed(atom)
    )
    groupings = [found for atom in atoms if (found := _grouping(values, atom)) and found.whole in atoms]
    if not groupings or has_shape(offsets):
        return None
    return next((grouping for grouping in groupings if has_shape(grouping.applied_to(offsets))), None)


def _grouping(values: RegionValues, atom: Atom) -> Grouping | None:
    if (operands := values.as_quotient(atom)) is None:
        return None
    whole, count = operands
    dividend = next(iter(whole.leaves), None) if whole.atom else None
    return Grouping(dividend, count, atom) if dividend and values.is_fixed(count) else None

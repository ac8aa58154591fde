"""Strides that are given in bytes at run time, as Fortran's descriptors and NumPy's buffers give them.

    base + s*i + t*j    for 8-byte elements    ->    base + 8*i + 8*(t / 8)*j    if s = 8 and 8 divides t

One of several strides is assumed to be that of adjacent elements. Generated code leaves sections
and transposed views to the original loops.
"""

from __future__ import annotations

from polyscop.analysis.scev import Atom, Iteration, Polynomial, Unknown, divide
from polyscop.ir import Load
from polyscop.scop.construct import sets
from polyscop.scop.construct.affine import Affine, Obligation
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.source_names import expression

FORTRAN_DIMENSION_BYTES = 24  # A lower bound, an extent and a stride.


def in_whole_elements(
    affine: Affine, offsets: dict[MemoryReference, Polynomial], size: int
) -> dict[MemoryReference, Polynomial]:
    """Offsets that are multiples of `size`, if assuming something of their strides can make them so."""
    depths: dict[Atom, int] = {}  # Each stride, with the deepest loop that steps by it.
    for offset in offsets.values():
        for term, coefficient in offset.terms.items():
            loops = [
                atom.loop for atom in term if isinstance(atom, Iteration) and affine.values.is_counter(atom)
            ]
            strides = [atom for atom in term if isinstance(atom, Unknown) and affine.values.is_fixed(atom)]
            if coefficient % size and len(term) == 2 and loops and strides:
                depths[strides[0]] = max(depths.get(strides[0], 0), loops[0].depth)
    whole = {stride: divide("floordiv", Polynomial.of(stride), size) * size for stride in depths}
    if len(depths) > 1:
        whole[_first_in_descriptor(affine, list(depths)) or max(depths, key=depths.__getitem__)] = (
            Polynomial.of(size)
        )
    found = {reference: offset.map_atoms(lambda a: whole.get(a, a)) for reference, offset in offsets.items()}
    if any(offset.common_factor % size for offset in found.values()):
        return offsets
    for stride, value in whole.items():
        claim = f"is {size}" if value.constant else f"is a multiple of {size}"
        text = f"the stride {expression(affine.outline.function, Polynomial.of(stride))} {claim}"
        for place in (
            reference.instruction for reference, offset in offsets.items() if stride in offset.atoms
        ):
            violated = sets.outside(affine.function(value - stride, place), 0, 0)
            affine.obligations.append(Obligation("shape", text, place, violated))
    return found


def _first_in_descriptor(affine: Affine, strides: list[Atom]) -> Atom | None:
    """The stride of the first dimension, if all are read from one Fortran descriptor."""
    loads = [s.value for s in strides if isinstance(s, Unknown) and isinstance(s.value, Load)]
    if len(loads) < len(strides):
        return None
    addresses = [affine.values.evolution.signed(load.pointer) for load in loads]
    gaps = [(address - addresses[0]).constant for address in addresses]
    known = [gap for gap in gaps if gap is not None and gap % FORTRAN_DIMENSION_BYTES == 0]
    return strides[known.index(min(known))] if len(known) == len(strides) else None

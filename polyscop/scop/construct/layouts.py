"""The element type and the shape of the array behind one base pointer, and what each reference touches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice, pairwise

import islpy as isl

from polyscop.analysis.scev import Polynomial
from polyscop.diagnostics import Rejection
from polyscop.ir import IntType, Type
from polyscop.scop import rejections
from polyscop.scop.construct.domains import Domains
from polyscop.scop.construct.shapes import constant_strides, divided, index_steps, split, variable_sizes
from polyscop.scop.construct.subscripts import Fitting, elements, span
from polyscop.scop.construct.unwrapping import unwrapped, unwrapped_offset
from polyscop.scop.detect.references import Reference
from polyscop.scop.sources import value_name

MAX_GUESSES = 6  # At the sizes that are not constant.


@dataclass(frozen=True, slots=True)
class Footprint:
    relation: isl.Map  # From counters to elements; neither space has a name.
    reason: Rejection | None  # Why it only covers what is touched.


@dataclass(frozen=True, slots=True)
class Layout:
    element_type: Type
    sizes: list[isl.PwAff]  # Of all dimensions but the outermost, as functions of the parameters.
    footprints: dict[Reference, Footprint]


def find_layout(domains: Domains, references: Sequence[Reference]) -> Layout:
    """`references` are all that have one base. What the result needs is added to the obligations."""
    return _Search(domains, references).best()


class _Search:
    def __init__(self, domains: Domains, references: Sequence[Reference]) -> None:
        self.domains, self.affine, self.references = domains, domains.affine, references
        self.values, self.data = self.affine.values, domains.outline.function.module.layout
        self.name = value_name(domains.outline.function, references[0].base)
        bits = self.values.evolution.bits(references[0].base)
        offsets = {r: unwrapped_offset(domains, r.offset, bits, r.instruction) for r in references}
        lengths = {r: unwrapped_offset(domains, r.length, bits, r.instruction) for r in references}
        types = list(dict.fromkeys(reference.type for reference in references if reference.type))
        if len(types) == 1 and all(o.common_factor % self.data.size(types[0]) == 0 for o in offsets.values()):
            lengths |= {
                r: Polynomial.of(self.data.size(r.type)) for r in references if r.type
            }  # With padding.
        parts = (*offsets.values(), *lengths.values())
        self.unit = (math.gcd(*(part.common_factor for part in parts)) or 1) if types else 1
        fitting = (type for type in types if self.data.size(type) == self.unit)
        self.element_type = next(fitting, IntType(8 * self.unit))
        unit = Polynomial.of(self.unit)
        self.offsets = {reference: divided(offset, unit)[0] for reference, offset in offsets.items()}
        self.lengths = {reference: divided(length, unit)[0] for reference, length in lengths.items()}

    def best(self) -> Layout:
        """The first shape that fits. The flat one always does, though it may not be exact."""
        for strides, sizes, may_straddle in self._guesses():
            fitting = Fitting(self.domains, self.name, sizes, may_straddle)
            footprints = {}
            for reference in self.references:
                if (found := self._footprint(fitting, reference, strides)) is None:
                    break
                footprints[reference] = found
            else:
                self.affine.obligations += fitting.obligations
                return Layout(self.element_type, list(map(self._size, sizes)), footprints)
        raise AssertionError("a flat array needs no assumption")

    def _size(self, size: Polynomial) -> isl.PwAff:
        """Without the cases in which nothing is accessed, such as Fortran's `max(n, 0)` has."""
        function = self.affine.function(size, self.references[0].instruction).project_domain_on_params()
        if function.n_piece() > 1:
            runs = (self.domains[reference.block].params() for reference in self.references)
            pieces = function.intersect_params(reduce(isl.Set.union, runs)).coalesce().get_pieces()
            return isl.PwAff.from_aff(pieces[0][1]) if len(pieces) == 1 else function
        return function

    def _guesses(self) -> Iterator[tuple[list[int], list[Polynomial], bool]]:
        """The constant strides in bytes, all inner sizes, and whether subscripts may leave their rows."""
        ends = [self.offsets[r] + self.lengths[r] for r in self.references]
        for may_straddle in (False, True):
            for strides in constant_strides(self.values, self.references, self.unit):
                fixed = [Polynomial.of(outer // inner) for outer, inner in pairwise([*strides, self.unit])]
                outermost = [split(offset, fixed)[0] for offset in (*self.offsets.values(), *ends)]
                for sizes in islice(variable_sizes(self.values, outermost), MAX_GUESSES):
                    yield strides, sizes + fixed, may_straddle
        yield [], [], False

    def _subscripts(
        self, reference: Reference, sizes: Sequence[Polynomial], strides: list[int]
    ) -> list[Polynomial]:
        """Indices that step over rows of a constant size are taken as written. Division finds the rest."""
        written = dict.fromkeys([*strides, self.unit], Polynomial())
        for index, type in index_steps(reference.pointer, self.data) if strides else ():
            value = self.values.at(index, reference.block)
            if self.data.size(type) in written and value.leaves.keys() <= reference.offset.leaves.keys():
                written[self.data.size(type)] += unwrapped(self.domains, value, reference.instruction)
        rest = self.offsets[reference]
        for stride, subscript in written.items():
            rest -= subscript * (stride // self.unit)
        variable = len(sizes) - len(strides)
        outer, *inner = map(Polynomial.__add__, split(rest, sizes[variable:]), written.values())
        return split(outer, sizes[:variable]) + inner

    def _footprint(self, fitting: Fitting, reference: Reference, strides: list[int]) -> Footprint | None:
        place, length = reference.instruction, self.lengths[reference]
        depth, is_single = self.affine.depth(place), length.constant == 1
        sizes = [self.affine.function(size, place) for size in fitting.sizes]
        subscripts = self._subscripts(reference, fitting.sizes, strides)
        first = fitting.fit(subscripts, place, is_boundary=not is_single)
        if first is None:
            return None
        unknown = [subscript for subscript in subscripts if not self.affine.is_affine(subscript, place)]
        if is_single:
            relation = elements(first, sizes, depth)
        else:
            ends = list(map(Polynomial.__add__, subscripts, split(length, fitting.sizes)))
            unknown += [end for end in ends if not self.affine.is_affine(end, place)]
            end = fitting.fit(ends, place, is_boundary=True)
            if end is None:
                return None
            relation = span(first, end, sizes, depth)
        reason = rejections.unknown_subscript(self.values, reference, unknown[0]) if unknown else None
        return Footprint(relation, reason)

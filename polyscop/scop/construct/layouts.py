"""The element type and the shape of the array behind one base pointer, and what each reference touches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice, pairwise, product

import islpy as isl

from polyscop.analysis.scev import Division, Polynomial
from polyscop.analysis.scev.quotients import leading_term
from polyscop.ir import IntType, Type
from polyscop.ir.debuginfo import is_fortran
from polyscop.ir.effects import FREE_SUBSCRIPTS
from polyscop.scop.construct import sets
from polyscop.scop.construct.domains import Domains
from polyscop.scop.construct.groups import find_grouping
from polyscop.scop.construct.origins import origin_shifts
from polyscop.scop.construct.shapes import (
    constant_strides,
    declared_strides,
    sizes_between,
    split,
    typed_indices,
    variable_sizes,
    written_strides,
)
from polyscop.scop.construct.strides import in_whole_elements
from polyscop.scop.construct.subscripts import Fitting, are_exact, elements, span
from polyscop.scop.construct.unwrapping import unwrapped, unwrapped_offset
from polyscop.scop.detect import rejections
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.detect.rejections import Rejected
from polyscop.scop.source_names import without_wraps
from polyscop.support.diagnostics import Rejection

MAX_GUESSES = 6  # At the sizes that are not constant.


@dataclass(frozen=True, slots=True)
class Footprint:
    relation: isl.Map  # From counters to elements; neither space has a name.
    reason: Rejection | None  # Why it only covers what is touched.


@dataclass(frozen=True, slots=True)
class ArrayLayout:
    element_type: Type
    sizes: list[isl.PwAff]  # Of all dimensions but the outermost, as functions of the parameters.
    footprints: dict[MemoryReference, Footprint]


def find_layout(domains: Domains, references: Sequence[MemoryReference]) -> ArrayLayout:
    """Choose the element type and shape of the array behind all `references` to one base pointer.

    What the result needs is added to the obligations.
    """
    search = _ShapeSearch(domains, references)
    layout = search.in_groups() or search.best()
    if (starts := references[0].starts) is None:
        return layout
    for reference in references if starts.is_table else ():  # New code can address only whole elements there.
        if reference.type and search.data.size(reference.type) != search.unit:
            raise Rejected(rejections.mixed_sizes(reference.instruction, starts.origin))
    footprints = {r: _in_its_row(domains, r, footprint) for r, footprint in layout.footprints.items()}
    return replace(layout, footprints=footprints)


def _in_its_row(domains: Domains, reference: MemoryReference, footprint: Footprint) -> Footprint:
    """`footprint`, with the subscripts of the row in front. Raises `Rejected` unless all are exact."""
    place, relation = reference.instruction, footprint.relation
    if footprint.reason:
        raise Rejected(footprint.reason)
    for row in reversed(reference.rows):
        ranges = Fitting(domains, reference.base, []).fit([unwrapped(domains, row, place)], place)
        if not ranges or not are_exact(ranges):
            raise Rejected(rejections.unknown_subscript(domains.affine.values, reference, row))
        relation = elements(ranges, [], domains.affine.depth(place)).flat_range_product(relation)
    return Footprint(relation, None)


class _ShapeSearch:
    def __init__(self, domains: Domains, references: Sequence[MemoryReference]) -> None:
        self.domains, self.affine, self.references = domains, domains.affine, references
        self.values, self.data = self.affine.values, domains.outline.function.module.layout
        self.base = references[0].base
        bits = self.values.evolution.bits(self.base)
        offsets = {r: unwrapped_offset(domains, r.offset, bits, r.instruction) for r in references}
        lengths = {r: unwrapped_offset(domains, r.length, bits, r.instruction) for r in references}
        types = list(dict.fromkeys(reference.type for reference in references if reference.type))
        if len(types) == 1:
            offsets = in_whole_elements(self.affine, offsets, self.data.size(types[0]))
        if len(types) == 1 and all(reference.type for reference in references):  # None touches padding.
            size = self.data.size(types[0])
            if all(offset.common_factor % size == 0 for offset in offsets.values()):
                lengths = dict.fromkeys(references, Polynomial.of(size))
        parts = (*offsets.values(), *lengths.values())
        common = (math.gcd(*(part.common_factor for part in parts)) or 1) if types else 1
        self.element_type = next(  # An i24 would not do for 3 bytes: in an array it takes 4.
            type
            for size in (common, common & -common, 1)
            for type in (*types, IntType(8 * size))
            if self.data.size(type) == size
        )
        self.unit = self.data.size(self.element_type)
        self.offsets = {reference: offset // self.unit for reference, offset in offsets.items()}
        self.lengths = {reference: length // self.unit for reference, length in lengths.items()}

    def in_groups(self) -> ArrayLayout | None:
        """An exact layout that needs a row to be a whole number of groups."""
        written = self.offsets
        if self.values.plain or (grouping := find_grouping(self.values, written)) is None:
            return None
        self.offsets = grouping.applied_to(written)
        layout, self.offsets = self.best(), written
        if any(footprint.reason for footprint in layout.footprints.values()):
            return None
        self.affine.obligations += [grouping.obligation(self.affine, r.instruction) for r in self.references]
        return layout

    def best(self) -> ArrayLayout:
        """The first shape that fits. The flat one always does, though it may not be exact."""
        for strides, sizes, may_straddle in self._guesses():
            if (self.base, tuple(sizes)) in self.affine.refuted:
                continue
            margins = [] if may_straddle or not sizes else self._margins(sizes, strides)
            fitting = Fitting(self.domains, self.base, sizes, may_straddle, margins)
            footprints = self._footprints(fitting, strides)
            if footprints and (strides or self._is_plausible(fitting)):
                self.affine.obligations += fitting.obligations
                return ArrayLayout(self.element_type, list(map(self._size, sizes)), footprints)
        raise AssertionError("a flat array needs no assumption")

    def _margins(self, sizes: list[Polynomial], strides: list[int]) -> list[isl.PwAff]:
        """How far below zero each inner subscript goes, in a function whose arrays have no declared bounds.

        Rows of any one range name different elements, and in the order of their addresses.
        """
        if FREE_SUBSCRIPTS not in self.domains.outline.function.attributes or self.references[0].starts:
            return []
        reached = [sets.universe(1).fix_val(sets.SET, 0, 0) for _ in sizes]
        for reference in self.references:
            place, subscripts = reference.instruction, self._subscripts(reference, sizes, strides)
            if reference.type is None or not all(self.affine.is_affine(each, place) for each in subscripts):
                return []
            functions = (isl.Map.from_pw_aff(self.affine.function(each, place)) for each in subscripts[1:])
            values = (self.domains[reference.block].apply(function) for function in functions)
            reached = list(map(isl.Set.union, reached, values))
        if not all(each.dim_has_lower_bound(sets.SET, 0) for each in reached):
            return []
        return [each.coalesce().dim_min(0).neg().coalesce() for each in reached]

    def _footprints(self, fitting: Fitting, strides: list[int]) -> dict[MemoryReference, Footprint] | None:
        footprints = {}
        is_flat = not strides and not declared_strides(self.values, self.references)
        shifts = origin_shifts(
            self.domains, self.offsets.values() if is_flat else [Polynomial()], fitting.sizes
        )
        for reference in self.references:
            subscripts = map(Polynomial.__add__, self._subscripts(reference, fitting.sizes, strides), shifts)
            if (found := self._footprint(fitting, reference, list(subscripts))) is None:
                return None
            footprints[reference] = found
        return footprints

    def _is_plausible(self, fitting: Fitting) -> bool:
        """Whether `fitting` restricts accesses without a row index only as it does the others.

        A loop over `a[i]` may well run through all rows, unless its bound is one that the rows have too.
        """
        rowless = {
            reference.instruction
            for reference, offset in self.offsets.items()
            if not (split(offset, fitting.sizes)[0].terms or self.values.is_fixed(offset))
        }
        bounds: dict[bool, set[str]] = {True: set(), False: set()}
        for obligation in fitting.obligations if rowless else ():
            violations = self.domains.violations(obligation).gist(self.affine.parameters.context)
            bounds[obligation.place in rowless].update(sets.parameters_in(violations))
        return bounds[True] <= bounds[False]

    def _size(self, size: Polynomial) -> isl.PwAff:
        """`size` as a function of the parameters, without the cases in which nothing is accessed.

        Fortran's `max(n, 0)` so becomes `n`.
        """
        function = self.affine.function(size, self.references[0].instruction).project_domain_on_params()
        if function.n_piece() > 1:
            runs = (self.domains[reference.block].params() for reference in self.references)
            pieces = function.intersect_params(reduce(isl.Set.union, runs)).coalesce().get_pieces()
            return isl.PwAff.from_aff(pieces[0][1]) if len(pieces) == 1 else function
        return function

    def _sizes_with(self, strides: list[Polynomial]) -> list[Polynomial]:
        """The sizes that give these strides, if they account for all of the array's addresses."""
        sizes = sizes_between(list(map(without_wraps, strides)))
        if self.values.plain and any(leading_term(size)[1] < 0 for size in sizes):
            return []
        offsets = self.offsets.items()
        parts = (
            ((part, r.instruction) for r, offset in offsets for part in split(offset, sizes)) if sizes else ()
        )
        atoms = {atom for offset in self.offsets.values() for atom in offset.atoms}
        is_plain = len(constant_strides(self.values, self.references, self.unit)) == 1
        is_complete = is_plain and all(self.affine.is_affine(part, place) for part, place in parts)
        return sizes if is_complete and all(atoms.issuperset(size.atoms) for size in sizes) else []

    def _guesses(self) -> Iterator[tuple[list[int], list[Polynomial], bool]]:
        """The shapes to try, best first.

        Each has the constant strides in bytes, all inner sizes, and whether subscripts may leave their rows.
        """
        ends = [self.offsets[r] + self.lengths[r] for r in self.references]
        declared = declared_strides(self.values, self.references)
        if stated := self._sizes_with(declared or written_strides(self.values, self.references, self.unit)):
            yield [], stated, False
        tries = list(product((False, True), constant_strides(self.values, self.references, self.unit)))
        if not self.values.plain and any(isinstance(a, Division) for end in ends for a in end.atoms):
            tries.sort(key=lambda each: not each[1])  # Flat, `a[t % 2][i][j]` is far too slow to analyse.
        for may_straddle, strides in tries:
            fixed = [Polynomial.of(outer // inner) for outer, inner in pairwise([*strides, self.unit])]
            outermost = [split(offset, fixed)[0] for offset in (*self.offsets.values(), *ends)]
            for sizes in islice(variable_sizes(self.values, outermost), MAX_GUESSES):
                yield strides, sizes + fixed, may_straddle
        yield [], [], False

    def _subscripts(
        self, reference: MemoryReference, sizes: Sequence[Polynomial], strides: list[int]
    ) -> list[Polynomial]:
        """The subscripts of `reference` in an array of these `sizes`.

        Indices that step over rows of a constant size are taken as written, and division finds the rest.
        """
        written = dict.fromkeys([*strides, self.unit], Polynomial())
        is_typed = bool(strides) and not is_fortran(reference.block.function)  # flang has one flat index.
        for index, type in typed_indices(reference.pointer, self.data) if is_typed else ():
            value = self.values.at(index, reference.block)
            if self.data.size(type) in written and value.leaves.keys() <= reference.offset.leaves.keys():
                written[self.data.size(type)] += unwrapped(self.domains, value, reference.instruction)
        rest = self.offsets[reference]
        for stride, subscript in written.items():
            rest -= subscript * (stride // self.unit)
        variable = len(sizes) - len(strides)
        outer, *inner = map(Polynomial.__add__, split(rest, sizes[variable:]), written.values())
        return split(outer, sizes[:variable]) + inner

    def _footprint(
        self, fitting: Fitting, reference: MemoryReference, subscripts: list[Polynomial]
    ) -> Footprint | None:
        place, length = reference.instruction, self.lengths[reference]
        depth, is_single = self.affine.depth(place), length.constant == 1
        sizes = [self.affine.function(size, place) for size in fitting.sizes]
        ends = list(map(Polynomial.__add__, subscripts, split(length, fitting.sizes)))
        first = fitting.fit(subscripts, place, is_boundary=not is_single)
        end = first if is_single or first is None else fitting.fit(ends, place, is_boundary=True)
        if first is None or end is None:
            return None
        relation = elements(first, sizes, depth) if is_single else span(first, end, sizes, depth)
        if are_exact(first) and are_exact(end):
            return Footprint(relation, None)
        culprit = next(part for part in subscripts + ends if not self.affine.is_affine(part, place))
        return Footprint(relation, rejections.unknown_subscript(self.values, reference, culprit))

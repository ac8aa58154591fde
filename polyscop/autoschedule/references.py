"""An access as integers: how its subscripts, and so its address, move with each loop."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import pairwise
from math import prod

import islpy as isl

from polyscop.analysis.loops import Loop
from polyscop.analysis.scev import scalar_evolution
from polyscop.analysis.scev.variation import data_loops
from polyscop.autoschedule.linear import LinearForm
from polyscop.ir import DataLayout, MemoryInstruction
from polyscop.scop.model import MemoryAccess
from polyscop.scop.source_names import without_wraps

_SHORT_STRIDE = 4
_SHORT_PERIOD = 4
_BENT = 2  # Stands in for the stride of a subscript that is not affine.
_FAR = 1000  # Stands in for a row length or a stride that is not known.


class Stride(Enum):
    ZERO = auto()
    UNIT = auto()  # To the next or the previous element.
    SHORT = auto()  # A few elements on, so that shuffles can pick them out of whole vectors.
    WIDE = auto()


@dataclass(frozen=True, eq=False)
class AccessPattern:
    """An access, with its subscripts as functions of the axes."""

    access: MemoryAccess
    subscripts: tuple[LinearForm, ...]
    element_bytes: int
    pitches: tuple[int, ...]  # The elements that one step of each subscript skips; a guess if not stated.
    sharers: frozenset[str] = frozenset()  # All statements that use it, if it is a scalar of one loop body.

    @cached_property
    def axes(self) -> set[int]:
        return {axis for subscript in self.subscripts for axis in subscript.used}

    @cached_property
    def is_bent(self) -> bool:
        """Whether a subscript is clamped or wraps around, so that each lane needs an address of its own."""
        return self.access.exact and self.access.relation.n_basic_map() > 1

    @cached_property
    def rank(self) -> int:
        """How many subscripts move through a dimension that may be long."""
        is_long = [True, *(outer > _SHORT_STRIDE * inner for outer, inner in pairwise(self.pitches))]
        return sum(
            bool(subscript.used) and long for subscript, long in zip(self.subscripts, is_long, strict=False)
        )

    @property
    def element(self) -> object:
        """Equal for references, in one loop body, to the same element."""
        return self.access.array, self.subscripts

    def line(self, axis: int) -> object:
        """Equal for references that walk the same elements along `axis`, a few steps apart."""
        return self.access.array, *(s.shifted(-s.constant) if s.terms[axis] else s for s in self.subscripts)

    def lengths(self, box: Sequence[int]) -> list[int]:
        """How many values each subscript spans while the axes run this far."""
        return [1 + sum(abs(s.terms[axis]) * (box[axis] - 1) for axis in s.used) for s in self.subscripts]

    def sizes(self, trips: Sequence[int]) -> list[int]:
        """The array's shape. Where that is not stated, it is as small as these trip counts allow."""
        stated = [_FAR, *(outer // inner for outer, inner in pairwise(self.pitches))]
        own = zip(self.subscripts, self.lengths(trips), stated, strict=False)
        return [length if subscript.used and size == _FAR else size for subscript, length, size in own]

    def step(self, axis: int, trips: Sequence[int]) -> int:
        """The elements that one step along `axis` skips, in an array of those `sizes`."""
        lengths = self.sizes(trips)
        return abs(sum(s.terms[axis] * prod(lengths[k + 1 :]) for k, s in enumerate(self.subscripts)))

    def stride(self, axis: int) -> Stride:
        if axis not in self.axes:
            return Stride.ZERO
        if self.is_bent and any(s.terms[axis] == _BENT for s in self.subscripts):
            return Stride.WIDE
        step = abs(sum(s.terms[axis] * pitch for s, pitch in zip(self.subscripts, self.pitches, strict=True)))
        return Stride.UNIT if step == 1 else Stride.SHORT if 1 < step <= _SHORT_STRIDE else Stride.WIDE


def reference_to(
    access: MemoryAccess, subscripts: list[LinearForm], counters: tuple[LinearForm, ...], layout: DataLayout
) -> AccessPattern:
    """Restate `subscripts`, functions of the counters, with `counters`, functions of the axes."""
    restated = tuple(subscript.substituted(counters) for subscript in subscripts)
    return AccessPattern(access, restated, layout.size(access.array.element_type), _pitches(access))


def subscripts_of(access: MemoryAccess, domain: isl.Set, loops: Sequence[Loop]) -> list[LinearForm]:
    """The subscripts of `access` as functions of the counters.

    One that is not affine counts as a stride of two along every loop that it may depend on, unless it only
    alternates between a few buffers, like `t % 2`, and so counts as fixed.
    """
    relation = access.relation.align_params(domain.get_space())
    rank, depth = relation.dim(isl.dim_type.out), domain.dim(isl.dim_type.set)
    no_parameters = (0,) * domain.dim(isl.dim_type.param)
    if access.exact and not relation.is_single_valued():
        relation = relation.intersect_domain(domain)  # Its pieces may overlap where nothing runs.
    if relation.is_empty() or not relation.is_single_valued():
        if access.exact or not isinstance(access.value, MemoryInstruction):
            return [LinearForm((_FAR,) * depth, no_parameters)] * rank
        return _from_data(access.value, relation, domain, loops)
    return _single_valued(relation, domain)


def _from_data(
    access: MemoryInstruction, relation: isl.Map, domain: isl.Set, loops: Sequence[Loop]
) -> list[LinearForm]:
    """A subscript that is not known moves as the address does, unless a known one accounts for that."""
    rank = relation.dim(isl.dim_type.out)
    alone = (
        relation.project_out(isl.dim_type.out, k + 1, rank - k - 1).project_out(isl.dim_type.out, 0, k)
        for k in range(rank)
    )
    forms = [
        _single_valued(one, domain)[0] if not one.is_empty() and one.is_single_valued() else None
        for one in alone
    ]
    known = {loops[depth] for form in forms if form for depth in form.used}
    steps = [
        0 if loop in known and step is not None else step
        for loop, step in zip(loops, _steps(access, loops), strict=True)
    ]
    unknown = LinearForm(
        tuple(_FAR if step is None else step for step in steps), (0,) * domain.dim(isl.dim_type.param)
    )
    return [form or unknown for form in forms]


def _steps(access: MemoryInstruction, loops: Sequence[Loop]) -> Iterator[int | None]:
    """By how many elements the address moves along each loop. None where that depends on data."""
    evolution, size = (
        scalar_evolution(access.function),
        access.function.module.layout.size(access.accessed_type),
    )
    address, from_data = (
        without_wraps(evolution.signed(access.pointer)),
        data_loops(evolution, access.pointer),
    )
    for loop in loops:
        parts = address.split(evolution.iteration(loop))
        step = parts[1].constant if parts else None
        yield None if loop in from_data else _FAR if step is None else step // size


def _single_valued(relation: isl.Map, domain: isl.Set) -> list[LinearForm]:
    rank, depth = relation.dim(isl.dim_type.out), domain.dim(isl.dim_type.set)
    function, no_parameters = relation.as_pw_multi_aff(), (0,) * domain.dim(isl.dim_type.param)
    subscripts = []
    for index in range(rank):
        pieces = [aff for _, aff in function.get_at(index).coalesce().get_pieces()]
        used = (any(aff.involves_dims(isl.dim_type.in_, d, 1) for aff in pieces) for d in range(depth))
        forms = [LinearForm.of(aff) for aff in pieces]
        affine = forms[0] if len({form and form.terms for form in forms}) == 1 else None
        is_periodic = affine is None and _takes_few_values(relation.intersect_domain(domain).range(), index)
        subscripts.append(
            affine or LinearForm(tuple(_BENT * (moves and not is_periodic) for moves in used), no_parameters)
        )
    return subscripts


def _takes_few_values(elements: isl.Set, index: int) -> bool:
    span = elements.dim_max_val(index).sub(elements.dim_min_val(index))
    return bool(span.is_int() and span.to_python() < _SHORT_PERIOD)


def _pitches(access: MemoryAccess) -> tuple[int, ...]:
    pitches = [1]
    for size in reversed(access.array.shape[1:]):
        stated = size.floor().max_val() if size is not None else None
        pitches.append(pitches[-1] * (stated.to_python() if stated is not None and stated.is_int() else _FAR))
    return tuple(reversed(pitches[: len(access.array.shape)]))

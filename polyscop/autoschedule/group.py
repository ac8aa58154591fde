"""A scheduling problem: some statements, the loops already chosen around them, and the dependences left."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import islpy as isl

from polyscop.autoschedule.linear import LinearForm
from polyscop.autoschedule.work import Work
from polyscop.polyhedra.helpers import maps_in
from polyscop.schedule.marks import Jam, Vectorize


@dataclass(frozen=True, eq=False)
class Row:
    """One loop of a schedule: the iteration in which each statement's instances run."""

    values: dict[Work, LinearForm]
    axes: dict[Work, int]  # What it steps along. A statement without an entry runs in one iteration only.

    def skewed(self, other: Row, factor: int) -> Row:
        return Row(
            {work: value.plus(other.values[work], factor) for work, value in self.values.items()}, self.axes
        )


@dataclass(frozen=True, slots=True)
class Strip:
    """A loop whose iterations run in bunches, side by side in the innermost loop body."""

    row: Row
    directive: Jam | Vectorize

    @property
    def lanes(self) -> int:
        return self.directive.lanes

    @property
    def width(self) -> int:
        return self.directive.width


@dataclass(frozen=True, eq=False)
class WorkDependence:
    """The dependences from one statement to another."""

    source: Work
    sink: Work
    pairs: isl.Set  # Wrapped: [source -> sink].
    is_binding: bool  # False for updates of a reduction that may swap, and only must not run at once.
    _least: dict[tuple[LinearForm, LinearForm], float] = field(default_factory=dict)

    def least_distance(self, at_source: LinearForm, at_sink: LinearForm) -> float:
        """The smallest `at_sink - at_source`, for any values of the parameters."""
        if (at_source, at_sink) not in self._least:
            least = self.pairs.min_val(self._distance(at_source, at_sink))
            self._least[at_source, at_sink] = least.to_python() if least.is_int() else float("-inf")
        return self._least[at_source, at_sink]

    def is_carried_by(self, row: Row) -> bool:
        at_source, at_sink = row.values[self.source], row.values[self.sink]
        backwards = self.least_distance(at_source.times(-1), at_sink.times(-1))
        return backwards < 0 or self.least_distance(at_source, at_sink) < 0

    def within_iteration(self, row: Row) -> WorkDependence | None:
        if not self.is_carried_by(row):
            return self
        distance = self._distance(row.values[self.source], row.values[self.sink])
        return self.restricted(self.pairs.intersect(distance.zero_basic_set()))

    def within_block(self, row: Row, size: int) -> WorkDependence | None:
        at_source, at_sink = row.values[self.source], row.values[self.sink]
        ends = (
            self._distance(at_source.times(-1), at_sink.times(0)),
            self._distance(at_source.times(0), at_sink),
        )
        first, second = (end.scale_down_val(size).floor() for end in ends)
        return self.restricted(self.pairs.intersect(first.eq_set(second)))

    def restricted(self, pairs: isl.Set) -> WorkDependence | None:
        return None if pairs.is_empty() else WorkDependence(self.source, self.sink, pairs, self.is_binding)

    def _distance(self, at_source: LinearForm, at_sink: LinearForm) -> isl.Aff:
        first, second = at_source.substituted(self.source.axes), at_sink.substituted(self.sink.axes)
        offset = second.offset(0).plus(first.offset(0), -1)
        distance = LinearForm(first.times(-1).terms + second.terms, offset.parameters, offset.constant)
        return distance.to_aff(self.pairs.get_space())


@dataclass(frozen=True, eq=False)
class Group:
    """Statements to be scheduled together, within the loops, strips and tiles chosen so far."""

    works: tuple[Work, ...]  # In the original order.
    edges: tuple[WorkDependence, ...]
    outer: tuple[Row, ...] = ()
    strips: tuple[Strip, ...] = ()
    blocks: tuple[tuple[Row, int], ...] = ()
    memo: dict[object, Any] = field(default_factory=dict)  # The cost model's. Derived groups share it.

    @staticmethod
    def of(works: list[Work], binding: isl.UnionMap, unordered: isl.UnionMap | None = None) -> Group:
        edges = _edges(works, binding, True) + ([] if unordered is None else _edges(works, unordered, False))
        return Group(tuple(works), tuple(edges))

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for equal problems, in whatever order the outer loops were chosen."""
        outer = frozenset(tuple(row.values[work] for work in self.works) for row in self.outer)
        strips = tuple((tuple(s.row.values[work] for work in self.works), s.directive) for s in self.strips)
        return self.works, outer, strips

    @cached_property
    def anchor(self) -> Work:
        """The statement that the others are lined up with: the busiest of those with most loops left."""
        return max(self.works, key=lambda work: (len(self.free_axes(work)), work.weight))

    @property
    def depth(self) -> int:
        return len(self.free_axes(self.anchor))

    def free_axes(self, work: Work) -> list[int]:
        taken = {row.axes.get(work) for row in (*self.outer, *(strip.row for strip in self.strips))}
        return [axis for axis in range(work.depth) if axis not in taken and axis not in work.implied]

    def extents(self) -> dict[Work, tuple[int, ...]]:
        """How far each statement still runs along each of its axes."""
        extents = {}
        for work in self.works:
            limits = {row.axes.get(work): size for row, size in self.blocks}
            limits |= {row.axes.get(work): 1 for row in self.outer}
            limits |= {strip.row.axes.get(work): strip.width for strip in self.strips}
            extents[work] = tuple(
                min(trips, limits.get(axis, trips)) for axis, trips in enumerate(work.trips)
            )
        return extents

    def is_parallel(self, row: Row) -> bool:
        return not any(edge.is_carried_by(row) for edge in self.edges)

    def inside(self, row: Row) -> Group:
        """The problem within one iteration of a loop."""
        edges = (edge.within_iteration(row) for edge in self.edges)
        return replace(self, edges=tuple(filter(None, edges)), outer=(*self.outer, row))

    def inside_strip(self, strip: Strip) -> Group:
        """The problem within a strip. Its iterations run side by side, so all dependences remain."""
        return replace(self, strips=(*self.strips, strip))

    def inside_block(self, row: Row, size: int) -> Group:
        edges = (edge.within_block(row, size) for edge in self.edges)
        return replace(self, edges=tuple(filter(None, edges)), blocks=(*self.blocks, (row, size)))

    def among(self, instances: isl.UnionSet) -> Group:
        """The problem for only some of the statements' instances."""
        sets = {work: instances.extract_set(work.domain.get_space()) for work in self.works}
        edges = (
            edge.restricted(
                edge.pairs.intersect(isl.Map.from_domain_and_range(sets[edge.source], sets[edge.sink]).wrap())
            )
            for edge in self.edges
        )
        return replace(self, edges=tuple(filter(None, edges)))

    def only(self, works: list[Work]) -> Group:
        edges = tuple(edge for edge in self.edges if edge.source in works and edge.sink in works)
        return replace(self, works=tuple(work for work in self.works if work in works), edges=edges)

    @cached_property
    def components(self) -> list[Group]:
        """The strongly connected components of the dependences, in a legal order close to the source's."""
        if len(self.works) == 1:
            return [self]
        before = {work: {work} for work in self.works}
        for edge in self.edges:
            if edge.is_binding:
                before[edge.sink].add(edge.source)
        for middle in self.works:
            for work in self.works:
                if middle in before[work]:
                    before[work] |= before[middle]
        components = []
        pending = list(self.works)
        while pending:
            first = next(w for w in pending if all(w in before[p] for p in before[w].intersection(pending)))
            components.append(self.only([work for work in pending if work in before[first]]))
            pending = [work for work in pending if work not in before[first]]
        return components


def _edges(works: list[Work], dependences: isl.UnionMap, is_binding: bool) -> list[WorkDependence]:
    by_name = {work.statement.name: work for work in works}
    edges = []
    for relation in maps_in(dependences):
        source, sink = (by_name[relation.get_tuple_name(end)] for end in (isl.dim_type.in_, isl.dim_type.out))
        if not relation.is_empty():
            edges.append(
                WorkDependence(
                    source, sink, relation.align_params(source.domain.get_space()).wrap(), is_binding
                )
            )
    return sorted(edges, key=lambda edge: (works.index(edge.source), works.index(edge.sink)))

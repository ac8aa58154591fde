"""Flow analysis one access at a time, for SCoPs with many accesses whose domains have many pieces.

    for (t...) for (x...) if (x == 0 || x == n) b[t % 2][x] = ...; else b[t % 2][x] = ...;

For each access and element, it finds the nearest write that hides all further ones. As in Feautrier's
algorithm, it looks in the same iteration first and then in ever earlier ones. Three things keep the integer
programs small where isl's own analysis takes seconds:

- Only the writes that can touch the same elements take part.
- The access is widened to the hull of its domain. Which write is nearest does not depend on whether it runs.
- The writes of one loop body are merged, as the two branches above are into one box. The search is for the
  nearest iteration, and only then is it asked which statement wrote in it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations

import islpy as isl

from polyscop.polyhedra.helpers import by_statement, of_one_length, union
from polyscop.scop.model import MemoryAccess, Model

_IN, _OUT = isl.dim_type.in_, isl.dim_type.out


@dataclass(frozen=True, eq=False)
class _Touch:
    """An access with the times of its statement."""

    access: MemoryAccess
    relation: isl.Map  # Of the instances that run.
    times: isl.Map

    @cached_property
    def elements(self) -> isl.Set:
        return _hull(self.relation).range()

    @cached_property
    def fixed_times(self) -> list[int | None]:
        """Each coordinate of the times that is the same for all instances."""
        return constants(self.times)

    @cached_property
    def subscripts(self) -> list[int | None]:
        return constants(self.relation)

    def may_meet(self, other: _Touch) -> bool:
        return (
            self.access.array is other.access.array
            and may_agree(self.subscripts, other.subscripts)
            and not self.elements.is_disjoint(other.elements)
        )

    def prefix(self, length: int) -> isl.Map:
        return self.times.project_out(_OUT, length, len(self.fixed_times) - length)

    def may_precede(self, other: _Touch, level: int) -> bool:
        """Whether, by their constants, its time can first differ from `other`'s at `level`, by being less."""
        ours, theirs = self.fixed_times[level], other.fixed_times[level]
        is_less = ours is None or theirs is None or ours < theirs
        return is_less and may_agree(self.fixed_times[:level], other.fixed_times[:level])


def constants(relation: isl.Map) -> list[int | None]:
    """Each coordinate of the range that is plainly one number; None for the others."""
    values = (relation.plain_get_val_if_fixed(_OUT, k) for k in range(relation.dim(_OUT)))
    return [None if value.is_nan() else value.to_python() for value in values]


def may_agree(first: Sequence[int | None], second: Sequence[int | None]) -> bool:
    """Whether two vectors with these `constants` can be equal."""
    return all(None in pair or pair[0] == pair[1] for pair in zip(first, second, strict=True))


def _hull(relation: isl.Map) -> isl.Map:
    return relation if relation.n_basic_map() < 2 else isl.Map.from_basic_map(relation.simple_hull())


class NearestWrites:
    """Searches backwards in time from each access, or with `forwards`, towards the later writes."""

    def __init__(self, scop: Model, hides: Callable[[MemoryAccess], bool], forwards: bool) -> None:
        times = by_statement(of_one_length(scop.schedule.get_map()))
        self._touches = [
            _Touch(access, access.relation.intersect_domain(each.domain), time.neg() if forwards else time)
            for each in scop.statements
            if (time := times.get(each.name)) is not None
            for access in each.accesses
        ]
        self._hides, self._forwards = hides, forwards
        self._merged: dict[tuple[tuple[_Touch, ...], int], tuple[int, isl.Map]] = {}

    def flow(self, of_writes: bool) -> isl.UnionMap:
        """`{ source -> [sink -> element] }` between the reads, or else the writes, and the writes seen."""
        starts = (touch for touch in self._touches if touch.access.is_write == of_writes)
        found = (part for start in starts for part in self._seen_from(start))
        if self._forwards:
            return union(part.curry().range_reverse() for part in found)
        return union(part.reverse() for part in found)

    def _seen_from(self, start: _Touch) -> Iterator[isl.Map]:
        """`{ [instance of start -> element] -> writer }`, for the writes that no nearer one hides."""
        writes = [touch for touch in self._touches if touch.access.is_write and touch.may_meet(start)]
        hull, actual = _hull(start.relation), start.relation.wrap()
        element, own_time = hull.range_map(), hull.domain_map().apply_range(start.times)
        pending = hull.wrap()
        for level in reversed(range(len(start.fixed_times))):
            near = [touch for touch in writes if touch.may_precede(start, level)]
            if not near:
                continue
            earlier = own_time.intersect_domain(pending).apply_range(_earlier_at(level, own_time))
            pending, parts = self._at_level(level, near, earlier, element, pending)
            yield from (p for part in parts if not (p := part.intersect_domain(actual)).is_empty())
            if pending.is_disjoint(actual):
                return

    def _at_level(
        self, level: int, writes: Sequence[_Touch], earlier: isl.Map, element: isl.Map, pending: isl.Set
    ) -> tuple[isl.Set, list[isl.Map]]:
        """What is still pending after a look at the times in `earlier`, and the writers seen there."""

        def writers(touch: _Touch, when: isl.Map) -> isl.Map:
            instances = when.apply_range(touch.prefix(when.dim(_OUT)).reverse())
            return instances.intersect(element.apply_range(touch.relation.reverse()))

        hiding = tuple(touch for touch in writes if self._hides(touch.access))
        others, found = [touch for touch in writes if touch not in hiding], []
        if hiding:
            length, written_at = self._merge(hiding, level + 1)
            times = earlier.project_out(_OUT, length, earlier.dim(_OUT) - length)
            if (candidates := times.intersect(element.apply_range(written_at))).is_empty():
                return pending, [writers(touch, earlier) for touch in others]
            last, pending = candidates.partial_lexmax(pending)
            found = [writers(touch, last) for touch in hiding]
            if others:
                exact = (part.apply_range(touch.times) for touch, part in zip(hiding, found, strict=True))
                since = reduce(isl.Map.union, exact).apply_range(isl.Map.lex_le(earlier.get_space().range()))
                earlier = earlier.intersect(since).union(earlier.intersect_domain(pending))
        return pending, found + [writers(touch, earlier) for touch in others]

    def _merge(self, writes: tuple[_Touch, ...], least: int) -> tuple[int, isl.Map]:
        """How many coordinates of a time tell which of `writes` is last, and `{ element -> those }`."""
        whole = len(writes[0].fixed_times)
        length = max([least, *(k + 1 for w in writes for k in range(whole) if w.fixed_times[k] is None)])
        if (writes, length) not in self._merged:
            for kept in (length, whole):
                parts = [touch.relation.reverse().apply_range(touch.prefix(kept)) for touch in writes]
                if kept == whole or all(one.is_disjoint(other) for one, other in combinations(parts, 2)):
                    self._merged[writes, length] = kept, reduce(isl.Map.union, parts).coalesce()
                    break
        return self._merged[writes, length]


def _earlier_at(level: int, times: isl.Map) -> isl.Map:
    """From a time in the range of `times` to those that first differ from it at `level`, by being less."""
    order = isl.Map.universe(times.get_space().range().map_from_set()).order_gt(_IN, level, _OUT, level)
    for outer in range(level):
        order = order.equate(_IN, outer, _OUT, outer)
    return order

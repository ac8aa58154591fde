"""Find the sizes at which a plan beats the source order, as a condition to test at run time.

Data that fits in the cache gains nothing from tiles, a short loop nothing from strips, and a single row
nothing from a packed copy. A *dimension* is a set of loops whose lengths depend on the same parameters. The
cost model is asked about each dimension with the others large, and then about several small ones together:

    n >= 3 and m >= 4 and (p >= 8 or n >= 16)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations, takewhile
from math import comb, prod

import islpy as isl

from polyscop.autoschedule.cost import cycles
from polyscop.autoschedule.group import Group
from polyscop.autoschedule.plan import Plan
from polyscop.autoschedule.trips import is_long, length_parameters
from polyscop.autoschedule.work import Work
from polyscop.native import Target

_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, *(256 << power for power in range(12)))
_LEAST_GAIN = 1.3  # Where the plan gains much more at large sizes. It allows for the model's error.
_NO_LOSS = 0.98
_SAME_GAIN = 0.9
_WIDE = 128
_NO_GAIN = 1.05
_CHECK_CYCLES = 40  # For the run-time tests.
_LARGER = 4  # Times the likely sizes, for a plan whose data must exceed the second cache.
_THIN = 4  # A dimension that is likely to be no longer stays as it is when the others grow.
_MOST_CORNERS = 7  # The alternatives in one guard.
_MOST_CHOICES = 35  # Of so many long dimensions among all; beyond that, none is tried.
_MAIN_SHARE = 0.1  # Of the busiest statement's weight, for another one's sizes to count too.


@dataclass(frozen=True, eq=False)
class Dimension:
    """Loops whose trip counts depend on the same parameters. The busiest comes first."""

    parameters: frozenset[str]
    loops: tuple[tuple[Work, int], ...]  # Each as a statement and its axis.

    @property
    def likely(self) -> int:
        return max(work.trips[axis] for work, axis in self.loops)

    def at_least(self, size: int) -> isl.Set:
        """The parameter values for which it is that long."""
        work, axis = self.loops[0]
        return is_long(work.shape, axis, size)


Sizes = Mapping[Dimension, int]


def dimensions_of(works: Sequence[Work]) -> list[Dimension]:
    found: dict[frozenset[str], list[tuple[Work, int]]] = {}
    keys: dict[int, frozenset[str]] = {}  # By the loop.
    for work in sorted(works, key=lambda work: -work.weight):
        for axis in work.guessed:
            if work.nest[axis] not in keys:
                keys[work.nest[axis]] = length_parameters(work.shape, axis)
            found.setdefault(keys[work.nest[axis]], []).append((work, axis))
    return [Dimension(key, tuple(loops)) for key, loops in found.items() if key]


def trips_at(works: Sequence[Work], sizes: Sizes) -> dict[Work, tuple[int, ...]]:
    """The trip counts of each statement, where these dimensions have these sizes."""
    given = {loop: size for dimension, size in sizes.items() for loop in dimension.loops}
    return {w: tuple(given.get((w, axis), trips) for axis, trips in enumerate(w.trips)) for w in works}


class Contest:
    """Compares a plan with the source order `written`, at any sizes up to the likely ones."""

    def __init__(self, plan: Plan, written: Plan, group: Group, target: Target) -> None:
        self.plan, self.written, self.group, self.target = plan, written, group, target
        self.dimensions = dimensions_of(group.works)
        self._gains: dict[tuple[int, ...], float] = {}
        self._large = {dimension: dimension.likely for dimension in self.dimensions}
        self.is_decided = self.gain({}) > _NO_GAIN  # If not, the plan has merits that the model cannot see.
        self._distrust_first_cache()
        self._enough = min(_LEAST_GAIN, (1 + self.gain({})) / 2)

    def _distrust_first_cache(self) -> None:
        """Prefetching hides most misses of the first cache. Count them only if nothing else gains."""
        plain = self.target, self._large, self._gains
        for factor in (1, _LARGER) if self.is_decided else ():
            self.target, self._gains = replace(self.target, l1_bytes=self.target.l2_bytes), {}
            self._large = {
                dimension: dimension.likely * (factor if dimension.likely > _THIN else 1)
                for dimension in self.dimensions
            }
            if self.gain({}) > _NO_GAIN:
                return
        self.target, self._large, self._gains = plain

    def completed(self, sizes: Sizes) -> Sizes:
        """`sizes` with the other dimensions, which grow so that the problem stays large."""
        others = [dimension for dimension in self.dimensions if dimension not in sizes]
        lost = prod(self._large[dimension] / size for dimension, size in sizes.items())
        growth = max(1, lost) ** (1 / len(others)) if others else 1
        return {
            d: sizes.get(d) or round(size * (growth if size > _THIN else 1))
            for d, size in self._large.items()
        }

    def gain(self, sizes: Sizes) -> float:
        """How many times faster the plan is. The dimensions that `sizes` leaves out are large."""
        every = {**self._large, **sizes}
        if (key := tuple(every.values())) not in self._gains:
            trips = trips_at(self.group.works, every)
            before, after = (
                cycles(each, self.group, self.target, trips) for each in (self.written, self.plan)
            )
            self._gains[key] = before / (after + _CHECK_CYCLES)
        return self._gains[key]

    def wins(self, sizes: Sizes) -> bool:
        """Whether the plan gains, and does not lose if the other dimensions make up for the thin ones."""
        is_thin = len(sizes) < len(self.dimensions) and min(sizes.values()) < _WIDE
        return self.gain(sizes) >= self._enough and not (
            is_thin and self.gain(self.completed(sizes)) < _NO_LOSS
        )

    def least(self, dimension: Dimension) -> int:
        """The size from which the plan wins, where all other dimensions are large."""
        least = self._large[dimension]
        for size in reversed([size for size in _SIZES if size < least]):
            if not self.wins({dimension: size}):
                break
            least = size
        return least

    def end(self, dimension: Dimension, limit: int, gain: float) -> int:
        """The size, up to `limit`, at which the plan may stop gaining that much as `dimension` grows."""

        def pays(size: int) -> bool:
            return self.wins({dimension: size}) and self.gain({dimension: size}) >= gain

        sizes = [size for size in _SIZES if dimension.likely < size < limit]
        last = max([dimension.likely, *takewhile(pays, sizes)])
        return limit if last == max([dimension.likely, *sizes]) else last + 1

    def guard(self) -> isl.Set:
        """The parameter values for which the plan wins."""
        universe = isl.Set.universe(self.group.anchor.domain.params().get_space())
        if not self.is_decided:
            return universe
        boxes = (
            reduce(isl.Set.intersect, (d.at_least(size) for d, size in corner.items() if size > 1), universe)
            for corner in self._corners()
        )
        return reduce(isl.Set.union, boxes).coalesce()

    def _corners(self) -> list[Sizes]:
        """The smallest problems at which the plan wins, and so at all that are larger in each dimension.

        Few dimensions are long in each, since a real call may have many short ones: a batch of one image,
        with three channels and a filter of three by three.
        """
        least = {dimension: self.least(dimension) for dimension in self.dimensions}
        if self.wins(least):
            return [least]
        found: list[Sizes] = []
        for count in reversed(range(len(least))):
            if len(found) < _MOST_CORNERS and comb(len(least), count) <= _MOST_CHOICES:
                for corner in filter(None, (self._grown(least, thin) for thin in combinations(least, count))):
                    if not any(all(other[d] <= corner[d] for d in corner) for other in found):
                        found.append(corner)
        return sorted(found, key=lambda corner: prod(corner.values()))[:_MOST_CORNERS] or [self._large]

    def _grown(self, least: Sizes, thin: Sequence[Dimension]) -> Sizes | None:
        """`least` with all but the `thin` dimensions just so large that the plan wins."""

        def at(size: int) -> Sizes:
            return {d: own if d in thin else max(own, min(size, self._large[d])) for d, own in least.items()}

        if not self.wins(at(_SIZES[-1])):
            return None
        corner = at(next(size for size in (4, 8, 16, *_SIZES[9:]) if self.wins(at(size))))
        return corner if thin else self._trimmed(corner, least)

    def _trimmed(self, corner: Sizes, least: Sizes) -> Sizes:
        """`corner` without the length that some dimensions only have because the others need it.

        Tiles across time steps need a large grid, but a few dozen steps are enough.
        """
        enough = max(self._enough, _SAME_GAIN * self.gain(corner))
        for dimension in sorted(least, key=lambda dimension: dimension.likely):
            for size in reversed([size for size in _SIZES if least[dimension] <= size < corner[dimension]]):
                if self.gain({**corner, dimension: size}) < enough:
                    break
                corner = {**corner, dimension: size}
        return corner


def has_rows_of(works: Sequence[Work], size: int) -> isl.Set:
    """The parameter values for which the longest loop of one of the main statements has `size` iterations."""

    def is_large(work: Work) -> isl.Set:
        written = {axis for write in work.writes for axis in write.axes}
        axes = [axis for axis in work.guessed if any(axis in r.axes for r in work.references)]
        if not axes:
            return isl.Set.universe(work.domain.params().get_space())
        return is_long(
            work.shape, max(axes, key=lambda axis: (work.trips[axis], axis in written, axis)), size
        )

    most = max(work.weight for work in works)
    return reduce(isl.Set.union, (is_large(w) for w in works if w.weight >= _MAIN_SHARE * most)).coalesce()

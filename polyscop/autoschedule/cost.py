"""The cycles that a plan is likely to take: those of its loop bodies, plus those of its cache misses.

Misses follow from footprints. If one iteration of a loop fits in a cache, whatever the next iteration
reuses is still there, so the whole loop fetches each of its lines once. Otherwise every iteration starts
cold. The figures only have to rank plans for the same statements.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import prod

from polyscop.autoschedule.group import Group, Row, Strip
from polyscop.autoschedule.inner_body import InnerBody
from polyscop.autoschedule.plan import (
    LoopPlan,
    PackPlan,
    Plan,
    SequencePlan,
    StatementPlan,
    StripPlan,
    TilePlan,
    paths,
    works_in,
)
from polyscop.autoschedule.references import AccessPattern
from polyscop.autoschedule.work import Work
from polyscop.native import Target
from polyscop.schedule.marks import Jam
from polyscop.scop.model import Array

_CYCLES_PER_BYTE = (1 / 64, 1 / 32, 1 / 12)  # To fill the first, second and third cache from the next.
_CYCLES_PER_FRESH_BYTE = 0.5
_FRINGE_PER_LANE = 5
_UNROLLED_COPIES = 12
_USABLE = (0.9, 0.75, 0.5)  # The share of each cache that a loop can count on.


@dataclass(frozen=True, slots=True)
class _Cost:
    compute: float
    footprint: float
    fetched: tuple[float, ...]  # Bytes, for each cache.


@dataclass(frozen=True, slots=True)
class _Surroundings:
    target: Target
    whole: dict[Work, tuple[int, ...]]  # How far each statement runs along each axis.
    extents: dict[Work, tuple[int, ...]]  # The same within one iteration of the outer loops.
    strips: tuple[Strip, ...]
    shares: dict[Work, float]  # The part of the outer loops' iterations in which each statement runs.
    packed: frozenset[AccessPattern] = frozenset()

    def trips(self, row: Row, works: list[Work]) -> int:
        return max((self.extents[work][row.axes[work]] for work in works if work in row.axes), default=1)

    def narrowed(self, row: Row, size: int) -> _Surroundings:
        extents = {
            work: tuple(min(e, size) if axis == row.axes.get(work) else e for axis, e in enumerate(extents))
            for work, extents in self.extents.items()
        }
        whole = self.trips(row, [work for work in self.extents if work in row.values])
        shares = {
            work: share * min(1, max(size, self.trips(row, [work])) / whole)
            for work, share in self.shares.items()
        }
        return replace(self, extents=extents, shares=shares)


def usable_cache(target: Target) -> tuple[float, ...]:
    sizes = (target.l1_bytes, target.l2_bytes, target.l3_bytes)
    return tuple(size * share for size, share in zip(sizes, _USABLE, strict=True))


def cycles(
    plan: Plan, group: Group, target: Target, extents: dict[Work, tuple[int, ...]] | None = None
) -> float:
    """The cost of `plan` at the group's likely trip counts, or at those in `extents`."""
    extents = extents or group.extents()
    cost = _cost(plan, _Surroundings(target, extents, extents, group.strips, dict.fromkeys(group.works, 1.0)))
    return cost.compute + sum(
        size * price for size, price in zip(cost.fetched, _CYCLES_PER_BYTE, strict=True)
    )


def ring_savings(works: Sequence[Work]) -> float:
    """The cycles by which rings beat the arrays that they replace: no page faults, and no cache misses."""
    fresh: dict[Array, float] = {}  # In bytes, by the array of the source.
    moved: dict[Array, float] = {}  # By the temporary.
    for work in works:
        for write in work.writes:
            if original := (array := write.access.array).replaces:
                own = {axis for subscript in write.subscripts[array.refills :] for axis in subscript.used}
                for sizes, key, axes in ((fresh, original, own), (moved, array, write.axes)):
                    size = write.element_bytes * prod(work.trips[axis] for axis in axes)
                    sizes[key] = max(sizes.get(key, 0), size)
    return _CYCLES_PER_FRESH_BYTE * sum(fresh.values()) + sum(_CYCLES_PER_BYTE[1:]) * sum(moved.values())


def footprint(extents: dict[Work, tuple[int, ...]], target: Target) -> float:
    """The bytes, in whole cache lines, that these boxes of instances touch."""
    boxes = {}
    for work, box in extents.items():
        for reference in work.references:
            *outer, last = [
                1 + sum(abs(subscript.terms[axis]) * (box[axis] - 1) for axis in subscript.used)
                for subscript in reference.subscripts
            ] or [1]
            lines = prod(outer) * (1 + (last - 1) * reference.element_bytes / target.cache_line)
            distinct = prod(box[axis] for axis in reference.axes)
            boxes[reference.access.array, *outer, last] = min(lines, distinct) * target.cache_line
    return sum(boxes.values())


def _cost(plan: Plan, scope: _Surroundings) -> _Cost:
    """The cycles of computation, the footprint and the cache misses of one run of `plan`."""
    works = works_in(plan)
    size = footprint({work: scope.extents[work] for work in works}, scope.target)
    share = max(scope.shares[work] for work in works)
    match plan:
        case StatementPlan():
            inner_body = InnerBody(works, None, True, scope.strips, scope.packed, scope.target)
            return _Cost(share * inner_body.cycles(1), size, (share * size,) * len(_USABLE))
        case SequencePlan(parts):
            costs = [_cost(part, scope) for part in parts]
            fetched = tuple(map(sum, zip(*(cost.fetched for cost in costs), strict=True)))
            compute = sum(cost.compute for cost in costs) + _fresh_pages(parts, scope)
            return _repeated(_Cost(compute, size, fetched), 1, size, scope)
        case LoopPlan(row, body) if (unrolled := _unrolled_loops(body)) is not None:
            inner = replace(scope, strips=scope.strips + unrolled)
            return _Cost(_innermost(plan, works, inner), size, (share * size,) * len(_USABLE))
        case LoopPlan(row, body):
            return _repeated(_cost(body, scope.narrowed(row, 1)), scope.trips(row, works), size, scope)
        case StripPlan(strip, body):
            inner = replace(scope.narrowed(strip.row, strip.width), strips=(*scope.strips, strip))
            trips = scope.trips(strip.row, works)
            count = _blocks(trips, strip.width) + trips * _fringe(strip, works, scope)
            return _repeated(_cost(body, inner), count, size, scope)
        case TilePlan(((row, width), *others), body):
            inner_cost = _cost(TilePlan(tuple(others), body) if others else body, scope.narrowed(row, width))
            return _repeated(inner_cost, max(1, scope.trips(row, works) / width), size, scope)
        case PackPlan(references, body):
            cost = _cost(body, replace(scope, packed=frozenset(reference for _, reference in references)))
            copied = sum(prod(scope.extents[work][axis] for axis in r.axes) for work, r in references)
            return replace(cost, compute=cost.compute + copied)
    return _cost(plan.body, scope)


def _unrolled_loops(body: Plan) -> tuple[Strip, ...] | None:
    """The short loops in a body, which LLVM will unroll. None if the body has any other loop."""
    strips = {}
    for work, above in paths(body):
        copies = 1
        for node in above:
            if isinstance(node, LoopPlan) and work in node.row.axes:
                trips = work.trips[node.row.axes[work]]
                copies *= trips
                strips[node, work] = Strip(
                    Row({work: node.row.values[work]}, {work: node.row.axes[work]}), Jam(trips)
                )
                if copies > _UNROLLED_COPIES or node.row.axes[work] in work.slanted:
                    return None
            elif not isinstance(node, SequencePlan | LoopPlan):
                return None
    return tuple(strips.values())


def _fresh_pages(parts: tuple[Plan, ...], scope: _Surroundings) -> float:
    """The cycles of page faults for large temporaries that carry values from one part to another."""
    users: dict[Array, dict[Plan, float]] = {}
    for part in parts:
        for work in works_in(part):
            for reference in (r for r in work.references if r.access.array.value is None):
                size = reference.element_bytes * prod(scope.extents[work][axis] for axis in reference.axes)
                users.setdefault(reference.access.array, {})[part] = size
    sizes = (max(by_part.values()) for by_part in users.values() if len(by_part) > 1)
    return _CYCLES_PER_FRESH_BYTE * sum(size for size in sizes if size > scope.target.l2_bytes)


def _fringe(strip: Strip, works: list[Work], scope: _Surroundings) -> float:
    """Half a strip along a slanted edge runs as scalar code. Its cost, in strips for each iteration."""
    slanted = [
        scope.whole[work][axis] for work in works if (axis := strip.row.axes.get(work, -1)) in work.slanted
    ]
    return _FRINGE_PER_LANE * (strip.lanes - 1) / max(slanted) if slanted else 0


def _blocks(trips: int, width: int) -> float:
    """The strips that a loop of `trips` iterations runs. A partly empty one counts in full."""
    return max(1, trips / width + (0.5 if trips > width and trips % width else 0))


def _repeated(once: _Cost, count: float, size: float, scope: _Surroundings) -> _Cost:
    fetched = tuple(
        min(size, count * cold) if once.footprint <= capacity else count * cold
        for cold, capacity in zip(once.fetched, usable_cache(scope.target), strict=True)
    )
    return _Cost(count * once.compute, size, fetched)


def _innermost(loop: LoopPlan, works: list[Work], scope: _Surroundings) -> float:
    """The cycles of an innermost loop. Statements from different source loops are costed apart."""
    moving = [work for work in works if work in loop.row.axes]
    total = 0.0
    for _, members in groupby(moving, key=lambda work: work.nest):
        body = list(members)
        inner_body = InnerBody(body, loop.row, loop.is_parallel, scope.strips, scope.packed, scope.target)
        total += max(scope.shares[work] for work in body) * inner_body.cycles(scope.trips(loop.row, body))
    once = [work for work in works if work not in moving]
    return total + sum(_cost(StatementPlan(work), scope).compute for work in once)

"""The cycles that a plan is likely to take: those of its loop bodies, plus those of its cache misses.

Misses follow from footprints. If one iteration of a loop fits in a cache, whatever the next iteration
reuses is still there, so the whole loop fetches each of its lines once. Otherwise every iteration starts
cold. The figures only have to rank plans for the same statements.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import ceil, prod
from typing import Any, TypeVar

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
from polyscop.autoschedule.references import AccessPattern, Stride
from polyscop.autoschedule.work import Work
from polyscop.ir.effects import is_square_root
from polyscop.native import Target
from polyscop.schedule.borders import BORDER
from polyscop.schedule.marks import Jam, Vectorize
from polyscop.schedule.scalars.work_arrays import FINAL_COPY
from polyscop.scop.model import Array

_CYCLES_PER_BYTE = (1 / 64, 1 / 32, 1 / 12)  # To fill the first, second and third cache from the next.
_CYCLES_PER_FRESH_BYTE = 0.5
_CYCLES_PER_UNFORESEEN_BYTE = 0.2
_SHORT_ROW = 1024  # Bytes.
_FRINGE_PER_LANE = 5
_DIAGONAL_STRIPS = 2  # One, but a triangle's full strips are counted as if it were a square.
_PACK_START = 20.0
_OUTER_STEP = 1.0  # For each iteration of a loop around another.
_WINDOW_ROWS = 9  # LLVM tests each for overlap, and so leaves short loops over them scalar.
_UNROLLED_COPIES = 12  # That LLVM makes of any statement in short loops.
_UNROLLED_SIZE = 250  # The operations and accesses up to which it makes more.
_FAR_BYTES = 512  # A longer step between loads defeats the prefetchers.
_STREAMS = 16  # So many rows can be walked side by side.
_USABLE = (0.9, 0.75, 0.5)  # The share of each cache that a loop can count on.

Extents = dict[Work, tuple[int, ...]]  # How far each statement runs along each axis.
_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class _Cost:
    compute: float
    footprint: float
    fetched: tuple[float, ...]  # Bytes, for each cache.


@dataclass(frozen=True, slots=True)
class _Surroundings:
    target: Target
    memo: dict[object, Any]
    whole: Extents
    extents: Extents  # Within one iteration of the outer loops.
    strips: tuple[Strip, ...]
    shares: dict[Work, float]  # The part of the outer loops' iterations in which each statement runs.
    packed: frozenset[AccessPattern] = frozenset()
    is_edge: bool = False  # Whether one of the strips is not full.
    active: float | None = None  # The lanes of each vector that have work, if not all.

    @property
    def lanes(self) -> int:
        return prod(strip.lanes for strip in self.strips)

    def once(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        """The result of a call, which the search would otherwise make again for each plan around it."""
        if (key := (function, arguments)) not in self.memo:
            self.memo[key] = function(*arguments)
        result: _Result = self.memo[key]
        return result

    def footprint(self, works: list[Work]) -> float:
        boxes: dict[object, float] = {}
        for work in works:
            boxes |= self.once(_boxes, work, self.extents[work], self.whole[work], self.target.cache_line)
        return sum(boxes.values())

    def trips(self, row: Row, works: Sequence[Work]) -> int:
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


def cycles(plan: Plan, group: Group, target: Target, extents: Extents | None = None) -> float:
    """The cost of `plan` at the group's likely trip counts, or at those in `extents`."""
    whole = extents or {work: work.trips for work in group.works}
    shares = {work: work.density for work in group.works}
    cost = _cost(
        plan, _Surroundings(target, group.memo, whole, extents or group.extents(), group.strips, shares)
    )
    return cost.compute + sum(
        size * price for size, price in zip(cost.fetched, _CYCLES_PER_BYTE, strict=True)
    )


def has_windows(plan: Plan) -> bool:
    """Whether an independent loop of `plan` runs around a window: short loops, or the reads of many rows."""

    def is_window(body: Plan) -> bool:
        works = [w for w in works_in(body) if not any(op.is_long_product for op in w.operations)]
        rows = {(r.access.array, *r.subscripts[:-1]) for work in works for r in work.references}
        short = _unrolled_loops(body, False)
        return short is not None and (bool(short) or len(rows) >= _WINDOW_ROWS)

    loops = {node for _, above in paths(plan) for node in above if isinstance(node, LoopPlan)}
    return any(loop.is_parallel and is_window(loop.body) for loop in loops)


def has_roots(plan: Plan) -> bool:
    """Whether an independent innermost loop calls `sqrt`, and only `errno` keeps LLVM from using vectors."""
    bodies: dict[LoopPlan, list[Work]] = {}
    for work, above in paths(plan):
        for loop in (node for node in above if isinstance(node, LoopPlan)):
            bodies.setdefault(loop, []).append(work)
    return any(
        loop.is_parallel
        and all(loop.row.axes.get(work) == work.depth - 1 for work in works)
        and all(operation.has_vector_form for work in works for operation in work.operations)
        and any(is_square_root(i) for work in works for i in work.statement.instructions)
        for loop, works in bodies.items()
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


def footprint(extents: Extents, target: Target) -> float:
    """The bytes, in whole cache lines, that these boxes of instances touch."""
    boxes: dict[object, float] = {}
    for work, box in extents.items():
        boxes |= _boxes(work, box, work.trips, target.cache_line)
    return sum(boxes.values())


def _boxes(work: Work, box: tuple[int, ...], whole: tuple[int, ...], line: int) -> dict[object, float]:
    """The bytes that each reference touches. Those that touch nearly the same get the same key."""
    boxes: dict[object, float] = {}
    for reference in (reference for reference in work.references if not reference.sharers):
        *outer, last = reference.lengths(box) or [1]
        if outer:  # A row of a band, `a[j][i - j]`, is only as long as `i` runs.
            fixed = {s.used[0] for s in reference.subscripts[:-1] if len(s.used) == 1}
            last = reference.lengths([1 if axis in fixed else trips for axis, trips in enumerate(box)])[-1]
        row = reference.element_bytes * (reference.sizes(whole) or [1])[-1]
        span = min(line + (last - 1) * reference.element_bytes, row)  # Short rows share lines.
        distinct = prod(box[axis] for axis in reference.axes)
        boxes[reference.access.array, *outer, last] = min(prod(outer) * span, distinct * line)
    return boxes


def _cost(plan: Plan, scope: _Surroundings) -> _Cost:
    """The cycles of computation, the footprint and the cache misses of one run of `plan`."""
    works = scope.once(works_in, plan)
    size = scope.footprint(works)
    cold = (max(scope.shares[work] for work in works) * size,) * len(_USABLE)
    match plan:
        case StatementPlan(work):
            return _Cost(scope.shares[work] * _body_cycles((work,), None, scope), size, cold)
        case SequencePlan(parts):
            costs = [_cost(part, scope) for part in parts]
            fetched = tuple(map(sum, zip(*(cost.fetched for cost in costs), strict=True)))
            compute = sum(cost.compute for cost in costs) + _fresh_pages(parts, scope)
            return _repeated(_Cost(compute, size, fetched), 1, size, scope)
        case LoopPlan(_, body) if (
            unrolled := scope.once(_unrolled_loops, body, bool(scope.strips))
        ) is not None:
            return _Cost(_innermost(plan, works, replace(scope, strips=scope.strips + unrolled)), size, cold)
        case LoopPlan(row, body):
            once = _cost(body, scope.narrowed(row, 1))
            once = replace(once, compute=once.compute + _OUTER_STEP)
            return _repeated(once, scope.trips(row, works), size, scope)
        case StripPlan():
            return _strips(plan, works, size, scope)
        case TilePlan(((row, width), *others), body):
            inner_cost = _cost(TilePlan(tuple(others), body) if others else body, scope.narrowed(row, width))
            return _repeated(inner_cost, max(1, scope.trips(row, works) / width), size, scope)
        case PackPlan(references, body):
            cost = _cost(body, replace(scope, packed=frozenset(reference for _, reference in references)))
            copied = sum(prod(scope.extents[work][axis] for axis in r.axes) for work, r in references)
            return replace(cost, compute=cost.compute + _PACK_START + copied)
    return _cost(plan.body, scope)


def _strips(plan: StripPlan, works: list[Work], size: float, scope: _Surroundings) -> _Cost:
    """The full strips of a loop, and the rest of its iterations as `loops.rewrites.edges` runs them."""
    strip, trips = plan.strip, scope.trips(plan.strip.row, works)
    is_open = any(
        axis in work.guessed and scope.whole[work][axis] == trips
        for work in works
        if (axis := strip.row.axes.get(work)) is not None
    )
    rest = trips if trips < strip.width else (strip.width - 1) / 2 if is_open else trips % strip.width
    is_padded = any(strip.row.axes.get(work) in work.padded for work in works)
    rest = min(trips, rest + is_padded * (strip.width + 1))  # The first strip and the last are never full.
    inner = scope.narrowed(strip.row, strip.width)
    full = _cost(plan.body, replace(inner, strips=(*scope.strips, strip)))
    compute = (trips - rest) / strip.width * full.compute + _fringe(plan, full.compute, scope)
    compute += _CYCLES_PER_UNFORESEEN_BYTE * _in_short_rows(strip, works, scope)
    if rest:
        part, count = _edge(strip, rest, scope)
        active = rest / count / part.directive.copies if strip.lanes > 1 else scope.active or 0
        edge = replace(inner, strips=(*scope.strips, part), is_edge=True, active=active or None)
        compute += count * _cost(plan.body, edge).compute
    return replace(_repeated(full, max(1, trips / strip.width), size, scope), compute=compute)


def _edge(strip: Strip, rest: float, scope: _Surroundings) -> tuple[Strip, float]:
    """What takes the place of `strip` for its last `rest` iterations, and how often that runs."""
    if strip.lanes == 1:
        return Strip(strip.row, Jam(1)), rest
    if scope.strips and not scope.is_edge:
        return Strip(strip.row, Vectorize(strip.lanes, 1)), ceil(rest / strip.lanes)
    return strip, ceil(rest / strip.width)


def _unrolled_loops(body: Plan, is_in_strips: bool) -> tuple[Strip, ...] | None:
    """The short loops in a body, which LLVM will unroll. None if the body has any other loop."""
    strips, sizes = {}, Counter[Plan]()
    for work, above in paths(body):
        copies, size = 1, len(work.operations) + len(work.references)
        for node in above:
            if isinstance(node, LoopPlan) and work in node.row.axes:
                axis = node.row.axes[work]
                copies *= work.trips[axis]
                strips[node, work] = Strip(
                    Row({work: node.row.values[work]}, {work: axis}), Jam(work.trips[axis])
                )
                sizes[node] += copies * size  # With the other statements of that loop.
                is_small = copies <= _UNROLLED_COPIES or (sizes[node] <= _UNROLLED_SIZE and not is_in_strips)
                if not is_small or axis in work.slanted or axis in work.guessed:
                    return None
            elif not isinstance(node, SequencePlan | LoopPlan):
                return None
    return tuple(strips.values())


def _fresh_pages(parts: tuple[Plan, ...], scope: _Surroundings) -> float:
    """The cycles of page faults for large temporaries that carry values from one part to another.

    The final copy of a scratch array does not count, since it needs only what was written last.
    """
    users: dict[Array, dict[Plan, float]] = {}
    for part in parts:
        for work in (work for work in works_in(part) if FINAL_COPY not in work.statement.name):
            for reference in (r for r in work.references if r.access.array.value is None):
                size = reference.element_bytes * prod(scope.extents[work][axis] for axis in reference.axes)
                users.setdefault(reference.access.array, {})[part] = size
    sizes = (max(by_part.values()) for by_part in users.values() if len(by_part) > 1)
    return _CYCLES_PER_FRESH_BYTE * sum(size for size in sizes if size > scope.target.l2_bytes)


def _fringe(plan: StripPlan, full: float, scope: _Surroundings) -> float:
    """The cycles for the partial vectors along a slanted edge, where a whole strip takes `full` cycles."""
    strip, works = plan.strip, scope.once(works_in, plan)
    slanted = [work for work in works if strip.row.axes.get(work, -1) in work.slanted]
    if not slanted or strip.lanes == 1:
        return 0
    share = scope.trips(strip.row, works) / max(scope.whole[work][strip.row.axes[work]] for work in slanted)
    if scope.once(_has_slanted_loop, plan.body):  # Then half a strip of its iterations runs as scalar code.
        return share * _FRINGE_PER_LANE * (strip.lanes - 1) * full
    rows = tuple(Strip(outer.row, Jam(1)) for outer in scope.strips)
    edge = replace(
        scope.narrowed(strip.row, strip.width), strips=(*rows, strip), is_edge=True, active=strip.lanes / 2
    )
    return (
        share
        * _DIAGONAL_STRIPS
        * prod(outer.width for outer in scope.strips)
        * _cost(plan.body, edge).compute
    )


def _has_slanted_loop(plan: Plan) -> bool:
    loops = ((work, node) for work, above in paths(plan) for node in above if isinstance(node, LoopPlan))
    return any(loop.row.axes.get(work) in work.slanted for work, loop in loops)


def _in_short_rows(strip: Strip, works: list[Work], scope: _Surroundings) -> float:
    """The bytes of large arrays that the strip walks once, in rows too short for a prefetcher."""
    found = {}
    for work in (work for work in works if work in strip.row.axes):
        axis, whole = strip.row.axes[work], scope.whole[work]
        for reference in (r for r in work.references if _is_streamed(work, r, scope)):
            is_short = reference.stride(axis) is Stride.WIDE and (
                scope.target.cache_line / 2
                < reference.step(axis, whole) * reference.element_bytes
                < _SHORT_ROW
            )
            if is_short:
                found[reference.access.array] = prod(scope.extents[work]) * reference.element_bytes
    return sum(found.values())


def _repeated(once: _Cost, count: float, size: float, scope: _Surroundings) -> _Cost:
    fetched = tuple(
        min(size, count * cold) if once.footprint <= capacity else count * cold
        for cold, capacity in zip(once.fetched, usable_cache(scope.target), strict=True)
    )
    return _Cost(count * once.compute, size, fetched)


def _innermost(loop: LoopPlan, works: list[Work], scope: _Surroundings) -> float:
    """The cycles of an innermost loop. Statements from different source loops are costed apart.

    A border adds nothing to a loop that has its interior, as each iteration runs just one of the two.
    """
    names = {work.statement.name for work in works}
    borders = (work for work in works if BORDER in work.statement.name)
    beside = {work for work in borders if work.statement.name.partition(BORDER)[0] in names}
    works = [work for work in works if work not in beside]
    moving = [work for work in works if work in loop.row.axes]
    bodies = [tuple(members) for _, members in groupby(moving, key=lambda work: work.nest)]
    total = sum(
        max(scope.shares[work] for work in body) * _body_cycles(body, loop, scope, is_alone=len(bodies) == 1)
        for body in bodies
    )
    return total + sum(scope.shares[w] * _body_cycles((w,), None, scope) for w in works if w not in moving)


def _body_cycles(
    works: tuple[Work, ...], loop: LoopPlan | None, scope: _Surroundings, is_alone: bool = True
) -> float:
    """The cycles of `loop` with just these statements in it, or without a loop, of one instance of each."""
    trips = scope.trips(loop.row, works) if loop else 1
    steps = {
        reference: reference.step(loop.row.axes[work], scope.whole[work])
        for work in works
        for reference in work.references
        if loop and reference.stride(loop.row.axes[work]) is Stride.WIDE
    }
    far = (r for r, step in steps.items() if step * r.element_bytes >= _FAR_BYTES and trips > _STREAMS)
    body = scope.once(
        InnerBody,
        works,
        loop and loop.row,
        loop is None or loop.is_parallel,
        scope.strips,
        scope.packed,
        scope.target,
        frozenset(far),
        frozenset(reference for reference, step in steps.items() if step == 1),
        is_alone,
    )
    unforeseen = sum(
        prod(scope.extents[work]) * reference.element_bytes
        for work in works
        for reference in work.references
        if reference in body.columns
        and reference not in scope.packed
        and _is_streamed(work, reference, scope)
    )
    own = body.partial_cycles(trips, scope.active or scope.lanes) if scope.is_edge else body.cycles(trips)
    return own + _CYCLES_PER_UNFORESEEN_BYTE * unforeseen * (not scope.is_edge)


def _is_streamed(work: Work, reference: AccessPattern, scope: _Surroundings) -> bool:
    """Whether each instance has an element of its own, in an array that is too large for the second cache."""
    is_large = prod(scope.whole[work]) * reference.element_bytes > scope.target.l2_bytes
    return is_large and len(reference.axes) == work.depth and work.is_stream and not reference.sharers

"""Leave small problems to the original loops.

Data that fits in the cache gains nothing from tiles, and a loop shorter than a strip nothing from strips.
The cost model is asked at growing sizes, and the first at which the plan wins becomes a run-time test.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import islpy as isl

from polyscop.autoschedule.cost import cycles
from polyscop.autoschedule.group import Group
from polyscop.autoschedule.plan import LoopPlan, PackPlan, Plan, StripPlan, paths
from polyscop.autoschedule.work import Work
from polyscop.native import Target
from polyscop.schedule.isl_text import condition_text

_SIZES = tuple(4 << power for power in range(15))
_SURELY_WIDE_ENOUGH = 16  # From here on, even a strip that is partly empty pays.
_LEAST_REUSE = 3
_LEAST_GAIN = 1.1
_MAIN_SHARE = 0.1  # Of the busiest statement's weight, for another one's sizes to count too.


def least_size(plan: Plan, written: Plan, group: Group, target: Target) -> int | None:
    """The trip count from which `plan` beats the source order; None if the cost model sees no such size."""
    target = replace(target, l1_bytes=target.l2_bytes)  # Prefetching hides most misses of the first cache.

    def gain(size: int) -> float:
        extents = {
            work: tuple(min(n, size) if axis in _sized_axes(work) else n for axis, n in enumerate(work.trips))
            for work in group.works
        }
        return cycles(written, group, target, extents) / cycles(plan, group, target, extents)

    widths = [node.strip.width for _, above in paths(plan) for node in above if isinstance(node, StripPlan)]
    sizes = [size for size in _SIZES if size >= min(max(widths, default=0), _SURELY_WIDE_ENOUGH)]
    enough = min(_LEAST_GAIN, (1 + gain(sizes[-1])) / 2)
    return next((size for size in sizes if gain(size) > enough > 1), None)


def size_guard(plan: Plan, changed: list[Work], size: int) -> str | None:
    """The condition that one of the main statements fills rows of `size`; None if it always holds."""
    most = max(work.weight for work in changed)
    main = [work for work in changed if work.weight >= _MAIN_SHARE * most]
    if not all(map(_sized_axes, main)):
        return None
    above = dict(paths(plan))
    large = reduce(isl.Set.union, (_is_large(work, above[work], size) for work in main)).coalesce()
    return None if large.plain_is_universe() else condition_text(large)


def _sized_axes(work: Work) -> list[int]:
    """The axes of `work` that index an array and whose length is known only at run time."""
    return [axis for axis in work.guessed if any(axis in reference.axes for reference in work.references)]


def _is_large(work: Work, above: tuple[Plan, ...], size: int) -> isl.Set:
    """The parameter values for which the main loop of `work` has `size` iterations.

    A packed operand must also serve a few jammed rows, or the copy costs more than it saves.
    """

    def is_result(axis: int) -> bool:
        return any(axis in write.axes for write in work.writes)

    main = max(_sized_axes(work), key=lambda axis: (work.trips[axis], is_result(axis), axis))
    large = _is_long(work, main, size)
    for axis, least in _needs_of_stream(work, above):
        large = (
            large.intersect(_is_long(work, axis, least)) if axis in work.guessed and axis != main else large
        )
    if any(isinstance(node, PackPlan) for node in above):
        jammed = next(node for node in above if isinstance(node, StripPlan)).strip.row.axes.get(work)
        large = large.intersect(_is_long(work, jammed, _LEAST_REUSE)) if jammed in work.guessed else large
    return large


def _needs_of_stream(work: Work, above: tuple[Plan, ...]) -> Iterator[tuple[int, int]]:
    """Axes with their least lengths, for a statement that touches a new element in each instance.

    It has little to gain from a new order, and loses that in strips that are never full, or in short loops.
    """
    if not work.is_stream:
        return
    strips = [node.strip for node in above if isinstance(node, StripPlan) and work in node.strip.row.axes]
    loops = [node.row for node in above if isinstance(node, LoopPlan) and work in node.row.axes]
    for strip in strips:
        yield strip.row.axes[work], min(strip.width if strip.lanes == 1 else strip.lanes, _SURELY_WIDE_ENOUGH)
    if loops and any(loops[-1].axes[work] in write.axes for write in work.writes):
        yield loops[-1].axes[work], _SIZES[0]


def _is_long(work: Work, axis: int, size: int) -> isl.Set:
    far = work.shape.lower_bound_val(isl.dim_type.set, axis, isl.Val(size - 1))
    return isl.Set.from_basic_set(far.params().remove_divs().simple_hull()).gist(work.domain.params())

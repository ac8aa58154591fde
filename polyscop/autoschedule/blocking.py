"""Cut loops into blocks: tiles that fit a cache, tiles across time steps, and ranges around one element."""

from collections.abc import Iterator

import islpy as isl

from polyscop.autoschedule.cost import footprint, usable_cache
from polyscop.autoschedule.group import Group, Row
from polyscop.autoschedule.plan import LoopPlan, Plan, SplitPlan, TilePlan, has_strips, in_sequence
from polyscop.autoschedule.planner import Planner
from polyscop.autoschedule.rows import find_skewed_row

_CACHE_TILE = 32
_TIME_STEPS = 32
_SPACE_TILES = (16, 8, 4)
_LINE_TILE = 1024  # For a stencil along a single line.


def cache_tiles(rows: dict[int, Row], nest: Plan | None) -> Iterator[Plan]:
    """Square tiles around `nest`, for loops that cannot all walk along rows, as in a transposition."""
    if nest and len(rows) > 1 and not has_strips(nest):
        yield TilePlan(tuple((row, _CACHE_TILE) for row in rows.values()), nest)


def time_tiles(group: Group, rows: dict[int, Row], planner: Planner) -> Iterator[Plan]:
    """Take a block of rows through many time steps while it is in the cache.

    Each step's block lies a few rows behind that of the step before, so that all it reads is ready. The
    innermost loop is left whole, which suits vectors and the hardware's prefetching. There are no strips, as
    the skew would leave most of them partial.
    """
    time, *space = group.free_axes(group.anchor)
    if time not in rows or any(time in write.axes for write in group.anchor.writes):
        return
    skewed = []
    for axis in space[:-1] or space:
        if (found := find_skewed_row(group, axis, rows[time])) is None:
            break
        skewed.append(found[0])
    step = group.inside(rows[time])
    if not skewed or not (parts := planner.plain.distributed(step)):
        return
    body = in_sequence([plan for _, plan in parts])
    size = _space_tile(step, skewed, planner) if len(space) > 1 else _LINE_TILE
    sizes = ((rows[time], _TIME_STEPS), *((row, size) for row in skewed))
    yield TilePlan(sizes, LoopPlan(rows[time], body, is_parallel=False))


def _space_tile(step: Group, rows: list[Row], planner: Planner) -> int:
    for size in _SPACE_TILES:
        extents = {
            work: tuple(
                size if any(row.axes.get(work) == a for row in rows) else e for a, e in enumerate(box)
            )
            for work, box in step.extents().items()
        }
        if footprint(extents, planner.target) <= usable_cache(planner.target)[1]:
            break
    return size


def split_at_fixed_element(group: Group, rows: dict[int, Row], planner: Planner) -> Iterator[Plan]:
    for row in rows.values():
        if (ranges := independent_ranges(group, row)) and (body := planner.best(group.inside(row))):
            loop = LoopPlan(row, body, is_parallel=True)
            yield SplitPlan(tuple((part, loop) for part in ranges), loop)


def independent_ranges(group: Group, row: Row) -> list[isl.UnionSet]:
    """Cut a loop in which one iteration overwrites what all the others read, if that frees the rest.

    for j: x[j] = f(x[j], x[k])     =>     for j < k: ...;  j = k;  for j > k: ...
    """
    work = group.anchor
    if len(group.works) > 1 or len(work.writes) != 1 or work not in row.axes or group.is_parallel(row):
        return []
    axis, [write] = row.axes[work], work.writes
    inner = set(group.free_axes(work)) - {axis}  # The cut must be at one place for all that lies inside.
    for read in (r for r in work.references if r.access.array is write.access.array and axis not in r.axes):
        gaps = [
            w.plus(r, -1) for w, r in zip(write.subscripts, read.subscripts, strict=True) if w.terms[axis]
        ]
        if len(gaps) == 1 and abs(gaps[0].terms[axis]) == 1 and inner.isdisjoint(gaps[0].used):
            gap = gaps[0].times(gaps[0].terms[axis] * row.values[work].terms[axis])
            ahead, zero = work.to_aff(gap), work.to_aff(gap.times(0))
            ranges = [
                isl.UnionSet.from_set(part)
                for part in (ahead.lt_set(zero), ahead.eq_set(zero), ahead.gt_set(zero))
            ]
            if all(group.among(part).is_parallel(row) for part in ranges):
                return ranges
    return []

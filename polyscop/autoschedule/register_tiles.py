"""Run a few iterations of one or two outer loops side by side in the innermost loop body.

    for i, j:                           for i by 4, j by 12:
        for k: C[i][j] += ...     =>        for k: C[i..i+3][j..j+11] += ...

Each result is still computed in its own order, but chains of additions now overlap and every load serves
several of them. One loop becomes the lanes of vectors; the other is jammed. Where no loop is independent,
as in a Gauss-Seidel sweep, each jammed row runs a few steps behind the one before it.
"""

from collections.abc import Iterator
from itertools import permutations

from polyscop.analysis.loops import loop_forest
from polyscop.autoschedule.group import Group, Row, Strip
from polyscop.autoschedule.inner_body import lanes_for
from polyscop.autoschedule.panels import in_panels
from polyscop.autoschedule.plan import LoopPlan, Plan, StripPlan
from polyscop.autoschedule.planner import Planner
from polyscop.autoschedule.references import Stride
from polyscop.autoschedule.rows import find_skewed_row
from polyscop.autoschedule.work import Work
from polyscop.passes.widening import is_lane_type
from polyscop.schedule.marks import Jam, Vectorize

_JAMMED_ROWS = (2, 4, 8, 6)  # A later one has to be clearly better.
_SKEWED_ROWS = (2, 4, 6)
_SKEWED_VECTORS = (1, 2)
_GATHERED_LANES = 8  # Lanes that lie in different rows gain nothing from wider vectors.
_LANE_LAG = 3  # Iterations for a result to go through memory from one lane to the next.
_VECTORS = (1, 2, 4, 8)
_TILE_SHAPES = ((2, 2), (3, 2), (4, 2), (6, 2), (4, 3), (8, 2), (8, 3))  # Rows, vectors.
_NARROW_SHAPES = ((2, 1), (4, 1), (8, 1))  # For rows too short, or bodies too long, for two vectors.
_LARGEST_BODY = 400  # Operations and accesses, after copying.


def register_tiles(group: Group, rows: dict[int, Row], planner: Planner) -> Iterator[Plan]:
    anchor = group.anchor
    results = [axis for axis in group.free_axes(anchor) if any(axis in w.axes for w in anchor.writes)]
    if anchor.density < 1:
        return  # Too little work, for so many cases.
    if len(results) > 2:
        return  # One of them becomes an outer loop first.
    if any(not w.access.exact and w.stride(anchor.depth - 1) is Stride.WIDE for w in anchor.writes):
        return  # The updates of a histogram seldom wait for each other, and copies only crowd the cache.
    is_scalar = any(map(_holds_loop, group.works)) or _moves_aggregates(anchor)
    lanes = 1 if is_scalar else lanes_for(list(group.works), planner.target)
    vector_axes = [axis for axis in results if axis in rows and lanes > 1 and _is_regular(group, rows[axis])]
    is_straight = all(work.statement.exit is None for work in group.works)  # Branches do not overlap.
    if is_straight and (group.depth == 2 or len(results) == 1):
        for row in rows.values():
            yield from _best_shape(group, [[Strip(row, Jam(copies))] for copies in _JAMMED_ROWS], planner)
    for axis in vector_axes:
        if not _walks_down_columns(group, rows[axis]):
            shapes = [[Strip(rows[axis], Vectorize(lanes, copies))] for copies in _VECTORS]
            shapes += [[Strip(rows[axis], Vectorize(_GATHERED_LANES, 1))]] if lanes > _GATHERED_LANES else []
            yield from _best_shape(group, shapes, planner)
    for jammed, axis in permutations(vector_axes, 2) if group.depth > 2 else ():
        wide, narrow = (
            [
                [Strip(rows[jammed], Jam(height)), Strip(rows[axis], Vectorize(lanes, width))]
                for height, width in sizes
            ]
            for sizes in (_TILE_SHAPES, _NARROW_SHAPES)
        )
        plans = _shapes(group, wide, planner) or _shapes(group, narrow, planner)
        blocked = [panels for plan in plans if (panels := in_panels(group, rows, plan, planner.target))]
        yield from filter(None, [planner.cheapest(plans, group), planner.cheapest(blocked, group)])
    if is_straight and group.depth == 2 and len(group.components) == 1:
        yield from _skewed_rows(group, rows, lanes, planner)


def _holds_loop(work: Work) -> bool:
    """Whether a loop is hidden in the statement, so that it has no vector form."""
    blocks = work.statement.blocks
    return any(map(loop_forest(blocks[0].function).headed_by, blocks[1:]))


def _moves_aggregates(work: Work) -> bool:
    """Whether the statement reads or writes what no lane can hold, such as a whole complex number."""
    return not all(is_lane_type(reference.access.array.element_type) for reference in work.references)


def _is_regular(group: Group, row: Row) -> bool:
    """Whether every lane runs the same loops below and finds its elements a fixed distance on."""
    return not any(row.axes.get(work) in work.irregular for work in group.works)


def _walks_down_columns(group: Group, row: Row) -> bool:
    """Whether narrow strips of that loop would cut up the rows of arrays that are walked only once."""
    strides = set()
    for work in group.works:
        free = set(group.free_axes(work))
        for reference in work.references:
            if len(free) == group.depth and reference.axes >= free and work in row.axes:
                across = any(reference.stride(axis) is Stride.WIDE for axis in free)
                strides |= {reference.stride(row.axes[work])} if across else set()
    return bool(strides) and Stride.WIDE not in strides


def _best_shape(group: Group, shapes: list[list[Strip]], planner: Planner) -> Iterator[Plan]:
    if plan := planner.cheapest(_shapes(group, shapes, planner), group):
        yield plan


def _shapes(group: Group, shapes: list[list[Strip]], planner: Planner) -> list[Plan]:
    """A plan for each shape of register tile. The loops below are chosen once, for the middle one."""
    shapes = [shape for shape in shapes if _is_small_enough(group, shape)]
    if not shapes:
        return []
    inside = group
    for strip in shapes[len(shapes) // 2]:
        inside = inside.inside_strip(strip)
    body = planner.best(inside)
    return [_nested(shape, body) for shape in shapes] if body else []


def _nested(strips: list[Strip], body: Plan) -> Plan:
    for strip in reversed(strips):
        body = StripPlan(strip, body)
    return body


def _is_small_enough(group: Group, strips: list[Strip]) -> bool:
    size = sum(len(work.operations) + len(work.references) for work in group.works)
    for strip in strips:
        size *= strip.directive.copies
    extents = group.extents()[group.anchor]
    return size <= _LARGEST_BODY and all(s.width <= extents[s.row.axes[group.anchor]] for s in strips)


def _skewed_rows(group: Group, rows: dict[int, Row], lanes: int, planner: Planner) -> Iterator[Plan]:
    """Jam or vectorize the rows of a sweep, each far enough behind the last not to wait for it."""
    outer, inner = group.free_axes(group.anchor)
    if outer not in rows or any(map(group.is_parallel, rows.values())):
        return
    if not any(write.stride(inner) is Stride.UNIT for write in group.anchor.writes):
        return
    if (found := find_skewed_row(group, inner, rows[outer])) is None:
        return
    jammed = [Strip(rows[outer], Jam(copies)) for copies in _SKEWED_ROWS]
    # Lanes across time steps would wait for each other's stores.
    is_time = not any(outer in write.axes for write in group.anchor.writes)
    lanes = 1 if is_time else min(lanes, _GATHERED_LANES)
    vectorized = [Strip(rows[outer], Vectorize(lanes, copies)) for copies in _SKEWED_VECTORS if lanes > 1]
    for shapes, lag in ((jammed, 1), (vectorized, _LANE_LAG)):
        wave = found[0].skewed(rows[outer], lag)
        shapes = [strip for strip in shapes if _is_small_enough(group, [strip])]
        if shapes and (body := planner.best(group.inside_strip(shapes[0]).inside(wave))):
            plans: list[Plan] = [
                StripPlan(strip, LoopPlan(wave, body, is_parallel=False)) for strip in shapes
            ]
            yield from filter(None, [planner.cheapest(plans, group)])

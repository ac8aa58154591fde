"""Give threads a share of a finished plan: its outermost independent loops, or else diagonals of tiles."""

from collections import defaultdict
from dataclasses import replace
from math import prod

from polyscop.autoschedule.blocking import independent_ranges
from polyscop.autoschedule.cost import cycles
from polyscop.autoschedule.group import Group, Row, Strip
from polyscop.autoschedule.plan import (
    LoopPlan,
    PackPlan,
    Plan,
    SequencePlan,
    SplitPlan,
    StatementPlan,
    StripPlan,
    ThreadPlan,
    TilePlan,
    WavefrontPlan,
    has_strips,
    paths,
    works_in,
)
from polyscop.autoschedule.rows import find_row, find_skewed_row, valid_rows
from polyscop.native import Target
from polyscop.scop.model import Array

_LEAST_CYCLES = 20_000  # Waking the threads and waiting for them takes a few thousand.
_LEAST_ITERATIONS = 3
_HANDOVER_CYCLES_PER_BYTE = 1  # There and back.
_STRIP_MULTIPLE = 24  # Tiles that start at multiples of this do not cut through the usual strips.
_ROWS, _COLUMNS = 4 * _STRIP_MULTIPLE, 8 * _STRIP_MULTIPLE


def with_threads(plan: Plan, group: Group, target: Target) -> Plan:
    """`plan` with the loops marked that threads should share; itself if there is too little work."""
    if isinstance(plan, StatementPlan) or cycles(plan, group, target) < _LEAST_CYCLES:
        return plan
    shared = _shared(plan, group, target)
    return shared if _is_shared(shared) else plan


def _shared(plan: Plan, group: Group, target: Target) -> Plan:
    match plan:
        case SequencePlan(parts):
            return SequencePlan(
                tuple(with_threads(part, group.only(works_in(part)), target) for part in parts)
            )
        case SplitPlan(pieces, body):
            shared = tuple((some, with_threads(part, group.among(some), target)) for some, part in pieces)
            mains = [new for (_, old), (_, new) in zip(pieces, shared, strict=True) if old is body]
            return SplitPlan(shared, max(mains, key=_is_shared))
        case PackPlan(_, body):
            return replace(plan, body=with_threads(body, group, target))
        case LoopPlan(row) | StripPlan(Strip(row)) if group.is_parallel(row):
            step = plan.strip.width if isinstance(plan, StripPlan) else 1
            return (
                ThreadPlan(plan)
                if _trips(row, group) >= _LEAST_ITERATIONS * step
                else _otherwise(plan, group)
            )
        case LoopPlan(row) if ranges := independent_ranges(group, row):
            return SplitPlan(tuple((part, ThreadPlan(plan)) for part in ranges), ThreadPlan(plan))
        case LoopPlan(row, body):
            inside = group.inside(row)
            inner = with_threads(body, inside, target)
            if _handover_cycles(inner, inside) > cycles(body, inside, target):
                return plan
            if isinstance(inner, WavefrontPlan) and _is_shared(outer := _otherwise(plan, group)):
                return outer  # The same parallelism with far fewer barriers.
            return _otherwise(replace(plan, body=inner), group)
        case TilePlan():
            return _share_tiles(plan, group, target)
    return _otherwise(plan, group)


def _handover_cycles(plan: Plan, group: Group) -> int:
    """The cost of passing arrays between cores, where one part shares out rows and the next columns."""
    cuts: dict[Array, set[tuple[bool, ...]]] = defaultdict(set)
    written: dict[Array, int] = defaultdict(int)
    extents = group.extents()
    for work, above in paths(plan):
        rows = [_outermost_row(node.body) for node in above if isinstance(node, ThreadPlan)]
        axis = rows[0].axes.get(work) if rows and rows[0] else None
        for reference in work.references:
            array = reference.access.array
            if axis in reference.axes:
                cuts[array].add(tuple(axis in subscript.used for subscript in reference.subscripts))
            if reference.access.is_write:
                size = reference.element_bytes * prod(extents[work][k] for k in reference.axes)
                written[array] = max(written[array], size)
    return _HANDOVER_CYCLES_PER_BYTE * sum(size for array, size in written.items() if len(cuts[array]) > 1)


def _outermost_row(plan: Plan) -> Row | None:
    match plan:
        case LoopPlan(row) | StripPlan(Strip(row)) | TilePlan(((row, _), *_)):
            return row
    return None


def _share_tiles(tiles: TilePlan, group: Group, target: Target) -> Plan:
    """Let threads share whole tiles, or, around a register tile, the rows within each of the few."""
    is_panel = tiles.takes_turns or isinstance(tiles.body, PackPlan | SplitPlan | StripPlan)
    has_diagonal = isinstance(tiles.body, SplitPlan)  # Whose rows depend on each other.
    if (has_diagonal or not is_panel) and group.is_parallel(tiles.sizes[0][0]):
        return ThreadPlan(tiles)
    if not is_panel and len(tiles.sizes) > 1:
        return _wavefront(tiles, group) or tiles
    inside = group
    for row, size in tiles.sizes:
        inside = inside.inside_block(row, size)
    return _otherwise(replace(tiles, body=with_threads(tiles.body, inside, target)), group)


def _trips(row: Row, group: Group) -> int:
    return max((box[row.axes[work]] for work, box in group.extents().items() if work in row.axes), default=0)


def _otherwise(plan: Plan, group: Group) -> Plan:
    """Where nothing in a plan is shared, put tiles around it that can be."""
    if group.depth < 2 or group.blocks or _is_shared(plan):
        return plan
    for row in valid_rows(group).values():
        if group.is_parallel(row) and _trips(row, group) > _LEAST_ITERATIONS * _COLUMNS:
            return ThreadPlan(TilePlan(((row, _COLUMNS),), plan))
    return _in_wavefronts(plan, group) if len(group.components) == 1 and has_strips(plan) else plan


def _in_wavefronts(plan: Plan, group: Group) -> Plan:
    """Tile the two outer loops, skewing the second if need be."""
    outer, inner, *deeper = group.free_axes(group.anchor)
    first = find_row(group, outer)
    second = first and find_skewed_row(group, inner, first)
    if not first or not second:
        return plan
    row, skew = second
    if deeper and not any(outer in write.axes for write in group.anchor.writes):
        aligned = row.skewed(first, -skew % _STRIP_MULTIPLE)
        return _wavefront(TilePlan(((first, 1), (aligned, _ROWS)), plan), group) or plan
    return _wavefront(TilePlan(((first, _ROWS), (row, _ROWS if deeper else _COLUMNS)), plan), group) or plan


def _wavefront(tiles: TilePlan, group: Group) -> WavefrontPlan | None:
    """Run `tiles` by diagonals; None if two tiles on one diagonal might update the same reduction."""
    unordered = [edge for edge in group.edges if not edge.is_binding]
    races = any(edge.is_carried_by(row) for edge in unordered for row, _ in tiles.sizes[:2])
    return None if races else WavefrontPlan(tiles)


def _is_shared(plan: Plan) -> bool:
    return any(isinstance(node, ThreadPlan | WavefrontPlan) for _, above in paths(plan) for node in above)

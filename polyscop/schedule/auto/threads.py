"""Give threads a share of a finished plan: its outermost independent loops, or else diagonals of tiles."""

from dataclasses import replace

from polyscop.native import Target
from polyscop.schedule.auto.cost import cycles
from polyscop.schedule.auto.group import Group, Strip
from polyscop.schedule.auto.plan import (
    Leaf,
    Loop,
    Packed,
    Plan,
    Sequence,
    Shared,
    Split,
    StripLoop,
    Tiles,
    Wavefront,
    paths,
    works_in,
)
from polyscop.schedule.auto.rows import find_row, find_skewed_row

_LEAST_CYCLES = 20_000  # Waking the threads and waiting for them takes a few thousand.
_WAVEFRONT_TILE = 96
_LONG_LINE = 64  # How much longer than guessed a loop may be that stands alone.


def with_threads(plan: Plan, group: Group, target: Target) -> Plan:
    """Recurses once for each level of the plan."""
    alone = not group.outer and not group.blocks
    if isinstance(plan, Leaf) or cycles(plan, group, target) * (_LONG_LINE if alone else 1) < _LEAST_CYCLES:
        return plan
    shared = _shared(plan, group, target)
    return shared if _is_shared(shared) else plan


def _shared(plan: Plan, group: Group, target: Target) -> Plan:
    match plan:
        case Sequence(parts):
            return Sequence(tuple(with_threads(part, group.only(works_in(part)), target) for part in parts))
        case Split(pieces, body):
            shared = tuple((some, with_threads(part, group.among(some), target)) for some, part in pieces)
            return Split(
                shared, next(new for (_, old), (_, new) in zip(pieces, shared, strict=True) if old is body)
            )
        case Packed(_, body):
            return replace(plan, body=with_threads(body, group, target))
        case Loop(row) | StripLoop(Strip(row)) if group.is_parallel(row):
            return Shared(plan)
        case Loop(row, body):
            return _or_wavefront(replace(plan, body=with_threads(body, group.inside(row), target)), group)
        case Tiles():
            return _share_tiles(plan, group, target)
    return _or_wavefront(plan, group)


def _share_tiles(tiles: Tiles, group: Group, target: Target) -> Plan:
    """Around a register tile there may be few blocks, so there the threads share the rows of each block."""
    is_panel = isinstance(tiles.body, Packed | Split | StripLoop)
    if not is_panel and group.is_parallel(tiles.sizes[0][0]):
        return Shared(tiles)
    if not is_panel and len(tiles.sizes) > 1:
        return Wavefront(tiles)
    inside = group
    for row, size in tiles.sizes:
        inside = inside.inside_block(row, size)
    return _or_wavefront(replace(tiles, body=with_threads(tiles.body, inside, target)), group)


def _or_wavefront(plan: Plan, group: Group) -> Plan:
    """Where nothing below is shared, tile the two outer loops, skewing the second if need be."""
    if group.depth < 2 or group.blocks or len(group.components) > 1 or _is_shared(plan):
        return plan
    outer, inner, *deeper = group.free_axes(group.anchor)
    first = find_row(group, outer)
    second = first and find_skewed_row(group, inner, first)
    if not first or not second:
        return plan
    is_time = not any(outer in write.axes for write in group.anchor.writes)
    height = 1 if is_time and deeper else _WAVEFRONT_TILE
    return Wavefront(Tiles(((first, height), (second[0], _WAVEFRONT_TILE * (1 if deeper else 4))), plan))


def _is_shared(plan: Plan) -> bool:
    return any(isinstance(node, Shared | Wavefront) for _, above in paths(plan) for node in above)

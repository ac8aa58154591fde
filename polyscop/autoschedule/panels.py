"""Feed a register tile from the caches: block the loops around it, and pack the operand of its vectors.

    for j by 120, k by 256:
        pack B[k..][j..]                        fills half of the second cache, and is read in order
        for i by 4, j by 12, k: C[i][j] += ...  the four rows of A stay in the first cache

In a solver the packed rows are themselves results. Only the rows on the diagonal block write them, so that
block runs from the array, and the rows before and after it from the copy.
"""

from math import lcm, prod

import islpy as isl

from polyscop.autoschedule.group import Group, Row, Strip
from polyscop.autoschedule.plan import PackPlan, Plan, SplitPlan, StripPlan, TilePlan
from polyscop.autoschedule.references import AccessPattern, Stride
from polyscop.autoschedule.work import Work
from polyscop.native import Target

_PANEL_SHARE = 0.5  # Of the second cache.
_DEEPEST_PANEL = 256

Block = tuple[Row, int]


def in_panels(group: Group, rows: dict[int, Row], tile: Plan, target: Target) -> Plan | None:
    """Block and pack `tile`, a jammed loop around a vectorized one; None if it has no such operand."""
    assert isinstance(tile, StripPlan) and isinstance(tile.body, StripPlan)
    jam, vector, anchor = tile.strip, tile.body.strip, group.anchor
    first, *inner = group.inside_strip(jam).inside_strip(vector).free_axes(anchor)
    if first not in rows:
        return None
    deepest = [work for work in group.works if len(group.free_axes(work)) == group.depth]
    operands = [(work, read) for work in deepest for read in _operands(work, jam, vector, rows[first])]
    own = [read for work, read in operands if work is anchor]
    if not own:
        return None
    inner_trips = prod(group.extents()[anchor][axis] for axis in inner)
    step_bytes = inner_trips * sum(read.element_bytes for read in own)
    depth = max(1, _DEEPEST_PANEL // (inner_trips * len(own)))
    unit = lcm(jam.width, vector.width)
    width = max(1, int(target.l2_bytes * _PANEL_SHARE) // (depth * step_bytes * unit)) * unit
    if inner:
        operands = [(work, r) for work, r in operands if r.stride(vector.row.axes[work]) is not Stride.UNIT]
    else:
        depth = max(jam.width, depth - depth % jam.width)
    sizes = ((vector.row, width), (rows[first], depth))
    if _crossings(group, own, jam.row, sizes):  # Blocks that meet askew on a diagonal have intricate bounds.
        width = min(width, max(1, depth // unit) * unit)
        sizes = ((vector.row, width), (rows[first], max(1, depth // width) * width))
    body = PackPlan(tuple(operands), tile) if operands else tile
    crossings = _crossings(group, own, jam.row, sizes)
    return TilePlan(sizes, _around_diagonal(group, jam.row, crossings, tile, body) if crossings else body)


def _operands(work: Work, jam: Strip, vector: Strip, reduced: Row) -> list[AccessPattern]:
    """The reads that differ from lane to lane, and that all jammed rows share."""
    needed = {vector.row.axes.get(work), reduced.axes.get(work)}
    reads = [
        reference
        for reference in work.references
        if not (reference.access.is_write or reference.access.conditional)
    ]
    return [read for read in reads if read.axes >= needed and jam.row.axes.get(work) not in read.axes]


def _crossings(
    group: Group, operands: list[AccessPattern], jammed: Row, sizes: tuple[Block, ...]
) -> list[Block]:
    """The blocked loop that picks which jammed row's results an operand reads, if it reads any.

    If the operand is those results transposed, the other blocked loop follows.
    """
    anchor = group.anchor
    by_axis = {(row.axes[anchor],): (row, size) for row, size in sizes}
    for write in anchor.writes:
        for read in (read for read in operands if read.access.array is write.access.array):
            pairs = {
                tuple(w.used): tuple(r.used) for w, r in zip(write.subscripts, read.subscripts, strict=True)
            }
            if (wanted := pairs.get((jammed.axes[anchor],))) in by_axis:
                other = pairs.get(wanted, wanted)
                return [by_axis[axis] for axis in dict.fromkeys((wanted, other)) if axis in by_axis]
    return []


def _around_diagonal(group: Group, jammed: Row, crossings: list[Block], on: Plan, off: Plan) -> Plan:
    """Cut the jammed loop into the rows before, on and after the diagonal block, keeping its order."""
    before, diagonal, after = (isl.UnionSet("{ }"),) * 3
    for work in group.works:
        (first, last), *others = (_ends(work, row, size) for row, size in crossings)
        near = isl.Set.universe(work.domain.get_space())
        for other_first, other_last in others:
            near = other_first.le_set(last).intersect(first.le_set(other_last))
        own = work.to_aff(jammed.values[work])
        early, late = own.lt_set(first), own.gt_set(last)
        inside = near.subtract(early).subtract(late)
        before, diagonal = before.union(early), diagonal.union(inside)
        after = after.union(early.union(inside).complement().coalesce())
    return SplitPlan(((before, off), (diagonal, on), (after, off)), off)


def _ends(work: Work, row: Row, size: int) -> tuple[isl.Aff, isl.Aff]:
    """The first and last iteration of the block that an instance is in."""
    first = work.to_aff(row.values[work]).scale_down_val(size).floor().scale_val(size)
    return first, first.add_constant_val(size - 1)

"""Keep only the rows of a temporary that are live at one time, in a ring.

    for y:                                              for y:
        for x: t[y + 1][x] = ...                =>          for x: t[(y + 1) % 3][x] = ...
        for x: ... = t[y - 1][x] + t[y + 1][x]              for x: ... = t[(y - 1) % 3][x] + t[(y + 1) % 3][x]

A dimension gets the least *period* p for which rows *take turns*: every access to a row comes before every
write to a row that is p or more further on. The model keeps its subscripts and only records the periods,
so its own order stays valid. A row itself gets no period, since vectors run along it.

If the height of a window is a parameter, the temporary is a ring only for the values that fit a fixed period.
If the first rows are needed again at the end, as on a torus, they are *pinned* to places outside the ring.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import reduce

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import bounds, maps_in, union
from polyscop.schedule.flat_rows import SHORTEST_ROW
from polyscop.schedule.legality import CHECK_OPERATIONS, keeps_order
from polyscop.schedule.localizing import touched_by
from polyscop.schedule.scalars import contract_temporaries
from polyscop.schedule.scalars.cells import redirect, uses_of
from polyscop.scop import Scop
from polyscop.scop.model import Array

_LONGEST_PERIOD = 1024
_OPEN_PERIOD = 64  # For a ring whose need depends on the parameters.
_PINNED = range(1, 17)
_SLACK = (0, 1, 8, 64)  # More rows to try, for when jammed or vectorized loops keep more of them live.


def shrink_temporaries(scop: Scop, tree: isl.Schedule, kept: Collection[Array]) -> Scop:
    """Drop dimensions of the temporaries and fold the rest, except of those in `kept`. `tree` is legal.

    Once an outer dimension is dropped, the rows within it come round again and no longer take turns. So a
    matrix that remains is tried once more, with a period of 1 in the place of what was dropped.
    """
    shrunk = _folded(contract_temporaries(scop, tree, kept), tree, kept)
    for left in (array for array in shrunk.arrays if _is_copied_matrix(array) and not array.periods):
        [whole] = (array for array in scop.arrays if array.name == left.name)
        dropped = len(whole.shape) - len(left.shape)
        ring = _folded(scop, tree, [a for a in scop.arrays if a is not whole]) if dropped else scop
        [periods] = (array.periods for array in ring.arrays if array.name == left.name)
        if periods.count(1) >= dropped and any(period and period > 1 for period in periods):
            return shrink_temporaries(ring, tree, [*kept, *(a for a in ring.arrays if a.periods)])
    return shrunk


def _folded(scop: Scop, tree: isl.Schedule, kept: Collection[Array]) -> Scop:
    """Give periods to the temporaries that have rows."""
    with budget(CHECK_OPERATIONS, "looking for the rows that are live"):
        for array in [
            array
            for array in scop.arrays
            if (array.replaces or _is_copied_matrix(array)) and array not in kept
        ]:
            if ring := _ring(scop, tree, array):
                scop = redirect(scop, array, ring, lambda _, access: access.relation)
    return scop


def _is_copied_matrix(array: Array) -> bool:
    return array.copy_dimensions > 0 and len(array.shape) > 1


def _ring(scop: Scop, tree: isl.Schedule, array: Array) -> Array | None:
    overlaps = [_overlaps(scop, tree, array, position) for position in range(len(array.shape))]
    if (rows := overlaps[array.refills]) is not None and not _is_near(rows):
        if not array.replaces:
            return None
        pinned = next((count for count in _PINNED if _is_near(_from_row(rows, count))), 0)
        array = replace(array, pinned_rows=pinned, ring_when=None if pinned else _fits(scop, array, rows))
        overlaps[array.refills] = _from_row(rows, pinned) if pinned else rows
    periods = tuple(_period(scop, tree, array, *pair) for pair in enumerate(overlaps))
    ring = replace(array, periods=periods, pinned_rows=array.pinned_rows if periods[array.refills] else 0)
    return replace(ring, shape=tuple(_size(ring, k) for k in range(len(periods)))) if any(periods) else None


def _size(ring: Array, position: int) -> isl.PwAff | None:
    """The room that one dimension needs. `ring` still has the sizes of the whole array."""
    whole, period, when = ring.shape[position], ring.periods[position], ring.ring_when
    if period is None or whole is None:
        return whole
    folded = isl.PwAff(f"{{ [({period + ring.pinned_rows * (position == ring.refills)})] }}")
    return folded if when is None else folded.intersect_params(when).union_add(whole.subtract_domain(when))


def turns(scop: Scop) -> isl.UnionMap:
    """The pairs of instances that must keep their order because their rows share a place in a ring."""
    return union(
        _turns(scop, array, position, period)
        for array in scop.arrays
        for position, period in enumerate(array.periods)
        if period
    )


def with_folded_subscripts(scop: Scop) -> Scop:
    """`scop` with the subscripts that the code has. It is for printing: its own order may be wrong."""
    for array in [array for array in scop.arrays if array.periods]:
        plain = replace(array, periods=(), ring_when=None, pinned_rows=0)
        scop = redirect(scop, array, plain, lambda _, access: access.places)
    return scop


def _overlaps(scop: Scop, tree: isl.Schedule, array: Array, position: int) -> isl.Map | None:
    """From each row to those further along one dimension that are written in its life. None within a row."""
    if reduce(isl.Val.mul, map(_largest, array.shape[position + 1 :]), isl.Val(1)).lt(isl.Val(SHORTEST_ROW)):
        return None
    touched, written = (_rows(scop, array, position, writes_only) for writes_only in (False, True))
    times = tree.get_map().intersect_params(scop.assumed_context.simple_hull())
    last, first = (_single(times.apply_domain(rows)) for rows in (touched, written))
    if last is None or first is None:
        return None
    overlaps = last.lex_ge_map(first).intersect(_ahead(position, 0))
    return overlaps.project_out(isl.dim_type.in_, 0, position).project_out(isl.dim_type.out, 0, position)


def _reach(overlaps: isl.Map) -> isl.Val:
    return bounds(overlaps.deltas().union(isl.Set("{ [0] }")))[1]


def _is_near(overlaps: isl.Map) -> bool:
    return bool(_reach(overlaps).lt(isl.Val(_LONGEST_PERIOD)))


def _from_row(overlaps: isl.Map, first: int) -> isl.Map:
    return overlaps.lower_bound_val(isl.dim_type.in_, 0, isl.Val(first))


def _fits(scop: Scop, array: Array, overlaps: isl.Map) -> isl.Set | None:
    """Where a parameter such as a radius sets the reach: the values for which a ring is worth having."""
    far = overlaps.deltas().lower_bound_val(isl.dim_type.set, 0, isl.Val(_OPEN_PERIOD)).params().remove_divs()
    large = touched_by([use for use in uses_of(scop, array) if use[1].is_write])
    large = large.lower_bound_val(isl.dim_type.set, array.refills, isl.Val(_LONGEST_PERIOD))
    large = large.lower_bound_val(isl.dim_type.set, len(array.shape) - 1, isl.Val(SHORTEST_ROW - 1))
    usual = large.params().intersect(scop.assumed_context).remove_divs()
    limits = far.gist_params(usual).simple_hull().get_constraints()
    options = (isl.Set.from_basic_set(isl.BasicSet.from_constraint(limit)).complement() for limit in limits)
    useful = [option.drop_unused_params() for option in options if not option.is_disjoint(usual)]
    return min(useful, key=lambda option: option.dim(isl.dim_type.param), default=None)


def _period(
    scop: Scop, tree: isl.Schedule, array: Array, position: int, overlaps: isl.Map | None
) -> int | None:
    if overlaps is not None and array.ring_when is not None:
        overlaps = overlaps.intersect_params(array.ring_when)
    if overlaps is None or not _is_near(overlaps):
        return None
    periods = [_reach(overlaps).to_python() + 1 + slack for slack in _SLACK]
    if array.ring_when is not None:  # The remainder is then taken in the loop over a window.
        periods = [1 << (period - 1).bit_length() for period in periods]
    size = array.shape[position]
    largest = _largest(None if size is None else size.intersect_params(scop.assumed_context))
    shorter = (period for period in periods if largest.gt(isl.Val(period)))
    return next((p for p in shorter if keeps_order(scop, tree, _turns(scop, array, position, p))), None)


def _largest(size: isl.PwAff | None) -> isl.Val:
    return isl.Val("infty") if size is None else size.floor().max_val()


def _single(relation: isl.UnionMap) -> isl.Map | None:
    return next((part.coalesce() for part in maps_in(relation)), None)


def _rows(scop: Scop, array: Array, position: int, writes_only: bool) -> isl.UnionMap:
    """From instances to the subscripts, up to `position`, with which they access `array`."""
    inner = len(array.shape) - position - 1
    return union(
        access.relation.intersect_domain(statement.domain)
        .project_out(isl.dim_type.out, position + 1, inner)
        .reset_tuple_id(isl.dim_type.out)
        for statement, access in uses_of(scop, array)
        if access.is_write or not writes_only
    ).coalesce()


def _ahead(position: int, least: int) -> isl.Map:
    """From a row to those that are at least so far ahead of it, within the same outer subscripts."""
    outer = "".join(f"e{k}, " for k in range(position))
    return isl.Map(f"{{ [{outer}a] -> [{outer}b] : b >= a + {least} }}")


def _turns(scop: Scop, array: Array, position: int, period: int) -> isl.UnionMap:
    touched, written = (_rows(scop, array, position, writes_only) for writes_only in (False, True))
    ahead = _ahead(position, period)
    if position == array.refills and array.pinned_rows:
        ahead = ahead.lower_bound_val(isl.dim_type.in_, position, isl.Val(array.pinned_rows))
    pairs = touched.apply_range(ahead).apply_range(written.reverse()).coalesce()
    return pairs if array.ring_when is None else pairs.intersect_params(array.ring_when)

"""Keep only the rows of a temporary that are live at one time, in a ring.

    for y:                                              for y:
        for x: t[y + 1][x] = ...                =>          for x: t[(y + 1) % 3][x] = ...
        for x: ... = t[y - 1][x] + t[y + 1][x]              for x: ... = t[(y - 1) % 3][x] + t[(y + 1) % 3][x]

A dimension gets the least *period* p for which rows *take turns*: every access to a row comes before every
write to a row that is p or more further on. The model keeps its subscripts and only records the periods,
so its own order stays valid. A row itself gets no period, since vectors run along it.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import reduce

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import bounds, maps_in, union
from polyscop.schedule.flat_rows import SHORTEST_ROW
from polyscop.schedule.legality import CHECK_OPERATIONS, keeps_order
from polyscop.schedule.scalars.cells import redirect, uses_of
from polyscop.scop import Scop
from polyscop.scop.model import Array

_LONGEST_PERIOD = 1024
_SLACK = (0, 1, 8, 64)  # More rows to try, for when jammed or vectorized loops keep more of them live.


def fold_temporaries(scop: Scop, tree: isl.Schedule, kept: Collection[Array] = ()) -> Scop:
    """Give periods to the temporaries that replace arrays, except those in `kept`. `tree` is legal."""
    with budget(CHECK_OPERATIONS, "looking for the rows that are live"):
        for array in [array for array in scop.arrays if array.replaces and array not in kept]:
            periods = tuple(_period(scop, tree, array, position) for position in range(len(array.shape) - 1))
            if any(periods):
                sizes = [isl.PwAff(f"{{ [({period})] }}") if period else None for period in periods]
                shape = tuple(
                    old if new is None else new for old, new in zip(array.shape, [*sizes, None], strict=True)
                )
                ring = replace(array, shape=shape, periods=(*periods, None))
                scop = redirect(scop, array, ring, lambda _, access: access.relation)
    return scop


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
        plain = replace(array, periods=())
        scop = redirect(scop, array, plain, lambda _, access: access.places)
    return scop


def _period(scop: Scop, tree: isl.Schedule, array: Array, position: int) -> int | None:
    if reduce(isl.Val.mul, map(_largest, array.shape[position + 1 :])).lt(isl.Val(SHORTEST_ROW)):
        return None
    touched, written = (_rows(scop, array, position, writes_only) for writes_only in (False, True))
    times = tree.get_map().intersect_params(scop.assumed_context.simple_hull())
    last, first = (_single(times.apply_domain(rows)) for rows in (touched, written))
    if last is None or first is None:
        return None
    overlaps = last.lex_ge_map(first).intersect(_ahead(position, 0)).deltas()
    reach = isl.Val(0) if overlaps.is_empty() else bounds(overlaps, position)[1]
    if not reach.is_int() or reach.to_python() >= _LONGEST_PERIOD:
        return None
    periods = (reach.to_python() + 1 + slack for slack in _SLACK)
    shorter = (period for period in periods if _largest(array.shape[position]).gt(isl.Val(period)))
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
    return touched.apply_range(_ahead(position, period)).apply_range(written.reverse()).coalesce()

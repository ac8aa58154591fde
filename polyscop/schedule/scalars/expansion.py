"""Give a scalar a cell of its own in each iteration of the loops that do not carry its value.

The cell is the array element that the value ends up in, if nothing else touches that element while
the scalar is in use, and otherwise an element of a new temporary.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import takewhile

import islpy as isl

from polyscop.ir import Store
from polyscop.polyhedra.helpers import maps_in
from polyscop.schedule.scalars.cells import (
    Use,
    is_live_in,
    is_live_out,
    outer_iterations,
    redirect,
    uses_of,
)
from polyscop.schedule.scalars.timeline import Timeline
from polyscop.scop import Scop
from polyscop.scop.model import AccessKind, Array, MemoryAccess, Origin, Statement


def expand_scalars(scop: Scop, cells: Sequence[Array], onto_arrays: bool = True) -> Scop:
    timeline = Timeline(scop)
    for cell in cells:
        if not is_live_in(scop, cell) and not is_live_out(scop, cell):
            scop = _expand(scop, timeline, cell, onto_arrays)
    return scop


def _expand(scop: Scop, timeline: Timeline, cell: Array, onto_arrays: bool) -> Scop:
    uses = uses_of(scop, cell)
    depth = private_depth(timeline, uses)
    if depth == 0:
        return scop
    iterations = reduce(
        isl.Set.union, (s.domain.apply(outer_iterations(s, depth)) for s, _ in uses)
    ).coalesce()
    place = _final_element(scop, timeline, uses, iterations) if onto_arrays else None
    place = place or temporary_for(cell, iterations)
    if place is None:
        return scop
    array, elements = place

    def relation(statement: Statement, _: MemoryAccess) -> isl.Map:
        return outer_iterations(statement, depth).apply_range(elements)

    return redirect(scop, cell, array, relation)


def private_depth(timeline: Timeline, uses: list[Use]) -> int:
    """How many of the loops around all uses, from the outside, pass no value between iterations."""
    levels = zip(*(statement.loops for statement, _ in uses), strict=False)
    shared = len(list(takewhile(lambda loops: len(set(loops)) == 1, levels)))
    pairs = maps_in(timeline.flow(uses))
    for depth in range(shared):
        if not all(m.is_subset(m.equate(isl.dim_type.in_, depth, isl.dim_type.out, depth)) for m in pairs):
            return depth
    return shared


def _final_element(
    scop: Scop, timeline: Timeline, uses: list[Use], iterations: isl.Set
) -> tuple[Array, isl.Map] | None:
    """An element for each of `iterations` that is overwritten after the scalar's last use."""
    depth, type = iterations.dim(isl.dim_type.set), uses[0][1].array.element_type
    for statement in dict.fromkeys(s for s, access in uses if len(s.loops) == depth and not access.is_write):
        for store in statement.accesses:
            is_plain = isinstance(store.value, Store) and store.value.accessed_type == type and store.exact
            if is_plain and store.kind is AccessKind.MUST_WRITE and store.array.element_type == type:
                elements = outer_iterations(statement, depth).reverse().apply_range(store.relation)
                if _is_free(scop, timeline, uses, iterations, elements, (statement, store)):
                    return store.array, elements
    return None


def _is_free(
    scop: Scop, timeline: Timeline, uses: list[Use], iterations: isl.Set, elements: isl.Map, store: Use
) -> bool:
    def times(use: Use) -> isl.Map:
        depth = iterations.dim(isl.dim_type.set)
        return outer_iterations(use[0], depth).reverse().apply_range(timeline.of(*use))

    end = times(store)
    if not iterations.intersect_params(scop.assumed_context).is_subset(end.domain()):
        return False
    afterwards = end.apply_range(isl.Map.lex_le(end.get_space().range()))
    if any(not times(use).is_disjoint(afterwards) for use in uses):
        return False
    start = reduce(isl.Map.union, (times(use) for use in uses if use[1].is_write)).lexmin()
    return not timeline.is_touched_between(elements, start, end, uses_of(scop, store[1].array))


def temporary_for(cell: Array, iterations: isl.Set) -> tuple[Array, isl.Map] | None:
    if not iterations.is_bounded():
        return None
    one = isl.PwAff("{ [(1)] }")
    shape = (
        iterations.dim_max(k).add(one).union_max(one).coalesce()
        for k in range(iterations.dim(isl.dim_type.set))
    )
    name, added = f"{cell.name}__expanded", iterations.dim(isl.dim_type.set) - len(cell.shape)
    temporary = Array(
        name, cell.source_name, Origin.EXPLICIT, None, cell.element_type, tuple(shape), copy_dimensions=added
    )
    return temporary, isl.Set.universe(iterations.get_space()).identity()

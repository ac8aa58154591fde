"""Replace an array that dies with the SCoP by temporaries, which the new code may lay out as it likes.

    t = calloc(h * w)                               for y: own[y][0] = 0
    for y, x in 1..w: t[y][x] = f(in)       =>      for y, x in 1..w: own[y][x] = f(in)
    for y, x in 0..w: out[y][x] = g(t)              for y, x in 0..w: out[y][x] = g(own)
    free(t)

Writes and the reads of their values form a *web*. An array that serves several purposes in turn has several
webs, and each gets a temporary. A loop that refills a web in each iteration adds a dimension to it. Where the
source reads the zeros that the array began with, new statements at the start *fill* the temporary with them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import combinations, takewhile

import islpy as isl

from polyscop.ir import MemoryInstruction, zero
from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import bounds, maps_in
from polyscop.schedule.flat_rows import SHORTEST_ROW, in_rows
from polyscop.schedule.scalars.cells import Use, outer_iterations, uses_of, with_statements
from polyscop.schedule.scalars.expansion import private_depth, temporary_for
from polyscop.schedule.scalars.timeline import Timeline, instances_of_use
from polyscop.scop import Scop
from polyscop.scop.dying import death_of
from polyscop.scop.model import AccessKind, Array, MemoryAccess, Origin, Statement
from polyscop.support.diagnostics import PolyscopError

OPERATIONS = 10_000_000
FILL = "__fill_"  # In the names of the new statements.
_MOST_FILLS = 8  # For one temporary.

_Sizes = tuple[isl.PwAff | None, ...]  # Of the inner dimensions of an array.


def dying_arrays(scop: Scop) -> list[Array]:
    """Those that die with `scop`, which both writes and reads them, one whole element at a time."""
    with budget(OPERATIONS, "looking for arrays that die"):
        return [array for array in scop.arrays if _has_plain_uses(scop, array) and death_of(scop, array)]


def localize(scop: Scop, arrays: Sequence[Array]) -> Scop:
    """`scop` with temporaries in the place of `arrays`, which must be among its `dying_arrays`."""
    with budget(OPERATIONS, "replacing arrays that die"):
        for array in arrays:
            for number, web in enumerate(_webs(scop, array)):
                scop = _replace_web(scop, array, web, f"{array.name}__local{number or ''}")
    return scop


def _has_plain_uses(scop: Scop, array: Array) -> bool:
    uses = uses_of(scop, array)
    return len({access.is_write for statement, access in uses if statement.loops}) == 2 and all(
        access.exact
        and access.origin is Origin.EXPLICIT
        and isinstance(access.value, MemoryInstruction)
        and access.value.accessed_type == array.element_type
        for _, access in uses
    )


def _with_hidden_reads(uses: list[Use]) -> list[Use]:
    """A write that may be skipped passes on the old value, and so counts as a read of it too."""
    skipped = (use for use in uses if use[1].kind is AccessKind.MAY_WRITE)
    return uses + [(statement, replace(access, kind=AccessKind.READ)) for statement, access in skipped]


def _webs(scop: Scop, array: Array) -> list[set[MemoryAccess]]:
    """The accesses to `array`, in groups that pass no value to each other."""
    uses = uses_of(scop, array)
    accesses = [access for _, access in uses]
    accesses += [access for access in accesses if access.kind is AccessKind.MAY_WRITE]  # Their hidden reads.
    flows = (flow for flow in maps_in(Timeline(scop).flow(_with_hidden_reads(uses))) if not flow.is_empty())
    ends = (isl.dim_type.in_, isl.dim_type.out)
    links = [[accesses[int(flow.get_tuple_name(end).removeprefix("use"))] for end in ends] for flow in flows]
    writes = (use for use in uses if use[1].is_write)
    links += [[one[1], other[1]] for one, other in combinations(writes, 2) if _are_channels(one, other)]
    web_of = {access: frozenset([access]) for access in accesses}
    for first, second in links:
        both = web_of[first] | web_of[second]
        web_of |= dict.fromkeys(both, both)
    return [set(web) for web in dict.fromkeys(web_of.values())]


def _are_channels(one: Use, other: Use) -> bool:
    """Whether one loop makes both accesses, side by side, so that vectors may move them together."""
    if one[0].loops != other[0].loops:
        return False
    first, second = (access.relation.reset_tuple_id(isl.dim_type.in_) for _, access in (one, other))
    gaps = first.reverse().apply_range(second).deltas()
    limits = (limit for position in range(gaps.dim(isl.dim_type.set)) for limit in bounds(gaps, position))
    return not gaps.is_empty() and all(limit.abs().lt(isl.Val(SHORTEST_ROW)) for limit in limits)


def _replace_web(scop: Scop, array: Array, web: set[MemoryAccess], name: str) -> Scop:
    uses = _with_hidden_reads([use for use in uses_of(scop, array) if use[1] in web])
    depth = _refilling_loops(scop, uses)
    sizes, relations = in_rows(uses, scop.assumed_context)
    own = {
        access: outer_iterations(s, depth).flat_range_product(relation).set_tuple_name(isl.dim_type.out, name)
        for (s, access), relation in zip(uses, relations, strict=True)
    }
    moved = [(statement, replace(access, relation=own[access])) for statement, access in uses]
    rows = (*array.shape[1:], *(isl.PwAff(f"{{ [({size})] }}") for size in sizes))
    unset = _unset_elements(scop, moved, rows)
    temporary = replace(
        _temporary(scop, array, touched_by(moved).union(unset), rows), name=name, refills=depth
    )

    def rewritten(statement: Statement) -> Statement:
        accesses = (
            replace(access, array=temporary, relation=own[access]) if access in web else access
            for access in statement.accesses
        )
        return statement if web.isdisjoint(statement.accesses) else replace(statement, accesses=(*accesses,))

    result = with_statements(scop, list(map(rewritten, scop.statements)))
    death = death_of(scop, array)
    if not unset.is_empty() and not (death and death.starts_as_zeros):
        raise PolyscopError(f"the loops read values that were put in {array.source_name} before them")
    deepest = max(uses + uses_of(scop, array), key=lambda use: len(use[0].loops))
    if not deepest[0].loops:  # A lone read after the loops.
        deepest = max(scop.statements, key=lambda statement: len(statement.loops)), deepest[1]
    for fill in reversed(list(_fills(deepest, temporary, unset))):
        order = _in_order(fill).sequence(result.schedule)
        result = replace(result, statements=(fill, *result.statements), schedule=order)
    return result


def _refilling_loops(scop: Scop, uses: list[Use]) -> int:
    """How many loops, from the outside, pass no value through the web and are in none of its subscripts."""
    if len({statement.loops[:1] for statement, _ in uses}) > 1:
        return 0

    def is_unused(depth: int) -> bool:
        return not any(access.relation.involves_dims(isl.dim_type.in_, depth, 1) for _, access in uses)

    return len(list(takewhile(is_unused, range(private_depth(Timeline(scop), uses)))))


def touched_by(uses: Sequence[Use]) -> isl.Set:
    """The elements that these accesses to one array may touch."""
    parts = (statement.domain.apply(access.relation) for statement, access in uses)
    return reduce(isl.Set.union, parts).coalesce()


def _unset_elements(scop: Scop, uses: list[Use], rows: _Sizes) -> isl.Set:
    """A simple set that holds each element which may be read before it is written."""
    served = Timeline(scop).flow(uses).range()
    unset = isl.Set.empty(uses[0][1].relation.get_space().range())
    for number, (statement, access) in enumerate(uses):
        if not access.is_write:
            needy = statement.domain.subtract(instances_of_use(served, number, statement))
            unset = unset.union(needy.apply(access.relation).intersect_params(scop.assumed_context))
    if unset.is_empty():
        return isl.Set.empty(unset.get_space())
    reads = touched_by([use for use in uses if not use[1].is_write])
    hull = isl.Set.from_basic_set(reads.remove_divs().simple_hull())
    around = _within(hull, rows) if hull.is_bounded() else reads
    for use in uses:
        if use[1].is_write and (written := touched_by([use])).is_disjoint(unset):
            around = around.subtract(written)
    return around.gist_params(scop.assumed_context).coalesce()


def _within(elements: isl.Set, rows: _Sizes) -> isl.Set:
    """Those of `elements` whose inner subscripts are within these sizes."""
    space = elements.get_space()
    for position, size in enumerate(rows, elements.dim(isl.dim_type.set) - len(rows)):
        assert size is not None
        subscript = isl.PwAff.var_on_domain(isl.LocalSpace.from_space(space), isl.dim_type.set, position)
        elements = elements.intersect(subscript.nonneg_set()).intersect(
            subscript.lt_set(size.insert_domain(space))
        )
    return elements


def _temporary(scop: Scop, array: Array, elements: isl.Set, rows: _Sizes) -> Array:
    """A temporary for `array` with room for `elements`."""
    touched = elements.intersect_params(scop.assumed_context)
    outer = elements.dim(isl.dim_type.set) - len(rows)
    place = temporary_for(
        array, elements.project_out(isl.dim_type.set, outer, len(rows)).remove_divs().coalesce()
    )
    inner = range(outer, outer + len(rows))
    if place is None or not all(touched.dim_min_val(index).is_nonneg() for index in inner):
        raise PolyscopError(f"the part of {array.source_name} that the loops touch is not known")
    return replace(place[0], shape=(*place[0].shape, *rows), copy_dimensions=0, replaces=array)


def _fills(like: Use, temporary: Array, elements: isl.Set) -> Iterator[Statement]:
    """Statements that set `elements` to zero. Their counters are the subscripts, named as `like`'s loops."""
    statement, access = like
    rank, value = len(temporary.shape), zero(temporary.element_type)
    loops = (statement.loops + statement.loops[-1:] * rank)[:rank]
    parts = [isl.Set.from_basic_set(part) for part in elements.make_disjoint().get_basic_sets()]
    parts = [part for part in parts if not part.is_empty()]
    for number, part in enumerate(parts if len(parts) <= _MOST_FILLS else [elements]):
        name = f"Stmt{FILL}{temporary.name}_{number}"
        relation = isl.Set.universe(part.get_space()).identity().set_tuple_name(isl.dim_type.in_, name)
        write = MemoryAccess(
            AccessKind.MUST_WRITE, Origin.SCALAR, temporary, relation, access.location, value
        )
        yield Statement(
            name, part.set_tuple_name(name), loops, statement.blocks[:1], (), (write,), access.location
        )


def _in_order(statement: Statement) -> isl.Schedule:
    counters = isl.UnionMap.from_map(outer_iterations(statement, len(statement.loops)))
    order = isl.Schedule.from_domain(isl.UnionSet.from_set(statement.domain))
    return order.insert_partial_schedule(isl.MultiUnionPwAff.from_union_map(counters))

"""Give an array that is only scratch space a copy of its own in each iteration of the loops that reuse it.

    for r:                                      for r:
        for p: sum[p] = f(A[r], p)      =>          for p: own[r][p] = f(A[r], p)
        for p: A[r][p] = sum[p]                     for p: A[r][p] = own[r][p]
                                                for p: sum[p] = own[last r][p]

Every read gets a value that the same iteration wrote, so it finds that value in the copy. The caller may
look at the array afterwards, so a new statement at the end stores the last value of each element.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import takewhile

import islpy as isl

from polyscop.analysis.loops import Loop
from polyscop.ir import MemoryInstruction
from polyscop.schedule.scalars.cells import Use, outer_iterations, redirect, uses_of
from polyscop.schedule.scalars.expansion import private_depth, temporary_for
from polyscop.schedule.scalars.timeline import Timeline, instances_of_use
from polyscop.scop import Scop
from polyscop.scop.model import AccessKind, Array, Assumption, MemoryAccess, Origin, Statement

FINAL_COPY = "__keep_"  # In the names of the new statements.


def expand_work_arrays(scop: Scop, arrays: Sequence[Array]) -> Scop:
    """Expand those of `arrays` that are scratch space. `scop` itself if none is."""
    for array in arrays:
        uses = uses_of(scop, array)
        if array.origin is Origin.EXPLICIT and array.value is not None and _may_be_scratch(array, uses):
            scop = _expand(scop, array, uses)
    return scop


def _may_be_scratch(array: Array, uses: list[Use]) -> bool:
    if len({access.is_write for _, access in uses}) < 2 or len({s.loops[:1] for s, _ in uses}) > 1:
        return False
    return all(
        len(statement.loops) > 0
        and access.exact
        and access.kind is not AccessKind.MAY_WRITE
        and isinstance(access.value, MemoryInstruction)
        and access.value.accessed_type == array.element_type
        for statement, access in uses
    ) and not all(map(_is_injective, (use for use in uses if use[1].is_write)))


def _is_injective(use: Use) -> bool:
    return bool(use[1].relation.intersect_domain(use[0].domain).is_injective())


def _expand(scop: Scop, array: Array, uses: list[Use]) -> Scop:
    first = uses[0][0]
    shared = takewhile(
        lambda d: all(s.loops[d : d + 1] == first.loops[d : d + 1] for s, _ in uses), range(len(first.loops))
    )
    reusing = [
        d for d in shared if not any(a.relation.involves_dims(isl.dim_type.in_, d, 1) for _, a in uses)
    ]
    free = [d for d in reusing if not _passes_values(scop, first.loops[d], d)]
    timeline = Timeline(scop)
    if not free or (depth := private_depth(timeline, uses)) <= free[0]:
        return scop

    def own(statement: Statement, access: MemoryAccess) -> isl.Map:
        return outer_iterations(statement, depth).flat_range_product(access.relation)

    elements = reduce(isl.Set.union, (statement.domain.apply(own(statement, a)) for statement, a in uses))
    flows = timeline.flow(uses, isl.Set.universe(uses[0][1].relation.get_space().range()))
    place = temporary_for(array, elements.coalesce())
    if place is None or (assumed := _assuming_own_values(scop, uses, flows, elements)) is None:
        return scop
    expanded = redirect(assumed, array, place[0], own)
    last = flows.intersect_range(isl.UnionSet("{ after[] }")).domain()
    for number, (statement, write) in enumerate(uses):
        if not (domain := instances_of_use(last, number, statement)).is_empty():
            source = own(statement, write).set_tuple_name(isl.dim_type.out, place[0].name)
            name = f"{statement.name}{FINAL_COPY}{array.name}_{number}"
            expanded = _with_final_copy(
                expanded, replace(statement, name=name, domain=domain), write, place[0], source
            )
    return expanded


def _passes_values(scop: Scop, loop: Loop, depth: int) -> bool:
    """Whether an iteration needs a result of an earlier one, so that a copy would not set it free."""
    inside = [statement for statement in scop.statements if loop in statement.loops]

    def iterations(count: int) -> isl.UnionMap:
        return reduce(isl.UnionMap.union, (isl.UnionMap.from_map(outer_iterations(s, count)) for s in inside))

    def together(count: int) -> isl.UnionMap:
        return scop.dependences().raw.intersect(iterations(count).apply_range(iterations(count).reverse()))

    return not together(depth).is_subset(together(depth + 1))


def _assuming_own_values(scop: Scop, uses: list[Use], flows: isl.UnionMap, elements: isl.Set) -> Scop | None:
    """`scop`, assuming that each read follows a write of its own iteration and no subscript is negative.

    Reading `t[n - 1]` after a loop up to `n` breaks that only if the loop is empty, so `n > 0` is assumed.
    Returns None if it can break while all of the `uses` run.
    """
    dimensions = range(elements.dim(isl.dim_type.set))
    faults = [elements.upper_bound_val(isl.dim_type.set, index, isl.Val(-1)) for index in dimensions]
    faults += [
        statement.domain.subtract(instances_of_use(flows.range(), number, statement))
        for number, (statement, access) in enumerate(uses)
        if not access.is_write
    ]
    failing = reduce(isl.Set.union, (fault.params() for fault in faults)).intersect(scop.assumed_context)
    if failing.is_empty():
        return scop
    busy = reduce(isl.Set.intersect, (statement.domain.params() for statement, _ in uses))
    if busy.is_disjoint(scop.assumed_context) or not busy.is_disjoint(failing):
        return None
    claim = f"each iteration writes what it reads of {uses[0][1].array.source_name}"
    holds = failing.gist(scop.assumed_context).complement().coalesce()
    return replace(scop, assumptions=(*scop.assumptions, Assumption("scratch", claim, scop.location, holds)))


def _with_final_copy(scop: Scop, like: Statement, write: MemoryAccess, copy: Array, source: isl.Map) -> Scop:
    """Append a statement that moves the value of `write` from `copy` to where it was meant to go."""
    assert isinstance(write.value, MemoryInstruction)
    value, name = write.value.operands[0], like.name
    accesses = tuple(
        MemoryAccess(
            kind, Origin.SCALAR, array, relation.set_tuple_name(isl.dim_type.in_, name), write.location, value
        )
        for kind, array, relation in (
            (AccessKind.READ, copy, source),
            (write.kind, write.array, write.relation),
        )
    )
    domain = like.domain.set_tuple_name(name).gist_params(scop.assumed_context).coalesce()
    statement = replace(
        like, domain=domain, blocks=like.blocks[:1], instructions=(), accesses=accesses, exit=None
    )
    counters = isl.UnionMap.from_map(outer_iterations(statement, len(statement.loops)))
    order = isl.Schedule.from_domain(isl.UnionSet.from_set(domain))
    order = order.insert_partial_schedule(isl.MultiUnionPwAff.from_union_map(counters))
    return replace(scop, statements=(*scop.statements, statement), schedule=scop.schedule.sequence(order))

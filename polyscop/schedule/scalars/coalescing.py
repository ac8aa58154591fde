"""Give the scalars that are copied into each other one cell, as a register allocator would.

SSA splits a variable `s` into a PHI, the PHI's value and its updates, with statements that only
copy between them. Two cells can be one if every read still gets its value from the same write.
"""

from collections.abc import Sequence
from dataclasses import replace

import islpy as isl

from polyscop.ir import Value
from polyscop.schedule.scalars.cells import (
    Use,
    implicit_reads,
    is_live_in,
    is_live_out,
    redirect,
    uses_of,
)
from polyscop.schedule.scalars.timeline import Timeline, instances_of_use
from polyscop.scop import Scop
from polyscop.scop.model import Array, MemoryAccess, Origin, Statement


def coalesce_scalars(scop: Scop, cells: Sequence[Array]) -> Scop:
    timeline = Timeline(scop)
    merged_into = {cell: cell for cell in cells}
    for pair in _copies(scop, set(cells)):
        kept, dropped = (merged_into[cell] for cell in pair)
        if _is_pinned(scop, dropped):
            kept, dropped = dropped, kept
        if (
            kept is not dropped
            and not _is_pinned(scop, dropped)
            and _can_share(scop, timeline, kept, dropped)
        ):
            scop = redirect(scop, dropped, kept, lambda _, access: access.relation)
            merged_into = {cell: kept if home is dropped else home for cell, home in merged_into.items()}
    return scop


def _is_pinned(scop: Scop, cell: Array) -> bool:
    """Whether code around the SCoP knows the cell."""
    return is_live_in(scop, cell) or is_live_out(scop, cell)


def _copies(scop: Scop, cells: set[Array]) -> list[tuple[Array, Array]]:
    """Pairs of a cell that a statement writes and the cell that it took the value from, innermost first."""
    pairs = []
    for statement in sorted(scop.statements, key=lambda s: -len(s.loops)):
        reads = implicit_reads(statement)
        for write in statement.accesses:
            if write.is_write and write.origin is not Origin.EXPLICIT:
                pairs += [(write.array, reads[v].array) for v in write.stored_values if v in reads]
    return [pair for pair in dict.fromkeys(pairs) if cells.issuperset(pair)]


def _can_share(scop: Scop, timeline: Timeline, kept: Array, dropped: Array) -> bool:
    apart = uses_of(scop, kept, dropped)
    writers = [statement for statement, access in apart if access.is_write]
    if len(set(writers)) < len(writers):  # The implicit writes of one statement have no order.
        return False
    final_read = isl.Set("{ [] }").set_tuple_name(kept.name) if is_live_out(scop, kept) else None
    flow = timeline.flow(apart, final_read)
    if _keeps_flow(timeline, apart, flow, kept, final_read):
        return True
    live = _without_dead_copies(apart, flow, scop.assumed_context)
    return live != apart and _keeps_flow(timeline, live, timeline.flow(live, final_read), kept, final_read)


def _keeps_flow(
    timeline: Timeline, apart: list[Use], flow: isl.UnionMap, kept: Array, final_read: isl.Set | None
) -> bool:
    together = [
        (s, replace(a, relation=a.relation.set_tuple_name(isl.dim_type.out, kept.name))) for s, a in apart
    ]
    return flow.is_equal(timeline.flow(together, final_read))


def _without_dead_copies(uses: list[Use], flow: isl.UnionMap, context: isl.Set) -> list[Use]:
    """Before `if (c) s += x`, SSA copies `s` for the way round. In one cell that copy does nothing at all."""
    live = {}
    for number, (statement, write) in enumerate(uses):
        others = [access for other, access in uses if other is statement and access is not write]
        if write.is_write and len(others) == 1 and set(write.stored_values) == {others[0].value}:
            unread = statement.domain.subtract(instances_of_use(flow.domain(), number, statement))
            dead = (
                unread.intersect_params(context).gist(statement.domain.intersect_params(context)).coalesce()
            )
            live[write] = replace(statement, domain=statement.domain.subtract(dead).coalesce())
            if not _has_other_use(statement, others[0].value, write):
                live[others[0]] = live[write]
    return [(live.get(access, statement), access) for statement, access in uses]


def _has_other_use(statement: Statement, value: Value, copy: MemoryAccess) -> bool:
    writes = (
        a for a in statement.accesses if a.is_write and a.origin is not Origin.EXPLICIT and a is not copy
    )
    return any(value in write.stored_values for write in writes) or any(
        value in instruction.operands for instruction in statement.instructions
    )

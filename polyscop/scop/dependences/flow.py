"""Which instance's access to an element comes before which, by isl's flow analysis.

    kind   sinks    sources   hidden by
    RAW    reads    writes    a must-write in between
    WAR    writes   reads     a must-write in between
    WAW    writes   writes    a must-write in between

A dependence that a must-write hides follows from two that pass through that write, so an order
that keeps the value-based dependences keeps the memory-based ones too. An instance is one
indivisible step: it never depends on itself.
"""

from __future__ import annotations

from collections.abc import Callable

import islpy as isl

from polyscop.polyhedra.helpers import union
from polyscop.scop.model import MemoryAccess, Model

KINDS = ("RAW", "WAR", "WAW")
FLOW_OPERATIONS = 3_000_000
QUERY_OPERATIONS = 10_000_000  # For questions about dependences that are known already.


def accessed(scop: Model, wanted: Callable[[MemoryAccess], bool]) -> isl.UnionMap:
    """The relation from the instances that run to the elements that their `wanted` accesses touch."""
    return union(
        access.relation.intersect_domain(statement.domain)
        for statement in scop.statements
        for access in statement.accesses
        if wanted(access)
    ).coalesce()


def flows(scop: Model, hides: Callable[[MemoryAccess], bool]) -> dict[str, isl.UnionMap]:
    """For each kind of dependence, the relation `{ source -> [sink -> element] }`.

    `hides` picks the writes that kill earlier ones.
    """
    written = {access.array for s in scop.statements for access in s.accesses if access.is_write}
    reads = accessed(scop, lambda access: not access.is_write and access.array in written)
    writes = accessed(scop, lambda access: access.is_write)
    hiding = accessed(scop, hides)
    others = accessed(scop, lambda access: access.is_write and not hides(access))

    def after_writes(sinks: isl.UnionMap) -> isl.UnionAccessInfo:
        return isl.UnionAccessInfo.from_sink(sinks).set_must_source(hiding).set_may_source(others)

    after_reads = isl.UnionAccessInfo.from_sink(writes).set_may_source(reads).set_kill(hiding)
    problems = (after_writes(reads), after_reads, after_writes(writes))
    found = {}
    for kind, problem, ends in zip(
        KINDS, problems, ((writes, reads), (reads, writes), (writes, writes)), strict=True
    ):
        try:
            found[kind] = problem.set_schedule(scop.schedule).compute_flow().get_full_may_dependence()
        except isl.Error as error:
            if "involves some of the domain dimensions" not in str(error):
                raise
            found[kind] = _by_definition(scop.schedule.get_map(), *ends, hiding)
    return found


def _by_definition(
    times: isl.UnionMap, sources: isl.UnionMap, sinks: isl.UnionMap, hiding: isl.UnionMap
) -> isl.UnionMap:
    """The pairs that touch one element with no hiding write between them.

    This is slower than isl's flow analysis, but that fails on some domains with remainders.
    """
    before = times.lex_lt_union_map(times)

    def earlier(accesses: isl.UnionMap) -> isl.UnionMap:
        in_order = before.apply_range(sinks.domain_map().reverse())
        return in_order.intersect(accesses.apply_range(sinks.range_map().reverse()))

    return earlier(sources).subtract(before.apply_range(earlier(hiding))).coalesce()

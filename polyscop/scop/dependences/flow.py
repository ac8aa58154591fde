"""Which instance's access to an element comes before which: by isl's flow analysis, or else by `nearest`.

    kind   sinks    sources   hidden by
    RAW    reads    writes    a must-write in between
    WAR    writes   reads     a must-write in between
    WAW    writes   writes    a must-write in between

A dependence that a must-write hides follows from two that pass through that write, so an order
that keeps the value-based dependences keeps the memory-based ones too. An instance is one
indivisible step: it never depends on itself.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

import islpy as isl

from polyscop.polyhedra.helpers import maps_in, union
from polyscop.scop.dependences.nearest import NearestWrites
from polyscop.scop.model import Array, MemoryAccess, Model

KINDS = ("RAW", "WAR", "WAW")
FLOW_OPERATIONS = 3_000_000
QUERY_OPERATIONS = 10_000_000  # For a large SCoP, and for questions about dependences that are known.
_MOST_PAIRS_FOR_ISL = 500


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
    if not is_large(scop):
        try:
            if found := _by_isl(scop, hides):
                return found
        except isl.Error as error:  # It fails so on some domains with remainders.
            if "involves some of the domain dimensions" not in str(error):
                raise
    earlier, later = (NearestWrites(scop, hides, forwards) for forwards in (False, True))
    return {
        "RAW": earlier.flow(of_writes=False),
        "WAR": later.flow(of_writes=False),
        "WAW": earlier.flow(of_writes=True),
    }


def is_large(scop: Model) -> bool:
    """Whether there are many pairs of a write and an access to its array, counted by their convex pieces."""
    touching, writing = Counter[Array](), Counter[Array]()
    for statement in scop.statements:
        for access in statement.accesses:
            touching[access.array] += statement.domain.n_basic_set()
            writing[access.array] += statement.domain.n_basic_set() * access.is_write
    return sum(count * writing[array] for array, count in touching.items()) > _MOST_PAIRS_FOR_ISL


def _by_isl(scop: Model, hides: Callable[[MemoryAccess], bool]) -> dict[str, isl.UnionMap] | None:
    """None if isl has lost some instances of a sink, as it can where subscripts have strides."""
    written = {access.array for s in scop.statements for access in s.accesses if access.is_write}
    reads = accessed(scop, lambda access: not access.is_write and access.array in written)
    writes = accessed(scop, lambda access: access.is_write)
    hiding = accessed(scop, hides)
    others = accessed(scop, lambda access: access.is_write and not hides(access))

    def after_writes(sinks: isl.UnionMap) -> isl.UnionAccessInfo:
        return isl.UnionAccessInfo.from_sink(sinks).set_must_source(hiding).set_may_source(others)

    after_reads = isl.UnionAccessInfo.from_sink(writes).set_may_source(reads).set_kill(hiding)
    problems = (after_writes(reads), after_reads, after_writes(writes))
    raw, war, waw = (problem.set_schedule(scop.schedule).compute_flow() for problem in problems)
    if not (_accounts_for(raw, reads) and _accounts_for(waw, writes)):
        return None
    return {kind: flow.get_full_may_dependence() for kind, flow in zip(KINDS, (raw, war, waw), strict=True)}


def _accounts_for(flow: isl.UnionFlow, sinks: isl.UnionMap) -> bool:
    """Whether each of `sinks` has a source, or is said to have none. Only floors raise a doubt."""
    found = flow.get_full_may_dependence()
    pieces = (piece for relation in maps_in(found) for piece in relation.get_basic_maps())
    if not any(piece.dim(isl.dim_type.div) for piece in pieces):
        return True
    return bool(sinks.is_subset(found.range().unwrap().union(flow.get_may_no_source())))

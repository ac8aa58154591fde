"""The run-time tests imply what the source's model assumes: its conditions, and arrays that lie apart."""

from functools import cache, reduce
from itertools import combinations, product

import islpy as isl

from polyscop.loops.routine import Extent, Routine
from polyscop.scop import Scop
from polyscop.scop.model import Array
from polyscop.verify.checker.claims import Claims, require


def check_guards(routine: Routine, claims: Claims) -> None:
    source = routine.scop.source
    tested = claims.all_hold(routine.assumptions).intersect(claims.in_range).intersect(source.context)
    for assumption in dict.fromkeys((*source.assumptions, *routine.scop.assumptions)):
        if assumption.holds is not None:
            require(tested.is_subset(assumption.holds), f"nothing tests that {assumption.description}")
    require(claims.valid.is_subset(source.assumed_context), "an assumption of the source's model was dropped")
    arrays = {storage: array for array, storage in routine.storages.items()}
    touched = cache(lambda array: _touched(source, array))
    for extent in dict.fromkeys(extent for pair in routine.disjoint for extent in pair):
        array = arrays[extent.storage]
        for elements in touched(array):
            _check_extent(extent, array, elements, claims)
    apart = {frozenset(arrays[extent.storage] for extent in pair) for pair in routine.disjoint}
    pairs = [pair for pair in source.apart_by_type if all(e.is_bounded() for a in pair for e in touched(a))]
    for group in source.alias_groups:
        pairs += (*combinations(group.written, 2), *product(group.written, group.read_only))
    for one, other in pairs:
        is_unused = (all(map(claims.is_empty, touched(array))) for array in (one, other))
        require(
            {one, other} in apart or any(is_unused),
            f"nothing tests that {one.source_name} and {other.source_name} lie apart",
        )


def _touched(scop: Scop, array: Array) -> list[isl.Set]:
    parts = [s.domain.apply(a.relation) for s in scop.statements for a in s.accesses if a.array is array]
    hoisted = (load for load in scop.invariant_loads if load.access.array is array)
    parts += [load.access.relation.range().intersect_params(load.when) for load in hoisted]
    return [reduce(isl.Set.union, parts).coalesce()] if parts else []


def _check_extent(extent: Extent, array: Array, elements: isl.Set, claims: Claims) -> None:
    fault = f"the test for overlap misses a part of {array.source_name}"
    first, last = (claims.point(array.name, end) for end in (extent.first, extent.last))
    claims.never(elements.intersect_params(claims.holds(-extent.is_touched - 1)), fault)
    claims.never(elements.lex_lt_set(first), fault)
    claims.never(elements.lex_gt_set(last), fault)

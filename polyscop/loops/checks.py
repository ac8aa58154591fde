"""The conditions under which a SCoP's new code may run, as tests on its parameters and pointers."""

from contextlib import suppress
from functools import cache, reduce
from itertools import combinations, product

import islpy as isl

from polyscop.analysis.scev import Polynomial
from polyscop.loops.conversion import Names, from_function, from_set
from polyscop.loops.ir import Storage
from polyscop.loops.recipes import CannotGenerate
from polyscop.loops.routine import Extent
from polyscop.scop import Scop
from polyscop.scop.model import Array


def assumption_tests(scop: Scop, names: Names) -> list[Polynomial]:
    conditions = (assumption.holds for assumption in scop.assumptions if assumption.holds is not None)
    return [from_set(condition.gist_params(scop.context).coalesce(), names) for condition in conditions]


def disjoint_pairs(scop: Scop, storages: dict[Array, Storage], names: Names) -> list[tuple[Extent, Extent]]:
    """The pairs of extents that a run-time test must find apart."""
    pairs: list[tuple[Extent, Extent]] = []
    context = scop.assumed_context
    extent = cache(lambda array: _extent(scop, array, storages[array], names, context))
    for group in scop.alias_groups:
        written, read = (
            list(filter(None, map(extent, arrays))) for arrays in (group.written, group.read_only)
        )
        pairs += [*combinations(written, 2), *product(written, read)]
    for one, other in scop.apart_by_type:
        with suppress(CannotGenerate):  # Where no test is possible, the types are trusted.
            if (first := extent(one)) and (second := extent(other)):
                pairs.append((first, second))
    return pairs


def _extent(scop: Scop, array: Array, storage: Storage, names: Names, context: isl.Set) -> Extent | None:
    """The extent of `array`, by the source's accesses: a rewrite may have dropped some."""
    accesses = ((a, s.domain) for s in scop.source.statements for a in s.accesses if a.array is array)
    hoisted = (load for load in scop.invariant_loads if load.access.array is array)
    parts = [access.relation.intersect_domain(domain).range() for access, domain in accesses]
    parts += [load.access.relation.range().intersect_params(load.when) for load in hoisted]
    if not parts:
        return None
    touched = reduce(isl.Set.union, parts)
    # A hull is quicker to work with and gives shorter tests, and it only errs on the safe side.
    has_floors = any(piece.dim(isl.dim_type.div) for piece in touched.get_basic_sets())
    touched = touched.intersect_params(context).remove_divs()
    touched = (_within_rows(touched, array) if has_floors else touched).coalesce()
    if touched.is_empty():
        return None
    if not touched.is_bounded():
        raise CannotGenerate(
            f"the part of {array.source_name} that it touches is unknown, so overlap cannot be tested"
        )
    ends = []
    for end in (touched.lexmin_pw_multi_aff(), touched.lexmax_pw_multi_aff()):
        end = end.gist_params(context).coalesce()
        ends.append(tuple(from_function(end.get_pw_aff(k), names) for k in range(len(storage.shape))))
    return Extent(storage, from_set(touched.params().gist_params(context).coalesce(), names), *ends)


def _within_rows(elements: isl.Set, array: Array) -> isl.Set:
    """Those `elements` whose inner subscripts are in range, so that their order is that of addresses."""
    space = elements.get_space()
    for position, size in enumerate(array.shape[1:], 1):
        assert size is not None
        subscript = isl.PwAff.var_on_domain(isl.LocalSpace.from_space(space), isl.dim_type.set, position)
        inside = subscript.nonneg_set().intersect(subscript.lt_set(size.insert_domain(space)))
        elements = elements.intersect(inside).remove_divs()
    return elements

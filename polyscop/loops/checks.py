"""The conditions under which a SCoP's new code may run, as tests on its parameters and pointers."""

from contextlib import suppress
from functools import cache, reduce
from itertools import combinations, product

import islpy as isl

from polyscop.analysis.scev import Polynomial, extremum
from polyscop.ir import I64
from polyscop.ir.wording import language
from polyscop.loops.affine import ZERO, Variable, magnitude
from polyscop.loops.conversion import Names, from_function, from_set
from polyscop.loops.ir import Home, Storage
from polyscop.loops.measures import measured_extent
from polyscop.loops.recipes import CannotGenerate
from polyscop.loops.routine import Extent, RowCheck
from polyscop.scop import Scop
from polyscop.scop.model import Array, Origin

_MOST_LIMITS = 3  # Of one subscript, from below and above together.


def assumption_tests(scop: Scop, names: Names) -> list[Polynomial]:
    conditions = (assumption.holds for assumption in scop.assumptions if assumption.holds is not None)
    return [from_set(condition.gist_params(scop.context).coalesce(), names) for condition in conditions]


def disjoint_pairs(scop: Scop, storages: dict[Array, Storage], names: Names) -> list[tuple[Extent, Extent]]:
    """The pairs of extents that a run-time test must find apart."""
    pairs: list[tuple[Extent, Extent]] = []
    hull = isl.Set.from_basic_set(
        scop.assumed_context.simple_hull()
    )  # Else each case of a guard gets its own ends.
    context = scop.source.assumed_context.intersect(hull).coalesce()
    extent = cache(lambda array: None if array.starts else _extent(scop, array, storages, names, context))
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


def row_check(scop: Scop, storages: dict[Array, Storage], names: Names) -> RowCheck | None:
    """The test for a SCoP that has arrays with row starts, which `disjoint_pairs` leaves out."""
    arrays = [array for array in scop.source.arrays if array.origin is Origin.EXPLICIT]
    written = {a.array for s in scop.source.statements for a in s.accesses if a.is_write}.intersection(arrays)
    if not any(array.starts for array in arrays):
        return None
    needed = arrays if written else [a for a in arrays if a.starts and a.starts.pointer_steps]
    found = ((_extent(scop, a, storages, names, scop.assumed_context), a in written) for a in needed)
    extents = tuple((extent, is_written) for extent, is_written in found if extent)
    if not written:  # Nothing can overlap, but `_extent` has made sure that the rows exist.
        return None
    intervals = ZERO
    for extent, is_written in extents:
        rows, starts = extent.rows[: extent.separate_rows(is_written)], extent.storage.starts
        counts = (extremum("max", [high - low + 1, ZERO]) for _, low, high in rows)
        each = 1 + (starts.pointer_steps + len(starts.entries) if starts else 0)
        intervals += reduce(Polynomial.__mul__, counts, Polynomial.of(each))
    return RowCheck(extents, Storage("intervals", Home.SHARED, I64, (intervals, Polynomial.of(4))))


def _extent(
    scop: Scop, array: Array, storages: dict[Array, Storage], names: Names, context: isl.Set
) -> Extent | None:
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
    exact = touched.intersect_params(context)
    if array.starts and array.starts.reads_memory:  # Rows beyond those of `exact` need not exist.
        hull = exact.remove_unknown_divs().remove_divs_involving_dims(isl.dim_type.set, 0, len(array.shape))
    else:
        hull = exact.remove_divs()
    touched = (_within_rows(hull, array) if has_floors else hull).coalesce()
    if touched.is_empty():
        return None
    if any(not a.exact for s in scop.source.statements for a in s.accesses if a.array is array):
        measured = measured_extent(scop, array, storages, names)
        if measured and measured.measurement and (measured.measurement.scans or not touched.is_bounded()):
            return measured
    if not touched.is_bounded():
        advice = "; no test is needed for a `restrict` parameter" * (language(scop.function) == "c")
        raise CannotGenerate(
            f"the part of {array.source_name} that it touches is unknown, so overlap cannot be tested{advice}"
        )
    if array.starts:
        _check_rows_exist(scop, array, touched, context)
    elif _has_intricate_rows(touched):
        touched = _in_whole_rows(touched, array, context)
    elif has_floors and array.shape:
        touched = _within_ends(touched, exact)
    return _ends_of(touched, storages[array], names, context)


def _ends_of(touched: isl.Set, storage: Storage, names: Names, context: isl.Set) -> Extent:
    rows = []
    for position in range(storage.row_subscripts):
        low, high = (
            from_function(end(position).gist_params(context), names)
            for end in (touched.dim_min, touched.dim_max)
        )
        rows.append((Variable(f"row.{position}", magnitude(low, high)), low, high))
    row = [Polynomial.of(variable) for variable, _, _ in rows]
    in_row = isl.Map.from_range(touched).move_dims(isl.dim_type.in_, 0, isl.dim_type.out, 0, len(rows))
    ends = []
    for end in (in_row.lexmin_pw_multi_aff(), in_row.lexmax_pw_multi_aff()):
        end = end.gist_params(context).coalesce()
        ends.append(
            (*row, *(from_function(end.get_pw_aff(k), names, row) for k in range(end.dim(isl.dim_type.out))))
        )
    is_touched = from_set(in_row.domain().gist_params(context).coalesce(), names, row)
    return Extent(storage, is_touched, ends[0], ends[1], tuple(rows))


def _check_rows_exist(scop: Scop, array: Array, touched: isl.Set, context: isl.Set) -> None:
    """New code reads a table's entry for each row of `touched`, so the source must be sure to read it too.

    An index that picks a row is read whenever the access might run.
    """
    assert array.starts is not None
    count = len(array.starts.steps)

    def rows(elements: isl.Set) -> isl.Set:
        return elements.project_out(isl.dim_type.set, count, len(array.shape) - count)

    accesses = ((a, s.domain) for s in scop.source.statements for a in s.accesses if a.array is array)
    has_pointers = array.starts.pointer_steps > 0
    certain = (
        rows(domain.apply(a.relation)) for a, domain in accesses if not (a.conditional and has_pointers)
    )
    if array.starts.reads_memory and not reduce(isl.Set.subtract, certain, rows(touched)).is_empty():
        raise CannotGenerate(f"some rows of {array.source_name} may go unused, and then need not exist")


def _has_intricate_rows(touched: isl.Set) -> bool:
    """Whether several limits compete in two inner subscripts, as in a padded convolution."""
    pieces = touched.get_basic_sets()

    def limits(position: int) -> int:
        own = (c for piece in pieces for c in piece.get_constraints())
        return sum(c.involves_dims(isl.dim_type.set, position, 1) for c in own) // len(pieces)

    return sum(limits(position) > _MOST_LIMITS for position in range(1, touched.dim(isl.dim_type.set))) > 1


def _in_whole_rows(touched: isl.Set, array: Array, context: isl.Set) -> isl.Set:
    """A superset in which each inner subscript takes all its values."""
    first = touched.eliminate(isl.dim_type.set, 1, len(array.shape) - 1).remove_divs().coalesce()
    return _within_rows(first.gist_params(first.params()).intersect_params(context), array).coalesce()


def _within_ends(hull: isl.Set, exact: isl.Set) -> isl.Set:
    """`hull` without rows beyond those of `exact`, which would seem to overlap the next array in memory."""
    space = hull.get_space()
    row = isl.PwAff.var_on_domain(isl.LocalSpace.from_space(space), isl.dim_type.set, 0)
    first, last = (end(0).coalesce().insert_domain(space) for end in (exact.dim_min, exact.dim_max))
    return hull.intersect(row.ge_set(first)).intersect(row.le_set(last)).coalesce()


def _within_rows(elements: isl.Set, array: Array) -> isl.Set:
    """Those `elements` whose inner subscripts are in range, so that their order is that of addresses."""
    space = elements.get_space()
    for position, size in enumerate(array.shape):
        if size is None:
            continue
        subscript = isl.PwAff.var_on_domain(isl.LocalSpace.from_space(space), isl.dim_type.set, position)
        inside = subscript.nonneg_set().intersect(subscript.lt_set(size.insert_domain(space)))
        elements = elements.intersect(inside).remove_divs()
    return elements

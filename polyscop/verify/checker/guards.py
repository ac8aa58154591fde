"""The run-time tests imply what the source's model assumes: its conditions, and arrays that lie apart."""

from functools import cache, reduce
from itertools import combinations, product

import islpy as isl

from polyscop.analysis.scev import Polynomial
from polyscop.loops.routine import Extent, Routine
from polyscop.scop import Scop
from polyscop.scop.model import Array, Origin
from polyscop.verify.checker.claims import Claims, require


def check_guards(routine: Routine, claims: Claims) -> None:
    source = routine.scop.source
    tested = claims.all_hold(routine.assumptions).intersect(claims.in_range).intersect(source.context)
    for assumption in dict.fromkeys((*source.assumptions, *routine.scop.assumptions)):
        if assumption.holds is not None:
            require(tested.is_subset(assumption.holds), f"nothing tests that {assumption.description}")
    require(
        tested.is_subset(routine.scop.context), "the new loops are only for some values of the parameters"
    )
    require(claims.valid.is_subset(source.assumed_context), "an assumption of the source's model was dropped")
    arrays = {storage: array for array, storage in routine.storages.items()}
    touched = cache(lambda array: _touched(source, array))
    swept = (
        {arrays[extent.storage]: (extent, is_written) for extent, is_written in routine.rows.extents}
        if routine.rows
        else {}
    )
    for extent in routine.extents:
        array = arrays[extent.storage]
        if extent.measurement:
            _check_measurement(source, array, extent, claims)
        for elements in () if extent.measurement else touched(array):
            _check_extent(extent, array, elements, claims)
    if any(array.starts for array in source.arrays):
        _check_tables(source, claims)
        _check_sweep(source, swept, claims)
        return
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


def _check_measurement(source: Scop, array: Array, extent: Extent, claims: Claims) -> None:
    """The bounds of counters and indices are proved. The interval arithmetic on them is trusted."""
    measurement, fault = extent.measurement, f"the test for overlap misses a part of {array.source_name}"
    assert measurement is not None
    statements = {access: statement for statement in source.statements for access in statement.accesses}
    require({access for access in statements if access.array is array} <= set(measurement.accesses), fault)
    require(all(load.access.array is not array for load in source.invariant_loads), fault)
    for access in measurement.accesses:
        claims.never(statements[access].domain.intersect_params(claims.holds(-extent.is_touched - 1)), fault)
    for counter in measurement.counters:
        values = counter.statement.domain.project_out(isl.dim_type.set, 0, counter.depth)
        values = values.project_out(isl.dim_type.set, 1, values.dim(isl.dim_type.set) - 1).set_tuple_name(
            "counter"
        )
        claims.never(values.lex_lt_set(claims.point("counter", (counter.low,))), fault)
        claims.never(values.lex_gt_set(claims.point("counter", (counter.high,))), fault)
    for scan in measurement.scans:
        read, table = scan.access, scan.access.array
        is_written = any(access.is_write and access.array is table for access in statements)
        require(read.exact and not (read.conditional or is_written), f"{table.source_name} cannot be scanned")
        elements = statements[read].domain.apply(read.relation)
        _check_extent(scan.table, table, elements, claims)
        for end in (scan.table.first, scan.table.last):
            scanned = claims.point(table.name, end).intersect_params(claims.holds(scan.table.is_touched))
            claims.never(
                scanned.subtract(elements), f"the test reads more of {table.source_name} than the source"
            )


def _check_tables(source: Scop, claims: Claims) -> None:
    """New code finds a row even if a branch on data skips its use. So the source must surely use it."""
    for array in (array for array in source.arrays if array.starts and array.starts.pointer_steps):
        count = len(array.starts.steps) if array.starts else 0
        rows = [
            (
                a.conditional,
                s.domain.apply(a.relation).project_out(isl.dim_type.set, count, len(array.shape) - count),
            )
            for s in source.statements
            for a in s.accesses
            if a.array is array
        ]
        for optional in (own for is_conditional, own in rows if is_conditional):
            unsure = reduce(
                isl.Set.subtract, (own for is_conditional, own in rows if not is_conditional), optional
            )
            claims.never(unsure, f"some rows of {array.source_name} need not exist")


def _check_sweep(source: Scop, swept: dict[Array, tuple[Extent, bool]], claims: Claims) -> None:
    """With row starts, one test has all arrays. It may read only the table entries that the source does."""
    accesses = [(a, s.domain) for s in source.statements for a in s.accesses if a.origin is Origin.EXPLICIT]
    written = {access.array for access, _ in accesses if access.is_write}
    for array in (array for array in source.arrays if array.origin is Origin.EXPLICIT and written):
        if array not in swept:
            require(
                all(map(claims.is_empty, _touched(source, array))),
                f"nothing tests the rows of {array.source_name}",
            )
            continue
        extent, is_written = swept[array]
        require(is_written or array not in written, f"the test takes {array.source_name} to be only read")
        if array.starts and array.starts.reads_memory:
            tested = claims.holds(extent.is_touched).intersect(_within_bounds(extent, claims))
            for access, domain in accesses:
                if access.array is array and not (access.conditional and array.starts.pointer_steps):
                    tested = tested.subtract(_in_row(domain.apply(access.relation), extent, claims).params())
            claims.never(tested, f"the test looks up more rows of {array.source_name} than the source")


def _within_bounds(extent: Extent, claims: Claims) -> isl.Set:
    return claims.all_hold(test for row, low, high in extent.rows for test in (-low + row, high - row))


def _in_row(elements: isl.Set, extent: Extent, claims: Claims) -> isl.Set:
    """Those of `elements` that lie in the row which the extent's variables name."""
    row = claims.point("row", tuple(Polynomial.of(variable) for variable, _, _ in extent.rows))
    row = row.add_dims(isl.dim_type.set, len(extent.first) - len(extent.rows))
    return elements.intersect(row.set_tuple_name(extent.storage.name))


def _touched(scop: Scop, array: Array) -> list[isl.Set]:
    parts = [s.domain.apply(a.relation) for s in scop.statements for a in s.accesses if a.array is array]
    hoisted = (load for load in scop.invariant_loads if load.access.array is array)
    parts += [load.access.relation.range().intersect_params(load.when) for load in hoisted]
    return [reduce(isl.Set.union, parts).coalesce()] if parts else []


def _check_extent(extent: Extent, array: Array, elements: isl.Set, claims: Claims) -> None:
    fault = f"the test for overlap misses a part of {array.source_name}"
    first, last = (claims.point(array.name, end) for end in (extent.first, extent.last))
    elements = _in_row(elements, extent, claims)
    claims.never(elements.subtract(elements.intersect_params(_within_bounds(extent, claims))), fault)
    claims.never(elements.intersect_params(claims.holds(-extent.is_touched - 1)), fault)
    claims.never(elements.lex_lt_set(first), fault)
    claims.never(elements.lex_gt_set(last), fault)

"""Model a table of pointers to rows as one array, as for `double **` or a vector of vectors.

    a[i][j]        row i starts at what is loaded from a + 8*i        ->   a[i, j]

The array gets a subscript for each table on the way to a row. The model is then right if the rows that it
touches lie apart and the tables do not change. Generated code tests that, row by row.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from polyscop.analysis.alias import MemoryLocation, alias_analysis
from polyscop.analysis.scev import Polynomial, pointer_base
from polyscop.ir import Instruction, Load, MemoryInstruction, PointerType, Store, Value
from polyscop.scop.detect import rejections
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.detect.rejections import Rejected
from polyscop.scop.detect.row_starts import ROW, RowStarts, RowStep
from polyscop.scop.detect.values import RegionValues

MAX_TABLES = 3  # Within each other.
_POINTER_BYTES = 8


@dataclass(frozen=True, slots=True)
class _TablePath:
    """The loads that lead from `origin` to a reference's base, and their offsets from the pointer before."""

    origin: Value
    loads: tuple[Load, ...]
    offsets: tuple[Polynomial, ...]


def with_tables(
    values: RegionValues, references: Sequence[MemoryReference]
) -> tuple[list[MemoryReference], set[Instruction]]:
    """The references with those through tables rewritten, and the instructions that only find their rows.

    The model leaves those instructions out, and new code reads the tables for itself. Raises `Rejected`.
    """
    paths = {reference: list(_paths(values, reference)) for reference in references}
    varying = {
        r: found[-1]
        for r, found in paths.items()
        if found and not values.is_fixed(values.evolution.unknown(r.base))
    }
    if not varying:
        return list(references), set()
    for reference in references:
        values.hoist(reference.offset)
    inner_loads = {load for path in varying.values() for load in path.loads}
    tables = {
        (path.origin, len(path.loads)) for r, path in varying.items() if r.instruction not in inner_loads
    }
    chosen = {}
    for reference, found in paths.items():
        is_hoisted = isinstance(reference.instruction, Load) and values.hoisted_as(reference.instruction)
        if not is_hoisted and (path := next((p for p in found if (p.origin, len(p.loads)) in tables), None)):
            chosen[reference] = path
            for part in (Polynomial.of(values.evolution.unknown(path.origin)), *path.offsets):
                values.hoist(part)
    loads = {load for path in chosen.values() for load in path.loads if load not in values.hoisted}
    hidden = _address_only(values, loads)
    chosen = {reference: path for reference, path in chosen.items() if reference.instruction not in hidden}
    _check_uses(references, chosen, hidden)
    rewritten = _in_rows(chosen)
    return [rewritten.get(r, r) for r in references if r.instruction not in hidden], hidden


def _paths(values: RegionValues, reference: MemoryReference) -> Iterator[_TablePath]:
    """The ways to the reference's base from a fixed pointer, the longest first."""
    found, path = [], _TablePath(reference.base, (), ())
    while isinstance(load := path.origin, Load) and load in values.region and len(path.loads) < MAX_TABLES:
        address = values.at(load.pointer, reference.block)
        base = pointer_base(address)
        assert base is not None
        path = _TablePath(base.value, (load, *path.loads), (address - base, *path.offsets))
        found += [path] if values.is_fixed(base) else []
    return reversed(found)


def _address_only(values: RegionValues, loads: set[Load]) -> set[Instruction]:
    """`loads`, and the pointers that are computed from them."""
    pointers = (i for block in values.region.blocks for i in block if isinstance(i.type, PointerType))
    return {i for i in pointers if (base := pointer_base(values.at(i, i.block))) and base.value in loads}


def _check_uses(
    references: Sequence[MemoryReference], chosen: dict[MemoryReference, _TablePath], hidden: set[Instruction]
) -> None:
    """A row's pointer may serve only for loads and stores, and nothing may write to a table itself."""
    accesses = {r.instruction for r in chosen if isinstance(r.instruction, MemoryInstruction)}
    origins = {path.origin for path in chosen.values()}
    misusers = {
        user
        for pointer in hidden
        for user in pointer.users
        if user not in hidden
        and (user not in accesses or (isinstance(user, Store) and user.value is pointer))
    }
    # The test of the rows follows the pointers in outer tables before it knows that nothing overwrites them.
    outer = [MemoryLocation.of(load) for path in chosen.values() for load in path.loads[:-1]]
    writes = [reference for reference in references if reference.is_write]
    is_stale = any(
        alias_analysis(write.block.function).may_modify(write.instruction, table)
        for write in writes
        for table in outer
    )
    for reference, path in chosen.items():
        if reference.instruction in misusers and reference.type is None:
            raise Rejected(rejections.row_pointer_used(reference.instruction, path.origin))
    if misusers or is_stale or any(write.base in origins for write in writes):
        first = next(iter(chosen))
        raise Rejected(rejections.variant_base(first.instruction, first.base))


def _in_rows(chosen: dict[MemoryReference, _TablePath]) -> dict[MemoryReference, MemoryReference]:
    """References that go through the same fields of the same tables get one base, and so one array."""
    strides: dict[tuple[Value, int, int], int] = {}
    for path in chosen.values():
        for level, offset in enumerate(path.offsets):
            key = path.origin, len(path.loads), level
            strides[key] = math.gcd(strides.get(key, 0), *(c for term, c in offset.terms.items() if term))
    bases: dict[RowStarts, Value] = {}
    rewritten = {}
    for reference, path in chosen.items():
        steps, rows = [], []
        for level, offset in enumerate(path.offsets):
            stride = strides[path.origin, len(path.loads), level] or _POINTER_BYTES
            field = offset.terms.get((), 0) % stride
            steps.append(RowStep(Polynomial.of(ROW) * stride + field, is_loaded=True))
            rows.append((offset - field) // stride)
        starts = RowStarts(path.origin, tuple(steps))
        base = bases.setdefault(starts, reference.base)
        rewritten[reference] = replace(reference, base=base, rows=tuple(rows), starts=starts)
    return rewritten

"""Model rows that are picked through a table of indices as an array of their own.

    e[token[t]*d + k]        row t starts at e + 4*d*token[t]        ->   e[t, k]
    a[i*n + column[k]]       row k starts at a + 8*column[k]         ->   a[k, i, 0]

The subscript of such a row is the position in the table, not the index that is found there. An array that
is only read has no dependences, so its rows may coincide. One that is written gets rows only if the indices
look like a permutation, and generated code then tests that the rows lie apart. It also tests that nothing
writes to the table. Both tests visit each row, so the nest must have more loops than the rows have.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from polyscop.analysis.scev import Atom, Iteration, Monomial, Polynomial, Unknown, modular, wrap
from polyscop.analysis.scev.evolution import has_evolution
from polyscop.ir import Block, Call, Instruction, IntType, Load, Store, Value
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.detect.row_starts import ROW, RowStarts, RowStep, RowSubscript, TableEntry
from polyscop.scop.detect.values import RegionValues

_ADDRESS_BITS = 64
_INDEX_BITS = (8, 16, 32, 64)

_Lookups = dict[Atom, MemoryReference]  # Each index that is read from a table, with that read.


def with_gathers(
    values: RegionValues,
    references: Sequence[MemoryReference],
    hidden: set[Instruction],
    depth: int,
    is_conditional: Callable[[Block], bool],
) -> tuple[list[MemoryReference], set[Instruction]]:
    """The references with those through tables of indices rewritten, and what only serves to find rows.

    `hidden` has those that were known before, and `depth` is that of the region's deepest loop.
    """
    written = {reference.base for reference in references if reference.is_write}
    lookups: _Lookups = {
        values.evolution.unknown(r.instruction): r
        for r in references
        if r.base not in written and _is_lookup(values, r) and not is_conditional(r.block)
    }
    rewritten: dict[MemoryReference, MemoryReference] = {}
    for base in dict.fromkeys(r.base for r in references if _indices(r, lookups)):
        own = [reference for reference in references if reference.base is base]
        found = {r: new for r in own if (new := _gathered(values, r, lookups, depth, base in written))}
        if base not in written or (len(found) == len(own) and _is_permuted(values, list(found.values()))):
            rewritten |= found
    bases: dict[RowStarts | None, Value] = {}
    for old, new in rewritten.items():
        for part in (old.offset, *old.rows, *(lookups[index].offset for index in _indices(old, lookups))):
            values.hoist(part)
        for leaf in new.starts.leaves if new.starts else ():
            values.hoist(Polynomial.of(leaf))
        rewritten[old] = replace(new, base=bases.setdefault(new.starts, old.pointer))
    used = {index: lookups[index] for reference in rewritten for index in _indices(reference, lookups)}
    hidden = hidden | _address_only(values, used, {r.instruction for r in rewritten}, hidden)
    return [rewritten.get(r, r) for r in references if r.instruction not in hidden], hidden


def _is_lookup(values: RegionValues, reference: MemoryReference) -> bool:
    """Whether it loads an integer from a fixed table, at a place that moves evenly with each counter."""
    load, table = reference.instruction, Polynomial.of(values.evolution.unknown(reference.base))
    return (
        isinstance(load, Load)
        and isinstance(load.type, IntType)
        and load.type.bits in _INDEX_BITS
        and reference.starts is None
        and values.is_fixed(table)
        and not values.is_fixed(reference.offset)
        and values.is_linear(modular(reference.offset, _ADDRESS_BITS), reference.block)
    )


def _indices(reference: MemoryReference, lookups: _Lookups) -> list[Atom]:
    return [leaf for part in (*reference.rows, reference.offset) for leaf in part.leaves if leaf in lookups]


def _gathered(
    values: RegionValues, reference: MemoryReference, lookups: _Lookups, depth: int, is_written: bool
) -> MemoryReference | None:
    """`reference` with rows for its indices, if those vary in fewer than `depth` loops.

    Written rows have to be sorted, which pays only with a further loop.
    """
    indices, loops = _indices(reference, lookups), values.evolution.loops
    if not (indices and reference.type):
        return None
    if any(reference.block not in (loops.innermost(lookups[index].block) or ()) for index in indices):
        return None
    offset = modular(reference.offset, _ADDRESS_BITS)
    start = Polynomial(t for t in offset.terms.items() if lookups.keys() & Polynomial([t]).leaves.keys())
    path = _RowPath(values, lookups)
    for step, row in zip(reference.starts.steps if reference.starts else (), reference.rows, strict=True):
        path.add(step, row)
    if start.terms:
        path.add(RowStep(Polynomial.of(ROW), is_loaded=False), start)
    starts = RowStarts(reference.starts.origin if reference.starts else reference.base, tuple(path.steps))
    counters = {leaf for row in path.rows for leaf in row.leaves if values.is_counter(leaf)}
    moving = sum(not values.is_fixed(row) for row in path.rows)
    is_cheap = moving <= len(counters) < depth and moving < depth - is_written
    if not (
        is_cheap
        and values.is_linear(offset - start, reference.block)
        and all(map(values.is_fixed, starts.leaves))
    ):
        return None
    column = offset - start if offset == reference.offset else wrap(offset - start, _ADDRESS_BITS, True)
    return replace(reference, offset=column, rows=tuple(path.rows), starts=starts)


class _RowPath:
    """The steps that lead to a row, and the subscript that each of them takes."""

    def __init__(self, values: RegionValues, lookups: _Lookups) -> None:
        self.values, self.lookups = values, lookups
        self.steps: list[RowStep] = []
        self.rows: list[Polynomial] = []

    def add(self, step: RowStep, row: Polynomial) -> None:
        """Take `step` for `row`. If that depends on indices, their positions become the subscripts."""
        indices, count = [leaf for leaf in row.leaves if leaf in self.lookups], len(self.rows)
        if indices:
            picked = row.substitute({index: self._entry(self.lookups[index]) for index in indices})
            step = replace(step, offset=step.offset.substitute({ROW: picked}))
        if len(self.rows) == count:
            self.rows.append(Polynomial() if indices else row)
        idle = [RowStep(Polynomial(), is_loaded=False)] * (len(self.rows) - count - 1)
        self.steps += [*idle, step]

    def _entry(self, lookup: MemoryReference) -> Polynomial:
        """One subscript for a position such as `k + i`, and one for each counter in `b*n + t`."""
        offset = modular(lookup.offset, _ADDRESS_BITS)
        counters = list(filter(self.values.is_counter, offset.atoms))
        if self.values.is_affine(offset, [c.loop for c in counters if isinstance(c, Iteration)]):
            stride = math.gcd(*(offset.terms[counter,] for counter in counters))
            position = Polynomial(term for term in offset.terms.items() if term[1] % stride == 0) // stride
            offset += (self._subscript(position) - position) * stride
        else:
            offset = offset.substitute({c: self._subscript(Polynomial.of(c)) for c in counters})
        evolution = self.values.evolution
        return Polynomial.of(
            TableEntry(offset + evolution.unknown(lookup.base), evolution.bits(lookup.instruction))
        )

    def _subscript(self, row: Polynomial) -> Polynomial:
        if row not in self.rows:
            self.rows.append(row)
        return Polynomial.of(RowSubscript(self.rows.index(row)))


def _is_permuted(values: RegionValues, references: Sequence[MemoryReference]) -> bool:
    """Whether the rows of a written array are likely to lie apart, as with pivots and unlike with labels.

    They do if the nest combines two of them, overwrites them or sums a product into each of their elements,
    and if the index has the largest stride.
    """
    starts = references[0].starts
    if starts is None or any(reference.starts != starts for reference in references):
        return False
    is_one_row = len({r.rows for r in references}) == 1
    if is_one_row and not all(r.is_write or _is_summed(values, r) for r in references):
        return False

    def stride(term: tuple[Monomial, int]) -> tuple[int, int]:
        return len(term[0]), abs(term[1])

    columns = (t for r in references for t in r.offset.terms.items() if not all(map(values.is_fixed, t[0])))
    last = starts.steps[-1]
    return last.is_loaded or max(map(stride, columns), default=(0, 0)) < max(
        map(stride, last.offset.terms.items())
    )


def _is_summed(values: RegionValues, reference: MemoryReference) -> bool:
    """Whether the element stays the same in some loop within those that pick its row."""
    loop = values.evolution.loops.innermost(reference.block)
    for inner in reversed(loop.nest if loop else ()):
        counter = values.evolution.iteration(inner)
        if any(counter in row.leaves for row in reference.rows):
            return False
        if counter not in reference.offset.leaves:
            return True
    return False


def _address_only(
    values: RegionValues, lookups: _Lookups, accesses: set[Instruction], hidden: set[Instruction]
) -> set[Instruction]:
    """Those `lookups`, and values computed from them, that serve only for the addresses of `accesses`."""
    found = {
        instruction
        for block in (values.region.blocks if lookups else ())
        for instruction in block
        if has_evolution(instruction) and not isinstance(instruction, Call)
        if any(isinstance(x, Unknown) and x in lookups for x in values.at(instruction, block).leaves)
    }

    def is_needed(value: Instruction, user: Instruction) -> bool:
        is_address = user in accesses and not (isinstance(user, Store) and user.value is value)
        return not (is_address or user in found or user in hidden)

    while needed := {value for value in found if any(is_needed(value, user) for user in value.users)}:
        found -= needed
    return found

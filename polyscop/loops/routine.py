"""The new code of one SCoP: its loops, their storage, and the tests under which they may run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from polyscop.analysis.scev import Atom, Polynomial
from polyscop.loops.affine import Variable
from polyscop.loops.heap import Heap
from polyscop.loops.ir import Nodes, Storage, runs
from polyscop.loops.recipes import Givens
from polyscop.scop import Scop
from polyscop.scop.model import Array, InvariantLoad, MemoryAccess, Statement


@dataclass(frozen=True, slots=True)
class Extent:
    """The lowest and the highest element of an array that a SCoP touches, if it touches any.

    For an array with row starts this describes one row, whose subscripts are the variables in `rows`.
    """

    storage: Storage
    is_touched: Polynomial
    first: tuple[Polynomial, ...]  # Subscripts.
    last: tuple[Polynomial, ...]
    rows: tuple[tuple[Variable, Polynomial, Polynomial], ...] = ()  # Each with its least and greatest value.
    measurement: Measurement | None = (
        None  # If there is one, the last subscript counts from the array's start.
    )

    def separate_rows(self, is_written: bool) -> int:
        """How many of `rows` are tested value by value. Over the others, one interval covers all rows.

        That will do for rows that indices pick from one allocation, if they are only read.
        """
        starts = self.storage.starts
        return starts.pointer_steps if starts and starts.entries and not is_written else len(self.rows)


@dataclass(frozen=True, slots=True)
class Scan:
    """A search for the least and the greatest of the indices that `access` reads."""

    access: MemoryAccess
    table: Extent  # The source reads both its ends.
    step: int  # In elements.
    signed: bool
    least: Variable
    greatest: Variable


@dataclass(frozen=True, slots=True)
class CounterRange:
    """The least and the greatest value of one of a statement's counters."""

    statement: Statement
    depth: int
    low: Polynomial
    high: Polynomial


@dataclass(frozen=True, slots=True)
class Measurement:
    """What an extent rests on that bounds the addresses of `accesses`, whose subscripts depend on data."""

    accesses: tuple[MemoryAccess, ...]
    scans: tuple[Scan, ...]
    counters: tuple[CounterRange, ...]
    tests: tuple[Polynomial, ...]  # That nothing wraps.


@dataclass(frozen=True, slots=True)
class RowCheck:
    """A test that no written row overlaps another row, an entry of a table, or one of the other arrays."""

    extents: tuple[tuple[Extent, bool], ...]  # Each with whether it is written.
    buffer: Storage  # Two words for each interval of addresses, and as many again for sorting them.


@dataclass(frozen=True, eq=False)
class Routine:
    """All that a back end needs in order to emit the new version of one SCoP."""

    givens: Givens
    parameters: dict[Variable, Polynomial]
    hoisted: tuple[tuple[InvariantLoad, Polynomial], ...]  # Each with the test for whether it would run.
    assumptions: Sequence[Polynomial]
    disjoint: Sequence[tuple[Extent, Extent]]
    rows: RowCheck | None
    storages: dict[Array, Storage]
    nodes: Nodes
    heap: Heap
    reorders: bool  # Whether the updates of a reduction may have changed their order.
    refusals: Sequence[str]  # Of directives.

    @property
    def scop(self) -> Scop:
        return self.givens.scop

    @property
    def all_storages(self) -> list[Storage]:
        return with_used(self.storages.values(), self.nodes)

    @property
    def extents(self) -> list[Extent]:
        """All that are tested for overlap."""
        swept = (extent for extent, _ in self.rows.extents) if self.rows else ()
        return list(dict.fromkeys([*(extent for pair in self.disjoint for extent in pair), *swept]))

    @property
    def leaves(self) -> list[Atom]:
        """Those of every evolution that is emitted."""
        recipes = dict.fromkeys(run.recipe for run, _ in runs(self.nodes) if run.recipe)
        evolutions = [*self.parameters.values(), *(load.address for load, _ in self.hoisted)]
        evolutions += [evolution for recipe in recipes for evolution in recipe.recomputed.values()]
        starts = filter(None, (storage.starts for storage in self.storages.values()))
        evolutions += [Polynomial.of(leaf) for rows in starts for leaf in rows.leaves]
        measured = (
            p for e in self.extents if e.measurement for p in (*e.first, *e.last, *e.measurement.tests)
        )
        evolutions += [Polynomial.of(x) for p in measured for x in p.leaves if not isinstance(x, Variable)]
        return list(dict.fromkeys(leaf for evolution in evolutions for leaf in evolution.leaves))


def with_used(storages: Iterable[Storage], nodes: Nodes) -> list[Storage]:
    used = (reference.storage for run, _ in runs(nodes) for reference in run.references)
    return list(dict.fromkeys([*storages, *used]))

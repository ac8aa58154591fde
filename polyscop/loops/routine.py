"""The new code of one SCoP: its loops, their storage, and the tests under which they may run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from polyscop.analysis.scev import Atom, Polynomial
from polyscop.loops.affine import Variable
from polyscop.loops.heap import Heap
from polyscop.loops.ir import Nodes, Storage, runs
from polyscop.loops.recipes import Givens
from polyscop.scop import Scop
from polyscop.scop.detect.row_starts import ROW
from polyscop.scop.model import Array, InvariantLoad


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
    def leaves(self) -> list[Atom]:
        """Those of every evolution that is emitted."""
        recipes = dict.fromkeys(run.recipe for run, _ in runs(self.nodes) if run.recipe)
        evolutions = [*self.parameters.values(), *(load.address for load, _ in self.hoisted)]
        evolutions += [evolution for recipe in recipes for evolution in recipe.recomputed.values()]
        starts = filter(None, (storage.starts for storage in self.storages.values()))
        evolutions += [
            step.offset.substitute({ROW: Polynomial.of(1)}) for rows in starts for step in rows.steps
        ]
        return list(dict.fromkeys(leaf for evolution in evolutions for leaf in evolution.leaves))


def with_used(storages: Iterable[Storage], nodes: Nodes) -> list[Storage]:
    used = (reference.storage for run, _ in runs(nodes) for reference in run.references)
    return list(dict.fromkeys([*storages, *used]))

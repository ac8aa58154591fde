"""Remove the scalar dependences that block reordering.

A scalar has one cell, so every iteration that writes it must wait for the last one's readers:

    for i, j:                                   for i, j:
        s = 0                                       C[i][j] = 0
        for k: s += A[i][k] * B[k][j]     =>        for k: C[i][j] += A[i][k] * B[k][j]
        C[i][j] = s

Cheap values are recomputed where they are used (forwarding). The cells of one source variable become
one (coalescing). What remains moves to the array element that it ends up in, or else to a temporary
with an element for each iteration (expansion). Once a schedule is known, `contract_temporaries` drops
the dimensions that it does not need. Every value is still computed by the same operations.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from polyscop.polyhedra.budget import budget
from polyscop.schedule.scalars.cells import written_cells
from polyscop.schedule.scalars.cleanup import remove_dead_code
from polyscop.schedule.scalars.coalescing import coalesce_scalars
from polyscop.schedule.scalars.contraction import contract_temporaries
from polyscop.schedule.scalars.expansion import expand_scalars
from polyscop.schedule.scalars.forwarding import forward_operand_trees
from polyscop.schedule.scalars.work_arrays import expand_work_arrays
from polyscop.scop import Scop
from polyscop.scop.model import Array

__all__ = [
    "contract_temporaries",
    "expand_in_place",
    "privatize_scalars",
    "privatize_work_arrays",
    "remove_scalar_dependences",
    "tidy_scalars",
]

OPERATIONS = 2_000_000
Rewrite = Callable[[Scop, Sequence[Array]], Scop]


def remove_scalar_dependences(scop: Scop, fixed: Collection[Array] = ()) -> Scop:
    """Rewrite all scalars but the cells in `fixed`.

    Statements keep their names and domains, but those that only copied a value are gone.
    """
    return _rewritten(scop, (forward_operand_trees, coalesce_scalars, expand_scalars), fixed)


def privatize_scalars(scop: Scop, fixed: Collection[Array] = ()) -> Scop:
    """Like `remove_scalar_dependences`, but with temporaries alone, which adds no dependence on an array."""
    to_temporaries = partial(expand_scalars, onto_arrays=False)
    return _rewritten(scop, (forward_operand_trees, coalesce_scalars, to_temporaries), fixed)


def expand_in_place(scop: Scop) -> Scop:
    """Give scalars temporaries where they need them, and change nothing else."""
    with budget(OPERATIONS, "removing scalar dependences"):
        return expand_scalars(scop, written_cells(scop), onto_arrays=False)


def tidy_scalars(scop: Scop) -> Scop:
    """Undo only what SSA did to the source's variables, so that each is one scalar again."""
    return _rewritten(scop, (forward_operand_trees, coalesce_scalars), ())


def privatize_work_arrays(scop: Scop, among: Sequence[Array] | None = None) -> Scop:
    """Treat the arrays that are scratch space like scalars. `scop` itself if there are none."""
    with budget(OPERATIONS, "looking for scratch arrays"):
        return expand_work_arrays(scop, scop.arrays if among is None else among)


def _rewritten(scop: Scop, rewrites: Iterable[Rewrite], fixed: Collection[Array]) -> Scop:
    with budget(OPERATIONS, "removing scalar dependences"):
        for rewrite in rewrites:
            if cells := [cell for cell in written_cells(scop) if cell not in fixed]:
                scop = remove_dead_code(rewrite(scop, cells))
    return scop

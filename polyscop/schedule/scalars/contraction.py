"""Shrink temporaries to the dimensions that a schedule needs.

Expansion gives a scalar an element for each iteration, so that any order is possible. Under one given
order most elements are dead before the next is written: `t[i][j]` becomes `t[j]`, or a scalar again.

Only dimensions that expansion added may go. Without any of those, the original order still computes what
the program did, so it can serve to check the new one. Without a work array's own subscripts it would not.
"""

from collections.abc import Collection
from dataclasses import replace

import islpy as isl

from polyscop.schedule.legality import keeps_dependences
from polyscop.schedule.scalars.cells import redirect, with_statements
from polyscop.scop import Scop
from polyscop.scop.model import Array


def contract_temporaries(scop: Scop, tree: isl.Schedule, kept: Collection[Array] = ()) -> Scop:
    """Shrink all temporaries but those in `kept`. `tree` is legal for `scop`, and stays so for the result."""
    for temporary in (array for array in scop.arrays if array not in kept):
        for remaining in range(temporary.copy_dimensions, 0, -1):  # From the outside, as those are largest.
            position = temporary.copy_dimensions - remaining
            shape = temporary.shape[:position] + temporary.shape[position + 1 :]
            smaller = replace(temporary, shape=shape, copy_dimensions=temporary.copy_dimensions - 1)
            candidate = _without_dimension(scop, temporary, smaller, position)
            if _is_legal(candidate, smaller, tree):
                scop, temporary = candidate, smaller
    return scop


def _without_dimension(scop: Scop, old: Array, new: Array, position: int) -> Scop:
    return redirect(
        scop, old, new, lambda _, access: access.relation.project_out(isl.dim_type.out, position, 1)
    )


def _is_legal(scop: Scop, array: Array, tree: isl.Schedule) -> bool:
    """Only the dependences through `array` are new, so only those are checked."""
    statements = [
        replace(s, accesses=tuple(a for a in s.accesses if a.array is array)) for s in scop.statements
    ]
    return keeps_dependences(with_statements(scop, statements), tree)

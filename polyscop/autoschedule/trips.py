"""How long loops run: what the program states, and else a guess."""

from __future__ import annotations

from dataclasses import replace

import islpy as isl

from polyscop.autoschedule.references import AccessPattern
from polyscop.scop.model import Statement

# Guesses for sizes that only the run knows, by the rank of the widest array that the loop indexes. They
# make arrays larger than the caches, and are prime so that no tile size happens to divide them.
_LIKELY_TRIPS = {0: 101, 1: 65537, 2: 1999, 3: 157, 4: 47}
_LIKELY_WINDOW = 23  # For a loop that slides over a subscript and is reduced over, like a filter's taps.
_LONG = 1 << 19
_LARGEST_STATED_SIZE = 1 << 24  # A bound above this comes from a type's range, not from the program.


def likely_trips(
    nests: dict[Statement, tuple[int, ...]],
    references: dict[Statement, tuple[AccessPattern, ...]],
    parameters: dict[int, frozenset[str]],
) -> dict[int, int]:
    """A guess at the trip count of each loop in `nests`, from the arrays that it indexes.

    Loops whose lengths depend on the same `parameters` get one guess, as a grid's border and its rows must.
    """
    ranks: dict[int, int] = {}
    windows, written = set(), set()
    for statement, nest in nests.items():
        for axis, loop in enumerate(nest):
            moving = [r for r in map(_as_written, references[statement]) if axis in r.axes]
            ranks[loop] = max([ranks.get(loop, 0), *map(_rank, moving)])
            if any(reference.access.is_write for reference in moving):
                written.add(loop)
            if any(len(s.used) > 1 and axis in s.used for r in moving for s in r.subscripts):
                windows.add(loop)
    for loop, own in parameters.items():
        ranks[loop] = max(ranks[other] for other in parameters if parameters[other] == own)
    return {
        loop: _LIKELY_WINDOW if loop in windows - written else _LIKELY_TRIPS[min(rank, max(_LIKELY_TRIPS))]
        for loop, rank in ranks.items()
    }


def length_parameters(domain: isl.Set, index: int) -> frozenset[str]:
    """The parameters that decide whether a loop is long."""
    condition = is_long(domain, index, _LONG).drop_unused_params()
    return frozenset(condition.get_var_names(isl.dim_type.param))


def is_long(domain: isl.Set, index: int, size: int) -> isl.Set:
    """The parameter values for which a loop may have `size` iterations."""
    far = domain.lower_bound_val(isl.dim_type.set, index, isl.Val(size - 1))
    return isl.Set.from_basic_set(far.params().remove_divs().simple_hull()).gist(domain.params())


def _as_written(reference: AccessPattern) -> AccessPattern:
    """Without the outer dimensions that a temporary has beyond those of the array that it replaces."""
    added = reference.access.array.refills
    return replace(reference, subscripts=reference.subscripts[added:], pitches=reference.pitches[added:])


def _rank(reference: AccessPattern) -> int:
    """That of the access in the source, and zero for a scalar."""
    array = reference.access.array.replaces or reference.access.array
    return 0 if array.value is None else min(reference.rank, len(array.shape))


def stated_trips(domain: isl.Set, index: int) -> int | None:
    """The loop's trip count if the program states it or a small bound on it."""
    outer = domain.project_out(isl.dim_type.set, index + 1, domain.dim(isl.dim_type.set) - index - 1)
    values = isl.Map.from_range(outer).move_dims(isl.dim_type.in_, 0, isl.dim_type.out, 0, index)
    span = values.reverse().apply_range(values).deltas().dim_max_val(0)
    return span.to_python() + 1 if span.is_int() and span.to_python() < _LARGEST_STATED_SIZE else None

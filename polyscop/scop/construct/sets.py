"""Small constructions on the unnamed spaces of loop counters."""

from collections.abc import Iterable
from functools import cache, lru_cache, reduce

import islpy as isl

from polyscop.polyhedra.helpers import integer

SET, PARAM = isl.dim_type.set, isl.dim_type.param


def _space(depth: int) -> isl.Space:
    return isl.Space.set_alloc(isl.DEFAULT_CONTEXT, 0, depth)


@cache
def universe(depth: int) -> isl.Set:
    return isl.Set.universe(_space(depth))


def empty(depth: int) -> isl.Set:
    return isl.Set.empty(_space(depth))


@lru_cache(maxsize=256)
def constant(value: int, depth: int) -> isl.PwAff:
    return isl.PwAff.val_on_domain(universe(depth), integer(value))


@cache
def counter(position: int, depth: int) -> isl.PwAff:
    return isl.PwAff.var_on_domain(isl.LocalSpace.from_space(_space(depth)), SET, position)


def between(value: isl.PwAff, low: int, high: int) -> isl.Set:
    """The set of points at which `low <= value <= high`."""
    above, below = value.add_constant_val(integer(-low)), value.neg().add_constant_val(integer(high))
    return above.nonneg_set().intersect(below.nonneg_set())


def outside(value: isl.PwAff, low: int, high: int) -> isl.Set:
    below, above = value.neg().add_constant_val(integer(low)), value.add_constant_val(integer(-high))
    return below.pos_set().union(above.pos_set())


def union(sets: Iterable[isl.Set], depth: int) -> isl.Set:
    return reduce(isl.Set.union, sets, empty(depth)).coalesce()


def deepened(points: isl.Set, depth: int) -> isl.Set:
    """`points` with unconstrained inner counters added, up to `depth` in all."""
    return points.add_dims(SET, depth - points.dim(SET))


def parameters_in(item: isl.Set | isl.Map | isl.PwAff) -> list[str]:
    """The names of the parameters that `item` constrains or uses."""
    used = (position for position in range(item.dim(PARAM)) if item.involves_dims(PARAM, position, 1))
    return [item.get_dim_name(PARAM, position) for position in used]


def eliminated(points: isl.Set, names: Iterable[str]) -> isl.Set:
    """`points` with the named parameters projected out."""
    for name in names:
        if (position := points.find_dim_by_name(PARAM, name)) >= 0:
            points = points.project_out(PARAM, position, 1)
    return points

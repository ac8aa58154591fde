"""From a map that gives each instance a vector of times to a tree of loops.

    { S[i] -> [0, i]; T[i] -> [1, -i] }      =>      for i: S;  for -i: T

A coordinate that is a constant for each statement becomes a sequence, and any other a loop.
"""

from functools import reduce

import islpy as isl

from polyscop.polyhedra.helpers import by_statement, maps_in, of_one_length
from polyscop.schedule.legality import instances, refuse_instances, refuse_merges
from polyscop.schedule.nest import Leaf, Namer, Nest
from polyscop.schedule.witness import IllegalSchedule
from polyscop.scop import Scop

MAX_TIME_DIMENSIONS = 64


def check_names(scop: Scop, spaces: isl.UnionSet, used: isl.Space) -> None:
    """Refuse statements and parameters that the SCoP does not have."""
    unknown = spaces.universe().subtract(instances(scop).universe())
    if not unknown.is_empty():
        known = ", ".join(f"{s.name}[{len(s.loops)} indices]" for s in scop.statements)
        raise IllegalSchedule(f"the SCoP has no statement {unknown.drop_unused_params()}; it has {known}")
    if strangers := [
        name
        for name in used.get_var_names(isl.dim_type.param)
        if name not in [p.name for p in scop.parameters]
    ]:
        raise IllegalSchedule(f"the SCoP has no parameter {', '.join(strangers)}")


def from_map(scop: Scop, times: isl.UnionMap) -> Nest:
    """The loops that `times` describes. Shorter vectors are padded with zeros."""
    times = times.drop_unused_params()
    check_names(scop, times.domain(), times.get_space())
    if max((m.dim(isl.dim_type.out) for m in maps_in(times)), default=0) > MAX_TIME_DIMENSIONS:
        raise IllegalSchedule(f"a schedule can have at most {MAX_TIME_DIMENSIONS} dimensions")
    times = of_one_length(times).intersect_domain(instances(scop))
    if not times.is_single_valued():
        times = times.intersect_params(scop.assumed_context)
        other_times = times.range_product(times).subtract_range(times.range().identity().wrap())
        refuse_instances(scop, other_times.domain(), "would run more than once")
    refuse_merges(scop, times)
    by_name = by_statement(times)
    ordered = [by_name[statement.name] for statement in scop.statements if statement.name in by_name]
    return _nest(Namer(scop), ordered, 0, 0) if ordered else ()


def _coordinate(times: isl.Map, position: int) -> isl.Map:
    """One coordinate of `times`, whose formula isl finds far more easily than all at once."""
    later = times.dim(isl.dim_type.out) - position - 1
    return times.project_out(isl.dim_type.out, position + 1, later).project_out(isl.dim_type.out, 0, position)


def _nest(namer: Namer, maps: list[isl.Map], position: int, depth: int) -> Nest:
    if position == maps[0].dim(isl.dim_type.out):
        return tuple(Leaf(times.domain()) for times in maps)
    coordinates = [_coordinate(times, position) for times in maps]
    constants = [coordinate.plain_get_val_if_fixed(isl.dim_type.out, 0) for coordinate in coordinates]
    if any(constant.is_nan() for constant in constants):
        functions = (isl.UnionPwAff.from_pw_aff(c.as_pw_multi_aff().get_pw_aff(0)) for c in coordinates)
        time = reduce(isl.UnionPwAff.union_add, functions)
        return (namer.loop(time, depth, _nest(namer, maps, position + 1, depth + 1)),)
    groups: dict[int, list[isl.Map]] = {}
    for constant, times in zip(constants, maps, strict=True):
        groups.setdefault(constant.to_python(), []).append(times)
    return tuple(node for key in sorted(groups) for node in _nest(namer, groups[key], position + 1, depth))

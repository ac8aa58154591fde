"""isl sets and functions without parameters, evaluated at once on all the rows of an array."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import islpy as isl
import numpy as np

from polyscop.polyhedra.helpers import integer

Points = np.ndarray


def fixed(relation: Any, parameters: Mapping[str, int]) -> Any:
    """A set or map at these parameter values, with no parameters left."""
    names = relation.get_var_names(isl.dim_type.param)
    for position, name in enumerate(names):
        relation = relation.fix_val(isl.dim_type.param, position, integer(parameters[name]))
    return relation.project_out(isl.dim_type.param, 0, len(names))


def as_points(rows: Any, columns: int) -> Points:
    return np.array(rows, np.int64).reshape(len(rows), columns)


def evaluate(function: isl.Aff, points: Points) -> np.ndarray:
    """The floor of the function's value."""
    scale = function.get_denominator_val()

    def whole(value: isl.Val) -> int:
        return int(str(value.mul(scale)))

    terms = [(whole(function.get_constant_val()), np.ones(len(points), np.int64))]
    terms += [(whole(function.get_coefficient_val(isl.dim_type.in_, k)), x) for k, x in enumerate(points.T)]
    for k in range(function.dim(isl.dim_type.div)):
        if factor := whole(function.get_coefficient_val(isl.dim_type.div, k)):
            terms.append((factor, evaluate(function.get_div(k), points)))
    largest = int(str(scale)) + sum(abs(c) * (1 + int(np.abs(x).max(initial=0))) for c, x in terms)
    kind = np.int64 if largest < 1 << 62 else object
    return np.sum([c * x.astype(kind) for c, x in terms], axis=0) // int(str(scale))


def contains(region: isl.Set, points: Points) -> np.ndarray:
    found = np.zeros(len(points), bool)
    for piece in region.flatten().compute_divs().get_basic_sets():
        inside = np.ones(len(points), bool)
        for constraint in piece.get_constraints():
            values = evaluate(constraint.get_aff(), points)
            inside &= values == 0 if constraint.is_equality() else values >= 0
        found |= inside
    return found


def apply(function: isl.Map, points: Points) -> Points:
    """A single-valued map's image of each point in its domain."""
    images = np.zeros((len(points), function.dim(isl.dim_type.out)), np.int64)
    coordinates = isl.PwMultiAff.from_map(function)
    for k in range(images.shape[1]):
        for region, piece in coordinates.get_pw_aff(k).get_pieces():
            rows = contains(region, points)
            images[rows, k] = evaluate(piece, points[rows])
    return images


def point_outside(region: isl.Set, points: Points) -> tuple[int, ...] | None:
    """A point of `region` that is not among `points`, if there is one."""
    region = region.flatten()
    known = set(map(tuple, points[contains(region, points)].tolist()))
    dimensions = range(region.dim(isl.dim_type.set))
    if not region.is_bounded():
        for k in dimensions:  # A box that is larger than the known points is enough to find another.
            reach = 2 * max((abs(point[k]) for point in known), default=0) + 2
            centre = region.sample_point().get_coordinate_val(isl.dim_type.set, k)
            region = region.upper_bound_val(isl.dim_type.set, k, centre.add(integer(reach)))
            region = region.lower_bound_val(isl.dim_type.set, k, centre.sub(integer(reach)))
    if region.is_empty() or (dimensions and region.count_val().to_python() == len(known)):
        return None
    found: list[tuple[int, ...]] = []

    def visit(point: isl.Point) -> isl.stat:
        coordinates = tuple(point.get_coordinate_val(isl.dim_type.set, k).to_python() for k in dimensions)
        found.extend([coordinates] if coordinates not in known else [])
        return isl.stat.error if found else isl.stat.ok

    with suppress(isl.Error):  # That is how a visitor stops the enumeration.
        region.foreach_point(visit)
    return found[0] if found else None

"""The number of points in isl sets and relations."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import islpy as isl
import sympy

from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import sets_in
from polyscop.scop.counting.piecewise import Case, piecewise
from polyscop.scop.counting.summation import Summation
from polyscop.support.diagnostics import PolyscopError

OPERATIONS = 20_000_000


def count(points: isl.Set | isl.UnionSet | isl.Map | isl.UnionMap | str) -> sympy.Expr:
    """The number of points of a set, or of pairs of a relation, in symbols named as its parameters."""
    if isinstance(points, str):
        points = _read(points)
    if isinstance(points, isl.BasicMap | isl.Map | isl.UnionMap):
        points = points.wrap()
    if not isinstance(points, isl.BasicSet | isl.Set | isl.UnionSet):
        raise PolyscopError(f"count takes an isl set or relation, not a {type(points).__name__}")
    sets = sets_in(isl.UnionSet("{ }").union(points))
    names = points.get_space().get_var_names(isl.dim_type.param)
    return weighted_count([(each, 1) for each in sorted(sets, key=str)], {name: name for name in names})


def _read(text: str) -> isl.UnionSet | isl.UnionMap:
    for kind in (isl.UnionSet, isl.UnionMap):
        with suppress(isl.Error):
            return kind(text)
    raise PolyscopError(f"not an isl set or relation: {text!r}")


def weighted_count(
    sets: Sequence[tuple[isl.Set, int]], names: Mapping[str, str], context: isl.Set | None = None
) -> sympy.Expr:
    """The sum of each set's size times its weight. `names` gives the symbol for each isl parameter."""
    symbols = [sympy.Symbol(name) for name in names.values()]
    space = isl.Space.create_from_names(isl.DEFAULT_CONTEXT, set=[], params=list(names)).params()

    def flat(points: isl.Set) -> isl.Set:
        """`points` with its parameters turned into its first dimensions."""
        points = points.align_params(space).flatten()
        return points.move_dims(isl.dim_type.set, 0, isl.dim_type.param, 0, len(names)).reset_space(
            isl.Space.set_alloc(isl.DEFAULT_CONTEXT, 0, len(names) + points.dim(isl.dim_type.set))
        )

    def terms() -> Iterator[Case]:
        for points, weight in sets:
            for part in (
                flat(_without_derived(points)).coalesce().compute_divs().make_disjoint().get_basic_sets()
            ):
                lifted = part.lift().flatten()  # Each floor has one value, so this keeps the count.
                yield from ((where, weight * term) for where, term in Summation(lifted, symbols).terms())

    with budget(OPERATIONS, "counting"):
        known = flat(isl.Set.from_params(isl.Set.universe(space) if context is None else context))
        return piecewise(terms(), known, symbols)


def _without_derived(points: isl.Set) -> isl.Set:
    """Drop dimensions that follow from the others, as a tile's number follows from the point in it."""
    points = points.flatten()
    position = 0
    while position < points.dim(isl.dim_type.set):
        to_value = isl.Map.from_domain(points).move_dims(isl.dim_type.out, 0, isl.dim_type.in_, position, 1)
        if to_value.is_single_valued():
            points = points.project_out(isl.dim_type.set, position, 1)
        else:
            position += 1
    return points

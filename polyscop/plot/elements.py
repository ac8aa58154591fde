"""The elements of an array that an iteration, a loop or a tile touches."""

from contextlib import suppress
from functools import reduce

import islpy as isl
from matplotlib.axes import Axes

from polyscop.plot.iterations import scop_of
from polyscop.plot.lattice import Lattice
from polyscop.plot.sample import MAX_POINTS, OPERATIONS, Sample, Values, Vector, listed
from polyscop.plot.style import BLUE, ORANGE, SKY, Canvas, Style, TooLargeToDraw
from polyscop.polyhedra.budget import budget
from polyscop.schedule import Schedule
from polyscop.schedule.nest import Nest, instances_in, paths
from polyscop.scop import Scop
from polyscop.scop.dependences.edges import is_certain
from polyscop.scop.model import Array, Statement
from polyscop.support.diagnostics import PolyscopError

_LOOKS: dict[str, tuple[float, Style]] = {  # Each with its share of a cell.
    "other iterations": (0.15, {"marker": "o", "color": "0.65"}),
    "perhaps read": (0.7, {"marker": "s", "color": BLUE, "markerfacecolor": "none"}),
    "read": (0.7, {"marker": "s", "color": BLUE, "markerfacecolor": SKY}),
    "perhaps written": (0.45, {"marker": "D", "color": "black", "markerfacecolor": "none"}),
    "written": (0.45, {"marker": "D", "color": "black", "markerfacecolor": ORANGE}),
}


def footprint(
    subject: Scop | Schedule,
    array: Array | str,
    values: Values | None = None,
    /,
    *,
    first: int | None = None,
    ax: Canvas = None,
    **named: int | range,
) -> Axes:
    """`footprint(scop, "A", n=8, i=2, j=3)`, or for a tile, `footprint(schedule, "A", n=8, i_tile=4)`."""
    scop, values = scop_of(subject), {**(values or {}), **named}
    array, nest = _array(scop, array), subject.nest if isinstance(subject, Schedule) else ()
    with budget(OPERATIONS, "drawing a footprint"):
        sample = Sample(scop, _within(scop, nest, values), values, size=8, first=first, nest=nest)
        groups = _touched(sample, array)
        caption = sample.caption
    everything = sorted({element for elements in groups.values() for element in elements})
    if not everything:
        raise PolyscopError(f"there is nothing to draw: {array.source_name} is not touched with {caption}")
    rank = len(array.shape)
    labels = [f"subscript {k + 1} of {array.source_name}" for k in range(rank)]
    lattice = Lattice(ax, labels, everything, [set(c) for c in zip(*everything, strict=True)], pitch=0.33)
    for label, (share, style) in _LOOKS.items():
        lattice.markers(groups.get(label, ()), label, share * min(max(lattice.spacing, 6), 22), **style)
    if rank == 2:
        lattice.ax.invert_yaxis()  # As a matrix is printed.
    return lattice.finish(f"elements of {array.source_name}" + f" ({caption})" * bool(caption))


def _array(scop: Scop, wanted: Array | str) -> Array:
    arrays = [array for array in scop.arrays if array.shape]
    name = wanted.name if isinstance(wanted, Array) else wanted
    for array in (array for array in arrays if name in (array.source_name, array.name)):
        if len(array.shape) > 3:
            raise PolyscopError(f"{name} has {len(array.shape)} subscripts, and a picture has room for three")
        return array
    known = ", ".join(array.source_name for array in arrays) or "none"
    raise PolyscopError(f"there is no array {name!r} here; the arrays are {known}")


def _within(scop: Scop, nest: Nest, values: Values) -> list[Statement]:
    """The statements that lie within all the loops that `values` name."""
    around = {s: {scop.describe(loop).name for loop in s.loops} for s in scop.statements}
    for loop in (path[-1] for path in paths(nest)):
        inside = instances_in(loop)
        for statement, names in around.items():
            names |= set() if inside.extract_set(statement.domain.get_space()).is_empty() else {loop.name}
    wanted = values.keys() & set().union(*around.values())
    if found := [statement for statement, names in around.items() if wanted <= names]:
        return found
    raise PolyscopError(f"no statement lies within all of the loops {', '.join(sorted(wanted))}")


def _touched(sample: Sample, array: Array) -> dict[str, list[Vector]]:
    """The elements for each entry of the legend. The rest of the array is left out if it is large."""
    sets: dict[str, list[isl.Set]] = {}
    for statement in sample.statements:
        for access in (access for access in statement.accesses if access.array is array):
            elements = sample.instances[statement.name].apply(access.relation)
            if access.reason and not elements.is_bounded():
                raise PolyscopError(f"the elements are not known: {access.reason.message}")
            label = "perhaps " * (not is_certain(access)) + ("written" if access.is_write else "read")
            sets.setdefault(label, []).append(elements)
    groups = {label: _elements(parts) for label, parts in sets.items()}
    if own := {element for elements in groups.values() for element in elements}:
        accesses = ((s, a) for s in sample.scop.statements for a in s.accesses if a.array is array)
        with suppress(TooLargeToDraw):
            whole = _elements(
                [s.domain.intersect_params(sample.context).apply(a.relation) for s, a in accesses]
            )
            groups["other iterations"] = [element for element in whole if element not in own]
    return groups


def _elements(sets: list[isl.Set]) -> list[Vector]:
    return listed(reduce(isl.Set.union, sets).coalesce(), MAX_POINTS, f"elements (the limit is {MAX_POINTS})")

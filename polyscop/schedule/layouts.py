"""Give a temporary another layout.

    layout("t", "[y, x] -> [x, y]")                        transposed
    layout("t", "[y, x] -> [floor(x / 8), y, x mod 8]")    in panels of 8 columns

The map must keep the elements apart. Each dimension then gets the size that the loops need of it. If the
map has no place for the dimensions that give each iteration or tile a copy, those stay in front.
"""

from dataclasses import replace

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.schedule.isl_text import read_over_parameters
from polyscop.schedule.localizing import OPERATIONS, touched_by
from polyscop.schedule.scalars.cells import redirect, uses_of
from polyscop.schedule.scalars.expansion import temporary_for
from polyscop.scop import Scop
from polyscop.scop.model import Array
from polyscop.support.diagnostics import PolyscopError

WIDEST = 4096  # A dimension with more values gets a size that depends on the parameters.


def with_layout(scop: Scop, array: Array, places: str | None, padding: int) -> Scop:
    """`scop` with the elements of a temporary at `places`, and with `padding` more in each innermost row."""
    name, rank = array.source_name, len(array.shape)
    if not rank:
        raise PolyscopError(f"{name} has only one element")
    with budget(OPERATIONS, "changing a layout"):
        touched = touched_by(uses_of(scop, array)).intersect_params(scop.assumed_context).reset_tuple_id()
        moves = isl.Set.universe(touched.get_space()).identity()
        if places is not None:
            moves = read_over_parameters(scop, places, isl.Map, 'a map such as "[i, j] -> [j, i]"')
            moves = moves.reset_tuple_id(isl.dim_type.in_).reset_tuple_id(isl.dim_type.out)
        if places is not None and 0 < moves.dim(isl.dim_type.in_) == rank - array.copy_dimensions:
            moves = _identity(array.copy_dimensions).flat_product(moves)
        _check(moves, touched, name)
        if (place := temporary_for(array, touched.apply(moves).remove_divs().coalesce())) is None:
            raise PolyscopError(f"in this layout, {name} would have no bounds")
        *outer, last = (_simplified(size, scop) for size in place[0].shape if size is not None)
        shape = (*outer, last.add_constant_val(padding))
        new = replace(array, name=f"{array.name}__moved", shape=shape)
        copies = _fixed_dimensions(moves, array.copy_dimensions)
        new = replace(new, copy_dimensions=copies, refills=new.refills * (places is None))
        moves = moves.set_tuple_name(isl.dim_type.in_, array.name)
        return redirect(scop, array, new, lambda _, access: access.relation.apply_range(moves))


def _fixed_dimensions(moves: isl.Map, most: int) -> int:
    """How many dimensions, from the first up to `most`, stay as they are and have no part in any other."""
    for count in range(min(most, moves.dim(isl.dim_type.out)), 0, -1):
        rest = moves.project_out(isl.dim_type.in_, 0, count).project_out(isl.dim_type.out, 0, count)
        if moves.is_equal(_identity(count).flat_product(rest)):
            return count
    return 0


def _identity(count: int) -> isl.Map:
    listed = ", ".join(f"c{k}" for k in range(count))
    return isl.Map(f"{{ [{listed}] -> [{listed}] }}")


def _simplified(size: isl.PwAff, scop: Scop) -> isl.PwAff:
    largest = size.floor().max_val()
    is_small = largest.is_int() and largest.le(isl.Val(WIDEST))
    return isl.PwAff(f"{{ [({largest})] }}") if is_small else size.gist_params(scop.assumed_context)


def _check(moves: isl.Map, touched: isl.Set, name: str) -> None:
    rank = touched.dim(isl.dim_type.set)
    if moves.dim(isl.dim_type.in_) != rank or not moves.dim(isl.dim_type.out):
        raise PolyscopError(
            f"{name} has {rank} subscripts here, and the layout must map those to one or more"
        )
    used = moves.intersect_domain(touched)
    if not used.is_single_valued() or not touched.is_subset(used.domain()):
        raise PolyscopError(f"the layout must give each element of {name} exactly one place")
    if not used.is_injective():
        raise PolyscopError(f"the layout gives two elements of {name} the same place")
    places = used.range()
    for position in range(places.dim(isl.dim_type.set)):
        if not places.upper_bound_val(isl.dim_type.set, position, isl.Val(-1)).is_empty():
            raise PolyscopError(f"the layout gives an element of {name} a negative subscript")

"""Find the rows of a flat array whose length is a constant, which the model leaves as one subscript.

t[1920 * y + x + 1]      =>      t[y][x + 1]
"""

from collections.abc import Sequence
from functools import reduce

import islpy as isl

from polyscop.polyhedra.helpers import bounds
from polyscop.schedule.scalars.cells import Use

SHORTEST_ROW = 8  # Elements. Fewer, such as the channels of a pixel, do not count as a row.


def in_rows(uses: Sequence[Use], context: isl.Set) -> tuple[list[int], list[isl.Map]]:
    """The sizes of the dimensions to add to the array of `uses`, and the relation of each use afterwards.

    There are none to add unless every subscript stays affine.
    """
    relations = [access.relation for _, access in uses]
    sizes: list[int] = []
    writes = (use for use in uses if use[1].is_write)
    deepest = max(writes, key=lambda use: len(use[0].loops), default=uses[0])[1].relation
    stride = 1
    for larger in _strides(deepest) if deepest.dim(isl.dim_type.out) == 1 else ():
        if larger % stride == 0:
            domains = (statement.domain.intersect_params(context) for statement, _ in uses)
            split = [_split(*pair, larger // stride) for pair in zip(relations, domains, strict=True)]
            if all(relation is not None for relation in split):
                relations, sizes, stride = split, [larger // stride, *sizes], larger
    return sizes, relations


def _strides(relation: isl.Map) -> list[int]:
    """By how much the counters move the subscript, in increasing order."""
    pieces = relation.as_pw_multi_aff().get_at(0).get_pieces() if relation.is_single_valued() else []
    counters = range(relation.dim(isl.dim_type.in_))
    factors = (aff.get_coefficient_val(isl.dim_type.in_, k).abs() for _, aff in pieces for k in counters)
    return sorted({f.to_python() for f in factors if f.is_int() and f.to_python() >= SHORTEST_ROW})


def _by_row(piece: isl.Map, domain: isl.Set, size: int) -> list[isl.Map]:
    """`piece` in parts, if it reaches into the row before or after the one that the outer counters give."""
    if not piece.is_single_valued() or piece.intersect_domain(domain).is_empty():
        return [piece]
    [(_, column), *_] = piece.as_pw_multi_aff().get_at(0).get_pieces()
    for counter in range(column.dim(isl.dim_type.in_)):
        if column.get_coefficient_val(isl.dim_type.in_, counter).is_divisible_by(isl.Val(size)):
            column = column.set_coefficient_val(isl.dim_type.in_, counter, isl.Val(0))
    columns = isl.Map.from_aff(column)
    low, high = (end.div(isl.Val(size)).floor() for end in bounds(domain.apply(columns)))
    if not (low.is_int() and high.is_int() and 0 < high.sub(low).to_python() < 3):
        return [piece]
    starts = range(low.to_python() * size, high.to_python() * size + 1, size)
    rows = (isl.Set(f"{{ [e] : {start} <= e < {start + size} }}") for start in starts)
    return [piece.intersect_domain(columns.intersect_range(row).domain().gist(domain)) for row in rows]


def _split(relation: isl.Map, domain: isl.Set, size: int) -> isl.Map | None:
    """`relation` with its first subscript divided into rows of `size`. None if that takes a division."""
    rest = "".join(f", e{k}" for k in range(1, relation.dim(isl.dim_type.out)))
    rows = isl.Map(f"{{ [e{rest}] -> [row, e - {size} row{rest}] : 0 <= e - {size} row < {size} }}")
    pieces = []
    plain = map(isl.Map.from_basic_map, relation.reset_tuple_id(isl.dim_type.out).get_basic_maps())
    for piece in (part for whole in plain for part in _by_row(whole, domain, size)):
        if not (where := piece.domain().intersect(domain)).is_empty():
            hull = piece.apply_range(rows).intersect_domain(where).affine_hull().remove_divs()
            if not hull.is_single_valued():
                return None
            pieces.append(
                isl.Map.from_basic_map(hull.gist_domain(where.affine_hull())).intersect_domain(piece.domain())
            )
    return reduce(isl.Map.union, pieces) if pieces else None

"""Small conveniences that islpy lacks."""

from collections.abc import Iterable
from functools import reduce

import islpy as isl


def integer(number: int) -> isl.Val:
    """An isl number of any size."""
    return isl.Val(str(number))


def union(relations: Iterable[isl.Map | isl.UnionMap]) -> isl.UnionMap:
    parts = (isl.UnionMap.from_map(part) if isinstance(part, isl.Map) else part for part in relations)
    return reduce(isl.UnionMap.union, parts, isl.UnionMap("{ }"))


def maps_in(relation: isl.UnionMap) -> list[isl.Map]:
    """One map for each pair of spaces, in no particular order."""
    maps: list[isl.Map] = []
    relation.foreach_map(maps.append)
    return maps


def bounds(points: isl.Set, position: int = 0) -> tuple[isl.Val, isl.Val]:
    """The least and the greatest value of one coordinate, over all parameters. The set must not be empty.

    isl's own answer for a union is wrong if its first piece is empty in a way that does not show.
    """
    pieces = [isl.Set.from_basic_set(piece) for piece in points.get_basic_sets() if not piece.is_empty()]
    low = reduce(isl.Val.min, (piece.dim_min_val(position) for piece in pieces))
    return low, reduce(isl.Val.max, (piece.dim_max_val(position) for piece in pieces))


def tidy(relation: isl.UnionMap) -> isl.UnionMap:
    """Coalesce the maps without floors. How isl spells coalesced floors varies from run to run."""
    return union(
        part if any(piece.dim(isl.dim_type.div) for piece in part.get_basic_maps()) else part.coalesce()
        for part in maps_in(relation)
    )

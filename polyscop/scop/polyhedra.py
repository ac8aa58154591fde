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

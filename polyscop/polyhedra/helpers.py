"""Small conveniences that islpy lacks."""

import re
from collections.abc import Iterable, Sequence
from functools import reduce

import islpy as isl

_HUGE_NUMBER = re.compile(r"\d{9}")


def integer(number: int) -> isl.Val:
    """An isl number of any size."""
    return isl.Val(number if abs(number) < 1 << 62 else str(number))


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


def loosened(points: isl.Set) -> isl.Set:
    """A superset of `points`, without numbers like the bounds of an `int`. Those make isl much slower."""
    result = isl.Set.empty(points.get_space())
    for piece in points.remove_unknown_divs().get_basic_sets():
        small = (each for each in piece.get_constraints() if not _HUGE_NUMBER.search(str(each)))
        parts = map(isl.BasicSet.from_constraint, small)
        result = result.union(reduce(isl.BasicSet.intersect, parts, isl.BasicSet.universe(piece.get_space())))
    return result.coalesce()


def context_for(subject: object, context: isl.Set) -> isl.Set:
    """`context`, which is loosened if the isl object `subject` has no huge numbers for it to decide."""
    return context if _HUGE_NUMBER.search(str(subject)) else loosened(context)


def tidy_map(part: isl.Map) -> isl.Map:
    """Coalesce a map without floors.

    isl would respell floors in a way that varies from run to run, also in other maps that share the pieces.
    """
    return part if any(piece.dim(isl.dim_type.div) for piece in part.get_basic_maps()) else part.coalesce()


def tidy(relation: isl.UnionMap) -> isl.UnionMap:
    return union(map(tidy_map, maps_in(relation)))


def sets_in(points: isl.UnionSet) -> list[isl.Set]:
    """One set for each space, in no particular order."""
    sets: list[isl.Set] = []
    points.foreach_set(sets.append)
    return sets


def by_statement(relation: isl.UnionMap) -> dict[str, isl.Map]:
    """The maps of a relation that has one for each statement, such as a schedule."""
    return {part.get_tuple_name(isl.dim_type.in_): part for part in maps_in(relation)}


def of_one_length(times: isl.UnionMap) -> isl.UnionMap:
    """A map to plain vectors of times, of which the shorter ones are padded with zeros."""
    maps = [part.flatten_range().reset_tuple_id(isl.dim_type.out) for part in maps_in(times)]
    length = max((part.dim(isl.dim_type.out) for part in maps), default=0)

    def padded(part: isl.Map) -> isl.Map:
        for position in range(part.dim(isl.dim_type.out), length):
            part = part.add_dims(isl.dim_type.out, 1).fix_val(isl.dim_type.out, position, 0)
        return part

    return union(map(padded, maps))


def operands_of(expression: isl.AstExpr) -> list[isl.AstExpr]:
    return [expression.op_get_arg(index) for index in range(expression.op_get_n_arg())]


def function_text(function: isl.PwAff, names: Sequence[str] = ()) -> str:
    """A function of parameters and counters as a C expression. The counters are `names`, or else i0, i1..."""
    depth = function.dim(isl.dim_type.in_)
    for position in range(depth):
        name = names[position] if names else f"i{position}"
        function = function.set_dim_id(
            isl.dim_type.in_, position, isl.Id.read_from_str(function.get_ctx(), name)
        )
    function = function.move_dims(
        isl.dim_type.param, 0, isl.dim_type.in_, 0, depth
    ).project_domain_on_params()
    return str(isl.AstBuild.from_context(function.domain()).expr_from_pw_aff(function).to_C_str())

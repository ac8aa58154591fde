"""The loops that a schedule describes, arranged so that a statement has one loop for each of its dimensions.

    { S[i] -> [i, 0, 0]; T[i, j] -> [i, j, 1] }    =>    for i: S; for j: T          if j >= 0

A coordinate that is a number for each statement becomes a sequence, and any other a loop. Above, that would
put S in the loop over j, for which it has no dimension. So such a statement moves before or after the loop,
if that is the same order.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import islpy as isl

from polyscop.polyhedra.helpers import sets_in, union
from polyscop.support.diagnostics import InputError

_IN, _OUT, _SET = isl.dim_type.in_, isl.dim_type.out, isl.dim_type.set


@dataclass(frozen=True, slots=True, eq=False)
class Timed:
    """A statement's instances, with the coordinates of the time at which each runs."""

    domain: isl.Set
    times: tuple[isl.Aff, ...]

    @property
    def name(self) -> str:
        return str(self.domain.get_tuple_name())

    def up_to(self, end: int) -> isl.Map:
        """The map from the instances to the first `end` coordinates of their times."""
        return vector(self.domain, self.times[:end])


@dataclass(frozen=True, slots=True, eq=False)
class Band:
    """One loop. `times` has the function, for each statement in it, that grows as the loop runs."""

    times: dict[Timed, isl.Aff]
    body: Tree


Tree = tuple[Band | Timed, ...]


def vector(domain: isl.Set, functions: Sequence[isl.Aff]) -> isl.Map:
    """The map from the points of `domain` to the values that `functions` have there."""
    return reduce(isl.Map.flat_range_product, map(isl.Map.from_aff, functions), isl.Map.from_domain(domain))


def timed(domain: isl.Set, times: isl.Map) -> Timed:
    """The one formula by which `times` orders the instances in `domain`."""
    own = times.intersect_domain(domain)
    if not (missing := domain.subtract(own.domain())).is_empty():
        raise InputError(f"schedule gives no time to {_sample(missing)}")
    if not own.is_single_valued():
        raise InputError(f"schedule gives an instance of {domain.get_tuple_name()} more than one time")
    formulas: list[isl.MultiAff] = []
    pieces = (times if times.is_single_valued() else own).as_pw_multi_aff()
    pieces.foreach_piece(lambda _, formula: formulas.append(formula))
    for formula in formulas:
        found = Timed(domain, tuple(formula.get_at(k).floor() for k in range(formula.dim(_OUT))))
        if found.up_to(len(found.times)).is_equal(own):
            return found
    raise InputError(
        f"schedule has several formulas for {domain.get_tuple_name()}\n"
        "  hint: make each a statement of its own"
    )


def loop_tree(statements: Sequence[Timed]) -> Tree:
    """The loops and sequences of a schedule. All `statements` have times of one length."""
    length = len(statements[0].times)
    _refuse_ties(union(statement.up_to(length) for statement in statements))
    tree = _tree(statements, 0, ())
    if crowded := _crowded(tree):
        tree = _tree(statements, 0, crowded)
    if crowded := _crowded(tree):
        raise InputError(
            f"schedule puts {crowded[0].name} in more loops than it has dimensions\n"
            "  hint: give it one for each loop, as in S[i, j] : j = 0; or tile later, with a Schedule"
        )
    return _completed(tree, ())


def _refuse_ties(times: isl.UnionMap) -> None:
    if not times.is_injective():
        ties = times.apply_range(times.reverse()).subtract(times.domain().identity())
        raise InputError(
            f"schedule gives one time to both {_sample(min(sets_in(ties.wrap()), key=_rank))}\n"
            "  hint: add a coordinate that tells them apart, as in { S[i] -> [i, 0]; T[i] -> [i, 1] }"
        )


def _rank(points: isl.Set) -> tuple[bool, str]:
    return points.is_empty(), str(points)


def _sample(points: isl.Set) -> str:
    """One instance, or one pair of them, for a message: `S[0] and T[0], with n = 1`."""
    parameters, _, point = str(points.sample_point()).removesuffix(" }").partition("{ ")
    point = point[1:-1].replace(" -> ", " and ") if points.is_wrapping() else point
    return point + f", with {parameters.strip('[] ->')}" * bool(parameters)


def _tree(group: Sequence[Timed], position: int, crowded: Collection[Timed]) -> Tree:
    if position == len(group[0].times):
        return tuple(group)
    times = {statement: statement.times[position] for statement in group}
    if all(time.is_cst() for time in times.values()):
        places = {statement: time.get_constant_val().to_python() for statement, time in times.items()}
        parts = [[s for s in group if places[s] == place] for place in sorted(set(places.values()))]
        return tuple(node for part in parts for node in _tree(part, position + 1, crowded))
    fixed = [s for s in group if s in crowded and _is_fixed(s, position)]
    if len(fixed) == len(group) == 1:
        return _tree(group, position + 1, crowded)
    for apart in [fixed] * (1 < len(fixed) < len(group)) + [[statement] for statement in fixed]:
        rest = [statement for statement in group if statement not in apart]
        for first, second in ((apart, rest), (rest, apart)):
            if _precedes(first, second, position):
                return _tree(first, position, crowded) + _tree(second, position, crowded)
    return (Band(times, _tree(group, position + 1, crowded)),)


def _is_fixed(statement: Timed, position: int) -> bool:
    """Whether the coordinates of its time before `position` decide the one at `position`."""
    return _decide(statement.domain, statement.times[:position], statement.times[position])


def _decide(domain: isl.Set, functions: Sequence[isl.Aff], other: isl.Aff) -> bool:
    return bool(vector(domain, functions).reverse().apply_range(isl.Map.from_aff(other)).is_single_valued())


def _precedes(first: Sequence[Timed], second: Sequence[Timed], position: int) -> bool:
    """Whether all of `first` runs before all of `second`, among times that agree before `position`."""
    length = len(first[0].times)
    early, late = (reduce(isl.Set.union, (s.up_to(length).range() for s in part)) for part in (first, second))
    overtaken = early.lex_gt_set(late)
    for outer in range(position):
        overtaken = overtaken.equate(_IN, outer, _OUT, outer)
    return bool(overtaken.is_empty())


def bands(tree: Tree, around: tuple[Band, ...] = ()) -> Iterator[tuple[Band, ...]]:
    """Each loop after those around it, outer loops first."""
    for node in tree:
        if isinstance(node, Band):
            yield (*around, node)
            yield from bands(node.body, (*around, node))


def _crowded(tree: Tree) -> list[Timed]:
    """The statements that have more loops than dimensions."""
    depths = Counter(statement for path in bands(tree) for statement in path[-1].times)
    return [statement for statement, depth in depths.items() if depth > statement.domain.dim(_SET)]


def _completed(tree: Tree, around: tuple[Band, ...]) -> Tree:
    """`tree` with a loop of one iteration for each dimension that the schedule does not need."""
    return tuple(
        Band(node.times, _completed(node.body, (*around, node)))
        if isinstance(node, Band)
        else _in_missing_loops(node, [band.times[node] for band in around])
        for node in tree
    )


def _in_missing_loops(statement: Timed, times: list[isl.Aff]) -> Band | Timed:
    space = statement.domain.get_space()
    dimensions = [dimension(statement.domain, k) for k in range(space.dim(_SET))]
    if len(times) == len(dimensions):
        return statement
    time = next(each for each in dimensions if not _decide(isl.Set.universe(space), times, each))
    return Band({statement: time}, (_in_missing_loops(statement, [*times, time]),))


def dimension(domain: isl.Set, position: int) -> isl.Aff:
    """The function that gives one coordinate of the points in `domain`."""
    return isl.Aff.var_on_domain(isl.LocalSpace.from_space(domain.get_space()), _SET, position)


def schedule_tree(tree: Tree) -> isl.Schedule:
    """`tree` in isl's form, with a band for each loop."""

    def subtree(node: Band | Timed) -> isl.Schedule:
        if isinstance(node, Timed):
            return isl.Schedule.from_domain(isl.UnionSet.from_set(node.domain))
        time = reduce(isl.UnionPwAff.union_add, map(isl.UnionPwAff.from_aff, node.times.values()))
        return schedule_tree(node.body).insert_partial_schedule(isl.MultiUnionPwAff.from_union_pw_aff(time))

    return reduce(isl.Schedule.sequence, map(subtree, tree))

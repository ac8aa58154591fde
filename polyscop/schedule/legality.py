"""Whether a schedule tree runs every instance once and keeps every dependence.

The dependences go down the tree from its root. Each band member or sequence settles the pairs that it
puts in order, must reverse none, and hands on those that it leaves tied. None may reach a leaf.
A strip that is jammed or vectorized runs its iterations together, so it hands on its own pairs as well.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import maps_in, union
from polyscop.schedule.marks import Directive, Jam, Parallel, Vectorize, directive_at
from polyscop.schedule.witness import IllegalSchedule, find_witness, given, instance, small_point, where
from polyscop.scop import Scop
from polyscop.scop.model import Statement

CHECK_OPERATIONS = 20_000_000
Kind = isl.schedule_node_type


@dataclass(frozen=True, slots=True)
class _Demand:
    """Pairs that the rest of the tree must keep in order."""

    pairs: isl.UnionMap
    if_reversed: str = "it would now run first"
    if_tied: str | None = "nothing would keep them in order"  # None if a tie is fine.


def check(scop: Scop, tree: isl.Schedule, *, reassociate: bool = False, directives: bool = False) -> None:
    """Raise `IllegalSchedule` unless `tree` is a legal order for the instances of `scop`.

    With `reassociate`, the updates of a reduction may come in any order. With `directives`, marks must be
    legal too; otherwise it is left to the code generator to pass over those that are not.
    """
    dependences = scop.dependences()
    flows, pairs, free = dependences.flows, dependences.all, union(())
    if reassociate:
        (flows, free), pairs = dependences.reassociated, dependences.without_reductions
    with budget(CHECK_OPERATIONS, "checking a schedule"):
        _check_instances(scop, tree)
        context = scop.assumed_context
        for broken, consequence in _broken_pairs(tree, pairs, free, directives):
            if not broken.is_empty() and not (broken := broken.intersect_params(context)).is_empty():
                if broken.intersect(pairs).is_empty():  # Updates of a reduction, which race in either order.
                    flows, broken = dependences.loose_flows, broken.union(broken.reverse())
                witness = find_witness(scop, flows, broken)
                message = f"{witness}; {consequence}{given(scop, witness.parameters)}"
                raise IllegalSchedule(message, witness, tree)


def keeps_dependences(scop: Scop, tree: isl.Schedule) -> bool:
    """Whether a tree that is known to run each instance once is legal, marks included."""
    pairs, context = scop.dependences().all, scop.assumed_context
    with budget(CHECK_OPERATIONS, "checking a schedule"):
        found = _broken_pairs(tree, pairs, union(()), directives=True)
        return all(broken.is_empty() or broken.intersect_params(context).is_empty() for broken, _ in found)


def instances(scop: Scop) -> isl.UnionSet:
    found = isl.UnionSet("{ }")
    for statement in scop.statements:
        found = found.union(statement.domain)
    return found


def _broken_pairs(
    tree: isl.Schedule, pairs: isl.UnionMap, free: isl.UnionMap, directives: bool
) -> Iterator[tuple[isl.UnionMap, str]]:
    """Relations that must be empty, each with what would happen otherwise."""
    no_marks: tuple[Directive, ...] = ()
    pending = [(tree.get_root(), [_Demand(pairs)], free, no_marks)]
    while pending:
        node, demands, free, marks = pending.pop()
        kind, children = node.get_type(), [node.child(k) for k in range(node.n_children())]
        if kind == Kind.leaf:
            yield from ((demand.pairs, demand.if_tied) for demand in demands if demand.if_tied)
        elif kind == Kind.filter:
            inside = node.filter_get_filter()
            demands = [replace(demand, pairs=_within(demand.pairs, inside)) for demand in demands]
            free = _within(free, inside)
        elif kind == Kind.mark and directives and (directive := directive_at(node)):
            marks = (*marks, directive)
        elif kind == Kind.band:
            for member in _members(node):
                for demand in demands:
                    yield demand.pairs.lex_gt_at_multi_union_pw_aff(member), demand.if_reversed
                if Parallel() in marks:
                    shared = demands[0].pairs.union(free)
                    apart = shared.subtract(shared.eq_at_multi_union_pw_aff(member))
                    yield apart, "in parallel, either might run first"
                strips = [
                    _strip(demands[0].pairs, free, member, m) for m in marks if isinstance(m, Jam | Vectorize)
                ]
                demands = [
                    replace(d, pairs=d.pairs.eq_at_multi_union_pw_aff(member)) for d in demands
                ] + strips
                free, marks = free.eq_at_multi_union_pw_aff(member), no_marks
        elif kind in (Kind.sequence, Kind.set):
            yield from _out_of_sequence(children, demands, ordered=kind == Kind.sequence)
        if not (free.is_empty() and all(demand.pairs.is_empty() for demand in demands)):
            pending += [(child, demands, free, marks) for child in reversed(children)]


def _within(pairs: isl.UnionMap, inside: isl.UnionSet) -> isl.UnionMap:
    return pairs.intersect_domain(inside).intersect_range(inside)


def _members(band: isl.ScheduleNode) -> list[isl.MultiUnionPwAff]:
    members = band.band_get_partial_schedule()
    return [isl.MultiUnionPwAff.from_union_pw_aff(members.get_at(k)) for k in range(band.band_n_member())]


def _strip(
    pairs: isl.UnionMap, free: isl.UnionMap, member: isl.MultiUnionPwAff, mark: Jam | Vectorize
) -> _Demand:
    """The pairs that may share a strip, wherever the strips begin."""
    times = isl.UnionMap.from_multi_union_pw_aff(member)
    near = times.apply_range(isl.UnionMap(f"{{ [a] -> [b] : a < b < a + {mark.width} }}")).apply_range(
        times.reverse()
    )
    if isinstance(mark, Jam):
        return _Demand(pairs.intersect(near), if_tied=None)
    shared = union((pairs, free, free.reverse()))
    return _Demand(shared.intersect(near), if_tied="they would run at once, as lanes of one vector")


def _out_of_sequence(
    children: list[isl.ScheduleNode], demands: list[_Demand], ordered: bool
) -> Iterator[tuple[isl.UnionMap, str]]:
    before = isl.UnionSet("{ }")
    for child in children:
        inside = child.filter_get_filter()
        for demand in demands:
            yield demand.pairs.intersect_domain(inside).intersect_range(before), demand.if_reversed
            if not ordered:
                yield demand.pairs.intersect_domain(before).intersect_range(inside), "either might run first"
        before = before.union(inside)


def _check_instances(scop: Scop, tree: isl.Schedule) -> None:
    """Each instance must reach exactly one leaf, at a time that no other instance of its statement has."""
    wanted = instances(scop)
    covered = isl.UnionSet("{ }")
    pending = [tree.get_root()]
    while pending:
        node = pending.pop()
        kind = node.get_type()
        if kind in (Kind.context, Kind.guard, Kind.extension, Kind.expansion):
            raise IllegalSchedule(f"a schedule tree cannot have {kind.name} nodes")
        pending += [node.child(k) for k in range(node.n_children())]
        if kind == Kind.leaf:
            times = node.get_prefix_schedule_union_map().intersect_domain(node.get_domain().intersect(wanted))
            refuse_instances(scop, times.domain().intersect(covered), "would run twice")
            covered = covered.union(times.domain())
            for one_statement in sorted(maps_in(times), key=str):
                refuse_merges(scop, isl.UnionMap.from_map(one_statement))
    refuse_instances(scop, wanted.subtract(covered), "would never run")


def _describe(scop: Scop, statement: Statement, iteration: list[int], parameters: dict[str, int]) -> str:
    return (
        f"{instance(scop, statement, iteration, parameters)} of {statement.name} {where(statement.location)}"
    )


def refuse_instances(scop: Scop, wrong: isl.UnionSet, fault: str) -> None:
    if wrong.is_empty():
        return
    for statement in scop.statements:
        points = wrong.extract_set(statement.domain.get_space()).intersect_params(scop.assumed_context)
        if not points.is_empty():
            parameters, iteration = small_point(points)
            culprit = _describe(scop, statement, iteration, parameters)
            raise IllegalSchedule(f"{culprit} {fault}{given(scop, parameters)}")


def refuse_merges(scop: Scop, times: isl.UnionMap) -> None:
    """Refuse a map from instances to times that gives two instances the same."""
    if times.is_injective():
        return
    together = times.apply_range(times.reverse()).subtract(times.domain().identity())
    statements = {statement.name: statement for statement in scop.statements}
    for pairs in sorted(maps_in(together.intersect_params(scop.assumed_context)), key=str):
        if not pairs.is_empty():
            one, other = (
                statements[pairs.get_tuple_name(side)] for side in (isl.dim_type.in_, isl.dim_type.out)
            )
            parameters, values = small_point(pairs.wrap())
            first = _describe(scop, one, values[: len(one.loops)], parameters)
            second = _describe(scop, other, values[len(one.loops) :], parameters)
            raise IllegalSchedule(f"{first} and {second} would run at the same time{given(scop, parameters)}")

"""Whether a schedule tree runs every instance once and keeps every dependence.

The dependences go down the tree from its root. Each band member or sequence settles the pairs that it
puts in order, must reverse none, and hands on those that it leaves tied. None may reach a leaf.

This is also the one place that says when a directive is legal:

- A loop that is jammed or vectorized runs a strip of iterations together, inside all the loops below. So it
  does not settle the pairs that are near enough to share a strip, and nothing below may reverse those. If
  they reach a leaf, jammed copies still run in order, but lanes do not.
- A loop over tiles whose size is given at run time settles no pair, since any two may share a tile.
- A parallel loop must tie all pairs that reach it, also those that a strip around it has handed on.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import maps_in, union
from polyscop.schedule.marks import Directive, Jam, Pack, Parallel, Tiles, Vectorize, directive_at, mark_name
from polyscop.schedule.witness import IllegalSchedule, find_witness, given, instance, small_point, where
from polyscop.scop import Scop
from polyscop.scop.model import Statement

CHECK_OPERATIONS = 20_000_000
Kind = isl.schedule_node_type
_REVERSED = "it would now run first"
_Marks = tuple[Directive, ...]
_Broken = Iterator[tuple[isl.UnionMap, str]]  # Pairs that must not exist, with what would happen to them.


@dataclass(frozen=True, slots=True)
class _Demand:
    """Pairs of instances that the loops above have not yet put in order."""

    pairs: isl.UnionMap
    is_ordered: bool = True  # False for the updates of a reduction that may swap, but must not race.
    if_tied: str | None = "nothing would keep them in order"  # None if a tie is fine.
    is_across_strip: bool = False  # Whether they are in different iterations of some strip.


def check(scop: Scop, tree: isl.Schedule, *, reassociate: bool = False, directives: bool = False) -> None:
    """Raise `IllegalSchedule` unless `tree` is a legal order for the instances of `scop`.

    With `reassociate`, the updates of a reduction may come in any order. With `directives`, marks must be
    legal too; otherwise `without_illegal_marks` has to see the tree before code is generated from it.
    """
    dependences, demands = scop.dependences(), _demands(scop, reassociate)
    flows = dependences.reassociated[0] if reassociate else dependences.flows
    with budget(CHECK_OPERATIONS, "checking a schedule"):
        _check_instances(scop, tree)
        found = _broken_pairs(tree.get_root(), demands, (), directives)
        for broken, consequence in _possible(found, scop.assumed_context):
            if broken.intersect(demands[0].pairs).is_empty():  # Updates that race, in either order.
                flows, broken = dependences.loose_flows, broken.union(broken.reverse())
            witness = find_witness(scop, flows, broken)
            message = f"{witness}; {consequence}{given(scop, witness.parameters)}"
            raise IllegalSchedule(message, witness, tree)


def keeps_dependences(scop: Scop, tree: isl.Schedule) -> bool:
    """Whether a tree that is known to run each instance once is legal, marks included."""
    return keeps_order(scop, tree, scop.dependences().all)


def keeps_order(scop: Scop, tree: isl.Schedule, pairs: isl.UnionMap) -> bool:
    """Whether `tree`, marks included, runs the first instance of each of the `pairs` before the second."""
    with budget(CHECK_OPERATIONS, "checking a schedule"):
        found = _broken_pairs(tree.get_root(), [_Demand(pairs)], (), directives=True)
        return not any(_possible(found, scop.assumed_context))


def without_illegal_marks(
    scop: Scop, tree: isl.Schedule, reassociate: bool
) -> tuple[isl.Schedule, list[str]]:
    """A legal `tree` less the directives that could change a result, and a remark on each of those.

    Outer directives are judged first. An inner one that is left out never makes an outer one illegal.
    """
    context, refusals = scop.assumed_context, []

    def visit(node: isl.ScheduleNode, demands: list[_Demand], marks: _Marks) -> isl.ScheduleNode:
        if (directive := directive_at(node)) and not isinstance(directive, Pack):
            return visit(node.delete(), demands, (*marks, directive))
        granted: _Marks = ()
        if _members(node):
            for mark in marks:
                if not any(_possible(_broken_pairs(node, demands, (*granted, mark), False), context)):
                    granted += (mark,)
                elif isinstance(mark, Parallel):
                    refusals.append("`parallel` was left out: the loop carries a dependence")
                else:
                    refusals.append(f"`{mark_name(mark)}` was left out: it would reverse a dependence")
            marks = ()
        _, below = _through(node, demands, granted)
        for position in range(node.n_children()):
            node = visit(node.child(position), below, marks).parent()
        for mark in reversed(granted):
            node = node.insert_mark(isl.Id(mark_name(mark)))
        return node

    at_root = _demands(scop, reassociate)
    with budget(CHECK_OPERATIONS, "checking a schedule"):
        return visit(tree.get_root(), at_root, ()).get_schedule(), refusals


def near_pairs(pairs: isl.UnionMap, time: isl.MultiUnionPwAff, width: int) -> isl.UnionMap:
    """The pairs whose times are less than `width` apart. They may share a strip, wherever strips begin."""
    times = isl.UnionMap.from_multi_union_pw_aff(time)
    near = isl.UnionMap(f"{{ [a] -> [b] : {-width} < b - a < {width} }}")
    return pairs.intersect(times.apply_range(near).apply_range(times.reverse()))


def instances(scop: Scop) -> isl.UnionSet:
    found = isl.UnionSet("{ }")
    for statement in scop.statements:
        found = found.union(statement.domain)
    return found


def _demands(scop: Scop, reassociate: bool) -> list[_Demand]:
    dependences = scop.dependences()
    if not reassociate:
        return [_Demand(dependences.all)]
    return [_Demand(dependences.without_reductions), _Demand(dependences.reassociated[1], False, None)]


def _possible(found: _Broken, context: isl.Set) -> _Broken:
    """The broken pairs that exist for some values of the parameters in `context`."""
    for broken, consequence in found:
        if not broken.is_empty() and not (broken := broken.intersect_params(context)).is_empty():
            yield broken, consequence


def _broken_pairs(root: isl.ScheduleNode, demands: list[_Demand], marks: _Marks, directives: bool) -> _Broken:
    """What the subtree at `root` breaks. `marks` are for its first loop; its own count with `directives`."""
    pending = [(root, demands, marks)]
    while pending:
        node, demands, marks = pending.pop()
        broken, demands = _through(node, demands, marks)
        yield from broken
        if _members(node):
            marks = ()
        elif directives and (directive := directive_at(node)):
            marks = (*marks, directive)
        if demands:
            pending += [(node.child(k), demands, marks) for k in reversed(range(node.n_children()))]


def _through(
    node: isl.ScheduleNode, demands: list[_Demand], marks: _Marks
) -> tuple[list[tuple[isl.UnionMap, str]], list[_Demand]]:
    """The pairs that `node` itself breaks, and the demands that it leaves to its children."""
    kind, broken = node.get_type(), []
    if kind == Kind.leaf:
        broken += [(demand.pairs, demand.if_tied) for demand in demands if demand.if_tied]
    elif kind == Kind.filter:
        inside = node.filter_get_filter()
        demands = [
            replace(d, pairs=d.pairs.intersect_domain(inside).intersect_range(inside)) for d in demands
        ]
    elif kind in (Kind.sequence, Kind.set):
        broken += _out_of_sequence(node, [demand.pairs for demand in demands if demand.is_ordered])
    for member in _members(node):
        ordered = (demand.pairs for demand in demands if demand.is_ordered)
        broken += [(pairs.lex_gt_at_multi_union_pw_aff(member), _REVERSED) for pairs in ordered]
        tied = [replace(d, pairs=d.pairs.eq_at_multi_union_pw_aff(member)) for d in demands]
        if Parallel() in marks:
            apart = union(d.pairs.subtract(same.pairs) for d, same in zip(demands, tied, strict=True))
            broken.append((apart, "in parallel, either might run first"))
        strips = [mark for mark in marks if isinstance(mark, Jam | Vectorize)]
        tied = demands if any(isinstance(mark, Tiles) for mark in marks) else tied
        demands, marks = tied + [_in_strip(d, member, mark) for mark in strips for d in demands], ()
    return broken, [demand for demand in demands if not demand.pairs.is_empty()]


def _members(node: isl.ScheduleNode) -> list[isl.MultiUnionPwAff]:
    """The time of each loop in a band; none for any other node."""
    if node.get_type() != Kind.band:
        return []
    members = node.band_get_partial_schedule()
    return [isl.MultiUnionPwAff.from_union_pw_aff(members.get_at(k)) for k in range(node.band_n_member())]


def _in_strip(demand: _Demand, member: isl.MultiUnionPwAff, mark: Jam | Vectorize) -> _Demand:
    """The demand for those pairs that may be in different iterations of one strip of the loop `member`.

    If they also differ in a jammed loop, they are in different copies of the statement and not in one vector.
    """
    apart = demand.pairs.lex_lt_at_multi_union_pw_aff(member)
    if not demand.is_ordered:
        apart = apart.union(demand.pairs.lex_gt_at_multi_union_pw_aff(member))
    are_lanes = isinstance(mark, Vectorize) and not demand.is_across_strip
    if_tied = "they would run at once, as lanes of one vector" if are_lanes else None
    near = apart if apart.is_empty() else near_pairs(apart, member, mark.width)
    return _Demand(near, demand.is_ordered, if_tied, is_across_strip=True)


def _out_of_sequence(node: isl.ScheduleNode, ordered: list[isl.UnionMap]) -> _Broken:
    before = isl.UnionSet("{ }")
    for position in range(node.n_children()):
        inside = node.child(position).filter_get_filter()
        for pairs in ordered:
            yield pairs.intersect_domain(inside).intersect_range(before), _REVERSED
            if node.get_type() == Kind.set:
                yield pairs.intersect_domain(before).intersect_range(inside), "either might run first"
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

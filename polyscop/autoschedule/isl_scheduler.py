"""isl's own scheduler, a variant of Pluto's: it keeps dependences short and outer loops parallel.

Its result can be taken as it is, as an `order` step. The search can also take it as one more plan, if each
loop steps along one axis of each statement, which is all that the cost model understands.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby

import islpy as isl

from polyscop.autoschedule.group import Group, Row
from polyscop.autoschedule.linear import LinearForm
from polyscop.autoschedule.plan import LoopPlan, Plan, StatementPlan, in_sequence
from polyscop.polyhedra.budget import budget
from polyscop.schedule.legality import instances
from polyscop.schedule.placement import Placement, constant_time
from polyscop.scop import Scop
from polyscop.scop.model import Statement
from polyscop.support.diagnostics import BudgetExceeded

OPERATIONS = 20_000_000
FALLBACK_OPERATIONS = 100_000  # Most nests that the search leaves alone are best as they are.
_LARGEST_COEFFICIENT = 20  # Without a bound, isl's integer programs can take very long.


def isl_placements(scop: Scop, dependences: isl.UnionMap, operations: int = OPERATIONS) -> list[Placement]:
    """The order that isl finds for these dependences, with one placement for each statement that runs."""
    context = isl.DEFAULT_CONTEXT
    with budget(operations, "running isl's scheduler"):
        problem = isl.ScheduleConstraints.on_domain(instances(scop))
        problem = problem.set_validity(dependences).set_proximity(dependences).set_coincidence(dependences)
        before = context.get_schedule_max_coefficient()
        context.set_schedule_max_coefficient(_LARGEST_COEFFICIENT)
        try:
            tree = problem.compute_schedule()
        finally:
            context.set_schedule_max_coefficient(before)
        running = [statement for statement in scop.statements if not statement.domain.is_empty()]
        return list(_placements(tree.get_root(), dict.fromkeys(running, ())))


def _placements(node: isl.ScheduleNode, times: dict[Statement, tuple[isl.Aff, ...]]) -> Iterator[Placement]:
    """`times` has the statements that reach `node`, with their coordinates so far."""
    kind = node.get_type()
    if kind == isl.schedule_node_type.leaf:
        yield from (Placement(statement, own) for statement, own in times.items())
    elif kind == isl.schedule_node_type.filter:
        inside = node.filter_get_filter()
        times = {s: own for s, own in times.items() if not inside.intersect(s.domain).is_empty()}
    elif kind == isl.schedule_node_type.band:
        band = node.band_get_partial_schedule()
        members = [band.get_at(k) for k in range(node.band_n_member())]
        times = {s: (*own, *(_formula(member, s) for member in members)) for s, own in times.items()}
    for position in range(node.n_children()):
        placed = {s: (*own, constant_time(s, position)) for s, own in times.items()}
        yield from _placements(node.child(position), placed if node.n_children() > 1 else times)


def _formula(member: isl.UnionPwAff, statement: Statement) -> isl.Aff:
    own = member.intersect_domain(isl.Set.universe(statement.domain.get_space()))
    return own.get_pw_aff_list().get_at(0).get_pieces()[0][1].floor()


def isl_plan(scop: Scop, group: Group, dependences: isl.UnionMap) -> Plan | None:
    """isl's order as a plan; None if it takes long to find, or if the cost model could not judge it."""
    with suppress(BudgetExceeded, isl.Error):
        placements = isl_placements(scop, dependences, FALLBACK_OPERATIONS)
        if len(placements) == len(group.works):
            return _plan(group, {placement.statement: placement for placement in placements}, 0)
    return None


def _plan(group: Group, placements: dict[Statement, Placement], position: int) -> Plan | None:
    if all(position >= len(placements[work.statement].times) for work in group.works):
        return None if group.depth else in_sequence([StatementPlan(work) for work in group.works])
    times = {work: placements[work.statement].time(position) for work in group.works}
    if all(time.is_cst() for time in times.values()):
        places = {work: time.get_constant_val().to_python() for work, time in times.items()}
        runs = groupby(sorted(group.works, key=places.__getitem__), key=places.__getitem__)
        parts = [_plan(group.only(list(works)), placements, position + 1) for _, works in runs]
        return None if None in parts else in_sequence([part for part in parts if part])
    row = Row({}, {})
    for work, time in times.items():
        if (value := LinearForm.of(time.align_params(work.domain.get_space()))) is None:
            return None
        row.values[work] = value = value.substituted(work.counters)
        moving = [axis for axis in value.used if axis in group.free_axes(work)]
        if len(moving) > 1 or any(abs(value.terms[axis]) > 1 for axis in moving):
            return None
        row.axes.update((work, axis) for axis in moving)
    body = _plan(group.inside(row), placements, position + 1)
    return body and LoopPlan(row, body, group.is_parallel(row))

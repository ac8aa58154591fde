"""Schedule a model from `Scop.from_isl`, whose loops need not run through its dimensions one by one.

    S[i, j] -> [j, -i]      =>      S[a, b] -> [a, b]      with a = j and b = -i

The search takes dimension k for loop k, counting up. So it works on a twin of the model in those terms, and
the steps that it finds there are taken again on the model itself.
"""

from dataclasses import replace
from functools import reduce

import islpy as isl

from polyscop.autoschedule.choice import choose_schedule
from polyscop.native import Target
from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import union
from polyscop.schedule.legality import CHECK_OPERATIONS
from polyscop.schedule.placement import Placement, placement_text, read_placement
from polyscop.schedule.schedule import Schedule
from polyscop.scop import Scop
from polyscop.scop.model import Statement
from polyscop.scop.stated.loops import StatedLoop
from polyscop.scop.stated.order import dimension


def choose_for_stated(scop: Scop, target: Target, threads: int) -> Schedule | None:
    """The search's choice for a model without code; None to keep the order that it has."""
    chosen = choose_schedule(_over_loops(scop), target, threads).schedule
    return None if chosen is None else _taken_over(chosen, scop)


def _times(scop: Scop, statement: Statement) -> isl.MultiAff:
    """The function from a statement's instances to those of its twin."""
    times = (scop.describe(loop).time(statement).as_aff() for loop in statement.loops)
    start = isl.MultiAff.zero(statement.domain.get_space().from_domain())
    function = reduce(isl.MultiAff.flat_range_product, map(isl.MultiAff.from_aff, times), start)
    return function.set_tuple_name(isl.dim_type.out, statement.name)


def _restated(statement: Statement, renaming: isl.Map) -> Statement:
    domain = statement.domain.apply(renaming)
    for position in range(len(statement.loops)):
        domain = domain.set_dim_name(isl.dim_type.set, position, f"t{position}")
    accesses = tuple(
        replace(each, relation=each.relation.apply_domain(renaming)) for each in statement.accesses
    )
    return replace(statement, domain=domain, accesses=accesses)


def _over_loops(scop: Scop) -> Scop:
    """The twin of `scop` in which each statement's dimensions are the times of its loops."""
    with budget(CHECK_OPERATIONS, "transforming loops"):
        renamings = {s: isl.Map.from_multi_aff(_times(scop, s)) for s in scop.statements}
        renamings = {s: m if m.is_injective() else m.intersect_domain(s.domain) for s, m in renamings.items()}
        statements = tuple(map(_restated, renamings, renamings.values()))
        back = union(renamings.values()).reverse().as_union_pw_multi_aff()
        tree = scop.schedule.pullback_union_pw_multi_aff(back)
    loops = tuple(_counting_up(loop, statements) for loop in scop.loops if isinstance(loop, StatedLoop))
    return replace(scop, statements=statements, schedule=tree, loops=loops, _source=None)


def _counting_up(loop: StatedLoop, statements: tuple[Statement, ...]) -> StatedLoop:
    inside = (statement for statement in statements if loop.loop in statement.loops)
    formulas = {s.blocks[0]: dimension(s.domain, s.loops.index(loop.loop)) for s in inside}
    return replace(loop, formulas=formulas, stride=abs(loop.step), outer=None)


def _taken_over(chosen: Schedule, scop: Scop) -> Schedule:
    """The schedule of `scop` that corresponds to `chosen`, which is one of its twin."""
    schedule = Schedule(scop).unchecked()
    for step in chosen.steps:
        arguments = step.arguments
        if step.name == "order":
            arguments = tuple(_placed(text, chosen.scop, schedule.scop) for text in arguments)
        schedule = getattr(schedule, step.name)(*arguments, **step.named)
    return schedule.checked()


def _placed(text: str, twin: Scop, scop: Scop) -> str:
    with budget(CHECK_OPERATIONS, "transforming loops"):
        found = read_placement(twin, text)
        [statement] = scop.select([found.statement])
        function = _times(scop, statement)
        times = tuple(time.pullback_multi_aff(function) for time in found.times)
        where = None if found.where is None else found.where.preimage_multi_aff(function)
        return placement_text(scop, Placement(statement, times, where))

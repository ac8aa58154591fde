"""The source order as a plan: the baseline that others must beat, and the last resort of the search."""

from itertools import groupby

from polyscop.autoschedule.group import Group
from polyscop.autoschedule.plan import LoopPlan, Plan, StatementPlan, in_sequence
from polyscop.autoschedule.rows import original_row


def source_nests(group: Group, depth: int = 0) -> list[Group]:
    """The statements of each source loop at that depth, and those between the loops one by one."""
    runs = groupby(group.works, key=lambda work: work.nest[depth] if depth < work.depth else work)
    return [group.only(list(works)) for _, works in runs]


def as_written(group: Group, depth: int = 0) -> Plan:
    """The source's loops from `depth` on, as a plan. It is legal inside any loops, but not strips."""
    plans: list[Plan] = []
    for nest in source_nests(group, depth):
        if depth == nest.works[0].depth:
            plans.append(StatementPlan(nest.works[0]))
            continue
        row = original_row(nest, depth)
        body, is_parallel = as_written(nest.inside(row), depth + 1), nest.is_parallel(row)
        plans.append(body if is_parallel and not row.axes else LoopPlan(row, body, is_parallel))
    return in_sequence(plans)

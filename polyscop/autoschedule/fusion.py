"""Take turns between neighbouring nests, a few rows at a time, so that the second finds its data in cache.

    for i, j: t[i] += A[i][j] * x[j]            for rows by 8:
    for i, j: y[j] += A[i][j] * t[i]      =>        for i in rows, j: t[i] += ...
                                                    for i in rows, j: y[j] += ...

Each nest keeps its own plan within the block. That is legal whenever the shared loop is valid for both.
"""

from math import lcm

from polyscop.autoschedule.cost import cycles
from polyscop.autoschedule.group import Group, Row
from polyscop.autoschedule.plan import LoopPlan, Plan, SequencePlan, StripPlan, TilePlan, in_sequence, paths
from polyscop.autoschedule.rows import find_row
from polyscop.native import Target

_ROWS = 8
_GAIN = 0.9  # Of the cycles that the nests take apart.
_LARGEST_GROUP = 24  # Statements.


def fuse_neighbours(whole: Group, parts: list[tuple[Group, Plan]], target: Target) -> Plan:
    runs: list[tuple[Group, list[Plan], Plan]] = []  # Statements, their plans apart, and together.
    for group, plan in parts:
        run = (group, [plan], plan)
        if runs and _share_an_array(runs[-1][0], group):
            earlier, apart, together = runs[-1]
            both = whole.only([*earlier.works, *group.works])
            if fused := _fused(both, [*apart, plan], in_sequence([together, plan]), target):
                runs.pop()
                run = (both, [*apart, plan], fused)
        runs.append(run)
    return in_sequence([together for _, _, together in runs])


def _share_an_array(first: Group, second: Group) -> bool:
    def matrices(group: Group) -> set[object]:
        return {
            reference.access.array
            for work in group.works
            for reference in work.references
            if len(reference.axes.intersection(group.free_axes(work))) > 1
        }

    return not matrices(first).isdisjoint(matrices(second))


def _fused(group: Group, plans: list[Plan], unfused: Plan, target: Target) -> Plan | None:
    if len(group.works) > _LARGEST_GROUP:
        return None
    body = in_sequence(plans)
    best, least = None, _GAIN * cycles(unfused, group, target)
    for axis in group.free_axes(group.anchor):
        if (row := find_row(group, axis)) and (size := _block_size(row, body)):
            plan = TilePlan(((row, size),), body)
            if (cost := cycles(plan, group, target)) < least:
                best, least = plan, cost
    return best


def _block_size(row: Row, body: Plan) -> int | None:
    """The rows for one turn, in whole strips. None unless `row` is the outermost loop of each nest."""
    size = _ROWS
    for work, above in paths(body):
        loops = [node for node in above if not isinstance(node, SequencePlan)]
        while loops and isinstance(loops[0], TilePlan) and len(loops[0].sizes) == 1:
            loops.pop(0)
        if not loops or work not in row.axes:
            return None
        match loops[0]:
            case StripPlan(strip) if strip.row.values[work] == row.values[work]:
                size = lcm(size, strip.width)
            case LoopPlan(own) if own.axes.get(work) == row.axes[work]:
                pass
            case _:
                return None
    return size

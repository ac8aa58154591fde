"""Run the stages of a pipeline under one loop over rows, so that few rows of its temporaries are live.

    for y, x: t[y][x] = f(in[y][x])                     for y:
    for y, x: out[y][x] = g(t[y - 1], t[y + 1])   =>        for x: t[y + 1][x] = f(in[y + 1][x])
                                                            for x: out[y][x] = g(t[y - 1], t[y + 1])

A *stage* is a nest of the source, and a *pipeline* some stages that temporaries connect. Each statement
steps along the first subscript of its temporary, and runs as late as the statements that wait for it allow.
Within one row the same is tried again, for the next subscript. Then each stage gets its own best plan.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import groupby
from math import lcm

import islpy as isl

from polyscop.autoschedule.group import Group, Row, WorkDependence
from polyscop.autoschedule.linear import LinearForm
from polyscop.autoschedule.plan import LoopPlan, Plan, SplitPlan, StripPlan, TilePlan, in_sequence, paths
from polyscop.autoschedule.planner import Planner
from polyscop.autoschedule.references import AccessPattern
from polyscop.autoschedule.work import Work
from polyscop.autoschedule.wrapping import late_instances
from polyscop.schedule.flat_rows import SHORTEST_ROW
from polyscop.schedule.localizing import FILL
from polyscop.scop.model import Array

_LARGEST_LAG = 64  # In rows, between a stage and the next.
_BLOCK_ROWS = 48  # At least, for stages that need several rows at once, as matrix products do.


class Pipelines:
    """Plans a SCoP whose dying arrays have been replaced by temporaries."""

    def __init__(self, search: Planner, alone: Callable[[Group], Plan]) -> None:
        """`alone` plans a whole nest of the source that joins no pipeline."""
        self.search, self.alone = search, alone

    def plan(self, group: Group) -> Plan:
        return in_sequence([self._run(group, stages) for stages in _runs(group)])

    def _run(self, group: Group, stages: list[Group]) -> Plan:
        joined = _joined(group, stages)
        if _has_long_rows(joined) and _passes_rows(joined):
            if row := _row(joined):
                return self._fused(joined, row)
            if wrapped := _wrapped_row(joined):
                row, early, late = wrapped
                body = self._fused(joined.among(early), row)
                return SplitPlan(((early, body), (late, self._apart(joined))), body)
        return self._apart(joined)

    def _fused(self, group: Group, row: Row) -> Plan:
        plans: list[Plan] = [LoopPlan(row, self.plan(group.inside(row)), is_parallel=False)]
        if group.depth > 2 and sum(not is_fill(stage.anchor) for stage in _stages(group)) > 1:
            body = self._apart(group)
            plans += [TilePlan(((row, size),), body)] if (size := _block_size(row, body)) else []
        return self.search.cheapest(plans, group) or plans[0]

    def _apart(self, group: Group) -> Plan:
        return in_sequence([self._stage(stage) for stage in _stages(group)])

    def _stage(self, stage: Group) -> Plan:
        plan = self.search.best(stage) if stage.outer else self.alone(stage)
        assert plan is not None
        return plan


def is_fill(work: Work) -> bool:
    return FILL in work.statement.name


def _stages(group: Group) -> list[Group]:
    """The statements of each of the source's next loops, in a legal order."""

    def loop(part: Group) -> object:
        work = part.anchor
        return work.nest[len(group.outer)] if len(group.outer) < work.depth else work

    runs = groupby(group.components, key=loop)
    return [group.only([work for part in run for work in part.works]) for _, run in runs]


def _temporaries(group: Group) -> set[Array]:
    return {reference.access.array for work in group.works for reference in _local_references(work)}


def _local_references(work: Work) -> list[AccessPattern]:
    """Those to temporaries that replace arrays, with the writes first."""
    found = (reference for reference in work.references if reference.access.array.replaces)
    return sorted(found, key=lambda reference: not reference.access.is_write)


def _joined(group: Group, stages: list[Group]) -> Group:
    return group.only([work for stage in stages for work in stage.works])


def _runs(group: Group) -> Iterator[list[Group]]:
    """The stages in order, in the longest runs that can share a loop. A fill joins its first user."""
    stages = _stages(group)
    fills = [stage for stage in stages if is_fill(stage.anchor)]
    pending = [stage for stage in stages if stage not in fills]
    while pending:
        for length in range(_connected(pending), 0, -1):
            used = set[Array]().union(*map(_temporaries, pending[:length]))
            run = [fill for fill in fills if _temporaries(fill) <= used] + pending[:length]
            if length == 1 or _row(joined := _joined(group, run)) or _wrapped_row(joined):
                break
        fills, pending = [fill for fill in fills if fill not in run], pending[length:]
        yield run
    yield from ([fill] for fill in fills)


def _connected(stages: list[Group]) -> int:
    """How many stages, from the first on, it takes to hold all uses of their temporaries."""
    used, length = list(map(_temporaries, stages)), 1
    for position, own in enumerate(used):
        if any(not own.isdisjoint(earlier) for earlier in used[:length]):
            length = position + 1
    return length


def _has_long_rows(group: Group) -> bool:
    """Whether each step of the next loop leaves enough for vectors to do."""
    work = group.anchor
    trips = sorted(work.trips[axis] for axis in group.free_axes(work))
    return len(trips) > 1 and trips[-2] >= SHORTEST_ROW


def _passes_rows(group: Group) -> bool:
    """Whether one inner loop writes rows of a temporary that another one reads."""
    level = len(group.outer)
    uses = [
        (reference.access, work.nest[: level + 2])
        for work in group.works
        if not is_fill(work)
        for reference in _local_references(work)
        if level + 1 < len(reference.subscripts)
    ]
    return any(
        write.is_write and not read.is_write and write.array is read.array and here != there
        for write, here in uses
        for read, there in uses
    )


def _row(group: Group) -> Row | None:
    """A valid loop in which each row of each temporary is written just before it is needed."""
    steps = _steps(group)
    axes = {work: value.used[0] for work, value in steps.items() if value.used}
    units: dict[object, list[Work]] = {}  # What shares a loop in the source keeps doing so.
    for work in group.works:
        units.setdefault(work.nest[axes[work]] if work in axes else work, []).append(work)
    values: dict[Work, LinearForm] = {}
    for unit in reversed(units.values()):
        waits = [edge for edge in group.edges if edge.source in unit and edge.sink in values]
        for head_start in _head_starts(waits, steps, values, len(group.outer)):
            times = {work: steps[work].plus(head_start.resized(work.depth)) for work in unit}
            lead = min(
                (edge.least_distance(times[edge.source], values[edge.sink]) for edge in waits), default=0
            )
            if lead >= -_LARGEST_LAG * len(units):
                values |= {work: time.shifted(int(lead)) for work, time in times.items()}
                break
        else:
            return None
    is_valid = all(edge.least_distance(values[edge.source], values[edge.sink]) >= 0 for edge in group.edges)
    return Row({work: values[work] for work in group.works}, axes) if is_valid and axes else None


def _wrapped_row(group: Group) -> tuple[Row, isl.UnionSet, isl.UnionSet] | None:
    """A valid loop for all but a few late instances, with the instances that it runs and with those."""
    if (late := late_instances(group, _steps(group))) is None:
        return None
    everything = (isl.Set.universe(work.domain.get_space()) for work in group.works)
    early = reduce(isl.UnionSet.union, everything, isl.UnionSet("{ }")).subtract(late)
    return (row, early, late) if (row := _row(group.among(early))) else None


def _head_starts(
    waits: list[WorkDependence], steps: dict[Work, LinearForm], placed: dict[Work, LinearForm], level: int
) -> Iterator[LinearForm]:
    """The multiples of parameters to try in a stage's time: none, a later stage's, a window's height."""
    yield next(iter(steps.values())).times(0)
    yield from dict.fromkeys(placed[edge.sink].offset(0) for edge in waits)
    for edge in waits:
        rows = (r.subscripts[level] for r in _local_references(edge.sink) if level < len(r.subscripts))
        if any(len(row.used) > 1 for row in rows):
            yield from _least_distances(edge, steps[edge.source], placed[edge.sink])


def _least_distances(edge: WorkDependence, at_source: LinearForm, at_sink: LinearForm) -> list[LinearForm]:
    """The pieces of the smallest `at_sink - at_source`, as a function of the parameters."""
    first, second = (
        isl.Map.from_aff(w.to_aff(t)) for w, t in ((edge.source, at_source), (edge.sink, at_sink))
    )
    distances = edge.pairs.unwrap().apply_domain(first).apply_range(second).deltas()
    if not distances.is_bounded():
        return []
    pieces = distances.dim_min(0).align_params(edge.source.domain.get_space()).get_pieces()
    return [form for _, piece in pieces if (form := LinearForm.of(piece))]


def _steps(group: Group) -> dict[Work, LinearForm]:
    """Each statement's time but for a shift: a multiple of one of its axes, or else a fixed row."""
    level, paces = len(group.outer), dict[Array, int]()  # The iterations from one row to the next.
    along: dict[int, tuple[int, int]] = {}  # For each loop of the source: its axis, and the multiple.
    fixed: dict[Work, LinearForm] = {}
    for work in sorted(group.works, key=is_fill):
        rows = [(r, r.subscripts[level]) for r in _local_references(work) if level < len(r.subscripts)]
        for reference, row in sorted(rows, key=lambda pair: pair[0].access.array not in paces):
            array, moving = reference.access.array, [a for a in row.used if a in group.free_axes(work)]
            if not moving:
                fixed.setdefault(work, row.offset(work.depth).times(paces.get(array, 1)))
                continue
            factor = _factor(reference, row, moving[0])
            _, multiple = along.setdefault(work.nest[moving[0]], (moving[0], factor * paces.get(array, 1)))
            paces.setdefault(array, max(1, multiple // factor))
    steps = {}
    for work in group.works:
        free = group.free_axes(work)
        if found := next((along[work.nest[axis]] for axis in free if work.nest[axis] in along), None):
            steps[work] = work.axis(found[0]).times(found[1])
        elif work in fixed or free:
            steps[work] = fixed.get(work) or work.axis(free[0])
        else:
            steps[work] = LinearForm((0,) * work.depth, (0,) * work.domain.dim(isl.dim_type.param))
    return steps


def _factor(reference: AccessPattern, row: LinearForm, axis: int) -> int:
    """By how many rows a step along `axis` moves the access. A clamped or mirrored one moves by one."""
    return row.terms[axis] if reference.access.relation.n_basic_map() == 1 else 1


def _block_size(row: Row, body: Plan) -> int | None:
    """A number of rows that holds whole strips of each stage. None if no stage has strips of rows."""
    strips = (
        (work, node.strip) for work, above in paths(body) for node in above if isinstance(node, StripPlan)
    )
    size = lcm(*(strip.width for work, strip in strips if strip.row.axes.get(work) == row.axes.get(work)))
    return -(-_BLOCK_ROWS // size) * size if size > 1 else None

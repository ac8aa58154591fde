"""Turn a plan into the steps that a person could take: one for the order, then one for each directive."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import islpy as isl

from polyscop.autoschedule.group import Row
from polyscop.autoschedule.plan import (
    LoopPlan,
    PackPlan,
    Plan,
    SequencePlan,
    SplitPlan,
    StatementPlan,
    StripPlan,
    ThreadPlan,
    TilePlan,
    WavefrontPlan,
)
from polyscop.autoschedule.work import Work
from polyscop.schedule import Schedule, nest
from polyscop.schedule.marks import Jam
from polyscop.schedule.packs import reads_in
from polyscop.schedule.placement import Placement, constant_time, loop_positions, placement_text
from polyscop.schedule.selection import labels
from polyscop.schedule.storage import label_of
from polyscop.scop import Scop

_Wish = StripPlan | ThreadPlan | PackPlan
_Blocks = tuple[tuple[Row, int], ...]


@dataclass(frozen=True, slots=True)
class _Route:
    """The way from the root of a plan to one of its leaves."""

    times: tuple[int | _Blocks, ...] = ()  # A place in a sequence, or the sum of the numbers of some blocks.
    wishes: tuple[tuple[int, _Wish], ...] = ()  # Each with the position in `times` of its loop.
    ranges: tuple[isl.UnionSet, ...] = ()

    def then(self, *times: int | _Blocks) -> "_Route":
        return replace(self, times=self.times + times)

    def wishing(self, wish: _Wish) -> "_Route":
        return replace(self, wishes=(*self.wishes, (len(self.times), wish)))


def follow_plan(start: Schedule, plan: Plan) -> Schedule:
    """`start` after the steps that carry out `plan`, which is for `start.scop`. They are not yet checked."""
    scop, placed = start.scop, []
    for work, route in _routes(plan, _Route()):
        placement = _placement(work, route)
        if not nest.Leaf(work.domain, placement.where).instances.is_empty():
            placed.append((placement, route))
    schedule = start.unchecked().order(*(placement_text(scop, placement) for placement, _ in placed))
    names = labels(schedule.nest)
    for loop, wish in _wishes(schedule.nest, placed):
        match wish:
            case StripPlan(strip) if isinstance(strip.directive, Jam):
                schedule = schedule.unroll_and_jam(names[loop], strip.width)
            case StripPlan(strip):
                schedule = schedule.vectorize(names[loop], strip.lanes, strip.directive.copies)
            case ThreadPlan():
                schedule = schedule.parallelize(names[loop])
            case PackPlan():
                for arguments in _packs(scop, loop, wish):
                    schedule = schedule.pack(names[loop], *arguments)
    return schedule


def _routes(plan: Plan, route: _Route) -> Iterator[tuple[Work, _Route]]:
    match plan:
        case StatementPlan(work):
            yield work, route
        case SequencePlan(parts):
            for position, part in enumerate(parts):
                yield from _routes(part, route.then(position))
        case SplitPlan(pieces):
            for position, (some, part) in enumerate(pieces):
                yield from _routes(part, replace(route.then(position), ranges=(*route.ranges, some)))
        case LoopPlan(row, body):
            yield from _routes(body, route.then(((row, 1),)))
        case TilePlan(sizes, body):
            yield from _routes(body, route.then(*((block,) for block in sizes)))
        case StripPlan(strip, body):
            yield from _routes(body, route.wishing(plan).then(((strip.row, 1),)))
        case WavefrontPlan(tiles):
            yield from _routes(ThreadPlan(tiles), route.then(tiles.sizes[:2]))
        case ThreadPlan(body) | PackPlan(_, body):
            yield from _routes(body, route.wishing(plan))


def _placement(work: Work, route: _Route) -> Placement:
    def formula(time: int | _Blocks) -> isl.Aff:
        if isinstance(time, int):
            return constant_time(work.statement, time)
        blocks = (work.to_aff(row.values[work]).scale_down_val(size).floor() for row, size in time)
        return reduce(isl.Aff.add, blocks)

    ranges = [some.extract_set(work.domain.get_space()) for some in route.ranges]
    where = reduce(isl.Set.intersect, ranges) if ranges else None
    return Placement(work.statement, tuple(map(formula, route.times)), where)


def _wishes(loops: nest.Nest, placed: list[tuple[Placement, _Route]]) -> Iterable[tuple[nest.For, _Wish]]:
    """The loop that each directive is for. They come from the inside out."""
    paths: dict[str, list[nest.Path]] = {}
    for around, node in nest.walk(loops):
        if isinstance(node, nest.Leaf):
            paths.setdefault(node.name, []).append(around)
    found, placements = [], [placement for placement, _ in placed]
    for placement, route in placed:
        path = paths[placement.statement.name].pop(0)
        at = dict(zip(loop_positions(placement, placements), path, strict=False)) if route.wishes else {}
        wishes = reversed(route.wishes)
        found += [(at[position], wish) for position, wish in wishes if position in at]
    return dict.fromkeys(found)


def _packs(scop: Scop, loop: nest.For, packed: PackPlan) -> Iterator[tuple[str] | tuple[str, str, int]]:
    """The arguments of `Schedule.pack` for each read, which name the array alone if that is enough."""
    reads = reads_in(scop, loop)
    for work, reference in packed.references:
        array, statement = reference.access.array, work.statement
        if reference.access in (own := reads.get(array, {}).get(statement, [])):
            label = label_of(array, list(reads))
            is_only = len(reads[array]) == len(own) == 1
            yield (label,) if is_only else (label, statement.name, own.index(reference.access) + 1)

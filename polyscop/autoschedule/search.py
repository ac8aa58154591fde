"""Choose the cheapest plan for a group of statements, from the outermost loop inwards.

At each level the candidates are: distributing the statements over separate loops, each valid loop as the
next one, register tiles, and cache or time tiles. Each candidate leaves smaller problems, whose answers are
remembered, so a nest of depth d meets about 2^d of them. Every plan is legal by construction.
"""

from collections.abc import Iterator
from itertools import groupby

from polyscop.autoschedule.blocking import cache_tiles, split_at_fixed_element, time_tiles
from polyscop.autoschedule.cost import cycles
from polyscop.autoschedule.fusion import fuse_neighbours
from polyscop.autoschedule.group import Group, Row
from polyscop.autoschedule.original import as_written
from polyscop.autoschedule.plan import Leaf, Loop, Plan, in_sequence
from polyscop.autoschedule.register_tiles import register_tiles
from polyscop.autoschedule.rows import valid_rows
from polyscop.autoschedule.work import Work
from polyscop.native import Target

_THOROUGH_PROBLEMS = 600  # After so many, only the first valid loop is tried at each level.
_MARGIN = 0.98  # A later candidate is more intricate, so it has to be better by this much.


class Search:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._known: dict[tuple[object, ...], Plan | None] = {}

    def best(self, group: Group) -> Plan | None:
        """None only inside strips, if no order of the remaining loops keeps the dependences."""
        if group.key not in self._known:
            self._known[group.key] = self.cheapest(list(self._candidates(group)), group)
        return self._known[group.key]

    def cheapest(self, plans: list[Plan], group: Group) -> Plan | None:
        if len(plans) < 2:
            return next(iter(plans), None)
        best, least = None, float("inf")
        for plan in plans:
            if (cost := cycles(plan, group, self.target)) < _MARGIN * least:
                best, least = plan, cost
        return best

    def distributed(self, group: Group) -> list[tuple[Group, Plan]] | None:
        """The parts that can have loops of their own, in order, each with its best plan."""
        runs = [list(run) for _, run in groupby(group.components, key=lambda part: _next_source_loop(part))]
        parts = [group.only([w for part in run for w in part.works]) for run in runs]
        parts = parts if len(parts) > 1 else group.components
        planned = [(part, plan) for part in parts if (plan := self.best(part))]
        return planned if len(planned) == len(parts) else None

    def _candidates(self, group: Group) -> Iterator[Plan]:
        is_cycle = len(group.components) == 1
        if not group.depth and len(group.works) == 1:
            if _lanes_are_independent(group):
                yield Leaf(group.anchor)
            return
        rows = valid_rows(group)
        thorough = len(self._known) < _THOROUGH_PROBLEMS
        nests = [
            Loop(row, body, group.is_parallel(row))
            for row in _worth_nesting(group, rows, thorough)
            if (body := self.best(group.inside(row)))
        ]
        yield from nests
        if not is_cycle and (parts := self.distributed(group)):
            yield (
                in_sequence([plan for _, plan in parts])
                if group.strips
                else fuse_neighbours(group, parts, self.target)
            )
        if group.strips:
            return
        if is_cycle and not nests:
            yield as_written(group)
        if is_cycle and group.depth == 1:
            yield from split_at_fixed_element(group, rows, self)
        if thorough and group.depth > 1:
            yield from register_tiles(group, rows, self)
        if thorough and group.depth > 1 and is_cycle:
            yield from time_tiles(group, rows, self)
            yield from cache_tiles(rows, self.cheapest(list(nests), group))


def _next_source_loop(group: Group) -> object:
    free = group.free_axes(group.anchor)
    return group.anchor.nest[free[0]] if free else group.anchor


def _worth_nesting(group: Group, rows: dict[int, Row], thorough: bool) -> list[Row]:
    """Any valid loop may come next, but in a deep nest there is little to gain from an outer reduction."""
    if not rows:
        return []
    first, *others = rows.values()
    shallow = group.depth <= (2 if group.strips else 3)
    return [first, *(row for row in others if thorough and (shallow or _moves_result(group.anchor, row)))]


def _moves_result(work: Work, row: Row) -> bool:
    return any(row.axes[work] in write.axes for write in work.writes)


def _lanes_are_independent(group: Group) -> bool:
    return all(group.is_parallel(strip.row) for strip in group.strips if strip.lanes > 1)

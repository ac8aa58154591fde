"""Choose the cheapest plan for a group of statements, from the outermost loop inwards.

At each level, every entry of `STRATEGIES` that applies proposes plans, and the cost model picks one. Each
plan leaves smaller problems, whose answers are remembered, so a nest of depth d meets about 2^d of them.
Every plan is legal by construction.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

from polyscop.autoschedule.blocking import cache_tiles, split_at_fixed_element, time_tiles
from polyscop.autoschedule.cost import cycles
from polyscop.autoschedule.fusion import fuse_neighbours
from polyscop.autoschedule.group import Group, Row
from polyscop.autoschedule.original import as_written
from polyscop.autoschedule.plan import LoopPlan, Plan, StatementPlan, in_sequence
from polyscop.autoschedule.register_tiles import register_tiles
from polyscop.autoschedule.rows import valid_rows
from polyscop.autoschedule.work import Work
from polyscop.native import Target

_THOROUGH_PROBLEMS = 600  # After so many, only the first valid loop is tried at each level.
_MARGIN = 0.98  # A later candidate is more intricate, so it has to be better by this much.


class Search:
    def __init__(self, target: Target, may_tile: bool = True) -> None:
        self.target, self.may_tile = target, may_tile
        self._known: dict[tuple[object, ...], Plan | None] = {}

    @cached_property
    def plain(self) -> "Search":
        """A search among orders of loops alone, without tiles or strips."""
        return Search(self.target, may_tile=False)

    def best(self, group: Group) -> Plan | None:
        """The cheapest plan for `group`; None inside strips if no order keeps the dependences."""
        if group.key not in self._known:
            self._known[group.key] = self.cheapest(list(self._candidates(group)), group)
        return self._known[group.key]

    def ranked(self, group: Group) -> list[Plan]:
        """The best plan of each kind for `group`, the cheapest first."""
        return sorted(self._candidates(group), key=lambda plan: cycles(plan, group, self.target))

    def cheapest(self, plans: list[Plan], group: Group) -> Plan | None:
        """The one of `plans` with the fewest cycles, where earlier ones have a small advantage."""
        if len(plans) < 2:
            return next(iter(plans), None)
        best, least = None, float("inf")
        for plan in plans:
            if (cost := cycles(plan, group, self.target)) < _MARGIN * least:
                best, least = plan, cost
        return best

    def distributed(self, group: Group) -> list[tuple[Group, Plan]] | None:
        """The parts that can have loops of their own, in order, each with its best plan."""
        cuts = (_runs(group, key) for key in (_next_source_loop, _shared_body))
        parts = next((cut for cut in cuts if len(cut) > 1), group.components)
        planned = [(part, plan) for part in parts if (plan := self.best(part))]
        return planned if len(planned) == len(parts) else None

    def _candidates(self, group: Group) -> Iterator[Plan]:
        if not group.depth and len(group.works) == 1:
            if _lanes_are_independent(group):
                yield StatementPlan(group.anchor)
            return
        rows, is_thorough = valid_rows(group), len(self._known) < _THOROUGH_PROBLEMS
        nests: list[Plan] = [
            LoopPlan(row, body, group.is_parallel(row))
            for row in _worth_nesting(group, rows, is_thorough)
            if (body := self.best(group.inside(row)))
        ]
        problem = _Problem(group, rows, nests, is_thorough, self)
        for strategy in STRATEGIES:
            if strategy.applies(problem) and (strategy.within_strips or not group.strips):
                yield from strategy.plans(problem)


@dataclass(frozen=True, slots=True)
class _Problem:
    """What every strategy is told about the group that it is to plan."""

    group: Group
    rows: dict[int, Row]  # The valid loops, by the anchor's axis.
    nests: list[Plan]  # The best plan that starts with each of those.
    is_thorough: bool
    search: Search

    @property
    def is_cycle(self) -> bool:
        """Whether the statements depend on each other, so that they have to share the next loop."""
        return len(self.group.components) == 1

    @property
    def can_tile(self) -> bool:
        return self.search.may_tile and self.is_thorough and self.group.depth > 1


@dataclass(frozen=True, slots=True)
class Strategy:
    """One way to come up with plans."""

    name: str
    applies: Callable[[_Problem], bool]
    plans: Callable[[_Problem], Iterable[Plan]]
    within_strips: bool = False  # Whether it also works inside a jammed or vectorized loop.


def _distribution(problem: _Problem) -> Iterator[Plan]:
    group = problem.group
    if (parts := problem.search.distributed(group)) and group.strips:
        yield in_sequence([plan for _, plan in parts])
    elif parts:
        yield fuse_neighbours(group, parts, problem.search.target)


# From the plainest to the most intricate, since a later plan must beat an earlier one by a margin.
STRATEGIES = (
    Strategy("each valid loop next", lambda _: True, lambda p: p.nests, within_strips=True),
    Strategy("distribution", lambda p: not p.is_cycle, _distribution, within_strips=True),
    Strategy("source order", lambda p: p.is_cycle and not p.nests, lambda p: [as_written(p.group)]),
    Strategy(
        "ranges around one element",
        lambda p: p.is_cycle and p.group.depth == 1,
        lambda p: split_at_fixed_element(p.group, p.rows, p.search),
    ),
    Strategy("register tiles", lambda p: p.can_tile, lambda p: register_tiles(p.group, p.rows, p.search)),
    Strategy(
        "time tiles", lambda p: p.can_tile and p.is_cycle, lambda p: time_tiles(p.group, p.rows, p.search)
    ),
    Strategy(
        "cache tiles",
        lambda p: p.can_tile and p.is_cycle,
        lambda p: cache_tiles(p.rows, p.search.cheapest(p.nests, p.group)),
    ),
)


def _runs(group: Group, key: Callable[[Group], object]) -> list[Group]:
    """The components of `group`, with neighbours joined if they have the same key."""
    return [group.only([w for part in run for w in part.works]) for _, run in groupby(group.components, key)]


def _shared_body(group: Group) -> object:
    """Equal for statements of one loop body that pass scalars to each other."""
    work = group.anchor
    return work.nest if any(reference.sharers for reference in work.references) else work


def _next_source_loop(group: Group) -> object:
    free = group.free_axes(group.anchor)
    return group.anchor.nest[free[0]] if free else group.anchor


def _worth_nesting(group: Group, rows: dict[int, Row], thorough: bool) -> list[Row]:
    """The valid loops to try as the next one. In a deep nest, reduction loops are not moved outwards."""
    if not rows:
        return []
    first, *others = rows.values()
    shallow = group.depth <= (2 if group.strips else 3)
    return [first, *(row for row in others if thorough and (shallow or _moves_result(group.anchor, row)))]


def _moves_result(work: Work, row: Row) -> bool:
    return any(row.axes[work] in write.axes for write in work.writes)


def _lanes_are_independent(group: Group) -> bool:
    return all(group.is_parallel(strip.row) for strip in group.strips if strip.lanes > 1)

"""A candidate schedule: a light tree that is cheap to build and to cost. Only the winner becomes steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import islpy as isl

from polyscop.autoschedule.group import Row, Strip
from polyscop.autoschedule.references import AccessPattern
from polyscop.autoschedule.work import Work


@dataclass(frozen=True, slots=True, eq=False)
class StatementPlan:
    """One statement, with no more loops around it."""

    work: Work


@dataclass(frozen=True, slots=True, eq=False)
class SequencePlan:
    """Parts that run one after another."""

    parts: tuple[Plan, ...]


@dataclass(frozen=True, slots=True, eq=False)
class LoopPlan:
    """A plain loop along `row`."""

    row: Row
    body: Plan
    is_parallel: bool


@dataclass(frozen=True, slots=True, eq=False)
class StripPlan:
    """A jammed or vectorized loop."""

    strip: Strip
    body: Plan


@dataclass(frozen=True, slots=True, eq=False)
class TilePlan:
    """Loops over blocks of iterations. The body has the loops within a block."""

    sizes: tuple[tuple[Row, int], ...]
    body: Plan
    takes_turns: bool = False  # Whether the blocks are to share one block's room in the temporaries.


@dataclass(frozen=True, slots=True, eq=False)
class PackPlan:
    """The body takes these reads from a copy that is laid out in the order of its loops."""

    references: tuple[tuple[Work, AccessPattern], ...]
    body: Plan


@dataclass(frozen=True, slots=True, eq=False)
class SplitPlan:
    """Sets of instances that run one after another. `body` is the plan of most of them."""

    pieces: tuple[tuple[isl.UnionSet, Plan], ...]
    body: Plan


@dataclass(frozen=True, slots=True, eq=False)
class ThreadPlan:
    """Threads share the iterations of the body's outermost loop."""

    body: Plan


@dataclass(frozen=True, slots=True, eq=False)
class WavefrontPlan:
    """Tiles that run diagonal by diagonal. Threads share those of one diagonal."""

    body: TilePlan


Plan = (
    StatementPlan
    | SequencePlan
    | LoopPlan
    | StripPlan
    | TilePlan
    | PackPlan
    | SplitPlan
    | ThreadPlan
    | WavefrontPlan
)


def in_sequence(plans: list[Plan]) -> Plan:
    parts = [part for plan in plans for part in (plan.parts if isinstance(plan, SequencePlan) else [plan])]
    return parts[0] if len(parts) == 1 else SequencePlan(tuple(parts))


def paths(plan: Plan) -> Iterator[tuple[Work, tuple[Plan, ...]]]:
    """Each statement with the nodes above it, outermost first."""
    pending: list[tuple[Plan, tuple[Plan, ...]]] = [(plan, ())]
    while pending:
        node, above = pending.pop()
        if isinstance(node, StatementPlan):
            yield node.work, above
        else:
            children = node.parts if isinstance(node, SequencePlan) else (node.body,)
            pending += [(child, (*above, node)) for child in reversed(children)]


def works_in(plan: Plan) -> list[Work]:
    return [work for work, _ in paths(plan)]


def has_strips(plan: Plan) -> bool:
    return any(isinstance(node, StripPlan) for _, above in paths(plan) for node in above)

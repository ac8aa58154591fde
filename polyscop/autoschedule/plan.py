"""A candidate schedule: a light tree that is cheap to build and to cost. Only the winner becomes isl's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import islpy as isl

from polyscop.autoschedule.group import Row, Strip
from polyscop.autoschedule.references import Reference
from polyscop.autoschedule.work import Work


@dataclass(frozen=True, slots=True, eq=False)
class Leaf:
    work: Work


@dataclass(frozen=True, slots=True, eq=False)
class Sequence:
    parts: tuple[Plan, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    row: Row
    body: Plan
    is_parallel: bool


@dataclass(frozen=True, slots=True, eq=False)
class StripLoop:
    """A jammed or vectorized loop."""

    strip: Strip
    body: Plan


@dataclass(frozen=True, slots=True, eq=False)
class Tiles:
    """Loops over blocks of iterations. The body has the loops within a block."""

    sizes: tuple[tuple[Row, int], ...]
    body: Plan


@dataclass(frozen=True, slots=True, eq=False)
class Packed:
    """The body reads these from a copy that is laid out in the order of its loops."""

    references: tuple[tuple[Work, Reference], ...]
    body: Plan


@dataclass(frozen=True, slots=True, eq=False)
class Split:
    """Sets of instances that run one after another. `body` is the plan of most of them."""

    pieces: tuple[tuple[isl.UnionSet, Plan], ...]
    body: Plan


@dataclass(frozen=True, slots=True, eq=False)
class Shared:
    """Threads share the iterations of the body's outermost loop."""

    body: Plan


@dataclass(frozen=True, slots=True, eq=False)
class Wavefront:
    """Tiles that run diagonal by diagonal. Threads share those of one diagonal."""

    body: Tiles


Plan = Leaf | Sequence | Loop | StripLoop | Tiles | Packed | Split | Shared | Wavefront


def in_sequence(plans: list[Plan]) -> Plan:
    parts = [part for plan in plans for part in (plan.parts if isinstance(plan, Sequence) else [plan])]
    return parts[0] if len(parts) == 1 else Sequence(tuple(parts))


def paths(plan: Plan) -> Iterator[tuple[Work, tuple[Plan, ...]]]:
    """Each statement with the nodes above it, outermost first."""
    pending: list[tuple[Plan, tuple[Plan, ...]]] = [(plan, ())]
    while pending:
        node, above = pending.pop()
        if isinstance(node, Leaf):
            yield node.work, above
        else:
            children = node.parts if isinstance(node, Sequence) else (node.body,)
            pending += [(child, (*above, node)) for child in reversed(children)]


def works_in(plan: Plan) -> list[Work]:
    return [work for work, _ in paths(plan)]


def has_strips(plan: Plan) -> bool:
    return any(isinstance(node, StripLoop) for _, above in paths(plan) for node in above)

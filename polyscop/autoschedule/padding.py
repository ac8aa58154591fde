"""Recognize a nest whose inner loop tests for its own borders, as in `x > 0 ? a[y][x - 1] : 0`.

LLVM leaves such a loop scalar, or masks all of it. New loops get an interior without the tests, so they gain
even in the source's order, which the cost model cannot see.
"""

from functools import reduce
from itertools import groupby

import islpy as isl

from polyscop.analysis.dominators import post_dominators
from polyscop.autoschedule.group import Group, WorkDependence
from polyscop.autoschedule.plan import LoopPlan, Plan, paths
from polyscop.autoschedule.references import Stride
from polyscop.autoschedule.rows import original_row
from polyscop.autoschedule.work import Work
from polyscop.passes.normalize.versions import is_fixed

_WIDEST_BORDER = 8


def padded_works(plan: Plan) -> list[Work]:
    """The statements of the independent inner loops of `plan` that skip some work at both of their ends."""
    found = []
    for loop, own in groupby(paths(plan), key=lambda path: _innermost(path[1])):
        works = [work for work, _ in own]
        is_plain = len({work.nest for work in works}) == 1 and works[0].depth > 1 and len(works) > 1
        is_long = is_plain and works[0].trips[-1] > 4 * _WIDEST_BORDER
        if loop and loop.is_parallel and is_long and loop.row.axes.get(works[0]) == works[0].depth - 1:
            domains = [work.domain.reset_tuple_id() for work in works]
            found += works if all(_has_border(domains, direction) for direction in (1, -1)) else []
    return found


def _innermost(above: tuple[Plan, ...]) -> LoopPlan | None:
    return next((node for node in reversed(above) if isinstance(node, LoopPlan)), None)


def _has_border(domains: list[isl.Set], direction: int) -> bool:
    """Whether one of the `domains` stops just short of that end of the innermost loop."""
    whole = reduce(isl.Set.union, domains).coalesce()
    outer = "".join(f"i{depth}, " for depth in range(whole.dim(isl.dim_type.set) - 1))

    def moved(points: isl.Set, steps: int) -> isl.Set:
        return points.apply(isl.Map(f"{{ [{outer}x] -> [{outer}x + {steps * direction}] }}"))

    def stops_short(domain: isl.Set) -> bool:
        skipped = moved(domain, 1).intersect(whole).subtract(domain)
        is_long = not moved(domain, 2 * _WIDEST_BORDER).intersect(skipped).is_empty()
        return is_long and bool(moved(skipped, _WIDEST_BORDER).is_disjoint(whole))

    return any(map(stops_short, domains))


def is_padded_stream(nest: Group) -> bool:
    """Whether the busiest statement walks along rows, a new element each time, under a test of its position.

    No other order is better then. But new loops have that test in their bounds, where it costs nothing.
    """
    work = nest.anchor
    block, loop = work.statement.blocks[0], work.statement.loops[-1]
    deciders = post_dominators(block.function).iterated_frontier([block])
    tests = [test for test in deciders if not is_fixed(test.terminator.operands[0], loop)]
    return (
        any(all(target in loop for target in test.successors) for test in tests if test in loop)
        and work.is_stream
        and all(
            reference.stride(work.depth - 1) in (Stride.UNIT, Stride.SHORT) for reference in work.references
        )
        and not any(
            edge.is_carried_by(original_row(nest.only([work]), work.depth - 1))
            for edge in _within_a_row(nest, work)
        )
    )


def _within_a_row(nest: Group, work: Work) -> tuple[WorkDependence, ...]:
    """The dependences of `work` on itself within one run of its innermost loop."""
    own = nest.only([work])
    for depth in range(work.depth - 1):
        own = own.inside(original_row(own, depth))
    return own.edges

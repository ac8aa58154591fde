"""Keep the temporaries of a plan in proportion to the data that the nest touches anyway.

    for i: scores of row i; weigh v by them      for 384 values of i: their scores; weigh v by them

Distributing the loop over `i` gives each row its own scores, n x n in all, where the source has only arrays
of n x d. Under a loop over blocks of `i`, the step `contract` keeps the rows of one block.
"""

from collections import Counter

from polyscop.autoschedule.group import Group
from polyscop.autoschedule.original import as_written, source_nests
from polyscop.autoschedule.plan import LoopPlan, Plan, SequencePlan, StripPlan, TilePlan, in_sequence, paths
from polyscop.autoschedule.planner import Planner
from polyscop.autoschedule.references import AccessPattern
from polyscop.autoschedule.rows import original_row
from polyscop.autoschedule.sizes import Dimension, dimensions_of
from polyscop.autoschedule.work import Work
from polyscop.schedule.schedule import Schedule
from polyscop.scop.model import Array

_BLOCKS = (384, 96)  # Multiples of all widths of strips, and enough rows to share a packed panel.


def with_bounded_temporaries(plan: Plan, nest: Group, planner: Planner, depth: int = 0) -> Plan:
    """`plan` for the source loop at that depth, or another plan if a temporary would outgrow the data."""
    large = [array for array in _outgrowing(nest, depth) if not _is_private(array, plan, depth)]
    if not _outgrowing(nest, depth + 1):
        if not (large or (isinstance(plan, SequencePlan) and _has_temporaries(nest))):
            return plan
        row = original_row(nest, depth)
        blocked = [TilePlan(((row, size),), plan, takes_turns=True) for size in _BLOCKS]
        return blocked[0] if large else planner.cheapest([plan, *blocked], nest) or plan
    row = original_row(nest, depth)  # Even one of its iterations needs too much, so it stays a plain loop.
    parts = [
        with_bounded_temporaries(planner.best(part) or as_written(part, depth + 1), part, planner, depth + 1)
        for part in source_nests(nest.inside(row), depth + 1)
    ]
    return LoopPlan(row, in_sequence(parts), nest.is_parallel(row))


def with_copies_side_by_side(private: Schedule) -> Schedule:
    """Lay out the copies of each scratch array so that vectors can run across the loop that reuses it."""
    for array in private.scop.arrays:
        if 0 < array.copy_dimensions < len(array.shape):
            names = [f"i{position}" for position in range(len(array.shape))]
            moved = [*names[: array.copy_dimensions - 1], *names[array.copy_dimensions :]]
            places = f"[{', '.join(names)}] -> [{', '.join([*moved, names[array.copy_dimensions - 1]])}]"
            private = private.layout(array.name, places)
    return private


def _has_temporaries(nest: Group) -> bool:
    return any(r.access.array.copy_dimensions > 1 for work in nest.works for r in work.references)


def _is_private(array: Array, plan: Plan, axis: int) -> bool:
    """Whether all uses of `array` share a loop along that axis, so that `contract` drops it."""
    users = [(w, above) for w, above in paths(plan) if any(r.access.array is array for r in w.references)]
    shared = [node for node in users[0][1] if all(node in above for _, above in users)]
    rows = [node.row for node in shared if isinstance(node, LoopPlan)]
    rows += [node.strip.row for node in shared if isinstance(node, StripPlan)]
    return any(row.axes.get(users[0][0]) == axis for row in rows)


def _outgrowing(nest: Group, depth: int) -> list[Array]:
    """The temporaries that are larger than any array of the program, inside `depth` loops.

    Sizes are compared as products of dimensions, such as n x n beside n x d.
    """
    uses = [(work, reference) for work in nest.works for reference in work.references]
    added = [(w, r) for w, r in uses if r.access.array.copy_dimensions > depth and len(r.axes) > depth + 1]
    dimensions = {loop: each for each in (dimensions_of(nest.works) if added else ()) for loop in each.loops}

    def size(work: Work, reference: AccessPattern, first: int) -> Counter[Dimension]:
        loops = ((work, axis) for axis in reference.axes if axis >= first)
        return Counter(dimensions[loop] for loop in loops if loop in dimensions)

    given = [size(work, r, 0) for work, r in uses if r.access.array.value is not None]
    sizes = ((reference.access.array, size(work, reference, depth)) for work, reference in added)
    return [array for array, own in sizes if own.total() > 1 and not any(own <= other for other in given)]

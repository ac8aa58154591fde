"""The plans that came closest to the search's choice, for a tuner to measure."""

from collections.abc import Iterator

from polyscop.autoschedule.choice import SEARCH_OPERATIONS, dependences_for, schedule_for
from polyscop.autoschedule.fusion import fuse_neighbours
from polyscop.autoschedule.group import Group
from polyscop.autoschedule.original import as_written, source_nests
from polyscop.autoschedule.search import Search
from polyscop.autoschedule.threads import with_threads
from polyscop.autoschedule.work import works_of
from polyscop.native import Target
from polyscop.polyhedra.budget import budget
from polyscop.schedule import Schedule


def rival_schedules(start: Schedule, target: Target, threads: int = 1) -> Iterator[Schedule]:
    """Schedules for `start.scop` in which each nest has its cheapest plan, its second cheapest, and so on.

    They need not be expected to beat the source order, have no guard, and are not yet checked.
    """
    dependences = dependences_for(start)
    with budget(SEARCH_OPERATIONS, "searching for schedules"):
        whole, search = Group.of(works_of(start.scop), *dependences), Search(target)
        ranked = [(nest, search.ranked(nest) or [as_written(nest)]) for nest in source_nests(whole)]
    for rank in range(max(len(plans) for _, plans in ranked)):
        with budget(SEARCH_OPERATIONS, "building a schedule"):
            parts = [(nest, plans[rank if rank < len(plans) else 0]) for nest, plans in ranked]
            plan = fuse_neighbours(whole, parts, target)
            schedule = schedule_for(start, with_threads(plan, whole, target) if threads > 1 else plan)
        yield schedule

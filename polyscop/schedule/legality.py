"""Whether a schedule tree keeps every dependence."""

import islpy as isl

from polyscop.diagnostics import PolyscopError
from polyscop.scop.budget import budget
from polyscop.scop.model import Scop

CHECK_OPERATIONS = 10_000_000


class IllegalSchedule(PolyscopError):
    """A schedule that might change what the code computes."""


def check(scop: Scop, tree: isl.Schedule) -> None:
    dependences = scop.dependences().all
    with budget(CHECK_OPERATIONS, "checking a schedule"):
        times = tree.get_map()
        kept = times.lex_lt_union_map(times)
        if not dependences.intersect_params(scop.assumed_context).is_subset(kept):
            raise IllegalSchedule("the schedule reverses a dependence")

"""The order of a list of statements as a schedule tree."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import groupby

import islpy as isl

from polyscop.analysis.loops import Loop
from polyscop.scop.model import Statement


def tree_of(
    statements: Sequence[Statement], time: Callable[[Loop, Statement], isl.PwAff], depth: int = 0
) -> isl.Schedule:
    """A band for each loop, in which `time` gives the order, and a sequence for a body of several parts."""
    trees = []
    for loops, run in groupby(statements, key=lambda statement: statement.loops[depth : depth + 1]):
        inside = list(run)
        if loops:
            times = (isl.UnionPwAff.from_pw_aff(time(loops[0], statement)) for statement in inside)
            band = isl.MultiUnionPwAff.from_union_pw_aff(reduce(isl.UnionPwAff.union_add, times))
            trees.append(tree_of(inside, time, depth + 1).insert_partial_schedule(band))
        else:
            trees += [isl.Schedule.from_domain(isl.UnionSet.from_set(each.domain)) for each in inside]
    return reduce(isl.Schedule.sequence, trees) if trees else isl.Schedule.from_domain(isl.UnionSet("{ }"))

"""A second plan, for a thin shape that the first one leaves to the original loops.

A product's register tile needs a few rows to share each packed panel. With one or two rows the source order
is no better, but a plan without packing is. So the search runs again, as if that dimension were short.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import islpy as isl

from polyscop.autoschedule.group import Group
from polyscop.autoschedule.original import as_written, source_nests
from polyscop.autoschedule.plan import Plan, in_sequence
from polyscop.autoschedule.search import Search
from polyscop.autoschedule.sizes import Contest, Sizes, trips_at
from polyscop.autoschedule.temporaries import with_bounded_temporaries

_THIN = 2  # The size that the second plan is made for.
_USUAL = 256  # It also has to win where the other dimensions are no longer than this.
_LEAST_GAIN = 2.0  # It makes the code larger and slower to compile, so it has to pay well.
_MOST_STATEMENTS = 4


@dataclass(frozen=True, slots=True)
class ThinCase:
    plan: Plan
    sizes: isl.Set  # The parameter values for which it is meant.
    gain: float


def thin_case(main: Contest) -> ThinCase | None:
    """The plan that gains most where the plan of `main` loses, if any gains enough."""
    if not main.is_decided or len(main.group.works) > _MOST_STATEMENTS or len(main.dimensions) < 2:
        return None
    return max(_cases(main), key=lambda case: case.gain, default=None)


def _cases(main: Contest) -> Iterator[ThinCase]:
    for dimension in main.dimensions:
        is_square = len({work for work, _ in dimension.loops}) < len(dimension.loops)
        is_all_border = any(axis in work.padded for work, axis in dimension.loops)  # Too hard to cost.
        if not (is_square or is_all_border) and (least := main.least(dimension)) > 1:
            size = min(_THIN, least - 1)
            group = _resized(main.group, main.completed({dimension: size}))
            search = Search(main.target)
            plan = in_sequence(
                [
                    with_bounded_temporaries(search.best(nest) or as_written(nest), nest, search)
                    for nest in source_nests(group)
                ]
            )
            contest = Contest(plan, as_written(group), group, main.target)
            # A loop's parameters are those of its busiest statement, which may now be another.
            thin = next((own for own in contest.dimensions if own.parameters == dimension.parameters), None)
            usual = {own: min(own.likely, _USUAL) for own in contest.dimensions}
            if thin and contest.gain({thin: size}) >= _LEAST_GAIN and contest.wins(usual):
                sizes = contest.guard().subtract(thin.at_least(contest.end(thin, least, _LEAST_GAIN)))
                yield ThinCase(plan, sizes.coalesce(), contest.gain({thin: size}))


def _resized(group: Group, sizes: Sizes) -> Group:
    """The same problem with other likely trip counts."""
    trips = trips_at(group.works, sizes)
    works = {work: replace(work, trips=trips[work]) for work in group.works}
    edges = (replace(edge, source=works[edge.source], sink=works[edge.sink]) for edge in group.edges)
    return Group(tuple(works.values()), tuple(edges))

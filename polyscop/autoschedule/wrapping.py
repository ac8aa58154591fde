"""Find the rows of a pipeline that have to wait for its last ones, as on a torus.

    for y, x: t[y][x] = ...                             for y: t[y]; out[y - 1] unless that is out[0]
    for y, x: out[y][x] = t[(y - 1) % n][x] + ...  =>   out[0]

Once those *late* instances are set aside, the others can share a loop over rows.
"""

from functools import reduce

import islpy as isl

from polyscop.autoschedule.group import Group, WorkDependence
from polyscop.autoschedule.linear import LinearForm
from polyscop.autoschedule.work import Work
from polyscop.polyhedra.helpers import bounds

_LONGEST_RUN = 8  # Of late rows.
_ROUNDS = 3  # Edges come in the order of the stages, so only a recurrence needs more than one.
_NEAR = 64  # A dependence that points back by more rows than this wraps around.


def late_instances(group: Group, rows: dict[Work, LinearForm]) -> isl.UnionSet | None:
    """The rows that wait for a far later one, or for a late one. None unless there are a few."""
    times = {work: isl.Map.from_aff(work.to_aff(row)) for work, row in rows.items()}
    late = dict.fromkeys(group.works, isl.Set("{ [row] : false }"))

    def instances(work: Work) -> isl.Set:
        return times[work].intersect_range(late[work]).domain()

    def delay(work: Work, some: isl.Set) -> bool:
        """Make the rows of these instances late, and tell whether that is news."""
        if is_new := not (added := some.apply(times[work])).is_subset(late[work]):
            late[work] = late[work].union(added.remove_divs()).coalesce()
        return is_new

    news = [delay(edge.sink, some) for edge in group.edges for some in _wrapping_sinks(edge, times)]
    for _ in range(_ROUNDS):
        if not any(news) or not all(map(_are_few, late.values())):
            break
        news = [delay(edge.sink, instances(edge.source).apply(edge.pairs.unwrap())) for edge in group.edges]
    found = reduce(isl.UnionSet.union, map(instances, group.works), isl.UnionSet("{ }"))
    return None if any(news) or found.is_empty() else found


def _are_few(rows: isl.Set) -> bool:
    """Whether `rows` are at most two short runs, such as the first and the last."""
    step = isl.Map(f"{{ [row] -> [row + {_LONGEST_RUN}] }}")
    return bool(rows.apply(step).intersect(rows).apply(step).is_disjoint(rows))


def _wrapping_sinks(edge: WorkDependence, times: dict[Work, isl.Map]) -> list[isl.Set]:
    found = []
    for piece in map(isl.Map.from_basic_map, edge.pairs.unwrap().get_basic_maps()):
        distances = piece.apply_domain(times[edge.source]).apply_range(times[edge.sink]).deltas()
        if not distances.is_empty() and bounds(distances)[0].lt(isl.Val(-_NEAR)):
            found.append(piece.range())
    return found

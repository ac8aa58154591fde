"""List every read and write of the loop IR with its place in the tree, and check its counters on the way."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import islpy as isl

from polyscop.analysis.scev import Atom, Polynomial
from polyscop.analysis.scev.polynomial import Interval
from polyscop.loops.ir import ForLoop, If, Nodes, Point, Reference, Run
from polyscop.loops.routine import Routine
from polyscop.verify.checker.claims import Claims, Unproven, require
from polyscop.verify.checker.runs import RunChecker

_Ranges = dict[Atom, Interval]  # The least and the greatest value of each variable that is in scope.


@dataclass(frozen=True, slots=True, eq=False)
class Level:
    """One step down the tree: to which child, and under which condition that runs."""

    position: int
    condition: isl.Set
    loop: ForLoop | Point | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Event:
    """One reference of one run."""

    path: tuple[Level, ...]  # The last has the run's mask.
    reference: Reference
    run: Run
    is_original: bool  # Whether it is an access of the model, rather than one that a rewrite added.

    @property
    def conditions(self) -> list[isl.Set]:
        return [level.condition for level in self.path]


def events_of(routine: Routine, claims: Claims) -> list[Event]:
    """Check every run, and list their references in the order of the text."""
    ranges: _Ranges = {parameter: parameter.interval for parameter in routine.parameters}
    return list(_events(routine.nodes, (), ranges, RunChecker(routine, claims)))


def _events(nodes: Nodes, path: tuple[Level, ...], ranges: _Ranges, runs: RunChecker) -> Iterator[Event]:
    claims = runs.claims
    for position, node in enumerate(nodes):
        here = (*path, Level(position, claims.always))
        if isinstance(node, Run):
            yield from _run_events(node, here, ranges, runs)
        elif isinstance(node, If):
            _check_ranges(node.tests, ranges)
            for side, condition in enumerate(claims.branches(node)):
                body = node.otherwise if side else node.body
                yield from _events(body, (*here, Level(side, condition)), ranges, runs)
        elif isinstance(node, ForLoop):
            _check_ranges((node.lower, node.upper), ranges)
            require(node.step > 0, "a loop does not count upwards")
            if node.stride:
                _check_ranges([node.stride], ranges)
                require(node.step == 1 and node.stride.interval[0] > 0, "a loop does not count upwards")
                require(node.variable not in node.stride.leaves, "a loop's stride changes")
            inside = (*path, Level(position, claims.iterations(node), node))
            span = node.lower.interval[0], node.upper.interval[1]
            yield from _events(node.body, inside, _bind(ranges, node.variable, span, inside, claims), runs)
        else:
            raise Unproven("a tile or a packed subtree was left as it is")


def _run_events(run: Run, path: tuple[Level, ...], ranges: _Ranges, runs: RunChecker) -> Iterator[Event]:
    claims = runs.claims
    for point in run.points:
        path = (*path, Level(0, claims.iterations(point), point))
        ranges = _bind(ranges, point.variable, (0, point.count - 1), path, claims)
    path = (*path, Level(0, claims.all_hold(run.mask)))
    subscripts = (subscript for reference in run.references for subscript in reference.subscripts or ())
    _check_ranges((*run.iteration, *run.mask, *subscripts), ranges)
    for reference, is_original in runs.check(run, [level.condition for level in path]):
        yield Event(path, reference, run, is_original)


def _bind(
    ranges: _Ranges, variable: Atom, span: Interval, path: tuple[Level, ...], claims: Claims
) -> _Ranges:
    """Rewrites and back ends simplify, and choose widths, by the range that a variable claims."""
    require(variable.key not in (other.key for other in ranges), f"the counter {variable} hides another")
    low, high, counter = *variable.interval, Polynomial.of(variable)
    if span[0] < low or high < span[1]:
        outside = claims.holds(counter - (high + 1)).union(claims.holds(-counter + (low - 1)))
        claims.never(outside, f"{variable} may leave its range", [level.condition for level in path])
    return {**ranges, variable: (max(low, span[0]), min(high, span[1]))}


def _check_ranges(polynomials: Iterable[Polynomial], ranges: _Ranges) -> None:
    for leaf in (leaf for polynomial in polynomials for leaf in polynomial.leaves):
        require(leaf in ranges, f"the counter {leaf} is used outside its loop")
        low, high = ranges[leaf]
        require(leaf.interval[0] <= low and high <= leaf.interval[1], f"{leaf} may leave its range")

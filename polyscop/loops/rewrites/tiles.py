"""Split the full tiles, which become straight-line vector code, from the partial ones.

    for k in 0..min(i0 + 3, n - 1):           if j0 + 11 < m:  for k in 0..i0: S(4 rows, 12 lanes)
        for i in i0..i0 + 3, i >= k:    =>    else:  for i in i0..i0 + 3: for k in 0..i0: S(i, masked lanes)
            for j in j0..j0 + 11, j < m:      for k in i0 + 1..min(i0 + 3, n - 1): as before
                S

A tile is full where its bounds hold at its worst corner. The bounds that depend on a loop's counter cut
that loop into a head, a middle and a tail; the others are tested once, outside. This keeps the order.
`edges` makes the code for where they fail.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from polyscop.analysis.scev import Polynomial, extremum
from polyscop.loops.affine import NEVER, Tests, Variable, alternatives, conjuncts, mentions, slope, solve
from polyscop.loops.conversion import can_hold
from polyscop.loops.facts import pruned, unproven, with_plain_subscripts
from polyscop.loops.ir import (
    ForLoop,
    Node,
    Nodes,
    Tile,
    counters,
    descendants,
    guarded,
    looped,
    map_nodes,
    walk,
)
from polyscop.loops.rewrites.edges import edge, lone_edge
from polyscop.loops.rewrites.shapes import as_loops, shape_of
from polyscop.native import Target

_LONGEST_WINDOW = 16


@dataclass(frozen=True, slots=True)
class TileSplitter:
    """Replaces each `Tile` by a run for where it is full, and by other code for where it is not."""

    target: Target

    def split(self, nodes: Nodes, known: Tests = ()) -> Nodes:
        def change(node: Node, here: Tests) -> Nodes | None:
            if isinstance(node, Tile):
                return self._tile(node, here)
            return self._loop(node, here) if isinstance(node, ForLoop) and not node.stride else None

        return map_nodes(nodes, change, known)

    def _tile(self, tile: Tile, known: Tests) -> Nodes:
        shape = shape_of(tile)
        if shape is None or not can_hold(known + shape.full):
            return as_loops(tile.body)
        tests, full = unproven(shape.full, known), with_plain_subscripts((shape.run,), known + shape.full)
        return guarded(tests, full, lone_edge(tile, known, self.target) if tests else ())

    def _loop(self, loop: ForLoop, known: Tests) -> Nodes | None:
        """`loop` cut into head, middle and tail, with full tiles in the middle; None to cut further in."""
        wanted, inside = _demands(loop), known + loop.tests
        demands = [_decided(tests, inside) for tests in wanted]
        every = [test for tests in demands for test in tests]
        varying = conjuncts(test for test in every if mentions([test], [loop.variable]))
        is_linear = all(slope(test, loop.variable) is not None for test in varying)
        if not demands or NEVER in every or not is_linear or not can_hold(inside + varying):
            return None
        lower, upper = solve(unproven(varying, inside), loop.variable)
        first, last = extremum("max", [loop.lower, *lower]), extremum("min", [loop.upper, *upper])
        head = replace(loop, upper=extremum("min", [loop.upper, first - 1]))
        tail = replace(loop, lower=extremum("max", [first, last + 1]))
        fixed = [tuple(test for test in tests if test not in varying) for tests in demands]
        middle = self._versions(replace(loop, lower=first, upper=last), fixed, known)
        has_alternatives = demands != wanted
        before = self._fringe(head, known, has_alternatives) if lower else ()
        return before + middle + (self._fringe(tail, known, has_alternatives) if upper else ())

    def _versions(self, loop: ForLoop, demands: Sequence[Tests], known: Tests) -> Nodes:
        """One copy of the loop for each group of tiles that can be full together, and one for the rest."""
        inside, left = known + loop.tests, []
        possible = [tests for tests in demands if can_hold(inside + tests)]
        if not possible:
            return edge(loop, known, self.target)
        granted = possible[0]
        for tests in possible[1:]:
            if can_hold(inside + granted + tests):
                granted += tests
            else:
                left.append(tests)
        tests = unproven(conjuncts(granted), inside)
        full = looped(loop, self.split(pruned(loop.body, inside + tests), inside + tests))
        return guarded(tests, full, self._versions(loop, left, known) if tests else ())

    def _fringe(self, loop: ForLoop, known: Tests, has_alternatives: bool) -> Nodes:
        """Code for the head or the tail of a loop, where tiles are partial unless an alternative holds."""
        if has_alternatives and (nodes := self._loop(loop, known)):
            return nodes
        return edge(loop, known, self.target) if counters(loop.body, tiles=False) else as_loops((loop,))


def _demands(loop: ForLoop) -> list[Tests]:
    """For each of the deepest tiles in `loop`, the tests under which it is full.

    Empty if that depends on the counters of inner loops.
    """
    below = list(descendants((loop,)))
    if any(isinstance(node, Tile) and len(node.points) > loop.hints.strips_around for node in below):
        return []
    if any(isinstance(node, ForLoop) and node.hints.threads for node in below):
        return []
    inner, candidates = counters(loop.body, tiles=False), []
    for node, path in walk(loop.body):
        if isinstance(node, Tile) and (shape := shape_of(node)) and shape.run.points:
            guards = [t for t in conjuncts(path) if not mentions([t], inner) and slope(t, loop.variable)]
            tests = conjuncts([*_throughout(shape.full, inner, path), *guards])
            depth = sum(mentions(path, [variable]) for variable in inner)
            if not _is_brief(tests, loop):
                candidates.append(((depth, len(shape.run.points)), tests))
    most = max((weight for weight, _ in candidates), default=None)
    demands = [tests for weight, tests in candidates if weight == most]
    return [] if any(mentions(tests, inner) for tests in demands) else demands


def _throughout(tests: Tests, inner: Sequence[Variable], path: Tests) -> Tests:
    """Stronger tests, which hold for all iterations of the short inner loops, such as those over a window."""
    for variable in inner:
        bounds = solve([test for test in path if slope(test, variable)], variable)
        lower, upper = ([bound.constant for bound in side if bound.constant is not None] for side in bounds)
        if lower and upper and min(upper) - max(lower) < _LONGEST_WINDOW:
            ends = {True: Polynomial.of(max(lower)), False: Polynomial.of(min(upper))}
            steps = (slope(test, variable) for test in tests)
            tests = tuple(
                test.substitute({variable: ends[step > 0]}) if step else test
                for test, step in zip(tests, steps, strict=True)
            )
    return tests


def _decided(tests: Tests, known: Tests) -> Tests:
    """`tests`, with each disjunction replaced by its first alternative that can hold under `known`."""
    chosen = tuple(test for test in tests if len(alternatives(test)) == 1)
    for ways in (ways for ways in map(alternatives, tests) if len(ways) > 1):
        chosen += next((way for way in ways if can_hold(known + chosen + way)), (NEVER,))
    return chosen


def _is_brief(tests: Tests, loop: ForLoop) -> bool:
    """Whether the tests hold for only a few iterations, however long the loop is."""
    lower, upper = solve([test for test in tests if slope(test, loop.variable)], loop.variable)
    spans = [high - low for low in lower for high in upper]
    spans += [high - loop.lower for high in upper] + [loop.upper - low for low in lower]
    return any(span.constant is not None and span.constant <= 1 for span in spans)

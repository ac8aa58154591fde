"""Split the full tiles, which become straight-line vector code, from the partial ones.

    for k in 0..min(i0 + 3, n - 1):           if j0 + 11 < m:  for k in 0..i0: S(4 rows, 12 lanes)
        for i in i0..i0 + 3, i >= k:    =>    else:  for i in i0..i0 + 3: for k in 0..i0: S(i, masked lanes)
            for j in j0..j0 + 11, j < m:      for k in i0 + 1..min(i0 + 3, n - 1): as before
                S

A tile is full where its bounds hold at its worst corner. The bounds that depend on a loop's counter cut
that loop into a head, a middle and a tail; the others are tested once, outside. This keeps the order.
Only a tile at an edge is reordered: its rows run one after the other, as they did before they were jammed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from polyscop.analysis.scev import Polynomial, extremum
from polyscop.codegen.affine import ZERO, Tests, conjuncts, mentions, slope, solve
from polyscop.codegen.conversion import can_hold
from polyscop.codegen.facts import pruned, unproven
from polyscop.codegen.tree import (
    COLD,
    If,
    Loop,
    Node,
    Nodes,
    Point,
    Run,
    Tile,
    counters,
    guarded,
    looped,
    map_nodes,
    walk,
)
from polyscop.native import Target


@dataclass(frozen=True, slots=True)
class _Shape:
    """A tile as one run over all its points, and the tests that the points must pass."""

    run: Run
    tests: Tests

    @property
    def full(self) -> Tests:
        """The tests for whether all points pass."""
        corners = []
        for test in self.tests:
            ends = {p.variable: (p.count - 1) * ((slope(test, p.variable) or 0) < 0) for p in self.run.points}
            corners.append(test.substitute({variable: Polynomial.of(end) for variable, end in ends.items()}))
        return conjuncts(corners)


def _shape(tile: Tile) -> _Shape | None:
    """None unless the tile is one convex set of points."""
    nodes, looping = tile.body, []
    tests: list[Polynomial] = []
    while len(nodes) == 1 and not isinstance(nodes[0], Run):
        node = nodes[0]
        if not isinstance(node, If | Loop) or (isinstance(node, If) and node.otherwise):
            return None
        looping += [node.variable] if isinstance(node, Loop) else []
        nodes, tests = node.body, [*tests, *node.tests]
    points = tuple(point for point in tile.points if point.variable in looping)
    if len(nodes) != 1 or not isinstance(nodes[0], Run) or len(points) < len(looping):
        return None
    run = replace(nodes[0], points=points)
    if any(slope(test, point.variable) is None for test in tests for point in points):
        return None
    return (
        None if run.lanes > 1 and run.recipe and not run.recipe.allows_vectors else _Shape(run, tuple(tests))
    )


def _as_loops(nodes: Nodes) -> Nodes:
    """Code for partial tiles, on which LLVM is to spend no effort."""

    def change(node: Node, _: Tests) -> Nodes | None:
        if isinstance(node, Loop):
            return looped(replace(node, hints=COLD), _as_loops(node.body))
        return _as_loops(node.body) if isinstance(node, Tile) else None

    return map_nodes(nodes, change)


@dataclass(frozen=True, slots=True)
class TileSplitter:
    target: Target

    def split(self, nodes: Nodes, known: Tests = ()) -> Nodes:
        def change(node: Node, here: Tests) -> Nodes | None:
            if isinstance(node, Tile):
                return self._tile(node, here)
            return self._loop(node, here) if isinstance(node, Loop) else None

        return map_nodes(nodes, change, known)

    def _tile(self, tile: Tile, known: Tests) -> Nodes:
        shape, partial = _shape(tile), _as_loops(tile.body)
        if shape is None or not can_hold(known + shape.full):
            return partial
        return guarded(unproven(shape.full, known), (shape.run,), partial)

    def _loop(self, loop: Loop, known: Tests) -> Nodes | None:
        """None if the tiles are better split further in."""
        demands = _demands(loop)
        varying = conjuncts(test for tests in demands for test in tests if mentions([test], [loop.variable]))
        if not demands or not can_hold(known + loop.tests + varying):
            return None
        lower, upper = solve(unproven(varying, known + loop.tests), loop.variable)
        first, last = extremum("max", [loop.lower, *lower]), extremum("min", [loop.upper, *upper])
        head = replace(loop, upper=extremum("min", [loop.upper, first - 1]))
        tail = replace(loop, lower=extremum("max", [first, last + 1]))
        fixed = [tuple(test for test in tests if test not in varying) for tests in demands]
        middle = self._versions(replace(loop, lower=first, upper=last), fixed, known)
        return (
            *(self._fringe(head, known) if lower else ()),
            *middle,
            *(self._fringe(tail, known) if upper else ()),
        )

    def _versions(self, loop: Loop, demands: Sequence[Tests], known: Tests) -> Nodes:
        """One copy of the loop for each group of tiles that can be full together, and one for the rest."""
        inside, left = known + loop.tests, []
        possible = [tests for tests in demands if can_hold(inside + tests)]
        if not possible:
            return self._edge(loop, known)
        granted = possible[0]
        for tests in possible[1:]:
            if can_hold(inside + granted + tests):
                granted += tests
            else:
                left.append(tests)
        tests = unproven(conjuncts(granted), inside)
        full = looped(loop, self.split(pruned(loop.body, inside + tests), inside + tests))
        return guarded(tests, full, self._versions(loop, left, known) if tests else ())

    def _fringe(self, loop: Loop, known: Tests) -> Nodes:
        """The head or the tail of a loop, which is no longer than a strip."""
        return self._edge(loop, known) if counters(loop.body, tiles=False) else _as_loops((loop,))

    def _edge(self, loop: Loop, known: Tests) -> Nodes:
        """Partial tiles that last for a whole loop: row by row, with the lanes beyond the edge masked."""
        body = pruned(loop.body, known + loop.tests)
        shapes = [_shape(node) for node, _ in walk(body) if isinstance(node, Tile)]
        rows = {tuple(p for p in shape.run.points if p.lanes == 1) if shape else None for shape in shapes}
        if len(rows) != 1 or None in rows or not self._masks_pay(replace(loop, body=body)):
            return _as_loops(looped(loop, body))
        jammed = rows.pop() or ()
        known += loop.tests + tuple(test for point in jammed for test in point.tests)
        body = map_nodes(body, lambda node, here: _row(node, here) if isinstance(node, Tile) else None, known)
        nodes = looped(loop, body)
        for point in reversed(jammed):
            nodes = looped(Loop(point.variable, ZERO, Polynomial.of(point.count - 1), 1, (), COLD), nodes)
        return nodes

    def _masks_pay(self, loop: Loop) -> bool:
        """Masked gathers are slow everywhere. Masked stores are, without AVX-512, unless they are rare."""
        for inner in (node for node, _ in walk((loop,)) if isinstance(node, Loop)):
            for shape in (_shape(node) for node in _own_tiles(inner)):
                if shape is not None and shape.run.lanes > 1:
                    run = shape.run
                    if run.recipe and not run.recipe.allows_masks:
                        return False
                    for reference in run.references:
                        moves = reference.subscripts is None or mentions(
                            reference.subscripts, [inner.variable]
                        )
                        is_hot = moves and not counters(inner.body, tiles=False)
                        if is_hot and not _is_dense(reference.subscripts, run.points[-1]):
                            return False
                        if is_hot and reference.writes and self.target.vector_bits < 512:
                            return False
        return True


def _own_tiles(node: Loop | If) -> list[Tile]:
    """Those that are in no further loop."""
    children = node.body + (node.otherwise if isinstance(node, If) else ())
    nested = [tile for child in children if isinstance(child, If) for tile in _own_tiles(child)]
    return [child for child in children if isinstance(child, Tile)] + nested


def _is_dense(subscripts: Tests | None, point: Point) -> bool:
    """Whether the lanes touch one element or neighbouring ones."""
    if subscripts is None:
        return False
    slopes = [slope(subscript, point.variable) for subscript in subscripts]
    return all(step == 0 for step in slopes[:-1]) and all(step in (-1, 0, 1) for step in slopes[-1:])


def _row(tile: Tile, known: Tests) -> Nodes:
    """The tile for one value of its jammed points."""
    shape = _shape(tile)
    assert shape is not None
    points = shape.run.points[-1:] if shape.run.lanes > 1 else ()
    strip = tuple(test for point in points for test in point.tests)
    tests = unproven(shape.tests, known + strip)
    mask = tuple(test for test in tests if mentions([test], [point.variable for point in points]))
    lower, upper = solve(mask + strip, points[0].variable) if points else ([], [])
    guard = [test for test in tests if test not in mask] + [high - low for low in lower for high in upper]
    return guarded(unproven(conjuncts(guard), known), (replace(shape.run, points=points, mask=mask),))


def _demands(loop: Loop) -> list[Tests]:
    """What makes each of the loop's weightiest tiles run in full. Nothing, if that depends on inner loops."""
    below = list(walk((loop,)))
    if any(isinstance(node, Loop) and (node.hints.strips or node.hints.threads) for node, _ in below):
        return []
    inner, candidates = counters(loop.body, tiles=False), []
    for node, path in walk(loop.body):
        if isinstance(node, Tile) and (shape := _shape(node)) and shape.run.points:
            guards = [t for t in conjuncts(path) if not mentions([t], inner) and slope(t, loop.variable)]
            tests = conjuncts([*shape.full, *guards])
            depth = sum(mentions(path, [variable]) for variable in inner)
            if not _is_brief(tests, loop):
                candidates.append(((depth, len(shape.run.points)), tests))
    most = max((weight for weight, _ in candidates), default=None)
    demands = [tests for weight, tests in candidates if weight == most]
    every = [test for tests in demands for test in tests]
    return [] if mentions(every, inner) or any(slope(t, loop.variable) is None for t in every) else demands


def _is_brief(tests: Tests, loop: Loop) -> bool:
    """Whether the tests hold for only a few iterations, however long the loop is."""
    lower, upper = solve([test for test in tests if slope(test, loop.variable)], loop.variable)
    spans = [high - low for low in lower for high in upper]
    spans += [high - loop.lower for high in upper] + [loop.upper - low for low in lower]
    return any(span.constant is not None and span.constant <= 1 for span in spans)

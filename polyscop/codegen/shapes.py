"""A tile as a set of points, from which `tiles` and `edges` make straight-line code."""

from dataclasses import dataclass, replace

from polyscop.analysis.scev import Polynomial
from polyscop.codegen.affine import Tests, conjuncts, slope
from polyscop.codegen.tree import (
    COLD,
    If,
    Loop,
    Node,
    Nodes,
    Point,
    Run,
    Tile,
    looped,
    map_nodes,
)


@dataclass(frozen=True, slots=True)
class Shape:
    """A tile as one run over all its points, and the tests that the points must pass."""

    run: Run
    tests: Tests

    @property
    def rows(self) -> tuple[Point, ...]:
        """The points that are jammed."""
        return tuple(point for point in self.run.points if point.lanes == 1)

    def with_points(self, points: tuple[Point, ...]) -> "Shape":
        return Shape(replace(self.run, points=points), self.tests)

    @property
    def full(self) -> Tests:
        """The tests for whether all points pass."""
        corners = []
        for test in self.tests:
            ends = {p.variable: (p.count - 1) * ((slope(test, p.variable) or 0) < 0) for p in self.run.points}
            corners.append(test.substitute({variable: Polynomial.of(end) for variable, end in ends.items()}))
        return conjuncts(corners)


def shape_of(tile: Tile) -> Shape | None:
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
        None if run.lanes > 1 and run.recipe and not run.recipe.allows_vectors else Shape(run, tuple(tests))
    )


def as_loops(nodes: Nodes) -> Nodes:
    """Code for partial tiles, on which LLVM is to spend no effort."""

    def change(node: Node, _: Tests) -> Nodes | None:
        if isinstance(node, Loop):
            return looped(replace(node, hints=COLD), as_loops(node.body))
        return as_loops(node.body) if isinstance(node, Tile) else None

    return map_nodes(nodes, change)

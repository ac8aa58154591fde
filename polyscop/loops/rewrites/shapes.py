"""A tile as a set of points, from which `tiles` and `edges` make straight-line code."""

from dataclasses import dataclass, replace

from polyscop.analysis.scev import Polynomial
from polyscop.analysis.scev.operations import SignChoice
from polyscop.loops.affine import Tests, all_of, alternatives, any_of, conjuncts, mentions, negation, slope
from polyscop.loops.ir import (
    COLD,
    ForLoop,
    If,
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
    def is_convex(self) -> bool:
        return all(
            slope(test, point.variable) is not None for test in self.tests for point in self.run.points
        )

    @property
    def full(self) -> Tests:
        """Tests under which all points pass. Of alternatives, such as `i < j or i > j`, all pass the same."""
        return conjuncts(
            any_of(all_of(map(self._at_worst_corner, parts)) for parts in alternatives(test))
            for test in self.tests + self._interior()
        )

    def _interior(self) -> Tests:
        """The tests under which no subscript is clamped or wraps around: each piece follows the points."""
        variables, tests = [point.variable for point in self.run.points], []
        subscripts = (s for reference in self.run.references for s in reference.subscripts or ())
        for choice in (
            atom for subscript in subscripts for atom in subscript.walk() if isinstance(atom, SignChoice)
        ):
            test, if_negative, otherwise = choice.operands
            if mentions([if_negative], variables) != mentions([otherwise], variables):
                tests.append(test if mentions([otherwise], variables) else negation(test))
        return tuple(t for t in conjuncts(tests) if all(slope(t, v) is not None for v in variables))

    def _at_worst_corner(self, test: Polynomial) -> Polynomial:
        ends = {p.variable: (p.count - 1) * ((slope(test, p.variable) or 0) < 0) for p in self.run.points}
        return test.substitute({variable: Polynomial.of(end) for variable, end in ends.items()})


def shape_of(tile: Tile) -> Shape | None:
    """The tile as a `Shape`; None unless it is one statement under linear tests."""
    nodes, looping = tile.body, []
    tests: list[Polynomial] = []
    while len(nodes) == 1 and not isinstance(nodes[0], Run):
        node = nodes[0]
        if not isinstance(node, If | ForLoop) or (isinstance(node, If) and node.otherwise):
            return None
        looping += [node.variable] if isinstance(node, ForLoop) else []
        nodes, tests = node.body, [*tests, *node.tests]
    points = tuple(point for point in tile.points if point.variable in looping)
    if len(nodes) != 1 or not isinstance(nodes[0], Run) or len(points) < len(looping):
        return None
    run = replace(nodes[0], points=points)
    parts = (part for test in tests for alternative in alternatives(test) for part in alternative)
    if any(slope(part, point.variable) is None for part in parts for point in points):
        return None
    return (
        None if run.lanes > 1 and run.recipe and not run.recipe.allows_vectors else Shape(run, tuple(tests))
    )


def as_loops(nodes: Nodes) -> Nodes:
    """`nodes` with their tiles as plain loops, marked cold so that LLVM does not unroll them."""

    def change(node: Node, _: Tests) -> Nodes | None:
        if isinstance(node, ForLoop):
            return looped(replace(node, hints=COLD), as_loops(node.body))
        return as_loops(node.body) if isinstance(node, Tile) else None

    return map_nodes(nodes, change)

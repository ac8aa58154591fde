"""Loops whose tiles stay partial from the first iteration to the last: at an edge, or on a diagonal.

The loop is repeated for each vector of the tile if only lanes are missing, and otherwise for each row.
Masks switch off the lanes beyond the edge. Within each repetition the tile does not change, so its results
can stay in registers. This moves a loop within a strip outwards, which `strips` has shown to be safe.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from polyscop.analysis.scev import Atom, Polynomial
from polyscop.loops.affine import ZERO, Tests, Variable, conjuncts, mentions, slope, solve, substituted
from polyscop.loops.facts import pruned, unproven
from polyscop.loops.ir import (
    COLD,
    ForLoop,
    If,
    Node,
    Nodes,
    Point,
    Reference,
    Tile,
    counters,
    descendants,
    guarded,
    looped,
    map_nodes,
    runs,
)
from polyscop.loops.rewrites.shapes import Shape, as_loops, shape_of
from polyscop.native import Target


def edge(loop: ForLoop, known: Tests, target: Target) -> Nodes:
    """Code for a loop whose tiles are partial: masked vectors where they pay, else scalar loops."""
    loop = replace(loop, body=pruned(loop.body, known + loop.tests))
    found = [shape_of(node) for node in descendants(loop.body) if isinstance(node, Tile)]
    shapes = [shape for shape in found if shape and shape.is_convex]
    rows = {shape.rows for shape in shapes}
    if len(shapes) < len(runs(loop.body)) or len(rows) != 1 or not _masks_pay(loop, target):
        return as_loops(looped(loop, loop.body))
    by_rows, tests = _by_rows(loop, rows.pop(), known), _all_rows(loop, shapes)
    if tests is None:
        return by_rows
    return guarded(unproven(tests, known), _by_vectors(loop, shapes[0].run.points[-1], known), by_rows)


def _all_rows(loop: ForLoop, shapes: Sequence[Shape]) -> Tests | None:
    """The tests for whether no row is missing, if the tiles are alike and their rows equally long."""
    points = shapes[0].run.points
    if len(points) < 2 or points[-1].lanes == 1 or any(shape.run.points != points for shape in shapes):
        return None
    rows, lanes = [point.variable for point in points[:-1]], [points[-1].variable]
    tests = tuple(test for shape in shapes for test in shape.tests if mentions([test], rows))
    return (
        None if mentions(tests, lanes + counters((loop,), tiles=False)) else Shape(shapes[0].run, tests).full
    )


def _by_rows(loop: ForLoop, rows: Sequence[Point], known: Tests) -> Nodes:
    nodes = _with_masks(loop, lambda shape: shape.with_points(shape.run.points[len(rows) :]), rows, known)
    for point in reversed(rows):
        nodes = _repeated(point, nodes)
    return nodes


def _by_vectors(loop: ForLoop, strip: Point, known: Tests) -> Nodes:
    vector = Point(Variable("vector", strip.count), strip.count // strip.lanes)
    place: dict[Atom, Polynomial] = {
        strip.variable: Polynomial.of(vector.variable) * strip.lanes + strip.variable
    }

    def narrowed(shape: Shape) -> Shape:
        tests = [test for test in shape.tests if not mentions([test], [row.variable for row in shape.rows])]
        narrow = Shape(shape.run.substitute(place), substituted(tests, place))
        return narrow.with_points((*shape.rows, replace(strip, count=strip.lanes)))

    return _repeated(vector, _with_masks(loop, narrowed, [vector], known))


def _repeated(point: Point, body: Nodes) -> Nodes:
    return looped(ForLoop(point.variable, ZERO, Polynomial.of(point.count - 1), 1, (), COLD), body)


def _with_masks(
    loop: ForLoop, part: Callable[[Shape], Shape], around: Sequence[Point], known: Tests
) -> Nodes:
    """The loop with a part of each tile, for one value of the points `around` it."""

    def change(node: Node, here: Tests) -> Nodes | None:
        shape = shape_of(node) if isinstance(node, Tile) else None
        return None if shape is None else _masked(part(shape), here)

    known += loop.tests + tuple(test for point in around for test in point.tests)
    return looped(loop, map_nodes(loop.body, change, known))


def _masked(shape: Shape, known: Tests) -> Nodes:
    """The run under a mask, and under a guard that some lane is on. No test may depend on its rows."""
    if shape.run.lanes == 1:
        return guarded(unproven(shape.tests, known), (shape.run,))
    strip = shape.run.points[-1]
    tests = unproven(shape.tests, known + strip.tests)
    mask = tuple(test for test in tests if mentions([test], [strip.variable]))
    lower, upper = solve(mask + strip.tests, strip.variable)
    guard = [test for test in tests if test not in mask] + [high - low for low in lower for high in upper]
    return guarded(unproven(conjuncts(guard), known), (replace(shape.run, mask=mask),))


def _masks_pay(loop: ForLoop, target: Target) -> bool:
    """Whether masks beat scalar loops here. Masked gathers are slow, and without AVX-512 so are stores."""
    for inner in (node for node in descendants((loop,)) if isinstance(node, ForLoop)):
        shapes = (shape_of(tile) for tile in _own_tiles(inner))
        for run in (shape.run for shape in shapes if shape and shape.run.lanes > 1):
            is_innermost = not counters(inner.body, tiles=False)
            hot = [reference for reference in run.references if is_innermost and _moves(reference, inner)]
            if run.recipe and not run.recipe.allows_masks:
                return False
            if not all(_is_dense(reference.subscripts, run.points[-1]) for reference in hot):
                return False
            if target.vector_bits < 512 and any(reference.writes for reference in hot):
                return False
    return True


def _moves(reference: Reference, loop: ForLoop) -> bool:
    return reference.subscripts is None or mentions(reference.subscripts, [loop.variable])


def _own_tiles(node: ForLoop | If) -> list[Tile]:
    """The tiles in `node` that no further loop lies around."""
    children = node.body + (node.otherwise if isinstance(node, If) else ())
    nested = [tile for child in children if isinstance(child, If) for tile in _own_tiles(child)]
    return [child for child in children if isinstance(child, Tile)] + nested


def _is_dense(subscripts: Tests | None, point: Point) -> bool:
    """Whether the lanes touch one element or neighbouring ones."""
    if subscripts is None:
        return False
    slopes = [slope(subscript, point.variable) for subscript in subscripts]
    return all(step == 0 for step in slopes[:-1]) and all(step in (-1, 0, 1) for step in slopes[-1:])

"""Code for tiles that are partial: at an edge, or on a diagonal.

The code around them, a loop or just the tile, is repeated for each vector of the tile if only lanes are
missing, and otherwise for each row. Masks switch off the lanes beyond the edge. Where masks do not pay, the
whole vectors still run as such, and only the last lanes as scalar code. Within each repetition the tile does
not change, so its results can stay in registers. This moves a loop within a strip outwards, which `strips`
has shown to be safe.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from polyscop.analysis.scev import Atom, Polynomial, extremum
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

_Rewrite = Callable[[Shape, Tests], Nodes]  # From a tile and what is known there to its code.


def edge(loop: ForLoop, known: Tests, target: Target) -> Nodes:
    """Code for a loop whose tiles stay partial from the first iteration to the last."""
    nodes = looped(loop, pruned(loop.body, known + loop.tests))
    shapes = _shapes(nodes)
    if len(shapes) < len(runs(nodes)) or len({shape.rows for shape in shapes}) != 1:
        return as_loops(nodes)
    if not _masks_pay(nodes, target):
        return _whole_vectors(nodes, shapes, known)
    rows, tests = shapes[0].rows, _all_rows(nodes, shapes)
    by_rows = _repeated(rows, _each_tile(nodes, lambda s, here: _masked(_one_row(s), here), rows, known))
    if tests is None:
        return by_rows
    vector = _vector_number(shapes[0])
    by_vectors = _each_tile(nodes, lambda s, here: _masked(_one_vector(s, vector), here), [vector], known)
    return guarded(unproven(tests, known), _repeated([vector], by_vectors), by_rows)


def lone_edge(tile: Tile, known: Tests, target: Target) -> Nodes:
    """Code for a partial tile with no loop of its own, such as the one that clears the sums of a product."""
    shapes = _shapes((tile,))
    if not shapes or shapes[0].run.lanes == 1:
        return as_loops(tile.body)
    if not _can_mask(shapes[0], shapes[0].run.references, target):
        return _whole_vectors((tile,), shapes, known)
    around = [*shapes[0].rows, vector := _vector_number(shapes[0])]
    return _repeated(
        around, _each_tile((tile,), lambda s, here: _masked(_smallest(s, vector), here), around, known)
    )


def _shapes(nodes: Nodes) -> list[Shape]:
    found = (shape_of(node) for node in descendants(nodes) if isinstance(node, Tile))
    return [shape for shape in found if shape and shape.is_convex]


def _all_rows(nodes: Nodes, shapes: Sequence[Shape]) -> Tests | None:
    """The tests for whether no row is missing, if the tiles are alike and their rows equally long."""
    points = shapes[0].run.points
    if len(points) < 2 or not _are_like_vectors(shapes):
        return None
    rows, lanes = [point.variable for point in points[:-1]], [points[-1].variable]
    tests = tuple(test for shape in shapes for test in shape.tests if mentions([test], rows))
    return None if mentions(tests, lanes + counters(nodes, tiles=False)) else Shape(shapes[0].run, tests).full


def _are_like_vectors(shapes: Sequence[Shape]) -> bool:
    return shapes[0].run.lanes > 1 and all(shape.run.points == shapes[0].run.points for shape in shapes)


def _whole_vectors(nodes: Nodes, shapes: Sequence[Shape], known: Tests) -> Nodes:
    """For each row and vector, `nodes` with just that vector if it is whole, and else lane by lane."""
    if not _are_like_vectors(shapes):
        return as_loops(nodes)
    around = [*shapes[0].rows, vector := _vector_number(shapes[0])]
    tests = conjuncts(test for shape in shapes for test in _smallest(shape, vector).full)
    if mentions(tests, counters(nodes, tiles=False)):
        return as_loops(nodes)
    whole = _each_tile(nodes, lambda shape, _: (_smallest(shape, vector).run,), around, known)
    lanes = _each_tile(
        nodes, lambda shape, here: _lane_by_lane(_smallest(shape, vector), here), around, known
    )
    return _repeated(around, guarded(unproven(tests, known + _tests(around)), whole, as_loops(lanes)))


def _vector_number(shape: Shape) -> Point:
    """A point that counts the vectors in a row of the tile."""
    strip = shape.run.points[-1]
    return Point(Variable("vector", strip.count), strip.count // strip.lanes)


def _one_row(shape: Shape) -> Shape:
    return shape.with_points(shape.run.points[len(shape.rows) :])


def _one_vector(shape: Shape, vector: Point) -> Shape:
    """That vector of each row. All rows are taken to be there."""
    strip, rows = shape.run.points[-1], [row.variable for row in shape.rows]
    place: dict[Atom, Polynomial] = {
        strip.variable: Polynomial.of(vector.variable) * strip.lanes + strip.variable
    }
    tests = [test for test in shape.tests if not mentions([test], rows)]
    narrow = Shape(shape.run.substitute(place), substituted(tests, place))
    return narrow.with_points((*shape.rows, replace(strip, count=strip.lanes)))


def _smallest(shape: Shape, vector: Point) -> Shape:
    return _one_vector(_one_row(shape), vector)


def _repeated(points: Sequence[Point], body: Nodes) -> Nodes:
    for point in reversed(points):
        body = looped(ForLoop(point.variable, ZERO, Polynomial.of(point.count - 1), 1, (), COLD), body)
    return body


def _tests(points: Sequence[Point]) -> Tests:
    return tuple(test for point in points for test in point.tests)


def _each_tile(nodes: Nodes, rewrite: _Rewrite, around: Sequence[Point], known: Tests) -> Nodes:
    """`nodes` with their tiles rewritten, for one value of the points `around` them."""

    def change(node: Node, here: Tests) -> Nodes | None:
        shape = shape_of(node) if isinstance(node, Tile) else None
        return None if shape is None else rewrite(shape, here)

    return map_nodes(nodes, change, known + _tests(around))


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


def _lane_by_lane(shape: Shape, known: Tests) -> Nodes:
    """A scalar loop over the lanes of one vector that have work."""
    [strip] = shape.run.points
    tests = unproven(shape.tests, known + strip.tests)
    bounds = tuple(test for test in tests if mentions([test], [strip.variable]))
    lower, upper = solve(bounds + strip.tests, strip.variable)
    loop = ForLoop(strip.variable, extremum("max", lower), extremum("min", upper), 1, (), COLD)
    return guarded(
        [test for test in tests if test not in bounds], looped(loop, (replace(shape.run, points=()),))
    )


def _masks_pay(nodes: Nodes, target: Target) -> bool:
    """Whether masks beat scalar code here, going by what the innermost loops load and store."""
    for inner in (node for node in descendants(nodes) if isinstance(node, ForLoop)):
        is_innermost = not counters(inner.body, tiles=False)
        for shape in filter(None, map(shape_of, _own_tiles(inner))):
            hot = [
                reference for reference in shape.run.references if is_innermost and _moves(reference, inner)
            ]
            if shape.run.lanes > 1 and not _can_mask(shape, hot, target):
                return False
    return True


def _can_mask(shape: Shape, hot: Sequence[Reference], target: Target) -> bool:
    """Masked gathers are slow, and without AVX-512 so are masked stores."""
    run = shape.run
    return (
        (run.recipe is None or run.recipe.allows_masks)
        and all(_is_dense(reference.subscripts, run.points[-1]) for reference in hot)
        and (target.vector_bits >= 512 or not any(reference.writes for reference in hot))
    )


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

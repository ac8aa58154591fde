"""Vectorize the innermost loops that ask for it.

    for j in a..b: S(j)    =>    for j in a..b - 7 by 8: S(two vectors from j)
                                 for j in rest..b - 3 by 4: S(one vector from j)
                                 for j in last..b: S(j)

With AVX-512 one loop of masked vectors takes the place of the last two. `strips` has checked that
no dependence stands in the way.
"""

from dataclasses import replace

from polyscop.analysis.scev import Polynomial, extremum
from polyscop.ir import FloatType
from polyscop.ir.effects import is_square_root
from polyscop.loops.affine import ZERO, Tests, Variable, floor_divide, mentions, slope
from polyscop.loops.ir import (
    COLD,
    ForLoop,
    If,
    Node,
    Nodes,
    Point,
    Run,
    Tile,
    descendants,
    looped,
    map_nodes,
    map_runs,
    runs,
)
from polyscop.native import Target

_LIGHT_BODY = 6  # Instructions, with the loads and the store.
_WINDOW = 9
_UNROLLED_VECTORS = 72


def vectorize_loops(nodes: Nodes, target: Target, refusals: list[str]) -> Nodes:
    def change(node: Node, _: Tests) -> Nodes | None:
        if not isinstance(node, ForLoop):
            return None
        if not _is_straight(node):
            if node.hints.lanes > 1:
                refusals.append("a vector loop is left to LLVM: its counter decides which statements run")
            return None
        node = _with_lanes_for_roots(node, target)
        if node.hints.lanes > 1 and not node.hints.threads and all(map(_allows_vectors, _runs(node))):
            return _vectorized(node, target)
        if node.hints.unroll is None and any(run.lanes > 1 for run in _runs(node)):
            return (replace(node, hints=replace(node.hints, unroll=_unrolling(node))),)
        if node.hints.unroll is None and _only_scatters(node):
            return (replace(node, hints=replace(node.hints, unroll=1)),)
        return None

    return map_nodes(nodes, change)


def scalar_statements(nodes: Nodes) -> list[str]:
    """A message for each statement that is asked to run in vectors and cannot."""
    asking = (
        node
        for node in descendants(nodes)
        if (isinstance(node, ForLoop) and node.hints.lanes > 1)
        or (isinstance(node, Tile) and any(point.lanes > 1 for point in node.points))
    )
    recipes = (run.recipe for node in asking for run, _ in runs(node.body) if run.recipe)
    reason = "it has a loop, a switch, a conditional call or a type that vectors cannot hold"
    return [
        f"the statement at {r.statement.location} is not vectorized: {reason}"
        for r in recipes
        if not r.allows_vectors
    ]


def _unrolling(loop: ForLoop) -> int:
    """For a loop around vectors. Its tile is unrolled enough, unless the loop is as short as a window."""
    trips, copies = loop.trips.constant, sum(run.copies for run in _runs(loop))
    return trips if trips and trips <= _WINDOW and trips * copies <= _UNROLLED_VECTORS else 1


def _with_lanes_for_roots(loop: ForLoop, target: Target) -> ForLoop:
    """Ask for vectors in an independent loop that calls `sqrt`: LLVM will not, because of `errno`."""
    recipes = (run.recipe for run in _runs(loop) if run.recipe)
    roots = [i.type for recipe in recipes for i in recipe.instructions if is_square_root(i)]
    if not roots or not loop.hints.independent or loop.hints.lanes > 1 or loop.hints.is_cold:
        return loop
    assert isinstance(roots[0], FloatType)
    return replace(loop, hints=replace(loop.hints, lanes=target.vector_bits // roots[0].bits))


def _only_scatters(loop: ForLoop) -> bool:
    """Whether it does little but store to every few elements. LLVM's scatters are slower than scalar code."""
    found = _runs(loop)
    stores = {(r.storage, r.subscripts) for run in found for r in run.references if r.writes}
    steps = [slope(subscripts[-1], loop.variable) for _, subscripts in stores if subscripts]
    work = sum(len(run.recipe.instructions) * run.copies for run in found if run.recipe)
    return len(stores) == len(steps) == 1 and abs(steps[0] or 0) > 1 and work <= _LIGHT_BODY


def _runs(loop: ForLoop) -> list[Run]:
    return [run for run, _ in runs(loop.body)]


def _allows_vectors(run: Run) -> bool:
    return run.lanes == 1 and (run.recipe is None or run.recipe.allows_vectors)


def _is_straight(loop: ForLoop) -> bool:
    """Whether every iteration does the same runs."""
    return all(
        isinstance(node, Run) or (isinstance(node, If) and not mentions(node.tests, [loop.variable]))
        for node in descendants(loop.body)
    )


def _vectorized(loop: ForLoop, target: Target) -> Nodes:
    lanes, width = loop.hints.lanes, loop.hints.lanes * loop.hints.vectors
    nodes = _in_strips(loop, loop.lower, width)
    if target.vector_bits >= 512 and all(not run.recipe or run.recipe.allows_masks for run in _runs(loop)):
        return nodes + _in_strips(loop, _after_strips(loop, width), lanes, masked=True)
    if width > lanes:
        nodes += _in_strips(loop, _after_strips(loop, width), lanes)
    return (*nodes, replace(loop, lower=_after_strips(loop, lanes), hints=COLD))


def _after_strips(loop: ForLoop, width: int) -> Polynomial:
    trips = extremum("max", [loop.upper - loop.lower + 1, ZERO])
    return loop.lower + floor_divide(trips, width) * width


def _in_strips(loop: ForLoop, lower: Polynomial, width: int, masked: bool = False) -> Nodes:
    point = Point(Variable("lane", width), width, loop.hints.lanes)
    counter = Polynomial.of(loop.variable) + point.variable

    def widened(run: Run) -> Run:
        mask = (loop.upper - counter,) if masked else ()
        return replace(run.substitute({loop.variable: counter}), points=(*run.points, point), mask=mask)

    hints = replace(
        loop.hints, lanes=1, unroll=loop.hints.unroll or 1, slides=loop.hints.slides and not masked
    )
    upper = loop.upper if masked else loop.upper - (width - 1)
    return looped(ForLoop(loop.variable, lower, upper, width, (), hints), map_runs(loop.body, widened))

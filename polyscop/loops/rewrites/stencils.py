"""Run a stencil in vectors, several rows at a time, so that it loads each element about once.

    for i:                                            for i by 4:
        for j: B[i, j] = f(A[i - 1, j], A[i, j - 1],      for j by 8, sliding: B[i..i + 3, j..j + 7] = ...
                           A[i, j + 1], A[i + 1, j])  for the last i: the same, for one row

Left to LLVM, each read is a load of its own, and most of those cross a cache line. Here jammed rows share
what they read, and the back end shuffles a vector's neighbours out of registers (`codegen.llvm.sliding`).
Only loops that the schedule leaves open are changed. Jammed rows must not touch what another one writes.
"""

from dataclasses import replace

from polyscop.analysis.scev import Polynomial
from polyscop.ir import FloatType, IntType, MemoryInstruction
from polyscop.loops.affine import Tests, Variable, floor_divide, mentions, slope
from polyscop.loops.ir import ForLoop, Hints, Node, Nodes, Point, Run, map_nodes, map_runs, runs
from polyscop.loops.windows import Window, step_along, windows_of
from polyscop.native import Target
from polyscop.passes.widening import has_vector_form

_INDEPENDENT = Hints(independent=True)
_NARROWEST_VECTOR = 256  # Bits. Narrower loads seldom cross a cache line.
_ELEMENT_BITS = {32, 64}  # Smaller elements are widened, and LLVM knows best by how much.
_FEWEST_VECTORS = 4  # In a row whose length is known.
_ROWS = 4
_LARGEST_BODY = 256  # Instructions, after jamming.


def slide_stencils(nodes: Nodes, target: Target) -> Nodes:
    def change(node: Node, _: Tests) -> Nodes | None:
        match node:
            case ForLoop(body=(ForLoop() as inner,)) if lanes := _lanes(inner, target):
                return _in_rows(node, inner, lanes, target)
            case ForLoop() if lanes := _lanes(node, target):
                return (_sliding(node, lanes),) if 0 < _carried(node, lanes) <= _room(target) else None
        return None

    return map_nodes(nodes, change) if target.vector_bits >= _NARROWEST_VECTOR else nodes


def _lanes(loop: ForLoop, target: Target) -> int:
    """The lanes for an innermost loop that does plain arithmetic along rows, and 0 for any other."""
    if (
        loop.hints != _INDEPENDENT
        or loop.step != 1
        or not all(_is_plain(n, loop.variable) for n in loop.body)
    ):
        return 0
    types = [reference.storage.element_type for run, _ in runs(loop.body) for reference in run.references]
    bits = {type.bits if isinstance(type, IntType | FloatType) else 0 for type in types}
    if not bits or not bits <= _ELEMENT_BITS:
        return 0
    lanes, trips = target.vector_bits // max(bits), loop.trips.constant
    return lanes if trips is None or trips >= _FEWEST_VECTORS * lanes else 0


def _is_plain(node: Node, counter: Variable) -> bool:
    """Whether this is one instance without branches or calls, whose accesses stay or step by one element."""
    if not isinstance(node, Run) or node.points or not node.recipe or node.recipe.statement.exit is not None:
        return False
    return (
        node.recipe.allows_vectors
        and all(isinstance(i, MemoryInstruction) or has_vector_form(i) for i in node.recipe.instructions)
        and all(step_along(r, counter) in ((1,) if r.writes else (0, 1)) for r in node.references)
    )


def _windows(loop: ForLoop, lanes: int) -> list[Window]:
    return windows_of([one for run, _ in runs(loop.body) for one in run.one_by_one()], loop.variable, lanes)


def _carried(loop: ForLoop, lanes: int) -> int:
    """How many vectors each iteration would hand to the next."""
    return sum(window.span > 0 for window in _windows(loop, lanes))


def _room(target: Target) -> int:
    """The registers that carried vectors may take."""
    return target.vector_registers // 2


def _sliding(loop: ForLoop, lanes: int) -> ForLoop:
    return replace(loop, hints=replace(loop.hints, lanes=lanes, slides=True))


def _in_rows(outer: ForLoop, inner: ForLoop, lanes: int, target: Target) -> Nodes | None:
    """`outer` in strips of jammed rows, and then its last rows one by one.

    None unless that halves the loads. Otherwise walking so many rows at once costs more than it saves.
    """
    size = sum(len(run.recipe.instructions) for run, _ in runs(inner.body) if run.recipe)
    if _ROWS * size > _LARGEST_BODY or not _can_jam(outer, inner):
        return None
    jammed = _jammed(inner, outer.variable)
    one, together = len(_windows(inner, lanes)), len(_windows(jammed, lanes))
    if not one < together <= _ROWS * one // 2 or _carried(jammed, lanes) > _room(target):
        return None
    rest = outer.lower + floor_divide(outer.trips, _ROWS) * _ROWS
    return (
        replace(outer, upper=outer.upper - (_ROWS - 1), step=_ROWS, body=(_sliding(jammed, lanes),)),
        replace(outer, lower=rest, body=(_sliding(inner, lanes),)),
    )


def _can_jam(outer: ForLoop, inner: ForLoop) -> bool:
    """Whether the rows are equally long, and each has its own row of every array that is written."""
    if outer.hints not in (Hints(), _INDEPENDENT) or outer.step != 1:
        return False
    references = [reference for run, _ in runs(inner.body) for reference in run.references]
    return not mentions([inner.lower, inner.upper], [outer.variable]) and all(
        any(slope(subscript, outer.variable) for subscript in (write.subscripts or ())[:-1])
        and all(
            other.subscripts == write.subscripts for other in references if other.storage is write.storage
        )
        for write in references
        if write.writes
    )


def _jammed(inner: ForLoop, counter: Variable) -> ForLoop:
    point = Point(Variable("row", _ROWS), _ROWS)

    def copied(run: Run) -> Run:
        return replace(run.substitute({counter: Polynomial.of(counter) + point.variable}), points=(point,))

    return replace(inner, body=map_runs(inner.body, copied))

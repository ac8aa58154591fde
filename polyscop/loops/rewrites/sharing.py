"""Decide how threads share each parallel loop: in how many chunks, and from what amount of work."""

from dataclasses import replace
from math import prod

from polyscop.analysis.scev import Polynomial, extremum
from polyscop.loops.affine import ZERO, Tests, Variable, floor_divide, magnitude, mentions
from polyscop.loops.ir import ForLoop, If, Node, Nodes, Run, Team, descendants, map_nodes

LEAST_WORK = 1 << 14  # Statement instances. Waking a team costs about as much as a few thousand of them.
CHUNKS_PER_WORKER = 32  # Where iterations differ in their work.


def form_teams(nodes: Nodes, threads: int) -> Nodes:
    def change(node: Node, _: Tests) -> Nodes | None:
        if not isinstance(node, ForLoop) or not node.hints.threads:
            return None
        chunks = threads * (CHUNKS_PER_WORKER if _is_uneven(node) else 1)
        return (replace(node, team=Team(threads, chunks, (_work((node,)) - LEAST_WORK, node.trips - 2))),)

    return map_nodes(nodes, change)


def share_iterations(loop: ForLoop, team: Team) -> tuple[Variable, Nodes]:
    """A variable for the number of a worker, and the part of the loop that this worker runs."""
    threads, chunks = team.workers, team.chunks
    worker = Variable("worker", threads)
    if loop.stride:  # Its tiles are dealt out in turn.
        return worker, (
            replace(loop, lower=loop.lower + loop.stride * worker, stride=loop.stride * threads, team=None),
        )
    chunk = Variable("chunk", chunks + threads)
    size = floor_divide(loop.trips + (chunks - 1), chunks) * loop.step
    lower = loop.lower + size * chunk
    upper = extremum("min", [loop.upper, lower + size - 1])
    part = replace(loop, lower=lower, upper=upper, team=None)
    return worker, (ForLoop(chunk, Polynomial.of(worker), Polynomial.of(chunks - 1), threads, (part,)),)


def _is_uneven(loop: ForLoop) -> bool:
    """Whether the counter decides how long some loop below runs, other than by cutting a tile short."""
    inner = [node for node in descendants(loop.body) if isinstance(node, ForLoop)]
    dependent = [loop.variable]
    for node in inner:
        ends = [atom.operands for bound in (node.lower, node.upper) for atom in bound.atoms]
        spans = [node.upper - node.lower, *(end - node.lower for operands in ends for end in operands)]
        if mentions([node.lower, node.upper], dependent):
            if not any(span.constant is not None and span.constant > 0 for span in spans):
                return True
            dependent.append(node.variable)
    return False


def _work(nodes: Nodes) -> Polynomial:
    """About how many instances run, counting up to `LEAST_WORK`. Inner loops are judged at the middle."""
    total = ZERO
    for node in nodes:
        if isinstance(node, Run):
            total += prod(point.count for point in node.points)
        elif isinstance(node, ForLoop):
            inner = _work(node.body).substitute({node.variable: floor_divide(node.lower + node.upper, 2)})
            total += _capped(node.trips) * _capped(inner)
        elif isinstance(node, If):
            total += _work(node.body or node.otherwise)
        else:
            total += _work(node.body)
        if len(total.key) > 4000 or total.interval[0] >= LEAST_WORK:  # So involved a nest is no small job.
            return Polynomial.of(LEAST_WORK)
    return total


def _capped(count: Polynomial) -> Polynomial:
    return count if magnitude(count) <= LEAST_WORK else extremum("min", [count, Polynomial.of(LEAST_WORK)])

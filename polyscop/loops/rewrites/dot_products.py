"""Take two steps at a time through a tile that sums products of 8-bit or 16-bit integers.

    for k in 0..n:                         for k in 0..n - 1 by 2, in pairs:
        r[i, j] += A[i, k] * B[k, j]   =>      for step < 2: r[i, j] += A[i, k + step] * B[k + step, j]
                                           for the last k, if one is left: r[i, j] += A[i, k] * B[k, j]

The instances keep their order. The back end adds the two products to each other first, which x86 does in one
instruction (`codegen.llvm.dot_products`). That is exact, as sums that wrap are associative. Nothing but the
next step may see a partial sum, so each statement must do no more than add to its own registers.
"""

from dataclasses import replace

from polyscop.analysis.scev import Polynomial
from polyscop.ir import Instruction
from polyscop.ir.effects import has_side_effects
from polyscop.loops.affine import Tests, Variable, floor_divide, mentions
from polyscop.loops.ir import COLD, ForLoop, Home, Node, Nodes, Point, Run, map_nodes, map_runs, runs
from polyscop.scop.model import MemoryAccess, Origin


def pair_products(nodes: Nodes) -> Nodes:
    return map_nodes(nodes, _paired)


def summed_product(run: Run) -> tuple[Instruction, Instruction] | None:
    """The product and the sum, if all that `run` does is `register += x * y` with narrow factors."""
    if run.recipe is None or run.recipe.statement.exit is not None or len(run.recipe.narrow_products) != 1:
        return None
    [(product, total)] = run.recipe.narrow_products.items()
    writes = [reference for reference in run.references if reference.writes]
    if len(writes) != 1 or writes[0].storage.home is not Home.REGISTERS or writes[0].access is None:
        return None
    reads = [r for r in run.references if r.storage is writes[0].storage and not r.writes]
    if len(reads) != 1 or reads[0].subscripts != writes[0].subscripts or reads[0].access is None:
        return None
    old, store = reads[0].access.value, writes[0].access.value
    is_update = (
        _stores_only(writes[0].access, total)
        and [i for i in run.recipe.instructions if old in i.operands] == [total]
        and not any(has_side_effects(i) for i in run.recipe.instructions if i is not store)
    )
    return (product, total) if is_update else None


def _stores_only(write: MemoryAccess, value: Instruction) -> bool:
    if write.origin is Origin.EXPLICIT:
        return isinstance(write.value, Instruction) and write.value.operands[0] is value
    return list(write.stored_values) == [value]


def _paired(loop: Node, _: Tests) -> Nodes | None:
    if not isinstance(loop, ForLoop) or loop.step != 1 or loop.hints.is_cold or not _only_sums(loop):
        return None
    step = Point(Variable("step", 2), 2)

    def twice(run: Run) -> Run:
        shifted = run.substitute({loop.variable: Polynomial.of(loop.variable) + step.variable})
        return replace(shifted, points=(step, *run.points))

    pairs = replace(loop.hints, pairs=True, unroll=loop.hints.unroll and max(1, loop.hints.unroll // 2))
    both = replace(loop, upper=loop.upper - 1, step=2, body=map_runs(loop.body, twice), hints=pairs)
    last = replace(loop, lower=loop.lower + floor_divide(loop.trips, 2) * 2, hints=COLD)
    return (both,) if loop.trips.constant and loop.trips.constant % 2 == 0 else (both, last)


def _only_sums(loop: ForLoop) -> bool:
    """Whether the body is vector runs that each add to registers that no other run touches."""
    if not all(isinstance(run, Run) and run.lanes > 1 and summed_product(run) for run in loop.body):
        return False
    found = [run for run, _ in runs(loop.body)]
    written = [reference.storage for run in found for reference in run.references if reference.writes]
    touches = sum(reference.storage in written for run in found for reference in run.references)
    is_fixed = not any(mentions(run.mask, [loop.variable]) for run in found)
    return is_fixed and len(set(written)) == len(found) and touches == 2 * len(found)

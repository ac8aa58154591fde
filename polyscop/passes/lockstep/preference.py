"""Whether a nest is better left to this pass than given a new schedule.

New loops spread scalars over temporary arrays, and then no longer have the shapes that this pass looks for.
The scheduler still has the better means for column walks, and for deep nests that reuse what they load.
"""

from collections.abc import Collection

from polyscop.analysis.loops import Loop
from polyscop.analysis.scev import scalar_evolution
from polyscop.analysis.scev.evolution import has_evolution
from polyscop.ir import Load, MemoryInstruction, Store
from polyscop.native import Target
from polyscop.passes.exits.shape import Unsuitable
from polyscop.passes.lockstep.counted import CountedLoop
from polyscop.passes.lockstep.extremum_loops import plan_extrema
from polyscop.passes.lockstep.inner_loops import plan_lockstep
from polyscop.passes.sweeps import is_sweep

_LONGEST_SLIDE = 4


def prefers_lockstep(loops: Collection[Loop], target: Target) -> bool:
    """Whether this pass vectorizes some innermost ones of `loops`, and the others need no new order."""
    depths = {loop: sum(outer in loops for outer in loop.nest) for loop in loops}
    innermost = [loop for loop in loops if not any(child in loops for child in loop.children)]
    served = [loop for loop in innermost if _is_served(loop, depths[loop], target)]
    return bool(served) and all(
        loop in served or (depths[loop] < 3 and _is_plain(loop)) for loop in innermost
    )


def _is_served(loop: Loop, depth: int, target: Target) -> bool:
    try:
        counted = CountedLoop(loop)
        if loop.children:
            return plan_lockstep(counted, target) is not None
        plan = plan_extrema(counted, target)
    except Unsuitable:
        return False
    return (
        plan is not None
        and _streams(loop)
        and not _is_window(loop)
        and (depth < 3 or bool(counted.writers) or not _reuses(counted))
    )


def _is_window(loop: Loop) -> bool:
    """Whether an outer loop slides what `loop` reads by a few elements, as in pooling. It is short then."""
    evolution, layout = scalar_evolution(loop.header.function), loop.header.function.module.layout
    for load in (i for block in loop.blocks for i in block if isinstance(i, Load)):
        address = evolution.modular(load.pointer)
        steps = (
            parts[1].constant for each in loop.nest if (parts := address.split(evolution.iteration(each)))
        )
        if sum(0 < abs(step or 0) <= _LONGEST_SLIDE * layout.size(load.type) for step in steps) > 1:
            return True
    return False


def _is_plain(loop: Loop) -> bool:
    """Whether no iteration waits for the one before, so that LLVM vectorizes the loop as it stands."""
    evolution = scalar_evolution(loop.header.function)
    stored = [i.pointer for block in loop.blocks for i in block if isinstance(i, Store)]
    moving = [value for value in (*loop.header.phis, *stored) if has_evolution(value)]
    return (
        len(moving) == len(loop.header.phis) + len(stored)
        and all(evolution.iteration(loop) in evolution.modular(value).leaves for value in moving)
        and _streams(loop)
        and not is_sweep(loop)
    )


def _reuses(counted: CountedLoop) -> bool:
    """Whether a load reads the same elements again in each iteration of one of the two loops around."""
    evolution = scalar_evolution(counted.function)
    addresses = [evolution.modular(i.pointer) for i in counted.instructions if isinstance(i, Load)]
    return any(
        evolution.iteration(counted.loop) in address.leaves
        and evolution.iteration(outer) not in address.leaves
        for address in addresses
        for outer in counted.loop.nest[-3:-1]
    )


def _streams(loop: Loop) -> bool:
    """Whether each access that follows the counter of an innermost loop moves by at most one element."""
    evolution, layout = scalar_evolution(loop.header.function), loop.header.function.module.layout
    for access in (i for block in loop.blocks for i in block if isinstance(i, MemoryInstruction)):
        parts = evolution.modular(access.pointer).split(evolution.iteration(loop))
        stride = parts[1].constant if parts else 0
        if stride is None or abs(stride) > layout.store_size(access.accessed_type):
            return False
    return not loop.children

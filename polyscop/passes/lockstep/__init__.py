"""Vectorize loops whose control depends on data, by giving each lane an iteration of its own.

    inner_loops      the `while` loops of neighbouring iterations run side by side, under masks
    extremum_loops   each lane keeps a minimum or maximum with its position, and the lanes are compared after

Each lane does the source's operations in the source's order. A round of lanes stores nothing until it has
tested that none of its loads reads what it stores. If a test fails, the original loop takes over.

Analysis: `counted`, `body`, `totals`, `overlap`, `extrema` and `cost`.
Rewriting: `frame`, `lanes`, `masking`, `memory` and `replay`.
"""

from collections.abc import Collection

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.ir import Block, Function
from polyscop.native import Target
from polyscop.passes.exits.shape import Unsuitable
from polyscop.passes.lockstep.counted import CountedLoop
from polyscop.passes.lockstep.extremum_loops import plan_extrema, vectorize_extrema
from polyscop.passes.lockstep.inner_loops import plan_lockstep, run_in_lockstep
from polyscop.support.diagnostics import Location, Remark

STAGE = "lockstep"


def lockstep(function: Function, target: Target, spared: Collection[Location] = ()) -> list[Remark]:
    """Vectorize the loops of `function` that gain by it, except in the nests at the `spared` places."""
    forest = loop_forest(function)
    loops = [loop for loop in forest.loops if not any(outer.location in spared for outer in loop.nest)]
    loops.sort(key=lambda loop: (not loop.children, -loop.depth))
    remarks: dict[Loop, Remark] = {}
    done: list[Loop] = []
    for loop, place in [(loop, loop.location) for loop in loops]:
        if any(loop in other or other in loop for other in done):
            continue
        try:
            if words := _try_loop(loop.header, target):
                remarks = {o: remark for o, remark in remarks.items() if o not in loop and loop not in o}
                remarks[loop] = Remark(STAGE, place, words)
                done.append(loop)
        except Unsuitable as reason:
            if not any(inner in loop for inner in remarks):
                remarks[loop] = Remark(STAGE, place, f"its iterations do not share vectors: {reason}", False)
    return list(remarks.values())


def _try_loop(header: Block, target: Target) -> str | None:
    """Say what was done, if anything. Raises `Unsuitable` only for a loop of a kind that this pass is for."""
    loop = loop_forest(header.function).headed_by(header)
    assert loop is not None
    try:
        counted = CountedLoop(loop)
    except Unsuitable:
        return None
    if loop.children and (nest := plan_lockstep(counted, target)):
        run_in_lockstep(nest)
        return nest.describe()
    if not loop.children and (single := plan_extrema(counted, target)):
        vectorize_extrema(single)
        return single.describe()
    return None

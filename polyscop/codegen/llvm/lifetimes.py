"""Give new code lifetime markers for the program's variables, in place of those inside the SCoP.

A variable that is declared in the SCoP lives from the start of the new code. One that is sure to be dead
after the SCoP dies at its end. Lifetimes so only grow, which is safe. A variable whose markers are of no
such form loses them all, and lives as long as the function.
"""

from collections.abc import Collection

from polyscop.analysis.lifetimes import markers, precedes
from polyscop.ir import PTR, VOID, Alloca, Builder, Twin, Value
from polyscop.loops.variables import declaration_in, is_local_to
from polyscop.scop import Scop


def mark_lifetimes(scop: Scop, twin: Twin, first: Builder, last: Builder, on_heap: Collection[Value]) -> None:
    """`first` and `last` insert at the two ends of the new code. It does not use the slots of `on_heap`."""
    inside = set(scop.blocks)
    ways_out = [block.terminator for block in scop.exit.predecessors if block in inside]
    for variable in scop.function.instructions():
        if not isinstance(variable, Alloca) or variable in on_heap:
            continue
        starts, ends = ([m for m in markers(variable, e) if m.block in inside] for e in ("start", "end"))
        slot = twin[variable]
        if not (starts or ends) or not markers(slot, "start"):
            continue
        if starts and not declaration_in(scop, variable):
            for marker in markers(slot, "start") + markers(slot, "end"):
                marker.erase()
            continue
        if starts:
            first.intrinsic("lifetime.start", VOID, slot, overloads=[PTR], attributes=[])
        final = (end for end in ends if all(precedes(start, end) for start in starts))
        if is_local_to(scop, variable) or any(all(precedes(end, way) for way in ways_out) for end in final):
            last.intrinsic("lifetime.end", VOID, slot, overloads=[PTR], attributes=[])

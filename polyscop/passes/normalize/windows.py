"""Unroll a nest's short inner loops of constant length, such as those over a window or a pixel's channels.

    for y, x:                                     for y, x:
        for d in -1..1: s += a[y][x + d]    =>        s += a[y][x - 1];  s += a[y][x];  s += a[y][x + 1]

Tests and table look-ups that depend on the short counter become constants, and the scheduler sees the long
loops as innermost. Where the counter is a pointer, its tests for the end are decided here.
"""

from typing import cast

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev import scalar_evolution
from polyscop.ir import FALSE, PTR, TRUE, Builder, Compare
from polyscop.ir.edit import remove_unreachable_blocks
from polyscop.passes.normalize.copying import Outcome, size_of, unroll

MAX_TRIPS = 9
MAX_INSTRUCTIONS = 1200  # Of one short loop with those in it, once unrolled.
_NEAR = 1 << 31  # Bytes, within which no address comes round again.


def short_loops(nest: Loop) -> list[tuple[Loop, int]]:
    """The loops to unroll, inner before outer, with how often each jumps back. Two long loops must remain."""
    evolution = scalar_evolution(nest.header.function)
    found: dict[Loop, tuple[int, int]] = {}  # With the size after unrolling.
    loops = [loop for loop in loop_forest(nest.header.function).loops if loop in nest]
    for loop in reversed(loops):
        count = evolution.backedge_count(loop)
        if (
            count
            and count.constant is not None
            and 0 < count.constant <= MAX_TRIPS
            and all(c in found for c in loop.children)
        ):
            size = count.constant * (size_of(loop) + sum(found[c][1] - size_of(c) for c in loop.children))
            found |= {loop: (count.constant, size)} if size <= MAX_INSTRUCTIONS else {}
    is_deep = any(loop.depth > nest.depth for loop in loops if loop not in found)
    return [(loop, count) for loop, (count, _) in found.items()] if is_deep else []


def unroll_windows(nest: Loop) -> Outcome:
    function, chosen = nest.header.function, [(loop.header, count) for loop, count in short_loops(nest)]
    for header, count in chosen:
        loop = loop_forest(function).headed_by(header)
        assert loop is not None
        latch = unroll(loop, count + 1)
        for phi in header.phis:  # The last copy is sure to leave.
            phi.replace_and_erase(phi.value_from(loop.entering[0]))
        never = function.add_block()
        latch.terminator.replace_operand(header, Builder(never).unreachable().block)
        latch.terminator.metadata.pop("llvm.loop", None)
        remove_unreachable_blocks(function)
    _decide_pointer_tests(cast(Loop, loop_forest(function).headed_by(nest.header)))
    return Outcome([nest.header], "short inner loops unrolled")


def _decide_pointer_tests(nest: Loop) -> None:
    """Fold what is left of `p != end`, where the two lie a constant distance apart."""
    evolution = scalar_evolution(nest.header.function)
    tests = (i for block in nest.blocks for i in block if isinstance(i, Compare) and i.left.type == PTR)
    gaps = {test: (evolution.signed(test.left) - evolution.signed(test.right)).constant for test in tests}
    for test, gap in gaps.items():
        if gap is not None and abs(gap) < _NEAR and test.predicate in ("eq", "ne"):
            test.replace_and_erase(TRUE if (gap == 0) == (test.predicate == "eq") else FALSE)

"""Unroll a loop that rotates its buffers, until each pointer is the same in every iteration.

    for t:                                  for t by 2:
        next[i] = f(now[i])          =>         next[i] = f(now[i]);  leave if this was the last step
        swap(now, next)                         now[i] = f(next[i])

Value numbering then finds that the pointers are fixed, and the model sees two ordinary arrays.
"""

from math import lcm

from polyscop.analysis.loops import Loop
from polyscop.ir import Phi, PointerType, Value
from polyscop.passes.normalize.copying import Outcome, size_of, unroll

MAX_PERIOD = 4
MAX_INSTRUCTIONS = 1200  # After unrolling.


def rotating_loop(loop: Loop) -> int:
    """After how many iterations the pointers that `loop` rotates are back; 0 if it is not to be unrolled."""
    period = lcm(*(_period(phi, loop) for phi in loop.header.phis if isinstance(phi.type, PointerType)))
    return period if 1 < period <= MAX_PERIOD and period * size_of(loop) <= MAX_INSTRUCTIONS else 0


def _period(phi: Phi, loop: Loop) -> int:
    """The length of the cycle of PHIs that `phi` is on, or 1."""
    value: Value = phi
    for length in range(1, len(loop.header.phis) + 1):
        if not isinstance(value, Phi) or value.block is not loop.header:
            break
        value = value.value_from(loop.latches[0])
        if value is phi:
            return length
    return 1


def unroll_rotations(loop: Loop) -> Outcome:
    period = rotating_loop(loop)
    unroll(loop, period)
    return Outcome([loop.header], f"unrolled by {period}, so that the buffers that it swaps stay in place")

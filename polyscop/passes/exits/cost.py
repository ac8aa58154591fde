"""Whether vector code pays, and how many vectors to test at once. Costs count machine instructions."""

from collections.abc import Sequence

from polyscop.ir import DIVISIONS, Call, Cast, DataLayout, Instruction, Load, VectorType
from polyscop.native import Target
from polyscop.passes.exits.body import Stream
from polyscop.passes.widening import LARGEST_SHUFFLED_STRIDE, is_lane_type

_LOOP_OVERHEAD = 2  # Counting and branching.
_SPREAD_ELEMENT = 4  # Moving one element into or out of a lane takes a whole cycle.
_SPREAD_STORE = 8
_REQUIRED_GAIN = 1.5
_DEAR_IN_VECTORS = {**dict.fromkeys(DIVISIONS, 4), "ctlz": 6, "cttz": 6, "ctpop": 5}
_DEAR_IN_64_BIT_LANES = ("mul", "sitofp", "uitofp", "fptosi", "fptoui")  # AVX-512 is the first to have them.


def scalar_cost(work: Sequence[Instruction], streams: Sequence[Stream]) -> int:
    return _LOOP_OVERHEAD + len(streams) + sum(not isinstance(step, Load | Cast) for step in work) + 1


def vector_cost(
    work: Sequence[Instruction], streams: Sequence[Stream], lanes: int, factor: int, target: Target
) -> int:
    """The machine instructions for one vector of `work`. `streams` has an entry for each load and store."""
    total = 0
    for step in work:
        if not isinstance(step, Load):
            total += _registers(step, lanes, step.function.module.layout, target) * _weight(step, target)
    for stream in streams:
        gap, rest = divmod(abs(stream.address.step) // factor, stream.size)
        registers = -(-lanes * stream.size * 8 // target.vector_bits)
        is_spread = rest or gap > (1 if stream.new else LARGEST_SHUFFLED_STRIDE)
        total += (
            (_SPREAD_STORE if stream.new else _SPREAD_ELEMENT) * lanes
            if is_spread
            else registers * max(1, 2 * gap - 1)
        )
    return total


def _registers(step: Instruction, lanes: int, layout: DataLayout, target: Target) -> int:
    values = [step, *(step.arguments if isinstance(step, Call) else step.operands)]
    bits = max(layout.bits(VectorType(lanes, value.type)) for value in values if is_lane_type(value.type))
    return -(-bits // target.vector_bits)


def _weight(step: Instruction, target: Target) -> int:
    name = step.intrinsic if isinstance(step, Call) else step.opcode
    is_wide = any(getattr(value.type, "bits", 0) > 32 for value in (step, *step.operands))
    if name in _DEAR_IN_64_BIT_LANES and is_wide and target.vector_bits < 512:
        return 4
    return _DEAR_IN_VECTORS.get(name, 1)


def is_profitable(scalar: int, vector: int, iterations: int) -> bool:
    return _REQUIRED_GAIN * vector <= scalar * iterations


def interleaving(vector: int, target: Target) -> int:
    """How many vectors of the cost `vector` to test at once.

    They should hide the cost of the branch, and still fit in registers.
    """
    return next(count for count in (4, 2, 1) if count == 1 or count * vector <= 3 * target.vector_registers)


def lead_in(iterations: int, only_tests: bool) -> int:
    """How many iterations run as scalar code first, given how many a vector holds.

    Entering and leaving vector code takes as long as 20 to 40 scalar iterations, and nothing tells how
    long a loop will run. Waiting for somewhat longer than that bounds the loss wherever the loop ends.
    A search through narrow data wins the cost back soonest, as no iteration is done again after a stop.
    """
    return 32 if only_tests and iterations >= 16 else 64

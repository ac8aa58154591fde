"""How many lanes a round gets, and whether it beats the scalar loop on a typical out-of-order core."""

from polyscop.analysis.loops import Loop
from polyscop.ir import (
    DIVISIONS,
    I64,
    Call,
    Cast,
    ConstantInt,
    FloatType,
    GetElementPtr,
    Instruction,
    Load,
    Phi,
    Store,
    Value,
)
from polyscop.native import Target
from polyscop.passes.lockstep.body import VectorBody
from polyscop.passes.lockstep.lanes import RoundShape

_TRIPS = 10  # Guessed for each inner loop.
_GATHER = 2.0  # Cycles for each lane.
_SCALAR, _VECTOR = 0.33, 0.5  # Cycles between the starts of two simple instructions.
_LEAST_WORK = 4  # Instructions. A loop such as `while (x > pi) x -= 2 * pi` seldom repeats.
_GAIN = 1.3  # The least that is worth the tests.
_GAIN_IN_NEST = 2.5  # The core overlaps short scalar inner loops by itself.
_GAIN_IF_DIVERGENT = 3.2  # All lanes wait for the slowest one.


def round_shape(body: VectorBody, target: Target) -> RoundShape:
    """Vectors of the widest type in the hottest code, and as many of them as have registers."""
    layout = body.counted.function.module.layout
    hot = [i for i in body.instructions if i in body.varying and (not body.inner or _depth(body, i))]
    data = [i for i in hot if isinstance(i, Load) or isinstance(i.type, FloatType) or _is_inner_phi(body, i)]
    bits = max([32, *(layout.bits(instruction.type) for instruction in data)])
    carried = sum(isinstance(i, Phi) and body.counted.forest.headed_by(i.block) is not None for i in hot)
    vectors = 4 if 4 * carried <= target.vector_registers * 3 // 4 else 2
    return RoundShape(max(2, target.vector_bits // bits), vectors, target)


def _is_inner_phi(body: VectorBody, instruction: Instruction) -> bool:
    return isinstance(instruction, Phi) and _depth(body, instruction) > 0


def _depth(body: VectorBody, instruction: Instruction) -> int:
    return sum(instruction in loop for loop in body.inner)


def gains(body: VectorBody, shape: RoundShape) -> bool:
    if body.inner and sum(not _is_free(i) for i in body.instructions if _depth(body, i)) < _LEAST_WORK:
        return False
    scalar, vector = _cycles(body, shape)
    return (
        vector * (_GAIN_IF_DIVERGENT if body.divergent else _GAIN_IN_NEST if body.inner else _GAIN) < scalar
    )


def break_even(body: VectorBody, shape: RoundShape) -> int:
    """At how many positions within a vector lanes must be on, for a step of a divergent loop to pay."""
    scalar, vector = _cycles(body, shape)
    return max(1, min(int(vector * shape.width / scalar) + 2, shape.lanes * 5 // 8))


def _cycles(body: VectorBody, shape: RoundShape) -> tuple[float, float]:
    """For one iteration of the outer loop: as it is, and in a round with no idle lanes."""
    scalar = vector = 0.0
    for loop in (body.loop, *body.inner):
        own = [i for i in body.instructions if body.counted.forest.innermost(i.block) is loop]
        weight = _TRIPS ** (loop.depth - body.loop.depth)
        scalar += weight * max(sum(map(_scalar_cycles, own)), _chain(loop, own))
        vector += weight * sum(_lane_cycles(body, instruction, shape) for instruction in own)
    return scalar, vector


def divides_in_doubles(instruction: Instruction) -> bool:
    """Whether this integer division has no vector instruction, and a double holds its quotient exactly."""
    return _is_integer_division(instruction) and instruction.type != I64


def _is_free(instruction: Instruction) -> bool:
    is_index = isinstance(instruction, Cast) and instruction.opcode in ("sext", "zext", "trunc")
    is_jump = instruction.opcode == "br" and len(instruction.operands) == 1
    return is_index or is_jump or isinstance(instruction, Phi | GetElementPtr)


def _is_float_division(instruction: Instruction) -> bool:
    return instruction.opcode == "fdiv" or (
        isinstance(instruction, Call) and "sqrt" in instruction.callee_name
    )


def _is_integer_division(instruction: Instruction) -> bool:
    return instruction.opcode in DIVISIONS and not isinstance(instruction.operands[1], ConstantInt)


def _scalar_cycles(instruction: Instruction) -> float:
    if _is_float_division(instruction) or _is_integer_division(instruction):
        return 5.0
    return 0.0 if _is_free(instruction) else _SCALAR


def _latency(instruction: Instruction) -> float:
    if _is_float_division(instruction) or _is_integer_division(instruction):
        return 14.0
    if isinstance(instruction, Load):
        return 5.0
    is_slow = isinstance(instruction.type, FloatType) or instruction.opcode in ("mul", "fcmp", *DIVISIONS)
    return 0.0 if _is_free(instruction) else 3.0 if is_slow and instruction.opcode != "select" else 1.0


def _chain(loop: Loop, own: list[Instruction]) -> float:
    """The cycles that an iteration waits for the one before it."""
    longest = 0.0
    for phi in loop.header.phis:
        ready: dict[Value, float] = {phi: 0.0}
        for instruction in (i for i in own if i not in loop.header.phis):
            if starts := [ready[operand] for operand in instruction.operands if operand in ready]:
                ready[instruction] = max(starts) + _latency(instruction)
        longest = max(longest, ready.get(phi.value_from(loop.latches[0]), 0.0))
    return longest


def _lane_cycles(body: VectorBody, instruction: Instruction, shape: RoundShape) -> float:
    if instruction not in body.varying:
        return _scalar_cycles(instruction) / shape.width
    if isinstance(instruction, Load | Store) and instruction not in body.given:
        return _access_cycles(body, instruction, shape)
    if _is_float_division(instruction):
        return 2.0 if instruction.type.scalar == FloatType("double") else 0.7
    if divides_in_doubles(instruction):
        return 2.5
    if _is_integer_division(instruction) or instruction.opcode == "frem":
        return 40.0 if instruction.opcode == "frem" else 8.0
    if instruction.opcode in DIVISIONS:
        divisor = instruction.operands[1]
        is_shift = isinstance(divisor, ConstantInt) and divisor.unsigned.bit_count() == 1
        return (
            4.0
            if instruction.type == I64 and not is_shift
            else (2 if is_shift else 6) * _VECTOR / shape.lanes
        )
    if isinstance(instruction, Cast) and not shape.has_mask_registers and _converts_long(instruction):
        return 2.0
    return 0.0 if _is_free(instruction) and not isinstance(instruction, Phi) else _VECTOR / shape.lanes


def _converts_long(cast: Cast) -> bool:
    return cast.opcode in ("sitofp", "uitofp", "fptosi", "fptoui") and I64 in (cast.type, cast.value.type)


def _access_cycles(body: VectorBody, access: Load | Store, shape: RoundShape) -> float:
    address = body.addresses[access] if isinstance(access, Load) else body.counted.strided(access.pointer)
    size = access.function.module.layout.store_size(access.accessed_type)
    has_masks = shape.has_mask_registers or (shape.target.vector_bits >= 256 and size >= 4)
    is_masked = bool(body.inner) or not body.counted.always_runs(access.block)
    if address and abs(address.stride.constant or 0) == size:
        cycles = 2 * _VECTOR / shape.lanes if has_masks or not is_masked else 2 * _GATHER
    else:
        cycles = _GATHER if size >= 4 or not is_masked else 2 * _GATHER
    if isinstance(access, Store):
        return 2 * _VECTOR / shape.lanes if body.inner else cycles
    return cycles / _TRIPS if body.is_loaded_once(access) else cycles

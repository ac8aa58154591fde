"""Unroll a loop that rotates its buffers, until each pointer is the same in every iteration.

    for t:                                  for t by 2:
        next[i] = f(now[i])          =>         next[i] = f(now[i]);  leave if this was the last step
        swap(now, next)                         now[i] = f(next[i])

The pointers may also be picked by a number that cycles, as in `buffers[t % 3]` or `now = 1 - now`. Value
numbering then finds that they are fixed, and the model sees ordinary arrays.
"""

from collections.abc import Iterator
from math import lcm
from typing import cast

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev import scalar_evolution
from polyscop.ir import Constant, ConstantInt, Instruction, IntType, Phi, PointerType, Value, constant
from polyscop.passes.normalize.copying import Outcome, size_of, unroll

MAX_PERIOD = 4
MAX_INSTRUCTIONS = 1200  # After unrolling.
_LONGEST_UPDATE = 4  # Instructions from a number that cycles to its next value.


def rotating_loop(loop: Loop) -> int:
    """After how many iterations the pointers that `loop` rotates are back; 0 if it is not to be unrolled."""
    moduli = (modulus for _, _, step, modulus in _remainders(loop) if step % modulus)
    period = lcm(*(_period(phi, loop) for phi in loop.header.phis), *moduli)
    return period if 1 < period <= MAX_PERIOD and period * size_of(loop) <= MAX_INSTRUCTIONS else 0


def unroll_rotations(loop: Loop) -> Outcome:
    header, period = loop.header, rotating_loop(loop)
    unroll(loop, period)
    unrolled = cast(Loop, loop_forest(header.function).headed_by(header))
    for remainder, first, step, modulus in list(_remainders(unrolled)):
        if step % modulus == 0:
            remainder.replace_and_erase(constant(remainder.type, first % modulus))
    return Outcome([header], f"unrolled by {period}, so that the buffers that it swaps stay in place")


def _period(phi: Phi, loop: Loop) -> int:
    """After how many iterations `phi` probably has its first value again, or 1. A bad guess is safe."""
    is_number = isinstance(phi.type, IntType) and isinstance(phi.value_from(loop.entering[0]), ConstantInt)
    if not (is_number or isinstance(phi.type, PointerType)):
        return 1
    value: Value = phi
    length, factor = 0, 1
    for _ in range(len(loop.header.phis) + _LONGEST_UPDATE):
        if isinstance(value, Phi) and value.block is loop.header:
            length, value = length + 1, value.value_from(loop.latches[0])
        elif (
            is_number
            and isinstance(value, Instruction)
            and value in loop
            and (operand := _only_variable(value))
        ):
            factor, value = _modulus(value) or (2 if _toggles(value) else factor), operand
        if value is phi:
            return length * factor
    return 1


def _only_variable(instruction: Instruction) -> Value | None:
    variables = [operand for operand in instruction.operands if not isinstance(operand, Constant)]
    return variables[0] if len(variables) == 1 else None


def _toggles(instruction: Instruction) -> bool:
    """Whether it is `x ^ 1`, `!x` or `1 - x`."""
    is_mirror = instruction.opcode == "sub" and isinstance(instruction.operands[0], Constant)
    return is_mirror or instruction.opcode in ("xor", "icmp")


def _modulus(instruction: Instruction) -> int | None:
    """`m`, if this is `x % m` or `x & (m - 1)` for a small one."""
    right = instruction.operands[1] if instruction.opcode in ("srem", "urem", "and") else None
    modulus = right.value + (instruction.opcode == "and") if isinstance(right, ConstantInt) else 0
    return modulus if 1 < modulus <= MAX_PERIOD and (instruction.opcode, modulus) != ("and", 3) else None


def _remainders(loop: Loop) -> Iterator[tuple[Instruction, int, int, int]]:
    """Each `(first + step * t) % modulus` of the loop's counter `t`, with those three constants."""
    evolution = scalar_evolution(loop.header.function)
    for instruction in (instruction for block in loop.blocks for instruction in block):
        if modulus := _modulus(instruction):
            readings, is_signed = evolution.readings(instruction.operands[0]), instruction.opcode == "srem"
            exact = readings.signed if is_signed else readings.unsigned
            dividend = exact if is_signed or modulus == 3 else evolution.modular(instruction.operands[0])
            first, step = (
                part.constant for part in dividend.split(evolution.iteration(loop)) or (exact, exact)
            )
            if (
                first is not None
                and step is not None
                and first >= 0
                and step > 0
                and dividend.constant is None
            ):
                yield instruction, first, step, modulus

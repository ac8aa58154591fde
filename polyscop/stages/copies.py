"""Turn a `memcpy` to or from a buffer into a loop over its elements, so that it can be a stage.

    memcpy(t, image, 4 * h * w)      =>      for i in 0..h*w: t[i] = image[i]

The same goes for a `memset` that zeroes a buffer again and again. The element type is the one with which all
loads and stores use the buffer.
"""

from polyscop.analysis.buffers import Buffer
from polyscop.analysis.loops import loop_forest
from polyscop.analysis.scev import scalar_evolution
from polyscop.ir import (
    I64,
    Builder,
    Call,
    FloatType,
    Function,
    Instruction,
    IntType,
    MemoryInstruction,
    Type,
    zero,
)
from polyscop.ir.splitting import split_before
from polyscop.stages.chains import large_buffers


def block_moves(function: Function) -> dict[Call, Type]:
    """The calls that can become loops, each with the type of its elements."""
    found: dict[Call, Type] = {}
    for buffer in large_buffers(function):
        accesses = buffer.writes + buffer.reads
        types = {access.accessed_type for access in accesses if isinstance(access, MemoryInstruction)}
        if (
            len(types) == 1
            and isinstance(type := types.pop(), IntType | FloatType)
            and type.bits in (8, 16, 32, 64)
        ):
            calls = (access for access in accesses if isinstance(access, Call))
            found |= {
                call: type for call in calls if _is_stage(call, buffer) and _is_whole(call, type.bits // 8)
            }
    return {call: found[call] for call in function.instructions() if isinstance(call, Call) and call in found}


def _is_stage(call: Call, buffer: Buffer) -> bool:
    """A `memset` that runs once for the buffer only gives it its first contents."""
    if call.intrinsic != "memset":
        return call.intrinsic == "memcpy"
    loop = loop_forest(call.function).innermost(call.block)
    return loop is not None and buffer.allocation not in loop and buffer.keeps_zeros(call)


def _is_whole(call: Call, size: int) -> bool:
    """Whether the call moves a whole number of elements of this size."""
    length = call.arguments[2]
    return length.type == I64 and scalar_evolution(call.function).modular(length).common_factor % size == 0


def expand_block_move(call: Call, type: Type) -> None:
    following: Instruction | None = call.next
    assert following is not None
    (target, source, length), function = call.arguments[:3], call.function
    code, after = Builder.before(call), split_before(following)
    count = code.binary("udiv", length, function.module.layout.size(type))
    before, header, body = call.block, function.add_block(call.intrinsic), function.add_block()
    before.terminator.replace_operand(after, header)
    code.move_to_end(header)
    index = code.phi(I64, [(before, zero(I64))], "element")
    code.branch(code.compare("ult", index, count), body, after)
    code.move_to_end(body)
    value = code.load(type, code.gep(type, source, index), 1) if call.intrinsic == "memcpy" else zero(type)
    code.store(value, code.gep(type, target, index), 1)
    index.add_incoming(body, code.binary("add", index, 1, ["nuw", "nsw"]))
    code.jump(header)
    call.erase()

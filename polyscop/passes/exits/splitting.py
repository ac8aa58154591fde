"""Move the vector code, and all that follows it, into a function of its own.

    f(...) { first iterations; vector code; loop; rest }
        =>   f(...) { first iterations; rest, if they leave; else return f.vector(...) }

Vector code needs many registers, and a function saves those on entry. For a small function whose loop
ends at once, that would take as long as the loop. Split like this, it also stays small enough to inline.
The new function has no debug information.
"""

from collections.abc import Sequence

from polyscop.analysis.dominators import post_order
from polyscop.analysis.loops import loop_forest
from polyscop.ir import (
    VOID,
    Alloca,
    Block,
    Builder,
    Call,
    Function,
    FunctionType,
    Instruction,
    Opaque,
    Value,
)
from polyscop.ir.edit import clone_blocks, remove_unreachable_blocks, values_from_outside
from polyscop.ir.effects import call_attributes, is_speculatable

MAX_DUPLICATED = 60  # Instructions after the loop.
_INHERITED_ATTRIBUTES = ('"', "nounwind", "uwtable", "null_pointer_is_valid")
_RESULT_ATTRIBUTES = ("signext", "zeroext")


def can_split(function: Function) -> bool:
    """Whether the function is little more than one loop and what leads up to it."""
    loops = loop_forest(function).loops
    if len(loops) != 1 or function.taken_blocks or "presplitcoroutine" in function.attributes:
        return False
    after = post_order([target for _, target in loops[0].exit_edges], lambda block: block.successors)
    rest = [instruction for block in after for instruction in block]
    is_once = loops[0].header not in after
    return is_once and len(rest) <= MAX_DUPLICATED and all(map(_can_move, rest))


def _can_move(instruction: Instruction) -> bool:
    """Whether this does the same in another function's frame."""
    if isinstance(instruction, Call):
        is_plain = instruction.opcode == "call" and "noreturn" in call_attributes(instruction)
        return is_plain or is_speculatable(instruction)
    return not isinstance(instruction, Alloca | Opaque)


def split_at(start: Block, buffers: Sequence[Alloca]) -> None:
    """Replace `start` by a call of a copy of all that it reaches. `buffers` are used there alone."""
    function = start.function
    kept = list(function.blocks)
    clone_blocks(post_order([start], lambda block: block.successors)[::-1], "")
    moved, function.blocks = function.blocks[len(kept) :], kept
    for buffer in buffers:
        moved[0].insert(buffer, moved[0].first)
    inputs = _cut_loose(moved)
    callee = _new_function(function, moved, inputs)
    stub = Builder(function.add_block(start.name))
    stub.debug_location = start.terminator.metadata.get("dbg")
    call = stub.call(callee, *inputs)
    call.prefix = callee.prefix.removeprefix("internal").strip()
    stub.ret(*[call] * (call.type != VOID))
    for predecessor in start.predecessors:
        predecessor.terminator.replace_operand(start, stub.block)
    remove_unreachable_blocks(function)


def _cut_loose(blocks: list[Block]) -> list[Value]:
    """Forget the edges from other blocks, and return the values that come from there."""
    inside = set(blocks)
    for phi in [phi for block in blocks for phi in block.phis]:
        for source in [source for source in phi.blocks if source not in inside]:
            phi.remove_incoming(source)
    return values_from_outside(blocks)


def _new_function(home: Function, blocks: list[Block], inputs: list[Value]) -> Function:
    inherited = (text for text in home.attributes if text.startswith(_INHERITED_ATTRIBUTES))
    signature = FunctionType(home.signature.result, tuple(value.type for value in inputs))
    function = home.module.add_function(f"{home.name}.vector", signature, ["noinline", *inherited])
    function.prefix = " ".join(["internal", *(w for w in home.prefix.split() if w in _RESULT_ATTRIBUTES)])
    function.blocks = blocks
    arguments = dict(zip(inputs, function.arguments, strict=True))
    for block in blocks:
        block.function = function
        for instruction in block:
            instruction.map_operands(lambda value: arguments.get(value, value))
            instruction.metadata.pop("dbg", None)
    return function

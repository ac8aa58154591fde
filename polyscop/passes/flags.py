"""Gather the sticky flags that a loop sets in a register, and set each once when the loop ends.

    loop:  %bad = icmp slt i32 %x, 0                    loop:  %seen.next = or i32 %seen, %x
           call @polyscop.flag(ptr %word, i1 %bad)  =>  exit:  %bad = icmp slt i32 %seen.next, 0
                                                               call @polyscop.flag(ptr %word, i1 %bad)

Nothing reads a flag while the function runs, and setting one twice or in another order changes nothing. So
the call has no access in the model and constrains no schedule. This pass runs after code generation, when a
reduction no longer stands in the way of threads or tiles, and leaves one that LLVM can vectorize.
"""

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.ir import (
    I1,
    Alloca,
    Builder,
    Call,
    Compare,
    ConstantAggregate,
    Function,
    Type,
    Value,
    VectorType,
    zero,
)
from polyscop.ir.edit import split_predecessors
from polyscop.ir.effects import sets_flag


def gather_flags(function: Function) -> None:
    calls = [call for call in function.instructions() if isinstance(call, Call) and sets_flag(call)]
    slots: dict[tuple[Loop, Value, Type], tuple[Alloca, Function]] = {}
    for call in calls:
        word, condition = call.arguments
        innermost = loop_forest(function).innermost(call.block)
        loop = next((loop for loop in innermost.nest if word not in loop), None) if innermost else None
        if loop is None:
            continue
        bits, build = _sign_bits(condition), Builder.before(call)
        if (loop, word, bits.type) not in slots:
            slot = build.alloca(bits.type, "flag")
            Builder.before(function.entry.terminator).store(zero(bits.type), slot)
            slots[loop, word, bits.type] = slot, call.callee
        slot = slots[loop, word, bits.type][0]
        build.store(build.binary("or", build.load(bits.type, slot), bits), slot)
        call.erase()
    for (loop, word, type), (slot, setter) in slots.items():
        edges = dict.fromkeys(
            (b, target) for b in loop.blocks for target in b.successors if target not in loop
        )
        for source, target in edges:
            build = Builder.before(split_predecessors(target, [source], "flag").terminator)
            is_set = build.compare("slt", build.load(type, slot), zero(type))
            if isinstance(type, VectorType):
                is_set = build.intrinsic("vector.reduce.or", I1, is_set)
            build.call(setter, word, is_set)
            build.store(zero(type), slot)


def _sign_bits(condition: Value) -> Value:
    """An integer or a vector of them in which some sign bit is set just if the condition holds."""
    if isinstance(condition, Call) and condition.callee_name.startswith("llvm.vector.reduce.or."):
        condition = condition.arguments[0]
    if isinstance(condition, Compare) and condition.predicate == "slt":
        right = condition.right
        lanes = right.operands if isinstance(right, ConstantAggregate) else [right]
        if all(lane is zero(lane.type) for lane in lanes):
            return condition.left
    return condition

"""Emit complex products for all lanes at once: one comparison, and a cold call if some lane has a NaN."""

from collections.abc import Sequence
from typing import cast

from polyscop.codegen.llvm.arithmetic import Code
from polyscop.codegen.llvm.memory import Memory
from polyscop.ir import (
    I1,
    I64,
    PTR,
    VOID,
    ArrayType,
    Builder,
    Function,
    FunctionType,
    Value,
    VectorType,
    constant,
)


def checked_product(code: Code, memory: Memory, part: Function, operands: Sequence[Value]) -> list[Value]:
    """Both parts of a product. `part` is one of its `complex_parts`, and `operands` are vectors of theirs."""
    type = cast(VectorType, operands[0].type)
    suspects = code.freeze(code.compare("uno", operands[0], operands[1]))
    is_suspect, before = code.intrinsic("vector.reduce.or", I1, suspects), code.block
    with code.only_if(is_suspect, "nan"):
        memory.slots.append(slot := code.alloca(ArrayType(len(operands), type), "factors"))
        places = [code.gep(type, slot, index) for index in range(len(operands))]
        for operand, place in zip(operands, places, strict=True):
            code.store(code.freeze(operand), place)
        code.call(_mender(part, type), slot)
        mended, inside = [code.load(type, place) for place in places[:2]], code.block
    return [
        code.phi(type, [(before, old), (inside, new)]) for old, new in zip(operands, mended, strict=False)
    ]


def _mender(part: Function, type: VectorType) -> Function:
    """A function that takes the six vectors in memory, and replaces the first two by the true parts."""
    module, stem = part.module, part.name.rpartition(".")[0]
    if (function := module.function(name := f"{stem}.v{type.count}")) is not None:
        return function
    attributes = ["cold", "noinline", "nounwind", "willreturn", "memory(argmem: readwrite)"]
    function = module.add_function(name, FunctionType(VOID, (PTR,)), attributes)
    function.prefix = "internal"
    entry, body, end = (function.add_block() for _ in range(3))
    Builder(entry).jump(body)
    builder = Builder(body)
    lane = builder.phi(I64, [(entry, constant(I64, 0))])
    places = [builder.gep(type.element, builder.gep(type, function.arguments[0], k), lane) for k in range(6)]
    operands = [builder.load(type.element, place) for place in places]
    for index in (0, 1):
        builder.store(
            builder.call(cast(Function, module.function(f"{stem}.{index}")), *operands), places[index]
        )
    lane.add_incoming(body, following := builder.binary("add", lane, 1))
    builder.branch(builder.compare("eq", following, type.count), end, body)
    Builder(end).ret()
    return function

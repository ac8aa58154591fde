"""Combine conditions in lanes as wide as the data.

Without mask registers, a comparison fills each lane with ones or zeros. LLVM holds such results as vectors
of `i1`, and for all but the simplest logic its back ends squeeze them into narrower lanes first, which
takes more instructions than the comparisons did. So the logic is done here on integers, behind a fence
that keeps the optimizer from turning them back. The fence itself costs nothing.
"""

from collections.abc import Callable, Sequence
from functools import cache, reduce

from polyscop.ir import FALSE, FLOAT, I1, TRUE, Builder, Instruction, Value, VectorType

_LOGIC = ("and", "or", "xor", "select")


def is_logic(value: Value) -> bool:
    return isinstance(value, Instruction) and value.opcode in _LOGIC and value.type == I1


def union(
    build: Builder,
    conditions: Sequence[Value],
    type: VectorType,
    vector: Callable[[Value], Value],
    is_leaf: Callable[[Value], bool],
) -> Value:
    """The mask of the lanes in which any of the conditions holds. `vector` gives the mask of a leaf.

    Leaves are frozen: in a lane after an exit they may be poison, which must not spread to the others.
    """
    floats = VectorType(build.module.layout.bits(type) // 32, FLOAT)

    @cache
    def filled(value: Value) -> Value:
        if is_leaf(value) or not isinstance(value, Instruction):
            lanes = build.cast("sext", build.freeze(vector(value)), type)
            if value in (TRUE, FALSE):
                return lanes
            fenced = build.intrinsic("arithmetic.fence", floats, build.cast("bitcast", lanes, floats))
            return build.cast("bitcast", fenced, type)
        first, second, *rest = map(filled, value.operands)
        if not rest:
            return build.binary(value.opcode, first, second)
        if value.operands[1] is TRUE:
            return build.binary("or", first, rest[0])
        otherwise = build.binary("and", build.binary("xor", first, -1), rest[0])
        return build.binary("or", build.binary("and", first, second), otherwise)

    return build.compare("slt", reduce(lambda a, b: build.binary("or", a, b), map(filled, conditions)), 0)

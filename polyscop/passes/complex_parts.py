"""Functions that give the real or the imaginary part of a complex product or quotient, as C defines them.

C multiplies by the schoolbook formula, and asks the compiler's library (`__muldc3`) again only if both parts
are NaN, since the true result may then be infinite. It always asks that library to divide. As calls of these
pure functions, both are straight-line code on plain numbers.

    part(re, im, a, b, c, d)    of (a + bi)(c + di), given the formula's results
    part(a, b, c, d)            of (a + bi) / (c + di)
"""

from polyscop.ir import Builder, Call, ExtractValue, Function, FunctionType, Instruction, VectorType
from polyscop.ir.builder import PURE

_PREFIX = "polyscop.complex."


def part_function(routine: Function, index: int) -> Function:
    """The function for one part of what `routine`, such as `__muldc3` or `__divsc3`, returns."""
    module, name = routine.module, f"{_PREFIX}{routine.name}.{index}"
    if (function := module.function(name)) is not None:
        return function
    type, is_product = routine.signature.parameters[0], routine.name.startswith("__mul")
    signature = FunctionType(type, (type,) * (6 if is_product else 4))
    function = module.add_function(name, signature, ["alwaysinline", *PURE])
    function.prefix = "internal"
    builder, arguments = Builder(function.add_block()), function.arguments
    if is_product:
        asking, usual = function.add_block(), Builder(function.add_block())
        first, second = (builder.compare("uno", part, part) for part in arguments[:2])
        builder.branch(builder.binary("and", first, second), asking, usual.block)
        usual.ret(arguments[index])
        builder.move_to_end(asking)
    call = builder.call(routine, *arguments[-4:])
    call.suffix = module.attribute_group([*PURE[:2], "memory(none)", *["cold"] * is_product])
    is_vector = isinstance(call.type, VectorType)
    builder.ret(
        builder.extract_element(call, index) if is_vector else builder.insert(ExtractValue(call, [index]))
    )
    return function


def product_part(instruction: Instruction) -> int | None:
    """0 or 1 for a call that gives the real or the imaginary part of a product; else None."""
    is_part = isinstance(instruction, Call) and instruction.callee_name.startswith(f"{_PREFIX}__mul")
    return int(instruction.callee_name[-1]) if is_part and isinstance(instruction, Call) else None


def is_quotient_part(instruction: Instruction) -> bool:
    return isinstance(instruction, Call) and instruction.callee_name.startswith(f"{_PREFIX}__div")

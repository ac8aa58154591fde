"""Decide once which products are fused into sums, in IR that leaves this open, as flang's does.

    %p = fmul contract double %a, %b
    %s = fadd contract double %p, %c        =>      %s = call double @llvm.fmuladd.f64(%a, %b, %c)

LLVM's back end fuses a product that has one use, in its own block, and of two it takes the first. Loop
rewrites move and copy products, so it would then fuse other ones, and the bits would change. This pass
makes the back end's choice for the code as it is written, and removes the flag.
"""

from polyscop.ir import Builder, Function, Instruction, Value
from polyscop.support.diagnostics import Remark

_FLAG = "contract"


def pin_contraction(function: Function) -> list[Remark]:
    free = [i for i in function.instructions() if _FLAG in i.flags and "reassoc" not in i.flags]
    for total in (instruction for instruction in free if instruction.opcode in ("fadd", "fsub")):
        if (side := next((k for k in (0, 1) if _can_fuse(total.operands[k], total)), None)) is not None:
            _fuse(total, side)
    for instruction in free:
        instruction.flags = instruction.flags - {_FLAG}
    return []


def _can_fuse(product: Value, total: Instruction) -> bool:
    return (
        isinstance(product, Instruction)
        and product.opcode == "fmul"
        and _FLAG in product.flags
        and product.block is total.block
        and product.users == [total]
        and total.operands.count(product) == 1
    )


def _fuse(total: Instruction, side: int) -> None:
    builder, product, term = Builder.before(total), total.operands[side], total.operands[1 - side]
    assert isinstance(product, Instruction)
    operands = [*product.operands, term]
    if total.opcode == "fsub":
        at = 0 if side else 2
        operands[at] = builder.insert(Instruction("fneg", total.type, (operands[at],)))
    fused = builder.intrinsic("fmuladd", total.type, *operands)
    fused.name = total.name
    total.replace_and_erase(fused)
    product.erase()

"""Let LLVM reorder the floating-point reductions of SCoPs, when the user asks for that.

    s = fma(a, b, s)        =>        s = s + a * b,  with the sum flagged `reassoc`

The flag is what lets LLVM keep several partial sums in the lanes of a vector.
"""

from collections.abc import Iterable

from polyscop.autoschedule.remarks import STAGE
from polyscop.ir import Builder, Call, Instruction, IntType
from polyscop.scop import Scop
from polyscop.scop.dependences.reductions import Reduction
from polyscop.support.diagnostics import BudgetExceeded, Remark

_FLAGS = frozenset(("reassoc", "contract", "nsz"))


def permit_reassociation(scops: Iterable[Scop]) -> list[Remark]:
    """Flag the floating-point sums and products of these SCoPs. This edits their IR, so model it afresh."""
    reductions = [r for scop in scops for r in _reductions(scop) if r.operator in ("+", "*")]
    remarks = {}
    for reduction in reductions:
        for instruction in reduction.instructions:
            if isinstance(instruction.type, IntType):  # A new order may overflow on the way to the same sum.
                instruction.flags = instruction.flags - {"nsw", "nuw"}
            elif instruction.parent is not None and _permit(instruction):
                message = (
                    f"the reduction ({reduction}) may be reordered, as asked, which changes its rounding"
                )
                remarks[reduction] = Remark(STAGE, reduction.location, message)
    return list(dict.fromkeys(remarks.values()))


def _reductions(scop: Scop) -> tuple[Reduction, ...]:
    try:
        return scop.dependences().reductions
    except BudgetExceeded:
        return ()


def _permit(instruction: Instruction) -> bool:
    if isinstance(instruction, Call) and instruction.callee_name.startswith("llvm.fmuladd."):
        builder, (left, right, addend) = Builder.before(instruction), instruction.arguments
        product = builder.binary("fmul", left, right, flags=("contract",))
        instruction.replace_and_erase(builder.binary("fadd", addend, product, flags=_FLAGS))
        return True
    if instruction.opcode in ("fadd", "fsub", "fmul"):
        instruction.flags = instruction.flags | _FLAGS
        return True
    return False

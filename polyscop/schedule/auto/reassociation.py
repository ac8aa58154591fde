"""Which reductions may change their order: integer minima and the like always, others on request.

    s = fma(a, b, s)        =>        s = s + a * b,  with the sum flagged `reassoc`

The flag is what lets LLVM keep several partial sums in the lanes of a vector.
"""

from polyscop.diagnostics import Remark
from polyscop.ir import Builder, Call, FloatType, Instruction, IntType
from polyscop.schedule.auto.remarks import STAGE
from polyscop.scop.model import Scop
from polyscop.scop.reductions import find_reductions

_ORDER_BLIND = ("min", "max", "and", "or", "xor")  # A sum could overflow where the source's does not.
_FLAGS = frozenset(("reassoc", "contract", "nsz"))


def has_only_exact_reductions(scop: Scop) -> bool:
    """Whether there are reductions, and every order gives each of them the same bits."""
    reductions = find_reductions(scop)
    return bool(reductions) and all(
        reduction.operator in _ORDER_BLIND and isinstance(access.array.element_type, IntType)
        for reduction in reductions
        for access in reduction.accesses
    )


def permit_reassociation(scops: list[Scop]) -> list[Remark]:
    """Flag the floating-point sums and products of these SCoPs. This edits their IR, so model it afresh."""
    reductions = [r for scop in scops for r in find_reductions(scop) if r.operator in ("+", "*")]
    remarks = {}
    for reduction in reductions:
        for instruction in reduction.instructions:
            if (
                instruction.parent is not None
                and isinstance(instruction.type, FloatType)
                and _permit(instruction)
            ):
                message = (
                    f"the reduction ({reduction}) may be reordered, as asked, which changes its rounding"
                )
                remarks[reduction] = Remark(STAGE, reduction.location, message)
    return list(dict.fromkeys(remarks.values()))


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

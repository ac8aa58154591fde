"""Move a division that does not change in a loop, and runs there under a condition, before the loop.

    for j: if (b[j]) c[j] = a[i % n][j]      =>      row = i % (n ? n : 1)
                                                     for j: if (b[j]) c[j] = a[row][j]

LLVM 22 vectorizes the first form wrongly: it divides only if the first lane is active, and uses the result
in all lanes. The new divisor cannot trap, and differs only where the source's division would have trapped.
"""

from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.ir import DIVISIONS, Builder, Function, Instruction, IntType, constant
from polyscop.ir.effects import is_speculatable
from polyscop.passes.normalize.versions import hoisted, is_fixed


def hoist_divisions(function: Function) -> None:
    """Do so in each innermost loop that has one way in."""
    for loop in loop_forest(function).loops:
        if loop.children or len(loop.entering) != 1 or loop.entering[0].terminator.opcode != "br":
            continue
        tree = dominators(function)
        skipped = [b for b in loop.blocks if not all(tree.dominates(b, latch) for latch in loop.latches)]
        for each in [instruction for block in skipped for instruction in block]:
            may_trap = each.opcode in DIVISIONS and not is_speculatable(each)
            if may_trap and isinstance(each.type, IntType) and all(is_fixed(x, loop) for x in each.operands):
                _hoist(each, each.type, loop)


def _hoist(division: Instruction, type: IntType, loop: Loop) -> None:
    code = Builder.before(loop.entering[0].terminator)
    code.debug_location = division.metadata.get("dbg")
    dividend, divisor = (code.freeze(hoisted(operand, loop, code)) for operand in division.operands)
    traps = code.compare("eq", divisor, 0)
    if division.opcode.startswith("s"):
        is_least = code.compare("eq", dividend, -(1 << type.bits - 1))
        traps = code.binary("or", traps, code.binary("and", is_least, code.compare("eq", divisor, -1)))
    safe = code.select(traps, constant(type, 1), divisor)
    division.replace_and_erase(code.binary(division.opcode, dividend, safe))

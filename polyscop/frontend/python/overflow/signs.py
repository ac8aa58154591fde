"""What it takes for an integer not to be negative, and the comparisons that then bound it.

through = int(d[i, k]) + int(d[k, j])       Twice the largest element, so repeating this has no bound.
if through < d[i, j]:                       But if no element is negative, then neither is `through`,
    d[i, j] = through                       and what is stored is smaller than what was there.
"""

from polyscop import ir
from polyscop.analysis.pointers import underlying_objects
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.prover import formula
from polyscop.frontend.python.overflow.contents import Contents


def limit_in(block: ir.Block, value: ir.Value) -> ir.Value | None:
    """A value that the branch into `block` has shown to be at least `value`, or None."""
    branch = block.predecessors[0].terminator if len(block.predecessors) == 1 else None
    test = branch.condition if isinstance(branch, ir.Branch) else None
    if not branch or not isinstance(test, ir.Compare) or test.predicate not in ("slt", "sle", "sgt", "sge"):
        return None
    is_ascending = (test.predicate[1] == "l") == (branch.targets[0] is block)
    small, large = test.operands if is_ascending else test.operands[::-1]
    return large if small is value else None


def natural_if(code: Emitter, contents: dict[ir.Value, Contents], value: ir.Value) -> list[str] | None:
    """The conditions on a call under which a signed integer is never negative, if there are any."""
    conditions, values = [], [value]
    for value in values:
        number, sources = code.ranges.numbers.get(value), []
        if isinstance(value, ir.ConstantInt) and value.value >= 0:
            continue
        if number and number.dtype.kind == "i" and number.bounds[0] >= 0:
            continue
        if number and number.dtype.kind == "i" and formula(number.polynomial):
            conditions.append(f"{formula(number.polynomial)} >= 0")
        elif value in contents:
            array = contents[value].number
            if array is not None and code.interface.arrays[array].dtype.kind != "i":
                return None
            conditions += [] if array is None else [f"least(a[{array}]) >= 0"]
            sources = [store.value for store in contents[value].stores]
        elif (found := _sources(code, value)) is not None:
            sources = found
        else:
            return None
        values += [source for source in dict.fromkeys(sources) if source not in values]
    return conditions


def _sources(code: Emitter, value: ir.Value) -> list[ir.Value] | None:
    """The values and arrays such that `value` is not negative if none of them is, or None."""
    if isinstance(value, ir.Load):
        return underlying_objects(value.pointer)
    if isinstance(value, ir.Call):
        return value.arguments if value.intrinsic in ir.EXTREMA else None
    if not isinstance(value, ir.Instruction):
        return None
    if value.opcode in ("add", "mul"):
        return value.operands if "nsw" in value.flags or value in code.overflow.true_ints else None
    return {"phi": value.operands, "sext": value.operands, "select": value.operands[1:], "zext": []}.get(
        value.opcode
    )

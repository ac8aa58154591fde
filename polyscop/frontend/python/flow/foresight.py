"""Move checks on floats that are read from arrays out of the loops, so that the loops can be modelled.

    for i in range(n):                      if any(a[i] < 0 for i in range(n)):     a dry run
        if a[i] < 0: raise ValueError  =>       the loop as it was
        out[i] = sqrt(a[i])                 else:
                                                the loop without its check

The dry run is the kernel without its stores. If no branch depends on memory that the kernel writes, it
takes the kernel's very path, and so raises just if the kernel would. Checks that protect memory stay where
they are: another thread could change an array between the two runs.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from polyscop import ir
from polyscop.analysis.loops import loop_forest
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.ir.edit import remove_unreachable_blocks


@dataclass(frozen=True, slots=True)
class Foresight:
    will_raise: ir.Function  # Both take the kernel's arguments.
    checked: ir.Function


def foresee(code: Emitter) -> Foresight | None:
    """If a dry run is exact and cheap, make one and take the checks on floats out of the kernel's loops."""
    kernel, loops = code.function, loop_forest(code.function).loops
    checks = [check for check in code.float_checks if any(check in loop for loop in loops)]
    if not checks:
        return None
    deciding = needed_by(block.terminator for block in kernel.blocks)
    unchanging = [a.pointer for k, a in enumerate(code.interface.arrays) if k not in code.interface.written]
    if not all(is_repeatable(instruction, unchanging) for instruction in deciding):
        return None
    # A sum or a search would be done twice, and a loop that the data can end has no model in any case.
    exits = [block.terminator for loop in loops for block, _ in loop.exit_edges]
    sums = [phi for loop in loops for phi in loop.header.phis if phi in deciding]
    if any(isinstance(x, ir.Load) for x in needed_by(x for x in (*exits, *sums) if x not in checks)):
        return None
    foresight = Foresight(
        _dry_run(kernel, deciding), _copy(kernel, "checked", ir.VOID, kernel.instructions())
    )
    for check in checks:
        block, (_, passed) = check.block, check.targets
        check.erase()
        block.insert(ir.Branch(passed)).metadata.update(check.metadata)
    remove_unreachable_blocks(kernel)
    return foresight


def needed_by(roots: Iterable[ir.Instruction]) -> set[ir.Instruction]:
    """The instructions, and all those that they are computed from."""
    pending = list(roots)
    found = set(pending)
    while pending:
        needed = [x for x in pending.pop().operands if isinstance(x, ir.Instruction) and x not in found]
        found.update(needed)
        pending += needed
    return found


def is_repeatable(instruction: ir.Instruction, unchanging: list[ir.Value]) -> bool:
    """Whether a dry run can cheaply repeat the instruction, given the arrays that are never written."""
    if isinstance(instruction, ir.Call):
        return bool(instruction.intrinsic)
    if not isinstance(instruction, ir.Load):
        return True
    pointer = instruction.pointer
    while isinstance(pointer, ir.GetElementPtr):
        pointer = pointer.operands[0]
    return isinstance(pointer, ir.Argument) and "noalias" in pointer.attributes and pointer in unchanging


def _dry_run(kernel: ir.Function, deciding: set[ir.Instruction]) -> ir.Function:
    copy = _copy(kernel, "will_raise", ir.I1, (x for x in kernel.instructions() if x in deciding))
    for block in (block for block in copy.blocks if not block.successors):
        raises = block.terminator.opcode == "unreachable"
        block.terminator.erase()
        ir.Builder(block).ret(ir.TRUE if raises else ir.FALSE)
    return copy


def _copy(kernel: ir.Function, name: str, result: ir.Type, kept: Iterable[ir.Instruction]) -> ir.Function:
    """A function with the kernel's arguments and blocks, some of its instructions, and no debug info."""
    signature = ir.FunctionType(result, kernel.signature.parameters)
    copy = kernel.module.add_function(f"polyscop.{name}", signature, kernel.attributes)
    copies: dict[ir.Value, ir.Value] = dict(zip(kernel.arguments, copy.arguments, strict=True))
    blocks = {block: copy.add_block(block.name) for block in kernel.blocks}
    copies.update(blocks.items())
    for instruction in kept:
        copies[instruction] = clone = blocks[instruction.block].insert(instruction.clone())
        clone.metadata, clone.debug_records = {}, ()
    for clone in copy.instructions():
        clone.map_operands(lambda value: copies.get(value, value))
    return copy

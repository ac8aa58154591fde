"""Move checks on data out of loops, so that the loops can be modelled.

    for k in range(n):                          if any(not -m <= index[k] < m for k in range(n)):   a dry run
        if not -m <= index[k] < m:      =>          the loop as it was, which raises
            raise IndexError                    for k in range(n):
        out[k] = x[index[k]]                        out[k] = x[min(index[k], m - 1)]

The dry run is a *region* without its stores. If no branch depends on memory that the region writes, it takes
the region's very path, and so raises just if the region would. The region is the whole kernel if possible, so
that its nests can be fused, and else one nest. Another thread could change an array between the two runs, so
a value that only its check kept from reaching outside an array is clamped.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from polyscop import ir
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.pointers import underlying_objects
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.frame import Failure
from polyscop.frontend.python.core.notes import MovableCheck
from polyscop.frontend.python.primitives.probes import is_marker
from polyscop.ir.edit import remove_unreachable_blocks, split_predecessors, values_from_outside
from polyscop.ir.effects import may_write


@dataclass(frozen=True, slots=True)
class _Region:
    before: ir.Block  # The one block outside that leads to the first of `blocks`.
    blocks: list[ir.Block]  # With those that raise.
    loops: list[Loop]

    def instructions(self) -> list[ir.Instruction]:
        return [instruction for block in self.blocks for instruction in block]


class Foresight(NamedTuple):
    copies: list[ir.Function]  # The functions that still have the checks.
    # A copy of the whole kernel, if checks on indices were moved. Their loops mostly run no faster for that
    # alone, so the dry runs pay only if the loops get a new schedule.
    as_written: ir.Function | None = None


def foresee(code: Emitter) -> Foresight:
    """Take the checks out of each region that allows a dry run."""
    kernel, forest = code.function, loop_forest(code.function)
    whole = _Region(kernel.entry, list(kernel.blocks)[1:], list(forest.loops))
    if not _checks_in(code, whole):
        return Foresight([])
    regions = [whole] if _is_foreseeable(code, whole) else _nests(code, forest.top_level)
    as_written = _copy_of_kernel(kernel) if any(_checks_indices(code, x) for x in regions) else None
    copies = [_move_checks(code, region) for region in regions]
    remove_unreachable_blocks(kernel)
    return Foresight([*copies, *filter(None, [as_written])], as_written)


def _checks_indices(code: Emitter, region: _Region) -> bool:
    """Whether the region checks an index, or a value that decides where it stores, as a histogram does."""
    pointers = (x.pointer for x in region.instructions() if isinstance(x, ir.Store))
    addressing = needed_by((x for x in pointers if isinstance(x, ir.Instruction)), region.blocks)
    return any(check.extent or check.protected in addressing for check in _checks_in(code, region))


def _copy_of_kernel(kernel: ir.Function) -> ir.Function:
    copy = kernel.module.add_function("polyscop.as_written", kernel.signature, kernel.attributes)
    for parameter, own in zip(kernel.arguments, copy.arguments, strict=True):
        own.attributes += parameter.attributes
    _copy_into(
        copy, kernel.blocks, kernel.instructions(), dict(zip(kernel.arguments, copy.arguments, strict=True))
    )
    return copy


def _copy_into(
    function: ir.Function, blocks: Iterable[ir.Block], kept: Iterable[ir.Instruction], copies: dict[Any, Any]
) -> None:
    """Add blocks and some instructions to a function, without debug info, and note them in `copies`."""
    copies.update((block, function.add_block(block.name)) for block in blocks)
    for instruction in kept:
        copies[instruction] = clone = copies[instruction.block].insert(instruction.clone())
        clone.metadata = {key: node for key, node in clone.metadata.items() if key == "prof"}
        clone.debug_records = ()
    for clone in function.instructions():
        clone.map_operands(lambda value: copies.get(value, value))


def _nests(code: Emitter, loops: Sequence[Loop]) -> list[_Region]:
    """The largest nests that allow a dry run. A single loop inside another is too short to pay for one."""
    regions = []
    for loop in loops:
        raising = [block for _, block in loop.exit_edges if block.terminator.opcode == "unreachable"]
        blocks = dict.fromkeys([loop.header, *loop.blocks, *(x for x in raising if len(x.predecessors) == 1)])
        inner = [each for each in loop_forest(code.function).loops if each in loop]
        region = _Region(loop.entering[0], list(blocks), inner)
        deeper = [child for child in loop.children if child.children]
        regions += [region] if _is_foreseeable(code, region) else _nests(code, deeper)
    return regions


def _checks_in(code: Emitter, region: _Region) -> list[MovableCheck]:
    return [check for check in code.movable_checks if any(check.branch in loop for loop in region.loops)]


def _is_foreseeable(code: Emitter, region: _Region) -> bool:
    """Whether a dry run is exact, and leaves loops that have a model."""
    checks = _checks_in(code, region)
    deciding = needed_by((block.terminator for block in region.blocks), region.blocks)
    unchanging = _unchanging(code, region)
    if not checks or not all(is_repeatable(instruction, unchanging) for instruction in deciding):
        return False
    moved = {branch for check in checks for branch in check.branches}
    for loop in region.loops:  # A sum or a search would be done twice.
        exits = [block.terminator for block, _ in loop.exit_edges if block.terminator not in moved]
        sums = [phi for phi in loop.header.phis if phi in deciding]
        if any(isinstance(x, ir.Load) for x in needed_by([*exits, *sums], region.blocks)):
            return False
    return True


def _unchanging(code: Emitter, region: _Region) -> list[ir.Value]:
    """The arrays among the kernel's parameters that the region does not write."""
    writers = [x for x in region.instructions() if may_write(x) and not is_marker(x) and x.block.successors]
    if not all(isinstance(x, ir.Store) for x in writers):
        return unwritten_arrays(code)
    written = {array for x in writers if isinstance(x, ir.Store) for array in underlying_objects(x.pointer)}
    return [parameter for parameter in code.function.arguments if parameter not in written]


def unwritten_arrays(code: Emitter) -> list[ir.Value]:
    """The array arguments that the kernel never writes."""
    return [array.pointer for k, array in enumerate(code.interface.arrays) if k not in code.interface.written]


def needed_by(
    roots: Iterable[ir.Instruction], within: Iterable[ir.Block] | None = None
) -> set[ir.Instruction]:
    """The instructions, and all those that they are computed from, optionally only `within` some blocks."""
    pending, blocks = list(roots), None if within is None else set(within)
    found = set(pending)
    while pending:
        needed = [x for x in pending.pop().operands if isinstance(x, ir.Instruction) and x not in found]
        needed = [x for x in needed if blocks is None or x.parent in blocks]
        found.update(needed)
        pending += needed
    return found


def is_repeatable(instruction: ir.Instruction, unchanging: list[ir.Value]) -> bool:
    """Whether a dry run can cheaply repeat the instruction, given the arrays that are not written."""
    if isinstance(instruction, ir.Call):
        return bool(instruction.intrinsic)
    if not isinstance(instruction, ir.Load):
        return True
    pointer = instruction.pointer
    while isinstance(pointer, ir.GetElementPtr):
        pointer = pointer.operands[0]
    return isinstance(pointer, ir.Argument) and "noalias" in pointer.attributes and pointer in unchanging


def _move_checks(code: Emitter, region: _Region) -> ir.Function:
    """Put a dry run and a checked copy before the region, remove its checks, and return that copy."""
    checks = _checks_in(code, region)
    checked, inputs, _ = _outline(code, region, "checked", ir.VOID, region.instructions())
    dry_run, given = _dry_run(code, region, checks)
    start = split_predecessors(region.blocks[0], [region.before], "foreseen")
    test, raising = split_predecessors(start, [region.before], "foresee"), code.function.add_block("raise")
    test.terminator.erase()
    build = ir.Builder(test)
    build.debug_location = checks[0].branch.metadata.get("dbg")
    build.branch(build.call(dry_run, *given), raising, start)
    build.move_to_end(raising)
    build.call(checked, *inputs)
    code.raise_at(build, Failure(_changed_meanwhile, code.place.location))
    for check in checks:
        _clamp(check)
        _replace_by_jump(check.branch, check.branch.targets[1])
    return checked


def _changed_meanwhile(*_: int) -> RuntimeError:
    return RuntimeError("another thread changed an array while the kernel was checking it")


def _outline(
    code: Emitter, region: _Region, name: str, result: ir.Type, kept: Iterable[ir.Instruction]
) -> tuple[ir.Function, list[ir.Value], dict[ir.Value, ir.Value]]:
    """A function with the region's blocks and some of its instructions, which returns at its exits.

    Also gives the values to call it with, of which the frame is the last, and the copy of each value.
    """
    kept, frame = list(kept), code.frame.pointer
    used = {operand for instruction in kept for operand in instruction.operands}
    inputs = [*(x for x in values_from_outside(region.blocks) if x in used and x is not frame), frame]
    signature = ir.FunctionType(result, tuple(value.type for value in inputs))
    function = code.module.add_function(f"polyscop.{name}", signature, code.function.attributes)
    entry, done = function.add_block("entry"), function.add_block("done")
    copies: dict[Any, Any] = {target: done for block in region.blocks for target in block.successors}
    copies.update([(region.before, entry), *zip(inputs, function.arguments, strict=True)])
    _copy_into(function, region.blocks, kept, copies)
    ir.Builder(entry).jump(copies[region.blocks[0]])
    ir.Builder(done).ret()
    return function, inputs, copies


def _dry_run(
    code: Emitter, region: _Region, checks: list[MovableCheck]
) -> tuple[ir.Function, list[ir.Value]]:
    """A function that tells whether the region would raise, and the values to call it with.

    A check whose failure cannot harm the dry run only sets a flag, so that its loop can be vectorized.
    """
    for check in checks:
        _straighten(check)
    deciding = needed_by((block.terminator for block in region.blocks), region.blocks)
    kept = [instruction for instruction in region.instructions() if instruction in deciding]
    function, inputs, copies = _outline(code, region, "will_raise", ir.I1, kept)
    remove_unreachable_blocks(function)
    delicate = [x for x in deciding if isinstance(x, ir.Load) or x.opcode in ir.DIVISIONS]
    relied_on = needed_by([*delicate, *(loop.header.terminator for loop in region.loops)])
    build = ir.Builder.before(function.entry.terminator)
    build.store(ir.FALSE, flag := build.alloca(ir.I1, "fails"))
    for check in (check for check in checks if check.protected not in relied_on):
        _set_flag_instead(copies[check.branch], flag)
    for block in (block for block in function.blocks if not block.successors):
        raises = block.terminator.opcode == "unreachable"
        block.terminator.erase()
        build.move_to_end(block)
        build.ret(ir.TRUE if raises else build.load(ir.I1, flag))
    for conversion in [x for x in function.instructions() if x.opcode in ("fptosi", "fptoui")]:
        _wrap(conversion, ir.Builder.freeze)  # It is poison if its check has failed.
    return function, inputs


def _set_flag_instead(branch: ir.Value, flag: ir.Value) -> None:
    assert isinstance(branch, ir.Branch) and branch.condition
    build = ir.Builder.before(branch)
    build.store(build.binary("or", build.load(ir.I1, flag), branch.condition), flag)
    _replace_by_jump(branch, branch.targets[1])


def _straighten(check: MovableCheck) -> None:
    """Replace the side path for a negative index by arithmetic, so that the check is one branch."""
    if check.side is None:
        return
    is_usual = check.side.operands[0]
    assert isinstance(is_usual, ir.Compare) and check.protected and check.extent
    build, index = ir.Builder.before(check.side), is_usual.operands[0]
    position = build.intrinsic("umin", ir.I64, index, build.binary("add", index, check.extent))
    branch = build.branch(
        build.compare("uge", position, check.extent), check.branch.targets[0], check.side.targets[0]
    )
    check.side.erase()
    if check.protected.parent:  # The PHI of the two paths, unless nothing used it.
        check.protected.set_operand(0, position)
    check.branch, check.side = branch, None


def _clamp(check: MovableCheck) -> None:
    """Keep the value that the check protected within what the code after it takes for granted."""

    def clamped(build: ir.Builder, value: ir.Value) -> ir.Value:
        if check.extent:
            return build.intrinsic("umin", ir.I64, value, build.binary("sub", check.extent, 1))
        for name, end in check.limits:
            value = build.intrinsic(name, value.type, value, ir.constant(value.type, end))
        return value

    if check.protected and check.protected.parent:
        _wrap(check.protected, clamped)


def _wrap(value: ir.Instruction, change: Callable[[ir.Builder, ir.Value], ir.Value]) -> None:
    """Make the users of `value` take what `change` computes from it."""
    users = list(value.users)
    position = value.block.first_non_phi if isinstance(value, ir.Phi) else value.next
    assert position
    changed = change(ir.Builder.before(position), value)
    for user in users:
        user.replace_operand(value, changed)


def _replace_by_jump(branch: ir.Instruction, target: ir.Block) -> None:
    block = branch.block
    branch.erase()
    block.insert(ir.Branch(target)).metadata.update(
        (k, node) for k, node in branch.metadata.items() if k != "prof"
    )

"""Allocate a variable-length array once before the nest that declares it.

    for i:                          double row[n];
        double row[n];      =>      for i:
        ...                             ...

Each iteration then finds the last one's values in it, where it had none. A pilot fetches the length, so a
nest that never reaches the declaration allocates nothing.
"""

from typing import cast

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.ir import Alloca, Builder, Call, ConstantInt, Instruction, zero
from polyscop.ir.edit import split_predecessors
from polyscop.passes.normalize.copying import Outcome
from polyscop.passes.normalize.pilots import Stop, can_run_ahead, needed_for, run_ahead
from polyscop.passes.normalize.versions import is_fixed

_LARGEST_STATIC = 4096  # Bytes that the function may reserve whether or not it reaches the nest.


def stack_instructions(nest: Loop) -> list[Instruction]:
    """The allocations of `nest` and the calls that release them, if all can move out of it. Else none."""
    instructions = [instruction for block in nest.blocks for instruction in block]
    arrays = [each for each in instructions if isinstance(each, Alloca)]
    saves, restores = ([i for i in instructions if _is(i, name)] for name in ("stacksave", "stackrestore"))
    is_scoped = all(user in restores for save in saves for user in save.users) and all(
        restore.operands[1] in saves for restore in restores
    )
    if not (arrays and saves and is_scoped and all(_can_move(array, saves, nest) for array in arrays)):
        return []
    return [*arrays, *restores, *saves]


def hoist_stack_arrays(nest: Loop) -> Outcome:
    header, function, found = nest.header, nest.header.function, stack_instructions(nest)
    save, restore = found[-1], next(each for each in found if _is(each, "stackrestore"))
    dynamic = []
    for array in (each for each in found if isinstance(each, Alloca)):
        if _is_small(array):
            array.move_before(function.entry.terminator)
            continue
        length, stops = array.operands[0], [Stop(array.block, array.block.successors, array.operands[0])]
        array.set_operand(
            0, run_ahead(nest, needed_for(nest, [array.block, length]), stops, zero(length.type))
        )
        nest = cast(Loop, loop_forest(function).headed_by(header))
        dynamic.append(array)
    if dynamic:
        builder = Builder.before(split_predecessors(header, nest.entering, "arrays").terminator)
        mark = builder.insert(save.clone())
        for array in dynamic:
            array.move_before(builder.block.terminator)
        for source, target in list(nest.exit_edges):
            Builder.before(split_predecessors(target, [source], "release").terminator).insert(
                restore.clone(lambda operand: mark if operand is restore.operands[1] else operand)
            )
    for call in (each for each in found if isinstance(each, Call)):
        call.erase()
    return Outcome([header], "its local arrays are allocated once")


def _is(instruction: Instruction, intrinsic: str) -> bool:
    return isinstance(instruction, Call) and instruction.intrinsic == intrinsic


def _is_small(array: Alloca) -> bool:
    length, size = array.operands[0], array.function.module.layout.size(array.allocated_type)
    return isinstance(length, ConstantInt) and length.unsigned * size <= _LARGEST_STATIC


def _can_move(array: Alloca, saves: list[Instruction], nest: Loop) -> bool:
    """Whether it is a declared array of one length. What `alloca()` gives lasts beyond its iteration."""
    is_declared = any(save.block is array.block and save.comes_before(array) for save in saves)
    if not (array.operands and is_declared and is_fixed(array.operands[0], nest)):
        return False
    return _is_small(array) or can_run_ahead(nest, needed_for(nest, [array.block]))

"""Optimize a nest that a function repeats only once, and call the result in each place.

    for i, j, k: c[i][j] += a[i][k] * b[k][j]          f.nest(n, c, a, b)
    for i, j, k: d[i][j] += b[i][k] * c[k][j]    =>    f.nest(n, d, b, c)
    ...                                                ...

New loops are far longer than the old ones, so this saves most of the time of polyscop and of LLVM, and most
of the code. Two nests are repeats if their instructions have the same text, once the values that they take
from outside are numbered. The shared function assumes nothing about its arguments that it does not test.

Shared nests cannot be fused with their neighbours. So only deep ones are shared, which gain little by that,
and none in a function whose stages pass data through its own buffers.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import cast

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.codegen.llvm.boundary import BROKEN_PROMISES
from polyscop.ir import (
    VOID,
    Binary,
    Block,
    Builder,
    Cast,
    Constant,
    Function,
    FunctionType,
    Instruction,
    IntType,
    Phi,
    Value,
)
from polyscop.ir.debuginfo import describe_outlined, name_argument, subprogram
from polyscop.ir.edit import remove_unreachable_blocks
from polyscop.ir.effects import is_marker, is_speculatable, sets_flag
from polyscop.ir.printer import FunctionPrinter
from polyscop.passes.normalize import candidates
from polyscop.passes.normalize.copying import copy_loop
from polyscop.scop.detect.references import is_obstacle
from polyscop.scop.source_names import value_name
from polyscop.stages import has_stages
from polyscop.support.diagnostics import Location, Remark

LEAST_REPEATS = 4
LEAST_DEPTH = 3
_PLACES = re.compile(r", !(?:dbg|llvm\.loop) !\d+")
_INHERITED = re.compile(r'"|nounwind|uwtable|null_pointer|sanitize_|ssp|\w+size$|strictfp|noimplicitfloat')


@dataclass(frozen=True)
class _Repeat:
    """A nest, with what a function needs to stand in for it."""

    nest: Loop
    location: Location
    prelude: list[Instruction]  # Integer arithmetic before the nest, which ties its bounds to its shapes.
    inputs: list[Value]

    @staticmethod
    def of(nest: Loop) -> "_Repeat":
        prelude: dict[Instruction, None] = {}
        inputs: dict[Value, None] = {}
        pending = [operand for block in nest.blocks for each in block for operand in each.operands][::-1]
        while pending:
            value = pending.pop()
            if isinstance(value, Constant | Block) or value in nest or value in prelude or value in inputs:
                continue
            if not _is_arithmetic(value):
                inputs[value] = None
            elif missing := [
                operand
                for operand in cast(Instruction, value).operands
                if not (isinstance(operand, Constant) or operand in prelude or operand in inputs)
            ]:
                pending += [value, *missing]
            else:
                prelude[cast(Instruction, value)] = None
        return _Repeat(nest, nest.location, list(prelude), list(inputs))

    def form(self, printer: FunctionPrinter) -> Hashable:
        """Equal for nests that do the same to their inputs."""
        nest, module = self.nest, printer.function.module
        instructions = [*self.prelude, *(instruction for block in nest.blocks for instruction in block)]
        values = [*self.inputs, *nest.entering, nest.exit_edges[0][1], *nest.blocks, *instructions]
        printer.spellings = {value: f"%{number}" for number, value in enumerate(values)}
        hints = (_loop_elements(instruction)[1:] for instruction in instructions)
        return (
            tuple(value.type for value in self.inputs),
            tuple(_text(instruction, printer) for instruction in instructions),
            tuple(tuple(hint for hint in own if not module.node(hint).kind) for own in hints),
        )


def _text(instruction: Instruction, printer: FunctionPrinter) -> str:
    """The instruction without its place in the source, and a PHI with its edges in order."""
    if isinstance(instruction, Phi):
        edges = sorted(tuple(map(printer.spell, edge)) for edge in instruction.incoming)
        return f"phi {sorted(instruction.flags)} {instruction.type} {edges}"
    return _PLACES.sub("", printer.instruction(instruction))


def share_repeats(
    function: Function, optimize: Callable[[Function], list[Remark] | None]
) -> tuple[list[Remark], set[Block]]:
    """Replace repeated nests by calls. Return the remarks, and the blocks that are gone.

    `optimize` gives the shared function new loops, or returns None. The nests then stay.
    """
    remarks: list[Remark] = []
    gone: set[Block] = set()
    for first, *others in _groups(function):
        shared = _outlined(first)
        said = optimize(shared)
        if said is None:
            del function.module.globals[shared.text]
            continue
        _forget_source(shared)
        words = f"shares the new loops of the nest at {first.location}, which it repeats"
        remarks += [replace(r, location=replace(r.location, function=function.name)) for r in said]
        remarks += [Remark("polyhedral", other.location, words) for other in others]
        for repeat in (first, *others):
            gone.update(repeat.nest.blocks)
            _call(shared, repeat)
    if gone:
        remove_unreachable_blocks(function)
        kept = [text for text in function.attributes if not text.startswith(BROKEN_PROMISES)]
        function.module.set_attributes(function, kept)
    return remarks, gone


def _groups(function: Function) -> list[list[_Repeat]]:
    """The outermost nests that are worth sharing, in groups of the same form."""
    deep = {loop.nest[0] for loop in loop_forest(function).loops if loop.depth >= LEAST_DEPTH}
    if len(deep) < LEAST_REPEATS or has_stages(function):
        return []
    groups, printer = defaultdict(list), FunctionPrinter(function)
    for nest in candidates(function, is_obstacle):
        if nest in deep and _can_move(nest):
            repeat = _Repeat.of(nest)
            groups[repeat.form(printer)].append(repeat)
    return [group for group in groups.values() if len(group) >= LEAST_REPEATS]


def _can_move(nest: Loop) -> bool:
    """Whether `nest` has one way out, hands on no value, and does the same in another function's frame."""
    return len(nest.exit_edges) == 1 and not any(
        is_obstacle(each) or is_marker(each) or sets_flag(each) or any(u not in nest for u in each.users)
        for block in nest.blocks
        for each in block
    )


def _is_arithmetic(value: Value) -> bool:
    return isinstance(value, Cast | Binary) and isinstance(value.type, IntType) and is_speculatable(value)


def _outlined(repeat: _Repeat) -> Function:
    """A new function with a copy of the nest, whose arguments are its inputs."""
    nest, home = repeat.nest, repeat.nest.header.function
    signature = FunctionType(VOID, tuple(value.type for value in repeat.inputs))
    attributes = ["noinline", *filter(_INHERITED.match, home.attributes)]
    shared = home.module.add_function(f"{home.name}.nest", signature, attributes)
    shared.prefix = "internal"
    entry, start, end = shared.add_block(), Builder(shared.add_block()), shared.add_block()
    outside: dict[Value, Value] = {nest.entering[0]: start.block, nest.exit_edges[0][1]: end}
    for value, argument in zip(repeat.inputs, shared.arguments, strict=True):
        outside[value], argument.name = argument, value.name
    for instruction in repeat.prelude:
        outside[instruction] = start.block.insert(instruction.clone(lambda value: outside.get(value, value)))
    blocks = list(home.blocks)
    copies = copy_loop(nest, [])
    moved, home.blocks = home.blocks[len(blocks) :], blocks
    for block in moved:
        block.function = shared
        for instruction in block:
            instruction.map_operands(lambda value: outside.get(value, value))
    shared.blocks = [entry, start.block, *moved, end]
    Builder(entry).jump(start.block)
    start.jump(cast(Block, copies[nest.header]))
    Builder(end).ret()
    if subprogram(home).kind:
        describe_outlined(shared, home)
        for value, argument in zip(repeat.inputs, shared.arguments, strict=True):
            name_argument(shared, argument, value_name(home, value))
    return shared


def _forget_source(shared: Function) -> None:
    """Drop the variables and loop positions that named things in remarks. LLVM allows them only at home."""
    for instruction in shared.instructions():
        instruction.debug_records = ()
        if any(shared.module.node(each).kind for each in _loop_elements(instruction)):
            del instruction.metadata["llvm.loop"]


def _loop_elements(instruction: Instruction) -> Sequence[str]:
    return instruction.function.module.node(instruction.metadata.get("llvm.loop")).elements


def _call(shared: Function, repeat: _Repeat) -> None:
    """Lead the way into the nest through a call instead, which leaves the nest unreachable."""
    nest, [(last, after)] = repeat.nest, repeat.nest.exit_edges
    builder = Builder(nest.header.function.add_block("repeat"))
    builder.debug_location = nest.header.terminator.metadata.get("dbg")
    builder.call(shared, *repeat.inputs)
    builder.jump(after)
    for phi in after.phis:
        phi.add_incoming(builder.block, phi.value_from(last))
    nest.entering[0].terminator.replace_operand(nest.header, builder.block)

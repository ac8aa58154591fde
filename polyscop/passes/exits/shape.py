"""The control flow of a candidate loop: what it may hold, and which blocks every iteration runs."""

from collections.abc import Collection

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev.exits import conjuncts
from polyscop.ir import (
    I1,
    TRUE,
    Block,
    Call,
    Cast,
    Compare,
    ConstantInt,
    Instruction,
    MemoryInstruction,
    Module,
    Value,
    VectorType,
)
from polyscop.ir.debuginfo import location
from polyscop.ir.effects import has_side_effects, is_marker, is_square_root
from polyscop.ir.wording import action

MAX_OPERANDS = 500  # The loop is copied several times, and expressions over it are walked recursively.
VECTORIZED = '!{!"llvm.loop.isvectorized", i32 1}'
_FORBIDDING_HINTS = {
    VECTORIZED: "it has been through a vectorizer already",
    '!{!"llvm.loop.vectorize.enable", i1 false}': "a pragma forbids it",
    '!{!"llvm.loop.vectorize.width", i32 1}': "a pragma forbids it",
}


class Unsuitable(Exception):
    """Ends the analysis of one loop. Its text is the reason that the user is given."""

    @staticmethod
    def at(instruction: Instruction, problem: str) -> "Unsuitable":
        """The reason that `instruction` is unsuitable. `problem` continues a sentence about it."""
        return Unsuitable(f"{action(instruction)} at {location(instruction)} {problem}")


def check_permission(loop: Loop) -> None:
    """Raise `Unsuitable` if the function, the target or a pragma rules out vector code for `loop`."""
    function = loop.header.function
    for attribute in function.attributes:
        if attribute in ("optsize", "minsize", "optnone", "noimplicitfloat", "strictfp"):
            raise Unsuitable(f"the function is marked {attribute}")
        if attribute.startswith("sanitize_"):
            raise Unsuitable("the function is built for a sanitizer, which would report the wide reads")
    if not function.module.layout.little_endian:
        raise Unsuitable("the target is big-endian")
    if not function.module.layout.has_plain_stack:
        raise Unsuitable("the target's stack has an address space of its own")
    for latch in loop.latches:
        for hint in loop_hints(function.module, latch.terminator):
            if reason := _FORBIDDING_HINTS.get(function.module.metadata.get(hint, "")):
                raise Unsuitable(reason)


def check_shape(loop: Loop) -> None:
    """Raise `Unsuitable` for what rules `loop` out without a look at any value."""
    check_permission(loop)
    if sum(len(instruction.operands) for block in loop.blocks for instruction in block) > MAX_OPERANDS:
        raise Unsuitable("its body is too large")
    if _finishes_vector_loop(loop):
        raise Unsuitable("it is the remainder of a loop that is vectorized already")
    _check_edges(loop)
    for block in loop.blocks:
        for instruction in block.instructions[:-1]:
            _check_effects(instruction)


def loop_hints(module: Module, back_edge: Instruction) -> tuple[str, ...]:
    return module.node(back_edge.metadata.get("llvm.loop")).elements[1:]


def _finishes_vector_loop(loop: Loop) -> bool:
    """Whether the loop goes on from where one with vector code has stopped, so has few iterations."""
    starts = [value for phi in loop.header.phis for block, value in phi.incoming if block not in loop]
    forest = loop_forest(loop.header.function)
    sources = (forest.innermost(start.block) for start in starts if isinstance(start, Instruction))
    return any(
        isinstance(instruction.type, VectorType)
        for source in sources
        if source is not None and loop not in source
        for block in source.blocks
        for instruction in block
    )


def _check_edges(loop: Loop) -> None:
    for block in [*loop.blocks, *loop.entering]:
        if block.terminator.opcode not in ("br", "switch", *["invoke"] * (block not in loop)):
            raise Unsuitable.at(block.terminator, "cannot be copied")
    seen = set()
    for block in loop.blocks:
        seen.add(block)
        if any(target in seen and target is not loop.header for target in block.successors):
            raise Unsuitable("its body holds a cycle with several entries")
    if loop.header.first_non_phi.opcode.endswith("pad"):
        raise Unsuitable("it is entered by an exception")


def _check_effects(instruction: Instruction) -> None:
    if isinstance(instruction, MemoryInstruction):
        if not instruction.is_simple:
            raise Unsuitable.at(instruction, "is volatile or atomic")
    elif not (is_hint(instruction) or is_square_root(instruction)) and (
        has_side_effects(instruction) or instruction.opcode == "alloca"
    ):
        raise Unsuitable.at(instruction, "may have side effects")


def is_hint(instruction: Instruction) -> bool:
    """Whether `instruction` only informs the optimizer, so that vector code may leave it out."""
    return isinstance(instruction, Call) and (
        instruction.intrinsic == "prefetch"
        or (is_marker(instruction) and instruction.intrinsic not in ("lifetime", "invariant"))
    )


def always_reaches(loop: Loop, blocks: Collection[Block], start: Block | None = None) -> bool:
    """Whether an iteration that gets to `start`, by default any, runs one of `blocks` or leaves the loop."""
    pending = [start or loop.header]
    seen = set(pending)
    while pending:
        block = pending.pop()
        if block in blocks:
            continue
        if block in loop.latches:
            return False
        following = [target for target in block.successors if target in loop and target not in seen]
        seen.update(following)
        pending += following
    return True


def requirements(condition: Value, holds: bool) -> list[tuple[Value, bool]]:
    """Simple tests, each with a result, that together say that `condition` is `holds`."""
    found, pending = [], [(condition, holds)]
    seen = set()
    while pending:
        item = pending.pop()
        if item not in seen:
            seen.add(item)
            test, holds = _bare(*item)
            parts = conjuncts(test, holds)
            pending += [(part, holds) for part in reversed(parts)]
            found += [] if parts else [(test, holds)]
    return found


def _bare(test: Value, holds: bool) -> tuple[Value, bool]:
    """Look through negations, and through a truth value's detours by way of wider integers."""
    while isinstance(test, Instruction):
        if test.opcode == "xor" and test.operands[1] is TRUE:
            test, holds = test.operands[0], not holds
        elif isinstance(test, Compare) and test.predicate in ("eq", "ne") and (flag := _flag(test.left)):
            if not isinstance(test.right, ConstantInt) or test.right.value:
                break
            holds, test = holds == (test.predicate == "ne"), flag
        elif (flag := _flag(test)) and flag is not test:
            test = flag
        else:
            break
    return test, holds


def _flag(value: Value) -> Value | None:
    """The `i1` that `value` is a widened copy of."""
    while (isinstance(value, Call) and value.intrinsic == "expect") or (
        isinstance(value, Cast) and value.opcode in ("zext", "sext")
    ):
        value = value.arguments[0] if isinstance(value, Call) else value.value
    return value if value.type == I1 else None

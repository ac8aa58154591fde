"""Every reason for leaving a loop out of the model, in the user's terms."""

from __future__ import annotations

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev import Address, Iteration, Polynomial, Unknown
from polyscop.analysis.scev.evolution import has_evolution
from polyscop.analysis.scev.operations import SYMBOLS
from polyscop.ir import Alloca, Block, Call, Function, Instruction, Load, Phi, Select, Store, Undef, Value
from polyscop.ir.debuginfo import block_location, location
from polyscop.ir.effects import is_errno
from polyscop.ir.wording import action, callee_name, inlined_from, is_library, language
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.detect.values import RegionValues
from polyscop.scop.source_names import (
    array_name,
    expression,
    in_source_variables,
    loop_name,
    the_loop,
    value_name,
    without_wraps,
)
from polyscop.support.diagnostics import Location, Rejection
from polyscop.support.effort import how_to_raise

_SPLIT = "split the loop or the function, so that each part is smaller"
_ONE_BLOCK = "keep the data in one block of memory and index it, as in a[i*m + j]"
_ALLOCATORS = ("malloc", "calloc", "aligned_alloc", "free", "_Znwm", "_Znam")


class Rejected(Exception):
    """Ends the work on one candidate region."""

    def __init__(self, rejection: Rejection) -> None:
        self.rejection = rejection


def _in_c(function: Function, hint: str) -> str:
    """`hint` for a user of C, C++ or IR, and none for another, who could not follow it."""
    return hint if language(function) == "c" else ""


def obstacle(instruction: Instruction) -> Rejection:
    place = location(instruction)
    if isinstance(instruction, Alloca) or getattr(instruction, "intrinsic", "").startswith("stack"):
        message = "stack memory is allocated inside the loop"
        return Rejection("stack-allocation", place, message, "make the array before the loop")
    if isinstance(instruction, Call):
        message = f"{action(instruction)} has effects that are not known"
        return Rejection("unknown-call", place, message, _call_hint(instruction))
    if any(map(is_errno, instruction.operands)):
        message = "errno is used inside the loop, and library calls set it without saying so"
        return Rejection("ordered-access", place, message, "clear errno before the loop and test it after")
    if kinds := sorted(instruction.flags & {"volatile", "atomic"}):
        message = f"{array_name(instruction.function, instruction.operands[-1])} is {kinds[0]}"
        hint = "work on an ordinary copy inside the loop"
        return Rejection("ordered-access", place, f"{message}, so its accesses must keep their order", hint)
    message = f"{action(instruction)} cannot be modelled"
    return Rejection("unsupported-instruction", place, message, "move it out of the loop")


def _call_hint(call: Call) -> str:
    callee, out = call.callee, "move it out of the loop"
    if language(call.function) == "python":
        return "make the array once, before the loop" if action(call) == "an allocation" else out
    if language(call.function) == "fortran" or not isinstance(callee, Function):
        return out
    if call.callee_name in _ALLOCATORS:
        return "allocate the memory once, before the loop, and release it after"
    if (
        action(call) != f"the call to {callee_name(call)}"
        or "alwaysinline" in callee.attributes
        or is_library(callee)
    ):
        return out
    if callee.is_declaration:
        return f"{out}, define it in this file, or state with --pure that it touches no memory"
    return f"{out}, or " + (
        "drop its `noinline`" if "noinline" in callee.attributes else "mark it __attribute__((always_inline))"
    )


def irreducible(branch: Instruction) -> Rejection:
    message = "control jumps into the middle of a loop"
    return Rejection("irreducible", location(branch), message, "enter the loop at its top only")


def no_single_exit(loop: Loop) -> Rejection:
    if not loop.exit_edges:
        return endless(loop)
    message = "the ways out of the loop do not meet again before other code joins them"
    hint = "leave the loop with `break` only, and decide what to do after it"
    return Rejection("several-exits", location(loop.exit_edges[-1][0].terminator), message, hint)


def endless(loop: Loop) -> Rejection:
    message = "the loop may never end"
    return Rejection("unbounded-loop", loop.location, message, "compare the counter with its bound by < or >")


def _why_not_affine(values: RegionValues, polynomial: Polynomial) -> tuple[bool, str]:
    """Say why `polynomial` is not affine, in words that follow "the bound" or the like.

    The first result is whether the cause is data rather than arithmetic.
    """
    function = values.region.entry.function
    for leaf in polynomial.leaves:
        if isinstance(leaf, Unknown | Address) and not values.is_fixed(leaf):
            return _origin(values, leaf.value)
    loops = [leaf.loop for leaf in polynomial.leaves if isinstance(leaf, Iteration)]
    if _has_product(in_source_variables(polynomial)):
        return False, f"multiplies variables, in {expression(function, polynomial)}"
    if _has_product(polynomial):
        name = loop_name(_stepped(polynomial) or loops[-1])
        return False, f"is not affine, since the step of {name} is not constant"
    return True, f"depends on how far {the_loop(loops[-1])} gets"


def _has_product(polynomial: Polynomial) -> bool:
    parts = (polynomial, *(operand for atom in polynomial.walk() for operand in atom.operands))
    return any(len(term) > 1 for part in parts for term in part.terms)


def _stepped(polynomial: Polynomial) -> Loop | None:
    """A loop whose counter is a factor of a product."""
    factors = (atom for term in without_wraps(polynomial).terms if len(term) > 1 for atom in term)
    return next((atom.loop for atom in factors if isinstance(atom, Iteration)), None)


def _origin(values: RegionValues, value: Value) -> tuple[bool, str]:
    """Trace a value that changes back to the nearest load, call or irregular variable."""
    function = values.region.entry.function
    pending, seen = [value], {value}
    for current in pending:
        if isinstance(current, Undef):
            return True, "uses a variable that was never set"
        if not isinstance(current, Instruction) or current not in values.region:
            continue
        if isinstance(current, Load):
            return (
                True,
                f"depends on what is read from {array_name(function, current.pointer)} inside the loop",
            )
        if isinstance(current, Call) and not current.intrinsic:
            return True, f"depends on {action(current)}"
        if isinstance(current, Phi):
            evolution = values.evolution
            if not has_evolution(current) or evolution.unknown(current) in evolution.signed(current).leaves:
                return (
                    True,
                    f"depends on {value_name(function, current)}, which does not change in fixed steps",
                )
            continue
        pending += [operand for operand in current.operands if operand not in seen]
        seen.update(current.operands)
    opcode = getattr(value, "opcode", "?")
    if opcode in ("sdiv", "udiv", "srem", "urem"):
        return False, f"divides by a variable, with `{SYMBOLS[opcode]}`"
    return False, f"uses `{SYMBOLS.get(opcode, opcode)}` in a way that is not affine"


def non_affine_branch(values: RegionValues, block: Block, culprit: Polynomial) -> Rejection:
    loop, place = loop_forest(block.function).innermost(block), location(block.terminator)
    is_data, cause = _why_not_affine(values, culprit)
    if loop is None or all(target in loop for target in block.successors):
        hint = "test the condition inside the inner loop, or outside the whole nest"
        return Rejection(
            "data-dependent-branch", place, f"a condition around a loop or an exit {cause}", hint
        )
    code = "data-dependent-exit" if is_data else "non-affine-bound"
    return Rejection(code, place, f"the loop's exit test {cause}", _exit_hint(values, loop, culprit))


def _exit_hint(values: RegionValues, loop: Loop, tested: Polynomial) -> str:
    """There is none for a loop that is counted already, or that does nothing but search."""
    parts = without_wraps(tested).split(values.evolution.iteration(loop))
    leaves = (leaf for leaf in tested.leaves if isinstance(leaf, Unknown | Address))
    if parts and not any(_varies(leaf.value, loop) for leaf in leaves):
        return ""
    if len(loop.exit_edges) == 1:
        return "count the loop with an integer that moves in fixed steps to a bound that is set before it"
    if _stores(loop) and not loop.children:
        return "if the test does not need the loop's results, find where it stops in a loop of its own"
    return ""


def _varies(value: Value, loop: Loop) -> bool:
    """Whether `value` is computed from a variable of `loop`, or from a call in it."""
    pending = [value]
    for current in pending:
        if isinstance(current, Instruction) and current in loop:
            if isinstance(current, Phi | Call):
                return True
            pending += [operand for operand in current.operands if operand not in pending]
    return False


def _stores(loop: Loop) -> bool:
    return any(isinstance(instruction, Store) for block in loop.blocks for instruction in block)


def unpredictable_error(
    values: RegionValues, block: Block, cause: Instruction, culprit: Polynomial
) -> Rejection:
    reason, loop = _why_not_affine(values, culprit)[1], loop_forest(block.function).innermost(block)
    if language(block.function) == "python":  # Most of its checks are implicit, and cannot be moved.
        return Rejection("data-dependent-call", location(cause), f"whether an exception is raised {reason}")
    is_within_call = inlined_from(block.function, cause.metadata.get("dbg"))
    message = (
        f"what {action(cause)} does {reason}"
        if is_within_call
        else f"whether {action(cause)} is reached {reason}"
    )
    hint = "make this check in a loop of its own" if loop is None or _stores(loop) else ""
    return Rejection("data-dependent-call", location(cause), message, hint)


def used_after_error(value: Instruction) -> Rejection:
    message = f"{value_name(value.function, value)} is used by error handling that other code shares"
    return Rejection("shared-error-path", location(value), message, "give the loop an error path of its own")


def variant_base(access: Instruction, base: Value) -> Rejection:
    function = access.function
    if isinstance(base, Call) and base.callee_name.startswith("llvm.threadlocal."):
        message = f"{value_name(function, base.arguments[0])} is thread-local"
        return Rejection("variant-base", location(access), message, "take its address before the loop")
    if isinstance(base, Undef):
        return Rejection("variant-base", location(access), "a pointer is used that was never set")
    hint = _in_c(function, _ONE_BLOCK)
    if isinstance(base, Load):
        message = f"a pointer is read from {array_name(function, base.pointer)} anew inside the loop"
        loop = loop_forest(function).innermost(base.block)
        if loop and not _varies(base.pointer, loop.nest[0]):
            hint = _in_c(function, "keep the pointer in a local variable while the loop runs")
    else:
        noun = _in_c(function, "the pointer ")
        message = f"{noun}{value_name(function, base)} does not stay within one known array"
        if _is_swapped(base):
            hint = (
                "repeat the loop's body for each buffer instead of swapping, as the optimizer does if it pays"
            )
        elif isinstance(base, Select):
            hint = "choose the array before the loop, or give each array a branch of its own"
    return Rejection("variant-base", location(access), message, hint)


def _is_swapped(pointer: Value) -> bool:
    """Whether a loop hands `pointer` the value that another of its variables had."""
    return isinstance(pointer, Phi) and any(
        isinstance(other, Phi) and other is not pointer and other.block is pointer.block
        for other in pointer.operands
    )


def row_pointer_used(user: Instruction, table: Value) -> Rejection:
    message = f"a row of {value_name(user.function, table)} is handed to memset, memcpy or memmove"
    hint = "write a loop over its elements instead"
    return Rejection("variant-base", location(user), message, hint)


def mixed_sizes(access: Instruction, table: Value) -> Rejection:
    message = (
        f"the rows of {value_name(access.function, table)} are accessed with elements of different sizes"
    )
    hint = "access them with one type, or keep them in one block of memory and index it, as in a[i*m + j]"
    return Rejection("variant-base", location(access), message, hint)


def unknown_subscript(values: RegionValues, reference: MemoryReference, culprit: Polynomial) -> Rejection:
    """Only a table gets a hint. Elsewhere the model covers such an access, and the rest is optimized."""
    is_data, cause = _why_not_affine(values, culprit)
    message = f"the index into {value_name(reference.block.function, reference.base)} {cause}"
    hint = (
        _in_c(reference.block.function, _ONE_BLOCK) if reference.starts and reference.starts.is_table else ""
    )
    code = "indirect-subscript" if is_data else "non-affine-subscript"
    return Rejection(code, location(reference.instruction), message, hint)


def impossible_assumption(place: Location, description: str) -> Rejection:
    message = f"the model would assume that {description}, which fails whenever the loops do real work"
    return Rejection("impossible-assumption", place, message, "move this code out of the loop")


def optnone(loop: Loop) -> Rejection:
    hint = "remove the attribute, or let polyscop canonicalize IR that was made with -O0"
    return Rejection("optnone", loop.location, "the function is marked optnone", hint)


def idle_by_assumption(loop: Loop, descriptions: list[str]) -> Rejection:
    assumed = " and ".join(dict.fromkeys(descriptions))
    message = f"the model would assume that {assumed}, and then the loop does nothing"
    return Rejection("impossible-assumption", loop.location, message, "give the loop a function of its own")


def no_effect(loop: Loop) -> Rejection:
    message = "the loop never runs, or computes nothing that is used"
    return Rejection("no-effect", loop.location, message, "remove it, or store its result")


def too_large(place: Location, things: str, limit: int) -> Rejection:
    return Rejection("too-large", place, f"the model would have more than {limit} {things}", _SPLIT)


def too_large_at(block: Block, things: str, limit: int) -> Rejection:
    return too_large(block_location(block), things, limit)


def over_budget(block: Block) -> Rejection:
    message = "work budget exceeded while building the model"
    return Rejection("budget-exceeded", block_location(block), message, how_to_raise() or _SPLIT)


def stale_load(load: Instruction, needed: Instruction, write: Instruction) -> Rejection:
    name, other = value_name(load.function, load), value_name(load.function, needed)
    message = f"{name} cannot be read early, since line {location(write).line} may change {other} first"
    hint = f"copy {other} to a local variable before the loop"
    hint += _in_c(load.function, ", or declare the written pointer restrict")
    return Rejection("conditional-load", location(load), message, hint)


def conditional_load(load: Instruction) -> Rejection:
    name = value_name(load.function, load)
    message = f"{name} is read only under a condition on data, so it may not be safe to read it earlier"
    return Rejection(
        "conditional-load", location(load), message, "copy it to a local variable before the loop"
    )

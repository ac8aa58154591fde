"""Questions about stack variables and the markers of their lifetimes."""

from polyscop.analysis.dominators import dominators
from polyscop.ir import Alloca, Call, Function, Instruction, is_sized


def lifetime_event(instruction: Instruction) -> str:
    """For a lifetime marker "start" or "end", else the empty string."""
    if isinstance(instruction, Call) and instruction.intrinsic == "lifetime":
        return instruction.callee_name.split(".")[2]
    return ""


def markers(variable: Alloca, event: str) -> list[Instruction]:
    return [user for user in variable.users if lifetime_event(user) == event]


def variable_sizes(function: Function) -> dict[Alloca, int]:
    """The bytes of each variable that has a fixed place in the frame."""
    slots = (slot for slot in function.entry if isinstance(slot, Alloca) and not slot.operands)
    return {s: function.module.layout.size(s.allocated_type) for s in slots if is_sized(s.allocated_type)}


def real_uses(variable: Alloca) -> list[Instruction]:
    """The users that are neither markers nor the unused casts that clang 14 puts before markers."""
    users = (user for user in variable.users if not lifetime_event(user))
    return [user for user in users if user.uses or user.opcode != "bitcast"]


def precedes(first: Instruction, second: Instruction) -> bool:
    """Whether every path to `second` passes `first`."""
    tree = dominators(first.function)
    if first.block is second.block:
        first.block.number_instructions()
        return first.order <= second.order
    return second.block not in tree or (first.block in tree and tree.dominates(first.block, second.block))


def precedes_uses(place: Instruction, variable: Alloca) -> bool:
    return all(precedes(place, use) for use in real_uses(variable))

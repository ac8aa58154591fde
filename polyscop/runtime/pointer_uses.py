"""What a function does with a pointer argument, found by following it through addresses and calls."""

from dataclasses import dataclass, field

from polyscop.ir import (
    Argument,
    Call,
    Compare,
    ConstantZero,
    Function,
    GetElementPtr,
    Instruction,
    Load,
    Phi,
    Select,
    Store,
    Type,
    Value,
)
from polyscop.ir.effects import call_effects, is_marker


@dataclass
class PointerUses:
    accessed_types: set[Type] = field(default_factory=set)
    type_tags: set[str | None] = field(default_factory=set)  # The `!tbaa` of each load and store.
    is_written: bool = False
    escapes: bool = False  # It goes where we cannot follow, and may be written there.
    is_tested_for_null: bool = False


def pointer_uses(argument: Argument) -> PointerUses:
    uses = PointerUses()
    seen: set[Value] = {argument}
    pending: list[Value] = [argument]
    while pending:
        pointer = pending.pop()
        for user in pointer.users:
            derived = [value for value in _record(uses, user, pointer) if value not in seen]
            seen.update(derived)
            pending += derived
    uses.is_tested_for_null = any(
        isinstance(user, Compare) and any(isinstance(operand, ConstantZero) for operand in user.operands)
        for user in argument.users
    )
    return uses


def _record(uses: PointerUses, user: Instruction, pointer: Value) -> list[Value]:
    """Note one use, and return the values through which the pointer lives on."""
    if isinstance(user, Store) and user.value is pointer:
        uses.escapes = True
    elif isinstance(user, Load | Store):
        uses.accessed_types.add(user.accessed_type.scalar)
        uses.type_tags.add(user.metadata.get("tbaa"))
        uses.is_written |= isinstance(user, Store)
    elif isinstance(user, GetElementPtr | Phi | Select) or user.opcode in ("bitcast", "freeze"):
        return [user]
    elif isinstance(user, Call):
        return _record_call(uses, user, pointer)
    elif user.opcode == "ptrtoint":  # The distance between two pointers is no pointer.
        uses.escapes |= any(use.opcode not in ("sub", "icmp") for use in user.users)
    else:
        uses.escapes |= user.opcode not in ("icmp", "ret")
    return []


def _record_call(uses: PointerUses, call: Call, pointer: Value) -> list[Value]:
    positions = [position for position, value in enumerate(call.arguments) if value is pointer]
    result: list[Value] = [call] if call.type == pointer.type else []
    callee = call.callee
    formals = callee.arguments if isinstance(callee, Function) else []
    if call.intrinsic in ("memset", "memcpy", "memmove"):
        uses.is_written |= 0 in positions
    elif any(position >= len(formals) for position in positions):
        uses.escapes = True
    elif isinstance(callee, Function) and callee.blocks:
        return result + [formals[position] for position in positions]
    elif not is_marker(call) and "write" in call_effects(call, "argmem"):
        uses.escapes |= any("readonly" not in formals[position].attributes for position in positions)
    return result

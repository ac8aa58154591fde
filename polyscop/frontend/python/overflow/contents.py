"""The integer arrays of a kernel that change only through stores which can all be listed."""

from dataclasses import dataclass, field

from polyscop import ir
from polyscop.analysis.pointers import underlying_objects
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.primitives.probes import is_marker
from polyscop.ir.effects import may_write

_RESERVE = "polyscop.reserve"
_LEAVE_ARRAYS_ALONE = ("polyscop.raise", _RESERVE)


@dataclass(slots=True)
class Contents:
    type: ir.IntType
    number: int | None  # Among the arrays of the call; None for a local array.
    stores: list[ir.Store] = field(default_factory=list)


def known_contents(code: Emitter) -> dict[ir.Value, Contents]:
    """The integer arrays whose stores can all be listed, by pointer.

    None of them overlaps a written array, and no call may write to one.
    """
    numbers = {array.pointer: number for number, array in enumerate(code.interface.arrays)}
    found: dict[ir.Value, Contents] = {}
    unknown: set[ir.Value] = {code.frame.pointer}
    handed_out: set[ir.Value] = set()
    has_calls = False
    for user in code.function.instructions():
        if isinstance(user, ir.MemoryInstruction):
            type = user.accessed_type
            for pointer in underlying_objects(user.pointer):
                is_integer = (
                    pointer not in numbers or code.interface.arrays[numbers[pointer]].dtype.kind in "iu"
                )
                if isinstance(type, ir.IntType) and is_integer and _stands_alone(pointer):
                    found.setdefault(pointer, Contents(type, numbers.get(pointer)))
                if pointer not in found or found[pointer].type != type:
                    unknown.add(pointer)
                elif isinstance(user, ir.Store):
                    found[pointer].stores.append(user)
            handed_out.update(underlying_objects(user.value) if isinstance(user, ir.Store) else ())
        elif (
            may_write(user)
            and not is_marker(user)
            and getattr(user, "callee_name", "") not in _LEAVE_ARRAYS_ALONE
        ):
            has_calls = True
            unknown.update(x for operand in user.operands for x in underlying_objects(operand))
    unknown |= handed_out if has_calls else set()
    read_only = {pointer for pointer, number in numbers.items() if number not in code.interface.written}
    return {
        pointer: contents
        for pointer, contents in found.items()
        if pointer not in unknown or pointer in read_only
    }


def _stands_alone(pointer: ir.Value) -> bool:
    if isinstance(pointer, ir.Argument):
        return "noalias" in pointer.attributes
    return isinstance(pointer, ir.Call) and pointer.callee_name == _RESERVE

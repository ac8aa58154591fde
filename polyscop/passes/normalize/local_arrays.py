"""Turn a small local array whose subscripts are all constants into scalars.

    double sum[2] = {0};  sum[0] += x;  sum[1] += y;      =>      double sum0 = 0 + x, sum1 = 0 + y;

LLVM has done this before the model, but unrolling makes more subscripts constant. A load through selects
between elements first becomes selects between loads, which is safe since all of them lie inside the array.
"""

from itertools import pairwise

from polyscop.analysis.scev import scalar_evolution
from polyscop.ir import (
    I8,
    Alloca,
    Builder,
    Call,
    ConstantInt,
    Function,
    GetElementPtr,
    Instruction,
    Load,
    MemoryInstruction,
    Select,
    Store,
    Type,
    Value,
    is_sized,
    zero,
)
from polyscop.ir.edit import erase_if_dead
from polyscop.passes.promotion import promote

MAX_ELEMENTS = 32
MAX_CHOICES = 8  # Selects between elements of one array.


def split_local_arrays(function: Function) -> bool:
    """Returns whether it changed anything."""
    arrays = [instruction for instruction in function.entry if isinstance(instruction, Alloca)]
    chosen = [array for array in arrays if _load_each_choice(array)]
    found = [(array, uses) for array in arrays if (uses := _uses(array))]
    slots = [slot for array, uses in found for slot in _split(array, uses)]
    promote(function, slots)
    return bool(slots or chosen)


def _load_each_choice(array: Alloca) -> bool:
    """Where selects pick among elements of `array`, as in `std::min({a, b, c})`, pick among their values."""
    evolution, layout = scalar_evolution(array.function), array.function.module.layout
    if array.operands or not is_sized(array.allocated_type):
        return False

    def is_inside(pointer: Value, type: Type) -> bool:
        if isinstance(pointer, Select):
            return all(is_inside(arm, type) for arm in pointer.operands[1:])
        offset = (evolution.signed(pointer) - evolution.signed(array)).constant
        return offset is not None and 0 <= offset <= layout.size(array.allocated_type) - layout.size(type)

    def loaded(pointer: Value, load: Load) -> Value:
        if not isinstance(pointer, Select):
            return Builder.before(load).load(load.type, pointer, 1)
        if_true, if_false = (loaded(arm, load) for arm in pointer.operands[1:])
        return Builder.before(load).select(pointer.condition, if_true, if_false)

    pointers: list[Value] = [array]
    for pointer in pointers:
        pointers += [u for u in pointer.users if isinstance(u, Select | GetElementPtr) and u not in pointers]
    choices = [pointer for pointer in pointers if isinstance(pointer, Select)]
    loads = [user for choice in choices for user in choice.users if isinstance(user, Load) and user.is_simple]
    loads = [load for load in loads if len(choices) <= MAX_CHOICES and is_inside(load.pointer, load.type)]
    for load in loads:
        load.replace_and_erase(loaded(load.pointer, load))
    erase_if_dead(choices if loads else ())
    return bool(loads)


def _uses(array: Alloca) -> dict[Instruction, int]:
    """The loads, stores, clearings and lifetime markers, with their offsets. None if it has any other use."""
    evolution = scalar_evolution(array.function)
    found: dict[Instruction, int] = {}
    pointers: list[Value] = [array]
    for pointer in pointers:
        offset = (evolution.signed(pointer) - evolution.signed(array)).constant
        for user in pointer.users:
            if isinstance(user, GetElementPtr):
                pointers.append(user)
            elif offset is not None and _is_plain(user, pointer):
                found[user] = offset
            else:
                return {}
    return found


def _is_plain(user: Instruction, pointer: Value) -> bool:
    if isinstance(user, Call) and user.intrinsic == "memset":
        _, byte, length, is_volatile = user.arguments
        return byte is zero(I8) and isinstance(length, ConstantInt) and is_volatile is zero(is_volatile.type)
    if isinstance(user, MemoryInstruction):
        return user.is_simple and not (isinstance(user, Store) and user.value is pointer)
    return isinstance(user, Call) and user.intrinsic == "lifetime"


def _split(array: Alloca, uses: dict[Instruction, int]) -> list[Alloca]:
    """A slot for each element, now used in the array's place; none if the accesses do not tile it."""
    size = array.function.module.layout.size
    accesses = {
        user: (offset, user.accessed_type)
        for user, offset in uses.items()
        if isinstance(user, MemoryInstruction)
    }
    elements: list[tuple[int, Type]] = sorted(
        dict.fromkeys(accesses.values()), key=lambda element: element[0]
    )
    cleared = {user: (offset, offset + _length(user)) for user, offset in uses.items() if _length(user)}
    cuts = {end for span in cleared.values() for end in span}
    if not 0 < len(elements) <= MAX_ELEMENTS or any(
        start + size(type) > after for (start, type), (after, _) in pairwise(elements)
    ):
        return []
    if any(start < cut < start + size(type) for start, type in elements for cut in cuts):
        return []
    slots = {element: Builder(array.block).alloca(element[1], array.name) for element in elements}
    for user in uses:
        operands = list(user.operands)
        if isinstance(user, Load | Store):
            user.pointer = slots[accesses[user]]
        else:
            start, end = cleared.get(user, (0, 0))
            for (offset, type), slot in slots.items():
                if start <= offset < end:
                    Builder.before(user).store(zero(type), slot)
            user.erase()
        erase_if_dead(operand for operand in operands if isinstance(operand, GetElementPtr))
    return list(slots.values())


def _length(user: Instruction) -> int:
    length = user.arguments[2] if isinstance(user, Call) and user.intrinsic == "memset" else None
    return length.value if isinstance(length, ConstantInt) else 0

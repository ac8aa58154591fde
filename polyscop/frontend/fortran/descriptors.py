"""Make the address, bounds and strides of a Fortran array plain values with names.

An allocatable, pointer or assumed-shape array has a *descriptor*: a struct with its address, and a lower
bound, a size and a stride for each dimension. flang copies it to the stack for every reference to the array,
which to a model is a write in each iteration, and gives each reference an address of its own.

    memcpy(%copy, %a, 72)                       %base = load %a             ; named a
    %base = load %copy                  =>      %size = load (%a + 32)      ; named a_size1
    %size = load (%copy + 32)

The new loads stand where the copy was made, so they get the same values. Then a load of a descriptor's field,
or of an integer such as `n` that was passed by reference, gives way to an earlier one if nothing between the
two may write there.
"""

from collections.abc import Iterator

from polyscop.analysis.alias import MemoryLocation, alias_analysis
from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import loop_forest
from polyscop.analysis.memory_ssa import MemoryDef, memory_ssa
from polyscop.analysis.pointers import decompose
from polyscop.ir import (
    FALSE,
    I8,
    Alloca,
    Builder,
    Call,
    ConstantInt,
    ExtractValue,
    Function,
    GetElementPtr,
    GlobalVariable,
    InsertValue,
    Instruction,
    IntType,
    Load,
    Select,
    Store,
    StructType,
    Type,
    Value,
)
from polyscop.ir.debug_types import member_at
from polyscop.ir.debuginfo import fortran_globals, give_name, given_name, variables
from polyscop.ir.edit import erase_if_dead

_HEAD = "{ ptr, i64, i32, i8, i8, i8, i8"  # How the type of each descriptor starts.
_DIMENSIONS = 7  # The index of the field that holds them.
_FACTS = ("lbound", "size", "stride")  # Of each dimension, in this order.
_MAX_COPIES = 8  # Of one descriptor, each from the last.

Path = tuple[int, ...]  # The indices of a field in a descriptor.


def simplify_descriptors(function: Function) -> None:
    for select in (i for i in function.instructions() if isinstance(i, Select) and i.if_true is i.if_false):
        select.replace_and_erase(select.if_true)  # flang writes `size == 0 ? 1 : 1` for a lower bound.
    for load, descriptor, path in _field_loads(function):
        _name_field(load, descriptor, path)
    for _ in range(_MAX_COPIES):
        writers = {
            load: writer
            for load, descriptor, _ in _field_loads(function)
            if (writer := _writer(load, descriptor))
        }
        for load, writer in writers.items():
            if load.parent:  # Or only a load that has just gone used it.
                _forward(load, writer)
        if not writers:
            break
    _remove_unread_copies(function)
    _reuse_loads(function)
    _name_global_scalars(function)


def _is_descriptor(type: Type) -> bool:
    return isinstance(type, StructType) and str(type).startswith(_HEAD)


def _field_at(pointer: Value) -> tuple[Value, Path] | None:
    """The descriptor and the field that `pointer` points to, if it is a constant one."""
    if not isinstance(pointer, GetElementPtr) or not _is_descriptor(pointer.source_type):
        return None
    path = tuple(index.value for index in pointer.indices if isinstance(index, ConstantInt))
    return (pointer.pointer, path[1:]) if len(path) == len(pointer.indices) and path[0] == 0 else None


def _field_loads(function: Function) -> list[tuple[Load, Value, Path]]:
    loads = (
        i for block in dominators(function).pre_order for i in block if isinstance(i, Load) and i.is_simple
    )
    return [(load, *field) for load in loads if (field := _field_at(load.pointer))]


def _writer(load: Load, descriptor: Value) -> Instruction | None:
    """The copy or store of a whole descriptor from which `load` gets its value, if that is known."""
    function = load.function
    if isinstance(descriptor, Alloca) and len(others := _other_than_reads(descriptor)) == 1:
        writer = others[0]  # This is the usual case, and needs no search.
    else:
        memory = memory_ssa(function)
        state = memory.clobber(MemoryLocation.of(load), memory.before[load])
        if not isinstance(state, MemoryDef):
            return None
        writer = state.instruction
    assert isinstance(load.pointer, GetElementPtr)
    is_whole = _fills(writer, descriptor, load.pointer.source_type)
    return writer if is_whole and dominators(function).is_available(writer, load) else None


def _other_than_reads(descriptor: Alloca) -> list[Instruction]:
    def is_read(user: Instruction) -> bool:
        if isinstance(user, Call) and user.intrinsic == "memcpy":
            return user.arguments[0] is not descriptor
        return bool(_field_at(user)) and all(isinstance(load, Load) for load in user.users)

    return [user for user in descriptor.users if not is_read(user)]


def _fills(writer: Instruction, descriptor: Value, type: Type) -> bool:
    if isinstance(writer, Store):
        return writer.is_simple and writer.pointer is descriptor and writer.value.type == type
    if not isinstance(writer, Call) or writer.intrinsic != "memcpy":
        return False
    target, source, size, is_volatile = writer.arguments
    is_whole = isinstance(size, ConstantInt) and size.value == writer.function.module.layout.size(type)
    return is_whole and target is descriptor and source is not descriptor and is_volatile is FALSE


def _forward(load: Load, writer: Instruction) -> None:
    value, address = _value_written(writer, load), load.pointer
    if isinstance(value, Instruction) and not given_name(value):
        give_name(value, given_name(load))
    load.replace_and_erase(value)
    erase_if_dead([address])


def _remove_unread_copies(function: Function) -> None:
    """LLVM's SROA would leave parts of them."""
    copies = [
        i for i in function.instructions() if isinstance(i, Alloca) and _is_descriptor(i.allocated_type)
    ]
    while unread := [
        copy
        for copy in copies
        if copy.uses and all(_fills(user, copy, copy.allocated_type) for user in copy.users)
    ]:
        for writer in (writer for copy in unread for writer in copy.users):
            operands = [operand for operand in writer.operands if not isinstance(operand, Alloca)]
            writer.erase()
            erase_if_dead(operands)


def _value_written(writer: Instruction, load: Load) -> Value:
    """The value that `writer` gives the field which `load` reads."""
    builder, address, field = Builder.before(writer), load.pointer, _field_at(load.pointer)
    assert field is not None and isinstance(address, GetElementPtr)
    if isinstance(writer, Call):
        source = writer.arguments[1]
        moved = load.clone()
        moved.metadata = {key: node for key, node in load.metadata.items() if key in ("dbg", "tbaa")}
        moved.pointer = builder.gep(address.source_type, source, *address.indices)
        _name_field(builder.insert(moved), source, field[1])
        return moved
    whole = writer.operands[0]
    while isinstance(whole, InsertValue) and whole.path[: len(field[1])] != field[1][: len(whole.path)]:
        whole = whole.operands[0]
    if isinstance(whole, InsertValue) and whole.path == field[1]:
        return whole.operands[1]
    return builder.insert(ExtractValue(whole, field[1]))


def _name_field(load: Load, descriptor: Value, path: Path) -> None:
    owner = _variable_at(load.function, descriptor)
    if owner and path == (0,):
        give_name(load, owner)
    elif owner and len(path) == 3 and path[0] == _DIMENSIONS:
        give_name(load, f"{owner}_{_FACTS[path[2]]}{path[1] + 1}")


def _variable_at(function: Function, pointer: Value) -> str:
    """The name of the variable, or of the component of one, that `pointer` points to; else empty."""
    address = decompose(pointer, function.module.layout)
    variable, offset = variables(function).get(address.base), address.offset
    if isinstance(address.base, GlobalVariable):  # A COMMON block holds several.
        members = fortran_globals(function.module, address.base)
        start = max((start for start in members if start <= offset), default=0)
        variable, offset = members.get(start), offset - start
    if variable is None or address.terms:
        return ""
    components, _ = member_at(function.module, variable.type, offset)
    return "%".join([variable.name, *components]) if components or not offset else ""


def _name_global_scalars(function: Function) -> None:
    for load in _fixed_loads(function):
        base = decompose(load.pointer, function.module.layout).base
        if isinstance(base, GlobalVariable) and not _field_at(load.pointer):
            give_name(load, _variable_at(function, load.pointer))


def _fixed_loads(function: Function) -> Iterator[Load]:
    """The loads of descriptors' fields and of integer variables that are not local, dominators first."""
    layout = function.module.layout
    for load in (i for block in dominators(function).pre_order for i in list(block)):
        if isinstance(load, Load) and load.is_simple:
            address = decompose(load.pointer, layout)
            is_integer = isinstance(load.type, IntType) and load.type != I8
            is_shared = not isinstance(address.base, Instruction)
            if not address.terms and (_field_at(load.pointer) or (is_integer and is_shared)):
                yield load


def _reuse_loads(function: Function) -> None:
    """Only values that a loop does not change are reused in it, so that no scalar joins its statements."""
    memory, aliases = memory_ssa(function), alias_analysis(function)
    tree, forest = dominators(function), loop_forest(function)
    earlier: dict[object, list[Load]] = {}
    replacements = {}
    for load in _fixed_loads(function):
        address, loop = aliases.address(load.pointer), forest.innermost(load.block)
        state = memory.clobber(MemoryLocation.of(load), memory.before[load])
        if loop and state.block in loop:
            continue
        equal = earlier.setdefault((address.base, address.offset, load.type, state), [])
        if first := next((other for other in equal if tree.is_available(other, load)), None):
            replacements[load] = first
        else:
            equal.append(load)
    for load, first in replacements.items():
        load.replace_and_erase(first)

"""Where the buffers of new code live.

Small ones go on the stack. All others share one allocation, whose failure takes the fallback.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from polyscop.analysis.scev import Polynomial, extremum
from polyscop.ir import (
    Call,
    Function,
    Module,
)
from polyscop.ir.effects import is_libm_call
from polyscop.loops.affine import ZERO, floor_divide
from polyscop.loops.ir import Home, Storage
from polyscop.loops.recipes import CannotGenerate
from polyscop.loops.variables import variables_for_heap
from polyscop.scop import Scop

STACK_BYTES = 32 << 10  # For all buffers of one SCoP together.
CALLER_STACK_BYTES = 256  # The same in a function that calls others, and so may be on the stack many times.
LARGEST_ALLOCATION = 1 << 30  # A larger temporary would cost more than any schedule gains.
BUFFER_ALIGNMENT = 64  # A cache line, and the widest vector.


@dataclass(frozen=True)
class Heap:
    """The one allocation, and the place of each buffer in it. One with a `base` replaces that variable."""

    offsets: Mapping[Storage, Polynomial]
    bytes: Polynomial


def plan_heap(scop: Scop, storages: Sequence[Storage], threads: int) -> Heap:
    """Put each buffer on the stack or in the one allocation. Raises `CannotGenerate`."""
    function = scop.function
    offsets: dict[Storage, Polynomial] = {}
    total, room = ZERO, CALLER_STACK_BYTES if _may_recurse(function) else STACK_BYTES
    for storage in filter(is_buffer, storages):
        size = size_in_bytes(storage, function.module)
        if size.constant is not None and size.constant <= room:
            room -= size.constant
        else:
            offsets[storage] = total
            total += size * (threads if storage.home is Home.PRIVATE else 1)
    own = [name for name in ("malloc", "free") if _defines(function.module, name)]
    if offsets and own:
        raise CannotGenerate(f"its buffers need the C library's {own[0]}, and the program defines its own")
    for variable in () if own else variables_for_heap(scop):
        if (variable.align or 1) <= BUFFER_ALIGNMENT:
            storage = Storage(variable.name, Home.PROGRAM, variable.allocated_type, (), variable)
            offsets[storage] = total
            total += size_in_bytes(storage, function.module)
    return Heap(offsets, total)


def _defines(module: Module, name: str) -> bool:
    found = module.globals.get(f"@{name}")
    return found is not None and not (isinstance(found, Function) and found.is_declaration)


def is_buffer(storage: Storage) -> bool:
    return storage.home in (Home.SHARED, Home.PRIVATE) and bool(storage.shape)


def _may_recurse(function: Function) -> bool:
    calls = (instruction for instruction in function.instructions() if isinstance(instruction, Call))
    return not all(call.intrinsic or is_libm_call(call) for call in calls)


def size_in_bytes(storage: Storage, module: Module) -> Polynomial:
    """The size of `storage`, rounded up to a multiple of the buffers' alignment."""
    size = Polynomial.of(module.layout.size(storage.element_type))
    for extent in storage.shape:
        size *= extremum("max", [extent, ZERO])
    return floor_divide(size + (BUFFER_ALIGNMENT - 1), BUFFER_ALIGNMENT) * BUFFER_ALIGNMENT

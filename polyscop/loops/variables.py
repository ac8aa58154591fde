"""The stack variables that are declared inside a SCoP.

In the source, variables of disjoint scopes share their space. New code may interleave those scopes, so it
needs all the variables at once. Where that would make the frame much larger, it takes them from the heap.
"""

from polyscop.analysis.lifetimes import lifetime_event, markers, precedes_uses, variable_sizes
from polyscop.ir import Alloca, GetElementPtr, Instruction, Load, Store, Value
from polyscop.scop import Scop
from polyscop.scop.detect.references import is_memory_intrinsic

_GROWTH_BYTES = 32 << 10  # By how much a frame may grow when none of its variables share their space.
_SMALL_BYTES = 1 << 10


def declaration_in(scop: Scop, variable: Alloca) -> Instruction | None:
    """The only start of the variable's lifetime, if that is in the SCoP and comes before every use."""
    starts = markers(variable, "start")
    is_inside = len(starts) == 1 and starts[0].block in scop.blocks
    return starts[0] if is_inside and precedes_uses(starts[0], variable) else None


def is_local_to(scop: Scop, variable: Alloca) -> bool:
    """Whether nothing outside one run of the SCoP can see the variable's contents or address."""

    def is_only_accessed(pointer: Value) -> bool:
        return all(
            user.block in scop.blocks
            and (
                isinstance(user, Load)
                or (isinstance(user, Store) and user.value is not pointer)
                or (isinstance(user, GetElementPtr) and is_only_accessed(user))
                or is_memory_intrinsic(user)
            )
            for user in pointer.users
            if not lifetime_event(user)
        )

    return declaration_in(scop, variable) is not None and is_only_accessed(variable)


def variables_for_heap(scop: Scop) -> list[Alloca]:
    sizes = {v: size for v, size in variable_sizes(scop.function).items() if markers(v, "start")}
    if sum(sizes.values()) - max(sizes.values(), default=0) <= _GROWTH_BYTES:
        return []
    return [v for v, size in sizes.items() if size > _SMALL_BYTES and is_local_to(scop, v)]

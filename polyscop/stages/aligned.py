"""Read the pointer that `posix_memalign` leaves in a variable just once, so that it is a buffer like others.

posix_memalign(&t, 64, n); .. t[i] .. t[j]     =>     posix_memalign(&t, 64, n); p = t; .. p[i] .. p[j]
"""

from polyscop.analysis.buffers import result_slot
from polyscop.analysis.lifetimes import precedes
from polyscop.ir import PTR, Builder, Call, Function, Load


def aligned_allocations(function: Function) -> dict[Call, list[Load]]:
    """The calls whose variable is always read after them, with those reads."""
    found = {}
    for call in function.instructions():
        if isinstance(call, Call) and (slot := result_slot(call)):
            loads = [user for user in slot.users if isinstance(user, Load)]
            if (
                loads
                and loads != [call.next]
                and all(load.type == PTR and precedes(call, load) for load in loads)
            ):
                found[call] = loads
    return found


def read_once(call: Call, loads: list[Load]) -> None:
    assert call.next is not None
    pointer = Builder.before(call.next).load(PTR, call.arguments[0], name=call.arguments[0].name)
    for load in loads:
        load.replace_and_erase(pointer)

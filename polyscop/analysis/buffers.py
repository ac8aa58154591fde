"""Memory that a function makes for itself and shows to nobody, with every instruction that touches it.

    float *t = malloc(n * sizeof *t);       the allocation: also calloc, new, or a variable on the stack
    t[i] = ...;  ... = t[j];                its writes and reads
    free(t);                                its release

A pointer into the buffer may be compared, subtracted from another, or merged with others by a PHI. Any other
use, such as storing it or passing it to a call, lets unknown code see the memory, and then it is no buffer.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from polyscop.analysis.lifetimes import lifetime_event, precedes
from polyscop.analysis.pointers import is_local_object, underlying_objects
from polyscop.ir import (
    FALSE,
    Alloca,
    Argument,
    Binary,
    Block,
    Call,
    Instruction,
    Load,
    Phi,
    Store,
    Value,
    zero,
)
from polyscop.ir.effects import call_attributes

# Attributes for a parameter whose memory the caller has made for this call alone, and drops after it.
FRESH, ZEROED = '"polyscop-fresh"', '"polyscop-zeroed"'

# By the position of the argument that is the size in bytes. That of `calloc` is a product.
SIZE_ARGUMENTS = {"malloc": 0, "aligned_alloc": 1} | {
    f"_Zn{kind}m{alignment}{failure}": 0
    for kind in "wa"
    for alignment in ("", "St11align_val_t")
    for failure in ("", "RKSt9nothrow_t")
}
_DERIVING = ("getelementptr", "bitcast", "freeze", "phi", "select")


@dataclass(eq=False)
class Buffer:
    """One allocation. Through a PHI, a read or a write may also be of other memory."""

    allocation: Value
    reads: list[Instruction] = field(default_factory=list)
    writes: list[Instruction] = field(default_factory=list)
    releases: list[Instruction] = field(default_factory=list)  # Also the markers of a variable's lifetime.

    def reached_from(self, start: Block) -> set[Instruction]:
        """The instructions that can run from `start` on, before the buffer is released or made anew."""
        ends = {self.allocation, *filter(self._is_sure_release, self.releases)}
        reached: set[Instruction] = set()
        seen, pending = {start}, [start]
        while pending:
            block = pending.pop()
            for instruction in block:
                if instruction in ends:
                    break
                reached.add(instruction)
            else:
                pending += [following for following in block.successors if following not in seen]
                seen.update(block.successors)
        return reached

    def keeps_zeros(self, write: Instruction) -> bool:
        """Whether `write` stores zeros, or a copy of another element, as the filling of a vector does."""
        if isinstance(write, Store):
            value = write.value
            is_copy = isinstance(value, Load) and allocation_of(value.pointer) is self.allocation
            return is_copy or value is zero(value.type)
        assert isinstance(write, Call)
        return write.intrinsic == "memset" and write.arguments[1] is zero(write.arguments[1].type)

    def _is_sure_release(self, release: Instruction) -> bool:
        return self.allocation in release.operands


def is_allocation(value: Value) -> bool:
    if isinstance(value, Argument):
        return FRESH in value.attributes or ZEROED in value.attributes
    if isinstance(value, Call):
        return value.callee_name in (*SIZE_ARGUMENTS, "calloc") and _is_library_call(value)
    if isinstance(value, Load):  # The only one of what `posix_memalign` has just stored.
        slot = result_slot(value.previous) if isinstance(value.previous, Call) else None
        return slot is not None and [user for user in slot.users if isinstance(user, Load)] == [value]
    return isinstance(value, Alloca)


def result_slot(call: Call) -> Alloca | None:
    """The variable in which `posix_memalign` leaves its pointer, if nothing else but null gets there."""
    if call.callee_name != "posix_memalign" or call.opcode != "call" or not call.callee.is_declaration:
        return None
    if not isinstance(slot := call.arguments[0], Alloca):
        return None

    def is_plain(user: Instruction) -> bool:
        if isinstance(user, Store):
            return user.value is zero(user.value.type) and precedes(user, call)
        return user is call or bool(lifetime_event(user)) or (isinstance(user, Load) and user.is_simple)

    return slot if all(map(is_plain, slot.users)) else None


def is_release(instruction: Instruction) -> bool:
    """Whether this is `free` or `operator delete`."""
    return (
        isinstance(instruction, Call)
        and (instruction.callee_name == "free" or instruction.callee_name.startswith(("_ZdlPv", "_ZdaPv")))
        and instruction.callee.is_declaration
    )


def _is_library_call(call: Call) -> bool:
    return call.callee.is_declaration and is_local_object(call)


def allocation_of(pointer: Value) -> Value | None:
    """The one allocation that `pointer` points into, unless it is null."""
    objects = [found for found in underlying_objects(pointer) if found is not zero(found.type)]
    return objects[0] if len(objects) == 1 and is_allocation(objects[0]) else None


def buffer_of(allocation: Value) -> Buffer | None:
    """None if the memory escapes, or if a loop keeps it while it makes the next."""
    buffer, pointers = Buffer(allocation), [allocation]
    for pointer in pointers:
        for user in pointer.users:
            if user.opcode not in _DERIVING:
                if not _record(buffer, user, pointer):
                    return None
            elif user not in pointers:
                pointers.append(user)
    merged = (pointer for pointer in pointers if isinstance(pointer, Phi))
    if isinstance(allocation, Instruction) and any(precedes(phi, allocation) for phi in merged):
        return None
    users = allocation.users
    return None if users and _returns_twice(users[0].function.instructions()) else buffer


def _returns_twice(instructions: Iterable[Instruction]) -> bool:
    """After `longjmp`, code runs that no edge leads to."""
    return any(isinstance(i, Call) and "returns_twice" in call_attributes(i) for i in instructions)


def _record(buffer: Buffer, user: Instruction, pointer: Value) -> bool:
    """Add one use of a pointer into `buffer`. False if the pointer escapes by it."""
    if isinstance(user, Load | Store):
        (buffer.reads if isinstance(user, Load) else buffer.writes).append(user)
        return user.is_simple and not (isinstance(user, Store) and user.value is pointer)
    if isinstance(user, Call) and user.intrinsic in ("memset", "memcpy", "memmove"):
        buffer.writes += [user] if user.arguments[0] is pointer else []
        buffer.reads += [user] if user.arguments[1] is pointer else []
        return user.arguments[3] is FALSE
    if is_release(user) or lifetime_event(user):
        buffer.releases.append(user)
        return True
    if user.opcode == "ptrtoint":
        return all(_is_distance(use, buffer) or _only_decides(use) for use in user.users)
    return user.opcode == "icmp" or (isinstance(user, Call) and user.intrinsic == "assume")


def _only_decides(arithmetic: Instruction) -> bool:
    """Whether nothing but comparisons comes of this instruction."""
    derived = [arithmetic]
    for each in derived:
        is_extremum = isinstance(each, Call) and each.intrinsic in ("smin", "smax", "umin", "umax")
        if is_extremum or isinstance(each, Binary) or each.opcode in ("trunc", "zext", "sext", "select"):
            derived += [user for user in each.users if user not in derived]
        elif each.opcode != "icmp":
            return False
    return True


def _is_distance(difference: Instruction, buffer: Buffer) -> bool:
    """Whether this subtracts two addresses within the buffer, which gives neither of them away."""
    return difference.opcode == "sub" and all(
        isinstance(end, Instruction)
        and end.opcode == "ptrtoint"
        and allocation_of(end.operands[0]) is buffer.allocation
        for end in difference.operands
    )

"""May two accesses overlap, and what may an instruction do to a piece of memory?

Addresses with one base are compared by their offsets. Others are apart if they point into different
objects, or if type-based tags or `noalias` scopes say so.

An SSA name in a loop stands for many values, so `a[i]` and `a[i + 1]` are apart only within one
iteration. Answers hold for any two executions unless the caller passes `same_iteration=True`, by which
it promises that no back edge is taken between the two accesses.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache, cached_property

from polyscop.analysis.alias_metadata import scopes_exclude, type_may_be_int, types_may_alias
from polyscop.analysis.cache import analysis
from polyscop.analysis.loops import loop_forest
from polyscop.analysis.pointers import (
    LinearAddress,
    argument_attributes,
    decompose,
    escapes,
    is_identified_object,
    is_local_object,
    underlying_objects,
)
from polyscop.ir import (
    Argument,
    Call,
    Constant,
    ConstantInt,
    Function,
    GlobalVariable,
    Instruction,
    MemoryInstruction,
    Opaque,
    PointerType,
    Value,
    is_sized,
)
from polyscop.ir.effects import call_attributes, call_effects, is_libm_call

Effects = frozenset[str]
NOTHING: Effects = frozenset()
READ, WRITE = frozenset({"read"}), frozenset({"write"})
_ARGUMENT_LIMITS = {"readnone": NOTHING, "readonly": READ, "writeonly": WRITE}
_ERRNO_BYTES = 4


class Alias(Enum):
    NO = auto()
    MAY = auto()
    MUST = auto()  # The same first byte. The sizes may differ.


@dataclass(frozen=True, slots=True)
class MemoryLocation:
    pointer: Value
    size: int | None = None  # In bytes. None stands for any part of the object, before the pointer too.
    tbaa: str | None = None
    scopes: str | None = None
    noalias: str | None = None

    @staticmethod
    def of(access: MemoryInstruction) -> MemoryLocation:
        type = access.accessed_type
        size = access.function.module.layout.store_size(type) if is_sized(type) else None
        return MemoryLocation.through(access.pointer, size, access)

    @staticmethod
    def through(pointer: Value, size: int | None, access: Instruction) -> MemoryLocation:
        """The `size` bytes at `pointer`, with the aliasing metadata of the instruction `access`."""
        return MemoryLocation(pointer, size, *map(access.metadata.get, ("tbaa", "alias.scope", "noalias")))

    def unbounded(self) -> MemoryLocation:
        return replace(self, size=None)


class AliasAnalysis:
    def __init__(self, function: Function) -> None:
        self.function, self.module = function, function.module
        self._addresses: dict[Value, LinearAddress] = {}  # Each answer shortens later walks along its chain.
        self._objects: dict[Value, list[Value]] = {}
        self._is_private = cache(lambda value: is_local_object(value) and not escapes(value))

    def address(self, pointer: Value) -> LinearAddress:
        if pointer not in self._addresses:
            self._addresses[pointer] = decompose(pointer, self.module.layout, self._addresses)
        return self._addresses[pointer]

    def objects(self, pointer: Value) -> list[Value]:
        """The objects, or pointers of unknown origin, that `pointer` may be derived from."""
        base = self.address(pointer).base
        if base not in self._objects:
            self._objects[base] = underlying_objects(base, self._objects)
        return self._objects[base]

    def alias(self, first: MemoryLocation, second: MemoryLocation, *, same_iteration: bool = False) -> Alias:
        if first.size is not None and second.size is not None:
            one, other = self.address(first.pointer), self.address(second.pointer)
            if one.base is other.base and (same_iteration or not self._varies(one.base)):
                verdict = self._compare_offsets(one, first.size, other, second.size, same_iteration)
                if verdict is not None:
                    return verdict
        apart = (
            self.distinct_objects(first.pointer, second.pointer)
            or not types_may_alias(self.module, first.tbaa, second.tbaa)
            or self._scopes_exclude(first, second, same_iteration)
        )
        return Alias.NO if apart else Alias.MAY

    def distinct_objects(self, first: Value, second: Value) -> bool:
        """Whether no offset from one pointer reaches what the other points into."""
        return all(self._distinct(a, b) for a in self.objects(first) for b in self.objects(second))

    def is_constant_memory(self, pointer: Value) -> bool:
        return all(isinstance(o, GlobalVariable) and "constant" in o.keywords for o in self.objects(pointer))

    def effects(
        self, instruction: Instruction, location: MemoryLocation, *, same_iteration: bool = False
    ) -> Effects:
        """Which of "read" and "write" an instruction may do to `location`.

        Volatile and atomic accesses order other accesses, so they count as doing both to everything.
        """
        if isinstance(instruction, MemoryInstruction) and instruction.is_simple:
            verdict = self.alias(MemoryLocation.of(instruction), location, same_iteration=same_iteration)
            found = NOTHING if verdict is Alias.NO else READ if instruction.opcode == "load" else WRITE
        elif isinstance(instruction, Call):
            found = self._call_effects(instruction, location, same_iteration)
        else:
            found = READ | WRITE if isinstance(instruction, MemoryInstruction | Opaque) else NOTHING
        return found - WRITE if "write" in found and self.is_constant_memory(location.pointer) else found

    def may_modify(
        self, instruction: Instruction, location: MemoryLocation, *, same_iteration: bool = False
    ) -> bool:
        return "write" in self.effects(instruction, location, same_iteration=same_iteration)

    def _compare_offsets(
        self, one: LinearAddress, size: int, other: LinearAddress, other_size: int, same_iteration: bool
    ) -> Alias | None:
        """Whether two accesses from one base overlap, judging by their offsets.

        None if the variable parts leave it open.
        """
        scales = []
        for term in one.terms | other.terms:
            left, right = one.terms.get(term, 0), other.terms.get(term, 0)
            scales += [left - right] if same_iteration or not self._varies(term[0]) else [left, right]
        distance, stride = other.offset - one.offset, math.gcd(*scales)
        if not stride:
            overlap = -other_size < distance < size
            return Alias.NO if not overlap else Alias.MAY if distance else Alias.MUST
        period = stride & -stride  # Only a power of two survives wrapping around the address space.
        return Alias.NO if size <= distance % period <= period - other_size else None

    def _distinct(self, one: Value, other: Value) -> bool:
        if one is other:
            return False
        if is_identified_object(one) and is_identified_object(other):
            return True
        return any(
            is_local_object(local) and (isinstance(rest, Argument | Constant) or self._is_private(local))
            for local, rest in ((one, other), (other, one))
        )

    def _scopes_exclude(self, first: MemoryLocation, second: MemoryLocation, same_iteration: bool) -> bool:
        return any(
            scopes_exclude(self.module, a.scopes, b.noalias, NOTHING if same_iteration else self._loop_scopes)
            for a, b in ((first, second), (second, first))
            if a.scopes and b.noalias
        )

    @cached_property
    def _loop_scopes(self) -> frozenset[str]:
        """The `noalias` scopes that are declared inside a loop.

        They say nothing about accesses in different iterations.
        """
        return frozenset(
            scope
            for call in self.function.instructions()
            if isinstance(call, Call) and call.callee_name == "llvm.experimental.noalias.scope.decl"
            if self._varies(call) and isinstance(call.arguments[0], Constant)
            for scope in self.module.node(call.arguments[0].text).elements
        )

    def _varies(self, value: Value) -> bool:
        """Whether `value` may be computed more than once in a call of the function."""
        if not isinstance(value, Instruction) or value.parent is self.function.entry:
            return False
        loops = loop_forest(self.function)
        return not loops.is_reducible or loops.innermost(value.block) is not None

    def _call_effects(self, call: Call, location: MemoryLocation, same_iteration: bool) -> Effects:
        if is_libm_call(call):
            return call_effects(call) & WRITE if self._may_be_errno(location) else NOTHING
        if call.callee_name in ("malloc", "calloc", "aligned_alloc") and is_local_object(call):
            is_reached = self._may_be_errno(location) or call in self.objects(location.pointer)
            if call.callee.is_declaration and "nobuiltin" not in call_attributes(call):
                return WRITE if is_reached else NOTHING
        if call.intrinsic == "stackrestore":  # It frees stack slots that it is given no pointer to.
            return WRITE
        if "returns_twice" in call_attributes(call):  # By then, any code that follows it may have run.
            return READ | WRITE
        if self._scopes_exclude(MemoryLocation.through(call.callee, None, call), location, same_iteration):
            return NOTHING
        found = NOTHING
        if not all(map(self._is_private, self.objects(location.pointer))):
            found = call_effects(call, "other")
            if self._may_be_errno(location):
                found |= call_effects(call, "errnomem")
        for reached, effects in argument_locations(call):
            if effects - found and self.alias(reached, location, same_iteration=same_iteration) != Alias.NO:
                found |= effects
        return found

    def _may_be_errno(self, location: MemoryLocation) -> bool:
        return (
            (location.size or 0) <= _ERRNO_BYTES
            and type_may_be_int(self.module, location.tbaa)
            and not all(is_identified_object(o) and o.name != "errno" for o in self.objects(location.pointer))
        )


def argument_locations(call: Call) -> list[tuple[MemoryLocation, Effects]]:
    """The memory that a call reaches through each pointer argument, and what it may do there."""
    size = None
    if call.intrinsic in ("memcpy", "memmove", "memset") and isinstance(call.arguments[2], ConstantInt):
        size = call.arguments[2].unsigned
    found = []
    for index, argument in enumerate(call.arguments):
        if isinstance(argument.type.scalar, PointerType):
            effects = call_effects(call, "argmem")
            for word in argument_attributes(call, index):
                effects &= _ARGUMENT_LIMITS.get(word, effects)
            if any(word.startswith("byval") for word in argument_attributes(call, index)):
                effects = READ  # The callee gets a copy.
            found.append((MemoryLocation(argument, size), effects))
    return found


@analysis
def alias_analysis(function: Function) -> AliasAnalysis:
    return AliasAnalysis(function)

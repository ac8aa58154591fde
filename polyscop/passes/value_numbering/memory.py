"""Number loads and stores. The states of MemorySSA get value numbers like any other value.

    store %x, %p         a load is the value that its clobber stored at that address, if it did;
    %a = load %p         otherwise it is the expression (address, clobber), which makes equal loads meet
    %b = load %q
    store %b, %q         a store of what memory already holds has the number of the state before it

Two stores of equal values to equal addresses on equal states are equal states, and so a memory PHI of
them is that state too.
"""

from typing import NamedTuple

from polyscop.analysis.alias import MemoryLocation, alias_analysis
from polyscop.analysis.dominators import dominators
from polyscop.analysis.memory_ssa import MemoryDef, MemoryState, memory_ssa
from polyscop.analysis.pointers import index_steps
from polyscop.ir import (
    FALSE,
    I8,
    I64,
    PTR,
    VOID,
    Alloca,
    Call,
    Constant,
    ConstantExpr,
    ConstantInt,
    Function,
    GlobalVariable,
    Instruction,
    Load,
    MemoryInstruction,
    Store,
    Type,
    Undef,
    Value,
    is_sized,
)
from polyscop.ir.effects import call_attributes
from polyscop.passes.value_numbering.contents import from_bytes, read
from polyscop.passes.value_numbering.expressions import Expression, integer
from polyscop.passes.value_numbering.partition import Partition

_STEP_LIMIT = 8  # The address computations, and the clobbers, that one access looks through.


class NumberedAddress(NamedTuple):
    """An address as the value number of a base plus a constant number of bytes."""

    base: Value
    offset: int


class MemoryNumbering:
    def __init__(self, function: Function, partition: Partition) -> None:
        self._ssa, self._aliases = memory_ssa(function), alias_analysis(function)
        self._tree, self._layout = dominators(function), function.module.layout
        self._partition = partition
        self._first_to_store: dict[tuple[NumberedAddress, Value], Store] = {}

    def load(self, load: Load, pointer: Value) -> tuple[Value | None, Expression]:
        """The value loaded, if that is known, and the load as an expression."""
        place = self._place(pointer)
        state = self._clobber(load, MemoryLocation.of(load), place)
        expression = Expression("load", load.type, (place.base, state), place.offset)
        return self._contents(load, place, state), expression

    def store(self, store: Store, pointer: Value, value: Value) -> Value | Expression:
        """Number the memory state after `store`. It is the state before if memory holds `value` already."""
        place, before = self._place(pointer), self._partition.number(self._ssa.before[store])
        tag = store.metadata.get("tbaa")
        if self._holds_already(store, place, value):
            return before
        return Expression("store", VOID, (place.base, value, before), (place.offset, tag))

    def state_seen_by(self, call: Call) -> Value:
        return self._partition.number(self._ssa.clobber_of_call(call))

    def _holds_already(self, store: Store, place: NumberedAddress, value: Value) -> bool:
        is_first = self._first_to_store.setdefault((place, value), store) is store
        if is_first and not isinstance(value, Load):
            return False
        # A store may change the type of its memory, so it overwrites stores of other types too.
        location = MemoryLocation(store.pointer, self._layout.store_size(value.type))
        state, tag = self._clobber(store, location, place), store.metadata.get("tbaa")
        if isinstance(value, Load) and value.metadata.get("tbaa") == tag:
            source = self._partition.define(value)
            if source is not None and (source.operands, source.detail) == ((place.base, state), place.offset):
                return True
        earlier = self._partition.define(state)
        return earlier is not None and (earlier.operands[:2], earlier.detail) == (
            (place.base, value),
            (place.offset, tag),
        )

    def in_bytes(self, address: Expression) -> Expression:
        """Rewrite a `getelementptr` with constant indices as one offset in bytes.

        One with several indices stays if any is negative, since it may leave its bounds on the way.
        """
        pointer, *indices = address.operands
        offset = self._constant_offset(address.detail, address.operands[1:])
        if offset is None or (len(indices) > 1 and any((integer(index) or 0) < 0 for index in indices)):
            return address
        return address._replace(operands=(pointer, ConstantInt.get(I64, offset)), detail=I8)

    def constant_address(self, address: Expression) -> Constant | None:
        """An address at a known distance from a global variable."""
        pointer = address.operands[0]
        if not isinstance(pointer, Constant) or address.type != PTR:
            return None
        base, start = self._place(pointer)
        added = self._constant_offset(address.detail, address.operands[1:])
        if added is None or not isinstance(base, GlobalVariable):
            return None
        offset = ConstantInt.get(I64, start + added)
        text = f"getelementptr (i8, ptr {base.text}, i64 {offset.text})"
        return ConstantExpr.get(PTR, text, "getelementptr", (base, offset), I8) if offset.value else base

    def _constant_offset(self, source_type: Type, indices: tuple[Value, ...]) -> int | None:
        """The bytes that a `getelementptr` adds, if all its indices are constants."""
        if not all(isinstance(index, ConstantInt) for index in indices) or not is_sized(source_type):
            return None
        steps = index_steps(source_type, indices, self._layout)
        return sum((integer(index) or 0) * scale for index, scale in steps)

    def _place(self, pointer: Value) -> NumberedAddress:
        offset = 0
        for _ in range(_STEP_LIMIT):
            step = self._partition.define(pointer)
            if step is None or step.opcode != "getelementptr":
                break
            if (added := self._constant_offset(step.detail, step.operands[1:])) is None:
                break
            pointer, offset = step.operands[0], offset + added
        if isinstance(pointer, ConstantExpr) and not (address := self._aliases.address(pointer)).terms:
            pointer, offset = address.base, offset + address.offset
        return NumberedAddress(pointer, ConstantInt.get(self._layout.index_type(pointer.type), offset).value)

    def _clobber(self, access: MemoryInstruction, location: MemoryLocation, place: NumberedAddress) -> Value:
        """The number of the last memory state before `access` that may have written `location`.

        This improves on MemorySSA by what is known of equal states and equal addresses.
        """
        state: Value = self._ssa.before[access]
        for _ in range(_STEP_LIMIT):
            assert isinstance(state, MemoryState)
            # Alias analysis may use what is true on the path of a state only, so that must be our path.
            found = self._ssa.clobber(location, state) if self._is_above(state, access) else state
            state = self._partition.number(found)
            if state is found:
                store = self._partition.define(state)
                if store is None or not self._is_beside(store, place, access.accessed_type):
                    break
                assert isinstance(found, MemoryDef)
                if not self._aliases.may_modify(found.instruction, location, same_iteration=True):
                    break  # The walk stopped here for want of budget.
                state = store.operands[2]
        return state

    def _is_above(self, state: MemoryState, access: Instruction) -> bool:
        return self._tree.dominates(state.block, access.block)

    def _is_beside(self, store: Expression, place: NumberedAddress, type: Type) -> bool:
        base, value, _ = store.operands
        distance = store.detail[0] - place.offset
        overlaps = -self._layout.store_size(value.type) < distance < self._layout.store_size(type)
        return base is place.base and not overlaps

    def _contents(self, load: Load, place: NumberedAddress, state: Value) -> Value | None:
        if found := self._read_constant_memory(place, load.type):
            return found
        if (store := self._partition.define(state)) is not None:
            base, value, _ = store.operands
            offset = place.offset - store.detail[0]
            if base is place.base and not offset and value.type == load.type:
                return value
            if base is place.base and isinstance(value, Constant):
                return read(value, offset, load.type, self._layout)
        assert isinstance(state, MemoryState)
        if found := self._fresh_contents(load, state):
            return found
        writer = state.instruction if isinstance(state, MemoryDef) else None
        return self._written_by(writer, load, place) if isinstance(writer, Call) else None

    def _fresh_contents(self, load: Load, state: MemoryState) -> Constant | None:
        """What an object holds if nothing has written it since it was allocated."""
        made, *others = self._aliases.objects(load.pointer)
        if others or not isinstance(made, Alloca | Call):
            return None
        if isinstance(state, MemoryDef):
            is_older = state.instruction is made or self._tree.is_available(state.instruction, made)
        else:
            is_older = self._tree.dominates(state.block, made.block)
        if not is_older:
            return None
        kinds = call_attributes(made) if isinstance(made, Call) else ()
        if any(kind.startswith('allockind("alloc,zeroed') for kind in kinds):
            return from_bytes(bytes(self._layout.store_size(load.type)), load.type, self._layout)
        is_raw = isinstance(made, Alloca) or any(kind.startswith('allockind("alloc,uninit') for kind in kinds)
        return Undef.get(load.type) if is_raw else None

    def _read_constant_memory(self, place: NumberedAddress, type: Type) -> Constant | None:
        whole = place.base.constant_value if isinstance(place.base, GlobalVariable) else None
        return read(whole, place.offset, type, self._layout) if whole and is_sized(whole.type) else None

    def _written_by(self, call: Call, load: Load, place: NumberedAddress) -> Constant | None:
        """What a load sees right after the start of a lifetime, a memset or a memcpy."""
        size = self._layout.store_size(load.type)
        if call.callee_name.startswith("llvm.lifetime.start"):
            return (
                Undef.get(load.type) if self._aliases.objects(load.pointer) == call.arguments[-1:] else None
            )
        if not call.callee_name.startswith(("llvm.memset.p", "llvm.memcpy.p", "llvm.memmove.p")):
            return None
        destination, source, length, volatile = map(self._partition.number, call.arguments)
        target = self._place(destination)
        offset = place.offset - target.offset
        is_covered = isinstance(length, ConstantInt) and 0 <= offset <= length.unsigned - size
        if target.base is not place.base or not is_covered or volatile is not FALSE:
            return None
        if isinstance(source, ConstantInt):
            return from_bytes(bytes([source.unsigned]) * size, load.type, self._layout)
        if call.intrinsic == "memset":
            return None
        origin = self._place(source)
        return self._read_constant_memory(NumberedAddress(origin.base, origin.offset + offset), load.type)

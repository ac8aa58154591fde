"""Where each storage lives, and the address of its elements."""

from collections.abc import Sequence

from polyscop.analysis.scev import Polynomial, pointer_base
from polyscop.codegen.llvm.arithmetic import Code
from polyscop.codegen.llvm.thread_state import keeping_errno
from polyscop.ir import (
    I8,
    I64,
    PTR,
    VOID,
    Alloca,
    ArrayType,
    IntType,
    Type,
    Value,
)
from polyscop.loops.heap import BUFFER_ALIGNMENT, Heap, is_buffer, size_in_bytes
from polyscop.loops.ir import Home, Storage, linear_index
from polyscop.scop.detect.row_starts import table_entries


class Memory:
    """Allocates the storages of one routine, and computes the addresses of their elements."""

    def __init__(self, code: Code, heap: Heap) -> None:
        self.code, self._offsets, self.heap_bytes = code, heap.offsets, heap.bytes
        self.bases: dict[Storage, Value] = {}
        self.slots: list[Alloca] = []  # In the order of their creation.
        self.table_metadata: dict[str, str] = {}  # For each load of a row's pointer.
        self._heap: Value | None = None

    def allocate(self) -> Value:
        """Get `heap_bytes`, which must not exceed the largest allocation. Returns whether that worked."""
        code = self.code
        with keeping_errno(code):
            self._heap = code.call_library("malloc", PTR, code.integer(self.heap_bytes + BUFFER_ALIGNMENT))
        address = code.cast("ptrtoint", self._heap, I64)
        padding = code.binary("and", code.binary("mul", address, -1), BUFFER_ALIGNMENT - 1)
        start = code.gep(I8, self._heap, padding)
        for storage, offset in self._offsets.items():
            self.bases[storage] = code.gep(I8, start, code.integer(offset), name=storage.name)
        return code.compare("ne", address, 0)

    def stack_buffers(self, among: Sequence[Storage]) -> list[Value]:
        return [self.bases[s] for s in among if s in self.bases and is_buffer(s) and s not in self._offsets]

    def release(self) -> None:
        if self._heap is not None:
            with keeping_errno(self.code):
                self.code.call_library("free", VOID, self._heap)

    def enter_thread(self, thread: Value) -> None:
        """Give the code that follows the private buffers of a thread."""
        for storage in list(self.bases):
            if storage.home is Home.PRIVATE and storage in self._offsets:
                offset = self.code.binary(
                    "mul", self.code.integer(size_in_bytes(storage, self.code.module)), thread
                )
                self.bases[storage] = self.code.gep(I8, self.bases[storage], offset)

    def base(self, storage: Storage) -> Value:
        if storage not in self.bases:
            count = 1
            for extent in storage.shape:
                assert extent.constant is not None
                count *= max(0, extent.constant)
            type = ArrayType(count, storage.element_type) if storage.shape else storage.element_type
            self.slots.append(
                self.code.alloca(type, storage.name, BUFFER_ALIGNMENT if storage.shape else None)
            )
            self.bases[storage] = self.slots[-1]
        return self.bases[storage]

    def row(
        self, storage: Storage, subscripts: Sequence[Polynomial], active: Value | None = None
    ) -> tuple[Value, list[tuple[Value, Type]]]:
        """The start of a row, and the address and type of each table entry on the way there.

        Where `active` is false the row need not exist. No table is read then, and the result is of no use.
        """
        code, pointer = self.code, self.base(storage)
        entries: list[tuple[Value, Type]] = []
        if storage.starts is None:
            return pointer, entries

        def read(address: Value, type: Type) -> Value:
            entries.append((address, type))
            if active is not None:
                self.slots.append(code.alloca(type, "unused"))
                address = code.select(active, address, self.slots[-1])
            return code.table_entry(type, address, self.table_metadata)

        for step, offset in zip(storage.starts.steps, storage.starts.offsets(subscripts), strict=True):
            for entry in table_entries(offset):
                table = pointer_base(entry.address)
                assert table is not None
                place = code.element(
                    I8, code.value(Polynomial.of(table), PTR), code.integer(entry.address - table)
                )
                code.variables[entry] = read(place, IntType(entry.bits))
            pointer = code.element(I8, pointer, code.integer(offset))
            pointer = read(pointer, PTR) if step.is_loaded else pointer
        return pointer, entries

    def address(
        self, storage: Storage, subscripts: Sequence[Polynomial], active: Value | None = None
    ) -> Value:
        """The element's address. Its constant part is added last, so that neighbours share all the rest."""
        code, index = self.code, linear_index(storage, subscripts)
        offset = index.terms.get((), 0)
        address = self.row(storage, subscripts, active)[0]
        if index.constant is None:
            address = code.element(storage.element_type, address, code.integer(index - offset))
        return code.element(storage.element_type, address, offset)

"""Where each storage lives, the address of its elements, and what LLVM may assume about them.

Small buffers go on the stack. All others share one allocation, whose failure takes the fallback.
"""

from collections.abc import Sequence

from polyscop.analysis.scev import Polynomial, extremum
from polyscop.codegen.affine import ZERO, floor_divide
from polyscop.codegen.arithmetic import Code
from polyscop.codegen.tree import Home, Storage
from polyscop.ir import I8, I64, PTR, VOID, Alloca, ArrayType, Constant, FunctionType, Value
from polyscop.ir.types import METADATA

STACK_BYTES = 32 << 10  # For all buffers of one SCoP together.
LARGEST_ALLOCATION = 1 << 30  # A larger temporary would cost more than any schedule gains.
BUFFER_ALIGNMENT = 64  # A cache line, and the widest vector.
_MOST_SCOPES = 64  # The metadata grows with the square of their number.


def linear_index(storage: Storage, subscripts: Sequence[Polynomial]) -> Polynomial:
    index = ZERO
    for size, subscript in zip(storage.shape, subscripts, strict=True):
        index = index * size + subscript
    return index


class Memory:
    def __init__(self, code: Code, storages: Sequence[Storage], threads: int) -> None:
        self.code, self._layout = code, code.module.layout
        self.bases: dict[Storage, Value] = {}
        self.slots: list[Alloca] = []  # In the order of their creation.
        self._scopes: dict[Storage, dict[str, str]] = {}
        self._heap: Value | None = None
        self._offsets: dict[Storage, Polynomial] = {}  # Of the buffers on the heap.
        self.heap_bytes, stack = ZERO, 0
        for storage in storages:
            if storage.home in (Home.SHARED, Home.PRIVATE) and storage.shape:
                size = self._bytes(storage)
                if size.constant is not None and stack + size.constant <= STACK_BYTES:
                    stack += size.constant
                else:
                    self._offsets[storage] = self.heap_bytes
                    self.heap_bytes += size * (threads if storage.home is Home.PRIVATE else 1)

    def _bytes(self, storage: Storage) -> Polynomial:
        """A multiple of the alignment."""
        size = Polynomial.of(self._layout.size(storage.element_type))
        for extent in storage.shape:
            size *= extremum("max", [extent, ZERO])
        return floor_divide(size + (BUFFER_ALIGNMENT - 1), BUFFER_ALIGNMENT) * BUFFER_ALIGNMENT

    def allocate(self) -> Value:
        """Get `heap_bytes`, which must not exceed the largest allocation. Returns whether that worked."""
        code = self.code
        malloc = code.module.declare("malloc", FunctionType(PTR, (I64,)), ["nounwind"])
        self._heap = code.call_as(malloc, PTR, code.integer(self.heap_bytes + BUFFER_ALIGNMENT))
        address = code.cast("ptrtoint", self._heap, I64)
        padding = code.binary("and", code.binary("mul", address, -1), BUFFER_ALIGNMENT - 1)
        start = code.gep(I8, self._heap, padding)
        for storage, offset in self._offsets.items():
            self.bases[storage] = code.gep(I8, start, code.integer(offset), name=storage.name)
        return code.compare("ne", address, 0)

    def release(self) -> None:
        if self._heap is not None:
            free = self.code.module.declare("free", FunctionType(VOID, (PTR,)), ["nounwind"])
            self.code.call_as(free, VOID, self._heap)

    def enter_thread(self, thread: Value) -> None:
        """Give the code that follows the private buffers of a thread."""
        for storage in list(self.bases):
            if storage.home is Home.PRIVATE and storage in self._offsets:
                offset = self.code.binary("mul", self.code.integer(self._bytes(storage)), thread)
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

    def address(self, storage: Storage, subscripts: Sequence[Polynomial]) -> Value:
        """The constant part comes last, so that neighbouring elements share all the rest."""
        code, index = self.code, linear_index(storage, subscripts)
        offset = index.terms.get((), 0)
        address = self.base(storage)
        if index.constant is None:
            address = code.element(storage.element_type, address, code.integer(index - offset))
        return code.element(storage.element_type, address, offset)

    def declare_disjoint(self, storages: Sequence[Storage]) -> None:
        """From here on, nothing that is written through one of the storages is reached through another."""
        module = self.code.module
        arrays = [s for s in storages if s.home is Home.PROGRAM or s in self._offsets][:_MOST_SCOPES]
        if len(arrays) < 2:
            return
        domain = module.add_metadata('distinct !{!self, !"polyscop"}')
        scopes = [module.add_metadata(f"distinct !{{!self, {domain}}}") for _ in arrays]
        for storage, scope in zip(arrays, scopes, strict=True):
            own = module.add_metadata(f"!{{{scope}}}")
            others = module.add_metadata(f"!{{{', '.join(other for other in scopes if other != scope)}}}")
            self._scopes[storage] = {"alias.scope": own, "noalias": others}
            marker = Constant.spelled(METADATA, own)
            self.code.intrinsic("experimental.noalias.scope.decl", VOID, marker, overloads=[], attributes=[])

    def metadata(self, storage: Storage) -> dict[str, str]:
        return self._scopes.get(storage, {})

"""The new version of one SCoP, from the run-time check to the values that it hands on."""

from collections.abc import Mapping
from functools import cache

from polyscop.analysis.scev import Address, Atom, Iteration, Polynomial, Unknown
from polyscop.codegen.llvm.arithmetic import Code, exact_type
from polyscop.codegen.llvm.blocks import Workshop
from polyscop.codegen.llvm.emission import LoopEmitter
from polyscop.codegen.llvm.failures import Failures
from polyscop.codegen.llvm.lifetimes import mark_lifetimes
from polyscop.codegen.llvm.memory import Memory
from polyscop.codegen.llvm.promises import Promises
from polyscop.codegen.llvm.rows import rows_are_apart
from polyscop.codegen.llvm.scans import measure
from polyscop.codegen.llvm.versioning import Site
from polyscop.ir import (
    I64,
    PTR,
    TRUE,
    Alloca,
    Builder,
    GlobalVariable,
    Instruction,
    IntType,
    Module,
    Phi,
    Poison,
    Twin,
    Value,
    zero,
)
from polyscop.loops.escapes import Source, exit_source, source_of
from polyscop.loops.heap import LARGEST_ALLOCATION
from polyscop.loops.ir import Home, Storage, linear_index, runs
from polyscop.loops.preamble import preamble
from polyscop.loops.routine import Extent, Routine
from polyscop.loops.tile_sizes import TileSize
from polyscop.native.retargeting import HAS_STRIPS
from polyscop.native.tile_sizes import DEFAULT_TILE_SIZE
from polyscop.scop.model import InvariantLoad, Origin

BROKEN_PROMISES = ("memory(", "nofree", "nosync", "speculatable")  # By allocations, threads and fences.


class Version:
    """Emits one routine at its `Site`: the checks, the loops, and the values that leave the SCoP."""

    def __init__(self, routine: Routine, site: Site, twin: Twin, counters: Mapping[Atom, Value]) -> None:
        self.routine, self.scop, self.site, self.twin = routine, routine.scop, site, twin
        self._counters = counters
        self._hoisted: dict[Value, Value] = {}
        self._renamed = cache(twin.__getitem__)
        self.code = Code(site.check, self._leaf)
        located = (i.metadata.get("dbg") for block in self.scop.blocks for i in block)
        self.code.debug_location = next(filter(None, located), None)
        self.memory = Memory(self.code, routine.heap)
        self.promises = Promises(self.code)

    def emit(self, slots: Mapping[Instruction, Alloca]) -> None:
        """The new code leaves each escaping value in its slot."""
        code, memory, storages = self.code, self.memory, self.routine.all_storages
        self.site.check.terminator.erase()
        holds = self._define_parameters()
        memory.bases |= {storage: self.given(storage.base) for storage in storages if storage.base}
        fits = code.test([-memory.heap_bytes + LARGEST_ALLOCATION])
        self._require_apart(code.all_of([holds, fits]))
        if memory.heap_bytes.constant != 0:
            self._require(memory.allocate())
        if self.routine.rows:
            are_apart = rows_are_apart(code, memory, self.routine.rows)
            with code.only_if(code.binary("xor", are_apart, -1), "overlap"):
                memory.release()
            self._require(are_apart)
        on_heap = {
            storage.base: memory.bases[storage] for storage in self.routine.heap.offsets if storage.base
        }
        self._hoisted |= on_heap
        memory.bases |= {storage: on_heap[storage.base] for storage in storages if storage.base in on_heap}
        kept = [text for text in code.function.attributes if not text.startswith(BROKEN_PROMISES)]
        if HAS_STRIPS not in kept and any(run.copies > 1 for run, _ in runs(self.routine.nodes)):
            kept.append(HAS_STRIPS)
        code.module.set_attributes(code.function, kept)
        start = code.new_block("optimized")
        code.continue_in(start)
        for storage in storages:
            if storage.home is Home.SHARED:
                memory.base(storage)
        memory.table_metadata = self.promises.declare_disjoint(
            [s for s in storages if s.home is Home.PROGRAM or s in self.routine.heap.offsets]
        )
        self._enter_phis()
        failures = Failures(code, memory, self.scop)
        with failures.in_order():
            LoopEmitter(Workshop(code, memory, self.promises, failures, self.given)).emit(self.routine.nodes)
        for value, slot in slots.items():
            code.store(self._fetch(source_of(self.routine, value), value), slot)
        self._leave_phis()
        self.promises.limit_lifetimes(memory.stack_buffers(storages), start)
        memory.release()
        mark_lifetimes(self.scop, self.twin, Builder(start, start.first), code, on_heap)
        code.jump(self.site.merge)

    def given(self, value: Value) -> Value:
        """The new name of a value that exists before the new loops."""
        if value in self._hoisted:
            return self._hoisted[value]
        if isinstance(value, Phi) and value.block is self.scop.entry:
            return self.twin[value].value_from(self.site.original)
        if not self.routine.givens.is_given(value):
            evolution = self.routine.givens.evolution(value, self.scop.entry)
            assert evolution is not None
            return self.code.value(evolution, value.type)
        return self._renamed(value)

    def _leaf(self, leaf: Atom) -> Value:
        if isinstance(leaf, Iteration):
            return self._counters[leaf]
        if isinstance(leaf, TileSize):
            return self.code.table_entry(I64, _size_variable(self.code.module, leaf.symbol), {})
        assert isinstance(leaf, Unknown | Address)
        # The original may never look at the value, so it may be poison, on which we must not branch.
        return (
            self.code.frozen(self.given(leaf.value))
            if isinstance(leaf.value.type, IntType)
            else self.given(leaf.value)
        )

    def _require(self, condition: Value) -> None:
        passed = self.code.new_block("checked")
        self.code.branch(condition, passed, self.site.fallback)
        self.code.move_to_end(passed)

    def _require_apart(self, holds: Value) -> None:
        """Require `holds`, and that the pairs of extents lie apart. Tables are scanned last."""
        code, pairs = self.code, self.routine.disjoint
        measured = [pair for pair in pairs if any(extent.measurement for extent in pair)]
        self._require(code.all_of([holds, *(self._apart(*pair) for pair in pairs if pair not in measured)]))
        if any(extent.measurement for extent in self.routine.extents):
            is_sound = measure(code, self.memory, self.routine.extents)
            self._require(code.all_of([is_sound, *(self._apart(*pair) for pair in measured)]))

    def _define_parameters(self) -> Value:
        """Load what is invariant, and return whether the assumptions hold."""
        code = self.code
        holds: Value = TRUE
        for each in preamble(self.routine):
            code.variables |= {variable: code.integer(value) for variable, value in each.parameters.items()}
            holds = code.all_of([holds, code.test(each.tests)])
            if each.load is not None:
                self._hoist(each.load, code.all_of([holds, code.test(each.when)]))
        return holds

    def _hoist(self, group: InvariantLoad, condition: Value) -> None:
        code, before = self.code, self.code.block
        kinds = {load.type: load for load in group.loads}
        alignment = self.promises.alignment(min(load.align or 1 for load in group.loads))
        with code.only_if(condition, "invariant"):
            address = code.value(group.address, group.loads[0].pointer.type)
            loaded = [code.load(type, address, alignment, load.name) for type, load in kinds.items()]
        values = {v.type: code.phi(v.type, [(before, zero(v.type)), (v.block, v)], v.name) for v in loaded}
        self._hoisted |= {load: values[load.type] for load in group.loads}

    def _apart(self, one: Extent, other: Extent) -> Value:
        """Emit the test that two extents do not overlap, in integers so wide that nothing wraps."""
        code = self.code
        offsets = [self._byte_range(extent) for extent in (one, other)]
        type = exact_type(*(offset + reach for pair in offsets for offset in pair for reach in (0, 1 << 64)))
        (start, end), (other_start, other_end) = (
            [code.binary("add", self._as_integer(extent.storage, type), code.integer(o, type)) for o in pair]
            for extent, pair in zip((one, other), offsets, strict=True)
        )
        apart = code.binary(
            "or", code.compare("sle", end, other_start), code.compare("sle", other_end, start)
        )
        return code.binary("or", apart, code.binary("xor", code.test([one.is_touched, other.is_touched]), -1))

    def _byte_range(self, extent: Extent) -> tuple[Polynomial, Polynomial]:
        size = self.code.module.layout.size(extent.storage.element_type)
        first, last = (linear_index(extent.storage, end) for end in (extent.first, extent.last))
        return first * size, (last + 1) * size

    def _as_integer(self, storage: Storage, type: IntType) -> Value:
        address = self.code.frozen(self.code.cast("ptrtoint", self.memory.base(storage), I64))
        return self.code.resize(address, type, signed=False)

    def _enter_phis(self) -> None:
        """Store what the edge into the SCoP brings for each PHI, since no statement does that."""
        for array, storage in self.routine.storages.items():
            phi = array.value
            if array.origin is Origin.PHI and isinstance(phi, Phi) and phi.block is self.scop.entry:
                self.code.store(self.given(phi), self.memory.base(storage))

    def _leave_phis(self) -> None:
        for phi, merged in zip(self.scop.exit.phis, self.site.exit_phis, strict=True):
            merged.add_incoming(self.code.block, self._fetch(exit_source(self.routine, phi), phi))

    def _fetch(self, source: Source, value: Value) -> Value:
        if isinstance(source, Storage):
            return self.code.load(value.type, self.memory.base(source), name=value.name)
        if isinstance(source, Polynomial):
            return self.code.value(source, value.type)
        return Poison.get(value.type) if source is None else self.given(source)


def _size_variable(module: Module, symbol: str) -> Value:
    line = f"@{symbol} = weak global i64 {DEFAULT_TILE_SIZE}, align 8"
    return module.globals.setdefault(f"@{symbol}", GlobalVariable(PTR, symbol, f"@{symbol}", line))

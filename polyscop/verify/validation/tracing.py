"""Run a copy of a SCoP's function with a call of `record(event, first, second)` wherever something happens.

The copy runs in a forked process, so it changes none of the caller's memory, and a crash is only an error.
"""

import ctypes
import mmap
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyscop import native
from polyscop.analysis.loops import Loop
from polyscop.analysis.scev import Address, Iteration, Unknown, pointer_base
from polyscop.ir import (
    I64,
    Block,
    Builder,
    Call,
    Instruction,
    IntType,
    Load,
    MemoryInstruction,
    Phi,
    PointerType,
    Select,
    Store,
    Twin,
    Value,
    constant,
    print_module,
    read_module,
)
from polyscop.runtime import NativeFunction
from polyscop.scop import Scop
from polyscop.scop.model import Origin
from polyscop.support.diagnostics import PolyscopError
from polyscop.support.processes import ChildFailed, call_in_fork

MAX_EVENTS = 4_000_000
_RECORD = "polyscop.record"
# The buffer starts with the number of events. The process ends once that is more than it can hold.
_RECORDER = """
define internal void @{name}(i64 %event, i64 %first, i64 %second) {{
  %buffer = inttoptr i64 {address} to ptr
  %count = load i64, ptr %buffer
  %next = add i64 %count, 1
  store i64 %next, ptr %buffer
  %full = icmp ugt i64 %next, {capacity}
  br i1 %full, label %stop, label %append
stop:
  %exit = inttoptr i64 {exit} to ptr
  call void %exit(i32 0)
  unreachable
append:
  %slot = getelementptr [3 x i64], ptr %buffer, i64 %next
  %a = insertvalue [3 x i64] poison, i64 %event, 0
  %b = insertvalue [3 x i64] %a, i64 %first, 1
  %c = insertvalue [3 x i64] %b, i64 %second, 2
  store [3 x i64] %c, ptr %slot
  ret void
}}
"""


@dataclass(frozen=True, slots=True)
class Visit:
    """A block begins. The first number is 1 if control has just come into the SCoP."""

    block: Block


@dataclass(frozen=True, slots=True)
class Touch:
    """Memory is read or written. The numbers are the address and the size."""

    instruction: Instruction
    is_write: bool


@dataclass(frozen=True, slots=True)
class Observe:
    """The first number is a value, or the iteration count of a loop, that the model depends on."""

    subject: Value | Loop


@dataclass(frozen=True, slots=True)
class PointerLoad:
    """A pointer or an index is loaded that may lead to a row. The numbers are its address and its value."""


Event = Visit | Touch | Observe | PointerLoad
Trace = list[tuple[Event, int, int]]


def trace(scop: Scop, arguments: Sequence[Any], watched: Collection[Value] = ()) -> Trace:
    """The events of one call. A `watched` PHI or select is observed each time, a select by its condition."""
    with mmap.mmap(-1, 24 * (MAX_EVENTS + 1)) as memory:
        recorder = _RECORDER.format(
            name=_RECORD,
            address=ctypes.addressof(ctypes.c_char.from_buffer(memory)),
            capacity=MAX_EVENTS,
            exit=ctypes.cast(ctypes.CDLL(None)._exit, ctypes.c_void_p).value,
        )
        module = read_module(native.read_text(print_module(scop.function.module) + recorder, "traced code"))
        copy, record = (
            next(f for f in module.functions if f.name == n) for n in (scop.function.name, _RECORD)
        )
        events = _Instrumenter(scop, Twin(scop.function, copy), record, watched).events
        for marker in [i for i in copy.instructions() if isinstance(i, Call) and i.intrinsic == "lifetime"]:
            marker.erase()  # Or two local arrays may share their addresses.
        library = native.Library(native.read_text(print_module(module), "traced code"), native.Target.host())
        convention = scop.function.module.convention
        function = convention(library) if convention else NativeFunction(library, scop.function)
        status = _status_of(lambda: function(*map(_private, arguments)))
        count = int.from_bytes(memory[:8], "little")
        if count > MAX_EVENTS:
            raise PolyscopError(f"the trace has more than {MAX_EVENTS} events; validate with smaller sizes")
        if status:
            raise PolyscopError(
                f"{scop.function.name} crashed or exited on these arguments (status {status})"
            )
        rows = np.frombuffer(memory[24 : 24 * (count + 1)], np.int64).reshape(-1, 3).tolist()
    if any(not 0 <= number < len(events) for number, _, _ in rows):
        raise PolyscopError(f"{scop.function.name} writes outside its arrays on these arguments")
    return [(events[number], first, second) for number, first, second in rows]


def _private(argument: Any) -> Any:
    """Forking copies ordinary memory, overlaps included, but not what is mapped as shared."""
    owner = argument
    while isinstance(owner, np.ndarray) and owner.base is not None:
        owner = owner.base
    if isinstance(owner, mmap.mmap | memoryview):
        return np.array(argument if isinstance(argument, np.ndarray) else memoryview(argument))
    return argument


def _status_of(call: Callable[[], object]) -> int:
    """Make the call in a fork. Refused arguments, and what a Python kernel raises, are raised here."""

    def without_result() -> None:
        call()

    try:
        call_in_fork(without_result)
    except ChildFailed as end:
        return end.status
    return 0


class _Instrumenter:
    def __init__(self, scop: Scop, twin: Twin, record: Any, watched: Collection[Value]) -> None:
        self.twin, self.record = twin, record
        self.events: list[Event] = []
        self.row_finders = _row_finders(scop)
        subjects = _subjects(scop)
        inside = [s for s in subjects if isinstance(s, Instruction) and s.block in scop.blocks]
        for block in scop.blocks:
            builder = Builder.before(twin[block].first_non_phi)
            if block is scop.entry:
                self._emit(builder, Visit(block), self._came_from_outside(scop))
                for subject in (subject for subject in subjects if subject not in inside):
                    value = self._iterations(subject) if isinstance(subject, Loop) else twin[subject]
                    self._emit(builder, Observe(subject), value)
            else:
                self._emit(builder, Visit(block), 0)
            for phi in (phi for phi in block.phis if phi in watched):
                self._emit(builder, Observe(phi), twin[phi])
            for select in (each for each in block if isinstance(each, Select) and each in watched):
                self._emit(Builder.before(twin[select]), Observe(select), twin[select].condition)
            for instruction in block:
                self._touches(instruction)
        equals: dict[Value, Sequence[Instruction]] = {
            each: load.loads for load in scop.invariant_loads for each in load.loads
        }
        for subject in inside:  # A hoisted load stands for all of its address, and may itself never run.
            for instruction in equals.get(subject) or (subject,):
                self._emit(
                    Builder.before(twin[instruction.block].terminator), Observe(subject), twin[instruction]
                )

    def _emit(self, builder: Builder, event: Event, first: Value | int, second: Value | int = 0) -> None:
        def word(value: Value | int) -> Value:
            if isinstance(value, int):
                return constant(I64, value)
            is_pointer = isinstance(value.type, PointerType)
            return builder.cast("ptrtoint", value, I64) if is_pointer else builder.resize(value, I64)

        builder.call(self.record, word(len(self.events)), word(first), word(second))
        self.events.append(event)

    def _phi_at(self, block: Block, value_from: Callable[[Block, Phi], Value]) -> Phi:
        phi = Builder(self.twin[block]).phi(I64)
        for source in block.predecessors:
            value = value_from(source, phi)
            for _ in range(source.terminator.targets.count(block)):
                phi.add_incoming(self.twin[source], value)
        return phi

    def _came_from_outside(self, scop: Scop) -> Phi:
        return self._phi_at(scop.entry, lambda source, _: constant(I64, source not in scop.blocks))

    def _iterations(self, loop: Loop) -> Phi:
        def count(source: Block, phi: Phi) -> Value:
            builder = Builder.before(self.twin[source].terminator)
            return builder.binary("add", phi, 1) if source in loop else constant(I64, 0)

        return self._phi_at(loop.header, count)

    def _touches(self, instruction: Instruction) -> None:
        copy = self.twin[instruction]
        builder = Builder.before(copy)
        if isinstance(copy, MemoryInstruction):
            size = builder.module.layout.store_size(copy.accessed_type)
            self._emit(builder, Touch(instruction, isinstance(copy, Store)), copy.pointer, size)
            if instruction in self.row_finders and copy.next is not None:
                self._emit(Builder.before(copy.next), PointerLoad(), copy.pointer, copy)
        elif isinstance(copy, Call) and copy.intrinsic in ("memset", "memcpy", "memmove"):
            target, source, length = copy.arguments[:3]
            if copy.intrinsic != "memset":
                self._emit(builder, Touch(instruction, False), source, length)
            self._emit(builder, Touch(instruction, True), target, length)


def _row_finders(scop: Scop) -> set[Instruction]:
    """If some array has row starts: all loads of pointers, and those from its tables of indices."""
    starts = [array.starts for array in scop.arrays if array.starts]
    tables = {pointer_base(entry.address) for rows in starts for entry in rows.entries}
    loads = (i for block in scop.blocks for i in block if starts and isinstance(i, Load))
    return {
        load
        for load in loads
        if isinstance(load.type, PointerType)
        or (
            isinstance(load.type, IntType)
            and pointer_base(scop.values.at(load.pointer, load.block)) in tables
        )
    }


def _subjects(scop: Scop) -> list[Value | Loop]:
    """What the parameters are made of, and the base pointers."""
    leaves = [leaf for parameter in scop.parameters for leaf in parameter.value.leaves]
    leaves += [leaf for array in scop.arrays if array.starts for leaf in array.starts.leaves]
    found: list[Value | Loop] = [leaf.loop for leaf in leaves if isinstance(leaf, Iteration)]
    found += [leaf.value for leaf in leaves if isinstance(leaf, Unknown | Address)]
    found += [
        a.starts.origin if a.starts else a.value
        for a in scop.arrays
        if a.origin is Origin.EXPLICIT and a.value
    ]
    return list(dict.fromkeys(found))

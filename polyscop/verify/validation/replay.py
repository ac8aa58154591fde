"""Turn a trace into the model's terms: instances, the memory that they touched, and dependences."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.ir import Block, Instruction, Value
from polyscop.ir.debuginfo import location
from polyscop.scop import Scop
from polyscop.scop.model import MemoryAccess, Origin, Statement
from polyscop.verify.validation.tracing import Observe, PointerLoad, Touch, Trace, Visit


@dataclass
class Execution:
    """One pass through the SCoP. Instances are numbered in the order in which they began."""

    values: dict[Value | Loop, int] = field(default_factory=dict)
    instances: list[tuple[Statement, tuple[int, ...]]] = field(default_factory=list)
    touched: dict[MemoryAccess, list[tuple[int, int]]] = field(default_factory=lambda: defaultdict(list))
    # For each address or scalar: the instances that touch it, in order, and whether they write.
    cells: dict[Hashable, list[tuple[int, bool]]] = field(default_factory=lambda: defaultdict(list))
    pointers: dict[int, int] = field(default_factory=dict)  # The first that was loaded from each address.
    hoisted: dict[Instruction, range] = field(default_factory=dict)  # The bytes of each invariant load.
    faults: dict[str, None] = field(default_factory=dict)  # Disagreements that need no arithmetic to see.

    def dependences(self) -> dict[str, set[tuple[int, int]]]:
        """The value-based dependences, as pairs of instance numbers."""
        found: dict[str, set[tuple[int, int]]] = {"RAW": set(), "WAR": set(), "WAW": set()}
        for history in self.cells.values():
            writers: list[int] = []  # The last, if there has been one.
            readers: list[int] = []
            for instance, events in groupby(history, key=lambda event: event[0]):
                writes = {is_write for _, is_write in events}
                if False in writes:
                    found["RAW"].update((writer, instance) for writer in writers)
                if True in writes:
                    found["WAW"].update((writer, instance) for writer in writers)
                    found["WAR"].update((reader, instance) for reader in readers)
                    writers, readers = [instance], []
                readers += [instance] if False in writes else []
        return {kind: {(a, b) for a, b in pairs if a != b} for kind, pairs in found.items()}


def runs(scop: Scop, trace: Trace) -> Iterator[tuple[Execution, Trace]]:
    """Each pass through the SCoP, with its part of the trace."""
    starts = [k for k, (event, entered, _) in enumerate(trace) if isinstance(event, Visit) and entered]
    for start, end in zip(starts, [*starts[1:], len(trace)], strict=False):
        yield _Replay(scop, trace[start:end]).run, trace[start:end]


class _Replay:
    def __init__(self, scop: Scop, trace: Trace) -> None:
        self.run, self.scop, self.forest = Execution(), scop, loop_forest(scop.function)
        self.starting: dict[Block, list[Statement]] = defaultdict(list)
        self.accesses: dict[tuple[Value, bool], list[tuple[Statement, MemoryAccess]]] = defaultdict(list)
        for statement in scop.statements:
            self.starting[statement.blocks[0]].append(statement)
            for access in statement.accesses:
                if access.origin is Origin.EXPLICIT:
                    self.accesses[access.value, access.is_write].append((statement, access))
        self.hoisted = {load for invariant in scop.invariant_loads for load in invariant.loads}
        self.needed = {instruction for statement in scop.statements for instruction in statement.instructions}
        self.counts: dict[Loop, int] = defaultdict(int)
        self.current: dict[Statement, int] = {}
        self.latest: dict[Block, list[int]] = {}  # The instances in which each block ran last.
        self.written: set[range] = set()
        previous = None
        for event, first, second in trace:
            if isinstance(event, Visit):
                self._visit(previous, event.block)
                previous = event.block
            elif isinstance(event, Observe):
                self.run.values.setdefault(event.subject, first)
            elif isinstance(event, PointerLoad):
                self.run.pointers.setdefault(first, second)
            else:
                self._touch(event, range(first, first + second))
        self._check_hoisted()

    def _visit(self, previous: Block | None, block: Block) -> None:
        if loop := self.forest.headed_by(block):
            self.counts[loop] = self.counts[loop] + 1 if previous in loop else 0
        begun = []
        for statement in self.starting[block]:
            self.current[statement] = len(self.run.instances)
            begun.append(self.current[statement])
            self.run.instances.append((statement, tuple(self.counts[loop] for loop in statement.loops)))
        incoming = self.latest.get(previous, []) if previous else None
        for number in begun:
            self.latest |= dict.fromkeys(self.run.instances[number][0].blocks, begun)
        for number in begun:
            self._scalars(number, incoming)

    def _scalars(self, number: int, incoming: list[int] | None) -> None:
        """Do an instance's implicit accesses. A read must get what the IR's latest definition gave."""
        implicit = [a for a in self.run.instances[number][0].accesses if a.origin is not Origin.EXPLICIT]
        for access in sorted(implicit, key=lambda access: access.is_write):
            history, value = self.run.cells[access.array], access.value
            if not access.is_write and isinstance(value, Instruction) and value.block in self.scop.blocks:
                producers = incoming if access.origin is Origin.PHI else self.latest.get(value.block, [])
                writer = next((instance for instance, is_write in reversed(history) if is_write), None)
                if producers is not None and writer not in producers:
                    self._fault(value, f"the model does not pass on the latest value of {access.array.name}")
            history.append((number, access.is_write))

    def _touch(self, event: Touch, span: range) -> None:
        instruction, owners = event.instruction, self.accesses.get((event.instruction, event.is_write), [])
        if event.is_write and self.hoisted:
            self.written.add(span)
        if instruction in self.hoisted:
            if self.run.hoisted.setdefault(instruction, span) != span:
                self._fault(instruction, "a load that the model takes for invariant changes its address")
        elif not owners and span and (event.is_write or instruction in self.needed):
            self._fault(instruction, f"the model has no access for a {'write' if event.is_write else 'read'}")
        for statement, access in owners:
            size = self.scop.function.module.layout.size(access.array.element_type)
            for address in span[::size]:
                self.run.touched[access].append((self.current[statement], address))
                self.run.cells[address].append((self.current[statement], event.is_write))

    def _check_hoisted(self) -> None:
        for load, span in self.run.hoisted.items():
            if any(other.start < span.stop and span.start < other.stop for other in self.written if other):
                self._fault(load, "what the model takes for an invariant load is overwritten")

    def _fault(self, instruction: Instruction, message: str) -> None:
        self.run.faults[f"{location(instruction)}: {message}"] = None

"""If-conversion: one iteration as expressions over its counters and the memory it finds at its start.

    for (...; i < n; i++) {                  bound:   i < n
        if (a[i] < 0) b[i] = 0;              streams: a[i], b[i]
        else b[i] = a[i];            =>      write:   b[i] = a[i] < 0 ? 0 : a[i]
        if (b[i] == key) break;              stop:    (a[i] < 0 ? 0 : a[i]) == key
    }

All accesses to one address form a stream, within which stored values are forwarded to later loads. So
each exit's condition has moved above all stores, which is right if different streams do not overlap.

The condition under which a block runs leaves out that no earlier exit was taken, since an iteration in
which any stop holds is run by scalar code.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from polyscop.analysis.dominators import dominators
from polyscop.ir import (
    DIVISIONS,
    FALSE,
    PTR,
    TRUE,
    Block,
    Branch,
    Call,
    Instruction,
    Load,
    MemoryInstruction,
    Phi,
    Poison,
    Store,
    Switch,
    Type,
    Value,
    is_sized,
)
from polyscop.ir.effects import is_speculatable, is_square_root
from polyscop.passes.exits.expressions import ExpressionPool
from polyscop.passes.exits.narrowing import Narrower
from polyscop.passes.exits.recurrences import LinearValue, Recurrences
from polyscop.passes.exits.shape import Unsuitable, always_reaches, is_hint
from polyscop.passes.exits.tables import as_comparisons
from polyscop.passes.widening import has_vector_form, is_lane_type


@dataclass(eq=False, slots=True)
class Stream:
    """The accesses of one type to one linear address."""

    address: LinearValue
    size: int
    old: Load  # Stands for what the element holds when the iteration starts.
    accesses: list[MemoryInstruction] = field(default_factory=list)  # In program order.
    read_when: Value = FALSE
    new: Value | None = None  # What the element holds when the iteration ends, if `written_when`.
    written_when: Value = FALSE
    is_always_touched: bool = False  # By each iteration that runs to its end.
    lags: bool = False  # Whether it stands for what the iteration before has read.

    @property
    def stores(self) -> list[Store]:
        return [access for access in self.accesses if isinstance(access, Store)]


class Body:
    def __init__(self, recurrences: Recurrences, build: ExpressionPool) -> None:
        self.recurrences, self.loop, self.build = recurrences, recurrences.loop, build
        self.instructions = [instruction for block in self.loop.blocks for instruction in block]
        self.layout = build.module.layout
        self.narrower = Narrower(build, self._narrowest_access())
        build.simplify = self.narrower.simplify
        self.streams: list[Stream] = []
        self.stops: list[Value] = []  # If any of them holds, the iteration must be left to scalar code.
        self.bounds = list(recurrences.guesses)
        self.obstacles: dict[Value, Unsuitable] = {}  # Values that vector code cannot compute, and why.
        self._values: dict[Value, Value] = {}
        self._reach: dict[Block, Value] = {}
        self._edges: dict[tuple[Block, Block], Value] = {}
        build.varying.update(self.loop.header.phis)
        for block in recurrences.successors:
            self._convert_block(block)
        if not any(self.loop.header in targets for targets in recurrences.successors.values()):
            raise Unsuitable("it is marked as unlikely to repeat")
        self.updates = {phi: self._merge(phi) for phi in self.loop.header.phis}
        for stream in self.streams:
            stream.is_always_touched = self._always(stream.accesses)
            if self._always(stream.stores):
                stream.written_when = TRUE

    @property
    def writes(self) -> list[Stream]:
        return [stream for stream in self.streams if stream.new is not None]

    def new_stream(self, address: LinearValue, model: MemoryInstruction) -> Stream:
        old = self.build.leaf(Load(model.accessed_type, Poison.get(PTR), 1))
        self.streams.append(Stream(address, self.layout.size(old.type), old))
        return self.streams[-1]

    def rewrite(self, image: Callable[[Value], Value]) -> None:
        self.stops = [image(stop) for stop in self.stops]
        self.updates = {phi: image(update) for phi, update in self.updates.items()}
        for stream in self.streams:
            stream.read_when, stream.written_when = image(stream.read_when), image(stream.written_when)
            stream.new = stream.new and image(stream.new)

    def _narrowest_access(self) -> int:
        accesses = (i for i in self.instructions if isinstance(i, MemoryInstruction))
        types = (a.accessed_type for a in accesses if not self.recurrences.is_invariant(a.pointer))
        return min((self.layout.bits(type) for type in types if is_sized(type)), default=8)

    def _always(self, accesses: list[MemoryInstruction] | list[Store]) -> bool:
        return always_reaches(self.loop, {access.block for access in accesses})

    def _value(self, value: Value) -> Value:
        return self._values.get(value, value)

    def _convert_block(self, block: Block) -> None:
        above = dominators(block.function).parent[block]
        if block is self.loop.header:
            self._reach[block] = TRUE
        elif above is not None and always_reaches(self.loop, [block], above):
            self._reach[block] = self._reach[above]
        else:
            sources = (source for source in self.loop.blocks if (source, block) in self._edges)
            self._reach[block] = self.build.either(self._edges[source, block] for source in sources)
        for instruction in block.instructions[:-1]:
            if isinstance(instruction, Phi):
                self._values[instruction] = (
                    instruction if block is self.loop.header else self._merge(instruction)
                )
            elif isinstance(instruction, Store):
                self._store(instruction)
            elif not is_hint(instruction):
                self._values[instruction] = self._convert(instruction)
        self._leave(block)

    def _merge(self, phi: Phi) -> Value:
        """Turn a PHI within the body into selects on the conditions of its edges."""
        *others, (_, merged) = [(b, self._value(v)) for b, v in self.recurrences.incoming(phi)]
        if not is_lane_type(phi.type) and any(value is not merged for _, value in others):
            return self._obstacle(phi, "has no vector form")
        for source, value in others:
            merged = self.build.select(self._edges[source, phi.block], value, merged)
        return merged

    def _convert(self, instruction: Instruction) -> Value:
        if instruction in self.recurrences.invariants:
            return self.recurrences.invariants[instruction]
        if isinstance(instruction, Load):
            return self._load(instruction)
        if isinstance(instruction, Call) and instruction.intrinsic == "expect":
            return self._value(instruction.arguments[0])
        if isinstance(instruction, Call) and is_square_root(instruction):
            operand = self._value(instruction.arguments[0])
            self._stop(instruction.block, self.build.compare("olt", operand, 0))  # Then it sets `errno`.
            return self.build.intrinsic("sqrt", operand.type, operand)
        if instruction.opcode in DIVISIONS and not is_speculatable(instruction):
            return self._obstacle(instruction, "may trap")
        if not has_vector_form(instruction):
            return self._obstacle(instruction, "has no vector form")
        return self.build.copy(instruction, self._value)

    def _obstacle(self, instruction: Instruction, problem: str) -> Value:
        stand_in = self.build.leaf(Instruction("freeze", instruction.type))
        self.obstacles[stand_in] = Unsuitable.at(instruction, problem)
        return stand_in

    def _stream(self, access: MemoryInstruction) -> Stream | str:
        """Add `access` to the stream of its address and return that, or return why it can have none."""
        found, type = self.recurrences.address(access.pointer), access.accessed_type
        if not self._is_element(type):
            return f"is of type {type}, which does not fit a lane"
        if found is None:
            return "does not move through memory by a constant step"
        if 0 < abs(found[0].step) < self.layout.size(type):
            return "overlaps that of the next iteration"
        self.bounds += found[1]
        same = (stream for stream in self.streams if (stream.address, stream.old.type) == (found[0], type))
        stream = next(same, None) or self.new_stream(found[0], access)
        stream.accesses.append(access)
        return stream

    def _is_element(self, type: Type) -> bool:
        return is_lane_type(type) and self.layout.bits(type) in (8, 16, 32, 64)

    def _load(self, load: Load) -> Value:
        if looked_up := as_comparisons(load, self.build, self._value):
            return looked_up
        stream = self._stream(load)
        if isinstance(stream, str):
            return self._obstacle(load, stream)
        if stream.new is not None and self._is_overwritten(stream, load.block):
            return stream.new
        stream.read_when = self.build.either([stream.read_when, self._reach[load.block]])
        return self.build.select(stream.written_when, stream.new or stream.old, stream.old)

    def _is_overwritten(self, stream: Stream, block: Block) -> bool:
        """Whether every path to `block` passes one of the stores to `stream` that have been seen so far."""
        tree = dominators(block.function)
        return self._always(stream.stores) or any(tree.dominates(s.block, block) for s in stream.stores)

    def _store(self, store: Store) -> None:
        stream, reach, value = self._stream(store), self._reach[store.block], self._value(store.value)
        if isinstance(stream, str):
            raise Unsuitable.at(store, stream)
        stream.new = self.build.select(reach, value, stream.new or value)
        stream.written_when = self.build.either([stream.written_when, reach])

    def _stop(self, block: Block, condition: Value) -> None:
        self.stops.append(self.build.both(self._reach[block], condition))

    def _leave(self, block: Block) -> None:
        """Record the stops of the terminator of `block`, and the condition of each edge within the loop."""
        terminator, build = block.terminator, self.build
        inside = [target for target in self.recurrences.successors[block] if target in self.loop]
        outside = [target for target in block.successors if target not in self.loop]
        if outside and isinstance(terminator, Branch):
            tests, bounds = self.recurrences.exit_tests(block)
            self.bounds += bounds
            for test, result in tests:
                self._stop(block, build.negate(self._value(test)) if result else self._value(test))
        elif outside:
            self._stop(block, self._goes_to(terminator, outside))
        for target in inside:
            taken = self._goes_to(terminator, [target]) if len(inside) > 1 else TRUE
            self._edges[block, target] = build.both(self._reach[block], taken)

    def _goes_to(self, terminator: Instruction, targets: list[Block]) -> Value:
        value = self._value(terminator.operands[0])
        if not isinstance(terminator, Switch):
            return value if terminator.targets[0] in targets else self.build.negate(value)
        by_default = terminator.default in targets
        cases = [case.value for case, target in terminator.cases if (target in targets) != by_default]
        matches = self.build.is_among(value, cases)
        return self.build.negate(matches) if by_default else matches

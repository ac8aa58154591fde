"""The loads and stores of a round, with the tests that `overlap` asks for."""

from collections.abc import Sequence
from functools import cache

from polyscop.analysis.loops import Loop
from polyscop.analysis.scev import Address, Atom, Iteration, Polynomial, Unknown
from polyscop.analysis.scev.atoms import as_integer
from polyscop.ir import FALSE, I32, I64, PTR, TRUE, Alloca, Load, Poison, Store, Type, Value, constant, zero
from polyscop.passes.lockstep.counted import StridedAddress
from polyscop.passes.lockstep.lanes import Lanes, Round
from polyscop.passes.lockstep.overlap import Overlaps, Written

Span = tuple[Value, Value]  # The lowest address, as an integer, and a number of bytes.


class RoundMemory:
    """Emits the tests that need no load, and then serves the round's accesses. Stores only go to slots."""

    def __init__(self, round: Round, overlaps: Overlaps) -> None:
        self.round, self.frame, self.build = round, round.frame, round.build
        self.overlaps, self.body = overlaps, overlaps.body
        self.steps: dict[Loop, Value] = {}  # The iteration that each open inner loop is in.
        self._spare = cache(lambda type: self.build.alloca(type, "unused"))
        self._kept: dict[Load, tuple[Alloca, list[Alloca]]] = {}
        threats = (w for each in (*overlaps.threats.values(), *overlaps.fixed.values()) for w in each)
        tested = dict.fromkeys([*threats, *overlaps.cells])
        self._spans = {w: self._span(w.address, w.size, TRUE) for w in tested}
        for one, other in overlaps.pairs:
            self._test(self._spans[one], [other], TRUE)
        for load, stores in overlaps.fixed.items():
            address = self.build.cast("ptrtoint", self.frame.fixed(load.pointer), I64)
            self._test((address, constant(I64, overlaps.size(load))), stores, TRUE)
        self.contents = {c: round.slots(round.zeros(c.stores[0].accessed_type)) for c in overlaps.cells}
        self.is_stored = {cell: round.slots(round.nowhere) for cell in overlaps.cells}

    def _variable(self, atom: Atom) -> Value | None:
        if isinstance(atom, Iteration):
            return self.steps[atom.loop]
        assert isinstance(atom, Unknown | Address)
        return None if atom.value in self.body.counted.fixed else self.round.scalar(atom.value)

    def _at(self, polynomial: Polynomial, iteration: Value) -> Value:
        return self.frame.expand(polynomial, iteration, inner=self._variable)

    def _give_up_if(self, condition: Value, is_run: Value) -> None:
        self.frame.give_up_if(condition if is_run is TRUE else self.build.select(is_run, condition, FALSE))

    def _span(self, address: StridedAddress, size: int, is_run: Value) -> Span:
        """The bytes that an access covers in this round, which is left if its subscript wraps."""
        build, ends = self.build, (self.round.first, self.round.last)
        for wrap in address.wraps:
            first, last = (self._at(wrap.operand - wrap, end) for end in ends)
            self._give_up_if(build.compare("ne", first, last), is_run)
        stride = self._at(address.stride, ends[0])
        travel = build.binary("mul", stride, build.binary("sub", ends[1], ends[0]))
        start = self._at(as_integer(address.exact), ends[0])
        if address.stride.constant is None or address.stride.constant < 0:
            start = build.binary("add", start, build.intrinsic("smin", I64, travel, zero(I64)))
            travel = build.intrinsic("abs", I64, travel, FALSE)
        return start, build.binary("add", travel, size)

    def _conflict(self, span: Span, written: Written) -> Span:
        """The addresses at which `span` would have to start to overlap `written`."""
        build, (start, length) = self.build, self._spans[written]
        reach = build.binary("add", span[1], -1)
        return build.binary("sub", start, reach), build.binary("add", length, reach)

    def _test(self, span: Span, threats: Sequence[Written], is_run: Value) -> None:
        for written in threats:
            start, length = self._conflict(span, written)
            self._give_up_if(
                self.build.compare("ult", self.build.binary("sub", span[0], start), length), is_run
            )

    def open(self, loop: Loop) -> None:
        """Call this before an inner loop."""
        for load in self.body.loads:
            is_own = self.body.counted.forest.innermost(load.block) is loop
            if is_own and load in self.body.varying and self.body.is_loaded_once(load):
                self._kept[load] = self.frame.slot(FALSE), self.round.slots(self.round.zeros(load.type))

    def load(self, load: Load, mask: Lanes) -> None:
        round = self.round
        if load not in self.body.varying:
            round.define_uniform(load, self._uniform(load, mask))
            return
        lanes = self._once(load, mask) if load in self._kept else self._read(load, mask)
        if cell := self.overlaps.sources.get(load):
            lanes = round.select(round.get(self.is_stored[cell]), round.get(self.contents[cell]), lanes)
        round.define(load, lanes)

    def _uniform(self, load: Load, mask: Lanes) -> Value:
        """One load serves all lanes. If none is on, it goes elsewhere."""
        build, is_run, pointer = self.build, self.round.any(mask), self.round.scalar(load.pointer)
        span = build.cast("ptrtoint", pointer, I64), constant(I64, self.overlaps.size(load))
        self._test(span, self.overlaps.threats[load], is_run)
        pointer = pointer if is_run is TRUE else build.select(is_run, pointer, self._spare(load.type))
        return build.load(load.type, pointer, 1)

    def _once(self, load: Load, mask: Lanes) -> Lanes:
        (is_done, slots), after = self._kept[load], self.frame.new_block("loaded")
        self.frame.leave_if(self.frame.get(is_done), after)
        parts = [part.copy() for part in self.round.parts]
        self.round.set(slots, self._read(load, mask))
        self.round.parts = parts
        self.build.store(TRUE, is_done)
        self.build.jump(after)
        self.build.move_to_end(after)
        return self.round.get(slots)

    def _read(self, load: Load, mask: Lanes) -> Lanes:
        round, address, threats = self.round, self.body.addresses[load], self.overlaps.threats[load]
        if address is None:
            self._test_lanes(load, mask)
        elif threats or address.wraps:
            is_run = round.any(mask)
            self._test(self._span(address, self.overlaps.size(load), is_run), threats, is_run)
        plain = _bare_load(load.type, load.align)
        for part, start, lanes in zip(round.parts, round.starts, mask, strict=True):
            on = None if mask is round.everywhere else lanes
            if address and abs(address.stride.constant or 0) == self.overlaps.size(load):
                part.load(plain, self._at(address.exact, start), address.stride.constant, on)
            elif on is None or round.shape.has_mask_registers:
                part.load(plain, part.vector(load.pointer), None, on)
            else:  # LLVM would branch for each lane.
                pointers = self.build.select(
                    on, part.vector(load.pointer), part.splat(self._spare(load.type))
                )
                part.load(plain, pointers, None)
        return round.of(plain)

    def _test_lanes(self, load: Load, mask: Lanes) -> None:
        """Test a gather by the low 32 bits of its addresses, which is cheaper and errs on the safe side."""
        if not self.overlaps.threats[load]:
            return
        build, round = self.build, self.round
        type = round.parts[0].vector_type(I32)
        addresses = [build.cast("ptrtoint", pointers, type) for pointers in round.of(load.pointer)]
        for written in self.overlaps.threats[load]:
            start, length = self._conflict((zero(I64), constant(I64, self.overlaps.size(load))), written)
            length = build.intrinsic("umin", I64, length, constant(I64, (1 << 32) - 1))
            low, limit = (round.splat(build.resize(value, I32))[0] for value in (start, length))
            round.give_up_if(
                mask, [build.compare("ule", build.binary("sub", a, low), limit) for a in addresses]
            )

    def store(self, store: Store, mask: Lanes) -> None:
        round, cell = self.round, self.overlaps.written[store]
        contents, is_stored = self.contents[cell], self.is_stored[cell]
        round.set(contents, round.select(mask, round.of(store.value), round.get(contents)))
        round.set(is_stored, round.combine("or", round.get(is_stored), mask))

    def write_cells(self) -> None:
        """Do the round's stores, in vectors."""
        round = self.round
        for cell in self.overlaps.cells:
            plain = Store(Value(cell.stores[0].accessed_type), Poison.get(PTR), 1)
            round.define(plain.value, round.get(self.contents[cell]))
            is_certain = any(self.body.counted.always_runs(store.block) for store in cell.stores)
            for part, start, mask in zip(
                round.parts, round.starts, round.get(self.is_stored[cell]), strict=True
            ):
                address = self._at(cell.address.exact, start)
                part.store(plain, address, cell.address.stride.constant, None if is_certain else mask)


def _bare_load(type: Type, align: int | None) -> Load:
    """A load without metadata, some of which holds only within one iteration."""
    return Load(type, Poison.get(PTR), align)

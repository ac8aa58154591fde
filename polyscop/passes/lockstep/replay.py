"""The scalar copy of a loop that follows a round, and looks up what the inner loops would compute."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from polyscop.analysis.loops import Loop
from polyscop.ir import I1, I8, I32, I64, ArrayType, Block, Builder, Phi, Type, Value, constant
from polyscop.ir.edit import clone_blocks
from polyscop.passes.lockstep.counted import exits_of
from polyscop.passes.lockstep.lanes import Lanes
from polyscop.passes.lockstep.masking import MaskedRun
from polyscop.passes.lockstep.overlap import Written


@dataclass(frozen=True, slots=True)
class LaneTable:
    """A value for each lane, on the stack."""

    memory: Value
    type: Type

    def read(self, build: Builder, lane: Value) -> Value:
        stored = I8 if self.type == I1 else self.type
        return build.cast("trunc", build.load(stored, build.gep(stored, self.memory, lane)), self.type)


class Replay:
    """Runs the vector code up to the end of each inner loop, and keeps that loop's outcome in tables."""

    def __init__(self, run: MaskedRun, loops: Sequence[Loop]) -> None:
        self.round, self.frame, self.build = run.round, run.frame, run.build
        self.counted, self.loops, self._totals = run.counted, loops, run.body.totals
        self._results: dict[Loop, dict[Value, LaneTable]] = {}
        self._exits: dict[Loop, LaneTable] = {}  # The number of the edge by which each lane left.
        self._cells: dict[Loop, dict[Written, tuple[LaneTable, LaneTable]]] = {}
        done = 0
        for loop in loops:
            following = run.body.blocks.index(loop.header) + 1
            run.emit(self.counted.loop, self.round.mask, run.body.blocks[done:following])
            self._keep(run, loop)
            done = following

    def _keep(self, run: MaskedRun, loop: Loop) -> None:
        round, memory = self.round, run.memory
        self._results[loop] = {value: self._table(round.of(value)) for value in run.body.results_of(loop)}
        numbers = round.zeros(I32)
        for number, edge in enumerate(exits_of(loop)[1:], 1):
            numbers = round.select(run.edges[edge], round.splat(constant(I32, number)), numbers)
        self._exits[loop] = self._table(numbers)
        self._cells[loop] = {
            cell: (self._table(round.get(memory.is_stored[cell])), self._table(round.get(slots)))
            for cell, slots in memory.contents.items()
            if any(store in loop for store in cell.stores)
        }

    def _table(self, lanes: Lanes) -> LaneTable:
        build, type, shape = self.build, lanes[0].type.scalar, self.round.shape
        stored = I8 if type == I1 else type
        memory = build.alloca(ArrayType(shape.width, stored), "lanes", shape.target.vector_bits // 8)
        for number, vector in enumerate(lanes):
            vector = build.cast("zext", vector, vector.type.with_scalar(stored))
            build.store(vector, build.gep(stored, memory, number * shape.lanes), 1)
        return LaneTable(memory, type)

    def emit(self, size: Value) -> None:
        """Run `size` iterations, and leave the values for the next one in the frame's slots."""
        frame, build, loop = self.frame, self.build, self.counted.loop
        self._copies = copies = clone_blocks(loop.blocks, ".replay")
        position = frame.slot(constant(I64, 0))
        start, end = frame.enter("replay"), frame.new_block("replayed")
        lane = frame.get(position)
        self._straighten(end)
        values = {phi: frame.get(slot) for phi, slot in frame.state.items()}
        build.jump(self._block(loop.header))
        build.move_to_end(end)
        for phi, slot in frame.state.items():
            build.store(cast(Phi, copies[phi]).value_from(self._block(self.counted.latch)), slot)
        following = build.binary("add", lane, 1, ["nuw", "nsw"])
        build.store(following, position)
        frame.leave_if(build.compare("slt", following, size), start)
        after = build.block
        for inner in self.loops:
            self._look_up(inner, lane)
        for phi, value in values.items():
            cast(Phi, copies[phi]).replace_and_erase(value)
        build.move_to_end(after)

    def _block(self, original: Block) -> Block:
        return cast(Block, self._copies[original])

    def _straighten(self, end: Block) -> None:
        """Take the exits from the copy, and lead its back edge to `end`."""
        loop = self.counted.loop
        for block, _ in loop.exit_edges:
            [onward] = (target for target in block.successors if target in loop)
            self._block(block).terminator.erase()
            Builder(self._block(block)).jump(self._block(onward))
        back = self._block(self.counted.latch).terminator
        back.replace_operand(self._block(loop.header), end)
        back.metadata.pop("llvm.loop", None)

    def _look_up(self, loop: Loop, lane: Value) -> None:
        """Put reads of the tables in the place of the copy of `loop`, which becomes unreachable."""
        frame, build = self.frame, self.build
        build.move_to_end(frame.new_block("lookup"))
        entry = self._block(loop.header)
        for source in entry.predecessors:
            if not any(source is self._copies[latch] for latch in loop.latches):
                source.terminator.replace_operand(entry, build.block)
        results = {
            self._copies[value]: table.read(build, lane) for value, table in self._results[loop].items()
        }
        for phi, total in self._totals.items():
            for link in (link for link in self._results[loop] if link in total.links):
                before = cast(Phi, self._copies[phi]).value_from(self._block(loop.entering[0]))
                results[self._copies[link]] = build.binary(total.opcode, before, results[self._copies[link]])
        for cell, (is_stored, contents) in self._cells[loop].items():
            after = frame.new_block("stored")
            frame.leave_if(build.binary("xor", is_stored.read(build, lane), -1), after)
            address = frame.expand(cell.address.exact, build.binary("add", self.round.first, lane))
            build.store(contents.read(build, lane), address, 1)
            build.jump(after)
            build.move_to_end(after)
        self._take_exit(loop, self._exits[loop].read(build, lane))
        for copy, value in results.items():
            copy.replace_all_uses_with(value)

    def _take_exit(self, loop: Loop, taken: Value) -> None:
        build = self.build
        for number, (source, target) in reversed(list(enumerate(exits_of(loop)))):
            for phi in self._block(target).phis:
                phi.add_incoming(build.block, phi.value_from(self._block(source)))
            if number:
                self.frame.leave_if(build.compare("eq", taken, number), self._block(target))
            else:
                build.jump(self._block(target))

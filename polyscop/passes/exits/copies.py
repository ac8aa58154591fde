"""Scalar copies of the loop, which run a given number of iterations and keep all of its exits.

Between copies the loop's state is in slots: one for each PHI of the header, and the number of the next
iteration. Values used after the loop pass through slots too, since any copy may be the one that leaves.
"""

from collections.abc import Callable, Sequence

from polyscop.analysis.loops import Loop
from polyscop.ir import I64, Alloca, Block, Builder, Instruction, Phi, Type, Value
from polyscop.ir.edit import clone_blocks, split_predecessors, uses_of
from polyscop.passes.exits.shape import VECTORIZED, loop_hints
from polyscop.passes.promotion import promote

NOT_UNROLLED = '!{!"llvm.loop.unroll.disable"}'
_SCOPED = ("alias.scope", "noalias")  # Promises that may hold within one iteration only.


def add_hints(back_edge: Instruction, *hints: str) -> None:
    """Tell LLVM, and a second run of this pass, to leave a loop as it is."""
    module = back_edge.function.module
    elements = ["!self", *loop_hints(module, back_edge), *map(module.add_metadata, (VECTORIZED, *hints))]
    back_edge.metadata["llvm.loop"] = module.add_metadata(f"distinct !{{{', '.join(elements)}}}")


class LoopCopies:
    """Makes scalar copies of a loop.

    Creating it cuts the edge into the loop: the caller must lead control from `entry`, which has no
    terminator, to `resume`.
    """

    def __init__(self, loop: Loop) -> None:
        self.header, self.function = loop.header, loop.header.function
        self.build = Builder(loop.header)
        self.build.debug_location = loop.header.terminator.metadata.get("dbg")
        self._slots: list[Alloca] = []
        self._blocks = list(loop.blocks)
        self._latch = loop.latches[0]
        self.entry = split_predecessors(self.header, loop.entering, "early.entry")
        if len(loop.latches) > 1:
            self._latch = split_predecessors(self.header, loop.latches, "early.latch")
            self._blocks.append(self._latch)
        self.next = self.slot(I64, "early.next")
        self.state = {phi: self.slot(phi.type, phi.name) for phi in self.header.phis}
        self.resume = self.function.add_block("early.resume")
        self._cut_entry()
        self._pass_results_through_slots()

    def slot(self, type: Type, name: str) -> Alloca:
        self._slots.append(self.build.alloca(type, name))
        return self._slots[-1]

    def get(self, slot: Alloca) -> Value:
        return self.build.load(slot.allocated_type, slot)

    def finish(self) -> None:
        add_hints(self._latch.terminator)
        promote(self.function, self._slots)

    def _cut_entry(self) -> None:
        build = self.build
        self.entry.terminator.erase()
        for phi, slot in self.state.items():
            build.move_to_end(self.entry)
            build.store(phi.value_from(self.entry), slot)
            build.move_to_end(self.resume)
            phi.remove_incoming(self.entry)
            phi.add_incoming(self.resume, self.get(slot))
        build.move_to_end(self.resume)
        build.jump(self.header)

    def _pass_results_through_slots(self) -> None:
        inside = set(self._blocks)
        for value in [instruction for block in self._blocks for instruction in block]:
            uses = [u for u in uses_of(value) if u[2].function is self.function and u[2].block not in inside]
            if uses:
                slot = self.slot(value.type, value.name)
                after = value.block.first_non_phi if isinstance(value, Phi) else value.next
                Builder(value.block, after).store(value, slot)
                for user, index, position in uses:
                    user.set_operand(index, Builder.before(position).load(value.type, slot))

    def run_until(
        self, start: Block, until: Callable[[], Value], done: Block, hints: Sequence[str] = ()
    ) -> dict[Value, Value]:
        """End `start` with a copy that runs at least once, and goes to `done` before iteration `until()`.

        Returns the copy of each block and instruction.
        """
        build, copies = self.build, clone_blocks(self._blocks, f".{start.name}")
        header, latch = copies[self.header], copies[self._latch]
        assert isinstance(header, Block) and isinstance(latch, Block)
        self._join_exits(copies)
        back = self.function.add_block(f"{start.name}.next")
        latch.terminator.replace_operand(header, back)
        latch.terminator.metadata.pop("llvm.loop", None)
        build.move_to_end(start)
        build.jump(header)
        build.move_to_end(back)
        for phi, slot in self.state.items():
            update = phi.value_from(self._latch)
            build.store(copies.get(update, update), slot)
        following = build.binary("add", self.get(self.next), 1)
        build.store(following, self.next)
        add_hints(build.branch(build.compare("slt", following, until()), header, done), *hints)
        for (phi, slot), copy in zip(self.state.items(), header.phis, strict=True):
            copies[phi] = Builder(header, header.first_non_phi).load(phi.type, slot)
            copy.replace_and_erase(copies[phi])
        return copies

    def _join_exits(self, copies: dict[Value, Value]) -> None:
        for block in self._blocks:
            copy = copies[block]
            assert isinstance(copy, Block)
            for instruction in copy:
                instruction.metadata = {
                    k: node for k, node in instruction.metadata.items() if k not in _SCOPED
                }
            for target in block.terminator.targets:
                for phi in target.phis if target not in copies else ():
                    phi.add_incoming(copy, copies.get(phi.value_from(block), phi.value_from(block)))

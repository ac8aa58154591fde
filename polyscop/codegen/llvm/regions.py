"""The region generator: one instance of a statement that has control flow of its own.

A scalar instance gets a copy of that control flow. The values that its paths bring for a PHI meet in one
new PHI at the copy's exit, which is stored once. A vector instance runs all paths, one after the other:
loads and stores are masked by the lanes that take the path, and PHIs become selects.
"""

from collections.abc import Mapping, Sequence

from polyscop.analysis.dominators import post_dominators
from polyscop.analysis.scev import Atom, Polynomial
from polyscop.codegen.llvm.blocks import BlockGenerator, Workshop
from polyscop.ir import FALSE, TRUE, Block, Branch, Instruction, Phi, Poison, Value
from polyscop.loops.ir import Run

Incoming = Sequence[tuple[Block, Value]]


class _RegionGenerator(BlockGenerator):
    """Emits one copy of a run whose statement has branches."""

    def __init__(self, shop: Workshop, run: Run, first: Mapping[Atom, Polynomial]) -> None:
        super().__init__(shop, run, first)
        assert run.recipe is not None and run.recipe.statement.exit is not None
        self.entry, self.exit = run.recipe.statement.blocks[0], run.recipe.statement.exit
        self.forwarded: list[Instruction] = []
        self.contents: dict[Block, list[Instruction]] = {}  # Each block after those that dominate it.
        for instruction in run.recipe.instructions:
            is_own = instruction.block in run.recipe.statement.blocks
            (self.contents.setdefault(instruction.block, []) if is_own else self.forwarded).append(
                instruction
            )

    def generate(self) -> None:
        self.prepare()
        for instruction in self.forwarded:
            self.instruction(instruction, self.mask)
        self.copy_blocks()
        results: dict[Value, Value] = {}
        for _, access in self.implicit:
            if access.incoming:
                results[access.value] = Value(access.value.type, access.value.name)
                self.join(results[access.value], access.incoming, self.exit)
        self.finish(results)

    def copy_blocks(self) -> None:
        raise NotImplementedError

    def join(self, value: Value, incoming: Incoming, block: Block) -> None:
        """Define `value` as what the edges into `block` bring."""
        raise NotImplementedError


class BranchingGenerator(_RegionGenerator):
    """For a scalar instance: copies the branches."""

    def copy_blocks(self) -> None:
        code = self.code
        self._copies = {block: code.new_block(block.name or "block") for block in self.contents}
        self._after = code.new_block("region.exit")
        code.jump(self._copies[self.entry])
        phis: dict[Phi, Phi] = {}
        for block, instructions in self.contents.items():
            code.move_to_end(self._copies[block])
            with code.scope():
                for instruction in instructions[:-1]:
                    if isinstance(instruction, Phi):
                        phis[instruction] = code.phi(instruction.type, name=instruction.name)
                        self.values.define_uniform(instruction, phis[instruction])
                    else:
                        self.instruction(instruction, None)
            code.insert(block.terminator.clone(self._renamed))
        for phi, copy in phis.items():
            for source, value in phi.incoming:
                if source in self._copies:
                    copy.add_incoming(self._copies[source], self.values.lane(value, 0))
        code.move_to_end(self._after)

    def _renamed(self, operand: Value) -> Value:
        if not isinstance(operand, Block):
            return self.values.lane(operand, 0)
        if operand is self.exit or operand in self._copies:
            return self._after if operand is self.exit else self._copies[operand]
        return self.shop.promises.ruled_out()

    def join(self, value: Value, incoming: Incoming, block: Block) -> None:
        brought, phi = dict(incoming), self.code.phi(value.type, name=value.name)
        for source, copy in self._copies.items():
            for _ in range(source.terminator.targets.count(block)):
                phi.add_incoming(copy, self.values.lane(brought.get(source, Poison.get(value.type)), 0))
        self.values.define_uniform(value, phi)


class MaskingGenerator(_RegionGenerator):
    """For a vector: runs every block, under a mask of the lanes that reach it."""

    def copy_blocks(self) -> None:
        self._edges: dict[tuple[Block, Block], Value] = {}  # The lanes that take each.
        for block, instructions in self.contents.items():
            mask = self._mask_of(block)
            for instruction in instructions:
                if isinstance(instruction, Phi):
                    self.join(instruction, instruction.incoming, block)
                elif isinstance(instruction, Branch):
                    self._branch(instruction, mask or self.values.splat(TRUE))
                else:
                    self.instruction(instruction, mask)

    def _mask_of(self, block: Block) -> Value | None:
        if block is self.entry or post_dominators(block.function).dominates(block, self.entry):
            return self.mask
        mask, *others = (lanes for (_, target), lanes in self._edges.items() if target is block)
        for other in others:
            mask = self.code.binary("or", mask, other)
        return mask

    def _branch(self, branch: Branch, mask: Value) -> None:
        targets = branch.block.successors
        if branch.condition is None or len(targets) == 1:
            self._edges[branch.block, targets[0]] = mask
            return
        # A select, unlike `and`, hides a condition that is poison in the lanes that are switched off.
        taken = self.code.select(mask, self.values.vector(branch.condition), self.values.splat(FALSE))
        self._edges[branch.block, targets[0]] = taken
        self._edges[branch.block, targets[1]] = self.code.binary("xor", mask, taken)

    def join(self, value: Value, incoming: Incoming, block: Block) -> None:
        (_, first), *others = (pair for pair in incoming if (pair[0], block) in self._edges)
        joined = self.values.vector(first)
        for source, brought in others:
            joined = self.code.select(self._edges[source, block], self.values.vector(brought), joined)
        self.values.define_vector(value, joined)

"""IR that stands in for the code of a stated model, since a model's loops and accesses are keyed by IR.

It has the shape of the loop tree and nothing more. A statement adds up what it reads, which gives the
scheduler's cost model something typical to price. It has no loads or stores, so nothing takes it for a
reduction or rewrites its storage. It is never compiled or shown.
"""

from collections.abc import Sequence
from functools import reduce

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.regions import Region
from polyscop.ir import I1, I64, PTR, VOID, Block, Builder, FloatType, FunctionType, Module, Value
from polyscop.scop.stated.order import Band, Timed, Tree

ELEMENT = FloatType("double")


class StandIn:
    def __init__(self, name: str, tree: Tree, parameters: Sequence[str], arrays: Sequence[str]) -> None:
        types = (I1, ELEMENT, *[I64] * len(parameters), *[PTR] * len(arrays))
        self.function = Module(name).add_function(name, FunctionType(VOID, types))
        self._goes_on, self._element, *named = self.function.arguments
        for argument, label in zip(named, [*parameters, *arrays], strict=True):
            argument.name = label
        self.parameters = dict(zip(parameters, named, strict=False))
        self.arrays = dict(zip(arrays, named[len(parameters) :], strict=True))
        self.blocks: dict[Band | Timed, Block] = {}  # The header of each loop, and each statement's block.
        self._builder = Builder(self.function.add_block("entry"))
        self._add(tree)
        inside = dict.fromkeys(self.function.blocks)
        self.region = Region(self.function.entry, self._continue_in("exit"), inside)
        self._builder.ret()

    def _continue_in(self, name: str) -> Block:
        block = self.function.add_block(name)
        self._builder.jump(block)
        self._builder.move_to_end(block)
        return block

    def _add(self, tree: Tree) -> None:
        for node in tree:
            self.blocks[node] = self._continue_in(node.name if isinstance(node, Timed) else "")
            if isinstance(node, Band):
                self._add(node.body)
                self._continue_in("")
                after = self.function.add_block()
                self._builder.branch(self._goes_on, self.blocks[node], after)
                self._builder.move_to_end(after)

    def loop(self, band: Band) -> Loop:
        loop = loop_forest(self.function).headed_by(self.blocks[band])
        assert loop is not None
        return loop

    def add_body(self, statement: Timed, reads: int, writes: int) -> list[Value]:
        """Fill in a statement. Returns a value for each of its reads, and then for each of its writes."""
        builder = Builder.before(self.blocks[statement].terminator)
        inputs = [builder.freeze(self._element) for _ in range(reads)]
        total = reduce(lambda left, right: builder.binary("fadd", left, right), inputs or [self._element])
        return [*inputs, *(builder.freeze(total) for _ in range(writes))]

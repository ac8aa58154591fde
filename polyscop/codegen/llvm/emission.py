"""Emit the loop IR as instructions."""

from collections.abc import Callable
from functools import partial

from polyscop.analysis.scev import Polynomial
from polyscop.codegen.llvm.arithmetic import exact_type
from polyscop.codegen.llvm.blocks import BlockGenerator, Workshop
from polyscop.codegen.llvm.dot_products import emit_pairs
from polyscop.codegen.llvm.regions import BranchingGenerator, MaskingGenerator
from polyscop.codegen.llvm.sliding import SlidingBody
from polyscop.codegen.llvm.thread_state import errno_cell
from polyscop.codegen.llvm.threads import on_threads
from polyscop.loops.ir import ForLoop, If, Nodes, Run
from polyscop.loops.rewrites.sharing import share_iterations


class LoopEmitter:
    """Translates the nodes of the loop IR, at the place where `shop.code` stands."""

    def __init__(self, shop: Workshop) -> None:
        self.shop, self.code = shop, shop.code

    def emit(self, nodes: Nodes) -> None:
        for node in nodes:
            if isinstance(node, Run):
                self._run(node)
            elif isinstance(node, If):
                self._if(node)
            elif isinstance(node, ForLoop) and node.team:
                worker, share = share_iterations(node, node.team)
                with (
                    errno_cell(self.code, node) as errno,
                    on_threads(self.shop, node.team, worker, errno),
                    self.shop.failures.on_thread(),
                ):
                    self.emit(share)
            elif isinstance(node, ForLoop) and node.hints.slides:
                self._sliding_loop(node)
            elif isinstance(node, ForLoop) and node.hints.pairs:
                self._loop(node, partial(emit_pairs, self.shop, node))
            elif isinstance(node, ForLoop):
                self._loop(node, partial(self.emit, node.body))
            else:
                self.emit(node.body)

    def _run(self, run: Run) -> None:
        generator: type[BlockGenerator] = BlockGenerator
        if run.recipe is not None and run.recipe.statement.exit is not None:
            generator = MaskingGenerator if run.lanes > 1 else BranchingGenerator
        for first in run.first_lanes():
            generator(self.shop, run, first).generate()

    def _if(self, node: If) -> None:
        code = self.code
        then, otherwise, after = map(code.new_block, ("then", "else", "endif"))
        code.branch(code.test(node.tests), then, otherwise)
        for block, body in ((then, node.body), (otherwise, node.otherwise)):
            code.move_to_end(block)
            with code.scope():
                self.emit(body)
            code.jump(after)
        code.move_to_end(after)

    def _sliding_loop(self, loop: ForLoop) -> None:
        with self.code.only_if(self.code.test([loop.upper - loop.lower]), "slide"):
            body = SlidingBody(self.shop, loop)
            body.prepare()
            self._loop(loop, body.emit)

    def _loop(self, loop: ForLoop, emit_body: Callable[[], None]) -> None:
        code, type = self.code, exact_type(Polynomial.of(loop.variable), loop.lower, loop.upper)
        lower, upper = code.integer(loop.lower, type), code.integer(loop.upper, type)
        header, after = code.new_block("loop"), code.new_block("loop.done")
        before = code.branch(code.compare("sle", lower, upper), header, after).block
        code.move_to_end(header)
        counter = code.phi(type, [(before, lower)], loop.variable.name)
        properties = self._open(loop)
        with code.scope():
            code.variables[loop.variable] = counter
            emit_body()
            step = code.integer(loop.stride, type) if loop.stride else loop.step
            following = code.binary("add", counter, step, self.shop.promises.counter_flags)
            goes_on = (
                code.compare("ne", counter, upper)
                if loop.step == 1 and not loop.stride
                else code.compare("sle", following, upper)
            )
            latch = code.branch(goes_on, header, after)
        counter.add_incoming(latch.block, following)
        if properties:
            nodes = [code.module.add_metadata(f"!{{{text}}}") for text in properties]
            latch.metadata["llvm.loop"] = code.module.add_metadata(f"distinct !{{!self, {', '.join(nodes)}}}")
        self.shop.promises.leave_loop()
        code.move_to_end(after)

    def _open(self, loop: ForLoop) -> list[str]:
        """What LLVM is told about the loop."""
        properties, unroll = self.shop.promises.enter_loop(loop), loop.hints.unroll
        if unroll == 1:
            properties += ['!"llvm.loop.unroll.disable"', '!"llvm.loop.isvectorized", i32 1']
        elif unroll:
            properties.append(f'!"llvm.loop.unroll.count", i32 {unroll}')
        return properties

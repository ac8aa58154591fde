"""Emit two steps of a sum of narrow products as one dot product.

    r += x0 * y0          x = [x0[0], x1[0], x0[1], x1[1], ...] in 16 bits, and y likewise
    r += x1 * y1    =>    p = sext(x) * sext(y)
                          r += p[0, 2, ...] + p[1, 3, ...]

That is the form in which LLVM finds x86's `pmaddwd` and `vpdpwssd`, and it is right on any target. The sums
may wrap: two products can overflow together where adding them in turn does not.
"""

from collections.abc import Mapping

from polyscop.analysis.scev import Atom, Polynomial
from polyscop.codegen.llvm.blocks import BlockGenerator, Workshop
from polyscop.ir import I16, I32, Constant, Instruction, IntType, Value, VectorType, constant
from polyscop.loops.affine import ZERO
from polyscop.loops.ir import ForLoop, Run, runs
from polyscop.loops.rewrites.dot_products import summed_product
from polyscop.passes.widening import Widener

_SIMPLE = ("sext", "zext", "add", "sub")


def emit_pairs(shop: Workshop, loop: ForLoop) -> None:
    """Emit the body of a loop with `hints.pairs`."""
    for run, _ in runs(loop.body):
        step = run.points[0].variable
        for first in (first for first in run.first_lanes() if first[step] == ZERO):
            earlier = _Step(shop, run, first, None)
            earlier.generate()
            _Step(shop, run, {**first, step: Polynomial.of(1)}, earlier).generate()


class _Step(BlockGenerator):
    """The first step leaves the sum as it is. The second, which knows it as `earlier`, adds both products."""

    def __init__(
        self, shop: Workshop, run: Run, first: Mapping[Atom, Polynomial], earlier: BlockGenerator | None
    ) -> None:
        super().__init__(shop, run, first)
        found = summed_product(run)
        assert found is not None
        (self.product, self.total), self.earlier = found, earlier

    def instruction(self, instruction: Instruction, mask: Value | None) -> None:
        if instruction is self.total:
            [old] = (self.values.vector(x) for x in instruction.operands if x is not self.product)
            new = self.code.binary("add", old, self._dot_product(self.earlier)) if self.earlier else old
            self.values.define_vector(instruction, new)
        elif instruction is not self.product:
            super().instruction(instruction, mask)

    def _dot_product(self, earlier: BlockGenerator) -> Value:
        code, both = self.code, Widener(self.code, 2 * self.lanes, self.shop.given)
        for factor in self.product.operands:
            self._define_in(both, factor, earlier.values)
        narrow = (code.resize(both.vector(x), both.vector_type(I16)) for x in self.product.operands)
        left, right = (code.resize(x, both.vector_type(I32)) for x in narrow)
        products = code.binary("mul", left, right)
        even, odd = (code.shuffle(products, range(start, both.lanes, 2)) for start in (0, 1))
        return code.binary("add", even, odd)

    def _define_in(self, both: Widener, value: Value, earlier: Widener) -> None:
        """Give `value` the lanes of both steps in turn. They are interleaved before they are extended."""
        assert self.run.recipe is not None
        if (
            value in self.run.recipe.instructions
            and isinstance(value, Instruction)
            and value.opcode in _SIMPLE
        ):
            for operand in value.operands:
                self._define_in(both, operand, earlier)
            both.widen(value)
        elif not isinstance(value, Constant):
            both.define_vector(value, self._interleaved(value, (earlier, self.values)))

    def _interleaved(self, value: Value, steps: tuple[Widener, Widener]) -> Value:
        code, lanes = self.code, self.lanes
        assert isinstance(value.type, IntType)
        if not all(step.is_uniform(value) for step in steps):
            order = [k + lanes * side for k in range(lanes) for side in (0, 1)]
            return code.shuffle(steps[0].vector(value), order, steps[1].vector(value))
        pair = IntType(2 * value.type.bits)  # As one number, neighbours in memory take one load.
        low, high = (code.resize(step.lane(value, 0), pair, signed=False) for step in steps)
        low, high = (low, high) if code.module.layout.little_endian else (high, low)
        joined = code.binary("or", low, code.binary("shl", high, constant(pair, value.type.bits)))
        return code.cast("bitcast", code.splat(joined, lanes), VectorType(2 * lanes, value.type))

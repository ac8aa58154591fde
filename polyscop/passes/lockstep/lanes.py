"""The lanes of one round, as several vectors whose instructions are interleaved.

One vector alone would wait for its own results most of the time. A `Lanes` value is a list with one IR value
for each vector, and a mask is such a list of vectors of `i1`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from polyscop.ir import FALSE, FLOAT, I32, I64, TRUE, Alloca, IntType, Type, Value, VectorType, zero
from polyscop.native import Target
from polyscop.passes.lockstep.frame import RoundFrame
from polyscop.passes.widening import Widener

Lanes = list[Value]


@dataclass(frozen=True, slots=True)
class RoundShape:
    lanes: int  # In each vector.
    vectors: int
    target: Target

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def has_mask_registers(self) -> bool:
        return self.target.vector_bits >= 512

    def __str__(self) -> str:
        return f"{self.vectors} x {self.lanes} lanes"


class Round:
    """The iterations from `frame.first` on: `size` of them, or as many as there are lanes."""

    def __init__(self, frame: RoundFrame, shape: RoundShape, size: Value | None = None) -> None:
        self.frame, self.build, self.shape = frame, frame.build, shape
        self.parts = [Widener(frame.build, shape.lanes) for _ in range(shape.vectors)]
        self.first = frame.get(frame.first)
        self.starts = [self.build.binary("add", self.first, k * shape.lanes) for k in range(shape.vectors)]
        self.last = self.build.binary("add", self.build.binary("add", self.first, size or shape.width), -1)
        self.everywhere, self.nowhere = self.splat(TRUE), self.splat(FALSE)
        self.mask = self.everywhere if size is None else self._below(size)
        self.occupied = [self.mask]  # Masks that are known to have a lane on.

    def _below(self, size: Value) -> Lanes:
        numbers = self.parts[0].linear(zero(I32), 1)
        limit = self.parts[0].splat(self.build.resize(size, I32))
        offsets = range(0, self.shape.width, self.shape.lanes)
        return [self.build.compare("slt", self.build.binary("add", numbers, k), limit) for k in offsets]

    def define_counters(self) -> None:
        for phi, (start, step) in self.frame.counted.counters.items():
            evolution = start + step * self.frame.counted.iteration
            amount = self.frame.expand(step, type=phi.type) if step.constant is None else step.constant
            for part, iteration in zip(self.parts, self.starts, strict=True):
                part.define_linear(phi, self.frame.expand(evolution, iteration, phi.type), amount)

    def of(self, value: Value) -> Lanes:
        return [part.vector(value) for part in self.parts]

    def scalar(self, value: Value) -> Value:
        """A value that is the same in all lanes."""
        return self.parts[0].lane(value, 0)

    def define(self, value: Value, lanes: Sequence[Value]) -> None:
        for part, vector in zip(self.parts, lanes, strict=True):
            part.define_vector(value, vector)

    def define_uniform(self, value: Value, scalar: Value) -> None:
        for part in self.parts:
            part.define_uniform(value, scalar)

    def splat(self, scalar: Value) -> Lanes:
        return [self.build.splat(scalar, self.shape.lanes)] * self.shape.vectors

    def zeros(self, type: Type) -> Lanes:
        return [zero(VectorType(self.shape.lanes, type))] * self.shape.vectors

    def select(self, mask: Lanes, if_true: Lanes, if_false: Lanes) -> Lanes:
        return if_true if mask is self.everywhere else list(map(self.build.select, mask, if_true, if_false))

    def both(self, mask: Lanes, condition: Lanes) -> Lanes:
        """A select, unlike `and`, hides a condition that is poison in the lanes that are switched off."""
        return self.select(mask, condition, self.nowhere)

    def combine(self, opcode: str, left: Lanes, right: Lanes) -> Lanes:
        return [self.build.binary(opcode, *pair) for pair in zip(left, right, strict=True)]

    def any(self, mask: Lanes) -> Value:
        if mask in self.occupied:
            return TRUE
        return self.parts[0].any_lane(self._overlaid(mask))

    def busy_positions(self, mask: Lanes) -> Value:
        """At how many positions within a vector some lane is on."""
        bits = self.build.cast("bitcast", self._overlaid(mask), IntType(self.shape.lanes))
        return self.build.intrinsic("ctpop", I64, self.build.resize(bits, I64, signed=False))

    def _overlaid(self, mask: Lanes) -> Value:
        return reduce(lambda a, b: self.build.binary("or", a, b), mask)

    def give_up_if(self, mask: Lanes, condition: Lanes) -> None:
        """Leave the round if `condition` holds in a lane that is on."""
        self.frame.give_up_if(self.any(self.both(mask, condition)))

    def packed(self, mask: Lanes) -> Lanes:
        """A mask as a loop carries it. Without mask registers that is in whole lanes; see `exits.masks`."""
        if self.shape.has_mask_registers:
            return mask
        build, floats = self.build, VectorType(self.shape.target.vector_bits // 32, FLOAT)
        filled = (build.cast("bitcast", build.cast("sext", part, self._filled), floats) for part in mask)
        return [build.intrinsic("arithmetic.fence", floats, part) for part in filled]

    def unpacked(self, mask: Lanes) -> Lanes:
        if self.shape.has_mask_registers:
            return mask
        return [self.build.compare("slt", self.build.cast("bitcast", part, self._filled), 0) for part in mask]

    @property
    def _filled(self) -> VectorType:
        return VectorType(self.shape.lanes, IntType(self.shape.target.vector_bits // self.shape.lanes))

    def slots(self, lanes: Sequence[Value]) -> list[Alloca]:
        return list(map(self.frame.slot, lanes))

    def get(self, slots: Sequence[Alloca]) -> Lanes:
        return list(map(self.frame.get, slots))

    def set(self, slots: Sequence[Alloca], lanes: Sequence[Value]) -> None:
        for slot, value in zip(slots, lanes, strict=True):
            self.build.store(value, slot)

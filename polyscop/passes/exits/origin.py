"""Code that follows the origin iteration and starts from its values: addresses, counters and the limit."""

from collections.abc import Sequence
from functools import cache, reduce

from polyscop.analysis.scev import Address, Atom, Expander, Unknown
from polyscop.ir import I8, I64, Alloca, ArrayType, Builder, IntType, Phi, PointerType, Value, constant
from polyscop.passes.exits.body import Stream
from polyscop.passes.exits.plan import Plan
from polyscop.passes.exits.recurrences import LinearValue
from polyscop.passes.merging import allow_poison
from polyscop.passes.widening import Widener

FAR = 1 << 62  # More iterations than any loop runs.


class OriginIteration:
    """The last scalar iteration before vector code, from which later addresses and counters are computed.

    `copies` are its values. `build` stands after it, and is then moved on.
    """

    def __init__(self, plan: Plan, copies: dict[Value, Value], build: Builder) -> None:
        self.plan, self.build = plan, build
        recurrences = plan.body.recurrences
        self._values: dict[Value, Value] = {phi: copies[phi] for phi in recurrences.counters}
        for invariant, first in recurrences.invariants.items():
            if first.block in recurrences.every_iteration:
                self._values[invariant] = copies[first]
            else:
                self._values[invariant] = copy = build.insert(invariant.clone(self.value))
                allow_poison(copy)
        expander = Expander(build, cache(self._frozen))
        self._starts = {stream: expander.pointer(stream.address.start) for stream in plan.body.streams}
        self.limit = self._limit(expander, plan.bounds)
        self.buffers: list[Alloca] = []
        self._dummies = {stream: self._dummy(stream) for stream in plan.unknown}
        self.unknown: dict[Stream, Value] = {}  # Whether a guarded stream's page is unknown in this round.

    def _dummy(self, stream: Stream) -> Value:
        """Allocate a buffer that vector code can read in place of `stream`, and return its first address.

        It holds all interleaved vectors, in the stream's direction.
        """
        step = stream.address.step
        extent = self.plan.lanes * self.plan.interleaving * abs(step)
        self.buffers.append(self.build.alloca(ArrayType(extent + stream.size, I8), "early.dummy"))
        return self.build.gep(I8, self.buffers[-1], extent if step < 0 else 0)

    def value(self, value: Value) -> Value:
        """The loop-invariant or counter `value` as it is in the origin iteration."""
        return self._values.get(value, value)

    def _frozen(self, leaf: Atom) -> Value:
        """The value of `leaf`, frozen.

        A value that only some iterations use may be poison in the others, and must not decide a branch.
        """
        assert isinstance(leaf, Unknown | Address)
        return self.build.freeze(self.value(leaf.value))

    def _limit(self, expander: Expander, bounds: Sequence[LinearValue]) -> Value:
        """The first iteration in which one of the bounds fails."""
        counts = [self._count(expander, bound) for bound in bounds] or [constant(I64, FAR)]
        return reduce(lambda a, b: self.build.intrinsic("umin", I64, a, b), counts)

    def _count(self, expander: Expander, bound: LinearValue) -> Value:
        build, (low, high) = self.build, bound.start.interval
        needed = high.bit_length() if low >= 0 else max(high, ~low).bit_length() + 1
        type = IntType(64 * max(1, -(-needed // 64)))
        start = expander.integer(bound.start, type)
        count: Value = constant(I64, FAR)
        if bound.step < 0:
            capped = build.intrinsic("umin", type, start, constant(type, FAR)) if high > FAR else start
            count = build.binary(
                "add", build.binary("udiv", build.resize(capped, I64), min(-bound.step, FAR)), 1
            )
        return count if low >= 0 else build.select(build.compare("slt", start, 0), constant(I64, 0), count)

    def address(self, stream: Stream, iteration: Value) -> Value:
        return self.build.gep(
            I8, self._starts[stream], self.build.binary("mul", iteration, stream.address.step)
        )

    def readable_address(self, stream: Stream, iteration: Value) -> Value:
        """The address of `stream` in `iteration`, or of its dummy buffer while its page is unknown."""
        if stream not in self.unknown:
            return self.address(stream, iteration)
        build, is_unknown = self.build, self.unknown[stream]
        step = build.select(is_unknown, constant(I64, 0), constant(I64, stream.address.step))
        start = build.select(is_unknown, self._dummies[stream], self._starts[stream])
        return build.gep(I8, start, build.binary("mul", iteration, step))

    def counter(self, phi: Phi, iteration: Value) -> Value:
        build, step = self.build, self.plan.body.recurrences.counters[phi]
        if isinstance(phi.type, PointerType):
            return build.gep(I8, self.value(phi), build.binary("mul", iteration, step))
        return build.binary(
            "add", self.value(phi), build.binary("mul", build.resize(iteration, phi.type), step)
        )

    def evaluate(self, expression: Value, iteration: Value) -> Value:
        """Emit an `expression` of the body as scalar code for one `iteration`. All its loads must be safe."""
        body, scalars = self.plan.body, Widener(self.build, 1, self.value)
        inputs = body.build.inputs([expression])
        for phi in body.recurrences.counters:
            if phi in inputs:
                scalars.define_uniform(phi, self.counter(phi, iteration))
        streams: dict[Value, Stream] = {stream.old: stream for stream in body.streams}
        for step in body.build.needed_for([expression]):
            if stream := streams.get(step):
                scalars.load(stream.old, self.address(stream, iteration), 0)
            else:
                scalars.widen(step)
        return scalars.lane(expression, 0)

"""Vector code for consecutive iterations: first their stops, then, if none holds, their work."""

from collections.abc import Iterable
from functools import reduce

from polyscop.ir import I8, I64, TRUE, Instruction, IntType, Load, Poison, Store, Value, constant
from polyscop.passes.exits.body import Stream
from polyscop.passes.exits.carried import Latest
from polyscop.passes.exits.copies import NOT_UNROLLED, add_hints
from polyscop.passes.exits.masks import is_logic, union
from polyscop.passes.exits.origin import OriginIteration
from polyscop.passes.widening import Widener

_SLOW_MASKED_STORES = ("znver1", "znver2", "znver3")


class Window:
    """One vector of iterations: vector number `part` of those that follow each other from `start` on.

    If `done` is given, that many of its iterations have run already.
    """

    def __init__(
        self, origin: OriginIteration, start: Value, part: int = 0, done: Value | None = None
    ) -> None:
        self.origin, self.plan, self.build = origin, origin.plan, origin.build
        self._start, self._skipped = start, part * origin.plan.iterations
        self.first = first = self.build.binary("add", start, self._skipped)
        plan = self.plan
        self._wide = wide = Widener(self.build, plan.lanes, origin.value)
        self._streams: dict[Value, Stream] = {stream.old: stream for stream in plan.body.streams}
        self._computed: set[Instruction] = set()
        self._lane_type = IntType(max(8, plan.target.vector_bits // plan.lanes))
        self._sign = -1 if plan.is_mirrored else 1
        in_lane_0 = self.build.binary("add", first, (plan.iterations - 1) * plan.is_mirrored)
        for phi, step in plan.body.recurrences.counters.items():
            wide.define_linear(phi, origin.counter(phi, in_lane_0), self._sign * step)
        for stream, flag in plan.unknown.items():
            wide.define_uniform(flag, origin.unknown[stream])
        self._fresh = None if done is None else self._lanes_from(done)

    def stops(self) -> Value:
        """The mask of the iterations that scalar code must run. Lanes after the first mean nothing."""
        plan, stops = self.plan, self.plan.body.stops
        has_mask_registers = plan.target.vector_bits == 512
        if has_mask_registers or (len(stops) == 1 and not is_logic(stops[0])):
            frozen = map(self.build.freeze, self.vectors(stops))
            return self.only_fresh(reduce(lambda a, b: self.build.binary("or", a, b), frozen))
        mask = union(
            self.build,
            stops,
            self._wide.vector_type(self._lane_type),
            vector=lambda value: self.vectors([value])[0],
            is_leaf=lambda value: (
                not is_logic(value) or getattr(value, "parent", None) is not plan.body.build.block
            ),
        )
        return self.only_fresh(mask)

    def any_lane(self, mask: Value) -> Value:
        return self._wide.any_lane(mask)

    def first_in(self, mask: Value) -> Value:
        """The earliest iteration in a mask that is not empty."""
        lane = self._count_zeros("ctlz" if self.plan.is_mirrored else "cttz", self._bits(mask))
        return self.build.binary(
            "add", self.first, self.build.binary("udiv", lane, self.plan.lanes_per_iteration)
        )

    def vectors(self, values: Iterable[Value]) -> list[Value]:
        values = list(values)
        for step in self.plan.body.build.needed_for(values):
            if step not in self._computed:
                self._computed.add(step)
                if step in self._streams:
                    self._load(self._streams[step])
                else:
                    self._wide.widen(step)
        return [self._wide.vector(value) for value in values]

    def only_fresh(self, vector: Value, otherwise: Value | None = None) -> Value:
        """`vector` with the scalar `otherwise`, by default zero, in the lanes that have run already."""
        if self._fresh is None:
            return vector
        filler = self._wide.splat(otherwise) if otherwise else constant(vector.type, 0)
        return self.build.select(self._fresh, vector, filler)

    def latest(self, latest: Latest, previous: Value) -> Value:
        """The value of a conditionally assigned variable after these iterations.

        It is `previous` if none assigns it. None of their stores may have been emitted yet.

        None of their stores may have been emitted yet.
        """
        build, plan = self.build, self.plan
        bits = self._bits(build.freeze(self.only_fresh(*self.vectors([latest.when]))))
        later = self._count_zeros("cttz" if plan.is_mirrored else "ctlz", bits)
        number = build.binary("xor", later, plan.lanes - 1)
        if self._streams.keys().isdisjoint(plan.body.build.inputs([latest.value])):
            value = self.origin.evaluate(latest.value, build.binary("add", self.first, number))
        else:
            value = build.extract_element(
                self.vectors([latest.value])[0], later if plan.is_mirrored else number
            )
        return build.select(build.compare("ne", bits, 0), value, previous)

    def store(self, stream: Stream) -> None:
        assert stream.new is not None
        build, (address, stride) = self.build, self._place(stream)
        value, when = self.vectors([stream.new, stream.written_when])
        is_contiguous, mask = abs(stride) == stream.size, None
        if stream.written_when is not TRUE or (self._fresh and stride and not is_contiguous):
            mask = self.only_fresh(when)
        elif self._fresh and stride:  # The earlier lanes were stored to a moment ago, so they can be again.
            current = Load(stream.old.type, Poison.get(address.type), 1)
            self._wide.load(current, address, stride)
            value = build.select(self._fresh, value, self._wide.vector(current))
        if mask is not None and not (is_contiguous and self._has_masked_store(stream)):
            self._store_one_by_one(value, mask, address, stride)
            return
        stored = Value(stream.old.type)
        self._wide.define_vector(stored, value)
        self._wide.store(Store(stored, Poison.get(address.type), 1), address, stride, mask)

    def _has_masked_store(self, stream: Stream) -> bool:
        target = self.plan.target
        has_avx = target.vector_bits == 256 and target.cpu not in _SLOW_MASKED_STORES
        return target.vector_bits == 512 or (has_avx and stream.size >= 4)

    def _store_one_by_one(self, vector: Value, mask: Value, address: Value, stride: int) -> None:
        """Emit a masked store as a loop over the set bits of `mask`.

        It costs only as much as the stores that really happen.
        """
        build = self.build
        bits, before = self._bits(mask), build.block
        loop, after = (build.function.add_block(name) for name in ("early.store", "early.stored"))
        build.branch(build.compare("ne", bits, 0), loop, after)
        build.move_to_end(loop)
        left = build.phi(bits.type, [(before, bits)])
        lane = self._count_zeros("cttz", left)
        element = build.extract_element(vector, lane)
        build.store(element, build.gep(I8, address, build.binary("mul", lane, stride)), align=1)
        rest = build.binary("and", left, build.binary("sub", left, 1))
        left.add_incoming(loop, rest)
        add_hints(build.branch(build.compare("ne", rest, 0), loop, after), NOT_UNROLLED)
        build.move_to_end(after)

    def _place(self, stream: Stream, may_be_dummy: bool = False) -> tuple[Value, int]:
        """The address of lane 0, and the stride from lane to lane."""
        stride = stream.address.step // self.plan.lanes_per_iteration
        locate = self.origin.readable_address if may_be_dummy else self.origin.address
        address = locate(stream, self._start)
        offset = self._skipped * stream.address.step + self.plan.is_mirrored * stride * (self.plan.lanes - 1)
        return self.build.gep(I8, address, offset), self._sign * stride

    def _load(self, stream: Stream) -> None:
        address, stride = self._place(stream, may_be_dummy=True)
        # What lies between strided elements may be another thread's, which only a volatile read ignores.
        is_exact = stream not in self.plan.ahead and abs(stride) <= stream.size
        self._wide.load_span(stream.old, address, stride, volatile=not is_exact)

    def _lanes_from(self, iteration: Value) -> Value:
        plan, build = self.plan, self.build
        type = self._lane_type
        numbers = self._wide.linear(constant(type, (plan.lanes - 1) * plan.is_mirrored), self._sign)
        lane = build.resize(build.binary("mul", iteration, plan.lanes_per_iteration), type)
        return build.compare("sge", numbers, self._wide.splat(lane))

    def _bits(self, mask: Value) -> Value:
        return self.build.cast("bitcast", mask, IntType(self.plan.lanes))

    def _count_zeros(self, intrinsic: str, bits: Value) -> Value:
        return self.build.resize(self.build.intrinsic(intrinsic, bits.type, bits, TRUE), I64, signed=False)

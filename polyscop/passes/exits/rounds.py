"""The control flow around the vector code. `next` is the number of the next iteration to run.

    short:   if a counted exit comes before any vector could, run a plain copy of the loop
    first:   run the lead-in of scalar iterations; the last of them is the origin
    setup:   work out `limit`; if not even one vector fits below it, go to resume
    round:   `end` is `limit` or the end of the nearest page, whichever comes first
    align:   get to an aligned address, by repeating the last iteration or by a vector that leaves it out
    wide:    while several vectors fit before `end` and none of their lanes stops: do their work
    single:  likewise one vector at a time; the last reaches back so that it finishes exactly at `end`
             if a lane stops, go to resume
    step:    run one scalar iteration, which enters the next page; go to round
    resume:  the original loop

A stop that is no exit, because a guarded stream needs a page that is not known yet, must not end the
vector code for good. So loops with guarded streams go from a stop to `step` instead of `resume`.
"""

from functools import reduce

from polyscop.analysis.scev import Atom, Unknown
from polyscop.analysis.scev.expander import Expander
from polyscop.ir import I32, I64, Alloca, Block, Builder, Instruction, IntType, Value, constant
from polyscop.ir.edit import erase_if_dead
from polyscop.passes.exits.carried import CarriedReduction, combine
from polyscop.passes.exits.copies import NOT_UNROLLED, LoopCopies, add_hints
from polyscop.passes.exits.origin import OriginIteration
from polyscop.passes.exits.pages import iterations_in_page
from polyscop.passes.exits.plan import Plan
from polyscop.passes.exits.splitting import split_at
from polyscop.passes.exits.window import Window

LAP = 4  # The iterations of the lead-in that LLVM unrolls, which makes up for counting them.


def vectorize(plan: Plan, split: bool) -> None:
    function = plan.body.loop.header.function
    old_blocks, rounds = len(function.blocks), _Rounds(plan)
    rounds.emit()
    erase_if_dead(instruction for block in function.blocks[old_blocks:] for instruction in block)
    if split:
        split_at(rounds.setup, [buffer for buffer in rounds.origin.buffers if buffer.parent])


class _Rounds:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.loop = plan, LoopCopies(plan.body.loop)
        self.build = build = self.loop.build
        self.until = self.loop.slot(I64, "early.until")
        self.touched = {stream: self.loop.slot(I64, "early.touched") for stream in plan.unknown}
        self.setup, self.round, self.step = self._blocks("setup", "round", "step")
        copies = self._lead_in()
        build.move_to_end(self.setup)
        self.origin = OriginIteration(plan, copies, build)

    def emit(self) -> None:
        build, plan = self.build, self.plan
        for slot in self.touched.values():
            build.store(constant(I64, 0), slot)
        self._set_counters(constant(I64, 1))  # As they are, but from values that are needed anyway.
        build.branch(build.compare("sgt", self.origin.limit, plan.iterations), self.round, self.loop.resume)
        lowest, end = self._start_round()
        if plan.interleaving > 1:
            self._align(lowest, end)
            self._wide_loop(end)
        self._single_loop(end)
        self._step_loop()
        self.loop.finish()

    def _blocks(self, *names: str) -> list[Block]:
        return [self.build.function.add_block(f"early.{name}") for name in names]

    def _continue_if(self, condition: Value, name: str, otherwise: Block) -> None:
        [block] = self._blocks(name)
        self.build.branch(condition, block, otherwise)
        self.build.move_to_end(block)

    def _extremum(self, kind: str, left: Value, right: Value) -> Value:
        return self.build.intrinsic(kind, I64, left, right)

    def _lead_in(self) -> dict[Value, Value]:
        """Emit the scalar iterations that precede vector code, `LAP` at a time.

        Return the values of the last one.
        """
        build, loop = self.build, self.loop
        lap, lapped = self._blocks("first", "lapped")
        laps = loop.slot(I32, "early.laps")
        build.move_to_end(loop.entry)
        self._divert_short_runs()
        build.store(constant(I32, self.plan.lead_in // LAP), laps)
        build.jump(lap)
        build.move_to_end(lap)
        build.store(constant(I64, 1 - LAP), loop.next)
        copies = loop.run_until(lap, lambda: constant(I64, 1), lapped)
        build.move_to_end(lapped)
        left = build.binary("sub", loop.get(laps), 1)
        build.store(left, laps)
        add_hints(build.branch(build.compare("ne", left, 0), lap, self.setup), NOT_UNROLLED)
        return copies

    def _divert_short_runs(self) -> None:
        """The lead-in costs a loop of two or three iterations as much again. LLVM can hoist this test."""
        build, loop, inside = self.build, self.loop, self.plan.body.loop

        def is_given(leaf: Atom) -> bool:
            return isinstance(leaf, Unknown) and leaf.value not in inside

        length = next((count for count in self.plan.lengths if all(map(is_given, count.leaves))), None)
        if length is None or length.interval[0] >= self.plan.least_length:
            return
        count = build.freeze(Expander(build).integer(length, I64))
        short, long = self._blocks("short", "long")
        build.branch(build.compare("ult", count, self.plan.least_length), short, long)
        build.move_to_end(short)
        build.store(constant(I64, 0), loop.next)
        loop.run_until(short, lambda: constant(I64, (1 << 63) - 1), loop.resume)
        build.move_to_end(long)

    def _start_round(self) -> tuple[Value, Value]:
        """Emit the start of a round.

        Return the lowest iteration that may be read, and `end`. The emitted code goes on only if a vector
        fits between them.
        """
        build, plan, origin = self.build, self.plan, self.origin
        build.move_to_end(self.round)
        following = self.loop.get(self.loop.next)
        self._continue_if(build.compare("slt", following, origin.limit), "pages", self.loop.resume)
        last = build.binary("sub", following, 1)
        one = constant(I64, 1)
        lowest: Value = one
        end = origin.limit
        for cursor in plan.cursors:
            page_start: Value = one
            if cursor.stream.address.step:
                behind, ahead = iterations_in_page(build, cursor, origin.address(cursor.stream, last))
                end = self._extremum("smin", end, build.binary("add", last, ahead))
                page_start = self._extremum("smax", build.binary("sub", last, behind), one)
            if cursor.is_guarded:
                lowest = self._extremum("smax", lowest, page_start)
                is_unknown = build.compare("slt", self.loop.get(self.touched[cursor.stream]), page_start)
                origin.unknown[cursor.stream] = is_unknown
        build.store(end, self.until)
        has_room = build.compare("sge", build.binary("sub", end, lowest), plan.iterations)
        self._continue_if(
            build.binary("and", has_room, build.compare("sgt", end, following)), "vector", self.step
        )
        return lowest, end

    def _align(self, lowest: Value, end: Value) -> None:
        """Emit the step back to the last scalar iteration, where the vectors start.

        It is the first iteration in its page, so its address is aligned.
        """
        build, loop = self.build, self.loop
        start = loop.get(loop.next)
        first = self._extremum("smax", build.binary("sub", start, 1), lowest)
        if self._may_repeat:
            build.store(first, loop.next)
        elif not self.plan.only_tests:
            [aligned] = self._blocks("aligned")
            following = build.binary("add", first, self.plan.iterations)
            self._continue_if(build.compare("sle", following, end), "align", aligned)
            self._one_vector(first, start, aligned)
            build.jump(aligned)
            build.move_to_end(aligned)

    def _one_vector(self, first: Value, start: Value, stopped: Block) -> tuple[Window, Value]:
        """Emit one vector that begins at iteration `first`, without its iterations before `start`.

        It goes to `stopped` if a lane stops. Return its window and the mask of its stops.
        """
        build = self.build
        window = Window(
            self.origin, first, done=None if self._may_repeat else build.binary("sub", start, first)
        )
        stops = window.stops()
        self._continue_if(build.binary("xor", window.any_lane(stops), -1), "work", stopped)
        for reduction, terms in self._work([window]).items():
            self._accumulate(reduction, terms)
        build.store(build.binary("add", first, self.plan.iterations), self.loop.next)
        return window, stops

    @property
    def _may_repeat(self) -> bool:
        return self.plan.only_tests and not self.plan.unknown

    def _wide_loop(self, end: Value) -> None:
        build, plan, loop = self.build, self.plan, self.loop
        head, done = self._blocks("wide", "wide.done")
        start = loop.get(loop.next)
        totals: dict[CarriedReduction, Alloca] = {}
        for reduction in plan.reductions:
            identity = build.splat(reduction.identity, plan.lanes)
            totals[reduction] = loop.slot(identity.type, "early.total")
            build.store(identity, totals[reduction])
        last_start = build.binary("sub", end, plan.interleaving * plan.iterations)
        build.branch(build.compare("sle", start, last_start), head, done)
        build.move_to_end(head)
        first = loop.get(loop.next)
        following = build.binary("add", first, plan.interleaving * plan.iterations)
        windows = [Window(self.origin, first, part) for part in range(plan.interleaving)]
        stops = reduce(lambda a, b: build.binary("or", a, b), [window.stops() for window in windows])
        self._continue_if(build.binary("xor", windows[0].any_lane(stops), -1), "wide.work", done)
        for reduction, terms in self._work(windows).items():
            build.store(
                combine(build, reduction.operation, loop.get(totals[reduction]), terms), totals[reduction]
            )
        build.store(following, loop.next)
        add_hints(build.branch(build.compare("sle", following, last_start), head, done), NOT_UNROLLED)
        build.move_to_end(done)
        for reduction, total in totals.items():
            self._accumulate(reduction, loop.get(total), build.compare("ne", loop.get(loop.next), start))

    def _single_loop(self, end: Value) -> None:
        build, plan, loop = self.build, self.plan, self.loop
        head, stopped, finished = self._blocks("single", "stopped", "finished")
        build.branch(build.compare("slt", loop.get(loop.next), end), head, finished)
        build.move_to_end(head)
        start = loop.get(loop.next)
        following = self._extremum("smin", build.binary("add", start, plan.iterations), end)
        window, stops = self._one_vector(build.binary("sub", following, plan.iterations), start, stopped)
        add_hints(build.branch(build.compare("slt", following, end), head, finished), NOT_UNROLLED)
        build.move_to_end(finished)
        self._hand_over(end, end, self.step)
        build.move_to_end(stopped)
        stop = window.first_in(stops)
        self._hand_over(stop if plan.only_tests else start, stop, self.step if plan.unknown else loop.resume)

    def _work(self, windows: list[Window]) -> dict[CarriedReduction, Value]:
        """Emit all loads, then the stores, and return the terms of each reduction."""
        build, plan, terms = self.build, self.plan, {}
        for reduction in plan.reductions:
            parts = [w.only_fresh(w.vectors([reduction.term])[0], reduction.identity) for w in windows]
            terms[reduction] = parts[0]
            for part in parts[1:]:
                terms[reduction] = combine(build, reduction.operation, terms[reduction], part)
        for window in windows:
            window.vectors(value for s in plan.body.writes for value in (s.new, s.written_when) if value)
            for latest in plan.latest:
                slot = self.loop.state[latest.phi]
                build.store(window.latest(latest, self.loop.get(slot)), slot)
        for stream in plan.body.writes:
            for window in windows:
                window.store(stream)
        return terms

    def _accumulate(self, reduction: CarriedReduction, terms: Value, has_terms: Value | None = None) -> None:
        """Combine a vector of terms with the scalar variable."""
        build, slot, type = self.build, self.loop.state[reduction.phi], reduction.phi.type
        assert isinstance(type, IntType) and isinstance(terms.type.scalar, IntType)
        if reduction.operation == "add":  # Each lane's sum fits its type, but that of all lanes does not.
            roomy = I32 if terms.type.scalar.bits < 32 <= type.bits else type
            terms = build.resize(terms, terms.type.with_scalar(roomy), reduction.signed)
        total = build.intrinsic(f"vector.reduce.{reduction.operation}", terms.type.scalar, terms)
        before = self.loop.get(slot)
        scaled = build.binary("shl", build.resize(total, type, reduction.signed), reduction.shift)
        after = combine(build, reduction.wide_operation, before, scaled)
        build.store(build.select(has_terms, after, before) if has_terms else after, slot)

    def _hand_over(self, iteration: Value, last: Value, target: Block) -> None:
        """Let scalar code go on from `iteration`. If that is `step`, it runs up to and including `last`."""
        build, loop = self.build, self.loop
        self._set_counters(iteration)
        for phi, expression in self.plan.lagging.items():
            build.store(self.origin.evaluate(expression, iteration), loop.state[phi])
        build.store(build.binary("add", last, 1), self.until)
        build.jump(target)

    def _set_counters(self, iteration: Value) -> None:
        for phi in self.plan.body.recurrences.counters:
            self.build.store(self.origin.counter(phi, iteration), self.loop.state[phi])
        self.build.store(iteration, self.loop.next)

    def _step_loop(self) -> None:
        loop = self.loop
        copies = loop.run_until(self.step, lambda: loop.get(self.until), self.round, [NOT_UNROLLED])
        for stream, slot in self.touched.items():
            for access in stream.accesses:
                copy = copies[access]
                assert isinstance(copy, Instruction)
                note = Builder.before(copy)
                note.store(note.load(I64, loop.next), slot)

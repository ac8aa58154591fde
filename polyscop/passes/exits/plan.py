"""Decide whether and how to vectorize one loop. Nothing here changes the function."""

from dataclasses import dataclass
from functools import partial

from polyscop.analysis.loops import Loop
from polyscop.analysis.scev import Polynomial, ScalarEvolution
from polyscop.ir import I1, Branch, Compare, IntType, Phi, PointerType, Value
from polyscop.native import Target
from polyscop.passes.exits import cost
from polyscop.passes.exits.body import Body, Stream
from polyscop.passes.exits.carried import CarriedReduction, Latest, classify, resolve_lagging, variable_name
from polyscop.passes.exits.dependences import overlap_bounds
from polyscop.passes.exits.expressions import ExpressionPool
from polyscop.passes.exits.pages import NEIGHBOURHOOD, PAGE_BYTES, PageCursor, cursors
from polyscop.passes.exits.recurrences import LinearValue, Recurrences
from polyscop.passes.exits.rerolling import reroll
from polyscop.passes.exits.shape import Unsuitable


@dataclass(eq=False, slots=True)
class Plan:
    body: Body
    target: Target
    lagging: dict[Phi, Value]
    reductions: list[CarriedReduction]
    latest: list[Latest]
    reads: list[Stream]
    ahead: list[Stream]  # The reads that may go where the scalar loop would not.
    cursors: list[PageCursor]
    unknown: dict[Stream, Value]  # For each guarded stream, stands for "its page may not be mapped".
    lanes: int
    lanes_per_iteration: int
    interleaving: int
    bounds: list[LinearValue]
    checks_overlap: bool
    lengths: list[Polynomial]  # The iterations that come before each counted exit.

    @property
    def iterations(self) -> int:
        """The number of iterations in one vector."""
        return self.lanes // self.lanes_per_iteration

    @property
    def only_tests(self) -> bool:
        """Whether the loop stores and carries nothing, so that iterations can be skipped or repeated."""
        return not (self.body.writes or self.reductions or self.latest)

    @property
    def lead_in(self) -> int:
        return cost.lead_in(self.iterations, self.only_tests)

    @property
    def least_length(self) -> int:
        """The iterations that a run needs to get to its first vector."""
        return self.lead_in + self.iterations

    @property
    def is_mirrored(self) -> bool:
        """Whether the first iteration is in the last lane, which spares downward loops their shuffles."""
        downward = all(stream.address.step <= 0 for stream in self.reads)
        return downward and all(stream.address.step < 0 for stream in self.body.writes)

    def describe(self) -> str:
        checks = ", with run-time overlap checks" if self.checks_overlap else ""
        return (
            f"vectorized with its early exits: {self.lanes} lanes, interleaved by {self.interleaving}{checks}"
        )


def is_plainly_counted(loop: Loop) -> bool:
    """Whether every iteration gets to the only exit, which compares counters. This is quick to tell."""
    evolution = ScalarEvolution(loop.header.function, within=loop)
    match loop.exit_edges:
        case [(block, _)] if isinstance(block.terminator, Branch) and block.terminator.condition:
            always = all(evolution.dominators.dominates(block, latch) for latch in loop.latches)
            return always and _is_counted(block.terminator.condition, loop, evolution)
    return False


def _is_counted(test: Value, loop: Loop, evolution: ScalarEvolution) -> bool:
    """Whether `test` compares values that move by loop-invariant steps, constant or not."""
    if not isinstance(test, Compare) or not isinstance(test.left.type, IntType | PointerType):
        return False
    return all(evolution.recurrence(evolution.modular(side), loop) for side in test.operands)


def leaves_early(recurrences: Recurrences) -> bool:
    """Whether the loop has an exit that depends on more than its counters."""
    loop, evolution = recurrences.loop, recurrences.evolution
    is_counted = partial(_is_counted, loop=loop, evolution=evolution)
    for block in (block for block, _ in loop.exit_edges if block in recurrences.successors):
        if not isinstance(block.terminator, Branch):
            return True
        tests = [test for test, _ in recurrences.exit_tests(block)[0]]
        if tests and not (block in recurrences.every_iteration and all(map(is_counted, tests))):
            return True
    return False


def make_plan(recurrences: Recurrences, build: ExpressionPool, target: Target) -> Plan:
    body = Body(recurrences, build)
    lagging = resolve_lagging(body)
    running = [phi for phi in body.updates if phi not in recurrences.counters and phi not in lagging]
    _check_inputs(body, body.stops, running, "an exit")
    # One round stays within a page of some stream, which limits how many terms a lane adds up.
    most_terms = PAGE_BYTES * 8 // target.vector_bits
    carried = [item for phi in running for item in classify(body, phi, most_terms)]
    results = _results(body, carried) + list(lagging.values())
    reads = _reads(body, [*body.stops, *results])
    unknown = {c.stream: Value(I1) for c in cursors(_ahead(body, reads), body.streams) if c.is_guarded}
    body.stops += [build.both(stream.read_when, flag) for stream, flag in unknown.items()]
    ahead = _ahead(body, reads)
    _check_inputs(body, [*body.stops, *results], running, "a store or another variable")
    factor = 1 if results else reroll(body)
    lanes, interleaving = _choose_shape(body, results, factor, target)
    checks = overlap_bounds(body, reads, lanes * interleaving)
    plan = Plan(
        body,
        target,
        lagging,
        reductions=[item for item in carried if isinstance(item, CarriedReduction)],
        latest=[item for item in carried if isinstance(item, Latest)],
        reads=reads,
        ahead=ahead,
        cursors=cursors(ahead, body.streams),
        unknown=unknown,
        lanes=lanes,
        lanes_per_iteration=factor,
        interleaving=interleaving,
        bounds=_useful(body.bounds + checks, lanes // factor),
        checks_overlap=bool(checks),
        lengths=_lengths(recurrences),
    )
    if any(count.interval[1] < plan.least_length for count in plan.lengths):
        raise Unsuitable(
            f"it ends within {plan.least_length} iterations, which is too soon for vector code to pay"
        )
    return plan


def _lengths(recurrences: Recurrences) -> list[Polynomial]:
    loop, evolution = recurrences.loop, recurrences.evolution
    counts = (evolution.exit_count(loop, block) for block, _ in loop.exit_edges)
    return [found.count for found in counts if found and found.exact]


def _results(body: Body, carried: list[CarriedReduction | Latest]) -> list[Value]:
    """The values that an iteration stores or carries on, with their conditions."""
    results = [value for write in body.writes for value in (write.new, write.written_when) if value]
    for item in carried:
        results += [item.term] if isinstance(item, CarriedReduction) else [item.when, item.value]
    return results


def _reads(body: Body, roots: list[Value]) -> list[Stream]:
    """The streams that `roots` need, and those that decide whether one of them is read."""
    reads: list[Stream] = []
    while True:
        inputs = body.build.inputs(roots + [s.read_when for s in reads if not s.is_always_touched])
        found = [stream for stream in body.streams if stream.old in inputs]
        if found == reads:
            return reads
        reads = found


def _check_inputs(body: Body, roots: list[Value], running: list[Phi], user: str) -> None:
    inputs = body.build.inputs(roots)
    for value, obstacle in body.obstacles.items():
        if value in inputs:
            raise obstacle
    for phi in running:
        if phi in inputs:
            raise Unsuitable(f"{user} depends on {variable_name(phi)}, which earlier iterations compute")


def _ahead(body: Body, reads: list[Stream]) -> list[Stream]:
    """The streams among `reads` that vector code may read where scalar code would not.

    They are read before the stops are known, or only in some iterations. Raises `Unsuitable` if none moves,
    or one moves too far.
    """
    tested = body.build.inputs(body.stops)
    ahead = [stream for stream in reads if stream.old in tested or not stream.is_always_touched]
    if not any(stream.address.step for stream in ahead):
        raise Unsuitable("no exit depends on a stream of data in memory")
    for stream in ahead:
        if abs(stream.address.step) > NEIGHBOURHOOD:
            raise Unsuitable.at(stream.accesses[0], f"moves by {abs(stream.address.step)} bytes at a time")
    return ahead


def _choose_shape(body: Body, results: list[Value], factor: int, target: Target) -> tuple[int, int]:
    """The number of lanes, and how many vectors to interleave.

    The lanes of the narrowest stream fill one register. Raises `Unsuitable` if vector code would not pay.
    """
    needed = body.build.needed_for([*body.stops, *results])
    work = [step for step in needed if step in body.build.varying]
    streams = [stream for stream in body.streams if stream.old in work] + body.writes
    narrowest = min(stream.size for stream in streams if stream.address.step)
    lanes = max(target.vector_bits // (8 * narrowest), factor)
    vector = cost.vector_cost(work, streams, lanes, factor, target)
    if not cost.is_profitable(cost.scalar_cost(work, streams), vector, lanes):
        raise Unsuitable("vector code would not be faster")
    return lanes, cost.interleaving(vector, target)


def _useful(bounds: list[LinearValue], iterations: int) -> list[LinearValue]:
    """The `bounds` that can fail. Raises `Unsuitable` if one is sure to fail within `iterations`."""
    if any(bound.start.interval[1] + min(bound.step, 0) * iterations < 0 for bound in bounds):
        raise Unsuitable("it cannot run as many iterations in a row as a vector holds")
    return [bound for bound in dict.fromkeys(bounds) if bound.step < 0 or bound.start.interval[0] < 0]

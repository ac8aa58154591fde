"""The nodes of the loop IR as C."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from polyscop.analysis.scev import Atom, Polynomial, extremum
from polyscop.codegen.c.arithmetic import holding_type
from polyscop.codegen.c.memory import CMemory
from polyscop.codegen.c.naming import CounterNames
from polyscop.codegen.c.runs import RunWriter
from polyscop.codegen.c.syntax import SUM, VariableLine, block, conditional
from polyscop.codegen.c.vectors import NoVectorForm, VectorWriter, counter_below
from polyscop.loops.affine import ZERO, floor_divide, mentions, solve
from polyscop.loops.ir import ForLoop, Home, If, Node, Nodes, Point, Run, Storage, Team, descendants
from polyscop.loops.rewrites.sharing import share_iterations
from polyscop.loops.routine import Routine

Body = Callable[[], list[str]]


def for_loop(memory: CMemory, loop: ForLoop, stem: str, body: Body) -> list[str]:
    """The header of `loop`, around the lines that `body` writes with the counter in scope."""
    arithmetic, context = memory.arithmetic, memory.context
    type = holding_type(Polynomial.of(loop.variable), least="long" if loop.upper.constant is None else "int")
    is_open = (loop.upper + 1).terms.get((), 0) == 0 or loop.upper.constant is not None
    lower, end = arithmetic.integer(loop.lower), arithmetic.integer(loop.upper + is_open)
    type = "long" if type == "int" and loop.lower.constant is None else type
    with memory.scope():
        name = context.variables[loop.variable] = context.new_variable(stem, type)
        start = f"{type} {name} = {lower}"
        if "?" in end.code and not loop.team:  # With a branch in the test, gcc would drop the loop's pragma.
            last = context.new_variable(f"{name}_end", type)
            start, end = f"{start}, {last} = {end}", last
        step = loop.stride or Polynomial.of(loop.step)
        advance = "++" if step.constant == 1 else f" += {arithmetic.integer(step)}"
        test = f"{name} {'<' if is_open else '<='} {end.within(SUM)}"
        return block(f"for ({start}; {test}; {name}{advance})", body())


class CLoops:
    """Translates the nodes of one routine. It declares registers and private buffers where they are used."""

    def __init__(self, memory: CMemory, routine: Routine) -> None:
        self.memory, self.routine = memory, routine
        self.context, self.arithmetic = memory.context, memory.arithmetic
        self._names = CounterNames(routine)

    def lines(self, nodes: Nodes) -> list[str]:
        lines: list[str] = []
        with self.memory.scope():
            for position, node in enumerate(nodes):
                missing = (s for s in _storages(node, in_teams=False) if s not in self.memory.bases)
                here = [storage for storage in missing if not _can_wait(storage, nodes[position:])]
                lines += [*map(self.memory.declare, here), *self._node(node)]
        return lines

    def _node(self, node: Node) -> list[str]:
        if isinstance(node, Run):
            return self._run(node)
        if isinstance(node, If):
            return conditional(
                self.arithmetic.test(node.tests), self.lines(node.body), self.lines(node.otherwise)
            )
        if not isinstance(node, ForLoop):
            return block("", self.lines(node.body))
        if node.team:
            return self._on_threads(node, node.team)
        return [*_pragmas(node), *self._loop(node, lambda: self.lines(node.body))]

    def _loop(self, loop: ForLoop, body: Body) -> list[str]:
        return for_loop(self.memory, loop, self._names.stem(loop.variable, loop.body), body)

    def _on_threads(self, loop: ForLoop, team: Team) -> list[str]:
        """Where threads have parts of a buffer, the loop is over their numbers."""
        private = [s for s in _storages(loop, in_teams=True) if s.home in (Home.PRIVATE, Home.REGISTERS)]
        on_heap = [storage for storage in private if storage in self.routine.heap.offsets]
        worker, share = share_iterations(loop, team)
        pragma = f"#pragma omp parallel for num_threads({team.workers})"
        is_large = self.context.new_variable("is_worth_threads", "int")
        test = f"__attribute__((unused)) int {is_large} = {self.arithmetic.test(team.worthwhile)};"
        pragma += f" if ({is_large})"

        def body(nodes: Nodes) -> list[str]:
            for storage in set(private) - set(on_heap):
                self.memory.bases.pop(storage, None)
            parts = [self.memory.take_part(storage, self.context.variables[worker]) for storage in on_heap]
            return parts + self.lines(nodes)

        if on_heap:
            workers = ForLoop(worker, ZERO, Polynomial.of(team.workers - 1), 1, share)
            return [
                test,
                f"{pragma} schedule(static, 1)",
                *for_loop(self.memory, workers, "worker", lambda: body(share)),
            ]
        size = self.arithmetic.offset(floor_divide(loop.trips, team.chunks) + 1)
        chunks = f", {size}" if team.chunks > team.workers else ""
        chunks = ", 1" if loop.stride else chunks
        return [test, f"{pragma} schedule(static{chunks})", *self._loop(loop, lambda: body(loop.body))]

    def _run(self, run: Run) -> list[str]:
        """Under a mask, vectors pay only if their results stay in registers."""
        in_registers = any(reference.storage.home is Home.REGISTERS for reference in run.references)
        others = [point.variable for point in run.points[:-1]]
        if run.lanes > 1 and (not run.mask or (in_registers and not mentions(run.mask, others))):
            with suppress(NoVectorForm):
                return self._points(run, run.points, as_vectors=True)
        return self._points(run, run.points, as_vectors=False)

    def _points(self, run: Run, points: Sequence[Point], as_vectors: bool) -> list[str]:
        """Loops that the compiler unrolls, one for each of `points`, around the run's code."""
        if not points:
            with self.memory.scope():
                lines = RunWriter(self.memory, run).written()
            return block("", lines) if not run.points and _has_variables(lines) else lines
        point, stem = points[0], self._names.stem(points[0].variable, (run,))
        if point.lanes > 1 and as_vectors:
            return self._vectors(run, point, stem)
        counter = counter_below(f"{point.variable.name}.own", point.count)
        run = run.substitute({point.variable: Polynomial.of(counter)})
        lower, upper = solve(run.mask, counter) if point.lanes > 1 else ([], [])
        ends = extremum("max", [ZERO, *lower]), extremum("min", [Polynomial.of(point.count - 1), *upper])
        lines = for_loop(
            self.memory,
            ForLoop(counter, *ends, 1, ()),
            stem,
            lambda: self._points(run, points[1:], as_vectors),
        )
        return lines if lower or upper else [f"#pragma GCC unroll {point.count}", *lines]

    def _vectors(self, run: Run, point: Point, stem: str) -> list[str]:
        count = point.count // point.lanes
        number, lane = counter_below("vector.number", count), counter_below("vector.lane", point.lanes)
        values: dict[Atom, Polynomial] = {
            point.variable: Polynomial.of(number) * point.lanes * (count > 1) + lane
        }

        def body() -> list[str]:
            with self.memory.scope():
                return VectorWriter(self.memory, run.substitute(values), lane).written()

        if count == 1:
            return block("", lines) if _has_variables(lines := body()) and len(run.points) == 1 else lines
        loop = ForLoop(number, ZERO, Polynomial.of(count - 1), 1, ())
        return [f"#pragma GCC unroll {count}", *for_loop(self.memory, loop, "v", body)]


def _has_variables(lines: Sequence[str]) -> bool:
    return any(isinstance(line, VariableLine) for line in lines)


def _pragmas(loop: ForLoop) -> list[str]:
    is_innermost = not any(isinstance(node, ForLoop) for node in descendants(loop.body))
    unroll = loop.hints.unroll
    return [f"#pragma GCC unroll {unroll}"] if unroll and (is_innermost or unroll > 1) else []


def _storages(node: Node, in_teams: bool) -> dict[Storage, None]:
    """Those that a subtree names. Without `in_teams`, loops that threads share are left out."""
    if isinstance(node, Run):
        return dict.fromkeys(reference.storage for reference in node.references)
    if isinstance(node, ForLoop) and node.team and not in_teams:
        return {}
    children = node.body + node.otherwise if isinstance(node, If) else node.body
    return {storage: None for child in children for storage in _storages(child, in_teams)}


def _can_wait(storage: Storage, nodes: Nodes) -> bool:
    """Whether `storage` can be declared within the one of `nodes` that uses it, anew for each execution."""
    users = [node for node in nodes if storage in _storages(node, in_teams=False)]
    return len(users) == 1 and not isinstance(users[0], Run) and _starts_afresh(storage, nodes)


def _starts_afresh(storage: Storage, nodes: Nodes) -> bool:
    """Whether `nodes` surely write `storage` before they read it, or do not use it."""
    users = [node for node in nodes if storage in _storages(node, in_teams=False)]
    if not users or isinstance(first := users[0], Run):
        return all(
            r.writes
            for run in users[:1]
            if isinstance(run, Run)
            for r in run.references
            if r.storage is storage
        )
    bodies = [first.body, first.otherwise] if isinstance(first, If) else [first.body]
    always_writes = isinstance(first, If) and all(
        any(storage in _storages(n, False) for n in body) for body in bodies
    )
    return (len(users) == 1 or always_writes) and all(_starts_afresh(storage, body) for body in bodies)

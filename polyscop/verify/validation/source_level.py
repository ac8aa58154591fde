"""Turn one pass through a SCoP into the source level's terms, and check what only that level claims.

- Each read of a variable finds the very value that the IR uses there.
- Each dimension has the value that its loop's variable had.
- Each element of an array, as the source level names it, has one address.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

import islpy as isl

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.ir import Block, Instruction, IntType, Phi, Select, Undef, Value
from polyscop.scop import Scop
from polyscop.scop.facade import source_view
from polyscop.scop.model import Array, MemoryAccess, Origin, Statement
from polyscop.scop.source_names import loop_variable
from polyscop.verify.validation.points import apply, as_points, contains, fixed
from polyscop.verify.validation.replay import Execution
from polyscop.verify.validation.tracing import Observe, Touch, Trace, Visit

Counts = tuple[int, ...]


def watched_values(scop: Scop) -> list[Value]:
    """What a trace must observe for the source level."""
    assert scop.executable is not None
    return [*_loop_variables(scop), *(s for part in scop.executable.statements for s in _selects(part))]


def _selects(part: Statement) -> list[Select]:
    """Those of the folded `if` that a statement of the executable model is in."""
    selects = (each for each in part.blocks[0] if part.when and isinstance(each, Select))
    return [select for select in selects if part.when and select.condition is part.when[0]]


def _loop_variables(scop: Scop) -> dict[Value, Loop]:
    """The PHIs whose values the dimensions of the source level are said to be."""
    loops = (loop.loop for loop in scop.loops if not loop.is_counted)
    return {phi: loop for loop in loops if (phi := loop_variable(loop))}


def source_run(scop: Scop, trace: Trace, below: Execution, parameters: Mapping[str, int]) -> Execution:
    """One pass, given as its part of the trace and as the IR level's execution."""
    replay = _SourceReplay(scop, trace)
    run, model = replay.run, replay.model
    run.values = below.values
    for loop, seen in replay.observed.items():
        described, phi = model.describe(loop), loop_variable(loop)
        assert phi is not None and isinstance(phi.type, IntType)
        counts = as_points([point for point, _ in seen], described.variable.dim(isl.dim_type.in_))
        claimed = apply(fixed(isl.Map.from_pw_aff(described.variable), parameters), counts)[:, 0].tolist()
        for value, (_, real) in zip(claimed, seen, strict=True):
            if (value - (real := real + described.lead)) % (1 << phi.type.bits):
                run.faults[
                    f"{described.location}: {described.name} is {real} where the model has {value}"
                ] = None
    for statement in scop.statements:
        numbers = [number for number, (own, _) in enumerate(run.instances) if own is statement]
        variables = replay.view.variables(replay.view.parts[statement.name][-1], statement.name)
        counts = as_points([run.instances[number][1] for number in numbers], len(statement.loops))
        points = apply(fixed(isl.Map.from_pw_multi_aff(variables), parameters), counts).tolist()
        for number, point in zip(numbers, points, strict=True):
            run.instances[number] = statement, tuple(point)
    run.faults |= dict.fromkeys(_misplaced_elements(scop, run, parameters))
    return run


def _misplaced_elements(scop: Scop, run: Execution, parameters: Mapping[str, int]) -> Iterator[str]:
    addresses: dict[tuple[Array, Counts], int] = {}
    for statement in scop.statements:
        for access in (access for access in statement.accesses if access in run.touched and access.exact):
            size = scop.function.module.layout.size(access.array.element_type)
            relation = fixed(access.relation.intersect_domain(statement.domain), parameters)
            points = as_points(
                [run.instances[number][1] for number, _ in run.touched[access]], len(statement.loops)
            )
            if not contains(relation.domain(), points).all():
                yield f"{access.location}: {access.text} is touched outside {access.relation}"
            elif relation.is_single_valued():
                for element, (_, address) in zip(
                    apply(relation, points).tolist(), run.touched[access], strict=True
                ):
                    if abs(addresses.setdefault((access.array, tuple(element)), address) - address) >= size:
                        yield f"{access.location}: {access.array.name}{element} stands for two addresses"


class _SourceReplay:
    """Runs the executable model along the trace. The instances of `run` have counters for coordinates.

    A *token* stands for one computation of an SSA value. Cells hold tokens.
    """

    def __init__(self, scop: Scop, trace: Trace) -> None:
        assert scop.executable is not None
        self.run, self.model, self.view = Execution(), scop.executable, source_view(scop.executable)
        self.owners = {part: s for s in scop.statements for part in self.view.parts[s.name]}
        self.shown = {theirs: a for s in scop.statements for a in s.accesses for theirs in a.stands_for}
        self.explicit: dict[tuple[Value, bool], list[tuple[Statement, MemoryAccess]]] = defaultdict(list)
        self.sites: dict[tuple[Block, Block | None], list[Statement]] = defaultdict(list)
        for part in self.model.statements:
            self.sites[part.blocks[0], part.edge].append(part)
            for access in (access for access in part.accesses if access.origin is Origin.EXPLICIT):
                self.explicit[access.value, access.is_write].append((part, access))
        self.counts: dict[Loop, int] = defaultdict(int)
        self.visits: dict[Block, int] = defaultdict(int)
        self.numbers: dict[tuple[Statement, Counts], int] = {}
        self.phis: dict[Value, Hashable] = {}
        self.cells: dict[Array, Hashable] = {}
        self.waiting: list[Statement] = []  # A subregion that is running, and what follows it at its site.
        self.observed: dict[Loop, list[tuple[Counts, int]]] = defaultdict(list)
        self.outcomes: dict[Value, list[bool]] = defaultdict(
            list
        )  # Of each select, for each visit of its block.
        for event, first, _ in trace:
            if isinstance(event, Observe) and isinstance(event.subject, Select):
                self.outcomes[event.subject].append(bool(first))
        self._follow(trace, _loop_variables(scop))

    def _follow(self, trace: Trace, variables: dict[Value, Loop]) -> None:
        previous = None
        for event, first, second in trace:
            if isinstance(event, Visit):
                self._enter(previous, event.block)
                previous = event.block
            elif isinstance(event, Touch):
                self._touch(event, range(first, first + second))
            elif (
                isinstance(event, Observe)
                and isinstance(event.subject, Phi)
                and (loop := variables.get(event.subject))
            ):
                nest = (outer for outer in loop.nest if outer.header in self.model.blocks)
                self.observed[loop].append((tuple(self.counts[outer] for outer in nest), first))
        if previous is not None and self.model.exit in previous.successors:
            self._enter(previous, self.model.exit)

    def _enter(self, previous: Block | None, block: Block) -> None:
        if self.waiting and block not in self.waiting[0].blocks[1:]:
            (subregion, *rest), self.waiting = self.waiting, []
            self._write(subregion, previous)
            self._run(rest)
        self._run(self.sites.get((previous, block), []) if previous else [])
        self.phis |= {phi: self._token(self._incoming(phi, previous)) for phi in block.phis}
        self.visits[block] += 1
        if loop := loop_forest(block.function).headed_by(block):
            self.counts[loop] = self.counts[loop] + 1 if previous in loop else 0
        if previous is None:
            self.cells = {
                cell: self.phis[cell.value]
                for cell in self.model.arrays
                if cell.value in self.phis and cell.variable
            }
        is_again = block is self.model.entry and previous is not None
        self._run([part for part in self.sites.get((block, None), []) if part.loops or not is_again])

    def _incoming(self, phi: Phi, previous: Block | None) -> Value:
        return next(
            v
            for block, v in phi.incoming
            if block is previous or (previous is None and block not in self.model.blocks)
        )

    def _token(self, value: Value) -> Hashable:
        if isinstance(value, Select) and value in self.outcomes:
            return self._token(value.if_true if self._outcome(value) else value.if_false)
        if value in self.phis:
            return self.phis[value]
        return (
            (value, self.visits[value.block])
            if isinstance(value, Instruction) and value.block in self.model.blocks
            else value
        )

    def _outcome(self, select: Select) -> bool:
        return self.outcomes[select][self.visits[select.block] - 1]

    def _run(self, parts: list[Statement]) -> None:
        parts = [part for part in parts if not part.when or self._outcome(_selects(part)[0]) == part.when[1]]
        for position, part in enumerate(parts):
            self._number(part)
            for access in (a for a in part.accesses if a.origin is not Origin.EXPLICIT and not a.is_write):
                wanted = self._token(access.value)
                if not isinstance(wanted, Undef) and self.cells.get(access.array) != wanted:
                    self.run.faults[
                        f"{part.location}: {access.array.source_name} does not hold its latest value"
                    ] = None
                self._record(part, access)
            if part.exit is not None:
                self.waiting = parts[position:]
                return
            self._write(part, None)

    def _write(self, part: Statement, last: Block | None) -> None:
        for access in (a for a in part.accesses if a.origin is not Origin.EXPLICIT and a.is_write):
            brought = (value for block, value in access.incoming if block is last)
            self.cells[access.array] = self._token(next(brought, access.value))
            self._record(part, access)

    def _record(self, part: Statement, access: MemoryAccess) -> None:
        if shown := self.shown.get(access):
            self.run.cells[shown.array].append((self._number(part), access.is_write))

    def _number(self, part: Statement) -> int:
        """That of the present instance of the statement that `part` is of; -1 if it is of none."""
        if part not in self.owners:
            return -1
        instance = self.owners[part], tuple(self.counts[loop] for loop in part.loops)
        if instance not in self.numbers:
            self.numbers[instance] = len(self.run.instances)
            self.run.instances.append(instance)
        return self.numbers[instance]

    def _touch(self, event: Touch, span: range) -> None:
        for part, access in self.explicit.get((event.instruction, event.is_write), ()):
            for address in span[:: self.model.function.module.layout.size(access.array.element_type)]:
                self.run.touched[self.shown[access]].append((self._number(part), address))
                self.run.cells[address].append((self._number(part), event.is_write))

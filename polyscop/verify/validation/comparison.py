"""Compare a model with the runs of its code."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import islpy as isl
import numpy as np

from polyscop.analysis.scev import Address, Atom, Iteration, Polynomial, Unknown
from polyscop.ir import Argument, Instruction, MemoryInstruction, Phi
from polyscop.ir.debuginfo import location
from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import bounds, integer, union
from polyscop.runtime.arguments import check_extent
from polyscop.scop import Scop
from polyscop.scop.dependences.edges import is_certain
from polyscop.scop.dependences.flow import KINDS
from polyscop.scop.detect.row_starts import TableEntry
from polyscop.scop.model import Array, MemoryAccess, Origin, Statement
from polyscop.support.diagnostics import PolyscopError
from polyscop.verify.validation.points import Points, apply, as_points, contains, fixed, point_outside
from polyscop.verify.validation.replay import Execution, runs
from polyscop.verify.validation.source_level import source_run, watched_values
from polyscop.verify.validation.tracing import trace

COMPARISON_OPERATIONS = 200_000_000


class ModelMismatch(PolyscopError):
    """The code did something other than what its model says."""


@dataclass(frozen=True, slots=True)
class Validation:
    """How much was compared and found to agree."""

    runs: int  # How often the SCoP ran under its assumptions.
    instances: int
    accesses: int
    dependences: int

    def __str__(self) -> str:
        counts = f"{self.instances} instances, {self.accesses} accesses and {self.dependences} dependences"
        return f"the model agrees with the execution on {counts}"


def validate(scop: Scop, *arguments: Any) -> Validation:
    """Call the SCoP's function on copies of `arguments`; raise `ModelMismatch` if the model is wrong.

    Runs in which an assumption fails prove nothing, and it is an error if there are no others.
    """
    if not isinstance(scop, Scop):
        raise PolyscopError(f"validate takes one Scop, a Program or a kernel, not a {type(scop).__name__}")
    scop.require_code("run")
    source = scop if scop.executable else None
    if source and source.executable is not source.source.executable:
        raise PolyscopError("a SCoP that a schedule has rewritten no longer describes the code")
    _refuse(scop, _unread_operands(scop.executable or scop))
    scop = scop.ir or scop
    totals, excuse = np.zeros(4, int), "the SCoP never ran"
    for run, events in runs(scop, trace(scop, arguments, watched_values(source) if source else ())):
        if not scop.function.module.convention:  # A Python kernel checks its own indices.
            _check_sizes(scop, run, arguments)
        with budget(COMPARISON_OPERATIONS, "comparing a model with its trace"):
            comparison = _Comparison(scop, run)
            if broken := comparison.broken_assumption():
                excuse = f"the model assumes that {broken}"
                continue
            _refuse(scop, comparison.faults())
            if source:
                run = source_run(source, events, run, comparison.parameters)
                comparison = _Comparison(source, run)
                _refuse(source, comparison.faults())
        pairs = sum(map(len, comparison.dependences.values()))
        totals += 1, len(run.instances), sum(map(len, run.cells.values())), pairs
    if not totals[0]:
        raise PolyscopError(f"{scop.location}: nothing was checked with these arguments: {excuse}")
    return Validation(*totals.tolist())


def _refuse(scop: Scop, faults: Iterator[str]) -> None:
    if fault := next(faults, None):
        raise ModelMismatch(f"the model of {scop.function.name} is wrong: {fault}")


def _unread_operands(scop: Scop) -> Iterator[str]:
    """Values from other statements that a statement can neither read nor recompute."""
    hoisted = {load for invariant in scop.invariant_loads for load in invariant.loads}
    for statement in scop.statements:
        in_rows = (
            a.value for a in statement.accesses if a.array.starts
        )  # New code finds these addresses itself.
        pointers = [access.pointer for access in in_rows if isinstance(access, MemoryInstruction)]
        known = {
            *hoisted,
            *pointers,
            *statement.instructions,
            *(a.value for a in statement.accesses if not a.is_write),
        }
        for user in (
            instruction for instruction in statement.instructions if not isinstance(instruction, Phi)
        ):
            for value in user.operands:
                if (
                    isinstance(value, Instruction)
                    and value.block in scop.blocks
                    and value not in known
                    and scop.recomputed(value, statement) is None
                ):
                    yield f"{location(user)}: {statement.name} uses %{value.name} without reading it"


def _check_sizes(scop: Scop, run: Execution, arguments: Sequence[Any]) -> None:
    for access, touched in run.touched.items():
        array, addresses = access.array, [address for _, address in touched]
        if isinstance(array.value, Argument) and not array.starts:
            base, size = run.values[array.value], scop.function.module.layout.size(array.element_type)
            argument = arguments[scop.function.arguments.index(array.value)]
            check_extent(array.source_name, argument, min(addresses) - base, max(addresses) + size - base)


def _name(statement: Statement, point: Any) -> str:
    return f"{statement.name}{list(map(int, point))}"


def _arrow(source: Statement, sink: Statement, pair: Any) -> str:
    return f"{_name(source, pair[: len(source.loops)])} -> {_name(sink, pair[len(source.loops) :])}"


class _Comparison:
    def __init__(self, scop: Scop, run: Execution) -> None:
        self.scop, self.run = scop, run
        self.parameters = self._parameters()
        self.dependences = run.dependences()
        self.numbers: dict[Statement, list[int]] = defaultdict(list)
        for number, (statement, _) in enumerate(run.instances):
            self.numbers[statement].append(number)

    def _parameters(self) -> dict[str, int]:
        """A parameter that is loaded in code that never ran gets any value that the model allows."""
        values: dict[str, int] = {}
        allowed = self.scop.assumed_context
        for parameter in self.scop.parameters:
            leaves = {leaf: self._leaf(leaf) for leaf in parameter.value.leaves}
            known = {leaf: Polynomial.of(value) for leaf, value in leaves.items() if value is not None}
            if (value := parameter.value.substitute(known).constant) is not None:
                values[parameter.name] = value
                if (position := allowed.find_dim_by_name(isl.dim_type.param, parameter.name)) >= 0:
                    allowed = allowed.fix_val(isl.dim_type.param, position, integer(value))
        point = (self.scop.context if allowed.is_empty() else allowed).sample_point()
        names = point.get_space().get_var_names(isl.dim_type.param)
        chosen = {n: point.get_coordinate_val(isl.dim_type.param, k).to_python() for k, n in enumerate(names)}
        return {parameter.name: 0 for parameter in self.scop.parameters} | chosen | values

    def _leaf(self, leaf: Atom) -> int | None:
        assert isinstance(leaf, Iteration | Unknown | Address)
        return self.run.values.get(leaf.loop if isinstance(leaf, Iteration) else leaf.value)

    def _at(self, relation: Any) -> Any:
        return fixed(relation, self.parameters)

    def _points(self, statement: Statement, numbers: Sequence[int]) -> Points:
        return as_points([self.run.instances[number][1] for number in numbers], len(statement.loops))

    def broken_assumption(self) -> str | None:
        for assumption in self.scop.assumptions:
            if assumption.holds is not None and self._at(assumption.holds).is_empty():
                return f"{assumption.description}, which does not hold"
        if any(array.starts for array in self.scop.arrays):
            return self._overlapping_rows()
        addresses: dict[Array, list[int]] = defaultdict(list)
        for access, touched in self.run.touched.items():
            addresses[access.array] += (address for _, address in touched)
        for invariant in self.scop.invariant_loads:
            for load in self.run.hoisted.keys() & invariant.loads:
                addresses[invariant.access.array].append(self.run.hoisted[load].start)
        spans = {array: (min(found), max(found)) for array, found in addresses.items()}
        for group in self.scop.alias_groups:
            for written in (array for array in group.written if array in spans):
                for other in (
                    a for a in (*group.written, *group.read_only) if a in spans and a is not written
                ):
                    if spans[written][0] <= spans[other][1] and spans[other][0] <= spans[written][1]:
                        return f"{written.source_name} and {other.source_name} do not overlap, but they do"
        return None

    def _overlapping_rows(self) -> str | None:
        """A written address must belong to one element of one array, and to no table."""
        owners: dict[int, set[tuple[object, ...]]] = defaultdict(set)
        written = set()
        for statement in self.scop.statements:
            for access in (access for access in statement.accesses if access in self.run.touched):
                addresses = [address for _, address in self.run.touched[access]]
                written |= set(addresses) if access.is_write else set()
                for address, row in zip(addresses, self._rows(statement, access).tolist(), strict=True):
                    owners[address].add((access.array, *row))
        if any(len(owners[address]) > 1 or address in self.run.pointers for address in written):
            return "rows lie apart from each other and from their tables, but they do not"
        return None

    def _rows(self, statement: Statement, access: MemoryAccess) -> Points:
        """For each time that the access ran, the subscripts of the row that the model says it is in."""
        numbers = [number for number, _ in self.run.touched.get(access, [])]
        count = len(access.array.starts.steps) if access.array.starts else 0
        if not count or not numbers:
            return np.zeros((len(numbers), count), np.int64)
        rows = access.relation.project_out(isl.dim_type.out, count, len(access.array.shape) - count)
        return apply(self._at(rows), self._points(statement, numbers))

    def _row_start(self, array: Array, row: Sequence[int]) -> int:
        """By the model's formula and the pointers that the run loaded; 0 if it never loaded one of them."""
        assert array.value is not None
        start = self.run.values[array.starts.origin if array.starts else array.value]
        if array.starts is None:
            return start
        for step, offset in zip(
            array.starts.steps, array.starts.offsets(list(map(Polynomial.of, row))), strict=True
        ):
            start += offset.map_atoms(self._value).constant or 0
            start = self.run.pointers.get(start, 0) if step.is_loaded else start
        return start

    def _value(self, atom: Atom) -> Polynomial:
        operands = [operand.map_atoms(self._value) for operand in atom.operands]
        if isinstance(atom, TableEntry):
            return Polynomial.of(self.run.pointers.get(operands[0].constant or 0, 0))
        return atom.with_operands(operands) if operands else Polynomial.of(self._leaf(atom) or 0)

    def faults(self) -> Iterator[str]:
        """Each kind of check relies on those before it, so only the first fault may be asked for."""
        if self._at(self.scop.context).is_empty():
            yield f"its context rules out the parameters {self.parameters}"
        yield from self.run.faults
        for statement in self.scop.statements:
            yield from self._domain(statement)
        yield from self._order()
        for statement in self.scop.statements:
            for access in statement.accesses:
                if access.origin is Origin.EXPLICIT and not access.counterparts:  # Else those were compared.
                    yield from (f"{access.location}: {fault}" for fault in self._access(statement, access))
        for kind in KINDS:
            yield from self._dependences(kind)

    def _domain(self, statement: Statement) -> Iterator[str]:
        domain, ran = self._at(statement.domain), self._points(statement, self.numbers[statement])
        for point in ran[~contains(domain, ran)]:
            yield f"{statement.location}: {_name(statement, point)} ran, but is not in the domain"
        if (extra := point_outside(domain, ran)) is not None:
            yield f"{statement.location}: {_name(statement, extra)} is in the domain, but never ran"

    def _order(self) -> Iterator[str]:
        schedule = self.scop.schedule.get_map()
        times: dict[int, list[int]] = {}
        for statement, numbers in self.numbers.items():
            if numbers:
                own = self._at(isl.Map.from_union_map(schedule.intersect_domain(statement.domain)))
                times |= dict(
                    zip(numbers, apply(own, self._points(statement, numbers)).tolist(), strict=True)
                )
        for number in range(1, len(times)):
            if times[number - 1] >= times[number]:
                first, second = (_name(*self.run.instances[k]) for k in (number - 1, number))
                yield f"{first} ran before {second}, but the schedule does not say so"

    def _access(self, statement: Statement, access: MemoryAccess) -> Iterator[str]:
        touched, depth = as_points(self.run.touched.get(access, []), 2), len(statement.loops)
        elements = self._subscripts(access.array, touched[:, 1], self._rows(statement, access))
        happened = np.hstack([self._points(statement, touched[:, 0].tolist()), elements])
        modelled = self._at(access.relation.intersect_domain(statement.domain)).wrap()

        def describe(point: Any, verb: str) -> str:
            element = f"{access.array.name}{list(map(int, point[depth:]))}"
            return f"{_name(statement, point[:depth])} {verb} {element}"

        verb = "write" if access.is_write else "read"
        for point in happened[~contains(modelled, happened)]:
            yield f"{describe(point, f'did {verb}')}, which is not in {access.relation}"
        if is_certain(access) and (extra := point_outside(modelled, happened)) is not None:
            yield f"{describe(extra, f'did not {verb}')}, which is in {access.relation}"

    def _subscripts(self, array: Array, addresses: np.ndarray, rows: Points) -> Points:
        if array.value is None or not len(addresses):
            return np.zeros((len(addresses), len(array.shape)), np.int64)
        size = self.scop.function.module.layout.size(array.element_type)
        starts = {row: self._row_start(array, row) for row in set(map(tuple, rows.tolist()))}
        columns = [(addresses - np.array([starts[tuple(row)] for row in rows.tolist()])) // size]
        for extent in reversed(array.shape[rows.shape[1] + 1 :]):
            length = bounds(self._at(isl.Set.from_pw_aff(extent)))[1].to_python()
            columns[:1] = divmod(columns[0], max(length, 1))
        return np.hstack([rows, np.stack(columns, axis=1)])

    def _dependences(self, kind: str) -> Iterator[str]:
        model = self.scop.dependences()
        claimed = getattr(model, kind.lower())
        certain = union(d.relation for d in model.per_access if d.kind == kind and d.exact)
        happened: dict[tuple[Statement, Statement], list[tuple[int, ...]]] = defaultdict(list)
        happened |= {(d.source, d.sink): [] for d in model.per_access if d.kind == kind}
        for first, second in sorted(self.dependences[kind]):
            (source, before), (sink, after) = self.run.instances[first], self.run.instances[second]
            happened[source, sink].append(before + after)
        for (source, sink), rows in happened.items():
            pairs = as_points(rows, len(source.loops) + len(sink.loops))
            space = isl.Map.from_domain_and_range(source.domain, sink.domain).get_space()
            for pair in pairs[~contains(self._at(claimed.extract_map(space)).wrap(), pairs)]:
                yield f"it lacks the {kind} dependence {_arrow(source, sink, pair)}"
            if (extra := point_outside(self._at(certain.extract_map(space)).wrap(), pairs)) is not None:
                yield f"its {kind} dependence {_arrow(source, sink, extra)} never happened"

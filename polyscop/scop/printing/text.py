"""The IR level as text, in the layout of Polly's `-polly-print-scops`, with the assumptions spelled out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import islpy as isl

from polyscop.ir import is_sized
from polyscop.polyhedra.helpers import by_statement, function_text
from polyscop.scop.kinds import AccessKind, Origin
from polyscop.scop.model import Array, MemoryAccess, Model, Statement
from polyscop.scop.printing.blackboard import is_as_written, model_text
from polyscop.support.entry import entry_point

_KINDS = {AccessKind.READ: "Read", AccessKind.MUST_WRITE: "MustWrite", AccessKind.MAY_WRITE: "MayWrite"}


@entry_point
def scop_text(scop: Model) -> str:
    if is_as_written(scop):
        return model_text(scop)
    assumed = scop.assumed_context.gist(scop.context)
    lines = [
        f"Function: {scop.function.name}",
        f"Region: %{scop.entry.label}---%{scop.exit.label}",
        f"Max Loop Depth:  {scop.depth}",
        *_braced("Invariant Accesses:", _invariant_loads(scop)),
        *("Context:", str(scop.context)),
        *("Assumed Context:", str(assumed)),
        *("Invalid Context:", str(isl.Set.empty(assumed.get_space()))),
        *_braced("Assumptions", _assumptions(scop)),
        *(
            f"p{k}: {p.name}" + f" = {p.source_name}" * (p.name != p.source_name)
            for k, p in enumerate(scop.parameters)
        ),
        *_braced("Arrays", (_declaration(scop, array) for array in scop.arrays)),
        f"Alias Groups ({len(scop.alias_groups)}):",
        *_indented(_alias_groups(scop)),
        *_braced("Statements", _statements(scop)),
    ]
    return "\n".join(_indented(lines))


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _braced(title: str, lines: Iterable[str]) -> list[str]:
    return [f"{title} {{", *_indented(lines), "}"]


def _invariant_loads(scop: Model) -> Iterator[str]:
    for load in scop.invariant_loads:
        yield from _access(load.access)
        yield f"Execution Context: {load.when}"


def _assumptions(scop: Model) -> Iterator[str]:
    for assumption in scop.assumptions:
        yield f"{assumption.location}: {assumption.description} [{assumption.kind}]"
        if assumption.holds is not None:
            yield f"    {assumption.holds}"


def _declaration(scop: Model, array: Array) -> str:
    type = array.element_type
    size = scop.function.module.layout.size(type) if is_sized(type) else "unknown"
    shape = "".join("[*]" if extent is None else f"[{function_text(extent)}]" for extent in array.shape)
    return f"{type} {array.name}{shape}; // Element size {size}"


def _alias_groups(scop: Model) -> list[str]:
    return [
        f"[[ {' '.join(a.name for a in group.written)} | {' '.join(a.name for a in group.read_only)} ]]"
        for group in scop.alias_groups
    ] or ["n/a"]


def _statements(scop: Model) -> Iterator[str]:
    times = by_statement(scop.schedule.get_map())
    for statement in scop.statements:
        yield statement.name
        yield from _indented(_statement(scop, statement, times[statement.name]))


def _statement(scop: Model, statement: Statement, time: isl.Map) -> Iterator[str]:
    counters = (f"{scop.describe(loop).name} = {scop.describe(loop).formula}" for loop in statement.loops)
    yield f"Source := {', '.join([str(statement.location), *counters])}"
    yield from ("Domain :=", f"    {statement.domain};")
    yield from ("Schedule :=", f"    {time.gist_domain(statement.domain)};")
    for access in statement.accesses:
        yield from _access(access)


def _access(access: MemoryAccess) -> Iterator[str]:
    note = f" [Approximate: {access.reason.message}]" if access.reason else ""
    yield f"{_KINDS[access.kind]}Access :=\t[Scalar: {int(access.origin is not Origin.EXPLICIT)}]{note}"
    yield f"    {access.relation};"

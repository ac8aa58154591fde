"""A model as text, in the layout of Polly's `-polly-print-scops`, with the assumptions spelled out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import islpy as isl

from polyscop.ir import is_sized
from polyscop.polyhedra.helpers import by_statement
from polyscop.scop.kinds import AccessKind, Origin
from polyscop.support.entry import entry_point

if TYPE_CHECKING:
    from polyscop.scop.model import Array, MemoryAccess, Scop, Statement

_KINDS = {AccessKind.READ: "Read", AccessKind.MUST_WRITE: "MustWrite", AccessKind.MAY_WRITE: "MayWrite"}


@entry_point
def scop_text(scop: Scop) -> str:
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


def _invariant_loads(scop: Scop) -> Iterator[str]:
    for load in scop.invariant_loads:
        yield from _access(load.access)
        yield f"Execution Context: {load.when}"


def _assumptions(scop: Scop) -> Iterator[str]:
    for assumption in scop.assumptions:
        yield f"{assumption.location}: {assumption.description} [{assumption.kind}]"
        if assumption.holds is not None:
            yield f"    {assumption.holds}"


def function_text(function: isl.PwAff) -> str:
    """A function of parameters and counters as a C expression."""
    depth = function.dim(isl.dim_type.in_)
    for position in range(depth):
        function = function.set_dim_id(
            isl.dim_type.in_, position, isl.Id.read_from_str(function.get_ctx(), f"i{position}")
        )
    function = function.move_dims(
        isl.dim_type.param, 0, isl.dim_type.in_, 0, depth
    ).project_domain_on_params()
    return str(isl.AstBuild.from_context(function.domain()).expr_from_pw_aff(function).to_C_str())


def _declaration(scop: Scop, array: Array) -> str:
    type = array.element_type
    size = scop.function.module.layout.size(type) if is_sized(type) else "unknown"
    shape = "".join("[*]" if extent is None else f"[{function_text(extent)}]" for extent in array.shape)
    return f"{type} {array.name}{shape}; // Element size {size}"


def _alias_groups(scop: Scop) -> list[str]:
    return [
        f"[[ {' '.join(a.name for a in group.written)} | {' '.join(a.name for a in group.read_only)} ]]"
        for group in scop.alias_groups
    ] or ["n/a"]


def _statements(scop: Scop) -> Iterator[str]:
    times = by_statement(scop.schedule.get_map())
    for statement in scop.statements:
        yield statement.name
        yield from _indented(_statement(scop, statement, times[statement.name]))


def _statement(scop: Scop, statement: Statement, time: isl.Map) -> Iterator[str]:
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

"""Views of a SCoP, its parts, its dependences and its schedules."""

from collections.abc import Sequence

import islpy as isl
from markupsafe import Markup

from polyscop.display.listings import block
from polyscop.display.markup import (
    MOST_ROWS,
    code,
    element,
    folded,
    joined,
    note,
    place,
    placed,
    plural,
    table,
    title,
)
from polyscop.display.typesetting import html
from polyscop.ir.debuginfo import source_name
from polyscop.polyhedra.helpers import function_text, maps_in
from polyscop.polyhedra.writing import relation_text
from polyscop.schedule import Schedule
from polyscop.scop import Scop
from polyscop.scop.dependences.edges import Dependence
from polyscop.scop.dependences.queries import Dependences
from polyscop.scop.model import MemoryAccess, Model, Origin, Statement
from polyscop.scop.printing.statement_text import as_written, statement_lines
from polyscop.scop.source_names import loop_name

_MOST_STATEMENTS = 60


def scop_name(scop: Model) -> str:
    return placed(source_name(scop.function), scop.location)


def kind_name(access: MemoryAccess) -> str:
    return access.kind.name.lower().replace("_", "-")


def scop_view(scop: Scop) -> Markup:
    sizes = f"{plural(len(scop.loops), 'loop')}, {plural(len(scop.statements), 'statement')}"
    rest = len(scop.statements) - _MOST_STATEMENTS
    return joined(
        [
            title(f"SCoP in {scop_name(scop)}: {sizes}"),
            *map(note, scop.notes),
            _facts(scop),
            *(statement_view(statement, scop) for statement in scop.statements[:_MOST_STATEMENTS]),
            note(f"and {plural(rest, 'more statement')}") if rest > 0 else "",
        ]
    )


def _facts(scop: Scop) -> Markup:
    shapes = (
        array.source_name + "".join(f"[{'*' if n is None else function_text(n)}]" for n in array.shape)
        for array in scop.arrays
        if array.shape
    )
    names = (p.name + f" = {p.source_name}" * (p.source_name not in ("", p.name)) for p in scop.parameters)
    assumptions = [
        element("div", each.description, *((": ", _formula(each.holds)) if each.holds is not None else ()))
        for each in scop.assumptions
    ]
    facts = {
        "Parameters": joined(map(code, names), ", "),
        "Arrays": joined(map(code, shapes), ", "),
        "Loaded once": joined((_formula(load.access.relation) for load in scop.invariant_loads), ", "),
        "Assumes": joined(assumptions),
    }
    rows = (element("tr", element("th", name), element("td", fact)) for name, fact in facts.items() if fact)
    return element("table", element("tbody", *rows))


def statement_view(statement: Statement, scop: Scop | None = None) -> Markup:
    """A statement of the IR level can be shown in the source's terms too, given its SCoP."""
    is_own = all(statement.domain.get_var_names(isl.dim_type.set))  # Its dimensions have the user's names.
    counters = [] if is_own else _counters(statement, scop)
    texts = (each.text or (scop and as_written(scop, statement, each)) for each in statement.accesses)
    lines = [statement.text] if statement.text else statement_lines(scop, statement) if scop else []
    is_subregion = statement.exit and not statement.text
    return element(
        "div",
        title(placed(statement.name, statement.location), ", a subregion" * bool(is_subregion)),
        block("\n".join(lines), scop.language if scop else "text") if lines else "",
        element("div", _formula(statement.domain), " where " * bool(counters), joined(counters, ", ")),
        _access_table(statement.accesses, [code(text) if text else "" for text in texts]),
        css="ps-card",
    )


def _formula(relation: isl.Set | isl.Map) -> Markup:
    return html(relation_text(relation))


def _counters(statement: Statement, scop: Scop | None) -> list[Markup]:
    if scop is None:
        return [html(f"i{k}") + " counts loop " + code(loop_name(n)) for k, n in enumerate(statement.loops)]
    return [code(loop.name) + " = " + html(loop.formula) for loop in map(scop.describe, statement.loops)]


def access_view(access: MemoryAccess) -> Markup:
    return _access_table([access], [code(access.text or access.array.source_name)])


def _access_table(accesses: Sequence[MemoryAccess], written: Sequence[object]) -> Markup:
    rows = [
        (
            kind_name(access),
            "" if access.text else access.origin.name,
            text,
            _formula(access.relation),
            _caveat(access),
        )
        for access, text in zip(accesses, written, strict=True)
    ]
    return table(("Kind", "Origin", "Of", "Relation", "Note"), rows)


def _caveat(access: MemoryAccess) -> str:
    if access.reason:
        return f"approximate: {access.reason.message}"
    return "may be skipped" * (access.conditional and access.origin is Origin.EXPLICIT)


def dependences_view(dependences: Dependences) -> Markup:
    basis = "Memory" if dependences.memory_based else "Value"
    loops = [(code(loop.name), place(loop.location), loop.verdict) for loop in dependences.loops]
    return joined(
        [
            title(f"{basis}-based dependences in {scop_name(dependences.scop)}"),
            *map(note, dependences.notes),
            table(("Loop", "At", "Verdict"), loops),
            _dependence_table(dependences.essential),
            *(folded(each.sentence, _dependence_table(each.dependences)) for each in dependences.summaries),
            "" if dependences.per_access else note("No instance depends on another."),
        ]
    )


def dependence_view(dependence: Dependence) -> Markup:
    return _dependence_table([dependence])


def _dependence_table(dependences: Sequence[Dependence]) -> Markup:
    def end(statement: Statement, reference: str) -> Markup:
        return joined([statement.name, ": ", code(reference)])

    rows = [
        (
            each.kind,
            *map(end, (each.source, each.sink), each.references),
            code(each.carrier.name) if each.carrier else "no loop",
            code(each.course.partition(" ")[2]) if each.loops else "",
            html(each.relation_text),
            ", ".join(
                [f"reduction {each.reduction}"] * bool(each.reduction) + ["may happen"] * (not each.exact)
            ),
        )
        for each in dependences[:MOST_ROWS]
    ]
    rest = note(f"and {len(dependences) - len(rows)} more") if len(dependences) > len(rows) else ""
    return table(("Kind", "From", "To", "Carried by", "Vector", "Relation", "Note"), rows) + rest


def schedule_view(schedule: Schedule) -> Markup:
    times = [(_formula(part),) for part in sorted(maps_in(schedule.tree.get_map()), key=str)]
    return joined(
        [
            title(f"Schedule for {scop_name(schedule.scop)}"),
            block(schedule.to_c(), "c"),
            folded("Times", table(("Instance → time",), times)),
        ]
    )

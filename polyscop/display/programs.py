"""Views of a program and of what became of its loops."""

from collections.abc import Sequence
from pathlib import PurePath

from markupsafe import Markup

from polyscop.display.listings import ir_listing, mark, source_listing
from polyscop.display.markup import MOST_ROWS, code, element, joined, note, place, plural, table, title
from polyscop.explain import Explanation, LoopReport, explain_loops
from polyscop.frontend.source_text import SourceText
from polyscop.ir import Function
from polyscop.ir.debuginfo import source_name
from polyscop.program import Program
from polyscop.support.diagnostics import Location, Rejection, Remark

_MOST_FUNCTIONS = 20


def program_view(program: Program) -> Markup:
    """The source; or the IR, if the program was read as IR or has been through passes."""
    functions = program.select(None)
    heading = title(
        "Program with ",
        code(source_name(functions[0])) if len(functions) == 1 else plural(len(functions), "function"),
    )
    if program.source is None:
        return joined([heading, _remark_table(program.remarks), ir_view(program, functions)])
    loops = [loop for function in functions for loop in _loops(program, function)]
    return heading + source_listing(program.source, loops)


def ir_view(program: Program, functions: Sequence[Function]) -> Markup:
    listings = [ir_listing(function, _loops(program, function)) for function in functions[:_MOST_FUNCTIONS]]
    rest = len(functions) - len(listings)
    return joined([*listings, note(f"and {plural(rest, 'more function')}") if rest else ""])


def _loops(program: Program, function: Function) -> list[LoopReport]:
    return explain_loops(function, program.detect(function))


def _remark_table(remarks: Sequence[Remark]) -> Markup:
    rows = [(code(remark.stage), place(remark.location), remark.message) for remark in remarks]
    return table(("Pass", "At", "Remark"), rows)


def explanation_view(explanation: Explanation) -> Markup:
    source, loops = explanation.source, explanation.loops
    listing = source_listing(source, loops) if source and loops else ""
    return joined([title(summary(loops)), listing, loop_table(loops, source)])


def summary(loops: Sequence[LoopReport]) -> str:
    modelled, parallel = sum(loop.modelled for loop in loops), sum(bool(loop.parallel) for loop in loops)
    return f"{plural(len(loops), 'loop')}: {modelled} modelled, {parallel} parallel" if loops else "No loops"


def loop_table(
    loops: Sequence[LoopReport], source: SourceText | None = None, most: int | None = MOST_ROWS
) -> Markup:
    def where(location: Location) -> str:
        if not location.line or (source and source.holds(location)):
            return place(location).replace(" ", "\N{NO-BREAK SPACE}")
        return f"{PurePath(location.file).name}:{location.line}"

    def reason(rejection: Rejection) -> Markup:
        hint = note(f"hint: {rejection.hint}") if rejection.hint else ""
        return element("div", f"{where(rejection.location)}: {rejection.message}", hint)

    def details(loop: LoopReport) -> Markup:
        verdict = element("div", loop.dependences) if loop.dependences not in ("", "parallel") else ""
        reasons = map(reason, [loop.rejection] if loop.rejection else loop.approximations)
        remarks = (element("div", code(remark.stage), f": {remark.message}") for remark in loop.remarks)
        return joined([verdict, *reasons, *remarks])

    rows = [
        (code(n.function), code("  " * (n.depth - 1) + n.name), where(n.location), mark(n, False), details(n))
        for n in loops
    ]
    return table(("Function", "Loop", "At", "Status", "Details"), rows, most)


def loop_view(loop: LoopReport) -> Markup:
    return loop_table([loop])

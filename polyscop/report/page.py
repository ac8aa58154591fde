"""The page: the source and its loops first, then a section for each SCoP, then the control flow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.resources import files
from importlib.util import find_spec
from pathlib import PurePath

from markupsafe import Markup

from polyscop.analysis.loops import loop_forest
from polyscop.autoschedule.entry import auto_schedule
from polyscop.display.listings import block, source_listing
from polyscop.display.markup import element, folded, joined, note, plural, styled
from polyscop.display.model import dependences_view, scop_name, scop_view
from polyscop.display.programs import ir_view, loop_table, summary
from polyscop.explain import Explanation
from polyscop.ir import Function
from polyscop.ir.debuginfo import source_name
from polyscop.pipeline import Options
from polyscop.program import Program
from polyscop.scop import Scop
from polyscop.support.diagnostics import BudgetExceeded, PolyscopError

MOST_PICTURED = 12  # SCoPs, and functions.
_MOST_LINES = 3000
_PAGE = Markup(
    '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
    '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
    "<title>{title}</title><style>{style}</style></head>\n<body>{body}</body></html>\n"
)


def render(
    program: Program,
    function: str | None = None,
    *,
    cpu: str | None = None,
    threads: int = 1,
    reassociate: bool = False,
) -> str:
    """The report on a program, or on one function of it. The options are those of `Program.compile`."""
    if not isinstance(program, Program):
        raise PolyscopError(f"a report is on a Program, not on a {type(program).__name__}")
    options = Options.of(cpu or program.cpu, threads, reassociate)
    explanation = program.explain(function, cpu=cpu, threads=threads, reassociate=reassociate)
    functions = [each for each in program.select(function) if loop_forest(each).loops]
    scops = program.scops(function)
    sections = [
        ("Source", _source(program, explanation, functions or program.select(function))),
        ("Loops", loop_table(explanation.loops, explanation.source, most=None)),
        *(
            (f"SCoP in {scop_name(scop)}", _scop(program, scop, rank, options))
            for rank, scop in enumerate(scops)
        ),
        ("Control flow", joined(_control_flow(program, functions))),
    ]
    name = PurePath(program.name).name
    target = f"Scheduled for {options.cpu or 'the host CPU'} and {plural(threads, 'thread')}."
    head = element("h1", name) + note(f"{summary(explanation.loops)}. {plural(len(scops), 'SCoP')}. {target}")
    style = Markup(files(__package__).joinpath("page.css").read_text("utf-8"))
    body = styled(head, *_linked([(heading, content) for heading, content in sections if content]))
    return str(_PAGE.format(title=f"{name}: polyscop report", style=style, body=body))


def _linked(sections: Sequence[tuple[str, Markup]]) -> Iterator[Markup]:
    link, section = (
        Markup('<a href="#part{}">{}</a>'),
        Markup('\n<section id="part{}"><h2>{}</h2>{}</section>'),
    )
    yield element("nav", *(link.format(number, heading) for number, (heading, _) in enumerate(sections)))
    yield from (section.format(number, *each) for number, each in enumerate(sections))


def _source(program: Program, explanation: Explanation, functions: Sequence[Function]) -> Markup:
    if program.source is None:
        return ir_view(program, functions)
    return source_listing(program.source, explanation.loops, _MOST_LINES)


def _scop(program: Program, scop: Scop, rank: int, options: Options) -> Markup:
    """A source file's SCoP is shown at the source level, with the IR level folded away below it."""
    shown = scop
    with suppress(BudgetExceeded):
        shown = scop.at_level("source") if program.source else scop
    parts: dict[str, Callable[[], Markup]] = {
        "Model": partial(scop_view, shown),
        "Dependences": lambda: dependences_view(shown.dependences()),
        "Pictures": partial(_pictures, program, shown, rank),
        "Chosen schedule": partial(_schedule, scop, options),
    }
    sections = [element("h3", heading) + _if_known(part) for heading, part in parts.items()]
    return joined(
        [*sections, folded("The model at the IR level", scop_view(scop)) if shown is not scop else ""]
    )


def _if_known(part: Callable[[], Markup]) -> Markup:
    try:
        return part()
    except BudgetExceeded as error:
        return note(f"Not known: {error}.")


def _schedule(scop: Scop, options: Options) -> Markup:
    chosen = auto_schedule(scop, cpu=options.cpu, threads=options.threads, reassociate=options.reassociate)
    verdict = note("The loops keep their order.") if chosen.tree is scop.schedule else ""
    return joined([verdict, block(chosen.to_c(), "c")])


def _control_flow(program: Program, functions: Sequence[Function]) -> Iterator[Markup]:
    for rank, function in enumerate(functions[: MOST_PICTURED + 1]):
        yield folded(source_name(function), _pictures(program, function, rank))


def _pictures(program: Program, subject: Scop | Function, rank: int) -> Markup:
    if find_spec("matplotlib") is None:
        return note("Pictures need matplotlib: install polyscop with its extra `plot`.")
    if rank >= MOST_PICTURED:
        return note(f"Only the first {MOST_PICTURED} are drawn. Ask for a report on this function alone.")
    from polyscop.report import pictures

    return element("div", *pictures.of(program, subject), css="pictures")

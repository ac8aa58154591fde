"""Highlighted source text and IR, with a mark beside each loop."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from markupsafe import Markup
from pygments import highlight
from pygments.formatters import get_formatter_by_name
from pygments.lexers import get_lexer_by_name

from polyscop.analysis.loops import loop_forest
from polyscop.display.markup import element, joined, note
from polyscop.explain import LoopReport
from polyscop.frontend.source_text import SourceText
from polyscop.ir import Function
from polyscop.ir.printer import FunctionPrinter

_MOST_LINES = 400  # Of a longer text, only the lines around loops are shown.
_BEFORE, _AFTER = 2, 10
_MOST_LETTERS = 2000  # In a line.


def _highlighted(text: str, language: str) -> list[Markup]:
    formatter = get_formatter_by_name("html", nowrap=True, classprefix="ps_")
    html = highlight(text, get_lexer_by_name(language, stripnl=False), formatter)
    return [Markup(line) for line in html.removesuffix("\n").split("\n")]


def block(text: str, language: str) -> Markup:
    return element("div", element("pre", joined(_highlighted(text, language), "\n")), css="ps-wide")


def mark(loop: LoopReport, is_named: bool = True) -> Markup:
    """The verdict on a loop in a word or two. Its sign says what its colour says."""
    if loop.rejection:
        sign, words, css = "✗", f"not modelled [{loop.rejection.code}]", "ps-rejected"
    elif loop.parallel:
        sign, words, css = "∥", "parallel", "ps-parallel"
    else:
        sign, words, css = "✓", "modelled", "ps-modelled"
    return element(
        "span", f"{sign} {loop.name}: {words}" if is_named else f"{sign} {words}", css=f"ps-mark {css}"
    )


def source_listing(source: SourceText, loops: Iterable[LoopReport], most: int = _MOST_LINES) -> Markup:
    marks = defaultdict(list)
    for loop in loops:
        if source.holds(loop.location):
            marks[loop.location.line].append(mark(loop))
    return _listing(source.text, source.language, marks, source.first_line, most)


def ir_listing(function: Function, loops: Sequence[LoopReport]) -> Markup:
    """`loops` are the function's, in the order of its loop forest. Debug info is left out."""
    printer = FunctionPrinter(function)
    lines = [line for line in printer.text().split("\n") if line and not line.lstrip().startswith("#dbg_")]
    lines = [_without_metadata(line) for line in lines]
    numbers = {line: number for number, line in enumerate(lines, 1)}
    headers = (printer.spell(loop.header).removeprefix("%") + ":" for loop in loop_forest(function).loops)
    marks = {numbers[header]: [mark(loop)] for header, loop in zip(headers, loops, strict=True)}
    return _listing("\n".join(lines), "llvm", marks, 1, _MOST_LINES)


def _without_metadata(line: str) -> str:
    return line.split(", !")[0]


def _listing(text: str, language: str, marks: Mapping[int, list[Markup]], first: int, most: int) -> Markup:
    lines = dict(enumerate(text.replace("\r\n", "\n").replace("\r", "\n").rstrip().split("\n"), first))
    numbers = [number for number in lines if number > first or lines[number].strip()]
    if len(numbers) > most and marks:
        near = {number for line in marks for number in range(line - _BEFORE, line + _AFTER)}
        numbers = [number for number in numbers if number in near]
    numbers = numbers[:most]
    excerpt = "".join(lines[number][:_MOST_LETTERS] + "\n" for number in numbers)
    rows = []
    for previous, number, html in zip(
        [None, *numbers], numbers, _highlighted(excerpt, language), strict=False
    ):
        if previous is not None and previous + 1 < number:
            rows.append(element("tr", element("td", "⋮")))
        cells = (number, element("pre", html), joined(dict.fromkeys(marks.get(number, ()))))
        rows.append(
            element("tr", *(element("td", cell) for cell in cells), css="ps-loop" * (number in marks))
        )
    rest = note(f"{len(numbers)} of {len(lines)} lines are shown") if len(lines) > most else ""
    return element("div", element("table", element("tbody", *rows), css="ps-source"), rest, css="ps-wide")

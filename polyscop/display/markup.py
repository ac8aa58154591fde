"""The pieces that views are made of. Any text that is not `Markup` is escaped on its way in."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files

from markupsafe import Markup, escape

from polyscop.support.diagnostics import Location

MOST_ROWS = 300


def element(tag: str, *children: object, css: str = "") -> Markup:
    attribute = Markup(' class="{}"').format(css) if css else ""
    return Markup("<{0}{1}>{2}</{0}>").format(tag, attribute, joined(children))


def joined(parts: Iterable[object], separator: str = "") -> Markup:
    return Markup(separator).join(map(escape, parts))


def code(text: object) -> Markup:
    return element("code", text)


def note(text: object) -> Markup:
    return element("div", text, css="ps-note")


def title(*words: object) -> Markup:
    return element("div", *words, css="ps-title")


def folded(summary: str, *children: object) -> Markup:
    return element("details", element("summary", summary), *children)


def table(headings: Sequence[str], rows: Sequence[Sequence[object]], most: int | None = MOST_ROWS) -> Markup:
    """Nothing if there are no rows. Columns that are empty throughout are left out."""
    if not rows:
        return Markup()
    shown = rows[:most]
    columns = [k for k in range(len(headings)) if any(row[k] != "" for row in shown)]
    head = element("tr", *(element("th", headings[k]) for k in columns))
    body = joined((element("tr", *(element("td", row[k]) for k in columns)) for row in shown), "\n")
    rest = note(f"and {len(rows) - len(shown)} more") if len(rows) > len(shown) else ""
    return element(
        "div", element("table", element("thead", head), element("tbody", body)), rest, css="ps-wide"
    )


def place(location: Location) -> str:
    """A location within a file that the reader knows."""
    return f"line {location.line}" if location.line else f"%{location.block}" * bool(location.block)


def placed(name: str, location: Location) -> str:
    return ", ".join(filter(None, (name, place(location))))


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)


@cache
def stylesheet() -> Markup:
    text = files(__package__).joinpath("style.css").read_text("utf-8")
    return element("style", Markup(re.sub(r"\s*/\*.*?\*/|\n", "", text)))


def styled(*children: object) -> Markup:
    """The outermost element of a view. MathJax is told to keep out, so that a `$` stays a `$`."""
    return element("div", stylesheet(), *children, css="polyscop tex2jax_ignore mathjax_ignore")

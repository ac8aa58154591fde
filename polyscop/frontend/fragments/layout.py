"""Cut a fragment into what must stay outside the function, and its statements.

#include <math.h>
static double square(double x) { return x * x; }        the prelude
float a[N], s = 0;                                      gives the types of a and s, and leaves `s = 0;`
for (i = 0; i < N; i++) s += square(a[i]);
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from polyscop.frontend.c_text import DIRECTIVE, blank, line_at, only_code, outermost_parts, without_comments
from polyscop.frontend.pragmas import PRAGMA
from polyscop.support.diagnostics import InputError

_CONTROL = re.compile(r"(?:\w+\s*:\s*)?(?:for|while|do|if|switch)\b")
_STATEMENT = re.compile(rf"{_CONTROL.pattern}|\{{|\w+\s*(?:\[[^;]*\]\s*)?[-+*/%&|^]?=|\w+\s*:")
_DECLARATION = re.compile(r"(?!(?:else|do|return|goto)\b)\w+[\s*]+[A-Za-z_(]")
_FUNCTION = re.compile(r"[^={]*\)\s*\{")
_NUMBER = r"signed|unsigned|char|short|int|long|float|double|_Bool|bool|\w+_t"
_STORAGE = r"register|static"
_TYPE_NAME = re.compile(
    rf"\btypedef(?:\s+(?:{_NUMBER}))+\s+(\w+)\s*;"
    rf"|^[ \t]*#[ \t]*define[ \t]+(\w+)(?:[ \t]+(?:{_NUMBER}))+[ \t]*$",
    re.M,
)
_DECLARATOR = re.compile(r"\s*((?:\*\s*)*)(\w+)\s*((?:\[[^][]*\]\s*)*)(=(?:[^,;(){}]|\([^;{}]*?\))*)?[,;]")


@dataclass(frozen=True, slots=True)
class FragmentLayout:
    file: str
    prelude: str
    body: str  # It starts at the beginning of a line.
    first_line: int  # Of the body.
    declared: dict[str, tuple[str, int]]  # The type and the rank of each name that the body had declared.
    own: tuple[str, ...]  # What seems to be declared outside all braces, and stays so.

    @property
    def last_line(self) -> int:
        return self.first_line + self.body.rstrip().count("\n")


def is_fragment(text: str) -> bool:
    """Whether there is a loop or an `if` outside all functions, or the text has nothing but statements."""
    code, parts = only_code(text), [(0, 0)]
    with suppress(InputError):
        for part in outermost_parts(code, ""):
            parts.append(part)
    starts = [code[first:end] for first, end in parts[1:]] + [code[parts[-1][1] :].lstrip()]
    starts = list(filter(None, starts))
    return any(map(_CONTROL.match, starts)) or (bool(starts) and all(map(_STATEMENT.match, starts)))


def only_marked_regions(text: str) -> str:
    """`text` without its includes, and without the code that lies outside the pragmas."""
    bare, kept = without_comments(text), [" "] * len(text)
    spans = [each.span() for each in DIRECTIVE.finditer(bare) if each[1] != "include"]
    pragmas = list(PRAGMA.finditer(bare))
    spans += [(a.end(), b.start()) for a, b in pairwise(pragmas) if a[1] == "scop"]
    for start, end in spans:
        kept[start:end] = bare[start:end] if bare[start:end].lstrip().startswith("#") else text[start:end]
    return "".join("\n" if old == "\n" else new for old, new in zip(text, kept, strict=True))


def lay_out(text: str, file: str) -> FragmentLayout:
    code = only_code(text)
    parts = list(outermost_parts(code, file))
    start, plain = _start_of_body(text, code, parts)
    pieces, done = [blank(text[text.rfind("\n", 0, start) + 1 : start])], start
    declared: dict[str, tuple[str, int]] = {}
    for first, end in (part for part in parts if part[0] >= start):
        if declarators := _declarators(code, first, end, plain):
            words = re.sub(rf"\b(?:{_STORAGE})\b", "", code[first : declarators[0].start()])
            type = " ".join(words.split()) or "int"
            declared |= {each[2]: (type, each[1].count("*") + each[3].count("[")) for each in declarators}
            pieces += [text[done:first], blank(text[first : declarators[0].start()])]
            pieces += [_as_statement(text, each) for each in declarators]
            done = end
    own = tuple(name for name in _outermost_names(code, parts) if name not in declared)
    body = "".join(pieces) + text[done:]
    return FragmentLayout(file, text[:start], body, line_at(text, start), declared, own)


def _outermost_names(code: str, parts: list[tuple[int, int]]) -> Iterator[str]:
    """The names in declarations outside all braces, but for `register` variables, which have no address."""
    is_continued = False
    for first, end in parts:
        text = code[first:end]
        is_declaration = is_continued or bool(
            _DECLARATION.match(text) and not (_CONTROL.match(text) or _FUNCTION.match(text))
        )
        is_continued = is_declaration and text.endswith("}")
        if is_declaration and not re.match(r"(?:register|typedef)\b", text):
            while (flat := re.sub(r"\{[^{}]*\}|\[[^][]*\]|\([^()]*\)", " ", text)) != text:
                text = flat
            yield from re.findall(r"(\w+)\s*(?:=[^,;]*)?(?:[,;]|$)", text)


def _plain_type(prelude: str) -> re.Pattern[str]:
    """The pattern for the type of a number, which may have got a name in `prelude`."""
    names = (found[1] or found[2] for found in _TYPE_NAME.finditer(without_comments(prelude)))
    return re.compile(rf"(?:(?:{'|'.join([_STORAGE, _NUMBER, *names])})\b\s*)+")


def _start_of_body(text: str, code: str, parts: list[tuple[int, int]]) -> tuple[int, re.Pattern[str]]:
    """At the first statement or at plain declarations with no function or include after; not in an `#if`.

    A `#pragma scop` right before that belongs to the body. Also returns the `_plain_type` there.
    """
    start, first, is_continued, plain = None, 0, False, _plain_type("")
    for first, end in parts:
        plain = _plain_type(text[:first]) if start is None else plain
        if is_continued or code[first] == ";":  # The rest of a declaration that has braces.
            is_continued = code[end - 1] == "}"
        elif _declarators(code, first, end, plain):
            start = first if start is None else start
        elif _STATEMENT.match(code, first) or not _DECLARATION.match(code, first):
            break
        elif _FUNCTION.match(code, first, end):
            start = None
        else:
            is_continued = code[end - 1] == "}"
    conditions: list[int] = []
    for directive in DIRECTIVE.finditer(without_comments(text), 0, first):
        if directive[1] == "include" and start is not None and start < directive.start():
            start = None
        conditions += [directive.start()] * directive[1].startswith("if")
        conditions = conditions[:-1] if directive[1] == "endif" else conditions
    start = min([first if start is None else start, *conditions])
    pragma = re.search(r"^[ \t]*#[ \t]*pragma[ \t]+scop\s*\Z", without_comments(text)[:start], re.M)
    is_bare = pragma and text[pragma.start() :].lstrip().startswith("#")  # No comment ends in front of it.
    return pragma.start() if pragma and is_bare else start, _plain_type(text[:start])


def _declarators(code: str, first: int, end: int, plain: re.Pattern[str]) -> list[re.Match[str]]:
    """Those of a plain declaration: of numbers, perhaps with values, and of arrays. Else none."""
    found, type = [], plain.match(code, first, end)
    position = type.end() if type else end
    while position < end:
        declarator = _DECLARATOR.match(code, position, end)
        if declarator is None or (declarator[4] and (declarator[1] or declarator[3])):
            return []
        found.append(declarator)
        position = declarator.end()
    return found


def _as_statement(text: str, declarator: re.Match[str]) -> str:
    start, end = declarator.span()
    return text[start : end - 1] + ";" if declarator[4] else blank(text[start:end])

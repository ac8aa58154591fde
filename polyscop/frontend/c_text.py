"""The little that is read from C text without the compiler: where comments, directives and brackets are."""

import re
from collections.abc import Iterator

from polyscop.support.diagnostics import InputError

_COMMENT = r"/\*.*?\*/|//(?:\\\n|[^\n])*"
_LITERAL = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)(?:\\\n|[^\n])*", re.M)
_PARTNERS = {")": "(", "]": "[", "}": "{"}


def blank(text: str) -> str:
    """Spaces in the place of `text`, so that all else stays on its line and in its column."""
    return "".join(
        letter if letter == "\n" else " " * len(letter.encode(errors="replace")) for letter in text
    )


def without_comments(text: str) -> str:
    """`text` with spaces for its comments and for what is within its strings, letter for letter."""

    def hidden(found: re.Match[str]) -> str:
        spaces = re.sub(r"[^\n]", " ", found[0])
        return spaces if found[0].startswith("/") else f"{found[0][0]}{spaces[2:]}{found[0][-1]}"

    return re.sub(f"{_COMMENT}|{_LITERAL}", hidden, text, flags=re.S)


def only_code(text: str) -> str:
    """Like `without_comments`, and without directives too."""
    return DIRECTIVE.sub(lambda found: re.sub(r"[^\n]", " ", found[0]), without_comments(text))


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def outermost_parts(code: str, file: str) -> Iterator[tuple[int, int]]:
    """The spans of `only_code` that end in a `;` or a `}` outside all brackets, and that of any rest.

    Raises `InputError` on coming to a bracket that has no partner.
    """
    start, opened = 0, list[int]()
    for found in re.finditer(r"[][(){};]", code):
        if found[0] in "([{":
            opened.append(found.start())
        elif found[0] != ";" and not (opened and code[opened[-1]] == _PARTNERS[found[0]]):
            raise _unmatched(code, opened[-1] if opened else found.start(), file)
        elif found[0] != ";":
            opened.pop()
        if not opened and found[0] in ";}":
            yield _from_first_word(code, start), found.end()
            start = found.end()
    if opened:
        raise _unmatched(code, opened[-1], file)
    if code[start:].strip():
        yield _from_first_word(code, start), len(code)


def _from_first_word(code: str, start: int) -> int:
    found = re.compile(r"\S").search(code, start)
    return found.start() if found else start


def _unmatched(code: str, offset: int, file: str) -> InputError:
    column = offset - code.rfind("\n", 0, offset)
    return InputError(f"{file}:{line_at(code, offset)}:{column}: error: this '{code[offset]}' has no partner")

"""The statements of a source file as a tree, with the names that each mentions."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import accumulate


@dataclass(frozen=True, slots=True)
class Mention:
    """A name with all that selects a part of it, such as `s`, `a[i][j]`, `*p` or `m->rows`."""

    name: str
    start: int
    end: int
    is_bare: bool  # Whether it is the name alone.
    reads: bool = True
    writes: bool = False
    is_call: bool = False  # In C, `at(a, i)` may still stand for an element.


class Form(Enum):
    SIMPLE = auto()
    COMPOUND = auto()  # A loop, an `if` or the like.
    BLOCK = auto()  # Statements in braces.
    FUNCTION = auto()  # Or whatever else does not run where it stands.


@dataclass(slots=True, eq=False)
class Construct:
    """A statement, which may hold others. `start` and `end` are offsets in its file."""

    form: Form
    start: int
    end: int
    mentions: list[Mention] = field(default_factory=list)  # Those outside `arms`.
    arms: list[list[Construct]] = field(default_factory=list)  # A loop's body; the two sides of an `if`.
    jumps: frozenset[str] = frozenset()  # The keywords by which control may leave it early or enter it.
    label: str = ""
    section: int = 0  # Differs between the branches of an `#if`.

    @property
    def children(self) -> list[Construct]:
        return [child for arm in self.arms for child in arm]

    def walk(self) -> Iterator[Construct]:
        yield self
        for child in self.children:
            yield from child.walk()


def compound(
    start: int, end: int, mentions: list[Mention], arms: list[list[Construct]], catches: tuple[str, ...] = ()
) -> Construct:
    """A statement with others in it. The jumps that it `catches` stay within it."""
    jumps = frozenset(word for arm in arms for child in arm for word in child.jumps if word not in catches)
    return Construct(Form.COMPOUND, start, end, mentions, arms, jumps)


class SourceFile:
    """`text` has one character for each column, and blanks in place of comments."""

    def __init__(self, language: str, original: str, text: str, constructs: list[Construct]) -> None:
        self.language, self.text = language, text
        self.whole = Construct(Form.FUNCTION, 0, len(text), arms=[constructs])
        self._starts = [0, *accumulate(len(line) + 1 for line in original.split("\n"))]

    def offset(self, line: int, column: int) -> int | None:
        """None if the file has no such line. Column 0 stands for the line's first word."""
        if not 0 < line < len(self._starts):
            return None
        start, end = self._starts[line - 1 : line + 1]
        return min(start + column - 1, end - 1) if column else end - len(self.text[start:end].lstrip())

    def place(self, offset: int) -> tuple[int, int]:
        """The line and the column."""
        line = bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1

    def path(self, offset: int) -> list[Construct]:
        """The constructs around an offset, outermost first."""
        found, level = [], [self.whole]
        while around := next((c for c in level if c.start <= offset < c.end), None):
            found.append(around)
            level = around.children
        return found

    def excerpt(self, start: int, end: int) -> str:
        """A stretch of the text on one line, without a final semicolon."""
        text = self.text[start:end]
        if self.language != "python":  # Their compilers count bytes.
            text = text.encode("latin-1", "replace").decode(errors="replace")
        return " ".join(text.split()).rstrip("; ")


def blanked(text: str) -> str:
    return " " * len(text)

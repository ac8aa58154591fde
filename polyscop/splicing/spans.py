"""Find the statements of a SCoP in the text of its file.

Debug info gives the first and the last token of each loop. No result depends on a span being the right one,
since whatever it holds is modelled anew.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from polyscop.analysis.loops import Loop
from polyscop.frontend.c_text import DIRECTIVE, only_code, without_comments
from polyscop.ir.debuginfo import text_field
from polyscop.loops.recipes import CannotGenerate
from polyscop.support.diagnostics import Location

NAME = re.compile(r"\b[A-Za-z_\x80-\xff][\w$\x80-\xff]*")
_LINE_DIRECTIVE = re.compile(r'[ \t]*#[ \t]*(?:line)?[ \t]*(\d+)(?:[ \t]+"((?:\\.|[^"\\])*)")?')
_LOOP_PRAGMA = re.compile(
    r"#\s*pragma\s+(omp|acc|clang\s+loop|GCC\s+(ivdep|unroll|novector)|(no)?unroll|ivdep)"
)
_SHARED_WORK = re.compile(r"#\s*pragma\s+(acc|omp(?!\s+(parallel\s+for|simd)\b))\b")
_DECLARATION = re.compile(r"(?!(?:else|do|goto|return|case)\b)\w+[\s*]+\w|(?:typedef|struct|union|enum)\b")
_BYTE_ORDER_MARK = "\xef\xbb\xbf"
_TOKEN = re.compile(r"""[\w.$\x80-\xff]+(?:(?<=[eEpP])[-+][\w.]+)?(?:\s*\()?|' *'|" *"|\+\+|--|.""", re.S)
_NESTING = {"(": 1, "{": 1, ")": -1, "}": -1}


@dataclass(frozen=True, slots=True, order=True)
class TextSpan:
    """Whole statements, by their offsets in the file."""

    start: int
    end: int

    def overlaps(self, other: "TextSpan") -> bool:
        return self.start < other.end and other.start < self.end


class CSource:
    """A C file with one character for each byte, so that columns are offsets and any encoding survives."""

    def __init__(self, data: bytes, name: str) -> None:
        self.text, self.name = data.decode("latin-1"), name
        plain = self.text.replace("\r\n", "\n ").replace("\r", "\n")
        self.uncommented, self.code = without_comments(plain), only_code(plain)
        self.newline = "\r\n" if "\r\n" in self.text else "\n"
        self._lines: list[
            tuple[int, str, int]
        ] = []  # Each line's offset, and the file and number that it has.
        file, number = name, 1
        for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n|$)", self.text):
            self._lines.append((line.start(), file, number))
            renumbered = "#" in self.uncommented[line.start() : line.end()] and _LINE_DIRECTIVE.match(line[0])
            number = int(renumbered[1]) if renumbered else number + 1
            file = _unquoted(renumbered[2]) if renumbered and renumbered[2] else file

    def offsets(self, file: str, line: int, column: int = 1) -> list[int]:
        """There may be several, after `#line`. Compilers drop leading folders from a file's name."""
        wanted = os.path.basename(file), line
        starts = (
            at
            for at, own, number in self._lines
            if number == line and (os.path.basename(own), line) == wanted
        )
        return [start + column - 1 for start in starts]

    def position(self, offset: int) -> tuple[int, int]:
        """The line's number, and how many bytes of it come before `offset`."""
        start, _, number = max(line for line in self._lines if line[0] <= offset)
        return number, offset - start

    def with_insertions(self, head: str, around: Mapping[TextSpan, tuple[str, str]]) -> str:
        """The text with `head` at its top, and with a pair of texts around each span."""
        done = len(_BYTE_ORDER_MARK) * self.text.startswith(_BYTE_ORDER_MARK)
        pieces = [self.text[:done], head]
        for span, (before, after) in sorted(around.items()):
            pieces += [self.text[done : span.start], before, self.text[span.start : span.end], after]
            done = span.end
        return "".join([*pieces, self.text[done:]])

    def loop_span(self, loop: Loop) -> TextSpan:
        """Raises `CannotGenerate` with the reason why the loop's text cannot be replaced."""
        ends = _recorded_ends(loop)
        if len(ends) < 2:
            raise CannotGenerate("it is no `for`, `while` or `do` statement")
        if not (starts := self.offsets(*ends[0])):
            raise CannotGenerate("it is in a header")
        start = next((at for at in starts if re.compile(r"(for|while|do)\b").match(self.code, at)), None)
        last = next((at for at in self.offsets(*ends[1]) if start is not None and at > start), None)
        if start is None or last is None or self._is_in_macro(start):
            raise CannotGenerate("it is inside a macro, or follows one")
        if loop.parent and re.search(r"#\s*pragma.*\b(collapse|ordered|tile)\b", self.uncommented[:start]):
            raise CannotGenerate("a pragma may join it with a loop around it")
        return self.checked(TextSpan(self._with_pragmas(start), self._statement_end(start, last)))

    def between_lines(self, file: str, before: int, after: int) -> TextSpan:
        """All that lies between two lines."""
        starts, ends = self.offsets(file, before + 1), self.offsets(file, after)
        if not starts or not ends or not (inside := self.uncommented[starts[-1] : ends[-1]]).strip():
            raise CannotGenerate("it is in a header")
        start = starts[-1] + len(inside) - len(inside.lstrip())
        return self.checked(TextSpan(start, start + len(inside.strip())))

    def checked(self, span: TextSpan) -> TextSpan:
        """`span`, if it can be put in braces and under a condition."""
        text = self.uncommented[span.start : span.end]
        if not _has_whole_conditionals(text) or not _is_balanced(self.code[span.start : span.end]):
            raise CannotGenerate("a preprocessor conditional crosses one of its ends")
        if _SHARED_WORK.search(text):
            raise CannotGenerate("it has a directive for a team of threads around it")
        return span

    def joined(self, spans: Sequence[TextSpan]) -> Iterator[TextSpan]:
        """The longest spans from one of `spans` to a later one in the same block."""
        pending = sorted(spans)
        while pending:
            first = pending[0]
            whole = next((joint for last in pending[:0:-1] if (joint := self._joint(first, last))), first)
            pending = [span for span in pending if span.start >= whole.end]
            yield whole

    def extended(self, span: TextSpan, places: Sequence[Location]) -> TextSpan:
        """`span` with the statements after it in its block, up to the last at one of `places`."""
        later = (at for place in places for at in self.offsets(place.file, place.line, place.column))
        ends = sorted((self.code.find(";", at) + 1 for at in later if at >= span.end), reverse=True)
        return next((joint for end in ends if (joint := self._joint(span, TextSpan(end, end)))), span)

    def with_arguments(self, start: int, end: int) -> str:
        """The name from `start` to `end`, and the parentheses after it if there are any."""
        opening = re.compile(r"\s*\(").match(self.code, end)
        return self.code[start : self._closing(opening.end()) if opening else end]

    def definitions(self, name: str, use: TextSpan) -> list[TextSpan]:
        """What seems to define `name` as a constant or as a function, outside the span that uses it."""
        word, found = re.escape(name), []
        if name in ("if", "for", "while", "switch"):
            return []
        for each in re.finditer(rf"\b{word}\s*(?:\([^;{{}}]*\)\s*(\{{)|(?:\[[^;]*\]\s*)?=(?!=))", self.code):
            statement = self.code[self.code.rfind(";", 0, each.start()) + 1 : each.start()]
            if each[1]:
                found.append(TextSpan(each.start(), self._closing(each.end())))
            elif re.search(r"\b(const|enum)\b[^()]*$", statement) and each.start() < use.start:
                found.append(TextSpan(each.start(), self.code.find(";", each.end())))
        return [span for span in found if not span.overlaps(use)]

    def _joint(self, first: TextSpan, last: TextSpan) -> TextSpan | None:
        between, whole = self.code[first.end : last.start], TextSpan(first.start, last.end)
        ends = (self.code[: span.start].rstrip()[-1:] for span in (first, last))
        if (
            last.start < first.end
            or not all(end in (";", "{", "}") for end in ends)
            or not _is_balanced(between)
        ):
            return None
        if self._declares_for_later(between, whole.end):
            return None
        try:
            return self.checked(whole)
        except CannotGenerate:
            return None

    def _declares_for_later(self, statements: str, end: int) -> bool:
        """Whether `statements` seem to declare a name that the rest of their block, from `end` on, has."""
        while (flat := re.sub(r"\([^(){}]*\)", "", re.sub(r"\{[^(){}]*\}", ";", statements))) != statements:
            statements = flat
        declarations = (each for each in map(str.strip, statements.split(";")) if _DECLARATION.match(each))
        names = {name for each in declarations for name in re.findall(r"(\w+)\s*(?:[=,[]|$)", each)}
        return not names.isdisjoint(NAME.findall(self.code, end, self._closing(end)))

    def _closing(self, offset: int) -> int:
        """The end of the first bracket from `offset` on that closes one from before."""
        depth = 0
        for bracket in re.compile(r"[(){}]").finditer(self.code, offset):
            if (depth := depth + _NESTING[bracket[0]]) < 0:
                return bracket.end()
        return len(self.code)

    def _statement_end(self, start: int, last: int) -> int:
        """`last` is where the last token but `;` is, or the macro or the macro's argument that gives it."""
        token = _TOKEN.match(self.code, last)
        if token is None:
            return len(self.code)
        end = token.end()
        for _ in range(self.code.count("(", start, end) - self.code.count(")", start, end)):
            end = self._closing(end)
        semicolon = token[0] != ";" and re.compile(r"\s*;").match(self.code, end)
        return semicolon.end() if semicolon else end

    def _is_in_macro(self, start: int) -> bool:
        """Whether a statement is an argument of a macro, or comes after one that may be a pragma."""
        before = self.code[:start].rstrip()
        if before.count("(") != before.count(")"):
            return True
        if before.endswith(")"):
            depths = accumulate(_NESTING.get(letter, 0) for letter in reversed(before))
            opening = len(before) - 1 - next((k for k, depth in enumerate(depths) if depth == 0), 0)
            return not re.search(r"\b(if|for|while|switch)\s*$", before[:opening][-80:])
        return not re.search(r"([;{}:]|\belse|\bdo)$", before[-8:])

    def _with_pragmas(self, start: int) -> int:
        """Where the directives start that must stay in front of the loop at `start`."""
        directives = list(DIRECTIVE.finditer(self.uncommented, len(self.code[:start].rstrip()), start))
        first = next((k for k, directive in enumerate(directives) if _LOOP_PRAGMA.search(directive[0])), None)
        if first is None:
            return start
        hashes = [self.uncommented.index("#", directive.start()) for directive in directives[first::-1]]
        return next((at for at in hashes if _has_whole_conditionals(self.uncommented[at:start])), hashes[0])


def _unquoted(name: str) -> str:
    """The name of a file, from the bytes within a string literal."""
    return re.sub(r"\\(.)", r"\1", name).encode("latin-1").decode(errors="replace")


def _recorded_ends(loop: Loop) -> list[tuple[str, int, int]]:
    """The file, line and column of a loop's first and last token, wherever it has been inlined."""
    module = loop.header.function.module
    listed = (module.node(latch.terminator.metadata.get("llvm.loop")).elements for latch in loop.latches)
    places = [node for elements in listed for node in map(module.node, elements) if node.kind == "DILocation"]
    files = (module.node(module.node(place.fields["scope"]).fields.get("file")) for place in places)
    return [
        (text_field(file, "filename"), int(place.fields.get("line", 0)), int(place.fields.get("column", 0)))
        for file, place in zip(files, places, strict=True)
    ]


def _is_balanced(code: str) -> bool:
    depths = list(accumulate((_NESTING[bracket] for bracket in re.findall(r"[(){}]", code)), initial=0))
    return min(depths) == depths[-1] == 0


def _has_whole_conditionals(text: str) -> bool:
    depth = 0
    for word in (directive[1] for directive in DIRECTIVE.finditer(text)):
        if depth == 0 and word.startswith(("el", "endif")):
            return False
        depth += word.startswith("if") - (word == "endif")
    return depth == 0

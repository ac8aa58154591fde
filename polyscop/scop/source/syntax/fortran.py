"""Split Fortran, in free or fixed form, into statements."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from polyscop.scop.source.syntax.tokens import Tokens
from polyscop.scop.source.syntax.tree import Construct, Form, SourceFile, blanked, compound

_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|!.*|^#.*""", re.M)
_CONTINUATION = re.compile(r"&\s*\n\s*&?")
_DOTTED = re.compile(r"\.[a-z]+\.", re.I)  # An operator such as `.and.`
_FIXED_WIDTH = 72

# These match a statement's tokens, joined by blanks and with all brackets emptied.
_OPENS = re.compile(
    r"(\w+ : )?(do( \d+)?( ,)?( \w+ =.*| (while|concurrent) \(.*)?|dowhile \(|(else ?)?if \( then"
    r"|select ?\w+ \(|block|(associate|where|forall) \()"
)
_CLOSES = re.compile(r"end ?(do|if|select|block|associate|where|forall)( \w+)?")
_ELSE = re.compile(r"else( ?if \( then| ?where( \()?)?( \w+)?")
_ASSIGNS = re.compile(r"\w+( \(| % \w+)* = .*")
_JUMPS = {"exit": "break", "cycle": "continue", "continue": None, "call": None}


@dataclass(frozen=True, slots=True)
class _Clause:
    """One statement as Fortran counts them, so that `end do` is one."""

    first: int  # Its tokens, after any label.
    end: int
    start: int  # The offset of its label, which is where flang places it, or else of its first token.
    label: str
    outline: str


def read_fortran(original: str, is_fixed_form: bool) -> SourceFile:
    text = _COMMENT.sub(lambda found: found[1] or blanked(found[0]), original)
    if is_fixed_form:
        text = _from_fixed_form(original, text)
    text = _CONTINUATION.sub(lambda found: blanked(found[0]), text)
    text = re.sub(r"(?<=\S)[^\S\n]*\n", lambda found: ";".ljust(len(found[0])), text)
    reader = _FortranReader(
        Tokens(_DOTTED.sub(lambda found: "+".ljust(len(found[0])), text), is_fortran=True)
    )
    text = re.sub(r"(?:^|(?<=;))\s*\d+\b", lambda label: blanked(label[0]), text)
    constructs: list[Construct] = []
    while reader.clauses:
        constructs += reader.sequence()
        del reader.clauses[-1:]  # An `end` or an `else` that nothing has opened.
    return SourceFile("fortran", original, text, constructs)


def _from_fixed_form(original: str, text: str) -> str:
    """Blank the comment lines, what lies past the margin, and each line break before a continuation."""
    lines = []
    for raw, line in zip(original.split("\n"), text.split("\n"), strict=True):
        kept = "" if raw[:1] in "cC*" else line[:_FIXED_WIDTH]
        is_continued = not kept[:5].strip() and "\t" not in kept[:6] and raw[5:6].strip() not in ("", "0")
        lines.append(("     \0" + raw[6:_FIXED_WIDTH] if kept and is_continued else kept).ljust(len(line)))
    return re.sub(r"\s*\0", lambda found: blanked(found[0]), "\n".join(lines))


def _clauses(tokens: Tokens) -> Iterator[_Clause]:
    ends = [position for position, token in enumerate(tokens.all) if token.text == ";"]
    for before, end in zip([-1, *ends], [*ends, len(tokens.all)], strict=True):
        label = tokens[before + 1].text if tokens[before + 1].text.isdigit() else ""
        position = first = before + 1 + bool(label)
        words = []
        while position < end:
            words.append(tokens[position].text)
            position = tokens.after(position)
        if words:
            yield _Clause(first, end, tokens[before + 1].start, label.lstrip("0"), " ".join(words))


class _FortranReader:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.clauses = list(_clauses(tokens))[::-1]  # Those still to be read, the next one last.
        self.last: _Clause | None = None

    def sequence(self, label: str = "") -> list[Construct]:
        """The statements up to an `end` or an `else`, or up to and with the one that has `label`."""
        found = []
        while self.clauses and not any(
            ending.fullmatch(self.clauses[-1].outline) for ending in (_CLOSES, _ELSE)
        ):
            clause = self._take()
            found.append(self._compound(clause) if _OPENS.fullmatch(clause.outline) else self._simple(clause))
            if label and self.last and self.last.label == label:
                break
        return found

    def _take(self) -> _Clause:
        self.last = self.clauses.pop()
        return self.last

    def _compound(self, head: _Clause) -> Construct:
        loop = re.match(r"(?:\w+ : )?do(?: 0*(\d+))?", head.outline)
        label = (loop and loop[1]) or ""
        arms = [self.sequence(label)]
        is_closed = bool(label and self.last and self.last.label == label)
        while self.clauses and not is_closed:
            clause = self._take()
            if _OPENS.fullmatch(clause.outline):  # An `else if` takes the `end if`.
                arms.append([self._compound(clause)])
            elif _ELSE.fullmatch(clause.outline):
                arms.append(self.sequence())
                continue
            is_closed = True
        assert self.last is not None
        mentions = self.tokens.mentions(head.first, head.end)
        catches = ("break", "continue") if loop else ("case",)
        return compound(head.start, self.tokens[self.last.end - 1].end, mentions, arms, catches)

    def _simple(self, clause: _Clause) -> Construct:
        tokens, word = self.tokens, clause.outline.split()[0]
        start, end = clause.start, tokens[clause.end - 1].end
        if _ASSIGNS.fullmatch(clause.outline) or word == "call":
            label = f"L{clause.label}" if clause.label else ""
            return Construct(Form.SIMPLE, start, end, tokens.mentions(clause.first, clause.end), label=label)
        if word in ("if", "where", "forall") and (rest := clause.outline.split(" ", 2)[2:]):
            first = tokens.after(clause.first + 1)
            body = self._simple(_Clause(first, clause.end, tokens[first].start, clause.label, rest[0]))
            return compound(start, end, tokens.mentions(clause.first + 1, first), [[body]])
        jump = _JUMPS.get(word, "case" if word == "case" else "goto")  # Declarations part statements too.
        return Construct(Form.SIMPLE, start, end, jumps=frozenset({jump} if jump else ()))

"""Split C or C++ into statements, without preprocessing it and without knowing its types.

A macro's use is so one statement or a part of one, as it is to the reader. `NAME(...)` before another
statement is taken to open a loop or a condition.
"""

from __future__ import annotations

import re
from bisect import bisect_right

from polyscop.scop.source.syntax.tokens import STRING, Tokens
from polyscop.scop.source.syntax.tree import Construct, Form, SourceFile, blanked, compound

_IGNORED = re.compile(
    rf"({STRING})|//(?:\\\r?\n|[^\n])*|/\*.*?\*/|^[ \t]*#(?:\\\r?\n|/\*.*?\*/|[^\n])*", re.M | re.S
)
_CONDITIONAL = re.compile(r"^[ \t]*#[ \t]*(if|el|endif)", re.M)
_CAUGHT = {
    "for": ("break", "continue"),
    "while": ("break", "continue"),
    "switch": ("break", "case"),
    "if": (),
}
_JUMPS = ("break", "continue", "return", "goto")


def read_c(original: str) -> SourceFile:
    text = _IGNORED.sub(lambda found: found[1] or blanked(found[0]), original)
    reader = _CReader(Tokens(text), original)
    return SourceFile("c", original, text, reader.sequence(0, len(reader.tokens.all)))


class _CReader:
    """Each method reads from the token at `first`, up to `last` at most."""

    def __init__(self, tokens: Tokens, original: str) -> None:
        self.tokens, self.changes, self.sections = tokens, [0], [0]
        opened = [0]
        for directive in _CONDITIONAL.finditer(original):
            opened = opened if directive[1] == "if" else opened[:-1] or [0]
            opened = opened if directive[1] == "endif" else [*opened, directive.end()]
            self.changes.append(directive.start())
            self.sections.append(opened[-1])

    def sequence(self, first: int, last: int) -> list[Construct]:
        found = []
        while first < last:
            construct, first = self.statement(first, last)
            found.append(construct)
        return found

    def statement(self, first: int, last: int) -> tuple[Construct, int]:
        """The statement, and the position after it."""
        tokens, word = self.tokens, self.tokens[first].text
        if tokens[first].is_name and word != "default" and tokens[first + 1].text == ":" and first + 2 < last:
            construct, end = self.statement(first + 2, last)
            construct.label = construct.label or word
        elif word == "{":
            end = tokens.after(first)
            construct = self._compound(first, end, first, [self.sequence(first + 1, end - 1)])
            construct.form = Form.BLOCK
        elif word in ("case", "default"):
            end = next((k + 1 for k in range(first, last) if tokens[k].text == ":"), last)
            construct = Construct(Form.SIMPLE, *self._extent(first, end), jumps=frozenset({"case"}))
        elif word == "do" and first + 1 < last:
            body, tail = self.statement(first + 1, last)
            end = min(tokens.after(tail + 1) + 1, last)
            construct = compound(
                *self._extent(first, end), tokens.mentions(tail, end), [[body]], _CAUGHT["for"]
            )
        elif (body_start := self._past_header(first)) and body_start < last:
            construct, end = self._headed(first, body_start, last)
        else:
            construct, end = self._simple(first, last)
        construct.section = self.sections[bisect_right(self.changes, construct.start) - 1]
        return construct, max(end, first + 1)

    def _past_header(self, first: int) -> int | None:
        tokens = self.tokens
        bracket = first + 1 + (tokens[first + 1].text == "constexpr")
        if tokens[bracket].text != "(":
            return None
        following = tokens[tokens.after(bracket)]
        is_macro = tokens[first].is_name and (following.is_name or following.text in ("{", *_CAUGHT))
        return tokens.after(bracket) if is_macro or tokens[first].text in _CAUGHT else None

    def _headed(self, first: int, body_start: int, last: int) -> tuple[Construct, int]:
        word = self.tokens[first].text
        body, end = self.statement(body_start, last)
        arms = [[body]]
        if word == "if" and self.tokens[end].text == "else" and end + 1 < last:
            otherwise, end = self.statement(end + 1, last)
            arms.append([otherwise])
        return self._compound(first, end, body_start, arms, _CAUGHT.get(word, ())), end

    def _simple(self, first: int, last: int) -> tuple[Construct, int]:
        """Up to a semicolon; or a function, a class or a namespace up to its closing brace."""
        tokens, end, is_assignment = self.tokens, first, False
        while end < last and tokens[end].text != ";" and (end == first or tokens[end].text not in _CAUGHT):
            is_assignment |= tokens[end].text == "=" and tokens[end - 1].text != "operator"
            if not is_assignment and (body := self._body(end)):
                return Construct(Form.FUNCTION, *self._extent(first, tokens.after(end)), arms=[body]), (
                    tokens.after(end)
                )
            end = tokens.after(end)
        end = min(end + (tokens[end].text == ";"), last)
        lambdas = next(filter(None, map(self._body, range(first, end))), [])
        jumps = frozenset({tokens[first].text}).intersection(_JUMPS)
        declared = self._only_declared(first, end)
        mentions = [mention for mention in tokens.mentions(first, end) if mention.start not in declared]
        arms = (
            [[Construct(Form.FUNCTION, lambdas[0].start, lambdas[-1].end, arms=[lambdas])]] if lambdas else []
        )
        return Construct(Form.SIMPLE, *self._extent(first, end), mentions, arms, jumps), end

    def _only_declared(self, first: int, end: int) -> set[int]:
        """The offsets of names that stand alone after a comma, as `t` does in `double s = 0, t;`."""
        tokens, found = self.tokens, set()
        while first < end:
            if tokens[first].text == "," and tokens[first + 2].text in (",", ";"):
                found.add(tokens[first + 1].start)
            first = tokens.after(first)
        return found

    def _body(self, brace: int) -> list[Construct]:
        """The statements in the braces that open here; none for those of an initializer."""
        inside = range(brace + 1, self.tokens.after(brace) - 1)
        if self.tokens[brace].text != "{" or all(self.tokens[k].text != ";" for k in inside):
            return []
        return self.sequence(inside.start, inside.stop)

    def _compound(
        self,
        first: int,
        end: int,
        body_start: int,
        arms: list[list[Construct]],
        catches: tuple[str, ...] = (),
    ) -> Construct:
        return compound(*self._extent(first, end), self.tokens.mentions(first, body_start), arms, catches)

    def _extent(self, first: int, end: int) -> tuple[int, int]:
        return self.tokens[first].start, self.tokens[end - 1].end

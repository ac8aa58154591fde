"""Find the references in a statement of C or Fortran from its tokens alone."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from polyscop.scop.source.syntax.tree import Mention

STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_TOKEN = re.compile(
    rf"{STRING}|\.?\d(?:[eEpP][-+]|[\w.'])*|[\w$\x80-\xff]+|->|::|\+\+|--|&&|\|\||<<=|>>=|[-+*/%&|^<>=!]=|\S"
)
_PAIRS = {"(": ")", "[": "]", "{": "}"}
_UPDATES = frozenset("+= -= *= /= %= &= |= ^= <<= >>= ++ --".split())
_STEPS = ("++", "--")
_KEYWORDS = frozenset("if else for while do switch case return sizeof".split())


@dataclass(frozen=True, slots=True)
class Token:
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_name(self) -> bool:
        first = self.text[:1]
        return (first.isalpha() or first in ("_", "$") or first > "\x7f") and self.text not in _KEYWORDS


class Tokens:
    """The tokens of a whole file. Beyond its ends there are empty ones."""

    def __init__(self, text: str, is_fortran: bool = False) -> None:
        self.is_fortran = is_fortran
        words = _TOKEN.finditer(text.lower() if is_fortran else text)
        self.all = [Token(word[0], word.start()) for word in words]
        self._closers: dict[int, int] = {}
        opened: list[int] = []
        for position, token in enumerate(self.all):
            if token.text in _PAIRS:
                opened.append(position)
            elif opened and token.text == _PAIRS[self.all[opened[-1]].text]:
                self._closers[opened.pop()] = position
        self._closers |= dict.fromkeys(opened, len(self.all) - 1)

    def __getitem__(self, position: int) -> Token:
        return self.all[position] if 0 <= position < len(self.all) else Token("", 0)

    def after(self, position: int) -> int:
        """The position after a token, or after the brackets that it opens."""
        return self._closers.get(position, position) + 1

    def mentions(self, first: int, last: int) -> list[Mention]:
        """The references that start from `first` up to, but not including, `last`."""
        return [mention for position in range(first, last) for mention in self._starting_at(position)]

    def _starting_at(self, position: int) -> Iterator[Mention]:
        token, before = self[position], self[position - 1]
        if token.is_name and before.text not in (".", "->", "%" if self.is_fortran else "."):
            end = self._past_selectors(position + 1)
            if before.is_name and not self.is_fortran:  # It is being declared.
                if self[position + 1].text in ("=", "(", "{"):
                    yield Mention(_name(token), token.start, token.end, True, reads=False, writes=True)
            elif self[end].text in _STEPS and self._is_dereference(position - 1):  # As in `*p++`.
                yield self._mention(token, position, end)
                yield self._mention(token, position - 1, end + 1)
            else:
                yield self._mention(token, position - self._is_dereference(position - 1), end)
        elif token.text == "(" and not (before.is_name or before.text in (")", "]") or self.is_fortran):
            close, is_dereferenced = self.after(position), self._is_dereference(position - 1)
            name = next((self[k] for k in range(position, close) if self[k].is_name), None)
            if name and (is_dereferenced or self[close].text in ("[", "->", ".")):
                yield self._mention(name, position - is_dereferenced, self._past_selectors(close))

    def _is_dereference(self, position: int) -> bool:
        before = self[position - 1]
        ends_operand = before.is_name or before.text[:1].isdigit() or before.text in ("]", *_STEPS)
        if before.text == ")":  # That of `if (c) *p = 0` ends none.
            ends_operand = self[self._past_selectors(position + 2)].text not in ("=", *_UPDATES)
        return self[position].text == "*" and not ends_operand and not self.is_fortran

    def _past_selectors(self, position: int) -> int:
        while True:
            text = self[position].text
            if text in ("[", "("):
                position = self.after(position)
            elif text in (("%",) if self.is_fortran else (".", "->")) and self[position + 1].is_name:
                position += 2
            else:
                return position

    def _mention(self, name: Token, first: int, end: int) -> Mention:
        following = self[end].text
        is_updated = following in _UPDATES or self[first - 1].text in _STEPS
        return Mention(
            _name(name),
            self[first].start,
            self[end - 1].end,
            is_bare=end == first + 1,
            reads=following != "=",
            writes=following == "=" or is_updated,
            is_call=not self.is_fortran and self[first] is name and self[end - 1].text == ")",
        )


def _name(token: Token) -> str:
    return token.text.encode("latin-1", "replace").decode(errors="replace")

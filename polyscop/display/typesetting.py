"""isl's sets and relations as mathematics, in HTML that needs no script, or in LaTeX.

    [n] -> { S[i0] -> A[1 + i0] : 0 <= i0 < n and i0 mod 2 = 0 }
    { S[i₀] → A[1 + i₀] : 0 ≤ i₀ < n ∧ i₀ mod 2 = 0 }

isl's own text is translated word by word, so what is shown is what `print` gives.
"""

import re
from collections.abc import Iterator

import islpy as isl
from markupsafe import Markup, escape

from polyscop.display.markup import element, joined
from polyscop.polyhedra.writing import relation_text

_WORDS = re.compile(r"floor\(|->|<=|>=|!=|[A-Za-z_]\w*'*\[?|\d+|\S| ", re.ASCII)
_PARAMETERS = re.compile(r"^\[[^\]]*\] -> ")
_NUMBERED = re.compile(r"([a-z])(\d+)")
_SYMBOLS = {  # In HTML and in LaTeX.
    "->": ("→", r"\to "),
    "<=": ("≤", r"\le "),
    ">=": ("≥", r"\ge "),
    "!=": ("≠", r"\ne "),
    "-": ("\N{MINUS SIGN}", "-"),
    "*": ("·", r"\cdot "),
    "and": ("∧", r"\land "),
    "or": ("\N{LOGICAL OR}", r"\lor "),
    "exists": ("∃", r"\exists "),
    "mod": ("mod", r"\bmod "),
    "false": ("false", r"\mathrm{false}"),
    "floor(": ("⌊", r"\lfloor "),
    "floor)": ("⌋", r"\rfloor "),
    "{": ("{", r"\{\,"),
    "}": ("}", r"\,\}"),
}
_BREAKS_AFTER = ("and", "or", ":", ";", "->")


def _words(relation: object) -> Iterator[str]:
    """Without the list of parameters. The parenthesis that ends a `floor` is `floor)`."""
    opened = []
    for word in _WORDS.findall(_PARAMETERS.sub("", str(relation))):
        if word.endswith("("):
            opened.append(word)
        yield "floor)" if word == ")" and opened and opened.pop() == "floor(" else word


def _is_name(word: str) -> bool:
    return word[0].isalpha() or word[0] == "_"


def html(relation: object) -> Markup:
    """Lines break only between constraints."""
    runs: list[list[Markup]] = [[]]
    for word in _words(relation):
        runs[-1].append(_html_word(word))
        runs += [[]] * (word in _BREAKS_AFTER)
    return element("span", joined((element("span", joined(run).strip()) for run in runs), " "), css="ps-math")


def _html_word(word: str) -> Markup:
    if word in _SYMBOLS:
        return escape(_SYMBOLS[word][0])
    if not _is_name(word) or word.endswith("["):
        return escape(word)
    name, primes = word.rstrip("'"), "\N{PRIME}" * word.count("'")
    if numbered := _NUMBERED.fullmatch(name):
        return joined([element("i", numbered[1]), element("sub", numbered[2]), primes])
    return element("i", name) + primes


def latex(relation: object) -> str:
    """An isl set or relation for LaTeX's math mode."""
    text = relation_text(relation) if isinstance(relation, isl.Set | isl.Map) else relation
    return "".join(map(_latex_word, _words(text)))


def _latex_word(word: str) -> str:
    if word in _SYMBOLS:
        return _SYMBOLS[word][1]
    if not _is_name(word):
        return rf"\{word}" if word in "$%#&" else word
    name = word.rstrip("'[")
    spelled, ending = name.replace("_", r"\_"), word[len(name) :]
    if ending.endswith("["):
        return rf"\mathrm{{{spelled}}}{ending}"
    if numbered := _NUMBERED.fullmatch(name):
        return f"{numbered[1]}{ending}_{{{numbered[2]}}}"
    return spelled + ending if len(name) == 1 else rf"\mathit{{{spelled}}}{ending}"

"""isl's sets and maps as a person would write them. isl still reads the text, as the same object.

    { S[i, j] -> S[i' = i, j' = 1 + j] : i < n and j >= 0 and j <= -2 + i }
    { S[i, j] -> S[i, j + 1] : i < n and 0 <= j < i - 1 }

isl's own text is rewritten, and the result is only used if it parses back to what it came from.
"""

import re
from collections.abc import Sequence

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.support.diagnostics import BudgetExceeded

WIDTH = 100
_OPERATIONS = 1_000_000
_NAME = r"[A-Za-z_]\w*'*"
_TERM = rf"(?:\d*{_NAME}|\d+)"
_SUM = re.compile(
    rf"(?:(?<=[\[(])|(?<=[,:<>=] )|(?<=and ))-?{_TERM}(?: [+-] {_TERM})+(?=[\]),;]| [<>=:}}]| and | or )"
)
_FLOOR = re.compile(r"\b(floor|mod|exists)\b")
_LONE_NAME = re.compile(rf"(?<!\w)\(({_NAME})\)(?= mod |/)")
_COMPARISON = re.compile(r" ([<>]=?) ")


def relation_text(relation: isl.Set | isl.Map) -> str:
    """A set or a map on one line, with only the parameters that it uses."""
    plain = str(relation)
    try:
        with budget(_OPERATIONS, "printing a relation"):
            text = _rewritten(_simplest_text(relation))
            return text if type(relation)(text).is_equal(relation) else plain
    except (BudgetExceeded, isl.Error):
        return plain


def _simplest_text(relation: isl.Set | isl.Map) -> str:
    """isl respells floors in a way that varies from run to run, so that is only done to get rid of some."""
    plain = str(relation.drop_unused_params())
    if not (floors := len(_FLOOR.findall(plain))):
        return str(relation.detect_equalities().coalesce().remove_redundancies().drop_unused_params())
    if isinstance(relation, isl.Map) and (formula := _formula_text(relation)):
        return formula
    simple = str(relation.detect_equalities().remove_redundancies().drop_unused_params())
    return simple if len(_FLOOR.findall(simple)) < floors else plain


def _formula_text(relation: isl.Map) -> str:
    """`S[t] -> u[t mod 2]`, where isl has an unnamed coordinate with constraints on it; else empty."""
    if not re.search(r"\bo\d+\b", str(relation)) or not relation.is_single_valued():
        return ""
    text = str(isl.PwMultiAff.from_map(relation).coalesce().drop_unused_params())
    return re.sub(r"(?<=[\w ]\[)\((.*?)\)(?=\](?: :|;| \}))", lambda m: m[1].replace("), (", ", "), text)


def named(relation: isl.Map, source: isl.Set, target: isl.Set | None = None) -> isl.Map:
    """`relation` with the names that the dimensions of these sets have, on its two sides."""
    for side, points in ((isl.dim_type.in_, source), (isl.dim_type.out, target)):
        for position, name in enumerate(points.get_var_names(isl.dim_type.set) if points else ()):
            relation = relation.set_dim_name(side, position, name) if name else relation
    return relation


def _rewritten(text: str) -> str:
    text = _LONE_NAME.sub(r"\1", text)
    opening, _, inside = _SUM.sub(_sorted_sum, text).removesuffix(" }").partition("{ ")
    return f"{opening}{{ {'; '.join(map(_piece, inside.split('; ')))} }}"


def _sorted_sum(found: re.Match[str]) -> str:
    """Positive terms first and the constant last, as far as both can be."""
    terms = re.findall(rf"([+-]) ?({_TERM})", found[0] if found[0][0] == "-" else f"+{found[0]}")
    terms.sort(key=lambda term: (term[1].isdigit(), term[0] == "-"))
    if terms[0][0] == "-" and terms[-1][0] == "+":
        terms.insert(0, terms.pop())
    return terms[0][0].strip("+") + " ".join(word for term in terms for word in term)[2:]


def _piece(text: str) -> str:
    tuples, colon, condition = text.partition(" : ")
    start, arrow, end = tuples.partition(" -> ")
    for name in re.findall(rf"({_NAME}) = ", end):  # A coordinate with a formula needs no name.
        if len(re.findall(rf"(?<![\w']){name}(?![\w'\[])", text)) == 1 or name.endswith("'"):
            end = re.sub(rf"(?<![\w']){name} = ", "", end)
    if condition and not re.search(r"\b(or|exists)\b", condition):
        condition = " and ".join(_chained(condition.split(" and ")))
    return start + arrow + end + colon + condition


def _chained(constraints: Sequence[str]) -> list[str]:
    """`0 <= j < i < n` for `i < n`, `j >= 0` and `j < i`."""
    chains = [_ascending(_COMPARISON.split(constraint)) for constraint in constraints]
    for chain in chains:
        while len(chain) > 1 and re.fullmatch(_NAME, chain[-1]):
            following = (
                other for other in chains if other is not chain and len(other) > 1 and other[0] == chain[-1]
            )
            if (other := next(following, None)) is None:
                break
            chain += other[1:]
            other.clear()
    return [_chain_text(chain) for chain in chains if chain]


def _chain_text(words: list[str]) -> str:
    """With `i < n - 1` for `i <= n - 2`, as a loop has it, and `n > 0` for a lone `0 < n`."""
    if words[-2:-1] == ["<="] and (bound := re.fullmatch(r"(.+) - (\d+)", words[-1])) and bound[2] != "1":
        words = [*words[:-2], "<", f"{bound[1]} - {int(bound[2]) - 1}"]
    if len(words) == 3 and words[0].lstrip("-").isdigit():
        words = [words[2], words[1].replace("<", ">"), words[0]]
    return " ".join(words)


def _ascending(words: list[str]) -> list[str]:
    return [word.replace(">", "<") for word in reversed(words)] if words[1:2] in ([">"], [">="]) else words


def filled(label: str, parts: Sequence[str], gap: str = " ") -> list[str]:
    """`parts` after `label`, on as many lines as `WIDTH` needs. The later ones are indented to match."""
    lines: list[str] = []
    for part in parts:
        if lines and len(label + lines[-1] + gap + part) <= WIDTH:
            lines[-1] += gap + part
        else:
            lines.append(part)
    return [(" " * len(label) if number else label) + line for number, line in enumerate(lines)]


def wrapped(label: str, text: str) -> list[str]:
    """The text of a relation after `label`. If it is too long, each piece starts a line of its own."""
    if len(label + text) <= WIDTH:
        return [label + text]
    lines: list[str] = []
    for piece in re.split(r"(?<=;) ", text):
        start = " " * (len(label) + 2) if lines else label
        tuples, colon, condition = piece.partition(" : ")
        if len(start + piece) <= WIDTH or not colon:
            lines.append(start + piece)
        else:
            lines += [
                f"{start}{tuples} :",
                *filled(" " * (len(label) + 4), re.split(r" (?=and |or )", condition)),
            ]
    return lines

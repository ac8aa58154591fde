"""The sets and relations that a user gives, as text or as islpy objects, cut into one piece for each use.

    "[n] -> { S[i] -> A[i - 1]; S[i] -> A[i + 1] }"    =>    two maps, in that order

Text is read piece by piece. That keeps accesses apart and in order, and lets an error quote the culprit.
"""

import re
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import islpy as isl

from polyscop.polyhedra.helpers import maps_in, sets_in
from polyscop.polyhedra.reading import parsed, text_problem
from polyscop.support.diagnostics import ArgumentError, InputError

Sets: TypeAlias = str | isl.BasicSet | isl.Set | isl.UnionSet | Sequence["Sets"]
Maps: TypeAlias = str | isl.BasicMap | isl.Map | isl.UnionMap | Sequence["Maps"]

_WHOLE = re.compile(r"\s*(?:\[([^\]]*)\]\s*->\s*)?\{([^{}]*)\}\s*")
_NAME = re.compile(r"\b[A-Za-z_]\w*\b(?!\s*[\[('])")
_KEYWORDS = frozenset("and or not implies mod exists true false".split())
_EXAMPLES = {isl.Set: "[n] -> { S[i] : 0 <= i < n }", isl.Map: "[n] -> { S[i] -> A[n - i] }"}


def sets_of(given: Sets, subject: str, parameters: Sequence[str] = ()) -> list[isl.Set]:
    """The sets in `given`. Text may use `parameters` without declaring them; `subject` is for errors."""
    if isinstance(given, str):
        return _pieces(given, isl.Set, subject, parameters)
    if isinstance(given, list | tuple):
        return [piece for each in given for piece in sets_of(each, subject, parameters)]
    if isinstance(given, isl.UnionSet):
        return sorted(sets_in(given), key=str)
    if isinstance(given, isl.BasicSet | isl.Set):
        return [isl.Set.from_basic_set(given) if isinstance(given, isl.BasicSet) else given]
    raise ArgumentError(f"{subject} must be isl text, an isl set or a list, not {type(given).__name__}")


def maps_of(given: Maps, subject: str, parameters: Sequence[str]) -> list[isl.Map]:
    """Like `sets_of`. In an object, the convex parts of a relation that is no function come apart too."""
    if isinstance(given, str):
        return _pieces(given, isl.Map, subject, parameters)
    if isinstance(given, list | tuple):
        return [piece for each in given for piece in maps_of(each, subject, parameters)]
    if isinstance(given, isl.UnionMap):
        return maps_of(sorted(maps_in(given), key=str), subject, parameters)
    if isinstance(given, isl.BasicMap):
        return [isl.Map.from_basic_map(given)]
    if isinstance(given, isl.Map):
        parts = sorted(map(isl.Map.from_basic_map, given.get_basic_maps()), key=str)
        return [given] if given.is_single_valued() else parts
    raise ArgumentError(f"{subject} must be isl text, an isl map or a list, not {type(given).__name__}")


def times_of(given: Maps | isl.Schedule, parameters: Sequence[str]) -> list[isl.Map]:
    """The maps from instances to times in a schedule, which may also be a tree or the text of one."""
    if isinstance(given, str) and re.search(r'\bdomain"?\s*:\s*"', given):
        if (tree := parsed(given, (isl.Schedule,), "schedule")) is None:
            raise InputError(f"schedule is not an isl schedule tree: {given[:200]!r}")
        given = tree
    return maps_of(given.get_map() if isinstance(given, isl.Schedule) else given, "schedule", parameters)


def _pieces(text: str, kind: Any, subject: str, parameters: Sequence[str]) -> list[Any]:
    text = re.sub(r"#.*", "", text.removeprefix("\ufeff"))
    if problem := text_problem(text):
        raise InputError(f"{subject} {problem}")
    if not (whole := _WHOLE.fullmatch(text)):
        raise InputError(f"{subject} is not written like {_EXAMPLES[kind]!r}: {text.strip()[:200]!r}")
    declared = [name.strip() for name in (whole[1] or "").split(",") if name.strip()]
    names = list(dict.fromkeys([*declared, *parameters]))
    return [_piece(body, kind, subject, names) for body in _between_semicolons(whole[2])]


def _between_semicolons(text: str) -> list[str]:
    depths = accumulate((c in "([") - (c in ")]") for c in text)
    cuts = [place for place, depth in enumerate(depths) if text[place] == ";" and depth <= 0]
    parts = (" ".join(text[start + 1 : end].split()) for start, end in pairwise([-1, *cuts, len(text)]))
    return [part for part in parts if part]


def _piece(body: str, kind: Any, subject: str, parameters: Sequence[str]) -> Any:
    def read(names: Sequence[str]) -> Any:
        text = f"[{', '.join(names)}] -> {{ {body} }}" if names else f"{{ {body} }}"
        return parsed(text, (kind,), subject) if kind is isl.Set or "->" in body else None

    if (piece := read(parameters)) is not None:
        return piece
    bound = {*_NAME.findall(body.partition(":")[0].partition("->")[0]), *parameters, *_KEYWORDS}
    missing = [name for name in dict.fromkeys(_NAME.findall(body)) if name not in bound]
    if missing and read([*parameters, *missing]) is not None:
        hint = f"declare the parameters before the brace: [{', '.join([*parameters, *missing])}] -> {{ ... }}"
    else:
        hint = f"write it like {_EXAMPLES[kind]!r}; it must be affine, so no variable may multiply another"
    raise InputError(
        f"{subject} has {body[:200]!r}, which is not an isl {kind.__name__.lower()}\n  hint: {hint}"
    )

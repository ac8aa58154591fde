"""Read isl text that a user wrote. Its parser trusts its input, so what could exhaust it is refused first."""

import re
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import islpy as isl

from polyscop.polyhedra.names import IslNames
from polyscop.scop import Scop
from polyscop.support.diagnostics import InputError

MAX_LENGTH = 50_000
MAX_NESTING = 100
MAX_TUPLE = 200
_LONG_NUMBER = re.compile(r"\b\d{40}")  # Those of 128-bit integers are shorter.


def read_isl(text: str, kinds: tuple[Any, ...], subject: str) -> Any:
    """`text` as the first of the isl classes `kinds` that takes it."""
    if problem := _problem(text):
        raise InputError(f"{subject} {problem}")
    if (parsed := _parsed(text, kinds, subject)) is not None:
        return parsed
    wanted = " or ".join(kind.__name__ for kind in kinds)
    raise InputError(f"{subject} is not an isl {wanted}: {text[:200]!r}")


def read_over_parameters(scop: Scop, body: str, kind: Any, wanted: str) -> Any:
    """`{ body }` as the isl class `kind`, with the SCoP's parameters. `wanted` is for the error."""
    names = ", ".join(parameter.name for parameter in scop.parameters)
    text, subject = f"[{names}] -> {{ {body} }}", repr(body[:200])
    problem = "cannot contain braces or semicolons" if re.search("[{};]", body) else _problem(text)
    if not problem and (parsed := _parsed(text, (kind,), subject)) is not None:
        return parsed
    raise InputError(f"{subject} {problem or f'is not {wanted}; the parameters are [{names}]'}")


def variable_names(scop: Scop, wanted: Sequence[str]) -> list[str]:
    """These names, changed where need be so that isl reads them and tells them from the parameters."""
    names = IslNames()
    for parameter in scop.parameters:
        names.fresh(parameter.name)
    return [names.fresh(name) for name in wanted]


def condition_text(points: isl.Set, names: Sequence[str] = ()) -> str:
    """The constraints of a set as isl text, with these names for its coordinates."""
    if not points.is_params():  # As parameters, since isl would print an equality inside the tuple.
        for position, name in enumerate(names):
            points = points.set_dim_name(isl.dim_type.set, position, name)
        first = points.dim(isl.dim_type.param)
        points = points.move_dims(isl.dim_type.param, first, isl.dim_type.set, 0, len(names)).params()
    return str(points).partition(":")[2].removesuffix("}").strip() or "true"


def _parsed(text: str, kinds: tuple[Any, ...], subject: str) -> Any:
    for kind in kinds:
        try:
            parsed = kind(text)
        except isl.Error:
            continue
        if _LONG_NUMBER.search(str(parsed)):
            raise InputError(f"{subject} has a number that is too large")
        return parsed
    return None


def _problem(text: str) -> str:
    if len(text) > MAX_LENGTH:
        return f"is longer than {MAX_LENGTH} characters"
    if max(accumulate((c in "([") - (c in ")]") for c in text), default=0) > MAX_NESTING:
        return "is too deeply nested"
    if any(part.count(",") > MAX_TUPLE for part in re.split("[;{]", text)):
        return "has too many dimensions"
    strange = re.search(r"[^\s -~]|[^\0-\x7f]|\^", text)
    return f"cannot contain {strange[0]!r}" if strange else ""

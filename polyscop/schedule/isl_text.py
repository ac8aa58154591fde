"""The isl text in schedules: read with the parameters of a SCoP, and written with names that isl reads."""

import re
from collections.abc import Sequence
from typing import Any

import islpy as isl

from polyscop.polyhedra.names import IslNames
from polyscop.polyhedra.reading import parsed, text_problem
from polyscop.scop import Scop
from polyscop.support.diagnostics import InputError


def read_isl(text: str, kinds: tuple[Any, ...], subject: str) -> Any:
    """`text` as the first of the isl classes `kinds` that takes it."""
    if (result := parsed(text, kinds, subject)) is not None:
        return result
    wanted = " or ".join(kind.__name__ for kind in kinds)
    raise InputError(f"{subject} is not an isl {wanted}: {text[:200]!r}")


def read_over_parameters(scop: Scop, body: str, kind: Any, wanted: str) -> Any:
    """`{ body }` as the isl class `kind`, with the SCoP's parameters. `wanted` is for the error."""
    names = ", ".join(parameter.name for parameter in scop.parameters)
    text, subject = f"[{names}] -> {{ {body} }}", repr(body[:200])
    problem = "cannot contain braces or semicolons" if re.search("[{};]", body) else text_problem(text)
    if not problem and (result := parsed(text, (kind,), subject)) is not None:
        return result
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

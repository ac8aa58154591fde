"""The lower bounds of a Fortran array, from what its references say.

    y(i - 1)    with the IR level's    y[n + i0]    and    i = 1 + i0        =>      the lower bound is -n

That serves declared, assumed and allocated bounds alike. Any answer only renames the array's elements.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

import islpy as isl

from polyscop.polyhedra.helpers import function_text
from polyscop.polyhedra.reading import parsed, text_problem
from polyscop.scop.model import MemoryAccess, Model, Statement

OUT = isl.dim_type.out


def lower_bound(model: Model, uses: Sequence[tuple[Statement, MemoryAccess]], position: int) -> str | None:
    """That of one subscript, as isl text in the parameters; None if no reference shows it."""
    for statement, access in uses:
        texts, rank = _subscripts(access.text), access.relation.dim(OUT)
        if access.exact and len(texts) == rank and (written := _function(model, statement, texts[position])):
            own = access.relation.project_out(OUT, rank - position, position).project_out(
                OUT, 0, rank - position - 1
            )
            gaps = written.sum(own.reset_tuple_id(OUT).neg()).intersect_domain(statement.domain).range()
            if gaps.is_singleton() and len(pieces := gaps.dim_max(0).coalesce().get_pieces()) == 1:
                return (
                    function_text(isl.PwAff.from_aff(pieces[0][1]))
                    if not pieces[0][1].involves_locals()
                    else None
                )
    return None


def _subscripts(reference: str) -> list[str]:
    """Those of the last part of a reference. Brackets within them are emptied, as they are not affine."""
    found = re.search(r"\(((?:[^()]|\([^()]*\))*)\)$", reference.lower())
    return re.sub(r"\w+\s*\([^()]*\)", "?", found[1]).split(",") if found else []


def _function(model: Model, statement: Statement, text: str) -> isl.Map | None:
    """A subscript as a function of the statement's instance; None unless it is affine."""
    loops = [model.describe(loop) for loop in statement.loops]
    names = {p.source_name: p.name for p in model.parameters} | {n.name: f"i{k}" for k, n in enumerate(loops)}
    if not re.fullmatch(r"[\w\s+*()-]+", text) or not set(re.findall(r"[a-z]\w*", text)) <= set(names):
        return None
    formula, dimensions = re.sub(r"[a-z]\w*", lambda word: names[word[0]], text), range(len(loops))
    parameters = ", ".join(parameter.name for parameter in model.parameters)
    whole = f"[{parameters}] -> {{ [{', '.join(f'i{k}' for k in dimensions)}] -> [({formula})] }}"
    function = None if text_problem(whole) else parsed(whole, (isl.Map,), "a subscript")
    variables = isl.Map.from_domain(statement.domain)
    for loop in loops:
        variables = variables.flat_range_product(isl.Map.from_pw_aff(loop.value(statement)))
    return None if function is None else variables.apply_range(function)

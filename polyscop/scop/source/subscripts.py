"""What the subscripts in the text of references say about an array's shape.

    y(i - 1)    with the IR level's    y[n + i0]  and  i = 1 + i0      =>      the lower bound is -n
    a[1][j]     with the IR level's    a[n + i0]  and  j = i0          =>      a[n + e] is a[1, e]

Either answer only renames the array's elements, one to one.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import reduce

import islpy as isl

from polyscop.polyhedra.helpers import function_text
from polyscop.polyhedra.reading import parsed, text_problem
from polyscop.scop.model import MemoryAccess, Model, Statement

OUT, SET = isl.dim_type.out, isl.dim_type.set
Uses = Sequence[tuple[Statement, MemoryAccess]]  # All those of one array.
_NAME = re.compile(r"\b[A-Za-z_]\w*")


def lower_bound(model: Model, uses: Uses, position: int, rank: int) -> str | None:
    """That of one of a Fortran array's `rank` subscripts, as isl text; None if no reference shows it."""
    for statement, access in uses:
        texts = subscript_texts(model, access)
        if len(texts) == rank and (written := _function(model, statement, texts[position])) is not None:
            own = access.relation.project_out(
                OUT, rank - position, access.relation.dim(OUT) - rank + position
            )
            own = own.project_out(OUT, 0, rank - position - 1).reset_tuple_id(OUT)
            gaps = written.sum(own.neg()).range()
            pieces = gaps.dim_max(0).coalesce().get_pieces() if gaps.is_singleton() else []
            if len(pieces) == 1 and not pieces[0][1].involves_locals():
                return function_text(isl.PwAff.from_aff(pieces[0][1]))
    return None


def elements_as_written(model: Model, uses: Uses) -> isl.Map | None:
    """From the model's elements to those of the references, if these differ from them and match them.

    They may have more subscripts. In Python they may also have others, for an array that is transposed,
    reversed or strided in memory. A negative subscript there counts from the end, and names no element.
    """
    texts = [subscript_texts(model, access) for _, access in uses]
    more = len(texts[0]) - uses[0][1].relation.dim(OUT)
    if len(set(map(len, texts))) != 1 or not texts[0] or (more <= 0 and model.language != "python"):
        return None
    pairs = []
    for (statement, access), subscripts in zip(uses, texts, strict=True):
        if (written := _function(model, statement, ", ".join(subscripts))) is None:
            return None
        pairs.append(access.relation.reverse().apply_range(written))
    elements = reduce(isl.Map.union, pairs).coalesce()
    if more <= 0:
        named = elements.range().intersect_params(model.assumed_context.intersect(model.context))
        own = isl.Map.identity(elements.domain().get_space().map_from_set()).reset_tuple_id(OUT)
        own = own.project_out(OUT, len(texts[0]), -more)
        is_negative = (not named.upper_bound_val(SET, k, -1).is_empty() for k in range(len(texts[0])))
        if elements.is_subset(own) or any(is_negative):
            return None
    return elements if elements.is_bijective() else None


def subscript_texts(model: Model, access: MemoryAccess) -> list[str]:
    """Those of an exact reference that names its array; else none. Calls within them become `?`."""
    text = access.text.lower() if model.language == "fortran" else access.text
    rest = text.removeprefix(access.array.source_name).strip()
    if not access.exact or rest == text or rest[:1] + rest[-1:] not in ("()", "[]"):
        return []
    return re.split(r",|\]\s*\[", re.sub(r"\w+\s*\([^()]*\)", "?", rest[1:-1]))


def _function(model: Model, statement: Statement, text: str) -> isl.Map | None:
    """Subscripts as a function of the statement's instances; None unless they are affine."""
    loops = [model.describe(loop) for loop in statement.loops]
    counters = [f"i{depth}" for depth in range(len(loops))]
    names = {parameter.source_name: parameter.name for parameter in model.parameters}
    names |= {loop.name: counter for loop, counter in zip(loops, counters, strict=True)}
    if not re.fullmatch(r"[\w\s+*(),-]+", text) or not set(_NAME.findall(text)) <= set(names):
        return None
    formulas = ", ".join(f"({part})" for part in _NAME.sub(lambda word: names[word[0]], text).split(","))
    parameters = ", ".join(parameter.name for parameter in model.parameters)
    whole = f"[{parameters}] -> {{ [{', '.join(counters)}] -> [{formulas}] }}"
    function = None if text_problem(whole) else parsed(whole, (isl.Map,), "a subscript")
    values = (isl.Map.from_pw_aff(loop.value(statement)) for loop in loops)
    variables = reduce(isl.Map.flat_range_product, values, isl.Map.from_domain(statement.domain))
    return None if function is None else variables.apply_range(function)

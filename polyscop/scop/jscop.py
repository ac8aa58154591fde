"""JSCoP, the JSON form in which Polly exports and imports SCoPs.

Polly matches statements, accesses and arrays by position, so it takes what is written here if it
models the same IR with one statement for each block.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import islpy as isl

from polyscop.scop.kinds import Origin

if TYPE_CHECKING:
    from polyscop.scop.model import Array, Scop, Statement


def region_name(scop: Scop) -> str:
    return f"%{scop.entry.name}---%{scop.exit.name}"


def jscop_file_name(scop: Scop) -> str:
    """The name under which Polly looks for the file."""
    return f"{scop.function.name}___{region_name(scop)}.jscop"


def to_jscop(scop: Scop, tree: isl.Schedule) -> dict[str, Any]:
    """Statements that `tree` leaves out, which a rewrite of scalars has removed, are left out."""
    times = {
        s.name: tree.get_map().intersect_domain(s.domain.universe(s.domain.space)) for s in scop.statements
    }
    return {
        "arrays": [_array(array) for array in scop.arrays if array.origin is Origin.EXPLICIT],
        "context": str(scop.context),
        "name": region_name(scop),
        "statements": [_statement(s, times[s.name]) for s in scop.statements if not times[s.name].is_empty()],
    }


def _array(array: Array) -> dict[str, Any]:
    sizes = ["*" if size is None else _size(size) for size in array.shape]
    return {"name": array.name, "sizes": sizes, "type": str(array.element_type)}


def _size(size: isl.PwAff) -> str:
    return str(isl.AstBuild.from_context(size.domain().params()).expr_from_pw_aff(size).to_C_str())


def _statement(statement: Statement, times: isl.UnionMap) -> dict[str, Any]:
    return {
        "accesses": [
            {"kind": "write" if access.is_write else "read", "relation": str(access.relation)}
            for access in statement.accesses
        ],
        "domain": str(statement.domain),
        "name": statement.name,
        "schedule": str(isl.Map.from_union_map(times).gist_domain(statement.domain)),
    }

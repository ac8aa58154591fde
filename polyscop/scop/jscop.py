"""JSCoP, the JSON form in which Polly exports and imports SCoPs.

Polly matches statements, accesses and arrays by position, so it takes what is written here if it
models the same IR with one statement for each block. It numbers what has no name in the IR.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import islpy as isl

from polyscop.ir import FunctionPrinter
from polyscop.scop.kinds import Origin
from polyscop.scop.polyhedra import maps_in

if TYPE_CHECKING:
    from polyscop.scop.model import Array, Scop, Statement


def region_name(scop: Scop) -> str:
    spellings = FunctionPrinter(scop.function).spellings
    return f"{spellings[scop.entry]}---{spellings[scop.exit]}"


def jscop_file_name(scop: Scop) -> str:
    """The name under which Polly looks for the file."""
    return f"{scop.function.name}___{region_name(scop)}.jscop"


def to_jscop(scop: Scop, tree: isl.Schedule) -> dict[str, Any]:
    """Statements that `tree` leaves out, which a rewrite of scalars has removed, are left out."""
    times = {one.get_tuple_name(isl.dim_type.in_): one for one in maps_in(tree.get_map())}
    names = _array_names(scop)
    return {
        "arrays": _arrays(names),
        "context": str(scop.context),
        "name": region_name(scop),
        "statements": [_statement(s, times[s.name], names) for s in scop.statements if s.name in times],
    }


def _array_names(scop: Scop) -> dict[Array, str]:
    """In the order of their first access."""
    arrays = dict.fromkeys(access.array for statement in scop.statements for access in statement.accesses)
    return {
        array: f"MemRef{number}{'__phi' if array.origin is Origin.PHI else ''}"
        if array.value is not None and not array.value.name
        else array.name
        for number, array in enumerate(arrays)
    }


def _arrays(names: dict[Array, str]) -> list[dict[str, Any]]:
    """The list is optional, and Polly aborts on a size that is no number. So it is empty if there is one."""
    listed = []
    for array in (array for array in names if array.origin is Origin.EXPLICIT):
        sizes = [
            isl.Set.from_pw_aff(size).plain_get_val_if_fixed(isl.dim_type.set, 0) for size in array.shape[1:]
        ]
        if any(size.is_nan() for size in sizes):
            return []
        listed.append(
            {"name": names[array], "sizes": ["*", *map(str, sizes)], "type": str(array.element_type)}
        )
    return listed


def _statement(statement: Statement, times: isl.Map, names: dict[Array, str]) -> dict[str, Any]:
    return {
        "accesses": [
            {
                "kind": "write" if access.is_write else "read",
                "relation": str(access.relation.set_tuple_name(isl.dim_type.out, names[access.array])),
            }
            for access in statement.accesses
        ],
        "domain": str(statement.domain),
        "name": statement.name,
        "schedule": str(times.gist_domain(statement.domain)),
    }

"""JSCoP, the JSON form in which Polly exports and imports SCoPs.

Polly matches statements, accesses, arrays and parameters by position, so it takes what is written here if
it models the same IR with one statement for each block. It numbers what has no name in the IR, and it sees
an array of fixed shape as flat unless each address is one `getelementptr`; the export does the same.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import islpy as isl

from polyscop.ir import ArrayType, ConstantInt, FunctionPrinter, GetElementPtr, MemoryInstruction
from polyscop.polyhedra.helpers import by_statement, integer
from polyscop.scop.exchange.polly_parameters import parameters_in_polly_order
from polyscop.scop.kinds import Origin
from polyscop.scop.model import Array, MemoryAccess, Model, Statement
from polyscop.support.entry import entry_point


def region_name(scop: Model) -> str:
    spellings = FunctionPrinter(scop.function).spellings
    return f"{spellings[scop.entry]}---{spellings[scop.exit]}"


@entry_point
def to_jscop(scop: Model, tree: isl.Schedule) -> dict[str, Any]:
    """`scop` under the schedule `tree` as a JSCoP document.

    It lacks the statements that `tree` lacks, which a rewrite of scalars has removed.
    """
    times = by_statement(tree.get_map())
    accesses: dict[Array, list[MemoryAccess]] = {}
    for access in (access for statement in scop.statements for access in statement.accesses):
        accesses.setdefault(access.array, []).append(access)
    views = {array: _View.of(array, number, accesses[array]) for number, array in enumerate(accesses)}
    listed = [view.listing() for array, view in views.items() if array.origin is Origin.EXPLICIT]
    flat = [array for array, view in views.items() if view.is_flattened]
    names, is_certain = parameters_in_polly_order(scop, flat)
    space = isl.Space.create_from_names(isl.DEFAULT_CONTEXT, set=[], params=names).params()
    context = scop.context.align_params(space)
    if not is_certain:  # With a parameter too many, Polly refuses the file rather than misread it.
        context = context.add_dims(isl.dim_type.param, 1)
        context = context.set_dim_name(isl.dim_type.param, len(names), "_".join(["check_order_of", *names]))
    statements = (s for s in scop.statements if s.name in times)
    return {
        # The list is optional, and Polly aborts on a size that is no number.
        "arrays": listed if all(listed) else [],
        "context": str(context),
        "name": region_name(scop),
        "statements": [
            _statement(statement, times[statement.name], views, space) for statement in statements
        ],
    }


@dataclass(frozen=True, slots=True)
class _View:
    """An array as Polly has it."""

    array: Array
    name: str
    sizes: list[int] | None  # All but the outermost; None unless they are constants.
    is_flattened: bool

    @staticmethod
    def of(array: Array, number: int, accesses: list[MemoryAccess]) -> _View:
        name = array.name
        if array.value is not None and not array.value.name:
            name = f"MemRef{number}{'__phi' if array.origin is Origin.PHI else ''}"
        found = [
            isl.Set.from_pw_aff(size).plain_get_val_if_fixed(isl.dim_type.set, 0)
            for size in array.shape[1:]
            if size
        ]
        sizes = (
            None
            if array.starts or any(size.is_nan() for size in found)
            else [size.to_python() for size in found]
        )
        return _View(array, name, sizes, bool(sizes) and any(_indexed_sizes(a) != sizes for a in accesses))

    def listing(self) -> dict[str, Any] | None:
        if self.sizes is None:
            return None
        sizes = ["*", *map(str, [] if self.is_flattened else self.sizes)]
        return {"name": self.name, "sizes": sizes, "type": str(self.array.element_type)}

    def relation(self, access: MemoryAccess) -> isl.Map:
        relation = access.relation
        if self.sizes and self.is_flattened:
            offset = isl.Aff.zero_on_domain(isl.LocalSpace.from_space(relation.get_space().range()))
            for k in range(len(self.sizes) + 1):
                offset = offset.set_coefficient_val(isl.dim_type.in_, k, integer(math.prod(self.sizes[k:])))
            relation = relation.apply_range(isl.Map.from_aff(offset))
        return relation.set_tuple_name(isl.dim_type.out, self.name)


def _indexed_sizes(access: MemoryAccess) -> list[int]:
    """The inner sizes that Polly reads from the `getelementptr` of an access. It drops a first index of 0."""
    address = access.value.pointer if isinstance(access.value, MemoryInstruction) else None
    if not isinstance(address, GetElementPtr) or address.pointer is not access.array.value:
        return []
    sizes, type = [], address.source_type
    for _ in address.indices[1:]:
        if not isinstance(type, ArrayType):
            return []
        sizes.append(type.count)
        type = type.element
    starts_at_zero = bool(sizes) and isinstance(first := address.indices[0], ConstantInt) and not first.value
    return sizes[1:] if starts_at_zero else sizes


def _statement(
    statement: Statement, times: isl.Map, views: dict[Array, _View], space: isl.Space
) -> dict[str, Any]:
    return {
        "accesses": [
            {
                "kind": "write" if access.is_write else "read",
                "relation": str(views[access.array].relation(access).align_params(space)),
            }
            for access in statement.accesses
        ],
        "domain": str(statement.domain.align_params(space)),
        "name": statement.name,
        "schedule": str(times.gist_domain(statement.domain).align_params(space)),
    }

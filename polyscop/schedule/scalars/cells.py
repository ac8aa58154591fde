"""The cells of scalars, and edits of the accesses to them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import islpy as isl

from polyscop.ir import Instruction, Phi, Value
from polyscop.scop import Scop
from polyscop.scop.model import Array, MemoryAccess, Origin, Statement

Use = tuple[Statement, MemoryAccess]


def uses_of(scop: Scop, *arrays: Array) -> list[Use]:
    return [(s, access) for s in scop.statements for access in s.accesses if access.array in arrays]


def written_cells(scop: Scop) -> list[Array]:
    """The scalars' own cells that the SCoP writes."""
    arrays = (access.array for s in scop.statements for access in s.accesses if access.is_write)
    return [a for a in dict.fromkeys(arrays) if a.origin is not Origin.EXPLICIT and a.value is not None]


def is_live_in(scop: Scop, cell: Array) -> bool:
    """Whether the cell is filled before the SCoP starts."""
    phi = cell.value
    return (
        cell.origin is Origin.PHI and isinstance(phi, Phi) and any(b not in scop.blocks for b in phi.blocks)
    )


def is_live_out(scop: Scop, cell: Array) -> bool:
    """Whether the cell is read after the SCoP."""
    if cell.origin is Origin.SCALAR and isinstance(cell.value, Instruction):
        return cell.value in scop.escaping
    return cell.origin is Origin.EXIT_PHI


def implicit_reads(statement: Statement) -> dict[Value, MemoryAccess]:
    return {a.value: a for a in statement.accesses if a.origin is not Origin.EXPLICIT and not a.is_write}


def with_statements(scop: Scop, statements: Sequence[Statement]) -> Scop:
    """The same SCoP with these statements, and with the arrays and the schedule that go with them."""
    if list(statements) == list(scop.statements):
        return scop
    needed = dict.fromkeys(access.array for statement in statements for access in statement.accesses)
    kept = [a for a in scop.arrays if a in needed or (a.origin is Origin.EXPLICIT and a.value is not None)]
    instances = isl.UnionSet("{ }")
    for statement in statements:
        instances = instances.union(isl.UnionSet.from_set(isl.Set.universe(statement.domain.get_space())))
    return replace(
        scop,
        statements=tuple(statements),
        arrays=tuple(dict.fromkeys([*kept, *needed])),
        schedule=scop.schedule.intersect_domain(instances),
    )


def redirect(
    scop: Scop, old: Array, new: Array, relation: Callable[[Statement, MemoryAccess], isl.Map]
) -> Scop:
    """Make every access to `old` go to the elements of `new` that `relation` gives for it."""

    def rewritten(statement: Statement) -> Statement:
        if all(access.array is not old for access in statement.accesses):
            return statement
        accesses = (
            replace(a, array=new, relation=relation(statement, a).set_tuple_name(isl.dim_type.out, new.name))
            if a.array is old
            else a
            for a in statement.accesses
        )
        return replace(statement, accesses=tuple(accesses))

    return with_statements(scop, [rewritten(statement) for statement in scop.statements])


def outer_iterations(statement: Statement, depth: int) -> isl.Map:
    """From each instance to the counters of its `depth` outermost loops: { S[i, j, k] -> [i, j] }."""
    identity = isl.Set.universe(statement.domain.get_space()).identity()
    projection = identity.project_out(isl.dim_type.out, depth, len(statement.loops) - depth)
    return projection.reset_tuple_id(isl.dim_type.out)

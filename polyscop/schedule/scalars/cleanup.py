"""Drop what a rewrite has left without a purpose: copies of a cell to itself, and values nobody reads."""

from dataclasses import replace

from polyscop.ir import Instruction, Load, Store, Undef, Value
from polyscop.ir.effects import has_side_effects
from polyscop.schedule.scalars.cells import is_live_out, with_statements, written_cells
from polyscop.schedule.scalars.timeline import position
from polyscop.scop import Scop
from polyscop.scop.model import Array, MemoryAccess, Origin, Statement


def remove_dead_code(scop: Scop) -> Scop:
    while True:
        read = {access.array for s in scop.statements for access in s.accesses if not access.is_write}
        unread = {cell for cell in written_cells(scop) if cell not in read and not is_live_out(scop, cell)}
        statements = [kept for statement in scop.statements if (kept := _pruned(statement, unread))]
        if statements == list(scop.statements) or not statements:
            return scop
        scop = with_statements(scop, statements)


def _pruned(statement: Statement, unread: set[Array]) -> Statement | None:
    useless = [
        access
        for access in statement.accesses
        if isinstance(access.value, Undef)  # It only stands for a mention in the source.
        or (access.is_write and (access.array in unread or _changes_nothing(statement, access)))
    ]
    accesses = [access for access in statement.accesses if access not in useless]
    instructions = list(statement.instructions)
    if statement.exit is None:
        stores = {access.value for access in useless if access.origin is Origin.EXPLICIT}
        needed = _needed([i for i in instructions if i not in stores], accesses)
        instructions = [instruction for instruction in instructions if instruction in needed]
        accesses = [access for access in accesses if access.is_write or access.value in needed]
    if (len(accesses), len(instructions)) == (len(statement.accesses), len(statement.instructions)):
        return statement
    if not any(access.is_write for access in accesses) and not any(map(has_side_effects, instructions)):
        return None
    return replace(statement, instructions=tuple(instructions), accesses=tuple(accesses))


def _needed(instructions: list[Instruction], accesses: list[MemoryAccess]) -> set[Value]:
    """The values that the writes and other effects of straight-line code depend on."""
    implicit = (access for access in accesses if access.is_write and access.origin is not Origin.EXPLICIT)
    needed = {value for write in implicit for value in write.stored_values}
    for instruction in reversed(instructions):
        if instruction in needed or has_side_effects(instruction):
            needed.add(instruction)
            needed.update(instruction.operands if instruction.opcode != "phi" else ())
    return needed


def _changes_nothing(statement: Statement, write: MemoryAccess) -> bool:
    """Whether `write` puts back what the statement has just read from the same place."""
    if write.origin is not Origin.EXPLICIT:
        values = write.stored_values
    elif isinstance(write.value, Store) and statement.exit is None:
        values = [write.value.value]
    else:
        return False
    same_array = [access for access in statement.accesses if access.array is write.array]
    reads = (a for a in same_array if not a.is_write and set(values) == {a.value})
    read = next((a for a in reads if a.origin is not Origin.EXPLICIT or isinstance(a.value, Load)), None)
    if read is None or not (read.exact and write.exact):
        return False
    start, end = position(statement, read), position(statement, write)
    if any(a.is_write and a is not write and start < position(statement, a) <= end for a in same_array):
        return False
    return read.relation.intersect_domain(statement.domain).is_equal(
        write.relation.intersect_domain(statement.domain)
    )

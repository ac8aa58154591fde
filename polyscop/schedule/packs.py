"""Which reads a `pack` step means."""

from polyscop.schedule.marks import Pack
from polyscop.schedule.nest import For, leaves
from polyscop.schedule.storage import named
from polyscop.scop import Scop
from polyscop.scop.model import Array, MemoryAccess, Statement
from polyscop.support.diagnostics import PolyscopError


def reads_in(scop: Scop, loop: For) -> dict[Array, dict[Statement, list[MemoryAccess]]]:
    """The reads of each array within `loop`, by statement and in their order there."""
    inside = {leaf.name for leaf in leaves(loop)}
    found: dict[Array, dict[Statement, list[MemoryAccess]]] = {}
    for statement in (statement for statement in scop.statements if statement.name in inside):
        for access in (access for access in statement.accesses if access.array.shape and not access.is_write):
            found.setdefault(access.array, {}).setdefault(statement, []).append(access)
    return found


def packs_for(
    scop: Scop, loop: For, array: str, statement: str | None, read: int | None
) -> dict[Pack, MemoryAccess | None]:
    """The directives that `Schedule.pack` puts on `loop`, each with its access if it is for only one."""
    reads = reads_in(scop, loop)
    arrays = named(array, list(reads), f"an array that loop {loop.name} reads")
    if statement is None and read is None:
        return {Pack(each.name): None for each in arrays}
    readers = [(reader, own) for each in arrays for reader, own in reads[each].items()]
    packs: dict[Pack, MemoryAccess | None] = {
        Pack(access.array.name, reader.name, reader.accesses.index(access)): access
        for reader, own in readers
        for number, access in enumerate(own, 1)
        if statement in (None, reader.name) and read in (None, number)
    }
    if not packs:
        known = ", ".join(f"{len(own)} in {reader.name}" for reader, own in readers)
        raise PolyscopError(f"loop {loop.name} has no such read of {array}; it has {known}")
    return packs

"""Integer totals that an inner loop only adds to, such as a count of all steps.

Each lane starts its share from 0, and the replay adds it to the total so far. `or` and `xor` do as well.
"""

from dataclasses import dataclass

from polyscop.analysis.loops import Loop
from polyscop.ir import Binary, Instruction, IntType, Phi, Select, Value


@dataclass(frozen=True, slots=True)
class InnerTotal:
    opcode: str
    links: frozenset[Instruction]  # The PHI and all that holds a version of it.


def totals_of(loop: Loop) -> dict[Phi, InnerTotal]:
    """The totals of an inner loop that start from what the loop around it has computed."""
    assert loop.parent is not None
    phis = (phi for phi in loop.header.phis if phi.value_from(loop.entering[0]) in loop.parent)
    return {phi: total for phi in phis if isinstance(phi.type, IntType) and (total := _total(phi, loop))}


def _total(phi: Phi, loop: Loop) -> InnerTotal | None:
    links: set[Instruction] = {phi}
    pending: list[Value] = [phi]
    while pending:
        users = [user for user in pending.pop().users if user in loop and user not in links]
        links.update(users)
        pending += users
    opcodes = {link.opcode for link in links if isinstance(link, Binary)}
    if (
        len(opcodes) != 1
        or not opcodes <= {"add", "or", "xor"}
        or phi.value_from(loop.latches[0]) not in links
    ):
        return None
    return (
        InnerTotal(opcodes.pop(), frozenset(links))
        if all(_passes_on(i, links) for i in links - {phi})
        else None
    )


def _passes_on(link: Instruction, links: set[Instruction]) -> bool:
    """Whether `link` holds the total exactly once."""
    own = [operand in links for operand in link.operands]
    if isinstance(link, Binary):
        return own.count(True) == 1
    return own == [False, True, True] if isinstance(link, Select) else isinstance(link, Phi) and all(own)

"""Reductions: accumulators whose updates could come in any order if their operator were exact.

    for (k...) C[i][j] += A[i][k] * B[k][j];      in memory: a load and a store of one element
    for (k...) s += a[k];                         through the PHI in a loop's header

Their dependences are real, since rounding depends on the order. They are only listed apart.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import islpy as isl

from polyscop.analysis.loops import Loop
from polyscop.ir import Instruction, Load, MemoryInstruction, Phi, Store, Type
from polyscop.ir.debuginfo import location
from polyscop.scop.dependences.accumulation import Accumulation, accumulation
from polyscop.scop.kinds import Origin
from polyscop.scop.model import MemoryAccess, Model, Statement
from polyscop.scop.source_names import value_name
from polyscop.support.diagnostics import Location

Placed = tuple[Statement, MemoryAccess]


@dataclass(frozen=True, slots=True, eq=False)
class Reduction:
    operator: str  # "+", "*", "min", "max", "and", "or" or "xor".
    is_unsigned: bool  # For "min" and "max".
    name: str  # The user's scalar or array.
    location: Location
    accesses: tuple[MemoryAccess, ...]  # Those that read and write the accumulator.
    instructions: tuple[Instruction, ...]  # All that its value flows through.
    loop: Loop | None  # The loop whose PHI holds the accumulator; None for one in memory.

    @property
    def operation(self) -> tuple[str, bool, Type]:
        """The operator, its signedness and its type. Reductions with the same three commute."""
        return self.operator, self.is_unsigned, self.instructions[0].type

    def __str__(self) -> str:
        return f"{self.operator} into {self.name}"


def find_reductions(scop: Model) -> list[Reduction]:
    """The reductions of `scop`: those in memory, and one for each loop that accumulates a scalar."""
    if scop.executable:
        return _at_source_level(scop, find_reductions(scop.executable))
    found = [reduction for statement in scop.statements for reduction in _in_memory(scop, statement)]
    for loop in dict.fromkeys(loop for statement in scop.statements for loop in statement.loops):
        found += filter(None, (_through_phi(scop, loop, phi) for phi in loop.header.phis))
    return found


def find_single_updates(scop: Model, reductions: list[Reduction]) -> list[Reduction]:
    """Statements that update each element only once, but with the operator that a reduction uses on it."""
    if scop.executable:
        return _at_source_level(scop, find_single_updates(scop.executable, find_reductions(scop.executable)))
    known = {(reduction.accesses[0].array, reduction.operator) for reduction in reductions}
    found = (update for statement in scop.statements for update in _in_memory(scop, statement, once=True))
    return [update for update in found if (update.accesses[0].array, update.operator) in known]


def _at_source_level(scop: Model, reductions: list[Reduction]) -> list[Reduction]:
    """Those of the executable model, with the accesses and the names that `scop` has for them."""
    lifted = []
    for reduction in reductions:
        own = [
            a
            for s in scop.statements
            for a in s.accesses
            if not set(a.stands_for).isdisjoint(reduction.accesses)
        ]
        lifted += [replace(reduction, name=own[0].array.source_name, accesses=tuple(own))] if own else []
    return lifted


def updates(statement: Statement, reduction: Reduction) -> list[MemoryAccess]:
    """The reduction's accesses in a statement, if they read, combine and write back one element."""
    own = [access for access in statement.accesses if access in reduction.accesses]
    is_update = len({access.is_write for access in own}) == 2
    return own if is_update and all(_same_element((statement, own[0]), (statement, a)) for a in own) else []


def _elements(statement: Statement, access: MemoryAccess) -> isl.Map:
    """The access's relation in a form that compares across the statements of one loop body."""
    return access.relation.intersect_domain(statement.domain).reset_tuple_id(isl.dim_type.in_)


def _same_element(first: Placed, second: Placed) -> bool:
    one, other = first[1], second[1]
    if one.array is not other.array:
        return False
    if one.exact and other.exact:
        return bool(_elements(*first).is_equal(_elements(*second)))
    pointers = [a.value.pointer for a in (one, other) if isinstance(a.value, MemoryInstruction)]
    return len(pointers) == 2 and pointers[0] is pointers[1]


def _in_memory(scop: Model, statement: Statement, once: bool = False) -> Iterator[Reduction]:
    """The reductions on array elements that `statement` stores to; with `once`, the single updates instead.

    The loads of `m[i] = m[i] > x ? m[i] : x` are in a subregion, and its store is in the statement after
    that.
    """
    choices = [s for s in scop.statements if s.exit is statement.blocks[0] and s.loops == statement.loops]
    pending = [(statement, access) for access in statement.accesses if _is_plain(access)]
    earlier = [(s, access) for s in choices for access in s.accesses if _is_plain(access)]
    while write := next((placed for placed in pending if placed[1].is_write), None):
        cell = [placed for placed in pending if _same_element(write, placed)]
        pending = [placed for placed in pending if placed not in cell]
        if all(access.is_write for _, access in cell):
            cell += [placed for placed in earlier if _same_element(write, placed)]
        accesses = tuple(access for _, access in cell)
        loads = [access.value for access in accesses if isinstance(access.value, Load)]
        stores = [access.value for access in accesses if isinstance(access.value, Store)]
        is_uniform = len({instruction.accessed_type for instruction in (*loads, *stores)}) == 1
        found = accumulation(loads, lambda _: True, stores) if loads and is_uniform else None
        if found and _elements(*write).is_injective() == once:
            name, place = write[1].array.source_name, write[1].location
            yield Reduction(
                found.operator, found.is_unsigned, name, place, accesses, found.instructions, None
            )


def _is_plain(access: MemoryAccess) -> bool:
    return access.origin is Origin.EXPLICIT and isinstance(access.value, MemoryInstruction)


def _through_phi(scop: Model, loop: Loop, phi: Phi) -> Reduction | None:
    found = accumulation([phi], loop.__contains__)
    if found is None or not _comes_round(loop, phi, found):
        return None
    accesses = tuple(
        access
        for statement in scop.statements
        if loop in statement.loops
        for access in statement.accesses
        if access.origin is not Origin.EXPLICIT and access.value in found.instructions
    )
    if all(access.is_write for access in accesses):  # A counter: it is recomputed, never read.
        return None
    update = next((i for i in found.instructions if not isinstance(i, Phi)), phi)
    return Reduction(
        found.operator,
        found.is_unsigned,
        value_name(scop.function, phi),
        location(update),
        accesses,
        found.instructions,
        loop,
    )


def _comes_round(loop: Loop, phi: Phi, found: Accumulation) -> bool:
    """Whether the next iteration, and the code after the loop, get the accumulator's latest value."""
    latest = [phi.value_from(latch) for latch in loop.latches]
    at_top = [phi] if all(block is loop.header for block, _ in loop.exit_edges) else []
    finals: list[object] = [*latest, *(at_top if loop.header not in loop.latches else [])]

    def escapes(link: Instruction) -> bool:
        return any(user not in loop for user in link.users)

    return all(value in found.instructions for value in latest) and not any(
        escapes(link) and link not in finals for link in found.instructions
    )

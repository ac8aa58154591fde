"""Recompute a cheap value in the statement that uses it.

    for i, k:                                for i, k:
        a = alpha * A[i][k]            =>        for j: C[i][j] += (alpha * A[i][k]) * B[k][j]
        for j: C[i][j] += a * B[k][j]

The definition dominates the use and ran in the same iteration of its loops, so repeating it is safe.
A load gives the same value again if nothing has written its element in between.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import islpy as isl

from polyscop.ir import Binary, Cast, Compare, Instruction, Load, Select, Value
from polyscop.schedule.scalars.cells import implicit_reads, outer_iterations, uses_of, with_statements
from polyscop.schedule.scalars.timeline import Timeline
from polyscop.scop import Scop
from polyscop.scop.model import Array, MemoryAccess, Origin, Statement

MAX_TREE_SIZE = 6  # Beyond this, reading a stored value is cheaper than computing it again.
_SLOW = ("fdiv", "frem", "sdiv", "udiv", "srem", "urem")


@dataclass
class _Tree:
    """What a statement needs in order to compute a value itself."""

    instructions: list[Instruction] = field(default_factory=list)  # Operands before their users.
    accesses: list[MemoryAccess] = field(default_factory=list)


def forward_operand_trees(scop: Scop, cells: Sequence[Array]) -> Scop:
    forwarder = _Forwarder(scop)
    return with_statements(scop, [forwarder.into(statement, cells) for statement in scop.statements])


class _Forwarder:
    def __init__(self, scop: Scop) -> None:
        self.scop, self.timeline = scop, Timeline(scop)
        self.homes: dict[Value, Statement] = {i: s for s in scop.statements for i in s.instructions}

    def into(self, user: Statement, cells: Sequence[Array]) -> Statement:
        if user.exit is not None:
            return user
        for value, read in implicit_reads(user).items():
            tree = _Tree()
            if (
                read.origin is Origin.SCALAR
                and read.array in cells
                and value in self.homes
                and self._grow(tree, value, user, 0)
            ):
                present = [i for i in user.instructions if i not in tree.instructions]
                kept = [a for a in user.accesses if a is not read]
                known = {access.value for access in kept if not access.is_write}
                added = [access for access in tree.accesses if access.value not in known]
                user = replace(user, instructions=(*tree.instructions, *present), accesses=(*added, *kept))
        return user

    def _grow(self, tree: _Tree, value: Value, user: Statement, depth: int) -> bool:
        """Add the instruction `value` and its operands to `tree`; False if it cannot be repeated."""
        if value in tree.instructions:
            return True
        home = self.homes[value]
        if home.exit is not None or home.loops != user.loops[: len(home.loops)]:
            return False
        if depth + len(tree.instructions) >= MAX_TREE_SIZE:
            return False
        if isinstance(value, Load):
            is_repeatable = self._reload(tree, value, home, user)
        elif isinstance(value, Binary | Cast | Compare | Select) and value.opcode not in _SLOW:
            is_repeatable = all(self._operand(tree, v, home, user, depth + 1) for v in value.operands)
        else:
            return False
        tree.instructions.append(value)
        return is_repeatable

    def _operand(self, tree: _Tree, value: Value, home: Statement, user: Statement, depth: int) -> bool:
        read = implicit_reads(home).get(value)
        if read is None and value not in home.instructions:
            return True  # A constant, an invariant load, or a function of counters and parameters.
        if value in self.homes:
            return self._grow(tree, value, user, depth)
        assert read is not None
        if isinstance(value, Instruction) and value.block in self.scop.blocks:
            return False
        if all(access.value is not value for access in tree.accesses):
            tree.accesses.append(replace(read, relation=_definition(user, home).apply_range(read.relation)))
        return True

    def _reload(self, tree: _Tree, load: Load, home: Statement, user: Statement) -> bool:
        access = next((a for a in home.accesses if a.value is load and a.origin is Origin.EXPLICIT), None)
        if access is None or not access.exact or load.type != access.array.element_type:
            return False
        definition = _definition(user, home)
        elements = definition.apply_range(access.relation)
        start, end = definition.apply_range(self.timeline.of(home, access)), self.timeline.at(user, -1)
        writes = [use for use in uses_of(self.scop, access.array) if use[1].is_write]
        tree.accesses.append(replace(access, relation=elements))
        return not self.timeline.is_touched_between(elements, start, end, writes)


def _definition(user: Statement, home: Statement) -> isl.Map:
    """From each instance of `user` to the instance of `home` whose values it sees."""
    return outer_iterations(user, len(home.loops)).set_tuple_name(isl.dim_type.out, home.name)

"""Group instructions into statements, and find the scalars that pass between them.

    body:  %x = load a[i]                   Stmt_body:    %x, the store, and the write of sum's PHI
           store %x, b[i]
           store 0, c[i]                    Stmt_body_b:  the second store
           %next = fadd %sum, %x

Instructions stay together if one uses the other, or if their memory accesses interleave, so the
statements of a block can run one after another.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from polyscop.analysis.loops import Loop
from polyscop.ir import Block, Constant, Instruction, Phi, Value
from polyscop.ir.effects import is_marker
from polyscop.passes.complex_parts import is_quotient_part
from polyscop.scop.detect.outline import Outline
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.kinds import Origin


@dataclass(frozen=True, slots=True)
class ImplicitAccess:
    """A read or write of the cell through which a scalar or a PHI passes between statements."""

    is_write: bool
    origin: Origin
    value: Value


@dataclass(eq=False, slots=True)
class Part:
    """A statement that has no name, domain or relations yet."""

    blocks: tuple[Block, ...]
    loops: tuple[Loop, ...]
    exit: Block | None
    members: list[Instruction]  # Its instructions, after the PHIs that it reads.
    accesses: dict[MemoryReference | ImplicitAccess, None] = field(default_factory=dict)
    incoming: dict[Value, dict[Block, Value]] = field(default_factory=dict)  # For each PHI that it writes.

    @property
    def instructions(self) -> tuple[Instruction, ...]:
        return tuple(i for i in self.members if not (isinstance(i, Phi) and i.block is self.blocks[0]))


class Parts:
    def __init__(self, outline: Outline, split: bool) -> None:
        self.outline, self.values, self.split = outline, outline.values, split
        self.references: dict[Instruction, list[MemoryReference]] = {}
        for reference in outline.references:
            self.references.setdefault(reference.instruction, []).append(reference)
        self.of_block: dict[Block, list[Part]] = {}  # By first block, in order.
        self._owner: dict[Value, Part] = {}
        self._writers: dict[tuple[Phi, Block], Part] = {}
        for block in outline.live:
            if outline.head(block) is block:
                self.of_block[block] = self._parts_of(block)
                self._owner |= {member: part for part in self.of_block[block] for member in part.members}
        for part in [part for parts in self.of_block.values() for part in parts]:
            self._find_accesses(part)
        for phi in outline.region.exit.phis if outline.exit_edges > 1 else ():
            self._write_phi(phi, Origin.EXIT_PHI)
        for value in outline.escaping:
            self._write_scalar(value)

    def _parts_of(self, first: Block) -> list[Part]:
        subregion, loops = self.outline.subregion_of.get(first), self.outline.loops_around(first)
        blocks = tuple(b for b in subregion.blocks if b in self.outline.live) if subregion else (first,)
        members = [
            instruction
            for block in blocks
            for instruction in block
            if (subregion or not instruction.is_terminator)
            and not is_marker(instruction)
            and instruction not in self.outline.row_finders
            and self.values.recomputed(instruction, blocks, loops) is None
        ]
        groups = self._independent_groups(first, members) if self.split and not subregion else [members]
        return [Part(blocks, loops, subregion.exit if subregion else None, group) for group in groups]

    def _independent_groups(self, block: Block, members: list[Instruction]) -> list[list[Instruction]]:
        groups = _Groups(members)
        for member in members:
            if not isinstance(member, Phi):
                groups.join(member, member.operands)
            elif block in member.blocks:  # The PHI's cell must be read before it is written again.
                groups.join(member, [member.value_from(block)])
        halves: dict[tuple[Value, ...], Instruction] = {}  # Both parts of a quotient come from one call.
        for call in filter(is_quotient_part, members):
            groups.join(call, [halves.setdefault(tuple(call.operands[1:]), call)])
        accesses = [member for member in members if member in self.references]
        last = {groups.leader(access): position for position, access in enumerate(accesses)}
        reach = [last[groups.leader(access)] for access in accesses]
        end = -1
        for position, access in enumerate(accesses):
            if position <= end:
                groups.join(access, [accesses[position - 1]])
            end = max(end, reach[position])
        ordered: dict[Value, list[Instruction]] = {groups.leader(access): [] for access in accesses}
        for member in members:
            ordered.setdefault(groups.leader(member), []).append(member)
        return list(ordered.values())

    def _find_accesses(self, part: Part) -> None:
        for member in part.members:
            if isinstance(member, Phi) and member.block is part.blocks[0]:
                self._write_phi(member, Origin.PHI)
                part.accesses[ImplicitAccess(False, Origin.PHI, member)] = None
                continue
            part.accesses |= dict.fromkeys(self.references.get(member, ()))
            used = (
                [v for b, v in member.incoming if b in part.blocks]
                if isinstance(member, Phi)
                else member.operands
            )
            for operand in used:
                self._read_scalar(operand, part)

    def _read_scalar(self, value: Value, part: Part) -> None:
        if isinstance(value, Constant | Block) or self._owner.get(value) is part:
            return
        if (
            value not in self.outline.row_finders
            and self.values.recomputed(value, part.blocks, part.loops) is None
        ):
            part.accesses[ImplicitAccess(False, Origin.SCALAR, value)] = None
            if isinstance(value, Instruction) and value in self.outline.region:
                self._write_scalar(value)

    def _write_scalar(self, value: Instruction) -> None:
        if value not in self._owner:
            self._owner[value] = self._part_at_end(value.block)
        self._owner[value].accesses[ImplicitAccess(True, Origin.SCALAR, value)] = None

    def _write_phi(self, phi: Phi, origin: Origin) -> None:
        for block, value in dict(phi.incoming).items():
            if block in self.outline.live:
                part = self._phi_writer(phi, block)
                self._read_scalar(value, part)
                part.accesses[ImplicitAccess(True, origin, phi)] = None
                part.incoming.setdefault(phi, {})[block] = value

    def _phi_writer(self, phi: Phi, block: Block) -> Part:
        """The statement that writes the cell of `phi` for the edge from `block`.

        It is the one that computes the value. PHIs that pass a value along to each other share a writer.
        """
        chain, value = [phi], phi.value_from(block)
        while isinstance(value, Phi) and value.block is phi.block is not block and value not in chain:
            chain.append(value)
            value = value.value_from(block)
        part = next(
            filter(None, (self._writers.get((link, block)) for link in chain)), self._owner.get(value)
        )
        if part is None or block not in part.blocks or not self.split:
            part = self._part_at_end(block)
        self._writers |= {(link, block): part for link in chain}
        return part

    def _part_at_end(self, block: Block) -> Part:
        """A statement for a write whose value no instruction of `block` has to compute."""
        first = self.outline.head(block)
        parts = self.of_block[first]
        if self.split and block not in self.outline.subregion_of:
            parts.append(Part((first,), self.outline.loops_around(first), None, []))
        return parts[-1]


class _Groups:
    """Disjoint sets of a block's instructions."""

    def __init__(self, members: Iterable[Instruction]) -> None:
        self._parent: dict[Value, Value] = {member: member for member in members}

    def leader(self, member: Value) -> Value:
        while self._parent[member] is not member:
            self._parent[member] = self._parent[self._parent[member]]
            member = self._parent[member]
        return member

    def join(self, member: Value, others: Iterable[Value]) -> None:
        for other in others:
            if other in self._parent:
                self._parent[self.leader(other)] = self.leader(member)

"""The accesses of each piece to variables, and the cells that they go to.

A variable has a cell for each *web*, a set of assignments that share readers. So a `t` that two nests both
use is two cells, and each can be expanded by itself. The source level shows them as one scalar again.

Some accesses of the source move nothing in the IR, where `w = 0; y = x + w` has become `y = x + 0`. They are
kept as *nominal* ones, so that dependences and legality are the source's. They go to cells of their own,
and their value is `undef` or `poison`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from polyscop.analysis.scev.evolution import has_evolution
from polyscop.ir import I8, Block, Constant, Instruction, Phi, Poison, Undef, Value
from polyscop.polyhedra.names import IslNames
from polyscop.scop.kinds import Origin
from polyscop.scop.model import Array
from polyscop.scop.source.flow import Flow, Slot, Stored
from polyscop.scop.source.pieces import Border, Piece, Site
from polyscop.scop.source.spots import Spot
from polyscop.scop.source.syntax import Construct, Form
from polyscop.scop.source.variables import TEMPORARY, Variable
from polyscop.scop.source_names import value_name

Web = tuple[Piece | None, Variable]  # One of its assignments; None stands for the value on entry.


@dataclass(frozen=True, slots=True)
class Transfer:
    """A read or a write of a variable."""

    is_write: bool
    variable: Variable
    cell: Array
    stored: Stored
    is_written: bool = True  # False for a read that only keeps the old value, where an `if` assigns none.
    writes_back: bool = False


class Cells:
    """`transfers` is the result. `flow.pieces` gains a piece for each cell that has to be filled on entry."""

    def __init__(self, flow: Flow) -> None:
        self.flow, self.pieces, self.variables, self.scop = flow, flow.pieces, flow.variables, flow.scop
        self.names = IslNames()
        for array in self.scop.arrays:
            self.names.fresh(array.name)
        ordered = self.pieces.in_order()
        self._assigned = {variable for piece in ordered for variable in piece.assigns}
        self._last = {spot: own[-1] for spot, own in self.pieces.by_spot().items()}
        self._inputs: dict[Value, Variable] = {}
        self._cells: dict[tuple[Web, Slot], Array] = {}
        self._parents: dict[Web, Web] = {}
        nominal = {piece: self._nominal_reads(piece) for piece in ordered}
        reads = [(piece, slot.variable) for (piece, _), slot in flow.reads.items()]
        reads += [(piece, variable) for piece in ordered for variable in nominal[piece]]
        self._reaching = {read: self._join_assignments(*read) for read in reads}
        self._nominal_webs = {self._web(self._reaching[p, v]) for p in ordered for v in nominal[p]}
        self.transfers = {
            piece: [*self._reads(piece, nominal[piece]), *self._writes(piece)] for piece in ordered
        }
        self.fillers = [
            self._filler(slot, value) for slot, value in flow.initial.items() if not self._enters(slot)
        ]

    def _filler(self, slot: Slot, value: Value) -> Piece:
        self.pieces.at.setdefault(Border.BEFORE, []).insert(0, piece := self.pieces.new(Border.BEFORE))
        self.transfers[piece] = [
            Transfer(True, slot.variable, self._cell((None, slot.variable), slot), Stored(value))
        ]
        return piece

    def _enters(self, slot: Slot) -> Phi | None:
        """The PHI of the SCoP's entry whose first value the slot starts with. Code generation fills those."""
        value = self.flow.initial.get(slot)
        return value if isinstance(value, Phi) and value.block is self.scop.entry else None

    def _cell(self, assignment: Web, slot: Slot) -> Array:
        web, variable = self._web(assignment), slot.variable
        if (web, slot) not in self._cells:
            phi = self._enters(slot) if web == self._web((None, variable)) else None
            origin, name = Origin.PHI if phi else Origin.SCALAR, self.names.fresh(f"Cell_{variable.name}")
            value = phi or Undef.get(slot.type)
            self._cells[web, slot] = Array(name, variable.name, origin, value, slot.type, variable=variable)
        return self._cells[web, slot]

    # What each piece reads and writes.

    def _spots(self, piece: Piece) -> list[Spot]:
        """The statements that end with `piece`."""
        return [spot for spot in piece.spots if self._last[spot] is piece]

    def _stated_reads(self, piece: Piece) -> list[Variable]:
        return [v for spot in piece.spots for v, use in self.variables.uses(spot).items() if use.reads]

    def _may_keep(self, piece: Piece) -> list[Variable]:
        """The variables that `piece` assigns on some of its paths only."""
        writes = (
            (s, v) for s in self._spots(piece) for v, use in self.variables.uses(s).items() if use.writes
        )
        return [v for spot, v in writes if len(piece.spots) > 1 or not self._assigns(spot, spot.construct, v)]

    def _assigns(self, spot: Spot, construct: Construct, variable: Variable) -> bool:
        if construct.form is Form.SIMPLE or spot.is_header:
            use = self.variables.uses(Spot(spot.frame, construct, spot.is_header)).get(variable)
            return use is not None and use.writes
        in_arms = [any(self._assigns(spot, inner, variable) for inner in arm) for arm in construct.arms]
        return all(in_arms) and len(in_arms) == (1 if construct.form is Form.BLOCK else 2)

    def _nominal_reads(self, piece: Piece) -> list[Variable]:
        stated = [*self._stated_reads(piece), *self._may_keep(piece)] if self._spots(piece) else []
        real = {slot.variable for (reader, _), slot in self.flow.reads.items() if reader is piece}
        found = [v for v in stated if (v in self._assigned or v.is_data) and self.variables.is_scalar(v)]
        return [v for v in dict.fromkeys([*found, *self._unstated_inputs(piece)]) if v not in real]

    def _unstated_inputs(self, piece: Piece) -> Iterator[Variable]:
        """The data from before the SCoP that `piece` takes without naming it, as a macro may."""
        if piece.spots and self.variables.is_python:
            return
        for value in (operand for instruction in piece.instructions for operand in instruction.operands):
            is_inner = isinstance(value, Instruction) and value.block in self.scop.blocks
            if is_inner or isinstance(value, Constant | Block) or has_evolution(value):
                continue
            holders = self.variables.holders(value)
            if set(holders).isdisjoint(self._stated_reads(piece)):
                name = value_name(self.scop.function, value)
                fresh = Variable(name if name.isidentifier() else TEMPORARY, is_data=True)
                yield next(
                    (v for v in holders if v not in self._assigned), self._inputs.setdefault(value, fresh)
                )

    def _reads(self, piece: Piece, nominal: list[Variable]) -> Iterator[Transfer]:
        hidden = set(self._may_keep(piece)).difference(self._stated_reads(piece))
        reads = [(slot, value) for (reader, value), slot in self.flow.reads.items() if reader is piece]
        for slot, value in [*reads, *((_nominal(variable), Undef.get(I8)) for variable in nominal)]:
            cell = self._cell(self._reaching[piece, slot.variable], slot)
            yield Transfer(False, slot.variable, cell, Stored(value), slot.variable not in hidden)

    def _writes(self, piece: Piece) -> Iterator[Transfer]:
        stated = [
            v for spot in self._spots(piece) for v, use in self.variables.uses(spot).items() if use.writes
        ]
        for variable in piece.assigns:
            writes = [
                (s, stored)
                for (p, s), stored in self.flow.writes.items()
                if p is piece and s.variable is variable
            ]
            is_read = self._web((piece, variable)) in self._nominal_webs
            is_stated = variable in stated and self.variables.is_scalar(variable)
            if is_read if writes else is_stated:
                writes.append((_nominal(variable), Stored(Poison.get(I8))))
            for slot, stored in writes:
                cell = self._cell((piece, variable), slot)
                yield Transfer(True, variable, cell, stored, writes_back=variable in self._may_keep(piece))

    # Webs.

    def _web(self, assignment: Web) -> Web:
        while assignment in self._parents:
            assignment = self._parents[assignment]
        return assignment

    def _join_assignments(self, reader: Piece, variable: Variable) -> Web:
        """Put the assignments that may reach a read into one web."""
        found, pending, seen = list[Web](), [(reader.site, self.pieces.earlier(reader))], set[Site]()
        while pending:
            site, earlier = pending.pop()
            last = next(
                (piece for piece in reversed(earlier) if variable in piece.assigns or piece.arms), None
            )
            if last and last.arms:
                pending += [(arm, self.pieces.at[arm]) for arm in last.arms]
            elif last or site is Border.BEFORE:
                found.append((last, variable))
            elif site not in seen:
                seen.add(site)
                pending += self.pieces.before(site)
        first, *others = dict.fromkeys(map(self._web, found or [(None, variable)]))
        self._parents |= dict.fromkeys(others, first)
        return first


def _nominal(variable: Variable) -> Slot:
    return Slot(variable, I8, -1)

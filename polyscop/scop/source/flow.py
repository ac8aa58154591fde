"""Undo SSA: find the variable from which each piece gets each value that it needs.

    for.cond:  %s = phi [0.0, %before], [%sum, %body]        s = 0;         writes s, with the value 0.0
    body:      %sum = fadd %s, %x                      =>    s += x;        reads %s from s, writes %sum to it

To see whether a variable can supply a value, we walk back along all paths, through PHIs, to the pieces that
assign it. Each of those must be able to store the value that the walk arrives with. The source's text and its
debug info only say which variables to try. So the result holds for the IR whatever they say.

If no variable of the source will do, the assignments that are missing are added, as they are for a macro or
where there is no text. The last resort is a temporary, which always works.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

from polyscop.ir import Block, Instruction, Phi, Select, Type, Undef, Value
from polyscop.scop.kinds import Origin
from polyscop.scop.model import Array
from polyscop.scop.source.pieces import Arm, Border, Piece, Pieces, Site
from polyscop.scop.source.variables import TEMPORARY, Variable

_MAX_SLOTS = 4


@dataclass(frozen=True, slots=True)
class Slot:
    """A variable has one for each value that it holds at a time: two for a complex number."""

    variable: Variable
    type: Type
    number: int = 0


@dataclass(frozen=True, slots=True)
class Stored:
    """A value; or a PHI with what each edge out of a subregion brings for it."""

    value: Value
    incoming: tuple[tuple[Block, Value], ...] = ()

    @property
    def choices(self) -> list[Value]:
        return [value for _, value in self.incoming] or [self.value]


class LostSelect(Exception):
    """No variable holds the result of a folded `if`, which therefore has to stay one statement."""


class _Licence(Enum):
    NONE = auto()  # Only the known assignments count.
    TO_ADD = auto()  # Missing ones may be added.
    TO_COPY = auto()  # Each edge into a PHI gets one.


class Flow:
    """`reads`, `writes` and `initial` are the result. `pieces` gains the assignments that were missing."""

    def __init__(self, pieces: Pieces) -> None:
        self.pieces, self.variables, self.scop, self.outline = (
            pieces,
            pieces.variables,
            pieces.scop,
            pieces.outline,
        )
        self.owner: dict[Value, Piece] = {i: piece for piece in pieces.in_order() for i in piece.instructions}
        self.results: dict[Piece, Array] = {}  # The pieces that hand a value on, with its cell.
        for cell in self._outliving_cells():
            pieces.at.setdefault(Border.AFTER, []).append(piece := pieces.new(Border.AFTER))
            self.results[piece] = cell
        self._temporaries: dict[Value, Variable] = {}
        self._phi_cells: dict[
            Phi, Variable
        ] = {}  # Each is written on all edges, and read where its PHI stands.
        self._copiers: set[Piece] = set()  # Those that copy a PHI into its temporary.
        while not self._solve():
            pass

    def _outliving_cells(self) -> list[Array]:
        written = {
            a.array: None for statement in self.scop.statements for a in statement.accesses if a.is_write
        }
        escaping = (
            cell for cell in written if cell.origin is Origin.SCALAR and cell.value in self.scop.escaping
        )
        return [*escaping, *(cell for cell in written if cell.origin is Origin.EXIT_PHI)]

    def _solve(self) -> bool:
        """Supply every value. False if that took new assignments, which may undo what was found before."""
        self.reads: dict[tuple[Piece, Value], Slot] = {}
        self.writes: dict[tuple[Piece, Slot], Stored] = {}
        self.initial: dict[Slot, Value] = {}  # What a slot holds when the SCoP starts.
        self.held: dict[tuple[Site, Slot], Value] = {}  # Likewise when a site starts, after its PHIs.
        self._wanted = {
            (piece, value): None for piece in self.pieces.in_order() for value in self._operands(piece)
        }
        self._additions: dict[Hashable, Callable[[], None]] = {}
        self._log: list[tuple[dict[Any, Any], Hashable]] = []
        while wanted := [key for key in self._wanted if key not in self.reads and self.needs(*key)]:
            for piece, value in wanted:
                if not self._supply(piece, value, _Licence.TO_ADD):
                    self._through_temporary(piece, value)
                if self._additions:
                    for add in self._additions.values():
                        add()
                    return False
        return True

    def _operands(self, piece: Piece) -> Iterator[Value]:
        if (cell := self.results.get(piece)) and cell.value:
            yield cell.value
        for instruction in piece.instructions:
            if isinstance(instruction, Phi):
                yield from (value for block, value in instruction.incoming if block in piece.blocks)
            else:
                yield from instruction.operands

    def needs(self, piece: Piece, value: Value) -> bool:
        """Whether `piece` can neither compute `value` nor take it from before the SCoP."""
        if piece.site is Border.AFTER and isinstance(value, Phi) and value.block is self.scop.exit:
            return True
        if not isinstance(value, Instruction) or value.block not in self.scop.blocks:
            return False
        if value in piece.instructions or value in self.outline.row_finders:
            return False
        return self.outline.values.recomputed(value, piece.blocks, piece.loops) is None

    # Choosing a variable.

    def _supply(self, piece: Piece, value: Value, licence: _Licence) -> bool:
        if (piece, value) in self.reads:
            return True
        if isinstance(value, Phi) and (piece in self._copiers or self._is_choice(piece, value)):
            cell = self._phi_cells.setdefault(value, Variable(TEMPORARY))
            return self._attempt(piece, value, Slot(cell, value.type), _Licence.TO_COPY)
        uses = {v: use for spot in piece.spots for v, use in self.variables.uses(spot).items()}
        mentioned = [v for v, use in uses.items() if use.reads or piece.is_compound]
        holders = [
            v
            for v in self.variables.holders(value)
            if v in mentioned or piece.instructions or v not in piece.assigns
        ]
        likely = sorted(holders, key=lambda variable: variable not in mentioned)
        assigned = (
            v for other in self.pieces.in_order() for v in other.assigns if v.frame and piece in self.results
        )
        for variable in dict.fromkeys(
            [*(v for v in likely if v in mentioned), *mentioned, *likely, *assigned]
        ):
            slots = (
                Slot(variable, value.type, number)
                for number in range(_MAX_SLOTS if piece.spots or likely else 1)
            )
            if any(self._attempt(piece, value, slot, _Licence.NONE) for slot in slots):
                return True
        webs = [self.variables.web(value)] if isinstance(value, Phi) else []
        others = [*likely, *webs] if licence is _Licence.TO_ADD else []
        return any(self._attempt(piece, value, Slot(variable, value.type), licence) for variable in others)

    def _attempt(self, piece: Piece, value: Value, slot: Slot, licence: _Licence) -> bool:
        earlier = self.pieces.earlier(piece)
        read = partial(self._note, self.reads, (piece, value), slot)
        return self._or_undo(lambda: read() and self._walk(slot, piece.site, earlier, Stored(value), licence))

    def _through_temporary(self, piece: Piece, value: Value) -> None:
        """One that is written where the value is made, and nowhere else. A PHI's is copied from another."""
        assert isinstance(value, Instruction)
        if value in self.pieces.source.members and value not in self.owner:
            raise LostSelect
        variable = self._temporaries.setdefault(value, Variable(TEMPORARY))
        maker = self.owner.get(value) or self._new_maker(value)
        self.reads[piece, value] = slot = Slot(variable, value.type)
        self.writes[maker, slot] = Stored(value)
        self._wanted[maker, value] = None
        maker.assigns[variable] = None

    def _new_maker(self, value: Instruction) -> Piece:
        site = Border.AFTER if value.block is self.scop.exit else self.outline.head(value.block)
        pieces = self.pieces.at.setdefault(site, [])
        if site is not value.block and site is not Border.AFTER:
            return next(piece for piece in pieces if piece.exit)
        pieces.insert(0, maker := self.pieces.new(site))
        self.owner[value] = maker
        self._copiers.add(maker)
        return maker

    # Walking back.

    def _walk(self, slot: Slot, site: Site, earlier: list[Piece], stored: Stored, licence: _Licence) -> bool:
        """Whether `slot` can hold `stored` once the `earlier` pieces of `site` have run."""
        if all(isinstance(value, Undef) for value in stored.choices):
            return True
        for piece in reversed(earlier):
            if piece.folded and not stored.incoming:
                return all(self._through_arm(slot, arm, stored.value, licence) for arm in piece.arms)
            is_maker = piece.exit is not None if stored.incoming else stored.value in piece.instructions
            if slot.variable in piece.assigns:
                return (is_maker or not stored.incoming) and self._store(piece, slot, stored, licence)
            if is_maker:
                return licence is not _Licence.NONE and self._add_assignment(piece, slot)
        if stored.incoming:
            return False
        if (site, slot) in self.held:
            return self.held[site, slot] is stored.value
        self._note(self.held, (site, slot), stored.value)
        if isinstance(site, tuple | Arm):
            return self._walk(slot, *self.pieces.before(site)[0], stored, licence)
        if site is Border.BEFORE:
            return self._note(self.initial, slot, stored.value)
        return self._into(slot, self.scop.exit if site is Border.AFTER else site, stored.value, licence)

    def _through_arm(self, slot: Slot, arm: Arm, value: Value, licence: _Licence) -> bool:
        if isinstance(value, Select) and arm.fork.folded and value in arm.fork.folded.selects:
            value = value.if_true if arm.outcome else value.if_false
        return self._walk(slot, arm, self.pieces.at[arm], Stored(value), licence)

    def _into(self, slot: Slot, block: Block, value: Value, licence: _Licence) -> bool:
        """Whether `slot` can hold `value` at the start of `block`, by whichever edge."""
        phi = value if isinstance(value, Phi) and value.block is block else None
        if phi is None and isinstance(value, Instruction) and self.outline.head(value.block) is block:
            return False
        ways: dict[Site, dict[Block, Value]] = {}
        for source in block.predecessors:
            if source in self.outline.live and self.pieces.runs(site := self.pieces.edge(source, block)):
                ways.setdefault(site, {})[source] = phi.value_from(source) if phi else value
        for site, brought in ways.items():
            stored = Stored(value, tuple(brought.items())) if len(set(brought.values())) > 1 else None
            stored = stored or Stored(next(iter(brought.values())))
            if not self._over_edge(slot, site, stored, phi, licence):
                return False
        return block is not self.scop.entry or self._from_outside(slot, value, phi, licence)

    def _over_edge(self, slot: Slot, site: Site, stored: Stored, phi: Phi | None, licence: _Licence) -> bool:
        pieces = self.pieces.at.get(site, [])
        has_assignment = any(slot.variable in piece.assigns for piece in pieces)
        may_add = phi is not None and licence is not _Licence.NONE and not has_assignment
        is_made_here = any(stored.value in piece.instructions for piece in pieces)
        if (is_made_here or not (may_add and licence is _Licence.TO_COPY)) and self._or_undo(
            lambda: self._walk(slot, site, pieces, stored, licence)
        ):
            return True
        if may_add and (subregion := next((piece for piece in pieces if piece.exit), None)):
            return self._add_assignment(subregion, slot)
        return (
            phi is not None
            and may_add
            and self._note(self._additions, (site, slot), partial(self._add_piece, site, slot, phi))
        )

    def _from_outside(self, slot: Slot, value: Value, phi: Phi | None, licence: _Licence) -> bool:
        before = self.pieces.at.get(Border.BEFORE, [])
        if phi is not None and all(slot.variable not in piece.assigns for piece in before):
            return self._note(self.initial, slot, phi)
        brought = {v for block, v in phi.incoming if block not in self.scop.blocks} if phi else {value}
        is_outer = not any(isinstance(v, Instruction) and v.block in self.scop.blocks for v in brought)
        return (
            is_outer
            and len(brought) == 1
            and self._walk(slot, Border.BEFORE, before, Stored(brought.pop()), licence)
        )

    def _store(self, piece: Piece, slot: Slot, stored: Stored, licence: _Licence) -> bool:
        """Whether the assignment in `piece` can store this. What it does not compute, it has to read."""
        if (piece, slot) in self.writes:
            return self.writes[piece, slot] == stored
        copied = [value for value in stored.choices if self.needs(piece, value)]
        targets = sum(mention.writes for spot in piece.spots for mention in spot.mentions)
        if copied and piece.instructions and targets == 1 and not piece.is_compound:
            return False
        self._note(self.writes, (piece, slot), stored)
        if licence is not _Licence.NONE or not piece.spots:
            return all(self._note(self._wanted, (piece, value), None) for value in copied)
        return all(self._supply(piece, value, licence) or self._is_own(piece, value) for value in copied)

    def _is_own(self, piece: Piece, value: Value) -> bool:
        """Whether `value` comes from the other pieces of the same statement. If so, it is supplied later."""
        maker = self.owner.get(value)
        is_own = (maker is not None and maker.spots == piece.spots) or piece.spots[
            0
        ] in self.pieces.source.loops
        return is_own and self._note(self._wanted, (piece, value), None)

    def _is_choice(self, piece: Piece, phi: Phi) -> bool:
        """Whether `phi` is the result of a `?:` in the statement that `piece` goes on with."""
        fork = self.outline.regions.dominators.parent[phi.block]
        if fork not in self.outline.live or piece.blocks[0] is not phi.block or len(piece.spots) != 1:
            return False
        assert fork is not None
        is_header = self.outline.forest.headed_by(phi.block) is not None
        return not is_header and self.pieces.source.spot(self.outline.head(fork).terminator) == piece.spots[0]

    def _add_assignment(self, piece: Piece, slot: Slot) -> bool:
        return self._note(
            self._additions, (piece, slot), partial(piece.assigns.__setitem__, slot.variable, None)
        )

    def _add_piece(self, site: Site, slot: Slot, phi: Phi) -> None:
        """An assignment at the end of `site`. It may be a part of a `?:`, or a statement with no place."""
        readers = (piece for piece in self.pieces.at.get(phi.block, ()) if self._is_choice(piece, phi))
        if slot.variable.frame is None:
            piece = self.pieces.new(site, next((reader.spots for reader in readers), ()))
        else:
            piece = self.pieces.new(site, self.pieces.take_unplaced(slot.variable, site))
        piece.assigns[slot.variable] = None
        self.pieces.at.setdefault(site, []).append(piece)

    def _note(self, table: dict[Any, Any], key: Hashable, value: object) -> bool:
        """Add an entry so that it can be undone. Always true."""
        if key not in table:
            table[key] = value
            self._log.append((table, key))
        return True

    def _or_undo(self, attempt: Callable[[], bool]) -> bool:
        start = len(self._log)
        if attempt():
            return True
        while len(self._log) > start:
            table, key = self._log.pop()
            del table[key]
        return False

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
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import Any

from polyscop.ir import Block, Instruction, Phi, Type, Undef, Value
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


@dataclass(frozen=True, slots=True)
class _Walk:
    """The claims still to be shown: that `slot` can hold some value once some pieces of a site have run."""

    slot: Slot
    licence: _Licence
    claims: list[tuple[Site, list[Piece], Stored]]


class Flow:
    """`reads`, `writes` and `initial` are the result. `pieces` gains the assignments that were missing."""

    def __init__(self, pieces: Pieces) -> None:
        self.pieces, self.variables = pieces, pieces.variables
        self.scop, self.outline = pieces.scop, pieces.outline
        self.owner: dict[Value, Piece] = {i: piece for piece in pieces.in_order() for i in piece.instructions}
        self.results: dict[Piece, Array] = {}  # The pieces that hand a value on, with its cell.
        for cell in self._outliving_cells():
            pieces.at.setdefault(Border.AFTER, []).append(piece := pieces.new(Border.AFTER))
            self.results[piece] = cell
        self._temporaries: dict[Value, Variable] = {}
        self._phi_cells: dict[Phi, Variable] = {}  # Written on all edges, and read where the PHI stands.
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
        mentioned, likely = self._candidates(piece, value)
        assigned = (v for other in self.pieces.in_order() for v in other.assigns if piece in self.results)
        for variable in dict.fromkeys(
            [*(v for v in likely if v in mentioned), *mentioned, *likely, *assigned]
        ):
            slots = (Slot(variable, value.type, number) for number in range(_MAX_SLOTS))
            if variable.frame and any(self._attempt(piece, value, slot, _Licence.NONE) for slot in slots):
                return True
        webs = [self.variables.web(value)] if isinstance(value, Phi) else []
        others = [*likely, *webs] if licence is _Licence.TO_ADD else []
        return any(self._attempt(piece, value, Slot(variable, value.type), licence) for variable in others)

    def _candidates(self, piece: Piece, value: Value) -> tuple[list[Variable], list[Variable]]:
        """The variables that the text of `piece` may read, and those that debug info has for `value`."""
        uses = (item for spot in piece.spots for item in self.variables.uses(spot).items())
        mentioned = [variable for variable, use in uses if use.reads or piece.is_compound]
        targets = () if piece.instructions else piece.assigns  # A copy does not come from its own target.
        holders = (v for v in self.variables.holders(value) if v in mentioned or v not in targets)
        return mentioned, sorted(holders, key=lambda variable: variable not in mentioned)

    def _attempt(self, piece: Piece, value: Value, slot: Slot, licence: _Licence) -> bool:
        walk = _Walk(slot, licence, [(piece.site, self.pieces.earlier(piece), Stored(value))])
        read = partial(self._note, self.reads, (piece, value), slot)
        return self._or_undo(lambda: read() and self._succeeds(walk))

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

    def _succeeds(self, walk: _Walk) -> bool:
        while walk.claims:
            site, earlier, stored = walk.claims.pop()
            is_undefined = all(isinstance(value, Undef) for value in stored.choices)
            if not is_undefined and not self._back_through(walk, site, earlier, stored):
                return False
        return True

    def _back_through(self, walk: _Walk, site: Site, earlier: list[Piece], stored: Stored) -> bool:
        """Settle a claim at the last assignment among `earlier`, or pass it on. False if it cannot hold."""
        for piece in reversed(earlier):
            if piece.folded:
                select = next((select for select in piece.folded.selects if select is stored.value), None)
                values = (select.if_true, select.if_false) if select else (stored.value, stored.value)
                sides = zip(piece.arms, values, strict=True)
                walk.claims.extend((arm, self.pieces.at[arm], Stored(value)) for arm, value in sides)
                return True
            is_maker = piece.exit is not None if stored.incoming else stored.value in piece.instructions
            if walk.slot.variable in piece.assigns:
                return (is_maker or not stored.incoming) and self._store(
                    piece, walk.slot, stored, walk.licence
                )
            if is_maker:
                return walk.licence is not _Licence.NONE and self._add_assignment(piece, walk.slot)
        return not stored.incoming and self._at_start(walk, site, stored.value)

    def _at_start(self, walk: _Walk, site: Site, value: Value) -> bool:
        if (site, walk.slot) in self.held:
            return self.held[site, walk.slot] is value
        self._note(self.held, (site, walk.slot), value)
        if site is Border.BEFORE:
            return self._note(self.initial, walk.slot, value)
        if isinstance(site, tuple | Arm):
            walk.claims.extend((*way, Stored(value)) for way in self.pieces.before(site))
            return True
        return self._into(walk, self.scop.exit if site is Border.AFTER else site, value)

    def _into(self, walk: _Walk, block: Block, value: Value) -> bool:
        """Pass a claim on over each edge into `block`. For a PHI there, it is about what the edge brings."""
        phi = value if isinstance(value, Phi) and value.block is block else None
        if phi is None and isinstance(value, Instruction) and self.outline.head(value.block) is block:
            return False
        ways: dict[Site, dict[Block, Value]] = {}
        for source in block.predecessors:
            if source in self.outline.live and self.pieces.runs(site := self.pieces.edge(source, block)):
                ways.setdefault(site, {})[source] = phi.value_from(source) if phi else value
        for site, brought in ways.items():
            first, *others = dict.fromkeys(brought.values())
            stored, pieces = (
                Stored(value, tuple(brought.items())) if others else Stored(first),
                self.pieces.at.get(site, []),
            )
            if (
                phi is None
                or walk.licence is _Licence.NONE
                or any(walk.slot.variable in p.assigns for p in pieces)
            ):
                walk.claims.append((site, pieces, stored))
            else:
                self._assign_unless_held(walk, site, stored, phi)
        return block is not self.scop.entry or self._from_outside(walk, value, phi)

    def _assign_unless_held(self, walk: _Walk, site: Site, stored: Stored, phi: Phi) -> None:
        """See to it that the slot holds what the edge from `site` brings for `phi`."""
        pieces = self.pieces.at.get(site, [])
        may_hold = walk.licence is _Licence.TO_ADD or any(
            stored.value in piece.instructions for piece in pieces
        )
        if may_hold and self._or_undo(
            partial(self._succeeds, replace(walk, claims=[(site, pieces, stored)]))
        ):
            return
        if subregion := next((piece for piece in pieces if piece.exit), None):
            self._add_assignment(subregion, walk.slot)
        else:
            self._note(self._additions, (site, walk.slot), partial(self._add_piece, site, walk.slot, phi))

    def _from_outside(self, walk: _Walk, value: Value, phi: Phi | None) -> bool:
        before = self.pieces.at.get(Border.BEFORE, [])
        if phi is not None and all(walk.slot.variable not in piece.assigns for piece in before):
            return self._note(self.initial, walk.slot, phi)
        brought = {v for block, v in phi.incoming if block not in self.scop.blocks} if phi else {value}
        walk.claims.extend((Border.BEFORE, before, Stored(each)) for each in brought)
        return not any(isinstance(each, Instruction) and each.block in self.scop.blocks for each in brought)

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
        has_loops = piece.spots[0] in self.pieces.source.loops
        is_own = has_loops or (maker is not None and maker.spots == piece.spots)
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

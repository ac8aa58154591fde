"""Put the pieces together as the *executable* model, which schedules rewrite and code is generated from.

It has the source's statements and variables, but the IR level's counters and arrays. A statement with a `?:`
in it may need several of the model's, since each is one block or one subregion. All but the last are
*helpers*, as are those that fill a variable on entry or hand its value on. The source level hides them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import islpy as isl

from polyscop.ir import Constant, Instruction, Undef, Value
from polyscop.ir.debuginfo import block_location, location
from polyscop.ir.effects import has_side_effects
from polyscop.polyhedra.helpers import integer
from polyscop.polyhedra.names import IslNames
from polyscop.scop.kinds import AccessKind, Origin
from polyscop.scop.model import Array, MemoryAccess, Model, ModelledLoop, Statement
from polyscop.scop.printing.statement_text import as_written, statement_lines
from polyscop.scop.source.cells import Cells, Transfer
from polyscop.scop.source.files import language_of
from polyscop.scop.source.flow import Flow, LostSelect
from polyscop.scop.source.order import tree_of
from polyscop.scop.source.pieces import Arm, Piece, Pieces
from polyscop.scop.source.references import reference_texts
from polyscop.scop.source.spots import SourceMap
from polyscop.scop.source.variables import Variable, Variables
from polyscop.scop.source_names import loop_variable, own_name
from polyscop.support.diagnostics import Location

AnyModel = TypeVar("AnyModel", bound=Model)
_PYTHON_TEMPORARIES = ("temporary", "reduction")


def executable_model(scop: AnyModel) -> AnyModel:
    """The executable model for a SCoP of the IR level."""
    builder, statements = _closest_statements(scop)
    nests = [_as_named(builder.source, loop) for loop in scop.loops]
    loops = tuple(loop for loop in nests if any(loop.loop in s.loops for s in statements))
    cells = dict.fromkeys(access.array for statement in statements for access in statement.accesses)
    model = replace(
        scop,
        statements=tuple(statements),
        arrays=tuple(dict.fromkeys([*(a for a in scop.arrays if a.origin is Origin.EXPLICIT), *cells])),
        schedule=tree_of(statements, lambda loop, statement: scop.describe(loop).progress(statement)),
        loops=loops,
        level="executable",
        language=language_of(scop.function) or "c",
        ir=scop,
    )
    rebuilt = _without_text(statements)
    statements = [replace(s, text=_rebuilt_text(model, s)) if s in rebuilt else s for s in statements]
    return replace(
        model, statements=tuple(statements), notes=tuple(_notes(model, builder.source, rebuilt, builder.dead))
    )


def _closest_statements(scop: Model) -> tuple[_ExecutableBuilder, list[Statement]]:
    """Where a call falls apart at the branches in its helper, the helper's own statements may do better."""
    builder = _ExecutableBuilder(SourceMap(scop))
    statements = builder.statements()
    if lost := len(_without_text(statements)):
        source = SourceMap(scop, opens_branches=True)
        if source.frames != builder.source.frames:
            other = _ExecutableBuilder(source)
            if len(_without_text(theirs := other.statements())) < lost:
                return other, theirs
    return builder, statements


def _without_text(statements: list[Statement]) -> list[Statement]:
    return [statement for statement in statements if not statement.text and statement.part_of is None]


def _rebuilt_text(model: Model, statement: Statement) -> str:
    """A statement's instructions as C, with those references that are known as written."""
    moving = tuple(access for access in statement.accesses if not isinstance(access.value, Undef))
    text = " ".join(map(str.strip, statement_lines(model, replace(statement, accesses=moving)))).rstrip(";")
    for access in (a for a in moving if a.origin is Origin.EXPLICIT):
        in_c = as_written(model, statement, replace(access, text=""))
        if model.language == "python":
            text = text.replace(in_c, access.text or in_c.replace("][", ", "))
        elif access.text and (model.language != "c" or not access.text.endswith(")")):  # Not a call.
            text = text.replace(in_c, access.text)
    return text or statement.name


def _as_named(source: SourceMap, loop: ModelledLoop) -> ModelledLoop:
    """The loop with a name that is true. One whose variable only the compiler knows counts from 0."""
    phi, depth = loop_variable(loop.loop), loop.variable.dim(isl.dim_type.in_) - 1
    name = phi and own_name(source.scop.function, phi)
    is_own = bool(name) and loop.name.isidentifier()
    if any(inner.name == loop.name and inner.loop.parent is loop.loop for inner in source.scop.loops):
        heads = (spot.construct for spot, loops in source.loops.items() if loop.loop in loops)
        is_own &= any(
            m.name == loop.name for head in heads for m in head.mentions
        )  # Else it is only its start.
    if is_own and not loop.is_counted:
        lead = loop.step * _is_stepped_first(source, loop)
        return replace(loop, variable=loop.variable.add_constant_val(integer(lead)), lead=lead)
    count = isl.PwAff.var_on_domain(loop.variable.get_domain_space(), isl.dim_type.set, depth)
    return replace(
        loop, name=f"{loop.name}_count" if is_own else f"i{depth}", variable=count, is_counted=True
    )


def _is_stepped_first(source: SourceMap, loop: ModelledLoop) -> bool:
    """Whether the variable takes its step before all statements of the loop, as in `while (i-- > 0)`."""
    phi, dominators = loop_variable(loop.loop), source.outline.regions.dominators
    assert phi is not None
    steps = {phi.value_from(latch) for latch in loop.loop.latches}
    if len(steps) != 1 or not isinstance(step := steps.pop(), Instruction):
        return False
    spot = source.spot(step)
    if spot is None or not any(m.name == loop.name and m.writes for m in spot.mentions):
        return False
    if not spot.is_header and any(user is not step and source.spot(user) == spot for user in phi.users):
        return False  # As in `x[i++] = 0`.
    members = (each for s in source.scop.statements if loop.loop in s.loops for each in s.instructions)
    return all(
        dominators.is_available(step, each)
        for each in members
        if source.spot(each) != spot or has_side_effects(each)
    )


def _notes(model: Model, source: SourceMap, rebuilt: list[Statement], dead: list[str]) -> Iterator[str]:
    if not source.frames:
        cause = "its source text is not at hand" if model.location.line else "it has no debug info"
        yield f"The statements of this SCoP are rebuilt from the IR, since {cause}."
    elif rebuilt:
        names = ", ".join(statement.name for statement in rebuilt)
        yield f"{names}: rebuilt from the IR, where no one statement of the source does just this."
    accesses = (a for s in model.statements if s.part_of != "" for a in s.accesses)
    shown = (a.array for a in accesses if a.text or a.origin is Origin.EXPLICIT)
    added = (array.source_name for array in shown if _is_added(source, array))
    if source.frames and (names := ", ".join(dict.fromkeys(added))):
        yield f"{names}: no variable of the source, but a value that passes between statements."
    if dead:
        yield f"{', '.join(dead)}: the result is never used, so the compiler has dropped the reads of arrays."
    for loop in (loop for loop in model.loops if loop.is_counted):
        yield (
            f"{loop.name} counts the iterations of the loop at {loop.location}, for which "
            "no integer variable with a fixed step is known."
        )


def _is_added(source: SourceMap, array: Array) -> bool:
    """Whether it is a temporary of ours, or of the Python front end."""
    if array.source_name in _PYTHON_TEMPORARIES and language_of(source.scop.function) == "python":
        constructs = (each for frame in source.frames if frame.file for each in frame.file.whole.walk())
        return all(mention.name != array.source_name for each in constructs for mention in each.mentions)
    return isinstance(array.variable, Variable) and array.variable.frame is None


class _ExecutableBuilder:
    def __init__(self, source: SourceMap) -> None:
        self.scop, self.source = (scop := source.scop), source
        try:
            self.flow = Flow(Pieces(self.source, Variables(self.source), unfold=True))
        except LostSelect:
            self.flow = Flow(Pieces(self.source, Variables(self.source), unfold=False))
        self.pieces, self.cells = self.flow.pieces, Cells(self.flow)
        self.borders = {*self.cells.fillers, *self.flow.results}
        self.names = IslNames()
        self.dead: list[str] = []  # The statements whose loads are gone.
        self.homes = {i: statement for statement in scop.statements for i in statement.instructions}
        self.explicit: dict[Value, list[MemoryAccess]] = {}
        for access in (a for s in scop.statements for a in s.accesses if a.origin is Origin.EXPLICIT):
            self.explicit.setdefault(access.value, []).append(access)

    def statements(self) -> list[Statement]:
        groups = [group for group in self._groups() if any(map(self._matters, group))]
        own = [group for group in groups if group[0] not in self.borders]
        texts = {group[-1]: self._text(group, own) for group in own}
        labels = {main: main.spots[0].construct.label for main, text in texts.items() if text}
        names = {main: self.names.fresh(label) for main, label in labels.items() if label}
        for number, main in enumerate(texts, 1):
            names[main] = names.get(main) or self.names.fresh(f"S{number}")
        self.dead = [names[group[-1]] for group in own if self._has_lost_reads(group)]
        return [
            s
            for group in groups
            for s in self._parts(group, names.get(group[-1], ""), texts.get(group[-1], ""))
        ]

    def _parts(self, group: list[Piece], name: str, text: str) -> Iterator[Statement]:
        """A statement's helpers, and then itself. Without a name it is only a helper."""
        private = self._private_temporaries(group)
        for number, piece in enumerate(filter(self._matters, group[:-1] if name else group), 1):
            helper = self._statement(piece, self.names.fresh(f"{name or 'Border'}__{number}"), private)
            yield replace(helper, part_of=name)
        if name:
            yield replace(self._statement(group[-1], name, private), text=text)

    def _matters(self, piece: Piece) -> bool:
        return (
            piece in self.borders
            or any(transfer.is_write for transfer in self.cells.transfers[piece])
            or any(map(has_side_effects, piece.instructions))
        )

    def _has_lost_reads(self, group: list[Piece]) -> bool:
        spots = [spot for spot in group[-1].spots if spot not in self.source.loops]
        named = {array.source_name for array in self.scop.arrays if array.origin is Origin.EXPLICIT}
        named -= {load.access.array.source_name for load in self.scop.invariant_loads}
        is_element = (
            m.name in named and spot.file.text[m.end - 1] in "])" for spot in spots for m in spot.mentions
        )
        writes = (t for t in self.cells.transfers[group[-1]] if t.is_write)
        is_data = any(transfer.variable.is_data for transfer in writes)
        return is_data and any(is_element) and not any(piece.instructions for piece in group)

    def _groups(self) -> list[list[Piece]]:
        """The pieces by statement. The last of each runs whenever one of the others does."""
        groups: list[list[Piece]] = []
        for piece in reversed(self.pieces.in_order()):
            main = groups[-1][-1] if groups else None
            is_same = (
                main and len(piece.spots) == 1 and (piece.spots, piece.loops) == (main.spots, main.loops)
            )
            if main and is_same and self._domain(piece).is_subset(self._domain(main)):
                groups[-1].insert(0, piece)
            else:
                groups.append([piece])
        return groups[::-1]

    def _domain(self, piece: Piece) -> isl.Set:
        domain = self.pieces.domain(piece.site)
        assert domain is not None
        return domain

    def _text(self, group: list[Piece], groups: list[list[Piece]]) -> str:
        """As written; empty if the source's statement has become several and this is not its last step."""
        main = group[-1]
        sharing = [other for other in groups if not set(other[-1].spots).isdisjoint(main.spots)]
        is_inner = any(loop in self.source.loops.get(spot, ()) for spot in main.spots for loop in main.loops)
        if not main.spots or (len(sharing) > 1 and (is_inner or sharing[-1] is not group)):
            return ""
        first, last = main.spots[0], main.spots[-1]
        if first.frame == last.frame and not first.is_header:
            return first.file.excerpt(first.construct.start, last.end)
        return "; ".join(spot.text for spot in main.spots)

    def _private_temporaries(self, group: list[Piece]) -> set[Variable]:
        """Those that only carry values between the pieces of one statement."""
        inside = Counter(t.variable for piece in group for t in self.cells.transfers[piece] if len(group) > 1)
        total = Counter(t.variable for transfers in self.cells.transfers.values() for t in transfers)
        return {
            variable
            for variable, count in inside.items()
            if variable.frame is None and count == total[variable]
        }

    def _statement(self, piece: Piece, name: str, private: set[Variable]) -> Statement:
        domain, place = self._domain(piece).set_tuple_name(name), self._location(piece)
        transfers = self.cells.transfers[piece]
        implicit = [self._implicit(piece, t, domain, place, t.variable not in private) for t in transfers]
        if cell := self.flow.results.get(piece):
            assert cell.value is not None
            relation = _to_cell(domain, cell.name)
            implicit.append(
                MemoryAccess(AccessKind.MUST_WRITE, Origin.SCALAR, cell, relation, place, cell.value)
            )
        accesses = (
            *(a for a in implicit if not a.is_write),
            *self._explicit(piece, name),
            *(a for a in implicit if a.is_write),
        )
        theirs = {counterpart for access in accesses for counterpart in access.counterparts}
        homes = self._homes(piece)
        return Statement(
            name,
            domain,
            piece.loops,
            piece.blocks,
            tuple(piece.instructions),
            accesses,
            place,
            piece.exit,
            counterparts=tuple(
                s for s in self.scop.statements if s in homes or theirs.intersection(s.accesses)
            ),
            edge=piece.site[1] if isinstance(piece.site, tuple) else None,
            when=piece.site.when if isinstance(piece.site, Arm) else None,
        )

    def _homes(self, piece: Piece) -> set[Statement]:
        """The IR level's statements that have its instructions, or the selects of its folded `if`."""
        folded = piece.site.fork.folded if isinstance(piece.site, Arm) else None
        return {self.homes[each] for each in (*piece.instructions, *(folded.selects if folded else ()))}

    def _location(self, piece: Piece) -> Location:
        if piece.spots:
            return piece.spots[0].location(self.scop.function.name)
        placed = [instruction for instruction in piece.instructions if "dbg" in instruction.metadata]
        return location(placed[-1]) if placed else block_location(piece.blocks[0])

    def _explicit(self, piece: Piece, name: str) -> Iterator[MemoryAccess]:
        accesses = [
            access for instruction in piece.instructions for access in self.explicit.get(instruction, ())
        ]
        texts = reference_texts(self.source, piece.spots, accesses)
        for access in accesses:
            relation = access.relation.set_tuple_name(isl.dim_type.in_, name)
            yield replace(access, relation=relation, text=texts.get(access, ""), counterparts=(access,))

    def _implicit(
        self, piece: Piece, transfer: Transfer, domain: isl.Set, place: Location, is_shown: bool
    ) -> MemoryAccess:
        return MemoryAccess(
            AccessKind.MUST_WRITE if transfer.is_write else AccessKind.READ,
            Origin.SCALAR,
            transfer.cell,
            _to_cell(domain, transfer.cell.name),
            place,
            transfer.stored.value,
            transfer.stored.incoming,
            text=transfer.variable.name if is_shown and transfer.is_written else "",
            counterparts=tuple(self._counterparts(piece, transfer)),
            writes_back=transfer.writes_back,
        )

    def _counterparts(self, piece: Piece, transfer: Transfer) -> Iterator[MemoryAccess]:
        """The IR level's accesses that move the same value for the same variable, in the same code."""
        variable, moved = transfer.variable, set(transfer.stored.choices)
        values = {value for (_, slot), value in self.flow.held.items() if slot.variable is variable} | moved
        homes = self._homes(piece)
        for statement in (statement for statement in self.scop.statements if statement.loops == piece.loops):
            is_near = statement in homes if homes else piece.blocks[0] in statement.blocks
            for access in (a for a in statement.accesses if a.origin is not Origin.EXPLICIT):
                if transfer.is_write:
                    common = moved.intersection(access.stored_values)
                    is_made = any(not isinstance(value, Constant) for value in common)
                    is_same = (
                        access.is_write and access.value in values and bool(common) and (is_near or is_made)
                    )
                else:
                    is_held = access.value in moved or variable in self.pieces.variables.holders(access.value)
                    is_same = is_near and not access.is_write and is_held
                if is_same:
                    yield access


def _to_cell(domain: isl.Set, name: str) -> isl.Map:
    return isl.Map.from_domain(isl.Set.universe(domain.get_space())).set_tuple_name(isl.dim_type.out, name)

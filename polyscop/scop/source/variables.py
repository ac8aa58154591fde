"""The source's variables that live in SSA values: which a statement mentions, and which may hold a value."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from polyscop.analysis.loops import loop_forest
from polyscop.ir import Constant, FloatType, Instruction, Phi, Value
from polyscop.ir.debug_types import bare, dimensions, member_at
from polyscop.ir.debuginfo import DESCRIBED, text_field
from polyscop.scop.kinds import Origin
from polyscop.scop.source.files import language_of
from polyscop.scop.source.spots import Frame, SourceMap, Spot, offset_of
from polyscop.scop.source.syntax import Mention
from polyscop.scop.source_names import loop_name, loop_variable, value_name

TEMPORARY = "tmp"
_AGGREGATES = {f"DW_TAG_{kind}_type" for kind in ("structure", "class", "array")}


@dataclass(slots=True, eq=False)
class Variable:
    """A local variable in one frame, a field of one, or a temporary of ours."""

    name: str  # `s`, `sum.x`
    frame: Frame | None = None  # None for a temporary.
    is_data: bool = False  # Whether it is known to hold floating-point numbers.
    declared_at: int | None = None  # The offset of the block that declares it; None for the whole function.


@dataclass(frozen=True, slots=True)
class Use:
    """What a statement's text does with a variable."""

    reads: bool  # Before it writes.
    writes: bool


class Variables:
    def __init__(self, source: SourceMap) -> None:
        self.source, self.module, self.function = source, source.module, source.scop.function
        self.is_python = language_of(self.function) == "python"
        self._parts: dict[tuple[Frame, str], dict[int | None, Variable]] = {}  # By declaration, then offset.
        self._holders: dict[Value, dict[Variable, None]] = {}
        self._in_memory: set[str] = set()
        for instruction in self.function.instructions():
            self._read_records(instruction)
        for frame in source.frames:
            for node in self.module.node(
                self.module.node(frame.subprogram).fields.get("retainedNodes")
            ).elements:
                if (frame, node) not in self._parts:
                    self._declared(frame, node, None)
        self._uses_of = cache(lambda spot, _: self._uses(spot))
        self._webs: dict[Phi, Variable] = {}
        self._steering = self._steering_variables()

    def _read_records(self, instruction: Instruction) -> None:
        for record in instruction.debug_records:
            if found := DESCRIBED.fullmatch(record.pieces[-1]):
                self._in_memory.update([found[1]] if "declare" in record.pieces[0] else [])
                offset = int(found[2]) // 8 if found[2] else None
                variable = self._declared(self.source.frame_at(found[3]), found[1], offset)
                for value in record.values if variable else ():
                    self._hold(value.replacement or value if type(value) is Value else value, variable)

    def _hold(self, value: Value, variable: Variable | None) -> None:
        if variable and not isinstance(value, Constant):
            self._holders.setdefault(value, {})[variable] = None
            variable.is_data |= isinstance(value.type, FloatType)

    def _declared(self, frame: Frame, reference: str, offset: int | None) -> Variable | None:
        """The variable of a `!DILocalVariable`, or its field at a byte offset."""
        node = self.module.node(reference)
        name, type = text_field(node, "name"), node.fields.get("type", "")
        tag = bare(self.module, type).fields.get("tag", "")
        is_hidden = "DIFlagArtificial" in node.fields.get("flags", "") or "reference" in tag
        if node.kind != "DILocalVariable" or not name or is_hidden or reference in self._in_memory:
            return None
        if self.is_python:
            return self._named(frame, name)
        if offset is not None and any(
            field.startswith("_") for field in member_at(self.module, type, offset)[0]
        ):
            offset = None  # The inside of a library's class.
        parts, offset = self._parts.setdefault((frame, reference), {}), offset if tag in _AGGREGATES else None
        if offset not in parts:
            scope = self.module.node(node.fields.get("scope"))
            start = offset_of(frame.file, scope) if scope.kind == "DILexicalBlock" else None
            is_data = "float" in bare(self.module, type).fields.get("encoding", "")
            parts[offset] = Variable(name + self._selector(type, offset), frame, is_data, start)
        return parts[offset]

    def _selector(self, type: str, offset: int | None) -> str:
        if offset is None:
            return ""
        counts, element = dimensions(self.module, type)
        size = int(bare(self.module, element).fields.get("size", 0)) // 8
        position, offset = divmod(offset, size) if counts and size else (0, offset)
        subscripts = ""
        for count in reversed(counts):
            position, subscript = divmod(position, count or position + 1)
            subscripts = f"[{subscript}]{subscripts}"
        return subscripts + "".join(f".{name}" for name in member_at(self.module, element, offset)[0])

    def _named(self, frame: Frame, name: str) -> Variable:
        return self._parts.setdefault((frame, name), {None: Variable(name, frame)})[None]

    def holders(self, value: Value) -> list[Variable]:
        """The variables that debug info says hold `value` at some time, those of open frames first."""
        found = list(self._holders.get(value, ()))
        if self.is_python and isinstance(value, Phi) and value.name:
            position = self.source.position(value.block.terminator)
            found += [self._named(position[0], value.name.partition(".")[0])] if position else []
        if self.source.frames:
            return [variable for variable in found if variable.frame in self.source.frames]
        return sorted(found, key=lambda variable: bool(variable.frame and variable.frame.call))

    def web(self, phi: Phi) -> Variable:
        """A temporary for `phi` and the PHIs of other blocks that it exchanges or shares its values with."""
        if phi not in self._webs:
            members = [phi]
            for member in members:
                made = (user for v in member.operands if isinstance(v, Instruction) for user in v.users)
                twins = [user for user in made if set(user.operands) == set(member.operands)]
                near = (v for v in (*member.operands, *member.users, *twins) if isinstance(v, Phi))
                members += [
                    v for v in dict.fromkeys(near) if v not in members and v.block is not member.block
                ]
            carried = [v for v in members if v.name and loop_forest(self.function).headed_by(v.block)]
            name = value_name(self.function, carried[0]) if carried and not self.source.frames else TEMPORARY
            self._webs = (
                dict.fromkeys(members, Variable(name if name.isidentifier() else TEMPORARY)) | self._webs
            )
        return self._webs[phi]

    def uses(self, spot: Spot) -> dict[Variable, Use]:
        """The variables that a statement mentions, but for those that it declares for itself."""
        return self._uses_of(spot, spot.is_header)

    def _uses(self, spot: Spot) -> dict[Variable, Use]:
        found: dict[Variable, Use] = {}
        for mention in spot.mentions:
            for variable, reads, writes in self._meanings(spot, mention):
                if not (spot.is_compound and spot.construct.start <= (variable.declared_at or -1) < spot.end):
                    known = found.get(variable, Use(reads, writes))
                    found[variable] = Use(known.reads, known.writes or writes)
        return found

    def _meanings(self, spot: Spot, mention: Mention) -> Iterator[tuple[Variable, bool, bool]]:
        """The variables behind a mention, with whether it reads and whether it writes each."""
        text = (
            mention.name
            if mention.is_bare
            else spot.file.excerpt(mention.start, mention.end).replace(" ", "")
        )
        for variable in self._visible(spot, mention):
            if re.match(rf"{re.escape(text)}(?!\w)", variable.name):
                yield variable, mention.reads, mention.writes
            elif variable.name == mention.name:  # Such as the pointer in `row[j] = 0`.
                yield variable, True, False

    def _visible(self, spot: Spot, mention: Mention) -> list[Variable]:
        if self.is_python:
            return [self._named(spot.frame, mention.name)]
        line, around = spot.file.place(mention.start)[0], spot.file.path(mention.start)
        candidates = []
        for (frame, reference), parts in self._parts.items():
            node, start = self.module.node(reference), next(iter(parts.values())).declared_at
            if (
                frame == spot.frame
                and text_field(node, "name") == mention.name
                and reference not in self._in_memory
            ):
                is_in_scope = start is None or any(construct.start == start for construct in around)
                if is_in_scope and int(node.fields.get("line", 0)) <= line:
                    candidates.append((start or 0, list(parts.values())))
        return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else []

    def _steering_variables(self) -> set[Variable]:
        """Those of loops, and those that move in step with a modelled loop."""
        outline, found = self.source.outline, set()
        for loop in loop_forest(self.function).loops:
            nest = outline.loops_around(loop.header) if loop in outline.loops else ()
            for phi in loop.header.phis:
                is_followed = bool(nest) and outline.values.recomputed(phi, (loop.header,), nest) is not None
                if is_followed or (phi is loop_variable(loop) and loop not in outline.loops):
                    holders = self.holders(phi)
                    found.update([v for v in holders if v.name == loop_name(loop)] or holders[:1])
        return found

    def is_scalar(self, variable: Variable) -> bool:
        """Whether it is a scalar of the model by rights, and not a counter, a parameter or an array."""
        scop = self.source.scop
        arrays = (array.source_name for array in scop.arrays if array.origin is Origin.EXPLICIT)
        is_taken = variable.name in (*arrays, *(parameter.source_name for parameter in scop.parameters))
        return variable not in self._steering and (variable.is_data or not is_taken)

"""Which statement of the source each instruction of a SCoP belongs to.

A compound statement is *open* if the model follows its control flow, as it does for its loops and for
affine conditions. The statements in it then count by themselves. Any other, such as an `if` on data, is one
statement with all that it holds. Likewise an inlined call is a part of its caller's statement, unless a
modelled loop lies in the callee and the user wrote that.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from polyscop.analysis.loops import Loop
from polyscop.ir import Block, Instruction, Select
from polyscop.ir.debuginfo import text_field
from polyscop.ir.module import MetadataNode
from polyscop.scop.model import Model
from polyscop.scop.source.files import source_file
from polyscop.scop.source.syntax import Construct, Form, Mention, SourceFile
from polyscop.support.diagnostics import Location


@dataclass(frozen=True, slots=True)
class Frame:
    """The SCoP's function, or one inlined call."""

    call: str  # A reference to the call's `!DILocation`; empty for the function itself.
    subprogram: str = field(compare=False)
    name: str = field(compare=False)  # Of its file.
    file: SourceFile | None = field(compare=False)
    order: tuple[int, ...] = field(compare=False)  # The offsets of the calls that lead here.


@dataclass(frozen=True, slots=True)
class Spot:
    """A statement of the source, in one frame."""

    frame: Frame
    construct: Construct
    is_header: bool = field(default=False, compare=False)  # Whether it is without the statements in it.

    @property
    def file(self) -> SourceFile:
        assert self.frame.file is not None
        return self.frame.file

    @property
    def end(self) -> int:
        children = self.construct.children
        return children[0].start if self.is_header and children else self.construct.end

    @property
    def order(self) -> tuple[int, ...]:
        """Grows in the order in which statements are done. A call is done after its callee."""
        return (*self.frame.order, self.end - 1)

    @property
    def text(self) -> str:
        return self.file.excerpt(self.construct.start, self.end)

    @property
    def is_compound(self) -> bool:
        return self.construct.form is Form.COMPOUND and not self.is_header

    @property
    def mentions(self) -> list[Mention]:
        """In the order in which they happen, roughly: a statement's reads come before its writes."""
        parts = self.construct.walk() if self.is_compound else [self.construct]
        return [mention for part in parts for mention in sorted(part.mentions, key=lambda m: not m.reads)]

    def location(self, function: str) -> Location:
        return Location(self.frame.name, *self.file.place(self.construct.start), function)


class SourceMap:
    """Relates the instructions, loops and branches of an IR-level SCoP to the source's statements."""

    def __init__(self, scop: Model, opens_branches: bool = False) -> None:
        """With `opens_branches`, an affine branch in a callee counts as a loop in it does."""
        assert scop.outline is not None
        self.scop, self.outline, self.module = scop, scop.outline, scop.function.module
        self._files = cache(lambda reference: source_file(scop.function, self.module.node(reference)))
        self.positions = cache(self._positions)
        self.members = {
            instruction for statement in scop.statements for instruction in statement.instructions
        }
        self.frames: dict[Frame, None] = {}  # The open ones.
        self.loops: dict[Spot, list[Loop]] = {}  # The modelled loops that a construct is, or that it calls.
        self._open: set[Spot] = set()
        for loop in self.outline.loops:
            self._add_loop(loop)
        forks = (block for block, targets in self.outline.conditions.items() if len(targets) > 1)
        for block in forks if opens_branches else ():
            for frame, offset in self.positions(block.terminator.metadata.get("dbg")):
                if frame.file is None or offset is None:
                    break
                self.frames[frame] = None
        self.branches: dict[Spot, list[Block]] = {}  # The blocks with an affine branch, by where that is.
        for block, targets in self.outline.conditions.items():
            if len(targets) > 1 and (path := self.path(block.terminator)):
                self.branches.setdefault(path[-1], []).append(block)
        paths = [path for member in self.members if not _is_jump(member) and (path := self.path(member))]
        on_data = {path[-1] for path in paths}
        paths += [self.path(blocks[0].terminator) for blocks in self.branches.values()]
        self._open |= {spot for path in paths for spot in path if spot not in on_data}
        branching = (block for block in scop.function.blocks if len(block.successors) > 1)
        self.left_out = {s for b in branching if b not in scop.blocks for s in self.path(b.terminator)[-1:]}

    def _add_loop(self, loop: Loop) -> None:
        nodes = (self.module.node(latch.terminator.metadata.get("llvm.loop")) for latch in loop.latches)
        places = [
            *(e for node in nodes for e in node.elements),
            *(i.metadata.get("dbg") for i in loop.header),
        ]
        for frame, offset in next(filter(None, map(self.positions, places)), ()):
            if frame.file is None or offset is None:
                break
            self.frames[frame] = None
            path = [Spot(frame, construct) for construct in frame.file.path(offset)]
            self._open.update(path)
            for spot in path[-1:]:
                self.loops.setdefault(spot, []).append(loop)

    def frame_at(self, reference: str | None) -> Frame:
        """The frame of a `!DILocation`."""
        node = self.module.node(reference)
        call, scope = node.fields.get("inlinedAt", ""), node.fields.get("scope", "")
        file = self.module.node(scope).fields.get("file")
        order = tuple(offset or 0 for _, offset in self.positions(call))
        name = text_field(self.module.node(file), "filename")
        return Frame(call, self.subprogram_of(scope), name, self._files(file) if file else None, order)

    def subprogram_of(self, scope: str) -> str:
        while (node := self.module.node(scope)).kind.startswith("DILexicalBlock"):
            scope = node.fields["scope"]
        return scope

    def _positions(self, reference: str | None) -> tuple[tuple[Frame, int | None], ...]:
        """The frames of a `!DILocation` from the outside in, with its offset in the file of each."""
        node = self.module.node(reference)
        if node.kind != "DILocation":
            return ()
        frame = self.frame_at(reference)
        outer, offset = self.positions(frame.call), offset_of(frame.file, node)
        return outer if node.fields.get("line", "0") == "0" else (*outer, (frame, offset))

    def position(self, instruction: Instruction) -> tuple[Frame, int] | None:
        """Where an instruction is in the innermost open frame. A select is where its condition is."""
        found = self.positions(instruction.metadata.get("dbg"))
        if not found and isinstance(instruction, Select) and isinstance(instruction.operands[0], Instruction):
            return self.position(instruction.operands[0])
        inside = [
            (frame, at) for frame, at in found if frame in self.frames and frame.file and at is not None
        ]
        return inside[-1] if inside else None

    def path(self, instruction: Instruction) -> list[Spot]:
        """The constructs around an instruction, outermost first."""
        if (position := self.position(instruction)) is None:
            return []
        frame, offset = position
        assert frame.file is not None
        return [Spot(frame, construct) for construct in frame.file.path(offset)]

    def is_open(self, spot: Spot) -> bool:
        construct = spot.construct
        return bool(construct.arms) and (construct.form is Form.BLOCK or spot in self._open)

    def spot(self, instruction: Instruction) -> Spot | None:
        """The statement of an instruction; None if it has no place in the source."""
        path = [] if _is_jump(instruction) else self.path(instruction)
        found = next((spot for spot in path if not self.is_open(spot)), path[-1] if path else None)
        if found is None or found.construct.form in (Form.BLOCK, Form.FUNCTION):
            return None
        return Spot(found.frame, found.construct, self.is_open(found) and found.is_compound)

    def arms(self) -> Iterator[tuple[Spot, int, list[Spot]]]:
        """Each arm of each open construct but a block, with its number and its statements."""
        pending = [Spot(frame, frame.file.whole) for frame in self.frames if frame.file]
        while pending:
            if self.is_open(parent := pending.pop()):
                for number, arm in enumerate(parent.construct.arms):
                    spots = [Spot(parent.frame, construct) for construct in without_blocks(arm)]
                    yield parent, number, spots
                    pending += spots


def offset_of(file: SourceFile | None, node: MetadataNode) -> int | None:
    """The offset of a piece of debug info that has a line, and perhaps a column."""
    return file.offset(int(node.fields.get("line", 0)), int(node.fields.get("column", 0))) if file else None


def _is_jump(instruction: Instruction) -> bool:
    """Whether it is a jump or a PHI, whose locations say little."""
    return instruction.opcode == "phi" or (
        instruction.is_terminator and len(instruction.block.successors) < 2
    )


def without_blocks(arm: list[Construct]) -> list[Construct]:
    """The statements of an arm, with those of any braces in it."""
    return [c for item in arm for c in (without_blocks(item.arms[0]) if item.form is Form.BLOCK else [item])]

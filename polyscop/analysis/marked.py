"""Find the code of a region that the source marks with `#pragma scop`, by the lines of its instructions.

    for.end:  store a[0]        before the pragma           scop.before:  store a[0]
              store b[0]        after it              =>    for.end:      store b[0]

Marks add nothing to the IR, so they cannot change what it does or hinder a pass. A block is only cut in two
where a pragma falls within it. The marked half keeps the block's name, and so do its statements.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePath

from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import loop_forest
from polyscop.ir import Alloca, Block, Branch, Function, Instruction, Phi
from polyscop.ir.debuginfo import subprogram, text_field
from polyscop.ir.effects import is_marker
from polyscop.ir.splitting import split_before
from polyscop.support.diagnostics import Location

_BEFORE, _AFTER = "scop.before", "scop.after"


@dataclass(frozen=True, slots=True)
class Mark:
    """The lines between a `#pragma scop` and its `#pragma endscop`."""

    file: str
    first_line: int  # That of the first pragma.
    last_line: int  # That of the second.
    is_implicit: bool = False  # Whether it stands for the whole of a fragment that has no pragmas.
    assumed: tuple[str, ...] = field(default=(), repr=False)  # About the names in a fragment.

    @property
    def location(self) -> Location:
        return Location(self.file, self.first_line + self.is_implicit)

    def holds(self, file: str, line: int) -> bool:
        """Compilers drop leading folders from a file's name."""
        if not self.first_line < line < self.last_line:
            return False
        own, other = (PurePath(os.path.normpath(name)).parts for name in (self.file, file))
        return own[-len(other) :] == other or other[-len(own) :] == own


@dataclass(frozen=True, slots=True)
class MarkedCode:
    """One copy of a marked region. There are several if its function was inlined, and is gone itself."""

    mark: Mark
    call: str | None  # The debug location of the call that was inlined.


def cut_at_marks(function: Function, marks: Sequence[Mark]) -> bool:
    """Give marked code blocks of its own. Return whether `function` changed."""
    count = len(function.blocks)
    for block in list(function.blocks):
        for (_, earlier), (instruction, later) in pairwise(_owners(block, marks).items()):
            if earlier != later:
                _cut(instruction, keeps_name=later is not None)
    for code, blocks in marked_blocks(function, marks).items():
        entry = first_block(blocks)
        loop = loop_forest(function).headed_by(entry)
        if (entry.phis or loop) and not (loop and code.mark.holds(loop.location.file, loop.location.line)):
            _cut(entry.first_non_phi, keeps_name=True)  # What is joined there comes from earlier code.
    return len(function.blocks) > count


def marked_blocks(function: Function, marks: Sequence[Mark]) -> dict[MarkedCode, list[Block]]:
    """The blocks with something of each region in them, in order. Blocks that only jump on are left out."""
    found: dict[MarkedCode, list[Block]] = {}
    for block in dominators(function).reverse_post_order:
        for code in filter(None, dict.fromkeys(_owners(block, marks).values())):
            found.setdefault(code, []).append(block)
    return found


def stranger_in(block: Block, code: MarkedCode) -> Instruction | None:
    """An instruction of `block` that the source has outside the region."""
    return next((i for i, owner in _owners(block, [code.mark]).items() if owner != code), None)


def first_block(blocks: Sequence[Block]) -> Block:
    """The last block that dominates all of `blocks`."""
    tree = dominators(blocks[0].function)
    entry: Block | None = blocks[0]
    while entry is not None and not all(tree.dominates(entry, block) for block in blocks):
        entry = tree.parent[entry]
    assert entry is not None
    return entry


def uncut(block: Block) -> list[Instruction]:
    """The instructions of `block`, and of the blocks that were cut off its end."""
    follower = block.successors[0] if len(block.successors) == 1 else None
    if follower and (block.name.startswith(_BEFORE) or follower.name.startswith(_AFTER)):
        return [*block, *uncut(follower)]
    return block.instructions


def _cut(first: Instruction, keeps_name: bool) -> None:
    """Start a block at `first`. With `keeps_name`, it takes the name of the block that it was a part of."""
    block, function = first.block, first.function
    rest = split_before(first, block.name if keeps_name else _AFTER)
    block.name = _BEFORE if keeps_name else block.name
    others = function.blocks[:-1]
    function.blocks = [*others[: others.index(block) + 1], rest, *others[others.index(block) + 1 :]]


def _owners(block: Block, marks: Sequence[Mark]) -> dict[Instruction, MarkedCode | None]:
    """The region of each instruction that does something. One without a line goes with the next one."""
    acting = [i for i in block if not (isinstance(i, Phi) or is_marker(i) or _only_jumps(i))]
    known = {i: _owner(i, marks) for i in acting if _has_line(i) or isinstance(i, Alloca)}
    if not known:
        return {}
    owners, owner = {}, next(reversed(known.values()))
    for instruction in reversed(acting):
        owner = owners[instruction] = known.get(instruction, owner)
    return dict(reversed(owners.items()))


def _only_jumps(instruction: Instruction) -> bool:
    return isinstance(instruction, Branch) and len(instruction.targets) == 1


def _has_line(instruction: Instruction) -> bool:
    place = instruction.function.module.node(instruction.metadata.get("dbg"))
    return place.fields.get("line", "0") != "0"


def _owner(instruction: Instruction, marks: Sequence[Mark]) -> MarkedCode | None:
    """Inlined code belongs to the region of its call, if that is in one."""
    module, found = instruction.function.module, None
    place = module.node(instruction.metadata.get("dbg"))
    while place.kind == "DILocation":
        scope, call = module.node(place.fields["scope"]), place.fields.get("inlinedAt")
        file, line = text_field(module.node(scope.fields.get("file")), "filename"), int(place.fields["line"])
        mark = next((mark for mark in marks if mark.holds(file, line)), None)
        while scope.kind.startswith("DILexicalBlock"):
            scope = module.node(scope.fields["scope"])
        if mark and not (call and any(subprogram(function) is scope for function in module.functions)):
            found = MarkedCode(mark, call)
        place = module.node(call)
    return found

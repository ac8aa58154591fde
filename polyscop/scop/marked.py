"""Model the regions that the source marks, each as one SCoP with just those bounds, or say why not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.marked import Mark, MarkedCode, first_block, marked_blocks, stranger_in
from polyscop.analysis.regions import Region, regions
from polyscop.ir import Block, Function, Module
from polyscop.ir.debuginfo import location
from polyscop.scop import limits
from polyscop.scop.detect import rejections
from polyscop.scop.detect.references import is_obstacle
from polyscop.scop.detection import Detection, find_scops, model_region, splits_blocks
from polyscop.scop.facade import Scop
from polyscop.scop.model import Assumption
from polyscop.support.diagnostics import Location, Rejection
from polyscop.support.entry import entry_point

_IGNORING = "to find SCoPs without the marks, pass --ignore-marks or marks=False"


@entry_point
def find_marked_scops(function: Function, marks: Sequence[Mark], granularity: str | None = None) -> Detection:
    """Like `find_scops`. In a fragment without pragmas that is not one SCoP, the largest ones are found."""
    split = splits_blocks(granularity)
    scops: list[Scop] = []
    unmodelled: list[Rejection] = []
    reasons: dict[Loop, Rejection] = {loop: _unmarked(loop) for loop in loop_forest(function).loops}
    for code, blocks in marked_blocks(function, marks).items():
        region = _region(code, blocks)
        found = region if isinstance(region, Rejection) else model_region(region, split)
        if isinstance(found, Rejection) and code.mark.is_implicit:
            whole = find_scops(function, granularity)
            return replace(whole, scops=tuple(_stating(scop, code.mark, None) for scop in whole.scops))
        if isinstance(found, Rejection):
            unmodelled.append(_of_region(code.mark, found))
            reasons |= {loop: unmodelled[-1] for loop in reasons if loop.header in blocks}
            continue
        [scop] = found.scops
        scops.append(_stating(scop, code.mark, code.mark))
        modelled = {described.loop for described in scop.loops}
        reasons = {x: found.rejections.get(x, reason) for x, reason in reasons.items() if x not in modelled}
    return Detection(tuple(scops), reasons, tuple(unmodelled))


@entry_point
def empty_marks(module: Module, marks: Sequence[Mark]) -> list[Rejection]:
    """A reason for each of `marks` of which no function has any code."""
    found = {code.mark for function in module.functions for code in marked_blocks(function, marks)}
    message = "it has no loop, or its function is never used"
    return [
        _of_region(mark, Rejection("no-effect", mark.location, message))
        for mark in marks
        if mark not in found and not mark.is_implicit
    ]


def _region(code: MarkedCode, blocks: list[Block]) -> Region | Rejection:
    """The region that holds `blocks`, which are those of `code`, and no other code."""
    analysis, place = regions(blocks[0].function), code.mark.location
    if not any(map(analysis.loops.headed_by, blocks)):
        return Rejection("no-loop", place, "it has no loop")
    pieces: list[Region] = []
    missing, entry = {block for block in blocks if block not in analysis.dead_ends}, first_block(blocks)
    while missing or (entry in blocks and not (pieces and entry in Region.joining(pieces))):
        if (piece := analysis.starting_at(entry, limits.MAX_BLOCKS)) is None:
            return _no_region(place, blocks)
        pieces.append(piece)
        missing, entry = missing.difference(piece.blocks), piece.exit
        if stranger := next(filter(None, (stranger_in(block, code) for block in piece.blocks)), None):
            return _not_a_unit(place, f", and takes in line {location(stranger).line}")
    region = Region.joining(pieces)
    if len(region.blocks) > limits.MAX_BLOCKS:
        return rejections.too_large(place, "blocks", limits.MAX_BLOCKS)
    sources = (source for piece in pieces[1:] for source in analysis.predecessors(piece.entry))
    return region if all(source in region for source in sources) else _not_a_unit(place)


def _no_region(place: Location, blocks: list[Block]) -> Rejection:
    if len(blocks) > limits.MAX_BLOCKS // 2:  # About every other block only jumps on.
        return rejections.too_large(place, "blocks", limits.MAX_BLOCKS)
    obstacles = (i for block in blocks for i in block if is_obstacle(i) and not i.is_terminator)
    return next(map(rejections.obstacle, obstacles), _not_a_unit(place))


def _not_a_unit(place: Location, detail: str = "") -> Rejection:
    message = f"control does not just enter it at its top and leave at its end{detail}"
    hint = "put both pragmas between the statements of one block, and let no jump or return cross them"
    return Rejection("open-region", place, message, hint)


def _of_region(mark: Mark, reason: Rejection) -> Rejection:
    message = f"the region that is marked on line {mark.first_line} is not modelled: {reason.message}"
    return replace(reason, message=message, hint="; or, ".join(filter(None, (reason.hint, _IGNORING))))


def _unmarked(loop: Loop) -> Rejection:
    return Rejection("unmarked", loop.location, "the loop lies outside the marked regions", _IGNORING)


def _stating(scop: Scop, around: Mark, mark: Mark | None) -> Scop:
    """`scop` as the model of `mark`, with what was assumed of the fragment `around` it."""
    assumed = (Assumption("declared", words, around.location, None) for words in around.assumed)
    source = replace(scop, mark=mark, assumptions=(*assumed, *scop.assumptions), _source=None)
    return replace(source, _source=source)

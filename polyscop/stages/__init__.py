"""Prepare nests that pass data through the function's own buffers, so that they can share one SCoP.

    chains       finds such nests, the *stages*
    aligned      makes what `posix_memalign` returns a buffer
    copies       makes a `memcpy` a stage
    gathering    moves them together, past the allocations between them
    flat_loops   gives a loop over all pixels the rows that the other stages have

Short inner loops are unrolled too, so that a stage's borders can be split off. Each rewrite keeps the
operations and the order of any two that depend on each other. None gains by itself, so the polyhedral pass
tries them on a copy of the function, and keeps them only if some buffer then shrinks to a ring.
"""

from polyscop.analysis.loops import loop_forest
from polyscop.ir import Block, Function
from polyscop.ir.debuginfo import location
from polyscop.passes.normalize import Rewrite, candidates, normalize
from polyscop.passes.normalize.windows import short_loops, unroll_windows
from polyscop.scop.detect.references import is_obstacle
from polyscop.stages.aligned import aligned_allocations, read_once
from polyscop.stages.chains import chains, loop_at
from polyscop.stages.copies import block_moves, expand_block_move
from polyscop.stages.flat_loops import split_flat_loop
from polyscop.stages.gathering import gather
from polyscop.support.diagnostics import Location

__all__ = ["has_stages", "join_stages"]

_WINDOWS = Rewrite(short_loops, unroll_windows)


def has_stages(function: Function) -> bool:
    """Whether `join_stages` may find something to do."""
    return bool(chains(function) or block_moves(function) or aligned_allocations(function))


def join_stages(function: Function) -> list[tuple[Location, str]]:
    """Rewrite the stages of `function`, and say for each what was done. Equal texts are rewritten alike."""
    said: list[tuple[Location, str]] = []
    for call, loads in aligned_allocations(function).items():
        said.append((location(call), "the pointer from posix_memalign is read only once"))
        read_once(call, loads)
    for call, type in block_moves(function).items():
        said.append((location(call), f"{call.intrinsic} turned into a loop"))
        expand_block_move(call, type)
    for headers in chains(function):
        if not all(map(loop_forest(function).headed_by, headers)):
            continue  # Its loops were unrolled as part of another chain's stage.
        places = {header: loop_at(header).location for header in headers}
        words = [(header, "moved down to the next stage, past an allocation") for header in gather(headers)]
        words += [(header, normalize(header, [_WINDOWS]).words) for header in headers if _has_windows(header)]
        live = [header for header in headers if loop_forest(function).headed_by(header)]
        words += [(h, "split into rows") for h in reversed(live) if split_flat_loop(h, live[0])]
        said += [(places[header], text) for header, text in words]
    return said


def _has_windows(header: Block) -> bool:
    nest = loop_forest(header.function).headed_by(header)
    if nest is None or not short_loops(nest):
        return False
    return any(nest in outer for outer in candidates(header.function, is_obstacle))

"""Prepare nests that pass data through the function's own buffers, so that they can share one SCoP.

    chains       finds such nests, the *stages*
    gathering    moves them together, past the allocations between them
    flat_loops   gives a loop over all pixels the rows that the other stages have

Short inner loops are unrolled too, so that a stage's borders can be split off. Each rewrite keeps the
operations and the order of any two that depend on each other. None gains by itself, so the polyhedral pass
tries them on a copy of the function, and keeps them only if some buffer then shrinks to a ring.
"""

from polyscop.analysis.loops import loop_forest
from polyscop.ir import Block, Function
from polyscop.passes.normalize import Rewrite, candidates, normalize
from polyscop.passes.normalize.windows import short_loops, unroll_windows
from polyscop.scop.detect.references import is_obstacle
from polyscop.stages.chains import chains, loop_at
from polyscop.stages.flat_loops import split_flat_loop
from polyscop.stages.gathering import gather
from polyscop.support.diagnostics import Location

__all__ = ["chains", "join_stages"]

_WINDOWS = Rewrite(short_loops, unroll_windows)


def join_stages(function: Function) -> list[tuple[Location, str]]:
    """Rewrite the stages of `function`, and say for each what was done. Equal texts are rewritten alike."""
    said: list[tuple[Location, str]] = []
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

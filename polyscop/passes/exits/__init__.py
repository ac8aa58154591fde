"""Vectorize innermost loops that leave on a condition in their data.

    for (i = 0; i < n; i++) {             for (; a vector fits below n and within a's page; i += 8) {
        if (a[i] == key) break;    =>         if (any(a[i : i + 8] == key)) break;
        b[i] = a[i] + 1;                      b[i : i + 8] = a[i : i + 8] + 1;
    }                                     }
                                          the original loop, from i on

Vector code has none of the loop's exits. It tests their conditions for all lanes before it does anything
else, and hands any iteration that would leave to scalar code, which so finds the exact exit and the values
that are used after it. The tests read ahead of the scalar loop, but only within pages that it has touched.

Analysis: `shape`, `recurrences`, `body` (with `expressions`, `narrowing` and `tables`), `carried`,
`dependences`, `pages`, `rerolling` and `cost` lead to a `plan`.
Rewriting: `rounds`, with `copies`, `origin`, `window` (with `masks`) and `splitting`.
"""

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.ir import Block, Function
from polyscop.ir.edit import split_predecessors
from polyscop.native import Target
from polyscop.passes.exits.expressions import ExpressionPool
from polyscop.passes.exits.plan import is_plainly_counted, leaves_early, make_plan
from polyscop.passes.exits.recurrences import Recurrences
from polyscop.passes.exits.rounds import vectorize
from polyscop.passes.exits.shape import Unsuitable, check_shape
from polyscop.passes.exits.splitting import can_split
from polyscop.support.diagnostics import Location, Remark

STAGE = "vectorize-exits"


def vectorize_exits(function: Function, target: Target, *, split: bool = False) -> list[Remark]:
    """Vectorize each innermost loop that has an exit which depends on data, and return a remark on each.

    With `split`, the vector code of a small function moves into a new one; see `splitting`.
    """
    places = {loop.header: loop.location for loop in loop_forest(function).loops if not loop.children}
    split = split and can_split(function)
    return [remark for pair in places.items() if (remark := _try_loop(*pair, target, split))]


def _try_loop(header: Block, location: Location, target: Target, split: bool) -> Remark | None:
    loop = _with_one_entry(header)
    if is_plainly_counted(loop) or not leaves_early(recurrences := Recurrences(loop)):
        return None
    expressions = ExpressionPool(header.function.module)
    try:
        check_shape(loop)
        plan = make_plan(recurrences, expressions, target)
    except Unsuitable as reason:
        return Remark(STAGE, location, f"its early exit was not vectorized: {reason}", applied=False)
    else:
        vectorize(plan, split)
        return Remark(STAGE, location, plan.describe())
    finally:
        expressions.discard()


def _with_one_entry(header: Block) -> Loop:
    """The loop of `header`, with a preheader added if it has several entries.

    Scalar evolution finds no counter that has several starting values.
    """
    loop = loop_forest(header.function).headed_by(header)
    assert loop is not None
    if len(loop.entering) > 1 and all(block.terminator.opcode in ("br", "switch") for block in loop.entering):
        split_predecessors(header, loop.entering, "preheader")
        return _with_one_entry(header)
    return loop

"""Rewrites that turn a nest as people write it into one that the model can describe exactly.

    stack_arrays     variable-length arrays are allocated before the nest
    pairs            complex numbers and other pairs are taken apart
    complex_numbers  complex products and quotients become straight-line code
    settings         flags and strides in memory are read before the nest
    flat_loops       a loop whose counter is taken apart by `/` and `%` becomes a nest
    cells            pointers that are swapped in memory move to registers
    rotations        a loop that swaps its buffers is unrolled until each pointer is fixed
    versions         the nest is copied for each value of a fixed flag, and for the usual values of a stride
    channels         a filter over interleaved channels is copied for 3 and for 4 of them
    windows          short inner loops of constant length are unrolled, and small local arrays become scalars
    branches         in a table that depends on its neighbours, branches on data become selects
    row_extrema      each row of such a table finds its own minimum or maximum
    shared_loads     an update and a reduction in one body become two statements
    skips            a nest that skips zeros is copied for data that has none

Each keeps the operations and their order, so none needs a proof. But each makes the code larger, and most
gain nothing alone. So the polyhedral pass tries them on a copy of the function, and keeps them only for the
nests that then get a better schedule.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.ir import Block, Call, Function, Instruction
from polyscop.ir.edit import merge_blocks, remove_unreachable_blocks
from polyscop.ir.effects import call_attributes
from polyscop.passes.normalize.branches import flatten_forks, has_forks
from polyscop.passes.normalize.cells import pointer_cell, promote_cell
from polyscop.passes.normalize.channels import channel_count, split_at_channels
from polyscop.passes.normalize.complex_numbers import complex_calls, straighten_complex
from polyscop.passes.normalize.copying import Outcome
from polyscop.passes.normalize.flat_loops import flat_loops, nest_flat_loops
from polyscop.passes.normalize.local_arrays import split_local_arrays
from polyscop.passes.normalize.pairs import pair_users, split_pairs
from polyscop.passes.normalize.rotations import rotating_loop, unroll_rotations
from polyscop.passes.normalize.row_extrema import shared_extrema, split_extrema
from polyscop.passes.normalize.settings import has_settings, hoist_settings
from polyscop.passes.normalize.shared_loads import part_bodies, shared_loads
from polyscop.passes.normalize.skips import skips, split_at_skips
from polyscop.passes.normalize.stack_arrays import hoist_stack_arrays, stack_instructions
from polyscop.passes.normalize.versions import flags, split_at_flag, split_at_strides, strides
from polyscop.passes.normalize.wagers import Wager
from polyscop.passes.normalize.windows import short_loops, unroll_windows
from polyscop.passes.selects import form_selects
from polyscop.passes.value_numbering import gvn

__all__ = ["REWRITES", "Outcome", "Rewrite", "Wager", "candidates", "normalize", "worth_trying"]

MAX_INSTRUCTIONS = 600  # In a nest before it is rewritten.
MAX_VERSIONS = 8


@dataclass(frozen=True)
class Rewrite:
    """`apply` edits a nest for which `applies` holds."""

    applies: Callable[[Loop], object]
    apply: Callable[[Loop], Outcome]
    most_copies: int = 1  # Of the nest, afterwards.
    repeats: bool = False  # Whether it is tried again on what it has made.
    simplifies_statements: bool = False  # So that it helps even a nest that has new loops already.
    helps_exact_models: bool = True
    needs_tidying: bool = True
    wagers: bool = False  # Whether it is of use only with new loops, which secure its `Wager`s.
    pays_alone: bool = False  # So that it is kept even if no new loops follow.


REWRITES = (  # In the order in which they run.
    Rewrite(stack_instructions, hoist_stack_arrays),
    Rewrite(pair_users, split_pairs, simplifies_statements=True),
    Rewrite(complex_calls, straighten_complex, simplifies_statements=True),
    Rewrite(has_settings, hoist_settings, simplifies_statements=True),
    Rewrite(flat_loops, nest_flat_loops, most_copies=2, pays_alone=True),
    Rewrite(pointer_cell, promote_cell, repeats=True),
    Rewrite(rotating_loop, unroll_rotations),
    Rewrite(strides, split_at_strides, most_copies=3, helps_exact_models=False),
    Rewrite(channel_count, split_at_channels, most_copies=3, pays_alone=True),
    Rewrite(flags, split_at_flag, most_copies=2, repeats=True, simplifies_statements=True),
    Rewrite(has_settings, hoist_settings, simplifies_statements=True),  # A version may have fixed more tests.
    Rewrite(short_loops, unroll_windows),
    Rewrite(has_forks, flatten_forks, simplifies_statements=True),
    Rewrite(shared_extrema, split_extrema, simplifies_statements=True),
    Rewrite(
        skips, split_at_skips, most_copies=2, wagers=True
    ),  # No copy may follow, or it would lose the wagers.
    Rewrite(shared_loads, part_bodies, simplifies_statements=True, needs_tidying=False),
)


def worth_trying(nest: Loop, is_exact: bool, is_served: bool) -> list[Rewrite]:
    """For a nest that may have an exact model as written, and new loops throughout on that model.

    Empty if none applies.
    """
    is_served = is_served and not channel_count(nest)  # Its versions have loops to unroll.
    rewrites = [
        rewrite
        for rewrite in REWRITES
        if rewrite.simplifies_statements or not (is_served or (is_exact and not rewrite.helps_exact_models))
    ]
    return rewrites if any(rewrite.applies(nest) for rewrite in rewrites) else []


def candidates(function: Function, is_obstacle: Callable[[Instruction], bool]) -> list[Loop]:
    """The outermost nests that can be copied, and that hold no lasting obstacle to the model."""
    found: list[Loop] = []
    for loop in loop_forest(function).loops:
        is_new = not any(loop in nest for nest in found) and (loop.children or flat_loops(loop))
        obstacles = {i for block in loop.blocks for i in block if is_obstacle(i)} if is_new else set()
        if is_new and _can_be_copied(loop) and (not obstacles or obstacles <= set(stack_instructions(loop))):
            found.append(loop)
    return found


def _can_be_copied(nest: Loop) -> bool:
    """Whether `nest` is small, in the form that canonical IR has, and free of what must exist only once."""
    instructions = [instruction for block in nest.blocks for instruction in block]
    calls = (instruction for instruction in instructions if isinstance(instruction, Call))
    loops = [loop for loop in loop_forest(nest.header.function).loops if loop in nest]
    return (
        len(instructions) <= MAX_INSTRUCTIONS
        and all(len(loop.latches) == len(loop.entering) == 1 for loop in loops)
        and all(loop.latches[0].terminator.targets.count(loop.header) == 1 for loop in loops)
        and len(nest.entering[0].successors) == 1
        and not nest.header.function.taken_blocks
        and all(block.terminator.opcode in ("br", "switch") for block in nest.blocks)
        and not any(_is_unique(call) for call in calls)
    )


def _is_unique(call: Call) -> bool:
    is_assembly = getattr(call.callee, "text", "").startswith("asm ")
    is_scope = call.intrinsic == "experimental"  # A copy would need alias scopes of its own.
    return is_assembly or is_scope or bool({"noduplicate", "convergent"} & set(call_attributes(call)))


def normalize(header: Block, rewrites: Sequence[Rewrite]) -> Outcome:
    """Apply `rewrites` to the nest with this header, and to the versions that they make of it."""
    function, nests, said, wagers = header.function, [header], [], list[Wager]()
    for rewrite in rewrites:
        pending, nests = deque(nests), []
        while pending:
            if (nest := loop_forest(function).headed_by(pending.popleft())) is None:
                continue  # A version that value numbering has shown never to run.
            if len(nests) + len(pending) + rewrite.most_copies > MAX_VERSIONS or not rewrite.applies(nest):
                nests.append(nest.header)
                continue
            outcome = rewrite.apply(nest)
            (pending if rewrite.repeats else nests).extend(outcome.headers)
            said.append(outcome.words)
            wagers += outcome.wagers
            if rewrite.needs_tidying:
                _simplify(function, outcome.headers)
    return Outcome(nests, "; ".join(dict.fromkeys(said)), wagers)


def _simplify(function: Function, headers: Sequence[Block]) -> None:
    remove_unreachable_blocks(function)
    gvn(function, before_model=True)
    nests = filter(None, map(loop_forest(function).headed_by, headers))
    merge_blocks(function, [block for nest in nests for block in nest.blocks])
    if split_local_arrays(function):
        gvn(function, before_model=True)
    form_selects(function)

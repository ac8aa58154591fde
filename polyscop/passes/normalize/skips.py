"""Give a nest that skips an inner loop for rare values a version for data that has none of them.

    for i, k:                                   if no a[i][k] is 0:
        if (a[i][k] == 0) continue;      =>         for i, k, j: c[i][j] += a[i][k] * b[k][j]
        for j: c[i][j] += a[i][k] * b[k][j]     else: the nest as written

A pilot looks for a skip first, and stops at the first one, so sparse data loses nothing.

What the pilot has found holds only while the tested elements stay as they are, and they may overlap a result.
So the version keeps its tests. They are taken out of the copy that is modelled alone, and new loops have to
span the whole version, under a run-time test that those elements overlap nothing written.
"""

from typing import cast

from polyscop.analysis.dominators import dominators, post_dominators
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.analysis.scev import pointer_base, scalar_evolution
from polyscop.ir import FALSE, I1, TRUE, Block, Branch, Compare, FloatType, Instruction, Load, Store, Value
from polyscop.passes.normalize.copying import Outcome
from polyscop.passes.normalize.pilots import Stop, can_run_ahead, needed_for, run_ahead
from polyscop.passes.normalize.versions import is_fixed, split_at
from polyscop.passes.normalize.wagers import Wager


def skips(nest: Loop) -> list[Wager]:
    """The tests in `nest` that let an inner loop run unless some data equals a fixed value."""
    branches = (block.terminator for block in nest.blocks)
    found = (_wager(nest, branch) for branch in branches if isinstance(branch, Branch) and branch.condition)
    return [wager for wager in found if wager]


def split_at_skips(nest: Loop) -> Outcome:
    header, wagers = nest.header, skips(nest)
    stops = [Stop(w.branch.block, [w.branch.targets[w.expected]], FALSE) for w in wagers]
    is_dense = run_ahead(nest, needed_for(nest, (w.branch for w in wagers)), stops, TRUE)
    copies = split_at(cast(Loop, loop_forest(header.function).headed_by(header)), is_dense)
    version = cast(Block, copies[header])
    copied = [Wager(version, cast(Branch, copies[w.branch]), w.expected) for w in wagers]
    return Outcome([version, header], "a version for data that skips no inner loop", copied)


def _wager(nest: Loop, branch: Branch) -> Wager | None:
    forest, tree = loop_forest(branch.function), dominators(branch.function)
    loop, expected = cast(Loop, forest.innermost(branch.block)), _usual_result(branch.operands[0], nest)
    if expected is None or not all(target in loop for target in branch.targets):
        return None
    usual, wager = branch.targets[not expected], Wager(nest.header, branch, expected)
    if not any(tree.edge_dominates(branch.block, usual, child.header) for child in loop.children):
        return None
    join = post_dominators(branch.function).parent.get(branch.block)
    if join is None or any(not isinstance(phi.type, FloatType) for phi in join.phis):
        return None  # The models of later loops must not learn a count from the wager.
    tested = wager.tested()
    if not tested or {_array(load) for load in tested} & _written(nest):
        return None
    needed = needed_for(nest, [branch]).difference(tested)
    guides = needed_for(nest, [branch.block, *(load.pointer for load in tested)])
    is_blind = branch not in guides and guides.isdisjoint(tested)  # The pilot's way must not depend on them.
    return wager if is_blind and can_run_ahead(nest, needed) else None


def _usual_result(test: Value, nest: Loop) -> bool | None:
    """What `test` gives if no data equals the fixed value that it is compared with; None if that is open."""
    if isinstance(test, Compare):
        if is_fixed(test.left, nest) == is_fixed(test.right, nest) or test.predicate[-2:] not in ("eq", "ne"):
            return None
        return test.predicate.endswith("ne")
    if isinstance(test, Instruction) and test.opcode in ("and", "or", "select") and test.type == I1:
        results = {_usual_result(operand, nest) for operand in test.operands if operand not in (TRUE, FALSE)}
        is_logical = test.opcode != "select" or test.operands[1] is TRUE or test.operands[2] is FALSE
        return results.pop() if len(results) == 1 and is_logical else None
    return None


def _array(access: Load | Store) -> object:
    return pointer_base(scalar_evolution(access.function).signed(access.pointer))


def _written(nest: Loop) -> set[object]:
    return {_array(store) for block in nest.blocks for store in block if isinstance(store, Store)}

"""Recognize the steps of unsigned counters that a test has kept from wrapping.

    for (size_t i = 0; i < n; i++)        `i + 1` fits, since `i` is below some other number
    for (; n >= 4; n -= 4)                `n - 4` is not negative

C lets unsigned arithmetic wrap, so the compiler gives such a step no flag.
"""

from collections.abc import Iterator

from polyscop.analysis.dominators import DominatorTree
from polyscop.ir import Binary, Block, Branch, Compare, ConstantInt, Value, inverse_predicate

_MIRRORED = {"ult": "ugt", "ule": "uge", "ugt": "ult", "uge": "ule"}


def bounded_step(value: Value, tree: DominatorTree) -> int | None:
    """The constant that `value` adds to its first operand, if a test shows that this fits as unsigned."""
    if not (isinstance(value, Binary) and value.opcode in ("add", "sub") and not value.flags):
        return None
    if not isinstance(value.right, ConstantInt):
        return None
    step = value.right.value if value.opcode == "add" else -value.right.value
    for predicate, other in _facts(value.left, value.block, tree):
        least = other.unsigned if isinstance(other, ConstantInt) else 0
        stays_below = step == 1 and predicate == "ult"
        stays_above = step < 0 and predicate in ("ugt", "uge") and least + (predicate == "ugt") >= -step
        if stays_below or stays_above:
            return step
    return None


def _facts(value: Value, block: Block, tree: DominatorTree) -> Iterator[tuple[str, Value]]:
    """The unsigned comparisons of `value` that hold in `block`, as a predicate and the other side."""
    for test in (user for user in value.users if isinstance(user, Compare) and user.opcode == "icmp"):
        for branch in (user for user in test.users if isinstance(user, Branch) and user.block in tree):
            outcomes = zip((test.predicate, inverse_predicate(test.predicate)), branch.targets, strict=True)
            for predicate, target in outcomes if len(branch.block.successors) == 2 else ():
                if predicate in _MIRRORED and tree.edge_dominates(branch.block, target, block):
                    yield (predicate, test.right) if test.left is value else (_MIRRORED[predicate], test.left)

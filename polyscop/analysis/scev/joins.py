"""A PHI where branches meet, if every way in brings the same value.

    %row = phi [ 0, %i_is_zero ], [ %i_times_n, %other ]      ->   n * #i

Removing partial redundancy leaves such PHIs behind, and folds each input under its edge's condition.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from polyscop.analysis.scev.atoms import Address, Iteration, Unknown, modular, pointer_base
from polyscop.analysis.scev.polynomial import Atom, Polynomial
from polyscop.analysis.scev.rules import Readings, readings, wrapped
from polyscop.ir import Block, Branch, Compare, IntType, Phi, Value, inverse_predicate

if TYPE_CHECKING:
    from polyscop.analysis.scev.evolution import ScalarEvolution


def comparison_on_edge(source: Block, target: Block) -> tuple[str, list[Value]]:
    """A predicate that holds for two integers whenever control goes from `source` to `target`, if any."""
    if len(source.successors) == 1 and len(source.predecessors) == 1:
        source, target = source.predecessors[0], source
    branch = source.terminator
    test = branch.condition if isinstance(branch, Branch) and len(source.successors) == 2 else None
    if not (isinstance(test, Compare) and isinstance(test.left.type, IntType)):
        return "", []
    predicate = test.predicate if branch.targets[0] is target else inverse_predicate(test.predicate)
    return ("", []) if predicate == "ne" else (predicate, test.operands)


def common_value(
    evolution: ScalarEvolution, phi: Phi, incoming: Sequence[tuple[Block, Value]]
) -> Readings | None:
    bits = evolution.bits(phi)
    found = [evolution.readings(value) for _, value in incoming]
    if len(set(found)) == 1:
        return found[0]
    known = [_solved(_zero(evolution, *comparison_on_edge(block, phi.block))) for block, _ in incoming]
    candidate = max((pair.signed for pair in found), key=lambda signed: len(signed.leaves))
    if not all(_exists_at(evolution, leaf, phi) for leaf in candidate.leaves):
        return None
    gaps = [(candidate - other.signed).substitute(facts) for other, facts in zip(found, known, strict=True)]
    if not any(gap.terms for gap in gaps):
        return Readings(candidate, candidate) if pointer_base(candidate) else readings(bits, candidate)
    has_same_bits = not any(modular(gap, bits).terms for gap in gaps)
    return wrapped(bits, candidate) if has_same_bits and isinstance(phi.type, IntType) else None


def _zero(evolution: ScalarEvolution, predicate: str, sides: Sequence[Value]) -> Polynomial:
    """What is zero where the comparison holds. `j <= 1` is an equation too, if `j` counts up from 1."""
    if not sides:
        return Polynomial()
    left, right = map(evolution.unsigned if predicate[0] == "u" else evolution.signed, sides)
    if predicate == "eq":
        return left - right
    excess = (left - right if predicate[1] == "l" else right - left) + (predicate[2] == "t")  # At most zero.
    return excess if excess.interval[0] == 0 else Polynomial()


def _solved(gap: Polynomial) -> dict[Atom, Polynomial]:
    """Solve `gap == 0` for a variable with the coefficient 1 or -1, if any."""
    for leaf in gap.leaves:
        parts = gap.split(leaf)
        if parts and parts[1].constant in (1, -1):
            return {leaf: -parts[0] * parts[1]}
    return {}


def _exists_at(evolution: ScalarEvolution, leaf: Atom, phi: Phi) -> bool:
    if isinstance(leaf, Iteration):
        return phi in leaf.loop
    assert isinstance(leaf, Unknown | Address)
    return evolution.dominators.is_available(leaf.value, phi.block.first_non_phi)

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
from polyscop.ir import Block, Branch, Compare, IntType, Phi, Value

if TYPE_CHECKING:
    from polyscop.analysis.scev.evolution import ScalarEvolution


def equal_on_edge(source: Block, target: Block) -> list[Value]:
    """Two integers that are equal whenever control goes from `source` to `target`; else nothing."""
    if len(source.successors) == 1 and len(source.predecessors) == 1:
        source, target = source.predecessors[0], source
    branch = source.terminator
    test = branch.condition if isinstance(branch, Branch) and len(source.successors) == 2 else None
    if not (isinstance(test, Compare) and isinstance(test.left.type, IntType)):
        return []
    return test.operands if test.predicate == ("eq" if branch.targets[0] is target else "ne") else []


def common_value(
    evolution: ScalarEvolution, phi: Phi, incoming: Sequence[tuple[Block, Value]]
) -> Readings | None:
    bits = evolution.bits(phi)
    found = [evolution.readings(value) for _, value in incoming]
    if len(set(found)) == 1:
        return found[0]
    known = [_solved(evolution, equal_on_edge(block, phi.block)) for block, _ in incoming]
    candidate = max((pair.signed for pair in found), key=lambda signed: len(signed.leaves))
    if not all(_exists_at(evolution, leaf, phi) for leaf in candidate.leaves):
        return None
    gaps = [(candidate - other.signed).substitute(facts) for other, facts in zip(found, known, strict=True)]
    if not any(gap.terms for gap in gaps):
        return Readings(candidate, candidate) if pointer_base(candidate) else readings(bits, candidate)
    has_same_bits = not any(modular(gap, bits).terms for gap in gaps)
    return wrapped(bits, candidate) if has_same_bits and isinstance(phi.type, IntType) else None


def _solved(evolution: ScalarEvolution, sides: Sequence[Value]) -> dict[Atom, Polynomial]:
    """Solve the equation between the two `sides` for a variable with the coefficient 1 or -1, if any."""
    gap = evolution.signed(sides[0]) - evolution.signed(sides[1]) if sides else Polynomial()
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

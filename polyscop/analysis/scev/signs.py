"""Prove that a polynomial is not negative, from the branches that lead to a block.

Under `j <= m`, write `m = j + slack` with a slack that is not negative. Then `i*m + m - j` becomes
`i*j + i*slack + slack`, in which no term is negative.

Integers of 64 bits are taken not to wrap, so this is only for offsets that a loop steps through in memory.
"""

from collections.abc import Iterator

from polyscop.analysis.dominators import dominators
from polyscop.analysis.scev.atoms import Wrap, modular
from polyscop.analysis.scev.evolution import scalar_evolution
from polyscop.analysis.scev.exits import conjuncts
from polyscop.analysis.scev.polynomial import Atom, Polynomial
from polyscop.ir import Block, Branch, Compare, IntType, Value, inverse_predicate


def comparisons_before(block: Block) -> Iterator[tuple[Compare, bool]]:
    """Each comparison of integers that decides the way to `block`, and its result there, nearest first."""
    tree = dominators(block.function)
    above = tree.parent[block]
    while above is not None:
        branch = above.terminator
        pending: list[tuple[Value, bool]] = [
            (branch.operands[0], target is branch.targets[0])
            for target in above.successors
            if isinstance(branch, Branch) and branch.condition and tree.edge_dominates(above, target, block)
        ]
        while pending:
            test, holds = pending.pop()
            pending += [(part, holds) for part in conjuncts(test, holds)]
            if isinstance(test, Compare) and isinstance(test.left.type, IntType):
                yield test, holds
        above = tree.parent[above]


class SignProver:
    def __init__(self, block: Block) -> None:
        self._evolution = scalar_evolution(block.function)
        self._shifts: list[tuple[Atom, Polynomial]] = []  # Each atom stands for a slack from then on.
        for test, holds in reversed(list(comparisons_before(block))):
            self._learn(test, holds)

    def _learn(self, test: Compare, holds: bool) -> None:
        predicate = test.predicate if holds else inverse_predicate(test.predicate)
        loop = self._evolution.loops.innermost(test.block)
        ends_loop = loop is not None and any(block.terminator in test.users for block, _ in loop.exit_edges)
        if predicate == "eq" or (
            self._evolution.bits(test.left) >= 64 and predicate != "ne" and not ends_loop
        ):
            return
        read = self._evolution.unsigned if predicate[0] == "u" else self._evolution.signed
        gap = read(test.left) - read(test.right)
        if predicate != "ne":
            self._assume((gap if predicate[1] == "g" else -gap) - (predicate[2] == "t"))
        elif self.is_natural(gap):
            self._assume(gap - 1)

    def _assume(self, fact: Polynomial) -> None:
        fact = self._shifted(fact)
        free = (atom for atom in fact.atoms if (parts := fact.split(atom)) and parts[1].constant == 1)
        if (atom := min(free, key=self._is_natural_atom, default=None)) is not None:
            self._shifts.append((atom, Polynomial.of(atom) * 2 - fact))

    def _shifted(self, polynomial: Polynomial) -> Polynomial:
        polynomial = modular(polynomial, 64).map_atoms(self._unwrapped)
        for atom, image in self._shifts:
            polynomial = _replaced(polynomial, atom, image)
        return polynomial

    def _unwrapped(self, atom: Atom) -> Polynomial | Atom:
        fits = isinstance(atom, Wrap) and atom.operand.interval[1] <= atom.interval[1]
        return atom.operands[0] if fits and self.is_natural(atom.operands[0]) else atom

    def _is_natural_atom(self, atom: Atom) -> bool:
        return atom.interval[0] >= 0 or any(atom == shifted for shifted, _ in self._shifts)

    def is_natural(self, polynomial: Polynomial) -> bool:
        """Whether it is proved to be 0 or more."""
        terms = self._shifted(polynomial).terms
        return all(factor > 0 and all(map(self._is_natural_atom, atoms)) for atoms, factor in terms.items())


def _replaced(polynomial: Polynomial, atom: Atom, image: Polynomial) -> Polynomial:
    """Within other atoms, `atom` keeps its old meaning."""
    return polynomial.map_atoms(lambda each: image if each == atom else each)

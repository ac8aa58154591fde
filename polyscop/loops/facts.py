"""Questions about the loop IR, answered by isl from the bounds and conditions that lead to a node."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeGuard

from polyscop.analysis.scev import Atom, Polynomial
from polyscop.analysis.scev.atoms import Division
from polyscop.analysis.scev.operations import SignChoice, choose
from polyscop.loops.affine import Tests, Variable, equal, magnitude, negation, substituted
from polyscop.loops.conversion import can_hold
from polyscop.loops.ir import If, Node, Nodes, Reference, Run, Tile, guarded, map_nodes, runs

_LONG_PERIOD = 128  # Shorter ones are those of rings, whose rows take turns one by one.

Use = tuple[Reference, Tests]  # With what the nodes between it and some subtree's root say.


def follows(test: Polynomial, known: Tests) -> bool:
    return test in known or not can_hold([*known, negation(test)])


def unproven(tests: Iterable[Polynomial], known: Tests) -> Tests:
    return tuple(test for test in tests if not follows(test, known))


def pruned(nodes: Nodes, known: Tests) -> Nodes:
    """`nodes` without the conditions that `known` decides, and without tiles that can have no point."""

    def decide(node: Node, here: Tests) -> Nodes | None:
        if isinstance(node, Tile):
            return (node,) if any(can_hold(tests) for _, tests in runs(node.body, here)) else ()
        if not isinstance(node, If):
            return None
        if not can_hold(here + node.tests):
            return pruned(node.otherwise, here)
        tests = unproven(node.tests, here)
        return guarded(tests, pruned(node.body, here + tests), pruned(node.otherwise, here) if tests else ())

    return map_nodes(nodes, decide, known)


def with_plain_subscripts(nodes: Nodes, known: Tests = ()) -> Nodes:
    """A piecewise subscript, such as a clamped or periodic one, becomes its piece where only one applies."""

    def change(node: Node, here: Tests) -> Nodes | None:
        if not isinstance(node, Run):
            return None
        references = tuple(
            replace(old, subscripts=tuple(decided(s, here + node.tests) for s in old.subscripts))
            if old.subscripts
            else old
            for old in node.references
        )
        return (replace(node, references=references),)

    return map_nodes(nodes, change, known)


def decided(subscript: Polynomial, known: Tests) -> Polynomial:
    """`subscript` without the choices and the long periods that `known` decides."""

    def piece(atom: Atom) -> Polynomial | Atom:
        if _is_periodic(atom):
            return _within_block(atom, known)
        if not isinstance(atom, SignChoice):
            return atom
        test, if_negative, otherwise = atom.operands
        if follows(test, known):
            return decided(otherwise, known)
        if follows(negation(test), known):
            return decided(if_negative, known)
        common = _shared_terms(atom)
        if not common.terms:
            return atom
        return decided(common, known) + choose(test, if_negative - common, otherwise - common)

    return (
        subscript.map_atoms(piece)
        if any(isinstance(atom, SignChoice) or _is_periodic(atom) for atom in subscript.atoms)
        else subscript
    )


def _shared_terms(choice: SignChoice) -> Polynomial:
    """The `i` of `j < k ? i : i + j - k`. Outside the choice, it gives a loop over `i` a plain stride."""
    test, one, other = choice.operands
    shared = one.terms.items() & other.terms.items()
    return Polynomial(term for term in shared if term[0] and term[0] not in test.terms)


def _is_periodic(atom: Atom) -> TypeGuard[Division]:
    return isinstance(atom, Division) and atom.kind == "mod" and atom.divisor >= _LONG_PERIOD


def _within_block(remainder: Division, known: Tests) -> Polynomial | Atom:
    """`i - 384*b` for `i % 384`, under a loop `b` over blocks of that size."""
    outer = dict.fromkeys(
        leaf for test in known for leaf in test.leaves if leaf not in remainder.operand.leaves
    )
    for block in outer:
        place = remainder.operand - Polynomial.of(block) * remainder.divisor
        if follows(place, known) and follows(-place + (remainder.divisor - 1), known):
            return place
    return remainder


def may_meet(one: Use, other: Use, inner: Sequence[Variable], known: Tests) -> bool:
    """Whether two references may touch one element during one execution of a subtree.

    `inner` are the counters of that subtree, in which the two may differ. `known` holds around it.
    """
    (first, first_tests), (second, second_tests) = one, other
    if first.storage is not second.storage:
        return False
    if first.subscripts is None or second.subscripts is None:
        return True
    renamed: dict[Atom, Polynomial] = {
        variable: Polynomial.of(Variable(f"{variable.name}'", magnitude(Polynomial.of(variable))))
        for variable in inner
    }
    pairs = zip(first.subscripts, substituted(second.subscripts, renamed), strict=True)
    same = [test for pair in pairs for test in equal(*pair)]
    return can_hold([*same, *known, *first_tests, *substituted(second_tests, renamed)])

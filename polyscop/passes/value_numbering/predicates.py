"""What branches, switches and assumptions say about values, and where in the function that holds.

        br (icmp eq %x, 5), %yes, %no      in all that the edge to %yes dominates:  %x == 5
                                           in all that the edge to %no dominates:   %x != 5

Instructions are numbered in dominator pre-order, so each such scope is one interval of positions, and
the scopes of one value nest. Branching on poison is undefined, so a fact holds whatever the flags.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from polyscop.analysis.dominators import DominatorTree
from polyscop.ir import FALSE, I1, TRUE, Block, Branch, Call, Compare, Constant, Instruction, Switch, Value
from polyscop.passes.value_numbering.expressions import integer
from polyscop.passes.value_numbering.relations import Relation, negated

_LIMIT = 8  # The parts of one condition, and the innermost facts about one value, that we look at.


@dataclass(slots=True)
class _FactScope:
    first: int
    last: int
    fact: Relation  # Its left side is the value that it is about.
    outer: _FactScope | None = None


class Predicates:
    def __init__(self, tree: DominatorTree) -> None:
        order = [value for block in tree.pre_order for value in (block, *block)]
        self._position = position = {value: index for index, value in enumerate(order)}
        self.on_edge: dict[tuple[Block, Block], list[Relation]] = {}
        scopes: dict[Value, list[_FactScope]] = defaultdict(list)

        def add(facts: list[Relation], first: int, block: Block) -> None:
            last = position[tree.pre_order[tree.leave[block]].terminator]
            for fact in facts:
                scopes[fact.left].append(_FactScope(first, last, fact))

        for block in tree.pre_order:
            for call in block:
                if isinstance(call, Call) and call.intrinsic == "assume":
                    add(_about_each_side(_consequences(call.arguments[0], True)), position[call] + 1, block)
            for target, facts in _edge_facts(block.terminator):
                self.on_edge[block, target] = facts = _about_each_side(facts)
                if tree.parent[target] is block and tree.edge_dominates(block, target, target):
                    add(facts, position[target], target)
        self._steps = {value: _innermost_scopes(found) for value, found in scopes.items()}

    def about(self, value: Value, place: Instruction) -> list[Relation]:
        """The facts that hold at `place` and have `value` on the left, innermost first."""
        if value not in self._steps:
            return []
        starts, innermost = self._steps[value]
        scope, facts = innermost[bisect_right(starts, self._position[place]) - 1], list[Relation]()
        while scope is not None and len(facts) < _LIMIT:
            facts.append(scope.fact)
            scope = scope.outer
        return facts


def _innermost_scopes(scopes: list[_FactScope]) -> tuple[list[int], list[_FactScope | None]]:
    """A step function: the positions at which the innermost scope changes, and that scope from each on."""
    starts: list[int] = [-1]
    innermost: list[_FactScope | None] = [None]

    def close_before(position: float) -> None:
        while (open_scope := innermost[-1]) is not None and open_scope.last < position:
            starts.append(open_scope.last + 1)
            innermost.append(open_scope.outer)

    for scope in sorted(scopes, key=lambda scope: scope.first):
        close_before(scope.first)
        scope.outer = innermost[-1]
        starts.append(scope.first)
        innermost.append(scope)
    close_before(float("inf"))
    return starts, innermost


def _edge_facts(terminator: Instruction) -> Iterator[tuple[Block, list[Relation]]]:
    """Each target that only one edge of `terminator` leads to, with the facts that hold on that edge."""
    if isinstance(terminator, Branch) and terminator.condition is not None:
        if_true, if_false = terminator.targets
        if if_true is not if_false:
            yield if_true, _consequences(terminator.condition, True)
            yield if_false, _consequences(terminator.condition, False)
    elif isinstance(terminator, Switch):
        value, cases = terminator.value, terminator.cases
        for case, target in cases:
            if target.uses[terminator] == 1:
                yield target, [Relation("icmp", "eq", value, case)]
        if terminator.default.uses[terminator] == 1:
            yield terminator.default, [Relation("icmp", "ne", value, case) for case, _ in cases[:_LIMIT]]


def _consequences(condition: Value, truth: bool) -> list[Relation]:
    facts, pending = [], [(condition, truth)]
    for _ in range(_LIMIT):
        if not pending:
            break
        value, truth = pending.pop()
        facts.append(Relation("icmp", "eq", value, TRUE if truth else FALSE))
        if isinstance(value, Compare):
            predicate = value.predicate if truth else negated(value.opcode, value.predicate)
            facts.append(Relation(value.opcode, predicate, value.left, value.right))
        elif isinstance(value, Instruction) and value.type == I1:
            pending += _parts(value, truth)
    return facts


def _parts(condition: Instruction, truth: bool) -> list[tuple[Value, bool]]:
    """What a true `and`, a false `or`, such a select, or a `not` says about its operands."""
    opcode, operands = condition.opcode, condition.operands
    if opcode == ("and" if truth else "or"):
        return [(operand, truth) for operand in operands]
    if opcode == "xor" and integer(operands[1]) == -1:
        return [(operands[0], not truth)]
    if opcode == "select" and (FALSE if truth else TRUE) in operands[1:]:
        takes_first = operands[2] is (FALSE if truth else TRUE)
        return [(operands[0], takes_first), (operands[1 if takes_first else 2], truth)]
    return []


def _about_each_side(facts: list[Relation]) -> list[Relation]:
    sides = (side for fact in facts for side in (fact, fact.swapped()))
    return [side for side in sides if not isinstance(side.left, Constant)]

"""The congruence classes, kept up to date sparsely.

Each value has a number: the leader of its class. That is a constant, an argument, or the earliest value
that computes the class's expression. Whoever asks for a number or an expression is remembered, and is
evaluated again when the answer changes; nothing else is ever revisited.

Simplification is not monotone, so values could change class for ever. One that has changed `MAX_CHANGES`
times gets a class of its own for good, which is always true. That bounds the work at a constant per use.
"""

from collections import defaultdict
from collections.abc import Callable

from polyscop.ir import Constant, Value
from polyscop.passes.value_numbering.expressions import Expression
from polyscop.passes.value_numbering.worklist import Worklist

MAX_CHANGES = 32
_CONSTANT_RANK = -1


class Partition:
    def __init__(self, worklist: Worklist) -> None:
        self.numbers: dict[Value, Value] = {}
        self.expressions: dict[Value, Expression | None] = {}  # None if simplified, or like no other.
        self._worklist, self._position = worklist, worklist.position
        self._leaders: dict[Expression, Value] = {}
        self._readers: dict[Value, list[int]] = defaultdict(list)
        self._changes: dict[Value, int] = defaultdict(int)

    def rank(self, value: Value) -> int:
        return self._position.get(value, _CONSTANT_RANK)

    def number(self, value: Value) -> Value:
        if isinstance(value, Constant):
            return value
        self._readers[value].append(self._worklist.current)
        return self.numbers.get(value, value)

    def define(self, leader: Value) -> Expression | None:
        if isinstance(leader, Constant):
            return None
        self._readers[leader].append(self._worklist.current)
        return self.expressions.get(leader)

    def touch(self, value: Value) -> None:
        self._worklist.touch(self._position[value])

    def solve(self, evaluate: Callable[[Value], Value | Expression]) -> None:
        """Evaluate what is touched until nothing is."""
        for value in self._worklist:
            self._assign(value, evaluate(value) if self._changes[value] < MAX_CHANGES else value)

    def _assign(self, value: Value, result: Value | Expression) -> None:
        """Move the value being evaluated to the class of another value or of an expression."""
        expression = result if isinstance(result, Expression) else None
        before = self.expressions.get(value)
        is_same = before == expression
        if not is_same and before is not None and self._leaders.get(before) is value:
            del self._leaders[before]  # The other members are among the readers, and elect a new leader.
        leader = self._leader(value, result) if isinstance(result, Expression) else result
        if not is_same or leader is not self.numbers.get(value, value):
            self._changes[value] += 1
            for reader in self._readers.pop(value, ()):
                self._worklist.touch(reader)
        self.numbers[value], self.expressions[value] = leader, expression

    def _leader(self, value: Value, expression: Expression) -> Value:
        leader = self._leaders.setdefault(expression, value)
        if self._position[leader] > self._worklist.current:
            self.touch(leader)
            self._leaders[expression] = leader = value
        elif leader is not value:
            self._readers[leader].append(self._worklist.current)
        return leader

"""The congruence classes, and the work list that keeps them up to date.

Each value has a number: the leader of its class. That is a constant, an argument, or the earliest value
that computes the class's expression. Whoever asks for a number or an expression is remembered, and is
evaluated again when the answer changes; nothing else is ever revisited.

Simplification is not monotone, so values could change class for ever. One that has changed `MAX_CHANGES`
times gets a class of its own for good, which is always true. That bounds the work at a constant per use.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush

from polyscop.ir import Constant, Value
from polyscop.passes.value_numbering.expressions import Expression

MAX_CHANGES = 32
_CONSTANT_RANK = -1


class Partition:
    def __init__(self, values: Sequence[Value]) -> None:
        """`values` are in the order of evaluation, in which each comes after those that dominate it."""
        self.position = {value: index for index, value in enumerate(values)}
        self.numbers: dict[Value, Value] = {}
        self.expressions: dict[Value, Expression | None] = {}  # None if simplified, or like no other.
        self._values = values
        self._leaders: dict[Expression, Value] = {}
        self._readers: dict[Value, list[int]] = defaultdict(list)
        self._changes: Counter[Value] = Counter()
        self._current = -1
        self._touched: set[int] = set()
        self._this_sweep: list[int] = []
        self._next_sweep: list[int] = []

    def rank(self, value: Value) -> int:
        return self.position.get(value, _CONSTANT_RANK)

    def number(self, value: Value) -> Value:
        if isinstance(value, Constant):
            return value
        self._readers[value].append(self._current)
        return self.numbers.get(value, value)

    def define(self, leader: Value) -> Expression | None:
        if isinstance(leader, Constant):
            return None
        self._readers[leader].append(self._current)
        return self.expressions.get(leader)

    def touch(self, value: Value) -> None:
        self._touch(self.position[value])

    def _touch(self, position: int) -> None:
        if position not in self._touched:
            self._touched.add(position)
            if position > self._current:
                heappush(self._this_sweep, position)
            else:
                self._next_sweep.append(position)

    def touched(self) -> Iterator[Value]:
        """The values to evaluate, in sweeps from first to last, until none is left."""
        while self._touched:
            if not self._this_sweep:
                self._this_sweep, self._next_sweep = self._next_sweep, []
                heapify(self._this_sweep)
            self._current = heappop(self._this_sweep)
            self._touched.remove(self._current)
            yield self._values[self._current]
        self._current = -1

    def assign(self, value: Value, result: Value | Expression) -> None:
        """Move the value being evaluated to the class of another value or of an expression."""
        if self._changes[value] >= MAX_CHANGES:
            result = value
        expression = result if isinstance(result, Expression) else None
        before = self.expressions.get(value)
        is_same = before == expression
        if not is_same and before is not None and self._leaders.get(before) is value:
            del self._leaders[before]  # The other members are among the readers, and elect a new leader.
        leader = self._leader(value, result) if isinstance(result, Expression) else result
        if not is_same or leader is not self.numbers.get(value, value):
            self._changes[value] += 1
            for reader in self._readers.pop(value, ()):
                self._touch(reader)
        self.numbers[value], self.expressions[value] = leader, expression

    def _leader(self, value: Value, expression: Expression) -> Value:
        leader = self._leaders.setdefault(expression, value)
        if self.position[leader] > self._current:
            self.touch(leader)
            self._leaders[expression] = leader = value
        elif leader is not value:
            self._readers[leader].append(self._current)
        return leader

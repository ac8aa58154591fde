"""The order of evaluation: reverse post-order, with each loop settled before what follows it.

A value that is touched from behind waits for the end of its loop, so one trip around the loop serves all
its back edges, and the code after a loop never sees the guesses that were made inside.
"""

from collections.abc import Iterator, Mapping, Sequence
from heapq import heappop, heappush

from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.ir import VOID, Block, Function, Value


class Worklist:
    def __init__(self, function: Function, contents: Mapping[Block, Sequence[Value]]) -> None:
        self._values: list[Value] = list(function.arguments)
        self._loops: list[Loop | None] = [None] * len(self._values)  # The innermost around each value.
        self._ends: dict[Loop | None, int] = {}  # The position after each loop, which holds a stand-in.
        self._lay_out(function, contents)
        self.position = {value: index for index, value in enumerate(self._values)}
        self.current = -1
        self._touched: set[int] = set()
        self._heap: list[int] = []
        self._waiting: dict[int, list[int]] = {}

    def _lay_out(self, function: Function, contents: Mapping[Block, Sequence[Value]]) -> None:
        forest = loop_forest(function)
        parts: dict[Loop | None, list[Block | Loop]] = {None: []}
        for block in dominators(function).reverse_post_order:
            if loop := forest.headed_by(block):
                parts[loop.parent].append(loop)
            parts.setdefault(forest.innermost(block), []).append(block)
        open_loops: list[tuple[Loop | None, Iterator[Block | Loop]]] = [(None, iter(parts[None]))]
        while open_loops:
            loop, rest = open_loops[-1]
            part = next(rest, None)
            if isinstance(part, Loop):
                open_loops.append((part, iter(parts[part])))
                continue
            if part is None:
                self._ends[open_loops.pop()[0]] = len(self._values)
            values = [Value(VOID)] if part is None else contents[part]
            self._values += values
            self._loops += [loop] * len(values)

    def touch(self, position: int) -> None:
        if position in self._touched:
            return
        self._touched.add(position)
        if position > self.current:
            heappush(self._heap, position)
            return
        loop = self._loops[position]
        while loop is not None and self._ends[loop] < self.current:
            loop = loop.parent
        end = self._ends[loop]
        if end not in self._waiting:
            heappush(self._heap, end)
        self._waiting.setdefault(end, []).append(position)

    def __iter__(self) -> Iterator[Value]:
        """The touched values, until none is left."""
        while self._heap:
            self.current = heappop(self._heap)
            if self.current in self._waiting:
                for position in self._waiting.pop(self.current):
                    heappush(self._heap, position)
            else:
                self._touched.remove(self.current)
                yield self._values[self.current]
        self.current = -1

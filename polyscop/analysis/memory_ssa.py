"""MemorySSA: all of memory as one SSA variable, which each instruction that may write redefines.

    entry:                        state 0 = Entry
    loop:   store %x, ptr %a      state 1 = Phi(entry: 0, loop: 2), then 2 = Def(1)
            %y = load ptr %b      sees 2; its clobber is 0 if %a and %b are apart

The chain of states knows nothing of addresses. `clobber` walks it with alias analysis to the nearest
state at which a location may have got its contents. Walks have a budget and are remembered, so the
work stays linear; a walk that is cut short gives an answer that is true but less useful.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache
from typing import NamedTuple

from polyscop.analysis.alias import MemoryLocation, alias_analysis
from polyscop.analysis.cache import analysis
from polyscop.analysis.dominators import dominators
from polyscop.ir import VOID, Block, Call, Function, Instruction, Store, Value
from polyscop.ir.effects import may_write

WALK_BUDGET = 100  # The states that one walk may look at.


class MemoryState(Value):
    """The contents of memory at some point. This class itself is the state on entry to the function."""

    def __init__(self, block: Block) -> None:
        super().__init__(VOID)
        self.block = block


class MemoryDef(MemoryState):
    """The state after an instruction that may write."""

    def __init__(self, instruction: Instruction, previous: MemoryState) -> None:
        super().__init__(instruction.block)
        self.instruction, self.previous = instruction, previous


class MemoryPhi(MemoryState):
    """The state at the start of a block where different states meet."""

    incoming: dict[Block, MemoryState]


class _Span(NamedTuple):
    """Bytes at a constant offset from an address that is computed from `inputs`, its base first."""

    origin: int  # Equal for equal addresses.
    offset: int
    size: int | None
    inputs: tuple[Value, ...]

    def is_beside(self, other: _Span) -> bool:
        if self.size is None or other.size is None:
            return False
        return not -other.size < other.offset - self.offset < self.size


class MemorySSA:
    """The memory state before each instruction of a function's reachable blocks."""

    def __init__(self, function: Function) -> None:
        self._tree = dominators(function)
        self._aliases = alias_analysis(function)
        self._answers: dict[Hashable, dict[MemoryState, MemoryState]] = {}
        self._origins: dict[Hashable, int] = {}
        self._written, self._are_distinct = cache(self._span_written), cache(self._aliases.distinct_objects)
        self.entry = MemoryState(function.entry)
        self.before: dict[Instruction, MemoryState] = {}  # The state that each instruction sees.
        self.defs: dict[Instruction, MemoryDef] = {}
        self.at_end: dict[Block, MemoryState] = {}
        writers = {i: block for block in self._tree.pre_order for i in block if may_write(i)}
        self.phis = {b: MemoryPhi(b) for b in self._tree.iterated_frontier(dict.fromkeys(writers.values()))}
        for block in self._tree.pre_order:
            state = self.phis.get(block) or self._above(block)
            for instruction in block:
                self.before[instruction] = state
                if instruction in writers:
                    state = self.defs[instruction] = MemoryDef(instruction, state)
            self.at_end[block] = state
        for block, phi in self.phis.items():
            phi.incoming = {p: self.at_end[p] for p in block.predecessors if p in self._tree}

    def _above(self, block: Block) -> MemoryState:
        """The state at the end of the immediate dominator, which every path to `block` starts from."""
        parent = self._tree.parent[block]
        return self.entry if parent is None else self.at_end[parent]

    def clobber(self, location: MemoryLocation, state: MemoryState) -> MemoryState:
        """The earliest state known, at or above `state`, since which nothing has written `location`.

        The pointer has the value that it has where `state` is seen, even if the answer lies above the loop
        that computes it.
        """
        wanted = self._span(location)
        homes = [value.parent for value in wanted.inputs if isinstance(value, Instruction) and value.parent]
        has_scopes = bool(location.scopes or location.noalias)  # These may hold for one iteration only.

        def may_modify(writer: MemoryDef, join: Block | None) -> bool:
            around_a_loop = (
                join is not None
                and self._tree.dominates(join, writer.block)
                and (has_scopes or any(self._tree.dominates(join, home) for home in homes))
            )
            # Unrolled code has long runs of stores, most of which these two quick tests settle.
            if (written := self._written(writer)) is not None:
                if written.origin == wanted.origin and not around_a_loop and written.is_beside(wanted):
                    return False
                if self._are_distinct(written.inputs[0], wanted.inputs[0]):
                    return False
            return self._aliases.may_modify(writer.instruction, location, same_iteration=not around_a_loop)

        key = wanted.origin, wanted.offset, wanted.size, location.tbaa, location.scopes, location.noalias
        return self._walk(state, may_modify, self._answers.setdefault(key, {}))

    def _span(self, location: MemoryLocation) -> _Span:
        address = self._aliases.address(location.pointer)
        origin = self._origins.setdefault(
            (address.base, frozenset(address.terms.items())), len(self._origins)
        )
        return _Span(origin, address.offset, location.size, (address.base, *(t[0] for t in address.terms)))

    def _span_written(self, writer: MemoryDef) -> _Span | None:
        store = writer.instruction
        return self._span(MemoryLocation.of(store)) if isinstance(store, Store) and store.is_simple else None

    def clobber_of_call(self, call: Call) -> MemoryState:
        """The earliest state known since which nothing has written what `call` may read."""

        def may_modify(writer: MemoryDef, _join: Block | None) -> bool:
            store = writer.instruction
            if not isinstance(store, Store) or not store.is_simple:
                return True
            return "read" in self._aliases.effects(call, MemoryLocation.of(store))

        return self._walk(self.before[call], may_modify, {})

    def _walk(
        self,
        state: MemoryState,
        may_modify: Callable[[MemoryDef, Block | None], bool],
        answers: dict[MemoryState, MemoryState],
    ) -> MemoryState:
        start, budget = state, WALK_BUDGET
        while state not in answers and budget > 0:
            if isinstance(state, MemoryDef) and not may_modify(state, None):
                state, budget = state.previous, budget - 1
            elif isinstance(state, MemoryPhi) and (cost := self._bypass(state, may_modify, budget)):
                state, budget = self._above(state.block), budget - cost
            else:
                break
        answers[start] = answers.get(state, state)
        return answers[start]

    def _bypass(self, phi: MemoryPhi, may_modify: Callable[[MemoryDef, Block], bool], budget: int) -> int:
        """Check that nothing between `phi` and its block's dominator may write the location.

        Return how many states lie between them, or 0 if one may write or there are more than `budget`.
        """
        seen = {phi, self._above(phi.block)}
        pending: list[MemoryState] = [phi]
        while pending:
            state = pending.pop()
            if isinstance(state, MemoryPhi) and len(seen) + len(state.incoming) <= budget:
                sources = list(state.incoming.values())
            elif isinstance(state, MemoryDef) and len(seen) <= budget and not may_modify(state, phi.block):
                sources = [state.previous]
            else:
                return 0
            pending += (source for source in dict.fromkeys(sources) if source not in seen)
            seen.update(sources)
        return len(seen) - 1


@analysis
def memory_ssa(function: Function) -> MemorySSA:
    return MemorySSA(function)

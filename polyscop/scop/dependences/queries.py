"""The pairs of a SCoP's instances that must stay in order, and questions about them."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from textwrap import indent

import islpy as isl

from polyscop.analysis.loops import Loop
from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import tidy, union
from polyscop.polyhedra.writing import filled
from polyscop.scop.dependences import edges
from polyscop.scop.dependences.edges import Dependence, is_nameless, name_of
from polyscop.scop.dependences.flow import FLOW_OPERATIONS, KINDS, QUERY_OPERATIONS, flows, is_large
from polyscop.scop.dependences.reductions import Reduction, find_reductions, find_single_updates, updates
from polyscop.scop.dependences.serialization import dependence_to_json, reduction_to_json
from polyscop.scop.dependences.summary import Summary, summaries
from polyscop.scop.exchange.serialization import Json, assumptions_to_json, counter_to_json, location_to_json
from polyscop.scop.kinds import AccessKind, Origin
from polyscop.scop.model import MemoryAccess, Model, ModelledLoop
from polyscop.scop.printing.blackboard import is_as_written
from polyscop.support.diagnostics import BudgetExceeded, Location, PolyscopError
from polyscop.support.effort import budget_factor
from polyscop.support.entry import cached_result, entry_point


@dataclass(frozen=True, slots=True, eq=False)
class LoopDependences:
    """What keeps the iterations of one source loop in order."""

    counter: ModelledLoop
    carried: tuple[Dependence, ...]  # One for each pair of accesses.

    @property
    def loop(self) -> Loop:
        return self.counter.loop

    @property
    def name(self) -> str:
        return self.counter.name

    @property
    def location(self) -> Location:
        return self.counter.location

    @property
    def private(self) -> tuple[str, ...]:
        """The scalars that each iteration can have a copy of, since no value passes between iterations."""
        arrays = (d.arrays[0] for d in self.carried if d.reduction is None and _only_reuses(d))
        flowing = {name_of(dependence.arrays[0]) for dependence in self._binding}
        names = (name_of(array) for array in arrays if not is_nameless(array))
        return tuple(dict.fromkeys(name for name in names if name not in flowing))

    @property
    def _binding(self) -> list[Dependence]:
        return [dependence for dependence in self.carried if not _only_reuses(dependence)]

    @property
    def reductions(self) -> tuple[Reduction, ...]:
        return tuple(dict.fromkeys(d.reduction for d in self._binding if d.reduction is not None))

    @property
    def obstacles(self) -> tuple[Dependence, ...]:
        """The carried dependences that neither private scalars nor reductions account for."""
        return tuple(dependence for dependence in self._binding if dependence.reduction is None)

    @property
    def is_parallel(self) -> bool:
        """Whether the iterations may run in any order, each with `private` scalars of its own."""
        return not self._binding

    @property
    def is_parallel_but_for_reductions(self) -> bool:
        return bool(self.reductions) and not self.obstacles

    @property
    def exact(self) -> bool:
        """Whether the verdict is certain.

        If all obstacles are approximate, the loop may be parallel after all.
        """
        return not self.obstacles or any(dependence.exact for dependence in self.obstacles)

    @property
    def verdict(self) -> str:
        if self.is_parallel:
            return "parallel" + (f" with a private {', '.join(self.private)}" if self.private else "")
        if self.is_parallel_but_for_reductions:
            return f"parallel but for a reduction ({', '.join(dict.fromkeys(map(str, self.reductions)))})"
        what = dict.fromkeys(f"{d.kind} on {name_of(d.arrays[0])}" for d in self.obstacles)
        return f"sequential: it {'carries' if self.exact else 'may carry'} {', '.join(what)}"

    def __str__(self) -> str:
        return f"{self.location}: loop {self.name} is {self.verdict}"


def _only_reuses(dependence: Dependence) -> bool:
    return dependence.kind != "RAW" and dependence.arrays[0].origin is not Origin.EXPLICIT


class Dependences:
    """The dependences of a SCoP, from the earlier instance to the later. They hold under its assumptions.

    Value-based ones leave out the pairs that have a must-write of the element between them.
    Every query raises `BudgetExceeded` rather than give part of an answer.
    """

    def __init__(self, scop: Model, memory_based: bool = False) -> None:
        self.scop, self.memory_based = scop, memory_based
        self.flows = self._flows()  # For each kind: { source -> [sink -> element] }
        with budget(QUERY_OPERATIONS, self._task):
            self.raw, self.war, self.waw = (tidy(self.flows[kind].range_factor_domain()) for kind in KINDS)
            self.all = tidy(union((self.raw, self.war, self.waw)))

    @property
    def _task(self) -> str:
        return f"computing the dependences of the loops at {self.scop.location}"

    def _flows(self, movable: Collection[MemoryAccess] = ()) -> dict[str, isl.UnionMap]:
        def hides(access: MemoryAccess) -> bool:
            return access.kind is AccessKind.MUST_WRITE and not self.memory_based and access not in movable

        with budget(QUERY_OPERATIONS if is_large(self.scop) else FLOW_OPERATIONS, self._task):
            return flows(self.scop, hides)

    @cached_result
    def per_access(self) -> tuple[Dependence, ...]:
        """The dependences, one for each kind, pair of accesses and carrying loop."""
        reductions = self._reductions
        with budget(QUERY_OPERATIONS, self._task):
            return tuple(edges.per_access(self.scop, self.flows, reductions))

    @cached_result
    def per_statement(self) -> tuple[Dependence, ...]:
        """The dependences, one for each kind, pair of statements and carrying loop."""
        dependences = list(self.per_access)
        with budget(QUERY_OPERATIONS, self._task):
            return tuple(edges.per_statement(dependences))

    @property
    def exact(self) -> bool:
        """Whether every pair surely happens. The others are in the dependences whose `exact` is False."""
        return all(dependence.exact for dependence in self.per_access)

    @cached_result
    def loops(self) -> tuple[LoopDependences, ...]:
        """What each loop carries, outer loops before inner ones."""
        if self.memory_based:  # Only value-based dependences tell which scalars are private.
            return dependences_of(self.scop).loops
        return tuple(
            LoopDependences(counter, tuple(d for d in self.per_access if d.carrier is counter))
            for counter in self.scop.loops
        )

    def loop(self, name: str) -> LoopDependences:
        """The loop with this variable. Where several have it, `j#2` is the second and `j@7` is on line 7."""
        found = select_loops(name, [(loop.name, loop.location.line) for loop in self.loops])
        if len(found) > 1:
            raise PolyscopError(f"{len(found)} loops are called {name}: say {name}#1 or {name}@LINE")
        return self.loops[found[0]]

    @cached_result
    def _reductions(self) -> list[Reduction]:
        with budget(QUERY_OPERATIONS, self._task):
            return find_reductions(self.scop)

    @cached_result
    def reductions(self) -> tuple[Reduction, ...]:
        """The SCoP's reductions.

        A scalar that is accumulated over a whole nest is listed once, with the outermost loop.
        """
        found = {frozenset(reduction.accesses): reduction for reduction in reversed(self._reductions)}
        return tuple(found[own] for own in reversed(found) if not any(own < other for other in found))

    @cached_result
    def reduction(self) -> isl.UnionMap:
        """The dependences among the accesses of reductions. They are in `raw`, `war` and `waw` too."""
        relations = [d.relation for d in self.per_access if d.reduction is not None]
        with budget(QUERY_OPERATIONS, self._task):
            return tidy(union(relations))

    @cached_result
    def reorderable(self) -> list[Reduction]:
        """The reductions, and the single updates of the same kind that can join in their reordering."""
        reductions = self._reductions
        with budget(QUERY_OPERATIONS, self._task):
            return reductions + find_single_updates(self.scop, reductions)

    @cached_result
    def _updates(self) -> dict[MemoryAccess, object]:
        """The operator of each access in a statement that reads, combines and writes back one element."""
        reductions, statements = self.reorderable, self.scop.statements
        with budget(QUERY_OPERATIONS, self._task):
            return {access: r.operation for r in reductions for s in statements for access in updates(s, r)}

    @cached_result
    def loose_flows(self) -> dict[str, isl.UnionMap]:
        """Like `flows`, but a reduction's updates kill no earlier write, since any might come last."""
        return self._flows(self._updates) if self._updates else self.flows

    @cached_result
    def reassociated(self) -> tuple[dict[str, isl.UnionMap], isl.UnionMap]:
        """The flows that must hold if updates may be reordered, and the pairs that only must not race."""
        operators, loose = self._updates, self.loose_flows
        binding: dict[str, list[isl.Map]] = {kind: [] for kind in KINDS}
        free = []
        with budget(QUERY_OPERATIONS, self._task):
            for kind, _, first, _, second, flow in edges.access_pairs(self.scop, loose):
                if first in operators and operators[first] == operators.get(second):
                    free.append(flow.range_factor_domain())
                else:
                    binding[kind].append(flow)
            return {kind: tidy(union(parts)) for kind, parts in binding.items()}, tidy(union(free))

    @cached_result
    def without_reductions(self) -> isl.UnionMap:
        """The pairs that must stay in order even if the updates of each reduction may come in any.

        This is more than `all` less `reduction`: what reads the result must wait for every update.
        """
        binding, _ = self.reassociated
        with budget(QUERY_OPERATIONS, self._task):
            return tidy(union(flow.range_factor_domain() for flow in binding.values()))

    @entry_point
    def to_json(self) -> Json:
        """The relations, reductions, loops and single dependences as plain data."""
        numbers = {dependence: number for number, dependence in enumerate(self.per_access)}
        value_based = {} if self.memory_based else numbers
        return {
            "function": self.scop.function.name,
            "location": location_to_json(self.scop.location),
            "assumptions": assumptions_to_json(self.scop),
            "memory_based": self.memory_based,
            "exact": self.exact,
            **{kind: str(getattr(self, kind)) for kind in ("raw", "war", "waw", "reduction")},
            "reductions": [reduction_to_json(reduction) for reduction in self.reductions],
            "loops": [_loop_to_json(loop, value_based) for loop in self.loops],
            "dependences": [dependence_to_json(dependence) for dependence in numbers],
        }

    @cached_result
    def summaries(self) -> tuple[Summary, ...]:
        """A sentence for each private scalar and each reduction. Memory-based dependences have none."""
        return () if self.memory_based else tuple(summaries(self.per_access))

    @cached_result
    def essential(self) -> tuple[Dependence, ...]:
        """Those of `per_access` that none of the `summaries` stands for."""
        covered = {dependence for summary in self.summaries for dependence in summary.dependences}
        return tuple(dependence for dependence in self.per_access if dependence not in covered)

    @property
    def notes(self) -> tuple[str, ...]:
        """The SCoP's notes, and what the numbered parameters in the relations stand for."""
        numbered = (
            f"{each.name} stands for {each.source_name}."
            for each in self.scop.parameters
            if self.scop.level == "source"
            and re.fullmatch(r"p_\d+", each.name)
            and each.name != each.source_name
            if any(re.search(rf"\b{each.name}\b", own.relation_text) for own in self.per_access)
        )
        return (*self.scop.notes, *numbered)

    @entry_point
    def to_text(self, *, all: bool = False) -> str:
        """The dependences one by one. Those of private scalars and reductions are summed up, unless `all`."""
        lines = [line for note in self.notes for line in filled("note: ", note.split())]
        lines += map(str, self.essential)
        for summary in self.summaries:
            lines += [summary.sentence, *(indent(str(each), "  ") for each in summary.dependences if all)]
        return "\n".join(lines + ["No instance depends on another."] * (not self.per_access))

    @entry_point
    def __str__(self) -> str:
        """`to_text()`, or at the IR level the three relations in Polly's layout."""
        if is_as_written(self.scop):
            return self.to_text()
        relations = zip(KINDS, (self.raw, self.war, self.waw), strict=True)
        return "\n".join(f"\t{kind} dependences:\n\t\t{relation}" for kind, relation in relations)


@entry_point
def dependences_of(scop: Model, memory_based: bool = False) -> Dependences:
    """The dependences of `scop`, computed once. Raises `BudgetExceeded` if they are too hard to tell."""
    key, failure = (Dependences, memory_based), (Dependences, memory_based, budget_factor())
    if key not in scop.cache and failure not in scop.cache:
        try:
            scop.cache[key] = Dependences(scop, memory_based)
        except BudgetExceeded as reason:  # Asking again would take as long, for the same answer.
            scop.cache[failure] = str(reason)
    if key not in scop.cache:
        raise BudgetExceeded(scop.cache[failure])
    return scop.cache[key]


def _loop_to_json(loop: LoopDependences, numbers: dict[Dependence, int]) -> Json:
    return {
        **counter_to_json(loop.counter),
        "parallel": loop.is_parallel,
        "parallel_but_for_reductions": loop.is_parallel_but_for_reductions,
        "exact": loop.exact,
        "private": list(loop.private),
        "reductions": [reduction_to_json(reduction) for reduction in loop.reductions],
        "carries": [numbers[dependence] for dependence in loop.carried if dependence in numbers],
    }


def select_loops(label: str, loops: list[tuple[str, int]]) -> list[int]:
    """The positions, among (name, line) pairs, of the loops that `j`, `j#2` or `j@7` stands for."""
    seen: dict[str, int] = {}
    found = []
    for position, (name, line) in enumerate(loops):
        seen[name] = seen.get(name, 0) + 1
        if label in (name, f"{name}#{seen[name]}", f"{name}@{line}"):
            found.append(position)
    if not found:
        known = (name if count == 1 else f"{name}#1 to {name}#{count}" for name, count in seen.items())
        raise PolyscopError(f"there is no loop {label!r}; the loops are {', '.join(known) or 'none'}")
    return found

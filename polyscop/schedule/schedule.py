"""A SCoP with a legal order for its instances, and the steps that lead from one such order to another.

    Schedule(scop).interchange("j", "k").tile(i=32, k=32)

Each step is checked, first against the SCoP as it is and then with its scalars forwarded, mapped onto
arrays or expanded. So a scalar that is only a temporary never makes a step illegal.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import islpy as isl

from polyscop.native import Target
from polyscop.polyhedra.budget import budget
from polyscop.schedule import selection, steps
from polyscop.schedule.flat import check_names, from_map
from polyscop.schedule.isl_text import read_isl
from polyscop.schedule.jscop_reader import JscopSource, read_schedule
from polyscop.schedule.legality import CHECK_OPERATIONS, check, instances
from polyscop.schedule.listing import listing
from polyscop.schedule.marks import Directive, Jam, Parallel, Unroll, Vectorize
from polyscop.schedule.nest import Nest, Node, from_tree, instances_in, leaves, paths, restrict, to_tree
from polyscop.schedule.scalars import contract_temporaries
from polyscop.schedule.variants import Variants
from polyscop.schedule.witness import IllegalSchedule
from polyscop.scop import Scop
from polyscop.scop.exchange.jscop import to_jscop
from polyscop.scop.model import Origin
from polyscop.support.diagnostics import BudgetExceeded, PolyscopError, expect
from polyscop.support.entry import cached_result, entry_point

READ_OPERATIONS = 100_000  # For each statement.
MAX_AMOUNT = 1 << 20  # For tile sizes, shifts and skews.
MAX_COPIES = 64  # For unrolling and vector lanes.


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Schedule:
    """Steps name loops by their variables; `j#2` is the second `j` in `loops` and `j@7` the one on line 7."""

    scop: Scop  # The SCoP that `tree` orders: the given one, or that with its scalars rewritten.
    tree: isl.Schedule
    reassociate: bool  # Whether a reduction's updates may change their order, and so its rounding.
    _variants: Variants

    @entry_point
    def __init__(
        self,
        scop: Scop,
        tree: isl.Schedule | isl.UnionMap | isl.Map | str | None = None,
        *,
        reassociate: bool = False,
    ) -> None:
        """`tree` is a schedule tree, a map from instances to times, or the isl text of either."""
        if not isinstance(scop, Scop):
            raise PolyscopError(f"a Schedule is made from one Scop, not from a {type(scop).__name__}")
        vars(self).update(scop=scop, tree=scop.schedule, reassociate=reassociate, _variants=Variants(scop))
        if tree is None or tree is scop.schedule:
            return
        with budget(READ_OPERATIONS * (len(scop.statements) + 1), "reading a schedule"):
            given = (
                read_isl(tree, (isl.UnionMap, isl.Schedule), "the schedule")
                if isinstance(tree, str)
                else tree
            )
            if isinstance(given, isl.Schedule):
                domain = given.get_domain()
                check_names(scop, domain, domain.get_space())
            elif isinstance(given, isl.Map | isl.UnionMap):
                nest = from_map(scop, isl.UnionMap("{ }").union(given))
                given = to_tree(nest)
            else:
                raise PolyscopError(f"a schedule is an isl tree or map, not a {type(given).__name__}")
        vars(self).update(self._checked(given, directives=False))

    @staticmethod
    def from_jscop(scop: Scop, source: JscopSource, *, reassociate: bool = False) -> Schedule:
        """Read the schedule from a JSCoP file, or from its parsed JSON."""
        expect(scop, Scop, "the subject of a Schedule", "one Scop")
        return Schedule(scop, read_schedule(scop, source), reassociate=reassociate)

    def to_jscop(self) -> dict[str, Any]:
        """The JSCoP form, which has no place for unrolling, vectors or threads."""
        return to_jscop(self._variants.original, self.tree)

    def relative_to(self, source: Scop) -> Schedule:
        """The same schedule, with further steps and JSCoP based on the SCoP that `scop` was rewritten from.

        If the tree needs more than a rewrite of the scalars of `source`, nothing changes.
        """
        try:
            based = Schedule(source, self.tree, reassociate=self.reassociate)
        except IllegalSchedule:
            return self
        vars(based).update(scop=self.scop, tree=self.tree)
        return based

    @property
    def loops(self) -> list[str]:
        """A label for each loop, in the order of the printed nest."""
        return list(selection.labels(self._nest).values())

    @property
    def nest(self) -> Nest:
        """The loops as a tree, around the instances of `scop`."""
        return restrict(self._nest, instances(self.scop))

    @property
    def is_parallel(self) -> bool:
        """Whether any loop is to be shared among threads."""
        return any(Parallel() in path[-1].directives for path in paths(self._nest))

    def interchange(self, first: str, second: str) -> Schedule:
        """Swap two loops, one of which lies within the other."""
        targets = selection.nested(self._nest, first, second)
        return self._step(lambda nest: steps.rewrite_bands(nest, targets, steps.interchange))

    def tile(self, sizes: Mapping[str, int] | None = None, /, **named: int) -> Schedule:
        """`tile(i=32, j=32)` or `tile({"j#2": 32})`. The new outer loops are `i_tile` and so on."""
        if not isinstance(sizes, Mapping | None) or not (sizes := {**(sizes or {}), **named}):
            raise PolyscopError("give tile the size for each loop, as in tile(i=32, j=32)")
        targets = selection.nested(self._nest, *sizes)
        widths = [_amount(size, "a tile size", 1, MAX_AMOUNT) for size in sizes.values()]
        return self._step(lambda nest: steps.rewrite_bands(nest, targets, steps.tile(widths)))

    def strip_mine(self, loop: str, size: int) -> Schedule:
        """Split a loop into `loop_tile`, over strips of `size` iterations, and the loop within a strip."""
        return self.tile({loop: size})

    def skew(self, loop: str, by: str, factor: int = 1) -> Schedule:
        """Let `loop` run over `loop + factor * by`, each taken in the direction that it runs."""
        factor = _amount(factor, "a skew", -MAX_AMOUNT, MAX_AMOUNT)
        targets = selection.nested(self._nest, loop, by)
        return self._step(lambda nest: steps.skew(nest, targets, factor))

    def shift(self, loop: str, iterations: int) -> Schedule:
        """Delay a loop, which matters once it is fused with another."""
        iterations = _amount(iterations, "a shift", -MAX_AMOUNT, MAX_AMOUNT)
        return self._each(loop, lambda path, _: [steps.shifted(path[-1], iterations)])

    def reverse(self, loop: str) -> Schedule:
        return self._each(loop, lambda path, _: [steps.reversed_loop(path[-1])])

    def fuse(self, loop: str, *others: str) -> Schedule:
        """Merge loops of one body into the first. `fuse("i")` takes all those called `i`."""
        around, loops = selection.siblings(self._nest, loop, *others)
        return self._step(lambda nest: steps.fuse(nest, around, loops))

    def distribute(self, loop: str, after: str | None = None) -> Schedule:
        """Give each part of the body a loop of its own, or split once, after an inner loop or a statement."""
        place = None if after is None else self._part(after)
        return self._each(loop, lambda path, _: steps.distributed(path[-1], place))

    def unroll(self, loop: str, factor: int = 4) -> Schedule:
        return self._direct(loop, Unroll(_amount(factor, "an unrolling factor", 1, MAX_COPIES)))

    def unroll_and_jam(self, loop: str, factor: int = 4) -> Schedule:
        """Unroll an outer loop and fuse the copies of the loops within it."""
        return self._direct(loop, Jam(_amount(factor, "an unrolling factor", 1, MAX_COPIES)))

    def vectorize(self, loop: str, lanes: int | None = None) -> Schedule:
        """Run iterations as the lanes of vectors: by default, as many as fit the host's registers."""
        lanes = _amount(self._natural_lanes() if lanes is None else lanes, "a vector's length", 2, MAX_COPIES)
        if lanes.bit_count() != 1:
            raise PolyscopError(f"a vector's length must be a power of two, not {lanes}")
        return self._direct(loop, Vectorize(lanes))

    def parallelize(self, loop: str) -> Schedule:
        """Share a loop's iterations among the threads that `compile` is given."""
        return self._direct(loop, Parallel())

    def legal_steps(self, loop: str) -> dict[str, Schedule]:
        """The steps that are legal at a loop, as the calls that take them, each with its result."""
        selection.nested(self._nest, loop)
        found = {}
        for name, arguments in selection.moves(self._nest, loop):
            try:
                result = getattr(self, name)(*arguments)
            except BudgetExceeded:
                raise
            except PolyscopError:
                continue
            found[f"{name}({', '.join(map(repr, arguments))})"] = result
        return found

    def to_c(self) -> str:
        """The loop nest as C for people to read."""
        return self._listing(python=False)

    def to_python(self) -> str:
        return self._listing(python=True)

    def __str__(self) -> str:
        return self.to_c()

    def __repr__(self) -> str:
        return f"<Schedule for {self.scop.location}: {', '.join(self.loops)}>"

    @cached_result
    def _nest(self) -> Nest:
        with budget(CHECK_OPERATIONS, "reading a schedule"):
            return from_tree(self._variants.original, self.tree)

    @entry_point
    def _listing(self, python: bool) -> str:
        scop = self.scop
        if scop is self._variants.original:  # Prefer the form in which a source variable is one scalar.
            with suppress(IllegalSchedule, BudgetExceeded):
                check(self._variants.tidy, self.tree, reassociate=self.reassociate)
                scop = self._variants.tidy
        return listing(scop, restrict(self._nest, instances(scop)), python)

    def _natural_lanes(self) -> int:
        layout, arrays = self.scop.function.module.layout, self.scop.arrays
        widest = max((layout.size(a.element_type) for a in arrays if a.origin is Origin.EXPLICIT), default=8)
        return max(2, Target.host().vector_bits // 8 >> (widest - 1).bit_length())

    def _part(self, label: str) -> Node:
        for statement in self._variants.original.statements:
            found = [
                n for n in leaves(*self._nest) if not instances_in(n).intersect(statement.domain).is_empty()
            ]
            if statement.name == label and found:
                return found[-1]
        return selection.only(self._nest, label)

    def _direct(self, loop: str, directive: Directive) -> Schedule:
        return self._each(loop, lambda path, _: [steps.directed(path, directive)])

    def _each(self, loop: str, rewrite: steps.LoopRewrite) -> Schedule:
        targets = selection.nested(self._nest, loop)
        return self._step(lambda nest: [steps.rewrite_loops(nest, targets, rewrite)])

    @entry_point
    def _step(self, results: Callable[[Nest], Iterable[Nest]]) -> Schedule:
        """The first of a step's possible results that is legal; else the reason why the first is not."""
        nest, refusals = self._nest, []
        with budget(CHECK_OPERATIONS, "transforming loops"):
            candidates = [(result, to_tree(result)) for result in results(nest)]
        for result, tree in candidates:
            try:
                fields = self._checked(tree, directives=True)
            except IllegalSchedule as refusal:
                refusals.append(refusal)
                continue
            schedule = object.__new__(Schedule)
            vars(schedule).update(vars(self), _nest=result, **fields)
            return schedule
        raise refusals[0]

    def _checked(self, tree: isl.Schedule, directives: bool) -> dict[str, Any]:
        """The SCoP for which `tree` is legal, and the part of the tree that it needs."""
        scop = self._variants.first_legal(
            lambda scop: check(scop, tree, reassociate=self.reassociate, directives=directives)
        )
        with budget(CHECK_OPERATIONS, "checking a schedule"):
            if not tree.get_domain().is_subset(instances(scop)):
                tree = tree.intersect_domain(instances(scop))
        is_rewritten = scop is not self._variants.original
        return {"scop": contract_temporaries(scop, tree) if is_rewritten else scop, "tree": tree}


def _amount(value: Any, what: str, low: int, high: int) -> int:
    with suppress(TypeError):
        if low <= (number := operator.index(value)) <= high:
            return number
    raise PolyscopError(f"{what} must be an integer from {low} to {high}, not {value!r}")

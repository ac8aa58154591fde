"""A statement as the scheduler sees it: axes, the stride of each access along them, and likely trip counts.

The model counts every loop from zero, so `for (j = i; j < n; j++) x[j]` reads `x[i + count]`. An *axis* is
a loop's counter plus whatever multiples of outer counters make the subscripts simplest: here `j` itself.
Moving along one axis, with the others held still, is what a loop of the new schedule does.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise
from math import prod

import islpy as isl

from polyscop.schedule.auto.linear import Linear
from polyscop.schedule.auto.operations import Operation, operations_of
from polyscop.scop.model import MemoryAccess, Scop, Statement

# Guesses for sizes that only the run knows, by the rank of the widest array that the loop indexes. They
# make arrays larger than the caches, and are prime so that no tile size happens to divide them.
_LIKELY_TRIPS = {0: 101, 1: 65537, 2: 1999, 3: 157, 4: 47}
_LIKELY_WINDOW = 23  # For a loop that slides over a subscript and is reduced over, like a filter's taps.
_SHORT_STRIDE = 4
_SHORT_PERIOD = 4
_LARGEST_STATED_SIZE = 1 << 24  # A bound above this comes from a type's range, not from the program.


class Stride(Enum):
    ZERO = auto()
    UNIT = auto()  # To the next or the previous element.
    SHORT = auto()  # A few elements on, so that shuffles can pick them out of whole vectors.
    WIDE = auto()


@dataclass(frozen=True, slots=True, eq=False)
class Reference:
    """An access, with its subscripts as functions of the axes."""

    access: MemoryAccess
    subscripts: tuple[Linear, ...]
    element_bytes: int
    pitches: tuple[int, ...]  # The elements that one step of each subscript skips; a guess if not stated.

    @property
    def axes(self) -> set[int]:
        return {axis for subscript in self.subscripts for axis in subscript.used}

    @property
    def rank(self) -> int:
        """How many subscripts move through a dimension that may be long."""
        is_long = [True, *(outer > _SHORT_STRIDE * inner for outer, inner in pairwise(self.pitches))]
        return sum(
            bool(subscript.used) and long for subscript, long in zip(self.subscripts, is_long, strict=False)
        )

    @property
    def element(self) -> object:
        """Equal for references, in one loop body, to the same element."""
        return self.access.array, self.subscripts

    def line(self, axis: int) -> object:
        """Equal for references that walk the same elements along `axis`, a few steps apart."""
        return self.access.array, *(s.shifted(-s.constant) if s.terms[axis] else s for s in self.subscripts)

    def stride(self, axis: int) -> Stride:
        if axis not in self.axes:
            return Stride.ZERO
        step = abs(sum(s.terms[axis] * pitch for s, pitch in zip(self.subscripts, self.pitches, strict=True)))
        return Stride.UNIT if step == 1 else Stride.SHORT if 1 < step <= _SHORT_STRIDE else Stride.WIDE


@dataclass(frozen=True, slots=True, eq=False)
class Work:
    statement: Statement
    domain: isl.Set  # With all of the SCoP's parameters.
    nest: tuple[int, ...]  # Numbers that tell the original loops around it apart.
    axes: tuple[Linear, ...]  # As functions of the counters.
    counters: tuple[Linear, ...]  # As functions of the axes.
    trips: tuple[int, ...]
    guessed: tuple[int, ...]  # The axes whose trip counts the program does not state.
    slanted: frozenset[int]  # The axes whose bounds move with another loop, as in a triangle.
    irregular: frozenset[int]  # The axes that a bound or a subscript divides.
    references: tuple[Reference, ...]
    operations: tuple[Operation, ...]

    @property
    def depth(self) -> int:
        return len(self.axes)

    @property
    def writes(self) -> list[Reference]:
        return [reference for reference in self.references if reference.access.is_write]

    @property
    def weight(self) -> float:
        """Roughly the cycles that all its instances take."""
        return prod(self.trips) * (len(self.references) + sum(op.timing.cycles for op in self.operations))

    def varying(self, operation: Operation) -> set[int]:
        """The axes along which the operation's result differs."""
        return {axis for r in self.references if r.access in operation.delays for axis in r.axes}

    def axis(self, index: int) -> Linear:
        """The function whose value is that axis."""
        return _coordinate(index, self.depth, self.domain.dim(isl.dim_type.param))

    def to_aff(self, function: Linear) -> isl.Aff:
        return function.substituted(self.axes).to_aff(self.domain.get_space())


def works_of(scop: Scop) -> list[Work]:
    """One for each statement, in the original order."""
    parameters = scop.context.get_space()
    for statement in scop.statements:
        parameters = parameters.align_params(statement.domain.get_space())
        for access in statement.accesses:
            parameters = parameters.align_params(access.relation.get_space())
    by_name = {statement.name: statement for statement in scop.statements}
    nests = {by_name[name]: nest for name, nest in _nests(scop.schedule).items() if name in by_name}
    domains = {statement: statement.domain.align_params(parameters) for statement in nests}
    subscripts = {a: _subscripts(a, domains[s]) for s in nests for a in s.accesses}
    loop_axes = _loop_axes(nests, domains, subscripts)
    axes = {s: tuple(loop_axes[loop].resized(len(nest)) for loop in nest) for s, nest in nests.items()}
    counters = {statement: _inverse(axes[statement]) for statement in nests}
    references = {
        statement: tuple(
            Reference(
                access,
                tuple(subscript.substituted(counters[statement]) for subscript in subscripts[access]),
                scop.function.module.layout.size(access.array.element_type),
                _pitches(access),
            )
            for access in statement.accesses
        )
        for statement in nests
    }
    likely = _likely_trips(nests, references)
    stated = {
        s: [_stated_trips(domains[s], depth) for depth in range(len(nest))] for s, nest in nests.items()
    }
    return [
        Work(
            statement,
            domains[statement],
            nest,
            axes[statement],
            counters[statement],
            tuple(trips or likely[loop] for trips, loop in zip(stated[statement], nest, strict=True)),
            tuple(axis for axis, trips in enumerate(stated[statement]) if trips is None),
            frozenset(depth for coupled in _coupled_loops(domains[statement]) for depth in coupled),
            _divided_loops(statement),
            references[statement],
            tuple(operations_of(statement)),
        )
        for statement, nest in nests.items()
    ]


def _nests(schedule: isl.Schedule) -> dict[str, tuple[int, ...]]:
    nests: dict[str, tuple[int, ...]] = {}
    loops = 0
    pending: list[tuple[isl.ScheduleNode, tuple[int, ...]]] = [(schedule.get_root(), ())]
    while pending:
        node, around = pending.pop()
        if node.get_type() == isl.schedule_node_type.band:
            around += tuple(range(loops, loops + node.band_n_member()))
            loops += node.band_n_member()
        elif node.get_type() == isl.schedule_node_type.leaf:
            sets = node.get_universe_domain().get_set_list()
            nests |= dict.fromkeys(sorted(sets.get_at(i).get_tuple_name() for i in range(len(sets))), around)
        pending += [(node.child(index), around) for index in reversed(range(node.n_children()))]
    return nests


def _coordinate(index: int, depth: int, parameters: int) -> Linear:
    return Linear(tuple(int(other == index) for other in range(depth)), (0,) * parameters)


def _subscripts(access: MemoryAccess, domain: isl.Set) -> list[Linear]:
    """One that is not affine counts as a stride of two along every loop that it may depend on.

    One that only alternates between a few buffers, like `t % 2`, counts as fixed.
    """
    relation = access.relation.align_params(domain.get_space())
    rank, depth = relation.dim(isl.dim_type.out), domain.dim(isl.dim_type.set)
    no_parameters = (0,) * domain.dim(isl.dim_type.param)
    if relation.is_empty() or not relation.is_single_valued():
        return [Linear((_LIKELY_WINDOW,) * depth, no_parameters)] * rank
    function = relation.as_pw_multi_aff()
    subscripts = []
    for index in range(rank):
        pieces = [aff for _, aff in function.get_at(index).coalesce().get_pieces()]
        used = (any(aff.involves_dims(isl.dim_type.in_, d, 1) for aff in pieces) for d in range(depth))
        forms = [Linear.of(aff) for aff in pieces]
        affine = forms[0] if len({form and form.terms for form in forms}) == 1 else None
        is_periodic = affine is None and _takes_few_values(relation.intersect_domain(domain).range(), index)
        subscripts.append(
            affine or Linear(tuple(2 * (moves and not is_periodic) for moves in used), no_parameters)
        )
    return subscripts


def _takes_few_values(elements: isl.Set, index: int) -> bool:
    span = elements.dim_max_val(index).sub(elements.dim_min_val(index))
    return bool(span.is_int() and span.to_python() < _SHORT_PERIOD)


def _pitches(access: MemoryAccess) -> tuple[int, ...]:
    pitches = [1]
    for size in reversed(access.array.shape[1:]):
        stated = size.max_val() if size is not None else None
        pitches.append(
            pitches[-1] * (stated.to_python() if stated is not None and stated.is_int() else _LIKELY_TRIPS[2])
        )
    return tuple(reversed(pitches[: len(access.array.shape)]))


def _loop_axes(
    nests: dict[Statement, tuple[int, ...]],
    domains: dict[Statement, isl.Set],
    subscripts: dict[MemoryAccess, list[Linear]],
) -> dict[int, Linear]:
    """A result's subscript if there is one; else, for a loop with slanted bounds, the simplest one."""
    choices: dict[int, list[tuple[tuple[bool, bool, int], Linear]]] = {}
    for statement, nest in nests.items():
        coupled = _coupled_loops(domains[statement])
        for index, loop in enumerate(nest):
            counter = _coordinate(index, len(nest), domains[statement].dim(isl.dim_type.param))
            choices.setdefault(loop, []).append(((True, True, 1), counter))
            is_slanted = any(index in loops[1:] for loops in coupled)
            for access in (access for access in statement.accesses if access.array.value is not None):
                for subscript in subscripts[access]:
                    overlaps = access.is_write and all(abs(factor) < 2 for factor in subscript.terms)
                    if (
                        subscript.used[-1:] == [index]
                        and abs(subscript.terms[index]) == 1
                        and (is_slanted or overlaps)
                    ):
                        axis = subscript.times(subscript.terms[index]) if len(subscript.used) > 1 else counter
                        choices[loop].append(((False, not access.is_write, len(subscript.used)), axis))
    return {loop: min(ranked, key=lambda pair: pair[0])[1] for loop, ranked in choices.items()}


def _coupled_loops(domain: isl.Set) -> list[list[int]]:
    """For each bound that involves several counters, their depths."""
    depths = range(domain.dim(isl.dim_type.set))
    bounds = domain.remove_divs().simple_hull().get_constraints()
    involved = ([d for d in depths if bound.involves_dims(isl.dim_type.set, d, 1)] for bound in bounds)
    return [loops for loops in involved if len(loops) > 1]


def _divided_loops(statement: Statement) -> frozenset[int]:
    relations = [isl.Map.from_domain(statement.domain), *(a.relation for a in statement.accesses if a.exact)]
    spaces = (
        piece.get_local_space()
        for relation in relations
        for piece in relation.compute_divs().wrap().get_basic_sets()
    )
    quotients = [space.get_div(k) for space in spaces for k in range(space.dim(isl.dim_type.div))]
    depths = range(len(statement.loops))
    return frozenset(d for d in depths if any(q.involves_dims(isl.dim_type.in_, d, 1) for q in quotients))


def _inverse(axes: tuple[Linear, ...]) -> tuple[Linear, ...]:
    """Axis k is counter k plus outer counters, so the counters follow one by one."""
    counters: list[Linear] = []
    for index, axis in enumerate(axes):
        counter = _coordinate(index, len(axes), len(axis.parameters)).plus(axis.offset(len(axes)), -1)
        for outer in axis.used[:-1]:
            counter = counter.plus(counters[outer], -axis.terms[outer])
        counters.append(counter)
    return tuple(counters)


def _likely_trips(
    nests: dict[Statement, tuple[int, ...]], references: dict[Statement, tuple[Reference, ...]]
) -> dict[int, int]:
    ranks: dict[int, int] = {}
    windows, written = set(), set()
    for statement, nest in nests.items():
        for axis, loop in enumerate(nest):
            moving = [reference for reference in references[statement] if axis in reference.axes]
            stated = [r.rank for r in moving if r.access.array.value is not None]
            ranks[loop] = max([ranks.get(loop, 0), *stated])
            if any(reference.access.is_write for reference in moving):
                written.add(loop)
            if any(len(s.used) > 1 and axis in s.used for r in moving for s in r.subscripts):
                windows.add(loop)
    return {
        loop: _LIKELY_WINDOW if loop in windows - written else _LIKELY_TRIPS[min(rank, max(_LIKELY_TRIPS))]
        for loop, rank in ranks.items()
    }


def _stated_trips(domain: isl.Set, index: int) -> int | None:
    """The loop's trip count if the program states it or a small bound on it."""
    outer = domain.project_out(isl.dim_type.set, index + 1, domain.dim(isl.dim_type.set) - index - 1)
    values = isl.Map.from_range(outer).move_dims(isl.dim_type.in_, 0, isl.dim_type.out, 0, index)
    span = values.reverse().apply_range(values).deltas().dim_max_val(0)
    return span.to_python() + 1 if span.is_int() and span.to_python() < _LARGEST_STATED_SIZE else None

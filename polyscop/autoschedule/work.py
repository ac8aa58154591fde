"""A statement as the scheduler sees it: its axes, accesses, operations and likely trip counts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import islpy as isl

from polyscop.autoschedule.axes import counters_from, coupled_loops, divided_loops, loop_axes
from polyscop.autoschedule.hand_tiles import hand_tiles, joined_axes, untiled
from polyscop.autoschedule.linear import LinearForm
from polyscop.autoschedule.operations import CostedOperation, operations_of
from polyscop.autoschedule.references import AccessPattern, reference_to, subscripts_of
from polyscop.autoschedule.trips import length_parameters, likely_trips, stated_trips
from polyscop.polyhedra.helpers import sets_in
from polyscop.schedule.borders import BORDER
from polyscop.scop import Scop
from polyscop.scop.model import Array, Statement

_THIN = 16  # Iterations.
_References = dict[Statement, tuple[AccessPattern, ...]]


@dataclass(frozen=True, eq=False)
class Work:
    statement: Statement
    domain: isl.Set  # With all of the SCoP's parameters.
    nest: tuple[int, ...]  # Numbers that tell the original loops around it apart.
    axes: tuple[LinearForm, ...]  # As functions of the counters.
    counters: tuple[LinearForm, ...]  # As functions of the axes.
    trips: tuple[int, ...]
    guessed: tuple[int, ...]  # The axes whose trip counts the program does not state.
    slanted: frozenset[int]  # The axes whose bounds move with another loop, as in a triangle.
    padded: frozenset[int]  # The axes at whose two ends an inner window is cut off.
    irregular: frozenset[int]  # The axes that a bound or a subscript divides.
    references: tuple[AccessPattern, ...]
    operations: tuple[CostedOperation, ...]
    shape: isl.Set  # The domain, with loops that were tiled by hand made one again.
    implied: frozenset[int]  # The axes over those tiles. The other axes decide them, so they need no loop.

    @property
    def depth(self) -> int:
        return len(self.axes)

    @cached_property
    def writes(self) -> list[AccessPattern]:
        return [reference for reference in self.references if reference.access.is_write]

    @cached_property
    def weight(self) -> float:
        """Roughly the cycles that all its instances take."""
        each = len(self.references) + sum(op.timing.cycles for op in self.operations)
        return self.density * prod(self.trips) * each

    @cached_property
    def density(self) -> float:
        """The share of its box of trip counts in which it runs. Borders of unknown width count as thin."""
        moving = {axis for write in self.writes for axis in write.axes}
        is_thin = BORDER in self.statement.name and all(self.trips[axis] > _THIN for axis in moving)
        return 1 / _THIN**2 if is_thin else 1.0

    @property
    def is_stream(self) -> bool:
        """Whether each instance touches an element that no other does, so that there is little to reuse."""
        plain = (r for r in self.references if all(len(subscript.used) < 2 for subscript in r.subscripts))
        return any(len(reference.axes) == self.depth and not reference.sharers for reference in plain)

    def varying(self, operation: CostedOperation) -> set[int]:
        """The axes along which the operation's result differs."""
        return self._varying[id(operation)]

    @cached_property
    def _varying(self) -> dict[int, set[int]]:
        axes = {reference.access: reference.axes for reference in self.references}
        return {id(each): set().union(*map(axes.__getitem__, each.delays)) for each in self.operations}

    def axis(self, index: int) -> LinearForm:
        """The function whose value is that axis."""
        return LinearForm.coordinate(index, self.domain)

    def to_aff(self, function: LinearForm) -> isl.Aff:
        return function.substituted(self.axes).to_aff(self.domain.get_space())


def works_of(scop: Scop) -> list[Work]:
    """One for each statement, in the original order."""
    by_name, parameters = {s.name: s for s in scop.statements}, _all_parameters(scop)
    nests = {by_name[name]: nest for name, nest in _nests(scop.schedule).items() if name in by_name}
    domains = {statement: statement.domain.align_params(parameters) for statement in nests}
    subscripts = {a: subscripts_of(a, domains[s], s.loops) for s in nests for a in s.accesses}
    tiles = hand_tiles(nests, domains, subscripts)
    shared = joined_axes(loop_axes(nests, domains, subscripts), nests, tiles)
    axes = {s: tuple(shared[loop].resized(len(nest)) for loop in nest) for s, nest in nests.items()}
    counters = {s: counters_from(axes[s], domains[s]) for s in nests}
    layout = scop.function.module.layout
    references = {
        s: tuple(reference_to(a, subscripts[a], counters[s], layout) for a in s.accesses) for s in nests
    }
    references = _with_sharers(references, nests)
    shapes = {s: untiled(domains[s], tiles[s]) for s in nests}
    stated = {s: [stated_trips(shapes[s], depth) for depth in range(len(nest))] for s, nest in nests.items()}
    open_loops = {
        nests[s][d]: (shapes[s], d) for s in nests for d, trips in enumerate(stated[s]) if not trips
    }
    lengths = {loop: found for loop, at in open_loops.items() if (found := length_parameters(*at))}
    likely = likely_trips(nests, references, lengths)
    works = []
    for statement, nest in nests.items():
        slants, paddings = coupled_loops(shapes[statement])
        work = Work(
            statement,
            domains[statement],
            nest,
            axes[statement],
            counters[statement],
            trips=tuple(trips or likely[loop] for trips, loop in zip(stated[statement], nest, strict=True)),
            guessed=tuple(axis for axis, trips in enumerate(stated[statement]) if trips is None),
            slanted=frozenset(depth for loops in slants for depth in loops),
            padded=frozenset(loops[0] for loops in paddings),
            irregular=divided_loops(statement),
            references=references[statement],
            operations=tuple(operations_of(statement)),
            shape=shapes[statement],
            implied=frozenset(tile.outer for tile in tiles[statement]),
        )
        works.append(work)
    return works


def _with_sharers(references: _References, nests: dict[Statement, tuple[int, ...]]) -> _References:
    """Mark the scalars that only pass between the statements of one loop body, in one iteration."""
    users: dict[Array, set[Statement]] = {}
    for statement in nests:
        for array in (access.array for access in statement.accesses):
            if array.value is None and array.copy_dimensions == len(array.shape) == len(nests[statement]):
                users.setdefault(array, set())
    for statement in nests:
        for access in statement.accesses:
            users.get(access.array, set()).add(statement)
    sharers = {
        array: frozenset(statement.name for statement in own)
        for array, own in users.items()
        if len({nests[statement] for statement in own}) == 1
    }
    return {
        statement: tuple(replace(r, sharers=sharers.get(r.access.array, frozenset())) for r in own)
        for statement, own in references.items()
    }


def _all_parameters(scop: Scop) -> isl.Space:
    parameters = scop.context.get_space()
    for statement in scop.statements:
        for piece in (statement.domain, *(access.relation for access in statement.accesses)):
            parameters = parameters.align_params(piece.get_space())
    return parameters


def _nests(schedule: isl.Schedule) -> dict[str, tuple[int, ...]]:
    """Each statement's name, in order, with a number for each loop around it."""
    nests: dict[str, tuple[int, ...]] = {}
    loops = 0
    pending: list[tuple[isl.ScheduleNode, tuple[int, ...]]] = [(schedule.get_root(), ())]
    while pending:
        node, around = pending.pop()
        if node.get_type() == isl.schedule_node_type.band:
            around += tuple(range(loops, loops + node.band_n_member()))
            loops += node.band_n_member()
        elif node.get_type() == isl.schedule_node_type.leaf:
            names = (own.get_tuple_name() for own in sets_in(node.get_universe_domain()))
            nests |= dict.fromkeys(sorted(names), around)
        pending += [(node.child(index), around) for index in reversed(range(node.n_children()))]
    return nests

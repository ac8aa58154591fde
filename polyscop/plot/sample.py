"""A finite part of a SCoP, point by point: its parameters are fixed, and perhaps some of its loops.

Sets are counted, under a work budget, before they are listed, so a huge one is refused at once.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import islpy as isl

from polyscop.analysis.loops import Loop
from polyscop.plot.style import TooLargeToDraw
from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import integer, maps_in, union
from polyscop.schedule.nest import For, Leaf, Nest, Path, paths, walk
from polyscop.scop import Scop
from polyscop.scop.model import Origin, Parameter, Statement
from polyscop.support.diagnostics import BudgetExceeded, PolyscopError

Values = Mapping[str, int | range]  # For parameters and loop variables, by name.
Vector = tuple[int, ...]
Point = tuple[str, Vector]  # A statement's name, and one point of its domain.

MAX_POINTS = 2500
MAX_ARROWS = 2500
OPERATIONS = 20_000_000
_COUNTING_OPERATIONS = 1_000_000
_SET, _PARAMETER = isl.dim_type.set, isl.dim_type.param


def listed(points: isl.Set, most: int, what: str) -> list[Vector]:
    """The points in lexicographic order. Every parameter must have one value."""
    points = points.flatten().project_out(_PARAMETER, 0, points.dim(_PARAMETER))
    if not _has_at_most(points, most):
        raise TooLargeToDraw(
            f"too many {what} to draw\n"
            "  hint: give smaller parameters, a range for a loop as in i=range(8), or first=8 for all loops"
        )
    found: list[isl.Point] = []
    points.foreach_point(found.append)
    dimensions = range(points.dim(_SET))
    return sorted(tuple(point.get_coordinate_val(_SET, k).to_python() for k in dimensions) for point in found)


def _has_at_most(points: isl.Set, most: int) -> bool:
    try:
        with budget(_COUNTING_OPERATIONS, "counting points"):
            return points.is_bounded() and points.count_val().to_python() <= most
    except BudgetExceeded:
        return False


def touches_arrays(statement: Statement) -> bool:
    return any(access.array.origin is Origin.EXPLICIT for access in statement.accesses)


@dataclass(frozen=True, slots=True)
class Timing:
    """When an instance runs under a schedule."""

    order: Vector  # Instances run in the lexicographic order of these.
    tile: Vector  # The same for all instances of one tile; empty outside tiles.
    loops: tuple[tuple[str, int], ...]  # The schedule's loops around it, but for those over tiles.


class Sample:
    """The instances of `statements` that `values` select, within the first `first` iterations of each loop.

    Parameters without a value get one near `size` from `allowed`. `nest` adds its loops to the names.
    """

    def __init__(
        self,
        scop: Scop,
        statements: Sequence[Statement],
        values: Values,
        *,
        size: int,
        first: int | None = None,
        nest: Nest = (),
        allowed: isl.Set | None = None,
    ) -> None:
        self.scop, self.statements, self.nest = scop, statements, nest
        self.first = None if first is None else _whole("first", first)
        names = [name for statement in statements for name in self.names(statement)]
        names += [path[-1].name for path in paths(nest)]
        self.limits = {name: _span(name, value) for name, value in values.items() if name in names}
        given = {self._parameter(n, names): _whole(n, v) for n, v in values.items() if n not in names}
        self.context = scop.assumed_context if allowed is None else scop.assumed_context & allowed
        self.parameters = self._settle(given, size)
        self.instances = {s.name: self._selected(s).intersect_params(self.context) for s in statements}
        if all(instances.is_empty() for instances in self.instances.values()):
            raise PolyscopError(
                f"there is nothing to draw: no instance runs with {self.caption or 'these values'}"
            )

    def names(self, statement: Statement) -> list[str]:
        return [self.scop.describe(loop).name for loop in statement.loops]

    @property
    def caption(self) -> str:
        """The values in words: `n = 6, t = 0, i = 0..3`."""
        parts = [f"{p.source_name or p.name} = {value}" for p, value in self.parameters.items()]
        for name, span in self.limits.items():
            parts.append(f"{name} = {span.start}" + f"..{span.stop - 1}" * (span.stop > span.start + 1))
        is_cut = self.first is not None and not all(
            self._within_limits(s).intersect_params(self.context).is_subset(self.instances[s.name])
            for s in self.statements
        )
        return ", ".join(parts + [f"the first {self.first} iterations of each loop"] * is_cut)

    def _parameter(self, name: str, loops: list[str]) -> Parameter:
        for parameter in self.scop.parameters:
            if name in (parameter.source_name, parameter.name):
                return parameter
        known = dict.fromkeys([*(parameter.name for parameter in self.scop.parameters), *loops])
        raise PolyscopError(f"there is no parameter or loop {name!r} here; there are {', '.join(known)}")

    def _settle(self, given: dict[Parameter, int], size: int) -> dict[Parameter, int]:
        """Narrow `context` to one point, at which the loops have a few iterations if they can."""
        for parameter, value in given.items():
            self.context = _fixed(self.context, parameter, value)
            if self.context.is_empty():
                raise PolyscopError(
                    f"the model does not hold, or has no such instances, with {parameter.name} = {value}"
                )
        for statement in sorted(self.statements, key=lambda statement: -len(statement.loops)):
            instances = self._selected(statement)
            depths = range(len(statement.loops))
            for wanted in (
                instances,
                *(instances - self._earlier_than(statement, k, size // 2) for k in depths),
            ):
                if not (narrower := self.context & wanted.params()).is_empty():
                    self.context = narrower
        chosen = {}
        for parameter in self.scop.parameters:
            chosen[parameter] = _nearest(self.context, parameter, size)
            self.context = _fixed(self.context, parameter, chosen[parameter])
        return chosen

    def _selected(self, statement: Statement) -> isl.Set:
        instances = self._within_limits(statement)
        for depth, name in enumerate(self.names(statement)):
            if self.first is not None and name not in self.limits:
                instances &= self._earlier_than(statement, depth, self.first)
        return instances

    def _earlier_than(self, statement: Statement, depth: int, count: int) -> isl.Set:
        """The points in the first `count` iterations of the loop at `depth`."""
        iterations = self.scop.describe(statement.loops[depth]).iterations(statement)
        return iterations.neg().add_constant_val(integer(count)).pos_set()

    def _within_limits(self, statement: Statement) -> isl.Set:
        instances, names = statement.domain, self.names(statement)
        for name, variable in zip(names, self._variables(statement), strict=True):
            if name in self.limits:
                instances &= _where(variable, self.limits[name])
        for path, part in self._parts(statement):
            for loop in (loop for loop in path if loop.name in self.limits and loop.name not in names):
                variable = _time(loop, statement) if loop.step > 0 else _time(loop, statement).neg()
                instances -= part - _where(variable, self.limits[loop.name])
        return instances

    def _variables(self, statement: Statement) -> list[isl.PwAff]:
        return [self.scop.describe(loop).value(statement) for loop in statement.loops]

    def _parts(self, statement: Statement) -> Iterator[tuple[Path, isl.Set]]:
        """The statement's instances at each leaf of the nest, with the loops around that leaf."""
        for path, node in walk(self.nest):
            if isinstance(node, Leaf) and not (part := _own(node, statement)).is_empty():
                yield path, part

    def hold(self, depth: int) -> None:
        """Keep only the first iteration of the loops at this depth."""
        running = (s for s in self.statements if not self.instances[s.name].is_empty())
        statement = max(running, key=lambda statement: len(statement.loops))
        if depth < len(statement.loops):
            counts = (
                isl.Map.from_pw_aff(self.scop.describe(n).iterations(statement)) for n in statement.loops
            )
            order = reduce(isl.Map.flat_range_product, counts).intersect_domain(
                self.instances[statement.name]
            )
            start = order.intersect_range(order.range().lexmin()).domain()
            [variables] = _evaluated(start, self._variables(statement), 1).values()
            self.limits[self.names(statement)[depth]] = range(variables[depth], variables[depth] + 1)
            self.instances = {s.name: self.instances[s.name] & self._selected(s) for s in self.statements}

    def points(self) -> dict[Point, Vector]:
        """Each instance, with the values of the source's loop variables."""
        found: dict[Point, Vector] = {}
        for statement in self.statements:
            instances, room = self.instances[statement.name], MAX_POINTS - len(found)
            for iteration, variables in _evaluated(instances, self._variables(statement), room).items():
                found[statement.name, iteration] = variables
        return found

    def timings(self) -> dict[Point, Timing]:
        places = {node: place for place, (_, node) in enumerate(walk(self.nest))}
        found = {}
        for path, leaf in ((path, node) for path, node in walk(self.nest) if isinstance(node, Leaf)):
            for statement in self.statements:
                instances = _own(leaf, statement) & self.instances[statement.name]
                if instances.is_empty():
                    continue
                is_tile = [_is_over_tiles(loop, statement) for loop in path]
                tiled = max((depth + 1 for depth in range(len(path)) if is_tile[depth]), default=0)
                functions = [_time(loop, statement) for loop in path]
                for iteration, times in _evaluated(instances, functions, MAX_POINTS).items():
                    steps = list(zip(path, times, is_tile, strict=True))
                    order = (
                        *(part for loop, time, _ in steps for part in (places[loop], time)),
                        places[leaf],
                    )
                    loops = tuple((n.name, t if n.step > 0 else -t) for n, t, tiles in steps if not tiles)
                    found[statement.name, iteration] = Timing(order, order[: 2 * tiled], loops)
        return found

    def arrows(self, kinds: Sequence[str]) -> dict[str, list[tuple[Point, Point]]]:
        """The dependences of these kinds that have both ends in the sample."""
        shown = reduce(isl.UnionSet.union, map(isl.UnionSet.from_set, self.instances.values()))
        found: dict[str, list[tuple[Point, Point]]] = {kind: [] for kind in kinds}
        for kind in kinds:
            relation = getattr(self.scop.dependences(), kind.lower()).intersect_params(self.context)
            pairs = relation.intersect_domain(shown)
            pairs = self._through_scalars(pairs, relation) if kind == "RAW" else pairs
            for part in sorted(maps_in(pairs.intersect_range(shown)), key=str):
                source, sink = (part.get_tuple_name(side) for side in (isl.dim_type.in_, isl.dim_type.out))
                depth, room = part.dim(isl.dim_type.in_), MAX_ARROWS - sum(map(len, found.values()))
                ends = listed(part.wrap(), room, f"dependences (the limit is {MAX_ARROWS})")
                found[kind] += [((source, both[:depth]), (sink, both[depth:])) for both in ends]
        return found

    def _through_scalars(self, pairs: isl.UnionMap, flow: isl.UnionMap) -> isl.UnionMap:
        """Follow values through the statements that only pass scalars on, as a loop's PHIs do."""
        hidden = [s for s in self.scop.statements if s.name not in self.instances and not touches_arrays(s)]
        onwards, reached = union(flow.intersect_domain(statement.domain) for statement in hidden), pairs
        for _ in hidden:
            reached = reached.apply_range(onwards).coalesce()
            pairs = pairs.union(reached)
        return pairs


def _whole(name: str, value: object) -> int:
    try:
        return operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise PolyscopError(f"{name} must be an integer, not {value!r}") from None


def _span(name: str, value: int | range) -> range:
    if not isinstance(value, range):
        return range(number := _whole(name, value), number + 1)
    if value.step != 1:
        raise PolyscopError(f"the range for {name} must have a step of 1")
    return value


def _where(function: isl.PwAff, span: range) -> isl.Set:
    values = isl.Set("{ [x] }").lower_bound_val(_SET, 0, integer(span.start))
    values = values.upper_bound_val(_SET, 0, integer(span.stop - 1))
    return isl.Map.from_pw_aff(function).intersect_range(values).domain()


def _variable(parameter: Parameter) -> isl.PwAff:
    name = isl.Id.read_from_str(isl.DEFAULT_CONTEXT, parameter.name)
    return isl.PwAff.param_on_domain_id(isl.Set("{ : }"), name)


def _fixed(context: isl.Set, parameter: Parameter, value: int) -> isl.Set:
    return context & _variable(parameter).add_constant_val(integer(-value)).zero_set()


def _nearest(context: isl.Set, parameter: Parameter, wanted: int) -> int:
    """The least value from `wanted` on that the parameter can have, else the greatest."""
    variable = _variable(parameter).intersect_params(context)
    from_wanted = variable.intersect_params(variable.add_constant_val(-wanted).nonneg_set())
    least = from_wanted.min_val()
    return (least if least.is_int() else variable.max_val()).to_python()


def _evaluated(instances: isl.Set, functions: Sequence[isl.PwAff], most: int) -> dict[Vector, Vector]:
    table = reduce(
        isl.Map.flat_range_product, map(isl.Map.from_pw_aff, functions), isl.Map.from_domain(instances)
    )
    depth = instances.dim(_SET)
    rows = listed(table.wrap(), most, f"instances (the limit is {MAX_POINTS})")
    return {row[:depth]: row[depth:] for row in rows}


def _own(leaf: Leaf, statement: Statement) -> isl.Set:
    return leaf.instances.extract_set(statement.domain.get_space())


def _time(loop: For, statement: Statement) -> isl.PwAff:
    space = statement.domain.get_space().from_domain().add_dims(isl.dim_type.out, 1)
    return loop.time.extract_pw_aff(space)


def _is_over_tiles(loop: For, statement: Statement) -> bool:
    """Whether the loop is none of the source's, and its variable is rounded."""
    pieces = _time(loop, statement).get_pieces()
    return not isinstance(loop.origin, Loop) and any(piece.involves_locals() for _, piece in pieces)

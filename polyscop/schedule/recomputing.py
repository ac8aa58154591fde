"""Overlapped tiles: each iteration of a loop computes for itself what it reads of an array.

    for y: t[y] = f(y)                          for Y in steps of 32:
    for Y in steps of 32:                 =>        for y in Y .. Y + 32: own[Y / 32][y - Y] = f(y)
        for y: b[y] = t[y] + t[y + 1]               for y: b[y] = own[Y / 32][y - Y] + own[Y / 32][y - Y + 1]

*Producers* write the array outside the loop, and *consumers* read it within. Both get a further dimension for
each loop down to that one which they do not share. A producer's copy has an instance for each tile that
needs it, so neighbouring tiles repeat the instances between them, and no longer depend on each other.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import takewhile

import islpy as isl

from polyscop.analysis.loops import Loop
from polyscop.ir.effects import errno_codes
from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import bounds, integer, maps_in, union
from polyscop.schedule.layouts import WIDEST
from polyscop.schedule.legality import check
from polyscop.schedule.localizing import FILL, OPERATIONS, touched_by
from polyscop.schedule.marks import Pack, Parallel, Tiles
from polyscop.schedule.nest import (
    For,
    Leaf,
    Nest,
    Path,
    instances_in,
    leaves,
    map_leaves,
    map_loops,
    to_tree,
)
from polyscop.schedule.scalars.cells import Use, uses_of, with_statements
from polyscop.schedule.scalars.timeline import Timeline, instances_of_use
from polyscop.scop import Scop
from polyscop.scop.model import AccessKind, Array, MemoryAccess, ModelledLoop, Origin, Statement
from polyscop.support.diagnostics import PolyscopError

_IN, _OUT = isl.dim_type.in_, isl.dim_type.out
_Pieces = dict[Statement, isl.Map]


def recomputed(scop: Scop, nest: Nest, path: Path, arrays: Sequence[Array]) -> tuple[Scop, Nest]:
    """The model and the nest in which the last loop of `path` has its own copy of one of `arrays`.

    Raises `IllegalSchedule` if a producer would read other values there. The model's own order is the
    new one, since only under that can tiles share their storage.
    """
    with budget(OPERATIONS, "recomputing an array"):
        inside = {leaf.name for leaf in leaves(path[-1])}
        read = [
            a for a in arrays if any(s.name in inside and not use.is_write for s, use in uses_of(scop, a))
        ]
        if len(read) != 1:
            name, loop = arrays[0].source_name, path[-1].name
            raise PolyscopError(f"{loop} reads {'several sets of values' if read else 'nothing'} of {name}")
        model, nest = _Recomputation(scop, nest, path, read[0]).result()
        order = to_tree(nest, lambda _: [])
    check(model, order)
    return replace(model, schedule=order), nest


class _Recomputation:
    """`tiles` are the loops of `path` that are not around the producers too."""

    def __init__(self, scop: Scop, nest: Nest, path: Path, array: Array) -> None:
        self.scop, self.nest, self.path, self.array = scop, nest, path, array
        self.name, inside = array.source_name, {leaf.name for leaf in leaves(path[-1])}
        self.uses = uses_of(scop, array)
        self.consumers = list(dict.fromkeys(s for s, _ in self.uses if s.name in inside))
        self._check_accesses([use for use in self.uses if use[0].name in inside or use[1].is_write], inside)
        self.flow, self._unserved = self._flow()
        self.producers = self._producers()
        self._check_producers()
        produced = reduce(isl.UnionSet.union, (isl.UnionSet.from_set(s.domain) for s in self.producers))
        self.shared = len(list(takewhile(lambda loop: produced.is_subset(instances_in(loop)), path)))
        self.tiles = path[self.shared :]

    def result(self) -> tuple[Scop, Nest]:
        """In this model each copy of a producer is where the producer was, which is right by construction."""
        scop, times = self.scop, {s: self._times(s, self.path) for s in self.consumers}
        suffix = f"__for{sum('__for' in statement.name for statement in scop.statements) or ''}"
        new = {s: self._extended(s, own, s.name) for s, own in times.items()}
        new |= {
            s: self._extended(s, own, s.name.replace(FILL, "_") + suffix)
            for s, own in self._needed(times).items()
        }
        new = self._redirected(new, f"{self.array.name}{suffix}")
        has_others = self.array.value is not None or any(s not in new for s, _ in self.uses)
        kept = {s: s for s in scop.statements if s not in new or (has_others and s in self.producers)}
        pairs = [(s, table[s]) for s in scop.statements for table in (kept, new) if s in table]
        back = union(_projection(own, old) for old, own in pairs).as_union_pw_multi_aff()
        order = scop.schedule.pullback_union_pw_multi_aff(back)
        order = order.intersect_domain(
            reduce(isl.UnionSet.union, (isl.UnionSet.from_set(s.domain) for _, s in pairs))
        )
        loops = (described for own in new.values() for described in self._described(own))
        model = replace(scop, schedule=order, loops=(*scop.loops, *loops))
        return with_statements(model, [own for _, own in pairs]), self._nest(new, kept, back)

    def _check_accesses(self, uses: list[Use], inside: set[str]) -> None:
        loop = self.path[-1]
        if any(access.is_write and s.name in inside for s, access in uses):
            raise PolyscopError(
                f"{self.name} is written within {loop.name}, and so cannot be recomputed there"
            )
        if not all(
            a.exact
            and a.relation.intersect_domain(s.domain).is_single_valued()
            and a.kind is not AccessKind.MAY_WRITE
            for s, a in uses
        ):
            raise PolyscopError(f"which elements of {self.name} are written or read depends on data")
        if not all(isl.UnionSet.from_set(s.domain).is_subset(instances_in(loop)) for s in self.consumers):
            raise PolyscopError(f"a statement that reads {self.name} lies only in part within {loop.name}")
        if any(isinstance(mark, Tiles) for each in self.path for mark in each.directives):
            raise PolyscopError("tiles that recompute need a size that is a number")

    def _check_producers(self) -> None:
        for statement in self.producers:
            for access in statement.accesses:
                if access.is_write and access.array is not self.array:
                    raise PolyscopError(
                        f"the statement at {statement.location} also writes {access.array.source_name}, "
                        f"so it cannot be repeated for {self.name}"
                    )
        if len({code for s in self.scop.statements for i in s.instructions for code in errno_codes(i)}) > 1:
            raise PolyscopError("repeated math calls could leave another code in errno")

    def _flow(self) -> tuple[isl.UnionMap, set[Statement]]:
        """From each instance to those whose value it reads; and the statements that also read older ones."""
        uses, context = self.uses, self.scop.assumed_context
        flows = maps_in(Timeline(self.scop).flow(uses))
        served = union(flows).range()
        missing = ((s, a, s.domain.subtract(instances_of_use(served, n, s))) for n, (s, a) in enumerate(uses))
        unserved = {
            s for s, a, rest in missing if not a.is_write and not rest.intersect_params(context).is_empty()
        }

        def named(flow: isl.Map, end: isl.dim_type) -> isl.Map:
            return flow.set_tuple_name(end, uses[int(flow.get_tuple_name(end).removeprefix("use"))][0].name)

        return union(named(named(flow, _IN), _OUT).reverse() for flow in flows), unserved

    def _producers(self) -> list[Statement]:
        """The statements that the consumers' values come from, directly or through updates."""
        by_name = {statement.name: statement for statement in self.scop.statements}
        edges = [
            (m.get_tuple_name(_IN), m.get_tuple_name(_OUT)) for m in maps_in(self.flow) if not m.is_empty()
        ]
        found = list(self.consumers)
        for statement in found:
            if statement in self._unserved:
                raise PolyscopError(
                    f"the statement at {statement.location} reads elements of {self.name} "
                    "that the loops do not compute"
                )
            found += {by_name[b]: None for a, b in edges if a == statement.name and by_name[b] not in found}
        return [s for s in self.scop.statements if s in found and s not in self.consumers]

    def _times(self, statement: Statement, loops: Path) -> isl.Map:
        """From each instance to its times in `loops`."""
        times = [isl.UnionMap.from_union_pw_aff(loop.time) for loop in loops]
        whole = reduce(
            isl.UnionMap.flat_range_product,
            times,
            isl.UnionMap.from_map(isl.Map.from_domain(statement.domain)),
        )
        [own] = maps_in(whole)
        return own

    def _needed(self, tiles: _Pieces) -> _Pieces:
        """From each instance of a producer to the times, in all of `path`, at which it is needed."""
        readers = union(
            self._elements(s, writes=False).reverse().apply_range(times) for s, times in tiles.items()
        )
        needed = {}
        for statement in self.producers:
            found = maps_in(self._elements(statement, writes=True).apply_range(readers))
            own = self._times(statement, self.path[: self.shared]).add_dims(_OUT, len(self.tiles))
            if found:
                needed[statement] = found[0].intersect(own).coalesce()
        wanted = self.flow.reverse().apply_range(union([*tiles.values(), *needed.values()]))
        if not wanted.is_subset(union(needed.values())):
            raise PolyscopError(
                f"elements of {self.name} are computed from others, "
                "or in an earlier iteration of a loop around both their producer and their consumer"
            )
        return needed

    def _elements(self, statement: Statement, writes: bool) -> isl.UnionMap:
        own = (a for s, a in self.uses if s is statement and a.is_write == writes)
        return union(access.relation.intersect_domain(statement.domain) for access in own)

    def _extended(self, statement: Statement, times: isl.Map, name: str) -> Statement:
        """`statement` with a further dimension for each of `tiles`: the time of that loop."""
        domain = times.project_out(_OUT, 0, self.shared).wrap().flatten().set_tuple_name(name).coalesce()
        loops = (*statement.loops, *(Loop(statement.blocks[0], []) for _ in self.tiles))  # They hold no code.
        bare = replace(statement, name=name, domain=domain, loops=loops)
        back = _projection(bare, statement)
        accesses = tuple(replace(a, relation=back.apply_range(a.relation)) for a in statement.accesses)
        return replace(bare, accesses=accesses)

    def _described(self, statement: Statement) -> Iterator[ModelledLoop]:
        for depth, tile in enumerate(self.tiles, len(statement.loops) - len(self.tiles)):
            space = isl.LocalSpace.from_space(isl.Space.set_alloc(isl.DEFAULT_CONTEXT, 0, depth + 1))
            variable = isl.PwAff.var_on_domain(space, isl.dim_type.set, depth)
            yield ModelledLoop(statement.loops[depth], tile.name, statement.location, variable)

    def _tile(self, statement: Statement) -> isl.Map:
        """From each instance of an extended statement to its last dimensions."""
        identity = isl.Set.universe(statement.domain.get_space()).identity()
        return identity.project_out(_OUT, 0, len(statement.loops) - len(self.tiles)).reset_tuple_id(_OUT)

    def _redirected(self, statements: dict[Statement, Statement], name: str) -> dict[Statement, Statement]:
        """The extended `statements`, with a temporary in the array's place that has a part for each tile."""
        uses = [(s, a) for s in statements.values() for a in s.accesses if a.array is self.array]
        tagged = {a: self._tile(s).flat_range_product(a.relation).reset_tuple_id(_OUT) for s, a in uses}
        touched = touched_by([(s, replace(a, relation=tagged[a])) for s, a in uses])
        places, shape = _compact(
            touched.intersect_params(self.scop.assumed_context), [abs(t.step) for t in self.tiles]
        )
        places = places.set_tuple_name(_OUT, name)
        own = Array(
            name,
            self.name,
            Origin.EXPLICIT,
            None,
            self.array.element_type,
            shape,
            copy_dimensions=len(self.tiles),
        )

        def moved(access: MemoryAccess) -> MemoryAccess:
            return (
                replace(access, array=own, relation=tagged[access].apply_range(places))
                if access in tagged
                else access
            )

        return {old: replace(s, accesses=tuple(map(moved, s.accesses))) for old, s in statements.items()}

    def _nest(
        self, new: dict[Statement, Statement], kept: Collection[Statement], back: isl.UnionPwMultiAff
    ) -> Nest:
        """`back` leads from the new statements' instances to the old ones'."""
        olds = {statement.name: statement for statement in self.scop.statements}

        def extended(leaf: Leaf) -> Leaf:
            own = new[olds[leaf.name]]
            where = (
                None if leaf.where is None else leaf.where.apply(_projection(own, olds[leaf.name]).reverse())
            )
            return Leaf(own.domain, where)

        def in_place(leaf: Leaf) -> list[Leaf]:
            return (
                [extended(leaf)] if olds[leaf.name] in self.consumers else [leaf] * (olds[leaf.name] in kept)
            )

        def pulled(loop: For) -> For:
            band = None if loop.band is None else loop.band.pullback_union_pw_multi_aff(back)
            return replace(loop, time=loop.time.pullback_union_pw_multi_aff(back), band=band)

        def copied(loop: For) -> For:
            marks = tuple(mark for mark in loop.directives if not isinstance(mark, Pack | Parallel))
            return replace(pulled(loop), directives=marks)

        def rebuilt(nodes: Nest, depth: int) -> Nest:
            if depth == len(self.path):
                beside = self.path[self.shared - 1].body if self.shared else self.nest
                copies = map_leaves(
                    beside, lambda leaf: [extended(leaf)] if olds[leaf.name] in self.producers else []
                )
                return map_loops(copies, copied) + map_loops(map_leaves(nodes, in_place), pulled)
            loop, at = self.path[depth], nodes.index(self.path[depth])
            own = replace(pulled(loop), body=rebuilt(loop.body, depth + 1))
            own = own if depth < self.shared else self._over_tiles(own, depth - self.shared, new.values())
            before, after = (
                map_loops(map_leaves(part, in_place), pulled) for part in (nodes[:at], nodes[at + 1 :])
            )
            return (*before, own, *after)

        return rebuilt(self.nest, 0)

    def _over_tiles(self, loop: For, position: int, extended: Iterable[Statement]) -> For:
        """One of `tiles`, whose time for the `extended` statements is their dimension for it."""
        times = union(self._tile(statement) for statement in extended)
        own = isl.MultiUnionPwAff.from_union_map(times).get_union_pw_aff(position)
        return loop.retimed(loop.time.subtract_domain(own.domain()).union_add(own))


def _projection(new: Statement, old: Statement) -> isl.Map:
    identity, depth = isl.Set.universe(new.domain.get_space()).identity(), len(old.loops)
    return identity.project_out(_OUT, depth, len(new.loops) - depth).set_tuple_name(_OUT, old.name)


def _compact(touched: isl.Set, steps: Sequence[int]) -> tuple[isl.Map, tuple[isl.PwAff, ...]]:
    """Places for `touched`, which are the times of some loops and then subscripts, and the room they need.

    A subscript that stays near one of those times counts from there.
    """
    space = isl.LocalSpace.from_space(touched.get_space())
    coordinates = [
        isl.PwAff.var_on_domain(space, isl.dim_type.set, k) for k in range(touched.dim(isl.dim_type.set))
    ]
    times, places, shape = coordinates[: len(steps)], [], []
    for position, own in enumerate(coordinates):
        if position < len(steps):
            options = [own.scale_down_val(integer(steps[position])).floor()]
        else:
            options = [
                own,
                *(own.sub(time.scale_val(integer(factor))) for time in times for factor in (1, -1, 2)),
            ]
        place, size = _from_zero(options, touched)
        places.append(isl.Map.from_pw_aff(place))
        shape.append(size)
    return reduce(isl.Map.flat_range_product, places), tuple(shape)


def _from_zero(options: Sequence[isl.PwAff], touched: isl.Set) -> tuple[isl.PwAff, isl.PwAff]:
    """The option with the fewest values on `touched`, or else the first, counted from 0; and their number."""
    ranges = [touched.apply(isl.Map.from_pw_aff(option)).remove_divs() for option in options]
    spans = [(high.sub(low), low) for low, high in map(bounds, ranges)]
    small = [
        (span.to_python(), k)
        for k, (span, _) in enumerate(spans)
        if span.is_int() and span.le(integer(WIDEST))
    ]
    if small:
        span, best = min(small)
        return options[best].add_constant_val(spans[best][1].neg()), isl.PwAff(f"{{ [({span + 1})] }}")
    if not ranges[0].is_bounded():
        raise PolyscopError("the part of the array that a tile reads has no bounds")
    zero, low = isl.PwAff("{ [(0)] }"), spans[0][1]
    start = zero if low.is_nonneg() else ranges[0].dim_min(0).coalesce()
    size = ranges[0].dim_max(0).sub(start).add_constant_val(1).union_max(zero.add_constant_val(1)).coalesce()
    return options[0].sub(start.insert_domain(touched.get_space())), size

"""Buffers and registers are caches: a read through one gets what a read of the model's element would.

Each is examined in its scope, the smallest part of the tree that holds all its uses, for one iteration of
the loops around that. Flow analysis finds the last write to the place that a read names. That write must be
of the same element, and the model must not have written the element since. Where the model's own writes go
to a buffer, a copy back must come before anything reads the element's home, and before the scope ends.
"""

from collections.abc import Callable
from functools import cache, lru_cache, reduce

import islpy as isl

from polyscop.analysis.scev import Atom
from polyscop.loops.ir import ForLoop, Home, Storage
from polyscop.loops.routine import Routine
from polyscop.polyhedra.helpers import maps_in, sets_in, union
from polyscop.scop import Scop
from polyscop.scop.model import AccessKind, Array
from polyscop.verify.checker.claims import IN, Claims, over, require
from polyscop.verify.checker.events import Event, Level


def check_buffers(routine: Routine, claims: Claims, events: list[Event]) -> None:
    arrays = {storage: array for array, storage in routine.storages.items()}
    certain = cache(lambda array, written: _certain_elements(routine.scop, array, written))
    uses: dict[Storage, list[Event]] = {}
    for event in events:
        reference = event.reference
        if reference.copy_of:
            uses.setdefault(reference.storage, []).append(event)
        elif not event.is_original:  # A copy may touch only what the source is sure to.
            array = arrays[reference.storage]
            require(
                reference.subscripts is not None and len(event.run.references) > 1,
                f"{array.source_name} is cleared",
            )
            allowed = certain(array, reference.writes and not event.run.only_changes)
            wrong = claims.point(array.name, reference.subscripts or ()).subtract(allowed)
            claims.never(
                wrong, f"a copy touches more of {array.source_name} than the source", event.conditions
            )
    for buffer, own in uses.items():
        _BufferScope(buffer, own, events, claims).check()


def _certain_elements(scop: Scop, array: Array, written: bool) -> isl.Set:
    """By their places if the array is a ring, as the subscripts of a copy are places too."""
    parts = (
        statement.domain.apply(access.places)
        for statement in scop.statements
        for access in statement.accesses
        if access.array is array and access.exact and not access.conditional
        if access.kind is AccessKind.MUST_WRITE or not written
    )
    coordinates = ", ".join(f"e{k}" for k in range(len(array.shape)))
    nothing = isl.Set(f"{{ [{coordinates}] : false }}").set_tuple_name(array.name)
    return reduce(isl.Set.union, parts, nothing).coalesce()


class _BufferScope:
    """The uses of one buffer, and all else that happens meanwhile to the array whose elements it holds."""

    def __init__(self, buffer: Storage, own: list[Event], events: list[Event], claims: Claims) -> None:
        self.buffer, self.own, self.claims = buffer, own, claims
        first, last = own[0].path, own[-1].path
        shared = (k for k, (one, other) in enumerate(zip(first, last, strict=False)) if one is not other)
        self.depth = depth = next(shared, len(first) - 1)
        self.around = [level.condition for level in first[:depth]]
        positions = range(first[depth].position, last[depth].position + 1)
        self.events = [
            event
            for event in events
            if event.reference.element.storage is own[0].reference.element.storage
            if event.path[:depth] == first[:depth] and event.path[depth].position in positions
        ]
        self.numbers: dict[Event | Level, int] = {}  # In the order of the text.
        for number, event in enumerate(self.events):
            self.numbers[event] = number
            for level in event.path:
                self.numbers.setdefault(level, number)
        self.width = 2 * max(len(self._loops(event)) for event in self.events) + 1
        self.conditions, self.time = cache(self._conditions), cache(self._time)

    def check(self) -> None:
        name, own = self.buffer.name, self.own
        kinds = {(event.reference.element.storage, event.reference.element.computed) for event in own}
        require(len(kinds) == 1, f"{name} holds values of several kinds")
        self._check_threads()
        reads = [event for event in own if not (event.reference.writes and event.reference.is_certain)]
        writes = [event for event in own if event.reference.writes]
        places, stores = self._relation(reads, "read", _place), self._relation(writes, "write", _place)
        spoiling = [event for event in writes if event.run.mask and self.buffer.home is Home.REGISTERS]
        stores = stores.union(self._relation(spoiling, "spoil", _place))
        times = union(
            [self._times(reads, "read"), self._times(writes, "write"), self._times(spoiling, "spoil")]
        )
        # One call for each read, since the watchdog allows a call only so long.
        problems = (isl.UnionAccessInfo.from_sink(union([place])) for place in maps_in(places))
        flows = [each.set_must_source(stores).set_schedule_map(times).compute_flow() for each in problems]
        self._never(union(flow.get_may_no_source() for flow in flows), f"{name} is read before it is filled")
        sources = union(flow.get_may_dependence() for flow in flows).reverse()
        wanted = self._relation(reads, "read", _element)
        given = self._relation(
            [e for e in writes if e.run.is_instance or len(e.run.references) > 1], "write", _element
        )
        self._never(
            wanted.subtract(sources.apply_range(given)), f"{name} holds another element than is read from it"
        )
        self._check_current(reads, wanted, sources.apply_range(times))
        if dirty := [event for event in writes if event.is_original]:
            self._check_written_back(dirty)
        self._check_copies_back()

    def _check_current(self, reads: list[Event], wanted: isl.UnionMap, filled: isl.UnionMap) -> None:
        """`wanted` gives each read's element, and `filled` the time at which its place was last written."""
        changes = [event for event in self.events if event.is_original and event.reference.writes]
        rivals = wanted.apply_range(self._relation(changes, "change", _element).reverse())
        if same := [event for event in changes if event.reference.storage is self.buffer]:
            places = self._relation(reads, "read", _place)
            rivals = rivals.subtract(places.apply_range(self._relation(same, "change", _place).reverse()))
        if not self.claims.is_empty(rivals, self.around):
            later = isl.UnionMap.from_map(
                isl.Map.lex_lt(isl.Space.set_alloc(isl.DEFAULT_CONTEXT, 0, self.width))
            )
            between = rivals.apply_range(self._times(changes, "change")).intersect(filled.apply_range(later))
            between = between.intersect(self._times(reads, "read").apply_range(later.reverse()))
            self._never(between, f"{self.buffer.name} is read after its element has changed")

    def _check_written_back(self, dirty: list[Event]) -> None:
        at_home = [event for event in self.events if not event.reference.copy_of]
        reads = [event for event in at_home if not event.reference.writes]
        stores = [event for event in at_home if event.reference.writes and event.reference.is_certain]
        changed = self._relation(dirty, "change", _element)
        [elements] = sets_in(changed.range().universe()) or [isl.Set("{ [] }")]
        end = elements.identity().set_tuple_name(IN, "end")
        times = [self._times(reads, "read"), self._times(stores, "write"), self._times(dirty, "change")]
        last = _parsed(f"{{ [] -> [{2 * len(self.events)}{', 0' * (self.width - 1)}] }}").range()
        problem = isl.UnionAccessInfo.from_sink(self._relation(reads, "read", _element).union(end))
        problem = problem.set_must_source(changed).set_kill(self._relation(stores, "write", _element))
        flow = problem.set_schedule_map(
            union([*times, isl.Map.from_domain_and_range(end.domain(), last)])
        ).compute_flow()
        self._never(flow.get_may_dependence(), f"{self.buffer.name} is not written back in time")

    def _check_copies_back(self) -> None:
        """Storing an element's old value is harmless, except where another thread might be changing it."""
        for event in self.own:
            if not event.run.is_instance and not event.run.references[-1].copy_of:
                uses = [
                    e for e in self.own if e.is_original and (e.reference.writes or event.run.only_changes)
                ]
                used = self._relation(uses, "change", _element).range()
                stored = self._relation([event], "read", _element).range()
                self._never(
                    stored.subtract(used), f"{self.buffer.name} is written back though it is not used"
                )

    def _check_threads(self) -> None:
        """Each thread has its own registers and private buffers. In a shared one, no two may meet."""
        fault, is_shared = f"threads would race on {self.buffer.name}", self.buffer.home is Home.SHARED
        for depth, level in dict.fromkeys(pair for event in self.own for pair in enumerate(event.path)):
            if not isinstance(loop := level.loop, ForLoop):
                continue
            require(
                not loop.stride or depth < self.depth, f"{self.buffer.name} outlives a tile of unknown size"
            )
            require(not loop.team or is_shared == (depth >= self.depth), fault)
            if depth >= self.depth and is_shared and (loop.team or loop.hints.independent):
                inside = [event for event in self.own if level in event.path]
                if writes := [event for event in inside if event.reference.writes]:
                    position = len(self._loops(writes[0], depth))
                    written, touched = (
                        union(self._iteration_to_place(event, position) for event in some)
                        for some in (writes, inside)
                    )
                    pairs = written.apply_range(touched.reverse())
                    outer = "".join(f"c{k}, " for k in range(position))
                    self._never(
                        pairs.intersect(isl.UnionMap(f"{{ [{outer}a] -> [{outer}b] : a != b }}")), fault
                    )

    def _iteration_to_place(self, event: Event, position: int) -> isl.Map:
        """From the counters of the scope's loops, down to the one at `position`, to the places in it."""
        places = self._over(event, "any", _place(event, self.claims))
        return places.project_out(IN, position + 1, places.dim(IN) - position - 1).reset_tuple_id(IN)

    def _never(self, wrong: isl.UnionMap, fault: str) -> None:
        self.claims.never(wrong, fault, self.around)

    def _loops(self, event: Event, end: int | None = None) -> list[tuple[Level, Atom]]:
        return [(level, level.loop.variable) for level in event.path[self.depth : end] if level.loop]

    def _conditions(self, event: Event, role: str) -> isl.Set:
        """A register has room for the lanes that a mask switches off, and a write spoils those."""
        *outer, mask = event.conditions[self.depth :]
        return reduce(isl.Set.intersect, outer, mask.complement() if role == "spoil" else mask)

    def _over(self, event: Event, role: str, points: isl.Set) -> isl.Map:
        """From the instances of an event, which are called after its role, to `points`."""
        points = points.intersect_params(self.conditions(event, role if role == "spoil" else ""))
        variables = [variable for _, variable in self._loops(event)]
        return over(points, variables).set_tuple_name(IN, f"{role}{self.numbers[event]}")

    def _relation(
        self, events: list[Event], role: str, points: Callable[[Event, Claims], isl.Set]
    ) -> isl.UnionMap:
        return union(self._over(event, role, points(event, self.claims)) for event in events)

    def _times(self, events: list[Event], role: str) -> isl.UnionMap:
        return union(self.time(event, role) for event in events)

    def _time(self, event: Event, role: str) -> isl.Map:
        """An event reads, and changes its element in the model, just before it writes."""
        loops = self._loops(event)
        time = [part for k, (level, _) in enumerate(loops) for part in (2 * self.numbers[level], f"c{k}")]
        time += [2 * self.numbers[event] + (role in ("write", "spoil")), *[0] * (self.width - len(time) - 1)]
        counters = ", ".join(f"c{k}" for k in range(len(loops)))
        return _parsed(f"{{ [{counters}] -> [{', '.join(map(str, time))}] }}").set_tuple_name(
            IN, f"{role}{self.numbers[event]}"
        )


_parsed = lru_cache(1024)(isl.Map)


def _place(event: Event, claims: Claims) -> isl.Set:
    return claims.point(event.reference.storage.name, event.reference.subscripts or ())


def _element(event: Event, claims: Claims) -> isl.Set:
    element, access = event.reference.element, event.reference.access
    if element.subscripts is None and access is not None:
        return claims.instance(event.run).apply(access.relation)
    return claims.point(element.storage.name, element.subscripts or ())

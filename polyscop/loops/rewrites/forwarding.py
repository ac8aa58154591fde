"""Pass values from one iteration of an innermost loop to the next in registers.

    for j in 1..n:                            r = A[i, 0]
        A[i, j] = f(A[i, j - 1])       =>     for j in 1..n: A[i, j] = r = f(r)

That takes memory out of a recurrence's critical path, and saves a gather where lanes lie in different
rows. LLVM cannot do it for jammed rows, since it does not know that they are apart. The body is walked
once with a table of the elements whose value is at hand; a store drops those that it may overwrite. A read
that the table lacks is carried round the loop if the table ends up with what the next iteration wants.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

from polyscop.analysis.scev import Atom, Polynomial
from polyscop.ir import Store, Type
from polyscop.loops.affine import Tests, mentions, slope, substituted
from polyscop.loops.ir import (
    Element,
    ForLoop,
    Home,
    Node,
    Nodes,
    Point,
    Reference,
    Run,
    Storage,
    guarded,
    map_nodes,
)
from polyscop.passes.widening import is_lane_type
from polyscop.scop.model import AccessKind, MemoryAccess, Origin


@dataclass(frozen=True)
class _Place:
    """One element, or with a point, one for each of its lanes."""

    storage: Storage
    subscripts: Tests
    points: tuple[Point, ...]
    type: Type
    copy_of: Element | None = field(compare=False)  # If the storage is itself a buffer.

    @cached_property
    def lanes(self) -> list[list[tuple[str, int]]]:
        """Each lane's subscripts, as the key of their variable part and their constant."""
        values: list[dict[Atom, Polynomial]] = [
            {point.variable: Polynomial.of(k)} for point in self.points for k in range(point.count)
        ]
        lanes = (substituted(self.subscripts, lane) for lane in values or [{}])
        return [[((s - s.terms.get((), 0)).key, s.terms.get((), 0)) for s in lane] for lane in lanes]

    @property
    def is_gathered(self) -> bool:
        slopes = [slope(s, point.variable) for point in self.points for s in self.subscripts]
        return any(step != 0 for step in slopes[:-1]) or any(step not in (-1, 0, 1) for step in slopes[-1:])

    def may_overlap(self, other: "_Place") -> bool:
        return self.storage is other.storage and any(
            all(a[0] != b[0] or a[1] == b[1] for a, b in zip(ours, theirs, strict=True))
            for ours in self.lanes
            for theirs in other.lanes
        )

    def at(self, values: dict[Atom, Polynomial]) -> "_Place":
        moved = self.reference.substitute(values)
        return replace(self, subscripts=moved.subscripts or (), copy_of=moved.copy_of)

    @property
    def reference(self) -> Reference:
        return Reference(self.storage, self.subscripts, writes=False, copy_of=self.copy_of)

    def new_register(self) -> Reference:
        shape = tuple(Polynomial.of(point.count) for point in self.points)
        storage = Storage(f"{self.storage.name}.passed", Home.REGISTERS, self.type, shape, is_recurrence=True)
        subscripts = tuple(Polynomial.of(point.variable) for point in self.points)
        return Reference(storage, subscripts, writes=False, copy_of=self.reference.element)


@dataclass(eq=False)
class _Touch:
    """One read or write of one run."""

    reference: Reference
    place: _Place
    source: Reference | None = None  # The register that a read is to come from.
    saved: Reference | None = None  # The register that gets the value as well.

    def register(self) -> Reference:
        self.saved = self.saved or self.place.new_register()
        return self.saved


@dataclass
class _Table:
    """The values that are in registers at one moment of an iteration, by the element that they belong to."""

    at_hand: dict[_Place, _Touch] = field(default_factory=dict)
    exposed: list[_Touch] = field(default_factory=list)  # Reads of what was there when the iteration began.
    stored: list[_Place] = field(default_factory=list)

    def visit(self, events: list[_Touch]) -> None:
        """Take in the reads and writes of one run. What it saves can be reused only by later runs."""
        fresh: dict[_Place, _Touch] = {}
        for event in events:
            place = event.place
            if event.reference.writes:
                self.stored.append(place)
                self.at_hand = {p: e for p, e in self.at_hand.items() if not p.may_overlap(place)}
                fresh = {p: e for p, e in fresh.items() if not p.may_overlap(place)} | {place: event}
            elif place in self.at_hand:
                event.source = self.at_hand[place].register()
            else:
                self.exposed += [] if any(map(place.may_overlap, self.stored)) else [event]
                fresh |= {place: event} if place.is_gathered else {}
        self.at_hand |= fresh


def forward_values(nodes: Nodes) -> Nodes:
    def change(node: Node, _: Tests) -> Nodes | None:
        if (
            not isinstance(node, ForLoop)
            or node.hints.is_cold
            or node.hints.independent
            or node.hints.threads
        ):
            return None
        runs = [run for run in node.body if isinstance(run, Run) and run.is_instance and not run.mask]
        return _forward(node, runs) if len(runs) == len(node.body) else None

    return map_nodes(nodes, change)


def _forward(loop: ForLoop, runs: list[Run]) -> Nodes | None:
    storages = _plain_storages(loop, runs)
    if not any(
        reference.writes and reference.storage in storages for run in runs for reference in run.references
    ):
        return None
    copies = [(single, _events(single, storages)) for run in runs for single in run.one_by_one()]
    table = _Table()
    for _, events in copies:
        table.visit(events)
    before: list[Run] = []
    after: list[Run] = []
    for read in table.exposed:
        following = read.place.at({loop.variable: Polynomial.of(loop.variable) + loop.step})
        if following in table.at_hand and read.place.type == read.place.storage.element_type:
            read.source, first = read.place.new_register(), read.place.at({loop.variable: loop.lower})
            target, points = replace(read.source, writes=True), read.place.points
            for copies_there, source in (
                (before, first.reference),
                (after, table.at_hand[following].register()),
            ):
                copies_there.append(Run(None, (), (source, replace(target, copy_of=source.element)), points))
    if not before:
        return None
    body = (*(_rewritten(run, events) for run, events in copies), *after)
    return guarded([loop.upper - loop.lower], (*before, replace(loop, body=body)))


def _plain_storages(loop: ForLoop, runs: list[Run]) -> set[Storage]:
    """The arrays whose values can be forwarded: written or gathered, and only by known, certain accesses."""
    references = [(run, reference) for run in runs for reference in run.references]
    unfit = {
        reference.storage
        for run, reference in references
        if run.recipe is None
        or run.recipe.statement.exit is not None
        or not reference.subscripts
        or reference.storage.home is Home.REGISTERS
        or not is_lane_type(reference.storage.element_type)
    }
    moving = [(run, r) for run, r in references if mentions(r.subscripts or (), [loop.variable])]
    return {r.storage for run, r in moving if r.writes or run.lanes > 1} - unfit


def _events(run: Run, storages: set[Storage]) -> list[_Touch]:
    """The run's reads and writes of `storages`, in the order in which they happen."""
    instructions = run.recipe.instructions if run.recipe else ()
    timed = []
    for reference in (reference for reference in run.references if reference.storage in storages):
        access, subscripts = reference.access, reference.subscripts or ()
        assert access is not None
        if access.origin is not Origin.EXPLICIT:
            time = len(instructions) if reference.writes else -1
        elif access.value in instructions:
            time = instructions.index(access.value)
        else:
            continue
        points = tuple(point for point in run.points if mentions(subscripts, [point.variable]))
        place = _Place(reference.storage, subscripts, points, _saving(access).value.type, reference.copy_of)
        timed.append((time, _Touch(reference, place)))
    return [event for _, event in sorted(timed, key=lambda pair: pair[0])]


def _saving(access: MemoryAccess) -> MemoryAccess:
    """An implicit write of the value that an access moves."""
    value = access.value.value if isinstance(access.value, Store) else access.value
    return replace(access, kind=AccessKind.MUST_WRITE, origin=Origin.SCALAR, value=value)


def _rewritten(run: Run, events: list[_Touch]) -> Run:
    sources = {id(event.reference): event.source for event in events if event.source}
    references = [old.moved_to(sources.get(id(old), old)) for old in run.references]
    for event in events:
        if event.saved and event.reference.access:
            references.append(replace(event.saved, writes=True, access=_saving(event.reference.access)))
    return replace(run, references=tuple(references))

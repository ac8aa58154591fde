"""Statement instances as points, with dependences as arrows: as written, or under a schedule."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import cycle, groupby

import islpy as isl
from matplotlib.axes import Axes

from polyscop.ir.debuginfo import source_name
from polyscop.plot.lattice import Lattice, Place
from polyscop.plot.sample import OPERATIONS, Point, Sample, Timing, Values, Vector, touches_arrays
from polyscop.plot.style import KINDS, YELLOW, Canvas
from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import integer
from polyscop.schedule import IllegalSchedule, Schedule
from polyscop.schedule.nest import Nest, from_tree
from polyscop.schedule.witness import Instance, Witness
from polyscop.scop import Scop
from polyscop.scop.model import MemoryAccess, Statement
from polyscop.support.diagnostics import PolyscopError, expect

Statements = Iterable[Statement | str] | Statement | str | None
Coordinates = tuple[tuple[str, int], ...]  # Loops, outermost first, each with its value.

_MARKERS = "osDhp8"
_BENDS = {"RAW": 0.0, "WAR": 0.36, "WAW": -0.3}
_NUMBERED_SIZE = 15  # Of a marker with a number in it, in points.
_MOST_NUMBERED_TILES = 64
_TAG = {"boxstyle": "round,pad=0.25", "facecolor": "white", "linewidth": 0.6}


def domain(
    scop: Scop,
    values: Values | None = None,
    /,
    *,
    statements: Statements = None,
    kinds: Sequence[str] = tuple(KINDS),
    first: int | None = None,
    ax: Canvas = None,
    **named: int | range,
) -> Axes:
    """The iterations and their dependences: `domain(scop, n=6)`, or a slice, `domain(scop, n=6, t=0)`."""
    scop = scop_of(scop)
    with budget(OPERATIONS, "drawing a domain"):
        sample = _sample(scop, _chosen(scop, statements), {**(values or {}), **named}, first)
        return _Picture(sample, kinds, ax).finish("iterations")


def schedule(
    schedule: Schedule,
    values: Values | None = None,
    /,
    *,
    transformed: bool = False,
    statements: Statements = None,
    kinds: Sequence[str] = ("RAW",),
    first: int | None = None,
    ax: Canvas = None,
    **named: int | range,
) -> Axes:
    """The order of the iterations, and their tiles. With `transformed`, the axes are the new loops."""
    if not isinstance(schedule, Schedule):
        raise PolyscopError(f"this draws a Schedule, not a {type(schedule).__name__}")
    scop = schedule.scop
    with budget(OPERATIONS, "drawing a schedule"):
        sample = _sample(scop, _chosen(scop, statements), {**(values or {}), **named}, first, schedule.nest)
        picture = _Picture(sample, kinds, ax, transformed)
        return picture.finish("order of execution" + " in the new loops" * transformed)


def refusal(
    scop: Scop | Schedule,
    error: IllegalSchedule,
    values: Values | None = None,
    /,
    *,
    kinds: Sequence[str] | None = None,
    ax: Canvas = None,
    **named: int | range,
) -> Axes:
    """The order that a refused step would have given, with the dependence that it breaks."""
    scop, witness = scop_of(scop), getattr(error, "witness", None)
    if witness is None or error.tree is None:
        raise PolyscopError(f"only a refusal that has a witness can be drawn, and this has none: {error}")
    if witness.source.statement.blocks[0] not in scop.blocks:
        raise PolyscopError("the refusal is about another SCoP")
    ends = [instance.statement for instance in (witness.source, witness.sink)]
    wanted = {statement.name: statement for statement in (*in_nest(scop, ends), *ends)}
    statements = [wanted.pop(s.name) for s in scop.statements if s.name in wanted] + list(wanted.values())
    values = {**_shared_loops(witness), **(values or {}), **named}
    with budget(OPERATIONS, "drawing a refusal"):
        nest, allowed = from_tree(scop, error.tree), _conflicts_when(witness)
        sample = _sample(scop, statements, values, None, nest, allowed)
        picture = _Picture(sample, (witness.kind,) if kinds is None else kinds, ax)
        picture.mark(witness)
        return picture.finish("refused order", "\n" + str(witness).replace(", which", ",\nwhich"))


def scop_of(subject: Scop | Schedule) -> Scop:
    if not isinstance(subject, Scop | Schedule):
        raise PolyscopError(f"this draws one Scop or Schedule, not a {type(subject).__name__}")
    return subject if isinstance(subject, Scop) else subject.scop


def _chosen(scop: Scop, statements: Statements) -> list[Statement]:
    """The statements asked for, in program order; by default those of the deepest nest."""
    expect(statements, Iterable | Statement | None, "statements", "a list of statements or of their names")
    if statements is None:
        chosen = in_nest(scop, scop.statements)
    else:
        chosen = scop.select([statements] if isinstance(statements, Statement | str) else statements)
    if not any(statement.loops for statement in chosen):
        raise PolyscopError("there is nothing to draw: none of the statements is in a loop")
    return chosen


def in_nest(scop: Scop, among: Sequence[Statement]) -> list[Statement]:
    """What is worth drawing of the nest around the deepest of these statements."""
    deepest = max((statement.loops for statement in among), key=len, default=())
    nest = [s for s in scop.statements if s.loops and s.loops[:1] == deepest[:1]]
    nest = [statement for statement in nest if touches_arrays(statement)] or nest
    depth = max((len(statement.loops) for statement in nest), default=0)
    return [statement for statement in nest if depth <= 2 or len(statement.loops) == depth]


def _sample(
    scop: Scop,
    statements: list[Statement],
    values: Values,
    first: int | None,
    nest: Nest = (),
    allowed: isl.Set | None = None,
) -> Sample:
    """A sample in which at most three loops vary. Outer ones stay in their first iteration."""
    loops = max((statement.loops for statement in statements), key=len)
    free = [k for k, loop in enumerate(loops) if not _is_single(values.get(scop.describe(loop).name))]
    size = 6 if len(free) < 3 else 4
    sample = Sample(scop, statements, values, size=size, first=first, nest=nest, allowed=allowed)
    for depth in free[:-3]:
        sample.hold(depth)
    return sample


def _known(kinds: Sequence[str]) -> Sequence[str]:
    expect(kinds, Iterable, "kinds", "a list of names")
    kinds = [kinds] if isinstance(kinds, str) else kinds
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise PolyscopError(
            f"there is no kind of dependence {unknown[0]!r}; the kinds are {', '.join(KINDS)}"
        )
    return kinds


def _is_single(value: int | range | None) -> bool:
    return value.stop == value.start + 1 if isinstance(value, range) else value is not None


def _shared_loops(witness: Witness) -> dict[str, int]:
    """In a nest too deep to draw, outer loops to hold at the value that both instances have."""
    source, sink = witness.source.variables, witness.sink.variables
    shared = [variable for variable in source if variable in sink]
    return dict(shared[: max(0, len(source) - 3, len(sink) - 3)])


def _conflicts_when(witness: Witness) -> isl.Set:
    """The parameter values for which the witness's two instances run and touch one element."""

    def elements(instance: Instance, access: MemoryAccess) -> isl.Set:
        point = instance.statement.domain
        for depth, count in enumerate(instance.iteration):
            point = point.fix_val(isl.dim_type.set, depth, integer(count))
        return point.apply(access.relation)

    earlier = elements(witness.source, witness.source_access)
    return earlier.intersect(elements(witness.sink, witness.sink_access)).params()


class _Picture:
    """A sample on a lattice. If the sample has a nest, the markers show the order."""

    def __init__(
        self, sample: Sample, kinds: Sequence[str], canvas: Canvas, transformed: bool = False
    ) -> None:
        self.sample = sample
        names = {statement.name: sample.names(statement) for statement in sample.statements}
        points = {p: tuple(zip(names[p[0]], values, strict=True)) for p, values in sample.points().items()}
        self.timings = sample.timings()
        if transformed:
            points = {point: timing.loops for point, timing in self.timings.items()}
        layout, arrows = _Layout(sample, points), sample.arrows(_known(kinds))
        self.places, self.labels = layout.places(), layout.statement_labels()
        labels = [f"new loop {name}" if transformed else name for name in layout.axis_labels()]
        self.lattice = Lattice(canvas, labels, self.places.values(), layout.ticks())
        spacing = self.lattice.spacing
        self.is_numbered = bool(self.timings) and spacing >= _NUMBERED_SIZE + 5 and len(points) < 1000
        self.size = _NUMBERED_SIZE if self.is_numbered else min(7, max(2, spacing / 3))
        self._draw(arrows)

    def _draw(self, arrows: Mapping[str, list[tuple[Point, Point]]]) -> None:
        for (name, label), marker in zip(self.labels.items(), cycle(_MARKERS)):
            own = [place for point, place in self.places.items() if point[0] == name]
            face = "white" if self.is_numbered else "0.15"
            self.lattice.markers(own, label, self.size, marker=marker, color="0.15", markerfacecolor=face)
        for kind, pairs in arrows.items():
            places = [(self.places[a], self.places[b]) for a, b in pairs if {a, b} <= self.places.keys()]
            label = kind if self._is_exact(kind) else f"{kind} (may happen)"
            self.lattice.arrows(places, label, KINDS[kind], _BENDS[kind], self.size)
        if self.timings:
            self._draw_order(self.timings)

    def _is_exact(self, kind: str) -> bool:
        dependences = self.sample.scop.dependences().per_access
        shown = (d for d in dependences if {d.source.name, d.sink.name} <= self.labels.keys())
        return all(dependence.exact for dependence in shown if dependence.kind == kind)

    def _draw_order(self, timings: Mapping[Point, Timing]) -> None:
        """Number the instances. Where there is no room, number the tiles and trace a line through each."""
        ordered = sorted(timings, key=lambda point: timings[point].order)
        runs = [
            (tile, [self.places[p] for p in run]) for tile, run in groupby(ordered, lambda p: timings[p].tile)
        ]
        tiles = [places for tile, places in runs if tile]
        self.lattice.shade(tiles, "tile")
        if self.is_numbered:
            for number, point in enumerate(ordered, 1):
                self.lattice.text(self.places[point], str(number))
            return
        has_room = len(tiles) <= _MOST_NUMBERED_TILES
        for number, places in enumerate(tiles if has_room else (), 1):
            self.lattice.text(places[0], str(number), bbox=_TAG)
        whole = [self.places[point] for point in ordered]
        self.lattice.paths([places for _, places in runs] if has_room else [whole], "order")
        if not (tiles and has_room):
            self.lattice.markers(whole[:1], "first", 12, marker="*", color="black")

    def mark(self, witness: Witness) -> None:
        ends = [(end.statement.name, end.iteration) for end in (witness.source, witness.sink)]
        if not all(end in self.places for end in ends):
            raise PolyscopError(f"the picture must hold the witness, {witness.source} and {witness.sink}")
        source, sink = (self.places[end] for end in ends)
        ring = {"marker": "o", "color": "black", "markerfacecolor": YELLOW, "zorder": 3.5}
        self.lattice.markers([source, sink], "witness", self.size + 8, **ring)
        bold = {"color": "black", "linewidth": 2.6}
        self.lattice.arrows(
            [(source, sink)], "must stay in this order", bold, _BENDS[witness.kind], self.size + 8
        )

    def finish(self, subject: str, note: str = "") -> Axes:
        caption = self.sample.caption
        title = f"{source_name(self.sample.scop.function)}: {subject}" + f" ({caption})" * bool(caption)
        return self.lattice.finish(title + note)


class _Layout:
    """Where each instance goes. Statements that share their coordinates are set a little apart.

    A statement outside the inner loops goes just before or after them, as it does in the source.
    """

    def __init__(self, sample: Sample, points: Mapping[Point, Coordinates]) -> None:
        self.points = points
        self.loops = {point[0]: [name for name, _ in loops] for point, loops in points.items()}
        self.statements = [statement for statement in sample.statements if statement.name in self.loops]
        self.deepest = max(self.statements, key=lambda statement: len(self.loops[statement.name]))
        depths = range(len(self.loops[self.deepest.name]))
        self.values = [{loops[k][1] for loops in points.values() if k < len(loops)} for k in depths]
        is_held = [_is_single(sample.limits.get(name)) for name in self.loops[self.deepest.name]]
        varying = [k for k in depths if len(self.values[k]) > 1]
        free = [k for k in depths if k in varying or not is_held[k]]
        self.axes = (free if len(free) <= 3 else varying) or list(depths[-1:])
        if not 1 <= len(self.axes) <= 3:
            raise PolyscopError(f"{len(self.axes)} loops vary, not one to three; give some of them a value")

    def axis_labels(self) -> list[str]:
        names = ([loops[k] for loops in self.loops.values() if k < len(loops)] for k in self.axes)
        return [" or ".join(dict.fromkeys(each)) for each in names]

    def ticks(self) -> list[set[int]]:
        return [self.values[k] for k in self.axes]

    def statement_labels(self) -> dict[str, str]:
        labels = {}
        for statement in self.statements:
            notes = [f"line {statement.location.line}"] * bool(statement.location.line)
            notes += [
                f"outside {name}" for name in self.loops[self.deepest.name][self._depth(statement) :][:1]
            ]
            labels[statement.name] = statement.name + f" ({', '.join(notes)})" * bool(notes)
        return labels

    def _depth(self, statement: Statement) -> int:
        return len(self.loops[statement.name])

    def places(self) -> dict[Point, Place]:
        groups: dict[Vector, list[str]] = defaultdict(list)  # By the coordinates that they lack.
        for position, statement in enumerate(self.statements):
            is_before = position < self.statements.index(self.deepest)
            lacking = self.values[self._depth(statement) :]
            groups[tuple(min(v) - 1 if is_before else max(v) + 1 for v in lacking)].append(statement.name)
        shared = sum(len(set(loops)) == 1 for loops in zip(*(s.loops for s in self.statements), strict=False))
        spread = max((k for k in self.axes if k < shared), default=self.axes[0])  # The innermost shared loop.
        placements = {
            name: (padding, (rank - (len(names) - 1) / 2) / len(names))
            for padding, names in groups.items()
            for rank, name in enumerate(names)
        }
        places = {}
        for point, loops in self.points.items():
            padding, offset = placements[point[0]]
            values = (*(value for _, value in loops), *padding)
            places[point] = tuple(values[k] + offset * (k == spread) for k in self.axes)
        return places

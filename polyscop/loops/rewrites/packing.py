"""Copy what a subtree reads of an array into a buffer, laid out in the order of reading.

    for j0, for i0, for k, for lane:           for k, for j0, for lane: P[j0, k, lane] = B[k, j0 + lane]
        ... B[k, j0 + lane] ...          =>    for j0, for i0, for k, for lane: ... P[j0, k, lane] ...

The buffer has a dimension for each loop that the subscripts use. Exactly the elements that the subtree
reads are copied, and only if it writes none of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import islpy as isl

from polyscop.analysis.scev import Atom, Polynomial
from polyscop.loops.affine import ZERO, Tests, Variable, mentions
from polyscop.loops.conversion import Names, from_function, to_set
from polyscop.loops.facts import may_meet
from polyscop.loops.ir import (
    ForLoop,
    Home,
    Node,
    Nodes,
    Packed,
    Point,
    Reference,
    Run,
    Storage,
    Tile,
    counters,
    descendants,
    map_nodes,
    runs,
)
from polyscop.loops.rewrites.panels import Panel, panels_of, scaled_operands
from polyscop.loops.scanning import Scanner
from polyscop.loops.strips import TileNote
from polyscop.polyhedra.helpers import bounds
from polyscop.schedule.marks import mark_name

_Points = dict[Variable, Point]


@dataclass(frozen=True, slots=True)
class _Read:
    """A read that is to come from a buffer, with the tests between the packed subtree's root and its run."""

    run: Run
    reference: Reference
    path: Tests


@dataclass(frozen=True, slots=True)
class Packer:
    """Carries out `Pack` directives. `refusals` gets a message for each that it cannot follow in full."""

    parameters: Sequence[Variable]
    refusals: list[str]
    home: Home = Home.SHARED

    def pack(self, nodes: Nodes, known: Tests = ()) -> Nodes:
        def change(node: Node, here: Tests) -> Nodes | None:
            if isinstance(node, ForLoop) and node.hints.threads:
                return (
                    replace(node, body=replace(self, home=Home.PRIVATE).pack(node.body, here + node.tests)),
                )
            if isinstance(node, ForLoop) and (scaled := scaled_operands(node)):
                # That comes back here for the others.
                return self._subtree(Packed(scaled[0], (node,)), here)
            return self._subtree(node, here) if isinstance(node, Packed) else None

        return map_nodes(nodes, change, known)

    def _subtree(self, packed: Packed, known: Tests) -> Nodes:
        inner = counters(packed.body)
        tiles = (node for node in descendants(packed.body) if isinstance(node, Tile))
        points = {point.variable: point for tile in tiles for point in tile.points}
        copies: Nodes = ()
        buffers: dict[Panel, Reference] = {}
        for panel, reads in self._unwritten(packed, known).items():
            buffers[panel], copy = self._buffer(panel, reads, known, inner, points)
            copies += copy
        if any(isinstance(node, ForLoop) and node.hints.threads for node in descendants(packed.body)):
            copies = map_nodes(copies, _on_threads)

        def redirect(node: Node, path: Tests) -> Nodes | None:
            if not isinstance(node, Run):
                return None
            for read, panel in panels_of(node, packed.directive, path, inner):
                node = panel.redirected(node, read, buffers[panel]) if panel in buffers else node
            return (node,)

        return copies + self.pack(map_nodes(packed.body, redirect), known)

    def _unwritten(self, packed: Packed, known: Tests) -> dict[Panel, list[_Read]]:
        """The panels that can be packed, each with its reads."""
        inner, found = counters(packed.body), runs(packed.body)
        writes = [(write, path) for run, path in found for write in run.references if write.writes]
        panels: dict[Panel, list[_Read]] = {}
        spoiled = set()
        for run, path in found:
            for read, panel in panels_of(run, packed.directive, path, inner):
                panels.setdefault(panel, []).append(_Read(run, read, path))
                if any(may_meet((read, path), write, inner, known) for write in writes):
                    spoiled.add(panel)
        if spoiled:
            name = mark_name(packed.directive)
            self.refusals.append(f"`{name}` left out some reads: their elements are written")
        return {panel: reads for panel, reads in panels.items() if panel not in spoiled}

    def _buffer(
        self, panel: Panel, reads: list[_Read], known: Tests, inner: list[Variable], points: _Points
    ) -> tuple[Reference, Nodes]:
        """The buffer's element for the panel's counters, and the loops that fill it."""
        dimensions, tile = _layout(panel, points)
        paths = dict.fromkeys(known + read.path for read in reads)
        mentioned = dict.fromkeys(leaf for path in paths for test in path for leaf in test.leaves)
        outer = [leaf for leaf in mentioned if leaf not in inner]
        used = reduce(isl.Set.union, (to_set(path, dimensions, outer) for path in paths)).coalesce()
        starts, sizes = zip(
            *(
                (ZERO, Polynomial.of(points[v].count)) if v in points else self._span(used, k, outer)
                for k, v in enumerate(dimensions)
            ),
            strict=True,
        )
        buffer = Storage(f"{panel.storage.name}.packed", self.home, panel.element_type, sizes)
        places = tuple(-start + variable for variable, start in zip(dimensions, starts, strict=True))
        element = Reference(buffer, places, writes=False, copy_of=panel.contents(reads[0].reference))
        filling = panel.filling(reads[0].run, reads[0].reference, element)

        def instance(_: str, values: Sequence[Polynomial]) -> Run:
            return filling.substitute(dict(zip(dimensions, values, strict=True)))

        scanner = Scanner([TileNote(len(dimensions) - len(tile), tile)], instance, "copy.", len(tile))
        order = _copy_order(used, panel, dimensions[: len(dimensions) - len(tile)])
        return element, scanner.scan(order, to_set(known, (), outer).params(), _names(outer))

    def _span(self, read: isl.Set, position: int, outer: Sequence[Atom]) -> tuple[Polynomial, Polynomial]:
        """The first value of the dimension at `position` of `read`, and a size in the SCoP's parameters."""
        names = _names(outer)
        line = read.project_out(isl.dim_type.set, 0, position)
        line = line.project_out(isl.dim_type.set, 1, line.dim(isl.dim_type.set) - 1).remove_divs()
        spread = isl.Map.from_domain_and_range(line, line).deltas().project_out_all_params()
        if spread.is_bounded() and not spread.is_empty():
            return from_function(line.dim_min(0), names), Polynomial.of(bounds(spread)[1].to_python() + 1)
        for index, variable in reversed(list(enumerate(outer))):
            if variable not in self.parameters:
                line = line.project_out(isl.dim_type.param, index, 1).remove_divs()
        start, end = from_function(line.dim_min(0), names), from_function(line.dim_max(0), names)
        return start, end - start + 1


def _on_threads(node: Node, _: Tests) -> Nodes | None:
    """Share a copying loop among threads. Each element is copied once, so no two collide."""
    return (replace(node, hints=replace(node.hints, threads=True)),) if isinstance(node, ForLoop) else None


def _names(variables: Sequence[Atom]) -> Names:
    return {str(variable): Polynomial.of(variable) for variable in variables}


def _layout(panel: Panel, points: _Points) -> tuple[tuple[Variable, ...], tuple[Point, ...]]:
    """The buffer's dimensions, and the points that they end with.

    Jammed rows that are each read from left to right stay rows, which are much quicker to copy.
    """
    loops = [variable for variable in panel.counters if variable not in points]
    tile = tuple(points[variable] for variable in panel.counters if variable in points)
    if loops and all(point.lanes == 1 for point in tile) and mentions(panel.subscripts[-1:], loops[-1:]):
        return (*loops[:-1], *(point.variable for point in tile), loops[-1]), ()
    return (*loops, *(point.variable for point in tile)), tile


def _copy_order(used: isl.Set, panel: Panel, loops: Sequence[Variable]) -> isl.Schedule:
    """The loops run along the rows of the array. The other dimensions are the points of a tile."""
    used = used.set_tuple_name("copy")
    order = sorted(range(len(loops)), key=lambda k: [not mentions([s], [loops[k]]) for s in panel.subscripts])
    identity = isl.MultiAff.identity(used.get_space().map_from_set())
    node = isl.Schedule.from_domain(isl.UnionSet.from_set(used)).get_root().child(0)
    for depth, position in enumerate([*order, *range(len(loops), used.dim(isl.dim_type.set))]):
        if depth == len(loops):
            node = node.insert_mark(isl.Id("0")).child(0)
        time = isl.UnionPwAff.from_pw_aff(isl.PwAff.from_aff(identity.get_aff(position)))
        node = node.insert_partial_schedule(isl.MultiUnionPwAff.from_union_pw_aff(time))
        node = node.band_member_set_ast_loop_type(0, isl.ast_loop_type.atomic).child(0)
    return node.get_schedule()

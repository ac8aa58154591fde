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
from polyscop.codegen.affine import ZERO, Tests, Variable, mentions
from polyscop.codegen.conversion import from_function, to_set
from polyscop.codegen.facts import may_meet
from polyscop.codegen.scanning import Scanner
from polyscop.codegen.strips import TileNote
from polyscop.codegen.tree import (
    Home,
    Loop,
    Node,
    Nodes,
    Packed,
    Point,
    Reference,
    Run,
    Storage,
    Tile,
    counters,
    map_nodes,
    runs,
    walk,
)
from polyscop.passes.widening import is_lane_type
from polyscop.schedule.marks import Pack, mark_name

_Panel = tuple[Storage, Tests, tuple[Variable, ...]]  # An array, subscripts, and the counters that they use.


@dataclass(frozen=True, slots=True)
class Packer:
    parameters: Sequence[Variable]
    refusals: list[str]
    home: Home = Home.SHARED

    def pack(self, nodes: Nodes, known: Tests = ()) -> Nodes:
        def change(node: Node, here: Tests) -> Nodes | None:
            if isinstance(node, Loop) and node.hints.threads:
                return (
                    replace(node, body=replace(self, home=Home.PRIVATE).pack(node.body, here + node.tests)),
                )
            return self._subtree(node, here) if isinstance(node, Packed) else None

        return map_nodes(nodes, change, known)

    def _subtree(self, packed: Packed, known: Tests) -> Nodes:
        inner = counters(packed.body)
        points = {
            p.variable: p for node, _ in walk(packed.body) if isinstance(node, Tile) for p in node.points
        }
        copies: Nodes = ()
        buffers: dict[_Panel, Reference] = {}
        for panel, paths in self._panels(packed, known).items():
            buffers[panel], copy = self._buffer(panel, paths, known, inner, points)
            copies += copy

        def redirect(node: Node, path: Tests) -> Nodes | None:
            if not isinstance(node, Run):
                return None
            references = []
            for old in node.references:
                new = (
                    buffers.get(_panel(old, path, inner), old)
                    if _is_wanted(packed.directive, node, old)
                    else old
                )
                references.append(old.moved_to(new))
            return (replace(node, references=tuple(references)),)

        return copies + self.pack(map_nodes(packed.body, redirect), known)

    def _panels(self, packed: Packed, known: Tests) -> dict[_Panel, list[Tests]]:
        """What can be packed, with the tests on the way to each read of it."""
        inner, found = counters(packed.body), runs(packed.body)
        writes = [
            (reference, path) for run, path in found for reference in run.references if reference.writes
        ]
        panels: dict[_Panel, list[Tests]] = {}
        spoiled = set()
        for run, path in found:
            for read in (
                reference for reference in run.references if _is_wanted(packed.directive, run, reference)
            ):
                panel = _panel(read, path, inner)
                panels.setdefault(panel, []).append(path)
                if any(may_meet((read, path), write, inner, known) for write in writes):
                    spoiled.add(panel)
        if spoiled:
            self.refusals.append(
                f"`{mark_name(packed.directive)}` left out some reads: their elements are written"
            )
        return {panel: paths for panel, paths in panels.items() if panel not in spoiled and panel[2]}

    def _buffer(
        self,
        panel: _Panel,
        paths: list[Tests],
        known: Tests,
        inner: list[Variable],
        points: dict[Variable, Point],
    ) -> tuple[Reference, Nodes]:
        """The buffer's element for the panel's counters, and the loops that fill it."""
        storage, subscripts, dimensions = panel
        mentioned = (leaf for tests in (known, *paths) for test in tests for leaf in test.leaves)
        outer = [leaf for leaf in dict.fromkeys(mentioned) if leaf not in inner]
        names = {str(variable): Polynomial.of(variable) for variable in outer}
        context = to_set(known, (), outer).params()
        read = reduce(isl.Set.union, (to_set(known + path, dimensions, outer) for path in paths)).coalesce()
        spans = [
            (ZERO, Polynomial.of(points[variable].count))
            if variable in points
            else self._span(read, k, outer)
            for k, variable in enumerate(dimensions)
        ]
        buffer = Storage(
            f"{storage.name}.packed", self.home, storage.element_type, tuple(s for _, s in spans)
        )
        places = tuple(-start + variable for variable, (start, _) in zip(dimensions, spans, strict=True))
        copy = Run(None, (), (Reference(storage, subscripts, False), Reference(buffer, places, True)))
        last = tuple(points[variable] for variable in dimensions if variable in points)

        def instance(_: str, values: Sequence[Polynomial]) -> Run:
            return copy.substitute(dict(zip(dimensions, values, strict=True)))

        scanner = Scanner([TileNote(len(dimensions) - len(last), last)], instance, prefix="copy.")
        return Reference(buffer, places, False), scanner.scan(_copy_order(read, panel, last), context, names)

    def _span(self, read: isl.Set, position: int, outer: Sequence[Atom]) -> tuple[Polynomial, Polynomial]:
        """Where one dimension starts, and its size, which only the SCoP's parameters may decide."""
        names = {str(variable): Polynomial.of(variable) for variable in outer}
        line = read.project_out(isl.dim_type.set, 0, position)
        line = line.project_out(isl.dim_type.set, 1, line.dim(isl.dim_type.set) - 1).remove_divs()
        spread = isl.Map.from_domain_and_range(line, line).deltas().project_out_all_params()
        if spread.is_bounded() and not spread.is_empty():
            return from_function(line.dim_min(0), names), Polynomial.of(spread.dim_max_val(0).to_python() + 1)
        for index, variable in reversed(list(enumerate(outer))):
            if variable not in self.parameters:
                line = line.project_out(isl.dim_type.param, index, 1).remove_divs()
        start, end = from_function(line.dim_min(0), names), from_function(line.dim_max(0), names)
        return start, end - start + 1


def _is_wanted(directive: Pack, run: Run, reference: Reference) -> bool:
    """A read that a subregion may skip is never packed, since its element need not exist."""
    access = reference.access
    if (
        run.recipe is None
        or access is None
        or access.conditional
        or reference.writes
        or not reference.subscripts
    ):
        return False
    statement = run.recipe.statement
    is_named = not directive.statement or (
        directive.statement == statement.name and directive.access in (-1, statement.accesses.index(access))
    )
    return (
        is_named
        and reference.storage.name == directive.array
        and is_lane_type(reference.storage.element_type)
    )


def _panel(read: Reference, path: Tests, inner: list[Variable]) -> _Panel:
    """The path names the counters from the outside in."""
    subscripts = read.subscripts or ()
    around = dict.fromkeys(leaf for test in path for leaf in test.leaves if isinstance(leaf, Variable))
    return read.storage, subscripts, tuple(v for v in around if v in inner and mentions(subscripts, [v]))


def _copy_order(read: isl.Set, panel: _Panel, points: tuple[Point, ...]) -> isl.Schedule:
    """Along the rows of the array, with the points of strips innermost."""
    _, subscripts, dimensions = panel
    read = read.set_tuple_name("copy")
    loops = len(dimensions) - len(points)
    order = sorted(range(loops), key=lambda k: [not mentions([s], [dimensions[k]]) for s in subscripts])
    identity = isl.MultiAff.identity(read.get_space().map_from_set())
    node = isl.Schedule.from_domain(isl.UnionSet.from_set(read)).get_root().child(0)
    for depth, position in enumerate([*order, *range(loops, len(dimensions))]):
        if depth == loops:
            node = node.insert_mark(isl.Id("0")).child(0)
        time = isl.UnionPwAff.from_pw_aff(isl.PwAff.from_aff(identity.get_aff(position)))
        node = node.insert_partial_schedule(isl.MultiUnionPwAff.from_union_pw_aff(time))
        node = node.band_member_set_ast_loop_type(0, isl.ast_loop_type.atomic).child(0)
    return node.get_schedule()

"""Strip-mine the loops of a schedule tree that are to be jammed or vectorized.

    jam 4: band i                band floor(i / 4)
      band k             =>        band k
        S                            band i mod 4
                                       S

The new tree is the order in which the code runs. `schedule.legality` has made sure of the directives, so
the loop within a strip can stand at any depth, which `tiles` makes use of. The dependences serve only to tell
which loops are independent. Marks of the new tree are numbers, under which `notes` says the rest.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import count
from math import prod

import islpy as isl

from polyscop.loops.affine import Variable
from polyscop.loops.ir import Hints, Point
from polyscop.polyhedra.helpers import sets_in
from polyscop.schedule.legality import near_pairs
from polyscop.schedule.marks import (
    Directive,
    Jam,
    Pack,
    Parallel,
    Tiles,
    Unroll,
    Vectorize,
    directive_at,
    mark_name,
)

MOST_COPIES = 256  # Of one statement in one tile.
_Kind = isl.schedule_node_type


@dataclass(frozen=True, slots=True)
class LoopNote:
    depth: int  # Of the schedule dimension.
    hints: Hints


@dataclass(frozen=True, slots=True)
class TileNote:
    depth: int  # Of the first point.
    points: tuple[Point, ...]


Note = LoopNote | TileNote | Pack


@dataclass(frozen=True, slots=True)
class _Strip:
    point: Point
    position: isl.UnionPwAff  # Of an instance within its strip.


@dataclass(frozen=True, slots=True)
class _Path:
    """What the nodes above leave to a subtree."""

    dependences: isl.UnionMap  # Those that they do not carry.
    wishes: tuple[Directive, ...] = ()  # For the next loop.
    strips: tuple[_Strip, ...] = ()
    is_threaded: bool = False
    unrolled: int = 1  # The copies that LLVM is asked to make.


@dataclass
class StripMiner:
    threads: int
    is_tied: bool = False  # To the calling thread.
    notes: list[Note] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    _numbers: Iterator[int] = field(default_factory=count)  # No two strips may share a variable.

    def rewrite(self, tree: isl.Schedule, dependences: isl.UnionMap) -> isl.Schedule:
        return self._visit(tree.get_root(), _Path(dependences)).get_schedule()

    def tiles_at(self, mark: isl.ScheduleNode) -> Tiles | None:
        """For a mark of the new tree: the directive of its loop, if that has a size given at run time."""
        note = self.notes[int(mark.mark_get_id().get_name())]
        return note.hints.tiles if isinstance(note, LoopNote) else None

    @property
    def tiles(self) -> list[Tiles]:
        return [note.hints.tiles for note in self.notes if isinstance(note, LoopNote) and note.hints.tiles]

    def _visit(self, node: isl.ScheduleNode, path: _Path) -> isl.ScheduleNode:
        """Rewrite the subtree at `node`, and return the node in its place."""
        kind = node.get_type()
        if kind == _Kind.mark:
            return self._mark(node, path)
        if kind == _Kind.band and node.band_n_member():
            return self._band(node.band_split(1) if node.band_n_member() > 1 else node, path)
        if kind == _Kind.leaf:
            return self._leaf(node, path)
        if kind == _Kind.filter:
            own = node.filter_get_filter()
            path = replace(path, dependences=path.dependences.intersect_domain(own).intersect_range(own))
        for position in range(node.n_children()):
            node = self._visit(node.child(position), path).parent()
        return node

    def _noted(self, node: isl.ScheduleNode, note: Note) -> isl.ScheduleNode:
        self.notes.append(note)
        return node.insert_mark(isl.Id(str(len(self.notes) - 1)))

    def _mark(self, node: isl.ScheduleNode, path: _Path) -> isl.ScheduleNode:
        directive = directive_at(node)
        if isinstance(directive, Pack):
            return self._noted(self._visit(node.delete(), path), directive)
        wishes = path.wishes if directive is None else (*path.wishes, directive)
        return self._visit(node.delete(), replace(path, wishes=wishes))

    def _leaf(self, node: isl.ScheduleNode, path: _Path) -> isl.ScheduleNode:
        if not path.strips:
            return node
        statements = _apart(node.get_domain(), path.dependences)
        if statements.n_union_set() > 1:
            return self._visit(node.insert_sequence(statements), path)
        strips = sorted(path.strips, key=lambda strip: strip.point.lanes > 1)
        positions = (isl.MultiUnionPwAff.from_union_pw_aff(strip.position) for strip in strips)
        node = node.insert_partial_schedule(reduce(isl.MultiUnionPwAff.flat_range_product, positions))
        for member in range(len(strips)):
            node = node.band_member_set_ast_loop_type(member, isl.ast_loop_type.atomic)
        return self._noted(node, TileNote(node.get_schedule_depth(), tuple(s.point for s in strips)))

    def _band(self, node: isl.ScheduleNode, path: _Path) -> isl.ScheduleNode:
        time = node.band_get_partial_schedule()
        is_innermost = not _has_band(node.child(0))
        hints, point = self._grant(node, path, is_innermost)
        if hints.tiles:
            below = path
        elif point is None:
            below = replace(path, dependences=path.dependences.eq_at_multi_union_pw_aff(time))
        else:
            width = isl.Val(point.count)
            strip = _Strip(point, time.get_union_pw_aff(0).mod_val(width))
            below = _Path(near_pairs(path.dependences, time, point.count), (), (*path.strips, strip))
            loop_type = node.band_member_get_ast_loop_type(0)
            node = node.delete().insert_partial_schedule(time.scale_down_val(width).floor())
            node = node.band_member_set_ast_loop_type(0, loop_type)
        below = replace(
            below,
            wishes=(),
            is_threaded=path.is_threaded or hints.threads,
            unrolled=path.unrolled * (hints.unroll or 1),
        )
        node = self._visit(node.child(0), below).parent()
        return node if hints == Hints() else self._noted(node, LoopNote(node.get_schedule_depth(), hints))

    def _grant(self, node: isl.ScheduleNode, path: _Path, is_innermost: bool) -> tuple[Hints, Point | None]:
        """Apply the directives on this loop, and record those that no code can be generated for.

        Return the loop's hints, and its intra-tile loop if it is to be strip-mined.
        """
        hints, point = Hints(independent=Parallel() in path.wishes), None
        hints = replace(hints, tiles=next((wish for wish in path.wishes if isinstance(wish, Tiles)), None))
        if is_innermost and not hints.independent and not hints.tiles:
            level = path.dependences.eq_at_multi_union_pw_aff(node.band_get_partial_schedule())
            hints = Hints(independent=path.dependences.is_subset(level))
        for wish in path.wishes:
            if problem := _obstacle(wish, path, hints, point):
                self.refusals.append(f"`{mark_name(wish)}` was left out: {problem}")
            elif isinstance(wish, Parallel) and self.is_tied:
                self.refusals.append(f"`{mark_name(wish)}` was left out: a variable is thread-local")
            elif isinstance(wish, Parallel):
                hints = replace(hints, threads=self.threads > 1 and not path.is_threaded)
            elif isinstance(wish, Unroll) or (isinstance(wish, Jam) and is_innermost and not path.strips):
                hints = replace(hints, unroll=wish.copies)
            elif isinstance(wish, Vectorize) and is_innermost:
                hints = replace(hints, lanes=wish.lanes, vectors=wish.copies)
            elif isinstance(wish, Jam | Vectorize) and wish.width > 1:
                variable = Variable(f"point.{next(self._numbers)}", wish.width)
                point = Point(variable, wish.width, wish.lanes)
        return replace(hints, strips=point is not None), point


def _apart(instances: isl.UnionSet, dependences: isl.UnionMap) -> isl.UnionSetList:
    """The statements of a leaf, if they can run one after the other. Then each gets a tile of its own."""
    statements = isl.UnionSetList.alloc(isl.DEFAULT_CONTEXT, 0)
    for own in sorted(sets_in(instances), key=isl.Set.get_tuple_name):
        statement = isl.UnionSet.from_set(isl.Set.universe(own.get_space()))
        if not dependences.intersect_domain(statement).subtract_range(statement).is_empty():
            return isl.UnionSetList.from_union_set(instances)
        statements = statements.add(statement)
    return statements


def _has_band(node: isl.ScheduleNode) -> bool:
    children = (node.child(position) for position in range(node.n_children()))
    return node.get_type() == _Kind.band or any(map(_has_band, children))


def _obstacle(wish: Directive, path: _Path, hints: Hints, point: Point | None) -> str:
    """Why no code can be generated for a directive that is legal, or nothing."""
    if isinstance(wish, Parallel | Pack | Tiles):
        return ""
    if hints.tiles:
        return "the size of the loop's steps is not known"
    copies = (
        wish.copies * path.unrolled * prod(strip.point.count // strip.point.lanes for strip in path.strips)
    )
    if not 0 < copies <= MOST_COPIES or (isinstance(wish, Vectorize) and not 0 < wish.lanes <= MOST_COPIES):
        return f"a statement can have from 1 to {MOST_COPIES} copies, and as many lanes"
    if isinstance(wish, Unroll):
        return ""
    if point is not None or hints.lanes > 1:
        return "the loop already runs in strips"
    if isinstance(wish, Vectorize) and any(strip.point.lanes > 1 for strip in path.strips):
        return "a loop around it is vectorized"
    return ""

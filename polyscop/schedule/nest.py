"""A schedule as a tree of named loops, which is the form that the steps rewrite.

Any such tree is some order of the instances; whether it is a legal one is checked afterwards.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import islpy as isl

from polyscop.polyhedra.helpers import bounds, integer
from polyscop.schedule.marks import Directive, directive_at, mark_name
from polyscop.scop import Scop
from polyscop.scop.model import Statement

Kind = isl.schedule_node_type


@dataclass(frozen=True, slots=True, eq=False)
class Leaf:
    """The instances of one statement, or those in `where` if its other leaves have the rest."""

    domain: isl.Set
    where: isl.Set | None = None

    @property
    def name(self) -> str:
        return str(self.domain.get_tuple_name())

    @property
    def instances(self) -> isl.UnionSet:
        return isl.UnionSet.from_set(self.domain if self.where is None else self.domain.intersect(self.where))


@dataclass(frozen=True, slots=True, eq=False)
class For:
    name: str
    time: isl.UnionPwAff  # Gives the order: the loop's variable, negated if `step` is negative.
    step: int
    body: Nest
    origin: Hashable  # The same for the copies that distribution makes of one loop.
    line: int = 0
    directives: tuple[Directive, ...] = ()
    tilings: int = 0  # How often it has been tiled.
    # The function that a map or tree gave for this loop, of which `time` is a multiple plus a constant.
    # Strips start at its multiples, so it is what `to_tree` emits until a step changes the time.
    band: isl.UnionPwAff | None = None

    def retimed(self, time: isl.UnionPwAff, step: int | None = None) -> For:
        return replace(self, time=time, step=step or self.step, band=None)


Node = For | Leaf
Nest = tuple[Node, ...]
Path = tuple[For, ...]  # A loop and those around it, outermost first.


def walk(nest: Nest) -> Iterator[tuple[Path, Node]]:
    """Each node with the loops around it, in the order of the text."""
    pending: list[tuple[Path, Node]] = [((), node) for node in reversed(nest)]
    while pending:
        around, node = pending.pop()
        yield around, node
        if isinstance(node, For):
            pending += [((*around, node), child) for child in reversed(node.body)]


def paths(nest: Nest) -> list[Path]:
    return [(*around, node) for around, node in walk(nest) if isinstance(node, For)]


def leaves(*nodes: Node) -> list[Leaf]:
    return [node for _, node in walk(nodes) if isinstance(node, Leaf)]


def instances_in(*nodes: Node) -> isl.UnionSet:
    return reduce(isl.UnionSet.union, (leaf.instances for leaf in leaves(*nodes)), isl.UnionSet("{ }"))


def splice(nest: Nest, path: Path, nodes: Sequence[Node]) -> Nest:
    """Put `nodes` in the place of the last loop of `path`."""
    for parent, old in reversed(list(zip((None, *path), path, strict=False))):
        siblings = nest if parent is None else parent.body
        index = siblings.index(old)
        nodes = (*siblings[:index], *nodes, *siblings[index + 1 :])
        if parent is not None:
            nodes = (replace(parent, body=nodes),)
    return tuple(nodes)


def map_leaves(nest: Nest, change: Callable[[Leaf], Iterable[Leaf]]) -> Nest:
    """Replace each leaf by those that `change` gives for it, and leave out the loops that become empty."""
    kept: list[Node] = []
    for node in nest:
        if isinstance(node, Leaf):
            kept += (leaf for leaf in change(node) if not leaf.instances.is_empty())
        elif body := map_leaves(node.body, change):
            kept.append(replace(node, body=body))
    return tuple(kept)


def map_loops(nest: Nest, change: Callable[[For], For]) -> Nest:
    return tuple(
        change(replace(node, body=map_loops(node.body, change))) if isinstance(node, For) else node
        for node in nest
    )


def restrict(nest: Nest, scop: Scop) -> Nest:
    """Leave out the statements that `scop` does not have."""
    names = {statement.name for statement in scop.statements}
    return map_leaves(nest, lambda leaf: [leaf] if leaf.name in names else [])


def _directive_marks(loop: For) -> list[str]:
    return [mark_name(directive) for directive in loop.directives]


def to_tree(nest: Nest, marks: Callable[[For], list[str]] = _directive_marks) -> isl.Schedule:
    """The isl schedule tree of `nest`. `marks` names those above each loop, the innermost first."""

    def build(node: isl.ScheduleNode, nodes: Nest) -> isl.ScheduleNode:
        """Grow the leaf `node` into `nodes` and come back to its place."""
        if len(nodes) > 1:
            node = node.insert_sequence(_filters(nodes))
            for position, child in enumerate(nodes):
                node = build(node.child(position).child(0), (child,)).parent().parent()
        elif nodes and isinstance(loop := nodes[0], For):
            statements = _united(leaf.domain for leaf in leaves(loop)).universe()
            time = (loop.time if loop.band is None else loop.band).intersect_domain(statements)
            node = node.insert_partial_schedule(isl.MultiUnionPwAff.from_union_pw_aff(time))
            node = build(node.child(0), loop.body).parent()
            for name in marks(loop):
                node = node.insert_mark(isl.Id(name))
        return node

    domain = _united({leaf.name: leaf.domain for leaf in leaves(*nest)}.values())
    return build(isl.Schedule.from_domain(domain).get_root().child(0), nest).get_schedule()


def _united(sets: Iterable[isl.Set]) -> isl.UnionSet:
    return reduce(isl.UnionSet.union, map(isl.UnionSet.from_set, sets), isl.UnionSet("{ }"))


def _filters(nodes: Nest) -> isl.UnionSetList:
    """What tells the parts of a sequence apart: the statement alone, unless it is in several of them."""
    parts = [leaves(node) for node in nodes]
    counts = Counter(name for part in parts for name in {leaf.name for leaf in part})

    def selector(leaf: Leaf) -> isl.Set:
        is_whole = leaf.where is None or counts[leaf.name] == 1
        return isl.Set.universe(leaf.domain.get_space()) if is_whole else leaf.where

    filters = (_united(map(selector, part)) for part in parts)
    return reduce(isl.UnionSetList.add, filters, isl.UnionSetList.alloc(isl.DEFAULT_CONTEXT, len(nodes)))


def from_tree(scop: Scop, tree: isl.Schedule) -> Nest:
    """The loops of `tree`. Those of the SCoP's own schedule run over the source's variables.

    A mark goes to the first loop on each way down from it.
    """
    namer, domain = Namer(scop), tree.get_domain()

    def convert(node: isl.ScheduleNode, marks: tuple[Directive, ...]) -> Nest:
        if node.get_type() == Kind.leaf:
            return tuple(_leaves_at(scop, domain, node.get_domain()))
        if node.get_type() != Kind.band or not node.band_n_member():
            marks = (directive, *marks) if (directive := directive_at(node)) else marks
            return tuple(found for k in range(node.n_children()) for found in convert(node.child(k), marks))
        body, members = convert(node.child(0), ()), node.band_get_partial_schedule()
        for member in reversed(range(node.band_n_member() if body else 0)):
            depth = node.get_schedule_depth() + member
            if tree is scop.schedule:
                loop = namer.source_loop(depth, body)
            else:
                loop = namer.loop(members.get_at(member), depth, body)
            body = (replace(loop, directives=() if member else marks),)
        return body

    return convert(tree.get_root(), ())


def _leaves_at(scop: Scop, everywhere: isl.UnionSet, here: isl.UnionSet) -> Iterator[Leaf]:
    for statement in scop.statements:
        space = statement.domain.get_space()
        if not (own := here.extract_set(space).intersect(statement.domain)).is_empty():
            whole = everywhere.extract_set(space).intersect(statement.domain)
            yield Leaf(whole, None if whole.is_subset(own) else own.gist(whole))


class Namer:
    """Makes loops that are named after the source's variables."""

    def __init__(self, scop: Scop) -> None:
        self.scop = scop

    def statements_in(self, body: Nest) -> list[Statement]:
        names = {leaf.name for leaf in leaves(*body)}
        return [statement for statement in self.scop.statements if statement.name in names]

    def source_loop(self, depth: int, body: Nest) -> For:
        statements = self.statements_in(body)
        counter = self.scop.describe(statements[0].loops[depth])
        times = (isl.UnionPwAff.from_pw_aff(counter.time(statement)) for statement in statements)
        time = reduce(isl.UnionPwAff.union_add, times)
        return For(counter.name, time, counter.step, body, counter.loop, counter.location.line)

    def loop(self, band: isl.UnionPwAff, depth: int, body: Nest) -> For:
        """Named after the deepest statement's variable that `band` counts or tiles, if there is one."""
        statement = max(self.statements_in(body), key=lambda s: len(s.loops))
        own = band.intersect_domain(statement.domain).get_pw_aff_list().get_at(0)
        for size, counter in product(_tile_sizes(own), map(self.scop.describe, statement.loops)):
            width = size * abs(counter.step)
            for scale in map(integer, dict.fromkeys((width, 1))):
                gap = counter.time(statement).sub(own.scale_val(scale))
                low, high = bounds(isl.Map.from_pw_aff(gap).range())
                if low.is_int() and high.sub(low).lt(integer(width)):
                    time = band.scale_val(scale).add(isl.UnionPwAff.val_on_domain(band.domain(), low))
                    name = counter.name if size == 1 else f"{counter.name}_tile"
                    is_again = any(path[-1].origin is counter.loop for path in paths(body))
                    origin = counter.loop if size == 1 and not is_again else object()
                    return For(
                        name, time, size * counter.step, body, origin, counter.location.line, band=band
                    )
        return For(f"c{depth}", band, 1, body, object())


def _tile_sizes(time: isl.PwAff) -> list[int]:
    """1, and whatever the function divides by."""
    quotients = (
        piece.get_div(k) for _, piece in time.get_pieces() for k in range(piece.dim(isl.dim_type.div))
    )
    return [1, *(quotient.get_denominator_val().to_python() for quotient in quotients)]

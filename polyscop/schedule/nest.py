"""A schedule as a tree of named loops, which is the form that the steps rewrite.

Any such tree is some order of the instances; whether it is a legal one is checked afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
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
    instances: isl.UnionSet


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


def restrict(nest: Nest, instances: isl.UnionSet) -> Nest:
    """Leave out all other instances, and the loops that become empty."""
    kept: list[Node] = []
    for node in nest:
        if isinstance(node, For):
            kept += [replace(node, body=body)] if (body := restrict(node.body, instances)) else []
        elif not (inside := node.instances.intersect(instances)).is_empty():
            kept.append(Leaf(inside))
    return tuple(kept)


def _directive_marks(loop: For) -> list[str]:
    return [mark_name(directive) for directive in loop.directives]


def to_tree(nest: Nest, marks: Callable[[For], list[str]] = _directive_marks) -> isl.Schedule:
    def build(node: isl.ScheduleNode, nodes: Nest) -> isl.ScheduleNode:
        """Grow the leaf `node` into `nodes` and come back to its place."""
        if len(nodes) > 1:
            filters = isl.UnionSetList.alloc(isl.DEFAULT_CONTEXT, len(nodes))
            node = node.insert_sequence(reduce(isl.UnionSetList.add, map(instances_in, nodes), filters))
            for position, child in enumerate(nodes):
                node = build(node.child(position).child(0), (child,)).parent().parent()
        elif nodes and isinstance(loop := nodes[0], For):
            time = loop.time.intersect_domain(instances_in(loop).universe())
            node = node.insert_partial_schedule(isl.MultiUnionPwAff.from_union_pw_aff(time))
            node = build(node.child(0), loop.body).parent()
            for name in marks(loop):
                node = node.insert_mark(isl.Id(name))
        return node

    return build(isl.Schedule.from_domain(instances_in(*nest)).get_root().child(0), nest).get_schedule()


def from_tree(scop: Scop, tree: isl.Schedule) -> Nest:
    """The loops of `tree`. Those of the SCoP's own schedule run over the source's variables."""
    namer = Namer(scop)

    def convert(node: isl.ScheduleNode, marks: tuple[Directive, ...]) -> Nest:
        if node.get_type() == Kind.leaf:
            domain = node.get_domain()
            return tuple(Leaf(domain.intersect(s.domain)) for s in namer.statements_in(domain))
        if node.get_type() != Kind.band:
            directive = directive_at(node)
            marks = (*marks, directive) if directive else ()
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


class Namer:
    """Makes loops that are named after the source's variables."""

    def __init__(self, scop: Scop) -> None:
        self.scop = scop

    def statements_in(self, instances: isl.UnionSet) -> list[Statement]:
        return [s for s in self.scop.statements if not instances.extract_set(s.domain.get_space()).is_empty()]

    def source_loop(self, depth: int, body: Nest) -> For:
        statements = self.statements_in(instances_in(*body))
        counter = self.scop.describe(statements[0].loops[depth])
        times = (isl.UnionPwAff.from_pw_aff(counter.time(statement)) for statement in statements)
        time = reduce(isl.UnionPwAff.union_add, times)
        return For(counter.name, time, counter.step, body, counter.loop, counter.location.line)

    def loop(self, time: isl.UnionPwAff, depth: int, body: Nest) -> For:
        """Named after the deepest statement's variable that `time` counts or tiles, if there is one."""
        statement = max(self.statements_in(instances_in(*body)), key=lambda s: len(s.loops))
        own = time.intersect_domain(statement.domain).get_pw_aff_list().get_at(0)
        for size, counter in product(_tile_sizes(own), map(self.scop.describe, statement.loops)):
            width = size * abs(counter.step)
            for scale in map(integer, dict.fromkeys((width, 1))):
                gap = counter.time(statement).sub(own.scale_val(scale))
                low, high = bounds(isl.Map.from_pw_aff(gap).range())
                if low.is_int() and high.sub(low).lt(integer(width)):
                    time = time.scale_val(scale).add(isl.UnionPwAff.val_on_domain(time.domain(), low))
                    name = counter.name if size == 1 else f"{counter.name}_tile"
                    origin = counter.loop if size == 1 else object()
                    return For(name, time, size * counter.step, body, origin, counter.location.line)
        return For(f"c{depth}", time, 1, body, object())


def _tile_sizes(time: isl.PwAff) -> list[int]:
    """1, and whatever the function divides by."""
    quotients = (
        piece.get_div(k) for _, piece in time.get_pieces() for k in range(piece.dim(isl.dim_type.div))
    )
    return [1, *(quotient.get_denominator_val().to_python() for quotient in quotients)]

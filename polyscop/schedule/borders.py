"""Give the borders of a clamped or wrapped access statements of their own, so that the interior is affine.

    for j in 0..n-1: b[j] = a[max(j - 1, 0)]      =>      j = 0:  b[0] = a[0]
                                                          for j in 1..n-1: b[j] = a[j - 1]

The parts run the same instructions on disjoint sets of instances, in the same order as before. With
`windows`, a sum is not cut up: if one of its terms lies on a border, all do. The interior is then a box.
"""

from dataclasses import replace
from functools import reduce

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import union
from polyscop.schedule.nest import For, Leaf, Nest, map_leaves, map_loops
from polyscop.scop import Scop
from polyscop.scop.model import MemoryAccess, Statement

OPERATIONS = 1_000_000
BORDER = "__border"  # In the names of the new statements.
_MOST_PARTS = 16


def split_borders(scop: Scop, windows: bool = False) -> Scop:
    """`scop` itself if no statement has a few such parts."""
    if any(BORDER in statement.name for statement in scop.statements):
        return scop
    with budget(OPERATIONS, "splitting off borders"):
        parts = {statement: _parts(statement, scop.assumed_context, windows) for statement in scop.statements}
        if all(len(own) == 1 for own in parts.values()):
            return scop
        renamings = (
            isl.UnionMap.from_map(part.domain.identity().set_tuple_name(isl.dim_type.out, statement.name))
            for statement, own in parts.items()
            for part in own
        )
        schedule = scop.schedule.pullback_union_pw_multi_aff(
            reduce(isl.UnionMap.union, renamings).as_union_pw_multi_aff()
        )
    return replace(scop, statements=tuple(part for own in parts.values() for part in own), schedule=schedule)


def with_borders(nest: Nest, scop: Scop) -> Nest:
    """`nest`, with the parts that `split_borders` made for `scop` in the place of each statement."""
    parts: dict[str, list[Statement]] = {}
    renamings = []
    for part in scop.statements:
        name = part.name.partition(BORDER)[0]
        parts.setdefault(name, []).append(part)
        identity = isl.Set.universe(part.domain.get_space()).identity()
        renamings.append(identity.set_tuple_name(isl.dim_type.out, name))
    to_whole = union(renamings).as_union_pw_multi_aff()

    def leaves_for(leaf: Leaf) -> list[Leaf]:
        where = leaf.where
        return [
            Leaf(p.domain, None if where is None else where.set_tuple_name(p.name)) for p in parts[leaf.name]
        ]

    def renamed(loop: For) -> For:
        band = None if loop.band is None else loop.band.pullback_union_pw_multi_aff(to_whole)
        return replace(loop, time=loop.time.pullback_union_pw_multi_aff(to_whole), band=band)

    return map_loops(map_leaves(nest, leaves_for), renamed)


def _parts(statement: Statement, context: isl.Set, windows: bool) -> list[Statement]:
    """The interior, where every access takes its widest piece, and the convex parts of the rest."""
    domain = statement.domain.intersect_params(context)
    interior = domain
    for access in (a for a in statement.accesses if a.exact and a.relation.n_basic_map() > 1):
        if (access.relation.intersect_domain(domain) if windows else access.relation).is_single_valued():
            interior = interior.intersect(_widest_piece(access, interior, windows))
    if interior is domain:
        return [statement]
    for inner in (_whole_windows(statement, interior, domain), interior) if windows else (interior,):
        inner = statement.domain.intersect(inner.gist(domain)).coalesce()
        rest = statement.domain.subtract(inner).coalesce().make_disjoint().get_basic_sets()
        if not inner.is_disjoint(domain) and 0 < len(rest) < _MOST_PARTS:
            borders = {f"{BORDER}{n}": isl.Set.from_basic_set(piece) for n, piece in enumerate(rest)}
            return [_part(statement, suffix, own, context) for suffix, own in ({"": inner} | borders).items()]
    return [statement]


def _whole_windows(statement: Statement, interior: isl.Set, domain: isl.Set) -> isl.Set:
    """`interior` without the windows that reach a border. Their loops are those that no result has."""
    writes = [access.relation for access in statement.accesses if access.is_write]
    depth = len(statement.loops)
    outer = [d + 1 for d in range(depth) if any(w.involves_dims(isl.dim_type.in_, d, 1) for w in writes)]
    if not outer or (first := outer[-1]) == depth:
        return interior
    reaching = domain.subtract(interior).eliminate(isl.dim_type.set, first, depth - first).coalesce()
    return domain.subtract(reaching).coalesce()


def _widest_piece(access: MemoryAccess, domain: isl.Set, windows: bool) -> isl.Set:
    """Where no counter or subscript is pinned to a border. For `windows`, also where most loops move."""

    def freedom(piece: isl.BasicMap) -> tuple[int, ...]:
        within = isl.Map.from_basic_map(piece).intersect_domain(domain)
        if within.is_empty():
            return (-1 << 30,)
        pinned = sum(len(end.affine_hull().get_constraints()) for end in (within.domain(), within.range()))
        subscripts, depths = piece.affine_hull(), range(piece.dim(isl.dim_type.in_))
        moving = sum(subscripts.involves_dims(isl.dim_type.in_, d, 1) for d in depths) if windows else 0
        return -pinned, moving, -len(piece.get_constraints())

    return isl.Set.from_basic_set(max(access.relation.get_basic_maps(), key=freedom).domain())


def _part(statement: Statement, suffix: str, domain: isl.Set, context: isl.Set) -> Statement:
    name, known = statement.name + suffix, domain.intersect_params(context)

    def restricted(access: MemoryAccess) -> MemoryAccess:
        pieces = [m for m in access.relation.get_basic_maps() if not known.is_disjoint(m.domain())]
        relation = reduce(isl.Map.union, map(isl.Map.from_basic_map, pieces)) if pieces else access.relation
        relation = (
            relation.gist_domain(known) if len(pieces) == 1 < access.relation.n_basic_map() else relation
        )
        return replace(access, relation=relation.set_tuple_name(isl.dim_type.in_, name))

    accesses = tuple(map(restricted, statement.accesses))
    return replace(statement, name=name, domain=domain.set_tuple_name(name), accesses=accesses)

"""Make the origins of tiles whose size is a parameter a dimension of the schedule, so that isl can scan them.

    band i, mark "tiles T 1"            band o
      band i                    =>        band i
        S[i]                                S[i, o] : o <= i < o + T

`floor(i / T)` is not affine, but "i is in the tile that starts at o" is. isl's loop over `o` visits a tile at
every origin, so each instance T times. Code then takes only every T-th of those origins.
"""

from collections.abc import Callable, Iterable
from functools import reduce

import islpy as isl

from polyscop.polyhedra.helpers import maps_in, sets_in, union
from polyscop.schedule.marks import Tiles

_Kind = isl.schedule_node_type
TilesAt = Callable[[isl.ScheduleNode], Tiles | None]  # For a mark: the directive of the band below it.


def with_tile_origins(tree: isl.Schedule, tiles_at: TilesAt) -> isl.Schedule:
    """`tree`, in which a statement has one more dimension for each loop over such tiles around it."""
    for path in _paths(tree.get_root(), tiles_at):
        mark = _follow(tree, path)
        tiles = tiles_at(mark)
        assert tiles is not None
        if not mark.get_domain().is_empty():
            tree = _with_origin(tree, path, tiles)
    return tree


def positive_sizes(tiles: Iterable[Tiles]) -> isl.Set:
    sizes = (isl.Set(f"[{each.parameter}] -> {{ : {each.parameter} > 0 }}") for each in tiles)
    return reduce(isl.Set.intersect, sizes, isl.Set("{ : }"))


def _paths(node: isl.ScheduleNode, tiles_at: TilesAt) -> list[list[int]]:
    """The way from `node` down to each mark for tiles, as the positions of children."""
    own: list[list[int]] = [[]] if node.get_type() == _Kind.mark and tiles_at(node) else []
    return own + [[k, *rest] for k in range(node.n_children()) for rest in _paths(node.child(k), tiles_at)]


def _follow(tree: isl.Schedule, path: list[int], to_band: bool = False) -> isl.ScheduleNode:
    node = tree.get_root()
    for position in path:
        node = node.child(position)
    while to_band and node.get_type() != _Kind.band:
        node = node.child(0)
    return node


def _with_origin(tree: isl.Schedule, path: list[int], tiles: Tiles) -> isl.Schedule:
    band, size = _follow(tree, path, to_band=True), tiles.parameter
    time = isl.UnionMap.from_union_pw_aff(band.band_get_partial_schedule().get_union_pw_aff(0))
    window = isl.UnionMap(f"[{size}] -> {{ [t] -> [o] : o <= t < o + {tiles.scale} * {size} }}")
    origins = {
        m.get_tuple_name(isl.dim_type.in_): m
        for m in maps_in(time.intersect_domain(band.get_domain()).apply_range(window))
    }
    instances, projections, times = [], [], []
    for whole in sets_in(tree.get_domain()):
        name, depth = whole.get_tuple_name(), whole.dim(isl.dim_type.set)
        if name in origins:  # Its instances under other loops get any one origin.
            elsewhere = isl.Map.from_domain_and_range(
                whole.subtract(origins[name].domain()), isl.Set("{ [0] }")
            )
            whole = origins[name].union(elsewhere).wrap().flatten().set_tuple_name(name)
        identity = isl.Set.universe(whole.get_space()).identity()
        added = whole.dim(isl.dim_type.set) - depth
        instances.append(isl.UnionSet.from_set(whole))
        projections.append(
            identity.project_out(isl.dim_type.out, depth, added).set_tuple_name(isl.dim_type.out, name)
        )
        times += [identity.project_out(isl.dim_type.out, 0, depth).reset_tuple_id(isl.dim_type.out)] * added
    tree = tree.pullback_union_pw_multi_aff(union(projections).as_union_pw_multi_aff())
    tree = tree.intersect_domain(reduce(isl.UnionSet.union, instances))
    band = _follow(tree, path, to_band=True).delete()
    band = band.insert_partial_schedule(isl.MultiUnionPwAff.from_union_map(union(times)))
    return band.band_member_set_ast_loop_type(0, isl.ast_loop_type.atomic).get_schedule()

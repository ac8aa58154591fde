"""See through loops that were tiled by hand.

    for ii in 0, 32, ...:
        for i in ii .. min(ii + 32, n): a[i]        is planned as        for i in 0 .. n: a[i]

The axis of the inner loop is `i` itself. It decides `ii`, so the outer loop needs no loop of its own. That
works only if no statement in the outer loop tells the tiles apart in any other way.
"""

from dataclasses import dataclass

import islpy as isl

from polyscop.autoschedule.linear import LinearForm
from polyscop.autoschedule.trips import stated_trips
from polyscop.scop.model import MemoryAccess, Statement

Nests = dict[Statement, tuple[int, ...]]
_LEAST_TILE = 8  # A smaller factor of an outer counter may be a stride or a skew.


@dataclass(frozen=True, slots=True)
class HandTile:
    """Two of a statement's loops, by depth: one over tiles of `size`, and one within a tile."""

    outer: int
    inner: int
    size: int


def hand_tiles(
    nests: Nests, domains: dict[Statement, isl.Set], subscripts: dict[MemoryAccess, list[LinearForm]]
) -> dict[Statement, list[HandTile]]:
    """The pairs of loops that can be planned as one."""
    by_loop: dict[int, dict[Statement, HandTile | None]] = {}
    for statement, nest in nests.items():
        forms = [form for access in statement.accesses for form in subscripts[access]]
        for depth, loop in enumerate(nest):
            by_loop.setdefault(loop, {})[statement] = _tile_at(depth, domains[statement], forms)
    whole = [tiles for tiles in by_loop.values() if all(tiles.values())]
    return {s: [tile for tiles in whole if (tile := tiles.get(s))] for s in nests}


def _tile_at(depth: int, domain: isl.Set, subscripts: list[LinearForm]) -> HandTile | None:
    size = max((abs(form.terms[depth]) for form in subscripts), default=0)
    for inner in range(depth + 1, domain.dim(isl.dim_type.set)) if size > 1 else ():
        is_joint = all(form.terms[depth] == size * form.terms[inner] for form in subscripts)
        if is_joint and stated_trips(domain, inner) == size:
            return HandTile(depth, inner, size)
    return None


def joined_axes(
    axes: dict[int, LinearForm], nests: Nests, tiles: dict[Statement, list[HandTile]]
) -> dict[int, LinearForm]:
    """`axes`, with each inner loop of `tiles` across all tiles. Any other one stays within its tile."""
    joined = {}
    for statement, nest in nests.items():
        for depth, loop in enumerate(nest):
            factors = {tile.outer: tile.size for tile in tiles[statement] if tile.inner == depth}
            joined[loop] = axes[loop]
            if factors or max(map(abs, axes[loop].terms)) >= _LEAST_TILE:
                terms = tuple(factors.get(k, int(k == depth)) for k in range(len(nest)))
                joined[loop] = LinearForm(terms, (0,) * len(axes[loop].parameters))
    return joined


def untiled(domain: isl.Set, tiles: list[HandTile]) -> isl.Set:
    """`domain` as if each pair were one loop, with the outer counter 0."""
    for tile in tiles:
        counters = isl.MultiAff.identity(domain.get_space().map_from_set())
        outer, inner = counters.get_at(tile.outer), counters.get_at(tile.inner)
        counters = counters.set_at(tile.inner, inner.add(outer.scale_val(tile.size)))
        domain = domain.apply(isl.Map.from_multi_aff(counters.set_at(tile.outer, outer.scale_val(0))))
    return domain.remove_divs().coalesce() if tiles else domain

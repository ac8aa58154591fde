"""Orders between the source level's coordinates and those of its executable model.

A `Schedule` of the source level takes its steps on the executable model, which has the same statements and
loops. Only what it is given and what it shows are converted: orders, trees and witnesses.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce

import islpy as isl

from polyscop.ir import Undef
from polyscop.polyhedra.helpers import integer
from polyscop.schedule.nest import For, Leaf, Nest, instances_in, map_leaves, map_loops, to_tree
from polyscop.schedule.placement import Placement, placement_text, read_placement
from polyscop.schedule.witness import IllegalSchedule, Instance, find_witness
from polyscop.scop import Scop
from polyscop.scop.facade import source_view
from polyscop.scop.kinds import Origin
from polyscop.scop.model import Array, MemoryAccess, Statement
from polyscop.scop.source.view import View


def view_for(model: Scop, text: str = "") -> View[Scop]:
    """The source level of `model`, in which the helpers that `text` names are statements of their own."""
    words = set(re.findall(r"\w+", text))
    return source_view(model, [s.name for s in model.statements if s.part_of is not None and s.name in words])


def lifted(view: View[Scop], nest: Nest) -> Nest:
    """A nest of the executable model as one of the source level."""
    statements = {statement.name: statement for statement in view.scop.statements}
    counters = {name: view.counters(statement, name) for name, statement in statements.items()}

    def leaves(leaf: Leaf) -> Iterator[Leaf]:
        if leaf.name in statements:
            where = None if leaf.where is None else leaf.where.preimage_pw_multi_aff(counters[leaf.name])
            yield Leaf(statements[leaf.name].domain, where)

    return _substituted(nest, leaves, counters.values(), simplify=True)


def lowered(view: View[Scop], nest: Nest) -> Nest:
    """A nest of the source level as one of the executable model. Helpers go where their statements do."""
    variables = {part: view.variables(part, name) for name, parts in view.parts.items() for part in parts}

    def leaves(leaf: Leaf) -> Iterator[Leaf]:
        for part in view.parts[leaf.name]:
            given = leaf.domain.preimage_pw_multi_aff(variables[part])
            where = None if leaf.where is None else leaf.where.preimage_pw_multi_aff(variables[part])
            yield Leaf(part.domain if part.domain.is_subset(given) else part.domain.intersect(given), where)

    borders = [statement for statement in view.model.statements if statement not in variables]
    first = (Leaf(statement.domain) for statement in borders if statement.blocks[0] is not view.model.exit)
    last = (Leaf(statement.domain) for statement in borders if statement.blocks[0] is view.model.exit)
    return (*first, *_substituted(nest, leaves, variables.values(), simplify=False), *last)


def _substituted(
    nest: Nest, leaves: Callable[[Leaf], Iterable[Leaf]], old: Iterable[isl.PwMultiAff], simplify: bool
) -> Nest:
    """`nest` with other leaves. `old` leads from their instances to those that it has."""
    functions = map(isl.UnionPwMultiAff.from_pw_multi_aff, old)
    back = reduce(isl.UnionPwMultiAff.union_add, functions, isl.UnionPwMultiAff("{ }"))

    def converted(loop: For) -> For:
        time = loop.time.pullback_union_pw_multi_aff(back)
        band = None if loop.band is None else loop.band.pullback_union_pw_multi_aff(back)
        has_floors = simplify and "floor" in str(time) and abs(loop.step) > 1
        return replace(loop, time=time.gist(instances_in(loop)) if has_floors else time, band=band)

    return map_loops(map_leaves(nest, leaves), converted)


def lifted_placements(model: Scop, texts: Sequence[str], with_helpers: bool) -> tuple[str, ...]:
    """Placements of the executable `model` in the source's variables."""
    view, found = view_for(model, " ".join(texts) if with_helpers else ""), []
    statements = {statement.name: statement for statement in view.scop.statements}
    for placement in (read_placement(model, text) for text in texts):
        if statement := statements.get(placement.statement.name):
            pieces: list[tuple[isl.Set, isl.MultiAff]] = []
            view.counters(statement, statement.name).foreach_piece(
                lambda *piece, found=pieces: found.append(piece)
            )
            for region, counters in pieces:
                times = tuple(time.pullback_multi_aff(counters) for time in placement.times)
                where = (
                    region
                    if placement.where is None
                    else region & placement.where.preimage_multi_aff(counters)
                )
                is_whole = placement.where is None and len(pieces) == 1
                found.append(
                    placement_text(view.scop, Placement(statement, times, None if is_whole else where))
                )
    return tuple(found)


def lifted_refusal(view: View[Scop], nest: Nest, refusal: IllegalSchedule) -> IllegalSchedule:
    """The refusal of the executable model's `nest`, with the same pair of instances at the source level."""
    if (old := refusal.witness) is None:
        return refusal
    tree, ends = to_tree(lifted(view, nest)), [_point(view, each) for each in (old.source, old.sink)]
    if ends[0] is not None and ends[1] is not None:
        pair = isl.Map.from_domain_and_range(*ends)
        for position, name in enumerate(pair.get_var_names(isl.dim_type.param)):
            pair = pair.fix_val(isl.dim_type.param, position, integer(old.parameters.get(name, 0)))
        for memory_based in (False, True):
            dependences = view.scop.dependences(memory_based=memory_based)
            if not dependences.all.intersect(pair).is_empty():
                new = find_witness(view.scop, dependences.flows, isl.UnionMap.from_map(pair))
                return IllegalSchedule(str(refusal).replace(str(old), str(new)), new, tree)
    return IllegalSchedule(str(refusal), old, tree)


def _point(view: View[Scop], instance: Instance) -> isl.Set | None:
    owners = (
        name for name, parts in view.parts.items() if any(p.name == instance.statement.name for p in parts)
    )
    if (name := next(owners, None)) is None:
        return None
    point = view.scop.select([name])[0].domain.align_params(view.scop.context.get_space())
    for depth, (_, value) in enumerate(instance.variables):
        point = point.fix_val(isl.dim_type.set, depth, integer(value))
    return point


def _with_own_subscripts(model: Scop, array: Array) -> list[tuple[MemoryAccess, MemoryAccess]]:
    """Each access to `array` with its like at the source level; none unless all have one."""
    uses = [(s.domain, access) for s in model.statements for access in s.accesses if access.array is array]
    views = source_view(model.source).arrays.views(array) if array.origin is Origin.EXPLICIT and uses else []
    if len(views) != 1 or views[0][0].element_type != array.element_type:
        return []
    [(own, elements)] = views
    if not all(
        access.exact and domain.apply(access.relation) <= elements.domain() for domain, access in uses
    ):
        return []
    return [(a, replace(a, array=own, relation=a.relation.apply_range(elements))) for _, a in uses]


def for_listing(model: Scop) -> Scop:
    """An executable model without the accesses that move nothing, and the helpers that hand values on.

    Its arrays have the source's subscripts, where those name the same elements one to one.
    """
    renamed = dict(pair for array in model.source.arrays for pair in _with_own_subscripts(model, array))

    def stripped(statement: Statement) -> Statement:
        moving = (renamed.get(a, a) for a in statement.accesses if not isinstance(a.value, Undef))
        return replace(statement, accesses=tuple(moving))

    kept = (
        statement for statement in model.statements if statement.blocks[0] is not model.exit or statement.text
    )
    return replace(model, statements=tuple(map(stripped, kept)))

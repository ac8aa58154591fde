"""Group the arrays that might overlap while one of them is written."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import combinations

from polyscop.analysis.alias import Alias, MemoryLocation, alias_analysis
from polyscop.diagnostics import Location
from polyscop.ir import Function
from polyscop.scop.detect.references import Reference
from polyscop.scop.model import AliasGroup, Array, Assumption


def alias_groups(function: Function, accessed: Iterable[tuple[Array, Reference]]) -> list[AliasGroup]:
    analysis = alias_analysis(function)
    ways: dict[Array, dict[tuple[MemoryLocation, bool], None]] = {}
    for array, reference in accessed:
        place = MemoryLocation.through(reference.base, None, reference.instruction)
        ways.setdefault(array, {})[place, reference.is_write] = None

    def may_conflict(one: Array, other: Array) -> bool:
        return any(
            (writes or other_writes)
            and analysis.alias(place, other_place) is not Alias.NO
            and not any(analysis.is_constant_memory(found.pointer) for found in (place, other_place))
            for place, writes in ways[one]
            for other_place, other_writes in ways[other]
        )

    group_of = {array: {array} for array in ways}
    for one, other in combinations(ways, 2):
        if group_of[one] is not group_of[other] and may_conflict(one, other):
            joined = group_of[one] | group_of[other]
            group_of |= dict.fromkeys(joined, joined)
    groups = dict.fromkeys(tuple(a for a in ways if a in group_of[array]) for array in ways)
    written = {array for array, found in ways.items() if any(writes for _, writes in found)}
    return [
        AliasGroup(tuple(a for a in group if a in written), tuple(a for a in group if a not in written))
        for group in groups
        if len(group) > 1
    ]


def no_overlap(group: AliasGroup, place: Location) -> Assumption:
    written, read = (", ".join(a.source_name for a in arrays) for arrays in (group.written, group.read_only))
    if len(group.written) == 1:
        return Assumption("no-overlap", f"{written} does not overlap {read}", place, None)
    return Assumption(
        "no-overlap", f"{written} do not overlap each other{read and ' or '}{read}", place, None
    )

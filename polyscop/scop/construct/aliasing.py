"""Group the arrays that might overlap while one of them is written."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from polyscop.analysis.alias import Alias, MemoryLocation, alias_analysis
from polyscop.analysis.scev import pointer_base
from polyscop.ir import Function
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.model import AliasGroup, Array, Assumption
from polyscop.scop.source_names import value_name
from polyscop.support.diagnostics import Location

Accessed = Sequence[tuple[Array, MemoryReference]]


def alias_groups(function: Function, accessed: Accessed) -> list[AliasGroup]:
    group_of = {array: {array} for array, _ in accessed}
    for one, other in _conflicts(function, accessed, trusts_types=True):
        joined = group_of[one] | group_of[other]
        group_of |= dict.fromkeys(joined, joined)
    groups = dict.fromkeys(tuple(a for a in group_of if a in group) for group in group_of.values())
    written = {array for array, reference in accessed if reference.is_write}
    return [
        AliasGroup(tuple(a for a in group if a in written), tuple(a for a in group if a not in written))
        for group in groups
        if len(group) > 1
    ]


def apart_by_type(
    function: Function, accessed: Accessed, groups: list[AliasGroup]
) -> list[tuple[Array, Array]]:
    """The pairs of arrays that only their types keep out of one alias group.

    LLVM takes them to be disjoint, but C lets a store give allocated memory another type.
    """
    group_of = {array: group for group in groups for array in group.written + group.read_only}
    pairs = _conflicts(function, accessed, trusts_types=False)
    return [(one, other) for one, other in pairs if group_of.get(one, one) is not group_of.get(other, other)]


def _conflicts(function: Function, accessed: Accessed, trusts_types: bool) -> list[tuple[Array, Array]]:
    analysis = alias_analysis(function)
    ways: dict[Array, dict[tuple[MemoryLocation, bool], None]] = {}
    for array, reference in accessed:
        place = MemoryLocation.through(reference.base, None, reference.instruction)
        ways.setdefault(array, {})[
            place if trusts_types else replace(place, tbaa=None), reference.is_write
        ] = None

    def may_conflict(one: Array, other: Array) -> bool:
        return any(
            (writes or other_writes)
            and analysis.alias(place, other_place) is not Alias.NO
            and not any(analysis.is_constant_memory(found.pointer) for found in (place, other_place))
            for place, writes in ways[one]
            for other_place, other_writes in ways[other]
        )

    return [pair for pair in combinations(ways, 2) if may_conflict(*pair)]


def no_overlap(group: AliasGroup, place: Location) -> Assumption:
    written, read = (", ".join(a.source_name for a in arrays) for arrays in (group.written, group.read_only))
    if len(group.written) == 1:
        return Assumption("no-overlap", f"{written} does not overlap {read}", place, None)
    return Assumption(
        "no-overlap", f"{written} do not overlap each other{read and ' or '}{read}", place, None
    )


def rows_apart(function: Function, accessed: Accessed, place: Location) -> list[Assumption]:
    """What the model assumes of each array whose rows may start anywhere."""
    written = {array for array, reference in accessed if reference.is_write}
    claims = []
    for array in dict.fromkeys(array for array, _ in accessed if array.starts):
        if array in written:
            claims.append(f"the rows of {array.source_name} do not overlap each other")
        if written and array.starts and array.starts.entries:
            tables = filter(None, (pointer_base(entry.address) for entry in array.starts.entries))
            names = " and ".join(dict.fromkeys(value_name(function, table.value) for table in tables))
            claims.append(f"the indices in {names} that pick the rows of {array.source_name} do not change")
        if written and array.starts and array.starts.pointer_steps:
            claims.append(f"the pointers to the rows of {array.source_name} do not change")
    return [Assumption("no-overlap", claim, place, None) for claim in dict.fromkeys(claims)]

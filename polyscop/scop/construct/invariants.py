"""Loads that are done once before the SCoP: when they may be, and what must not overwrite them."""

from __future__ import annotations

import re
from itertools import product, takewhile

import islpy as isl

from polyscop.analysis.alias import MemoryLocation, alias_analysis
from polyscop.analysis.scev import Polynomial, pointer_base
from polyscop.ir import Alloca, Argument, GlobalVariable, Load, Value, is_sized
from polyscop.ir.debuginfo import location
from polyscop.scop.construct import sets
from polyscop.scop.construct.affine import Obligation
from polyscop.scop.construct.assumptions import Assumptions
from polyscop.scop.construct.domains import Domains
from polyscop.scop.construct.layouts import Footprint
from polyscop.scop.detect import rejections
from polyscop.scop.detect.outline import Outline
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.detect.rejections import Rejected
from polyscop.scop.source_names import value_name

_DEREFERENCEABLE = re.compile(r"dereferenceable\((\d+)\)")


def hoisted_references(outline: Outline) -> dict[Value, list[MemoryReference]]:
    """For each hoisted load, all that read its address. A load comes after those that it needs."""
    found: dict[Value, list[MemoryReference]] = {}
    for reference in outline.references:
        if isinstance(reference.instruction, Load) and (
            load := outline.values.hoisted_as(reference.instruction)
        ):
            found.setdefault(load, []).append(reference)
    return found


def assume_unchanged(
    domains: Domains, read: MemoryReference, footprints: dict[MemoryReference, Footprint]
) -> None:
    """Add the obligation that no write through the same base pointer hits the hoisted `read`.

    Alias groups cover the writes through other pointers.
    """
    load, nest = read.instruction, domains.outline.loops_around(read.block)[:1]
    cell, text = footprints[read].relation.range(), f"{value_name(load.function, load)} does not change"
    for write, footprint in footprints.items():
        if write.is_write:
            hits = footprint.relation.intersect_range(cell).domain()
            obligation = Obligation("invariant", text, write.instruction, hits)
            is_shared = any(write.block in loop for loop in nest)
            if not is_shared and not domains.violations(obligation).is_empty():  # Two SCoPs need no luck.
                raise Rejected(rejections.impossible_assumption(location(write.instruction), text))
            domains.affine.obligations.append(obligation)


def hoisting_conditions(
    assumptions: Assumptions, hoisted: dict[Value, list[MemoryReference]]
) -> dict[Value, isl.Set]:
    """For each hoisted load, parameter values for which it is safe, in terms of the loads before it.

    That the SCoP needs the load for no others is assumed.
    """
    domains, outline = assumptions.domains, assumptions.domains.outline
    conditions, unknown = {}, set(hoisted)
    for load, reads in hoisted.items():
        parameters = domains.affine.parameters.by_value.values()
        later = [p.name for p in parameters if unknown.intersection(outline.values.loads_in(p.value))]
        unknown.remove(load)
        if _is_dereferenceable(outline, outline.values.addresses[load], reads[0].length):
            conditions[load] = sets.universe(0).params()
            continue
        certain = [
            read for read in _before_further_checks(outline, reads) if not outline.is_conditional(read.block)
        ]
        skipped = assumptions.valid.subtract(_runs(domains, certain))
        safe = sets.eliminated(assumptions.valid, later).subtract(sets.eliminated(skipped, later))
        conditions[load] = safe.gist(sets.eliminated(assumptions.context, later)).coalesce()
        needed, place = _runs(domains, reads), location(reads[0].instruction)
        text = f"{value_name(outline.function, load)} can be read before the loops"
        if not assumptions.assume("invariant", text, place, needed.subtract(conditions[load]), needed):
            raise Rejected(rejections.conditional_load(reads[0].instruction))
        _check_freshness(domains, hoisted, load, conditions[load])
    return conditions


def _check_freshness(
    domains: Domains, hoisted: dict[Value, list[MemoryReference]], load: Value, when: isl.Set
) -> None:
    """Raise `Rejected` if a write may change a load that gives the address or the guard of `load`.

    Overlap is tested only after all hoisted loads, which would be too late.

    A guard does not matter for a further field of an object that has been read already.
    """
    values, reads = domains.outline.values, hoisted[load]
    needs = [(needed, reads) for needed in values.loads_in(values.addresses[load])]
    if all(
        hoisted[other][0].base is not reads[0].base for other in takewhile(lambda x: x is not load, hoisted)
    ):
        names = sets.parameters_in(when)
        guards = (p.value for p in domains.affine.parameters.by_value.values() if p.name in names)
        needs += [(needed, hoisted[needed]) for guard in guards for needed in values.loads_in(guard)]
    analysis = alias_analysis(domains.outline.function)
    for (needed, uses), write in product(needs, (r for r in domains.outline.references if r.is_write)):
        assert isinstance(needed, Load)
        if _may_precede(domains, write, uses) and analysis.may_modify(
            write.instruction, MemoryLocation.of(needed)
        ):
            raise Rejected(rejections.stale_load(reads[0].instruction, needed, write.instruction))


def _may_precede(domains: Domains, write: MemoryReference, reads: list[MemoryReference]) -> bool:
    """Whether `write` may run before the first of the reads."""
    outline, first, tree = domains.outline, reads[0], domains.outline.regions.dominators
    if any(tree.is_available(read.instruction, write.instruction) for read in reads):
        return False
    if tree.index[write.block] <= tree.index[first.block] or outline.is_conditional(first.block):
        return True
    at_once = domains[first.block]
    for position, loop in enumerate(outline.loops_around(first.block)):
        at_once = at_once.fix_val(sets.SET, position, 0) if write.block in loop else at_once
    return not _runs(domains, reads).is_subset(at_once.params())


def _runs(domains: Domains, reads: list[MemoryReference]) -> isl.Set:
    return sets.union((isl.Set.from_params(domains[read.block].params()) for read in reads), 0).params()


def _before_further_checks(outline: Outline, reads: list[MemoryReference]) -> list[MemoryReference]:
    """The `reads` that come no later than the first error check after the first of them.

    A later check may depend on loads that are hoisted later.
    """
    index = outline.regions.dominators.index
    checks = (index[edge.source] for edge in outline.error_edges)
    limit = min((check for check in checks if check >= index[reads[0].block]), default=len(index))
    return [read for read in reads if index[read.block] <= limit]


def _is_dereferenceable(outline: Outline, address: Polynomial, length: Polynomial) -> bool:
    base = pointer_base(address)
    assert base is not None
    pointer, layout, size = base.value, outline.function.module.layout, 0
    if isinstance(pointer, Argument):
        size = max(map(int, _DEREFERENCEABLE.findall(" ".join(pointer.attributes))), default=0)
    elif isinstance(pointer, Alloca) and not pointer.operands and is_sized(pointer.allocated_type):
        size = layout.size(pointer.allocated_type)
    elif isinstance(pointer, GlobalVariable) and is_sized(pointer.value_type):
        size = 0 if "extern_weak" in pointer.keywords else layout.size(pointer.value_type)
    offset = address - base
    return offset.interval[0] >= 0 and (offset + length).interval[1] <= size

"""Whether a window of iterations may do all of its loads first, and then its stores stream by stream.

That reorders a store with the loads that follow it within the window, and with other stores. MemorySSA
clears the loads that no store of the loop can reach, and alias analysis clears pairs. For a pair that is
left, the distance between the two addresses is linear in the iteration, and must stay outside an
interval. If it is constant that is decided here; otherwise it becomes a bound, tested at run time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from polyscop.analysis.alias import Alias, MemoryLocation, alias_analysis
from polyscop.analysis.memory_ssa import memory_ssa
from polyscop.analysis.scev import modular, wrap
from polyscop.analysis.scev.atoms import as_integer
from polyscop.ir import Load, MemoryInstruction
from polyscop.ir.debuginfo import location
from polyscop.ir.effects import is_square_root
from polyscop.passes.exits.body import Body, Stream
from polyscop.passes.exits.recurrences import ADDRESS_BITS, LinearValue
from polyscop.passes.exits.shape import Unsuitable


def overlap_bounds(body: Body, reads: Sequence[Stream], window: int) -> list[LinearValue]:
    """The bounds within which up to `window` iterations may do all their loads before their stores."""
    fixed = list(_fixed_reads(body))
    bounds: list[LinearValue] = []
    for number, write in enumerate(body.writes):
        for other in body.writes[:number]:
            bounds += _keep_apart(write, other, other.stores, range(1 - window, window))
        for read in [*reads, *fixed]:
            loads = [a for a in read.accesses if isinstance(a, Load) and _may_be_clobbered(body, a)]
            first_store = body.instructions.index(write.stores[0])
            is_read_first = all(body.instructions.index(load) < first_store for load in loads)
            nearest = int(read not in fixed and (is_read_first or read.lags or read is write))
            bounds += _keep_apart(write, read, loads, range(nearest, window))
    return bounds


def _may_be_clobbered(body: Body, load: Load) -> bool:
    memory = memory_ssa(load.function)
    return memory.clobber(MemoryLocation.of(load).unbounded(), memory.before[load]).block in body.loop


def _fixed_reads(body: Body) -> Iterator[Stream]:
    """The loads that are taken to give the same value in every iteration."""
    roots = [instruction for instruction in body.instructions if is_square_root(instruction)]
    for load in body.recurrences.invariants:
        if not isinstance(load, Load) or not _may_be_clobbered(body, load):
            continue
        place, found = MemoryLocation.of(load), body.recurrences.address(load.pointer)
        reads_errno = any(alias_analysis(load.function).may_modify(root, place) for root in roots)
        if found is None or place.size is None or reads_errno:
            raise Unsuitable.at(load, "may read what the loop writes")
        yield Stream(found[0], place.size, load, [load])


def _keep_apart(
    write: Stream, other: Stream, accesses: Sequence[MemoryInstruction], distances: range
) -> list[LinearValue]:
    """Bounds within which `write` does not overlap `other` any of `distances` iterations later."""
    if not any(_may_overlap(store, access) for store in write.stores for access in accesses):
        return []
    gap = modular(as_integer(other.address.start) - as_integer(write.address.start), ADDRESS_BITS)
    drift = other.address.step - write.address.step
    travels = [distance * other.address.step for distance in distances]
    if gap.constant is not None and not drift:
        if any(-other.size < gap.constant + travel < write.size for travel in travels):
            raise Unsuitable.at(
                accesses[0], f"depends on the store at {location(write.stores[0])} of a nearby iteration"
            )
        return []
    low, high = 1 - other.size - max(travels), write.size - 1 - min(travels)
    bounds = [LinearValue(wrap(gap - low, ADDRESS_BITS, signed=False) - (high - low + 1), 0)]
    if drift:
        room = -gap + (low - 1) if drift > 0 else gap - (high + 1)
        bounds.append(LinearValue(wrap(room, ADDRESS_BITS, signed=False), -abs(drift)))
    return bounds


def _may_overlap(first: MemoryInstruction, second: MemoryInstruction) -> bool:
    """Whether two accesses may touch the same object.

    Their types are ignored, since a store may give allocated memory another type.
    """
    locations = (replace(MemoryLocation.of(access), size=None, tbaa=None) for access in (first, second))
    return alias_analysis(first.function).alias(*locations) is not Alias.NO

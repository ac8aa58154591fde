"""The arrays that die with a SCoP: they lie in a buffer of the function's own that is not read again.

New code need not leave anything in such an array. Nor need it read the array: what the SCoP does not write
itself is known to be zero, or else is never read.
"""

from collections.abc import Callable
from dataclasses import dataclass

import islpy as isl

from polyscop.analysis.buffers import Buffer, allocation_of, buffer_of
from polyscop.analysis.pointers import underlying_objects
from polyscop.analysis.scev import Address, Atom, Iteration, Unknown
from polyscop.ir import Instruction
from polyscop.scop.dependences.flow import accessed
from polyscop.scop.facade import Scop
from polyscop.scop.model import AccessKind, Array, MemoryAccess, Origin


@dataclass(frozen=True, slots=True)
class Death:
    """What is known of an array that dies with its SCoP."""

    buffer: Buffer
    starts_as_zeros: bool  # An element that was never set counts as zero, since it may hold anything.
    runs_again: bool  # Whether the SCoP may run more than once on the same memory.


def death_of(scop: Scop, array: Array) -> Death | None:
    """None if the contents of `array`, one of the source's, may be needed after `scop`."""
    source, key = scop.source, (Death, array)
    if key not in source.cache:
        source.cache[key] = _find_death(source, array)
    death: Death | None = source.cache[key]
    return death


def _find_death(scop: Scop, array: Array) -> Death | None:
    if not (buffer := _buffer_of_only(scop, array)):
        return None
    inside, later = set(scop.blocks), buffer.reached_from(scop.exit)
    if any(read in later and read.block not in inside for read in buffer.reads):
        return None
    runs_again = scop.entry.first in later
    if runs_again and (_varies(scop, array, later) or _reads_its_last_run(scop, array)):
        return None
    others = (write for write in buffer.writes if write.block not in inside)
    return Death(buffer, all(map(buffer.keeps_zeros, others)), runs_again)


def _buffer_of_only(scop: Scop, array: Array) -> Buffer | None:
    """The buffer behind `array`, if the statements' accesses to `array` are the SCoP's only way to it."""
    if array.origin is not Origin.EXPLICIT or array.value is None or array.starts:
        return None
    if (allocation := allocation_of(array.value)) is None:
        return None
    others = [other for other in scop.arrays if other.origin is Origin.EXPLICIT and other is not array]
    others += [load.access.array for load in scop.invariant_loads]
    bases = (other.starts.origin if other.starts else other.value for other in others)
    is_shared = any(base and allocation in underlying_objects(base) for base in bases)
    return None if is_shared else buffer_of(allocation)


def _varies(scop: Scop, array: Array, between: set[Instruction]) -> bool:
    """Whether two runs of the SCoP, with these instructions between them, may touch different elements."""

    def changes(leaf: Atom) -> bool:
        if isinstance(leaf, Iteration):
            return leaf.loop.header.first in between
        return not isinstance(leaf, Unknown | Address) or leaf.value in between

    leaves = (leaf for parameter in scop.parameters for leaf in parameter.value.leaves)
    return array.value in between or any(map(changes, leaves))


def _reads_its_last_run(scop: Scop, array: Array) -> bool:
    """Whether an element that the SCoP writes may be read before that."""

    def elements(wanted: Callable[[MemoryAccess], bool]) -> isl.UnionMap:
        return accessed(scop, lambda access: access.array is array and wanted(access))

    problem = isl.UnionAccessInfo.from_sink(elements(lambda access: not access.is_write))
    problem = problem.set_must_source(elements(lambda access: access.kind is AccessKind.MUST_WRITE))
    unset = problem.set_schedule(scop.schedule).compute_flow().get_may_no_source().range()
    return not unset.intersect(elements(lambda access: access.is_write).range()).is_empty()

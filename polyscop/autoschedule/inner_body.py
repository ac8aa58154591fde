"""The cycles of one innermost loop body, with all data in the nearest cache.

The body is as slow as its busiest resource (arithmetic, loads, stores), or as the chain of operations that
each iteration has to wait for. Strips repeat only what differs between their iterations, which is why a
tile of U x V multiply-adds needs just U + V loads, and they overlap chains that are independent.
"""

from dataclasses import dataclass
from math import prod

from polyscop.autoschedule.group import Row, Strip
from polyscop.autoschedule.operations import CostedOperation
from polyscop.autoschedule.references import AccessPattern, Stride
from polyscop.autoschedule.work import Work
from polyscop.ir import IntType
from polyscop.native import Target

_LOAD = 0.5
_STORE = 1.0
_ISSUE = 0.4  # Of the sum over all resources, as every instruction also has to be decoded and retired.
_EXPOSED = 0.15  # The part of the loads and stores that nothing hides.
_LANE_MOVE = 0.5  # To put one scalar into a vector or take it out.
_SCATTER = 3.0  # For each lane of a result that is fetched or stored across rows.
_CACHE_WAYS = 8  # More rows than this evict each other when their length is a power of two.
_CONFLICT = 1.0
_COLUMN_STEP = 2.0  # Each step is to another page, where no prefetcher has been.
_BRANCH = 0.25
_LOOP_START = 8.0
_VECTOR_LOOP_START = 25.0  # With its scalar remainder.
_OVERLAPPED_ITERATIONS = 2.5  # Of a jammed body, that fit in the out-of-order window.
_SPILL = 0.25  # The slowdown for each value that finds no register.


@dataclass(frozen=True, slots=True)
class InnerBody:
    """The statements of one innermost loop, with the strips around them."""

    works: list[Work]
    row: Row | None  # The innermost loop; None for statements between loops.
    is_parallel: bool
    strips: tuple[Strip, ...]
    packed: frozenset[AccessPattern]
    target: Target

    def cycles(self, iterations: float) -> float:
        lanes = prod(strip.lanes for strip in self.strips)
        if self.row is None:
            return self._body(lanes, 0)
        start = _LOOP_START + sum(
            self._copies(work, reference.axes)
            * (_SCATTER * lanes if self._is_scattered(work, reference) else 1)
            for work, reference in self._references()
            if self._stays(work, reference)
        )
        if (
            self._is_left_to_llvm()
            and (lanes := min(int(iterations), lanes_for(self.works, self.target))) > 1
        ):
            remainder = _VECTOR_LOOP_START * max(self._copies(w, set(range(w.depth))) for w in self.works)
            return start + remainder + iterations / lanes * self._body(lanes, 0)
        chain, lanes = self._chain(), prod(strip.lanes for strip in self.strips)
        return (
            start + self._ramp() * (chain + _LOOP_START) + iterations * (_BRANCH + self._body(lanes, chain))
        )

    def _ramp(self) -> int:
        """The instances at the two ends of a skewed loop, where only some rows of a strip have work."""
        assert self.row is not None
        work = self.works[0]
        return sum(
            abs(self.row.values[work].terms[strip.row.axes[work]]) * strip.width * (strip.width - 1)
            for strip in self.strips
            if work in strip.row.axes and self._is_skewed(work)
        )

    def _body(self, lanes: int, chain: float) -> float:
        arithmetic = sum(
            op.timing.cycles * self._copies(work, work.varying(op)) * (1 if op.has_vector_form else lanes)
            for work in self.works
            for op in work.operations
            if not self._is_hoisted(work, op)
        )
        loads = stores = 0.0
        for work, reference in self._moved():
            moves = self._copies(work, reference.axes)
            if self._is_scattered(work, reference):
                moves *= lanes
                arithmetic += _LANE_MOVE * moves + _CONFLICT * max(0, moves - _CACHE_WAYS)
            else:
                loads += _COLUMN_STEP * self._lines(work, reference) * self._walks_a_column(work, reference)
            if lanes > 1 and self._is_shuffled(work, reference):
                moves *= 2
                arithmetic += _LANE_MOVE * moves
            stores += _STORE * moves * reference.access.is_write
            loads += _LOAD * moves * (not reference.access.is_write)
        spills = _SPILL * max(0, self._registers() - self.target.vector_registers)
        busiest = max(arithmetic, loads, stores, _ISSUE * (arithmetic + loads + stores), chain)
        return (1 + spills) * busiest + _EXPOSED * (loads + stores)

    def _lines(self, work: Work, reference: AccessPattern) -> float:
        """The cache lines that one iteration touches, at the least."""
        elements = prod(strip.width for strip in self.strips if strip.row.axes.get(work) in reference.axes)
        return max(1, elements * reference.element_bytes / self.target.cache_line)

    def _references(self) -> list[tuple[Work, AccessPattern]]:
        """Repeated loads of one element count once."""
        distinct = {(r.element, r.access.is_write): (work, r) for work in self.works for r in work.references}
        return list(distinct.values())

    def _moved(self) -> list[tuple[Work, AccessPattern]]:
        """What each iteration loads and stores. A gathered vector is handed on to the next in a register."""
        moved = []
        gathers: dict[object, list[tuple[Work, AccessPattern]]] = {}
        for work, reference in self._references():
            if self._stays(work, reference):
                continue
            if self.row is None or reference.access.is_write or not self._is_scattered(work, reference):
                moved.append((work, reference))
            else:
                gathers.setdefault(reference.line(self.row.axes[work]), []).append((work, reference))
        return moved + [(w, r) for (w, r), *others in gathers.values() if others or r not in self._carried(w)]

    def _copies(self, work: Work, axes: set[int]) -> int:
        """How many different values a body holds of something that varies along these axes."""
        if self.row is not None and self.row.axes.get(work) in axes and self._is_skewed(work):
            axes = axes.union(self.row.values[work].used)
        return prod(strip.directive.copies for strip in self.strips if strip.row.axes.get(work) in axes)

    def _is_skewed(self, work: Work) -> bool:
        return self.row is not None and self.row.values[work] not in work.counters

    def _stays(self, work: Work, reference: AccessPattern) -> bool:
        """Whether the element stays in a register for the whole loop."""
        return self.row is not None and self.row.axes.get(work) not in reference.axes

    def _is_hoisted(self, work: Work, operation: CostedOperation) -> bool:
        """Whether it is done before the loop, or once for all tiles as a panel is packed."""
        varying = work.varying(operation)
        if self.packed and any(strip.row.axes.get(work) not in varying for strip in self.strips):
            return True
        updates = any(write.access.array is read.array for write in work.writes for read in operation.delays)
        return self.row is not None and self.row.axes.get(work) not in varying and not updates

    def _lane_strides(self, work: Work, reference: AccessPattern) -> list[Stride]:
        axes = (strip.row.axes[work] for strip in self.strips if strip.lanes > 1 and work in strip.row.axes)
        strides = [] if reference in self.packed else list(map(reference.stride, axes))
        # Each lane computes its own address for an inexact access, even where they are adjacent.
        return (
            strides if reference.access.exact else [s if s is Stride.ZERO else Stride.WIDE for s in strides]
        )

    def _is_scattered(self, work: Work, reference: AccessPattern) -> bool:
        return Stride.WIDE in self._lane_strides(work, reference)

    def _is_shuffled(self, work: Work, reference: AccessPattern) -> bool:
        if self.row is not None and all(strip.lanes == 1 for strip in self.strips):
            return reference.stride(self.row.axes[work]) is Stride.SHORT
        return Stride.SHORT in self._lane_strides(work, reference)

    def _walks_a_column(self, work: Work, reference: AccessPattern) -> bool:
        is_wide = self.row is not None and reference.stride(self.row.axes[work]) is Stride.WIDE
        return is_wide and reference not in self.packed

    def _is_left_to_llvm(self) -> bool:
        """Whether LLVM will vectorize the innermost loop with profit."""
        assert self.row is not None
        if any(strip.lanes > 1 for strip in self.strips):
            return False
        if not self.is_parallel and not all(map(self._is_loose_reduction, self.works)):
            return False
        contiguous = all(r.stride(self.row.axes[w]) is not Stride.WIDE for w, r in self._references())
        return contiguous and all(op.has_vector_form for work in self.works for op in work.operations)

    def _is_loose_reduction(self, work: Work) -> bool:
        """Whether LLVM may keep partial results in the lanes of a vector."""
        is_flagged = any("reassoc" in instruction.flags for instruction in work.statement.instructions)
        return all(
            self._stays(work, write) and (is_flagged or isinstance(write.access.array.element_type, IntType))
            for write in work.writes
        )

    def _carried(self, work: Work) -> list[AccessPattern]:
        """The reads of what an earlier iteration of the innermost loop wrote."""
        return [] if self.is_parallel or self.row is None else self._recurring(work, self.row)

    def _recurring(self, work: Work, row: Row) -> list[AccessPattern]:
        if (axis := row.axes.get(work)) is None:
            return []
        return [
            read
            for read in work.references
            if not read.access.is_write
            and any(
                write.access.array is read.access.array and _follows(read, write, axis)
                for other in self.works
                for write in other.writes
            )
        ]

    def _chain(self) -> float:
        """The longest way from a value of the last iteration to a result, through all the statements."""
        ready: dict[object, float] = {}
        for work in self.works:
            starts = {r.access: ready[r.element] for r in work.references if r.element in ready}
            starts |= {read.access: 0.0 for read in self._carried(work) if read.access not in starts}
            ends = [
                op.delays[read] + start
                for op in work.operations
                for read, start in starts.items()
                if read in op.delays
            ]
            if starts:
                ready |= dict.fromkeys(
                    (write.element for write in work.writes), max([*ends, *starts.values()])
                )
        return max(ready.values(), default=0.0) * max(1, self._copies_in_a_chain() / _OVERLAPPED_ITERATIONS)

    def _copies_in_a_chain(self) -> int:
        """Without a skew, each jammed row of a sweep waits for the row before it."""
        return prod(
            strip.width
            for strip in self.strips
            if any(self._waits_for_row_before(work, strip.row) for work in self.works)
        )

    def _waits_for_row_before(self, work: Work, row: Row) -> bool:
        return not self._is_skewed(work) and any(not self._stays(work, r) for r in self._recurring(work, row))

    def _registers(self) -> int:
        """Results that stay, operands that several copies share, and room for intermediate values."""
        results = sum(self._copies(w, r.axes) for w in self.works for r in self._carried(w))
        shared = [
            sum(
                self._copies(work, reference.axes)
                for work, reference in self._references()
                if not self._stays(work, reference) and strip.row.axes.get(work) not in reference.axes
            )
            for strip in self.strips
            if strip.directive.copies > 1
        ]
        scratch = 1 + any(self._has_intermediate_values(work) for work in self.works)
        held = sum(
            copies
            for work, reference in self._references()
            if len(self.strips) > 1 and self._stays(work, reference)
            if reference.element not in {write.element for write in work.writes}
            if (copies := self._copies(work, reference.axes)) > 1
        )
        return results + held + scratch + (min(shared) if len(shared) > 1 else 0)

    def _has_intermediate_values(self, work: Work) -> bool:
        every_copy = self._copies(work, set(range(work.depth)))
        return sum(self._copies(work, work.varying(op)) == every_copy for op in work.operations) > 1


def _follows(read: AccessPattern, write: AccessPattern, axis: int) -> bool:
    """Whether the two walk the same line of elements along `axis`, the read perhaps some steps apart."""
    along = [index for index, subscript in enumerate(read.subscripts) if subscript.terms[axis]]
    apart = [
        index
        for index, (ours, theirs) in enumerate(zip(read.subscripts, write.subscripts, strict=True))
        if (ours.used, ours.constant) != (theirs.used, theirs.constant)
    ]
    if any(read.subscripts[index].used != write.subscripts[index].used for index in apart):
        return False
    return apart == along


def lanes_for(works: list[Work], target: Target) -> int:
    """How many of the widest elements that these statements move fit in a vector."""
    widest = max((reference.element_bytes for work in works for reference in work.references), default=1)
    return 1 << max(0, (target.vector_bits // 8 // max(1, widest)).bit_length() - 1)

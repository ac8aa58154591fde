"""The cycles of one innermost loop body, with all data in the nearest cache.

The body is as slow as its busiest resource (arithmetic, loads, stores), or as the chain of operations that
each iteration has to wait for. Strips repeat only what differs between their iterations, which is why a
tile of U x V multiply-adds needs just U + V loads, and they overlap chains that are independent.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod

from polyscop.autoschedule.group import Row, Strip
from polyscop.autoschedule.operations import CostedOperation
from polyscop.autoschedule.recurrences import recurring_reads, safe_lanes
from polyscop.autoschedule.references import AccessPattern, Stride
from polyscop.autoschedule.work import Work
from polyscop.native import Target
from polyscop.schedule.marks import Vectorize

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
_LOOP_START = 2.0
_LOOP_EXIT = 6.0  # For a wrong prediction, once a loop has `_PREDICTED_TRIPS` iterations.
_PREDICTED_TRIPS = 32
_VECTOR_LOOP_START = 8.0
_WINDOW = 160  # The instructions that a core holds while they wait for their operands.
_FORWARDING = 9.0  # From the store of a vector to its load.
_MASKED = 1.5  # The slowdown of a tile under masks.
_PAIRED = 0.6  # The time of complex arithmetic in vectors of two, against scalar code.
_MASKED_LANE = 3.0  # For a test, a branch and an insertion.
_COLD_INSTANCE = 1.5  # For the loops within a tile that runs as scalar code.
_COLD_LOOP = 3.0
_MASKS_START = 8.0
_INTERLEAVED_SIZE = 10  # In instructions. LLVM runs four vectors at a time through a smaller body.
_RELOADS = 0.3  # The most that spills slow down a loop that LLVM has vectorized.
_OVERLAPPED_ITERATIONS = 2.5  # Of a jammed body, that fit in the out-of-order window.
_SPILL = 0.25  # The slowdown for each value that finds no register.


@dataclass(frozen=True)
class InnerBody:
    """The statements of one innermost loop, with the strips around them."""

    works: tuple[Work, ...]
    row: Row | None  # The innermost loop; None for statements between loops.
    is_parallel: bool
    strips: tuple[Strip, ...]
    packed: frozenset[AccessPattern]
    target: Target
    columns: frozenset[AccessPattern] = frozenset()  # Those that step to another page in each iteration.
    adjacent: frozenset[AccessPattern] = frozenset()  # Those that step through rows of only one element.
    is_alone: bool = True  # Whether no other statements share the loop.

    def cycles(self, iterations: float) -> float:
        if self.row is None:
            return self._busy
        start = self._start + _LOOP_EXIT * min(1, iterations / _PREDICTED_TRIPS)
        if self._llvm_lanes > 1:
            return max(start + self._vectorized(iterations), self._turnaround)
        ramp = self._ramp() * (self._chain + _LOOP_START + _LOOP_EXIT)
        return max(start + ramp + self._plain(iterations), self._turnaround)

    def partial_cycles(self, iterations: float, active: float) -> float:
        """The same for a tile at an edge, where `active` lanes of each vector have work."""
        if self._lanes == 1:
            return self.cycles(iterations)
        if self._masks_pay:
            return _MASKED * self.cycles(iterations) + _MASKS_START + iterations * self._emulated_masks
        rows = prod(strip.width for strip in self.strips if strip.lanes == 1)
        elements = active * prod(strip.directive.copies for strip in self.strips if strip.lanes > 1)
        whole, rest = (0, elements) if self._is_skewed(self.works[0]) else divmod(elements, self._lanes)
        scalar = max(rest * (self._one_instance.cycles(1) + _COLD_INSTANCE), self._chain + _FORWARDING / 2)
        cold = iterations * (scalar + _COLD_LOOP) if rest else 0
        return rows * (whole * (self._one_vector.cycles(iterations) + _COLD_LOOP) + cold)

    def _plain(self, iterations: float) -> float:
        """The chains of short loops overlap, as the core runs ahead into the next ones."""
        chain = self._chain * min(1, iterations * self._size / _WINDOW)
        return iterations * (_BRANCH + max(self._busy, (1 + _SPILL * self._spills) * chain + self._exposed))

    def _vectorized(self, iterations: float) -> float:
        """LLVM's loop of several whole vectors, and then one of narrow vectors.

        No scalar iterations are counted, as lengths are often round numbers.
        """
        lanes = self._llvm_lanes
        narrow = min(lanes, max(4, lanes // 2))
        wide = lanes * (4 if self._size < _INTERLEAVED_SIZE else 1)
        if iterations < narrow:
            return self._plain(iterations)
        short = iterations if iterations < wide else (wide - narrow) / 2
        return _VECTOR_LOOP_START + (short / narrow + (iterations - short) / lanes) * self._vector

    @cached_property
    def _lanes(self) -> int:
        return prod(strip.lanes for strip in self.strips)

    @cached_property
    def _start(self) -> float:
        return _LOOP_START + sum(
            self._copies(work, reference.axes)
            * (
                _SCATTER * self._lanes
                if self._is_scattered(work, reference)
                else _LOAD + reference.access.is_write
            )
            for work, reference in self._references
            if self._stays(work, reference)
        )

    @cached_property
    def _busy(self) -> float:
        """The cycles of one iteration that waits for no other."""
        return self._throughput(self._lanes, _SPILL * self._spills) * (_PAIRED if self._is_paired else 1)

    @cached_property
    def _is_paired(self) -> bool:
        """Whether LLVM will keep both parts of each complex number in one short vector."""
        parts: dict[object, set[int]] = {}
        for _, reference in self._moved:
            if not reference.subscripts or any(term % 2 for term in reference.subscripts[-1].terms):
                return False
            *outer, last = reference.subscripts
            number = reference.access.array, *outer, last.shifted(-(last.constant % 2))
            parts.setdefault(number, set()).add(last.constant % 2)
        return not self.strips and bool(parts) and all(len(both) == 2 for both in parts.values())

    @cached_property
    def _vector(self) -> float:
        """The same once LLVM has vectorized it. What finds no register is then loaded where it is used."""
        lags = [
            lag
            for work in self.works
            for read, lag in self._carried(work).items()
            if not self._stays(work, read)
        ]
        chain = (self._chain * min(lags) + _FORWARDING) * self._llvm_lanes / min(lags) if lags else 0
        return max(chain, self._throughput(self._llvm_lanes, min(_SPILL * self._spills, _RELOADS)))

    @cached_property
    def _exposed(self) -> float:
        return _EXPOSED * sum(self._resources(self._lanes)[1:])

    @cached_property
    def _size(self) -> int:
        """The instructions of one iteration."""
        operations = (self._copies(work, work.varying(op)) for work in self.works for op in work.operations)
        return 1 + sum(operations) + sum(self._copies(work, r.axes) for work, r in self._moved)

    @cached_property
    def _spills(self) -> int:
        return max(0, self._registers() - self.target.vector_registers)

    @cached_property
    def _one_instance(self) -> InnerBody:
        return InnerBody(self.works, None, True, (), frozenset(), self.target)

    @cached_property
    def _one_vector(self) -> InnerBody:
        strips = tuple(Strip(s.row, Vectorize(s.lanes, 1)) for s in self.strips if s.lanes > 1)
        return replace(self, strips=strips)

    @cached_property
    def _turnaround(self) -> float:
        """The least time of a loop that updates the same elements as its last run: that of their latency."""
        return max(
            (
                _FORWARDING + op.delays[read.access] * self._copies(work, set(range(work.depth)) - read.axes)
                for work, read in self._moved
                if len(read.axes) < work.depth and any(read.element == w.element for w in work.writes)
                for op in work.operations
                if read.access in op.delays
            ),
            default=0.0,
        )

    @cached_property
    def _masks_pay(self) -> bool:
        """As `loops.rewrites.edges` decides: the lanes are adjacent, and only AVX-512 stores under masks."""
        hot = [(w, r) for w, r in self._references if not self._stays(w, r)]
        strides = {stride for work, reference in hot for stride in self._lane_strides(work, reference)}
        stores = any(reference.access.is_write for _, reference in hot)
        return strides <= {Stride.ZERO, Stride.UNIT} and (self.target.vector_bits >= 512 or not stores)

    @cached_property
    def _emulated_masks(self) -> float:
        """The cycles for vectors of bytes and shorts, which only AVX-512 loads under a mask in one step."""
        narrow = (
            self._copies(work, reference.axes)
            for work, reference in self._moved
            if reference.element_bytes < 4 and not reference.axes.isdisjoint(self._lane_axes(work))
        )
        return _MASKED_LANE * self._lanes * sum(narrow) if self.target.vector_bits < 512 else 0

    def _ramp(self) -> int:
        """The instances at the two ends of a skewed loop, where only some rows of a strip have work."""
        assert self.row is not None
        work = self.works[0]
        return sum(
            abs(self.row.values[work].terms[strip.row.axes[work]]) * strip.width * (strip.width - 1)
            for strip in self.strips
            if work in strip.row.axes and self._is_skewed(work)
        )

    def _throughput(self, lanes: int, slowdown: float) -> float:
        arithmetic, loads, stores = self._resources(lanes)
        busiest = max(arithmetic, loads, stores, _ISSUE * (arithmetic + loads + stores))
        return (1 + slowdown) * busiest + _EXPOSED * (loads + stores)

    def _resources(self, lanes: int) -> tuple[float, float, float]:
        """The cycles of arithmetic, of loads and of stores in one iteration."""
        arithmetic = sum(
            op.timing.cycles * self._copies(work, work.varying(op)) * (1 if op.has_vector_form else lanes)
            for work in self.works
            for op in work.operations
            if not self._is_hoisted(work, op)
        )
        loads = stores = 0.0
        for work, reference in self._moved:
            moves = self._copies(work, reference.axes) * self._unshared.get(reference, 1.0)
            if self._is_scattered(work, reference):
                moves *= lanes
                arithmetic += _LANE_MOVE * moves + _CONFLICT * max(0, moves - _CACHE_WAYS)
            elif reference in self.columns and reference not in self.packed:
                loads += _COLUMN_STEP * self._lines(work, reference)
            if lanes > 1 and self._is_shuffled(work, reference):
                moves *= 2
                arithmetic += _LANE_MOVE * moves
            elif lanes > 1 and self._is_contiguous(work, reference) and reference not in self.packed:
                moves *= 1 + (lanes - 1) * reference.element_bytes / self.target.cache_line  # In two lines.
            stores += _STORE * moves * reference.access.is_write
            loads += _LOAD * moves * (not reference.access.is_write)
        return arithmetic, loads, stores

    def _lines(self, work: Work, reference: AccessPattern) -> float:
        """The cache lines that one iteration touches, at the least."""
        elements = prod(strip.width for strip in self.strips if strip.row.axes.get(work) in reference.axes)
        return max(1, elements * reference.element_bytes / self.target.cache_line)

    @cached_property
    def _references(self) -> list[tuple[Work, AccessPattern]]:
        """Repeated loads of one element count once, and a scalar that stays within the body not at all."""
        names = {work.statement.name for work in self.works}
        distinct = {(r.element, r.access.is_write): (work, r) for work in self.works for r in work.references}
        return [(work, r) for work, r in distinct.values() if not (r.sharers and r.sharers <= names)]

    @cached_property
    def _moved(self) -> list[tuple[Work, AccessPattern]]:
        """What each iteration loads and stores. A gathered vector is handed on to the next in a register."""
        moved = []
        gathers: dict[object, list[tuple[Work, AccessPattern]]] = {}
        for work, reference in self._references:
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
        """Whether the loop runs neither along one axis nor as a loop of the source does."""
        value = self.row.values[work] if self.row else None
        return value is not None and len(value.used) > 1 and value not in work.counters

    def _stays(self, work: Work, reference: AccessPattern) -> bool:
        """Whether the element stays in a register for the whole loop. For that it must be sure to exist."""
        if self.row is None or self.row.axes.get(work) in reference.axes:
            return False
        return not reference.access.conditional or reference.element in self._certain

    @cached_property
    def _certain(self) -> set[object]:
        return {r.element for work in self.works for r in work.references if not r.access.conditional}

    def _is_hoisted(self, work: Work, operation: CostedOperation) -> bool:
        """Whether it is done before the loop, or once for all tiles as a panel is packed."""
        varying = work.varying(operation)
        if self.packed and any(strip.row.axes.get(work) not in varying for strip in self.strips):
            return True
        updates = any(write.access.array is read.array for write in work.writes for read in operation.delays)
        return self.row is not None and self.row.axes.get(work) not in varying and not updates

    def _lane_axes(self, work: Work) -> list[int]:
        return [strip.row.axes[work] for strip in self.strips if strip.lanes > 1 and work in strip.row.axes]

    def _lane_strides(self, work: Work, reference: AccessPattern) -> list[Stride]:
        strides = [] if reference in self.packed else list(map(reference.stride, self._lane_axes(work)))
        if self._is_skewed(work) and not self._stays(work, reference):
            return [Stride.WIDE] * len(strides)  # Each lane is some steps behind the one before.
        # Each lane computes its own address for an inexact access, even where they are adjacent.
        return (
            strides if reference.access.exact else [s if s is Stride.ZERO else Stride.WIDE for s in strides]
        )

    def _is_scattered(self, work: Work, reference: AccessPattern) -> bool:
        return Stride.WIDE in self._lane_strides(work, reference)

    def _is_shuffled(self, work: Work, reference: AccessPattern) -> bool:
        return Stride.SHORT in self._vector_strides(work, reference)

    def _is_contiguous(self, work: Work, reference: AccessPattern) -> bool:
        return Stride.UNIT in self._vector_strides(work, reference)

    def _vector_strides(self, work: Work, reference: AccessPattern) -> list[Stride]:
        """Along the lanes of a strip, or else along those that LLVM gives the innermost loop."""
        if self.row is not None and self._lanes == 1:
            return [reference.stride(self.row.axes[work])]
        return self._lane_strides(work, reference)

    @cached_property
    def _unshared(self) -> dict[AccessPattern, float]:
        """The share of each read's copies that needs a load. Jammed rows of a stencil share some."""
        written = {write.access.array for work in self.works for write in work.writes}
        groups: dict[object, dict[AccessPattern, list[tuple[int, ...]]]] = {}
        for work, read in (
            (w, r) for w, r in self._moved if r.access.array not in written and not self._is_skewed(w)
        ):
            jams = [
                (s.row.axes[work], s.width)
                for s in self.strips
                if s.lanes == 1 and s.row.axes.get(work) in read.axes
            ]
            steps = product(*([(axis, step) for step in range(width)] for axis, width in jams))
            places = [
                tuple(s.constant + sum(s.terms[a] * k for a, k in step) for s in read.subscripts)
                for step in steps
            ]
            groups.setdefault((read.access.array, *(s.shifted(-s.constant) for s in read.subscripts)), {})[
                read
            ] = places
        return {
            read: len({place for places in group.values() for place in places})
            / sum(map(len, group.values()))
            for group in groups.values()
            for read in group
        }

    @cached_property
    def _llvm_lanes(self) -> int:
        """With how many lanes LLVM will vectorize the innermost loop; 1 if it cannot, or would not gain."""
        assert self.row is not None
        wide = {r for w, r in self._references if r.stride(self.row.axes[w]) is Stride.WIDE}
        has_forms = all(op.has_vector_form for work in self.works for op in work.operations)
        if self._lanes > 1 or not has_forms or not wide <= self.adjacent:
            return 1
        lanes = lanes_for(self.works, self.target)
        if self.is_parallel:
            return lanes
        carries = any(not self._stays(work, write) for work in self.works for write in work.writes)
        return (
            1 if carries and (self.strips or not self.is_alone) else safe_lanes(self.works, self.row, lanes)
        )

    def _carried(self, work: Work) -> dict[AccessPattern, int]:
        """The reads of what an earlier iteration of the innermost loop wrote, with their lags."""
        return {} if self.is_parallel or self.row is None else recurring_reads(work, self.works, self.row)

    @cached_property
    def _chain(self) -> float:
        """The longest way from a value of an earlier iteration to a result, for each iteration between."""
        ready: dict[object, float] = {}
        lags: list[int] = []
        for work in self.works:
            carried = self._carried(work)
            lags += carried.values()
            starts = {r.access: ready[r.element] for r in work.references if r.element in ready}
            starts |= {read.access: 0.0 for read in carried if read.access not in starts}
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
        longest = max(ready.values(), default=0.0) / min(lags, default=1)
        return longest * max(1, self._copies_in_a_chain() / _OVERLAPPED_ITERATIONS)

    def _copies_in_a_chain(self) -> int:
        """Without a skew, each jammed row of a sweep waits for the row before it."""
        return prod(
            strip.width
            for strip in self.strips
            if any(self._waits_for_row_before(work, strip.row) for work in self.works)
        )

    def _waits_for_row_before(self, work: Work, row: Row) -> bool:
        reads = recurring_reads(work, self.works, row)
        return not self._is_skewed(work) and any(not self._stays(work, read) for read in reads)

    def _registers(self) -> int:
        """Results that stay, operands that several copies share, and room for intermediate values."""
        results = sum(self._copies(w, r.axes) for w in self.works for r in self._carried(w))
        operands = [
            [
                self._copies(work, reference.axes)
                for work, reference in self._references
                if not self._stays(work, reference) and strip.row.axes.get(work) not in reference.axes
            ]
            for strip in self.strips
            if strip.directive.copies > 1
        ]
        kept, *passing = sorted(operands, key=sum) if len(operands) > 1 else ([], [1])
        scratch = max(1, len(passing[0])) + any(self._has_intermediate_values(work) for work in self.works)
        held = sum(
            copies
            for work, reference in self._references
            if len(self.strips) > 1 and self._stays(work, reference)
            if reference.element not in {write.element for write in work.writes}
            if (copies := self._copies(work, reference.axes)) > 1
        )
        return results + held + scratch + sum(kept)

    def _has_intermediate_values(self, work: Work) -> bool:
        every_copy = self._copies(work, set(range(work.depth)))
        return sum(self._copies(work, work.varying(op)) == every_copy for op in work.operations) > 1


def lanes_for(works: Sequence[Work], target: Target) -> int:
    """How many of the widest elements that these statements move fit in a vector."""
    widest = max((reference.element_bytes for work in works for reference in work.references), default=1)
    return 1 << max(0, (target.vector_bits // 8 // max(1, widest)).bit_length() - 1)

"""Bound the addresses of an array whose subscripts depend on data, so that its overlap can be tested.

    sum[label[i]*d + j]       from  min(label)*d  to  max(label)*d + d - 1

The bounds follow by interval arithmetic. A counter lies within its statement's domain. An index from a table
that the SCoP does not write lies between the table's least and greatest entry, which new code finds before
the loops. A value that is clamped, tested or picked among counters lies between its limits.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import product
from typing import cast

import islpy as isl

from polyscop.analysis.scev import (
    Atom,
    Division,
    Extremum,
    Iteration,
    Polynomial,
    Unknown,
    Wrap,
    extremum,
    modular,
)
from polyscop.analysis.scev.quotients import divided, leading_term
from polyscop.analysis.scev.signs import comparisons_before
from polyscop.analysis.scev.variation import data_loops
from polyscop.ir import (
    Block,
    Compare,
    Instruction,
    IntType,
    Load,
    MemoryInstruction,
    Phi,
    Select,
    Value,
    inverse_predicate,
)
from polyscop.loops.affine import ZERO, Variable, any_of, floor_divide
from polyscop.loops.conversion import Names, from_function, from_set
from polyscop.loops.ir import Storage
from polyscop.loops.routine import CounterRange, Extent, Measurement, Scan
from polyscop.scop import Scop
from polyscop.scop.detect.references import references
from polyscop.scop.model import Array, MemoryAccess, Origin, Statement

_NARROW = 1 << 16  # A wider range of a type says nothing about an index.
_LARGEST_OFFSET = 1 << 56
_MOST_CHOICES = 64  # Selects and PHIs that are followed for one array.

_Ends = tuple[Polynomial | None, Polynomial | None]  # The least and the greatest value, where known.
_UNBOUNDED: _Ends = (None, None)


def measured_extent(scop: Scop, array: Array, storages: dict[Array, Storage], names: Names) -> Extent | None:
    """The extent of `array` from its addresses; None if that is impossible or not worth it."""
    accesses = [(a, s) for s in scop.source.statements for a in s.accesses if a.array is array]
    if any(load.access.array is array for load in scop.invariant_loads):
        return None
    if not all(_is_worth_measuring(scop, *pair) for pair in accesses):
        return None
    bounds, context = _Bounds(scop, storages, names), scop.assumed_context
    lows, highs = zip(*(bounds.bytes(*pair) for pair in accesses), strict=True)
    if any(end is None for end in lows + highs):
        return None
    size = scop.function.module.layout.size(array.element_type)
    first, last = floor_divide(extremum("min", lows), size), floor_divide(extremum("max", highs), size)
    tests = (*bounds.tests, first + _LARGEST_OFFSET, -last + _LARGEST_OFFSET)
    runs = any_of(from_set(s.domain.params().gist_params(context).coalesce(), names) for _, s in accesses)
    outer = (ZERO,) * (len(array.shape) - 1)
    measurement = Measurement(
        tuple(access for access, _ in accesses), tuple(bounds.scans), tuple(bounds.counters), tests
    )
    return Extent(storages[array], runs, (*outer, first), (*outer, last), measurement=measurement)


def _is_worth_measuring(scop: Scop, access: MemoryAccess, statement: Statement) -> bool:
    """Whether the access follows no data at all, or does so in one of its two innermost loops.

    Otherwise those alone may have an exact model, which gains more than an approximate one of the whole.
    """
    if access.exact or not isinstance(access.value, MemoryInstruction):
        return True
    loops = data_loops(scop.values.evolution, access.value.pointer)
    return loops.isdisjoint(statement.loops) or not loops.isdisjoint(statement.loops[-2:])


class _Bounds:
    """Bounds for the values in a SCoP. They hold if the `tests` do."""

    def __init__(self, scop: Scop, storages: dict[Array, Storage], names: Names) -> None:
        self.source, self.values, self.context = scop.source, scop.values, scop.assumed_context
        self.storages, self.names = storages, names
        self.scans: dict[Scan, None] = {}
        self.counters: dict[CounterRange, None] = {}
        self.tests: dict[Polynomial, None] = {}
        accesses = [(a, s) for s in self.source.statements for a in s.accesses if a.origin is Origin.EXPLICIT]
        written = {access.array for access, _ in accesses if access.is_write}
        self._reads = {access.value: (access, s) for access, s in accesses if access.array not in written}
        self._open: list[Value] = []
        self._choices_left = _MOST_CHOICES

    def bytes(self, access: MemoryAccess, statement: Statement) -> _Ends:
        """The first and the last byte that `access` may touch, from the start of its array."""
        found = references(self.values, cast(Instruction, access.value))
        [reference] = [reference for reference in found if reference.is_write == access.is_write]
        offset = modular(reference.offset, 64)
        parts: list[_Ends] = []
        for tested, limits in self._tested(reference.block, statement).items():
            quotient, remainder = divided(offset, tested)
            if quotient.terms and self.values.is_fixed(quotient):
                parts.append(_product([self._of(quotient, statement), limits], 1))
                offset = remainder
        first = _sum([*parts, self._of(offset, statement)])
        return first[0], _sum([*parts, self._of(offset + reference.length - 1, statement)])[1]

    def _tested(self, block: Block, statement: Statement) -> dict[Polynomial, _Ends]:
        """The ends of each coordinate that the statement compares with a fixed limit before `block`.

        Under `if (t - k*gap >= 0)`, the coordinate `k*gap - t` is at most 0, whatever its counters allow.
        Coordinates are negated so that their leading terms are positive, and both of their limits meet.
        """
        found: dict[Polynomial, _Ends] = {}
        for coordinate, limit in self._upper_limits(block, statement):
            is_negated = leading_term(coordinate)[1] < 0
            key = -coordinate if is_negated else coordinate
            low, high = found.get(key) or self._of(key, statement)
            if is_negated:
                found[key] = _joined("max", [low, -limit], needs_all=False), high
            else:
                found[key] = low, _joined("min", [high, limit], needs_all=False)
        return found

    def _upper_limits(self, block: Block, statement: Statement) -> Iterator[tuple[Polynomial, Polynomial]]:
        """What the statement's signed tests say in `block`, each as `coordinate <= limit`."""
        values = self.values
        for test, holds in comparisons_before(block):
            predicate = test.predicate if holds else inverse_predicate(test.predicate)
            if test.block in statement.blocks and predicate in ("slt", "sle", "sgt", "sge"):
                left, right = (values.at(operand, block) for operand in test.operands)
                less, more = (left, right) if predicate in ("slt", "sle") else (right, left)
                gap = int(predicate in ("slt", "sgt"))
                for coordinate, limit in ((less, more - gap), (-more, -less - gap)):
                    is_moving = values.is_known(coordinate) and not values.is_fixed(coordinate)
                    if is_moving and values.is_fixed(limit) and values.is_hoisted(limit):
                        yield coordinate, limit

    def _of(self, polynomial: Polynomial, statement: Statement) -> _Ends:
        return _sum(
            _product([self._of_atom(atom, statement) for atom in term], coefficient)
            for term, coefficient in polynomial.terms.items()
        )

    def _of_atom(self, atom: Atom, statement: Statement) -> _Ends:
        itself = Polynomial.of(atom)
        if self.values.is_fixed(atom) and self.values.is_hoisted(itself):
            return itself, itself
        low, high = self._from_definition(atom, statement)
        if atom.interval[1] - atom.interval[0] >= _NARROW:
            return low, high
        return low or Polynomial.of(atom.interval[0]), high or Polynomial.of(atom.interval[1])

    def _from_definition(self, atom: Atom, statement: Statement) -> _Ends:
        if isinstance(atom, Iteration) and atom.loop in statement.loops:
            return self._counter(statement, statement.loops.index(atom.loop))
        if isinstance(atom, Unknown) and isinstance(atom.value, Load):
            return self._scan(atom.value, signed=True)
        if isinstance(atom, Unknown) and isinstance(atom.value, Phi | Select):
            return self._picked(atom.value)
        if isinstance(atom, Wrap):
            return self._wrapped(atom, statement)
        if isinstance(atom, Extremum):
            return _extremum(atom.kind, [self._of(operand, statement) for operand in atom.operands])
        if isinstance(atom, Division) and atom.kind in ("div", "floordiv"):
            low, high = self._of(atom.operand, statement)
            return low and floor_divide(low, atom.divisor), high and floor_divide(
                high + (atom.divisor - 1) * (atom.kind == "div"), atom.divisor
            )
        return _UNBOUNDED

    def _wrapped(self, atom: Wrap, statement: Statement) -> _Ends:
        load = getattr(atom.operand.atom, "value", None)
        if isinstance(load, Load) and load.type == IntType(atom.bits):
            return self._scan(load, atom.signed)
        low, high = self._of(atom.operand, statement) if 1 << atom.bits > _NARROW else _UNBOUNDED
        if low is None or high is None:
            return _UNBOUNDED
        self.tests |= dict.fromkeys([low - atom.interval[0], -high + atom.interval[1]])
        return low, high

    def _counter(self, statement: Statement, depth: int) -> _Ends:
        points = statement.domain.intersect_params(self.context).remove_divs().coalesce()
        if points.is_empty() or not points.is_bounded():
            return _UNBOUNDED
        ends = (end(depth).gist_params(self.context).coalesce() for end in (points.dim_min, points.dim_max))
        low, high = (from_function(end, self.names) for end in ends)
        self.counters[CounterRange(statement, depth, low, high)] = None
        return low, high

    def _scan(self, load: Load, signed: bool) -> _Ends:
        """A table is scanned only if that costs little: the SCoP has more loops than it has dimensions."""
        access, statement = self._reads.get(load, (None, None))
        if access is None or statement is None or not access.exact or access.conditional:
            return _UNBOUNDED
        table, bits = access.array, self.values.evolution.bits(load)
        if table.starts or table not in self.storages or len(table.shape) >= self.source.depth:
            return _UNBOUNDED
        elements = statement.domain.apply(access.relation).intersect_params(self.context).coalesce()
        if 8 * load.function.module.layout.size(table.element_type) != bits or elements.is_empty():
            return _UNBOUNDED
        name = f"{statement.name}.{statement.accesses.index(access)}.{'us'[signed]}"
        low, high = (Variable(f"{end}.{name}", 1 << bits) for end in ("least", "greatest"))
        [reference] = references(self.values, load)
        terms = modular(reference.offset, 64).terms.items()
        step = math.gcd(*(c for term, c in terms if not all(map(self.values.is_fixed, term))))
        step = step // (bits // 8) if step and step % (bits // 8) == 0 else 1
        self.scans[Scan(access, self._exactly(table, elements), step, signed, low, high)] = None
        return Polynomial.of(low), Polynomial.of(high)

    def _exactly(self, table: Array, elements: isl.Set) -> Extent:
        ends = (
            end.gist_params(self.context).coalesce()
            for end in (elements.lexmin_pw_multi_aff(), elements.lexmax_pw_multi_aff())
        )
        first, last = (
            tuple(from_function(end.get_pw_aff(k), self.names) for k in range(len(table.shape)))
            for end in ends
        )
        is_touched = from_set(elements.params().gist_params(self.context).coalesce(), self.names)
        return Extent(self.storages[table], is_touched, first, last)

    def _picked(self, choice: Phi | Select) -> _Ends:
        """The bounds of all that a web of PHIs and selects may pass on.

        A negative constant among them most likely stands for "none", and would put the extent before
        the array.
        """
        if choice in self._open:
            return _UNBOUNDED
        self._open.append(choice)
        web, found = [choice], []
        for member in web:
            self._choices_left -= 1
            for value, block in _inputs(member):
                statement = next((s for s in self.source.statements if block in s.blocks), None)
                polynomial = self.values.at(value, block)
                inner = getattr(polynomial.atom, "value", None)
                limits = self._limits(member, value, statement) if statement else _UNBOUNDED
                if isinstance(inner, Phi | Select) and inner in self.values.region and limits == _UNBOUNDED:
                    web += [] if inner in web else [inner]
                elif statement is None or self._choices_left < 0 or (polynomial.constant or 0) < 0:
                    found.append(_UNBOUNDED)
                else:
                    low, high = self._of(polynomial, statement)
                    found.append((low or limits[0], high or limits[1]))
        self._open.pop()
        return (_extremum("min", found)[0], _extremum("max", found)[1]) if found else _UNBOUNDED

    def _limits(self, choice: Phi | Select, value: Value, statement: Statement) -> _Ends:
        """What the test of a select says of the `value` that it passes on, as in `x >= n ? n - 1 : x`."""
        test = choice.condition if isinstance(choice, Select) else None
        if not (isinstance(test, Compare) and test.predicate[0] == "s" and test.opcode == "icmp"):
            return _UNBOUNDED
        if value not in test.operands or choice.operands[1] is choice.operands[2]:
            return _UNBOUNDED
        holds, is_left = value is choice.operands[1], value is test.left
        low, high = self._of(self.values.at(test.right if is_left else test.left, choice.block), statement)
        margin = int((test.predicate[2] == "t") == holds)
        is_below = ((test.predicate[1] == "l") == holds) == is_left
        return (None, high and high - margin) if is_below else (low and low + margin, None)


def _inputs(choice: Phi | Select) -> list[tuple[Value, Block]]:
    """Each value that it may pass on, with the block in which that is picked."""
    if isinstance(choice, Phi):
        return [(value, block) for block, value in choice.incoming]
    return [(value, choice.block) for value in choice.operands[1:]]


def _sum(terms: Iterable[_Ends]) -> _Ends:
    low: Polynomial | None = ZERO
    high: Polynomial | None = ZERO
    for least, most in terms:
        low, high = low and least and low + least, high and most and high + most
    return low, high


def _product(factors: list[_Ends], coefficient: int) -> _Ends:
    if len(factors) == 1:
        low, high = (end and end * coefficient for end in factors[0])
        return (low, high) if coefficient > 0 else (high, low)
    if any(end is None for ends in factors for end in ends):
        return _UNBOUNDED
    choices = product(*(dict.fromkeys(filter(None, ends)) for ends in factors))
    corners = [reduce(Polynomial.__mul__, corner, Polynomial.of(coefficient)) for corner in choices]
    return extremum("min", corners), extremum("max", corners)


def _extremum(kind: str, operands: list[_Ends]) -> _Ends:
    """A minimum lies below each known upper bound, but needs all the lower ones. A maximum likewise."""
    lows, highs = ([ends[side] for ends in operands] for side in (0, 1))
    return _joined(kind, lows, needs_all=kind == "min"), _joined(kind, highs, needs_all=kind == "max")


def _joined(kind: str, ends: list[Polynomial | None], needs_all: bool) -> Polynomial | None:
    known = list(filter(None, ends))
    return extremum(kind, known) if known and (len(known) == len(ends) or not needs_all) else None

"""Fit subscripts into the sizes of their dimensions, and give the elements that they name.

    [i + 1][-1 - j]   in rows of m   ->   [i][m - 1 - j]   if 0 <= m - 1 - j < m

Division leaves open which row a subscript belongs to, so neighbouring rows are tried until the bounds can
be assumed. A subscript that depends on data has a range at best. If it has none, it may reach into any
other row, so nothing is known of the subscripts before it either.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import islpy as isl

from polyscop.analysis.scev import Atom, Division, Iteration, Polynomial
from polyscop.ir import Function, Instruction, Value
from polyscop.ir.debuginfo import is_fortran
from polyscop.polyhedra.helpers import integer
from polyscop.scop.construct import sets
from polyscop.scop.construct.affine import Obligation
from polyscop.scop.construct.domains import Domains
from polyscop.scop.construct.periodic import periodic_value
from polyscop.scop.source_names import expression, value_name

MAX_KNOWN_RANGE = 1 << 16  # A wider range of an unknown value says nothing about a subscript.


@dataclass(frozen=True, slots=True)
class SubscriptRange:
    """The values that one subscript may have. Both ends are one object if it is known exactly."""

    low: isl.PwAff
    high: isl.PwAff


def are_exact(ranges: Sequence[SubscriptRange | None]) -> bool:
    return all(bounds and bounds.low is bounds.high for bounds in ranges)


@dataclass(slots=True)
class Fitting:
    """One attempt to give an array a shape. Its obligations count only if the attempt is kept."""

    domains: Domains
    base: Value
    sizes: Sequence[Polynomial]
    may_straddle: bool = False  # Whether a subscript may run over into the next or the previous row.
    margins: Sequence[
        isl.PwAff
    ] = ()  # For each size, how far before the subscript 0 the rows begin, if at all.
    obligations: list[Obligation] = field(default_factory=list)

    def fit(
        self, subscripts: Sequence[Polynomial], place: Instruction, is_boundary: bool = False
    ) -> list[SubscriptRange | None] | None:
        """The range of each subscript within this shape, or None if they do not fit it.

        With `is_boundary` they name a place before an element, or just after a row.
        """
        affine = self.domains.affine
        subscripts = list(subscripts)
        found: list[SubscriptRange | None] = []
        overflow: isl.PwAff | None = None  # The rows that the subscript before this one ran over by.
        for position in reversed(range(1, len(subscripts))):
            size = affine.function(self.sizes[position - 1], place)
            limit = size.add_constant_val(1) if is_boundary and not found else size
            if self._range(subscripts[position], place) is None:
                is_sound = self._assume(position, size.neg().nonneg_set(), place)
                return [*[None] * (position + 1), *found] if is_sound else None
            for carry in (0, 1, -1):
                moved = subscripts[position] + self.sizes[position - 1] * carry
                bounds = self._range(moved, place, overflow)
                if bounds and self._assume(position, self._leaving(position, bounds, limit), place):
                    subscripts[position - 1] -= carry
                    overflow = None
                    break
            else:
                bounds = self._range(subscripts[position], place, overflow)
                straddled = bounds and self._straddle(position, bounds, size, place)
                if not straddled:
                    return None
                bounds, overflow = straddled
            found.insert(0, bounds)
        return [self._range(subscripts[0], place, overflow), *found]

    def _leaving(self, position: int, bounds: SubscriptRange, limit: isl.PwAff) -> isl.Set:
        """Where a subscript is outside its row."""
        if self.margins:
            margin = self.margins[position - 1].insert_domain(limit.get_domain_space())
            bounds = SubscriptRange(bounds.low.add(margin), bounds.high.add(margin))
        return _beyond(bounds, limit)

    def _straddle(
        self, position: int, bounds: SubscriptRange, size: isl.PwAff, place: Instruction
    ) -> tuple[SubscriptRange, isl.PwAff] | None:
        """Bring a subscript that may be one row out back into its row.

        Return its new range, and by how many rows it was out.
        """
        if not self.may_straddle or bounds.low is not bounds.high:
            return None
        value = bounds.low
        before, after = value.neg().pos_set().indicator_function(), value.ge_set(size).indicator_function()
        inside = before.cond(value.add(size), after.cond(value.sub(size), value))
        result = SubscriptRange(inside, inside)
        return (result, after.sub(before)) if self._assume(position, _beyond(result, size), place) else None

    def _assume(self, position: int, violated: isl.Set, place: Instruction) -> bool:
        text = self._in_words(position, place.function)
        obligation = Obligation("shape", text, place, violated, (self.base, tuple(self.sizes)))
        if is_possible := self.domains.can_assume(obligation):
            self.obligations.append(obligation)
        return is_possible

    def _in_words(self, position: int, function: Function) -> str:
        """The assumption about one subscript. Fortran numbers them from the other end."""
        size, name = self.sizes[position - 1], value_name(function, self.base)
        if is_fortran(function) and isinstance(size.atom, Division):  # A descriptor's stride, in elements.
            return f"the elements of {name} lie at ascending addresses"
        number = len(self.sizes) - position + 1 if is_fortran(function) else position + 1
        return f"subscript {number} of {name} stays within its size, {expression(function, size)}"

    def _range(
        self, subscript: Polynomial, place: Instruction, shift: isl.PwAff | None = None
    ) -> SubscriptRange | None:
        affine = self.domains.affine
        low = high = Polynomial()
        shifts = [] if shift is None else [shift]
        for term, coefficient in subscript.terms.items():
            part = Polynomial([(term, coefficient)])
            if affine.is_affine(part, place):
                low, high = low + part, high + part
                continue
            if len(term) == 1 and (remainder := periodic_value(self.domains, term[0], place)):
                shifts.append(remainder.scale_val(integer(coefficient)))
                continue
            ends = self._ends(term[0], place) if len(term) == 1 else None
            if ends is None:
                return None
            low, high = low + ends[coefficient < 0] * coefficient, high + ends[coefficient > 0] * coefficient
        functions = [affine.function(end, place) for end in dict.fromkeys((low, high))]
        functions = [reduce(isl.PwAff.add, shifts, function) for function in functions]
        return SubscriptRange(functions[0], functions[-1])

    def _ends(self, atom: Atom, place: Instruction) -> tuple[Polynomial, Polynomial] | None:
        """The least and the greatest value of something that is not affine."""
        affine, outline = self.domains.affine, self.domains.outline
        if isinstance(atom, Iteration) and place in atom.loop:
            for exiting, _ in atom.loop.exit_edges:
                found = affine.values.evolution.exit_count(atom.loop, exiting)
                count = found and found.exact and affine.values.seen_from(found.count, place.block)
                if count and affine.values.is_hoisted(count) and affine.is_affine(count, place):
                    is_after_test = outline.regions.dominators.dominates(exiting, place.block)
                    return Polynomial(), count - int(is_after_test and exiting is not place.block)
        low, high = atom.interval
        return (Polynomial.of(low), Polynomial.of(high)) if high - low < MAX_KNOWN_RANGE else None


def _beyond(bounds: SubscriptRange, limit: isl.PwAff) -> isl.Set:
    found = bounds.low.neg().pos_set().union(bounds.high.ge_set(limit))
    return found if bounds.low is bounds.high else found.intersect(bounds.low.le_set(bounds.high))


def _at_least(function: isl.PwAff) -> isl.Map:
    return isl.Map.from_pw_aff(function).apply_range(isl.Map.lex_le(sets.universe(1).get_space()))


def _at_most(function: isl.PwAff) -> isl.Map:
    return isl.Map.from_pw_aff(function).apply_range(isl.Map.lex_ge(sets.universe(1).get_space()))


def elements(ranges: Sequence[SubscriptRange | None], sizes: Sequence[isl.PwAff], depth: int) -> isl.Map:
    """The relation from `depth` counters to the elements whose subscripts lie in `ranges`.

    A range of None stands for the whole dimension.
    """
    factors = []
    for bounds, size in zip(ranges, (None, *sizes), strict=True):
        if bounds is None and size is not None:
            bounds = SubscriptRange(sets.constant(0, depth), size.add_constant_val(-1))
        if bounds is None:
            factors.append(isl.Map.from_domain_and_range(sets.universe(depth), sets.universe(1)))
        elif bounds.low is bounds.high:
            factors.append(isl.Map.from_pw_aff(bounds.low))
        else:
            factors.append(_at_least(bounds.low).intersect(_at_most(bounds.high)))
    return reduce(isl.Map.flat_range_product, factors)


def span(
    first: Sequence[SubscriptRange | None],
    end: Sequence[SubscriptRange | None],
    sizes: Sequence[isl.PwAff],
    depth: int,
) -> isl.Map:
    """The relation from `depth` counters to the elements from the boundary `first` up to `end`."""
    space = sets.universe(len(first)).get_space()
    later = elements(first, sizes, depth).apply_range(isl.Map.lex_le(space))
    earlier = elements(end, sizes, depth).apply_range(isl.Map.lex_gt(space))
    return elements([None] * len(first), sizes, depth).intersect(later).intersect(earlier)

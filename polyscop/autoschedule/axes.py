"""The axes of a loop nest, and the ways in which its bounds are not those of a box.

The model counts every loop from zero, so `for (j = i; j < n; j++) x[j]` reads `x[i + count]`. An *axis* is
a loop's counter plus whatever multiples of outer counters make the subscripts simplest: here `j` itself.
Moving along one axis, with the others held still, is what a loop of the new schedule does.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import gcd

import islpy as isl

from polyscop.autoschedule.linear import LinearForm
from polyscop.scop.model import MemoryAccess, Statement

_LONGEST_WINDOW = 15
_LARGEST_RECORD = 4  # In elements.
_Rank = tuple[bool, bool, int]  # Of a candidate for an axis; the least wins.


def loop_axes(
    nests: dict[Statement, tuple[int, ...]],
    domains: dict[Statement, isl.Set],
    subscripts: dict[MemoryAccess, list[LinearForm]],
) -> dict[int, LinearForm]:
    """The axis of each loop, which all statements in it share, as a function of the counters."""
    choices: dict[int, list[tuple[_Rank, LinearForm]]] = {}
    for statement, nest in nests.items():
        for index, loop in enumerate(nest):
            choices.setdefault(loop, []).extend(_candidates(statement, domains[statement], index, subscripts))
    return {loop: min(ranked, key=lambda pair: pair[0])[1] for loop, ranked in choices.items()}


def _candidates(
    statement: Statement, domain: isl.Set, index: int, subscripts: dict[MemoryAccess, list[LinearForm]]
) -> Iterator[tuple[_Rank, LinearForm]]:
    """Ranked axes for loop `index`: a result's subscript, the simplest subscript, the counter."""
    counter = LinearForm.coordinate(index, domain)
    yield (True, True, 1), counter
    has_rows = any(access.array.replaces for access in statement.accesses)  # Then its loops must stay apart.
    is_slanted = not has_rows and any(index in loops[1:] for loops in coupled_loops(domain)[0])
    for access in (access for access in statement.accesses if access.array.value is not None):
        is_piecewise = access.relation.n_basic_map() > 1  # Then a stride only stands in for the pieces.
        for subscript in subscripts[access] if is_piecewise else map(in_whole_steps, subscripts[access]):
            is_unit = subscript.used[-1:] == [index] and abs(subscript.terms[index]) == 1
            overlaps = access.is_write and all(abs(factor) < 2 for factor in subscript.terms)
            if is_unit and (is_slanted or overlaps):
                axis = subscript.times(subscript.terms[index]) if len(subscript.used) > 1 else counter
                yield (False, not access.is_write, len(subscript.used)), axis


def in_whole_steps(subscript: LinearForm) -> LinearForm:
    """`i + j` for `2*i + 2*j + 1`, the imaginary part of a complex element."""
    step = gcd(*subscript.terms, *subscript.parameters)
    if not 1 < step <= _LARGEST_RECORD:
        return subscript
    terms, parameters = (tuple(f // step for f in part) for part in (subscript.terms, subscript.parameters))
    return LinearForm(terms, parameters, subscript.constant // step)


def counters_from(axes: tuple[LinearForm, ...], domain: isl.Set) -> tuple[LinearForm, ...]:
    """Invert `axes`. Axis k is counter k plus outer counters, so the counters follow one by one."""
    counters: list[LinearForm] = []
    for index, axis in enumerate(axes):
        counter = LinearForm.coordinate(index, domain).plus(axis.offset(len(axes)), -1)
        for outer in axis.used[:-1]:
            counter = counter.plus(counters[outer], -axis.terms[outer])
        counters.append(counter)
    return tuple(counters)


def coupled_loops(domain: isl.Set) -> tuple[list[list[int]], list[list[int]]]:
    """For each bound that involves several counters, their depths: first of slants, then of paddings.

    A padding, as in `0 <= x + v < m` for a short loop over `v`, cuts off only a little at the ends of `x`.
    """
    depths = range(domain.dim(isl.dim_type.set))
    bounds = domain.remove_divs().simple_hull().get_constraints()
    involved = ([d for d in depths if bound.involves_dims(isl.dim_type.set, d, 1)] for bound in bounds)
    coupled = [loops for loops in involved if len(loops) > 1]

    def is_short(depth: int) -> bool:
        return bool(domain.dim_max_val(depth).le(isl.Val(_LONGEST_WINDOW)))

    paddings = [
        loops for loops in coupled if len(loops) == 2 and is_short(loops[1]) and not is_short(loops[0])
    ]
    return [loops for loops in coupled if loops not in paddings], paddings


def divided_loops(statement: Statement) -> frozenset[int]:
    """The depths of the counters that a bound or a subscript divides, or takes a remainder of."""
    relations = [isl.Map.from_domain(statement.domain), *(a.relation for a in statement.accesses if a.exact)]
    spaces = (
        piece.get_local_space()
        for relation in relations
        for piece in relation.compute_divs().wrap().get_basic_sets()
    )
    quotients = [space.get_div(k) for space in spaces for k in range(space.dim(isl.dim_type.div))]
    depths = range(len(statement.loops))
    return frozenset(d for d in depths if any(q.involves_dims(isl.dim_type.in_, d, 1) for q in quotients))

"""A matrix that starts somewhere in a flat buffer.

    a[start + i*m + j]    ->    a[i + start / m][j + start % m]

Left in the last subscript, `start` would have to lie within the first row. Quotients and remainders are
parameters. They add up to `start` for any positive size, and a shape is assumed to have no other.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence

from polyscop.analysis.scev import Atom, Polynomial, Unknown
from polyscop.analysis.scev.atoms import fits, type_range
from polyscop.analysis.scev.operations import IntegerOperation
from polyscop.scop.construct import sets
from polyscop.scop.construct.domains import Domains
from polyscop.scop.construct.shapes import split

BITS = 64


def origin_shifts(
    domains: Domains, offsets: Iterable[Polynomial], sizes: Sequence[Polynomial]
) -> list[Polynomial]:
    """What to add to each subscript, to spread a start that all offsets share over the dimensions."""
    bounds = _loop_bounds(domains)
    starts = [_start(domains, split(offset, sizes), bounds) for offset in offsets]
    start = starts[0]
    is_shared = all((other - start).constant is not None for other in starts)
    is_small = all(fits(value, type_range(BITS, signed=True)) for value in (start, *sizes))
    if start.constant is not None or not is_shared or not is_small:
        return [Polynomial()] * (len(sizes) + 1)
    shifts, rest = [], start
    for size in reversed(sizes):
        shifts.append(Polynomial.of(IntegerOperation("srem", (rest, size), BITS)))
        rest = Polynomial.of(IntegerOperation("sdiv", (rest, size), BITS))
    shifts[0] -= start
    return [rest, *reversed(shifts)]


def _start(domains: Domains, subscripts: list[Polynomial], bounds: Container[Atom]) -> Polynomial:
    """The part of the last subscript that says where the matrix starts in its buffer; zero if none does."""
    *outer, last = subscripts
    if not outer or any(_free_part(domains, subscript, bounds).terms for subscript in outer):
        return Polynomial()
    if not domains.affine.values.is_fixed(last):
        return _free_part(domains, last, bounds)
    is_stepped = bool(domains.outline.premises)  # The first value of a variable with a variable step.
    return last if is_stepped and all(isinstance(atom, Unknown) for atom in last.atoms) else Polynomial()


def _loop_bounds(domains: Domains) -> set[Atom]:
    parameters = domains.affine.parameters.by_value
    names = {name for loop in domains.outline.loops for name in sets.parameters_in(domains[loop.header])}
    return {atom for value in parameters if parameters[value].name in names for atom in value.atoms}


def _free_part(domains: Domains, subscript: Polynomial, bounds: Container[Atom]) -> Polynomial:
    """The terms of `subscript` that consist of fixed variables which bound no loop."""
    values = domains.affine.values
    return Polynomial(
        (term, coefficient)
        for term, coefficient in subscript.terms.items()
        if term and all(isinstance(a, Unknown) and values.is_fixed(a) and a not in bounds for a in term)
    )

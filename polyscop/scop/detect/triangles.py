"""Model a packed triangle as an array of two dimensions.

    l[i*(i + 1)/2 + j]       row i starts at l + 8*(i*i + i)/2       ->   l[i, j]

Any such split gives the right address. It gives the right dependences if the rows that are touched lie apart,
which generated code tests.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from polyscop.analysis.scev import Division, Polynomial, divide
from polyscop.ir import Instruction, Load, Phi, Value
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.detect.row_starts import ROW, RowStarts, RowStep
from polyscop.scop.detect.values import RegionValues

_MOST_VARIABLES = 6  # In the halved product, each of which doubles the cases of its parity.


@dataclass(frozen=True, slots=True)
class _Split:
    """An offset as `start`, with `row` for `ROW`, plus `column`."""

    row: Polynomial
    start: Polynomial
    column: Polynomial


def with_triangles(values: RegionValues, references: Sequence[MemoryReference]) -> list[MemoryReference]:
    """The references, with rows for each array whose offsets are all one quadratic plus something affine."""
    by_base: dict[Value, list[MemoryReference]] = {}
    for reference in references:
        by_base.setdefault(reference.base, []).append(reference)
    rewritten: dict[MemoryReference, MemoryReference] = {}
    for base, own in by_base.items():
        splits = [None if r.starts or not r.type else _split(values, r) for r in own]
        if all(splits) and len(starts := {split.start for split in splits if split}) == 1:
            rows = RowStarts(base, (RowStep(starts.pop(), is_loaded=False),))
            for reference, split in zip(own, filter(None, splits), strict=True):
                values.hoist(reference.offset)
                rewritten[reference] = replace(reference, offset=split.column, rows=(split.row,), starts=rows)
    return [rewritten.get(reference, reference) for reference in references]


def _split(values: RegionValues, reference: MemoryReference) -> _Split | None:
    offset = reference.offset
    halves = [
        atom for atom in offset.atoms if isinstance(atom, Division) and _is_halved_product(values, atom)
    ]
    scale = offset.terms.get((halves[0],)) if len(halves) == 1 else None
    if scale is None:
        return None
    doubled = (offset - Polynomial.of(halves[0]) * scale) * 2 + halves[0].operand * scale
    for row in _factors(values, halves[0], reference):
        counter = next(atom for atom in row.atoms if values.is_counter(atom))
        square = doubled.terms.get((counter, counter), 0)
        parts = (doubled - row * row * square).split(counter)
        if parts is None or abs(square) != abs(scale) or abs(row.terms.get((counter,), 0)) != 1:
            continue
        # Rows grow by one element each. A factor of the row with parameters, as in `i*n`, is their length.
        length = (parts[1] - parts[1].terms.get((), 0)) * row.terms[counter,]
        start = Polynomial.of(ROW) * ROW * square + (length + abs(scale)) * ROW
        column = doubled - start.substitute({ROW: row})
        is_affine = all(len(term) == 1 or all(map(values.is_fixed, term)) for term in column.terms)
        if (
            is_affine
            and values.is_fixed(length)
            and column.common_factor % (2 * scale) == 0 == length.common_factor % (2 * scale)
        ):
            return _Split(row, divide("floordiv", start // abs(scale), 2) * abs(scale), column // 2)
    return None


def _is_halved_product(values: RegionValues, quotient: Division) -> bool:
    """Whether it halves a product of counters that is always even, so that it does not round."""
    terms, atoms = quotient.operand.terms, quotient.operand.atoms
    if quotient.divisor != 2 or quotient.kind not in ("div", "floordiv") or len(atoms) > _MOST_VARIABLES:
        return False
    cases = (dict(zip(atoms, bits, strict=True)) for bits in product((0, 1), repeat=len(atoms)))
    return any(sum(map(values.is_counter, term)) == 2 for term in terms) and all(
        sum(factor for term, factor in terms.items() if all(map(case.get, term))) % 2 == 0 for case in cases
    )


def _factors(values: RegionValues, half: Division, reference: MemoryReference) -> list[Polynomial]:
    """The candidates for the row: the factors of the source's own product, `i` before `i + 1`."""
    found, pending = [], [reference.pointer]
    for value in pending:
        if isinstance(value, Instruction) and value in values.region and not isinstance(value, Load | Phi):
            pending += [operand for operand in value.operands if operand not in pending]
            if value.opcode == "mul" and values.at(value, reference.block) == half.operand:
                found += [values.at(operand, reference.block) for operand in value.operands]
    moving = [factor for factor in found if any(map(values.is_counter, factor.atoms))]
    return sorted(moving, key=lambda factor: (len(factor.atoms), factor.terms.get((), 0)))

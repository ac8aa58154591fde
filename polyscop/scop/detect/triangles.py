"""Model a packed triangle as an array of two dimensions.

    l[i*(i + 1)/2 + j]       row i starts at l + 8*(i*i + i)/2       ->   l[i, j]

Any such split gives the right address. It gives the right dependences if the rows that are touched lie apart,
which generated code tests.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from polyscop.analysis.scev import Atom, Division, Iteration, Polynomial, Wrap, divide, modular, wrap
from polyscop.ir import Instruction, Load, Phi, Value
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.detect.row_starts import ROW, RowStarts, RowStep
from polyscop.scop.detect.values import RegionValues
from polyscop.scop.source_names import loop_variable

_ADDRESS_BITS = 64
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
        if all(splits) and len({split.start for split in splits if split}) == 1:
            for reference, split in zip(own, _aligned(values, list(filter(None, splits))), strict=True):
                values.hoist(reference.offset)
                rows = RowStarts(base, (RowStep(split.start, is_loaded=False),))
                is_plain = _low_bits(reference.offset) == reference.offset
                column = split.column if is_plain else wrap(split.column, _ADDRESS_BITS, signed=True)
                rewritten[reference] = replace(reference, offset=column, rows=(split.row,), starts=rows)
    return [rewritten.get(reference, reference) for reference in references]


def _aligned(values: RegionValues, splits: list[_Split]) -> list[_Split]:
    """The splits with rows shifted so that the columns are the source's variables, if one shift does it."""
    shifts = set()
    for split in splits:
        counters = [
            atom for atom in split.column.atoms if isinstance(atom, Iteration) and values.is_counter(atom)
        ]
        own = max(counters, key=lambda counter: counter.loop.depth, default=None)
        phi = loop_variable(own.loop) if own and own not in split.row.atoms else None
        variable = phi and values.evolution.modular(phi)
        if not (own and variable and variable.terms.get((own,)) == 1 and split.row.atom):
            return splits
        rest = split.column - variable * split.column.terms.get((own,), 0)
        shifts.add(rest.terms.get((split.row.atom,), 0))
    shift = shifts.pop() if len(shifts) == 1 else 0
    return [_Split(s.row, s.start + Polynomial.of(ROW) * shift, s.column - s.row * shift) for s in splits]


def _low_bits(offset: Polynomial) -> Polynomial:
    """The same address without wraps of 64 bits. That of a halved number is lost in an even multiple."""
    offset = modular(offset, _ADDRESS_BITS)

    def bare(atom: Atom) -> Polynomial | Atom:
        is_half = isinstance(atom, Division) and (atom.kind, atom.divisor) == ("floordiv", 2)
        if is_half and all(c % 2 == 0 for term, c in offset.terms.items() if atom in term):
            return divide("floordiv", modular(atom.operands[0], _ADDRESS_BITS), 2)
        return atom

    return offset.map_atoms(
        lambda atom: bare(atom) if any(isinstance(x, Wrap) for x in Polynomial.of(atom).walk()) else atom
    )


def _split(values: RegionValues, reference: MemoryReference) -> _Split | None:
    offset = _low_bits(reference.offset)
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
    """The candidates for the row: the factors of the source's own product, `i` before `i + 1`.

    A running sum has no product, and its row is the counter.
    """
    found, pending = [], [reference.pointer]
    for value in pending:
        if isinstance(value, Instruction) and value in values.region and not isinstance(value, Load | Phi):
            pending += [operand for operand in value.operands if operand not in pending]
            if value.opcode == "mul" and _low_bits(values.at(value, reference.block)) == half.operand:
                found += [_low_bits(values.at(operand, reference.block)) for operand in value.operands]
    moving = [factor for factor in found if any(map(values.is_counter, factor.atoms))]
    counters = list(filter(values.is_counter, half.operand.atoms))
    if not moving and len(counters) == 1:
        return [Polynomial.of(counters[0])]
    return sorted(moving, key=lambda factor: (len(factor.atoms), factor.terms.get((), 0)))

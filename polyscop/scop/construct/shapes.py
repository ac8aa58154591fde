"""Guess the shape of an array from its types and from the arithmetic of its addresses.

    base + 8*m*i + 8*j + 8*m        strides m and 1, so rows of m:  [i + 1][j]

Any guess gives subscripts that add up to the right address. It is a true shape only if they also stay
within their sizes, which the caller assumes or, failing that, tries the next guess.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count, pairwise

from polyscop.analysis.scev import Monomial, Polynomial
from polyscop.analysis.scev.quotients import divided, leading_term, term_order
from polyscop.ir import (
    I8,
    Alloca,
    ArrayType,
    Binary,
    Block,
    Cast,
    ConstantExpr,
    ConstantInt,
    DataLayout,
    GetElementPtr,
    GlobalVariable,
    Phi,
    StructType,
    Type,
    Value,
    is_sized,
    member_type,
    zero,
)
from polyscop.ir.debug_types import column_sizes, is_array, row_sizes
from polyscop.ir.debuginfo import is_fortran
from polyscop.scop.detect.references import MemoryReference
from polyscop.scop.detect.values import RegionValues
from polyscop.scop.source_names import in_source_variables, pointee_type

MAX_ADDRESS_STEPS = 32
MAX_INDEX_DEPTH = 10  # Of the arithmetic in one index.
MAX_SIZE_GUESSES = 6  # For one dimension.
MAX_DIVISIONS = 40  # For all dimensions of one array.


def typed_indices(pointer: Value, layout: DataLayout) -> list[tuple[Value, Type]]:
    """Each index on the way to `pointer` with the type that it counts, through pointer counters too."""
    found, pending = [], [pointer]
    for current in pending:
        if len(pending) > MAX_ADDRESS_STEPS:
            break
        if isinstance(current, Phi | Cast) and current.opcode in ("phi", "bitcast"):
            pending += [operand for operand in current.operands if operand not in pending]
        elif isinstance(current, GetElementPtr | ConstantExpr) and current.source_type is not None:
            pending += [operand for operand in current.operands[:1] if operand not in pending]
            type = current.source_type
            if all(index is zero(index.type) for index in current.operands[1:]):
                continue
            for position, index in enumerate(current.operands[1:] if is_sized(type) else ()):
                if position and isinstance(type, StructType) and isinstance(index, ConstantInt):
                    type = type.fields[index.value]
                else:
                    type = member_type(type, 0) if position else type
                    found += [(index, type)] if position or index is not zero(index.type) else []
    return found


def constant_strides(
    values: RegionValues, references: Sequence[MemoryReference], unit: int
) -> list[list[int]]:
    """Guesses at the bytes between rows, planes and so on, outermost first. The last guess is none."""
    function, base = values.region.entry.function, references[0].base
    layout = function.module.layout
    steps = [step for reference in references for step in typed_indices(reference.pointer, layout)]
    guesses = [
        [layout.size(type) for _, type in steps if isinstance(type, ArrayType)],
        column_sizes(function.module, pointee_type(function, base))
        if is_fortran(function)
        else row_sizes(function.module, pointee_type(function, base))[isinstance(base, Alloca) :],
    ]
    guesses.insert(0, guesses[0] + guesses[1])
    if any(type == I8 for _, type in steps) and unit > 1:  # An optimizer has turned types into bytes.
        guesses += [_row_sizes(base, layout), _counter_strides(values, references)]
    chains = [sorted({stride for stride in guess if stride > unit}, reverse=True) for guess in guesses]
    nested = [c for c in chains if c and all(outer % inner == 0 for outer, inner in pairwise([*c, unit]))]
    return [*map(list, dict.fromkeys(map(tuple, nested))), []]


def _row_sizes(base: Value, layout: DataLayout) -> list[int]:
    type = base.value_type if isinstance(base, GlobalVariable) else getattr(base, "allocated_type", None)
    sizes = []
    while isinstance(type, ArrayType) and is_sized(type):
        sizes.append(layout.size(type))
        type = type.element
    return sizes[1:]


def _counter_strides(values: RegionValues, references: Sequence[MemoryReference]) -> list[int]:
    """The constant steps of the counters in the `references`, without the smallest of each address."""
    found = []
    for reference in references:
        terms = reference.offset.terms.items()
        found += sorted({abs(c) for term, c in terms if len(term) == 1 and values.is_counter(term[0])})[1:]
    return found


def declared_strides(values: RegionValues, references: Sequence[MemoryReference]) -> list[Polynomial]:
    """The elements in each row, plane and so on of a variable-length array, by which C scales its indices."""
    function = values.region.entry.function
    if not is_array(function.module, pointee_type(function, references[0].base)):
        return []
    strides = (
        values.at(index.right, reference.block)
        for reference in references
        for index, _ in typed_indices(reference.pointer, function.module.layout)[1:]
        if isinstance(index, Binary) and index.opcode == "mul"
    )
    return [
        stride for stride in dict.fromkeys(strides) if values.is_fixed(stride) and stride.constant is None
    ]


def written_strides(
    values: RegionValues, references: Sequence[MemoryReference], unit: int
) -> list[Polynomial]:
    """What flat indices are scaled by in the source: 3 and 3*w for `(y*w + x)*3 + c`.

    A constant counts only if it scales a whole row, so `a[2*i*m + j]` and `a[i*m + j]` have the stride m.
    """
    layout = values.region.entry.function.module.layout
    found = dict.fromkeys(
        stride
        for reference in references
        for index, type in typed_indices(reference.pointer, layout)
        if layout.size(type) == unit
        for stride in _scales(values, index, reference.block, MAX_INDEX_DEPTH)
    )
    rows = [stride for stride in found if stride.constant is None]
    multiples = {a for a in rows for b in rows if (divided(a, b)[0].constant or 0) > 1}
    return [stride for stride in found if stride not in multiples]


def _scales(values: RegionValues, index: Value, block: Block, depth: int) -> list[Polynomial]:
    if not (depth and isinstance(index, Binary | Cast) and index in values.region):
        return []
    if index.opcode in ("add", "sub", "sext", "zext"):
        return [scale for operand in index.operands for scale in _scales(values, operand, block, depth - 1)]
    if index.opcode != "mul":
        return []
    factor = Polynomial.of(1)
    while isinstance(index, Binary) and index.opcode == "mul":
        left, right = (values.at(operand, block) for operand in index.operands)
        if values.is_fixed(left) == values.is_fixed(right):
            return []
        scale, index = (left, index.right) if values.is_fixed(left) else (right, index.left)
        factor *= scale
    inner = _scales(values, index, block, depth - 1)
    is_stride = factor.constant is None or (inner and factor.constant > 1)
    return [factor, *(factor * scale for scale in inner)] if is_stride else []


def sizes_between(strides: Sequence[Polynomial]) -> list[Polynomial]:
    """The sizes that give these strides, if each stride is a multiple of the next."""
    ordered = sorted(set(strides), key=lambda stride: term_order(leading_term(stride)[0]), reverse=True)
    ratios = [divided(outer, inner) for outer, inner in pairwise([*ordered, Polynomial.of(1)])]
    return [] if any(remainder.terms for _, remainder in ratios) else [size for size, _ in ratios]


def variable_sizes(values: RegionValues, offsets: Sequence[Polynomial]) -> Iterator[list[Polynomial]]:
    """Guesses at inner sizes, outermost first, that leave no counter multiplied by a parameter."""
    tried = count()

    def complete(offsets: Sequence[Polynomial], inner: list[Polynomial]) -> Iterator[list[Polynomial]]:
        strides = _strides(values, offsets)
        if not strides:
            yield inner
        written = _strides(values, [in_source_variables(offset) for offset in offsets])
        written = [stride for stride in written if set(stride.atoms) <= {a for s in strides for a in s.atoms}]
        for size in _size_guesses(written + strides)[:MAX_SIZE_GUESSES] if strides else ():
            if next(tried) < MAX_DIVISIONS and not any(
                _strides(values, divided(o, size)[1:]) for o in offsets
            ):
                yield from complete([divided(offset, size)[0] for offset in offsets], [size, *inner])

    return complete(list(dict.fromkeys(offsets)), [])


def _strides(values: RegionValues, offsets: Sequence[Polynomial]) -> list[Polynomial]:
    """What each thing that changes is multiplied by, where that is not a constant."""
    found = []
    for offset in offsets:
        factors: dict[Monomial, Polynomial] = {}
        for term, coefficient in offset.terms.items():
            changing = tuple(atom for atom in term if not values.is_fixed(atom))
            fixed = Polynomial([(tuple(atom for atom in term if atom not in changing), coefficient)])
            factors[changing] = factors.get(changing, Polynomial()) + fixed
        found += [stride for changing, stride in factors.items() if changing and stride.constant is None]
    return found


def _size_guesses(strides: Sequence[Polynomial]) -> list[Polynomial]:
    """The candidates for an inner size, best first.

    After the `strides` themselves come those without their common factor, for a[2*i][j], and their leading
    terms, for a[i][i].
    """
    whole = [stride if leading_term(stride)[1] > 0 else -stride for stride in strides]
    whole.sort(
        key=lambda s: (len(leading_term(s)[0]), len(s.terms), s.common_factor, abs(s.terms.get((), 0)))
    )
    reduced = [stride // stride.common_factor for stride in whole]
    leading = [Polynomial([(leading_term(stride)[0], 1)]) for stride in whole]
    return list(dict.fromkeys([*whole, *reduced, *leading]))


def split(offset: Polynomial, sizes: Sequence[Polynomial]) -> list[Polynomial]:
    """The subscripts for an offset in elements, in an array whose inner dimensions have these sizes."""
    subscripts = []
    for size in reversed(sizes):
        offset, subscript = divided(offset, size)
        subscripts.append(subscript)
    return [offset, *reversed(subscripts)]

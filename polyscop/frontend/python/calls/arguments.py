"""A call's arguments, as a signature to specialize on, words to pass, and parameters of the IR function.

An array is passed as its data and its extents. If it is not contiguous, the sizes of the block of memory
that it is a view of follow, so that `A[1:-1, ::2]` still has two true dimensions. Strides that fit no such
block are passed as they are.
"""

import weakref
from collections.abc import Hashable, Iterable, Iterator
from enum import Enum
from itertools import pairwise, product
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from polyscop import ir
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.source import Inlinable, unwrapping_hint
from polyscop.frontend.python.core.values import (
    ONE,
    ZERO,
    ArrayView,
    Axis,
    Bounds,
    Number,
    Object,
    Static,
    UnsignedInt,
    Unsupported,
    complex_number,
    constant,
    ir_type,
    is_named_tuple,
    limits,
    number_type,
    overlap,
    part_type,
    refuse_redefined,
)
from polyscop.frontend.python.primitives import geometry, integers
from polyscop.frontend.python.primitives.conversions import SMALL

_STATIC_CLASSES = (str, Enum, np.dtype, np.ufunc, BuiltinFunctionType)
_DROPPABLE_CLASSES = (type, FunctionType, Inlinable)  # A signature refers to these weakly.
_POSITIVE = (1e-30, 1e30)  # Far enough from zero and infinity for products of a few.
LONGEST_CONSTANT_STEP = 8
_MOST_OVERLAP_GUARDS = 120


class Nested(NamedTuple):
    """The layout of a view into a C-ordered block: its axes lie in `order` there, and move by `steps`."""

    order: tuple[int, ...]
    steps: tuple[int, ...]
    dimensions: int  # One more than the axes if the shortest stride is itself a size.
    is_regular: bool  # See `ArrayView`.


class Strided(NamedTuple):
    """A view that is passed with its strides, those of the axes in `order`."""

    order: tuple[int, ...]
    is_regular: bool


def classify(value: Any, words: list[Any], arrays: list[np.ndarray]) -> Hashable:
    """Return the signature entry for an argument, and append what is passed to `words` and `arrays`.

    `dispatch.inputs` does the same in native code.
    """
    kind: Any = type(value)
    if kind is int or kind is float or kind is bool:
        words.append(value)
        return UnsignedInt if kind is int and value >= 1 << 63 else kind
    if kind is np.ndarray or kind is np.memmap:
        flags = value.flags
        arrays.append(value)
        words.append(id(value))
        words += (shape := value.shape)
        layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else _strided(value, words)
        if shape == (1,) and value.strides[0] < 0:  # NumPy's loops notice even this.
            layout = _strided(value, words)
        return "array", value.dtype, value.ndim, flags.writeable, flags.aligned and layout
    if kind is complex or isinstance(value, np.complex64 | np.complex128):
        words += float(value.real), float(value.imag)
        return "complex", kind
    if isinstance(value, np.generic):
        words.append(value.item())
        return "number", value.dtype
    if kind is tuple:
        return "tuple", *[classify(item, words, arrays) for item in value]
    if is_named_tuple(value):
        return "named", kind, classify(tuple(value), words, arrays)
    if value is None or isinstance(value, _STATIC_CLASSES):
        return "static", kind, value
    if isinstance(value, _DROPPABLE_CLASSES):
        return "droppable", weakref.ref(value)
    return "other", kind, unwrapping_hint(value)


def droppable_objects(kinds: Iterable[Any]) -> Iterator[Any]:
    """The functions and classes that types from `classify` refer to weakly."""
    for kind in kinds:
        match kind:
            case ("droppable", reference):
                yield reference()
            case ("tuple", *items):
                yield from droppable_objects(items)
            case ("named", _, plain):
                yield from droppable_objects([plain])


def _strided(array: np.ndarray, words: list[Any]) -> Hashable:
    if any(stride % array.itemsize for stride in array.strides):
        return False
    strides = [stride // array.itemsize for stride in array.strides]
    order = tuple(sorted(range(array.ndim), key=lambda axis: -abs(strides[axis])))
    *outer, shortest = (abs(strides[axis]) for axis in order)
    is_regular = _has_distinct_elements(array) if outer else shortest > 0
    is_short = shortest <= LONGEST_CONSTANT_STEP
    chain = [*outer, 1] if is_short else [*outer, shortest, 1]
    if not shortest or any(longer % shorter for longer, shorter in pairwise(chain)):
        order = order if is_regular else tuple(range(array.ndim))
        words += [strides[axis] for axis in order]
        return Strided(order, is_regular)
    words += [longer // shorter for longer, shorter in pairwise(chain)]
    steps = [1 if stride > 0 else -1 for stride in strides]
    steps[order[-1]] *= shortest if is_short else 1
    if min(strides) < 0:  # The block starts at the lowest address, which is not that of the first element.
        words.append(sum((n - 1) * s for n, s in zip(array.shape, array.strides, strict=True) if s < 0))
    return Nested(order, tuple(steps), len(chain), is_regular)


def receive(code: Emitter, name: str, kind: Any) -> Object:
    """Add the parameters for an argument of a type that `classify` gave, and return its value."""
    match kind:
        case type():
            return _receive_number(code, name, kind)
        case ("number", dtype):
            return _receive_number(code, name, number_type(dtype))
        case ("complex", whole):
            parts = (_receive_number(code, f"{name}.{part}", part_type(whole)) for part in ("real", "imag"))
            return complex_number(whole, *parts)
        case ("named", named, plain):
            refuse_redefined(named)
            return tuple.__new__(named, receive(code, name, plain))
        case ("array", dtype, rank, is_writable, layout):
            return _receive_array(code, name, np.dtype(number_type(dtype)), rank, is_writable, layout)
        case ("tuple", *items):
            return tuple(receive(code, f"{name}.{position}", item) for position, item in enumerate(items))
        case ("static", _, value):
            return Static(value)
        case ("droppable", reference):
            return Static(reference())
    hint = kind[2] or "pass numbers, NumPy arrays, None, dtypes, functions or tuples of these"
    raise Unsupported(f"the argument {name} cannot be of type {kind[1].__name__}", hint)


def _receive_number(code: Emitter, name: str, kind: type, bounds: Bounds | None = None) -> Number:
    dtype, word = np.dtype(kind), f"w[{len(code.interface.word_kinds)}]"
    bounds = bounds or limits(dtype)
    value = code.interface.add_parameter(
        ir_type(dtype), name, {"f": "float", "u": "unsigned"}.get(dtype.kind, "int")
    )
    if len(code.interface.word_kinds) - 1 in code.findings.positive_words:
        bounds = _POSITIVE if code.prover.guard(f"{_POSITIVE[0]} <= {word} <= {_POSITIVE[1]}") else bounds
    if dtype.kind not in "iu":
        return Number(kind, value, bounds, formula=word * (dtype == np.float64))
    fixed = code.findings.fixed_words.get(len(code.interface.word_kinds) - 1)
    if fixed is not None and code.prover.guard(f"{word} == {fixed}"):
        return constant(kind(fixed))
    small = bounds if kind is UnsignedInt else overlap(bounds, SMALL)
    is_small = small == bounds or code.prover.guard(f"{small[0]} <= {word} <= {small[1]}")
    symbol = code.prover.symbol(small if is_small else bounds, word)
    number = integers.noted(code, integers.exactly(kind, value, Polynomial.of(symbol)))
    if dtype == np.int64:
        code.interface.integer_arguments[symbol.key] = integers.exactly(int, value, number.polynomial)
    return number


def _receive_array(
    code: Emitter, name: str, dtype: np.dtype, rank: int, is_writable: bool, layout: Any
) -> ArrayView:
    if not rank:
        raise Unsupported(f"the array {name} has no dimensions", f"pass {name}[()] or {name}.reshape(1)")
    if not layout:
        raise Unsupported(f"the elements of {name} are not aligned in memory", f"pass {name}.copy()")

    def sizes(label: str, count: int, least: int = 0) -> list[Number]:
        return [
            _receive_number(code, f"{name}.{label}{k}", int, (least, (1 << 63) - 1)) for k in range(count)
        ]

    pointer = code.interface.add_parameter(ir.PTR, name, "array")
    shape = sizes("shape", rank)
    order = list(range(rank))[:: -1 if layout == "F" else 1]
    axes, offsets = geometry.dense_axes(shape, order), [ZERO] * rank
    if isinstance(layout, Strided):
        strides, axes = tuple(sizes("stride", rank, -(1 << 63))), geometry.dense_axes(shape, layout.order)
    elif isinstance(layout, Nested):
        strides = geometry.nested_strides(code, sizes("pitch", layout.dimensions - 1, 1))
        axes = tuple(Axis(shape[k], layout.order.index(k), constant(layout.steps[k])) for k in range(rank))
        offsets = [ZERO] * layout.dimensions
        for axis in (axis for axis in axes if axis.step.constant < 0):
            last = integers.subtract(code, ONE, axis.extent, is_safe=True)
            offsets[axis.dimension] = integers.multiply(code, last, axis.step, is_safe=True)
        if min(layout.steps) < 0:
            code.interface.add_parameter(ir.I64, f"{name}.shift", "shift")
    else:
        strides = geometry.nested_strides(code, [shape[axis] for axis in order[1:]])
    number = len(code.interface.arrays)
    is_dense = layout in ("C", "F")
    code.interface.arrays_are_dense.append(is_dense)
    writable, owner = constant(int(is_writable)), constant(number)
    origins, is_regular = frozenset([number]), is_dense or layout.is_regular
    code.interface.arrays.append(
        ArrayView(dtype, pointer, strides, tuple(offsets), axes, writable, owner, origins, ZERO, is_regular)
    )
    return code.interface.arrays[-1]


def are_apart(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two arrays share no memory. The test of ownership is a quick path before asking NumPy."""
    return (a is not b and a.flags.owndata and b.flags.owndata) or not np.may_share_memory(a, b)


def _has_distinct_elements(array: np.ndarray) -> bool:
    """Whether no two elements share memory. False for a sliding window and the like."""
    reach = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach:
            return False
        reach += stride * (extent - 1)
    return True


def _apart(first: int, second: int) -> str:
    return f"apart(a[{min(first, second)}], a[{max(first, second)}])"


def assume_apart(code: Emitter, first: Iterable[Hashable], second: Iterable[Hashable]) -> bool:
    """Whether guards can ensure that arrays from the `first` and `second` origins share no memory."""
    pairs = list(product(first, second))
    passed = sorted((a, b) for a, b in pairs if isinstance(a, int) and isinstance(b, int))
    return all(a != b for a, b in pairs) and code.prover.guard(*(_apart(a, b) for a, b in passed))


def mark_unaliased(code: Emitter) -> None:
    """Give `noalias` to each array argument that guards keep apart from all that it could conflict with."""
    numbers = range(len(code.interface.arrays))
    conflicts = [
        (a, b)
        for a in numbers
        for b in range(a)
        if a in code.interface.written or b in code.interface.written
    ]
    may_guard = len(conflicts) <= _MOST_OVERLAP_GUARDS
    aliased = {k for pair in conflicts if not (may_guard and code.prover.guard(_apart(*pair))) for k in pair}
    for number in (number for number in numbers if number not in aliased):
        pointer = code.interface.arrays[number].pointer
        assert isinstance(pointer, ir.Argument)
        pointer.attributes.append("noalias")

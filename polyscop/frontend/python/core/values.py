"""What a Python expression stands for while its function is being lowered.

Besides these classes, a Python tuple is a tuple of such objects, a named tuple is an instance of its own
class that holds them, and a slice is a slice of them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from polyscop import ir
from polyscop.analysis.scev.polynomial import Polynomial

Object: TypeAlias = Any
Bounds = tuple[Any, Any]  # Both ends belong to the range. A float may be NaN whatever its bounds.


class UnsignedInt:
    """The type of a Python int that is held without a sign, since it may be as large as 2**64 - 1."""

    dtype = np.dtype(np.uint64)

    def __new__(cls, value: Any) -> Any:
        return int(value)


PYTHON_TYPES = (bool, int, UnsignedInt, float, complex)
NUMPY_TYPES = tuple(np.dtype(code).type for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split())


class Unsupported(Exception):
    """Code that cannot be compiled to do what the interpreter does. The place is added further up."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


@dataclass(frozen=True, slots=True)
class Limit:
    """The fact that a float lies within bounds."""

    value: ir.Value
    bounds: Bounds


Fact = Polynomial | Limit  # A polynomial states that it is not negative.


@dataclass(frozen=True, slots=True, eq=False)
class Number:
    """A Python or NumPy number, and what is known about it."""

    type: type
    value: ir.Value
    bounds: Bounds
    polynomial: Polynomial = field(default_factory=Polynomial)  # An integer's exact value.
    formula: str = ""  # For a double that depends on the arguments alone: how a guard computes it.
    casts: Mapping[np.dtype, Number] = field(default_factory=dict)  # Already computed; see `merging`.
    if_true: tuple[Fact, ...] = ()  # What a bool implies.
    if_false: tuple[Fact, ...] = ()
    parts: tuple[Number, ...] = ()  # Of a complex number, whose own `value` must not be used.

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.type)

    @property
    def is_python(self) -> bool:
        return self.type in PYTHON_TYPES

    @property
    def python_type(self) -> Any:
        """The class that the interpreter gives the number."""
        return int if self.type is UnsignedInt else self.type

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def constant(self) -> Any:
        """The interpreter's own object, if it is known now; otherwise None."""
        if self.parts:
            real, imag = (part.constant for part in self.parts)
            return None if real is None or imag is None else self.type(complex(real, imag))
        if not isinstance(self.value, ir.ConstantInt | ir.ConstantFloat):
            return None
        if self.is_integer:
            exact = self.polynomial.constant
            return None if exact is None else self.type(exact)
        return self.type(self.value.value)


@dataclass(frozen=True, slots=True)
class Axis:
    """An axis of a view: each index along it adds `step` to one subscript of the memory below."""

    extent: Number
    dimension: int
    step: Number


@dataclass(frozen=True, slots=True, eq=False)
class ArrayView:
    """A view of memory that keeps the memory's own dimensions, so that the model can see them.

    Element (i, j) of `A[1:, ::2]` has the subscripts (1 + i, 2*j), and is that many `strides` past `pointer`.
    """

    dtype: np.dtype
    pointer: ir.Value
    strides: tuple[Number, ...]  # In elements, one for each dimension of the memory.
    offsets: tuple[Number, ...]  # The subscripts of the view's first element.
    axes: tuple[Axis, ...]
    writable: Number
    owner: Number  # Which array of the call holds the memory, or minus the frame word of its pool slot.
    origins: frozenset[Hashable]  # The arguments (by number) and allocation sites that it may come from.
    is_new: Number  # 1 for an array that the kernel made, and 0 for an argument or any view.
    is_regular: bool = True  # No two elements overlap, and an axis in a later dimension has a shorter stride.

    @property
    def shape(self) -> tuple[Number, ...]:
        return tuple(axis.extent for axis in self.axes)


@dataclass(frozen=True, slots=True, eq=False)
class Elementwise:
    """An array expression that has not been computed yet. All of its sources have its shape."""

    dtype: np.dtype
    sources: tuple[ArrayView, ...]
    compute: Callable[[list[Number]], Number]  # From one element of each source.
    layout: Callable[[], Any]  # Works out how it would lie in memory; see `layouts`.

    @property
    def shape(self) -> tuple[Number, ...]:
        return self.sources[0].shape


@dataclass(frozen=True, slots=True, eq=False)
class Static:
    """Any other object that is known at compile time: None, a module, a function, a dtype, a string."""

    object: Any

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Static) and self.object is other.object

    def __hash__(self) -> int:
        return id(self.object)


@dataclass(frozen=True, slots=True, eq=False)
class OneOf:
    """A value whose type depends on the path taken. Exactly one member's condition holds."""

    members: tuple[tuple[ir.Value, Object], ...]


@dataclass(frozen=True, slots=True, eq=False)
class Range:
    start: Number
    stop: Number
    step: Number


class UnrolledItems(tuple["Object", ...]):
    """The items of an iterator over tuples. Unlike a tuple, it may be consumed only once."""


@dataclass(frozen=True, slots=True, eq=False)
class Items:
    """An iterator whose length is known before it starts."""

    length: Number
    item: Callable[[Number], Object]
    span: Range | None = None  # The same items as a range, if they are one.


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Flat(Items):
    """`array.flat`, which can also be indexed."""

    array: ArrayView


@dataclass(frozen=True, slots=True, eq=False)
class Grid:
    """An iterator over every index of a shape, in C order. Only a `for` loop can consume it."""

    shape: tuple[Number, ...]
    item: Callable[[tuple[Number, ...]], Object]


NONE, UNBOUND, MIXED = Static(None), Static(object()), Static(object())


def number_type(kind: Any) -> type:
    """The one class that stands for a Python or NumPy number type."""
    if any(kind is python for python in PYTHON_TYPES):
        return kind
    dtype = np.dtype(kind)
    canonical = np.dtype(dtype.str).type
    if canonical not in NUMPY_TYPES or not dtype.isnative:
        hint = "use bool, an integer, float32, float64, complex64 or complex128"
        raise Unsupported(f"the type {dtype} is not supported", hint)
    return canonical


@cache
def ir_type(dtype: np.dtype) -> ir.Type:
    if dtype.kind == "c":
        return ir.ArrayType(2, ir_type(np.finfo(dtype).dtype))
    if dtype.kind == "f":
        return ir.FLOAT if dtype.itemsize == 4 else ir.DOUBLE
    return ir.I1 if dtype.kind == "b" else ir.IntType(8 * dtype.itemsize)


@cache
def limits(dtype: np.dtype) -> Bounds:
    if dtype.kind in "fc":
        return -math.inf, math.inf
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def within(inner: Bounds, outer: Bounds) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def hull(*ranges: Bounds) -> Bounds:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def overlap(first: Bounds, second: Bounds) -> Bounds:
    """The common part, or the first range if there is none, which happens only in code that cannot run."""
    low, high = max(first[0], second[0]), min(first[1], second[1])
    return (low, high) if low <= high else first


def part_type(kind: type) -> type:
    """The type of the real part of a complex number."""
    return float if kind is complex else np.finfo(kind).dtype.type


def complex_number(kind: type, *parts: Number) -> Number:
    """A complex number from its real and its imaginary part."""
    dtype = np.dtype(kind)
    return Number(kind, ir.Poison.get(ir_type(dtype)), limits(dtype), parts=parts)


def constant(number: Any) -> Number:
    kind = UnsignedInt if type(number) is int and 1 << 63 <= number < 1 << 64 else number_type(type(number))
    dtype = np.dtype(kind)
    if dtype.kind == "c":
        return complex_number(kind, constant(number.real), constant(number.imag))
    if dtype.kind != "f":
        exact = int(number)
        return Number(kind, ir.constant(ir_type(dtype), exact), (exact, exact), Polynomial.of(exact))
    real = float(number)
    bounds = limits(dtype) if math.isnan(real) else (real, real)
    formula = f"({real!r})" if dtype.itemsize == 8 else ""
    return Number(kind, ir.constant(ir_type(dtype), real), bounds, formula=formula)


ZERO, ONE = constant(0), constant(1)


def is_array(value: Object) -> bool:
    return isinstance(value, ArrayView | Elementwise)


_CONTAINER_METHODS = ("__getitem__", "__iter__", "__reversed__", "__len__", "__bool__", "__contains__")


def is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def refuse_redefined(kind: type, methods: Sequence[str] = _CONTAINER_METHODS) -> None:
    """Refuse a class of named tuples that has its own version of any of these methods of a tuple."""
    for name in methods:
        if getattr(kind, name, None) is not getattr(tuple, name, None):
            raise Unsupported(f"{kind.__name__} has a {name} of its own, which a kernel cannot run")


def retupled(model: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple of `items`, which is a named one of the same class if `model` is."""
    return tuple.__new__(type(model) if is_named_tuple(model) else tuple, items)


def members(value: Object) -> tuple[tuple[ir.Value, Object], ...]:
    return value.members if isinstance(value, OneOf) else ((ir.TRUE, value),)


def restricted(value: Object, keep: Callable[[Object], bool]) -> Object:
    """Narrow a value to those of its members that `keep` accepts."""
    kept = tuple(member for member in members(value) if keep(member[1]))
    return OneOf(kept) if len(kept) > 1 else kept[0][1] if kept else value


def real_number(value: Object) -> Number:
    if number(value).is_complex:
        raise Unsupported(f"a real number is needed here, not {describe(value)}", "use .real or abs()")
    return value


def number(value: Object) -> Number:
    if not isinstance(value, Number):
        hint = "give the variable one kind of value on all paths" if isinstance(value, OneOf) else ""
        raise Unsupported(f"a number is needed here, not {describe(value)}", hint)
    return value


def numbers_in(value: Object) -> list[Number]:
    """The members of a value that must be a number on every path."""
    found = [member for _, member in members(value)]
    return found if all(isinstance(member, Number) for member in found) else [number(value)]


def static(value: Object, what: str) -> Any:
    """The Python object that a value is known to be at compile time."""
    if isinstance(value, tuple):
        return tuple(static(item, what) for item in value)
    if isinstance(value, Static) and value not in (UNBOUND, MIXED):
        return value.object
    if isinstance(value, Number) and value.constant is not None:
        return value.constant
    raise Unsupported(f"{what} must be a constant")


def describe(value: Object) -> str:
    """A value's type in the user's words."""
    match value:
        case Number():
            return f"a Python {value.python_type.__name__}" if value.is_python else f"a NumPy {value.dtype}"
        case ArrayView() | Elementwise():
            return f"a {len(value.shape)}-dimensional {value.dtype} array"
        case OneOf():
            return "a value that is either " + " or ".join(describe(item) for _, item in value.members)
        case Static(None):
            return "None"
        case Static() if value != MIXED:
            return f"an object of type {type(value.object).__name__}"
        case tuple():
            return f"a tuple of {len(value)}"
        case Range():
            return "a range"
        case Items() | Grid():
            return "an iterator"
        case slice():
            return "a slice"
    return "an object that differs from path to path" if value == MIXED else "a nested function"

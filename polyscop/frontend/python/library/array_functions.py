"""NumPy's functions that make arrays and views. Parameters are named as NumPy names them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from polyscop import ir
from polyscop.frontend.python.arrays import elementwise, indexing, layouts
from polyscop.frontend.python.arrays.allocation import allocate
from polyscop.frontend.python.arrays.elementwise import in_memory
from polyscop.frontend.python.calls import callbacks
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import (
    NONE,
    ONE,
    ZERO,
    ArrayView,
    Number,
    Object,
    OneOf,
    Static,
    UnsignedInt,
    Unsupported,
    constant,
    describe,
    is_array,
    limits,
    members,
    number,
    number_type,
    numbers_in,
    part_type,
    static,
)
from polyscop.frontend.python.flow.merging import choose, either, for_each_type
from polyscop.frontend.python.library import iteration, ufuncs
from polyscop.frontend.python.primitives import geometry, integers
from polyscop.frontend.python.primitives.conversions import cast, for_computing

C_ORDER, KEEP_ORDER = Static("C"), Static("K")
_FLOAT = np.dtype(float)


def array_of(code: Emitter, value: Object) -> ArrayView:
    if not is_array(value):
        raise Unsupported(f"an array is needed here, not {describe(value)}")
    return in_memory(code, value)


def dtype_of(value: Object, default: np.dtype) -> np.dtype:
    try:
        return default if value == NONE else np.dtype(number_type(np.dtype(static(value, "a dtype"))))
    except TypeError as error:
        raise Unsupported(str(error)) from None


def _layout(code: Emitter, order: Object, rank: int, model: Object = None) -> layouts.Layout:
    letter = static(order, "the order")
    if letter == "K" and model is not None:
        return layouts.like(code, model)
    if letter not in ("C", "F"):
        raise Unsupported(f"the order {letter!r} is not supported here")
    return layouts.fixed(range(rank)[:: 1 if letter == "C" else -1])


def _shape(code: Emitter, shape: Object) -> list[Number]:
    return [indexing.as_integer(code, extent) for extent in (shape if isinstance(shape, tuple) else [shape])]


def _axis(axis: Object, rank: int) -> int:
    known = static(axis, "an axis")
    if not isinstance(known, int | np.integer) or not -rank <= known < rank:
        raise Unsupported(f"{known!r} is not one axis of an array with {rank} dimensions")
    return int(known) % rank


def _result_type(operands: Sequence[Object], is_weak: bool) -> np.dtype:
    """NumPy's result type for these operands. It is refused if it would depend on the path taken."""
    found = set()
    for pick in (0, -1):
        picked = [x if is_array(x) else numbers_in(x)[pick] for x in operands]
        weak = [x.type(0) if is_weak and isinstance(x, Number) and x.is_python else x.dtype for x in picked]
        found.add(np.result_type(*weak))
    if len(found) > 1 or any(len(members(x)) > 2 for x in operands):
        raise Unsupported(
            "the type of this array would depend on the path taken", "convert the numbers first"
        )
    return found.pop()


def _as(code: Emitter, value: Object, dtype: np.dtype, convert: Callable[..., Number] = cast) -> Number:
    return for_each_type(code, lambda code, x: convert(code, number(x), dtype.type), value)


def _new(
    code: Emitter, dtype: np.dtype, shape: Sequence[Number], layout: layouts.Layout, content: Object
) -> ArrayView:
    """Allocate an array and fill it with `content`, or leave it uninitialized if that is None."""
    result = layouts.allocate(code, dtype, shape, layout, is_zeroed=content is ZERO)
    if is_array(content):
        elementwise.assign(code, result, content)
    elif content is not None and content is not ZERO:
        value = _as(
            code,
            content,
            dtype,
            lambda code, x, kind: (for_computing if x.python_type is int else cast)(code, x, kind),
        )
        elementwise.fill(code, result, lambda _: value)
    return result


def _maker(content: Number | None) -> Callable[..., ArrayView]:
    def make(code: Emitter, shape: Object, dtype: Object = NONE, order: Object = C_ORDER) -> ArrayView:
        extents = _shape(code, shape)
        return _new(code, dtype_of(dtype, _FLOAT), extents, _layout(code, order, len(extents)), content)

    return make


def full(
    code: Emitter, shape: Object, fill_value: Object, dtype: Object = NONE, order: Object = C_ORDER
) -> ArrayView:
    kind = _result_type([fill_value], is_weak=False) if dtype == NONE else dtype_of(dtype, _FLOAT)
    extents = _shape(code, shape)
    return _new(code, kind, extents, _layout(code, order, len(extents)), fill_value)


def full_like(
    code: Emitter, a: Object, fill_value: Object, dtype: Object = NONE, order: Object = KEEP_ORDER
) -> ArrayView:
    model = a if is_array(a) else array_of(code, a)
    return _new(
        code,
        dtype_of(dtype, model.dtype),
        model.shape,
        _layout(code, order, len(model.shape), model),
        fill_value,
    )


def _maker_like(content: Number | None) -> Callable[..., ArrayView]:
    return lambda code, a, dtype=NONE, order=KEEP_ORDER: full_like(code, a, content, dtype, order)


def arange(code: Emitter, *bounds: Object, dtype: Object = NONE) -> ArrayView:
    if not 1 <= len(bounds) <= 3 or _result_type([*bounds, ZERO], is_weak=False) != ZERO.dtype:
        raise Unsupported("np.arange is supported for integer bounds only")
    kind = dtype_of(dtype, ZERO.dtype)
    if kind.itemsize < 8 and kind != np.int32:
        raise Unsupported(f"np.arange is not supported for {kind}", "convert the result with .astype")
    items = iteration.items_of(code, iteration.make_range(code, *bounds))
    return elementwise.fill(code, allocate(code, kind, [items.length], [0]), lambda at: items.item(at[0]))


def array(code: Emitter, object: Object, dtype: Object = NONE) -> ArrayView:
    if is_array(object):
        return astype(code, object, dtype)
    shape, leaves = [], [object]
    while all(isinstance(leaf, tuple) and 0 < len(leaf) == len(leaves[0]) for leaf in leaves):
        shape.append(len(leaves[0]))
        leaves = [item for leaf in leaves for item in leaf]
    if any(map(is_array, leaves)):
        raise Unsupported("np.array cannot stack arrays in a kernel")
    kind = _result_type(leaves, is_weak=False) if dtype == NONE else dtype_of(dtype, _FLOAT)
    result = allocate(code, kind, list(map(constant, shape)), range(len(shape)))
    for position, leaf in zip(np.ndindex(*shape), leaves, strict=True):
        elementwise.assign(code, indexing.view(code, result, tuple(map(constant, position))), leaf)
    return result


def asarray(code: Emitter, a: Object, dtype: Object = NONE) -> Object:
    return a if is_array(a) and dtype_of(dtype, a.dtype) == a.dtype else array(code, a, dtype)


def astype(code: Emitter, a: Object, dtype: Object) -> Object:
    if not is_array(a):
        return _as(code, a, dtype_of(dtype, _FLOAT))
    return elementwise.copy(code, a, layouts.like(code, a), dtype_of(dtype, a.dtype))


def copy(code: Emitter, a: Object, order: Object = KEEP_ORDER) -> ArrayView:
    source = a if is_array(a) else array_of(code, a)
    return elementwise.copy(code, source, _layout(code, order, len(source.shape), source))


def fill(code: Emitter, a: Object, value: Object) -> Static:
    elementwise.assign(code, array_of(code, a), for_each_type(code, lambda _, x: number(x), value))
    return NONE


def where(code: Emitter, condition: Object, x: Object, y: Object, /) -> Object:
    if not any(map(is_array, (condition, x, y))):
        raise Unsupported("np.where needs an array", "for numbers, write `x if condition else y`")
    dtype = _result_type([x, y], is_weak=True)

    def compute(code: Emitter, test: Object, a: Object, b: Object) -> Number:
        holds, first, second = _as(code, test, np.dtype(bool)), _as(code, a, dtype), _as(code, b, dtype)
        return choose(code, [(holds.value, first), (code.inverse(holds.value), second)])

    return elementwise.combine(code, compute, dtype, condition, x, y)


def clip(code: Emitter, a: Object, a_min: Object, a_max: Object) -> Object:
    """`np.clip`. Between zeros of both signs, NumPy keeps the element if both limits are numbers."""
    if any(getattr(x, "dtype", _FLOAT).kind == "c" for y in (a, a_min, a_max) for _, x in members(y)):
        raise Unsupported("complex numbers have no order")
    if not is_array(a):
        a = for_each_type(code, lambda code, x: cast(code, number(x), x.dtype.type), a)
    if a_min == NONE and a_max == NONE:
        return ufuncs.apply(code, np.positive, a)
    operands = a, a_min, a_max
    if not isinstance(a, OneOf):
        a, a_min, a_max = _promoted_for_clip(code, a, a_min, a_max)
    has_numbers = not any(is_array(limit) or limit == NONE for limit in (a_min, a_max))
    for ufunc, limit in ((np.maximum, a_min), (np.minimum, a_max)):
        if limit != NONE:
            a = ufuncs.apply(code, ufunc, *((limit, a) if has_numbers else (a, limit)))
    return replace(a, layout=lambda: layouts.of_result(code, operands, a.shape)) if is_array(a) else a


def _promoted_for_clip(code: Emitter, a: Any, low: Object, high: Object) -> tuple[Object, Object, Object]:
    """Promote `a` to the type that it shares with the limits, and cap Python ints to its range."""
    if a.dtype.kind in "iu":
        least, most = limits(a.dtype)
        if isinstance(low, Number) and low.type is int:
            low = integers.maximum(code, low, constant(least))
        if isinstance(high, Number) and high.type is UnsignedInt:
            high = cast(
                code,
                integers.minimum(code, cast(code, high, np.uint64), constant(np.uint64(most))),
                a.dtype.type,
            )
        elif isinstance(high, Number) and high.type is int:
            high = integers.minimum(code, high, constant(min(most, 2**63 - 1)))
    dtype = _result_type([x for x in (a, low, high) if x != NONE], is_weak=True)

    def promoted(code: Emitter, x: Number) -> Number:
        return cast(code, x, dtype.type)

    return elementwise.combine(code, promoted, dtype, a) if is_array(a) else promoted(code, a), low, high


def transpose(code: Emitter, a: Object, axes: Object = NONE) -> ArrayView:
    source = array_of(code, a)
    rank = len(source.axes)
    order = [_axis(axis, rank) for axis in axes] if isinstance(axes, tuple) else list(range(rank))[::-1]
    if sorted(order) != list(range(rank)) or not (axes == NONE or isinstance(axes, tuple)):
        raise Unsupported("the axes must be a tuple that names each axis once")
    return geometry.transposed(source, order)


def moveaxis(code: Emitter, a: Object, source: Object, destination: Object) -> ArrayView:
    moved = array_of(code, a)
    order = list(range(len(moved.axes)))
    order.insert(_axis(destination, len(order)), order.pop(_axis(source, len(order))))
    return geometry.transposed(moved, order)


def flip(code: Emitter, m: Object, axis: Object = NONE) -> ArrayView:
    source = array_of(code, m)
    rank = len(source.axes)
    steps = [constant(-1) if axis == NONE or k == _axis(axis, rank) else NONE for k in range(rank)]
    return indexing.view(code, source, tuple(slice(NONE, NONE, step) for step in steps))


def expand_dims(code: Emitter, a: Object, axis: Object) -> ArrayView:
    source = array_of(code, a)
    before = [slice(NONE, NONE, NONE)] * _axis(axis, len(source.axes) + 1)
    return indexing.view(code, source, (*before, NONE))


def component(position: int, code: Emitter, val: Object) -> Object:
    """The real (0) or imaginary (1) part of a number or an array."""
    if not is_array(val):
        return for_each_type(code, partial(_component_of_number, position), val)
    if val.dtype.kind == "c":
        return geometry.part(code, array_of(code, val), position)
    return replace(full_like(code, val, ZERO), writable=ZERO) if position else val


def _component_of_number(position: int, code: Emitter, x: Object) -> Number:
    if number(x).is_complex:
        return replace(x.parts[position], type=part_type(x.type))
    real = cast(code, x, int) if x.type is bool else x
    return constant(real.type(0)) if position else real


def empty_rows(code: Emitter, a: ArrayView, count: Number) -> ArrayView:
    """Allocate the result of `a[indices]` for `count` indices. NumPy keeps the layout within each row."""
    row = replace(a, axes=a.axes[1:])
    layout = layouts.rearranged(layouts.like(code, row), range(-1, len(row.axes)))
    return layouts.allocate(code, a.dtype, [count, *row.shape], layout)


def is_c_contiguous(array: ArrayView) -> bool:
    return geometry.is_contiguous(array, range(len(array.axes)))


def happens_to_be_contiguous(code: Emitter, array: ArrayView) -> Number:
    """NumPy's `flags.c_contiguous` of an array that has elements, which may be known only at run time."""
    holds: ir.Value = ir.TRUE
    wanted = geometry.nested_strides(code, array.shape[1:])
    for extent, stride, size in zip(
        array.shape, geometry.flattened(code, array).strides, wanted, strict=True
    ):
        agrees = code.either(
            code.compare("eq", extent.value, 1), code.compare("eq", stride.value, size.value)
        )
        holds = code.both(holds, agrees)
    return ufuncs.boolean(holds)


def reshape(code: Emitter, a: Object, shape: Object, *more: Object) -> ArrayView:
    source, extents = array_of(code, a), _shape(code, (shape, *more) if more else shape)
    if not extents:
        raise Unsupported("arrays without dimensions are not supported", "use a number")
    size = geometry.product(code, source.shape)
    free = next((k for k, extent in enumerate(extents) if extent.constant == -1), None)
    given = [extent for k, extent in enumerate(extents) if k != free]
    wanted = reduce(lambda a, b: integers.multiply(code, a, b), given, ONE)
    if free is not None:
        extents[free] = integers.divide(code, size, wanted)[0]
    if not (
        code.assume(*(extent.polynomial for extent in given), *[wanted.polynomial - 1] * (free is not None))
        and code.assume_equal(size.polynomial, reduce(lambda a, b: a * b.polynomial, extents, ONE.polynomial))
    ):
        _check_size(code, size, extents, wanted if free is not None else ONE)
    if is_c_contiguous(source):
        return geometry.reshaped(code, source, extents)
    return either(
        code,
        happens_to_be_contiguous(code, source),
        lambda: geometry.reshaped(code, source, extents),
        lambda: _view_or_copy(code, source, extents),
    )


def _strides_of_view(array: np.ndarray, shape: tuple[int, ...]) -> list[int]:
    """The strides, in elements, of NumPy's view with this shape and then 1; all 0 if NumPy would copy."""
    try:
        return [*(stride // array.itemsize for stride in array.reshape(shape, copy=False).strides), 1]
    except ValueError:
        return [0] * (len(shape) + 1)


def _view_or_copy(code: Emitter, source: ArrayView, shape: Sequence[Number]) -> ArrayView:
    """Reshape an array that is not C-contiguous. NumPy is asked whether strides can express the result."""
    answer = allocate(code, ZERO.dtype, [constant(len(shape) + 1)], [0])
    callbacks.compute(code, _strides_of_view, answer, [source, tuple(shape)])
    *strides, is_view = (geometry.load(code, answer, [constant(k)]) for k in range(len(shape) + 1))
    return either(
        code,
        cast(code, is_view, bool),
        lambda: replace(geometry.reshaped(code, source, shape), strides=tuple(strides), is_regular=False),
        lambda: geometry.reshaped(code, copy(code, source, C_ORDER), shape),
    )


def _check_size(code: Emitter, size: Number, extents: Sequence[Number], divisor: Number) -> None:
    """Raise ValueError unless `extents` multiply to `size`. A product in floats catches a wrap."""
    is_wrong, total, estimate = code.compare("eq", divisor.value, 0), ONE.value, constant(1.0).value
    for extent in extents:
        is_wrong = code.either(is_wrong, code.compare("slt", extent.value, 0))
        total = code.binary("mul", total, extent.value)
        at_least_one = code.cast("sitofp", code.intrinsic("smax", extent.value, ONE.value), ir.DOUBLE)
        estimate = code.binary("fmul", estimate, at_least_one)
    is_wrong = code.either(is_wrong, code.compare("ogt", estimate, 2.0**62))
    is_wrong = code.either(is_wrong, code.compare("ne", total, size.value))
    code.check(is_wrong, ValueError, "cannot reshape array of size {} into this shape", size.value)


FUNCTIONS: dict[Any, Callable[..., Object]] = {
    **{
        getattr(np, f.__name__): f
        for f in (full, full_like, arange, array, asarray, astype, copy, where, clip)
    },
    **{getattr(np, f.__name__): f for f in (transpose, moveaxis, flip, expand_dims)},
    np.real: partial(component, 0),
    np.imag: partial(component, 1),
    np.reshape: lambda code, a, shape: reshape(code, a, shape),
    np.ndarray: lambda code, shape, dtype=NONE: _maker(None)(code, shape, dtype),
    np.empty: _maker(None),
    np.zeros: _maker(ZERO),
    np.ones: _maker(ONE),
    np.empty_like: _maker_like(None),
    np.zeros_like: _maker_like(ZERO),
    np.ones_like: _maker_like(ONE),
    np.ndarray.fill: fill,
    np.ndarray.reshape: reshape,
    np.ndarray.copy: lambda code, a, order=C_ORDER: copy(code, a, order),
    np.ndarray.transpose: lambda code, a, axes=NONE, *more: transpose(
        code, a, (axes, *more) if more else axes
    ),
}

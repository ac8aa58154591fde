"""Array expressions. A whole right-hand side becomes one loop nest, without temporaries.

NumPy computes the right-hand side before it stores anything. Storing as we go gives the same result if each
source is the target itself, element for element, or shares no element with it. If neither can be proved,
the result goes through a temporary.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice

import numpy as np

from polyscop.frontend.python.arrays import layouts
from polyscop.frontend.python.arrays.indexing import ELLIPSIS, require_writable
from polyscop.frontend.python.calls import callbacks
from polyscop.frontend.python.calls.arguments import assume_apart
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import (
    ONE,
    ZERO,
    ArrayView,
    Axis,
    Elementwise,
    Number,
    Object,
    Unsupported,
    describe,
    is_array,
    number,
)
from polyscop.frontend.python.flow.loops import nest
from polyscop.frontend.python.flow.merging import for_each_type
from polyscop.frontend.python.primitives import geometry, integers
from polyscop.frontend.python.primitives.conversions import cast, for_storing

_MISMATCH = "operands could not be broadcast together: extents {} and {}"


def as_expression(code: Emitter, value: ArrayView | Elementwise) -> Elementwise:
    if isinstance(value, Elementwise):
        return value
    return Elementwise(value.dtype, (value,), lambda elements: elements[0], lambda: layouts.like(code, value))


def _is(code: Emitter, a: Number, b: Number) -> Number:
    return integers.compare(code, operator.eq, a, b)


def _common_extent(code: Emitter, a: Number, b: Number) -> Number:
    if 1 in (a.constant, b.constant):
        return b if a.constant == 1 else a
    if code.assume_equal(a.polynomial, b.polynomial) or code.assume_equal(b.polynomial, ONE.polynomial):
        return a
    return (
        b if code.assume_equal(a.polynomial, ONE.polynomial) else integers.pick(code, _is(code, a, ONE), b, a)
    )


def common_shape(code: Emitter, shapes: Sequence[Sequence[Number]]) -> list[Number]:
    """The shape that `shapes` broadcast to. `broadcast` checks that they can."""
    return [
        reduce(lambda a, b: _common_extent(code, a, b), (own[axis] for own in shapes if len(own) >= -axis))
        for axis in range(-max(map(len, shapes)), 0)
    ]


def _stretched(code: Emitter, axis: Axis, extent: Number) -> Axis:
    own = axis.extent
    if own.constant != 1 and code.assume_equal(own.polynomial, extent.polynomial):
        return replace(axis, extent=extent)
    if code.assume_equal(own.polynomial, ONE.polynomial):
        return Axis(extent, axis.dimension, ZERO)
    is_single = _is(code, own, ONE)
    agrees = code.either(is_single.value, _is(code, own, extent).value)
    code.check(code.inverse(agrees), ValueError, _MISMATCH, own.value, extent.value)
    return Axis(extent, axis.dimension, integers.pick(code, is_single, ZERO, axis.step))


def broadcast(code: Emitter, value: ArrayView | Elementwise, shape: Sequence[Number]) -> Elementwise:
    """Broadcast an array or expression to `shape`. Leading axes beyond that rank must have one element."""

    def one(source: ArrayView) -> ArrayView:
        extra = len(source.axes) - len(shape)
        axes = [Axis(ONE, 0, ZERO)] * -extra + list(source.axes)
        stretched = [_stretched(code, *pair) for pair in zip(axes, [*[ONE] * extra, *shape], strict=True)]
        return replace(source, axes=tuple(stretched[max(extra, 0) :]))

    return rearranged(as_expression(code, value), one)


def combine(
    code: Emitter, function: Callable[..., Number], dtype: np.dtype, *operands: Object
) -> Elementwise:
    """`function(code, *elements)` at each index. Operands that are not arrays are passed as they are."""
    shape = common_shape(code, [operand.shape for operand in operands if is_array(operand)])
    parts = [broadcast(code, operand, shape) if is_array(operand) else operand for operand in operands]
    place = code.place

    def compute(elements: list[Number]) -> Number:
        rest = iter(elements)
        own = [x.compute(list(islice(rest, len(x.sources)))) if is_array(x) else x for x in parts]
        with code.at(place):
            return function(code, *own)

    sources = tuple(source for x in parts if is_array(x) for source in x.sources)
    return Elementwise(dtype, sources, compute, lambda: layouts.of_result(code, operands, shape))


def rearranged(value: Elementwise, change: Callable[[ArrayView], ArrayView]) -> Elementwise:
    """The same expression on other views of its sources. It keeps the layout that it had."""
    return replace(value, sources=tuple(map(change, value.sources)))


def element(code: Emitter, value: Elementwise, indices: Sequence[Number]) -> Number:
    return value.compute([geometry.load(code, source, indices) for source in value.sources])


def fill(code: Emitter, target: ArrayView, value_at: Callable[[list[Number]], Number]) -> ArrayView:
    with nest(code, target.shape, geometry.memory_order(target)) as indices:
        geometry.store(code, target, indices, cast(code, value_at(indices), target.dtype.type))
    return target


def copy(
    code: Emitter, value: ArrayView | Elementwise, layout: layouts.Layout, dtype: np.dtype | None = None
) -> ArrayView:
    target = layouts.allocate(code, value.dtype if dtype is None else dtype, value.shape, layout)
    return fill(code, target, lambda indices: element(code, as_expression(code, value), indices))


def detached(code: Emitter, value: Elementwise, target: ArrayView) -> Elementwise:
    """Return `value`, through a temporary if storing to `target` element by element could change it."""
    if all(is_harmless(code, target, source) for source in value.sources):
        return value
    return as_expression(code, copy(code, value, layouts.fixed(geometry.memory_order(target))))


def in_memory(code: Emitter, value: Object) -> Object:
    """Compute an array expression now. Anything else is returned as it is."""
    return copy(code, value, value.layout()) if isinstance(value, Elementwise) else value


def assign(code: Emitter, target: ArrayView, value: Object) -> None:
    """`target[...] = value`, where the target may be a single element."""
    require_writable(code, target)
    if not is_array(value):
        stored = for_each_type(code, lambda code, x: for_storing(code, number(x), target.dtype.type), value)
        fill(code, target, lambda _: stored)
        return
    if not target.axes:
        raise Unsupported(f"an element cannot be set to {describe(value)}")
    if len(target.axes) > 1 and _may_overlap_itself(code, target):  # NumPy's order decides which store lasts.
        callbacks.update(code, operator.setitem, target, ELLIPSIS, in_memory(code, value))
        return
    expression = detached(code, broadcast(code, value, target.shape), target)
    fill(code, target, lambda indices: element(code, expression, indices))


def _may_overlap_itself(code: Emitter, array: ArrayView) -> bool:
    return any(isinstance(k, int) and not code.interface.arrays[k].is_regular for k in array.origins)


def is_harmless(code: Emitter, target: ArrayView, source: ArrayView) -> bool:
    """Whether storing to an element of the target changes no other element of the source."""
    if target.pointer is not source.pointer or [s.polynomial for s in target.strides] != [
        s.polynomial for s in source.strides
    ]:
        return assume_apart(code, target.origins, source.origins)
    if _geometry(target) == _geometry(source):
        return not _may_overlap_itself(code, target)
    if any(isinstance(k, int) and not code.interface.arrays_are_dense[k] for k in target.origins):
        return False
    spans = [(_span(target, dimension), _span(source, dimension)) for dimension in range(len(target.strides))]
    gaps = [x[0] - y[1] - 1 for a, b in spans if a and b for x, y in ((a, b), (b, a))]
    return any(code.proves(gap) for gap in gaps) or any(code.assume(gap) for gap in gaps)


def _geometry(array: ArrayView) -> list:
    moving = [(k, a.dimension, a.step.polynomial) for k, a in enumerate(array.axes) if a.extent.constant != 1]
    return [*(offset.polynomial for offset in array.offsets), *moving]


def _span(array: ArrayView, dimension: int) -> tuple | None:
    """The least and the greatest subscript in one dimension, if the steps along it are constant."""
    low = high = array.offsets[dimension].polynomial
    for axis in (axis for axis in array.axes if axis.dimension == dimension):
        if axis.step.constant is None:
            return None
        reach = (axis.extent.polynomial - 1) * axis.step.constant
        low, high = (low, high + reach) if axis.step.constant > 0 else (low + reach, high)
    return low, high

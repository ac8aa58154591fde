"""Addresses and rearranged views. Nothing here checks an index."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from polyscop import ir
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.prover import formula
from polyscop.frontend.python.core.values import (
    ONE,
    ZERO,
    ArrayView,
    Axis,
    Number,
    complex_number,
    constant,
    ir_type,
    part_type,
)
from polyscop.frontend.python.primitives import integers, windows


def product(code: Emitter, extents: Sequence[Number]) -> Number:
    """Multiply the extents of an existing array. That cannot overflow."""
    return reduce(lambda a, b: integers.multiply(code, a, b, is_safe=True), extents, ONE)


def nested_strides(code: Emitter, sizes: Sequence[Number]) -> tuple[Number, ...]:
    """The strides of memory whose dimensions after the first have these sizes."""
    return tuple(product(code, sizes[k:]) for k in range(len(sizes) + 1))


def dense_axes(shape: Sequence[Number], order: Sequence[int]) -> tuple[Axis, ...]:
    return tuple(Axis(extent, order.index(axis), ONE) for axis, extent in enumerate(shape))


def memory_order(array: ArrayView) -> list[int]:
    """The axes from the one with the longest stride to the one with the shortest, as far as is known."""
    return sorted(range(len(array.axes)), key=lambda axis: array.axes[axis].dimension)


def _element_type(array: ArrayView) -> ir.Type:
    return ir.I8 if array.dtype.kind == "b" else ir_type(array.dtype)


def moved(code: Emitter, offsets: Sequence[Number], axis: Axis, index: Number) -> tuple[Number, ...]:
    """The subscripts `offsets` after a move of `index` elements along `axis`, which must stay in bounds."""
    distance = integers.multiply(code, index, axis.step, is_safe=True)
    result = list(offsets)
    result[axis.dimension] = integers.add(code, distance, offsets[axis.dimension], is_safe=True)
    return tuple(result)


def address(
    code: Emitter, array: ArrayView, indices: Sequence[Number], flags: Sequence[str] = ("inbounds",)
) -> ir.Value:
    """The address of an element: one `getelementptr` for each dimension, as clang emits for a VLA."""
    offsets, pointer = array.offsets, array.pointer
    for axis, index in zip(array.axes, indices, strict=True):
        offsets = moved(code, offsets, axis, index)
    for offset, stride in zip(offsets, array.strides, strict=True):
        if offset.constant != 0:
            windows.note_subscript(code, offset.polynomial)
            distance = integers.multiply(code, offset, stride, is_safe=True)
            pointer = code.offset(_element_type(array), pointer, distance.value, *flags)
    return pointer


def load(code: Emitter, array: ArrayView, indices: Sequence[Number] = ()) -> Number:
    if array.dtype.kind == "c":
        return complex_number(array.dtype.type, *(load(code, part(code, array, k), indices) for k in (0, 1)))
    value = code.insert(ir.Load(_element_type(array), address(code, array, indices), array.dtype.itemsize))
    return integers.unknown(
        code, array.dtype.type, code.compare("ne", value, 0) if array.dtype.kind == "b" else value
    )


def store(code: Emitter, array: ArrayView, indices: Sequence[Number], number: Number) -> None:
    if number.is_complex:
        for position, own in enumerate(number.parts):
            store(code, part(code, array, position), indices, own)
        return
    code.interface.written.update(dict.fromkeys(array.origins))
    value = code.cast("zext", number.value, _element_type(array))
    stored = code.insert(ir.Store(value, address(code, array, indices), array.dtype.itemsize))
    if array.dtype.kind in "iu":
        code.ranges.spreads[stored] = _spread(code, array, indices)


def _spread(code: Emitter, array: ArrayView, indices: Sequence[Number]) -> set[ir.Block]:
    """The headers of the open loops in which each iteration names another element by these indices."""
    is_dense = all(code.interface.arrays_are_dense[k] for k in array.origins if isinstance(k, int))
    is_fixed = isinstance(array.pointer, ir.Argument) and all(formula(s.polynomial) for s in array.strides)
    subscripts = [offset.polynomial for offset in array.offsets]
    for axis, index in zip(array.axes, indices, strict=True):
        subscripts[axis.dimension] += axis.step.polynomial * index.polynomial
    counters, told = {loop.counter: loop.header for loop in code.loops}, {}
    for subscript in subscripts * len(subscripts) if is_dense and is_fixed else ():
        varying = [x for x in subscript.atoms if x not in told and not formula(Polynomial.of(x))]
        parts = subscript.split(varying[0]) if len(varying) == 1 and varying[0] in counters else None
        if parts and parts[1].constant:
            told[varying[0]] = counters[varying[0]]
    return set(told.values())


def flattened(code: Emitter, array: ArrayView) -> ArrayView:
    """The same view as NumPy describes it: the address of its first element, and a stride for each axis."""
    zeros = (ZERO,) * len(array.axes)
    return replace(
        array,
        pointer=address(code, array, zeros, flags=()),
        strides=tuple(
            integers.multiply(code, axis.step, array.strides[axis.dimension]) for axis in array.axes
        ),
        offsets=zeros,
        axes=dense_axes(array.shape, range(len(zeros))),
        is_regular=False,
    )


def section(code: Emitter, array: ArrayView, indices: Sequence[Number], free: Sequence[int]) -> ArrayView:
    """The view along the `free` axes that starts at `indices`, which are zero for those."""
    offsets = array.offsets
    for axis, index in zip(array.axes, indices, strict=True):
        offsets = moved(code, offsets, axis, index)
    return replace(array, offsets=offsets, axes=tuple(array.axes[k] for k in free), is_new=ZERO)


def restrided(
    code: Emitter, array: ArrayView, offset: Number, shape: Sequence[Number], strides: Sequence[Number]
) -> ArrayView:
    """Any view of an array's memory, which starts `offset` elements from its first."""
    return replace(
        array,
        pointer=code.offset(_element_type(array), flattened(code, array).pointer, offset.value),
        strides=tuple(strides),
        offsets=(ZERO,) * len(shape),
        axes=dense_axes(shape, range(len(shape))),
        is_new=ZERO,
        is_regular=False,
    )


def part(code: Emitter, array: ArrayView, position: int) -> ArrayView:
    """The real (0) or imaginary (1) parts of a complex array, whose memory thus gains a dimension of two."""
    strides = (integers.multiply(code, stride, constant(2), is_safe=True) for stride in array.strides)
    return replace(
        array,
        dtype=np.dtype(part_type(array.dtype.type)),
        strides=(*strides, ONE),
        offsets=(*array.offsets, constant(position)),
        is_new=ZERO,
    )


def cells(code: Emitter, dtype: np.dtype, count: int) -> ArrayView:
    """A vector in new words of the frame, through which numbers can be passed by address."""
    pointer = code.frame_word(code.frame.reserve_words(-(-count * dtype.itemsize // 8)))
    axes = dense_axes([constant(count)], [0])
    return ArrayView(dtype, pointer, (ONE,), (ZERO,), axes, ONE, ZERO, frozenset(), is_new=ZERO)


def cell_with(code: Emitter, number: Number) -> ArrayView:
    """An array without axes in the frame, which holds `number`."""
    cell = replace(cells(code, number.dtype, 1), axes=())
    store(code, cell, (), number)
    return cell


def transposed(array: ArrayView, axes: Sequence[int]) -> ArrayView:
    return replace(array, axes=tuple(array.axes[axis] for axis in axes), is_new=ZERO)


def is_contiguous(array: ArrayView, order: Sequence[int]) -> bool:
    """Whether the elements certainly follow one another in memory when the axes are taken in this order."""
    size = ONE.polynomial
    for axis in (array.axes[k] for k in reversed(order)):
        stride = axis.step.polynomial * array.strides[axis.dimension].polynomial
        if axis.extent.constant != 1 and stride != size:
            return False
        size *= axis.extent.polynomial
    return True


def is_dense(array: ArrayView) -> bool:
    """Whether the elements certainly follow one another in memory in some order of the axes."""
    return is_contiguous(array, memory_order(array))


def reshaped(code: Emitter, array: ArrayView, shape: Sequence[Number]) -> ArrayView:
    """View a C-contiguous array with another shape of the same size."""
    return replace(
        array,
        pointer=address(code, array, [ZERO] * len(array.axes), flags=()),
        strides=nested_strides(code, shape[1:]),
        offsets=(ZERO,) * len(shape),
        axes=dense_axes(shape, range(len(shape))),
        is_new=ZERO,
        is_regular=True,
    )

"""Addresses and rearranged views. Nothing here checks an index."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from polyscop import ir
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.frontend.python import integers
from polyscop.frontend.python.emitter import Emitter
from polyscop.frontend.python.prover import formula
from polyscop.frontend.python.values import ONE, ZERO, Array, Axis, Scalar, ir_type


def product(code: Emitter, extents: Sequence[Scalar]) -> Scalar:
    """The size of an array that exists, which therefore fits."""
    return reduce(lambda a, b: integers.multiply(code, a, b, is_safe=True), extents, ONE)


def nested_strides(code: Emitter, sizes: Sequence[Scalar]) -> tuple[Scalar, ...]:
    """The strides of memory whose dimensions after the first have these sizes."""
    return tuple(product(code, sizes[k:]) for k in range(len(sizes) + 1))


def dense_axes(shape: Sequence[Scalar], order: Sequence[int]) -> tuple[Axis, ...]:
    return tuple(Axis(extent, order.index(axis), ONE) for axis, extent in enumerate(shape))


def memory_order(array: Array) -> list[int]:
    """The axes from the one with the longest stride to the one with the shortest, as far as is known."""
    return sorted(range(len(array.axes)), key=lambda axis: array.axes[axis].dimension)


def _element_type(array: Array) -> ir.Type:
    return ir.I8 if array.dtype.kind == "b" else ir_type(array.dtype)


def moved(code: Emitter, offsets: Sequence[Scalar], axis: Axis, index: Scalar) -> tuple[Scalar, ...]:
    """The subscripts after going `index` elements along an axis, without leaving it."""
    distance = integers.multiply(code, index, axis.step, is_safe=True)
    result = list(offsets)
    result[axis.dimension] = integers.add(code, distance, offsets[axis.dimension], is_safe=True)
    return tuple(result)


def address(
    code: Emitter, array: Array, indices: Sequence[Scalar], flags: Sequence[str] = ("inbounds",)
) -> ir.Value:
    """One `getelementptr` for each dimension, as clang emits for a variable-length array."""
    offsets, pointer = array.offsets, array.pointer
    for axis, index in zip(array.axes, indices, strict=True):
        offsets = moved(code, offsets, axis, index)
    for offset, stride in zip(offsets, array.strides, strict=True):
        if offset.constant != 0:
            distance = integers.multiply(code, offset, stride, is_safe=True)
            pointer = code.offset(_element_type(array), pointer, distance.value, *flags)
    return pointer


def load(code: Emitter, array: Array, indices: Sequence[Scalar] = ()) -> Scalar:
    value = code.insert(ir.Load(_element_type(array), address(code, array, indices), array.dtype.itemsize))
    return integers.unknown(
        code, array.dtype.type, code.compare("ne", value, 0) if array.dtype.kind == "b" else value
    )


def store(code: Emitter, array: Array, indices: Sequence[Scalar], number: Scalar) -> None:
    code.written.update(dict.fromkeys(array.origins))
    value = code.cast("zext", number.value, _element_type(array))
    stored = code.insert(ir.Store(value, address(code, array, indices), array.dtype.itemsize))
    if array.dtype.kind in "iu":
        code.spreads[stored] = _spread(code, array, indices)


def _spread(code: Emitter, array: Array, indices: Sequence[Scalar]) -> set[ir.Block]:
    """The headers of the open loops whose counters can be told from the element that these indices name."""
    is_dense = all(code.arrays_are_dense[k] for k in array.origins if isinstance(k, int))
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


def flattened(code: Emitter, array: Array) -> Array:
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


def transposed(array: Array, axes: Sequence[int]) -> Array:
    return replace(array, axes=tuple(array.axes[axis] for axis in axes), is_new=ZERO)


def is_contiguous(array: Array, order: Sequence[int]) -> bool:
    """Whether the elements certainly follow one another in memory when the axes are taken in this order."""
    size = ONE.polynomial
    for axis in (array.axes[k] for k in reversed(order)):
        stride = axis.step.polynomial * array.strides[axis.dimension].polynomial
        if axis.extent.constant != 1 and stride != size:
            return False
        size *= axis.extent.polynomial
    return True


def is_dense(array: Array) -> bool:
    """Whether the elements certainly follow one another in memory in some order of the axes."""
    return is_contiguous(array, memory_order(array))


def reshaped(code: Emitter, array: Array, shape: Sequence[Scalar]) -> Array:
    """Another view of C-contiguous elements."""
    return replace(
        array,
        pointer=address(code, array, [ZERO] * len(array.axes), flags=()),
        strides=nested_strides(code, shape[1:]),
        offsets=(ZERO,) * len(shape),
        axes=dense_axes(shape, range(len(shape))),
        is_new=ZERO,
        is_regular=True,
    )

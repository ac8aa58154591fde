"""`np.dot`, `np.matmul` and `@`.

Products of floats go to the loop behind `np.matmul`, which calls BLAS as NumPy would. `np.dot` makes the same
calls of BLAS, but first copies operands that BLAS cannot take as they are. Products of integers are loops of
the kernel. So are those of floats under `reassociate`, except one of two matrices outside any loop, which
BLAS does on all cores.
"""

import operator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from polyscop.frontend.python.arrays import elementwise, inner_loops, layouts
from polyscop.frontend.python.calls import callbacks
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import (
    ONE,
    ZERO,
    ArrayView,
    Axis,
    Number,
    Object,
    Unsupported,
    describe,
    is_array,
)
from polyscop.frontend.python.flow.loops import nest
from polyscop.frontend.python.flow.merging import either
from polyscop.frontend.python.library import delegation, operators, reductions, ufuncs
from polyscop.frontend.python.primitives import geometry, integers

_SINGLE = Axis(ONE, 0, ZERO)
_C_ORDER = layouts.fixed([0, 1])


def _product(function: Any, code: Emitter, a: Object, b: Object, /) -> Object:
    if not (is_array(a) and is_array(b)):
        raise Unsupported(f"a matrix product needs two arrays, not {describe(a)} and {describe(b)}")
    dtype, ranks = np.result_type(a.dtype, b.dtype), (len(a.shape), len(b.shape))
    if max(ranks) > 2 and function is np.dot:
        return delegation.call(code, function, [a, b], {})
    _require_equal(code, a.shape[-1], b.shape[-min(2, ranks[1])])
    may_reorder = code.reassociate and (ranks != (2, 2) or code.loops)
    if max(ranks) <= 2 and (dtype.kind not in "fc" or may_reorder):
        return _by_loops(code, a, b, dtype)
    left, right = (elementwise.in_memory(code, x) for x in (a, b))
    if any(x.dtype != dtype and x.axes[1:] for x in (left, right)):  # Only NumPy knows its copy's layout.
        return delegation.call(code, function, [left, right], {}, _result_shape(code, left, right))
    left, right = (x if x.dtype == dtype else elementwise.copy(code, x, {}, dtype) for x in (left, right))
    return (_matmul if function is np.matmul else _dot)(code, left, right)


def _require_equal(code: Emitter, first: Number, second: Number) -> None:
    if not code.assume_equal(first.polynomial, second.polynomial):
        differs = integers.compare(code, operator.ne, first, second).value
        message = "the shapes of a matrix product are not aligned: extents {} and {}"
        code.check(differs, ValueError, message, first.value, second.value)


def _by_loops(code: Emitter, a: Object, b: Object, dtype: np.dtype) -> Object:
    """Sum `a[:, :, None] * b[None, :, :]` along the middle, without the axes that a vector lacks."""
    if a.shape[1:] or b.shape[1:]:  # An expression would be computed once for each row or column.
        a, b = (elementwise.in_memory(code, x) for x in (a, b))
    rows, columns, depth = len(a.shape) - 1, len(b.shape) - 1, a.shape[-1]

    def of_left(view: ArrayView) -> ArrayView:
        return replace(view, axes=(*view.axes, *[_SINGLE] * columns))

    def of_right(view: ArrayView) -> ArrayView:
        return replace(view, axes=(*[_SINGLE] * rows, replace(view.axes[0], extent=depth), *view.axes[1:]))

    order = range(rows + 1 + columns)
    factors = [
        elementwise.rearranged(elementwise.as_expression(code, x), f)
        for x, f in ((a, of_left), (b, of_right))
    ]
    terms = replace(ufuncs.apply(code, np.multiply, *factors), layout=lambda: layouts.fixed(order))
    return reductions.fold(
        code, np.add, dtype.type(0), reductions.Reduction(terms, (rows,)), order, len(order)
    )


def _result_shape(code: Emitter, left: ArrayView, right: ArrayView) -> list[Number]:
    stack = elementwise.common_shape(code, [left.shape[:-2], right.shape[:-2]])
    return [*stack, *left.shape[-2:-1], *(right.shape[-1:] if right.axes[1:] else ())]


def _new_result(code: Emitter, left: ArrayView, right: ArrayView) -> ArrayView:
    shape, stacks = _result_shape(code, left, right), [replace(x, axes=x.axes[:-2]) for x in (left, right)]
    if not shape:
        return replace(geometry.cells(code, left.dtype, 1), axes=())
    depth = max(len(stack.axes) for stack in stacks)
    layout = layouts.rearranged(layouts.of_result(code, stacks, shape[:depth]), range(len(shape)))
    return layouts.allocate(code, left.dtype, shape, layout)


def _multiply_into(code: Emitter, result: ArrayView, left: ArrayView, right: ArrayView) -> None:
    """Call NumPy's loop for each pair of matrices in the two stacks. A vector is one row or one column."""
    axes = list(result.axes)
    if len(right.axes) == 1:
        right, axes = replace(right, axes=(*right.axes, _SINGLE)), [*axes, _SINGLE]
    if len(left.axes) == 1:
        left, axes = replace(left, axes=(_SINGLE, *left.axes)), [*axes[:-1], _SINGLE, axes[-1]]
    result = replace(result, axes=tuple(axes))
    stack = result.shape[:-2]
    stacks = [elementwise.broadcast(code, x, [*stack, *x.shape[-2:]]).sources[0] for x in (left, right)]
    with nest(code, result.shape, range(len(stack))) as indices:
        last = [len(stack), len(stack) + 1]
        inner_loops.multiply_matrices(
            code, *(geometry.section(code, x, indices, last) for x in (*stacks, result))
        )


def _matmul(code: Emitter, left: ArrayView, right: ArrayView) -> Object:
    result = _new_result(code, left, right)
    _multiply_into(code, result, left, right)
    return result if result.axes else geometry.load(code, result)


def _dot(code: Emitter, left: ArrayView, right: ArrayView) -> Object:
    """NumPy takes an array of one element for a number, and a matrix of one row or column for a vector."""
    operands = _for_blas(code, left), _for_blas(code, right)
    if operands[0] is None or operands[1] is None:
        return delegation.call(code, np.dot, [left, right], {}, _result_shape(code, left, right))
    a, b = operands[0], operands[1]
    if len(a.axes) == len(b.axes) == 1:
        return either(
            code,
            integers.compare(code, operator.eq, a.shape[0], ONE),
            lambda: operators.apply(code, operator.mul, *(geometry.load(code, x, [ZERO]) for x in (a, b))),
            lambda: _matmul(code, a, b),
        )
    result = _new_result(code, a, b)
    is_plain = reduce(
        code.both, (integers.compare(code, operator.gt, n, ONE).value for n in (*a.shape, *b.shape))
    )
    either(
        code,
        ufuncs.boolean(is_plain),
        lambda: _multiply_into(code, result, a, b),
        lambda: callbacks.compute(code, np.dot, result, [left, right]),
    )
    return result


def _for_blas(code: Emitter, array: ArrayView) -> ArrayView | None:
    """The array or a copy, as `np.dot` hands it to BLAS; None if only NumPy can tell which."""
    if geometry.is_dense(array):
        return array
    if len(array.axes) == 2:
        is_copied_alike = array.is_regular and geometry.memory_order(array) == [0, 1]
        return elementwise.copy(code, array, _C_ORDER) if is_copied_alike else None
    ascends = integers.decide(code, geometry.flattened(code, array).strides[0], ONE)
    return either(code, ascends, lambda: array, lambda: elementwise.copy(code, array, {}))


FUNCTIONS = {function: partial(_product, function) for function in (np.matmul, np.dot)}

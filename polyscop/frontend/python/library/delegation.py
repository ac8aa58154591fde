"""Operations that are left to NumPy, because only it knows the order in which it rounds.

The kernel makes room for the result and calls back into Python; see `callbacks`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from polyscop.frontend.python.arrays import elementwise, layouts
from polyscop.frontend.python.calls import callbacks
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import (
    NONE,
    ONE,
    ArrayView,
    Number,
    Object,
    Static,
    Unsupported,
    constant,
    number_type,
    static,
)
from polyscop.frontend.python.library.array_functions import array_of
from polyscop.frontend.python.primitives import geometry


def _delegate(
    code: Emitter,
    function: Callable[..., Any],
    operands: Sequence[ArrayView],
    shape: Sequence[Number],
    layout: layouts.Layout,
) -> Object:
    """Have NumPy compute `function(*operands)`, of a known shape. A trial on tiny arrays gives its dtype."""
    try:
        sample = function(*(np.ones((1,) * len(operand.axes), operand.dtype) for operand in operands))
    except (TypeError, ValueError) as error:
        raise Unsupported(str(error)) from None
    result = layouts.allocate(code, np.dtype(number_type(sample.dtype)), shape or [ONE], layout)
    callbacks.compute(code, function, result, operands)
    return result if shape else geometry.load(code, result, [constant(0)])


def _product(function: Any) -> Callable[..., Object]:
    def multiply(code: Emitter, a: Object, b: Object, /) -> Object:
        left, right = array_of(code, a), array_of(code, b)
        columns = right.shape[-1:] if len(right.axes) > 1 else ()
        if len(right.axes) > 2 and function is np.matmul:
            rows = left.shape[-2:-1]
            shape = [*elementwise.common_shape(code, [left.shape[:-2], right.shape[:-2]]), *rows, *columns]
        else:
            shape = [*left.shape[:-1], *right.shape[:-2], *columns]
        stacks = [replace(x, axes=x.axes[:-2]) for x in (left, right) if function is np.matmul]
        depth = max((len(stack.axes) for stack in stacks), default=0)
        layout = layouts.rearranged(layouts.of_result(code, stacks, shape[:depth]), range(len(shape)))
        return _delegate(code, function, [left, right], shape, layout)

    return multiply


def reduce(
    code: Emitter, function: Static, a: Object, axis: Object = NONE, keepdims: Object = NONE
) -> Object:
    """`function(a, axis=axis, keepdims=keepdims)`, for a function such as `np.sum`."""
    source, keeps = array_of(code, a), bool(static(keepdims, "keepdims"))
    rank, chosen = len(source.axes), static(axis, "an axis")
    try:
        gone = range(rank) if chosen is None else np.lib.array_utils.normalize_axis_tuple(chosen, rank)
    except (TypeError, ValueError) as error:
        raise Unsupported(str(error)) from None
    kept = [k for k in range(rank) if keeps or k not in gone]
    shape = [ONE if k in gone else source.shape[k] for k in kept]
    layout = layouts.rearranged(layouts.of_result(code, [source], source.shape), kept) if kept[1:] else {}
    return _delegate(code, partial(function.object, axis=chosen, keepdims=keeps), [source], shape, layout)


def _reduction(function: Any) -> Callable[..., Object]:
    return lambda code, a, axis=NONE, *, keepdims=NONE: reduce(code, Static(function), a, axis, keepdims)


FUNCTIONS: dict[Any, Callable[..., Object]] = {
    np.matmul: _product(np.matmul),
    np.dot: _product(np.dot),
    **{function: _reduction(function) for function in (np.prod, np.var, np.std)},
    np.linalg.norm: lambda code, x, *, axis=NONE, keepdims=NONE: reduce(
        code, Static(np.linalg.norm), x, axis, keepdims
    ),
}

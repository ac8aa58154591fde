"""Sums, extremes and other reductions, over a whole array or along axes, with NumPy's bits.

NumPy walks an array in the order of its memory. Where the innermost axis is kept, it adds each element to its
total in turn. Where that axis is summed, each row goes through a loop that adds pairwise, unless the row is
short. So a reduction becomes the first of these that applies:

    loops of the kernel      the order does not matter, or is plain: integers, extremes, products, sums down
                             columns, sums of fewer than eight terms, and all sums under `reassociate`
    NumPy's loop, per row    the summed elements of each result are one run
    NumPy, through Python    anything else
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polyscop.frontend.python.arrays import elementwise, inner_loops, layouts
from polyscop.frontend.python.arrays.indexing import as_integer
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import (
    NONE,
    ONE,
    ZERO,
    ArrayView,
    Axis,
    Elementwise,
    Number,
    Object,
    Unsupported,
    constant,
    describe,
    is_array,
    limits,
    static,
)
from polyscop.frontend.python.flow.loops import nest
from polyscop.frontend.python.flow.merging import either
from polyscop.frontend.python.library import delegation, ufuncs
from polyscop.frontend.python.primitives import geometry, integers
from polyscop.frontend.python.primitives.conversions import cast

_MOST_ADDED_IN_TURN = 7  # NumPy's pairwise loop adds longer rows in eight lanes.
_CONVERTED_AT_ONCE = 8192  # NumPy's buffer, in elements.
_DEEPEST_MODELLED = 2  # The loops are in a good order already, and deep models cost seconds each.
_RUNNING = "reduction.value"  # A variable that no user can name.


@dataclass(frozen=True, slots=True)
class Reduction:
    """An array, and the axes that are reduced."""

    source: ArrayView | Elementwise
    gone: tuple[int, ...]
    keeps_axes: bool = False

    @staticmethod
    def of(a: Object, axis: Object, keepdims: Object) -> "Reduction":
        if not is_array(a):
            raise Unsupported(f"an array is needed here, not {describe(a)}")
        rank, chosen = len(a.shape), static(axis, "an axis")
        try:
            gone = range(rank) if chosen is None else np.lib.array_utils.normalize_axis_tuple(chosen, rank)
        except (TypeError, ValueError) as error:
            raise Unsupported(str(error)) from None
        return Reduction(a, tuple(gone), bool(static(keepdims, "keepdims")))

    @property
    def result_axes(self) -> list[int]:
        return [k for k in range(len(self.source.shape)) if self.keeps_axes or k not in self.gone]

    @property
    def result_shape(self) -> list[Number]:
        return [ONE if k in self.gone else self.source.shape[k] for k in self.result_axes]

    def count(self, code: Emitter) -> Number:
        """How many elements go into each result."""
        return geometry.product(code, [self.source.shape[k] for k in self.gone])


def _by_numpy(code: Emitter, function: Any, reduction: Reduction) -> Object:
    named = {"axis": tuple(map(constant, reduction.gone)), "keepdims": constant(reduction.keeps_axes)}
    return delegation.call(code, function, [reduction.source], named, reduction.result_shape)


def _numpys_order(code: Emitter, source: ArrayView | Elementwise) -> list[int] | None:
    """The axes that may have several elements, as NumPy nests them; None if that is not known now."""
    moving = [k for k, extent in enumerate(source.shape) if extent.constant != 1]
    if len(moving) < 2:
        return moving
    if isinstance(source, ArrayView) and not source.is_regular:
        return None
    order = layouts.known_order(layouts.like(code, source), len(source.shape))
    return order and [axis for axis in order if axis in moving]


def _new_result(code: Emitter, reduction: Reduction, dtype: np.dtype) -> tuple[ArrayView, ArrayView]:
    """The array for the result, and a view of it that takes the indices of the source."""
    source, axes = reduction.source, reduction.result_axes
    layout = layouts.rearranged(layouts.of_result(code, [source], source.shape), axes) if axes[1:] else {}
    result = layouts.allocate(code, dtype, reduction.result_shape, layout)
    spread = [
        Axis(ONE, 0, ZERO) if k in reduction.gone else result.axes[axes.index(k)]
        for k in range(len(source.shape))
    ]
    return result, replace(result, axes=tuple(spread))


def _each_result(
    code: Emitter, reduction: Reduction, dtype: np.dtype, compute: Callable[[list[Number]], Number]
) -> Object:
    """The result, whose elements `compute` gives from the indices of the source along the kept axes."""
    if not reduction.result_axes:
        return compute([ZERO] * len(reduction.gone))
    result, spread = _new_result(code, reduction, dtype)
    elementwise.fill(code, spread, compute)
    return result


def fold(
    code: Emitter,
    ufunc: np.ufunc,
    start: Any,
    reduction: Reduction,
    order: Sequence[int],
    modelled: int = _DEEPEST_MODELLED,
) -> Object:
    """Combine the elements with `start` one by one, in loops over the axes in `order` from the outside in.

    Only the `modelled` innermost loops may be in a SCoP.
    """
    source, gone, first = elementwise.as_expression(code, reduction.source), reduction.gone, constant(start)

    @contextmanager
    def loops(axes: Sequence[int], *carried: str) -> Iterator[list[Number]]:
        with nest(code, source.shape, axes[:-modelled], carried) as outer:
            if len(order) > modelled:
                code.end_scop()
            with nest(code, source.shape, axes[-modelled:], carried) as inner:
                yield [inner[k] if k in axes[-modelled:] else index for k, index in enumerate(outer)]

    def combined(running: Number, indices: Sequence[Number]) -> Number:
        return ufuncs.on_numbers(code, ufunc, running, elementwise.element(code, source, indices))

    def along_row(kept: list[Number]) -> Number:
        code.path.variables[_RUNNING] = first
        with loops([axis for axis in order if axis in gone], _RUNNING) as inner:
            indices = [inner[k] if k in gone else index for k, index in enumerate(kept)]
            code.path.variables[_RUNNING] = combined(code.path.variables[_RUNNING], indices)
        return code.path.variables.pop(_RUNNING)

    if not order or order[-1] in gone:
        return _each_result(code, reduction, first.dtype, along_row)
    result, spread = _new_result(code, reduction, first.dtype)
    elementwise.fill(code, result, lambda _: first)
    with loops(order) as indices:
        geometry.store(code, spread, indices, combined(geometry.load(code, spread, indices), indices))
    return result


def _in_any_order(code: Emitter, ufunc: np.ufunc, start: Any, reduction: Reduction) -> Object:
    order = _numpys_order(code, reduction.source) or range(len(reduction.source.shape))
    return fold(code, ufunc, start, reduction, order)


def _widened(dtype: np.dtype) -> type:
    """The type of a sum or a product of such elements."""
    return {"b": np.int64, "i": np.int64, "u": np.uint64}.get(dtype.kind, dtype.type)


def _sum(code: Emitter, reduction: Reduction) -> Object:
    source, gone = reduction.source, reduction.gone
    zero = _widened(source.dtype)(0)
    if source.dtype.kind not in "fc" or code.reassociate:
        return _in_any_order(code, np.add, zero, reduction)
    order = _numpys_order(code, source)
    if order is None:
        return _by_numpy(code, np.sum, reduction)
    summed = [axis for axis in order if axis in gone]
    if not summed or (order[-1] not in gone and code.assume(source.shape[order[-1]].polynomial - 2)):
        return fold(code, np.add, zero, reduction, order)
    is_one_run = isinstance(source, Elementwise) or not summed[1:] or geometry.is_contiguous(source, summed)
    if order[-len(summed) :] != summed or not is_one_run:
        return _by_numpy(code, np.sum, reduction)
    # A guard costs a variant when it fails, which is worth it only for a sum that is done many times.
    holds = code.assume if code.loops or summed != order else code.proves
    if source.dtype.kind == "f" and holds(-reduction.count(code).polynomial + _MOST_ADDED_IN_TURN):
        return fold(code, np.add, zero, reduction, order)
    stored = elementwise.in_memory(code, source)
    return _each_result(
        code,
        reduction,
        source.dtype,
        lambda at: inner_loops.total(code, geometry.section(code, stored, at, summed)),
    )


def _product(code: Emitter, reduction: Reduction) -> Object:
    dtype = reduction.source.dtype
    if (
        dtype.kind in "fc"
        and not code.reassociate
        and (dtype.kind == "c" or _numpys_order(code, reduction.source) is None)
    ):
        return _by_numpy(code, np.prod, reduction)
    return _in_any_order(code, np.multiply, _widened(dtype)(1), reduction)


def _extreme(ufunc: np.ufunc, code: Emitter, reduction: Reduction) -> Object:
    dtype, count = reduction.source.dtype, reduction.count(code)
    if dtype.kind == "c":
        raise Unsupported("complex numbers have no order")
    if not code.assume(count.polynomial - 1):
        is_empty = integers.compare(code, operator.eq, count, ZERO).value
        code.check(
            is_empty,
            ValueError,
            f"zero-size array to reduction operation {ufunc.__name__} which has no identity",
        )
    skips_nans = ufunc in (np.fmax, np.fmin) and dtype.kind == "f"
    start = math.nan if skips_nans else limits(dtype)[ufunc in (np.minimum, np.fmin)]
    return _in_any_order(code, ufunc, dtype.type(start), reduction)


def _divided(code: Emitter, total: Object, count: Number, kind: type) -> Object:
    """`total / count`, as NumPy's statistics compute it: with an int64, and then rounded to `kind`."""
    quotient = ufuncs.apply(code, np.divide, total, cast(code, count, np.int64))
    if not is_array(quotient):
        return cast(code, quotient, kind)
    return elementwise.in_memory(
        code, elementwise.combine(code, partial(cast, kind=kind), np.dtype(kind), quotient)
    )


def _mean(code: Emitter, reduction: Reduction) -> Object:
    """NumPy adds integers as doubles, a buffer at a time. That is exact for narrow ones."""
    source, count = reduction.source, reduction.count(code)
    if source.dtype.kind in "fc":
        return _divided(code, _sum(code, reduction), count, source.dtype.type)
    if source.dtype.itemsize <= 2:
        return _divided(code, _sum(code, reduction), count, np.float64)
    reals = replace(
        reduction, source=elementwise.combine(code, partial(cast, kind=np.float64), np.dtype(float), source)
    )
    if code.reassociate:
        return _mean(code, reals)
    if source.shape[1:]:
        return _by_numpy(code, np.mean, reduction)
    is_short = integers.compare(code, operator.le, count, constant(_CONVERTED_AT_ONCE))
    return either(code, is_short, lambda: _mean(code, reals), lambda: _by_numpy(code, np.mean, reduction))


def _variance(
    code: Emitter, a: Object, axis: Object = NONE, *, ddof: Object = ZERO, keepdims: Object = NONE
) -> Object:
    reduction = Reduction.of(elementwise.in_memory(code, a), axis, keepdims)
    if reduction.source.dtype.kind == "c":
        raise Unsupported("the variance of complex numbers is not supported here")
    centre = _mean(code, replace(reduction, keeps_axes=len(reduction.gone) < len(a.shape)))
    squares = ufuncs.apply(code, np.square, ufuncs.apply(code, np.subtract, reduction.source, centre))
    freedom = integers.maximum(
        code, integers.subtract(code, reduction.count(code), as_integer(code, ddof)), ZERO
    )
    return _divided(code, _sum(code, replace(reduction, source=squares)), freedom, squares.dtype.type)


def _deviation(
    code: Emitter, a: Object, axis: Object = NONE, *, ddof: Object = ZERO, keepdims: Object = NONE
) -> Object:
    return ufuncs.apply(code, np.sqrt, _variance(code, a, axis, ddof=ddof, keepdims=keepdims))


def _count_nonzero(code: Emitter, reduction: Reduction) -> Object:
    truths = elementwise.combine(code, partial(cast, kind=np.bool_), np.dtype(bool), reduction.source)
    return _sum(code, replace(reduction, source=truths))


def _with_numpys_parameters(reduce: Callable[[Emitter, Reduction], Object]) -> Callable[..., Object]:
    return lambda code, a, axis=NONE, *, keepdims=NONE: reduce(code, Reduction.of(a, axis, keepdims))


_REDUCTIONS: dict[Any, Callable[[Emitter, Reduction], Object]] = {
    np.sum: _sum,
    np.prod: _product,
    np.mean: _mean,
    np.count_nonzero: _count_nonzero,
    **dict.fromkeys([np.max, np.amax], partial(_extreme, np.maximum)),
    **dict.fromkeys([np.min, np.amin], partial(_extreme, np.minimum)),
    np.nanmax: partial(_extreme, np.fmax),
    np.nanmin: partial(_extreme, np.fmin),
    np.any: lambda code, reduction: _in_any_order(code, np.logical_or, np.False_, reduction),
    np.all: lambda code, reduction: _in_any_order(code, np.logical_and, np.True_, reduction),
}
FUNCTIONS: dict[Any, Callable[..., Object]] = {
    **{function: _with_numpys_parameters(reduce) for function, reduce in _REDUCTIONS.items()},
    np.var: _variance,
    np.std: _deviation,
}

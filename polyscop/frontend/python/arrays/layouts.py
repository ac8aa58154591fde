"""The order in memory of the axes of a new array, which is the one that NumPy would choose.

It decides the order in which NumPy adds up the array, and so the rounding of the sum. A layout says for each
pair of axes whether they lie the other way round than in C order. That is nearly always known at compile
time, if need be under guards. Where it is not, the kernel works it out and the array gets variable strides.

    a.T + 1        {(0, 1): true}       Fortran order, like the operand
    a.T + b        {(0, 1): false}      where operands disagree, C order wins
    2 * a.T + b    {(0, 1): is large}   NumPy stores the sum over a large temporary
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import combinations
from typing import Any

import numpy as np

from polyscop import ir
from polyscop.frontend.python.arrays import allocation
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import (
    ONE,
    ZERO,
    ArrayView,
    Elementwise,
    Number,
    Object,
    constant,
    is_array,
)
from polyscop.frontend.python.primitives import complexes, geometry, integers

Layout = dict[tuple[int, int], ir.Value]  # For axes i < j: whether i has the shorter stride.

_LEAST_REUSED_BYTES = 256 * 1024


def _pairs(rank: int) -> Iterable[tuple[int, int]]:
    return combinations(range(rank), 2)


def _any(code: Emitter, conditions: Iterable[ir.Value]) -> ir.Value:
    return reduce(code.either, [ir.FALSE, *conditions])


def _is_inside(code: Emitter, layout: Layout, axis: int, other: int) -> ir.Value:
    return layout[axis, other] if axis < other else code.inverse(layout[other, axis])


def fixed(order: Sequence[int]) -> Layout:
    """The layout with the axes in `order` from the longest stride to the shortest."""
    return {(i, j): constant(order.index(i) > order.index(j)).value for i, j in _pairs(len(order))}


def known_order(layout: Layout, rank: int) -> list[int] | None:
    """The inverse of `fixed`; None if the layout is not known at compile time."""
    if not all(isinstance(condition, ir.Constant) for condition in layout.values()):
        return None
    inner = [i if is_reversed is ir.TRUE else j for (i, j), is_reversed in layout.items()]
    return sorted(range(rank), key=inner.count)


def rearranged(layout: Layout, axes: Sequence[int]) -> Layout:
    """The layout of an array made of `axes`, in ascending order. Axes that `layout` lacks lie in C order."""
    return {(i, j): layout.get((axes[i], axes[j]), ir.FALSE) for i, j in _pairs(len(axes))}


def allocate(
    code: Emitter, dtype: np.dtype, shape: Sequence[Number], layout: Layout, is_zeroed: bool = False
) -> ArrayView:
    """A new array with this layout."""
    axes, order = range(len(shape)), known_order(layout, len(shape))
    array = allocation.allocate(code, dtype, shape, order or axes, is_zeroed)
    if order:
        return array

    def factor(axis: int, other: int) -> Number:
        is_inside = Number(bool, _is_inside(code, layout, other, axis), (0, 1))
        return integers.pick(code, is_inside, array.shape[other], ONE)

    strides = tuple(geometry.product(code, [factor(k, other) for other in axes if other != k]) for k in axes)
    return replace(array, strides=strides, is_regular=False)


def _stride_sizes(code: Emitter, array: ArrayView) -> list[Number]:
    """Numbers that compare as the absolute strides do, among the axes that have several elements."""
    if array.is_regular:
        return [constant(len(array.strides) - axis.dimension) for axis in array.axes]
    return [
        integers.pick(code, integers.decide(code, stride, ZERO), stride, integers.negate(code, stride))
        for stride in geometry.flattened(code, array).strides
    ]


def like(code: Emitter, value: ArrayView | Elementwise) -> Layout:
    """The layout of a copy with `order="K"`."""
    if isinstance(value, Elementwise):
        return value.layout()
    sizes = _stride_sizes(code, value) if len(value.axes) > 1 else []
    return {
        (i, j): code.inverse(integers.decide(code, sizes[i], sizes[j]).value) for i, j in _pairs(len(sizes))
    }


@dataclass(frozen=True, slots=True)
class _Voter:
    """An operand of a ufunc, with its axes numbered as the result's are."""

    layout: Layout  # Without the axes that are certain to have one element.
    extents: dict[int, Number]
    has_stride: dict[int, ir.Value]


def _voter(code: Emitter, operand: ArrayView | Elementwise, rank: int) -> _Voter | None:
    first = rank - len(operand.shape)
    extents = {k: extent for k, extent in enumerate(operand.shape, first) if extent.constant != 1}
    if len(extents) < 2:
        return None
    own = like(code, operand)
    sizes = _stride_sizes(code, operand) if isinstance(operand, ArrayView) else [ONE] * rank
    return _Voter(
        {(i, j): own[i - first, j - first] for i, j in combinations(extents, 2)},
        extents,
        {k: integers.decide(code, sizes[k - first], ONE).value for k in extents},
    )


def _moves(code: Emitter, own: Number, extent: Number, is_single_harmless: bool) -> ir.Value:
    """Whether an operand has several elements along an axis, to which it is broadcast with this extent."""
    if code.assume_equal(own.polynomial, extent.polynomial):
        return ir.TRUE if is_single_harmless else integers.decide(code, own, constant(2)).value
    if code.assume_equal(own.polynomial, ONE.polynomial):
        return ir.FALSE
    return integers.compare(code, operator.gt, own, ONE).value


def of_result(code: Emitter, operands: Iterable[Object], shape: Sequence[Number]) -> Layout:
    """The layout of a ufunc's result, which comes from an insertion sort of the axes.

    Starting with the last, each axis moves inwards past those that all operands have outside it, and stops
    at one that some operand has inside it. An operand has no say on an axis along which it does not move.
    """
    rank = len(shape)
    voters = [voter for x in operands if is_array(x) and (voter := _voter(code, x, rank))]
    if all(vote is ir.FALSE for voter in voters for vote in voter.layout.values()):
        return fixed(range(rank))
    is_unanimous = all(
        voter.layout == voters[0].layout
        and all(x is ir.TRUE for x in voter.has_stride.values())
        and all(code.assume_equal(x.polynomial, shape[k].polynomial) for k, x in voter.extents.items())
        for voter in voters
    )
    passes, stops = fixed(range(rank)), fixed(range(rank))  # False for every pair.
    for voter in voters:
        moves = {
            k: code.both(voter.has_stride[k], _moves(code, own, shape[k], is_unanimous or rank == 2))
            for k, own in voter.extents.items()
        }
        for (i, j), vote in voter.layout.items():
            has_say = code.both(moves[i], moves[j])
            passes[i, j] = code.either(passes[i, j], code.both(has_say, vote))
            stops[i, j] = code.either(stops[i, j], code.both(has_say, code.inverse(vote)))
    return _sorted(code, rank, passes, stops)


def _sorted(code: Emitter, rank: int, passes: Layout, stops: Layout) -> Layout:
    layout: Layout = {}

    def is_within(axis: int, other: int) -> ir.Value:
        return ir.TRUE if axis == other else _is_inside(code, layout, axis, other)

    for new in reversed(range(rank)):
        placed = range(new + 1, rank)
        blocked = {k: _any(code, (code.both(stops[new, s], is_within(k, s)) for s in placed)) for k in placed}
        passed = {k: code.both(passes[new, k], code.inverse(blocked[k])) for k in placed}
        for k in placed:
            layout[new, k] = _any(code, (code.both(passed[p], is_within(p, k)) for p in placed))
    return layout


def with_reuse(code: Emitter, operation: Any, result: Object, left: Object, right: Object) -> Object:
    """Give an operator's result the layout of a temporary operand, if NumPy would store it over that."""
    if not (isinstance(result, Elementwise) and is_array(left) and is_array(right)):
        return result
    if len(left.shape) != len(right.shape):
        return result
    named = _named_arrays(code)

    def layout() -> Layout:
        found = result.layout()
        for side, operand in ((1, right), (0, left)):  # The left one goes first, so it has the last word.
            is_temporary = _is_temporary(code, operand, named)
            if is_temporary is ir.FALSE or (own := like(code, operand)) == found:
                continue
            if _reuses(operation, side, left.dtype, right.dtype):
                is_reused = code.both(is_temporary, _is_worth_reusing(code, operand, (left, right)[1 - side]))
                found = {pair: code.select(is_reused, own[pair], found[pair]) for pair in found}
        return found

    return replace(result, layout=layout)


def swaps_factors(code: Emitter, left: Object, right: Object) -> ir.Value:
    """Whether NumPy computes a complex `left * right` as `right *= left`, which may round differently."""
    if not all(is_array(x) or isinstance(x, Number) for x in (left, right)) or not is_array(right):
        return ir.FALSE
    if (
        left.dtype.kind != "c"
        or right.dtype.kind != "c"
        or (is_array(left) and len(left.shape) != len(right.shape))
    ):
        return ir.FALSE
    named = _named_arrays(code)
    is_swapped = _is_temporary(code, right, named)
    if is_array(left) and np.can_cast(right.dtype, left.dtype):
        is_swapped = code.both(is_swapped, code.inverse(_is_temporary(code, left, named)))
    kind = left.dtype.type if is_array(left) else left.type
    if is_swapped is ir.FALSE or not _swap_shows(kind, is_array(left), right.dtype):
        return ir.FALSE
    return code.both(is_swapped, _is_worth_reusing(code, right, left if is_array(left) else right))


@cache
def _swap_shows(kind: type, is_whole_array: bool, dtype: np.dtype) -> bool:
    """Whether a large temporary on the right changes the bits of a product in this build of NumPy."""
    z = complexes.telling_number(dtype)
    left = np.full(_LEAST_REUSED_BYTES, z, kind) if is_whole_array else kind(z)
    right = np.full(_LEAST_REUSED_BYTES, z.conjugate(), dtype)
    return (left * right.copy())[0] != (left * right)[0]


def _named_arrays(code: Emitter) -> list[ArrayView]:
    return [array for value in code.path.variables.values() for array in allocation.arrays_in(value)]


def _is_temporary(code: Emitter, value: ArrayView | Elementwise, named: Sequence[ArrayView]) -> ir.Value:
    """Whether an array owns its memory, and no variable holds it or a view of it."""
    if isinstance(value, Elementwise):
        return ir.TRUE
    if any(array is value for array in named):
        return ir.FALSE
    holders = [(array.owner, value.owner) for array in named if array.origins & value.origins]
    is_held = (integers.compare(code, operator.eq, *pair).value for pair in [(value.is_new, ZERO), *holders])
    return code.inverse(_any(code, is_held))


def _is_worth_reusing(
    code: Emitter, temporary: ArrayView | Elementwise, other: ArrayView | Elementwise
) -> ir.Value:
    differs = [
        integers.compare(code, operator.ne, a, b).value
        for a, b in zip(temporary.shape, other.shape, strict=True)
        if a.constant == 1 or b.constant == 1 or not code.assume_equal(a.polynomial, b.polynomial)
    ]
    most = constant(_LEAST_REUSED_BYTES // temporary.dtype.itemsize - 1)
    is_small = integers.decide(code, most, geometry.product(code, temporary.shape))
    return code.inverse(_any(code, [is_small.value, *differs]))


@cache
def _reuses(operation: Callable[..., Any], side: int, left: np.dtype, right: np.dtype) -> bool:
    """Whether this build of NumPy stores the operator's result over a large temporary on that side."""
    operands = [np.ones((2, _LEAST_REUSED_BYTES), dtype) for dtype in (left, right)]
    a, b = operands
    result = operation(a, b.copy("F")) if side else operation(a.copy("F"), b)
    return result.flags.f_contiguous

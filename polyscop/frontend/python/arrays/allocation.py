"""Memory for local arrays. The caller owns all of it, so it is freed however the kernel ends.

If the arguments bound an array's size and no loop keeps it into the next iteration, the caller makes it
before the call and passes it in; loops that use it then hold no call. Any other array lives in a pool of
slots in the frame, one more than the loops around it can keep alive, and takes a slot that none of them has.
"""

import operator
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from polyscop import ir
from polyscop.analysis.buffers import FRESH, ZEROED
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.prover import formula
from polyscop.frontend.python.core.values import (
    ONE,
    ZERO,
    ArrayView,
    Number,
    Object,
    Unsupported,
    constant,
    members,
)
from polyscop.frontend.python.flow.loops import nest
from polyscop.frontend.python.primitives import geometry, integers
from polyscop.frontend.python.primitives.conversions import cast

_MAX_BYTES = float(1 << 62)


@dataclass(frozen=True, slots=True)
class LocalArray:
    """A temporary that the caller allocates and passes, followed by the sizes of the `passed` dimensions."""

    dtype: np.dtype
    sizes: tuple[str, ...]  # A formula for each dimension, in the order of memory.
    passed: tuple[int, ...]
    is_zeroed: bool


def allocate(
    code: Emitter, dtype: np.dtype, shape: Sequence[Number], order: Sequence[int], is_zeroed: bool = False
) -> ArrayView:
    """A new array, with its axes laid out in `order` from the longest stride to the shortest."""
    if not shape:
        raise Unsupported("arrays without dimensions are not supported", "use a number")
    shape, site = [natural(code, extent) for extent in shape], code.site()
    sizes = [shape[axis] for axis in order]
    kept = [
        a
        for loop in code.loops
        for value in loop.carried.values()
        for a in arrays_in(value)
        if site in a.origins
    ]
    ceilings = [code.prover.ceiling(size.polynomial, code.inequalities) for size in sizes]
    if code.prover.may_guard and not kept and all(ceilings):
        comes_zeroed = is_zeroed and not code.loops
        owner = constant(len(code.interface.arrays) + len(code.interface.local_arrays))
        pointer, sizes = _from_caller(code, dtype, sizes, ceilings, comes_zeroed)
    else:
        comes_zeroed = False
        pointer, owner = _from_pool(code, dtype, sizes, kept)
    strides, axes = geometry.nested_strides(code, sizes[1:]), geometry.dense_axes(shape, order)
    origins: frozenset[Hashable] = frozenset([site])
    array = ArrayView(dtype, pointer, strides, (ZERO,) * len(shape), axes, ONE, owner, origins, is_new=ONE)
    if is_zeroed and not comes_zeroed:
        with nest(code, shape, order) as indices:
            geometry.store(code, array, indices, constant(dtype.type(0)))
    return array


def natural(code: Emitter, extent: Number) -> Number:
    """The extent, after the check that it is not negative."""
    if not code.assume(extent.polynomial):
        is_negative = integers.compare(code, operator.lt, extent, ZERO)
        code.check(is_negative.value, ValueError, "negative dimensions are not allowed")
        code.learn(extent.polynomial)
    return extent


def arrays_in(value: Object) -> Iterator[ArrayView]:
    """The arrays that a value may be or, as a tuple, hold."""
    for _, member in members(value):
        if isinstance(member, ArrayView):
            yield member
        for item in member if isinstance(member, tuple) else ():
            yield from arrays_in(item)


def _from_caller(
    code: Emitter, dtype: np.dtype, sizes: list[Number], ceilings: list, is_zeroed: bool
) -> tuple[ir.Value, list[Number]]:
    pointer = code.interface.add_parameter(ir.PTR, "temporary", "array")
    pointer.attributes += ["noalias", ZEROED if is_zeroed else FRESH]
    sizes, passed = list(sizes), []
    for dimension, (size, ceiling) in enumerate(zip(sizes, ceilings, strict=True)):
        # The model recovers a shape from a parameter more surely than from an expression such as n - 2.
        if dimension and size.polynomial == ceiling and not isinstance(size.value, ir.Argument | ir.Constant):
            passed.append(dimension)
            argument = code.interface.add_parameter(ir.I64, f"temporary.shape{dimension}", "int")
            sizes[dimension] = integers.exactly(int, argument, ceiling)
    formulas = tuple(f"max(0, {formula(ceiling)})" for ceiling in ceilings)
    code.interface.local_arrays.append(LocalArray(dtype, formulas, tuple(passed), is_zeroed))
    return pointer, sizes


def _from_pool(
    code: Emitter, dtype: np.dtype, sizes: list[Number], kept: list[ArrayView]
) -> tuple[ir.Value, Number]:
    slots = [code.frame.reserve_words(2) for _ in range(len(kept) + 1)]
    code.frame.pool_slots += slots
    owner = constant(-slots[0])
    for slot in slots[1:]:
        is_taken: ir.Value = ir.FALSE
        for array in kept:
            is_taken = code.either(is_taken, code.compare("eq", array.owner.value, -slot))
        owner = integers.pick(code, Number(bool, is_taken, (0, 1)), owner, constant(-slot))
    estimate, size = constant(float(dtype.itemsize)).value, constant(dtype.itemsize).value
    for extent in (integers.maximum(code, extent, ONE) for extent in sizes):
        estimate = code.binary("fmul", estimate, cast(code, extent, float).value)
        size = code.binary("mul", size, extent.value)
    code.check(code.compare("ogt", estimate, _MAX_BYTES), ValueError, "array is too big")
    pointer = code.call_helper("polyscop.reserve", code.frame_word(integers.negate(code, owner).value), size)
    code.check(code.compare("eq", pointer, ir.zero(ir.PTR)), MemoryError, "cannot allocate {} bytes", size)
    return pointer, owner

"""Call the C loops inside NumPy's ufuncs, for results that only NumPy's own code gives to the bit.

NumPy has its own `exp`, `power` and so on for some CPUs, and its own order of summation. It hands out the
loop behind a ufunc for compilers to use. A loop needs no GIL, and its address is a parameter of the kernel.

    np.exp(x[i])   =>   call double @polyscop.unary(ptr %np.exp, double %x)       which has no effects
    np.exp(x)      =>   call void @polyscop.loop(ptr %np.exp, i64 %n, ptr %x, i64 8, ptr %result, i64 8, ...)

A loop may round differently for different strides. So it gets arrays only where NumPy, too, would call it
just once, and gets them with their strides. All others are left to NumPy's iterator, through a callback.
"""

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from polyscop import ir
from polyscop.frontend.python.arrays import elementwise, layouts
from polyscop.frontend.python.calls import callbacks
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import (
    ZERO,
    ArrayView,
    Elementwise,
    Number,
    Object,
    Unsupported,
    constant,
    ir_type,
    is_array,
)
from polyscop.frontend.python.primitives import floats, geometry, integers

_CAPSULE_NAME = b"numpy_1.24_ufunc_call_info"  # NumPy changes it if the structure in support.ll changes.
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
# These loops may be off by a few units in the last place, so the ends that are not zero have a margin.
_RANGES = {
    **dict.fromkeys(["sin", "cos", "tanh"], (-1.001, 1.001)),
    **dict.fromkeys(["arcsin", "arccos", "arctan", "arctan2"], (-4.0, 4.0)),
    **dict.fromkeys(["exp", "exp2", "hypot", "arccosh"], (0.0, math.inf)),
    "cosh": (0.999, math.inf),
}


class _Run(NamedTuple):
    """One operand of a loop."""

    start: ir.Value
    stride: ir.Value  # In bytes.


@cache
def _capsule(ufunc: Any, dtype: np.dtype) -> Any:
    """NumPy's capsule for a ufunc's loop on one dtype. The cache keeps the loop's context alive."""
    _, capsule = ufunc._resolve_dtypes_and_context((dtype,) * ufunc.nargs)
    ufunc._get_strided_loop(capsule)
    return capsule


def _loop(code: Emitter, ufunc: np.ufunc, dtype: np.dtype) -> ir.Value:
    try:
        address = _capsule_pointer(_capsule(ufunc, dtype), _CAPSULE_NAME)
    except (AttributeError, TypeError, ValueError):
        message = f"NumPy {np.__version__} does not share its code for np.{ufunc.__name__} in a known way"
        raise Unsupported(message, "upgrade polyscop, or use an older NumPy") from None
    return code.interface.foreign_pointer(address, f"np.{ufunc.__name__}")


def on_numbers(code: Emitter, ufunc: np.ufunc, *operands: Number) -> Number:
    """`ufunc(*operands)`, for one or two floats of one type."""
    a, name = operands[0], ufunc.__name__
    if all(x.constant is not None for x in operands):
        with np.errstate(all="ignore"):
            return constant(ufunc(*(x.constant for x in operands)))
    helper = ("polyscop.unary", "polyscop.binary")[ufunc.nin - 1] + "f" * (a.dtype == np.float32)
    value = code.call(helper, _loop(code, ufunc, a.dtype), *(x.value for x in operands))
    bounds = floats.power_bounds(code, *operands) if ufunc is np.power else _RANGES.get(name, floats.ANYTHING)
    formula = floats.formula_of(f"ufunc({name!r}{', {}' * len(operands)})", *operands)
    return Number(a.type, value, bounds, formula=formula)


def is_one_run(array: ArrayView) -> bool:
    """Whether the elements are certain to be evenly spaced in memory."""
    return len(array.axes) == 1 or geometry.is_dense(array)


def _run(code: Emitter, array: ArrayView) -> _Run:
    flat = geometry.flattened(code, array)
    stride = flat.strides[0] if len(array.axes) == 1 else constant(1)
    return _Run(flat.pointer, code.binary("mul", stride.value, array.dtype.itemsize))


def _cell(code: Emitter, number: Number) -> _Run:
    word = code.frame_word(code.frame.reserve_words(1))
    code.insert(ir.Store(number.value, word, 8))
    return _Run(word, ZERO.value)


def _call(code: Emitter, ufunc: np.ufunc, model: ArrayView, runs: Sequence[_Run]) -> None:
    """Call the ufunc's loop on `runs`, with the dtype and the number of elements of `model`."""
    fields = [field for run in (*runs, _Run(ir.zero(ir.PTR), ZERO.value))[:3] for field in run]
    size = geometry.product(code, model.shape)
    code.call_helper("polyscop.loop", _loop(code, ufunc, model.dtype), size.value, *fields)


def total(code: Emitter, array: ArrayView) -> Number:
    """`array.sum()`, for floats in one run."""
    cell = _cell(code, constant(array.dtype.type(0)))
    _call(code, np.add, array, [cell, _run(code, array), cell])
    return integers.unknown(code, array.dtype.type, code.insert(ir.Load(ir_type(array.dtype), cell.start, 8)))


def on_arrays(code: Emitter, ufunc: np.ufunc, outline: Elementwise, operands: Sequence[Object]) -> ArrayView:
    """`ufunc(*operands)`, which has the type, shape and layout of `outline`. Numbers must have that type."""
    values = [elementwise.in_memory(code, operand) for operand in operands]
    runs_along = [_runs_along(code, x, outline) for x in values if is_array(x)]
    spare = (
        x for x, given in zip(values, operands, strict=True) if x is not given and x.dtype == outline.dtype
    )
    result = next(spare, None) if all(runs_along) else None
    result = result or layouts.allocate(code, outline.dtype, outline.shape, outline.layout())
    if not all(runs_along):
        callbacks.compute(code, ufunc, result, values)
        return result

    def run(value: Object) -> _Run:
        if not is_array(value):
            return _cell(code, value)
        if value.dtype != result.dtype:
            value = elementwise.copy(code, value, layouts.like(code, result), result.dtype)
        return _run(code, value)

    _call(code, ufunc, result, [*map(run, values), _run(code, result)])
    return result


def _runs_along(code: Emitter, operand: ArrayView, outline: Elementwise) -> bool:
    """Whether an operand is one run, with the elements in the same order as the result has them."""
    rank = len(outline.shape)
    if len(operand.shape) != rank or not all(
        code.assume_equal(a.polynomial, b.polynomial)
        for a, b in zip(operand.shape, outline.shape, strict=True)
    ):
        return False
    if rank == 1 and operand.dtype == outline.dtype:
        return True
    order = layouts.known_order(outline.layout(), rank)
    return order is not None and geometry.is_contiguous(operand, order)

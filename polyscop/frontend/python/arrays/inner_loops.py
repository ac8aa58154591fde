"""Call the C loops inside NumPy's ufuncs, for results that only NumPy's own code gives to the bit.

NumPy has its own `exp`, `power` and so on for some CPUs, and its own order of summation. It hands out the
loop behind a ufunc for compilers to use. A loop needs no GIL, and its address is a parameter of the kernel.

    np.exp(x[i])   =>   call double @polyscop.unary(ptr %np.exp, double %x)       which has no effects
    np.exp(x)      =>   call void @polyscop.loop(ptr %np.exp, i64 %n, ptr %x, i64 8, ptr %result, i64 8, ...)

A loop may round differently for different strides. So it gets arrays only where NumPy, too, would call it
just once, and gets them with their strides. All others are left to NumPy's iterator, through a callback.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from polyscop import ir
from polyscop.frontend.python.arrays import elementwise, layouts
from polyscop.frontend.python.calls import callbacks
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.foreign import Foreign
from polyscop.frontend.python.core.values import (
    ZERO,
    ArrayView,
    Elementwise,
    Number,
    Object,
    Unsupported,
    constant,
    is_array,
)
from polyscop.frontend.python.primitives import floats, geometry

_CAPSULE_NAME = b"numpy_1.24_ufunc_call_info"  # NumPy changes it if the structure in support.ll changes.
_IN_LIBM = "exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh power".split()
# These loops may be off by a few units in the last place, so the ends that are not zero have a margin.
_RANGES = {
    **dict.fromkeys(["sin", "cos", "tanh"], (-1.001, 1.001)),
    **dict.fromkeys(["arcsin", "arccos", "arctan", "arctan2"], (-4.0, 4.0)),
    **dict.fromkeys(["exp", "exp2", "hypot", "arccosh"], (0.0, math.inf)),
    "cosh": (0.999, math.inf),
}


@cache
def _capsule(ufunc: Any, dtypes: tuple[np.dtype, ...]) -> Any:
    """NumPy's capsule for a ufunc's loop on these dtypes. The cache keeps the loop's context alive."""
    _, capsule = ufunc._resolve_dtypes_and_context(dtypes)
    ufunc._get_strided_loop(capsule)
    return capsule


def _loop_address(ufunc: np.ufunc, dtypes: tuple[np.dtype, ...]) -> int:
    return callbacks.capsule_pointer(_capsule(ufunc, dtypes), _CAPSULE_NAME)


def _loop(code: Emitter, ufunc: np.ufunc, *dtypes: np.dtype) -> ir.Value:
    try:
        _loop_address(ufunc, dtypes)
    except (AttributeError, TypeError, ValueError):
        message = f"NumPy {np.__version__} does not share its code for np.{ufunc.__name__} in a known way"
        raise Unsupported(message, "upgrade polyscop, or use an older NumPy") from None
    return code.interface.foreign_pointer(Foreign(_loop_address, (ufunc, dtypes)), f"np.{ufunc.__name__}")


def on_numbers(code: Emitter, ufunc: np.ufunc, result: np.dtype, *operands: Number) -> Number:
    """`ufunc(*operands)`, for one or two numbers that have the types of one of its loops."""
    a, name = operands[0], ufunc.__name__
    if all(x.constant is not None for x in operands):
        with np.errstate(all="ignore"):
            return constant(ufunc(*(x.constant for x in operands)))
    if result.kind != "f" or any(x.dtype != result for x in operands):
        cells = [geometry.cell_with(code, x) for x in (*operands, constant(result.type(0)))]
        _call(code, ufunc, (), cells)
        return geometry.load(code, cells[-1])
    if code.prefers_libm and name in _IN_LIBM:
        return floats.library(code, name.replace("arc", "a").removesuffix("er"), *operands)
    helper = ("polyscop.unary", "polyscop.binary")[ufunc.nin - 1] + "f" * (a.dtype == np.float32)
    value = code.call(helper, _loop(code, ufunc, *[result] * ufunc.nargs), *(x.value for x in operands))
    bounds = floats.power_bounds(code, *operands) if ufunc is np.power else _RANGES.get(name, floats.ANYTHING)
    formula = floats.formula_of(f"ufunc({name!r}{', {}' * len(operands)})", *operands)
    return Number(a.type, value, bounds, formula=formula)


def _run(code: Emitter, array: ArrayView) -> list[ir.Value]:
    """The start of a run and its stride in bytes. An array without axes stands for one number throughout."""
    flat = geometry.flattened(code, array)
    stride = flat.strides[0] if len(array.axes) == 1 else constant(int(bool(array.axes)))
    return [flat.pointer, code.binary("mul", stride.value, array.dtype.itemsize)]


def _call(code: Emitter, ufunc: np.ufunc, shape: Sequence[Number], runs: Sequence[ArrayView]) -> None:
    """Call the ufunc's loop on its operands and its result, for as many elements as `shape` has."""
    fields = [field for run in runs for field in _run(code, run)]
    fields += [ir.zero(ir.PTR), ZERO.value] * (3 - len(runs))
    loop = _loop(code, ufunc, *(run.dtype for run in runs))
    code.call_helper("polyscop.loop", loop, geometry.product(code, shape).value, *fields)


def total(code: Emitter, array: ArrayView) -> Number:
    """`array.sum()`, for floats or complex numbers in one run."""
    cell = geometry.cell_with(code, constant(array.dtype.type(0)))
    _call(code, np.add, array.shape, [cell, array, cell])
    return geometry.load(code, cell)


def multiply_matrices(code: Emitter, left: ArrayView, right: ArrayView, result: ArrayView) -> None:
    """`np.matmul(left, right, result)` for three matrices of one dtype. The loop may call BLAS."""
    matrices = [geometry.flattened(code, matrix) for matrix in (left, right, result)]
    strides = [  # NumPy gives its loop no stride for an axis of one element.
        code.select(
            code.compare("eq", extent.value, 1), 0, code.binary("mul", stride.value, left.dtype.itemsize)
        )
        for matrix in matrices
        for extent, stride in zip(matrix.shape, matrix.strides, strict=True)
    ]
    counts = [extent.value for extent in (constant(1), *left.shape, right.shape[1])]
    tables = [matrix.pointer for matrix in matrices], counts, [*[ZERO.value] * 3, *strides]
    loop = _loop(code, np.matmul, *[left.dtype] * 3)
    code.call_helper("polyscop.inner_loop", loop, *map(code.frame_table, tables))
    code.interface.written.update(dict.fromkeys(result.origins))


def on_arrays(
    code: Emitter, ufunc: np.ufunc, outline: Elementwise, operands: Sequence[Object], kinds: Sequence[type]
) -> ArrayView:
    """`ufunc(*operands)`, which has the type, shape and layout of `outline`.

    `kinds` are the types that the loop takes. Operands that are numbers must have them already.
    """
    values = [elementwise.in_memory(code, operand) for operand in operands]
    runs_along = [
        _runs_along(code, x, kind, outline) for x, kind in zip(values, kinds, strict=True) if is_array(x)
    ]
    spare = (
        x for x, given in zip(values, operands, strict=True) if x is not given and x.dtype == outline.dtype
    )
    result = next(spare, None) if all(runs_along) else None
    result = result or layouts.allocate(code, outline.dtype, outline.shape, outline.layout())
    if not all(runs_along):
        callbacks.call(code, ufunc, [*values, result], [result])
        return result

    def run(value: Object, kind: type) -> ArrayView:
        if not is_array(value):
            return geometry.cell_with(code, value)
        if value.dtype != kind:
            return elementwise.copy(code, value, layouts.like(code, result), np.dtype(kind))
        return value

    _call(code, ufunc, result.shape, [*map(run, values, kinds), result])
    return result


def _runs_along(code: Emitter, operand: ArrayView, kind: type, outline: Elementwise) -> bool:
    """Whether an operand is one run, with the elements in the same order as the result has them."""
    rank = len(outline.shape)
    if len(operand.shape) != rank or not all(
        code.assume_equal(a.polynomial, b.polynomial)
        for a, b in zip(operand.shape, outline.shape, strict=True)
    ):
        return False
    if rank == 1 and operand.dtype == kind:
        return True
    order = layouts.known_order(outline.layout(), rank)
    return order is not None and geometry.is_contiguous(operand, order)

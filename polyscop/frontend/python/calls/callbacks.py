"""Have the interpreter run a function in the middle of a kernel.

The kernel describes each array and number in its frame. `polyscop.callback` in support.ll takes the GIL,
makes a NumPy array of each description, and calls a `_Job` with those. That costs about a microsecond. The
function gives results back by storing to arrays, and an exception by its address.
"""

import ctypes
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from polyscop import ir
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.foreign import Foreign
from polyscop.frontend.python.core.values import (
    MIXED,
    ZERO,
    ArrayView,
    Number,
    Object,
    OneOf,
    Static,
    Unsupported,
    constant,
    describe,
)
from polyscop.frontend.python.primitives import geometry

_Reader = Callable[[Sequence[np.ndarray]], Any]  # Makes an argument from the arrays that a job is given.
_WRITABLE = 0x400  # NumPy's flag.

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def numpy_api() -> int:
    """The address of the table of NumPy's C functions."""
    return capsule_pointer(np._core._multiarray_umath._ARRAY_API, None)  # type: ignore[attr-defined]


def _taken_exception(address: int, _: int) -> BaseException:
    """Take over the reference to an exception. Its traceback holds arrays whose memory may be gone."""
    error = ctypes.cast(address, ctypes.py_object).value
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(error))
    return error.with_traceback(None)


class _Job:
    def __init__(self, function: Callable[..., Any], readers: list[_Reader]) -> None:
        self._function, self._readers = function, readers

    def __call__(self, *arrays: np.ndarray) -> None:
        self._function(*[read(arrays) for read in self._readers])


def call(
    code: Emitter, function: Callable[..., Any], operands: Sequence[Object], written: Sequence[ArrayView]
) -> None:
    """Run `function(*operands)`, which may store to the `written` arrays. It gets the others read-only."""
    for array in written:
        code.interface.written.update(dict.fromkeys(array.origins))
    error = _run(code, function, operands, written)
    code.fail_if(code.compare("ne", error, 0), _taken_exception, error)


def update(code: Emitter, action: Callable[..., Any], target: ArrayView, *operands: Object) -> None:
    """Run `action(target, *operands)`, which stores to the target and to nothing else."""
    call(code, action, [target, *operands], [target])


def compute(
    code: Emitter, function: Callable[..., Any], target: ArrayView, operands: Sequence[Object]
) -> None:
    """Run `target[...] = function(*operands)`."""
    update(code, partial(_store_result, function), target, *operands)


def fail(code: Emitter, function: Callable[..., Any], operands: Sequence[Object]) -> None:
    """End the present path with `function(*operands)`, which always raises."""
    code.fail(_taken_exception, _run(code, function, operands, ()))


def _store_result(function: Callable[..., Any], target: np.ndarray, *operands: Any) -> None:
    target[...] = function(*operands)


def _run(
    code: Emitter, function: Callable[..., Any], operands: Sequence[Object], written: Sequence[ArrayView]
) -> ir.Value:
    """Emit the call. Its value is the address of the exception that was raised, or zero."""
    arrays: list[ArrayView] = []
    job = _Job(function, [_pass(code, operand, arrays) for operand in operands])
    arrays = [array if array in written else replace(array, writable=ZERO) for array in arrays]
    words = code.frame_table([word for array in arrays for word in _description(code, array)])
    api = code.interface.foreign_pointer(Foreign(numpy_api), "numpy")
    callee = code.interface.foreign_pointer(Foreign(id, (job,)), "job")
    return code.call_helper("polyscop.callback", api, callee, constant(len(arrays)).value, words)


def _description(code: Emitter, array: ArrayView) -> list[ir.Value]:
    flat = geometry.flattened(code, array)
    return [
        flat.pointer,
        constant(array.dtype.num).value,
        code.binary("mul", array.writable.value, _WRITABLE),
        constant(len(array.axes)).value,
        *(extent.value for extent in array.shape),
        *(code.binary("mul", stride.value, array.dtype.itemsize) for stride in flat.strides),
    ]


def _pass(code: Emitter, value: Object, arrays: list[ArrayView]) -> _Reader:
    """Append the arrays that carry `value`, and return the function that makes an object of them."""
    position = len(arrays)
    match value:
        case Number() if (known := value.constant) is not None:
            return lambda _: known
        case Number():
            arrays.append(geometry.cell_with(code, value))
            return (lambda given: given[position].item()) if value.is_python else lambda x: x[position][()]
        case ArrayView():
            arrays.append(value)
            return operator.itemgetter(position)
        case tuple():
            kind, parts = type(value), [_pass(code, item, arrays) for item in value]
            return lambda given: tuple.__new__(kind, [part(given) for part in parts])
        case slice():
            ends = _pass(code, (value.start, value.stop, value.step), arrays)
            return lambda given: slice(*ends(given))
        case OneOf(members):
            cases = [
                (_pass(code, Number(bool, c, (0, 1)), arrays), _pass(code, m, arrays)) for c, m in members
            ]
            return lambda given: next(read for holds, read in cases if holds(given))(given)
        case Static(item) if value != MIXED:
            return lambda _: item
    raise Unsupported(f"{describe(value)} cannot be passed to Python")

"""Call NumPy's own sorts, which need no GIL. Only they order equal elements as NumPy does on this CPU."""

import ctypes

import numpy as np

from polyscop import ir
from polyscop.frontend.python.calls.callbacks import numpy_api
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.foreign import Foreign
from polyscop.frontend.python.core.values import NONE, ArrayView, Object, Unsupported, static
from polyscop.frontend.python.primitives import geometry

# Positions in tables of NumPy's stable C interface: of `PyDataType_GetArrFuncs`, and within what it returns.
_GET_FUNCTIONS, _SORT, _ARGSORT = 365, 33, 36
_KINDS = {None: 0, "quicksort": 0, "mergesort": 2, "stable": 2}


def _entry(table: int, position: int) -> int:
    return ctypes.cast(table, ctypes.POINTER(ctypes.c_size_t))[position]


def _address(dtype: np.dtype, position: int) -> int:
    get_functions = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(_entry(numpy_api(), _GET_FUNCTIONS))
    return _entry(get_functions(dtype), position)


def sort(code: Emitter, values: ArrayView, kind: Object, positions: Object = NONE) -> Object:
    """Sort a contiguous vector in place or, if they are given, the `positions` of its elements."""
    algorithm = _KINDS.get(static(kind, "the kind of sort"))
    position = (_SORT if positions == NONE else _ARGSORT) + (algorithm or 0)
    if algorithm is None or not _address(values.dtype, position):
        raise Unsupported("this kind of sort is not supported")
    arrays = [values] if positions == NONE else [values, positions]
    code.interface.written.update(dict.fromkeys(arrays[-1].origins))
    function = code.interface.foreign_pointer(Foreign(_address, (values.dtype, position)), "np.sort")
    arguments = [
        *(geometry.flattened(code, x).pointer for x in arrays),
        values.shape[0].value,
        ir.zero(ir.PTR),
    ]
    signature = ir.FunctionType(ir.I32, tuple(argument.type for argument in arguments))
    status = code.insert(ir.Call(signature, function, arguments))
    code.check(code.compare("slt", status, 0), MemoryError, "there is not enough memory to sort")
    return NONE

"""Helpers for tests below the `Program` facade: source to IR text, and IR text to something callable."""

import ctypes
import mmap
from functools import cache

import numpy as np

from polyscop import native
from polyscop.frontend import load_text

PAGE = mmap.PAGESIZE


@cache
def fenced(number, pages=4):
    """The bytes of some pages between two that fault. Each number gives other memory."""
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * PAGE), np.uint8)
    protect = ctypes.CDLL(None).mprotect
    for page in (0, pages + 1):
        assert protect(ctypes.c_void_p(memory.ctypes.data + page * PAGE), ctypes.c_size_t(PAGE), 0) == 0
    return memory[PAGE:-PAGE]


@cache
def c_to_ir(source, language="c"):
    """Canonicalized IR text, as the analyses get it."""
    return native.canonicalize(load_text(source, language))


def raw_function(text, name, result=None, *, optimize=False):
    """Compile IR text and return one function, with no checks on its arguments.

    Arrays pass as pointers, Python ints as 64-bit integers (which also suits narrower parameters), Python
    floats as doubles and NumPy scalars as their own type. `result` is a ctypes type.
    """
    target = native.Target.host()
    library = native.Library(native.optimize(text, target, keep_static=True) if optimize else text, target)

    def call(*arguments):
        return ctypes.CFUNCTYPE(result)(library.address(name))(*map(_to_ctypes, arguments))

    call.library = library
    return call


def _to_ctypes(value):
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    if isinstance(value, np.generic):
        return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())
    return ctypes.c_double(value) if isinstance(value, float) else ctypes.c_int64(value)

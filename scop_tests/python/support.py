"""Run a kernel and its Python function on equal arguments, and compare all that a caller can see."""

import itertools
import linecache
import math
import textwrap
import warnings

import numpy as np

import polyscop as ps

_cells = itertools.count()


def define(text, name="kernel", **names):
    """A function from source text, registered the way a notebook registers a cell."""
    text, file = textwrap.dedent(text), f"<cell {next(_cells)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    scope = {"np": np, "math": math, "ps": ps, "__name__": "cells", **names}
    exec(compile(text, file, "exec"), scope)
    return scope[name]


def bits(value):
    """Equal for values of the same type and bits. All NaNs are alike."""
    if isinstance(value, tuple | list):
        return tuple(map(bits, value))
    if type(value) is int:
        return int, value
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, repr(value.tolist())
    return type(value), repr(value)


def _memory_of(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def cloned(arguments):
    """Copies that keep the layout of the arguments and their overlap, and all the memory under them."""
    memories = {
        id(m): (m, m.copy("K")) for m in (_memory_of(a) for a in arguments if isinstance(a, np.ndarray))
    }

    def clone(array):
        memory, copy = memories[id(_memory_of(array))]
        start = array.ctypes.data - memory.ctypes.data if array.size else 0
        twin = np.ndarray(
            array.shape, array.dtype, copy.ravel("K"), start, array.strides if array.size else None
        )
        twin.flags.writeable = array.flags.writeable
        return twin

    return [clone(a) if isinstance(a, np.ndarray) else a for a in arguments], [
        m[1] for m in memories.values()
    ]


def outcome(function, arguments):
    arguments, memories = cloned(arguments)
    with warnings.catch_warnings(action="ignore"):
        try:
            result = bits(function(*arguments))
        except ps.PolyscopError:
            raise
        except Exception as error:
            result = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    return result, bits(memories)


def assert_agrees(kernel, *arguments, compiled=None):
    """Returns the result's bits, or the class of the exception."""
    expected = outcome(kernel.py_func, arguments)
    assert outcome(compiled or kernel, arguments) == expected, arguments
    return expected[0]


def numbers(*shape, dtype=np.float64, seed=0):
    rng = np.random.default_rng([seed, *shape])
    return (rng.normal(size=shape) if np.dtype(dtype).kind == "f" else rng.integers(0, 9, shape)).astype(
        dtype
    )

"""Run a kernel and its Python function on equal arguments, and compare all that a caller can see."""

import ast
import cmath
import itertools
import linecache
import math
import textwrap
import warnings

import numpy as np

import polyscop as ps

_cells = itertools.count()


class _Squares(ast.NodeTransformer):
    def visit_BinOp(self, node):
        self.generic_visit(node)
        is_square = isinstance(node.op, ast.Pow) and getattr(node.right, "value", None) == 2
        return ast.Call(ast.Name("squared"), [node.left], []) if is_square else node


def with_products(text):
    """The function that the interpreter must run to do what a kernel does with `x ** 2` on numbers."""

    def squared(x):
        return x * x if isinstance(x, float | complex | np.inexact) else x**2

    return define(ast.unparse(_Squares().visit(ast.parse(textwrap.dedent(text)))), squared=squared)


def define(text, name="kernel", **names):
    """A function from source text, registered the way a notebook registers a cell."""
    text, file = textwrap.dedent(text), f"<cell {next(_cells)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    scope = {"np": np, "math": math, "cmath": cmath, "ps": ps, "__name__": "cells", **names}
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


def assert_agrees(kernel, *arguments, compiled=None, reference=None):
    """Returns the result's bits, or the class of the exception."""
    expected = outcome(reference or kernel.py_func, arguments)
    assert outcome(compiled or kernel, arguments) == expected, arguments
    return expected[0]


def assert_expressions_agree(parameters, expressions, *calls, **options):
    """Compare each of many expressions that raise nothing. They share one kernel, which is returned."""
    kernel = ps.jit(define(f"def kernel({parameters}):\n    return ({expressions},)"), **options)
    names = [ast.unparse(item) for item in ast.parse(f"({expressions},)", mode="eval").body.elts]
    for arguments in calls:
        (expected, memory), (found, own_memory) = (outcome(f, arguments) for f in (kernel.py_func, kernel))
        differing = [name for name, a, b in zip(names, expected, found, strict=True) if a != b]
        assert not differing, (differing, arguments)
        assert memory == own_memory
    return kernel


def calls_python(kernel, *arguments):
    return "polyscop.callback" in str(kernel.program(*arguments))


def numbers(*shape, dtype=np.float64, seed=0):
    if np.dtype(dtype).kind == "c":
        return (numbers(*shape, seed=seed) + 1j * numbers(*shape, seed=seed + 100)).astype(dtype)
    rng = np.random.default_rng([seed, *shape])
    return (rng.normal(size=shape) if np.dtype(dtype).kind == "f" else rng.integers(0, 9, shape)).astype(
        dtype
    )

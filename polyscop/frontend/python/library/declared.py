"""Convert the numbers that enter and leave a function to the types in its signature, as Numba does.

    @jit("f8(f8, i4)")                    def scale(x, n):
    def scale(x, n):              =>          x, n = float(x), int(np.int32(n))
        return x * n                          return float(x * n)

A number that has its declared type is left alone. An integer becomes a Python int, since Numba too computes
with narrow integers in 64 bits. Arrays are never converted: they only choose among several signatures.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.numba_types import Declaration, DeclaredArray, DeclaredType
from polyscop.frontend.python.core.values import Number, Object, is_array, members, number_type
from polyscop.frontend.python.flow.merging import for_each_type
from polyscop.frontend.python.library.catalog import FUNCTIONS


def best_fit(declarations: Sequence[Declaration], arguments: Sequence[Object]) -> Declaration:
    """The signature that needs the mildest conversions. If none suits the arrays, one that needs none."""
    suitable = [
        declaration
        for declaration in declarations
        if len(declaration.parameters) == len(arguments)
        and all(map(_suits, declaration.parameters, arguments))
    ]
    undeclared = Declaration((None,) * len(arguments), None)
    return min(suitable, key=lambda each: sum(map(_loss, each.parameters, arguments)), default=undeclared)


def _suits(declared: DeclaredType, value: Object) -> bool:
    if is_array(value):
        return declared is None or (
            isinstance(declared, DeclaredArray) and declared == (value.dtype, len(value.shape))
        )
    return not (isinstance(value, Number) and isinstance(declared, DeclaredArray))


def _loss(declared: DeclaredType, value: Object) -> int:
    if not (isinstance(declared, np.dtype) and isinstance(value, Number)) or declared == value.dtype:
        return 0
    return 1 if np.can_cast(value.dtype, declared) else 100


def converted(code: Emitter, value: Object, declared: DeclaredType) -> Object:
    """`value` as the declared type has it."""
    if isinstance(declared, list) and isinstance(value, tuple) and len(value) == len(declared):
        parts = [converted(code, *pair) for pair in zip(value, declared, strict=True)]
        return value if all(new is old for new, old in zip(parts, value, strict=True)) else tuple(parts)
    if isinstance(declared, np.dtype) and all(isinstance(member, Number) for _, member in members(value)):
        return for_each_type(code, partial(_converted_number, dtype=declared), value)
    return value


def _converted_number(code: Emitter, number: Number, dtype: np.dtype) -> Object:
    if number.dtype == dtype:
        return number
    if dtype == np.float64 and number.is_python:
        return FUNCTIONS[float](code, number)
    narrowed = FUNCTIONS[number_type(dtype)](code, number)
    return FUNCTIONS[int](code, narrowed) if dtype.kind in "iu" else narrowed

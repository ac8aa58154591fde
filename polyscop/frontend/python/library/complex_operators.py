"""Python's operators on numbers of which one is complex. Arrays are in `ufuncs`."""

import math
import operator
from collections.abc import Callable
from typing import Any

from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import Number, Object, Unsupported, constant, describe, number_type
from polyscop.frontend.python.library import delegation
from polyscop.frontend.python.primitives import complexes, floats
from polyscop.frontend.python.primitives.conversions import cast

_LARGEST_EXPONENT = 100  # Up to which CPython multiplies.


def apply(code: Emitter, operation: Any, *operands: Number) -> Object:
    """What has no code here is left to the interpreter."""
    try:
        kind = number_type(type(operation(*(operand.type(1) for operand in operands))))
    except TypeError:
        raise Unsupported(
            f"this operator is not defined for {' and '.join(map(describe, operands))}"
        ) from None
    if operation in (operator.eq, operator.ne):
        common = type(operands[0].type(1) + operands[1].type(1))
        return cast(
            code, complexes.compare(code, operation, *(cast(code, x, common) for x in operands)), kind
        )
    if operation is operator.abs:
        return _absolute(code, operands[0], kind)
    if (
        operation is operator.pow
        and kind is complex
        and operands[1].constant in range(1, _LARGEST_EXPONENT + 1)
    ):
        return _python_power(code, cast(code, operands[0], kind), int(operands[1].constant.real))
    emit = _OPERATIONS.get(operation)
    if emit is None or (emit is _divide and complexes.fusion_of(operator.mul, kind) != complexes.UNFUSED):
        return delegation.call(code, operation, list(operands), {})
    return emit(code, *(cast(code, operand, kind) for operand in operands))


def _multiply(code: Emitter, a: Number, b: Number) -> Number:
    return complexes.multiply(code, complexes.fusion_of(operator.mul, a.type), a, b)


def _divide(code: Emitter, a: Number, b: Number) -> Number:
    if a.is_python and not b.constant:
        is_zero = code.inverse(complexes.is_nonzero(code, b))
        code.check_data(is_zero, ZeroDivisionError, "complex division by zero")
    return complexes.divide(code, a, b)


def _absolute(code: Emitter, z: Number, kind: type) -> Number:
    size = Number(kind, floats.library(code, "hypot", *z.parts).value, (0.0, math.inf))
    if z.is_python:
        is_finite = code.both(*(floats.is_finite(code, part) for part in z.parts))
        overflows = code.both(is_finite, floats.is_infinite(code, size))
        code.check_data(overflows, OverflowError, "absolute value too large")
    return size


def _python_power(code: Emitter, base: Number, exponent: int) -> Number:
    """Square and multiply, from the lowest bit of the exponent and starting from 1."""
    result = constant(1 + 0j)
    for bit in reversed(f"{exponent:b}"):
        result = _multiply(code, result, base) if bit == "1" else result
        base = _multiply(code, base, base)
    overflows = complexes.any_part(code, floats.is_infinite, result)
    code.check_data(overflows, OverflowError, "complex exponentiation")
    return result


_OPERATIONS: dict[Any, Callable[..., Number]] = {
    operator.add: lambda code, a, b: complexes.by_parts(code, operator.add, a, b),
    operator.sub: lambda code, a, b: complexes.by_parts(code, operator.sub, a, b),
    operator.mul: _multiply,
    operator.truediv: _divide,
    operator.neg: complexes.negate,
    operator.pos: lambda code, a: a,
}

"""Arithmetic on complex numbers of one type, part by part. Nothing here raises.

NumPy fuses one product of each part into the addition on some CPUs, and differently for arrays and for
scalars. So the code that is being imitated is tried on numbers that tell: see `fusion_of`.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from polyscop import ir
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import Number, complex_number
from polyscop.frontend.python.primitives import floats


class Fusion(NamedTuple):
    """Which product of each part is not rounded: 1 for that of the left real part, -1 for the other."""

    real: int
    imag: int


UNFUSED = Fusion(0, 0)


def telling_number(kind: Any) -> complex:
    """A number with equal parts whose square is a little more than a float of this type can hold."""
    part = 1 + 2.0 ** -(np.finfo(kind).nmant // 2 + 2)
    return complex(part, part)


@cache
def fusion_of(multiply: Callable[..., Any], kind: type, on_arrays: bool = False) -> Fusion:
    """How a function that multiplies or squares rounds numbers of this type, or arrays of them."""
    z: Any = np.full(4, telling_number(kind), kind) if on_arrays else kind(telling_number(kind))
    if multiply is np.square:  # The two products of the imaginary part are equal, so it is exact.
        return Fusion(int(np.sign(np.ravel(np.square(z))[0].real)), 0)
    conjugate = z.conjugate()
    square, norm = np.ravel(multiply(z, z))[0], np.ravel(multiply(z, conjugate))[0]
    return Fusion(int(np.sign(square.real)), -int(np.sign(norm.imag)))


def _of_values(model: Number, real: ir.Value, imag: ir.Value) -> Number:
    kind = model.parts[0].type
    return complex_number(model.type, *(Number(kind, value, floats.ANYTHING) for value in (real, imag)))


def by_parts(code: Emitter, operation: Any, a: Number, b: Number) -> Number:
    """The sum or the difference."""
    pairs = zip(a.parts, b.parts, strict=True)
    return complex_number(a.type, *(floats.arithmetic(code, operation, *pair) for pair in pairs))


def negate(code: Emitter, a: Number) -> Number:
    return complex_number(a.type, *(floats.negate(code, part) for part in a.parts))


def conjugate(code: Emitter, a: Number) -> Number:
    return complex_number(a.type, a.parts[0], floats.negate(code, a.parts[1]))


def multiply(code: Emitter, fusion: Fusion, a: Number, b: Number) -> Number:
    ar, ai, br, bi = (part.value for part in (*a.parts, *b.parts))
    real = _two_products(code, "fsub", fusion.real, (ar, br), (ai, bi))
    return _of_values(a, real, _two_products(code, "fadd", fusion.imag, (ar, bi), (ai, br)))


def _two_products(
    code: Emitter,
    opcode: str,
    fused: int,
    first: tuple[ir.Value, ir.Value],
    second: tuple[ir.Value, ir.Value],
) -> ir.Value:
    if not fused:
        return code.binary(opcode, code.binary("fmul", *first), code.binary("fmul", *second))
    second = (code.negate_float(second[0]), second[1]) if opcode == "fsub" else second
    exact, rounded = (first, second) if fused > 0 else (second, first)
    return code.intrinsic("fma", *exact, code.binary("fmul", *rounded))


def divide(code: Emitter, a: Number, b: Number) -> Number:
    """Smith's method. Python divides by the scaled denominator, and NumPy multiplies by its reciprocal."""
    ar, ai, br, bi = (part.value for part in (*a.parts, *b.parts))
    is_flat = code.compare("oge", code.intrinsic("fabs", br), code.intrinsic("fabs", bi))
    large, small = code.select(is_flat, br, bi), code.select(is_flat, bi, br)
    ratio = code.binary("fdiv", small, large)
    scaled = code.binary("fadd", large, code.binary("fmul", small, ratio))
    ar_scaled, ai_scaled = code.binary("fmul", ar, ratio), code.binary("fmul", ai, ratio)
    tops = [
        code.select(is_flat, code.binary("fadd", ar, ai_scaled), code.binary("fadd", ar_scaled, ai)),
        code.select(is_flat, code.binary("fsub", ai, ar_scaled), code.binary("fsub", ai_scaled, ar)),
    ]
    if a.is_python:
        return _of_values(a, *(code.binary("fdiv", top, scaled) for top in tops))
    factor, is_zero = (
        code.binary("fdiv", ir.constant(br.type, 1.0), scaled),
        code.inverse(is_nonzero(code, b)),
    )
    real, imag = (
        code.select(is_zero, code.binary("fmul", part, float("inf")), code.binary("fmul", top, factor))
        for part, top in zip((ar, ai), tops, strict=True)
    )
    return _of_values(a, real, imag)


def any_part(code: Emitter, test: Callable[[Emitter, Number], ir.Value], a: Number) -> ir.Value:
    return code.either(*(test(code, part) for part in a.parts))


def is_nonzero(code: Emitter, a: Number) -> ir.Value:
    return any_part(code, lambda code, part: code.compare("une", part.value, 0), a)


def compare(code: Emitter, relation: Any, a: Number, b: Number) -> Number:
    """`a == b` or `a != b`."""
    same = code.both(*(code.compare("oeq", x.value, y.value) for x, y in zip(a.parts, b.parts, strict=True)))
    return Number(bool, same if relation is operator.eq else code.inverse(same), (0, 1))

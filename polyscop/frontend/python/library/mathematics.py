"""The `math` module and the built-in functions of numbers, with the exceptions that CPython raises."""

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from polyscop import ir
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.foreign import Foreign
from polyscop.frontend.python.core.values import Number, Object, Unsupported, constant, within
from polyscop.frontend.python.library import operators
from polyscop.frontend.python.library.ufuncs import boolean
from polyscop.frontend.python.overflow.python_ints import from_unsigned
from polyscop.frontend.python.primitives import floats
from polyscop.frontend.python.primitives.conversions import cast, convert

_FINITE = (-sys.float_info.max, sys.float_info.max)
_DOMAINS = {
    **dict.fromkeys(["log", "log2", "log10"], (math.ulp(0.0), math.inf)),
    **dict.fromkeys(["sin", "cos", "tan"], _FINITE),
    **dict.fromkeys(["asin", "acos"], (-1.0, 1.0)),
    "sqrt": (0.0, math.inf),
    "log1p": (math.nextafter(-1.0, 0.0), math.inf),
    "acosh": (1.0, math.inf),
    "atanh": (math.nextafter(-1.0, 0.0), math.nextafter(1.0, 0.0)),
}
_LAST_EXP, _LAST_COSH = 709.782712893384, 710.4758600739439  # The greatest operands with finite results.
_FREE_OF_OVERFLOW = {
    **dict.fromkeys(["exp", "expm1"], (-math.inf, _LAST_EXP)),
    **dict.fromkeys(["sinh", "cosh"], (-_LAST_COSH, _LAST_COSH)),
    "exp2": (-math.inf, math.nextafter(1024.0, 0.0)),
}
_NEVER_RAISING = {1: "atan asinh tanh erf erfc cbrt fabs", 2: "atan2 copysign nextafter"}
_DOMAIN_ERROR = "math domain error"


def _real(code: Emitter, name: str, *operands: Number) -> Number:
    reals = [cast(code, operand, float) for operand in operands]
    x, result = reals[0], floats.library(code, name, *reals)
    safe = _DOMAINS.get(name) or _FREE_OF_OVERFLOW.get(name) or floats.ANYTHING
    if within(code.bounds(x), safe) or (
        result.formula and code.prover.guard(f"{result.formula} is not None")
    ):
        return result
    floats.wish_positive(code, x)
    is_outside: ir.Value = ir.FALSE
    for predicate, end in zip(("olt", "ogt"), safe, strict=True):
        if math.isfinite(end):
            is_outside = code.either(is_outside, code.compare(predicate, x.value, end))
    if name in _DOMAINS:
        code.check_data(is_outside, ValueError, _DOMAIN_ERROR)
    else:
        code.check_data(code.both(floats.is_finite(code, x), is_outside), OverflowError, "math range error")
    return result


def _log(code: Emitter, x: Number, base: Number | None = None, /) -> Object:
    logarithm = _real(code, "log", x)
    return operators.apply(code, operator.truediv, logarithm, _real(code, "log", base)) if base else logarithm


def _cpythons(code: Emitter, function: Any) -> ir.Value:
    return code.interface.foreign_pointer(Foreign(id, (function,)), f"math.{function.__name__}")


def _gamma(function: Any) -> Callable[[Emitter, Number], Number]:
    """CPython does not take `gamma` and `lgamma` from libm, so the kernel calls CPython's."""

    def gamma(code: Emitter, operand: Number, /) -> Number:
        x = cast(code, operand, float)
        result = Number(
            float, code.call("polyscop.python", _cpythons(code, function), x.value), floats.ANYTHING
        )
        is_finite = floats.is_finite(code, x)
        is_whole = code.compare("oeq", x.value, code.intrinsic("floor", x.value))
        at_pole = code.both(is_whole, code.compare("ole", x.value, 0))
        code.check_data(
            at_pole if function is math.gamma else code.both(is_finite, at_pole), ValueError, _DOMAIN_ERROR
        )
        code.check_data(
            code.both(is_finite, floats.is_infinite(code, result)), OverflowError, "math range error"
        )
        return result

    return gamma


def _hypot(code: Emitter, x: Number, y: Number, /) -> Number:
    reals = [cast(code, operand, float).value for operand in (x, y)]
    return Number(float, code.call("polyscop.hypot", _cpythons(code, math.hypot), *reals), (0.0, math.inf))


def _fmod(code: Emitter, x: Number, y: Number, /) -> Number:
    x, y = cast(code, x, float), cast(code, y, float)
    result = floats.library(code, "fmod", x, y)
    is_invalid = code.both(code.compare("ord", x.value, y.value), floats.is_nan(code, result))
    code.check_data(is_invalid, ValueError, _DOMAIN_ERROR)
    return result


def _pow(code: Emitter, x: Number, y: Number, /) -> Number:
    return operators.float_power(code, cast(code, x, float), cast(code, y, float), ValueError)


def _whole(code: Emitter, x: Number) -> Number:
    """`int(x)`."""
    if x.python_type is int:
        return x  # It may still wrap on its way to a mask.
    return from_unsigned(x) if x.dtype == np.uint64 else convert(code, x, int)


def _to_int(rounding: str, takes_numpy_integers: bool) -> Callable[[Emitter, Number], Number]:
    """Implement a rounding to int. `math.floor` and `math.ceil` first turn a NumPy integer into a float."""

    def rounded(code: Emitter, x: Number, /) -> Number:
        if x.is_float or not (x.is_python or takes_numpy_integers):
            x = floats.library(code, rounding, cast(code, x, float))
        return _whole(code, x)

    return rounded


def nearest_int(code: Emitter, number: Number) -> Number:
    """`round(number)`."""
    if number.type is np.bool_:
        raise Unsupported("round() is not defined for NumPy's bools")
    return _to_int("roundeven", takes_numpy_integers=True)(code, number)


def _test(function: Callable[..., Any]) -> Callable[[Emitter, Number], Number]:
    return lambda code, x, /: boolean(function(code, cast(code, x, float)))


def _times(factor: float) -> Callable[[Emitter, Number], Number]:
    return lambda code, x, /: floats.arithmetic(code, operator.mul, cast(code, x, float), constant(factor))


def _of_one(name: str) -> Callable[..., Number]:
    return lambda code, x, /: _real(code, name, x)


def _of_two(name: str) -> Callable[..., Number]:
    return lambda code, x, y, /: _real(code, name, x, y)


FUNCTIONS: dict[Any, Callable[..., Object]] = {
    **{getattr(math, n): _of_one(n) for n in (*_DOMAINS, *_FREE_OF_OVERFLOW, *_NEVER_RAISING[1].split())},
    **{getattr(math, name): _of_two(name) for name in _NEVER_RAISING[2].split()},
    math.log: _log,
    math.gamma: _gamma(math.gamma),
    math.lgamma: _gamma(math.lgamma),
    math.hypot: _hypot,
    math.fmod: _fmod,
    math.pow: _pow,
    math.floor: _to_int("floor", takes_numpy_integers=False),
    math.ceil: _to_int("ceil", takes_numpy_integers=False),
    math.trunc: _to_int("trunc", takes_numpy_integers=True),
    math.isnan: _test(floats.is_nan),
    math.isinf: _test(floats.is_infinite),
    math.isfinite: _test(floats.is_finite),
    math.radians: _times(math.pi / 180),
    math.degrees: _times(180 / math.pi),
    int: lambda code, x, /: _whole(code, x),
    float: lambda code, x, /: cast(code, x, float),
}

"""From one number type to another: NumPy's casts, which wrap, and Python's conversions, which check."""

import math
import operator
from dataclasses import replace
from functools import partial

import numpy as np

from polyscop import ir
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.prover import formula
from polyscop.frontend.python.core.values import (
    Bounds,
    Number,
    Unsupported,
    complex_number,
    constant,
    ir_type,
    limits,
    overlap,
    part_type,
    real_number,
    within,
)
from polyscop.frontend.python.primitives import complexes, floats, integers

EXACT_IN_DOUBLE = (-(1 << 53), 1 << 53)
SMALL = (-(1 << 47), 1 << 47)  # Sums of integers this small cannot overflow, so guards ask for it.


def require_64_bits(number: Number) -> Number:
    if not within(number.bounds, limits(number.dtype)):
        hint = "Python ints have 64 bits in a kernel; for larger ones, work in floats"
        raise Unsupported(f"the constant {number.constant:#x} does not fit in 64 bits", hint)
    return number


def cast(code: Emitter, number: Number, kind: type) -> Number:
    """Convert a number as `astype` does. Nothing is checked, and no block is added."""
    dtype = np.dtype(kind)
    if dtype == number.dtype:
        return replace(require_64_bits(number), type=kind)
    if number.is_complex or dtype.kind == "c":
        return _cast_complex(code, number, kind)
    if number.constant is not None and (folded := _cast_constant(number, kind)):
        return folded
    if dtype in number.casts and not (number.is_float and dtype.kind in "iu"):
        ready = number.casts[dtype]
        return replace(ready, type=kind, bounds=overlap(ready.bounds, cast_bounds(number, dtype)))
    if dtype.kind == "b":
        zero = constant(number.type(0))
        return replace(
            (floats if number.is_float else integers).compare(code, operator.ne, number, zero), type=kind
        )
    if dtype.kind == "f":
        return _to_float(code, number, kind)
    if number.is_float:
        return integers.unknown(code, kind, _truncate(code, number, dtype), cast_bounds(number, dtype))
    is_wider = dtype.itemsize > number.dtype.itemsize or number.dtype.kind == "b"
    opcode = ("sext" if number.dtype.kind == "i" else "zext") if is_wider else "trunc"
    value = code.cast(opcode, number.value, ir_type(dtype))
    is_widening = within(limits(number.dtype), limits(dtype))
    if number.is_integer and (is_widening or integers.fits(code, number.polynomial, dtype)):
        return replace(number, type=kind, value=value, bounds=overlap(limits(dtype), number.bounds), casts={})
    return integers.unknown(code, kind, value, (0, 1) if number.dtype.kind == "b" else None)


def _cast_complex(code: Emitter, number: Number, kind: type) -> Number:
    dtype = np.dtype(kind)
    if dtype.kind == "b":
        return Number(kind, complexes.is_nonzero(code, number), (0, 1))
    if dtype.kind != "c":
        return real_number(number)
    if dtype in number.casts:
        return replace(number.casts[dtype], type=kind)
    parts = number.parts or (number, constant(0.0))
    return complex_number(kind, *(cast(code, part, part_type(kind)) for part in parts))


def cast_bounds(number: Number, dtype: np.dtype) -> Bounds:
    if dtype.kind == "c":
        return limits(dtype)
    if dtype.kind == "f":
        with np.errstate(all="ignore"):
            low, high = (float(dtype.type(end)) for end in _outward(number.bounds))
        return low, high
    return number.bounds if not number.is_float and within(number.bounds, limits(dtype)) else limits(dtype)


def _outward(bounds: Bounds) -> tuple[float, float]:
    low, high = map(float, bounds)
    return (
        low if low <= bounds[0] else math.nextafter(low, -math.inf),
        high if high >= bounds[1] else math.nextafter(high, math.inf),
    )


def _cast_constant(number: Number, kind: type) -> Number | None:
    dtype, known = np.dtype(kind), number.constant
    if dtype.kind in "iu":
        low, high = limits(dtype)
        if number.is_float and not low <= float(known) <= high:
            return None
        return constant(kind((int(known) - low) % (high - low + 1) + low))
    try:
        with np.errstate(all="ignore"):
            return constant(kind(known))
    except OverflowError as error:
        raise Unsupported(str(error)) from None


def _to_float(code: Emitter, number: Number, kind: type) -> Number:
    dtype = np.dtype(kind)
    bounds = cast_bounds(replace(number, bounds=code.bounds(number)), dtype)
    if number.is_float:
        opcode = "fpext" if dtype.itemsize == 8 else "fptrunc"
        return Number(kind, code.cast(opcode, number.value, ir_type(dtype)), bounds)
    opcode = "sitofp" if number.dtype.kind == "i" else "uitofp"
    if (
        dtype.itemsize == 4
        and number.python_type is int
        and not within(number.polynomial.interval, EXACT_IN_DOUBLE)
    ):
        return cast(code, _to_float(code, number, float), kind)  # NumPy rounds twice here.
    early = formula(number.polynomial) if number.is_integer and dtype.itemsize == 8 else ""
    return Number(
        kind, code.cast(opcode, number.value, ir_type(dtype)), bounds, formula=early and f"float{early}"
    )


def _truncate(code: Emitter, number: Number, dtype: np.dtype) -> ir.Value:
    """Cast a float to an integer. Out of range, NumPy leaves it to the hardware; this follows x86-64."""
    x = number.value
    through = ir.I32 if within(limits(dtype), limits(np.dtype(np.int32))) else ir.I64
    edge = 1 << (through.bits - 1)
    is_outside = code.compare("uge", code.intrinsic("fabs", x), edge)
    value = code.select(is_outside, -edge, code.cast("fptosi", x, through))
    if dtype == np.uint64:
        high = code.select(code.compare("oge", x, 2 * edge), 0, code.cast("fptoui", x, through))
        value = code.select(code.compare("oge", x, edge), high, value)
    return code.cast("trunc", value, ir_type(dtype))


def convert(code: Emitter, number: Number, kind: type) -> Number:
    """Convert a number as `int(x)` does, and raise OverflowError unless the result fits `kind`."""
    dtype = np.dtype(kind)
    code.overflow.whole.add(number.value)
    if dtype.kind not in "iu" or number.dtype.kind in "bc":
        return cast(code, number, kind)
    if number.is_float:
        return _convert_float(code, number, kind)
    if within(number.bounds, limits(dtype)) or (kind is int and number.type is int):
        return cast(code, number, kind)
    if not integers.fits(code, number.polynomial, dtype):
        low, high = (constant(end) for end in limits(dtype))
        below, above = (
            integers.compare(code, operator.lt, number, low),
            integers.compare(code, operator.gt, number, high),
        )
        code.check(code.either(below.value, above.value), OverflowError, f"integer out of bounds for {dtype}")
    return cast(code, number, kind)


def _convert_float(code: Emitter, number: Number, kind: type) -> Number:
    dtype = np.dtype(kind)
    low, high = limits(dtype)
    if number.constant is not None and low <= float(number.constant) <= high:
        return cast(code, number, kind)
    real = cast(code, number, float)
    early = floats.formula_of("int({})", real)
    value = code.cast("fptoui" if dtype.kind == "u" else "fptosi", real.value, ir_type(dtype))
    small = overlap((low, high), SMALL)
    if early and code.prover.guard(f"{small[0]} <= {early} <= {small[1]}"):
        symbol = code.prover.symbol(small, early)
        return integers.noted(code, integers.exactly(kind, value, Polynomial.of(symbol)))
    bounds, x = code.bounds(real), real.value
    if within(bounds, (low, high)):
        fails, bounds = floats.is_nan(code, real), (int(bounds[0]), int(bounds[1]))
    else:
        fails, bounds = _does_not_fit(code, x, low, high), (0 if bounds[0] >= 0 else low, high)
    check = code.fail_on_data(fails, partial(_unconvertible, dtype), code.cast("bitcast", x, ir.I64))
    own, sign = code.insert(ir.Binary("or", value, ir.zero(value.type))), "u" if low == 0 else "s"
    if check:
        ends = zip(("max", "min"), bounds, (low, high), strict=True)
        check.protected, check.limits = (
            own,
            tuple((sign + name, end) for name, end, limit in ends if end != limit),
        )
    return integers.unknown(code, kind, own, bounds)


def _does_not_fit(code: Emitter, x: ir.Value, low: int, high: int) -> ir.Value:
    """Whether a double is NaN, or its whole part is not between the limits of an integer type."""
    if low != -(1 << 63):
        return code.either(code.compare("ule", x, low - 1), code.compare("oge", x, high + 1))
    # No double lies between -2**63 - 1 and -2**63. The first comparison settles nearly every case.
    return code.both(code.compare("uge", code.intrinsic("fabs", x), high + 1), code.compare("une", x, low))


def _unconvertible(dtype: np.dtype, bits: int, _: int) -> Exception:
    if np.isnan(np.int64(bits).view(np.float64)):
        return ValueError("cannot convert float NaN to integer")
    return OverflowError(f"float out of bounds for {dtype}")


def for_storing(code: Emitter, number: Number, kind: type) -> Number:
    """Convert a number as `array[i] = number` does: only a NumPy number made unsigned may wrap."""
    return (convert if number.is_python or np.dtype(kind).kind == "i" else cast)(code, number, kind)


def for_computing(code: Emitter, number: Number, kind: type) -> Number:
    """Convert an operand as NumPy's operators and scalar types do: only a Python number is checked."""
    return (convert if number.is_python else cast)(code, number, kind)

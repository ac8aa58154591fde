"""Arithmetic on floats of one type, which never raises and keeps track of bounds.

Bounds let most checks go: a sum of squares has a square root, and `1 + exp(x)` is not zero. Rounding is
monotonic, so the bounds of a result are the operation applied to the bounds of its operands.
"""

import math
import operator
from typing import Any

import numpy as np

from polyscop import ir
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import Bounds, Limit, Number, constant, hull, overlap
from polyscop.frontend.python.primitives.integers import PREDICATES

ANYTHING = (-math.inf, math.inf)
_OPERATIONS = {
    operator.add: ("fadd", "+"),
    operator.sub: ("fsub", "-"),
    operator.mul: ("fmul", "*"),
    operator.truediv: ("fdiv", "/"),
}
_MAX_FORMULA = _MAX_SOURCES = 200
_LIBM_ATTRIBUTES = ("nounwind", "willreturn", "memory(none)")
_EXACT = {"fabs", "floor", "ceil", "trunc", "roundeven", "sqrt", "copysign"}  # LLVM has these built in.
_RANGES = {
    **dict.fromkeys(["sin", "cos", "tanh", "erf"], (-1.0, 1.0)),
    **dict.fromkeys(["asin", "acos", "atan", "atan2"], (-4.0, 4.0)),
    **dict.fromkeys(["exp", "exp2", "erfc", "acosh", "fabs", "sqrt"], (0.0, math.inf)),
    "cosh": (1.0, math.inf),
}


def formula_of(template: str, *operands: Number) -> str:
    """Fill `template` with the operands' formulas. Empty if guards cannot compute one of them."""
    if all(0 < len(operand.formula) < _MAX_FORMULA for operand in operands):
        return template.format(*(operand.formula for operand in operands))
    return ""


def _corners(operation: Any, dtype: np.dtype, first: Bounds, second: Bounds) -> Bounds:
    with np.errstate(all="ignore"):
        ends = [float(operation(dtype.type(x), dtype.type(y))) for x in first for y in second]
    if operation in (operator.mul, operator.truediv):  # Near 0 * inf, the other corners span the rest.
        ends = [0.0 if math.isnan(end) else end for end in ends]
    return ANYTHING if any(map(math.isnan, ends)) else (min(ends), max(ends))


def arithmetic(code: Emitter, operation: Any, a: Number, b: Number) -> Number:
    opcode, sign = _OPERATIONS[operation]
    first, second = code.bounds(a), code.bounds(b)
    if operation is operator.truediv and second[0] <= 0 <= second[1]:
        bounds = ANYTHING
    else:
        bounds = _corners(operation, a.dtype, first, second)
    if operation is operator.mul and (ratio := _sign_of_ratio(a.value, b.value)):
        bounds = overlap(bounds, (0.0, math.inf) if ratio > 0 else (-math.inf, 0.0))
    value = code.binary(opcode, a.value, b.value)
    return Number(a.type, value, bounds, formula=formula_of(f"({{}} {sign} {{}})", a, b))


def _sign_of_ratio(multiple: ir.Value, value: ir.Value) -> float:
    """Nonzero if the first is the second times a constant, as in `x * x`, `-x * x` and `-0.5 * x * x`."""
    if _is_same(multiple, value):
        return 1
    if isinstance(multiple, ir.Instruction) and multiple.operands and _is_same(multiple.operands[-1], value):
        factor = multiple.operands[0]
        if multiple.opcode == "fmul" and isinstance(factor, ir.ConstantFloat):
            return factor.value
        return -(multiple.opcode == "fneg")
    return 0


def _is_same(first: ir.Value, second: ir.Value) -> bool:
    """Whether two values are computed alike, from loads of one address with no store in between."""
    pending = [(first, second)]
    while pending:
        a, b = pending.pop()
        if a is b:
            continue
        if type(a) is not type(b) or not isinstance(a, ir.Binary | ir.Cast | ir.GetElementPtr | ir.Load):
            return False
        assert isinstance(b, ir.Instruction)
        if (a.opcode, a.type) != (b.opcode, b.type) or (isinstance(a, ir.Load) and not _reaches(a, b)):
            return False
        pending += zip(a.operands, b.operands, strict=True)
    return True


def _reaches(load: ir.Instruction, later: ir.Instruction) -> bool:
    current: ir.Instruction | None = load
    while current is not None and current is not later and not isinstance(current, ir.Store):
        current = current.next
    return current is later


def wish_positive(code: Emitter, number: Number) -> None:
    """Ask the next attempt to guard that the float arguments behind `number` are positive.

    This may remove a check: with `softening > 0`, `1 / math.sqrt(dx * dx + softening)` cannot raise.
    """
    sources = [number.value]
    for value in sources:
        if (
            isinstance(value, ir.Instruction)
            and not isinstance(value, ir.Load)
            and len(sources) < _MAX_SOURCES
        ):
            sources += [x for x in value.operands if isinstance(x.type, ir.FloatType) and x not in sources]
    words = {word for word, argument in enumerate(code.function.arguments) if argument in sources}
    if code.prover.may_guard and number.is_float and not words <= code.findings.positive_words:
        code.findings.positive_words |= words
        code.findings.is_settled = False


def negate(code: Emitter, a: Number) -> Number:
    low, high = code.bounds(a)
    return Number(a.type, code.negate_float(a.value), (-high, -low), formula=formula_of("(-{})", a))


def library(code: Emitter, name: str, *operands: Number) -> Number:
    """Call a function of libm. `name` is that of its version for doubles."""
    a, values = operands[0], [operand.value for operand in operands]
    suffix = "f" * (a.value.type == ir.FLOAT)
    if name in _EXACT:
        value = code.intrinsic(name, *values)
    else:  # LLVM would turn some calls of pow into products or roots, which differ in the last bit.
        attributes = (*_LIBM_ATTRIBUTES, *["nobuiltin"] * (name == "pow"))
        value = code.call(name + suffix, *values, attributes=attributes)
    bounds, (low, high) = _RANGES.get(name, ANYTHING), code.bounds(a)
    if name == "fabs":
        bounds = (max(0.0, low, -high), max(-low, high))
    elif name == "sqrt":
        low, high = (float(np.sqrt(a.dtype.type(max(end, 0.0)))) for end in (low, high))
        bounds = (low, high)
    elif name in ("floor", "ceil", "trunc", "roundeven"):
        bounds = (float(np.floor(low)), float(np.ceil(high)))
    elif name == "pow":
        bounds = power_bounds(code, *operands)
    template = f"math.{name}({', '.join(['{}'] * len(operands))})"
    if name in ("floor", "ceil", "trunc"):  # Python's give an int, which has no negative zero.
        template = f"math.copysign(math.{name}({{0}}), {{0}})"
    return Number(a.type, value, bounds, formula=formula_of(template, *operands) * hasattr(math, name))


def power_bounds(code: Emitter, base: Number, exponent: Number) -> Bounds:
    is_natural = code.bounds(base)[0] > 0 or (exponent.constant or 1) % 2 == 0
    return (0.0, math.inf) if is_natural else ANYTHING


def compare(code: Emitter, relation: Any, a: Number, b: Number) -> Number:
    name = PREDICATES[relation]
    value = code.compare("une" if name == "ne" else f"o{name}", a.value, b.value)
    if name in ("eq", "ne"):
        return Number(bool, value, (0, 1))
    small, large = (a, b) if name[0] == "l" else (b, a)
    is_strict = name[1] == "t"
    # A comparison with NaN is false too, so a false one bounds only what is compared with a constant.
    if_false = [
        fact
        for fact, other in zip(_ordered(large, small, not is_strict), (small, large), strict=True)
        if other.constant is not None and not math.isnan(other.constant)
    ]
    return Number(bool, value, (0, 1), if_true=_ordered(small, large, is_strict), if_false=tuple(if_false))


def _ordered(small: Number, large: Number, is_strict: bool) -> tuple[Limit, Limit]:
    """What `small < large`, or `small <= large`, says about each."""
    low, high = (
        x.bounds[end] if x.constant is not None else ANYTHING[end] for x, end in ((small, 0), (large, 1))
    )
    if is_strict:
        low, high = math.nextafter(low, math.inf), math.nextafter(high, -math.inf)
    return Limit(small.value, (-math.inf, high)), Limit(large.value, (low, math.inf))


def is_nan(code: Emitter, a: Number) -> ir.Value:
    return code.compare("uno", a.value, 0)


def is_infinite(code: Emitter, a: Number) -> ir.Value:
    return code.compare("oeq", code.intrinsic("fabs", a.value), math.inf)


def is_finite(code: Emitter, a: Number) -> ir.Value:
    return code.compare("olt", code.intrinsic("fabs", a.value), math.inf)


def extreme(code: Emitter, pick: Any, a: Number, b: Number, keeps_nan: bool) -> Number:
    """NumPy's maximum and minimum, or without `keeps_nan` its fmax and fmin."""
    predicate = ("ogt" if pick is max else "olt") if keeps_nan else ("oge" if pick is max else "ole")
    first_wins = code.either(is_nan(code, a if keeps_nan else b), code.compare(predicate, a.value, b.value))
    bounds = tuple(map(pick, a.bounds, b.bounds)) if keeps_nan else hull(a.bounds, b.bounds)
    return Number(a.type, code.select(first_wins, a.value, b.value), bounds)


def sign(code: Emitter, a: Number) -> Number:
    value = code.select(code.compare("oeq", a.value, 0), 0, a.value)
    value = code.select(code.compare("olt", a.value, 0), -1, value)
    return Number(a.type, code.select(code.compare("ogt", a.value, 0), 1, value), (-1.0, 1.0))


def divide(code: Emitter, a: Number, b: Number) -> tuple[Number, Number]:
    """`divmod`: the remainder takes the divisor's sign, and the quotient is the whole number that fits it."""
    x, y, zero = a.value, b.value, constant(a.dtype.type(0)).value
    ratio, rest = code.binary("fdiv", x, y), library(code, "fmod", a, b).value
    has_rest = code.compare("une", rest, 0)
    signs_differ = code.binary("xor", code.compare("olt", y, 0), code.compare("olt", rest, 0))
    is_high = code.both(has_rest, signs_differ)
    remainder = code.select(is_high, code.binary("fadd", rest, y), rest)
    remainder = code.select(has_rest, remainder, code.intrinsic("copysign", zero, y))

    near = code.binary("fdiv", code.binary("fsub", x, rest), y)
    near = code.select(is_high, code.binary("fsub", near, 1), near)
    whole = code.intrinsic("floor", near)
    is_low = code.compare("ogt", code.binary("fsub", near, whole), 0.5)
    whole = code.select(is_low, code.binary("fadd", whole, 1), whole)
    whole = code.select(code.compare("une", near, 0), whole, code.intrinsic("copysign", zero, ratio))
    quotient = code.select(code.compare("oeq", y, 0), ratio, whole)
    bounds = (0.0, b.bounds[1]) if b.bounds[0] > 0 else ANYTHING
    return Number(a.type, quotient, ANYTHING), Number(a.type, remainder, bounds)

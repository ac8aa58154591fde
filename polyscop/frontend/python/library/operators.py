"""Python's operators. Between Python numbers they follow Python and may raise; otherwise they are NumPy's."""

import ast
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from polyscop import ir
from polyscop.frontend.python.arrays import elementwise, layouts
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import (
    MIXED,
    ZERO,
    Number,
    Object,
    OneOf,
    Static,
    Unsupported,
    constant,
    describe,
    is_array,
    limits,
    members,
    number,
    overlap,
    real_number,
    refuse_redefined,
    within,
)
from polyscop.frontend.python.flow.merging import choose, for_each_type, without_enums
from polyscop.frontend.python.library import complex_operators, delegation, ufuncs
from polyscop.frontend.python.library.ufuncs import boolean
from polyscop.frontend.python.overflow import numpy_scalars, python_ints
from polyscop.frontend.python.primitives import floats, integers
from polyscop.frontend.python.primitives.conversions import EXACT_IN_DOUBLE, cast, require_64_bits

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_UFUNCS: dict[Any, np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    operator.abs: np.absolute,
    **{relation: ufunc for ufunc, relation in ufuncs.RELATIONS.items()},
}
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
_LONGEST_FOLDED_SHIFT = 4096
_SMALL_POWERS = range(1, 17)


def apply(code: Emitter, operation: Any, *operands: Object) -> Object:
    for operand in (x for x in operands if isinstance(x, tuple)):
        refuse_redefined(
            type(operand), [f"__{side}{operation.__name__.rstrip('_')}__" for side in ("", "r", "i")]
        )
    if operation in integers.PREDICATES:
        operands = tuple(without_enums(code, operand) for operand in operands)
    if any(map(is_array, operands)):
        if operation is operator.pow and not is_array(operands[1]):
            return _array_power(code, *operands)
        return ufuncs.apply(code, _UFUNCS[operation], *operands)
    if any(isinstance(operand, tuple) for operand in operands):
        return _on_objects(code, operation, *operands)
    if any(all(isinstance(member, Static) for _, member in members(x)) for x in operands):
        return for_each_type(code, lambda code, *objects: _on_objects(code, operation, *objects), *operands)
    return for_each_type(
        code, lambda code, *numbers: _on_numbers(code, operation, *map(number, numbers)), *operands
    )


def binary(code: Emitter, operation: Any, left: Object, right: Object) -> Object:
    """`apply` for a binary operator that is not in place, whose result NumPy may store over a temporary."""
    result = apply(code, operation, left, right)
    is_swapped = layouts.swaps_factors(code, left, right) if operation is operator.mul else ir.FALSE
    if is_swapped is not ir.FALSE:
        cases = (code.inverse(is_swapped), is_swapped)
        both = (result, apply(code, operation, right, left))
        result = elementwise.combine(
            code,
            lambda code, *products: choose(code, [*zip(cases, products, strict=True)]),
            result.dtype,
            *both,
        )
    return layouts.with_reuse(code, operation, result, left, right)


def _array_power(code: Emitter, base: Object, exponent: Object) -> Object:
    known = getattr(exponent, "constant", None)
    if type(known) is int and known == 2:
        return ufuncs.apply(code, np.square, base)
    if (
        code.reassociate
        and base.dtype.kind in "fc"
        and isinstance(known, int | float)
        and exponent.is_python
        and known in _SMALL_POWERS
    ):
        return elementwise.combine(code, partial(_repeated_product, count=int(known)), base.dtype, base)
    if base.dtype.kind == "c":  # The operator has special cases that np.power lacks.
        return delegation.call(code, operator.pow, [base, exponent], {}, base.shape)
    return ufuncs.apply(code, np.power, base, exponent)


def _as_product(code: Emitter, base: Number, exponent: Number) -> Number | None:
    """`base ** exponent` by multiplying, for the square of a float or a small power under `reassociate`."""
    count = exponent.constant
    if exponent.is_complex or count not in (_SMALL_POWERS if code.reassociate else [2]):
        return None
    kind = type(base.type(1) ** count)
    return (
        _repeated_product(code, cast(code, base, kind), int(count)) if np.dtype(kind).kind in "fc" else None
    )


def _repeated_product(code: Emitter, base: Number, count: int) -> Number:
    result = base
    for bit in f"{count:b}"[1:]:
        result = _on_numbers(code, operator.mul, result, result)
        result = _on_numbers(code, operator.mul, result, base) if bit == "1" else result
    return result


def _on_objects(code: Emitter, operation: Any, *operands: Object) -> Object:
    count = getattr(operands[-1], "constant", None)
    if operation is operator.mul and isinstance(operands[0], tuple) and type(count) is int and count < 64:
        return operands[0] * count
    if all(isinstance(operand, tuple) for operand in operands):
        if operation is operator.add:
            return operands[0] + operands[1]
        if operation in (operator.eq, operator.ne) and not any(
            is_array(x) for side in operands for x in side
        ):
            same: ir.Value = ir.TRUE if len(operands[0]) == len(operands[1]) else ir.FALSE
            for pair in zip(*operands, strict=False):
                same = code.both(same, truth(code, apply(code, operator.eq, *pair)).value)
            return boolean(same if operation is operator.eq else code.inverse(same))
    is_plain = all(
        isinstance(x, Static) and isinstance(x.object, str | np.dtype | type | Enum | None) for x in operands
    )
    if is_plain and operation in (operator.eq, operator.ne):
        return constant(bool(operation(*(operand.object for operand in operands))))
    is_unrelated = all(
        isinstance(x, Number) or isinstance(getattr(x, "object", 0), str | None) for x in operands
    )
    if is_unrelated and operation in (operator.eq, operator.ne):  # No number equals a string or None.
        return constant(operation(*(x.type(0) if isinstance(x, Number) else x.object for x in operands)))
    raise Unsupported(f"this operator is not supported for {' and '.join(map(describe, operands))}")


def fold(function: Callable[..., Any], *operands: Number) -> Number | None:
    """The interpreter's answer, if the operands are constants and it raises nothing."""
    known = [operand.constant for operand in operands]
    if any(value is None for value in known):
        return None
    grows = function in (operator.pow, operator.lshift) and all(isinstance(value, int) for value in known)
    if grows and max(known[1], known[0].bit_length()) > _LONGEST_FOLDED_SHIFT:
        return None
    try:
        with np.errstate(
            all="ignore", over="ignore" if any(x.dtype.kind in "fc" for x in operands) else "raise"
        ):
            result = function(*known)
    except (ArithmeticError, ValueError, TypeError):
        return None
    return None if isinstance(result, complex) and function is operator.pow else constant(result)


def _on_numbers(code: Emitter, operation: Any, *operands: Number) -> Object:
    if operation is operator.pow and (product := _as_product(code, *operands)):
        return product
    if folded := fold(operation, *operands):
        return folded
    if any(operand.is_complex for operand in operands):
        return complex_operators.apply(code, operation, *operands)
    if not all(operand.is_python for operand in operands):
        watched = numpy_scalars.apply(code, operation, *operands)
        return watched or ufuncs.on_numbers(code, _UFUNCS[operation], *operands, is_operator=True)
    if operation in (operator.and_, operator.or_, operator.xor) and all(x.type is bool for x in operands):
        return replace(ufuncs.on_numbers(code, _UFUNCS[operation], *operands), type=bool)
    operands = tuple(cast(code, x, int) if x.type is bool else x for x in operands)
    if operation in integers.PREDICATES:
        return _compare(code, operation, *operands)
    if operation is operator.truediv and code.place.source.dialect.divides_as_numpy:
        operands = tuple(cast(code, operand, float) for operand in operands)
    elif operation in _DIVISIONS:
        operands = (operands[0], _divisor(code, operands[1], operands[0].is_float))
    if all(operand.is_integer for operand in operands):
        return _on_ints(code, operation, *operands)
    reals = [cast(code, operand, float) for operand in operands]
    if operation is operator.pow:
        return float_power(code, reals[0], reals[1])
    return replace(ufuncs.on_numbers(code, _UFUNCS[operation], *reals), type=float)


def _divisor(code: Emitter, divisor: Number, is_float: bool) -> Number:
    """The divisor, after the check that it is not zero."""
    divisor = ufuncs.positive_if_possible(code, divisor)
    low, high = code.bounds(divisor)
    early = floats.formula_of("{} != 0", cast(code, divisor, float))
    if low <= 0 <= high and not (early and code.prover.guard(early)):
        floats.wish_positive(code, divisor)
        is_zero = code.inverse(cast(code, divisor, bool).value)
        check = code.check_data if is_float or divisor.is_float else code.check
        check(is_zero, ZeroDivisionError, "float " * (is_float or divisor.is_float) + "division by zero")
    return divisor


def _on_ints(code: Emitter, operation: Any, *operands: Number) -> Object:
    if operation is operator.truediv:
        is_scaling = (operands[1].constant or 0).bit_count() == 1 and abs(operands[1].constant) < 1 << 512
        is_zero = operands[0].bounds == (0, 0)  # As is a sum of floats that starts at 0, while it is an int.
        if is_scaling or is_zero or all(is_exact_in_double(code, operand) for operand in operands):
            return floats.arithmetic(code, operation, *(cast(code, operand, float) for operand in operands))
        values = [python_ints.signed(code, operand).value for operand in operands]
        return Number(float, code.call("polyscop.quotient", *values), (-(2.0**63), 2.0**63))
    if operation is operator.pow:
        return _int_power(code, *operands)
    if operation in (operator.lshift, operator.rshift) and not code.assume(operands[1].polynomial):
        is_negative = integers.compare(code, operator.lt, operands[1], ZERO)
        code.check(is_negative.value, ValueError, "negative shift count")
    return python_ints.apply(code, operation, *operands)


def is_exact_in_double(code: Emitter, whole: Number) -> bool:
    low, high = EXACT_IN_DOUBLE
    return within(whole.bounds, EXACT_IN_DOUBLE) or code.assume(
        whole.polynomial - low, -whole.polynomial + high
    )


def _int_power(code: Emitter, base: Number, exponent: Number) -> Object:
    """A negative exponent gives a float."""
    is_natural = integers.decide(code, exponent, ZERO)
    if is_natural.constant:
        return python_ints.apply(code, operator.pow, base, exponent)
    is_negative = code.inverse(is_natural.value)
    with code.only_if(is_negative):
        real = float_power(code, cast(code, base, float), cast(code, exponent, float))
    with code.only_if(is_natural.value):
        whole = python_ints.apply(code, operator.pow, base, exponent)
    return choose(code, [(is_negative, real), (is_natural.value, whole)])


def float_power(
    code: Emitter, base: Number, exponent: Number, pole: type[Exception] = ZeroDivisionError
) -> Number:
    """Python's `**` on floats, or with ValueError at the pole, `math.pow`."""
    result = floats.library(code, "pow", base, exponent)
    if result.formula and code.prover.guard(f"{result.formula} is not None"):
        return result
    floats.wish_positive(code, base)
    (low, high), known = code.bounds(base), exponent.constant
    is_finite = code.both(floats.is_finite(code, base), floats.is_finite(code, exponent))
    if low <= 0 <= high and code.bounds(exponent)[0] < 0:
        at_pole = code.both(code.compare("oeq", base.value, 0), code.compare("olt", exponent.value, 0))
        code.check_data(code.both(is_finite, at_pole), pole, "0.0 cannot be raised to a negative power")
    if low < 0 and not (known is not None and known.is_integer()):
        message = "a negative number to a fractional power is not real"
        code.check_data(code.both(is_finite, floats.is_nan(code, result)), ValueError, message)
    if _may_overflow(max(-low, high), max(0.0, low, -high), code.bounds(exponent)):
        code.check_data(
            code.both(is_finite, floats.is_infinite(code, result)), OverflowError, "result out of range"
        )
    return result


def _may_overflow(largest: float, smallest: float, exponents: tuple[float, float]) -> bool:
    if within(exponents, (0, 1)):
        return False
    with np.errstate(all="ignore"):
        return not all(np.power(size, end) < 1e300 for size in (largest, smallest) for end in exponents)


def _compare(code: Emitter, relation: Any, a: Number, b: Number) -> Number:
    """Compare two Python numbers. An int and a float compare exactly, even if no double equals the int."""
    if a.is_integer and b.is_integer:
        return integers.compare(code, relation, a, b)
    rounded = floats.compare(code, relation, cast(code, a, float), cast(code, b, float))
    whole, real = (a, b) if a.is_integer else (b, a)
    if not whole.is_integer or is_exact_in_double(code, whole):
        return rounded
    is_a_double = whole.constant is not None and float(whole.constant) == whole.constant
    if is_a_double or within(real.bounds, (1 + EXACT_IN_DOUBLE[0], EXACT_IN_DOUBLE[1] - 1)):
        return rounded
    is_close = code.compare("oeq", cast(code, require_64_bits(whole), float).value, real.value)
    opcode = "fptosi" if whole.type is int else "fptoui"
    other = integers.unknown(code, whole.type, code.cast(opcode, real.value, ir.I64))
    exact = integers.compare(code, relation, *((whole, other) if a is whole else (other, whole))).value
    at_top = constant(relation(0, 1) if a is whole else relation(1, 0)).value
    exact = code.select(code.compare("oge", real.value, float(limits(whole.dtype)[1])), at_top, exact)
    return boolean(code.select(is_close, exact, rounded.value))


def truth(code: Emitter, value: Object) -> Number:
    """`bool(value)`."""

    def one(code: Emitter, member: Object) -> Number:
        if isinstance(member, tuple):
            return constant(bool(member))
        if isinstance(member, Static) and isinstance(member.object, str | None):
            return constant(bool(member.object))
        if is_array(member):
            raise Unsupported("the truth of an array is ambiguous", "use .any(), .all() or .size")
        return cast(code, number(member), bool)

    return for_each_type(code, one, value)


def is_identical(code: Emitter, left: Object, right: Object) -> Number:
    """`left is right`, where one of them is None or the like."""

    def one(_code: Emitter, a: Object, b: Object) -> Number:
        if MIXED in (a, b) or not (isinstance(a, Static) or isinstance(b, Static)):
            raise Unsupported(f"`is` cannot compare {describe(a)} with {describe(b)}", "use ==")
        return constant(a == b)

    return for_each_type(code, one, left, right)


def extreme(code: Emitter, pick: Any, best: Object, other: Object) -> Object:
    """Python's `min` or `max` of two numbers, which is one of them, type and all."""
    if is_array(best) or is_array(other):
        raise Unsupported(f"{pick.__name__}() cannot compare arrays", f"use np.{pick.__name__}imum")
    for _, member in (*members(best), *members(other)):
        real_number(member)
    wins = truth(code, apply(code, operator.gt if pick is max else operator.lt, other, best))
    if wins.constant is not None:
        return other if wins.constant else best
    if not isinstance(best, OneOf) and not isinstance(other, OneOf):
        if best.is_integer and best.dtype == other.dtype:
            pair = [cast(code, x, np.uint64) if x.dtype == np.uint64 else x for x in (best, other)]
            whole = (integers.maximum if pick is max else integers.minimum)(code, *pair)
            best, other = replace(whole, type=best.type), replace(whole, type=other.type)
        else:
            best, other = (
                _beyond(pick, best, other, other.constant is not None),
                _beyond(pick, other, best, True),
            )
    return choose(code, [(wins.value, other), (code.inverse(wins.value), best)])


def _beyond(pick: Any, winner: Number, loser: Number, is_ordered: bool) -> Number:
    """Narrow the bounds of the winner of `min` or `max` by the loser's: `max(0, x)` is not negative.

    A bound that some float type would round is not used.
    """
    end = loser.bounds[0 if pick is max else 1]
    if not is_ordered or not (abs(end) < 1 << 24 and end == math.floor(end)) or winner.dtype.kind == "b":
        return winner
    if winner.type is float and loser.dtype == np.float32:  # They were compared after rounding.
        return winner
    low, high = limits(winner.dtype)
    known = (int(end), high) if pick is max else (low, int(end))
    return replace(winner, bounds=overlap(winner.bounds, known))

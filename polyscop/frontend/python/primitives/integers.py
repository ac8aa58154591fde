"""Arithmetic on two integers of one type, which wraps and keeps track of what is known.

A result is the exact polynomial of its operands, and gets `nsw` or `nuw`, only if it provably fits its
type. Otherwise it is a new symbol. Division by zero gives zero and long shifts shift everything out, as in
NumPy; Python's exceptions for those are raised by `operators`.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polyscop import ir
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.analysis.scev.quotients import exact_quotient
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.prover import formula
from polyscop.frontend.python.core.values import (
    ONE,
    ZERO,
    Bounds,
    Number,
    constant,
    hull,
    limits,
    overlap,
    within,
)

_MAX_TERMS, _MAX_DEGREE, _MAX_FORMULA = 16, 5, 200
_UNROLLED_EXPONENT = 1 << 16
POWER = "polyscop.power"
PREDICATES = {
    operator.lt: "lt",
    operator.le: "le",
    operator.gt: "gt",
    operator.ge: "ge",
    operator.eq: "eq",
    operator.ne: "ne",
}


def unknown(code: Emitter, kind: type, value: ir.Value, bounds: Bounds | None = None) -> Number:
    """A number of any type about which nothing is known but its bounds."""
    dtype = np.dtype(kind)
    bounds = bounds if bounds and within(bounds, limits(dtype)) else limits(dtype)
    if dtype.kind not in "iu":
        return Number(kind, value, bounds)
    return noted(code, Number(kind, value, bounds, Polynomial.of(code.prover.symbol(bounds))))


def noted(code: Emitter, number: Number) -> Number:
    """Record `number` as what is known about its IR value, unless something is already. Returns it."""
    code.ranges.numbers.setdefault(number.value, number)
    return number


def exactly(kind: type, value: ir.Value, polynomial: Polynomial) -> Number:
    return Number(kind, value, overlap(limits(np.dtype(kind)), polynomial.interval), polynomial)


def _derived(
    code: Emitter,
    value: ir.Value,
    bounds: Bounds,
    template: str,
    operands: Sequence[Number],
    facts: Callable[[Polynomial], list[Polynomial]],
    cases: Sequence[Polynomial] = (),
) -> Number:
    """A new symbol. Guards compute it by `template` if they can compute its operands."""
    formulas = [formula(operand.polynomial) for operand in operands]
    is_early = all(0 < len(text) < _MAX_FORMULA for text in formulas)
    bounds = overlap(limits(operands[0].dtype), bounds)
    symbol = code.prover.symbol(bounds, template.format(*formulas) if is_early else "")
    symbol.facts, symbol.cases = facts(Polynomial.of(symbol)), list(cases)
    return noted(code, exactly(operands[0].type, value, Polynomial.of(symbol)))


def _sign(number: Number) -> str:
    return "u" if number.dtype.kind == "u" else "s"


def _same_type(model: Number, value: int) -> Number:
    return constant(model.type(value))


def fits(code: Emitter, exact: Polynomial, dtype: np.dtype) -> bool:
    """Whether a value is within a type. Narrow types hold data rather than sizes, so they get no guards."""
    if len(exact.terms) > _MAX_TERMS or any(len(monomial) > _MAX_DEGREE for monomial in exact.terms):
        return False
    low, high = limits(dtype)
    if within(exact.interval, (low, high)):
        return True
    return (code.assume if dtype.itemsize >= 4 else code.proves)(exact - low, -exact + high)


def _ring(code: Emitter, opcode: str, a: Number, b: Number, exact: Polynomial, is_safe: bool) -> Number:
    if not is_safe and not fits(code, exact, a.dtype):
        return unknown(code, a.type, code.binary(opcode, a.value, b.value))
    if exact.constant is not None:
        return _same_type(a, exact.constant)
    same = next((operand.value for operand in (a, b) if operand.polynomial == exact), None)
    return exactly(a.type, same or code.binary(opcode, a.value, b.value, f"n{_sign(a)}w"), exact)


def add(code: Emitter, a: Number, b: Number, is_safe: bool = False) -> Number:
    """`a + b`. With `is_safe`, here and in `subtract` and `multiply`, the caller knows that it fits."""
    total = _ring(code, "add", a, b, a.polynomial + b.polynomial, is_safe)
    if total.value not in (a.value, b.value):
        code.ranges.terms[total.value] = [(a.value, b.polynomial.interval), (b.value, a.polynomial.interval)]
    return total


def subtract(code: Emitter, a: Number, b: Number, is_safe: bool = False) -> Number:
    rest = _ring(code, "sub", a, b, a.polynomial - b.polynomial, is_safe)
    if rest.value not in (a.value, b.value):
        code.ranges.terms[rest.value] = [(a.value, (-b.polynomial).interval)]
    return rest


def multiply(code: Emitter, a: Number, b: Number, is_safe: bool = False) -> Number:
    return _ring(code, "mul", a, b, a.polynomial * b.polynomial, is_safe)


def negate(code: Emitter, a: Number) -> Number:
    return subtract(code, _same_type(a, 0), a)


def absolute(code: Emitter, a: Number) -> Number:
    if code.proves(a.polynomial):
        return a
    largest = maximum(code, a, negate(code, a))
    if a.polynomial.interval[0] <= limits(a.dtype)[0]:
        return largest
    return _derived(
        code, largest.value, (0, largest.bounds[1]), "abs{}", [a], lambda _: [], [largest.polynomial]
    )


def invert(code: Emitter, a: Number) -> Number:
    return subtract(code, _same_type(a, -1 if _sign(a) == "s" else limits(a.dtype)[1]), a, is_safe=True)


def _extreme(code: Emitter, pick: Any, a: Number, b: Number) -> Number:
    sign, cases = 1 if pick is max else -1, [a.polynomial, b.polynomial]
    for winner, loser in ((a, b), (b, a)):
        if code.proves((winner.polynomial - loser.polynomial) * sign):
            return replace(winner, type=a.type)
    value = code.intrinsic(_sign(a) + pick.__name__, a.value, b.value)
    bounds = tuple(map(pick, a.polynomial.interval, b.polynomial.interval))
    template = pick.__name__ + "({}, {})"
    return _derived(code, value, bounds, template, [a, b], lambda m: [(m - c) * sign for c in cases], cases)


def maximum(code: Emitter, a: Number, b: Number) -> Number:
    return _extreme(code, max, a, b)


def minimum(code: Emitter, a: Number, b: Number) -> Number:
    return _extreme(code, min, a, b)


def pick(code: Emitter, condition: Number, a: Number, b: Number) -> Number:
    """`a if condition else b`."""
    if condition.constant is not None:
        return a if condition.constant else b
    symbol = code.prover.symbol(overlap(limits(a.dtype), hull(a.polynomial.interval, b.polynomial.interval)))
    symbol.cases = [a.polynomial, b.polynomial]
    return exactly(a.type, code.select(condition.value, a.value, b.value), Polynomial.of(symbol))


def divide(code: Emitter, a: Number, b: Number) -> tuple[Number, Number]:
    """The quotient rounded down, and the remainder that goes with it."""
    if b.constant == 1:
        return a, _same_type(a, 0)
    if a.constant is not None and (b.constant or 0) > 0:
        return constant(a.constant // b.constant), constant(a.constant % b.constant)
    if not code.assume(b.polynomial - 1):
        quotient, remainder = _divide_by_anything(code, a, b)
        code.ranges.ceilings[remainder] = b.value, _sign(b) == "s"
        bounds = (0, b.polynomial.interval[1]) if code.proves(b.polynomial) else None
        return unknown(code, a.type, quotient), unknown(code, a.type, remainder, bounds)
    is_natural, divisor = _sign(a) == "u" or code.proves(a.polynomial), b.polynomial.constant
    if is_natural:
        quotient, remainder = (code.binary(_sign(a) + name, a.value, b.value) for name in ("div", "rem"))
    elif divisor and divisor.bit_count() == 1:
        quotient = code.binary("ashr", a.value, divisor.bit_length() - 1)
        remainder = code.binary("and", a.value, divisor - 1)
    else:
        quotient, remainder = _round_down(code, a.value, b.value)

    is_near = (a.polynomial + b.polynomial, b.polynomial * 2 - 1 - a.polynomial)
    rows = None if divisor else _row_count(code, a, b)
    if not (divisor or rows) and _sign(a) == "s" and not formula(a.polynomial) and code.assume(*is_near):
        remainder = _wrapped_once(code, a, b).value
    if remainder is not a.value:
        code.ranges.ceilings[remainder] = b.value, _sign(b) == "s"

    def quotient_facts(q: Polynomial) -> list[Polynomial]:
        if divisor:
            return [a.polynomial - q * divisor, q * divisor + (divisor - 1) - a.polynomial]
        return ([rows - 1 - q] if rows else []) + ([a.polynomial - q] if is_natural else [])

    low, high = overlap(limits(a.dtype), a.polynomial.interval)
    bounds = (low // divisor, high // divisor) if divisor else hull((low, high), (-1 if low < 0 else 0, 0))
    rest = (0, b.polynomial.interval[1] - 1)
    return (
        _derived(code, quotient, bounds, "({} // {})", [a, b], quotient_facts),
        _derived(code, remainder, rest, "({} % {})", [a, b], lambda r: [b.polynomial - 1 - r]),
    )


def _row_count(code: Emitter, a: Number, b: Number) -> Polynomial | None:
    """A variable `n` with `a < n*b`, as for the counter of a loop over all elements of n rows."""
    greatest = code.prover.ceiling(a.polynomial, code.inequalities)
    rows = greatest and exact_quotient(greatest + 1, b.polynomial)
    return rows if rows and rows.constant is None else None


def _wrapped_once(code: Emitter, a: Number, b: Number) -> Number:
    """`a % b` for -b <= a < 2*b, as in a periodic subscript. It needs no division and is piecewise affine."""
    result = a
    if not code.assume(b.polynomial - 1 - a.polynomial):
        result = pick(code, compare(code, operator.ge, a, b), subtract(code, a, b), result)
    if not code.assume(a.polynomial):
        result = pick(code, compare(code, operator.lt, a, ZERO), add(code, a, b), result)
    return result


def _round_down(code: Emitter, a: ir.Value, b: ir.Value) -> tuple[ir.Value, ir.Value]:
    quotient, remainder = code.binary("sdiv", a, b), code.binary("srem", a, b)
    if isinstance(b, ir.ConstantInt) and b.value > 0:
        is_high = code.compare("slt", remainder, 0)
    else:
        signs_differ = code.compare("slt", code.binary("xor", remainder, b), 0)
        is_high = code.both(code.compare("ne", remainder, 0), signs_differ)
    return (
        code.select(is_high, code.binary("sub", quotient, 1), quotient),
        code.select(is_high, code.binary("add", remainder, b), remainder),
    )


def _divide_by_anything(code: Emitter, a: Number, b: Number) -> tuple[ir.Value, ir.Value]:
    """`divide` for any divisor. The hardware traps on 0 and may on -1, so those divide by 1 instead."""
    is_zero = code.compare("eq", b.value, 0)
    if _sign(a) == "u":
        divisor = code.select(is_zero, 1, b.value)
        quotient, remainder = code.binary("udiv", a.value, divisor), code.binary("urem", a.value, divisor)
    else:
        is_minus_one = code.compare("eq", b.value, -1)
        divisor = code.select(code.either(is_zero, is_minus_one), 1, b.value)
        quotient, remainder = _round_down(code, a.value, divisor)
        quotient = code.select(is_minus_one, code.binary("sub", ir.zero(a.value.type), a.value), quotient)
    return code.select(is_zero, 0, quotient), remainder


def is_unrolled(exponent: Number) -> bool:
    """Whether `power` turns this exponent into a sequence of multiplications."""
    return exponent.constant is not None and 0 <= exponent.constant < _UNROLLED_EXPONENT


def power(
    code: Emitter, base: Number, exponent: Number, multiply: Callable[..., Number] = multiply
) -> Number:
    """`base ** exponent`, for an exponent that is not negative."""
    if not is_unrolled(exponent):
        wide = [code.cast("zext", operand.value, ir.I64) for operand in (base, exponent)]
        return unknown(code, base.type, code.cast("trunc", code.call(POWER, *wide), base.value.type))
    result = _same_type(base, 1)
    for bit in f"{exponent.constant:b}":
        result = multiply(code, result, result)
        result = multiply(code, result, base) if bit == "1" else result
    return result


def bitwise(code: Emitter, opcode: str, a: Number, b: Number) -> Number:
    value = code.binary(opcode, a.value, b.value)
    natural = [operand.polynomial for operand in (a, b) if code.proves(operand.polynomial)]
    if opcode == "and" and natural:
        bounds = (0, min(operand.interval[1] for operand in natural))
        mask = next(x for x in (b, a) if x.polynomial in natural and x.polynomial.interval[1] == bounds[1])
        code.ranges.ceilings[value] = mask.value, False
        return _derived(code, value, bounds, "({} & {})", [a, b], lambda r: [p - r for p in natural])
    if len(natural) == 2:
        bits = max(operand.interval[1] for operand in natural).bit_length()
        return unknown(code, a.type, value, (0, min((1 << bits) - 1, limits(a.dtype)[1])))
    return unknown(code, a.type, value)


def is_short_shift(count: Number) -> bool:
    """Whether a shift is done as a product or a quotient."""
    return count.constant is not None and 0 <= count.constant < 8 * count.dtype.itemsize - 1


def shift_left(code: Emitter, a: Number, count: Number, multiply: Callable[..., Number] = multiply) -> Number:
    bits = 8 * a.dtype.itemsize
    if is_short_shift(count):
        return multiply(code, a, _same_type(a, 1 << int(count.constant)))
    is_long = code.compare("uge", count.value, bits)
    return unknown(code, a.type, code.select(is_long, 0, code.binary("shl", a.value, count.value)))


def shift_right(code: Emitter, a: Number, count: Number) -> Number:
    bits = 8 * a.dtype.itemsize
    if is_short_shift(count):
        return divide(code, a, _same_type(a, 1 << int(count.constant)))[0]
    if _sign(a) == "u":
        is_long = code.compare("uge", count.value, bits)
        value = code.select(is_long, 0, code.binary("lshr", a.value, count.value))
    else:
        value = code.binary(
            "ashr", a.value, code.intrinsic("umin", count.value, _same_type(a, bits - 1).value)
        )
    return unknown(code, a.type, value, hull(a.polynomial.interval, (0, 0)))


def compare(code: Emitter, relation: Any, a: Number, b: Number) -> Number:
    """Compare integers of any two types exactly. The result carries the facts that each outcome implies."""
    code.overflow.whole.update((a.value, b.value))
    difference = a.polynomial - b.polynomial
    low, high = difference.interval
    outcomes = {relation(end, 0) for end in (low, high, min(max(0, low), high))}
    if len(outcomes) == 1:
        return constant(outcomes.pop())
    name = PREDICATES[relation]
    left, right, sign = _common_width(code, a, b)
    value = code.compare(name if name in ("eq", "ne") else sign + name, left, right)
    sides: tuple[tuple[Polynomial, ...], ...]
    if name in ("eq", "ne"):
        equal = (difference, -difference)
        sides = equal, tuple(side - 1 for side in equal if code.proves(side))
    else:
        sides = (
            ((difference,), (-difference - 1,))
            if name in ("ge", "lt")
            else ((-difference,), (difference - 1,))
        )
    if_true, if_false = sides if name in ("eq", "ge", "le") else sides[::-1]
    return Number(bool, value, (0, 1), if_true=if_true, if_false=if_false)


def _common_width(code: Emitter, a: Number, b: Number) -> tuple[ir.Value, ir.Value, str]:
    for model in (a, b):
        kept = [x for x in (a, b) if x.dtype == model.dtype and within(x.bounds, limits(x.dtype))]
        if all(
            x in kept or (x.constant is not None and within(x.bounds, limits(model.dtype))) for x in (a, b)
        ):
            left, right = (
                x.value if x in kept else ir.constant(model.value.type, x.constant) for x in (a, b)
            )
            return left, right, _sign(model)
    wide = ir.I64 if within(hull(a.bounds, b.bounds), limits(np.dtype(int))) else ir.I128
    left, right = (
        ir.constant(wide, x.constant) if x.constant is not None else code.cast(_extension(x), x.value, wide)
        for x in (a, b)
    )
    return left, right, "s"


def _extension(number: Number) -> str:
    return "zext" if _sign(number) == "u" else "sext"


def decide(code: Emitter, a: Number, b: Number) -> Number:
    """`a >= b`, as a constant if guards can settle it."""
    difference = a.polynomial - b.polynomial
    if code.proves(-difference - 1):
        return constant(False)
    if code.assume(difference):
        return constant(True)
    return constant(False) if code.assume(-difference - 1) else compare(code, operator.ge, a, b)


def count_steps(code: Emitter, start: Number, stop: Number, step: Number) -> Number:
    """`len(range(start, stop, step))` for a step that is not zero."""
    ascends = decide(code, step, ZERO)
    low, high = pick(code, ascends, start, stop), pick(code, ascends, stop, start)
    size = pick(code, ascends, step, negate(code, step))
    span = high.polynomial - low.polynomial
    if ascends.constant is not None and all(
        fits(code, p, step.dtype) for p in (span, span + size.polynomial)
    ):
        distance = subtract(code, high, low, is_safe=True)
        distance = distance if code.assume(span) else maximum(code, distance, ZERO)
        if code.assume(size.polynomial - 1):
            return divide(code, add(code, distance, subtract(code, size, ONE)), size)[0]
    last = code.binary("sub", code.binary("sub", high.value, low.value), 1)
    steps = code.binary("add", code.binary("udiv", last, size.value), 1)
    most = limits(step.dtype)[1]
    capped = code.intrinsic("umin", steps, constant(most).value)
    return unknown(code, int, code.select(code.compare("sge", low.value, high.value), 0, capped), (0, most))


def evaluate(code: Emitter, polynomial: Polynomial) -> Number:
    """Compute a polynomial of the integer arguments that is known to fit in 64 bits."""
    total = ZERO
    with code.in_entry_block():
        for monomial, coefficient in polynomial.terms.items():
            term = exactly(int, ir.constant(ir.I64, coefficient), Polynomial.of(coefficient))
            for atom in monomial:
                term = multiply(code, term, code.interface.integer_arguments[atom.key])
            total = add(code, total, term)
    return exactly(int, total.value, polynomial)

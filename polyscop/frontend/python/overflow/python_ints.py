"""Operators on Python ints, whose results are true or raise OverflowError.

An int is held as a signed 64-bit number. One that is known not to be negative, but may reach 2**63, is held
as an `UnsignedInt`: a constant, an argument, or what a mask of 64 bits leaves. Operators whose results stay
in that range take it as it is. The others need it to fit in a signed one, unless their results are masked.
"""

import operator
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from polyscop import ir
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.prover import formula
from polyscop.frontend.python.core.values import Number, Object, UnsignedInt, constant, limits, within
from polyscop.frontend.python.flow.merging import choose
from polyscop.frontend.python.overflow import arithmetic
from polyscop.frontend.python.primitives import integers
from polyscop.frontend.python.primitives.conversions import cast
from polyscop.frontend.python.primitives.probes import probe

_SIGNED = limits(np.dtype(int))
_WITHOUT_OVERFLOW: dict[Callable, Callable[..., Number]] = {
    operator.pos: lambda code, a: a,
    operator.invert: integers.invert,
    operator.rshift: integers.shift_right,
    operator.mod: lambda code, a, b: integers.divide(code, a, b)[1],
    operator.or_: lambda code, a, b: integers.bitwise(code, "or", a, b),
    operator.xor: lambda code, a, b: integers.bitwise(code, "xor", a, b),
    operator.and_: lambda code, a, b: integers.bitwise(code, "and", a, b),
}
_NEVER_GROWING = (operator.rshift, operator.floordiv, operator.mod, operator.or_, operator.xor)
_NEED_ALL_BITS = (operator.abs, operator.rshift, operator.floordiv, operator.mod)


def apply(code: Emitter, operation: Callable, *operands: Number) -> Object:
    """Any operator that gives an int. Divisors are not zero, and exponents and shift counts not negative."""
    a, b = operands[0], operands[-1]
    if operation is operator.mod and 0 < (b.constant or 0) <= 1 << 64 and b.constant.bit_count() == 1:
        if not (a.type is int and within(a.bounds, _SIGNED) and b.constant <= _SIGNED[1]):
            return _masked(code, a, constant(b.constant - 1))
        return integers.divide(code, a, b)[1]
    if operation in _NEED_ALL_BITS:
        code.overflow.whole.update(operand.value for operand in operands)
    if any(operand.type is UnsignedInt for operand in operands):
        if operation in (operator.pos, operator.abs):
            return a
        if operation is operator.and_:
            return _masked(code, a, b)
        if operation in _NEVER_GROWING and all(within(x.bounds, limits(x.dtype)) for x in operands):
            return _by_sign(code, operation, a, b)
    return _on_signed(code, operation, *operands)


def signed(code: Emitter, number: Number) -> Number:
    """The int as a signed 64-bit one, with a probe unless it fits."""
    if within(number.bounds, _SIGNED):
        return cast(code, number, int)
    own = code.insert(ir.Binary("or", number.value, ir.zero(ir.I64)))  # Its uses decide on the probe.
    result = integers.unknown(code, int, own)
    probe(code, "sign" if number.constant is None else "constant", result, number, number, None)
    return result


def _on_signed(code: Emitter, operation: Callable, *operands: Number) -> Number:
    operands = tuple(signed(code, operand) for operand in operands)
    a, b = operands[0], operands[-1]
    if operation in arithmetic.OPERATIONS:
        return arithmetic.apply(code, operation, *operands)
    if operation in (operator.pow, operator.lshift):
        code.overflow.whole.add(b.value)
        emit = integers.power if operation is operator.pow else integers.shift_left
        result = emit(code, a, b, _multiply)
        is_unrolled = integers.is_unrolled if operation is operator.pow else integers.is_short_shift
        if not is_unrolled(b):
            probe(code, "pow" if operation is operator.pow else "shl", result, a, b, None)
        return result
    result = _WITHOUT_OVERFLOW[operation](code, *operands)
    if operation is operator.and_:
        code.overflow.masks[result.value] = [x.value for x, y in ((a, b), (b, a)) if _is_mask(code, x, y)]
    return result


def _is_mask(code: Emitter, number: Number, other: Number) -> bool:
    """Whether `number` is not negative. A guard is added for that only if `other` may have wrapped."""
    is_worth_a_guard = formula(number.polynomial) and not formula(other.polynomial)
    return (code.assume if is_worth_a_guard else code.proves)(number.polynomial)


def _multiply(code: Emitter, a: Number, b: Number) -> Number:
    return arithmetic.apply(code, operator.mul, a, b)


def _as_bits(code: Emitter, number: Number) -> Number:
    """The low 64 bits as an unsigned number."""
    if number.constant is not None:
        return constant(np.uint64(number.constant % (1 << 64)))
    if number.type is UnsignedInt or code.proves(number.polynomial):
        return replace(number, type=np.uint64, bounds=(max(0, number.bounds[0]), number.bounds[1]), casts={})
    return integers.unknown(code, np.uint64, number.value)


def from_unsigned(number: Number) -> Number:
    """The Python int with the value of a uint64."""
    return replace(number, type=int if within(number.bounds, _SIGNED) else UnsignedInt, casts={})


def _masked(code: Emitter, a: Number, b: Number) -> Number:
    """`a & b`, where one of them is between 0 and 2**64 - 1."""
    result = integers.bitwise(code, "and", _as_bits(code, a), _as_bits(code, b))
    natural = [x for x in (a, b) if x.bounds[1] < 1 << 64 and (x.bounds[0] >= 0 or code.proves(x.polynomial))]
    code.overflow.masks[result.value] = [x.value for x in natural]
    return from_unsigned(result)


def _by_sign(code: Emitter, operation: Callable, a: Number, b: Number) -> Object:
    """An operation on an UnsignedInt and another int, which is unsigned as well unless it is negative."""
    other = b if a.type is UnsignedInt else a
    bits = _as_bits(code, a), _as_bits(code, b)
    is_division = operation is operator.floordiv
    result = integers.divide(code, *bits)[0] if is_division else _WITHOUT_OVERFLOW[operation](code, *bits)
    is_count = operation is operator.rshift and other is b
    if is_count or other.bounds[0] >= 0 or code.assume(other.polynomial):
        return from_unsigned(result)
    is_negative = code.compare("slt", other.value, 0)
    with code.only_if(is_negative):
        if operation in (operator.or_, operator.xor):  # The same bits, and ones above them.
            negative = integers.unknown(code, int, result.value)
            flipped = integers.invert(code, negative)
            probe(code, "sign", negative, flipped, flipped, None)
        else:
            negative = _on_signed(code, operation, a, b)
    return choose(code, [(is_negative, negative), (code.inverse(is_negative), from_unsigned(result))])

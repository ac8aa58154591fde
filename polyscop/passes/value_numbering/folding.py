"""Constant folding: the result of an operation whose operands are all constants.

A fold gives the bits that the processor would. Whatever depends on the target or on its modes is left
for run time: NaNs, subnormal numbers, and `fmuladd`, which may or may not be fused.
"""

import math
import operator
import sys
from collections.abc import Callable, Sequence

from polyscop.ir import (
    DIVISIONS,
    DOUBLE,
    FLOAT,
    I1,
    SHIFTS,
    Constant,
    ConstantAggregate,
    ConstantFloat,
    ConstantInt,
    ConstantZero,
    IntType,
    PointerType,
    Poison,
    StructType,
    Type,
    Undef,
    Value,
    VectorType,
    zero,
)
from polyscop.passes.value_numbering.expressions import Expression, lanes
from polyscop.passes.value_numbering.relations import outcome, outcomes

_SMALLEST_NORMAL = {FLOAT: 2.0**-126, DOUBLE: sys.float_info.min}
_EXACT_IN_DOUBLE = 1 << 53


def _quotient(dividend: int, divisor: int) -> int:
    """`dividend` divided by `divisor`, rounded towards zero."""
    return -(-dividend // divisor) if (dividend < 0) != (divisor < 0) else dividend // divisor


_ON_SIGNED: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "ashr": operator.rshift,
    "sdiv": _quotient,
    "srem": lambda left, right: left - right * _quotient(left, right),
    "smin": min,
    "smax": max,
    "abs": lambda value, _: abs(value),
    "sext": int,
    "trunc": int,
}
_ON_UNSIGNED: dict[str, Callable[..., int]] = {
    "lshr": operator.rshift,
    "udiv": operator.floordiv,
    "urem": operator.mod,
    "umin": min,
    "umax": max,
    "zext": int,
    "ctpop": int.bit_count,
}
# Rounding the double result of these once more gives the correctly rounded float.
_ON_REALS: dict[str, Callable[..., float]] = {
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
    "frem": math.fmod,
    "fneg": operator.neg,
    "fpext": float,
    "fptrunc": float,
    "fabs": math.fabs,
    "sqrt": math.sqrt,
    "copysign": math.copysign,
    "floor": lambda value: math.copysign(math.floor(value), value),
    "ceil": lambda value: math.copysign(math.ceil(value), value),
}
_LANE_WISE = {*_ON_SIGNED, *_ON_UNSIGNED, *_ON_REALS, *"icmp fcmp sitofp uitofp fptosi fptoui".split()}


def fold(expression: Expression) -> Constant | None:
    opcode, type, operands = expression[:3]
    if opcode not in _LANE_WISE:
        return _fold_null(opcode, type, operands)
    if not isinstance(type, VectorType):
        return _fold_scalar(expression, type, operands)
    columns = [found for operand in operands if (found := lanes(operand))]
    if len(columns) < len(operands):
        return None
    results = [_fold_scalar(expression, type.element, row) for row in zip(*columns, strict=True)]
    return aggregate(type, results)


def aggregate(type: Type, members: Sequence[Constant | None]) -> Constant | None:
    """The vector or struct of `members` in the spelling that LLVM gives it, if none is missing."""
    known = [member for member in members if member is not None]
    if len(known) < len(members):
        return None
    if all(member is zero(member.type) for member in known):
        return zero(type)
    return ConstantAggregate.get(type, known)


def _fold_null(opcode: str, type: Type, operands: Sequence[Value]) -> Constant | None:
    if opcode in ("ptrtoint", "inttoptr") and operands[0] is zero(operands[0].type):
        return zero(type)
    return None


def _fold_scalar(expression: Expression, type: Type, operands: Sequence[Value]) -> Constant | None:
    opcode = expression.opcode
    if any(isinstance(operand, Poison) for operand in operands):
        return Poison.get(type)
    integers = [operand for operand in operands if isinstance(operand, ConstantInt)]
    reals = [
        operand.value for operand in operands if _is_ordinary(operand) and isinstance(operand, ConstantFloat)
    ]
    if len(operands) not in (len(integers), len(reals)):
        return None
    if opcode in ("icmp", "fcmp"):
        return ConstantInt.get(I1, outcome(*operands) in outcomes(opcode, expression.detail))
    return _fold_integers(opcode, type, integers) if integers else _fold_reals(opcode, type, reals)


def _is_ordinary(value: Value) -> bool:
    """Whether `value` is neither a NaN nor subnormal."""
    return isinstance(value, ConstantFloat) and (
        value.value == 0 or abs(value.value) >= _SMALLEST_NORMAL[value.type]
    )


def _fold_integers(opcode: str, type: Type, operands: Sequence[ConstantInt]) -> Constant | None:
    first, last = operands[0], operands[-1]
    if opcode in ("sitofp", "uitofp"):
        number = first.value if opcode == "sitofp" else first.unsigned
        is_exact = type in _SMALLEST_NORMAL and abs(number) <= _EXACT_IN_DOUBLE
        return ConstantFloat.get(type, float(number)) if is_exact else None
    if (opcode in SHIFTS and last.unsigned >= last.type.bits) or (opcode in DIVISIONS and not last.value):
        return Poison.get(type)
    if opcode in _ON_SIGNED:
        return ConstantInt.get(type, _ON_SIGNED[opcode](*(operand.value for operand in operands)))
    return ConstantInt.get(type, _ON_UNSIGNED[opcode](*(operand.unsigned for operand in operands)))


def _fold_reals(opcode: str, type: Type, operands: Sequence[float]) -> Constant | None:
    if isinstance(type, IntType):
        low = -(1 << (type.bits - 1)) if opcode == "fptosi" else 0
        fits = math.isfinite(operands[0]) and low <= int(operands[0]) < low + (1 << type.bits)
        return ConstantInt.get(type, int(operands[0])) if fits else Poison.get(type)
    if type not in _SMALLEST_NORMAL or opcode not in _ON_REALS:
        return None
    try:
        result = ConstantFloat.get(type, _ON_REALS[opcode](*operands))
    except (ArithmeticError, ValueError):  # Python raises where the processor gives infinity or NaN.
        return None
    return result if _is_ordinary(result) else None


def member(whole: Value, index: int, type: Type) -> Constant | None:
    """One lane, element or field, of type `type`, of a constant."""
    if isinstance(whole, ConstantAggregate):
        return whole.operands[index]
    if isinstance(whole, Undef):
        return whole.get(type)
    is_plain = isinstance(type, IntType | PointerType | VectorType | StructType) or type in _SMALLEST_NORMAL
    return zero(type) if isinstance(whole, ConstantZero) and is_plain else None

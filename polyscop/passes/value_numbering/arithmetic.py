"""Algebraic identities of the binary operations: `x + 0`, `(x + y) - y`, `(x | y) & x`, `x * 1.0`.

Each gives a constant or a value that exists already, holds in wrapping arithmetic whatever the flags, and
holds in each lane of a vector.
"""

import math
from collections import Counter

from polyscop.ir import DIVISIONS, SHIFTS, Poison, Undef, Value, constant
from polyscop.passes.value_numbering.bits import bits_of, known_bits
from polyscop.passes.value_numbering.expressions import (
    Definitions,
    Expression,
    integer,
    operands_if,
    real,
    width,
)
from polyscop.passes.value_numbering.relations import Relation, decide, negated

_RIGHT_IDENTITY = {
    **dict.fromkeys(("add", "sub", "or", "xor", *SHIFTS), 0),
    **dict.fromkeys(("mul", "sdiv", "udiv"), 1),
    "and": -1,
}
_RIGHT_ABSORBING = {
    ("mul", 0): 0,
    ("and", 0): 0,
    ("or", -1): -1,
    ("urem", 1): 0,
    ("srem", 1): 0,
    ("srem", -1): 0,
}
_WITH_ITSELF = {"sub": 0, "xor": 0, "urem": 0, "srem": 0, "udiv": 1, "sdiv": 1}
_WITH_UNDEF = {"mul": 0, "and": 0, "or": -1}
_REAL_IDENTITY = {"fadd": -0.0, "fsub": 0.0, "fmul": 1.0, "fdiv": 1.0}
INTEGER_OPCODES = (*_RIGHT_IDENTITY, "urem", "srem")
REAL_OPCODES = tuple(_REAL_IDENTITY)


def simplify_integer(expression: Expression, define: Definitions) -> Value | None:
    opcode, type, (left, right) = expression[:3]
    if isinstance(left, Undef) or isinstance(right, Undef):  # We may choose any value for it.
        if opcode in ("add", "sub", "xor"):
            return Undef.get(type)
        return constant(type, _WITH_UNDEF[opcode]) if opcode in _WITH_UNDEF else None
    if (number := integer(right)) is not None and (found := _with_constant(expression, number)):
        return found
    if left is right and opcode in _WITH_ITSELF:
        return constant(type, _WITH_ITSELF[opcode])
    if opcode in ("add", "sub"):
        return _cancel_sum(expression, define)
    if opcode in ("and", "or", "xor"):
        return _logic(expression, define)
    return left if opcode != "mul" and _is_unchanged(expression, define) else None


def _with_constant(expression: Expression, number: int) -> Value | None:
    opcode, type, (left, _) = expression[:3]
    if (opcode in DIVISIONS and number == 0) or (opcode in SHIFTS and not 0 <= number < width(type)):
        return Poison.get(type)
    if number == _RIGHT_IDENTITY.get(opcode):
        return left
    result = _RIGHT_ABSORBING.get((opcode, number))
    return None if result is None else constant(type, result)


def _is_unchanged(expression: Expression, define: Definitions) -> bool:
    """Whether a shift or a division gives its left operand."""
    opcode, _, (left, right) = expression[:3]
    if integer(left) == 0 or (opcode == "ashr" and integer(left) == -1):
        return True
    if opcode not in ("urem", "srem"):
        return False
    is_reduced = operands_if(opcode, left, define)[1:] == (right,)
    return is_reduced or known_bits(left, define).maybe < (integer(right) or 0)


def _terms(value: Value, define: Definitions) -> list[tuple[Value, int]] | None:
    definition = define(value)
    if definition is None or definition.opcode not in ("add", "sub"):
        return None
    return list(zip(definition.operands, (1, 1 if definition.opcode == "add" else -1), strict=True))


def _cancel_sum(expression: Expression, define: Definitions) -> Value | None:
    """Simplify a sum or difference whose terms cancel but for a constant or one value: `(x + y) - y`."""
    opcode, type, (left, right) = expression[:3]
    sign = 1 if opcode == "add" else -1
    whole_left, whole_right = [(left, 1)], [(right, 1)]
    open_left, open_right = _terms(left, define), _terms(right, define)
    for first, second in ((open_left, whole_right), (whole_left, open_right), (open_left, open_right)):
        if first is None or second is None:
            continue
        total, factors = 0, Counter[Value]()
        for value, factor in (*first, *((value, sign * factor) for value, factor in second)):
            if (number := integer(value)) is None:
                factors[value] += factor
            else:
                total += factor * number
        rest = [(value, factor) for value, factor in factors.items() if factor]
        if not rest:
            return constant(type, total)
        if len(rest) == 1 and rest[0][1] == 1 and total % (1 << width(type)) == 0:
            return rest[0][0]
    return None


def _logic(expression: Expression, define: Definitions) -> Value | None:
    opcode, type, (left, right) = expression[:3]
    for one, other in ((left, right), (right, left)):
        if found := _absorb(opcode, one, other, define) or _join_tests(opcode, one, other, define):
            return found
    result = bits_of(expression, define)
    if result.surely == result.maybe:
        return constant(type, result.surely)
    first, second = known_bits(left, define), known_bits(right, define)
    if opcode != "xor" and not first.maybe & ~second.surely:  # Every bit of `left` is in `right`.
        return left if opcode == "and" else right
    if opcode != "xor" and not second.maybe & ~first.surely:
        return right if opcode == "and" else left
    return None


def _absorb(opcode: str, one: Value, other: Value, define: Definitions) -> Value | None:
    """Simplify a bitwise operation of which `one` is `other` or is computed from it, as in `(x | y) & x`."""
    if one is other:
        return one
    inner = define(one)
    if inner is None or inner.opcode not in ("and", "or", "xor") or other not in inner.operands:
        return None
    rest = inner.operands[inner.operands[0] is other]
    if inner.opcode == "xor" == opcode:
        return rest
    if inner.opcode == "xor":
        return constant(one.type, 0 if opcode == "and" else -1) if integer(rest) == -1 else None
    return None if opcode == "xor" else one if inner.opcode == opcode else other


def _join_tests(opcode: str, one: Value, other: Value, define: Definitions) -> Value | None:
    """Simplify `and` or `or` of two comparisons: `x < 3 & x < 5` is the first; `x < 3 & x > 5` is false."""
    first, second = define(one), define(other)
    if opcode == "xor" or first is None or second is None or not first.opcode == second.opcode == "icmp":
        return None
    is_and = opcode == "and"
    given = Relation("icmp", first.detail if is_and else negated("icmp", first.detail), *first.operands)
    left, right = second.operands
    numbers = None if integer(right) is None else [(0, (1 << width(left.type)) - 1)]
    answer = decide(Relation("icmp", second.detail, left, right), [given], numbers)
    return None if answer is None else one if answer == is_and else constant(one.type, answer)


def simplify_real(expression: Expression, _: Definitions) -> Value | None:
    """Drop a floating-point operation with its identity, such as `x * 1.0`.

    That excludes `x + 0.0`, which turns -0.0 into 0.0.
    """
    left, right = expression.operands
    number, identity = real(right), _REAL_IDENTITY[expression.opcode]
    if number is None or number != identity:
        return None
    return left if math.copysign(1, number) == math.copysign(1, identity) else None


def simplify_extremum(expression: Expression, define: Definitions) -> Value | None:
    opcode, type, (left, right) = expression[:3]
    half = 1 << (width(type) - 1)
    least, greatest = (-half, half - 1) if opcode[0] == "s" else (0, -1)
    identity, absorbing = (greatest, least) if opcode.endswith("min") else (least, greatest)
    if left is right or (number := integer(right)) == identity:
        return left
    if number == absorbing:
        return right
    opposite = opcode[0] + ("max" if opcode.endswith("min") else "min")
    for one, other in ((left, right), (right, left)):
        if other in operands_if(opcode, one, define):
            return one
        if other in operands_if(opposite, one, define):
            return other
    return None

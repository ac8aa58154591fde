"""Atoms for operations that scalar evolution leaves opaque, but that a client may want to look into.

With them `n / m`, `1 << k` and `i < 0 ? i + n : i` become polynomials that can be computed anywhere.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from operator import and_, lshift, or_, rshift, xor

from polyscop.analysis.scev.atoms import type_range, wrap
from polyscop.analysis.scev.polynomial import Atom, Polynomial

SYMBOLS = {"sdiv": "/", "udiv": "/", "srem": "%", "urem": "%", "shl": "<<", "lshr": ">>", "ashr": ">>"}
SYMBOLS |= {"and": "&", "or": "|", "xor": "^"}
_BITWISE = {"shl": lshift, "lshr": rshift, "ashr": rshift, "and": and_, "or": or_, "xor": xor}


class IntegerOperation(Atom):
    """One of `SYMBOLS` on two integers of `bits` bits, read as signed. Any value where that is undefined."""

    def __init__(self, opcode: str, operands: Sequence[Polynomial], bits: int) -> None:
        self.opcode, self.operands, self.bits = opcode, tuple(operands), bits
        self.key = f"o{opcode}{bits}({operands[0].key},{operands[1].key})"
        self.interval = type_range(bits, signed=True)

    def with_operands(self, operands: Sequence[Polynomial]) -> Polynomial:
        left, right = (operand.constant for operand in operands)
        if left is None or right is None:
            return Polynomial.of(IntegerOperation(self.opcode, operands, self.bits))
        return wrap(Polynomial.of(self._apply(left, right)), self.bits, signed=True)

    def _apply(self, left: int, right: int) -> int:
        if self.opcode in ("udiv", "urem", "lshr"):
            left, right = left % (1 << self.bits), right % (1 << self.bits)
        if self.opcode in _BITWISE:
            is_shift = "sh" in self.opcode
            return _BITWISE[self.opcode](left, right % self.bits if is_shift else right)
        quotient = int(Fraction(left, right or 1))
        return quotient if self.opcode.endswith("div") else left - quotient * right

    def describe(self, leaf: Callable[[Atom], str]) -> str:
        left, right = (
            p.describe(leaf) if p.atom or p.constant is not None else f"({p.describe(leaf)})"
            for p in self.operands
        )
        return f"({left} {SYMBOLS[self.opcode]} {right})"


class SignChoice(Atom):
    """The second operand if the first is negative, else the third."""

    def __init__(self, operands: Sequence[Polynomial]) -> None:
        self.operands, self.key = tuple(operands), f"c({','.join(operand.key for operand in operands)})"
        lows, highs = zip(*(operand.interval for operand in operands[1:]), strict=True)
        self.interval = min(lows), max(highs)

    def with_operands(self, operands: Sequence[Polynomial]) -> Polynomial:
        return choose(*operands)

    def describe(self, leaf: Callable[[Atom], str]) -> str:
        return "({} < 0 ? {} : {})".format(*(operand.describe(leaf) for operand in self.operands))


def choose(test: Polynomial, if_negative: Polynomial, otherwise: Polynomial) -> Polynomial:
    if test.interval[0] >= 0 or if_negative == otherwise:
        return otherwise
    return if_negative if test.interval[1] < 0 else Polynomial.of(SignChoice((test, if_negative, otherwise)))

"""Undo C's promotion to `int`, so that a vector holds as many lanes as the data allows.

    %wide = sext i8 %c to i32
    %digit = add i32 %wide, -48           =>      %digit = add i8 %c, -48
    %test = icmp ult i32 %digit, 10               %test = icmp ult i8 %digit, 10

The low bits of a sum or product depend only on the low bits of its operands. All other operations are
narrowed only if the ranges of their operands show that no information is lost.
"""

from functools import cache

from polyscop.analysis.scev.atoms import type_range
from polyscop.analysis.scev.polynomial import Interval
from polyscop.ir import (
    FALSE,
    Call,
    Cast,
    Compare,
    ConstantInt,
    Instruction,
    IntType,
    Select,
    Value,
    constant,
    swapped_predicate,
)
from polyscop.passes.exits.expressions import ExpressionPool

_MODULAR = ("add", "sub", "mul", "and", "or", "xor")
_EXTREMA = {"smin": min, "smax": max, "umin": min, "umax": max}


def hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def signedness(interval: Interval, bits: int) -> bool | None:
    """Whether a signed or else an unsigned integer of that width holds the interval; None if neither."""
    ranges = ((signed, type_range(bits, signed)) for signed in (True, False))
    return next((signed for signed, whole in ranges if hull(whole, interval) == whole), None)


def _bits(value: Value) -> int:
    assert isinstance(value.type, IntType)
    return value.type.bits


def _operation(value: Value) -> tuple[str, list[Value]]:
    if isinstance(value, Call):
        return value.intrinsic, value.arguments
    return (value.opcode, value.operands) if isinstance(value, Instruction) else ("", [])


class Narrower:
    """Rewrites integer expressions in narrower types.

    None is narrower than `floor` bits, since the narrowest data decides the number of lanes.
    """

    def __init__(self, build: ExpressionPool, floor: int) -> None:
        self.build, self.floor = build, floor
        self.interval = cache(self._interval)
        self.low = cache(self._low)

    def widths_below(self, value: Value) -> list[int]:
        return [bits for bits in (8, 16, 32) if self.floor <= bits < _bits(value)]

    def simplify(self, instruction: Instruction) -> Value:
        if instruction not in self.build.varying or not isinstance(instruction.operands[0].type, IntType):
            return instruction
        if isinstance(instruction, Compare):
            for bits in self.widths_below(instruction.left):
                if narrowed := self._compare(
                    instruction.predicate, instruction.left, instruction.right, bits
                ):
                    return narrowed
        elif instruction.opcode == "trunc" and _bits(instruction) >= self.floor:
            return self.low(instruction.operands[0], _bits(instruction))
        return instruction

    def compact(self, value: Value, bits: int) -> Value:
        """The low `bits` bits of `value`, computed in as few bits as it needs and then extended."""
        for narrow in self.widths_below(value):
            signed = signedness(self.interval(value), narrow)
            if narrow < bits and signed is not None:
                return self.build.resize(self.low(value, narrow), IntType(bits), signed)
        return self.low(value, bits)

    def _interval(self, value: Value) -> Interval:
        """The values that an integer can take, read as signed."""
        if isinstance(value, ConstantInt):
            return value.value, value.value
        whole = type_range(_bits(value), signed=True)
        if isinstance(value, Cast) and value.opcode in ("sext", "zext"):
            inner = self.interval(value.value)
            is_same = value.opcode == "sext" or inner[0] >= 0
            return inner if is_same else type_range(_bits(value.value), signed=False)
        found = (
            self._unwrapped_interval(value) if getattr(value, "parent", None) is self.build.block else None
        )
        return found if found and hull(found, whole) == whole else whole

    def _unwrapped_interval(self, value: Value) -> Interval | None:
        if isinstance(value, Select):
            return hull(self.interval(value.if_true), self.interval(value.if_false))
        name, operands = _operation(value)
        if name in ("trunc", "abs"):
            low, high = self.interval(operands[0])
            return (low, high) if name == "trunc" else (0, max(-low, high))
        if name not in (*_MODULAR, *_EXTREMA, "shl", "lshr", "ashr"):
            return None
        (a, b), (c, d) = map(self.interval, operands)
        if name in ("add", "sub", "mul"):
            ends = {"add": (a + c, b + d), "sub": (a - d, b - c), "mul": (a * c, a * d, b * c, b * d)}[name]
            return min(ends), max(ends)
        if name in _EXTREMA:
            is_ordered = name[0] == "s" or min(a, c) >= 0
            return (_EXTREMA[name](a, c), _EXTREMA[name](b, d)) if is_ordered else hull((a, b), (c, d))
        if name == "and" and max(a, c) >= 0:
            return 0, min(high for low, high in ((a, b), (c, d)) if low >= 0)
        if name in _MODULAR:
            top = 1 << max(b, d, ~a, ~c).bit_length()
            return 0 if min(a, c) >= 0 else -top, top - 1
        if c != d or not 0 <= c < _bits(value) or (name == "lshr" and a < 0):
            return None
        return (a << c, b << c) if name == "shl" else (a >> c, b >> c)

    def _low(self, value: Value, bits: int) -> Value:
        """The low `bits` bits of an integer that has at least as many."""
        build, type = self.build, IntType(bits)
        name, operands = _operation(value)
        if value.type == type or value not in build.varying:
            return build.resize(value, type)
        if name in ("sext", "zext", "trunc"):
            source = operands[0]
            return self.low(source, bits) if _bits(source) >= bits else build.cast(name, source, type)
        if name == "select":
            return build.select(operands[0], self.low(operands[1], bits), self.low(operands[2], bits))
        if name in _MODULAR:
            return build.binary(name, self.low(operands[0], bits), self.low(operands[1], bits))
        return self._low_of_exact(name, operands, bits) or build.resize(value, type)

    def _low_of_exact(self, name: str, operands: list[Value], bits: int) -> Value | None:
        """Compute a minimum, maximum, `abs` or shift in `bits` bits.

        None if the operands' high bits may change the result.
        """
        build, type = self.build, IntType(bits)
        if name in _EXTREMA:
            signed = signedness(hull(*map(self.interval, operands)), bits)
            if signed is not None:
                name = name if signed else f"u{name[1:]}"
                return build.intrinsic(name, type, *(self.low(operand, bits) for operand in operands))
        elif name == "abs" and signedness(self.interval(operands[0]), bits):
            return build.intrinsic(name, type, self.low(operands[0], bits), FALSE)
        elif name in ("shl", "lshr", "ashr") and isinstance(count := operands[1], ConstantInt):
            interval = self.interval(operands[0])
            is_exact = signedness(interval, bits) is not None and (name == "ashr" or interval[0] >= 0)
            if count.unsigned < bits and (name == "shl" or is_exact):
                name = "lshr" if name == "ashr" and interval[0] >= 0 else name
                return build.binary(name, self.low(operands[0], bits), count.unsigned)
        return None

    def _compare(self, predicate: str, left: Value, right: Value, bits: int) -> Value | None:
        if left not in self.build.varying:
            predicate, left, right = swapped_predicate(predicate), right, left
        both = hull(self.interval(left), self.interval(right))
        signed = signedness(both, bits)
        # Values that lie less than 2^bits apart differ in their low bits, and so a range test keeps too.
        is_range_test = predicate[0] == "u" and self.interval(right)[0] >= 0
        low, high = hull(both, (0, 0)) if is_range_test else both
        if signed is not None or (high - low < 1 << bits and (predicate in ("eq", "ne") or is_range_test)):
            predicate = predicate if signed or predicate[0] != "s" else f"u{predicate[1:]}"
            return self.build.compare(predicate, self.low(left, bits), self.low(right, bits))
        signed = signedness(self.interval(left), bits)
        if signed is None or right in self.build.varying or isinstance(right, ConstantInt):
            return None
        return self._against_wide(predicate, left, right, type_range(bits, signed), bits)

    def _against_wide(
        self, predicate: str, left: Value, right: Value, span: Interval, bits: int
    ) -> Value | None:
        """Compare narrow data with an invariant. If that lies outside `span`, all lanes give one answer."""
        build = self.build
        if predicate.endswith("e") or (predicate[0] == "u" and span[0] < 0):
            return None
        low, high = (constant(right.type, end) for end in span)
        kind = "u" if predicate[0] == "u" else "s"
        raised = build.intrinsic(f"{kind}max", right.type, right, low)
        clamped = build.intrinsic(f"{kind}min", right.type, raised, high)
        narrow = predicate if span[0] < 0 or predicate[0] != "s" else f"u{predicate[1:]}"
        test = build.compare(narrow, self.low(left, bits), self.low(clamped, bits))
        if predicate == "eq":
            return build.both(build.compare("eq", clamped, right), test)
        return build.either([build.compare(predicate, high if predicate[1] == "l" else low, right), test])

"""What the last few operations say about the bits and the range of an integer, or of each lane."""

from typing import NamedTuple

from polyscop.ir import IntType, Value
from polyscop.passes.value_numbering.expressions import Definitions, Expression, integer, operands_if, width
from polyscop.passes.value_numbering.relations import Intervals, as_unsigned

_DEPTH = 3


class Bits(NamedTuple):
    surely: int  # The bits that are set.
    maybe: int  # The bits that are not known to be clear.


def known_bits(value: Value, define: Definitions, depth: int = _DEPTH) -> Bits:
    full = (1 << width(value.type)) - 1
    if (number := integer(value)) is not None:
        return Bits(number & full, number & full)
    definition = define(value) if depth else None
    return Bits(0, full) if definition is None else bits_of(definition, define, depth - 1)


def bits_of(expression: Expression, define: Definitions, depth: int = _DEPTH) -> Bits:
    opcode, operands = expression.opcode, expression.operands
    size = width(expression.type)
    full = (1 << size) - 1
    if opcode in ("and", "or", "xor", "select"):
        return _combined(opcode, *(known_bits(operand, define, depth) for operand in operands[-2:]))
    if opcode in ("zext", "sext", "trunc"):
        source, source_size = known_bits(operands[0], define, depth), width(operands[0].type)
        return Bits(*((_signed(part, source_size) if opcode == "sext" else part) & full for part in source))
    amount = integer(operands[1]) if opcode in ("shl", "lshr", "ashr", "mul", "urem", "udiv") else None
    if amount is None or amount <= 0:
        return Bits(0, full)
    source = known_bits(operands[0], define, depth)
    if opcode == "mul":
        return Bits(0, full & -((amount & -amount) * (source.maybe & -source.maybe)))
    if opcode in ("urem", "udiv"):
        highest = amount - 1 if opcode == "urem" else source.maybe // amount
        return Bits(0, (1 << highest.bit_length()) - 1)
    amount = min(amount, size)
    if opcode == "shl":
        return Bits(*(part << amount & full for part in source))
    return Bits(*((_signed(part, size) if opcode == "ashr" else part) >> amount & full for part in source))


def _signed(bits: int, size: int) -> int:
    return bits - (bits >> (size - 1) << size)


def _combined(opcode: str, a: Bits, b: Bits) -> Bits:
    if opcode == "and":
        return Bits(a.surely & b.surely, a.maybe & b.maybe)
    if opcode == "xor":
        return Bits(a.surely & ~b.maybe | b.surely & ~a.maybe, (a.maybe | b.maybe) & ~(a.surely & b.surely))
    return Bits(a.surely | b.surely if opcode == "or" else a.surely & b.surely, a.maybe | b.maybe)


def packed_field(
    value: Value, offset: int, type: IntType, define: Definitions, depth: int = 8
) -> Value | None:
    """The value that shifts and `or`s have put into `value` at this offset, as for a struct in a register."""
    if offset < 0 or offset + type.bits > width(value.type):
        return None
    if value.type == type:
        return value
    if not depth or (definition := define(value)) is None:
        return None
    opcode, operands, mask = definition.opcode, definition.operands, (1 << type.bits) - 1 << offset
    if opcode in ("shl", "lshr") and (amount := integer(operands[1])) is not None and amount >= 0:
        offset += amount if opcode == "lshr" else -amount
    elif opcode == "or":
        operands = tuple(operand for operand in operands if known_bits(operand, define).maybe & mask)
        if len(operands) != 1:
            return None
    elif opcode != "zext" and not (opcode == "and" and (integer(operands[1]) or 0) & mask == mask):
        return None
    return packed_field(operands[0], offset, type, define, depth - 1)


def possible_numbers(value: Value, define: Definitions) -> Intervals | None:
    """The intervals that `value` can lie in, read as unsigned; None unless it is a scalar integer."""
    if not isinstance(value.type, IntType):
        return None
    size = 1 << value.type.bits
    if source := operands_if("sext", value, define):
        half = 1 << (width(source[0].type) - 1)
        return as_unsigned(-half, half - 1, size)
    for opcode in ("urem", "srem"):
        if (operands := operands_if(opcode, value, define)) and (divisor := integer(operands[1]) or 0) > 0:
            return as_unsigned(1 - divisor if opcode == "srem" else 0, divisor - 1, size)
    return [known_bits(value, define)]

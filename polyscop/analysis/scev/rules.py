"""What each instruction does to the evolutions of its operands."""

from __future__ import annotations

from collections.abc import Sequence
from operator import add, mul, sub
from typing import NamedTuple

from polyscop.analysis.scev.atoms import as_integer, divide, extremum, pointer_base, type_range, wrap
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.ir import (
    EXTREMA,
    SHIFTS,
    Argument,
    Call,
    Compare,
    ConstantExpr,
    DataLayout,
    GetElementPtr,
    Instruction,
    IntType,
    PointerType,
    Select,
    StructType,
    Type,
    Value,
    is_sized,
    member_type,
)

_ARITHMETIC = {"add": add, "sub": sub, "mul": mul}
_DIVISIONS = {"sdiv": "div", "srem": "rem", "udiv": "floordiv", "urem": "mod"}
_OPCODES = {*_ARITHMETIC, *_DIVISIONS, *"shl lshr ashr and or xor sext zext trunc ptrtoint bitcast".split()}


class Readings(NamedTuple):
    """One value's bits as a signed and as an unsigned number. For a pointer both are the same."""

    signed: Polynomial
    unsigned: Polynomial


def readings(bits: int, signed: Polynomial | None = None, unsigned: Polynomial | None = None) -> Readings:
    """The signed and unsigned readings of a value of `bits` bits. One that is not given is derived."""
    if signed is None:
        assert unsigned is not None
        is_small = unsigned.interval[1] <= type_range(bits, signed=True)[1]
        signed = unsigned if is_small else wrap(unsigned, bits, signed=True)
    if signed.interval[0] >= 0:
        unsigned = signed
    return Readings(signed, wrap(signed, bits, signed=False) if unsigned is None else unsigned)


def wrapped(bits: int, polynomial: Polynomial) -> Readings:
    return Readings(wrap(polynomial, bits, signed=True), wrap(polynomial, bits, signed=False))


def inputs(value: Value) -> Sequence[Value]:
    """The values whose evolutions `apply_rule` needs; none if it has no rule."""
    if isinstance(value, Call):
        return value.arguments[:2] if value.intrinsic in (*EXTREMA, "abs", "expect") else ()
    if isinstance(value, Select):
        test = value.condition
        compares_alike = isinstance(test, Compare) and test.left.type == value.type
        return [*test.operands, value.if_true, value.if_false] if compares_alike else ()
    if _is_packed_field(value):
        return ()
    if isinstance(value, Instruction | ConstantExpr) and value.opcode in (*_OPCODES, "getelementptr"):
        return (
            value.operands if all(isinstance(v.type, IntType | PointerType) for v in value.operands) else ()
        )
    return ()


def _is_packed_field(value: Value) -> bool:
    """Whether this is a field of a struct that clang passes in a register, and so a variable itself."""
    if not (isinstance(value, Instruction) and value.opcode == "trunc"):
        return False
    source = value.operands[0]
    source = source.operands[0] if isinstance(source, Instruction) and source.opcode == "lshr" else source
    return isinstance(source, Argument) and ".coerce" in source.name


def apply_rule(value: Value, operands: Sequence[Readings], layout: DataLayout) -> Readings | None:
    """The readings of `value`, given those of `inputs(value)` as `operands`; None if no rule fits."""
    assert isinstance(value, Instruction | ConstantExpr)
    flags = value.flags if isinstance(value, Instruction) else frozenset(value.text.split("(")[0].split())
    if value.opcode == "getelementptr":
        assert isinstance(value, GetElementPtr | ConstantExpr) and value.source_type is not None
        return _element_pointer(value.source_type, operands, flags, layout.index_type(value.type), layout)
    if value.opcode == "bitcast":
        return operands[0]
    if not isinstance(value.type, IntType):
        return None
    if isinstance(value, Call):
        return _intrinsic(value.intrinsic, value.type.bits, *operands)
    if isinstance(value, Select):
        return _select(value.condition.predicate, value.type.bits, *operands)
    if len(operands) == 1:
        return _cast(value.opcode, flags, value.type.bits, operands[0], layout.bits(value.operands[0].type))
    return _binary(value.opcode, flags, value.type.bits, *operands)


def _element_pointer(
    type: Type, operands: Sequence[Readings], flags: frozenset[str], index_type: IntType, layout: DataLayout
) -> Readings | None:
    if not is_sized(type):
        return None
    offset = Polynomial()
    for position, (index, _) in enumerate(operands[1:]):
        if position and isinstance(type, StructType):
            assert index.constant is not None
            offset += layout.field_offset(type, index.constant)
            type = type.fields[index.constant]
        else:
            type = member_type(type, 0) if position else type
            offset += index * layout.size(type)
    pointer = operands[0].signed + offset
    if not flags & {"inbounds", "nusw"}:
        pointer = wrapped_pointer(pointer, index_type.bits)
    return Readings(pointer, pointer)


def wrapped_pointer(pointer: Polynomial, bits: int) -> Polynomial:
    base = pointer_base(pointer)
    assert base is not None
    return wrap(pointer - base, bits, signed=True) + base


def _cast(opcode: str, flags: frozenset[str], bits: int, operand: Readings, source_bits: int) -> Readings:
    if opcode == "sext" or "nneg" in flags:
        return readings(bits, operand.signed, operand.signed if "nneg" in flags else None)
    if opcode == "zext":
        return Readings(operand.unsigned, operand.unsigned)
    if opcode == "ptrtoint":
        return wrapped(bits, wrap(as_integer(operand.signed), source_bits, signed=False))
    return _flagged(flags, bits, *operand)


def _flagged(flags: frozenset[str], bits: int, signed: Polynomial, unsigned: Polynomial) -> Readings:
    """An operation's result, given what it would be without overflow in each reading."""
    if flags & {"nsw", "nuw"}:
        return readings(bits, signed if "nsw" in flags else None, unsigned if "nuw" in flags else None)
    return wrapped(bits, signed)


def _binary(
    opcode: str, flags: frozenset[str], bits: int, left: Readings, right: Readings
) -> Readings | None:
    if opcode in _ARITHMETIC:
        return _flagged(flags, bits, *map(_ARITHMETIC[opcode], left, right))
    if opcode in ("and", "or", "xor") and left.signed.constant is not None:
        left, right = right, left
    if opcode == "or" and ("disjoint" in flags or _fills_low_zeros(left.signed, right.signed.constant)):
        return readings(bits, *map(add, left, right))
    signed, unsigned = right.signed.constant, right.unsigned.constant
    if signed is None or unsigned is None:
        return None
    if opcode in SHIFTS:
        return _shift(opcode, flags, bits, left, 1 << unsigned) if unsigned < bits else None
    if opcode in ("udiv", "urem") and unsigned:
        return readings(bits, unsigned=divide(_DIVISIONS[opcode], left.unsigned, unsigned, bits + 1))
    if opcode in ("sdiv", "srem") and signed:
        result = divide(_DIVISIONS[opcode], left.signed, abs(signed), bits)
        return readings(bits, -result if signed < 0 and opcode == "sdiv" else result)
    if opcode == "xor" and signed == -1:
        return readings(bits, -left.signed - 1)
    return _mask(bits, left, signed) if opcode == "and" and signed else None


def _fills_low_zeros(value: Polynomial, bits: int | None) -> bool:
    return bits is not None and bits >= 0 and value.common_factor % (1 << bits.bit_length()) == 0


def _shift(opcode: str, flags: frozenset[str], bits: int, value: Readings, factor: int) -> Readings:
    if opcode == "shl":
        return _flagged(flags, bits, value.signed * factor, value.unsigned * factor)
    if opcode == "ashr":
        return readings(bits, divide("floordiv", value.signed, factor, bits))
    return readings(bits, unsigned=divide("floordiv", value.unsigned, factor, bits + 1))


def _mask(bits: int, value: Readings, mask: int) -> Readings | None:
    """The readings of `value & mask`, if the set bits of `mask` are contiguous."""
    lowest = mask & -mask
    end = mask + lowest  # The bit above the run, or 0 if the run reaches the top.
    if end < 0 or end.bit_count() > 1:
        return None
    kept = divide("mod", value.signed, end, bits) if end else value.signed
    return readings(bits, divide("floordiv", kept, lowest, bits) * lowest)


def _intrinsic(name: str, bits: int, left: Readings, right: Readings) -> Readings:
    if name == "expect":
        return left
    if name == "abs":
        return readings(bits, unsigned=extremum("max", (left.signed, -left.signed), bits + 1))
    if name[0] == "s":
        return readings(bits, extremum(name[1:], (left.signed, right.signed), bits))
    return readings(bits, unsigned=extremum(name[1:], (left.unsigned, right.unsigned), bits + 1))


def _select(predicate: str, bits: int, *operands: Readings) -> Readings | None:
    """The readings of a select that is a minimum or maximum, such as `a < b ? a : b`; else None."""
    if predicate in ("eq", "ne"):
        return None
    left, right, if_true, if_false = (
        pair.unsigned if predicate[0] == "u" else pair.signed for pair in operands
    )
    if (if_true, if_false) not in ((left, right), (right, left)):
        return None
    takes_less = (predicate[1] == "l") == (if_true == left)
    return _intrinsic(predicate[0] + ("min" if takes_less else "max"), bits, *operands[2:])

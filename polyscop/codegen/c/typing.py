"""C's types for those of the IR and of debug info, and its spelling of constants.

An integer of the IR has no sign, so an expression for one may have either C type of its width. Each
operation converts its operands as it needs them. A truth value is an `int` that is 0 or 1.
"""

import math
import struct

from polyscop.codegen.c.syntax import ATOM, UNARY, Expr, cast, literal, pointer_to
from polyscop.ir import (
    DOUBLE,
    FLOAT,
    I1,
    ArrayType,
    Constant,
    ConstantFloat,
    ConstantInt,
    ConstantZero,
    FloatType,
    IntType,
    Module,
    PointerType,
    Type,
    Undef,
)
from polyscop.ir.debug_types import bare, is_const, is_pointer, pointee
from polyscop.ir.debuginfo import text_field
from polyscop.loops.recipes import CannotGenerate

BYTES = "char *"
_SIGNED = {8: "signed char", 16: "short", 32: "int", 64: "long", 128: "__int128"}
_UNSIGNED = {8: "unsigned char", 16: "unsigned short", 32: "unsigned", 64: "unsigned long"}
_UNSIGNED |= {128: "unsigned __int128"}
_FLOATS = {"float": "float", "double": "double", "x86_fp80": "long double"}
_BITS = {name: bits for table in (_SIGNED, _UNSIGNED) for bits, name in table.items()}
_INTEGER_ENCODINGS = ("signed", "unsigned", "signed_char", "unsigned_char", "boolean")


def c_type(type: Type, unsigned: bool = False) -> str:
    """Raises `CannotGenerate` for a type that C lacks."""
    if type == I1:
        return "int"
    if isinstance(type, IntType) and type.bits in _SIGNED:
        return (_UNSIGNED if unsigned else _SIGNED)[type.bits]
    if isinstance(type, FloatType) and type.name in _FLOATS:
        return _FLOATS[type.name]
    if isinstance(type, PointerType) and not type.address_space:
        return BYTES
    raise CannotGenerate(f"the C back end has no type for {type}")


def is_unsigned(expression: Expr) -> bool:
    return "unsigned" in expression.type


def converted(expression: Expr, type: str) -> Expr:
    """Like `cast`, but an integer literal is spelled anew."""
    if expression.number is None or type not in _BITS:
        return cast(expression, type)
    least = 0 if type.startswith("unsigned") else -(1 << (_BITS[type] - 1))
    return literal((expression.number - least) % (1 << _BITS[type]) + least, type)


def innermost(type: Type) -> Type:
    """The type of the elements of an array's innermost rows; any other type itself."""
    return innermost(type.element) if isinstance(type, ArrayType) else type


def declared_type(module: Module, reference: str) -> str | None:
    """A number, or a pointer that leads to one, as debug info describes it. None for any other type."""
    if is_pointer(module, reference):
        target = pointee(module, reference)
        if (spelled := declared_type(module, target)) is None:
            return None
        is_fixed = is_const(module, target) and not spelled.endswith("*")
        return pointer_to("const " * is_fixed + spelled)
    node = bare(module, reference)
    name, encoding = text_field(node, "name"), node.fields.get("encoding", "").removeprefix("DW_ATE_")
    if encoding == "float":
        return name if name in _FLOATS.values() else None
    is_c = set(name.split()) <= {"signed", "unsigned", "char", "short", "int", "long", "_Bool", "__int128"}
    return name.replace("unsigned int", "unsigned") if encoding in _INTEGER_ENCODINGS and is_c else None


def holds(spelled: str, type: Type) -> bool:
    """Whether an object of a type that `declared_type` gives has the bits of `type`."""
    if spelled.endswith("*") or isinstance(type, PointerType):
        return spelled.endswith("*") and isinstance(type, PointerType)
    if isinstance(type, FloatType) or spelled in _FLOATS.values():
        return _FLOATS.get(str(type)) == spelled
    widths = {"char": 8, "_Bool": 8, "short": 16, "long": 64, "__int128": 128}
    return type == IntType(next((widths[word] for word in spelled.split() if word in widths), 32))


def constant_text(value: Constant) -> Expr:
    """A number or a null pointer. Any value will do for one that is undefined."""
    type = c_type(value.type)
    if isinstance(value, ConstantInt):
        return literal(value.unsigned if value.type == I1 else value.value, type)
    if isinstance(value, ConstantFloat):
        return _float(value.value, value.type)
    if isinstance(value, Undef | ConstantZero):
        return converted(literal(0), type)
    if value.text.startswith("0xK"):
        return _long_double(int(value.text[3:], 16))
    raise CannotGenerate(f"the C back end cannot spell the constant {value.text}")


def _float(number: float, type: Type) -> Expr:
    suffix, size = "f" * (type == FLOAT), abs(number)
    if not math.isfinite(number):
        code = f'__builtin_nan{suffix}("")' if math.isnan(number) else f"__builtin_inf{suffix}()"
    elif type == DOUBLE:
        code = repr(size)
    else:
        shorter = (float(f"{size:.{digits}g}") for digits in range(1, 10))
        same = (
            near for near in shorter if near < 3.4e38 and struct.pack("f", near) == struct.pack("f", size)
        )
        code = repr(next(same, size)) + suffix
    is_negative = math.copysign(1, number) < 0
    return Expr("-" * is_negative + code, c_type(type), UNARY if is_negative else ATOM)


def _long_double(bits: int) -> Expr:
    sign, exponent, digits = "-" * (bits >> 79), bits >> 64 & 0x7FFF, bits % (1 << 64)
    code = f"{digits:#x}p{max(exponent, 1) - 16446}L" if digits else "0.0L"
    if exponent == 0x7FFF:
        code = "__builtin_infl()" if digits == 1 << 63 else '__builtin_nanl("")'
    return Expr(sign + code, "long double", UNARY)

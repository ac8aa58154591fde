"""What an instruction may do besides giving a value. The unknown may do anything."""

import re
from functools import lru_cache

from polyscop.ir.function import Function
from polyscop.ir.instructions import (
    DIVISIONS,
    Alloca,
    Call,
    Instruction,
    Load,
    MemoryInstruction,
    Opaque,
    Phi,
    Store,
)
from polyscop.ir.types import DOUBLE, FLOAT, VOID, FloatType, IntType
from polyscop.ir.values import ConstantInt, Value

_MATH = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp10 exp2 expm1
    fabs fdim floor fma fmax fmin fmod hypot ilogb ldexp llrint llround log log10 log1p log2 logb lrint
    lround nearbyint nextafter pow remainder rint round scalbn sin sinh sqrt tan tanh tgamma trunc"""
_LIBM = frozenset(name + suffix for name in _MATH.split() for suffix in ("", "f", "l"))
_DOMAIN_ERRORS_ONLY = re.compile(r"(?:acos|acosh|asin|cos|fmod|remainder|sin|sqrt|tan)[fl]?")
_RANGE_ERRORS_ONLY = re.compile(
    r"(?:asinh|atan2?|cbrt|cosh|erfc?|exp(?:10|2|m1)?|fdim|hypot|ldexp|nextafter|scalbn|sinh|tanh)[fl]?"
)
_COMPLEX_ROUTINES = ("__mulsc3", "__muldc3", "__divsc3", "__divdc3")
_ERRNO_FUNCTIONS = ("__errno_location", "__errno", "__error", "_errno")
_MEMORY_ENTRY = re.compile(r"(?:(\w+): )?(none|readwrite|read|write)")
FLAG = "polyscop.flag"
STATED_PURE = '"polyscop-pure"'  # The attribute of a function that the user has stated to touch no memory.
FREE_SUBSCRIPTS = '"polyscop-free-subscripts"'  # That of one in which rows need not start at the subscript 0.
_MARKERS = ("llvm.lifetime.", "llvm.assume", "llvm.experimental.noalias.scope.decl", "llvm.invariant.")


def call_attributes(call: Call) -> tuple[str, ...]:
    """The attributes of the call and of the function that it calls."""
    own = call.function.module.attributes_in(call.suffix)
    own += ("nounwind", "willreturn", "memory(none)") if is_complex_routine(call) else ()
    return own + call.callee.attributes if isinstance(call.callee, Function) else own


def is_complex_routine(call: Call) -> bool:
    """Whether this asks the compiler's library for a complex product or quotient, as a pair."""
    return call.callee_name in _COMPLEX_ROUTINES and call.callee.is_declaration and len(call.arguments) == 4


def call_effects(call: Call, location: str | None = None) -> frozenset[str]:
    """Which of "read" and "write" a call may do to `location`, or to any memory if that is None.

    The locations are "argmem" (through its pointer arguments), "errnomem", "inaccessiblemem" and "other".
    """
    return _allowed_effects(call_attributes(call), location)


@lru_cache(maxsize=1024)
def _allowed_effects(attributes: tuple[str, ...], location: str | None) -> frozenset[str]:
    if location is None:
        places = {place for attribute in attributes for place, _ in _MEMORY_ENTRY.findall(attribute)} | {""}
        return frozenset().union(*(_allowed_effects(attributes, place) for place in places))
    effects = frozenset({"read", "write"})
    for attribute in attributes:
        if attribute.startswith("memory("):
            entries = dict(_MEMORY_ENTRY.findall(attribute))
            allowed = entries.get(location, entries.get("", "none"))
            effects = frozenset(effect for effect in effects if effect in allowed)
    return effects


def is_libm_call(instruction: Instruction) -> bool:
    """Whether this calls a C math function, whose only effect is that it may set `errno`."""
    if not isinstance(instruction, Call) or instruction.opcode != "call":
        return False
    attributes = call_attributes(instruction)
    return (
        instruction.callee_name in _LIBM
        and instruction.callee.is_declaration
        and ("nobuiltin" not in attributes or '"polyscop-pinned"' in attributes)  # See `native.libm`.
        and "strictfp" not in attributes
        and _has_math_signature(instruction)
    )


def _has_math_signature(call: Call) -> bool:
    """A program that does not include `math.h` may have a `log` or a `round` of its own."""
    first, *rest = [argument.type for argument in call.arguments] or [VOID]
    return isinstance(first, FloatType) and all(
        isinstance(t, FloatType | IntType) for t in (call.type, *rest)
    )


def errno_codes(instruction: Instruction) -> tuple[str, ...]:
    """The codes that a call of a C math function may leave in `errno`. Empty for other instructions."""
    if not (isinstance(instruction, Call) and is_libm_call(instruction) and may_write(instruction)):
        return ()
    if _DOMAIN_ERRORS_ONLY.fullmatch(instruction.callee_name):
        return ("EDOM",)
    return ("ERANGE",) if _RANGE_ERRORS_ONLY.fullmatch(instruction.callee_name) else ("EDOM", "ERANGE")


def is_square_root(instruction: Instruction) -> bool:
    """Whether this is `sqrt` from the C library, which sets `errno` for a negative number only."""
    return (
        isinstance(instruction, Call)
        and (instruction.callee_name, instruction.type) in (("sqrt", DOUBLE), ("sqrtf", FLOAT))
        and [argument.type for argument in instruction.arguments] == [instruction.type]
        and is_libm_call(instruction)
    )


def is_errno(pointer: Value) -> bool:
    """Whether this is the address that the C library's `errno` macro gives."""
    return isinstance(pointer, Call) and pointer.callee_name in _ERRNO_FUNCTIONS


def sets_flag(instruction: Instruction) -> bool:
    """Whether this is `polyscop.flag(word, condition)`, which sets a word that the function never reads."""
    return isinstance(instruction, Call) and instruction.callee_name == FLAG


def is_marker(instruction: Instruction) -> bool:
    """Whether this only informs the optimizer, so that a copy of the code may leave it out."""
    return isinstance(instruction, Call) and instruction.callee_name.startswith(_MARKERS)


def _may_access(instruction: Instruction, effect: str, plain: type[Instruction]) -> bool:
    if isinstance(instruction, MemoryInstruction):
        return isinstance(instruction, plain) or not instruction.is_simple
    if isinstance(instruction, Call):
        return effect in call_effects(instruction)
    return isinstance(instruction, Opaque)


def may_read(instruction: Instruction) -> bool:
    return _may_access(instruction, "read", Load)


def may_write(instruction: Instruction) -> bool:
    return _may_access(instruction, "write", Store)


def always_continues(instruction: Instruction) -> bool:
    """Whether control is sure to pass on, rather than unwind, exit or wait for ever."""
    if isinstance(instruction, Call):
        attributes = call_attributes(instruction)
        return ("willreturn" in attributes and "nounwind" in attributes) or is_libm_call(instruction)
    return not isinstance(instruction, Opaque) and "volatile" not in instruction.flags


def has_side_effects(instruction: Instruction) -> bool:
    """Whether the instruction must stay even if nothing uses its value."""
    if isinstance(instruction, Call) and "sideeffect" in getattr(instruction.callee, "text", "").split():
        return True
    return instruction.is_terminator or may_write(instruction) or not always_continues(instruction)


def is_speculatable(instruction: Instruction) -> bool:
    """Whether it is harmless to run this where the program would not have, whatever its operands."""
    if isinstance(instruction, Call):
        return "speculatable" in call_attributes(instruction) and not call_effects(instruction)
    if instruction.opcode in DIVISIONS:
        divisor = instruction.operands[1]
        unsafe = (0, -1) if instruction.opcode[0] == "s" else (0,)
        return isinstance(divisor, ConstantInt) and divisor.value not in unsafe
    return not (
        isinstance(instruction, MemoryInstruction | Alloca | Phi | Opaque) or instruction.is_terminator
    )

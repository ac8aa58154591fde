"""Make each call of an inexact math function give the C library's value.

Left alone, LLVM computes `log10f(c)` for a constant `c` in double precision, turns `pow(x, 2)` into `x * x`
and merges `sin(x)` and `cos(x)` into `sincos(x)`. Each can change the last bit, and whether it happens
depends on how loops were unrolled. So such calls are *pinned*: they are marked `nobuiltin`, and those whose
arguments turn out to be constants are evaluated here, by the library itself.

Where the source spells the constants out, as in `logf(2)` and `pow(x, 2)`, every version of the code is
simplified alike, and as clang does it. Those calls are marked when the program is loaded, and not pinned.
"""

import ctypes
import math
import re
import struct
from functools import cache

from polyscop.native import outline

_INEXACT = "acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp10 exp2 expm1 log log10"
_INEXACT += " log1p log2 pow sin sinh tan tanh"
_NAMES = "|".join(_INEXACT.split())
_REWRITTEN_DOUBLES = ("pow", "exp2", "exp10")  # LLVM folds the others by calling the same library function.
_SPECIAL_EXPONENTS = (-1.0, 0.0, 0.5, 1.0, 2.0)
_PINNED, _LITERAL = '"polyscop-pinned"', '"polyscop-literal"'
_C_TYPES = {"float": ctypes.c_float, "double": ctypes.c_double}

_CALL = re.compile(
    rf"^  (?:(?P<result>%{outline.NAME}) = )?(?:\w*tail )?call (?P<flags>[^@\n]*?)"
    rf"(?P<type>float|double|<(?P<lanes>\d+) x (?P<element>float|double)>) "
    rf"@(?P<callee>(?P<name>{_NAMES})f?|llvm\.(?P<intrinsic>{_NAMES})\.\w+)"
    r"\((?P<arguments>.*)\)(?P<group> #\d+)?(?P<rest>(?:, !.*)?)$",
    re.M,
)
_SQUARED = re.compile(rf"(\w+) (?:noundef )?(%{outline.NAME}), \1 (?:noundef )?2\.000000e\+00")
_NUMBER = re.compile(r"(?:float|double) (?:[^%]* )?(0x[0-9A-F]+|-?\d\.\d+e[-+]\d+)")


def mark_literal_calls(text: str) -> str:
    """Let LLVM simplify the calls whose constant arguments are in the source.

    A square becomes a product at once, so that the loops around it are planned without a call.
    """
    if not _CALL.search(text):
        return text
    groups, declared = outline.attribute_groups(text), outline.declarations(text)

    def is_plain(call: re.Match[str]) -> bool:
        attributes = _attributes(call, groups, declared)
        is_fixed = call["flags"].strip() in ("", "noundef") and not re.search(
            "nobuiltin|strictfp", attributes
        )
        type = "float" if call["callee"] in ("powf", "llvm.pow.f32") else "double"
        return (
            is_fixed and call["callee"] in declared and call["type"] == type == call["arguments"].split()[0]
        )

    def edited(function: outline.Definition) -> outline.Definition:
        integers = set(re.findall(rf"^  (%{outline.NAME}) = [su]itofp ", function.body, re.M))

        def marked(call: re.Match[str]) -> str:
            name, values = call["name"] or call["intrinsic"], _constants(call)
            if (
                name == "pow"
                and call["result"]
                and (base := _SQUARED.fullmatch(call["arguments"]))
                and is_plain(call)
            ):
                place = "".join(re.findall(r", !dbg !\d+", call["rest"]))
                return f"  {call['result']} = fmul {call['type']} {base[2]}, {base[2]}{place}"
            is_power_of_two = name == "exp2" or (name == "pow" and values[0] == 2)  # It becomes `ldexp`.
            is_literal = (
                None not in values
                or (name == "pow" and values[-1] in _SPECIAL_EXPONENTS)
                or (is_power_of_two and call["arguments"].rpartition(" ")[2] in integers)
            )
            return _with_attributes(call, _LITERAL) if is_literal else call[0]

        return outline.Definition(function.name, function.header, _CALL.sub(marked, function.body))

    return outline.edit_definitions(text, edited)


def _attributes(call: re.Match[str], groups: dict[str, str], declared: dict[str, str]) -> str:
    """Those of the call and of its callee's declaration."""
    own = [*re.findall(r"#\d+", declared.get(call["callee"], "")), (call["group"] or "").strip()]
    return " ".join(groups.get(number, "") for number in own)


def pin_calls(text: str) -> str:
    """Keep LLVM from replacing the other calls by its own arithmetic."""
    calls = list(_CALL.finditer(text))
    if not calls:
        return text
    groups, declared = outline.attribute_groups(text), outline.declarations(text)
    names = {call["name"] or call["intrinsic"] for call in calls}
    doubles = (*_REWRITTEN_DOUBLES, *(("sin", "cos") if {"sin", "cos"} <= names else ()))
    stand_ins: dict[str, str] = {}

    def pinned(call: re.Match[str]) -> str:
        name, callee = call["name"] or call["intrinsic"], call["callee"]
        attributes = _attributes(call, groups, declared)
        if (
            callee not in declared
            or re.search(rf"nobuiltin|strictfp|{_LITERAL}", attributes)
            or re.search(r"\b(?:fast|afn)\b", call["flags"])
            or ((call["element"] or call["type"]) == "double" and name not in doubles)
        ):
            return call[0]
        if call["name"]:
            return _with_attributes(call, f"nobuiltin {_PINNED}")
        function = name + "f" * ((call["element"] or call["type"]) == "float")
        if function not in declared and re.search(
            rf"^(?:define [^@\n]*@{function}\(|@{function} =)", text, re.M
        ):
            return call[0]  # The program has a function or a variable of that name.
        stand_ins.update(_stand_in(call, function, is_declared=function in declared))
        return call[0].replace(f"@{callee}(", f"@polyscop.{callee}(", 1)

    return _CALL.sub(pinned, text) + "".join(stand_ins.values())


def fold_pinned_calls(text: str) -> str:
    """Replace each pinned call on constants by the library's result, unless that sets `errno`."""
    if _PINNED not in text:
        return text
    groups = outline.attribute_groups(text)

    def folded(call: re.Match[str]) -> str:
        values, type = _constants(call), call["type"]
        if None in values or _PINNED not in groups.get((call["group"] or "").strip(), ""):
            return call[0]
        function = getattr(_library(), call["callee"], None)
        if function is None:
            return call[0]
        ctypes.set_errno(0)
        prototype = ctypes.CFUNCTYPE(_C_TYPES[type], *[_C_TYPES[type]] * len(values), use_errno=True)
        value = prototype(ctypes.cast(function, ctypes.c_void_p).value or 0)(*values)
        if ctypes.get_errno() or not math.isfinite(value):
            return call[0]
        bits = struct.pack(">d", value).hex().upper()
        return f"  {call['result']} = bitcast {type} 0x{bits} to {type}"

    return _CALL.sub(folded, text)


def _with_attributes(call: re.Match[str], attributes: str) -> str:
    return f"{call[0].removesuffix(call['rest'])} {attributes}{call['rest']}"


def _constants(call: re.Match[str]) -> list[float | None]:
    """The value of each argument that is a constant number."""
    found = (_NUMBER.fullmatch(argument) for argument in call["arguments"].split(", "))
    return [_number(number[1]) if number else None for number in found]


def _number(text: str) -> float:
    return struct.unpack(">d", int(text, 16).to_bytes(8))[0] if text.startswith("0x") else float(text)


def _stand_in(call: re.Match[str], function: str, is_declared: bool) -> dict[str, str]:
    """IR, by global name, that replaces an intrinsic by a pinned call of `function` for each lane."""
    type, element, name = call["type"], call["element"] or call["type"], f"polyscop.{call['callee']}"
    operands = ["%x", "%y"] if call["intrinsic"] in ("pow", "atan2") else ["%x"]

    def called(suffix: str) -> str:
        arguments = ", ".join(f"{element} {operand}{suffix}" for operand in operands)
        return f"call {element} @{function}({arguments}) nobuiltin nounwind willreturn memory(none) {_PINNED}"

    lines, result = [], "poison"
    for lane in range(int(call["lanes"] or 0)):
        lines += [f"{operand}{lane} = extractelement {type} {operand}, i32 {lane}" for operand in operands]
        lines.append(f"%r{lane} = {called(str(lane))}")
        lines.append(f"%v{lane} = insertelement {type} {result}, {element} %r{lane}, i32 {lane}")
        result = f"%v{lane}"
    lines += [f"ret {type} {result}"] if lines else [f"%r = {called('')}", f"ret {type} %r"]
    parameters = ", ".join(f"{type} {operand}" for operand in operands)
    body = "".join(f"  {line}\n" for line in lines)
    declaration = f"\ndeclare {element} @{function}({', '.join([element] * len(operands))})\n"
    return {
        name: f"\ndefine private {type} @{name}({parameters}) alwaysinline {{\n{body}}}\n",
        function: "" if is_declared else declaration,
    }


@cache
def _library() -> ctypes.CDLL:
    """The interpreter is linked to the math library."""
    return ctypes.CDLL(None)

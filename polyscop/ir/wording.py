"""What messages call an instruction, so that they name only what the user wrote.

call @_Znwm, inlined from <vector> at v.push_back(i)     =>     the call to push_back
call @polyscop.raise                                     =>     an error
"""

import re

from polyscop.ir.debuginfo import is_fortran, source_name, subprogram, text_field
from polyscop.ir.function import Function
from polyscop.ir.instructions import Call, Instruction

_LENGTH_PREFIX, _RUST_HASH = re.compile(r"[1-9]\d*"), re.compile(r"h[0-9a-f]{16}")
_TEMPLATE_ARGUMENTS = re.compile(r"(?<=\w)(?<!operator)<.*")
_STANDARD_LIBRARY = re.compile(r"_ZZ?(NK?)?(St|S[abs]|9__gnu_cxx)")
_MADE_BY_COMPILERS = {  # What a function stands for, by a pattern for the start of its symbol.
    r"__(mul|div)[sdxt]c3|polyscop\.complex": "complex arithmetic",
    r"llvm\.mem(cpy|move)": "a copy of memory",
    r"llvm\.memset": "the filling of memory",
    r"_Zn[wa]m|polyscop\.reserve": "an allocation",
    r"_Zd[la]Pv": "the release of memory",
    r"__cxa_|llvm\.(ubsan)?trap|polyscop\.raise": "an error",
    r"polyscop\.(loop|unary|binary)": "NumPy's own loop for a function",
    r"polyscop\.": "an operation of the interpreter or of NumPy",
    r"_Fortran": "a routine of Fortran's library",
}
_OPERATIONS = {
    **dict.fromkeys(("sdiv", "udiv", "fdiv"), "division"),
    **dict.fromkeys(("srem", "urem", "frem"), "remainder"),
    **dict.fromkeys(("atomicrmw", "cmpxchg"), "atomic update"),
    **dict.fromkeys(("br", "switch", "indirectbr"), "branch"),
    **{word: word for word in ("load", "store", "fence", "va_arg")},
}


def language(function: Function) -> str:
    """The language that the function was written in: "python", "fortran", or "c" for any other."""
    unit = function.module.node(subprogram(function).fields.get("unit"))
    return (
        "python"
        if "Python" in unit.fields.get("language", "")
        else "fortran"
        if is_fortran(function)
        else "c"
    )


def callee_name(call: Call) -> str:
    """The name of the called function.

    Without debug info, it is the last identifier of a mangled C++, Rust or Fortran name.
    """
    name = source_name(call.callee) if isinstance(call.callee, Function) else call.callee_name
    if language(call.function) == "fortran":
        return re.sub(r"^_Q.*P|_$", "", name)
    rest, identifiers = name if name.startswith(("_Z", "_R")) else "", [name]
    while found := _LENGTH_PREFIX.search(rest):
        end = found.end() + int(found[0])
        identifiers += [rest[found.end() : end]] if end <= len(rest) else []
        rest = rest[end if end <= len(rest) else found.end() :]
    last = next(word for word in reversed(identifiers) if not _RUST_HASH.fullmatch(word) or word == name)
    return _TEMPLATE_ARGUMENTS.sub("", last)


def is_library(function: Function) -> bool:
    """Whether it is a function of C++'s standard library, which the compiler has put beside the user's."""
    return bool(_STANDARD_LIBRARY.match(function.name))


def inlined_from(function: Function, reference: str | None) -> str:
    """The function that the user's file calls, if the `!DILocation` is in code inlined from another file."""
    module, found = function.module, ""
    node, home = module.node(reference), module.node(subprogram(function).fields.get("file"))
    while "inlinedAt" in node.fields:
        scope = module.node(node.fields["scope"])
        while scope.kind.startswith("DILexicalBlock"):
            scope = module.node(scope.fields["scope"])
        if text_field(module.node(scope.fields.get("file")), "filename") == text_field(home, "filename"):
            break
        found, node = text_field(scope, "name"), module.node(node.fields["inlinedAt"])
    return _TEMPLATE_ARGUMENTS.sub("", found)


def action(instruction: Instruction) -> str:
    """Name `instruction` in words that can be the subject of a sentence."""
    function = instruction.function
    if not isinstance(instruction, Call):
        is_source = bool(subprogram(function).kind)
        known = _OPERATIONS.get(instruction.opcode, "operation")
        return f"the {known}" if is_source else f"the `{instruction.opcode}` instruction"
    if not isinstance(instruction.callee, Function):
        is_assembly = getattr(instruction.callee, "text", "").startswith("asm ")
        return "inline assembly" if is_assembly else "a call through a pointer"
    if language(function) == "c" and (called := inlined_from(function, instruction.metadata.get("dbg"))):
        return f"the call to {called}"
    words = (text for start, text in _MADE_BY_COMPILERS.items() if re.match(start, instruction.callee_name))
    return next(words, f"the call to {instruction.intrinsic or callee_name(instruction)}")

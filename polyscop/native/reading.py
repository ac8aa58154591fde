"""Let LLVM parse, upgrade and verify an input, so that the rest of polyscop sees one canonical form."""

import re

import llvmlite.binding as llvm

from polyscop.native import worker
from polyscop.native.isolation import LLVMError, in_child
from polyscop.support.diagnostics import InputError

LLVM_VERSION: int = llvm.llvm_version_info[0]

_PRODUCER = re.compile(r"(?:clang version |LLVM version |Producer: 'LLVM)(\d+)")
_SHOWN_LINES = 6


def read_text(text: str, name: str = "<ir>") -> str:
    """The canonical text of a module. `name` is the place given in errors."""
    if "\0" in text:  # LLVM would silently stop reading there.
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{name}:{line}: a NUL byte; this is not LLVM IR text in UTF-8")
    try:
        return in_child(worker.reprint, _escape_raw_bytes(text.removeprefix("\ufeff")))
    except LLVMError as error:
        raise InputError(_describe(str(error), name) + _version_hint(text)) from None


def read_bitcode(data: bytes, name: str = "<bitcode>") -> str:
    """The canonical text of a bitcode module."""
    try:
        return in_child(worker.reprint, bytes(data))
    except LLVMError as error:
        reason = _shorten(str(error).removeprefix("LLVM bitcode parsing error\n"))
        hint = _version_hint(reason) or "\n  hint: the file may be truncated or corrupt"
        raise InputError(f"{name}: unreadable bitcode: {reason}{hint}") from None


def _escape_raw_bytes(text: str) -> str:
    """Write bytes that were not UTF-8 (decoded with `surrogateescape`) as LLVM's hex escapes."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"\\{ord(byte[0]) - 0xDC00:02X}", text)


def _describe(error: str, name: str) -> str:
    _, found, syntax_error = error.partition("<string>:")
    return f"{name}:{_shorten(syntax_error)}" if found else f"{name}: invalid IR: {_shorten(error)}"


def _shorten(message: str) -> str:
    return "\n".join(line[:200] for line in message.strip().splitlines()[:_SHOWN_LINES])


def _version_hint(text: str) -> str:
    newest = max(map(int, _PRODUCER.findall(text)), default=0)
    if newest <= LLVM_VERSION:
        return ""
    return f"\n  hint: this comes from LLVM {newest}; polyscop reads IR up to LLVM {LLVM_VERSION}"

"""The text of the files that debug info names, if it is still the text that was compiled."""

from __future__ import annotations

import hashlib
import linecache
from functools import lru_cache
from pathlib import Path

from polyscop.frontend.loading import MAX_FILE_BYTES
from polyscop.frontend.source_text import SourceText
from polyscop.ir import Function
from polyscop.ir.debuginfo import subprogram, text_field
from polyscop.ir.module import MetadataNode
from polyscop.scop.source.syntax import SourceFile, read_source
from polyscop.support.diagnostics import Location

_LANGUAGES = {"DW_LANG_Python": "python", "DW_LANG_Fortran": "fortran", "DW_LANG_C": "c"}
# IR can name any file. Only those that look like source code are read.
_SUFFIXES = {
    "c": ".c .i .h .cpp .cc .cxx .hpp .hh .hxx .inc .inl .ipp .tpp".split(),
    "fortran": ".f .for .ftn .f77 .f90 .f95 .f03 .f08 .inc".split(),
}
_parsed = lru_cache(maxsize=4)(read_source)


def language_of(function: Function) -> str | None:
    """That of the function's source, if its syntax can be read: "c" (also for C++), "fortran" or "python"."""
    fields = function.module.node(subprogram(function).fields.get("unit")).fields
    named = fields.get("language") or fields.get("sourceLanguageName", "").replace("DW_LNAME", "DW_LANG")
    return next((language for prefix, language in _LANGUAGES.items() if named.startswith(prefix)), None)


def source_file(function: Function, file: MetadataNode) -> SourceFile | None:
    """The statements of a `!DIFile`; None if it is not at hand, or is a library's and not the user's."""
    language, path = language_of(function), _path(file)
    home = function.module.node(subprogram(function).fields.get("file"))
    if language is None or path.parent != _path(home).parent:
        return None
    name, loaded = text_field(file, "filename"), function.module.source
    loaded = loaded if loaded and loaded.holds(Location(name, loaded.first_line)) else None
    content = _python_text(name, loaded) if language == "python" else _compiled_text(file, language, loaded)
    return _parsed(name, language, content) if content else None


def _path(file: MetadataNode) -> Path:
    return Path(text_field(file, "directory"), text_field(file, "filename"))


def _python_text(name: str, kernel: SourceText | None) -> bytes:
    text = "".join(linecache.getlines(name))
    if kernel and not "\n".join(map(str.rstrip, text.split("\n")[kernel.first_line - 1 :])).startswith(
        kernel.text
    ):
        text = "if True:" * kernel.text[:1].isspace() + "\n" * (kernel.first_line - 1) + kernel.text
    return text.encode(errors="replace")


def _compiled_text(file: MetadataNode, language: str, loaded: SourceText | None) -> bytes:
    """The file's own bytes if its checksum vouches for them, since columns count bytes."""
    path, checksum, content = _path(file), text_field(file, "checksum"), b""
    try:
        if (
            path.suffix.lower() in _SUFFIXES[language]
            and path.is_file()
            and path.stat().st_size <= MAX_FILE_BYTES
        ):
            content = path.read_bytes()
    except (OSError, ValueError):
        pass
    if checksum and checksum in (
        hashlib.new(kind, content).hexdigest() for kind in ("md5", "sha1", "sha256")
    ):
        return content
    return loaded.text.encode(errors="replace") if loaded else b"" if checksum else content

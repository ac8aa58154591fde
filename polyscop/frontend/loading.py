"""Read a file or a string in any input language. The result is verified, but not yet canonicalized."""

import os
from collections.abc import Sequence
from pathlib import Path

from polyscop.frontend.clang import clang_ir
from polyscop.frontend.fortran import flang_ir, modules
from polyscop.frontend.translation import Defines, Includes, Translation, compiler_options
from polyscop.native import Target, read_bitcode, read_text
from polyscop.support.diagnostics import InputError, expect

LANGUAGES = {
    ".c": "c",
    ".i": "c",
    ".h": "c",
    ".cpp": "c++",
    ".cc": "c++",
    ".cxx": "c++",
    ".C": "c++",
    ".hpp": "c++",
    **dict.fromkeys(modules.SUFFIXES, "fortran"),
    ".ll": "ll",
    ".bc": "bc",
}
SOURCE_LANGUAGES = ("c", "c++", "fortran")
MAX_FILE_BYTES = 256 << 20

_LANGUAGE_NAMES = {"c": "c", "c++": "c++", "cpp": "c++", "cxx": "c++", "ll": "ll", "llvm": "ll"}
_LANGUAGE_NAMES |= {"fortran": "fortran", "f90": "fortran"}


def language_of(path: str | os.PathLike[str]) -> str | None:
    """The language that a file's suffix stands for, if polyscop reads it."""
    return LANGUAGES.get(Path(path).suffix)


def language_named(name: str) -> str:
    """The language of source text, from one of the ways to spell it."""
    expect(name, str, "the language", "a string")
    known = _LANGUAGE_NAMES.get(name.lower().removeprefix("."))
    if known is None:
        raise InputError(f'unknown language {name!r}; expected "c", "c++", "fortran" or "ll"')
    return known


def load_file(path: str | os.PathLike[str], includes: Includes = (), defines: Defines | None = None) -> str:
    """The IR of a C, C++, Fortran, .ll or .bc file, for the host."""
    return ir_of(open_file(path, compiler_options(includes, defines)), Target.host())


def load_text(text: str, language: str = "c", includes: Includes = (), defines: Defines | None = None) -> str:
    """The IR of source text in "c", "c++", "fortran" or "ll", for the host."""
    return ir_of(open_text(text, language, compiler_options(includes, defines)), Target.host())


def ir_of(opened: str | Translation, target: Target | None) -> str:
    """Source is preprocessed for `target`, or for None as its own flags say."""
    if isinstance(opened, str):
        return opened
    return flang_ir(opened) if opened.language == "fortran" else clang_ir(opened, target)


def open_file(path: str | os.PathLike[str], options: Sequence[str]) -> str | Translation:
    """The text of a .ll or .bc file, or the translation that gives the IR of a source file."""
    expect(path, str | os.PathLike, "the file", "a path")
    name = os.fspath(path)
    data = _read(name)
    language = language_of(name)
    if language is None:
        raise InputError(f"{name}: unknown kind of file; expected one of {' '.join(LANGUAGES)}")
    if not data.strip():
        raise InputError(f"{name}: the file is empty")
    if language == "bc":
        return read_bitcode(data, name)
    if language == "ll":
        return read_text(data.decode(errors="surrogateescape"), name)
    return Translation.of_file(name, language, options)


def open_text(text: str, language: str, options: Sequence[str]) -> str | Translation:
    """Like `open_file`, for source text in "c", "c++", "fortran" or "ll"."""
    expect(text, str, "the source", "a string (`load` reads files)")
    known = language_named(language)
    return read_text(text) if known == "ll" else Translation.of_text(text, known, options)


def _read(name: str) -> bytes:
    if os.path.isdir(name):
        raise InputError(f"{name}: this is a folder; name one file in it")
    if language_of(name) in SOURCE_LANGUAGES and os.path.exists(name) and not os.path.isfile(name):
        raise InputError(f"{name}: source code must be in an ordinary file, as it is read more than once")
    try:
        with open(name, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: {getattr(error, 'strerror', error)}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name}: larger than the limit of {MAX_FILE_BYTES >> 20} MB")
    return data

"""A compiler's flags as a list of words, before its driver has seen them."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from polyscop.support.errors import ArgumentError, InputError, expect

Flags = str | Iterable[str | os.PathLike[str]]  # A string is split as a shell would split it.

_MAX_NESTING = 16  # Of response files.
_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s\\])+""", re.S)
_QUOTATION = re.compile(r"""\\(.)|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'""", re.S)


def flag_words(flags: Flags) -> list[str]:
    """Check the argument `flags=`, and replace the response files in it by their contents."""
    expect(flags, Iterable, "flags", 'a list such as ["-std=c11", "-fopenmp"]')
    try:
        words = shlex.split(flags) if isinstance(flags, str) else list(flags)
    except ValueError as error:
        raise ArgumentError(f"cannot split the flags {flags!r} into words: {error}") from None
    for word in words:
        expect(word, str | os.PathLike, "each of flags", "a string")
    return with_response_files(os.fspath(word) for word in words)


def with_response_files(words: Iterable[str], folder: str = "", depth: int = 0) -> list[str]:
    """`words` with each `@FILE` replaced by the words in that file. Names are relative to `folder`."""
    found = []
    for word in words:
        path = Path(folder, word[1:])
        if not word.startswith("@") or not os.path.isfile(path):  # It may be `@rpath`, or a file's own name.
            found.append(word)
        elif depth == _MAX_NESTING:
            raise InputError(f"{path}: the response file includes itself")
        else:
            found += with_response_files(_words_in(path), folder, depth + 1)
    return found


def _words_in(response_file: Path) -> list[str]:
    """Unlike in a shell, a backslash escapes any character, within either kind of quotes."""

    def unquoted(found: re.Match[str]) -> str:
        return found[1] or re.sub(r"(?s)\\(.)", r"\1", found[2] or found[3] or "")

    try:
        data = response_file.read_bytes()
    except OSError as error:
        raise InputError(f"{response_file}: {error.strerror}") from None
    is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = data.decode("utf-16", "replace") if is_utf16 else data.decode("utf-8-sig", "surrogateescape")
    return [_QUOTATION.sub(unquoted, word) for word in _WORD.findall(text)]


def names_other_target(words: Sequence[str]) -> bool:
    """Whether the flags choose an architecture, to which the names of this one's CPUs need not apply."""
    return any(word in ("-target", "-m16", "-m32", "-mx32") or word.startswith("--target") for word in words)

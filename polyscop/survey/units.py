"""Find the files to analyse, and the flags that each is compiled with."""

import json
import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path
from typing import Any

from polyscop.frontend import language_of
from polyscop.frontend.translation import working_folder
from polyscop.support.diagnostics import InputError
from polyscop.toolchain.flags import with_response_files

_HEADERS = (".h", ".hpp")
# With these, clang's driver would run other programs even though it is only asked what it would do.
_RUNNING_PROGRAMS = ("--config", "--offload", "--amdgpu", "--nvptx", "-fopenmp-targets", "--driver-mode")


@dataclass(frozen=True, slots=True)
class Unit:
    """Paths are absolute, so that a worker may run in any folder."""

    path: str
    flags: tuple[str, ...]
    folder: str  # The one to which relative names in `flags` refer.
    compiler: str = ""  # The one that builds the file, if a compilation database says so.


def find_units(paths: Iterable[Path], flags: Sequence[str]) -> list[Unit]:
    units: dict[str, Unit] = {}
    for path in paths:
        if not os.path.exists(path):
            raise InputError(f"{path}: no such file or folder")
        for unit in _commands(path) if path.suffix == ".json" else _sources(path):
            units.setdefault(unit.path, replace(unit, flags=(*unit.flags, *flags)))
    if not units:
        raise InputError("there is no C, C++, Fortran or LLVM IR file to survey")
    return list(units.values())


def _sources(path: Path) -> Iterator[Unit]:
    if not path.is_dir():
        yield Unit(os.path.abspath(path), (), working_folder())
        return
    for file in sorted(path.rglob("*")):
        is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if language_of(file) and file.suffix not in _HEADERS and file.is_file() and not is_hidden:
            yield Unit(os.path.abspath(file), (f"-I{os.path.abspath(path)}",), working_folder())


def _commands(path: Path) -> list[Unit]:
    """The entries of a compilation database. No command is run."""
    try:
        units = [_unit(path.parent, entry) for entry in json.loads(path.read_bytes())]
    except (OSError, ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: not a compilation database ({type(error).__name__}: {error})") from None
    return [unit for unit in units if language_of(unit.path)]


def _unit(base: Path, entry: dict[str, Any]) -> Unit:
    folder = os.path.abspath(base / entry["directory"])
    source = os.path.abspath(Path(folder, entry["file"]))
    words = with_response_files(entry.get("arguments") or shlex.split(entry["command"]), folder)
    words = [word for word in words if not _is_same_file(os.path.join(folder, word), source)]
    options = list(dropwhile(lambda word: not word.startswith("-"), words))
    compiler = words[: len(words) - len(options)][-1]  # A launcher such as ccache may come before it.
    flags = tuple(word for word in options if word != "--" and not word.startswith(_RUNNING_PROGRAMS))
    return Unit(source, flags, folder if os.path.isdir(folder) else os.path.dirname(source), compiler)


def _is_same_file(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)

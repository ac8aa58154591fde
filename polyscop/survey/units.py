"""Find the files to analyse, and the options that each is compiled with."""

import json
import os
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from polyscop.frontend import language_of
from polyscop.support.diagnostics import InputError

_HEADERS = (".h", ".hpp")
_INCLUDE_OPTIONS = ("-I", "-isystem", "-iquote")


@dataclass(frozen=True, slots=True)
class Unit:
    """Paths are absolute, so that a worker may run in any folder."""

    path: str
    includes: tuple[str, ...]
    defines: dict[str, str | None]


def find_units(paths: Iterable[Path], folders: tuple[str, ...], defines: dict[str, str | None]) -> list[Unit]:
    units: dict[str, Unit] = {}
    for path in paths:
        if not os.path.exists(path):
            raise InputError(f"{path}: no such file or folder")
        for unit in _commands(path) if path.suffix == ".json" else _sources(path):
            units.setdefault(unit.path, Unit(unit.path, unit.includes + folders, unit.defines | defines))
    if not units:
        raise InputError("there is no C, C++ or LLVM IR file to survey")
    return list(units.values())


def _sources(path: Path) -> Iterator[Unit]:
    if not path.is_dir():
        yield Unit(os.path.abspath(path), (), {})
        return
    for file in sorted(path.rglob("*")):
        is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if language_of(file) and file.suffix not in _HEADERS and file.is_file() and not is_hidden:
            yield Unit(os.path.abspath(file), (os.path.abspath(path),), {})


def _commands(path: Path) -> list[Unit]:
    """The entries of a compilation database. No command is run."""
    try:
        units = [_unit(path.parent, entry) for entry in json.loads(path.read_bytes())]
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(f"{path}: not a compilation database ({type(error).__name__}: {error})") from None
    return [unit for unit in units if language_of(unit.path)]


def _unit(base: Path, entry: dict[str, Any]) -> Unit:
    folder = base / entry["directory"]
    includes, defines = [], {}
    words = iter(entry.get("arguments") or shlex.split(entry["command"]))
    for word in words:
        if option := next(filter(word.startswith, (*_INCLUDE_OPTIONS, "-D", "-U")), None):
            value = word.removeprefix(option) or next(words, "")
            name, equals, text = value.partition("=")
            if option == "-D":
                defines[name] = text if equals else None
            elif option == "-U":
                defines.pop(name, None)
            else:
                includes.append(os.path.abspath(folder / value))
    return Unit(os.path.abspath(folder / entry["file"]), tuple(includes), defines)

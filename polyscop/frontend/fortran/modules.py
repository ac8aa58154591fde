"""Compile the modules that a Fortran file uses, if flang finds no `.mod` file of its own for them.

Their sources are looked for beside the file and in the folders of `-I`.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from polyscop.support.diagnostics import InputError
from polyscop.toolchain.jobs import Job

SUFFIXES = tuple(
    spelled for suffix in ".f .for .fpp .f90 .f95 .f03 .f08".split() for spelled in (suffix, suffix.upper())
)
_DEFINITION = re.compile(r"^[ \t]*module[ \t]+(\w+)[ \t\r]*(?:[!;]|$)", re.M | re.I)
_MISSING = re.compile(r"Cannot \w+ module file for module '(\w+)'")


class ModuleSources:
    def __init__(self, job: Job, folder: str) -> None:
        """`job` reads the file, in the working folder `folder`."""
        included = (value for option, value in pairwise(job.words) if option == "-I")
        self._folders = [
            Path(folder, name) for name in dict.fromkeys([os.path.dirname(job.source), *included])
        ]
        self._tried: set[str] = set()

    def compile(self, file: str, run: Callable[[str], str]) -> str:
        """`run(file)`, after `run` on the source of each module for lack of which that fails."""
        while True:
            try:
                return run(file)
            except InputError as error:
                missing = [name for name in _MISSING.findall(str(error)) if name not in self._tried]
                found = [name for name in missing if name in self._sources]
                if not found:
                    hint = "\n  hint: name the folder of the module's source or .mod file with -I"
                    raise InputError(f"{error}{hint if missing else ''}") from None
            for name in found:
                if name not in self._tried:
                    self._tried.add(name)
                    self.compile(self._sources[name], run)

    @cached_property
    def _sources(self) -> dict[str, str]:
        """The first file that defines each module."""
        sources: dict[str, str] = {}
        for path in (p for folder in self._folders for p in sorted(folder.glob("*")) if p.suffix in SUFFIXES):
            with suppress(OSError):
                for name in _DEFINITION.findall(path.read_text("utf-8-sig", errors="replace")):
                    sources.setdefault(name.lower(), str(path))
        return sources

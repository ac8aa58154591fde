"""What a compiler needs to read a file or a string, and how its front end is run on that."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from polyscop.support.diagnostics import ArgumentError, InputError, expect
from polyscop.support.processes import call_program
from polyscop.toolchain.compilers import CPU_OPTION
from polyscop.toolchain.flags import Flags, flag_words, names_other_target, with_response_files
from polyscop.toolchain.jobs import BY_PRODUCTS, Job, list_jobs

Includes = Iterable[str | os.PathLike[str]]
Defines = Mapping[str, object]  # The value None defines a name as `-DNAME` does.

_PLUGINS = ("-load _", "-plugin _", "-add-plugin _", "-fpass-plugin=*", "-mllvm _")
_FOR_OBJECTS = ("-split-dwarf-file _", "-split-dwarf-output _", "-flto*", "-fembed-bitcode*", "-coverage-*")
_SHOWN_LINES = 20


@dataclass(frozen=True, slots=True)
class Translation:
    """All that a compiler needs to read a file or a string, except the CPU."""

    file: str  # Empty for a string, which appears in locations as `<source>`.
    text: str = field(repr=False)
    language: str  # "c", "c++" or "fortran".
    options: tuple[str, ...]
    folder: str  # The working folder, to which relative names refer.

    @staticmethod
    def of_file(name: str, language: str, options: Sequence[str]) -> Translation:
        file = os.path.join(".", name) if name.startswith(("-", "@")) else name  # Or it would be an option.
        return Translation(file, "", language, tuple(options), working_folder())

    @staticmethod
    def of_text(text: str, language: str, options: Sequence[str]) -> Translation:
        here = ("-I." if language == "fortran" else "-iquote.",)
        return Translation("", text, language, (*here, *options), working_folder())

    @property
    def name(self) -> str:
        return self.file or "<source>"

    @property
    def cpu(self) -> str | None:
        """The CPU that the options name, unless that is the host or one of another architecture."""
        names = [word.removeprefix(CPU_OPTION) for word in self.options if word.startswith(CPU_OPTION)]
        if not names or names[-1] == "native" or names_other_target(self.options):
            return None
        return names[-1].partition("+")[0]  # On AArch64, extensions may follow.


def compiler_options(includes: Includes = (), defines: Defines | None = None, flags: Flags = ()) -> list[str]:
    """Check these arguments of `load`, and spell them as a compiler takes them."""
    folders = (f"-I{folder}" for folder in _include_folders(includes))
    return [*folders, *_macro_options(defines or {}), *flag_words(flags)]


def _include_folders(includes: Includes) -> list[str]:
    """As absolute paths. One folder needs no list around it."""
    expect(includes, Iterable | os.PathLike, "includes", "a list of folders")
    folders = [includes] if isinstance(includes, str | os.PathLike) else list(includes)
    for folder in folders:
        expect(folder, str | os.PathLike, "each of includes", "a path")
    return [os.path.abspath(folder) for folder in folders]


def _macro_options(defines: Defines) -> list[str]:
    expect(defines, Mapping, "defines", 'a dict such as {"N": 100}')
    if "" in defines:
        raise ArgumentError("a macro needs a name")
    values = {name: int(value) if isinstance(value, bool) else value for name, value in defines.items()}
    return [f"-D{name}" if value is None else f"-D{name}={value}" for name, value in values.items()]


def working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # It has been deleted, which absolute names do not mind.
        return os.sep


def front_end_job(command: Sequence[str], folder: str, scratch: str) -> Job:
    """The job in which a driver reads the file that ends `command`. It writes no file and loads no plugin."""
    try:
        listed = list_jobs(command, ["-fsyntax-only"], folder, {"TMPDIR": scratch})
    except (OSError, ValueError) as error:
        raise InputError(f"cannot run {command[0]}: {error}") from None
    jobs = [job for job in listed.jobs if job.is_front_end and job.source == command[-1]]
    if not jobs:
        raise InputError(
            _shortened(listed.messages) or f"{command[-1]}: with these flags nothing is compiled"
        )
    job = Job(tuple(with_response_files(jobs[-1].words, folder)))
    job = job.without(*BY_PRODUCTS, *_PLUGINS, *_FOR_OBJECTS, "-fcolor-diagnostics", "-v")
    return _with_headers_as_text(job, folder)


def _with_headers_as_text(job: Job, folder: str) -> Job:
    """A precompiled header serves only the compiler and the flags that made it, so read its source."""
    header = os.path.splitext(job.value("-include-pch"))[0]
    if not os.path.isfile(os.path.join(folder, header)):
        return job
    job = job.without("-include-pch _")
    return job if header in job.words else Job((*job.words[:2], "-include", header, *job.words[2:]))


def run_front_end(job: Job, folder: str | None, action: str = "-emit-llvm") -> tuple[str, str]:
    """The IR of a job's source, or what `action` asks for, and the warnings. None counts as an error."""
    with tempfile.TemporaryDirectory(prefix="polyscop-") as scratch:
        output = Path(scratch, "output.ll")
        words = job.writing_ir(str(output)).without("-emit-llvm").with_options(action).words
        try:
            status, warnings = errors = call_program(words, folder)
            status, messages = call_program([*words, "-w"], folder) if status else errors
        except (OSError, ValueError) as error:
            raise InputError(f"cannot run {words[0]}: {error}") from None
        if status or not output.exists():
            raise InputError(_shortened(messages) or f"{job.source}: the compiler failed with no message")
        return output.read_text(encoding="utf-8", errors="surrogateescape"), warnings


def _shortened(messages: str) -> str:
    lines = messages.encode(errors="surrogateescape").decode(errors="replace").strip().splitlines()
    return "\n".join(lines[:_SHOWN_LINES])

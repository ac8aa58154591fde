"""C and C++ to IR, through clang.

Only clang's front end runs. It is told to optimize, so that it emits aliasing information and no
`optnone`, but none of LLVM's passes run, so the loops arrive as they were written.
"""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from polyscop.frontend.compilers import Compiler, find_compiler
from polyscop.frontend.lifetimes import with_lifetimes
from polyscop.native import Target, read_text
from polyscop.native.retargeting import mark_own_targets
from polyscop.support.diagnostics import ArgumentError, InputError, expect
from polyscop.support.processes import ChildFailed, run_program

Includes = Iterable[str | os.PathLike[str]]
Defines = Mapping[str, object]  # The value None defines a name as `-DNAME` does.

_FLAGS = (
    *("-S", "-emit-llvm", "-O2", "-Xclang", "-disable-llvm-passes"),
    *("-g", "-fno-discard-value-names"),  # Names, lines, element types and signedness.
    "-fPIC",
    *("-w", "-Qunused-arguments", "-fno-color-diagnostics", "-ferror-limit=3"),
)
_NO_MARKERS = ("-Xclang", "-disable-lifetime-markers")  # See `lifetimes`.
_ZIG_CACHES = ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR")
_SHOWN_LINES = 20


@dataclass(frozen=True, slots=True)
class Translation:
    """All that clang needs to read a file or a string, except the CPU."""

    file: str  # Empty for a string, which appears in locations as `<source>`.
    text: str = field(repr=False)
    language: str
    options: tuple[str, ...]
    folder: str  # The working folder, to which relative names refer.

    @staticmethod
    def of_file(name: str, language: str, includes: Includes, defines: Defines) -> "Translation":
        file = os.path.join(".", name) if name.startswith(("-", "@")) else name  # Or it would be an option.
        return Translation(file, "", language, _options(includes, defines), _working_folder())

    @staticmethod
    def of_text(text: str, language: str, includes: Includes, defines: Defines) -> "Translation":
        options = ("-iquote", ".", *_options(includes, defines))
        return Translation("", text, language, options, _working_folder())

    def ir(self, target: Target) -> str:
        """Canonical IR text, from source that is preprocessed for `target`."""
        cpu, usual = _cpu_option(find_compiler(self.language), self.language, target)
        options = [cpu]
        ir = self._clang(*options, *_NO_MARKERS)
        if "\ndefine " not in ir and self.language == "c":  # Clang drops static functions that nothing calls.
            options.append("-femit-all-decls")
            ir = self._clang(*options, *_NO_MARKERS)
        name = self.file or "<source>"
        text = read_text(mark_own_targets(ir, usual), name)
        return with_lifetimes(text, lambda: read_text(self._clang(*options), name))

    def _clang(self, *options: str) -> str:
        return _run(find_compiler(self.language), self, options)


def include_folders(includes: Includes) -> tuple[str, ...]:
    """As absolute paths. One folder needs no list around it."""
    expect(includes, Iterable | os.PathLike, "includes", "a list of folders")
    folders = [includes] if isinstance(includes, str | os.PathLike) else list(includes)
    for folder in folders:
        expect(folder, str | os.PathLike, "each of includes", "a path")
    return tuple(map(os.path.abspath, folders))


def macro_texts(defines: Defines) -> dict[str, str | None]:
    expect(defines, Mapping, "defines", 'a dict such as {"N": 100}')
    if "" in defines:
        raise ArgumentError("a macro needs a name")
    numbers = {name: int(value) if isinstance(value, bool) else value for name, value in defines.items()}
    return {name: None if value is None else str(value) for name, value in numbers.items()}


def _options(includes: Includes, defines: Defines) -> tuple[str, ...]:
    return (
        *(f"-I{folder}" for folder in include_folders(includes)),
        *(f"-D{name}" if text is None else f"-D{name}={text}" for name, text in macro_texts(defines).items()),
    )


def _working_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # It has been deleted, which absolute names do not mind.
        return os.sep


@cache
def _cpu_option(compiler: Compiler, language: str, target: Target) -> tuple[str, str]:
    """The option for a CPU, and the IR of a function without attributes under that option.

    A compiler that does not know the CPU's name gets that of a generic CPU with the same vectors.
    """
    level = {512: "x86-64-v4", 256: "x86-64-v3" if target.has_fma else "sandybridge", 128: "x86-64"}
    generic = level[target.vector_bits] if target.is_x86 else "generic"
    probe = Translation("", "void probe(void) {}", language, (), os.sep)
    option = compiler.cpu_option("native" if target.is_this_machine else target.cpu)
    try:
        return option, _run(compiler, probe, [option])
    except InputError:
        option = compiler.cpu_option(generic)
        return option, _run(compiler, probe, [option])


def _run(compiler: Compiler, translation: Translation, options: Sequence[str]) -> str:
    with tempfile.TemporaryDirectory(prefix="polyscop-") as folder:
        source, output = translation.file, os.path.join(folder, "output.ll")
        command = [*compiler.command, *_FLAGS, *options, *translation.options, "-x", translation.language]
        if not source:
            source = os.path.join(folder, "source.c" if translation.language == "c" else "source.cpp")
            numbered = '#line 1 "<source>"\n' + translation.text.removeprefix("\ufeff")
            Path(source).write_text(numbered, encoding="utf-8", errors="replace")
            command.append(f"-ffile-prefix-map={folder}/=")
        caches = os.path.join(folder, "cache")  # Or zig keeps every output in the home folder, for good.
        try:
            run_program(
                [*command, source, "-o", output], translation.folder, dict.fromkeys(_ZIG_CACHES, caches)
            )
        except (OSError, ValueError) as error:
            raise InputError(f"cannot run {command[0]}: {error}") from None
        except ChildFailed as failure:
            lines = failure.output.strip().splitlines()[:_SHOWN_LINES]
            raise InputError("\n".join(lines) or f"{source}: the compiler failed with no message") from None
        ir = Path(output).read_text(encoding="utf-8", errors="surrogateescape")
    name = f'source_filename = "{source}"'
    return ir if translation.file else ir.replace(name, 'source_filename = "<source>"', 1)

"""C and C++ to IR, through clang.

Only clang's front end runs. It is told to optimize, so that it emits aliasing information and no
`optnone`, but none of LLVM's passes run, so the loops arrive as they were written.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from polyscop.diagnostics import ArgumentError, InputError, expect
from polyscop.frontend.compilers import find_compiler
from polyscop.native import read_text

Includes = Iterable[str | os.PathLike[str]]
Defines = Mapping[str, object]  # The value None defines a name as `-DNAME` does.

_FLAGS = (
    *("-S", "-emit-llvm", "-O2", "-Xclang", "-disable-llvm-passes"),
    *("-g", "-fno-discard-value-names"),  # Names, lines, element types and signedness.
    *("-Xclang", "-disable-lifetime-markers"),  # They turn every `break` into a switch on a variable.
    "-fPIC",
    *("-w", "-Qunused-arguments", "-fno-color-diagnostics", "-ferror-limit=3"),
)
_SHOWN_LINES = 20


def compile_file(name: str, language: str, includes: Includes, defines: Defines) -> str:
    source = os.path.join(".", name) if name.startswith(("-", "@")) else name  # Or it would be an option.
    with tempfile.TemporaryDirectory(prefix="polyscop-") as folder:
        return _compile(source, language, _options(includes, defines), Path(folder))


def compile_text(text: str, language: str, includes: Includes, defines: Defines) -> str:
    """Compile a string, which appears in locations as `<source>` and includes from the current folder."""
    with tempfile.TemporaryDirectory(prefix="polyscop-") as folder:
        source = Path(folder, "source.c" if language == "c" else "source.cpp")
        numbered = '#line 1 "<source>"\n' + text.removeprefix("\ufeff")
        source.write_text(numbered, encoding="utf-8", errors="replace")
        options = ["-iquote", ".", f"-ffile-prefix-map={folder}/=", *_options(includes, defines)]
        ir = _compile(str(source), language, options, Path(folder))
        return ir.replace(f'source_filename = "{source}"', 'source_filename = "<source>"', 1)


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


def _options(includes: Includes, defines: Defines) -> list[str]:
    return [
        *(f"-I{folder}" for folder in include_folders(includes)),
        *(f"-D{name}" if text is None else f"-D{name}={text}" for name, text in macro_texts(defines).items()),
    ]


def _compile(source: str, language: str, options: list[str], folder: Path) -> str:
    ir = _run_clang(source, language, options, folder)
    if "\ndefine " not in ir and language == "c":  # Clang drops static functions that nothing calls.
        ir = _run_clang(source, language, [*options, "-femit-all-decls"], folder)
    return read_text(ir, source)


def _run_clang(source: str, language: str, options: list[str], folder: Path) -> str:
    output = folder / "output.ll"
    compiler = find_compiler(language)
    cpu = compiler.cpu_option("native")
    command = [*compiler.command, *_FLAGS, cpu, *options, "-x", language, source, "-o", str(output)]
    cache_folder = str(folder / "cache")  # Or zig keeps every output in the home folder, for good.
    environment = {**os.environ, "ZIG_GLOBAL_CACHE_DIR": cache_folder, "ZIG_LOCAL_CACHE_DIR": cache_folder}
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot run {command[0]}: {error}") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        raise InputError("\n".join(lines[:_SHOWN_LINES]) or f"{source}: the compiler failed with no message")
    return output.read_text(encoding="utf-8", errors="surrogateescape")

"""C and C++ to IR, through a clang on PATH that llvmlite can read or else the one in the ziglang wheel.

Only clang's front end runs. It is told to optimize, so that it emits aliasing information and no
`optnone`, but none of LLVM's passes run, so the loops arrive as they were written.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from polyscop.diagnostics import ArgumentError, InputError, expect
from polyscop.native import LLVM_VERSION, Target, read_text

Includes = Iterable[str | os.PathLike[str]]
Defines = Mapping[str, object]  # The value None defines a name as `-DNAME` does.

_FLAGS = (
    *("-S", "-emit-llvm", "-O2", "-Xclang", "-disable-llvm-passes"),
    *("-g", "-fno-discard-value-names"),  # Names, lines, element types and signedness.
    *("-Xclang", "-disable-lifetime-markers"),  # They turn every `break` into a switch on a variable.
    *("-fPIC", "-fno-sanitize=all", "-fno-stack-protector", "-fomit-frame-pointer"),
    "-UNDEBUG",  # zig defines it when optimizing.
    *("-w", "-Qunused-arguments", "-fno-color-diagnostics", "-ferror-limit=3"),
)
_OLDEST_CLANG = 14  # The first to contract `a * b + c` by default, which decides how results round.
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
    cpu = "-march=native" if Target.host().is_x86 else "-mcpu=native"
    command = [*_compiler(language), *_FLAGS, cpu, *options, "-x", language, source, "-o", str(output)]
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


def _compiler(language: str) -> list[str]:
    clang = shutil.which("clang")
    if clang and _OLDEST_CLANG <= _version(clang) <= LLVM_VERSION:
        return [clang]
    package = importlib.util.find_spec("ziglang")
    if package and package.origin:
        return [str(Path(package.origin).with_name("zig")), "cc" if language == "c" else "c++"]
    found = f"{clang} is not one" if clang else "there is none on PATH"
    raise InputError(
        f"C and C++ input needs clang {_OLDEST_CLANG} to {LLVM_VERSION}, and {found}\n"
        "  hint: install polyscop with its extra `c`, which brings a compiler along in the ziglang package"
    )


@cache
def _version(clang: str) -> int:
    try:
        banner = subprocess.run([clang, "--version"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return 0
    found = re.search(r"clang version (\d+)", banner)
    return int(found[1]) if found else 0

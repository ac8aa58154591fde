"""Find a clang or a flang whose IR llvmlite can read: one on PATH, or else the clang in the ziglang wheel."""

import importlib.util
import os
import re
import shutil
import sys
import tempfile
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from polyscop.support.errors import InputError
from polyscop.support.processes import ChildFailed, run_program
from polyscop.toolchain.jobs import list_jobs

LLVM_VERSION = 22  # That of llvmlite and ziglang, in the versions that setup.cfg allows.
MACHINE = os.uname().machine
IS_X86 = MACHINE.lower() in ("x86_64", "amd64")
CPU_OPTION = "-march=" if IS_X86 else "-mcpu="

_OLDEST_CLANG = 14  # The first to contract `a * b + c` by default, which decides how results round.
_OLDEST_FLANG = 19  # The first to describe variables in debug info.
_ZIG_CACHES = ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR")


class Compiler(NamedTuple):
    """A driver with the options and defaults of clang's or flang's."""

    command: tuple[str, ...]
    version: int = LLVM_VERSION
    linker: tuple[str, ...] = ()  # Another driver, to link with, if this one has no libraries.


def find_compiler(language: str) -> Compiler:
    """The compiler for "c", "c++" or "fortran". Raises `InputError` if there is none."""
    return _find_flang() if language == "fortran" else _find_clang(language)


def _find_clang(language: str) -> Compiler:
    """The first that will do of `clang`, the versioned `clang-N` from the newest down, and ziglang's."""
    found = _on_path("POLYSCOP_CLANG", ["clang"], _OLDEST_CLANG)
    mode = ("--driver-mode=g++",) if language == "c++" else ()
    for clang in found:
        if _OLDEST_CLANG <= _version(clang) <= LLVM_VERSION:
            return Compiler((clang, *mode), _version(clang))
    package = importlib.util.find_spec("ziglang")
    if package and package.origin and not os.environ.get("POLYSCOP_CLANG"):
        return _zig(Path(package.origin).with_name("zig"), mode, has_linker=bool(shutil.which("ld")))
    raise InputError(
        f"C and C++ input needs clang {_OLDEST_CLANG} to {LLVM_VERSION}, and {_problem(found)}\n"
        "  hint: install polyscop with its extra `c`, which brings a compiler along in the ziglang package"
    )


def _find_flang() -> Compiler:
    found = _on_path("POLYSCOP_FLANG", ["flang", "flang-new"], _OLDEST_FLANG)
    for flang in found:
        if _OLDEST_FLANG <= _version(flang) <= LLVM_VERSION:
            return Compiler((flang,), _version(flang))
    raise InputError(
        f"Fortran input needs LLVM's flang {_OLDEST_FLANG} to {LLVM_VERSION}, and {_problem(found)}\n"
        f"  hint: install it, as with `apt install flang-{LLVM_VERSION}` or `conda install flang`"
    )


def _on_path(variable: str, names: list[str], oldest: int) -> list[str]:
    """The program that an environment variable names, or else those with these names, the plain ones first.

    A link to the running program, by which `polyscop-cc` poses as clang, is left out.
    """
    versioned = [f"{name}-{version}" for version in range(LLVM_VERSION, oldest - 1, -1) for name in names]
    if chosen := os.environ.get(variable):
        return [os.path.abspath(shutil.which(chosen) or chosen)]
    paths = (os.path.abspath(path) for path in map(shutil.which, [*names, *versioned]) if path)
    return [path for path in paths if os.path.realpath(path) != os.path.realpath(sys.argv[0] or os.sep)]


def _problem(found: list[str]) -> str:
    return f"{found[0]} is not one" if found else "there is none on PATH"


@cache
def _version(driver: str) -> int:
    """Most installations have it in their path, which saves starting the program."""
    if named := re.search(r"(?:/[cf]lang-(\d+)|/llvm-(\d+)/bin/[cf]lang)$", os.path.realpath(driver)):
        return int(named[1] or named[2])
    try:
        banner = run_program([driver, "--version"], timeout=30)
    except (OSError, ChildFailed):
        return 0
    found = re.search(r"(?:clang|flang|flang-new) version (\d+)", banner)
    return int(found[1]) if found else 0


@cache
def _zig(zig: Path, mode: tuple[str, ...], has_linker: bool) -> Compiler:
    """The plain clang inside zig. `zig cc` has other defaults, and rejects some of clang's flags.

    Like any clang, it takes the system's headers, libraries and linker. Without them it takes zig's.
    """
    clang = (str(zig), "clang", *mode, f"-resource-dir={zig.with_name('lib')}")
    system = (*clang, f"--target={MACHINE}-linux-gnu")
    if has_linker and sys.platform == "linux" and os.path.exists("/usr/include/stdio.h"):
        library = "libstdc++.so" if mode else "libgcc.a"
        if os.path.isabs(run_program([*system, f"-print-file-name={library}"])):
            return Compiler(system)
    driver = (str(zig), "c++" if mode else "cc", "-mcpu=baseline", "-fno-sanitize=all")
    own = ("--start-no-unused-arguments", *_headers_of(driver), "--end-no-unused-arguments")
    return Compiler((*clang, *own), linker=driver)


def _headers_of(zig_driver: tuple[str, ...]) -> list[str]:
    """The options with which `zig cc` or `zig c++` selects its target and its libraries' headers."""
    with tempfile.TemporaryDirectory(prefix="polyscop-") as folder:
        Path(folder, "empty.c").touch()
        listed = list_jobs(zig_driver, ["-O2", "-c", "empty.c"], folder, dict.fromkeys(_ZIG_CACHES, folder))
    if not listed.jobs:
        raise InputError(f"cannot run {zig_driver[0]}: {listed.messages.strip()}")
    words = listed.jobs[0].words
    spellings = {"-triple": "--target=", "-isystem": "-idirafter", "-D": "-D"}
    pairs = (pair for pair in pairwise(words) if pair != ("-D", "NDEBUG"))
    return ["-nostdinc", *(spellings[option] + value for option, value in pairs if option in spellings)]

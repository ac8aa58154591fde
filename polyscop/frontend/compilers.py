"""Find a clang whose IR llvmlite can read: one on PATH, or else the one in the ziglang wheel."""

import importlib.util
import os
import re
import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from polyscop.native import LLVM_VERSION, Target
from polyscop.support.diagnostics import InputError
from polyscop.support.processes import ChildFailed, run_program

_OLDEST_CLANG = 14  # The first to contract `a * b + c` by default, which decides how results round.
_NAMES = ("clang", *(f"clang-{version}" for version in range(LLVM_VERSION, _OLDEST_CLANG - 1, -1)))
_CLANGS_DEFAULTS = ("-fno-sanitize=all", "-fno-stack-protector", "-UNDEBUG")  # Where zig has others.


@dataclass(frozen=True, slots=True)
class Compiler:
    """A command that takes clang's options and has clang's defaults."""

    command: tuple[str, ...]
    is_zig: bool = False

    def cpu_option(self, cpu: str) -> str:
        """The option that selects a CPU, given by its name in LLVM."""
        name = re.sub(r"[-.]", "_", cpu) if self.is_zig else cpu
        return f"-march={name}" if Target.host().is_x86 else f"-mcpu={name}"


def find_compiler(language: str) -> Compiler:
    """The first that will do of `clang`, the versioned `clang-N` from the newest down, and ziglang's."""
    found = [os.path.abspath(path) for path in map(shutil.which, _NAMES) if path]
    for clang in found:
        if _OLDEST_CLANG <= _version(clang) <= LLVM_VERSION:
            return Compiler((clang,))
    package = importlib.util.find_spec("ziglang")
    if package and package.origin:
        zig = str(Path(package.origin).with_name("zig"))
        frames = "-fomit-frame-pointer" if Target.host().is_x86 else "-fno-omit-frame-pointer"
        return Compiler((zig, "cc" if language == "c" else "c++", *_CLANGS_DEFAULTS, frames), is_zig=True)
    problem = f"{found[0]} is not one" if found else "there is none on PATH"
    raise InputError(
        f"C and C++ input needs clang {_OLDEST_CLANG} to {LLVM_VERSION}, and {problem}\n"
        "  hint: install polyscop with its extra `c`, which brings a compiler along in the ziglang package"
    )


@cache
def _version(clang: str) -> int:
    try:
        banner = run_program([clang, "--version"], timeout=30)
    except (OSError, ChildFailed):
        return 0
    found = re.search(r"clang version (\d+)", banner)
    return int(found[1]) if found else 0

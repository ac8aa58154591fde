"""How each compiler turns a kernel into a shared library."""

import importlib.util
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchmarks.manifest import Kernel

_POLLY = ("-mllvm", "-polly")
_STRIPMINE = (*_POLLY, "-mllvm", "-polly-vectorizer=stripmine")
_CLANG_FLAGS = {"clang": (), "polly": _POLLY, "polly-stripmine": _STRIPMINE}
_BUILD_LIMIT = 120  # Seconds.

PEERS = (*_CLANG_FLAGS, "gcc")


class BuildFailed(Exception):
    pass


@dataclass(frozen=True)
class Toolchains:
    folder: Path  # For everything that is built.
    cpu: str
    threads: int
    opt_flags: list[str]
    through_c: str | None = None  # The peer that compiles polyscop's C output, if that is what is timed.

    def peer_command(self, peer: str) -> list[str]:
        """The compiler and its flags; empty if it is not installed."""
        flags = ["-O3", f"-march={self.cpu}", "-fPIC", "-fno-semantic-interposition", "-w"]
        if peer == "gcc":
            return ["gcc", *flags] if shutil.which("gcc") else []
        if peer == "clang":
            return [*clang(), *flags]
        parallel = ["-mllvm", "-polly-parallel"] if self.threads > 1 else []
        return [*clang(), *flags, *_CLANG_FLAGS[peer], *parallel] if _has_polly() else []

    def build_peer(self, kernel: Kernel, peer: str) -> Path:
        return self._link(kernel, self._compile(kernel, kernel.source, self.peer_command(peer), peer))

    def build_reference(self, kernel: Kernel) -> Path:
        command = [*self.peer_command("clang"), "-fno-builtin"]
        return self._link(kernel, self._compile(kernel, kernel.reference["source"], command, "reference"))

    def build_ours(self, kernel: Kernel) -> tuple[Path, dict[str, float]]:
        """The library, and the time and peak memory (of the largest process) that `polyscop opt` took."""
        output = self.folder / f"{kernel.name}.polyscop.{'c' if self.through_c else 'o'}"
        command = [sys.executable, "-m", "polyscop", "opt", str(kernel.path), "-o", str(output)]
        command += [*kernel.preprocessor_flags, *self.opt_flags]
        command += ["--cpu", self.cpu] if self.cpu != "native" else []
        command += ["--threads", str(self.threads)] if self.threads > 1 else []
        cost = _run_measured(command, output.with_suffix(".log"))
        if self.through_c:
            command = [*self.peer_command(self.through_c), f"-iquote{kernel.path.parent}"]
            command += ["-ffp-contract=off", "-DPOLYSCOP_FMA"] * (
                self.through_c == "gcc"
            )  # For clang's bits.
            command += ["-fopenmp"] * (self.threads > 1)
            output = self._compile(kernel, str(output), command, "polyscop")
        return self._link(kernel, output), cost

    def _compile(self, kernel: Kernel, source: str, command: list[str], label: str) -> Path:
        output = self.folder / f"{kernel.name}.{label}.o"
        _run([*command, *kernel.preprocessor_flags, "-c", str(kernel.folder / source), "-o", str(output)])
        return output

    def _link(self, kernel: Kernel, code: Path) -> Path:
        output = code.with_suffix(".so")
        support = [str(kernel.folder / source) for source in kernel.support]
        libraries = ["-lm", *(["-lstdc++"] if kernel.path.suffix != ".c" else [])]
        libraries += ["-fopenmp"] if self.threads > 1 else []
        inputs = [str(code), *support, *kernel.preprocessor_flags, *libraries]
        _run([*linker(), "-shared", "-fPIC", "-w", "-Wl,-Bsymbolic", *inputs, "-o", str(output)])
        return output


@cache
def clang() -> list[str]:
    if found := shutil.which("clang-22") or shutil.which("clang"):
        return [found]
    if importlib.util.find_spec("ziglang"):
        return [sys.executable, "-m", "ziglang", "cc", "-fomit-frame-pointer", "-fno-stack-protector"]
    raise SystemExit("the benchmarks need clang; polyscop's extra `c` brings one along")


def linker() -> list[str]:
    return ["cc"] if shutil.which("cc") else clang()


@cache
def _has_polly() -> bool:
    command = [*clang(), "-O3", *_POLLY, "-fsyntax-only", "-x", "c", os.devnull]
    return subprocess.run(command, capture_output=True).returncode == 0


def _run(command: list[str]) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_BUILD_LIMIT)
    except subprocess.TimeoutExpired:
        raise BuildFailed(f"not built after {_BUILD_LIMIT} s") from None
    if done.returncode:
        raise BuildFailed(done.stderr.strip()[-1500:])


def _run_measured(command: list[str], log: Path) -> dict[str, float]:
    start = time.monotonic()
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as process:
        while not (finished := os.wait4(process.pid, os.WNOHANG))[0]:
            if time.monotonic() - start > _BUILD_LIMIT:
                process.kill()
                raise BuildFailed(f"not built after {_BUILD_LIMIT} s")
            time.sleep(0.01)
    _, status, usage = finished
    if status:
        raise BuildFailed(log.read_text(errors="replace").strip()[-1500:])
    return {
        "opt_seconds": time.monotonic() - start,
        "opt_megabytes": usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10),
    }

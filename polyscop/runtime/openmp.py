"""The system's OpenMP runtime. GCC's, LLVM's and Intel's all offer the GOMP interface that we emit."""

import ctypes
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from polyscop.support.diagnostics import CompileError

RUNTIMES = (
    "libgomp.so.1",
    "libomp.so.5",
    "libomp.so",
    "libiomp5.so",
    "libomp.dylib",
    "/opt/homebrew/opt/libomp/lib/libomp.dylib",
)
_PAUSE_HARD = 2


@cache
def load_openmp() -> ctypes.CDLL:
    """Make a runtime's symbols visible to compiled code, preferring one that is visible already."""
    for name in (None, *RUNTIMES):
        try:
            runtime = ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
        except OSError:
            continue
        if hasattr(runtime, "GOMP_parallel"):
            _survive_forks(runtime)
            return runtime
    raise CompileError(
        "threads need an OpenMP runtime, and none was found\n"
        "  hint: install libgomp or libomp (apt install libgomp1, brew install libomp), or use one thread"
    )


def llvm_openmp_symbols(imports: Sequence[str]) -> dict[str, int]:
    """The addresses that a program needs whose directives clang or flang has compiled.

    Such code calls LLVM's runtime, which must also answer its `omp_` calls even if GCC's is loaded.
    """
    if not any(name.startswith("__kmpc_") for name in imports):
        return {}
    runtime = _llvm_runtime()
    wanted = (name for name in imports if name.startswith(("__kmpc_", "omp_")) and hasattr(runtime, name))
    return {name: ctypes.cast(runtime[name], ctypes.c_void_p).value or 0 for name in wanted}


def _llvm_runtime() -> ctypes.CDLL:
    for name in RUNTIMES[1:]:
        with suppress(OSError):
            return ctypes.CDLL(name)
    raise CompileError(
        "code that was read with -fopenmp needs LLVM's OpenMP runtime, and that was not found\n"
        "  hint: install libomp (apt install libomp-dev, brew install libomp)"
    )


def _survive_forks(runtime: ctypes.CDLL) -> None:
    """In a forked child, libgomp waits for ever for its threads, unless they were retired beforehand."""
    is_gnu = not hasattr(runtime, "__kmpc_fork_call")
    if is_gnu and hasattr(runtime, "omp_pause_resource_all"):
        os.register_at_fork(before=lambda: runtime.omp_pause_resource_all(_PAUSE_HARD))

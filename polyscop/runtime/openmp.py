"""The system's OpenMP runtime. GCC's, LLVM's and Intel's all offer the GOMP interface that we emit."""

import ctypes
import os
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


def _survive_forks(runtime: ctypes.CDLL) -> None:
    """In a forked child, libgomp waits for ever for its threads, unless they were retired beforehand."""
    is_gnu = not hasattr(runtime, "__kmpc_fork_call")
    if is_gnu and hasattr(runtime, "omp_pause_resource_all"):
        os.register_at_fork(before=lambda: runtime.omp_pause_resource_all(_PAUSE_HARD))

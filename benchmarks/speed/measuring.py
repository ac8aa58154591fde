"""Build the fuzzer's kernels as shared libraries, and time several builds of one kernel in turns."""

import ctypes
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import polyscop as ps
from benchmarks.speed.kernels import SpeedKernel
from benchmarks.speed.shapes import Sizes, elements
from benchmarks.toolchains import clang, linker

_DRIVER = """
#include <time.h>
typedef void Kernel(int, int, int, void *, void *, void *);
double timed(Kernel *f, int calls, int n, int m, int p, void *a, void *b, void *c) {
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (int call = 0; call < calls; call++) f(n, m, p, a, b, c);
  clock_gettime(CLOCK_MONOTONIC, &end);
  return ((end.tv_sec - start.tv_sec) + 1e-9 * (end.tv_nsec - start.tv_nsec)) / calls;
}
"""
_LEAST_BATCH = 1e-4  # Seconds. Shorter calls are repeated between two readings of the clock.
_SPARE = 256  # Elements behind each array.


class ResultsDiffer(Exception):
    pass


def build_with_clang(source: str, cpu: str, library: Path) -> Path:
    library.with_suffix(".c").write_text(source)
    code = library.with_suffix(".o")
    subprocess.run(
        [*clang(), "-O3", f"-march={cpu}", "-fPIC", "-c", library.with_suffix(".c"), "-o", code], check=True
    )
    return _linked(code, library)


def build_program(program: ps.Program, library: Path) -> Path:
    """`program` is optimized already."""
    program.save(library.with_suffix(".o"))
    return _linked(library.with_suffix(".o"), library)


def _linked(code: Path, library: Path) -> Path:
    subprocess.run([*linker(), "-shared", code, "-o", library], check=True)
    return library


class Stopwatch:
    """Times builds of a kernel on the same arrays, once it has seen that they agree."""

    def __init__(self, folder: Path) -> None:
        self._timed = ctypes.CDLL(str(build_with_clang(_DRIVER, "native", folder / "driver.so"))).timed
        self._timed.restype = ctypes.c_double

    def times(
        self, kernel: SpeedKernel, libraries: Sequence[Path], sizes: Sizes, seconds: float
    ) -> list[float]:
        """The shortest time of a call of each build. Each gets three turns, and more within `seconds`."""
        inputs = _inputs(kernel, elements(kernel.nest, sizes) + _SPARE)
        arrays = [array.copy() for array in inputs]
        arguments = [*(sizes[name] for name in "nmp"), *(ctypes.c_void_p(a.ctypes.data) for a in arrays)]
        functions = [ctypes.CDLL(str(library)).f for library in libraries]
        best, results = [], set()
        for function in functions:
            for array, first in zip(arrays, inputs, strict=True):
                array[...] = first
            best.append(self._timed(function, 1, *arguments))
            results.add(b"".join(np.where(a == a, a, 0).tobytes() for a in arrays))  # NaNs may differ.
        if len(results) > 1:
            raise ResultsDiffer(f"{kernel.name} at {sizes}")
        calls = 1 + int(_LEAST_BATCH / min(best))
        for _ in range(3 + int(seconds / (calls * sum(best)))):
            for position, function in enumerate(functions):
                best[position] = min(best[position], self._timed(function, calls, *arguments))
        return best


def _inputs(kernel: SpeedKernel, length: int) -> list[np.ndarray]:
    """Small positive numbers, so that repeated calls meet no denormals."""
    pattern = np.random.default_rng(kernel.seed).integers(1, 8, 65_521 + 3)
    types = (kernel.element, kernel.element, kernel.result)
    return [np.resize(pattern[k : k - 3].astype(type), length) for k, type in enumerate(types)]

"""Time warm calls of small kernels, and first calls in a new process with and without the disk cache."""

import math
import os
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.python import kernels

_CALLS = 5000
_LIBRARIES = ("polyscop", "numba")


def add(a: float, b: float = 1.0) -> float:
    return a + b


def norm(x: np.ndarray) -> float:
    total = 0.0
    for element in x:
        total += element * element
    return math.sqrt(total)


def differences(x: np.ndarray) -> np.ndarray:
    return x[1:] - x[:-1]


x, (a, b, c) = np.ones(8), np.ones((3, 2, 2))
_CASES: dict[str, tuple[Callable[..., Any], str]] = {
    "Two floats": (add, "f(1.0, 2.0)"),
    "The same, by keyword": (add, "f(1.0, b=2.0)"),
    "An array, and a float back": (norm, "f(x)"),
    "An array, and a new one back": (differences, "f(x)"),
    "Three sizes and three matrices": (kernels.matmul, "f(2, 2, 2, a, b, c)"),
}


def _measure(library: str, case: str) -> None:
    """Print the seconds of the first call, with the decorator, and of a warm one."""
    function, call = _CASES[case]
    njit, start = __import__(library).njit, time.perf_counter()
    timer = timeit.Timer(call, globals={**globals(), "f": njit(cache=True)(function)})
    timer.timeit(1)
    print(time.perf_counter() - start, min(timer.repeat(10, _CALLS)) / _CALLS)


def _in_new_process(library: str, case: str, folder: str) -> list[float]:
    environment = {
        **os.environ,
        "POLYSCOP_CACHE_DIR": folder,
        "POLYSCOP_NO_CACHE": "",
        "NUMBA_CACHE_DIR": folder,
    }
    command = [sys.executable, "-m", "benchmarks.python.calls", library, case]
    return list(map(float, subprocess.check_output(command, env=environment).split()))


def main() -> None:
    print("| Arguments | Warm call | Numba's | First call | Numba's | From the disk cache | Numba's |")
    print("|---|" + "--:|" * 6)
    for case in _CASES:
        with tempfile.TemporaryDirectory() as folder:
            cold, *later = ([_in_new_process(x, case, folder) for x in _LIBRARIES] for _ in range(4))
        cached = np.median(later, axis=0)
        cells = [f"{warm * 1e6:.2f} µs" for _, warm in cached]
        cells += [f"{first * 1e3:.0f} ms" for first, _ in (*cold, *cached)]
        print("|", " | ".join([case, *cells]), "|", flush=True)


if __name__ == "__main__":
    _measure(*sys.argv[1:]) if sys.argv[1:] else main()

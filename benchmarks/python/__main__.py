"""Time the Python kernels under polyscop.jit and numba.njit, and check that they give the same bits."""

import argparse
import math
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numba
import numpy as np

import polyscop as ps
from benchmarks.inputs import make_arguments
from benchmarks.manifest import SIZE_CLASSES, Kernel, matching, read_suite
from benchmarks.python import kernels

_SUITE = Path(__file__).parent.parent / "kernels"


def python_arguments(kernel: Kernel) -> list[Any]:
    """The C kernel's arguments, with sizes as the Python ints that a user would pass."""
    arguments = make_arguments(kernel.arguments, kernel.sizes)
    return [int(value) if isinstance(value, np.integer) else value for value in arguments]


def _measure(function: Callable[..., Any], kernel: Kernel, options: argparse.Namespace) -> tuple[float, list]:
    """The best time of the runs that fit the budget, each on fresh inputs, and what a run computes."""
    clock = options.clock
    best, runs, deadline = math.inf, 0, time.monotonic() + options.budget
    while runs < 2 or time.monotonic() < deadline:
        arguments = python_arguments(kernel)
        start = clock()
        result = function(*arguments)
        best, runs = min(best, clock() - start), runs + 1
    return best, [result, *(array.tobytes() for array in arguments if isinstance(array, np.ndarray))]


def _compare(kernel: Kernel, options: argparse.Namespace) -> tuple[float, bool]:
    function = getattr(kernels, kernel.name)
    ours, theirs = ps.jit(function, threads=options.threads), numba.njit(function)
    smallest = python_arguments(next(k for k in read_suite(_SUITE, "mini") if k.name == kernel.name))
    first_calls = [timeit.timeit(lambda f=f: f(*smallest), number=1) for f in (ours, theirs)]
    (our_time, our_bits), (their_time, their_bits) = (_measure(f, kernel, options) for f in (ours, theirs))
    is_exact = our_bits == their_bits
    cells = [kernel.name, f"{their_time * 1e3:.3g} ms", f"{their_time / our_time:.2f}x{'!' * (not is_exact)}"]
    cells += [f"{seconds:.1f} s" for seconds in first_calls]
    if options.with_c:
        twin = ps.load(kernel.path).compile(threads=options.threads)[kernel.function]
        cells.append(f"{their_time / _measure(twin, kernel, options)[0]:.2f}x")
    _print_row(cells)
    return their_time / our_time, is_exact


def _print_row(cells: list[str]) -> None:
    print("|", " | ".join([cells[0].ljust(18), *(cell.rjust(13) for cell in cells[1:])]), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.python", description=__doc__)
    parser.add_argument("--size", choices=SIZE_CLASSES, default="large")
    parser.add_argument("--kernels", default="*", help="names or patterns, separated by commas")
    parser.add_argument("--threads", type=int, default=1, help="for polyscop; numba.njit uses one")
    parser.add_argument("--budget", type=float, default=0.5, help="seconds of repeats for each time")
    parser.add_argument("--cpu-time", action="store_true", help="steadier on a busy machine, with one thread")
    parser.add_argument("--with-c", action="store_true", help="also time the C version under polyscop")
    options = parser.parse_args()
    options.clock = time.process_time if options.cpu_time else time.perf_counter
    chosen = matching(read_suite(_SUITE, options.size), options.kernels.split(","))
    titles = ["kernel", "numba", "polyscop", "first call", "numba's first", *["C twin"] * options.with_c]
    _print_row(titles)
    _print_row(["-" * 18, *["-" * 12 + ":"] * (len(titles) - 1)])
    results = {kernel.name: _compare(kernel, options) for kernel in chosen}
    speed_ups = {name: speed_up for name, (speed_up, _) in results.items()}
    slowest = min(speed_ups, key=speed_ups.__getitem__)
    print("\nSpeed-ups over numba.njit. `!`: the results differ.")
    mean = geometric_mean(speed_ups.values())
    print(f"Geometric mean {mean:.2f}x, lowest {speed_ups[slowest]:.2f}x on {slowest}.")
    return 0 if all(is_exact for _, is_exact in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

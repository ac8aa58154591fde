"""Time one build of one kernel. This runs as a child process, which may crash or be killed for slowness.

The clock is read by compiled code around the call, so short kernels are not drowned in ctypes' overhead.
"""

import ctypes
import hashlib
import json
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.inputs import SCALAR_TYPES, make_arguments
from benchmarks.manifest import Kernel

_C_TYPES = {"f4": "float", "f8": "double"} | {
    f"{kind}{size}": f"{prefix}int{8 * size}_t"
    for kind, prefix in (("i", ""), ("u", "u"))
    for size in (1, 2, 4, 8)
}
_DRIVER = """
#include <stdint.h>
#include <time.h>
double timed(int clock, {result} (*kernel)({types}), void *result{parameters}) {{
  struct timespec start, end;
  clock_gettime(clock, &start);
  for (long call = 0; call < {calls}; call++) {store} kernel({names});
  clock_gettime(clock, &end);
  return ((end.tv_sec - start.tv_sec) + 1e-9 * (end.tv_nsec - start.tv_nsec)) / {calls};
}}
"""
_MAX_RUNS = 2000


@dataclass(frozen=True)
class Job:
    kernel: Kernel
    library: str  # Empty for a reference written in Python.
    function: str
    driver: str  # Where the kernel's compiled driver is, or should go.
    linker: list[str]
    clock: int
    budget: float  # Seconds to spend on repeats.
    stack_bytes: int


def measure(job: Job) -> dict[str, Any]:
    """The best time of as many runs as fit the budget, each on fresh inputs, and a digest of the results."""
    arguments = make_arguments(job.kernel.arguments, job.kernel.sizes)
    arrays = [argument for argument in arguments if isinstance(argument, np.ndarray)]
    originals = [array.copy() for array in arrays]
    result = np.zeros(1, np.uint64)
    run = _native_run(job, arguments, result) if job.library else _python_run(job, arguments)
    times = [run()]
    if job.kernel.returns == "pointer":
        result[0] = _place_of(int(result[0]), arrays)
    outcome = {
        "digest": hashlib.sha256(b"".join(hashlib.sha256(a).digest() for a in [*arrays, result])).hexdigest(),
        "finite": all(bool(np.isfinite(array).all()) for array in arrays),
    }
    written = [(a, original) for a, original in zip(arrays, originals, strict=True) if (a != original).any()]
    deadline = time.monotonic() + job.budget - times[0]
    minimum_runs = 3 if times[0] < job.budget else 1
    while len(times) < minimum_runs or (len(times) < _MAX_RUNS and time.monotonic() < deadline):
        for array, original in written:
            array[...] = original
        times.append(run())
    return {"seconds": min(times), "runs": len(times), **(outcome if job.library else {})}


def _native_run(job: Job, arguments: list[Any], result: np.ndarray) -> Callable[[], float]:
    try:
        driver = ctypes.CDLL(job.driver)
    except OSError:
        command = [*job.linker, "-O1", "-shared", "-fPIC", "-x", "c", f"{job.driver}.c", "-o", job.driver]
        with open(f"{job.driver}.c", "w") as source:
            source.write(_driver_source(job.kernel, arguments))
        subprocess.run(command, check=True)
        driver = ctypes.CDLL(job.driver)
    driver.timed.restype = ctypes.c_double
    kernel = ctypes.CDLL(job.library)[job.function]
    values = [_to_ctypes(value) for value in (result, *arguments)]
    return lambda: driver.timed(job.clock, kernel, *values)


def _python_run(job: Job, arguments: list[Any]) -> Callable[[], float]:
    code = compile(job.function, "<reference>", "eval")

    def run() -> float:
        start = time.clock_gettime(job.clock)
        eval(code, {"np": np, "arguments": arguments})
        return time.clock_gettime(job.clock) - start

    return run


def _driver_source(kernel: Kernel, arguments: list[Any]) -> str:
    types = ["void *" if isinstance(value, np.ndarray) else _c_type(value) for value in arguments]
    special = {"": "void", "pointer": "void *"}
    result = special.get(kernel.returns) or _c_type(SCALAR_TYPES[kernel.returns](0))
    return _DRIVER.format(
        result=result,
        types=", ".join(types) or "void",
        parameters="".join(f", {kind} a{index}" for index, kind in enumerate(types)),
        names=", ".join(f"a{index}" for index in range(len(types))),
        store=f"*({result} *)result =" if kernel.returns else "",
        calls=kernel.calls,
    )


def _c_type(scalar: Any) -> str:
    if not isinstance(scalar, np.generic):
        raise SystemExit(f"the argument {scalar!r} needs a type, as in i32({scalar!r})")
    return _C_TYPES[scalar.dtype.str[1:]]


def _to_ctypes(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())


def _place_of(pointer: int, arrays: list[np.ndarray]) -> int:
    """A pointer as an argument's number and an offset, which are the same in every process."""
    for number, array in enumerate(arrays, 1):
        if 0 <= pointer - array.ctypes.data <= array.nbytes:
            return number << 48 | pointer - array.ctypes.data
    return pointer


def _main() -> None:
    job = pickle.load(sys.stdin.buffer)
    threading.stack_size(job.stack_bytes)
    threading.Thread(target=lambda: print("\n" + json.dumps(measure(job)))).start()


if __name__ == "__main__":
    _main()

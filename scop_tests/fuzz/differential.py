"""Run random kernels through the default pipeline and without any optimization, and compare every byte.

python -m scop_tests.fuzz.differential --first 0 --count 5000 --jobs 2
"""

import argparse
import math
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np

import polyscop as ps
from polyscop import containment
from polyscop.autoschedule import choice
from polyscop.native import Target
from polyscop.runtime import NativeModule
from scop_tests.fuzz.generator import extent, random_kernel

SIZES = [(0, 0), (0, 5), (1, 1), (2, 7), (8, 4), (16, 17), (33, 31), (48, 64), (97, 70), (129, 150)]
LAYOUTS = ("apart", "overlapping arrays", "overlapping rows")


@dataclass
class Outcome:
    seed: int
    stages: list[str] = field(default_factory=list)  # Those that changed the kernel.
    failure: str = ""


def results(functions, dtype, n, m, layout, rng):
    """For each function, all memory after a call and the result. The arrays are views of one buffer."""
    rows = extent(n, m)
    pitch = max(1, m // 2) if layout == "overlapping rows" else rows + 1
    lengths = [rows * pitch + rows] * 3 + [rows] * 2
    starts = np.cumsum([8, *(length + 8 for length in lengths)])
    sample = rng.uniform(-1, 1, 4999) if np.issubdtype(dtype, np.floating) else rng.integers(0, 200, 4999)
    before = np.resize(sample.astype(dtype), starts[-1])
    if layout == "overlapping arrays":
        starts[:5] = rng.choice([8, 9, 11, 8 + pitch, 8 + n], 5)
    index = rng.integers(0, rows, rows).astype(np.int32)
    for function in functions:
        memory = before.copy()
        arrays = [memory[start : start + length] for start, length in zip(starts, lengths, strict=False)]
        memory[0] = function(n, m, pitch, *arrays, index)
        yield memory


def same_bits(left, right):
    """NaN payloads aside."""
    kind = f"u{left.itemsize}"
    differs = left.view(kind) != right.view(kind)
    return bool(np.isnan(left[differs]).all() and np.isnan(right[differs]).all())


@contextmanager
def _without_least_size():
    """Small inputs would take the original loops, and empty ones never try the new."""
    with (
        patch.object(choice, "least_size", lambda *_: None),
        patch.object(containment, "SECONDS_IN_PROCESS", math.inf),
    ):
        yield


def check(seed, **options):
    kernel = random_kernel(seed)
    program = ps.parse(kernel.source)
    with _without_least_size() if seed % 2 else nullcontext():
        optimized = program.optimize(**options)
    outcome = Outcome(
        seed, list(dict.fromkeys(remark.stage for remark in optimized.remarks if remark.applied))
    )
    outcome.failure = "".join(remark.message for remark in optimized.remarks if " failed" in remark.message)
    functions = [NativeModule(each.text, Target.host(), program.module).f for each in (program, optimized)]
    rng = np.random.default_rng(seed)
    for n, m in SIZES:
        for layout in LAYOUTS if n * m < 5000 else LAYOUTS[:1]:
            if not same_bits(*results(functions, kernel.dtype, n, m, layout, rng)):
                outcome.failure = f"results differ for n={n}, m={m}, {layout}"
                return outcome
    return outcome


def _reported(seed, options):
    try:
        return check(seed, **options)
    except Exception:
        return Outcome(seed, failure=traceback.format_exc(limit=-3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("first", 0), ("count", 100), ("jobs", 1), ("threads", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    changed, failures = Counter(), 0
    with ProcessPoolExecutor(arguments.jobs) as pool:
        for outcome in pool.map(_reported, seeds, [{"threads": arguments.threads}] * len(seeds)):
            changed.update(outcome.stages)
            if outcome.failure:
                failures += 1
                print(
                    f"seed {outcome.seed}: {outcome.failure}\n{random_kernel(outcome.seed).source}",
                    flush=True,
                )
    shares = ", ".join(f"{stage} {count / len(seeds):.0%}" for stage, count in changed.most_common())
    print(f"{len(seeds)} kernels, {failures} failures; changed by {shares}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())

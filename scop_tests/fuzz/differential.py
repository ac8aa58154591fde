"""Run random kernels through the default pipeline and without any optimization, and compare every byte.

python -m scop_tests.fuzz.differential --first 0 --count 5000 --jobs 2

With `--c gcc` or `--c clang`, compare their C output instead, built under AddressSanitizer and UBSan.
"""

import argparse
import random
import re
import shlex
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import polyscop as ps
from polyscop import containment
from polyscop.autoschedule import choice
from polyscop.codegen.llvm import promises
from polyscop.native import Target
from polyscop.runtime import NativeModule
from scop_tests.fuzz import sanitized
from scop_tests.fuzz.generator import extent, random_kernel
from scop_tests.fuzz.guards import without_size_guards
from scop_tests.fuzz.kinds import KINDS

SIZES = [(0, 0), (0, 5), (1, 1), (2, 7), (8, 4), (16, 17), (33, 31), (48, 64), (97, 70), (129, 150)]
LAYOUTS = ("apart", "overlapping arrays", "overlapping rows", "rare values")


@dataclass
class Outcome:
    seed: int
    stages: list[str] = field(default_factory=list)  # Those that changed the kernel.
    failure: str = ""
    refusals: list[str] = field(default_factory=list)  # The checker's.
    validated: int = 0  # The SCoPs whose model was compared with a run.


def calls(dtype, n, m, layout, rng):
    """Yields a buffer and arguments whose arrays are views of it, again and again with the same contents."""
    rows = extent(n, m)
    pitch = max(1, m // 2) if layout == "overlapping rows" else rows + 1
    lengths = [rows * (rows + 2)] * 3 + [rows] * 2
    starts = np.cumsum([8, *(length + 8 for length in lengths)])
    sample = rng.uniform(-1, 1, 4999) if np.issubdtype(dtype, np.floating) else rng.integers(0, 200, 4999)
    if layout == "rare values":
        rare = [0, 0, -0.0, np.nan, np.inf, -np.inf] if np.issubdtype(dtype, np.floating) else [0]
        sample[rng.choice(4999, rng.choice([10, 500]))] = rng.choice(rare)
        sample[rng.choice(4999, len(rare))] = rare
    before = np.resize(sample.astype(dtype), starts[-1])
    if layout == "overlapping arrays":
        starts[:5] = rng.choice([8, 9, 11, 8 + pitch, 8 + n], 5)
    index = rng.integers(0, rows, rows).astype(np.int32)
    while True:
        memory = before.copy()
        arrays = [memory[start : start + length] for start, length in zip(starts, lengths, strict=False)]
        yield memory, (n, m, pitch, *arrays, index)


def results(functions, *how):
    """For each function, all memory after a call, with the result in its first element."""
    for function, (memory, arguments) in zip(functions, calls(*how), strict=False):
        memory[0] = function(*arguments)
        yield memory


def same_bits(left, right):
    """NaN payloads aside."""
    kind = f"u{left.itemsize}"
    differs = left.view(kind) != right.view(kind)
    return bool(np.isnan(left[differs]).all() and np.isnan(right[differs]).all())


@contextmanager
def _varied(seed):
    """Odd seeds drop the least size, or small inputs would never try the new loops.

    Two seeds in four make no promises to LLVM. A fault that only the others show is a false promise.
    """
    with (
        containment.in_this_process(),
        without_size_guards() if seed % 2 else nullcontext(),
        patch.object(choice, "_LEAST_RING_SIZE", 1) if seed % 2 else nullcontext(),
        patch.object(promises, "ENABLED", seed % 4 < 2),
    ):
        yield


def _validate(program, dtype, outcome):
    """The checker trusts the model, so compare that with a run."""
    _, arguments = next(calls(dtype, 5, 4, "apart", np.random.default_rng(outcome.seed)))
    for scop in program.scops("f"):
        try:
            ps.validate(scop, *arguments)
            outcome.validated += 1
        except ps.ModelMismatch as mismatch:
            outcome.failure += str(mismatch)
        except ps.PolyscopError:  # These arguments do not reach it, or fail its assumptions.
            continue


def check(seed, validate=True, kind=None, **options):
    kernel = random_kernel(seed, kind)
    program = ps.parse(kernel.source)
    with _varied(seed):
        optimized = program.optimize(**options)
    outcome = Outcome(
        seed, list(dict.fromkeys(remark.stage for remark in optimized.remarks if remark.applied))
    )
    outcome.failure = "".join(remark.message for remark in optimized.remarks if " failed" in remark.message)
    outcome.refusals = [
        r.message for r in optimized.remarks if re.search("checker|checking the new", r.message)
    ]
    if validate:
        _validate(program, kernel.dtype, outcome)
    functions = [NativeModule(each.text, Target.host(), program.module).f for each in (program, optimized)]
    rng = np.random.default_rng(seed)
    for n, m in SIZES:
        for layout in LAYOUTS if n * m < 5000 else LAYOUTS[:1]:
            if not same_bits(*results(functions, kernel.dtype, n, m, layout, rng)):
                outcome.failure = f"results differ for n={n}, m={m}, {layout}"
                return outcome
    return outcome


def check_c(seed, compiler, kind=None, **options):
    """Every third seed takes the first SCoP that gains as a function of its own, and not the whole file."""
    kernel, outcome = random_kernel(seed, kind), Outcome(seed)
    program = ps.parse(kernel.source)
    with _varied(seed):
        if is_function := seed % 3 == 2:
            options |= (
                {"cpu": "sandybridge"} if "gcc" in Path(compiler[0]).name else {}
            )  # So that nothing is fused.
            schedules = (ps.auto_schedule(scop, **options) for scop in program.scops("f"))
            text = next((_as_function(each, outcome, options) for each in schedules if each.steps), "")
        else:
            result = program.to_c(**options)
            text = result.text if result.text != kernel.source else ""
            outcome.refusals = [remark.message for remark in result.remarks if remark.stage == "c"]
    if text:
        threads = options.get("threads", 1)
        outcome.failure, runs = sanitized.compare(kernel.source, text, SIZES, compiler, threads)
        outcome.stages = ["function" if is_function else "file", *["new loops ran"] * (runs > 0)]
    outcome.failure += "".join(refusal for refusal in outcome.refusals if "do not compile" in refusal)
    return outcome


def _as_function(schedule, outcome, options):
    """Empty unless the result is the whole of `f`."""
    try:
        text = ps.c_function(schedule, **options)
    except ps.CompileError as refusal:
        outcome.refusals.append(str(refusal))
        return ""
    return text if " f(" in text else ""


def _kind(seed):
    """Half of all seeds get one of the further kinds."""
    return random.Random(f"kind {seed}").choice([*KINDS, *[None] * (len(KINDS) or 1)])


def _reported(seed, kind, threads, compiler):
    try:
        if compiler:
            return check_c(seed, shlex.split(compiler), kind, threads=threads)
        return check(seed, kind=kind, threads=threads)
    except Exception:
        return Outcome(seed, failure=traceback.format_exc(limit=-3))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("first", 0), ("count", 100), ("jobs", 1), ("threads", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--kind", choices=KINDS, help="only this kind of nest")
    parser.add_argument("--c", metavar="COMPILER", help="test the C back end, with this compiler")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.first + arguments.count)
    kinds = {seed: arguments.kind or _kind(seed) for seed in seeds}
    changed, failures, refused, validated = Counter(), 0, 0, 0
    with ProcessPoolExecutor(arguments.jobs) as pool:
        run = partial(_reported, threads=arguments.threads, compiler=arguments.c)
        for outcome in pool.map(run, seeds, kinds.values()):
            changed.update(outcome.stages)
            validated += outcome.validated
            refused += bool(outcome.refusals)
            for refusal in outcome.refusals:
                print(f"seed {outcome.seed}: {refusal}", flush=True)
            if outcome.failure:
                failures += 1
                source = random_kernel(outcome.seed, kinds[outcome.seed]).source
                print(f"seed {outcome.seed}: {outcome.failure}\n{source}", flush=True)
    shares = ", ".join(f"{stage} {count / len(seeds):.0%}" for stage, count in changed.most_common())
    print(f"{len(seeds)} kernels, {failures} failures, {refused} refused; changed by {shares}")
    if not arguments.c:
        print(f"{validated} models agreed with a run")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())

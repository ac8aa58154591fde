"""Time seeded kernels against clang -O3 at many shapes, and list the losses."""

import argparse
import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from random import Random
from statistics import geometric_mean
from typing import Any

import polyscop as ps
from benchmarks.speed.kernels import SpeedKernel, kernel_for
from benchmarks.speed.measuring import Stopwatch, build_program, build_with_clang
from benchmarks.speed.shapes import shapes_for

Pair = dict[str, Any]  # A kernel at one shape, as it goes into the JSON.

_SHORTEST_CALL = 1e-6  # Seconds. Shorter calls are not counted.
_LOSS = 0.9
_SECONDS = 0.005  # Of repeats for one pair, and ten times as many if it seems to lose.


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    seeds = options.seeds or range(options.first, options.first + options.count)
    kernels = [kernel_for(seed) for seed in seeds]
    if options.show:
        print("\n".join(f"// {kernel.name}\n{kernel.source}" for kernel in kernels))
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        with ProcessPoolExecutor(options.jobs) as pool:  # All building ends before any timing begins.
            builds = list(pool.map(partial(_build, cpu=options.cpu, folder=Path(scratch)), kernels))
        stopwatch = Stopwatch(Path(scratch))
        pairs = [pair for both in zip(kernels, builds, strict=True) for pair in _pairs(*both, stopwatch)]
    if options.json:
        options.json.write_text(json.dumps(pairs, indent=1) + "\n")
    print(_report(pairs))
    return 0


def _build(kernel: SpeedKernel, cpu: str, folder: Path) -> list[Path]:
    optimized = ps.parse(kernel.source, "c").optimize(cpu=None if cpu == "native" else cpu)
    return [
        build_with_clang(kernel.source, cpu, folder / f"{kernel.seed}-clang.so"),
        build_program(optimized, folder / f"{kernel.seed}-polyscop.so"),
    ]


def _pairs(kernel: SpeedKernel, libraries: list[Path], stopwatch: Stopwatch) -> list[Pair]:
    pairs = []
    for kind, sizes in shapes_for(kernel.nest, Random(kernel.seed)):
        theirs, ours = stopwatch.times(kernel, libraries, sizes, _SECONDS)
        if theirs / ours < _LOSS:
            theirs, ours = stopwatch.times(kernel, libraries, sizes, 10 * _SECONDS)
        if theirs >= _SHORTEST_CALL:
            pair = {"kernel": kernel.name, "kind": kind, "sizes": sizes}
            pairs.append(pair | {"clang": theirs, "ratio": theirs / ours})
    return pairs


def _report(pairs: list[Pair]) -> str:
    losses = sorted((pair for pair in pairs if pair["ratio"] < _LOSS), key=lambda pair: pair["ratio"])
    lines = [
        f"{p['ratio']:.2f}x  {p['kernel']:32} {p['kind']:13} clang {p['clang'] * 1e6:7.1f} us  "
        + " ".join(f"{name}={size}" for name, size in p["sizes"].items())
        for p in losses
    ]
    for kind in (*dict.fromkeys(pair["kind"] for pair in pairs), "all"):
        ratios = [pair["ratio"] for pair in pairs if kind in (pair["kind"], "all")]
        share = sum(ratio >= _LOSS for ratio in ratios) / len(ratios)
        lines.append(
            f"{kind:13} {len(ratios):4} pairs, mean {geometric_mean(ratios):.2f}x, "
            f"lowest {min(ratios):.2f}x, {share:.1%} at {_LOSS}x or better"
        )
    return "\n".join(lines)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("seeds", nargs="*", type=int, help="these seeds, rather than a range")
    add("--first", type=int, default=0, help="the first seed")
    add("--count", type=int, default=72, help="how many kernels; each has up to eight shapes")
    add("--cpu", default="native", help="build both sides for this CPU, such as x86-64-v3")
    add("--jobs", type=int, default=1, help="processes that build; timing is always done alone")
    add("--json", type=Path, help="write every pair here")
    add("--show", action="store_true", help="only print the kernels")
    return parser


if __name__ == "__main__":
    raise SystemExit(main())

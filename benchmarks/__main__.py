"""Time kernels built by polyscop beside clang -O3 and Polly, and check that they give the same bits."""

import argparse
import json
import shlex
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import table
from benchmarks.manifest import SIZE_CLASSES, matching, read_suite
from benchmarks.runner import Runner
from benchmarks.toolchains import PEERS, Toolchains
from polyscop.native import Target


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    kernels = matching(read_suite(options.suite, options.size), options.kernels)
    if unknown := [peer for peer in options.peers if peer not in (*PEERS, "reference")]:
        raise SystemExit(f"unknown peer {unknown[0]}; choose from {', '.join(PEERS)} and reference")
    results: table.Results = {}
    with tempfile.TemporaryDirectory() as scratch:
        runner = _runner(options, Path(scratch))
        columns = [
            "polyscop",
            *(p for p in PEERS[1:] if p in runner.peers and runner.toolchains.peer_command(p)),
        ]
        if "reference" in runner.peers:
            columns += dict.fromkeys(kernel.reference["name"] for kernel in kernels if kernel.reference)
        print(table.header(columns))
        for kernel in kernels:
            results[kernel.name] = runner.run(kernel)
            print(table.row(kernel.name, results[kernel.name], columns), flush=True)
            _save(options, results)
    print(table.summary(results, columns))
    failures = table.failures(results)
    for failure in failures:
        print(f"FAILED {failure}", file=sys.stderr)
    return 1 if failures else 0


def _runner(options: argparse.Namespace, scratch: Path) -> Runner:
    folder = (options.keep or scratch).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for stale in folder.glob("*.driver.so"):
        stale.unlink()
    toolchains = Toolchains(folder, options.cpu, options.threads, options.opt_flags, options.through_c)
    clock = time.CLOCK_PROCESS_CPUTIME_ID if options.cpu_time else time.CLOCK_MONOTONIC
    return Runner(toolchains, options.peers, clock, options.budget, options.peer_limit, options.cache)


def _save(options: argparse.Namespace, results: table.Results) -> None:
    if options.json:
        run = {"size": options.size, "cpu": Target.named(options.cpu).cpu, "threads": options.threads}
        options.json.write_text(json.dumps(run | {"results": results}, indent=1) + "\n")


def _parser() -> argparse.ArgumentParser:
    def names(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    default_suite = Path(__file__).with_name("kernels")
    add(
        "suite",
        nargs="?",
        type=Path,
        default=default_suite,
        help="a manifest, or a folder with manifest.toml",
    )
    add("-s", "--size", type=str.lower, choices=SIZE_CLASSES, default="large")
    add("-k", "--kernels", type=names, default="*", help="names or patterns, separated by commas")
    add(
        "-p",
        "--peers",
        type=names,
        default="polly,polly-stripmine,reference",
        help="or gcc; clang always runs",
    )
    add("--cpu", default="native", help="build everything for this CPU, such as haswell")
    add("--threads", type=int, default=1, help="for polyscop and -polly-parallel; clang stays serial")
    add("--opt-flags", type=shlex.split, default="", help="more flags for polyscop opt, as --opt-flags='...'")
    add("--through-c", choices=("clang", "gcc"), help="time polyscop's C output, as this compiler builds it")
    add("--budget", type=float, default=0.3, help="seconds of repeats for each timing (default 0.3)")
    add("--peer-limit", type=float, default=1.5, help="stop a peer after this many times clang's time")
    add("--cpu-time", action="store_true", help="measure CPU time, for one thread on a busy machine")
    add("--cache", type=Path, help="a folder in which to save and reuse the peers' times and results")
    add("--keep", type=Path, help="a folder in which to keep the objects")
    add("--json", type=Path, help="write the results here, for python -m benchmarks.chart")
    return parser


if __name__ == "__main__":
    sys.exit(main())

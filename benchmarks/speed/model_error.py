"""Compare the cost model's predictions with measurements, over the best few plans of many kernels."""

import argparse
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from math import exp, log
from pathlib import Path
from random import Random
from statistics import median, quantiles

import islpy as isl

import polyscop as ps
from benchmarks.speed.kernels import SpeedKernel, kernel_for
from benchmarks.speed.measuring import Stopwatch, build_program, build_with_clang
from benchmarks.speed.shapes import Sizes, shapes_for
from polyscop.autoschedule.cost import cycles
from polyscop.autoschedule.group import Group
from polyscop.autoschedule.original import as_written
from polyscop.autoschedule.scripting import follow_plan
from polyscop.autoschedule.search import Search
from polyscop.autoschedule.trips import stated_trips
from polyscop.autoschedule.work import Work, works_of
from polyscop.native import Target

_PLANS = 4  # For each kernel.
_SECONDS = 0.005  # Of repeats at one shape.
_SHORTEST_CALL = 1e-6


@dataclass(frozen=True)
class Trial:
    """One plan at one shape. Gains are over clang's code."""

    kernel: str
    script: str
    sizes: Sizes
    predicted: float
    measured: float

    @property
    def error(self) -> float:
        """The factor by which the prediction is off, in either direction."""
        return exp(abs(log(self.predicted / self.measured)))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.model_error", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=72, help="how many kernels")
    parser.add_argument("--cpu", default="native")
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        stopwatch, seeds = Stopwatch(Path(scratch)), range(options.first, options.first + options.count)
        trials = [
            t for seed in seeds for t in trials_of(kernel_for(seed), options.cpu, stopwatch, Path(scratch))
        ]
    print(summary(trials))
    return 0


def trials_of(kernel: SpeedKernel, cpu: str, stopwatch: Stopwatch, folder: Path) -> Iterator[Trial]:
    """Nothing unless the kernel is one SCoP. The plans have no guard, so they also run where they lose."""
    program = ps.parse(kernel.source, "c").run_passes("early-fold-phis", "early-gvn", "selects")
    shapes = [sizes for _, sizes in shapes_for(kernel.nest, Random(kernel.seed))]
    scops = program.scops()
    plans = list(predictions(scops[0], shapes, Target.named(cpu))) if len(scops) == 1 else []
    libraries = [build_with_clang(kernel.source, cpu, folder / f"{kernel.seed}.so")]
    for rank, (schedule, _) in enumerate(plans):
        libraries.append(
            build_program(program.optimize(schedule, cpu=cpu), folder / f"{kernel.seed}-{rank}.so")
        )
    for position, sizes in enumerate(shapes if plans else ()):
        theirs, *ours = stopwatch.times(kernel, libraries, sizes, _SECONDS)
        for (schedule, gains), seconds in zip(plans, ours, strict=True) if theirs >= _SHORTEST_CALL else ():
            yield Trial(kernel.name, schedule.to_script(), sizes, gains[position], theirs / seconds)


def predictions(
    scop: ps.Scop, shapes: list[Sizes], target: Target
) -> Iterator[tuple[ps.Schedule, list[float]]]:
    """The best few plans, each with its expected gain at every shape."""
    start = ps.Schedule(scop).expand()
    group = Group.of(works_of(start.scop), start.scop.dependences().all)
    trips = [{work: _trips(work, sizes) for work in group.works} for sizes in shapes]
    before = [cycles(as_written(group), group, target, each) for each in trips]
    for plan in Search(target).ranked(group)[:_PLANS] if group.depth > 1 else ():
        gains = [old / cycles(plan, group, target, each) for old, each in zip(before, trips, strict=True)]
        yield follow_plan(start, plan).contract().checked(), gains


def _trips(work: Work, sizes: Sizes) -> tuple[int, ...]:
    values = " and ".join(f"{name} = {size}" for name, size in sizes.items())
    shape = work.shape.intersect_params(isl.Set(f"[n, m, p] -> {{ : {values} }}"))
    return tuple(stated_trips(shape, axis) or 1 for axis in range(work.depth))


def summary(trials: list[Trial]) -> str:
    errors, promised = [t.error for t in trials], [t for t in trials if t.predicted >= 1.2]
    return (
        f"{len({(t.kernel, t.script) for t in trials})} plans, {len(trials)} timings\n"
        f"the predicted gain is off by a factor of {median(errors):.2f} in the median, "
        f"and by {quantiles(errors, n=10)[-1]:.2f} or less in nine of ten\n"
        f"of {len(promised)} predictions of 1.2x or more, "
        f"{sum(t.measured < 0.9 for t in promised)} were below 0.9x"
    )


if __name__ == "__main__":
    raise SystemExit(main())

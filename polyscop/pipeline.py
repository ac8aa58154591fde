"""The stages, and the order in which they run.

source -> LLVM IR -> canonicalize -> fold-phis, gvn                  before
       -> detect -> model -> dependences -> schedule -> generate     polyhedral
       -> vectorize-exits, nary-reassociate, gvn                     after
       -> LLVM O3 -> object file or JIT
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from polyscop.analysis.loops import loop_forest
from polyscop.codegen import generate
from polyscop.diagnostics import PolyscopError, Remark
from polyscop.ir import Function, Module, Twin
from polyscop.native import Target
from polyscop.passes import fold_phis, gvn, nary_reassociate, vectorize_exits
from polyscop.schedule import Schedule
from polyscop.schedule.auto import choose_schedule
from polyscop.scop import find_scops


@dataclass(frozen=True)
class Options:
    cpu: str | None = None  # None is the CPU that this runs on.
    threads: int = 1
    reassociate: bool = False  # Whether floating-point reductions may be reordered.

    def __post_init__(self) -> None:
        if not isinstance(self.threads, int) or self.threads < 1:
            raise PolyscopError(f"the number of threads must be a whole number from 1, not {self.threads!r}")

    @cached_property
    def target(self) -> Target:
        return Target.host() if self.cpu is None or self.cpu == "native" else Target.named(self.cpu)


Pass = Callable[[Function, Options], list[Remark]]


def polyhedral(function: Function, options: Options) -> list[Remark]:
    """Give each SCoP the best schedule that the search finds, and generate code for it."""
    if not loop_forest(function).loops:
        return []
    twin, target, threads = Twin.snapshot(function), options.target, options.threads
    scops = find_scops(twin.source).scops
    choices = [choose_schedule(scop, target, threads, options.reassociate) for scop in scops]
    schedules = [choice.schedule for choice in choices if choice.schedule]
    return [remark for choice in choices for remark in choice.remarks] + generate(
        schedules, twin, target, threads
    )


PASSES: dict[str, Pass] = {
    "fold-phis": lambda function, _: fold_phis(function),
    "gvn": lambda function, _: gvn(function),
    "nary-reassociate": lambda function, _: nary_reassociate(function),
    "polyhedral": polyhedral,
    "vectorize-exits": lambda function, options: vectorize_exits(function, options.target),
}

BEFORE: list[Pass] = [
    lambda function, _: fold_phis(function, before_model=True),
    lambda function, _: gvn(function, before_model=True),
]
AFTER: list[Pass] = [
    lambda function, options: vectorize_exits(function, options.target, split=True),
    lambda function, _: nary_reassociate(function, keep_flags=True),
    lambda function, _: gvn(function, new_recurrences=False),
]
DEFAULT: list[Pass] = [*BEFORE, polyhedral, *AFTER]


def passes_named(names: Iterable[str]) -> list[Pass]:
    try:
        return [PASSES[name] for name in names]
    except KeyError as error:
        raise PolyscopError(f"there is no pass {error}; the passes are {', '.join(PASSES)}") from None


def run(module: Module, passes: Sequence[Pass], options: Options) -> list[Remark]:
    """Edit every function of `module`, and return what the passes have to say."""
    return [remark for function in module.functions for remark in run_on(function, passes, options)]


def run_on(function: Function, passes: Sequence[Pass], options: Options) -> list[Remark]:
    return [remark for each in passes for remark in each(function, options)]


def apply_schedules(module: Module, schedules: Sequence[Schedule], options: Options) -> list[Remark]:
    """Generate code into `module`, a copy of the one that the schedules' SCoPs are in."""
    remarks = []
    for source in dict.fromkeys(schedule.scop.function for schedule in schedules):
        own = [schedule for schedule in schedules if schedule.scop.function is source]
        blocks = [block for schedule in own for block in schedule.scop.blocks]
        if len(set(blocks)) < len(blocks):
            raise PolyscopError(f"two of the schedules are for the same loops of {source.name}")
        remarks += generate(own, Twin.into(source, module), options.target, options.threads)
    return remarks

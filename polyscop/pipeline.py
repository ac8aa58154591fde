"""The stages, and the order in which they run.

source -> LLVM IR -> canonicalize -> fold-phis, gvn, selects         before
       -> detect -> model -> dependences -> schedule -> generate     polyhedral
       -> vectorize-exits, nary-reassociate, gvn                     after
       -> LLVM O3 -> object file or JIT
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Integral

import islpy as isl

from polyscop.analysis.loops import loop_forest
from polyscop.autoschedule import choose_schedule, permit_reassociation
from polyscop.codegen import Generator, generate, has_new_loops
from polyscop.diagnostics import PolyscopError, Remark, expect
from polyscop.entry import entry_point
from polyscop.ir import Function, Twin, print_module, read_module
from polyscop.native import Target
from polyscop.passes import fold_phis, form_selects, gvn, nary_reassociate, vectorize_exits
from polyscop.schedule import Schedule
from polyscop.scop import Scop, find_scops

MAX_THREADS = 1024  # OpenMP runtimes abort when they cannot start as many as they are asked for.


@dataclass(frozen=True)
class Options:
    """What the passes work for."""

    target: Target
    threads: int = 1
    reassociate: bool = False  # Whether floating-point reductions may be reordered.
    cpu: str | None = None  # The name by which the user asked for `target`.

    @staticmethod
    def of(cpu: str | None = None, threads: int = 1, reassociate: bool = False) -> "Options":
        """Check the options as a user gives them. Without `cpu`, the target is the host."""
        expect(cpu, str | None, "cpu", "a name")
        if not isinstance(threads, Integral) or not 1 <= threads <= MAX_THREADS:
            raise PolyscopError(
                f"the number of threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}"
            )
        return Options(Target.named(cpu or "native"), int(threads), reassociate, cpu)


Pass = Callable[[Function, Options], list[Remark]]


def polyhedral(function: Function, options: Options) -> list[Remark]:
    """Give each SCoP the best schedule that the search finds, and generate code for it.

    A SCoP that stays as it is may be approximate, and hide exact ones that can be improved.
    """
    if not loop_forest(function).loops:
        return []
    twin = Twin.snapshot(function)
    generator, remarks = Generator(twin, options.target, options.threads), []
    exact_scops = cache(lambda: find_scops(twin.source, approximate=False).scops)
    for scop in find_scops(twin.source).scops:
        is_improved, said = _improve(scop, generator, options)
        if not is_improved and _is_approximate(scop):
            for inner in (inner for inner in exact_scops() if set(inner.blocks) < set(scop.blocks)):
                is_improved, news = _improve(inner, generator, options)
                said += news if is_improved else []
        remarks += said
    generator.emit()
    return remarks


def _improve(scop: Scop, generator: Generator, options: Options) -> tuple[bool, list[Remark]]:
    """Nothing is emitted yet, so when isl gives up on a SCoP the rest of the file loses nothing."""
    try:
        choice = choose_schedule(scop, options.target, options.threads, options.reassociate)
        if choice.schedule is None:
            return False, list(choice.remarks)
        is_generated, refusals = generator.add(choice.schedule, options.reassociate)
    except isl.Error as error:
        return False, [Remark("polyhedral", scop.location, f"kept as written: isl failed: {error}", False)]
    return is_generated, choice.remarks + refusals if is_generated else refusals


def _is_approximate(scop: Scop) -> bool:
    """Whether an access is inexact, or a loop is hidden in a statement."""
    headers = (block for statement in scop.statements for block in statement.blocks[1:])
    is_exact = all(access.exact for statement in scop.statements for access in statement.accesses)
    return not is_exact or any(map(loop_forest(scop.function).headed_by, headers))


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
    lambda function, _: form_selects(function),
    lambda function, options: permit_reassociation(find_scops(function).scops) if options.reassociate else [],
]
AFTER: list[Pass] = [
    lambda function, options: vectorize_exits(function, options.target, split=True),
    # New loops gain nothing from these two, which would take longer than generating them did.
    lambda function, _: [] if has_new_loops(function) else nary_reassociate(function, keep_flags=True),
    lambda function, _: [] if has_new_loops(function) else gvn(function, new_recurrences=False),
]
DEFAULT: list[Pass] = [*BEFORE, polyhedral, *AFTER]


def _named(names: Iterable[str]) -> list[Pass]:
    try:
        return [PASSES[name] for name in names]
    except KeyError as error:
        raise PolyscopError(f"there is no pass {error}; the passes are {', '.join(PASSES)}") from None


@entry_point
def run(text: str, file: str, names: Iterable[str] | None, options: Options) -> tuple[str, list[Remark]]:
    """A module's text after the passes with these names, or for None the default ones, and their remarks."""
    passes, module = DEFAULT if names is None else _named(names), read_module(text, file)
    remarks = [remark for function in module.functions for remark in run_on(function, passes, options)]
    return print_module(module), remarks


def run_on(function: Function, passes: Sequence[Pass], options: Options) -> list[Remark]:
    if "optnone" in function.attributes:
        return []
    return [remark for each in passes for remark in each(function, options)]


@entry_point
def apply_schedules(
    text: str, file: str, schedules: Sequence[Schedule], options: Options
) -> tuple[str, list[Remark]]:
    """Like `run`, but only generate code. `text` is that of the module that the schedules' SCoPs are in."""
    module, remarks = read_module(text, file), []
    for source in dict.fromkeys(schedule.scop.function for schedule in schedules):
        own = [schedule for schedule in schedules if schedule.scop.function is source]
        blocks = [block for schedule in own for block in schedule.scop.blocks]
        if len(set(blocks)) < len(blocks):
            raise PolyscopError(f"two of the schedules are for the same loops of {source.name}")
        remarks += generate(own, Twin.into(source, module), options.target, options.threads)
    return print_module(module), remarks

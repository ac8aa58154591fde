"""One schedule as a complete C function."""

import warnings

from polyscop.codegen.c.function import function_text
from polyscop.codegen.c.syntax import Identifiers
from polyscop.codegen.generator import checked_routine, may_round
from polyscop.loops.recipes import CannotGenerate
from polyscop.native import Target
from polyscop.schedule import Schedule
from polyscop.support.diagnostics import ArgumentError, CompileError, expect
from polyscop.support.entry import entry_point


@entry_point
def c_function(
    schedule: Schedule, name: str | None = None, *, cpu: str | None = None, threads: int = 1
) -> str:
    """A C file with one function: run-time tests, the schedule's loops, and the original ones as fallback.

    It has the source's parameters if C can say all that the source's function does. Otherwise it is only the
    SCoP, and takes what that reads. Its results have the bits of `compile(schedule, cpu=cpu)`.
    """
    expect(schedule, Schedule, "the schedule", "a Schedule")
    expect(name, str | None, "the name", "a string")
    expect(cpu, str | None, "cpu", "a name")
    expect(threads, int, "threads", "a number")
    if name is not None and Identifiers().fresh(name) != name.strip("_"):
        raise ArgumentError(f"{name!r} cannot be the name of a C function")
    if threads < 1:
        raise ArgumentError(f"the number of threads must be at least 1, not {threads}")
    schedule.scop.require_code("write as C")
    target = Target.named(cpu or "native")
    try:
        routine = checked_routine(schedule, target, threads, may_round(schedule))
        text = function_text(routine, name, target.has_fma)
    except CannotGenerate as reason:
        raise CompileError(f"{schedule.scop.location}: the loops cannot be written as C: {reason}") from None
    for refusal in dict.fromkeys(routine.refusals):
        warnings.warn(f"{schedule.scop.location}: {refusal}", stacklevel=3)
    return text

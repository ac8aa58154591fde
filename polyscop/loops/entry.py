"""The loop IR of a schedule, as text."""

from polyscop.loops.building import build_routine
from polyscop.loops.printer import routine_text
from polyscop.native import Target
from polyscop.schedule import Schedule
from polyscop.support.diagnostics import expect
from polyscop.support.entry import entry_point


@entry_point
def loop_ir(schedule: Schedule, *, cpu: str | None = None, threads: int = 1) -> str:
    """The loops that `compile(schedule)` checks and emits, after packing, tiles and registers."""
    expect(schedule, Schedule, "the schedule", "a Schedule")
    schedule.scop.require_code("lower")
    expect(cpu, str | None, "cpu", "a name")
    expect(threads, int, "threads", "a number")
    return routine_text(build_routine(schedule.executable, Target.named(cpu or "native"), threads))

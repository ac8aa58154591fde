"""The automatic scheduler's choice, as a Schedule to print, change or compile."""

from polyscop.autoschedule import choose_schedule
from polyscop.native import Target
from polyscop.schedule.schedule import Schedule
from polyscop.scop import Scop
from polyscop.support.diagnostics import expect
from polyscop.support.entry import entry_point


@entry_point
def auto_schedule(
    scop: Scop, *, cpu: str | None = None, threads: int = 1, reassociate: bool = False
) -> Schedule:
    """The order that the automatic pipeline gives this SCoP: the original, if it finds none better."""
    original = Schedule(scop, reassociate=reassociate)
    expect(cpu, str | None, "cpu", "a name")
    target = Target.named(cpu or "native")
    chosen = choose_schedule(scop, target, threads, reassociate).schedule
    return original if chosen is None else chosen.relative_to(scop)

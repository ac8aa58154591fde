"""The choice of the automatic scheduler, or of isl's, as a Schedule to print, change or compile."""

from polyscop.autoschedule import choose_schedule
from polyscop.autoschedule.isl_scheduler import isl_placements
from polyscop.autoschedule.stated import choose_for_stated
from polyscop.native import Target
from polyscop.schedule.placement import placement_text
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
    if scop.executable:
        below = auto_schedule(scop.executable, cpu=cpu, threads=threads, reassociate=reassociate)
        return below.at_source_level(scop)
    expect(cpu, str | None, "cpu", "a name")
    target = Target.named(cpu or "native")
    if not scop.has_code:
        chosen = choose_for_stated(scop, target, threads)
    else:
        chosen = choose_schedule(scop, target, threads, reassociate).schedule
    return original if chosen is None else chosen


@entry_point
def isl_schedule(scop: Scop, *, reassociate: bool = False) -> Schedule:
    """The order that isl's own scheduler finds once scalars are expanded. It has no tiles or directives."""
    start = Schedule(scop, reassociate=reassociate).expand()
    if scop.executable:
        return isl_schedule(scop.executable, reassociate=reassociate).at_source_level(scop)
    model, found = start.scop, start.scop.dependences()
    placements = isl_placements(model, found.without_reductions if reassociate else found.all)
    if not placements:
        return start
    schedule = start.unchecked().order(*(placement_text(model, placement) for placement in placements))
    return schedule.contract().checked()

"""Orders for a SCoP's instances: by hand or automatic, and always checked against its dependences."""

from polyscop.schedule.legality import IllegalSchedule
from polyscop.schedule.schedule import Schedule

__all__ = ["IllegalSchedule", "Schedule"]

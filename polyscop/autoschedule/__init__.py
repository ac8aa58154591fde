"""The automatic scheduler: a search over loop orders, tiles and register tiles, led by a cost model."""

from polyscop.autoschedule.choice import Choice, choose_schedule
from polyscop.autoschedule.reassociation import permit_reassociation

__all__ = ["Choice", "choose_schedule", "permit_reassociation"]

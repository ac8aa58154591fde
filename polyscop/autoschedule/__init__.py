"""The automatic scheduler: a search over loop orders, tiles and register tiles, led by a cost model."""

from polyscop.autoschedule.choice import Decision, choose_schedule
from polyscop.autoschedule.reassociation import permit_reassociation

__all__ = ["Decision", "choose_schedule", "permit_reassociation"]

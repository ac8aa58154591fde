"""The dependences of a SCoP: pairs of statement instances that must stay in their order."""

from __future__ import annotations

from typing import TYPE_CHECKING

from polyscop.scop.budget import budget
from polyscop.scop.flow import KINDS, flows, union
from polyscop.scop.kinds import AccessKind

if TYPE_CHECKING:
    from polyscop.scop.model import Scop

FLOW_OPERATIONS = 3_000_000


class Dependences:
    """Relations from the earlier instance to the later. They hold under the SCoP's assumptions."""

    def __init__(self, scop: Scop, memory_based: bool = False) -> None:
        self.scop, self.memory_based = scop, memory_based
        with budget(FLOW_OPERATIONS, f"computing the dependences of the loops at {scop.location}"):
            self.flows = flows(scop, lambda access: access.kind is AccessKind.MUST_WRITE and not memory_based)
            self.raw, self.war, self.waw = (self.flows[k].range_factor_domain().coalesce() for k in KINDS)
            self.all = union((self.raw, self.war, self.waw)).coalesce()

    def __str__(self) -> str:
        relations = zip(KINDS, (self.raw, self.war, self.waw), strict=True)
        return "\n".join(f"\t{kind} dependences:\n\t\t{relation}" for kind, relation in relations)

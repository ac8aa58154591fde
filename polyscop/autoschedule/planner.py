"""What a strategy may ask of the search that calls it."""

from typing import Protocol

from polyscop.autoschedule.group import Group
from polyscop.autoschedule.plan import Plan
from polyscop.native import Target


class Planner(Protocol):
    target: Target

    @property
    def plain(self) -> "Planner": ...

    def best(self, group: Group) -> Plan | None: ...

    def cheapest(self, plans: list[Plan], group: Group) -> Plan | None: ...

    def distributed(self, group: Group) -> list[tuple[Group, Plan]] | None: ...

"""What a strategy may ask of the search that calls it."""

from typing import Protocol

from polyscop.native import Target
from polyscop.schedule.auto.group import Group
from polyscop.schedule.auto.plan import Plan


class Planner(Protocol):
    target: Target

    def best(self, group: Group) -> Plan | None: ...

    def cheapest(self, plans: list[Plan], group: Group) -> Plan | None: ...

    def distributed(self, group: Group) -> list[tuple[Group, Plan]] | None: ...

"""One SCoP with its scalars rewritten to different degrees. Each form is made when it is first needed."""

from collections.abc import Callable
from contextlib import suppress

from polyscop.schedule.scalars import (
    expand_in_place,
    privatize_scalars,
    remove_scalar_dependences,
    tidy_scalars,
)
from polyscop.schedule.witness import IllegalSchedule
from polyscop.scop import Scop
from polyscop.scop.model import Origin
from polyscop.support.entry import cached_result


class Variants:
    def __init__(self, original: Scop) -> None:
        self.original = original

    @cached_result
    def tidy(self) -> Scop:
        """With one cell for each variable of the source."""
        return tidy_scalars(self.original)

    @cached_result
    def mapped(self) -> Scop:
        """With scalars in the array elements that they end up in, or else in temporaries."""
        return remove_scalar_dependences(self.original)

    @cached_result
    def private(self) -> Scop:
        """With temporaries alone. Every dependence that is left is one of the user's."""
        return privatize_scalars(self.original)

    @cached_result
    def expanded(self) -> Scop:
        """With temporaries, and with every statement and access that the original has."""
        return expand_in_place(self.original)

    def first_legal(self, check: Callable[[Scop], None]) -> Scop:
        """The cheapest form that passes `check`. If none does, raise a refusal that no rewrite can lift."""
        try:
            check(self.original)
            return self.original
        except IllegalSchedule as refusal:
            if refusal.witness is not None and refusal.witness.sink_access.array.origin is Origin.EXPLICIT:
                raise
        if self.original.level != "ir":  # Recomputing a value must not excuse a wrong order of the source's.
            check(self.expanded)
        with suppress(IllegalSchedule):
            check(self.mapped)
            return self.mapped
        try:
            check(self.private)
        except IllegalSchedule:
            if self.original.level == "ir":
                raise
            return self.expanded
        return self.private

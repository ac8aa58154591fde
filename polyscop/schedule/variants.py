"""One SCoP with its scalars rewritten to different degrees. Each form is made when it is first needed."""

from collections.abc import Callable
from functools import cached_property

from polyscop.schedule.scalars import remove_scalar_dependences, tidy_scalars
from polyscop.schedule.witness import IllegalSchedule
from polyscop.scop.model import Origin, Scop


class Variants:
    def __init__(self, original: Scop) -> None:
        self.original = original

    @cached_property
    def tidy(self) -> Scop:
        """With one cell for each variable of the source."""
        return tidy_scalars(self.original)

    @cached_property
    def expanded(self) -> Scop:
        """With as few dependences through scalars as possible."""
        return remove_scalar_dependences(self.original)

    def first_legal(self, check: Callable[[Scop], None]) -> Scop:
        """The least rewritten form that passes. If none does, raise the refusal that says the most."""
        try:
            check(self.original)
            return self.original
        except IllegalSchedule as first:
            witness = first.witness
            if witness is not None and witness.sink_access.array.origin is Origin.EXPLICIT:
                raise  # No rewrite of scalars removes a dependence on memory.
        check(self.expanded)
        return self.expanded

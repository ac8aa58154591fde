"""A SCoP as users and later stages hold it: its model, with methods for what is computed from that."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import islpy as isl

from polyscop.analysis.marked import Mark
from polyscop.scop.dependences.queries import Dependences, dependences_of
from polyscop.scop.exchange.jscop import to_jscop
from polyscop.scop.exchange.serialization import Json, scop_to_json
from polyscop.scop.model import Model
from polyscop.scop.printing.text import scop_text
from polyscop.scop.stated.builder import stated_model
from polyscop.scop.stated.inputs import Maps, Sets
from polyscop.support.entry import entry_point


@dataclass(frozen=True, eq=False)
class Scop(Model):
    """A static control part: loops whose bounds and subscripts the polyhedral model describes."""

    mark: Mark | None = None  # The region of the source that it is, if that was marked.
    _source: Scop | None = field(default=None, repr=False)  # `replace` hands it on to every rewritten model.

    @staticmethod
    @entry_point
    def from_isl(
        domain: Sets,
        reads: Maps = (),
        writes: Maps = (),
        schedule: Maps | isl.Schedule | None = None,
        *,
        may_writes: Maps = (),
        context: Sets = (),
        name: str = "model",
    ) -> Scop:
        """A model with no code, from isl text, islpy objects or lists of them.

        `schedule` is the original order, as a map or a tree; a single statement needs none. `context` says
        what is known of the parameters. Raises `InputError` if the parts do not make a model.
        """
        scop = stated_model(Scop, name, domain, reads, writes, may_writes, schedule, context)
        return replace(scop, _source=scop)

    @property
    def source(self) -> Scop:
        """The model of the code as it was written, before any rewrite."""
        return self._source or self

    def __str__(self) -> str:
        return scop_text(self)

    def dependences(self, *, memory_based: bool = False) -> Dependences:
        """Which instances must stay in order. Raises `BudgetExceeded` if that is too hard to tell."""
        return dependences_of(self, memory_based)

    def to_json(self) -> Json:
        """The model as plain data, with isl objects as text."""
        return scop_to_json(self)

    def to_jscop(self) -> Json:
        """The model in the form that Polly imports."""
        return to_jscop(self, self.schedule)

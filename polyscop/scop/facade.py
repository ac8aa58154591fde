"""A SCoP as users and later stages hold it: its model, with methods for what is computed from that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import islpy as isl

from polyscop.analysis.marked import Mark
from polyscop.polyhedra.budget import budget
from polyscop.scop import limits
from polyscop.scop.dependences.queries import Dependences, dependences_of
from polyscop.scop.exchange.jscop import to_jscop
from polyscop.scop.exchange.openscop_reader import OpenModel, OpenScopSource, one_model
from polyscop.scop.exchange.openscop_writer import Body, to_openscop
from polyscop.scop.exchange.serialization import Json, scop_to_json
from polyscop.scop.kinds import AccessKind
from polyscop.scop.model import Model
from polyscop.scop.printing.text import scop_text
from polyscop.scop.stated.builder import stated_model
from polyscop.scop.stated.inputs import Maps, Sets
from polyscop.support.diagnostics import InputError
from polyscop.support.entry import entry_point


@dataclass(frozen=True, eq=False)
class Scop(Model):
    """A static control part: loops whose bounds and subscripts the polyhedral model describes."""

    mark: Mark | None = None  # The region of the source that it is, if that was marked.
    bodies: Mapping[str, Body] = field(default_factory=dict, repr=False)  # Of statements from OpenScop.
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

    @staticmethod
    @entry_point
    def from_openscop(source: OpenScopSource, index: int | None = None) -> Scop:
        """A model with no code, from an OpenScop file or its text. `index` picks one of several, from 0."""
        return scop_of(one_model(source, index))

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

    def to_openscop(self) -> str:
        """The model as the text of an OpenScop file."""
        return to_openscop(self, self.schedule, self.bodies)


@entry_point
def scop_of(model: OpenModel) -> Scop:
    """The model that a part of an OpenScop file describes."""
    with budget(limits.MAX_OPERATIONS, f"reading {model.place}"):
        model = replace(model, statements=[each.with_tile_dimensions() for each in model.statements])
    try:
        scop = Scop.from_isl(
            [statement.domain for statement in model.statements],
            model.accesses(AccessKind.READ),
            model.accesses(AccessKind.MUST_WRITE),
            list(model.times.values()),
            may_writes=model.accesses(AccessKind.MAY_WRITE),
            context=model.context,
        )
    except InputError as error:
        raise InputError(f"{model.place_of(str(error))}: {error}") from None
    scop = replace(
        scop, bodies={each.name: each.body for each in model.statements if each.body}, _source=None
    )
    return replace(scop, _source=scop)

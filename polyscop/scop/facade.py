"""A SCoP as users and later stages hold it: its model, with methods for what is computed from that."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import overload

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import union
from polyscop.scop import limits
from polyscop.scop.dependences.queries import Dependences, dependences_of
from polyscop.scop.exchange.jscop import to_jscop
from polyscop.scop.exchange.openscop_reader import OpenModel, OpenScopSource, one_model
from polyscop.scop.exchange.openscop_writer import Body, to_openscop
from polyscop.scop.exchange.serialization import Json, scop_to_json
from polyscop.scop.kinds import AccessKind
from polyscop.scop.model import MemoryAccess, Model, Statement
from polyscop.scop.printing.text import scop_text
from polyscop.scop.source.arrays import SourceArrays
from polyscop.scop.source.executable import executable_model
from polyscop.scop.source.view import View
from polyscop.scop.stated.builder import stated_model
from polyscop.scop.stated.inputs import Maps, Sets
from polyscop.support.diagnostics import ArgumentError, InputError, expect
from polyscop.support.entry import entry_point


@dataclass(frozen=True, eq=False)
class Scop(Model):
    """A static control part: loops whose bounds and subscripts the polyhedral model describes."""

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

    @entry_point
    def at_level(self, level: str) -> Scop:
        """The model of the same code at the level "ir" or "source"."""
        check_level(level)
        if level == self.level:
            return self
        self.require_code(f"model at the level {level!r}")
        below = self.ir or self
        if level == "ir":
            return below
        if executable_model not in below.cache:
            below = below if below.statements is below.source.statements else below.source
            with budget(
                limits.MAX_OPERATIONS, f"recovering the source's view of the loops at {self.location}"
            ):
                below.cache[executable_model] = _as_own_source(executable_model(below))
        return source_view(below.cache[executable_model]).scop

    @overload
    def counterparts(self, part: Statement) -> tuple[Statement, ...]: ...
    @overload
    def counterparts(self, part: MemoryAccess) -> tuple[MemoryAccess, ...]: ...
    def counterparts(self, part: Statement | MemoryAccess) -> tuple[Statement | MemoryAccess, ...]:
        """What a statement or an access of either level is at the other. It may be nothing there."""
        expect(part, Statement | MemoryAccess, "the part", "a statement or an access")
        above, below = (_parts(self.at_level(level)) for level in ("source", "ir"))
        if part not in above and part not in below:
            raise ArgumentError(f"this {type(part).__name__} is not of the SCoP at {self.location}")
        return part.counterparts or tuple(own for own in above if part in own.counterparts)

    @entry_point
    def instance_map(self) -> isl.UnionMap:
        """From each instance of the IR level to the instances of the source level that it does a part of."""
        above = self.at_level("source")
        assert above.executable is not None
        view = source_view(above.executable)
        return union(
            isl.Map.from_pw_multi_aff(view.variables(theirs, own.name))
            .intersect_domain(theirs.domain)
            .intersect_range(own.domain)
            for own in above.statements
            for theirs in own.counterparts
        )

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
    bodies = {each.name: each.body for each in model.statements if each.body}
    texts = {name: body.text.removesuffix(";") for name, body in bodies.items()}
    statements = tuple(replace(each, text=texts.get(each.name, "")) for each in scop.statements)
    scop = replace(scop, bodies=bodies, statements=statements, _source=None)
    return replace(scop, _source=scop)


def check_level(level: object, granularity: object = None) -> None:
    """Refuse an unknown level, and a granularity where there is no choice of one."""
    if level == "source" and granularity is not None:
        raise ArgumentError("a granularity is for the IR level: the source level has the source's statements")
    if level not in ("ir", "source"):
        raise ArgumentError(f'the level must be "ir" or "source", not {level!r}')


@entry_point
def source_view(model: Scop, apart: Collection[str] = ()) -> View[Scop]:
    """The source level of an executable model or of a rewrite of one, with the way between the two."""
    original = model.source
    if (key := (View, frozenset(apart))) not in model.cache:
        with budget(limits.MAX_OPERATIONS, f"recovering the source's view of the loops at {model.location}"):
            if SourceArrays not in original.cache:
                original.cache[SourceArrays] = SourceArrays(original)
            view = View(model, original.cache[SourceArrays], apart)
        is_original = model is original and not apart
        view.scop = (
            _as_own_source(view.scop)
            if is_original
            else replace(view.scop, _source=source_view(original).scop)
        )
        model.cache[key] = view
    return model.cache[key]


def _as_own_source(scop: Scop) -> Scop:
    object.__setattr__(scop, "_source", scop)
    return scop


def _parts(scop: Scop) -> list[Statement | MemoryAccess]:
    return [*scop.statements, *(access for statement in scop.statements for access in statement.accesses)]

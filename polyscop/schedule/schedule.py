"""A SCoP with a legal order for its instances, and the ways to read and write such an order.

    Schedule(scop).interchange("j", "k").tile(i=32, k=32)

The steps come from `steps`, and their checking from `state`. People, scripts and the automatic scheduler
all call the same methods.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, TypeAlias

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import union
from polyscop.schedule import borders, source_level
from polyscop.schedule.flat import check_names, from_map
from polyscop.schedule.isl_text import read_isl
from polyscop.schedule.jscop_reader import JscopSource, jscop_document, read_schedule, statement_names
from polyscop.schedule.legality import check, instances
from polyscop.schedule.listing import listing
from polyscop.schedule.localizing import FILL
from polyscop.schedule.nest import Nest, from_tree, restrict
from polyscop.schedule.openscop import at_level_of, scattering
from polyscop.schedule.other_models import names_in, other_models, renumbered
from polyscop.schedule.placement import from_placements
from polyscop.schedule.replay import replay
from polyscop.schedule.rings import with_folded_subscripts
from polyscop.schedule.scalars.work_arrays import FINAL_COPY
from polyscop.schedule.script import Script, Step, read_script, write_script
from polyscop.schedule.state import first_legal
from polyscop.schedule.steps import READ_OPERATIONS, Steps
from polyscop.schedule.variants import Variants
from polyscop.schedule.witness import IllegalSchedule
from polyscop.scop import Scop
from polyscop.scop.exchange.jscop import to_jscop
from polyscop.scop.exchange.openscop_reader import OpenScopSource, one_model
from polyscop.scop.exchange.openscop_writer import to_openscop
from polyscop.scop.facade import source_view
from polyscop.support.diagnostics import BudgetExceeded, InputError, PolyscopError, expect
from polyscop.support.entry import entry_point

Order: TypeAlias = isl.Schedule | isl.UnionMap | isl.Map | str


class Schedule(Steps):
    """Steps name loops by their variables; `j#2` is the second `j` in `loops` and `j@7` the one on line 7."""

    @entry_point
    def __init__(self, scop: Scop, tree: Order | None = None, *, reassociate: bool = False) -> None:
        """`tree` is a schedule tree, a map from instances to times, or the isl text of either."""
        if not isinstance(scop, Scop):
            raise PolyscopError(f"a Schedule is made from one Scop, not from a {type(scop).__name__}")
        super().__init__(scop)
        start = self.allow_reassociation() if reassociate else self
        start = start if tree is None or tree is scop.schedule else start.order(tree)
        self._draft, self._result = start._draft, start._result

    @entry_point
    def order(self, order: Order, *others: str) -> Schedule:
        """Replace all loops and their directives: by an isl tree or map, or by placements."""
        if others or not isinstance(order, str) or "{" not in order:
            return self._order(order, *others)

        def take(start: Schedule, is_first_try: bool) -> Schedule:
            keeps_names = is_first_try or "domain:" not in order
            return start._order(order if keeps_names else renumbered(order, start._draft.model))

        return self._in_any_model(names_in(order), take)

    def _order(self, order: Order, *others: str) -> Schedule:
        model = self._draft.model
        with budget(READ_OPERATIONS * (len(model.statements) + 1), "reading a schedule"):
            if others or (isinstance(order, str) and "{" not in order and "->" in order):
                for text in (order, *others):
                    expect(text, str, "each placement", "a string")
                nest = self._read(
                    " ".join((order, *others)), lambda shown: from_placements(shown, (order, *others))
                )
                return self._after(Step("order", (order, *others)), order=nest)
            given = (
                read_isl(order, (isl.UnionMap, isl.Schedule), "the schedule")
                if isinstance(order, str)
                else order
            )
        if not isinstance(given, isl.Schedule | isl.UnionMap | isl.Map):
            raise PolyscopError(f"a schedule is an isl tree or map, not a {type(given).__name__}")
        given, text = given if isinstance(given, isl.Schedule) else union([given]), str(order)
        named = (given.get_domain() if isinstance(given, isl.Schedule) else given.domain()).universe()
        fitting = [r for r in self._readings(text) if named.is_subset(instances(r._draft.model).universe())]
        return first_legal(partial(reading._ordered, given, text) for reading in fitting or [self])

    def at_source_level(self, scop: Scop) -> Schedule:
        """The same steps for the source-level `scop`, if this is a schedule of its executable model."""

        def taken(with_helpers: bool) -> Schedule:
            schedule = Schedule(scop).unchecked()
            for step in self.steps:
                arguments = step.arguments
                if step.name == "order":
                    arguments = source_level.lifted_placements(schedule._draft.model, arguments, with_helpers)
                schedule = getattr(schedule, step.name)(*arguments, **step.named)
            return schedule.checked()

        with suppress(PolyscopError):
            return taken(with_helpers=False)
        return taken(with_helpers=True)

    @staticmethod
    @entry_point
    def from_script(scop: Scop, text: str | Script) -> Schedule:
        """Take the steps of a script, as `to_script` writes it. An error names the line at fault."""
        expect(text, str | Script, "a script", "its text")
        start = Schedule(scop)
        script = read_script(text) if isinstance(text, str) else text
        start = Schedule(scop.at_level(script.level)) if script.level else start
        if mismatch := script.mismatch(scop):
            raise InputError(mismatch)
        return replay(start, script)

    @entry_point
    def to_script(self) -> str:
        """The steps as text, one a line, to store or to edit."""
        return write_script(self._draft.subject, self.steps)

    @staticmethod
    @entry_point
    def from_jscop(scop: Scop, source: JscopSource, *, reassociate: bool = False) -> Schedule:
        """Read the schedule from a JSCoP file, or from its parsed JSON."""
        expect(scop, Scop, "the subject of a Schedule", "one Scop")
        name, document = jscop_document(source)
        return Schedule(scop, reassociate=reassociate)._in_any_model(
            set(statement_names(document)), lambda start, _: start._from_jscop(document, name)
        )

    def _from_jscop(self, document: Any, name: str) -> Schedule:
        attempts, mismatches = [], []
        for reading in self._readings(" ".join(statement_names(document))):
            try:
                times = read_schedule(reading._shown, document, name)
                attempts.append(partial(reading._ordered, times, str(times)))
            except InputError as mismatch:
                mismatches.append(mismatch)
        if not attempts:
            raise mismatches[0]
        return first_legal(attempts)

    def to_jscop(self) -> dict[str, Any]:
        """The JSCoP form, which has no place for unrolling, vectors or threads."""
        subject, model = self._draft.subject, self._shown
        subject = subject if subject.source is model.source else model.source
        known = {statement.name for statement in subject.statements}
        return to_jscop(subject if all(s.name in known for s in model.statements) else model, self.tree)

    @staticmethod
    @entry_point
    def from_openscop(
        scop: Scop, source: OpenScopSource, index: int | None = None, *, reassociate: bool = False
    ) -> Schedule:
        """Read the scattering of an OpenScop file, or of its text. `index` picks one of several SCoPs."""
        expect(scop, Scop, "the subject of a Schedule", "one Scop")
        model = one_model(source, index)
        scop = at_level_of(scop, model)
        return Schedule(scop, reassociate=reassociate).order(scattering(scop, model))

    def to_openscop(self) -> str:
        """The model under this order in OpenScop, which has no place for unrolling, vectors or threads."""
        subject, known = self._draft.subject, {statement.name for statement in self._draft.subject.statements}
        model = subject if all(statement.name in known for statement in self.scop.statements) else self.scop
        return to_openscop(model, self.tree, subject.bodies)

    def to_c(self) -> str:
        """The loop nest as pseudocode in the style of C. `polyscop.c_function` gives C that builds."""
        return self._listing(python=False)

    def to_python(self) -> str:
        return self._listing(python=True)

    def __str__(self) -> str:
        return self.to_c()

    def __repr__(self) -> str:
        return f"<Schedule for {self._draft.model.location}: {', '.join(self.loops)}>"

    @property
    def _shown(self) -> Scop:
        """The model after the steps so far, in the terms of the one that the user gave."""
        return source_view(self._draft.model).scop if self._is_source_level else self._draft.model

    def _read(self, text: str, read: Callable[[Scop], Nest]) -> Nest:
        """The nest that `read` makes of an order with this `text`, which is in the user's terms."""
        if not self._is_source_level:
            return read(self._draft.model)
        view = source_level.view_for(self._draft.model, text)
        return source_level.lowered(view, read(view.scop))

    def _ordered(self, given: isl.Schedule | isl.UnionMap, text: str) -> Schedule:
        """Take a tree or a map. It is checked at once, since steps rely on each instance being there."""
        model = self._draft.model
        with budget(READ_OPERATIONS * (len(model.statements) + 1), "reading a schedule"):
            if isinstance(given, isl.Schedule):
                check_names(self._shown, given.get_domain(), given.get_domain().get_space())
                order = self._read("", partial(from_tree, tree=given)) if self._is_source_level else given
            else:
                order = self._read(text, partial(from_map, times=given))
        return first_legal([partial(self._after, Step("order", (text,)), order=order)])

    def _in_any_model(self, names: set[str], take: Callable[[Schedule, bool], Schedule]) -> Schedule:
        """Let `take` apply an order with these statements: here, or else to another model of the same code.

        Its second argument says whether this is the first try.
        """
        draft = self._draft
        try:
            return take(self, True)
        except (InputError, IllegalSchedule) as error:
            is_settled = draft.model is not draft.subject or draft.guards or self._earlier
            if not names or _breaks_dependence(error) or is_settled:
                raise
            for model in other_models(draft.subject, names):
                other = replace(draft, variants=Variants(model), order=model.schedule)
                try:
                    return take(self._with(other, self._checks_each_step), False)
                except (InputError, IllegalSchedule) as refusal:
                    if _breaks_dependence(refusal):
                        raise refusal from None
            raise

    def _readings(self, text: str) -> Iterator[Schedule]:
        """This schedule, and its rewrites if `text` names statements that only those have.

        That is so for the tree or JSCoP of an automatic schedule, which do not say which steps made them.
        """
        yield self
        if not any(part in text for part in (borders.BORDER, FINAL_COPY, FILL)):
            return
        draft = self._draft
        start = self._with(replace(draft, order=draft.model.schedule), checks_each_step=False)
        rewrites = [start, start.expand()]
        if scratch := [a.name for a in draft.model.arrays if re.search(rf"{FINAL_COPY}{a.name}_\d+\b", text)]:
            with suppress(PolyscopError):
                rewrites += [private := start.privatize(*scratch), private.expand()]
        if FILL in text:
            with suppress(PolyscopError):
                rewrites.append(start.localize().expand())
        for windows, rewrite in product((False, True), list(rewrites)):
            if borders.split_borders(rewrite._draft.model, windows) is not rewrite._draft.model:
                rewrites.append(rewrite.split_borders(windows))
        for rewrite in rewrites[2:]:
            yield rewrite._with(rewrite.contract()._draft, self._checks_each_step)

    @entry_point
    def _listing(self, python: bool) -> str:
        (scop, _), variants = self._checked(), self._draft.variants
        if scop.level != "ir":
            scop = source_level.for_listing(scop)
        elif scop.statements is variants.original.statements:  # Prefer one scalar for each source variable.
            with suppress(IllegalSchedule, BudgetExceeded):
                check(variants.tidy, self.tree, reassociate=self.reassociate)
                scop = replace(variants.tidy, assumptions=scop.assumptions)
        return listing(with_folded_subscripts(scop), restrict(self._nest, scop), python)


def _breaks_dependence(error: PolyscopError) -> bool:
    """Whether the order was refused although it fits the model."""
    return isinstance(error, IllegalSchedule) and error.witness is not None

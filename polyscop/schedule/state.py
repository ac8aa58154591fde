"""What a schedule consists of, and when it is checked.

A draft is checked first against the SCoP as it is, and then with its scalars forwarded, mapped onto arrays
or expanded. So a scalar that is only a temporary never makes a step illegal.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from typing import Any, Self, TypeVar

import islpy as isl

from polyscop.polyhedra.budget import budget
from polyscop.schedule import selection, source_level
from polyscop.schedule.draft import Draft, check_draft
from polyscop.schedule.legality import CHECK_OPERATIONS, without_illegal_marks
from polyscop.schedule.marks import Parallel
from polyscop.schedule.nest import Nest, paths, restrict, to_tree
from polyscop.schedule.script import Step
from polyscop.schedule.variants import Variants
from polyscop.schedule.witness import IllegalSchedule
from polyscop.scop import Scop
from polyscop.scop.facade import source_view
from polyscop.support.entry import entry_point


class State:
    """The part of `Schedule` that holds a draft and the result of checking it."""

    def __init__(self, scop: Scop) -> None:
        model = scop.executable or scop
        self._draft = Draft(scop, Variants(model), model.schedule)
        self._earlier: tuple[Self, ...] = ()  # The cases before this one.
        self._checks_each_step = True
        self._result: tuple[Scop, isl.Schedule] | None = None  # Once the draft is checked.

    @property
    def scop(self) -> Scop:
        """The SCoP that `tree` orders: the given one, or that with its storage rewritten and its guards."""
        scop, _ = self._checked()
        if not self._is_source_level:
            return scop
        shown, guards = source_view(self._draft.model).scop, self._draft.guards
        return replace(shown, assumptions=shown.assumptions + guards) if guards else shown

    @property
    @entry_point
    def tree(self) -> isl.Schedule:
        _, tree = self._checked()
        if not self._is_source_level:
            return tree
        return self.scop.schedule if self._draft.is_source_order else to_tree(self.nest)

    @property
    def executable(self) -> Self:
        """The schedule that code is generated from: this one, unless it is of the source level."""
        if (subject := self._draft.subject.executable) is None:
            return self
        schedule = self._with(replace(self._draft, subject=subject), self._checks_each_step)
        schedule._result = self._checked()
        schedule._earlier = tuple(case.executable for case in self._earlier)
        return schedule

    @property
    def reassociate(self) -> bool:
        """Whether a reduction's updates may change their order, and so its rounding."""
        return self._draft.reassociate

    @property
    def steps(self) -> tuple[Step, ...]:
        """Those that led here from the source order."""
        earlier = (step for case in self._earlier for step in (*case.steps, Step("otherwise")))
        return (*earlier, *self._draft.steps)

    @property
    def cases(self) -> tuple[Self, ...]:
        """The schedules that `otherwise` has joined, each on its own. All else here is about the last one."""
        last = self._with(self._draft, self._checks_each_step)
        last._earlier = ()
        return (*self._earlier, last)

    @property
    def loops(self) -> list[str]:
        """A label for each loop, in the order of the printed nest."""
        return list(selection.labels(self._nest).values())

    @property
    @entry_point
    def nest(self) -> Nest:
        """The loops as a tree, around the instances of `scop`. Before a check, around all that steps see."""
        if self._is_source_level:
            with budget(CHECK_OPERATIONS, "reading a schedule"):
                return source_level.lifted(source_view(self._draft.model), self._nest)
        return restrict(self._nest, self.scop) if self._checks_each_step else self._nest

    @property
    def is_parallel(self) -> bool:
        """Whether any loop, of any case, is to be shared among threads."""
        return any(Parallel() in path[-1].directives for case in self.cases for path in paths(case._nest))

    def granted(self) -> tuple[isl.Schedule, list[str]]:
        """`tree` with only legal marks, for code generation, and a remark on each that was left out."""
        if self._draft.has_unchecked_marks:
            return without_illegal_marks(self.scop, self.tree, self.reassociate)
        return self.tree, []

    def unchecked(self) -> Self:
        """The same schedule, but later steps are checked together: by `checked`, or when it is used."""
        return self._with(self._draft, checks_each_step=False)

    def checked(self) -> Self:
        """The same schedule, with each later step checked. Raises `IllegalSchedule` if it is not legal."""
        self._checked()
        return self._with(self._draft, checks_each_step=True)

    @property
    def _nest(self) -> Nest:
        return self._draft.nest

    @property
    def _is_source_level(self) -> bool:
        return self._draft.subject.executable is not None

    @entry_point
    def _checked(self) -> tuple[Scop, isl.Schedule]:
        if self._result is None:
            try:
                self._result = check_draft(self._draft)
            except IllegalSchedule as refusal:
                if not self._is_source_level:
                    raise
                with budget(CHECK_OPERATIONS, "checking a schedule"):
                    refusal = source_level.lifted_refusal(source_view(self._draft.model), self._nest, refusal)
                raise refusal from None
        return self._result

    def _with(self, draft: Draft, checks_each_step: bool) -> Self:
        schedule = copy(self)
        schedule._draft, schedule._checks_each_step = draft, checks_each_step
        schedule._result = self._result if draft is self._draft else None
        return schedule

    def _after(self, step: Step, draft: Draft | None = None, **changes: Any) -> Self:
        """The schedule that `step` leads to by making these changes to the draft."""
        draft = replace(draft or self._draft, steps=(*self._draft.steps, step), **changes)
        schedule = self._with(draft, self._checks_each_step)
        if self._checks_each_step:
            schedule._checked()
        return schedule

    def _restarted(self) -> Self:
        return type(self)(self._draft.subject)


_Schedule = TypeVar("_Schedule", bound=State)


def first_legal(attempts: Iterable[Callable[[], _Schedule]]) -> _Schedule:
    """The result of the first attempt that is legal; else raise the refusal of the first."""
    refusals = []
    for attempt in attempts:
        try:
            schedule = attempt()
            schedule._checked()
            return schedule
        except IllegalSchedule as refusal:
            refusals.append(refusal)
    raise refusals[0]

"""Take the steps of a script. Legality is checked once, at the end; only a failure needs more checks."""

import inspect
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol, Self, TypeVar

import islpy as isl

from polyscop.schedule.script import Script, Step
from polyscop.schedule.witness import IllegalSchedule
from polyscop.support.diagnostics import BudgetExceeded, InputError, PolyscopError


class _Checkable(Protocol):
    """What a replay needs of a `Schedule`, besides a method for each step."""

    def unchecked(self) -> Self: ...

    def checked(self) -> Self: ...


AnySchedule = TypeVar("AnySchedule", bound=_Checkable)


def replay(start: AnySchedule, script: Script) -> AnySchedule:
    """`start` after the script's steps. The message of any error begins with the line at fault."""
    schedule, results = start.unchecked(), dict[int, AnySchedule]()
    for line, step in script.steps.items():
        try:
            with _blaming(script.place(line)):
                schedule = results[line] = _take(schedule, step)
        except IllegalSchedule:
            _check_last(script, results)
            raise
    _check_last(script, results)
    return schedule.checked()


def _take(schedule: AnySchedule, step: Step) -> AnySchedule:
    method = getattr(schedule, step.name)
    try:
        inspect.signature(method).bind(*step.arguments, **step.named)
    except TypeError as error:
        raise InputError(f"{step.name}: {error}") from None
    result: AnySchedule = method(*step.arguments, **step.named)
    return result


def _check_last(script: Script, results: dict[int, AnySchedule]) -> None:
    """If the last of `results` is illegal, blame a line that turned a legal schedule into an illegal one."""

    def check(line: int) -> None:
        with _blaming(script.place(line)):
            results[line].checked()

    def is_illegal(line: int) -> bool:
        try:
            check(line)
        except IllegalSchedule:
            return True
        return False

    lines = list(results)
    if lines and is_illegal(lines[-1]):
        check(lines[bisect_left(lines, True, hi=len(lines) - 1, key=is_illegal)])


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except IllegalSchedule as error:
        raise IllegalSchedule(f"{place}: {error}", error.witness, error.tree) from None
    except BudgetExceeded as error:
        raise BudgetExceeded(f"{place}: {error}") from None
    except (PolyscopError, isl.Error) as error:
        raise InputError(f"{place}: {error}") from None

"""The factor by which the user has raised all work budgets.

It holds for the whole process. Child processes get it with each call, and the caches of whatever a budget
can decide have it in their keys.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import TypeVar

from polyscop.support.errors import ArgumentError

Result = TypeVar("Result")

MAX_FACTOR = 10_000
_VARIABLE = "POLYSCOP_BUDGET"
_factors: dict[object, float] = {}  # Of the open `work_budget` blocks, the latest last.


@contextmanager
def work_budget(factor: float) -> Iterator[None]:
    """Within the `with` block, let every analysis do `factor` times its usual work before it gives up."""
    if not isinstance(factor, Real) or not 0 < float(factor) <= MAX_FACTOR:
        raise ArgumentError(f"a budget is a factor above 0 and at most {MAX_FACTOR}, not {factor!r}")
    block = object()
    _factors[block] = float(factor)
    try:
        yield
    finally:
        del _factors[block]


def budget_factor() -> float:
    """That of the latest `work_budget` block, else the one in the environment, else 1."""
    if factors := list(_factors.values()):
        return factors[-1]
    text = os.environ.get(_VARIABLE) or "1"
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= MAX_FACTOR:
        raise ArgumentError(f"{_VARIABLE} must be a factor above 0 and at most {MAX_FACTOR}, not {text!r}")
    return float(text)


def call_with_budget(factor: float, function: Callable[..., Result], *arguments: object) -> Result:
    with work_budget(factor):
        return function(*arguments)


def how_to_raise() -> str:
    """Advice for a message about a spent budget; empty if it cannot be raised any further."""
    more = min(MAX_FACTOR, max(10, round(10 * budget_factor())))
    advice = (
        f"allow more work with `--budget {more}`, or in Python under `with polyscop.work_budget({more}):`"
    )
    return advice if more > budget_factor() else ""

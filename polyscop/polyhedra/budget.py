"""Bound the work of isl, so that a hard problem gives `BudgetExceeded` and never a hang or half an answer."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from math import ceil

import islpy as isl

from polyscop.polyhedra.watchdog import CALL_SECONDS, watchdog
from polyscop.support.diagnostics import BudgetExceeded
from polyscop.support.effort import budget_factor, how_to_raise
from polyscop.support.entry import lock

SECONDS_PER_OPERATION = 2e-6  # Above the usual, so that the count decides unless numbers explode.
_open_limits: list[int] = []


def _is_spent() -> bool:
    try:
        isl.Val.zero(isl.DEFAULT_CONTEXT)
    except isl.Error:
        return True
    return False


def _start(operations: int) -> None:
    isl.DEFAULT_CONTEXT.reset_operations()
    if not _open_limits:
        isl.DEFAULT_CONTEXT.resume()
    isl.DEFAULT_CONTEXT.set_max_operations(operations)


@contextmanager
def budget(operations: int, task: str) -> Iterator[None]:
    """Limit the `with` block to so many isl operations. `task` completes "budget exceeded while ...".

    The user's `work_budget` multiplies the limit. After an inner budget, the outer one starts afresh, unless
    time has run out.
    """
    factor = budget_factor()
    operations, call_seconds = ceil(operations * factor), ceil(CALL_SECONDS * max(1, factor))
    with lock:
        _open_limits.append(operations)
        try:
            try:
                with (
                    watchdog(operations * SECONDS_PER_OPERATION + 2, call_seconds)
                    if len(_open_limits) == 1
                    else nullcontext()
                ):
                    _start(operations)
                    yield
            except (isl.Error, TypeError):  # The latter from islpy's implicit conversions.
                if not _is_spent():
                    raise
            if _is_spent():  # Some isl functions return a partial result rather than fail.
                raise BudgetExceeded(
                    "; ".join(filter(None, (f"work budget exceeded while {task}", how_to_raise())))
                )
        finally:
            _open_limits.pop()
            _start(_open_limits[-1] if _open_limits else 0)

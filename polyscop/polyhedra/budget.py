"""Bound the work of isl, so that a hard problem gives `BudgetExceeded` and never a hang or half an answer."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import islpy as isl

from polyscop.polyhedra.watchdog import watchdog
from polyscop.support.diagnostics import BudgetExceeded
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

    After an inner budget, the outer one starts afresh, unless time has run out.
    """
    with lock:
        _open_limits.append(operations)
        try:
            try:
                with (
                    watchdog(operations * SECONDS_PER_OPERATION + 2)
                    if len(_open_limits) == 1
                    else nullcontext()
                ):
                    _start(operations)
                    yield
            except (isl.Error, TypeError):  # The latter from islpy's implicit conversions.
                if not _is_spent():
                    raise
            if _is_spent():  # Some isl functions return a partial result rather than fail.
                raise BudgetExceeded(f"work budget exceeded while {task}")
        finally:
            _open_limits.pop()
            _start(_open_limits[-1] if _open_limits else 0)

"""What surrounds a call from the user's code into the analyses.

Functions are parsed and analysed on demand, and all threads share one isl context with one quota. So one
thread works at a time. That costs little, since the analyses do not release the GIL anyway.
"""

import gc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from polyscop.support.errors import InputError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

lock = threading.RLock()
_OBJECTS_PER_COLLECTION = 100_000


def _await_turn() -> None:
    """Python forks even if this raises, and the child would find the lock taken for ever."""
    while True:
        with suppress(KeyboardInterrupt):
            lock.acquire()
            return


os.register_at_fork(before=_await_turn, after_in_parent=lock.release, after_in_child=lock.release)


def entry_point(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run `function` under the lock, and refuse input that is too deep for Python's stack."""

    @wraps(function)
    def entered(*arguments: Parameters.args, **named: Parameters.kwargs) -> Result:
        try:
            with lock:
                return function(*arguments, **named)
        except RecursionError:
            raise InputError("the program has types or constants that are nested too deeply") from None

    return entered


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Put off Python's garbage collection, which would go over the same IR again and again as it is built."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and max(thresholds[0], _OBJECTS_PER_COLLECTION))
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class cached_result(cached_property[Result]):
    """A cached property that is an entry point, and that only one thread computes."""

    def __init__(self, function: Callable[[Any], Result]) -> None:
        super().__init__(entry_point(function))

    def _look_up(self, instance: Any, owner: type | None = None) -> Any:
        with lock:
            return super().__get__(instance, owner)

    if not TYPE_CHECKING:  # The types are those of the base class.
        __get__ = _look_up

"""What surrounds a call from the user's code into the analyses.

Functions are parsed and analysed on demand, and all threads share one isl context with one quota. So one
thread works at a time, which costs nothing: none of this work releases the GIL.
"""

import os
import threading
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, ParamSpec, TypeVar

from polyscop.diagnostics import InputError

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

lock = threading.RLock()
os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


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


class cached_result(cached_property[Result]):
    """A cached property that is an entry point. Python 3.11 would take a lock of its own first."""

    def __init__(self, function: Callable[[Any], Result]) -> None:
        super().__init__(entry_point(function))
        self.lock = lock

"""Keep a process that compiles for hours from growing.

islpy loses a few bytes for every object that a call consumes, about half a megabyte for each second of work.
What needs no isl object afterwards can be done elsewhere. So once this process has spent some seconds on
such jobs, further ones go to the child process of `native`, which is replaced now and then. A short run
never pays for importing polyscop twice.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from polyscop import native
from polyscop.ir import Function, read_module
from polyscop.scop import Scop, find_scops
from polyscop.scop.extents import certain_extents

Result = TypeVar("Result")

SECONDS_IN_PROCESS = 15.0
_REMEMBERED_FUNCTIONS = 128
_seconds_spent = 0.0


def contained(job: Callable[..., Result], *arguments: object) -> Result:
    """`job(*arguments)`. The job must have no effects, and it, its arguments and its result must pickle."""
    global _seconds_spent
    if _seconds_spent >= SECONDS_IN_PROCESS:
        return native.call_in_child(job, *arguments)
    start = time.thread_time()
    try:
        return job(*arguments)
    finally:
        _seconds_spent += time.thread_time() - start


@dataclass(frozen=True)
class SizeCheck:
    """The `Extents` of a function, whose module has this text. Its model is built when a call needs it."""

    text: str
    function: Function
    scops: Callable[[], Sequence[Scop]]

    def __call__(self, integers: Mapping[int, int]) -> dict[int, tuple[int, int]]:
        return contained(self._extents, integers)

    def _extents(self, integers: Mapping[int, int]) -> dict[int, tuple[int, int]]:
        return certain_extents(self.function, self.scops(), integers)

    def __reduce__(self) -> tuple[Any, ...]:
        return _size_check_in_child, (self.text, self.function.name)


@lru_cache(_REMEMBERED_FUNCTIONS)
def _size_check_in_child(text: str, name: str) -> SizeCheck:
    [function] = (each for each in read_module(text).functions if each.name == name)
    scops = find_scops(function).scops
    return SizeCheck(text, function, lambda: scops)

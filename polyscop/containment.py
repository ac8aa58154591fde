"""Keep a process that compiles for hours from growing.

islpy loses a few bytes for every object that a call consumes, about half a megabyte for each second of work.
So the jobs that hand back no isl object are done in a child process, which is replaced now and then: the
pipeline, `explain`, and the size checks of calls. A process that ends soon, as a command does, has no need
of that and says so with `in_this_process`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

from polyscop.ir import Function, read_module
from polyscop.native.isolation import llvm_service
from polyscop.scop import Scop, find_scops
from polyscop.scop.extents import certain_extents
from polyscop.support.diagnostics import CompileError
from polyscop.support.processes import ChildFailed, Service

Result = TypeVar("Result")

_REMEMBERED_FUNCTIONS = 128
_is_apart = ContextVar("is_apart", default=True)
_service = Service(__name__, "polyscop.explain")


def contained(job: Callable[..., Result], *arguments: object) -> Result:
    """`job(*arguments)`. The job must have no effects, and it, its arguments and its result must pickle."""
    if not _is_apart.get():
        return job(*arguments)
    try:
        with _service.child() as child:
            return child.call(job, *arguments)
    except ChildFailed as crash:
        raise CompileError(f"the compiler's process failed: {crash}") from None


def start_children() -> None:
    """Let the child processes start up while the caller reads its input."""
    llvm_service.start()
    if _is_apart.get():
        _service.start()


@contextmanager
def in_this_process() -> Iterator[None]:
    """Meanwhile, this thread does the contained jobs itself."""
    token = _is_apart.set(False)
    try:
        yield
    finally:
        _is_apart.reset(token)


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

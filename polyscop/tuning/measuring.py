"""Run machine code on copies of the user's arguments, check its results and time it.

Each measurement is made in a fork. So code that crashes or hangs takes nothing else along, and nothing that
it writes, by whatever pointer or global, reaches the private memory of the caller.
"""

import faulthandler
import os
import signal
import statistics
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from polyscop.ir import Function, PointerType
from polyscop.native import Library
from polyscop.native.library import Image
from polyscop.runtime import Extents, NativeFunction
from polyscop.runtime.openmp import load_openmp
from polyscop.support.processes import ChildFailed, call_in_fork
from polyscop.tuning.copies import Copies, agree, outputs

Result = TypeVar("Result")

_SAMPLING_SECONDS = 0.03  # Calls are repeated for so long.
_LONG_CALL = 0.25  # Seconds from which the first call, with its cold caches, is as good a sample as any.


class TrialFailed(Exception):
    """A candidate has no time. The message says why."""


class Bench:
    def __init__(self, function: Function, arguments: Sequence[Any], may_round: bool) -> None:
        self._function, self._arguments, self._may_round = function, arguments, may_round
        self._expected: list[np.ndarray] = []

    @property
    def compared(self) -> int:
        """How many elements the results of a call have."""
        return sum(array.size for array in self._expected)

    def set_reference(self, image: Image, extents: Extents, limit: float) -> float:
        """Like `measure`, but take the results as the right ones. Wrong arguments raise as in any call."""

        checking: list[float] = []  # The check of the arrays' sizes is part of the call, but not of its time.

        def timed_extents(integers: Mapping[int, int]) -> Mapping[int, tuple[int, int]]:
            start, needed = time.perf_counter(), extents(integers)
            checking.append(time.perf_counter() - start)
            return needed

        def run() -> tuple[list[np.ndarray], float]:
            copies, call = Copies(self._arguments), self._load(image, timed_extents)
            first, result = _timed(call, copies)
            expected = [array.copy() for array in self._outputs(result, copies)]
            return expected, _typical(self._load(image), copies, first - sum(checking))

        self._expected, seconds = _apart(run, limit)
        return seconds

    def measure(self, image: Image, limit: float) -> float:
        """The seconds that one call takes. Raises `TrialFailed`, also once `limit` seconds have passed."""

        def run() -> float:
            copies, call = Copies(self._arguments), self._load(image)
            first, result = _timed(call, copies)
            if not agree(self._outputs(result, copies), self._expected, self._may_round):
                raise TrialFailed("its results differ from the original's")
            return _typical(call, copies, first)

        try:
            return _apart(run, limit)
        except TrialFailed:
            raise
        except Exception as error:
            raise TrialFailed(f"it raised {type(error).__name__}: {error}") from None

    def _load(self, image: Image, extents: Extents | None = None) -> Callable[..., Any]:
        if any(name.startswith("GOMP_") for name in image.imports):
            load_openmp()
        library, convention = Library(image), self._function.module.convention
        return convention(library) if convention else NativeFunction(library, self._function, extents)

    def _outputs(self, result: Any, copies: Copies) -> list[np.ndarray]:
        """An address that C returns differs from run to run."""
        is_address = isinstance(self._function.signature.result, PointerType)
        return outputs(
            None if is_address and not self._function.module.convention else result, copies.arguments
        )


def _timed(call: Callable[..., Any], copies: Copies) -> tuple[float, Any]:
    copies.reset()
    start = time.perf_counter()
    result = call(*copies.arguments)
    return time.perf_counter() - start, result


def _typical(call: Callable[..., Any], copies: Copies, first: float) -> float:
    """The median time of further calls, given that of the `first`."""
    samples, end = [first] * (first >= _LONG_CALL), time.perf_counter() + _SAMPLING_SECONDS
    while first < _LONG_CALL and (not samples or time.perf_counter() < end):
        samples.append(_timed(call, copies)[0])
    return statistics.median_low(samples)


def _apart(job: Callable[[], Result], limit: float) -> Result:
    def guarded() -> Result:
        faulthandler.disable()
        warnings.simplefilter("ignore")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # What the code prints would come once for each call.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, limit)
        return job()

    try:
        return call_in_fork(guarded)
    except ChildFailed as end:
        if end.status == -signal.SIGALRM:
            raise TrialFailed(f"it was stopped after {limit:.1f} s") from None
        cause = signal.strsignal(-end.status) if end.status < 0 else f"exit status {end.status}"
        raise TrialFailed(f"it crashed: {cause}") from None

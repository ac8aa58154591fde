"""Call a lowered kernel: test its guards, make its local arrays, run it, and raise what it raised."""

import ctypes
import math
import re
import struct
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from polyscop.frontend.python.calls.arguments import are_apart, classify
from polyscop.frontend.python.calls.results import Decoder, PoolBlock
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.frame import CALLBACK_WORD
from polyscop.frontend.python.core.watching import Snapshot

ENTRY = "polyscop.enter"
EntryPoint = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)  # Such calls release the GIL.

_Callback = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_int64, ctypes.c_void_p)
NO_GUARDS: frozenset[str] = frozenset()

_FORMATS = {"array": "Q", "pointer": "Q", "unsigned": "Q", "int": "q", "shift": "q", "float": "d"}


def _apply_ufunc(name: str, *operands: float) -> float:
    with np.errstate(all="ignore"):
        return float(getattr(np, name)(*operands))


_GUARD_NAMES = {
    "math": math,
    "inf": math.inf,
    "nan": math.nan,
    "apart": are_apart,
    "ufunc": _apply_ufunc,
}


def _evaluator(formulas: Iterable[str]) -> Callable[[list, list], tuple]:
    """Compile formulas into one function of the words and arrays. They are our text, never the user's."""
    text = "".join(f"{formula}, " for formula in formulas)
    if "largest(" not in text and "least(" not in text:
        return eval(f"lambda w, a: ({text})", dict(_GUARD_NAMES))
    evaluate = eval(f"lambda w, a, least, largest: ({text})", dict(_GUARD_NAMES))
    return lambda words, arrays: evaluate(words, arrays, (scans := _Scans()).least, scans.largest)


class _Scans:
    """The extremes of arrays of integers, so that the guards of a call scan each array only once."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, np.ufunc], int] = {}

    def _extreme(self, array: np.ndarray, pick: np.ufunc) -> int:
        if (id(array), pick) not in self._known:
            self._known[id(array), pick] = int(pick.reduce(array, None, initial=0))
        return self._known[id(array), pick]

    def least(self, array: np.ndarray) -> int:
        """The least element, or zero if none is negative."""
        return self._extreme(array, np.minimum) if array.dtype.kind == "i" else 0

    def largest(self, array: np.ndarray) -> int:
        """The largest absolute value."""
        return max(self._extreme(array, np.maximum), -self.least(array))


class Lowered:
    """A kernel's IR for one signature, valid for the calls that pass its guards."""

    def __init__(self, code: Emitter, text: str, decode: Decoder, global_types: list[Hashable]) -> None:
        self.text = text
        self.guards = tuple(code.prover.guards)
        self._names = {
            "w": code.interface.word_names,
            "a": [array.pointer.name for array in code.interface.arrays],
        }
        self._test = _evaluator(self.guards)
        self._watched = Snapshot(code.interface.watched.values())
        self._globals = list(zip(map(weakref.ref, code.findings.global_arrays), global_types, strict=True))
        self._locals, self._jobs = code.interface.local_arrays, code.frame.jobs
        self._local_shapes = _evaluator(f"({', '.join(local.sizes)},)" for local in self._locals)
        self._pack = struct.Struct("".join(_FORMATS[kind] for kind in code.interface.word_kinds)).pack
        self._warnings = list(code.frame.warnings.items())
        self._addresses = list(code.interface.foreign_pointers)
        self._frame = ctypes.c_int64 * code.frame.size
        self._failures, self._pool_slots, self._decode = code.frame.failures, code.frame.pool_slots, decode

    def readable_guards(self) -> list[str]:
        """The guards with the user's names for the words and arrays."""
        return [re.sub(r"\b([wa])\[(\d+)]", lambda m: self._names[m[1]][int(m[2])], g) for g in self.guards]

    def add_globals(self, words: list[Any], arrays: list[np.ndarray]) -> bool:
        """Append the global arrays to a call. False if any global is no longer what it was."""
        return self._watched.is_current() and (
            not self._globals
            or all(classify(array(), words, arrays) == kind for array, kind in self._globals)
        )

    def admit(self, words: list[Any], arrays: list[np.ndarray]) -> frozenset[str] | None:
        """The guards that a call fails, or None if they cannot even be tested.

        If it fails none, its local arrays and foreign pointers are appended, and it is ready to run.
        """
        try:
            outcomes = self._test(words, arrays)
            if not all(outcomes):
                return frozenset(
                    guard for guard, holds in zip(self.guards, outcomes, strict=True) if not holds
                )
            if self._locals:
                self._add_locals(words, arrays)
        except (ArithmeticError, ValueError, MemoryError):
            return None
        words += self._addresses
        return NO_GUARDS

    def _add_locals(self, words: list[Any], arrays: list[np.ndarray]) -> None:
        for local, shape in zip(self._locals, self._local_shapes(words, arrays), strict=True):
            arrays.append((np.zeros if local.is_zeroed else np.empty)(shape, local.dtype))
            words.append(id(arrays[-1]))
            words += [shape[dimension] for dimension in local.passed]

    def run(self, entry: Any, words: list[Any], arrays: list[np.ndarray]) -> Any:
        """Make an admitted call to code that was compiled from `text`."""
        try:
            packed = self._pack(*words)
        except struct.error:
            raise OverflowError("an int argument of a kernel must fit in 64 bits") from None
        frame = self._frame()
        owners: Any = arrays
        try:
            if self._jobs:
                self._run_with_jobs(entry, packed, frame, arrays)
            else:
                entry(packed, frame)
        finally:
            if self._pool_slots:
                owners = dict(enumerate(arrays)) | {
                    -slot: PoolBlock(frame[slot]) for slot in self._pool_slots
                }
        for warn, word in self._warnings:
            if frame[word]:
                warn()
        if frame[0]:
            raise self._exception(frame)
        return self._decode(frame, owners)

    def _run_with_jobs(self, entry: Any, packed: bytes, frame: Any, arrays: list[np.ndarray]) -> None:
        raised: list[BaseException] = []
        # Blocks of the pool need no owner while the kernel runs.
        owners: Any = defaultdict(lambda: None, enumerate(arrays))

        @_Callback
        def callback(job: int, _frame: int) -> bool:  # Passed so that LLVM knows that the job reads it.
            try:
                self._jobs[job](frame, owners)
            except BaseException as error:
                raised.append(error)
            return bool(raised)

        frame[CALLBACK_WORD] = ctypes.c_int64.from_buffer(callback).value
        entry(packed, frame)
        if raised:
            raise raised.pop()

    def _exception(self, frame: Any) -> BaseException:
        failure = self._failures[frame[0] - 1]
        error = failure.make(frame[1], frame[2])
        error.add_note(f"raised by the kernel at {failure.location}")
        return error

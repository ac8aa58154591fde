"""Call a lowered kernel: test its guards, make its local arrays, run it, and raise what it raised."""

import ctypes
import math
import operator
import re
import struct
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from polyscop.frontend.python.calls.arguments import are_apart, classify
from polyscop.frontend.python.calls.results import Decoder, Owners, PoolBlock
from polyscop.frontend.python.calls.snapshots import Snapshot
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.frame import Failure

ENTRY = "polyscop.enter"
CHECKED_ENTRY = (
    "polyscop.enter.checked"  # To the loops as written, if `foresight` has moved checks on indices.
)
EntryPoint = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)  # Such calls release the GIL.

NO_GUARDS: frozenset[str] = frozenset()

_FORMATS = {"array": "Q", "pointer": "Q", "unsigned": "Q", "int": "q", "shift": "q", "float": "d"}


def apply_ufunc(name: str, *operands: float) -> float:
    with np.errstate(all="ignore"):
        return float(getattr(np, name)(*operands))


_GUARD_NAMES = {
    "math": math,
    "inf": math.inf,
    "nan": math.nan,
    "apart": are_apart,
    "ufunc": apply_ufunc,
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


class FrameLayout(NamedTuple):
    """What the caller needs of a `Frame`."""

    size: int
    failures: list[Failure]
    warnings: dict[Callable[[], None], int]
    pool_slots: list[int]


class Lowered:
    """A kernel's IR for one signature, valid for the calls that pass its guards. `caching` pickles it."""

    def __init__(self, code: Emitter, text: str, decode: Decoder, global_types: list[Hashable]) -> None:
        interface, global_arrays = code.interface, code.findings.global_arrays
        self.text, self.decode, self.guards = text, decode, tuple(code.prover.guards)
        tree = code.place.chain()[-1].source.tree
        self.lines = range(tree.lineno, (tree.end_lineno or tree.lineno) + 1)  # Of the kernel's function.
        self.windows = list(code.ranges.windows)
        self.snapshot = Snapshot.of(interface.watched.values(), global_arrays)
        numbers = {id(item): number for number, item in enumerate(self.snapshot.objects() or ())}
        # For each, its number in the snapshot and its entry in a signature.
        self.global_arrays = [
            (numbers[id(a)], kind) for a, kind in zip(global_arrays, global_types, strict=True)
        ]
        self.local_arrays, self._foreign = interface.local_arrays, list(interface.foreign_pointers)
        self.frame = FrameLayout(*(getattr(code.frame, name) for name in FrameLayout._fields))
        self._names = {"w": interface.word_names, "a": [array.pointer.name for array in interface.arrays]}
        self._format = "".join(_FORMATS[kind] for kind in interface.word_kinds)

    def __getstate__(self) -> dict[str, Any]:
        """The cached properties are made again on demand."""
        return {name: value for name, value in vars(self).items() if not hasattr(Lowered, name)}

    @cached_property
    def addresses(self) -> list[int]:
        """Those of the foreign pointers, in this process."""
        return list(map(operator.index, self._foreign))

    @cached_property
    def _test(self) -> Callable[[list, list], tuple]:
        return _evaluator(self.guards)

    @cached_property
    def _local_shapes(self) -> Callable[[list, list], tuple]:
        return _evaluator(f"({', '.join(local.sizes)},)" for local in self.local_arrays)

    @cached_property
    def _frame_type(self) -> Any:
        return ctypes.c_int64 * self.frame.size

    def readable_guards(self) -> list[str]:
        """The guards with the user's names for the words and arrays."""
        return [re.sub(r"\b([wa])\[(\d+)]", lambda m: self._names[m[1]][int(m[2])], g) for g in self.guards]

    def add_globals(self, words: list[Any], arrays: list[np.ndarray]) -> bool:
        """Append the global arrays to a call. False if any global is no longer what it was."""
        objects = self.snapshot.objects()
        return objects is not None and all(
            classify(objects[number], words, arrays) == kind for number, kind in self.global_arrays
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
            if self.local_arrays:
                self._add_locals(words, arrays)
        except (ArithmeticError, ValueError, MemoryError):
            return None
        words += self.addresses
        return NO_GUARDS

    def _add_locals(self, words: list[Any], arrays: list[np.ndarray]) -> None:
        for local, shape in zip(self.local_arrays, self._local_shapes(words, arrays), strict=True):
            arrays.append((np.zeros if local.is_zeroed else np.empty)(shape, local.dtype))
            words.append(id(arrays[-1]))
            words += [shape[dimension] for dimension in local.passed]

    def run(self, entry: Any, words: list[Any], arrays: list[np.ndarray]) -> Any:
        """Make an admitted call to code that was compiled from `text`."""
        try:
            packed = struct.pack(self._format, *words)
        except struct.error:
            raise OverflowError("an int argument of a kernel must fit in 64 bits") from None
        frame = self._frame_type()
        try:
            entry(packed, frame)
        finally:
            owners = self._owners(frame, arrays)
        return self._finish(frame, owners)

    def finish_at(self, address: int, *arrays: np.ndarray) -> Any:
        """Return or raise what a call has left in the frame at this address."""
        frame = self._frame_type.from_buffer_copy(self._frame_type.from_address(address))
        return self._finish(frame, self._owners(frame, arrays))

    def _owners(self, frame: Any, arrays: Sequence[np.ndarray]) -> Owners:
        return dict(enumerate(arrays)) | {-slot: PoolBlock(frame[slot]) for slot in self.frame.pool_slots}

    def _finish(self, frame: Any, owners: Owners) -> Any:
        for warn, word in self.frame.warnings.items():
            if frame[word]:
                warn()
        if frame[0]:
            raise self._exception(frame)
        return self.decode(frame, owners)

    def _exception(self, frame: Any) -> BaseException:
        failure = self.frame.failures[frame[0] - 1]
        error = failure.make(frame[1], frame[2])
        error.add_note(f"raised by the kernel at {failure.location}")
        return error

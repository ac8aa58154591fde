"""The frame: an array of 64-bit words through which a running kernel reports to its caller.

word 0       the number of the exception that was raised, from 1; otherwise 0
words 1, 2   two integers for that exception's message
word 3       the `jmp_buf` that a raise jumps to
the rest     results, operands of NumPy's code, pool slots and overflow flags, as they are reserved
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from polyscop import ir
from polyscop.support.diagnostics import Location

CONTEXT_WORD = 3


@dataclass(frozen=True, slots=True)
class Failure:
    """An exception that a kernel may raise. `make` takes the two numbers noted with it."""

    make: Callable[[int, int], BaseException]
    location: Location


@dataclass(slots=True)
class Frame:
    """The layout of one kernel's frame, and the meaning of the numbers that are written to it."""

    pointer: ir.Argument = field(default_factory=lambda: ir.Argument(ir.PTR, "frame"))
    size: int = CONTEXT_WORD + 1  # In words.
    failures: list[Failure] = field(default_factory=list)
    pool_slots: list[int] = field(default_factory=list)  # The first word of each; see `allocation`.
    warnings: dict[Callable[[], None], int] = field(default_factory=dict)  # The flag word for each.

    def reserve_words(self, count: int) -> int:
        """Add `count` words to the frame, and return the index of the first."""
        self.size += count
        return self.size - count

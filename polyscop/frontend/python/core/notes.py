"""What lowering records for later: for the passes that settle overflow, and for its own next attempt."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from polyscop import ir
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.frontend.python.core.source import Source
from polyscop.frontend.python.core.values import Bounds, Number, Unsupported

Drift = tuple[Polynomial, Polynomial]  # The least and the greatest change in a value. Zero is between them.


class StartAgain(Exception):
    """An attempt at lowering has added something to its `Findings` that it cannot go on without."""


@dataclass
class Findings:
    """What one attempt at lowering learns for the next. Attempts repeat until one learns nothing new."""

    forms: dict[Hashable, Any] = field(default_factory=dict)  # Of each variable that a loop carries.
    sources: dict[Any, Source] = field(default_factory=dict)
    global_arrays: list[Any] = field(default_factory=list)
    positive_words: set[int] = field(default_factory=set)  # Float arguments that guards should bound.
    # The calls of NumPy that kernels' own code for the function has refused, each with the reason.
    delegated: dict[Hashable, Unsupported] = field(default_factory=dict)
    fixed_words: dict[int, int] = field(default_factory=dict)  # Integers that guards should make constants.
    element_types: dict[Hashable, Any] = field(default_factory=dict)  # Of the arrays from comprehensions.
    is_settled: bool = False


@dataclass(eq=False)
class MovableCheck:
    """A check on data, which `foresight` may move to a dry run."""

    branch: ir.Instruction  # Its first target raises.
    # A value that only the check keeps in range: a position below `extent`, or a converted float.
    protected: ir.Instruction | None = None
    extent: ir.Value | None = None
    limits: tuple[tuple[str, int], ...] = ()  # How to clamp the converted float, as in ("smax", 0).
    side: ir.Instruction | None = (
        None  # The branch whose second target has the check, if an index may be negative.
    )

    @property
    def branches(self) -> list[ir.Instruction]:
        return [self.branch, *filter(None, [self.side])]


class Window(NamedTuple):
    """The words of a call that a sliding window depends on. See `windows`."""

    sizes: tuple[int, ...]
    others: tuple[int, ...]


class RangeNotes:
    """What is known about the sizes of integers and the lengths of loops, by IR value."""

    def __init__(self) -> None:
        self.numbers: dict[ir.Value, Number] = {}  # The integers that were given symbols.
        # For a sum or difference: each operand that it moves, with the bounds of the amount.
        self.terms: dict[ir.Value, list[tuple[ir.Value, Bounds]]] = {}
        self.drifts: dict[ir.Value, Drift] = {}  # Of the PHIs of finished loops; see `accumulators`.
        # A value that is at least as large in magnitude, and whether that one is read as signed.
        self.ceilings: dict[ir.Value, tuple[ir.Value, bool]] = {}
        # By loop header: a bound on the trip count, or else the two ends of the loop's range.
        self.trips: dict[ir.Block, Polynomial | tuple[ir.Value, ir.Value]] = {}
        # For a store: the headers of the loops in which it never writes an element twice.
        self.spreads: dict[ir.Value, set[ir.Block]] = {}
        self.windows: dict[Window, None] = {}
        self.reordered_loops: set[ir.Block] = set()  # The headers of those under `reassociate`.
        self.type_flags: dict[ir.Phi, None] = {}  # The conditions of the members of variables.
        self.narrow_copies: dict[ir.Value, ir.Value] = {}  # For a double, a float32 with the same value.


class OverflowNotes:
    """The operations that may overflow, and which uses need their true results. See `overflow`."""

    def __init__(self) -> None:
        self.probes: list[Any] = []
        self.whole: set[ir.Value] = set()  # Ints whose true values are needed, even by no instruction.
        self.true_ints: set[ir.Value] = set()  # Results that are never used if they have wrapped.
        self.masks: dict[ir.Value, list[ir.Value]] = {}  # The operands of an `and` that are not negative.

"""Where the rows of an array start, if they do not lie a fixed distance apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from polyscop.analysis.scev import Atom, Polynomial
from polyscop.analysis.scev.atoms import type_range
from polyscop.ir import Value


class RowSubscript(Atom):
    """Stands for the array's subscript at `position`, or without one for that of the step that it is in."""

    interval = type_range(64, signed=True)

    def __init__(self, position: int | None = None) -> None:
        self.key = "row" if position is None else f"row{position}"


ROW = RowSubscript()


class TableEntry(Atom):
    """The signed integer of `bits` bits at `address`, in a table of indices that does not change."""

    def __init__(self, address: Polynomial, bits: int) -> None:
        self.address, self.operands, self.bits = address, (address,), bits
        self.key, self.interval = f"t{bits}({address.key})", type_range(bits, signed=True)

    def with_operands(self, operands: Sequence[Polynomial]) -> Polynomial:
        return Polynomial.of(TableEntry(operands[0], self.bits))

    def describe(self, leaf: Callable[[Atom], str]) -> str:
        return f"*({self.address.describe(leaf)})"


def table_entries(polynomial: Polynomial) -> list[TableEntry]:
    return list(dict.fromkeys(atom for atom in polynomial.walk() if isinstance(atom, TableEntry)))


@dataclass(frozen=True, slots=True)
class RowStep:
    """What one subscript does to the pointer so far: add `offset` bytes, and perhaps load a pointer there."""

    offset: Polynomial  # In this subscript and earlier ones, table entries, and values that are fixed.
    is_loaded: bool


@dataclass(frozen=True, slots=True)
class RowStarts:
    """From `origin`, each of an array's first subscripts takes one step. The others index the row."""

    origin: Value
    steps: tuple[RowStep, ...]

    @property
    def is_table(self) -> bool:
        """Whether a row's start is a pointer in memory."""
        return any(step.is_loaded for step in self.steps)

    @property
    def entries(self) -> list[TableEntry]:
        """The indices that are read on the way to a row."""
        return [entry for step in self.steps for entry in table_entries(step.offset)]

    @property
    def pointer_steps(self) -> int:
        """How many steps it takes to get to the last pointer that is loaded."""
        return max((count for count, step in enumerate(self.steps, 1) if step.is_loaded), default=0)

    @property
    def reads_memory(self) -> bool:
        return bool(self.pointer_steps or self.entries)

    @property
    def leaves(self) -> list[Atom]:
        """The fixed values that the steps need."""
        leaves = (leaf for step in self.steps for leaf in step.offset.leaves)
        return [leaf for leaf in leaves if not isinstance(leaf, RowSubscript)]

    def offsets(self, subscripts: Sequence[Polynomial]) -> list[Polynomial]:
        """The offset of each step, for the row with these subscripts."""
        known: dict[Atom, Polynomial] = {RowSubscript(k): value for k, value in enumerate(subscripts)}
        return [
            s.offset.substitute(known | {ROW: own}) for s, own in zip(self.steps, subscripts, strict=False)
        ]

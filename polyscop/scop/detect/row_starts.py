"""Where the rows of an array start, if they do not lie a fixed distance apart."""

from dataclasses import dataclass

from polyscop.analysis.scev import Atom, Polynomial
from polyscop.ir import Value


class _Row(Atom):
    key, interval = "row", (-1 << 63, (1 << 63) - 1)


ROW = _Row()  # Stands for the subscript of a row.


@dataclass(frozen=True, slots=True)
class RowStep:
    """What one subscript does to the pointer so far: add `offset` bytes, and perhaps load a pointer there."""

    offset: Polynomial  # In `ROW` and in values that are fixed.
    is_loaded: bool


@dataclass(frozen=True, slots=True)
class RowStarts:
    """From `origin`, each of an array's first subscripts takes one step. The others index the row."""

    origin: Value
    steps: tuple[RowStep, ...]

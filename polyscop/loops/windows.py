"""Group the reads of an innermost loop that walk along one row, a few elements apart."""

from collections.abc import Sequence
from dataclasses import dataclass

from polyscop.loops.affine import Variable, slope
from polyscop.loops.ir import Reference, Run
from polyscop.scop.model import Origin


@dataclass(frozen=True, eq=False)
class Window:
    """Reads such as `A[i, j - 1]`, `A[i, j]` and `A[i, j + 1]`, from the hindmost to the leading one."""

    reads: tuple[Reference, ...]

    @property
    def span(self) -> int:
        return self.lag(self.reads[0])

    def lag(self, read: Reference) -> int:
        """By how many elements `read` is behind the leading one."""
        return _offset(self.reads[-1]) - _offset(read)


def windows_of(runs: Sequence[Run], counter: Variable, lanes: int) -> list[Window]:
    """The windows, of a span up to `lanes`, on the arrays that the loop over `counter` does not write.

    `runs` is the loop's body, with one instance or one vector in each run.
    """
    references = [reference for run in runs for reference in run.references]
    written = {reference.storage for reference in references if reference.writes}
    rows: dict[object, list[Reference]] = {}
    for read in references:
        if read.storage not in written and read.is_certain and step_along(read, counter) == 1:
            assert read.subscripts
            if read.access and read.access.origin is Origin.EXPLICIT:
                *row, column = read.subscripts
                key = read.storage, read.access.value.type, *row, column - _offset(read)
                rows.setdefault(key, []).append(read)
    windows = []
    for reads in (sorted(reads, key=_offset) for reads in rows.values()):
        while reads:
            near = [read for read in reads if _offset(reads[-1]) - _offset(read) <= lanes]
            windows.append(Window(tuple(near)))
            reads = reads[: -len(near)]
    return windows


def step_along(reference: Reference, counter: Variable) -> int | None:
    """The elements that `reference` advances in each iteration. None unless it keeps to one known row."""
    if reference.subscripts is None:
        return None
    *rows, column = [slope(subscript, counter) for subscript in reference.subscripts] or [0]
    return column if all(step == 0 for step in rows) else None


def _offset(read: Reference) -> int:
    assert read.subscripts
    return read.subscripts[-1].terms.get((), 0)

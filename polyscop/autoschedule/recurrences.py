"""Which reads of an innermost loop wait for an earlier iteration, and what that leaves to LLVM's vectorizer.

a[k] = f(a[k - 1])      lag 1: a chain of operations, and no vectors
a[k] = f(a[k - 8])      lag 8: vectors of up to 8 lanes
a[k] = f(a[k + 1])      lag -1: the loop is not parallel, but LLVM vectorizes it, as loads come first
"""

from collections.abc import Iterator, Sequence

from polyscop.autoschedule.group import Row
from polyscop.autoschedule.references import AccessPattern
from polyscop.autoschedule.work import Work
from polyscop.ir import IntType

Use = tuple[Work, AccessPattern]


def recurring_reads(work: Work, body: Sequence[Work], row: Row) -> dict[AccessPattern, int]:
    """The reads of `work` that get what an earlier iteration of `row` wrote in `body`, with their lags."""
    lags: dict[AccessPattern, int] = {}
    for read, (other, write) in _meetings(work, body) if work in row.axes else ():
        if not read.access.is_write and _follows(read, write, row.axes[work]):
            lag = _lag((work, read), (other, write), row)
            if lag is None or lag > 0:
                lags[read] = min(lag or 1, lags.get(read, lag or 1))
    return lags


def safe_lanes(body: Sequence[Work], row: Row, most: int) -> int:
    """The lanes, up to `most`, with which LLVM would vectorize a loop that carries dependences."""
    for work in body:
        for use, (other, write) in _meetings(work, body):
            if row.axes[other] not in write.axes:
                if not _is_loose_reduction(other, write):
                    return 1
            elif not _are_parallel_lines(use, write):
                return 1
            elif _follows(use, write, row.axes[work]):
                lag = _lag((work, use), (other, write), row)
                if lag is None:
                    return 1
                if lag > 0 or (lag < 0 and body.index(work) > body.index(other)):
                    most = min(most, lag & -lag)  # Any other width would stall loads on half-written vectors.
    return most


def _meetings(work: Work, body: Sequence[Work]) -> Iterator[tuple[AccessPattern, Use]]:
    """Each reference of `work`, with each write in `body` to the same array."""
    for reference in work.references:
        for other in body:
            for write in other.writes:
                if write.access.array is reference.access.array:
                    yield reference, (other, write)


def _are_parallel_lines(one: AccessPattern, other: AccessPattern) -> bool:
    pairs = zip(one.subscripts, other.subscripts, strict=True)
    return all((ours.terms, ours.parameters) == (theirs.terms, theirs.parameters) for ours, theirs in pairs)


def _is_loose_reduction(work: Work, write: AccessPattern) -> bool:
    """Whether LLVM may keep partial results in the lanes of a vector."""
    is_flagged = any("reassoc" in instruction.flags for instruction in work.statement.instructions)
    return is_flagged or isinstance(write.access.array.element_type, IntType)


def _follows(read: AccessPattern, write: AccessPattern, axis: int) -> bool:
    """Whether the two walk the same line of elements along `axis`, the read perhaps some steps apart."""
    along = [index for index, subscript in enumerate(read.subscripts) if subscript.terms[axis]]
    apart = [
        index
        for index, (ours, theirs) in enumerate(zip(read.subscripts, write.subscripts, strict=True))
        if (ours.used, ours.constant) != (theirs.used, theirs.constant)
    ]
    if any(read.subscripts[index].used != write.subscripts[index].used for index in apart):
        return False
    return apart == along


def _lag(reading: Use, writing: Use, row: Row) -> int | None:
    """The iterations of `row` from the write of an element to its read. None unless that is a constant."""
    (reader, read), (writer, write) = reading, writing
    axis = row.axes[reader]
    moving = [(r, w) for r, w in zip(read.subscripts, write.subscripts, strict=True) if r.terms[axis]]
    if len(moving) != 1 or row.axes.get(writer) != axis:
        return None
    [(ours, theirs)] = moving
    if ours.parameters != theirs.parameters or ours.terms[axis] != theirs.terms[axis]:
        return None
    steps, rest = divmod(theirs.constant - ours.constant, ours.terms[axis])
    delay = row.values[reader].constant - row.values[writer].constant
    return 0 if rest else steps * row.values[reader].terms[axis] + delay

"""How far ahead a stream may be read: to the end of a page that scalar code has just touched.

Each round of vector code follows a scalar iteration that ran to its end. A stream that every such
iteration touches is a *witness* for its page, and also for its neighbours: the streams at a small fixed
distance, like `s[i + 1]` in `s[i] == '\\r' && s[i + 1] == '\\n'`. The pages behind a witness, back to the
origin, have all been touched as well, so a window may reach back into them.

A stream without a witness is *guarded*. Scalar code notes when it last touched it. Unless that was in the
current page, vector code reads a dummy buffer instead and stops at any lane that would need the value.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from polyscop.ir import I64, Builder, Value, constant
from polyscop.passes.exits.body import Stream

PAGE_BYTES = 4096  # Every page size is a multiple of it, so object files are safe on any system.
NEIGHBOURHOOD = 256  # The greatest step, and distance between neighbours, in bytes.


@dataclass(frozen=True, slots=True)
class PageCursor:
    """A stream whose page limits a round, with how far its neighbours reach, from its rear byte onwards."""

    stream: Stream
    reach: int
    is_guarded: bool


def cursors(ahead: Sequence[Stream], streams: Sequence[Stream]) -> list[PageCursor]:
    """The cursors whose pages limit how far the streams in `ahead` may be read.

    Any of `streams` may serve as a witness for them.
    """
    witnesses = [stream for stream in streams if stream.is_always_touched and not stream.lags]
    reaches: dict[Stream, int] = {}
    for stream in ahead:
        leads = {w: lead for w in witnesses if (lead := _lead(stream, w)) is not None}
        # A stream that trails all witnesses by more than a step starts in memory that none has passed.
        if leads and max(leads.values()) >= -abs(stream.address.step):
            witness = min(leads, key=leads.__getitem__)
            reaches[witness] = max(reaches.get(witness, witness.size), leads[witness] + stream.size)
        else:
            reaches[stream] = stream.size
    return [
        PageCursor(stream, reach, not stream.is_always_touched)
        for stream, reach in reaches.items()
        if stream.address.step or not stream.is_always_touched
    ]


def _lead(stream: Stream, other: Stream) -> int | None:
    """By how many bytes the rear of `stream` is ahead of that of a neighbour."""
    distance, step = (stream.address.start - other.address.start).constant, stream.address.step
    if distance is None or abs(distance) > NEIGHBOURHOOD or step != other.address.step:
        return None
    if not step:
        return 0 if stream is other else None
    return distance if step > 0 else other.size - stream.size - distance


def iterations_in_page(build: Builder, cursor: PageCursor, address: Value) -> tuple[Value, Value]:
    """Emit how many iterations in the page of `address` precede the one there, and how many remain."""
    step = cursor.stream.address.step
    rear = build.cast("ptrtoint", address, I64)
    if step < 0:  # Mirror the address space, so that the stream rises.
        rear = build.binary("xor", build.binary("add", rear, cursor.stream.size - 1), -1)
    offset = build.binary("and", rear, PAGE_BYTES - 1)
    room = build.intrinsic("usub.sat", I64, constant(I64, PAGE_BYTES - cursor.reach + abs(step)), offset)
    return build.binary("udiv", offset, abs(step)), build.binary("udiv", room, abs(step))

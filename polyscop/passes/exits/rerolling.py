"""See through unrolling, as in libstdc++'s `std::find`.

    for (...; p += 4) {
        if (p[0] == x) ...; if (p[1] == x) ...;      =>      test `p[k] == x` in four lanes
        if (p[2] == x) ...; if (p[3] == x) ...;              for each iteration
    }

Testing each of the four by itself would take loads with a stride. This is only done for loops that do
nothing but test, where all that matters is the first iteration in which any stop holds.
"""

from polyscop.ir import Value
from polyscop.passes.exits.body import Body
from polyscop.passes.exits.recurrences import LinearValue

_FACTORS = (8, 4, 2)


def reroll(body: Body) -> int:
    """Keep one of each series of stops that repeat on consecutive elements; return the series' length."""
    inputs = body.build.inputs(body.stops)
    streams = [stream for stream in body.streams if stream.old in inputs]
    if not inputs.isdisjoint(body.updates) or not all(stream.is_always_touched for stream in streams):
        return 1
    at = {(stream.address, stream.old.type): stream.old for stream in streams}
    for factor in _FACTORS:
        following: dict[Value, Value | None] = {}
        for stream in streams:
            start, step = stream.address.start, stream.address.step
            found = at.get((LinearValue(start + step // factor, step), stream.old.type))
            following[stream.old] = None if step % factor else found
        if firsts := _first_of_each_series(body, following, factor):
            body.stops = firsts
            return factor
    return 1


def _first_of_each_series(body: Body, following: dict[Value, Value | None], length: int) -> list[Value]:
    """The first stop of each series of `length` stops that test consecutive elements.

    Empty unless every stop is in such a series.
    """
    build = body.build
    shift = {old: new for old, new in following.items() if new is not None}
    firsts, covered = [], set()
    for first in body.stops:
        if first in covered:
            continue
        firsts.append(stop := first)
        for _ in range(length - 1):
            if any(value in following and value not in shift for value in build.inputs([stop])):
                return []
            stop = build.substitute(stop, shift)
            if stop not in body.stops:
                return []
            covered.add(stop)
    return firsts

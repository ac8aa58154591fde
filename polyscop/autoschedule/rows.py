"""Find a loop for a group of statements that reverses none of their dependences.

One statement, the anchor, steps along a given axis. Each of the others is lined up with it through the
arrays that they share: if the anchor's axis is the column of `A`, so is theirs, be that one of their own
axes or a fixed border. Constant shifts then come from a longest-path search over the dependences.

Loops that are each valid for the same group can be nested in any order, tiled and jammed.
"""

from collections.abc import Iterator, Sequence

from polyscop.autoschedule.axes import in_whole_steps
from polyscop.autoschedule.group import Group, Row
from polyscop.autoschedule.linear import LinearForm
from polyscop.autoschedule.work import Work

_LARGEST_SHIFT = 16
_SKEWS = (1, 2, 3, 4, 6, 8, 12, 16)
_TRIES_PER_STATEMENT = 8


def valid_rows(group: Group) -> dict[int, Row]:
    """The loops that can come next, by the anchor's axis. Each component must move along them."""
    rows: dict[int, Row] = {}
    for axis in group.free_axes(group.anchor):
        row = find_row(group, axis, siblings=list(rows.values()))
        if row and all(part.anchor in row.axes for part in group.components):
            rows[axis] = row
    return rows


def find_row(
    group: Group, axis: int, skew: tuple[Row, int] | None = None, siblings: Sequence[Row] = ()
) -> Row | None:
    """A valid loop along that axis of the anchor; `skew` is a multiple of another loop to add to it.

    Where a statement has a choice, it takes an axis that none of the `siblings` steps along.
    """
    for direction in (1, -1):
        if values := _line_up(group, group.anchor.axis(axis).times(direction), skew, siblings):
            row = Row(values, _axes(group, values))
            row = row.skewed(*skew) if skew else row
            shifts = _shifts(group, row.values) or {}
            return Row({work: value.shifted(shifts[work]) for work, value in row.values.items()}, row.axes)
    return None


def find_skewed_row(group: Group, axis: int, outer: Row) -> tuple[Row, int] | None:
    """The loop along `axis` that needs the smallest multiple of `outer` added, and that multiple."""
    if row := find_row(group, axis):
        return row, 0
    if not find_row(group, axis, (outer, _SKEWS[-1])):
        return None
    return next((row, factor) for factor in _SKEWS if (row := find_row(group, axis, (outer, factor))))


def original_row(group: Group, depth: int) -> Row:
    """The source loop at that depth, which all statements of the group must share."""
    values = {work: work.counters[depth] for work in group.works}
    return Row(values, {work: depth for work in group.works if depth in group.free_axes(work)})


def _axes(group: Group, values: dict[Work, LinearForm]) -> dict[Work, int]:
    moving = {work: [a for a in value.used if a in group.free_axes(work)] for work, value in values.items()}
    return {work: axes[0] for work, axes in moving.items() if len(axes) == 1}


def _line_up(
    group: Group, at_anchor: LinearForm, skew: tuple[Row, int] | None, siblings: Sequence[Row]
) -> dict[Work, LinearForm] | None:
    """Find each statement's time in a loop in which the anchor has `at_anchor`, by backtracking."""
    order = _by_distance_from_anchor(group)
    values: dict[Work, LinearForm] = {}
    choices: list[Iterator[LinearForm]] = [iter([at_anchor])]
    for _ in range(_TRIES_PER_STATEMENT * (len(order) + 1)):
        work = order[len(choices) - 1]
        values.pop(work, None)
        if (value := next(choices[-1], None)) is None:
            choices.pop()
            if not choices:
                break
            continue
        values[work] = value
        if _shifts(group, Row(values, {}).skewed(*skew).values if skew else values) is None:
            continue
        if len(values) == len(order):
            return {work: values[work] for work in group.works}
        choices.append(iter(_choices(group, order[len(values)], values, siblings)))
    return None


def _by_distance_from_anchor(group: Group) -> list[Work]:
    order = [group.anchor]
    for work in order:
        near = [e.sink if e.source is work else e.source for e in group.edges if work in (e.source, e.sink)]
        order += [other for other in dict.fromkeys(near) if other not in order]
    return order + [work for work in group.works if work not in order]


def _choices(
    group: Group, work: Work, placed: dict[Work, LinearForm], siblings: Sequence[Row]
) -> list[LinearForm]:
    """The times to try for `work`: those that a shared loop or array suggests, in a cycle all."""
    siblings = [*siblings, *group.outer, *(strip.row for strip in group.strips)]
    suggested: list[tuple[int, LinearForm]] = []
    for other, value in placed.items():
        if len(value.used) != 1:
            continue
        [axis] = value.used
        is_border = any(row.axes.get(other) == axis for row in siblings)
        if work.nest[: axis + 1] == other.nest[: axis + 1]:
            suggested.append((3 * is_border, value.resized(work.depth)))
        suggested += [(rank + 3 * is_border, found) for rank, found in _through_arrays(work, other, value)]
    own = [work.axis(axis) for axis in group.free_axes(work)]
    nowhere = next(iter(placed.values())).times(0).offset(work.depth)
    unused = set(group.free_axes(work)).difference(row.axes.get(work) for row in siblings)
    suggested.sort(key=lambda pair: (min(pair[0], 2), unused.isdisjoint(pair[1].used), pair[0]))
    others = [*own, *(value.times(-1) for value in own), nowhere] if len(group.components) == 1 else []
    return list(dict.fromkeys([*(value for _, value in suggested), *others]))


def _through_arrays(work: Work, other: Work, at_other: LinearForm) -> Iterator[tuple[int, LinearForm]]:
    """Values that touch an element in the same iteration as `other`, each with its number of reads."""
    [axis] = at_other.used
    for theirs in other.references:
        for ours in work.references:
            if ours.access.array is not theirs.access.array:
                continue
            reads = (not ours.access.is_write) + (not theirs.access.is_write)
            for own, given in zip(ours.subscripts, theirs.subscripts, strict=True):
                if given.used == [axis] and abs(given.terms[axis]) > 1:  # The parts of complex numbers.
                    own, given = in_whole_steps(own), in_whole_steps(given)
                if given.used == [axis] and abs(given.terms[axis]) == 1:
                    sign = given.terms[axis] * at_other.terms[axis]
                    yield 1 + reads, own.times(sign).plus(at_other.plus(given, -sign).offset(work.depth))


def _shifts(group: Group, values: dict[Work, LinearForm]) -> dict[Work, int] | None:
    """The least delays that make every distance between these statements non-negative, if any do."""
    needs = []
    for edge in group.edges:
        if edge.is_binding and edge.source in values and edge.sink in values:
            least = edge.least_distance(values[edge.source], values[edge.sink])
            if least < -_LARGEST_SHIFT:
                return None
            needs.append((edge, -int(least)))
    shifts = dict.fromkeys(values, 0)
    for _ in range(len(values) + 1):
        late = [(edge, delay) for edge, delay in needs if shifts[edge.sink] < shifts[edge.source] + delay]
        if not late:
            return shifts
        for edge, delay in late:
            shifts[edge.sink] = max(shifts[edge.sink], shifts[edge.source] + delay)
    return None

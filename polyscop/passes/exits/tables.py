"""Read a small constant table by comparisons, since vector units have no quick way to look things up.

    static const bool is_blank[256] = {['\\t'] = 1, ['\\n'] = 1, [' '] = 1};
    is_blank[c]      =>      (c - '\\t' <= 1u || c == ' ') ? 1 : 0

An index outside the table is undefined in scalar code, so it may give any value here.
"""

from collections import Counter
from collections.abc import Callable

from polyscop.analysis.pointers import decompose
from polyscop.analysis.scev.atoms import type_range
from polyscop.ir import Constant, ConstantInt, GlobalVariable, IntType, Load, Value
from polyscop.passes.exits.expressions import ExpressionPool, runs
from polyscop.passes.value_numbering.contents import read

MAX_ENTRIES = 512
MAX_RUNS = 12  # Of neighbouring entries that are equal, and differ from the commonest.


def as_comparisons(load: Load, build: ExpressionPool, converted: Callable[[Value], Value]) -> Value | None:
    """The value of `load` as comparisons of its index, if it reads a small constant table."""
    found = _entries(load)
    if found is None:
        return None
    index, entries = found
    [(result, _)] = Counter(entries.values()).most_common(1)
    others = {
        value: [number for number, entry in entries.items() if entry is value]
        for value in dict.fromkeys(entries.values())
        if value is not result
    }
    if sum(len(runs(numbers)) for numbers in others.values()) > MAX_RUNS:
        return None
    chosen: Value = result
    for value, numbers in others.items():
        chosen = build.select(build.is_among(converted(index), numbers), value, chosen)
    return chosen


def _entries(load: Load) -> tuple[Value, dict[int, Constant]] | None:
    """The index, and what is read for each value of it that stays within the table."""
    layout = load.function.module.layout
    address = decompose(load.pointer, layout)
    table = address.base.constant_value if isinstance(address.base, GlobalVariable) else None
    if table is None or len(address.terms) != 1 or not isinstance(load.type, IntType):
        return None
    [((index, extension), scale)] = address.terms.items()
    assert isinstance(index.type, IntType)
    if scale < 0:
        return None
    low, high = type_range(index.type.bits, signed=extension != "zext")
    last = layout.size(table.type) - layout.size(load.type)
    numbers = range(max(low, -(address.offset // scale)), min(high, (last - address.offset) // scale) + 1)
    if not 0 < len(numbers) <= MAX_ENTRIES:
        return None
    entries = {number: read(table, address.offset + scale * number, load.type, layout) for number in numbers}
    known: dict[int, Constant] = {n: entry for n, entry in entries.items() if isinstance(entry, ConstantInt)}
    return (index, known) if len(known) == len(entries) else None

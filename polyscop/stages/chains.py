"""Find the *chains* of a function: neighbouring loops, of which one fills a buffer that a later one reads."""

from polyscop.analysis.buffers import Buffer, buffer_of, is_allocation
from polyscop.analysis.dominators import dominators
from polyscop.analysis.lifetimes import variable_sizes
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.ir import Block, Function
from polyscop.ir.effects import may_write

_SMALLEST_VARIABLE = 64 << 10  # In bytes. A smaller one stays in the cache anyway.


def chains(function: Function) -> list[list[Block]]:
    """The headers of the stages of each chain, in order. Outer chains come first."""
    forest, buffers = loop_forest(function), large_buffers(function)
    families = [forest.top_level, *(loop.children for loop in forest.loops)] if buffers else []
    found = (_chain(siblings, buffers) for siblings in families)
    return [[stage.header for stage in stages] for stages in found if stages]


def large_buffers(function: Function) -> list[Buffer]:
    """The function's buffers, without the variables that are known to be small."""
    small = {variable for variable, size in variable_sizes(function).items() if size < _SMALLEST_VARIABLE}
    values = (*function.arguments, *function.instructions())
    found = (buffer_of(value) for value in values if is_allocation(value) and value not in small)
    return [buffer for buffer in found if buffer]


def loop_at(header: Block) -> Loop:
    loop = loop_forest(header.function).headed_by(header)
    assert loop is not None
    return loop


def _chain(siblings: list[Loop], buffers: list[Buffer]) -> list[Loop]:
    """The loops from the first that fills a buffer for another to the last that reads one."""
    loops = [loop for loop in siblings if not _only_zeroes(loop, buffers)]
    loops.sort(key=lambda loop: dominators(loop.header.function).index[loop.header])
    ends: list[int] = []
    for buffer in buffers:
        writers, readers = (
            [position for position, loop in enumerate(loops) if any(access in loop for access in accesses)]
            for accesses in (buffer.writes, buffer.reads)
        )
        ends += [writers[0], readers[-1]] if writers and readers and writers[0] < readers[-1] else []
    return loops[min(ends) : max(ends) + 1] if ends else []


def _only_zeroes(loop: Loop, buffers: list[Buffer]) -> bool:
    """Whether this is a plain loop that gives a buffer its first contents, and so belongs to its making."""
    writes = [instruction for block in loop.blocks for instruction in block if may_write(instruction)]
    return (
        len(writes) > 0
        and not loop.children
        and all(any(w in b.writes and b.keeps_zeros(w) for b in buffers) for w in writes)
    )

"""Keep in registers the pointers that a nest swaps in memory, such as two fields of a struct.

    for t:                                      now, next = g->now, g->next
        g->next[i] = f(g->now[i])       =>      for t:
        swap(g->now, g->next)                       next[i] = f(now[i])
                                                    swap(now, next);  g->now = now;  g->next = next

The stores stay, so memory always holds what it did. `rotations` can then see the swap.
"""

from typing import cast

from polyscop.analysis.alias import MemoryLocation, alias_analysis
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.ir import Builder, Load, PointerType, Store, zero
from polyscop.ir.effects import may_write
from polyscop.passes.normalize.copying import Outcome
from polyscop.passes.normalize.pilots import Stop, can_run_ahead, needed_for, run_ahead
from polyscop.passes.normalize.versions import fixed_accesses
from polyscop.passes.promotion import promote


def pointer_cell(nest: Loop) -> list[Load | Store]:
    """All accesses to one pointer at a fixed address that `nest` reads and writes, if there is one."""
    cells = (cell for cell in fixed_accesses(nest) if isinstance(cell[0].accessed_type, PointerType))
    return next((cell for cell in cells if _is_private(nest, cell)), [])


def promote_cell(nest: Loop) -> Outcome:
    cell, header = pointer_cell(nest), nest.header
    loads, type = [access for access in cell if isinstance(access, Load)], cell[0].accessed_type
    stops = [Stop(load.block, load.block.successors, load) for load in loads]
    first = run_ahead(nest, needed_for(nest, loads), stops, zero(type))
    slot = Builder(header.function.entry).alloca(type, loads[0].name)
    entering = cast(Loop, loop_forest(header.function).headed_by(header)).entering[0]
    Builder.before(entering.terminator).store(first, slot)
    for access in cell:
        if isinstance(access, Load):
            access.pointer = slot
        else:
            Builder.before(access).store(access.value, slot)
    promote(header.function, [slot])
    return Outcome([header], "the pointers that it swaps are kept in registers")


def _is_private(nest: Loop, cell: list[Load | Store]) -> bool:
    """Whether nothing else in `nest` can write the cell, and a pilot can fetch its first value."""
    loads, analysis = (
        [access for access in cell if isinstance(access, Load)],
        alias_analysis(nest.header.function),
    )
    if not 0 < len(loads) < len(cell):
        return False
    others = [i for block in nest.blocks for i in block if may_write(i) and i not in cell]
    guides = needed_for(nest, (value for load in loads for value in (load.block, load.pointer)))
    return can_run_ahead(nest, guides) and not any(
        analysis.may_modify(other, MemoryLocation.of(load)) for other in others for load in loads
    )

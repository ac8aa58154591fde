"""Say how much memory new code needs beyond that of the source."""

import re
from collections.abc import Sequence

from polyscop.analysis.scev import Polynomial
from polyscop.loops.affine import ZERO
from polyscop.loops.facts import decided
from polyscop.loops.heap import is_buffer
from polyscop.loops.ir import Home
from polyscop.loops.routine import Routine
from polyscop.scop.printing.notation import ATOM
from polyscop.scop.printing.statement_text import parameter_names

_LARGE = 1 << 12  # Sizes are stated for parameters above this, where no bound is clamped.


def scratch_memory(cases: Sequence[Routine], threads: int) -> str:
    """Words for the allocation of the last case that has one, or nothing. The stack is not counted."""
    routine = next((each for each in reversed(cases) if any(map(is_buffer, each.heap.offsets))), None)
    if routine is None:
        return ""
    large = tuple(Polynomial.of(parameter) - _LARGE for parameter in routine.parameters)
    total = ZERO
    for storage in filter(is_buffer, routine.heap.offsets):
        size = Polynomial.of(routine.scop.function.module.layout.size(storage.element_type))
        for extent in storage.shape:
            size *= decided(extent, large)
        total += size * (threads if storage.home is Home.PRIVATE else 1)
    fixed = total.terms.get((), 0)
    names = {name: text.within(ATOM) for name, (text, _) in parameter_names(routine.scop).items()}
    varying = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(total - fixed))
    parts = [f"{varying} bytes"] * (total.constant is None) + [f"{round(fixed / 1000)} kB"] * (fixed >= 1000)
    return f"scratch memory: {' + '.join(parts)}" if parts else ""

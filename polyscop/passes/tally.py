"""Count the changes that a pass makes, to report each kind in one remark."""

from collections import Counter

from polyscop.ir import Instruction
from polyscop.ir.debuginfo import location
from polyscop.support.diagnostics import Location, Remark


class Tally:
    def __init__(self, stage: str) -> None:
        self._stage = stage
        self._counts: Counter[str] = Counter()
        self._first: dict[str, Location] = {}

    def note(self, kind: str, instruction: Instruction) -> None:
        """Count one change, while `instruction` is still in its block."""
        if kind not in self._first:
            self._first[kind] = location(instruction)
        self._counts[kind] += 1

    def remarks(self) -> list[Remark]:
        """One remark for each kind of change, placed at the first change of that kind."""
        return [Remark(self._stage, self._first[kind], f"{kind}: {n}") for kind, n in self._counts.items()]

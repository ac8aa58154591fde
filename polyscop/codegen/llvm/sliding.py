"""Emit a vector loop that loads only the leading vector of each window, and keeps it for the next iteration.

    for j by 4:                   last = A[first..first + 1], in its last lanes
        f(A[j..j + 3],            for j by 4:
          A[j + 1..j + 4],   =>       lead = A[j + 2..j + 5]
          A[j + 2..j + 5])            f(shuffle(last, lead), shuffle(last, lead), lead)
                                      last = lead

Every load is one that the plain loop has too, so nothing is read that the source does not read.
"""

from polyscop.analysis.scev import Atom, Polynomial
from polyscop.codegen.llvm.blocks import BlockGenerator, Workshop
from polyscop.ir import Load, Value
from polyscop.loops.affine import ZERO
from polyscop.loops.ir import ForLoop, Reference, Run, runs
from polyscop.loops.windows import Window, windows_of


class SlidingBody:
    """The body of a loop with `hints.slides`: runs without masks, whose lanes are its next iterations."""

    def __init__(self, shop: Workshop, loop: ForLoop) -> None:
        self.shop, self.code, self.loop, self.lanes = shop, shop.code, loop, loop.step
        self.runs = [one for run, _ in runs(loop.body) for one in run.one_by_one()]
        windows = windows_of(self.runs, loop.variable, self.lanes)
        self.windows = {read: window for window in windows for read in window.reads}
        self._slots: dict[Window, Value] = {}  # Where the last iteration left its leading vector.
        self._leading: dict[Window, tuple[Value, Value]] = {}  # That vector, and this iteration's.

    def prepare(self) -> None:
        """Stand in for the iteration before the first. The loop must be sure to run."""
        for window in (window for window in dict.fromkeys(self.windows.values()) if window.span):
            hindmost = self._load(window.reads[0].substitute({self.loop.variable: self.loop.lower}))
            rotated = self.code.shuffle(hindmost, [(k + window.span) % self.lanes for k in range(self.lanes)])
            self._slots[window] = slot = self.code.alloca(rotated.type, "last")
            self.code.store(rotated, slot)

    def emit(self) -> None:
        for run in self.runs:
            _SlidingGenerator(self, run).generate()

    def vector(self, read: Reference) -> Value:
        """What a read of one of the windows gets in this iteration."""
        window = self.windows[read]
        if window not in self._leading:
            last = lead = self._load(window.reads[-1])
            if slot := self._slots.get(window):
                last = self.code.load(lead.type, slot)
                self.code.store(lead, slot)
            self._leading[window] = last, lead
        (last, lead), start = self._leading[window], self.lanes - window.lag(read)
        return (
            lead if start == self.lanes else self.code.shuffle(last, range(start, start + self.lanes), lead)
        )

    def _load(self, read: Reference) -> Value:
        original = read.access and read.access.value
        assert isinstance(original, Load)
        generator = BlockGenerator(self.shop, self.runs[0], _first_lane(self.runs[0]))
        generator.load(read, original, None, original)
        return generator.values.vector(original)


class _SlidingGenerator(BlockGenerator):
    """Emits one vector of a run, and takes the reads of windows from `body`."""

    def __init__(self, body: SlidingBody, run: Run) -> None:
        super().__init__(body.shop, run, _first_lane(run))
        self.body = body

    def load(
        self, reference: Reference | None, value: Value, mask: Value | None, original: Load | None = None
    ) -> None:
        if reference is not None and reference in self.body.windows:
            self.values.define_vector(value, self.body.vector(reference))
        else:
            super().load(reference, value, mask, original)


def _first_lane(run: Run) -> dict[Atom, Polynomial]:
    return {run.points[-1].variable: ZERO}

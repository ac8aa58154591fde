"""Say what was chosen for a nest, in terms of the source's loop variables and arrays."""

from collections.abc import Iterator

from polyscop.autoschedule.group import Row
from polyscop.autoschedule.padding import padded_works
from polyscop.autoschedule.pipelines import is_fill
from polyscop.autoschedule.plan import (
    LoopPlan,
    PackPlan,
    Plan,
    SplitPlan,
    StripPlan,
    ThreadPlan,
    TilePlan,
    WavefrontPlan,
    paths,
)
from polyscop.autoschedule.work import Work
from polyscop.ir import Instruction
from polyscop.schedule.borders import BORDER
from polyscop.schedule.isl_text import condition_text
from polyscop.scop import Scop
from polyscop.scop.model import MemoryAccess, Origin
from polyscop.scop.source_names import own_name
from polyscop.support.diagnostics import Remark

STAGE = "polyhedral"


def kept(scop: Scop, reason: str, works: tuple[Work, ...] | None = None) -> list[Remark]:
    """One remark for each outermost loop of these statements, or of all."""
    statements = scop.statements if works is None else [work.statement for work in works]
    loops = dict.fromkeys(statement.loops[0] for statement in statements if statement.loops)
    return [Remark(STAGE, loop.location, f"kept as written: {reason}", applied=False) for loop in loops]


def chosen(scop: Scop, plan: Plan, unchanged: tuple[Work, ...]) -> list[Remark]:
    """One remark for the busiest statement of each innermost source loop, at the outermost loop around it."""
    names = {modelled.loop: modelled.name for modelled in scop.loops}
    placed = {work: above for work, above in paths(plan) if work not in unchanged and not is_fill(work)}
    busiest: list[Work] = []
    for work in sorted(placed, key=lambda work: -work.weight):
        if work.depth and not any(work.nest == other.nest[: work.depth] for other in busiest):
            busiest.append(work)
    remarks, padded = [], padded_works(plan)
    for work in (work for work in placed if work in busiest):
        loops = work.statement.loops
        steps = _Describer(work, [names[loop] for loop in loops]).steps(placed)
        said = [*steps, "the interior runs without the tests for borders"] if work in padded else steps
        remarks.append(Remark(STAGE, loops[0].location, "; ".join(said)))
    return remarks


def rings(scop: Scop) -> list[Remark]:
    """A remark on each array of which only some rows are kept, at the longest statement that uses it."""
    said: dict[str, Remark] = {}
    for statement in sorted((s for s in scop.statements if s.loops), key=lambda s: -len(s.instructions)):
        for array in (access.array for access in statement.accesses):
            if array.replaces and any(periods := array.periods[array.refills :]):
                position, count = max((k, period) for k, period in enumerate(periods) if period)
                count += array.pinned_rows
                unit = ("row" if position + 2 == len(periods) else "plane") + "s" * (count > 1)
                message = f"{array.source_name} is not needed after the loops: only {count} {unit} of it kept"
                message += "" if array.ring_when is None else f" if {condition_text(array.ring_when)}"
                said.setdefault(array.name, Remark(STAGE, statement.loops[0].location, message))
    return list(said.values())


def _target(write: MemoryAccess) -> str:
    """The user's name for what is written; empty for a value of the compiler's."""
    array, value = write.array.replaces or write.array, write.value
    is_in_memory = write.origin is Origin.EXPLICIT or (
        array.origin is Origin.EXPLICIT and array.value is not None
    )
    if is_in_memory or not isinstance(value, Instruction):
        return array.source_name
    return own_name(value.function, value)


class _Describer:
    def __init__(self, work: Work, names: list[str]) -> None:
        self.work, self.names = work, names

    def steps(self, placed: dict[Work, tuple[Plan, ...]]) -> Iterator[str]:
        above = placed[self.work]
        rows = [row for node in above for row in self._loops(node) if self.work in row.axes]
        arrays = ", ".join(dict.fromkeys(filter(None, (_target(write.access) for write in self.work.writes))))
        same = [row.axes[self.work] for row in rows] == [
            a for a in range(self.work.depth) if a not in self.work.implied
        ]
        order = "order kept" if same else f"reordered to {', '.join(map(self._name, rows))}"
        yield f"loops {', '.join(self.names)}{arrays and f' that compute {arrays}'}: {order}"
        yield from ["its own tiles undone"] if self.work.implied else []
        yield from dict.fromkeys(word for other in placed for word in self._regrouping(other, placed))
        rows += [row for node in above if isinstance(node, TilePlan) for row, _ in node.sizes]
        yield from dict.fromkeys(filter(None, map(self._skew, rows)))
        for node in above:
            yield from self._step(node)

    def _regrouping(self, other: Work, placed: dict[Work, tuple[Plan, ...]]) -> Iterator[str]:
        """How the statement now stands to another one."""
        common = [node for node in placed[self.work] if node in placed[other]]
        now = {row.axes.get(self.work) for node in common for row in self._loops(node)}
        before = sum(ours == theirs for ours, theirs in zip(self.work.nest, other.nest, strict=False))
        if other.statement.name.startswith(self.work.statement.name + BORDER):
            yield "borders split off"
        elif len(now) > before or (not before and any(isinstance(node, TilePlan) for node in common)):
            yield "fused with a neighbouring nest"
        elif len(now) < before:
            yield "distributed"

    def _step(self, node: Plan) -> Iterator[str]:
        match node:
            case TilePlan(sizes):
                blocks = [f"{self._name(row)} by {size}" for row, size in sizes if self.work in row.axes]
                yield f"tiled {', '.join(blocks)}"
            case StripPlan(strip) if strip.lanes > 1:
                yield f"{self._name(strip.row)} vectorized as {strip.directive.copies} x {strip.lanes} lanes"
            case StripPlan(strip):
                yield f"{self._name(strip.row)} unrolled and jammed by {strip.width}"
            case PackPlan(references):
                arrays = [r.access.array.source_name for work, r in references if work is self.work]
                yield from [f"{', '.join(dict.fromkeys(arrays))} packed"] if arrays else []
            case SplitPlan() if any(reference.access.array.replaces for reference in self.work.references):
                yield "rows that wrap around done last"
            case SplitPlan():
                yield "split into ranges around the elements that it both reads and writes"
            case ThreadPlan(TilePlan(((row, _), *_)) | LoopPlan(row)):
                yield f"{self._name(row)} shared among threads"
            case ThreadPlan(StripPlan(strip)):
                yield f"{self._name(strip.row)} shared among threads"
            case WavefrontPlan():
                yield "wavefronts of tiles shared among threads"

    def _loops(self, node: Plan) -> list[Row]:
        return (
            [node.row]
            if isinstance(node, LoopPlan)
            else [node.strip.row]
            if isinstance(node, StripPlan)
            else []
        )

    def _name(self, row: Row) -> str:
        return self.names[row.axes[self.work]] if self.work in row.axes else "its loop"

    def _skew(self, row: Row) -> str:
        value = row.values[self.work]
        if self.work not in row.axes or value in self.work.counters:
            return ""
        others = [self.names[axis] for axis in value.used if axis != row.axes[self.work]]
        return f"{self._name(row)} skewed by {', '.join(others)}" if others else ""

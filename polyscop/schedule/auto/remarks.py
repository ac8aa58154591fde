"""Say what was chosen for a nest, in terms of the source's loop variables and arrays."""

from collections.abc import Iterator

from polyscop.diagnostics import Remark
from polyscop.schedule.auto.borders import BORDER
from polyscop.schedule.auto.group import Row
from polyscop.schedule.auto.plan import Loop, Packed, Plan, Shared, Split, StripLoop, Tiles, Wavefront, paths
from polyscop.schedule.auto.work import Work
from polyscop.scop.model import Scop

STAGE = "polyhedral"


def kept(scop: Scop, reason: str, works: tuple[Work, ...] | None = None) -> list[Remark]:
    """One remark for each outermost loop of these statements, or of all."""
    statements = scop.statements if works is None else [work.statement for work in works]
    loops = dict.fromkeys(statement.loops[0] for statement in statements if statement.loops)
    return [Remark(STAGE, loop.location, f"kept as written: {reason}", applied=False) for loop in loops]


def chosen(scop: Scop, plan: Plan, unchanged: tuple[Work, ...]) -> list[Remark]:
    """One remark for the busiest statement of each innermost source loop, at the outermost loop around it."""
    names = {modelled.loop: modelled.name for modelled in scop.loops}
    placed = [(work, above) for work, above in paths(plan) if work not in unchanged]
    statement_names = {statement.name for statement in scop.statements}
    remarks: dict[tuple[object, ...], Remark] = {}
    for work, above in sorted(placed, key=lambda pair: -pair[0].weight):
        loops = work.statement.loops
        if loops and not any(loops == other[: len(loops)] for other in remarks):
            mates = [
                w for w, path in placed if any(node in above for node in path if isinstance(node, Tiles))
            ]
            is_fused = any(mate.nest[0] != work.nest[0] for mate in mates)
            steps = list(_Describer(work, [names[loop] for loop in loops]).steps(above, is_fused))
            steps += ["borders split off"] if f"{work.statement.name}{BORDER}0" in statement_names else []
            remarks[loops] = Remark(STAGE, loops[0].location, "; ".join(steps))
    return [remarks.pop(work.statement.loops) for work, _ in placed if work.statement.loops in remarks]


class _Describer:
    def __init__(self, work: Work, names: list[str]) -> None:
        self.work, self.names = work, names

    def steps(self, above: tuple[Plan, ...], is_fused: bool) -> Iterator[str]:
        rows = [row for node in above for row in self._loops(node) if self.work in row.axes]
        order = [self._name(row) for row in rows]
        arrays = dict.fromkeys(write.access.array.source_name for write in self.work.writes)
        same = [row.axes[self.work] for row in rows] == list(range(self.work.depth))
        subject = f"loops {', '.join(self.names)} that compute {', '.join(arrays)}"
        yield f"{subject}: " + ("order kept" if same else f"reordered to {', '.join(order)}")
        if is_fused:
            yield "fused with a neighbouring nest"
        every_row = rows + [row for node in above if isinstance(node, Tiles) for row, _ in node.sizes]
        yield from dict.fromkeys(filter(None, map(self._skew, every_row)))
        for node in above:
            yield from self._step(node)

    def _step(self, node: Plan) -> Iterator[str]:
        match node:
            case Tiles(sizes):
                blocks = [f"{self._name(row)} by {size}" for row, size in sizes if self.work in row.axes]
                yield f"tiled {', '.join(blocks)}"
            case StripLoop(strip) if strip.lanes > 1:
                yield f"{self._name(strip.row)} vectorized as {strip.directive.copies} x {strip.lanes} lanes"
            case StripLoop(strip):
                yield f"{self._name(strip.row)} unrolled and jammed by {strip.width}"
            case Packed(references):
                arrays = [r.access.array.source_name for work, r in references if work is self.work]
                yield from [f"{', '.join(dict.fromkeys(arrays))} packed"] if arrays else []
            case Split():
                yield "split into ranges around the elements that it both reads and writes"
            case Shared(Tiles(((row, _), *_)) | Loop(row)):
                yield f"{self._name(row)} shared among threads"
            case Shared(StripLoop(strip)):
                yield f"{self._name(strip.row)} shared among threads"
            case Wavefront():
                yield "wavefronts of tiles shared among threads"

    def _loops(self, node: Plan) -> list[Row]:
        return (
            [node.row] if isinstance(node, Loop) else [node.strip.row] if isinstance(node, StripLoop) else []
        )

    def _name(self, row: Row) -> str:
        return self.names[row.axes[self.work]] if self.work in row.axes else "its loop"

    def _skew(self, row: Row) -> str:
        value = row.values[self.work]
        if self.work not in row.axes or value in self.work.counters:
            return ""
        others = [self.names[axis] for axis in value.used if axis != row.axes[self.work]]
        return f"{self._name(row)} skewed by {', '.join(others)}" if others else ""

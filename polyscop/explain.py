"""What became of every loop: modelled or why not, parallel or why not, and what the passes did with it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from typing import Any

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.diagnostics import BudgetExceeded, Location, Rejection, Remark
from polyscop.entry import entry_point
from polyscop.frontend.source_text import SourceText
from polyscop.ir import Function
from polyscop.ir.debuginfo import source_name
from polyscop.scop import Detection, Scop
from polyscop.scop.source_names import loop_name

LOOP_STAGES = ("polyhedral", "vectorize-exits")


@dataclass(frozen=True, slots=True)
class LoopReport:
    function: str
    name: str  # Of the loop's variable.
    location: Location
    depth: int  # 1 for an outermost loop.
    rejection: Rejection | None = None  # Why the loop is not modelled.
    parallel: bool | None = None  # None if that is not known.
    dependences: str = ""  # The verdict in words.
    approximations: tuple[Rejection, ...] = ()  # The accesses right in this loop that are only covered.
    remarks: tuple[Remark, ...] = ()

    @property
    def modelled(self) -> bool:
        return self.rejection is None

    @property
    def status(self) -> str:
        return f"modelled, {self.dependences}" if self.modelled else "not modelled"

    @property
    def details(self) -> list[str]:
        """The reasons, hints and remarks, a line each."""
        reasons = [self.rejection] if self.rejection else self.approximations
        lines = [line for reason in reasons for line in str(reason).split("\n")]
        return lines + [f"{remark.stage}: {remark.message}" for remark in self.remarks]

    def __str__(self) -> str:
        indent = "  " * self.depth
        head = f"{indent}{self.location}: loop {self.name}: {self.status}"
        return "\n".join([head, *(f"{indent}    {line}" for line in self.details)])

    def to_json(self) -> dict[str, Any]:
        return {"modelled": self.modelled, **asdict(self)}


@dataclass(frozen=True, slots=True)
class Explanation:
    """A report for each loop, in program order."""

    loops: tuple[LoopReport, ...]
    source: SourceText | None = field(default=None, compare=False)

    def __iter__(self) -> Iterator[LoopReport]:
        return iter(self.loops)

    def __len__(self) -> int:
        return len(self.loops)

    def __getitem__(self, index: int) -> LoopReport:
        return self.loops[index]

    def __str__(self) -> str:
        functions = groupby(self.loops, lambda loop: loop.function)
        return "\n".join("\n".join([f"{name}:", *map(str, own)]) for name, own in functions) or "no loops"

    def to_json(self) -> list[dict[str, Any]]:
        return [loop.to_json() for loop in self.loops]


@entry_point
def explain_loops(
    function: Function, detection: Detection, remarks: Sequence[Remark] = ()
) -> list[LoopReport]:
    """`remarks` are those of the pipeline on this function. Without them this only analyses."""
    reports = {
        loop: LoopReport(
            source_name(function), loop_name(loop), loop.location, loop.depth, detection.rejections.get(loop)
        )
        for loop in loop_forest(function).loops
    }
    for scop in detection.scops:
        _add_model(reports, scop)
    by_place = {loop.location: loop for loop in reversed(reports)}
    by_place = {scop.location: scop.loops[0].loop for scop in detection.scops if scop.loops} | by_place
    for remark in dict.fromkeys(remark for remark in remarks if remark.stage in LOOP_STAGES):
        if loop := by_place.get(remark.location):
            reports[loop] = replace(reports[loop], remarks=(*reports[loop].remarks, remark))
    return list(reports.values())


def _add_model(reports: dict[Loop, LoopReport], scop: Scop) -> None:
    verdicts: dict[Loop, tuple[bool | None, str]]
    try:
        verdicts = {
            each.loop: (each.is_parallel if each.exact else None, each.verdict)
            for each in scop.dependences().loops
        }
    except BudgetExceeded as error:
        verdicts = {each.loop: (None, f"dependences unknown: {error}") for each in scop.loops}
    for loop, (parallel, verdict) in verdicts.items():
        accesses = (a for s in scop.statements if s.loops[-1:] == (loop,) for a in s.accesses)
        reasons = tuple(dict.fromkeys(access.reason for access in accesses if access.reason))
        reports[loop] = replace(reports[loop], parallel=parallel, dependences=verdict, approximations=reasons)

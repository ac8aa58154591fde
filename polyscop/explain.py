"""What became of every loop: modelled or why not, parallel or why not, and what the passes did with it."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from typing import Any

from polyscop import pipeline
from polyscop.analysis.loops import Loop, loop_forest
from polyscop.frontend.source_text import SourceText
from polyscop.ir import Block, Function, Instruction, Twin, read_module
from polyscop.ir.debuginfo import location, source_name
from polyscop.pipeline import Options, PassState
from polyscop.scop import Detection, Scop, find_scops
from polyscop.scop.detect.rejections import no_effect
from polyscop.scop.source_names import library_function, loop_name
from polyscop.support.diagnostics import BudgetExceeded, Location, Rejection, Remark
from polyscop.support.entry import entry_point

_VECTORIZERS = ("vectorize-exits", "lockstep")  # They need no model.
LOOP_STAGES = ("polyhedral", *_VECTORIZERS)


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
    notes: tuple[Remark, ...] = ()  # About the whole file.

    def __iter__(self) -> Iterator[LoopReport]:
        return iter(self.loops)

    def __len__(self) -> int:
        return len(self.loops)

    def __getitem__(self, index: int) -> LoopReport:
        return self.loops[index]

    def __str__(self) -> str:
        functions = groupby(self.loops, lambda loop: loop.function)
        text = "\n".join("\n".join([f"{name}:", *map(str, own)]) for name, own in functions) or "no loops"
        return "".join(f"{note.location}: {note.message}\n" for note in self.notes) + text

    def to_json(self) -> list[dict[str, Any]]:
        return [loop.to_json() for loop in self.loops]


@entry_point
def explain_loops(function: Function, detection: Detection) -> list[LoopReport]:
    """Report on the model of a function as it is written. No pass runs."""
    return list(_reports(function, detection.scops, detection.rejections).values())


@entry_point
def explain_pipeline(text: str, file: str, names: Collection[str], options: Options) -> list[LoopReport]:
    """Run the default passes on the named functions of a module, and report what they saw and did."""
    written, module = read_module(text, file), read_module(text, file)
    twins = [Twin.into(function, module) for function in written.functions if function.name in names]
    states = [PassState.by_default(twin.target, options) for twin in twins]
    remarks: dict[Block, list[Remark]] = defaultdict(list)  # By the header of their loop.
    for each in pipeline.DEFAULT:
        places = [_headers_by_place(state.function) for state in states]
        starts = [len(state.remarks) for state in states]
        pipeline.run_pass(each, states)
        for state, headers, start in zip(states, places, starts, strict=True):
            for remark in dict.fromkeys(state.remarks[start:]):
                if remark.stage in LOOP_STAGES and remark.location in headers:
                    remarks[headers[remark.location]].append(remark)
    return [report for pair in zip(twins, states, strict=True) for report in _outcome(*pair, remarks)]


def _headers_by_place(function: Function) -> dict[Location, Block]:
    """The header of each loop by that loop's location, and by those of the instructions right in it."""
    forest = loop_forest(function)
    inside = {location(i): loop.header for loop in forest.loops for i in _own_instructions(loop)}
    return inside | {loop.location: loop.header for loop in forest.loops}


def _own_instructions(loop: Loop) -> Iterator[Instruction]:
    forest = loop_forest(loop.header.function)
    return (instruction for block in loop.blocks if forest.innermost(block) is loop for instruction in block)


def _outcome(twin: Twin, state: PassState, remarks: Mapping[Block, list[Remark]]) -> Iterator[LoopReport]:
    """A report for each loop of `twin.source`, from the model that the passes used for `twin.target`."""
    detection = find_scops(twin.source)
    by_header: dict[Block, LoopReport] = {}
    for findings in state.findings:  # A normalized copy of a loop counts if it has a better model.
        modelled = next(iter(findings.headers)).header.function
        for loop, report in _reports(modelled, findings.scops, findings.rejections).items():
            if header := findings.headers.get(loop):
                by_header[header] = max(by_header.get(header, report), report, key=_quality)
    was_skipped = state.is_brief or "optnone" in twin.source.attributes
    as_written = _reports(twin.source, detection.scops, detection.rejections)
    for loop, written in as_written.items():
        header = twin[loop.header]
        report = by_header.get(header, replace(written, rejection=no_effect(loop)))
        report = written if was_skipped or header in state.shared_blocks else report
        said = tuple(remarks.get(header, ()))
        around = (remarks.get(twin[outer.header], ()) for outer in loop.nest[:-1])
        if not report.modelled and any(map(_is_in_lockstep, around)):
            said = (Remark("lockstep", written.location, "runs in the lanes of the loop around it"),)
        if message := _difference(report, written):
            said = (Remark("model", written.location, message, applied=False), *said)
        if library_function(loop) or any(remark.applied and remark.stage in _VECTORIZERS for remark in said):
            report = _without_hints(report)
        yield replace(report, name=written.name, location=written.location, depth=written.depth, remarks=said)


def _without_hints(report: LoopReport) -> LoopReport:
    """For a loop that is fast already, or that the user cannot edit."""
    covered = tuple(replace(reason, hint="") for reason in report.approximations)
    return replace(
        report, rejection=report.rejection and replace(report.rejection, hint=""), approximations=covered
    )


def _difference(report: LoopReport, written: LoopReport) -> str:
    """Why the optimizer's `report` contradicts the one on the loop as `written`; empty if it does not."""
    if written.rejection:
        reason = written.rejection.message
        return f"only the optimizer models it, not `scops` or `deps`: {reason}" if report.modelled else ""
    if not report.modelled:
        return "`scops` and `deps` model it as written; this is after the optimizer's rewrites"
    if (report.parallel, bool(report.approximations)) == (written.parallel, bool(written.approximations)):
        return ""
    reason = f", where {written.approximations[0].message}" if written.approximations else ""
    return f"this is after the optimizer's rewrites; `deps` has it as written{reason}: {written.dependences}"


def _is_in_lockstep(remarks: Sequence[Remark]) -> bool:
    return any(remark.applied and remark.stage == "lockstep" for remark in remarks)


def _quality(report: LoopReport) -> tuple[bool, ...]:
    return report.modelled, report.parallel is not None, not report.approximations


def _reports(
    function: Function, scops: Sequence[Scop], rejections: Mapping[Loop, Rejection]
) -> dict[Loop, LoopReport]:
    """Where SCoPs are nested, the later one has the last word on a loop."""
    reports = {
        loop: LoopReport(
            source_name(function), loop_name(loop), loop.location, loop.depth, rejections.get(loop)
        )
        for loop in loop_forest(function).loops
    }
    for scop in scops:
        _add_model(reports, scop)
    return reports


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
        reports[loop] = replace(
            reports[loop], rejection=None, parallel=parallel, dependences=verdict, approximations=reasons
        )

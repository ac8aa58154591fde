"""The polyhedral pass: give each SCoP of a function the best schedule that the search finds.

The function is first planned as it is written. Nests that normalizing might help are then rewritten in a copy
and planned again. The rewrites are kept for the nests that gain by them, and only then is any code emitted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import islpy as isl

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.autoschedule import choose_schedule
from polyscop.codegen import Generator
from polyscop.ir import Block, Function, Twin
from polyscop.native import Target
from polyscop.passes.normalize import REWRITES, Outcome, Rewrite, candidates, normalize
from polyscop.scop import Scop, find_scops
from polyscop.scop.detect.references import is_obstacle
from polyscop.support.diagnostics import Rejection, Remark

STAGE = "polyhedral"
MAX_INSTRUCTIONS = 5000  # In a function that is normalized. Each rewrite numbers all its values again.

_Wishes = dict[int, list[Rewrite]]  # By the position of the nest's header among the function's blocks.


@dataclass(frozen=True)
class Goal:
    """What schedules are chosen for."""

    target: Target
    threads: int
    reassociate: bool


@dataclass
class Findings:
    """The models of one copy of a function."""

    scops: list[Scop]  # Outer before inner, where they are nested.
    rejections: dict[Loop, Rejection]
    headers: dict[Loop, Block]  # For each loop, the header that it had in the function before the pass.


@dataclass
class PolyhedralResult:
    remarks: list[Remark] = field(default_factory=list)
    findings: list[Findings] = field(default_factory=list)  # As written, and then as normalized if it was.
    has_new_loops: bool = False


class _Draft:
    """Schedules and checked loops for the SCoPs of a copy of a function. Nothing is emitted until `emit`."""

    def __init__(self, copy: Function, goal: Goal) -> None:
        self.copy, self.goal = copy, goal
        self.detection = find_scops(copy)
        self.generator = Generator(goal.target, goal.threads)
        self.improved: list[Scop] = []
        self._remarks: dict[Scop, list[Remark]] = {}

    @property
    def remarks(self) -> list[Remark]:
        return [remark for scop in self.detection.scops for remark in self._remarks.get(scop, ())]

    @cached_property
    def _exact_scops(self) -> Sequence[Scop]:
        return find_scops(self.copy, approximate=False).scops

    def plan(self, within: Sequence[Loop] | None = None) -> None:
        """A SCoP that stays as it is may be approximate, and hide exact ones that can be improved."""
        for scop in self.detection.scops:
            if scop in self._remarks or not (within is None or any(_loops_in(scop, nest) for nest in within)):
                continue
            said = self._remarks[scop] = self._improve(scop)
            if scop not in self.improved and _is_approximate(scop):
                for inner in (inner for inner in self._exact_scops if set(inner.blocks) < set(scop.blocks)):
                    news = self._improve(inner)
                    said += news if inner in self.improved else []

    def _improve(self, scop: Scop) -> list[Remark]:
        """When isl gives up on a SCoP, the rest of the file loses nothing."""
        try:
            choice = choose_schedule(scop, self.goal.target, self.goal.threads, self.goal.reassociate)
            if choice.schedule is None:
                return list(choice.remarks)
            is_generated, refusals = self.generator.add(choice.schedule, self.goal.reassociate)
        except isl.Error as error:
            return [Remark(STAGE, scop.location, f"kept as written: isl failed: {error}", False)]
        self.improved += [scop] if is_generated else []
        return choice.remarks + refusals if is_generated else refusals

    def reach(self, nest: Loop) -> tuple[int, bool] | None:
        """How far out in `nest` new loops begin, with 0 as the most, and whether their model is exact."""
        changed = {remark.location for remark in self.remarks if remark.applied}
        found = (
            (min(0, nest.depth - loop.depth), not _is_approximate(scop))
            for scop in self.improved
            for loop in _loops_in(scop, nest)
            if any(outer.location in changed for outer in loop.nest)
        )
        return max(found, default=None)

    def findings(self, headers: dict[Loop, Block]) -> Findings:
        return Findings(
            list(dict.fromkeys([*self.detection.scops, *self.improved])), self.detection.rejections, headers
        )


def optimize_loops(function: Function, goal: Goal) -> PolyhedralResult:
    if not loop_forest(function).loops:
        return PolyhedralResult()
    twin = Twin.snapshot(function)
    draft = _Draft(twin.source, goal)
    draft.plan()
    headers = {loop: twin[loop.header] for loop in loop_forest(twin.source).loops}
    result, wishes = PolyhedralResult(findings=[draft.findings(headers)]), dict(_wishes(draft))
    while wishes:
        trial, outcomes = _try(function, wishes, goal)
        gains = {
            at: rewrites
            for at, rewrites in wishes.items()
            if _gains(draft, at, rewrites, trial, outcomes[at])
        }
        if gains == wishes:
            trial.plan()
            by_place = {loop.location: header for loop, header in headers.items()}
            loops = (loop for loop in loop_forest(trial.copy).loops if loop.location in by_place)
            result.findings.append(trial.findings({loop: by_place[loop.location] for loop in loops}))
            result.remarks += [
                Remark(STAGE, _nest_at(draft, at).location, outcomes[at].words) for at in wishes
            ]
            _rewrite(function, wishes)
            draft, twin = trial, Twin(trial.copy, function)
            break
        wishes = gains
    draft.generator.emit(twin)
    normalized = {remark.location for remark in result.remarks}  # Their general versions are not news.
    result.remarks += dict.fromkeys(r for r in draft.remarks if r.applied or r.location not in normalized)
    result.has_new_loops = bool(draft.improved)
    return result


def _wishes(draft: _Draft) -> Iterator[tuple[int, list[Rewrite]]]:
    """The rewrites that might help each nest, given what it gets without them."""
    blocks = draft.copy.blocks
    for nest in (
        candidates(draft.copy, is_obstacle) if len(draft.copy.instructions()) <= MAX_INSTRUCTIONS else ()
    ):
        is_served = draft.reach(nest) == (0, True)
        is_exact = any(nest in _loops_in(s, nest) and not _is_approximate(s) for s in draft.detection.scops)
        rewrites = [r for r in REWRITES if r.is_worth_trying(is_exact, is_served)]
        if any(rewrite.applies(nest) for rewrite in rewrites):
            yield blocks.index(nest.header), rewrites


def _rewrite(function: Function, wishes: _Wishes) -> dict[int, Outcome]:
    """Functions with the same text are rewritten alike."""
    headers = {at: function.blocks[at] for at in wishes}
    return {at: normalize(headers[at], rewrites) for at, rewrites in wishes.items()}


def _try(function: Function, wishes: _Wishes, goal: Goal) -> tuple[_Draft, dict[int, Outcome]]:
    copy = Twin.snapshot(function).source
    outcomes = _rewrite(copy, wishes)
    trial = _Draft(copy, goal)
    trial.plan([nest for outcome in outcomes.values() for nest in _nests(trial, outcome)])
    return trial, outcomes


def _gains(draft: _Draft, at: int, rewrites: list[Rewrite], trial: _Draft, outcome: Outcome) -> bool:
    """Whether some version of the nest has new loops that begin further out, or on a better model."""
    nest = _nest_at(draft, at)
    before, after = (
        draft.reach(nest),
        max(filter(None, map(trial.reach, _nests(trial, outcome))), default=None),
    )
    if before is None or after is None:
        return after is not None
    return after > before or (
        after == before and any(r.simplifies_statements and r.applies(nest) for r in rewrites)
    )


def _nest_at(draft: _Draft, position: int) -> Loop:
    nest = loop_forest(draft.copy).headed_by(draft.copy.blocks[position])
    assert nest is not None
    return nest


def _nests(trial: _Draft, outcome: Outcome) -> list[Loop]:
    return list(filter(None, map(loop_forest(trial.copy).headed_by, outcome.headers)))


def _loops_in(scop: Scop, nest: Loop) -> list[Loop]:
    return [modelled.loop for modelled in scop.loops if modelled.loop in nest]


def _is_approximate(scop: Scop) -> bool:
    """Whether an access is inexact, or a loop is hidden in a statement."""
    headers = (block for statement in scop.statements for block in statement.blocks[1:])
    is_exact = all(access.exact for statement in scop.statements for access in statement.accesses)
    return not is_exact or any(map(loop_forest(scop.function).headed_by, headers))

"""The polyhedral pass: give each SCoP of a function the best schedule that the search finds.

The function is first planned as it is written. Nests that normalizing might help are then rewritten in a copy
and planned again. The rewrites are kept for the nests that gain by them, and only then is any code emitted.
Before all that, the stages of a pipeline are joined in the same way, if their buffers then shrink.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import islpy as isl

from polyscop.analysis.loops import Loop, loop_forest
from polyscop.autoschedule import choose_schedule
from polyscop.codegen import Generator
from polyscop.ir import Block, Function, Load, Twin
from polyscop.native import Target
from polyscop.passes.lockstep.preference import prefers_lockstep
from polyscop.passes.normalize import Outcome, Rewrite, Wager, candidates, normalize, worth_trying
from polyscop.passes.normalize.windows import short_loops
from polyscop.schedule import Schedule
from polyscop.scop import Scop, find_scops
from polyscop.scop.detect.references import is_obstacle
from polyscop.scop.model import Origin
from polyscop.stages import has_stages, join_stages
from polyscop.support.diagnostics import Rejection, Remark

STAGE = "polyhedral"
MAX_INSTRUCTIONS = 5000  # In a function that is normalized. Each rewrite numbers all its values again.
_FOR_LOCKSTEP = "order kept, for the lockstep pass to vectorize"

_Wishes = dict[int, list[Rewrite]]  # By the position of the nest's header among the function's blocks.


@dataclass(frozen=True)
class Goal:
    """What schedules are chosen for."""

    target: Target
    threads: int
    reassociate: bool


@dataclass
class LoopModels:
    """The models of one copy of a function."""

    scops: list[Scop]  # Outer before inner, where they are nested.
    rejections: dict[Loop, Rejection]
    headers: dict[Loop, Block]  # For each loop, the header that it had in the function before the pass.


@dataclass
class PolyhedralResult:
    remarks: list[Remark] = field(default_factory=list)
    findings: list[LoopModels] = field(default_factory=list)  # As written, and then as normalized if it was.
    has_new_loops: bool = False


class _Trial:
    """Schedules for the SCoPs of one copy of a function, and on request their checked loops."""

    def __init__(self, copy: Function, goal: Goal, wagers: Sequence[Wager] = ()) -> None:
        self.copy, self.goal = copy, goal
        self._watched = [(wager.header, wager.tested()) for wager in wagers if wager.branch.parent]
        for wager in (wager for wager in wagers if wager.branch.parent):
            wager.take_as_won()
        self.detection = find_scops(copy, alternatives=False)
        self.generator = Generator(goal.target, goal.threads)
        self._remarks: dict[Scop, list[Remark]] = {}
        self._schedules: dict[Scop, Schedule] = {}
        self._built: set[Scop] = set()

    @property
    def improved(self) -> list[Scop]:
        return list(self._schedules)

    @property
    def has_rings(self) -> bool:
        arrays = (array for schedule in self._schedules.values() for array in schedule.scop.arrays)
        return any(array.periods and array.replaces for array in arrays)

    @property
    def remarks(self) -> list[Remark]:
        own = [*self.detection.scops, *self.improved]
        return [remark for scop in dict.fromkeys(own) for remark in self._remarks.get(scop, ())]

    @cached_property
    def _exact_scops(self) -> Sequence[Scop]:
        return find_scops(self.copy, approximate=False, alternatives=False).scops

    def plan(self, within: Sequence[Loop] | None = None) -> None:
        for scop in self.detection.scops:
            if scop not in self._remarks and (
                within is None or any(_loops_in(scop, nest) for nest in within)
            ):
                self._choose(scop)

    def build(self) -> None:
        """Make and check the loops for each schedule. A SCoP for which that fails stays as it is."""
        while scop := next((scop for scop in self._schedules if scop not in self._built), None):
            self._built.add(scop)
            try:
                is_generated, refusals = self.generator.add(self._schedules[scop], self.goal.reassociate)
            except isl.Error as error:
                is_generated, refusals = False, _isl_failure(scop, error)
            said = (
                _with_memory(self._remarks[scop], self.generator.last_scratch_memory) if is_generated else []
            )
            self._remarks[scop] = said + refusals
            if not is_generated:
                del self._schedules[scop]
                self._look_inside(scop)

    def _choose(self, scop: Scop) -> None:
        """When isl gives up on a SCoP, the rest of the file loses nothing."""
        self._remarks[scop] = []
        if not all(_secures(scop, header, tested) for header, tested in self._watched):
            return
        if self.goal.threads == 1 and prefers_lockstep([each.loop for each in scop.loops], self.goal.target):
            self._remarks[scop] = [Remark(STAGE, scop.location, _FOR_LOCKSTEP, applied=False)]
            return
        try:
            choice = choose_schedule(scop, self.goal.target, self.goal.threads, self.goal.reassociate)
        except isl.Error as error:
            self._remarks[scop] = _isl_failure(scop, error)
        else:
            self._remarks[scop] = list(choice.remarks)
            self._schedules |= {scop: choice.schedule} if choice.schedule else {}
        if scop not in self._schedules:
            self._look_inside(scop)

    def _look_inside(self, scop: Scop) -> None:
        """A SCoP that stays as it is may be approximate, and hide exact ones that can be improved."""
        for inner in self._exact_scops if _is_approximate(scop) else ():
            if set(inner.blocks) < set(scop.blocks):
                self._choose(inner)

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

    def has_vectors(self, nest: Loop) -> bool:
        own = (schedule for scop, schedule in self._schedules.items() if _loops_in(scop, nest))
        return any(step.name == "vectorize" for each in own for step in each.cases[-1].steps)

    def findings(self, headers: dict[Loop, Block]) -> LoopModels:
        return LoopModels(
            list(dict.fromkeys([*self.detection.scops, *self.improved])), self.detection.rejections, headers
        )


def optimize_loops(function: Function, goal: Goal) -> PolyhedralResult:
    if not loop_forest(function).loops:
        return PolyhedralResult()
    twin = Twin.snapshot(function)
    final = written = _Trial(twin.source, goal)
    headers = {loop: twin[loop.header] for loop in loop_forest(twin.source).loops}
    result = PolyhedralResult()
    if joined := _with_joined_stages(function, goal):
        result.remarks += [Remark(STAGE, place, words) for place, words in join_stages(function)]
        final, twin = joined, Twin(joined.copy, function)
    final.plan()
    if found := _best_rewrites(function, plain := final):
        final, wishes, outcomes = found
        result.remarks += [Remark(STAGE, _nest_at(plain, at).location, outcomes[at].words) for at in wishes]
        _rewrite(function, wishes)
        twin = Twin(final.copy, function)
    final.build()
    result.findings.append(written.findings(headers))
    if final is not written:
        by_place = {loop.location: header for loop, header in headers.items()}
        loops = (loop for loop in loop_forest(final.copy).loops if loop.location in by_place)
        result.findings.append(final.findings({loop: by_place[loop.location] for loop in loops}))
    final.generator.emit(twin)
    normalized = {remark.location for remark in result.remarks}  # Their general versions are not news.
    result.remarks += dict.fromkeys(r for r in final.remarks if r.applied or r.location not in normalized)
    result.has_new_loops = bool(final.improved)
    return result


def normalize_for_model(function: Function) -> list[Remark]:
    """Rewrite the nests that have no exact model, if one of their versions then has."""

    def is_exact(nest: Loop, scops: Sequence[Scop]) -> bool:
        return any(nest in _loops_in(scop, nest) and not _is_approximate(scop) for scop in scops)

    if len(function.instructions()) > MAX_INSTRUCTIONS:
        return []
    scops = find_scops(function).scops
    nests = {
        function.blocks.index(n.header): n
        for n in candidates(function, is_obstacle)
        if not is_exact(n, scops)
    }
    wishes = {at: [r for r in worth_trying(nest, False, False) if not r.wagers] for at, nest in nests.items()}
    outcomes = _rewrite(copy := Twin.snapshot(function).source, wishes)
    scops, forest = find_scops(copy).scops, loop_forest(copy)
    gains = {
        at: rewrites
        for at, rewrites in wishes.items()
        if any(is_exact(nest, scops) for nest in filter(None, map(forest.headed_by, outcomes[at].headers)))
    }
    places = {at: nests[at].location for at in gains}
    return [
        Remark("normalize", places[at], outcome.words) for at, outcome in _rewrite(function, gains).items()
    ]


def _with_joined_stages(function: Function, goal: Goal) -> _Trial | None:
    """A trial in which the nests that share buffers are brought together, if some buffer is then a ring."""
    if len(function.instructions()) > MAX_INSTRUCTIONS or not has_stages(function):
        return None
    if not join_stages(copy := Twin.snapshot(function).source):
        return None
    trial = _Trial(copy, goal)
    trial.plan()
    return trial if trial.has_rings else None


def _best_rewrites(function: Function, written: _Trial) -> tuple[_Trial, _Wishes, dict[int, Outcome]] | None:
    """The rewrites by which nests gain, with the trial that has just those. None if there are none."""
    wishes = dict(_wishes(written))
    while wishes:
        trial, outcomes = _try(function, wishes, written.goal)
        if (gains := _gainful(written, wishes, trial, outcomes)) == wishes:
            trial.build()  # This takes longest, so it comes last. It may still fail.
            if (gains := _gainful(written, wishes, trial, outcomes)) == wishes:
                trial.plan()
                return trial, wishes, outcomes
        wishes = gains
    return None


def _wishes(written: _Trial) -> Iterator[tuple[int, list[Rewrite]]]:
    """The rewrites that might help each nest, given what it gets without them."""
    blocks = written.copy.blocks
    for nest in (
        candidates(written.copy, is_obstacle) if len(written.copy.instructions()) <= MAX_INSTRUCTIONS else ()
    ):
        is_served = _to_beat(written, nest) == (0, True)
        is_exact = any(nest in _loops_in(s, nest) and not _is_approximate(s) for s in written.detection.scops)
        if rewrites := worth_trying(nest, is_exact, is_served):
            yield blocks.index(nest.header), rewrites


def _to_beat(written: _Trial, nest: Loop) -> tuple[int, bool] | None:
    """The reach of the nest as written. New loops around a window count only if they have vectors."""
    return written.reach(nest) if written.has_vectors(nest) or not short_loops(nest) else None


def _rewrite(function: Function, wishes: _Wishes) -> dict[int, Outcome]:
    """Functions with the same text are rewritten alike."""
    headers = {at: function.blocks[at] for at in wishes}
    return {at: normalize(headers[at], rewrites) for at, rewrites in wishes.items()}


def _try(function: Function, wishes: _Wishes, goal: Goal) -> tuple[_Trial, dict[int, Outcome]]:
    copy = Twin.snapshot(function).source
    outcomes = _rewrite(copy, wishes)
    trial = _Trial(copy, goal, [wager for outcome in outcomes.values() for wager in outcome.wagers])
    trial.plan([nest for outcome in outcomes.values() for nest in _nests(trial, outcome)])
    return trial, outcomes


def _gainful(written: _Trial, wishes: _Wishes, trial: _Trial, outcomes: dict[int, Outcome]) -> _Wishes:
    return {at: own for at, own in wishes.items() if _gains(written, at, own, trial, outcomes[at])}


def _gains(written: _Trial, at: int, rewrites: list[Rewrite], trial: _Trial, outcome: Outcome) -> bool:
    """Whether some version of the nest has new loops that begin further out, or on a better model."""
    nest = _nest_at(written, at)
    if any(rewrite.pays_alone and rewrite.applies(nest) for rewrite in rewrites):
        return True
    before, after = (
        _to_beat(written, nest),
        max(filter(None, map(trial.reach, _nests(trial, outcome))), default=None),
    )
    if before is None or after is None:
        return after is not None
    return after > before or (
        after == before and any(r.simplifies_statements and r.applies(nest) for r in rewrites)
    )


def _secures(scop: Scop, header: Block, tested: list[Load]) -> bool:
    """Whether new loops for `scop` may rely on a wager of the nest at `header`, or lie outside that nest.

    They must span the nest, and only read the `tested` arrays. Their overlap test then covers those.
    """
    nest = loop_forest(scop.function).headed_by(header)
    if nest is None or not any(block in nest for block in scop.blocks):
        return True
    accesses = [access for statement in scop.statements for access in statement.accesses]
    written = {access.array.value for access in accesses if access.is_write}
    safe = {
        a.value for a in accesses if a.exact and a.origin is Origin.EXPLICIT and a.array.value not in written
    }
    return set(nest.blocks) <= set(scop.blocks) and safe.issuperset(tested)


def _with_memory(remarks: list[Remark], memory: str) -> list[Remark]:
    """The last remark on a new order also says what memory the new loops need."""
    last = next((remark for remark in reversed(remarks) if remark.message.startswith("loop")), None)
    return [replace(r, message=f"{r.message}; {memory}") if r is last and memory else r for r in remarks]


def _isl_failure(scop: Scop, error: isl.Error) -> list[Remark]:
    return [Remark(STAGE, scop.location, f"kept as written: isl failed: {error}", False)]


def _nest_at(written: _Trial, position: int) -> Loop:
    nest = loop_forest(written.copy).headed_by(written.copy.blocks[position])
    assert nest is not None
    return nest


def _nests(trial: _Trial, outcome: Outcome) -> list[Loop]:
    return list(filter(None, map(loop_forest(trial.copy).headed_by, outcome.headers)))


def _loops_in(scop: Scop, nest: Loop) -> list[Loop]:
    return [modelled.loop for modelled in scop.loops if modelled.loop in nest]


def _is_approximate(scop: Scop) -> bool:
    """Whether an access is inexact, or a loop is hidden in a statement."""
    headers = (block for statement in scop.statements for block in statement.blocks[1:])
    is_exact = all(access.exact for statement in scop.statements for access in statement.accesses)
    return not is_exact or any(map(loop_forest(scop.function).headed_by, headers))

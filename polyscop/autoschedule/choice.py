"""Plan each nest of a SCoP, keep those for which no plan clearly wins, and check the result."""

from contextlib import suppress
from dataclasses import dataclass

from polyscop.autoschedule import remarks
from polyscop.autoschedule.borders import split_borders
from polyscop.autoschedule.cost import cycles
from polyscop.autoschedule.fusion import fuse_neighbours
from polyscop.autoschedule.group import Group
from polyscop.autoschedule.original import as_written, source_nests
from polyscop.autoschedule.plan import Plan, Sequence, in_sequence, works_in
from polyscop.autoschedule.reassociation import has_only_exact_reductions
from polyscop.autoschedule.search import Search
from polyscop.autoschedule.sizes import least_size, only_from_size
from polyscop.autoschedule.threads import with_threads
from polyscop.autoschedule.tree import interleaved_tree, schedule_tree
from polyscop.autoschedule.work import Work, works_of
from polyscop.native import Target
from polyscop.polyhedra.budget import budget
from polyscop.schedule.legality import IllegalSchedule
from polyscop.schedule.scalars import contract_temporaries, privatize_work_arrays, remove_scalar_dependences
from polyscop.schedule.schedule import Schedule
from polyscop.scop import Scop
from polyscop.support.diagnostics import BudgetExceeded, Remark

SEARCH_OPERATIONS = 10_000_000
_LEAST_GAIN = 1.15
_LEAST_CYCLES = 2000  # Below this, the run-time checks would eat the gain.
_NO_GAIN = "no other order is expected to be faster"


@dataclass(frozen=True, slots=True)
class Choice:
    schedule: Schedule | None  # None to keep the original code.
    remarks: list[Remark]


def choose_schedule(
    scop: Scop, target: Target | None = None, threads: int = 1, reassociate: bool = False
) -> Choice:
    """The fastest legal schedule that the search finds, with a remark on every nest."""
    if threads == 1 and all(len(statement.loops) < 2 for statement in scop.statements):
        return Choice(
            None, remarks.kept(scop, "a single loop has no other order, and LLVM vectorizes it if it can")
        )
    try:
        return _choose(scop, target or Target.host(), threads, reassociate)
    except BudgetExceeded as error:
        return Choice(None, remarks.kept(scop, str(error)))
    except IllegalSchedule as error:
        return Choice(None, remarks.kept(scop, f"the best plan failed the legality check: {error}"))


@dataclass(frozen=True, slots=True)
class _Proposal:
    """The best plan for one version of the SCoP."""

    scop: Scop
    plan: Plan
    cycles: float
    unchanged: tuple[Work, ...]
    least_size: int | None  # The trip count from which the plan gains.
    reassociates: bool  # Whether the updates of a reduction may come in a new order.


def _choose(source: Scop, target: Target, threads: int, reassociate: bool) -> Choice:
    best = _best_version(source, target, threads, reassociate)
    changed = [work for work in works_in(best.plan) if work not in best.unchanged]
    if not changed:
        return Choice(None, remarks.kept(source, _NO_GAIN))
    with budget(SEARCH_OPERATIONS, "building the schedule"):
        tree, interleaved = schedule_tree(best.plan), interleaved_tree(best.plan)
        sized = (
            only_from_size(best.scop, best.plan, changed, best.least_size) if best.least_size else best.scop
        )
    schedule = Schedule(contract_temporaries(sized, interleaved), tree, reassociate=best.reassociates)
    said = remarks.chosen(best.scop, best.plan, best.unchanged)
    places = {remark.location for remark in said}
    said += [r for r in remarks.kept(best.scop, _NO_GAIN, best.unchanged) if r.location not in places]
    return Choice(schedule, said)


def _best_version(source: Scop, target: Target, threads: int, reassociate: bool) -> _Proposal:
    """A rewrite that adds code, memory or freedom is kept only if it unlocks a clearly better plan."""
    scop = remove_scalar_dependences(source)
    best = _propose(scop, target, threads)
    with suppress(BudgetExceeded):
        if (parts := split_borders(scop)) is not scop:
            best = _better(best, _propose(parts, target, threads))
        if (private := privatize_work_arrays(source)) is not source:
            best = _better(best, _propose(remove_scalar_dependences(private), target, threads))
        if reassociate or has_only_exact_reductions(scop):
            best = _better(best, _propose(scop, target, threads, reassociate=True))
    return best


def _better(plain: _Proposal, intricate: _Proposal) -> _Proposal:
    return intricate if intricate.cycles * _LEAST_GAIN < plain.cycles else plain


def _propose(scop: Scop, target: Target, threads: int, reassociate: bool = False) -> _Proposal:
    found = scop.dependences()
    dependences = (found.without_reductions, found.reassociated[1]) if reassociate else (found.all,)
    with budget(SEARCH_OPERATIONS, "searching for a schedule"):
        whole = Group.of(works_of(scop), *dependences)
        search = Search(target)
        nests = [(nest, as_written(nest)) for nest in source_nests(whole)]
        plan = fuse_neighbours(whole, [(nest, _improved(nest, old, search)) for nest, old in nests], target)
        plan = with_threads(plan, whole, target) if threads > 1 else plan
    unchanged = tuple(work for nest, old in nests if _stands_alone(old, plan) for work in nest.works)
    size = None
    if len(unchanged) < len(whole.works):
        size = least_size(plan, in_sequence([old for _, old in nests]), whole, target)
    return _Proposal(scop, plan, cycles(plan, whole, target), unchanged, size, reassociate)


def _improved(nest: Group, written: Plan, search: Search) -> Plan:
    before = cycles(written, nest, search.target)
    if nest.depth < 2 or before < _LEAST_CYCLES:
        return written
    best = search.best(nest)
    return best if best and cycles(best, nest, search.target) * _LEAST_GAIN < before else written


def _stands_alone(nest: Plan, whole: Plan) -> bool:
    return nest in (whole.parts if isinstance(whole, Sequence) else (whole,))

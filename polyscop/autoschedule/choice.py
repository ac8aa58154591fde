"""Plan each nest of a SCoP, keep those for which no plan clearly wins, and check the result."""

from contextlib import suppress
from dataclasses import dataclass
from math import prod

import islpy as isl

from polyscop.autoschedule import remarks
from polyscop.autoschedule.cost import cycles, has_roots, has_windows, ring_savings
from polyscop.autoschedule.fusion import fuse_neighbours
from polyscop.autoschedule.group import Group
from polyscop.autoschedule.isl_scheduler import isl_plan
from polyscop.autoschedule.original import as_written, source_nests
from polyscop.autoschedule.padding import is_padded_stream, padded_works
from polyscop.autoschedule.pipelines import Pipelines
from polyscop.autoschedule.plan import Plan, SequencePlan, in_sequence, works_in
from polyscop.autoschedule.scripting import follow_plan
from polyscop.autoschedule.search import Search
from polyscop.autoschedule.sizes import Contest, has_rows_of
from polyscop.autoschedule.temporaries import with_bounded_temporaries, with_copies_side_by_side
from polyscop.autoschedule.thin_shapes import thin_case
from polyscop.autoschedule.threads import with_threads
from polyscop.autoschedule.work import Work, works_of
from polyscop.ir.effects import is_square_root
from polyscop.native import Target
from polyscop.polyhedra.budget import budget
from polyscop.polyhedra.helpers import bounds, maps_in
from polyscop.schedule.borders import split_borders
from polyscop.schedule.exact_reductions import has_only_exact_reductions
from polyscop.schedule.isl_text import condition_text
from polyscop.schedule.localizing import dying_arrays, touched_by
from polyscop.schedule.scalars.cells import uses_of
from polyscop.schedule.schedule import Schedule
from polyscop.schedule.storage import label_of, scratch_labels
from polyscop.schedule.witness import IllegalSchedule
from polyscop.scop import Scop
from polyscop.scop.dependences.flow import is_large
from polyscop.scop.model import Array
from polyscop.support.diagnostics import BudgetExceeded, PolyscopError, Remark
from polyscop.support.effort import budget_factor, how_to_raise

SEARCH_OPERATIONS = 10_000_000
_MOST_PIECES = 300
_LEAST_GAIN = 1.15
_LEAST_CYCLES = 2000  # Below this, the run-time checks would eat the gain.
_LEAST_RING_SIZE = 64  # The trip count from which rings are used. Smaller arrays stay in the cache anyway.
_SHORTEST_ROW = 2  # For new loops whose merit is that LLVM can vectorize them.
_NO_GAIN = "no other order is expected to be faster"


@dataclass(frozen=True, slots=True)
class Decision:
    """What the scheduler chose for a SCoP, and why."""

    schedule: Schedule | None  # None to keep the original code.
    remarks: list[Remark]


def choose_schedule(
    scop: Scop, target: Target | None = None, threads: int = 1, reassociate: bool = False
) -> Decision:
    """The fastest legal schedule that the search finds, with a remark on every nest."""
    roots = (i for statement in scop.statements for i in statement.instructions if is_square_root(i))
    if threads == 1 and scop.depth < 2 and not any(roots):
        return Decision(
            None, remarks.kept(scop, "a single loop has no other order, and LLVM vectorizes it if it can")
        )
    try:
        return _choose(scop, target or Target.host(), threads, reassociate)
    except BudgetExceeded as error:
        return Decision(None, remarks.kept(scop, str(error)))
    except PolyscopError as error:
        return Decision(None, remarks.kept(scop, f"the best plan failed as a script: {error}"))


@dataclass(frozen=True, slots=True)
class _Proposal:
    """The best plan for one version of the SCoP."""

    start: Schedule  # The source order, after the steps that make this version.
    plan: Plan
    cycles: float
    unchanged: tuple[Work, ...]
    group: Group
    written: Plan  # The source order, for the same statements.
    has_rings: bool = False
    scripted: Schedule | None = None  # `start` after the plan's steps, if they had to be taken to judge it.


def _choose(source: Scop, target: Target, threads: int, reassociate: bool) -> Decision:
    best = _best_version(source, target, threads, reassociate)
    changed = [work for work in works_in(best.plan) if work not in best.unchanged]
    if not changed:
        return Decision(None, remarks.kept(source, _NO_GAIN))
    scop = best.start.scop
    with budget(SEARCH_OPERATIONS, "building the schedule"):
        schedule = best.scripted or schedule_for(best.start, best.plan)
        contest = Contest(best.plan, best.written, best.group, target)
        pays = contest.guard()
        if best.has_rings:
            rows = has_rows_of(changed, _LEAST_RING_SIZE)
            pays = pays.union(rows).coalesce() if contest.is_decided else rows
        elif threads == 1 and not contest.is_decided:
            pays = has_rows_of(changed, _SHORTEST_ROW)
        schedule = _guarded(schedule, pays).checked()
    if threads == 1 and not best.has_rings:
        schedule = _with_thin_case(schedule, best.start, contest)
    said = remarks.chosen(scop, best.plan, best.unchanged)
    places = {remark.location for remark in said}
    said += [r for r in remarks.kept(scop, _NO_GAIN, best.unchanged) if r.location not in places]
    return Decision(schedule, said + remarks.rings(schedule.scop))


def _with_thin_case(schedule: Schedule, start: Schedule, main: Contest) -> Schedule:
    """`schedule` behind a second plan for a thin shape, if there is one."""
    with suppress(PolyscopError), budget(SEARCH_OPERATIONS, "planning for thin shapes"):
        if case := thin_case(main):
            return _guarded(schedule_for(start, case.plan), case.sizes).otherwise(schedule)
    return schedule


def _guarded(schedule: Schedule, sizes: isl.Set) -> Schedule:
    return schedule if sizes.plain_is_universe() else schedule.guard(condition_text(sizes))


def schedule_for(start: Schedule, plan: Plan) -> Schedule:
    """`start` after the steps of `plan`, with its temporaries shrunk. It is not yet checked."""
    schedule = follow_plan(start, plan)
    can_shrink = any(array.copy_dimensions or array.replaces for array in start.scop.arrays)
    return schedule.contract() if can_shrink else schedule


def _best_version(source: Scop, target: Target, threads: int, reassociate: bool) -> _Proposal:
    """Search the SCoP with its scalars expanded, and its further rewrites, and return the best proposal.

    Split borders, copies of scratch arrays and reassociation are taken only for a clearly better plan.
    """
    original = Schedule(source)
    expanded = original.expand()
    if expanded.scop is source:
        expanded = original
    best = _propose(expanded, target, threads)
    with suppress(BudgetExceeded):
        if split_borders(expanded.scop, windows=True) is not expanded.scop:
            best = _better(best, _propose(expanded.split_borders(windows=True), target, threads))
        if scratch := scratch_labels(source):
            private = original.privatize(*scratch)
            best = _better(best, _propose(private.expand(), target, threads))
            with suppress(PolyscopError):
                best = _better(best, _propose(with_copies_side_by_side(private).expand(), target, threads))
        if reassociate or has_only_exact_reductions(expanded.scop):
            best = _better(
                best, _propose(expanded.allow_reassociation(exact=not reassociate), target, threads)
            )
    with suppress(BudgetExceeded, IllegalSchedule):
        fused = _pipeline(original, _large_dying_arrays(source, target), target)
        if fused and _rings_pay(fused, best, threads):
            best = fused
    return best


def _rings_pay(fused: _Proposal, other: _Proposal, threads: int) -> bool:
    """Threads cannot share a ring. The two models may guess different sizes, so the cycles are scaled."""
    ours, theirs = (max(prod(work.trips) for work in works_in(each.plan)) for each in (fused, other))
    without = other.cycles * ours / theirs + ring_savings(works_in(fused.plan))
    return fused.cycles * _LEAST_GAIN * threads < without


def _large_dying_arrays(source: Scop, target: Target) -> list[Array]:
    """The arrays that die with the SCoP, unless they are known to fit in the first cache, or nearly."""

    def size(array: Array) -> isl.Val:
        total = isl.Val(source.function.module.layout.size(array.element_type))
        elements = touched_by(uses_of(source, array))
        for low, high in (bounds(elements, position) for position in range(len(array.shape))):
            total = total.mul(high.sub(low).add(1))
        return total

    with budget(SEARCH_OPERATIONS, "looking for arrays that die"):
        return [array for array in dying_arrays(source) if size(array).gt(isl.Val(2 * target.l1_bytes))]


def _pipeline(original: Schedule, arrays: list[Array], target: Target) -> _Proposal | None:
    """A plan that fuses stages, and keeps as many of `arrays` in rings as it can. None if that is none."""
    labels = {array: label_of(array, original.scop.arrays) for array in arrays}
    start = original.unchecked()
    for array in arrays:
        with suppress(PolyscopError):
            start = start.localize(labels[array])
    if not any(array.replaces and len(array.shape) > array.refills + 1 for array in start.scop.arrays):
        return None
    start = start.expand()
    start = start if split_borders(start.scop) is start.scop else start.split_borders()
    with budget(SEARCH_OPERATIONS, "searching for a schedule"):
        whole, search = Group.of(works_of(start.scop), start.scop.dependences().all), Search(target)
        plan = Pipelines(search, lambda nest: _improved(nest, as_written(nest), search)).plan(whole)
        scripted = schedule_for(start, plan)
    temporaries = [array for array in scripted.scop.arrays if array.replaces]
    rings = [t.replaces for t in temporaries if any(t.periods[t.refills :])]
    if useless := {temporary.replaces for temporary in temporaries}.difference(rings):
        return _pipeline(original, [array for array in arrays if array not in useless], target)
    return _Proposal(start, plan, cycles(plan, whole, target), (), whole, as_written(whole), True, scripted)


def _better(plain: _Proposal, intricate: _Proposal) -> _Proposal:
    return intricate if intricate.cycles * _LEAST_GAIN < plain.cycles else plain


def _propose(start: Schedule, target: Target, threads: int) -> _Proposal:
    """Plan each nest of `start.scop`, fuse neighbours, and give threads their share."""
    scop = start.scop
    _refuse_too_many(scop)
    dependences = dependences_for(start)
    with budget(SEARCH_OPERATIONS, "searching for a schedule"):
        whole = Group.of(works_of(scop), *dependences)
        search = Search(target)
        nests = [(nest, as_written(nest)) for nest in source_nests(whole)]
        plan = fuse_neighbours(whole, [(nest, _improved(nest, old, search)) for nest, old in nests], target)
        if all(_stands_alone(old, plan) for _, old in nests):
            plan = _with_isl(scop, whole, dependences[0], plan, target)
        plan = with_threads(plan, whole, target) if threads > 1 else plan
    unchanged = tuple(work for nest, old in nests if _stands_alone(old, plan) for work in nest.works)
    written = in_sequence([old for _, old in nests])
    return _Proposal(start, plan, cycles(plan, whole, target), unchanged, whole, written)


def dependences_for(start: Schedule) -> tuple[isl.UnionMap, ...]:
    """Those that a plan must keep; then, under reassociation, the updates that only must not run at once."""
    found = start.scop.dependences()
    return (found.without_reductions, found.reassociated[1]) if start.reassociate else (found.all,)


def _refuse_too_many(scop: Scop) -> None:
    """Searching and checking take minutes where there are thousands of dependences, and seldom succeed."""
    count, most = (
        sum(part.n_basic_map() for part in maps_in(scop.dependences().all)),
        _MOST_PIECES * budget_factor(),
    )
    if is_large(scop) and count > most:
        reason = f"the dependences have {count} convex pieces, and no order is sought above {most:g}"
        raise BudgetExceeded("; ".join(filter(None, (reason, how_to_raise()))))


def _improved(nest: Group, written: Plan, search: Search) -> Plan:
    """The search's plan for `nest` if it clearly beats the source order `written`, and else that."""
    before = cycles(written, nest, search.target)
    if before < _LEAST_CYCLES:
        return written
    if nest.depth < 2:
        return as_written(nest) if has_roots(written) else written
    if is_padded_stream(nest):
        return as_written(nest)  # Anew, so that it gets new loops.
    best = search.best(nest)
    if best and cycles(best, nest, search.target) * _LEAST_GAIN < before:
        return with_bounded_temporaries(best, nest, search)
    # New loops in the same order have no tests for borders, and no overlaps to keep LLVM from using vectors.
    has_merit = padded_works(written) or has_windows(written) or has_roots(written)
    return as_written(nest) if has_merit else written


def _with_isl(scop: Scop, whole: Group, dependences: isl.UnionMap, written: Plan, target: Target) -> Plan:
    """The last resort where the search found nothing: isl's order, if that is expected to gain."""
    before = cycles(written, whole, target)
    if whole.depth < 2 or before < _LEAST_CYCLES:
        return written
    plan = isl_plan(scop, whole, dependences)
    return plan if plan and cycles(plan, whole, target) * _LEAST_GAIN < before else written


def _stands_alone(nest: Plan, whole: Plan) -> bool:
    """Whether the plan of one nest is still a part of `whole`, as it was."""
    return nest in (whole.parts if isinstance(whole, SequencePlan) else (whole,))

"""Generate code for the SCoPs of one function."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from polyscop.analysis.dominators import dominators
from polyscop.analysis.scev import Atom, Iteration
from polyscop.codegen.llvm.boundary import Version
from polyscop.codegen.llvm.versioning import add_counter, in_a_row, make_room, reload_outside
from polyscop.codegen.llvm.zeroing import defer_zeroing
from polyscop.codegen.scratch import scratch_memory
from polyscop.ir import Builder, Instruction, Twin, Value
from polyscop.loops.building import build_routine
from polyscop.loops.escapes import all_leaves, lent_values
from polyscop.loops.recipes import CannotGenerate
from polyscop.loops.routine import Routine
from polyscop.native import Target
from polyscop.schedule import Schedule
from polyscop.scop import Scop
from polyscop.support.diagnostics import BudgetExceeded, Remark
from polyscop.verify.checker import Unproven, check


@dataclass(frozen=True)
class _Versions:
    """The new code for one SCoP."""

    routines: list[Routine]  # One for each case of its schedule.
    escaping: list[Instruction]  # The values that it hands on.


class Generator:
    """Collects schedules for disjoint SCoPs of one function, then emits them all."""

    def __init__(self, target: Target, threads: int = 1) -> None:
        self.target, self.threads = target, threads
        self._scops: list[_Versions] = []

    def add(self, schedule: Schedule, reassociate: bool) -> tuple[bool, list[Remark]]:
        """Whether the SCoP will get new code, and why not, or which directives are left out.

        A reduction's rounding may change only with `reassociate`, and only in a case whose steps say so.
        A case before the last that can get no code is left out.
        """
        *earlier, last = schedule.cases
        cases, refusals = [], []
        for number, case in enumerate(earlier, 1):
            try:
                cases.append(self._routine(case, reassociate))
            except (BudgetExceeded, CannotGenerate) as reason:
                refusals.append(f"case {number} of the schedule is left out: {reason}")
        try:
            cases.append(self._routine(last, reassociate))
            self._scops = _joined(self._scops, _Versions(cases, list(cases[-1].scop.escaping)))
        except (BudgetExceeded, CannotGenerate) as reason:
            return False, [_refusal(schedule.scop, f"the loops stay as they were: {reason}")]
        refusals += dict.fromkeys(refusal for routine in cases for refusal in routine.refusals)
        return True, [_refusal(cases[-1].scop, refusal) for refusal in refusals]

    def _routine(self, case: Schedule, reassociate: bool) -> Routine:
        return checked_routine(case, self.target, self.threads, reassociate and may_round(case))

    @property
    def last_scratch_memory(self) -> str:
        """Words for the memory that the new code of the last SCoP allocates, if it does."""
        return scratch_memory(self._scops[-1].routines, self.threads)

    def emit(self, twin: Twin) -> None:
        """The SCoPs are those of `twin.source`. The code goes into `twin.target`."""
        routines = [routine for versions in self._scops for routine in versions.routines]
        sites = make_room([versions.routines[-1].scop for versions in self._scops], twin)
        leaves = dict.fromkeys(leaf for routine in routines for leaf in all_leaves(routine))
        counters: dict[Atom, Value] = {
            leaf: add_counter(leaf.loop, twin, sites) for leaf in leaves if isinstance(leaf, Iteration)
        }
        slots = []
        for versions, site in zip(self._scops, sites, strict=True):
            code = Builder.before(site.check.terminator)
            slots.append(
                {value: code.alloca(value.type, f"{value.name}.escapes") for value in versions.escaping}
            )
            for routine, place in zip(versions.routines, in_a_row(site, len(versions.routines)), strict=True):
                Version(routine, place, twin, counters).emit(slots[-1])
        for versions, site in zip(self._scops, sites, strict=True):
            if len(versions.routines) == 1:  # Another case may need the zeros.
                defer_zeroing(versions.routines[0].scop, site, twin)
        tree = dominators(twin.target)
        for site, own in zip(sites, slots, strict=True):
            for value, slot in own.items():
                reload_outside(twin[value], slot, site, tree)


def generate(schedules: Sequence[Schedule], twin: Twin, target: Target, threads: int = 1) -> list[Remark]:
    """Give `twin.target` a new version of each SCoP, which runs whenever the SCoP's assumptions hold.

    The schedules are for disjoint SCoPs of `twin.source`, which is not edited. The remarks name the
    SCoPs that stay as they were and the directives that were left out.
    """
    generator = Generator(target, threads)
    remarks = [remark for schedule in schedules for remark in generator.add(schedule, reassociate=True)[1]]
    generator.emit(twin)
    return remarks


def checked_routine(schedule: Schedule, target: Target, threads: int, reassociate: bool) -> Routine:
    """Raises `BudgetExceeded` or `CannotGenerate`. With `reassociate`, a reduction's rounding may change."""
    routine = build_routine(schedule.executable, target, threads)
    try:
        check(routine, reassociate=reassociate)
    except Unproven as reason:
        raise CannotGenerate(f"the checker could not prove the new ones right: {reason}") from None
    return routine


def may_round(schedule: Schedule) -> bool:
    """Whether the last case lets reductions be reordered even where that changes the bits."""
    steps = schedule.cases[-1].steps
    return any(step.name == "allow_reassociation" and not step.named.get("exact") for step in steps)


def _refusal(scop: Scop, message: str) -> Remark:
    return Remark("polyhedral", scop.location, message, applied=False)


def _joined(scops: list[_Versions], new: _Versions) -> list[_Versions]:
    """`scops` and `new`, each handing on what the new code of the others needs too."""

    def lending(lender: _Versions, borrowers: list[_Versions]) -> _Versions:
        pairs = (pair for borrower in borrowers for pair in product(lender.routines, borrower.routines))
        lent = (value for pair in pairs for value in lent_values(*pair))
        return replace(lender, escaping=list(dict.fromkeys([*lender.escaping, *lent])))

    for routine in new.routines:
        all_leaves(routine)  # Raises if a value that it hands on cannot be computed.
    return [*(lending(other, [new]) for other in scops), lending(new, scops)]

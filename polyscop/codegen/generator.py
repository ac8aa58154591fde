"""Generate code for the SCoPs of one function."""

from collections.abc import Sequence
from itertools import permutations

from polyscop.analysis.dominators import dominators
from polyscop.analysis.scev import Atom, Iteration
from polyscop.codegen.llvm.boundary import Version
from polyscop.codegen.llvm.versioning import add_counter, make_room, reload_outside
from polyscop.codegen.llvm.zeroing import defer_zeroing
from polyscop.ir import Instruction, Twin, Value
from polyscop.loops.building import build_routine
from polyscop.loops.escapes import all_leaves, lent_values
from polyscop.loops.recipes import CannotGenerate
from polyscop.loops.routine import Routine
from polyscop.native import Target
from polyscop.schedule import Schedule
from polyscop.scop import Scop
from polyscop.support.diagnostics import BudgetExceeded, Remark
from polyscop.verify.checker import Unproven, check


class Generator:
    """Collects schedules for disjoint SCoPs of one function, then emits them all."""

    def __init__(self, target: Target, threads: int = 1) -> None:
        self.target, self.threads = target, threads
        self._escaping: dict[Routine, list[Instruction]] = {}

    def add(self, schedule: Schedule, reassociate: bool) -> tuple[bool, list[Remark]]:
        """Whether the SCoP will get new code, and why not, or which directives are left out.

        `reassociate` says whether the user has allowed a reduction's rounding to change.
        """
        try:
            routine = checked_routine(schedule, self.target, self.threads, reassociate)
            self._escaping = _with_routine(self._escaping, routine)
        except (BudgetExceeded, CannotGenerate) as reason:
            return False, [_refusal(schedule.scop, f"the loops stay as they were: {reason}")]
        return True, [_refusal(routine.scop, refusal) for refusal in dict.fromkeys(routine.refusals)]

    def emit(self, twin: Twin) -> None:
        """The SCoPs are those of `twin.source`. The code goes into `twin.target`."""
        routines = list(self._escaping)
        sites = make_room([routine.scop for routine in routines], twin)
        leaves = dict.fromkeys(leaf for routine in routines for leaf in all_leaves(routine))
        counters: dict[Atom, Value] = {
            leaf: add_counter(leaf.loop, twin, sites) for leaf in leaves if isinstance(leaf, Iteration)
        }
        slots = []
        for routine, site in zip(routines, sites, strict=True):
            slots.append(Version(routine, site, twin, counters).emit(self._escaping[routine]))
        for routine, site in zip(routines, sites, strict=True):
            defer_zeroing(routine.scop, site, twin)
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
    remarks = [remark for schedule in schedules for remark in generator.add(schedule, may_round(schedule))[1]]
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
    """Whether the user has let reductions be reordered even where that changes the bits."""
    return any(step.name == "allow_reassociation" and not step.named.get("exact") for step in schedule.steps)


def _refusal(scop: Scop, message: str) -> Remark:
    return Remark("polyhedral", scop.location, message, applied=False)


def _with_routine(
    escaping: dict[Routine, list[Instruction]], new: Routine
) -> dict[Routine, list[Instruction]]:
    """The values that each SCoP hands on, once one more has joined them."""
    all_leaves(new)
    joined = {**escaping, new: list(new.scop.escaping)}
    for other in escaping:
        for lender, borrower in permutations((other, new)):
            joined[lender] = list(dict.fromkeys([*joined[lender], *lent_values(lender, borrower)]))
    return joined

"""Generate code for the SCoPs of one function."""

from collections.abc import Sequence
from itertools import permutations

from polyscop.analysis.dominators import dominators
from polyscop.analysis.scev import Atom, Iteration
from polyscop.codegen.boundary import Version
from polyscop.codegen.escapes import all_leaves, lent_values
from polyscop.codegen.plan import Plan, make_plan
from polyscop.codegen.recipes import CannotGenerate
from polyscop.codegen.versioning import add_counter, forget_lifetimes, make_room, reload_outside
from polyscop.diagnostics import BudgetExceeded, Remark
from polyscop.ir import Instruction, Twin, Value
from polyscop.native import Target
from polyscop.schedule import Schedule
from polyscop.scop.model import Scop


def generate(schedules: Sequence[Schedule], twin: Twin, target: Target, threads: int = 1) -> list[Remark]:
    """Give `twin.target` a new version of each SCoP, which runs whenever the SCoP's assumptions hold.

    The schedules are for disjoint SCoPs of `twin.source`, which is not edited. The remarks name the
    SCoPs that stay as they were and the directives that were left out.
    """
    remarks: list[Remark] = []
    escaping: dict[Plan, list[Instruction]] = {}
    for schedule in schedules:
        try:
            plan = make_plan(schedule, target, threads)
            escaping = _with_plan(escaping, plan)
        except (BudgetExceeded, CannotGenerate) as reason:
            remarks.append(_refusal(schedule.scop, f"the loops stay as they were: {reason}"))
        else:
            remarks += [_refusal(plan.scop, refusal) for refusal in dict.fromkeys(plan.refusals)]
    _emit(escaping, twin, threads)
    return remarks


def _refusal(scop: Scop, message: str) -> Remark:
    return Remark("polyhedral", scop.location, message, applied=False)


def _with_plan(escaping: dict[Plan, list[Instruction]], new: Plan) -> dict[Plan, list[Instruction]]:
    """The values that each SCoP hands on, once one more has joined them."""
    all_leaves(new)
    joined = {**escaping, new: list(new.scop.escaping)}
    for other in escaping:
        for lender, borrower in permutations((other, new)):
            joined[lender] = list(dict.fromkeys([*joined[lender], *lent_values(lender, borrower)]))
    return joined


def _emit(escaping: dict[Plan, list[Instruction]], twin: Twin, threads: int) -> None:
    sites = make_room([plan.scop for plan in escaping], twin)
    leaves = dict.fromkeys(leaf for plan in escaping for leaf in all_leaves(plan))
    counters: dict[Atom, Value] = {
        leaf: add_counter(leaf.loop, twin, sites) for leaf in leaves if isinstance(leaf, Iteration)
    }
    slots = []
    for (plan, values), site in zip(escaping.items(), sites, strict=True):
        forget_lifetimes(site)
        slots.append(Version(plan, site, twin, counters, threads).emit(values))
    tree = dominators(twin.target)
    for site, own in zip(sites, slots, strict=True):
        for value, slot in own.items():
            reload_outside(twin[value], slot, site, tree)

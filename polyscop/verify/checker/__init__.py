"""Prove that the new loops of a SCoP compute what the model of its source does.

The proof has three links, each checked here with isl for all values of the parameters:

    the source's model  =  the rewritten model     `values`: every read gets the same value
                        =  the runs of the loops   `runs`, `order`: each instance once, conflicts in order
                        =  with their buffers      `buffers`: every copy is current when it is read

For a schedule of the source level, `variables` first proves the model's variables against the IR's values.
`inputs` and `guards` show that the routine starts from the model's values, and tests what all this assumes.
The rewritten model, and what a buffer is said to hold, are only claims that make the proof cheap: a wrong one
fails it. From the scheduler and the rewrites this package imports nothing but data types.
"""

from polyscop.loops.routine import Routine
from polyscop.polyhedra.budget import budget
from polyscop.verify.checker.buffers import check_buffers
from polyscop.verify.checker.claims import Claims, Unproven
from polyscop.verify.checker.events import events_of
from polyscop.verify.checker.guards import check_guards
from polyscop.verify.checker.inputs import check_inputs
from polyscop.verify.checker.order import check_order
from polyscop.verify.checker.values import check_values
from polyscop.verify.checker.variables import check_variables

__all__ = ["Unproven", "check"]

OPERATIONS = 30_000_000


def check(routine: Routine, *, reassociate: bool = False) -> None:
    """Raise `Unproven` or `BudgetExceeded` unless `routine` gives the results of its SCoP's source.

    With `reassociate`, the updates of any reduction may come in any order; without, only of exact ones.
    """
    with budget(OPERATIONS, "checking the new loops"):
        claims = Claims(routine)
        check_inputs(routine, claims)
        check_guards(routine, claims)
        check_variables(routine.scop.source)
        check_values(routine.scop, claims)
        events = events_of(routine, claims)
        check_order(routine, claims, reassociate)
        check_buffers(routine, claims, events)

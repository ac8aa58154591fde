"""Global value numbering: sparse, optimistic and predicated, after Gargi (PLDI 2002).

    %a = add nsw i32 %x, %y               %a = add i32 %x, %y
    store i32 %a, ptr %p                  store i32 %a, ptr %p
    %b = add i32 %y, %x             =>    ret i32 0
    %c = load i32, ptr %p
    %d = sub i32 %b, %c
    ret i32 %d

`numbering` sorts values into the classes of a `partition` by their `expressions`. It draws on `folding`
and `simplification`, on the `predicates` of branches and on `memory`. `elimination` then edits the code,
and `phi_of_ops` looks for what is redundant along each edge but has no single dominating twin.
"""

from polyscop.ir import Function
from polyscop.passes.tally import Tally
from polyscop.passes.value_numbering.classes import CongruenceClass, congruence_classes
from polyscop.passes.value_numbering.elimination import eliminate, remove_dead_code
from polyscop.passes.value_numbering.numbering import Numbering
from polyscop.passes.value_numbering.phi_of_ops import PhiOfOps
from polyscop.support.diagnostics import Remark

__all__ = ["CongruenceClass", "congruence_classes", "gvn"]

_MAX_ROUNDS = 3


def gvn(function: Function, *, before_model: bool = False, new_recurrences: bool = True) -> list[Remark]:
    """Remove redundant, constant and dead code.

    `before_model` holds back what would cost the polyhedral model something: no flag is lost, no PHI is
    made, and within loops only values that follow from counters and parameters are reused.
    Without `new_recurrences` no value is newly carried around a loop, which could stop its vectorization.
    """
    tally = Tally("gvn")
    for _ in range(_MAX_ROUNDS):
        eliminate(Numbering(function, before_model), tally)
        if before_model or not PhiOfOps(function, new_recurrences).run(tally):
            break
    remove_dead_code(function, tally)
    return tally.remarks()

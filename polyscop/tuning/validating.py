"""Check a model, or all that the optimizer does to a function, by running it on the user's arguments."""

from dataclasses import dataclass
from typing import Any

from polyscop.jit import Kernel
from polyscop.program import Program
from polyscop.support.diagnostics import PolyscopError
from polyscop.tuning import compiling
from polyscop.tuning.calls import Call
from polyscop.tuning.measuring import Bench, TrialFailed
from polyscop.verify import validation
from polyscop.verify.validation import ModelMismatch, Validation

_PATIENCE = 600.0  # Seconds, for each compilation and each run.


@dataclass(frozen=True, slots=True)
class RunValidation:
    """The optimized code has left the same results as the code as written."""

    elements: int  # Of the arrays that the function could write, and of what it returned.

    def __str__(self) -> str:
        return f"the optimized code agrees with the code as written on {self.elements} elements"


def validate(subject: Any, /, *arguments: Any) -> Validation | RunValidation:
    """Run on copies of `arguments`, and raise `ModelMismatch` at a difference.

    `validate(scop, *arguments)` compares a model with a trace of its code. `validate(program, "f",
    *arguments)` and `validate(kernel, *arguments)` compare the results of the optimized code with those of
    the code as written. That covers the rewrites that the checker does not see.
    """
    if not isinstance(subject, Program | Kernel):
        return validation.validate(subject, *arguments)
    call = Call.of(subject, arguments, "validate")
    job = call.subject(call.options())
    try:
        original, optimized = (
            compiling.run_job(each, job, (), _PATIENCE) for each in (compiling.original, compiling.automatic)
        )
    finally:
        compiling.finish(job)
    bench = Bench(call.function, call.arguments, job.options.reassociate)
    call.set_reference(bench, original, _PATIENCE)
    if not bench.compared:
        raise PolyscopError(
            f"{call.function.name} returns nothing and is given no array, so nothing can be compared"
        )
    try:
        bench.measure(optimized, _PATIENCE)
    except TrialFailed as failure:
        raise ModelMismatch(f"the optimized {call.function.name} is wrong: {failure}") from None
    return RunValidation(bench.compared)

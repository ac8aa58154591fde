"""The order in which new code defines its parameters, tests its assumptions and loads what is invariant.

A load may depend on parameters, and they on earlier loads. Each is done only if the original would do it,
which the model can tell only as long as no assumption has failed. So every test comes as early as it can.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from polyscop.analysis.scev import Address, Polynomial, Unknown
from polyscop.ir import Value
from polyscop.loops.affine import Tests, Variable
from polyscop.loops.routine import Routine
from polyscop.scop.model import InvariantLoad


@dataclass(frozen=True, slots=True)
class PreambleRound:
    """Define `parameters`, require `tests` in their order, and then do the `load` if `when` holds."""

    parameters: dict[Variable, Polynomial]
    tests: Tests  # The first say that each parameter is within its variable's range.
    load: InvariantLoad | None  # None in the last round.
    when: Tests


def preamble(routine: Routine) -> Iterator[PreambleRound]:
    waiting, tests = dict(routine.parameters), list(routine.assumptions)
    unloaded: set[Value] = set(routine.givens.hoisted)

    def is_ready(value: Polynomial) -> bool:
        return unloaded.isdisjoint(x.value for x in value.leaves if isinstance(x, Unknown | Address))

    for load, when in [*((load, (test,)) for load, test in routine.hoisted), (None, ())]:
        defined = {
            variable: waiting.pop(variable) for variable in list(waiting) if is_ready(waiting[variable])
        }
        limits = ((value, variable.interval) for variable, value in defined.items())
        in_range = [test for value, (low, high) in limits for test in (value - low, -value + high)]
        ready = [test for test in tests if not any(leaf in waiting for leaf in test.leaves)]
        tests = [test for test in tests if test not in ready]
        yield PreambleRound(defined, (*in_range, *ready), load, when)
        unloaded.difference_update(load.loads if load else ())

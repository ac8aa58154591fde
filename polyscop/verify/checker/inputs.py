"""A routine takes its parameters, its invariant loads and the shapes of its arrays as the model has them."""

from polyscop.analysis.scev import Polynomial
from polyscop.analysis.scev.atoms import as_integer
from polyscop.loops.routine import Routine
from polyscop.verify.checker.claims import Claims, require


def check_inputs(routine: Routine, claims: Claims) -> None:
    source = routine.scop.source
    values = {str(Polynomial.of(variable)): value for variable, value in routine.parameters.items()}
    for parameter in source.parameters:
        require(
            values.get(parameter.name) == as_integer(parameter.value), f"{parameter.name} has another value"
        )
    tests = {load.loads: test for load, test in routine.hoisted}
    for load in source.invariant_loads:
        fault = f"{load.access.array.source_name} is not read just when the model says"
        require(load.loads in tests, fault)
        done = claims.holds(tests[load.loads]).intersect(claims.in_range)
        require(done.is_equal(load.when.intersect(claims.in_range)), fault)
    for array, storage in routine.storages.items():
        for size, own in zip(array.shape, storage.shape, strict=True) if array in source.arrays else ():
            if size is not None:
                claims.never(claims.function(own).ne_set(size), f"{array.source_name} has another shape")

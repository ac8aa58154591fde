"""Reductions whose result has the same bits in any order: integer minima, maxima and bitwise ones."""

from polyscop.ir import Cast, IntType
from polyscop.scop import Scop

_ORDER_BLIND = ("min", "max", "and", "or", "xor")  # A sum could overflow where the source's does not.


def has_only_exact_reductions(scop: Scop) -> bool:
    """Whether there are reductions, and every order gives each of them the same bits."""
    reductions = scop.dependences().reorderable
    instructions = [instruction for reduction in reductions for instruction in reduction.instructions]
    is_unsigned = {reduction.is_unsigned for reduction in reductions if reduction.operator in ("min", "max")}
    return (
        bool(reductions)
        and all(reduction.operator in _ORDER_BLIND for reduction in reductions)
        and all(isinstance(a.array.element_type, IntType) for r in reductions for a in r.accesses)
        and not any(isinstance(instruction, Cast) for instruction in instructions)
        and len(is_unsigned) < 2  # A signed and an unsigned maximum do not commute.
    )

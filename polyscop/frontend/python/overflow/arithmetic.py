"""The operations that can overflow in both Python and NumPy, with a probe unless they provably do not."""

import operator
from collections.abc import Callable

from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import Number, constant, limits, within
from polyscop.frontend.python.primitives import integers
from polyscop.frontend.python.primitives.probes import probe

Warn = Callable[[], None] | None
_RING = {
    operator.add: ("add", integers.add),
    operator.sub: ("sub", integers.subtract),
    operator.mul: ("mul", integers.multiply),
}
OPERATIONS = (*_RING, operator.neg, operator.abs, operator.floordiv)


def apply(code: Emitter, operation: Callable, *operands: Number, warn: Warn = None) -> Number:
    """One of `OPERATIONS` on integers of one type."""
    a, b = operands[0], operands[-1]
    zero = constant(a.type(0))
    if operation is operator.neg:
        return apply(code, operator.sub, zero, a, warn=warn)
    if operation in _RING:
        name, emit = _RING[operation]
        result = emit(code, a, b)
        corners = [operation(x, y) for x in a.bounds for y in b.bounds]
        is_exact = result.polynomial == operation(a.polynomial, b.polynomial)
        if not is_exact and not within((min(corners), max(corners)), limits(a.dtype)):
            probe(code, name, result, a, b, warn)
        return result
    # The other two overflow only where they negate the least integer.
    result = integers.absolute(code, a) if operation is operator.abs else integers.divide(code, a, b)[0]
    least = limits(a.dtype)[0]
    if not least or a.bounds[0] > least or code.proves(a.polynomial - least - 1):
        return result
    if operation is operator.abs:
        probe(code, "sub", result, zero, a, warn)
    elif not code.assume(b.polynomial):
        with code.only_if(integers.compare(code, operator.eq, b, constant(-1)).value):
            probe(code, "sub", result, zero, a, warn)
    return result

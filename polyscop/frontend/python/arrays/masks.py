"""`array[mask] = number`, which stores to the chosen elements and to no others.

    a[a < 0] = 0      =>      for i in range(len(a)):
                                  if a[i] < 0:
                                      a[i] = 0

Storing the old value back to the other elements would undo the stores of another thread, and in a view that
overlaps itself, those of the same statement.
"""

import operator

from polyscop.frontend.python.arrays import elementwise
from polyscop.frontend.python.calls import callbacks
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import ArrayView, Elementwise, Object, number
from polyscop.frontend.python.flow.loops import nest
from polyscop.frontend.python.flow.merging import for_each_type, merge
from polyscop.frontend.python.primitives import geometry, integers
from polyscop.frontend.python.primitives.conversions import for_computing

_MISMATCH = "boolean index did not match indexed array: extents {} and {}"


def assign(code: Emitter, target: ArrayView, mask: ArrayView | Elementwise, value: Object) -> None:
    """Store a number to those elements of a writable target at which a mask of the same rank is true."""
    for wanted, given in zip(target.shape, mask.shape, strict=True):
        if not code.assume_equal(wanted.polynomial, given.polynomial):
            differs = integers.compare(code, operator.ne, wanted, given)
            code.check(differs.value, IndexError, _MISMATCH, wanted.value, given.value)
    stored = for_each_type(code, lambda code, x: for_computing(code, number(x), target.dtype.type), value)
    if isinstance(mask, ArrayView) and not elementwise.is_harmless(code, target, mask):
        callbacks.update(code, operator.setitem, target, mask, stored)  # NumPy reads the mask as it stores.
        return
    test = elementwise.detached(code, elementwise.as_expression(code, mask), target)
    with nest(code, target.shape, geometry.memory_order(target)) as indices:
        is_chosen = elementwise.element(code, test, indices)
        chosen, other = code.fork(is_chosen, ("mask.true", "mask.false"))
        code.enter(chosen)
        if chosen:
            geometry.store(code, target, indices, stored)
        code.enter(merge(code, [code.leave(), other], "mask.end"))

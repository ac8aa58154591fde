"""An array from a list comprehension, as in `np.array([f(i) for i in range(n)])`. No list is made."""

import numpy as np

from polyscop.frontend.python.arrays import allocation, elementwise, indexing
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.notes import StartAgain
from polyscop.frontend.python.core.values import (
    NONE,
    ArrayView,
    Items,
    Object,
    UnsignedInt,
    Unsupported,
    number_type,
    numbers_in,
    static,
)
from polyscop.frontend.python.flow.loops import nest

_DEFAULT = np.dtype(np.float64)  # That of an array without elements.


def array_of_items(code: Emitter, items: Items, dtype: Object = NONE) -> ArrayView:
    """The array is made before its elements are, so it takes their dtype from an earlier attempt."""
    site, found = code.site(), code.findings.element_types
    kind = found.get(site, _DEFAULT) if dtype == NONE else np.dtype(number_type(static(dtype, "a dtype")))
    if dtype == NONE and kind != _DEFAULT and not code.assume(items.length.polynomial - 1):
        raise Unsupported("the type of this array depends on whether it is empty", "give it a dtype")
    result = allocation.allocate(code, kind, [items.length], [0])
    with nest(code, result.shape, [0]) as [position]:
        item = items.item(position)
        if dtype == NONE and (own := _dtype_of(item)) != kind:
            found[site] = own
            raise StartAgain
        elementwise.assign(code, indexing.view(code, result, position), item)
    return result


def _dtype_of(item: Object) -> np.dtype:
    first, *others = numbers = numbers_in(item)
    if any(other.dtype != first.dtype for other in others) or any(x.type is UnsignedInt for x in numbers):
        raise Unsupported("the elements of this array may differ in type", "give it a dtype")
    return first.dtype

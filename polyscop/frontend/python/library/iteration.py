"""What a `for` loop can run over. Tuples are unrolled; everything else has a length and a k-th item."""

import operator
from dataclasses import replace

from polyscop import ir
from polyscop.frontend.python.arrays.allocation import natural
from polyscop.frontend.python.arrays.elementwise import in_memory
from polyscop.frontend.python.arrays.indexing import as_integer, item_at, require_step, unravelled
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import (
    ONE,
    ZERO,
    ArrayView,
    Flat,
    Grid,
    Items,
    Number,
    Object,
    Range,
    UnrolledItems,
    Unsupported,
    constant,
    describe,
    is_array,
    limits,
)
from polyscop.frontend.python.flow.loops import element_of
from polyscop.frontend.python.overflow import arithmetic
from polyscop.frontend.python.primitives import geometry, integers


def items_of(code: Emitter, value: Object) -> Items:
    value = in_memory(code, value)
    if isinstance(value, ArrayView):
        return Items(value.shape[0], lambda position: item_at(code, value, position))
    if isinstance(value, Range):
        steps = integers.count_steps(code, value.start, value.stop, value.step)
        return Items(steps, lambda position: element_of(code, value, position))
    if not isinstance(value, Items):
        raise Unsupported(f"a kernel cannot iterate over {describe(value)} here")
    return value


def length(code: Emitter, value: Object, /) -> Number:
    if isinstance(value, Range):
        return _range_length(code, value)
    if isinstance(value, tuple):
        return constant(len(value))
    if not is_array(value):
        raise Unsupported(f"{describe(value)} has no len()")
    return value.shape[0]


def _range_length(code: Emitter, span: Range) -> Number:
    """`len(span)`. Raises OverflowError where `count_steps` would only stop at the largest int."""
    steps = integers.count_steps(code, span.start, span.stop, span.step)
    is_capped = integers.compare(code, operator.eq, steps, constant(limits(steps.dtype)[1])).value
    if is_capped is not ir.FALSE:
        last = code.binary("mul", code.binary("sub", steps.value, 1), span.step.value)
        rest = code.binary("sub", span.stop.value, code.binary("add", span.start.value, last))
        sizes = [
            code.select(code.compare("slt", span.step.value, 0), code.binary("sub", ZERO.value, x), x)
            for x in (rest, span.step.value)
        ]
        code.check(code.both(is_capped, code.compare("ugt", *sizes)), OverflowError, "the range is too long")
    return steps


def make_range(code: Emitter, first: Object, stop: Object = None, step: Object = ONE, /) -> Range:
    start, stop = (ZERO, first) if stop is None else (first, stop)
    start, stop, step = (as_integer(code, bound) for bound in (start, stop, step))
    return Range(start, stop, require_step(code, step, "range() arg 3 must not be zero"))


def make_enumerate(code: Emitter, iterable: Object, start: Object = ZERO) -> Object:
    first = as_integer(code, start)

    def counter(position: Number) -> Number:
        return arithmetic.apply(code, operator.add, position, first)

    if isinstance(iterable, tuple):
        return UnrolledItems((counter(constant(k)), item) for k, item in enumerate(iterable))
    items = items_of(code, iterable)
    return Items(items.length, lambda position: (counter(position), items.item(position)))


def make_zip(code: Emitter, *iterables: Object) -> Object:
    if all(isinstance(iterable, tuple) for iterable in iterables):
        return UnrolledItems(zip(*iterables, strict=False))
    parts = [items_of(code, iterable) for iterable in iterables]
    shortest = parts[0].length
    for other in (part.length for part in parts[1:]):
        if not code.assume(other.polynomial - shortest.polynomial):
            shortest = integers.minimum(code, shortest, other)
    return Items(shortest, lambda position: tuple(part.item(position) for part in parts))


def make_ndindex(code: Emitter, *shape: Object) -> Object:
    given = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    extents = tuple(natural(code, as_integer(code, extent)) for extent in given)
    return Grid(extents, lambda indices: indices) if extents else UnrolledItems([()])


def make_ndenumerate(code: Emitter, arr: Object) -> Grid:
    if not is_array(arr):
        raise Unsupported(f"an array is needed here, not {describe(arr)}")
    array = in_memory(code, arr)
    return Grid(array.shape, lambda indices: (indices, geometry.load(code, array, indices)))


def make_flat(code: Emitter, array: ArrayView) -> Flat:
    size = geometry.product(code, array.shape)
    return Flat(size, lambda at: geometry.load(code, *unravelled(code, array, at)), array=array)


def make_reversed(code: Emitter, sequence: Object, /) -> Object:
    if isinstance(sequence, tuple):
        return UnrolledItems(sequence[::-1])
    if isinstance(sequence, Items):
        raise Unsupported("an iterator cannot be reversed")
    items = items_of(code, sequence)
    if isinstance(sequence, Range):
        items = replace(items, length=_range_length(code, sequence))
    last = integers.subtract(code, items.length, ONE, is_safe=True)
    backwards = None
    if isinstance(sequence, Range) and sequence.step.constant == 1:
        ends = [end.polynomial - 1 for end in (sequence.start, sequence.stop)]
        if all(integers.fits(code, end, ONE.dtype) for end in ends):
            start, stop = (integers.subtract(code, end, ONE) for end in (sequence.stop, sequence.start))
            backwards = Range(start, stop, constant(-1))
    return Items(
        items.length, lambda k: items.item(integers.subtract(code, last, k, is_safe=True)), backwards
    )

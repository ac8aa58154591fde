"""Subscripts: Python's rules for negative indices and slices, at no cost where they provably do not apply."""

import operator
from dataclasses import replace

from polyscop import ir
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.notes import MovableCheck
from polyscop.frontend.python.core.values import (
    NONE,
    ONE,
    ZERO,
    ArrayView,
    Axis,
    Number,
    Object,
    Range,
    Static,
    Unsupported,
    constant,
    describe,
    is_array,
    members,
)
from polyscop.frontend.python.flow.merging import for_each_type, merge, without_enums
from polyscop.frontend.python.primitives import geometry, integers
from polyscop.frontend.python.primitives.conversions import convert

ELLIPSIS = Static(...)
_WHOLE = slice(NONE, NONE, NONE)


def as_integer(code: Emitter, value: Object) -> Number:
    """`operator.index(value)`."""

    def one(code: Emitter, member: Object) -> Number:
        if not isinstance(member, Number) or not (member.is_integer or member.type is bool):
            raise Unsupported(f"an integer is needed here, not {describe(value)}")
        return convert(code, member, int)

    return for_each_type(code, one, without_enums(code, value))


def position(code: Emitter, index: Number, extent: Number, message: str) -> Number:
    """Check an index against `extent`, and return it counted from the start. `message` takes both."""
    is_natural = integers.decide(code, index, ZERO)
    room = extent.polynomial - index.polynomial - 1
    if is_natural.constant:
        if code.assume(room):
            return index
        is_outside = code.compare("sge", index.value, extent.value)
        if _is_from_data(code, index):
            check = code.check_data(is_outside, IndexError, message, index.value, extent.value)
            return _protected(code, check, code.insert(ir.Binary("or", index.value, ZERO.value)), extent)
        code.check(is_outside, IndexError, message, index.value, extent.value)
        code.learn(room)
        return index
    if is_natural.constant is False:
        if not code.assume(index.polynomial + extent.polynomial):
            is_outside = code.compare("slt", code.binary("add", index.value, extent.value, "nsw"), 0)
            code.check(is_outside, IndexError, message, index.value, extent.value)
        return integers.add(code, index, extent, is_safe=True)
    if code.assume(index.polynomial + extent.polynomial, room):
        return integers.pick(code, is_natural, index, integers.add(code, index, extent))
    return _checked_position(code, index, extent, message)


def _is_from_data(code: Emitter, index: Number) -> bool:
    """Whether an index is computed from an element of an array, other than through a loop's variables."""
    if not code.loops or not isinstance(index.value, ir.Instruction):
        return False
    sources = [index.value]
    for value in sources:
        if not isinstance(value, ir.Load) and not any(value.parent is loop.header for loop in code.loops):
            sources += [x for x in value.operands if isinstance(x, ir.Instruction) and x not in sources]
    return any(isinstance(value, ir.Load) for value in sources)


def _protected(code: Emitter, check: MovableCheck | None, value: ir.Instruction, extent: Number) -> Number:
    """A position that has been checked. It is a value of its own, which `foresight` may clamp."""
    if check:
        check.protected, check.extent = value, extent.value
    return integers.unknown(code, int, value, (0, extent.bounds[1]))


def _checked_position(code: Emitter, index: Number, extent: Number, message: str) -> Number:
    """`position` for an index of unknown sign: one unsigned comparison, and a side path if it is negative."""
    is_usual = Number(bool, code.compare("ult", index.value, extent.value), (0, 1))
    usual, other = code.fork(is_usual, ("index", "index.wrap"))
    assert usual and other
    side = usual.block.predecessors[0].terminator
    side.metadata["prof"] = code.module.add_metadata('!{!"branch_weights", i32 2000, i32 1}')
    code.enter(other)
    wrapped, is_from_data = code.binary("add", index.value, extent.value), _is_from_data(code, index)
    check = (code.check_data if is_from_data else code.check)(
        code.compare("uge", wrapped, extent.value), IndexError, message, index.value, extent.value
    )
    incoming = [(usual.block, index.value), (code.path.block, wrapped)]
    code.enter(merge(code, [usual, code.leave()], "index.end"))
    if check:
        check.side = side
    else:  # Nothing may rest on a check that can move, other than what is clamped.
        code.learn(extent.polynomial - index.polynomial - 1, extent.polynomial + index.polynomial)
    return _protected(code, check, code.path.block.insert(ir.Phi(ir.I64, incoming)), extent)


def _clamped(code: Emitter, bound: Number, extent: Number, lowest: Number) -> Number:
    """A slice's bound, counted from the start and kept between `lowest` and `extent + lowest`."""
    is_natural = integers.decide(code, bound, ZERO)
    if not is_natural.constant:
        from_end = integers.add(code, bound, extent, is_safe=is_natural.constant is False)
        if not code.assume(from_end.polynomial - lowest.polynomial):
            from_end = integers.maximum(code, from_end, lowest)
        if is_natural.constant is False:
            return from_end
        bound = integers.pick(code, is_natural, bound, from_end)
    highest = integers.add(code, extent, lowest, is_safe=True)
    return (
        bound
        if code.assume(highest.polynomial - bound.polynomial)
        else integers.minimum(code, bound, highest)
    )


def require_step(code: Emitter, step: Number, message: str) -> Number:
    if step.constant == 0 or not (code.proves(-step.polynomial - 1) or code.assume(step.polynomial - 1)):
        code.check(integers.compare(code, operator.eq, step, ZERO).value, ValueError, message)
    return step if step.constant != 0 else ONE


def slice_range(code: Emitter, part: slice, extent: Number) -> Range:
    """`range(*part.indices(extent))`."""
    step = ONE if part.step == NONE else as_integer(code, part.step)
    step = require_step(code, step, "slice step cannot be zero")
    ascends = integers.decide(code, step, ZERO)
    lowest = integers.pick(code, ascends, ZERO, constant(-1))
    last = integers.subtract(code, extent, ONE, is_safe=True)
    defaults = integers.pick(code, ascends, ZERO, last), integers.pick(code, ascends, extent, lowest)
    start, stop = (
        default if bound == NONE else _clamped(code, as_integer(code, bound), extent, lowest)
        for bound, default in zip((part.start, part.stop), defaults, strict=True)
    )
    return Range(start, stop, step)


def _slice_length(code: Emitter, span: Range, extent: Number) -> Number:
    size, length = code.size, integers.count_steps(code, span.start, span.stop, span.step)
    if code.size > size and length.value is code.path.block.last:  # It was made here, and means nothing else.
        code.ranges.ceilings[length.value] = extent.value, True
    return length


def runs_along_one_axis(array: Object, index: Object) -> bool:
    """Whether a subscript is a vector for one axis and an integer for each other, as in `a[i, columns]`."""
    parts = index if isinstance(index, tuple) and len(index) == len(array.shape) else ()
    others = [part for part in parts if not (isinstance(part, Number) and part.is_integer)]
    return len(others) == 1 and is_array(others[0]) and len(others[0].shape) == 1


def is_advanced(index: Object) -> bool:
    """Whether a subscript holds an array, so that it selects elements which are no view."""
    return any(map(is_array, index if isinstance(index, tuple) else [index]))


def split_off_indices(code: Emitter, array: ArrayView, index: Object) -> list[Object] | None:
    """For a subscript with one vector of indices among integers and slices; otherwise None.

    Gives the view that the others select, the vector, its axis in that view, and its axis in the result. That
    is the first if a slice comes between the vector and an integer.
    """
    items = list(index) if isinstance(index, tuple) else [index]
    others = [k for k, item in enumerate(items) if not isinstance(item, Number | slice)]
    vector = items[others[0]]
    if others[1:] or not is_array(vector) or vector.dtype.kind not in "iu" or len(vector.shape) != 1:
        return None
    axis = sum(isinstance(item, slice) for item in items[: others[0]])
    picking = [k for k, item in enumerate(items) if not isinstance(item, slice)]
    place = axis if picking[-1] - picking[0] < len(picking) else 0
    part = view(code, array, tuple(_WHOLE if item is vector else item for item in items))
    return [part, vector, constant(axis), constant(place)]


def _spelled_out(array: ArrayView, index: Object) -> list[Object]:
    """Expand a subscript to one item for each axis of the array, keeping any None."""
    items = list(index) if isinstance(index, tuple) else [index]
    for item in items:
        if any(isinstance(m, Number) and m.dtype.kind == "b" for _, m in members(item)):
            raise Unsupported(
                f"indexing with {describe(item)} is not supported", "write a loop over the elements"
            )
    missing = len(array.axes) - sum(item not in (NONE, ELLIPSIS) for item in items)
    if missing < 0 or items.count(ELLIPSIS) > 1:
        raise Unsupported(f"too many indices for {describe(array)}")
    at = items.index(ELLIPSIS) if ELLIPSIS in items else len(items)
    return [*items[:at], *[_WHOLE] * missing, *items[at + 1 :]]


def view(code: Emitter, array: ArrayView, index: Object) -> ArrayView:
    """`array[index]`. A single element is a view without axes."""
    offsets, remaining = array.offsets, enumerate(array.axes)
    axes: list[Axis] = []
    for item in _spelled_out(array, index):
        if item == NONE:
            axes.append(Axis(ONE, axes[-1].dimension if axes else 0, ZERO))
            continue
        number, axis = next(remaining)
        if isinstance(item, slice):
            span = slice_range(code, item, axis.extent)
            start, length = span.start, _slice_length(code, span, axis.extent)
            axes.append(Axis(length, axis.dimension, integers.multiply(code, axis.step, span.step)))
        else:
            message = f"index {{}} is out of bounds for axis {number} with size {{}}"
            start = position(code, as_integer(code, item), axis.extent, message)
        offsets = geometry.moved(code, offsets, axis, start)
    if not axes and ELLIPSIS in (index if isinstance(index, tuple) else [index]):
        raise Unsupported("arrays without dimensions are not supported", "leave out the `...`")
    return replace(array, offsets=offsets, axes=tuple(axes), is_new=ZERO)


def item_at(code: Emitter, array: ArrayView, index: Number) -> Object:
    """`array[index]`, for an index that exists."""
    first, *rest = array.axes
    offsets = geometry.moved(code, array.offsets, first, index)
    part = replace(array, offsets=offsets, axes=tuple(rest), is_new=ZERO)
    return part if rest else geometry.load(code, part)


def unravelled(code: Emitter, array: ArrayView, at: Number) -> tuple[ArrayView, tuple[Number, ...]]:
    """A view of the array, and the indices in it of element number `at` in C order, which exists."""
    if geometry.is_contiguous(array, range(len(array.axes))):
        return geometry.reshaped(code, array, [geometry.product(code, array.shape)]), (at,)
    indices: list[Number] = []
    for extent in reversed(array.shape[1:]):
        at, index = integers.divide(code, at, integers.maximum(code, extent, ONE))
        indices.insert(0, index)
    return array, (at, *indices)


def require_writable(code: Emitter, array: ArrayView) -> None:
    is_read_only = integers.compare(code, operator.eq, array.writable, ZERO)
    code.check(is_read_only.value, ValueError, "assignment destination is read-only")

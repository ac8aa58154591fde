"""Join the values that arrive on different paths, without changing the type of any.

    s = 0.0                       loop:  %s.f32 = phi float [0.0, %before], [%sum, %loop]
    for x in float32s:      =>           %s.f64 = phi double ...      ; dead
        s += x                           %s.is.python = phi i1 ...    ; dead
                                         %sum = fadd float %s.f32, %x

`s` is a Python float at first and a float32 later. It becomes a `OneOf`, with a condition for each type and
a copy of the number cast to each. An operation is emitted once for every type. Where those come out the
same, as they mostly do, nothing uses the conditions and they disappear.

A `Form` says what all paths have in common. `build` makes a value of a form out of fields, which are PHIs
or selects; each field comes with a function that takes its operand from an arriving value.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from polyscop import ir
from polyscop.analysis.scev.polynomial import Polynomial
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import (
    MIXED,
    UNBOUND,
    ArrayView,
    Axis,
    Bounds,
    Number,
    Object,
    OneOf,
    Range,
    Static,
    complex_number,
    constant,
    hull,
    ir_type,
    is_named_tuple,
    limits,
    members,
    overlap,
    part_type,
)
from polyscop.frontend.python.core.writer import Path
from polyscop.frontend.python.flow import sums
from polyscop.frontend.python.primitives import integers
from polyscop.frontend.python.primitives.conversions import cast, cast_bounds, require_64_bits
from polyscop.frontend.python.primitives.geometry import flattened
from polyscop.frontend.python.primitives.probes import unite

Form = dict[Any, Any]  # For each kind of value: a NumberForm, an ArrayForm, a tuple of Forms, or None.
Extract = Callable[[Object], Any]  # Gives None for a value that lacks the part in question.
Field = Callable[[ir.Type, Extract], ir.Value]
_EITHER = "either.value"  # A variable that no user can name.


@dataclass(frozen=True, slots=True)
class NumberForm:
    bounds: Bounds
    fixed: Polynomial | None  # The value on every path, in terms of the integer arguments.


@dataclass(frozen=True, slots=True)
class ArrayForm:
    dimensions: tuple[int, ...]  # Of each axis, followed by how many the memory has.
    numbers: tuple[NumberForm, ...]
    origins: frozenset[Hashable]
    is_regular: bool


def kind_of(value: Object) -> Hashable:
    match value:
        case Number():
            return value.type
        case ArrayView():
            return value.dtype, len(value.axes)
        case tuple():
            return type(value) if is_named_tuple(value) else len(value)
        case Range():
            return Range
    return value if isinstance(value, Static) else MIXED


def _parts(value: tuple[Object, ...] | Range) -> tuple[Object, ...]:
    return (value.start, value.stop, value.step) if isinstance(value, Range) else value


def _numbers(array: ArrayView) -> list[Number]:
    along_axes = [number for axis in array.axes for number in (axis.extent, axis.step)]
    return [array.writable, array.owner, array.is_new, *along_axes, *array.strides, *array.offsets]


def _dimensions(array: ArrayView) -> tuple[int, ...]:
    return (*(axis.dimension for axis in array.axes), len(array.strides))


def _number_form(code: Emitter, number: Number) -> NumberForm:
    atoms = require_64_bits(number).polynomial.atoms
    is_fixed = number.type is int and all(atom.key in code.interface.integer_arguments for atom in atoms)
    low, high = code.bounds(number)
    if number.is_integer and low < 0 <= high and code.proves(number.polynomial):
        low = 0
    return NumberForm((low, high), number.polynomial if is_fixed else None)


def form_of(code: Emitter, value: Object) -> Form:
    form: Form = {}
    for _, member in members(value):
        detail: Any = None
        if isinstance(member, Number):
            detail = _number_form(code, member)
        elif isinstance(member, ArrayView):
            numbers = tuple(_number_form(code, number) for number in _numbers(member))
            detail = ArrayForm(_dimensions(member), numbers, member.origins, member.is_regular)
        elif isinstance(member, tuple | Range):
            detail = tuple(form_of(code, item) for item in _parts(member))
        form[kind_of(member)] = detail
    return form


def join(code: Emitter, first: Form, second: Form, widens: bool = False) -> Form:
    """The least form that covers both. With `widens`, bounds that grow jump far, so that loops settle."""
    joined = first | second
    for kind in (kind for kind in first if kind in second):
        a, b = first[kind], second[kind]
        if isinstance(a, NumberForm):
            bounds = _widened(a.bounds, b.bounds, np.dtype(kind)) if widens else hull(a.bounds, b.bounds)
            joined[kind] = NumberForm(bounds, a.fixed if a.fixed == b.fixed else None)
        elif isinstance(a, ArrayForm):
            joined[kind] = _join_arrays(code, a, b)
        elif isinstance(a, tuple):
            joined[kind] = tuple(join(code, *pair, widens) for pair in zip(a, b, strict=True))
    return joined


def _widened(old: Bounds, new: Bounds, dtype: np.dtype) -> Bounds:
    least, greatest = limits(dtype)
    low = old[0] if new[0] >= old[0] else next((mark for mark in (1, 0, -1) if mark <= new[0]), least)
    high = old[1] if new[1] <= old[1] else next((mark for mark in (0, 1) if mark >= new[1]), greatest)
    return low, high


def _join_arrays(code: Emitter, a: ArrayForm, b: ArrayForm) -> ArrayForm:
    """Join two array forms. If their memory has different dimensions, only a stride for each axis is kept."""
    rank, anything = len(a.dimensions) - 1, NumberForm(limits(np.dtype(int)), None)
    numbers = []
    for x, y in zip(a.numbers, b.numbers, strict=False):
        is_equal = x.fixed == y.fixed
        if x.fixed and y.fixed and x.fixed.atoms and y.fixed.atoms:
            is_equal = code.assume_equal(x.fixed, y.fixed)
        bounds = _widened(x.bounds, y.bounds, np.dtype(int))
        numbers.append(NumberForm(bounds, x.fixed if is_equal else None))
    if a.dimensions == b.dimensions and len(a.numbers) == len(b.numbers):
        return ArrayForm(a.dimensions, tuple(numbers), a.origins | b.origins, a.is_regular and b.is_regular)
    one, zero = (NumberForm((value, value), Polynomial.of(value)) for value in (1, 0))
    along_axes = [form for extent in numbers[3 : 3 + 2 * rank : 2] for form in (extent, one)]
    flat = (*numbers[:3], *along_axes, *[anything] * rank, *[zero] * rank)
    return ArrayForm((*range(rank), -1), flat, a.origins | b.origins, is_regular=False)


def build(code: Emitter, form: Form, field: Field, part: Extract = lambda value: value) -> Object:
    """Make a value of `form` out of fields. `part` extracts the matching part of each arriving value."""
    casts = _build_casts(code, form, field, part)
    built = []
    for kind, detail in form.items():

        def member(value: Object, kind: Hashable = kind) -> tuple[ir.Value, Object]:
            whole = part(value)
            found = (m for m in members(whole) if whole is not None and kind_of(m[1]) == kind)
            return next(found, (ir.FALSE, None))

        condition = field(ir.I1, _item(member, 0)) if len(form) > 1 else ir.TRUE
        inner = _item(member, 1)
        result: Object = kind
        if isinstance(detail, NumberForm):
            result = replace(casts[np.dtype(kind)], type=kind, bounds=detail.bounds, casts=casts)
        elif isinstance(detail, ArrayForm):
            result = _build_array(code, kind, detail, field, inner)
        elif isinstance(detail, tuple):
            items = [
                build(code, item, field, _item(_then(inner, _parts), i)) for i, item in enumerate(detail)
            ]
            whole = kind if isinstance(kind, type) else tuple
            result = Range(*items) if kind is Range else tuple.__new__(whole, items)
        built.append((condition, result))
    return OneOf(tuple(built)) if len(built) > 1 else built[0][1]


def _then(first: Extract, second: Extract) -> Extract:
    def composed(value: Object) -> Any:
        found = first(value)
        return None if found is None else second(found)

    return composed


def _item(part: Extract, index: int) -> Extract:
    return _then(part, lambda whole: whole[index])


def _build_casts(code: Emitter, form: Form, field: Field, part: Extract) -> dict[np.dtype, Number]:
    """The number cast to each type that it may have. Where `_has_cast` says no, zero stands in."""
    numbers: dict[Any, NumberForm] = {k: v for k, v in form.items() if isinstance(v, NumberForm)}
    if len(numbers) == 1 and int in numbers and (fixed := numbers[int].fixed) is not None:
        return {np.dtype(int): integers.evaluate(code, fixed)}
    casts = {}
    for dtype in dict.fromkeys(map(np.dtype, numbers)):
        if dtype.kind == "c":
            real = part_type(dtype.type)
            fields = (field(ir_type(np.dtype(real)), _then(part, _cast_to(code, dtype, k))) for k in (0, 1))
            casts[dtype] = complex_number(dtype.type, *(integers.unknown(code, real, x) for x in fields))
            continue
        ranges = [
            cast_bounds(Number(kind, ir.FALSE, number.bounds), dtype)
            if _has_cast(np.dtype(kind), dtype)
            else (0, 0)
            for kind, number in numbers.items()
        ]
        bounds = hull(*ranges, *[(0, 0)] * (len(numbers) < len(form)))
        value = field(ir_type(dtype), _then(part, _cast_to(code, dtype)))
        casts[dtype] = integers.unknown(code, dtype.type, value, bounds)
    return casts


def _cast_to(code: Emitter, dtype: np.dtype, position: int = 0) -> Extract:
    """Extracts a number as this dtype or, if that is complex, its part at `position`."""

    def extract(value: Object) -> ir.Value | None:
        usable = [(c, m) for c, m in members(value) if isinstance(m, Number) and _has_cast(m.dtype, dtype)]
        casts = [(condition, cast(code, member, dtype.type)) for condition, member in usable]
        return _select_chain(code, [(c, (x.parts or [x])[position].value) for c, x in casts])

    return extract


def _has_cast(source: np.dtype, target: np.dtype) -> bool:
    return target.kind not in {"f": "iu", "c": "biuf"}.get(source.kind, "")


def _build_array(code: Emitter, kind: Any, form: ArrayForm, field: Field, part: Extract) -> ArrayView:
    (dtype, rank), dimensions = kind, form.dimensions
    if dimensions[-1] < 0:
        part = _then(part, lambda array: flattened(code, array))
    pointer = field(ir.PTR, _then(part, lambda array: array.pointer))
    writable, owner, is_new, *numbers = (
        build(code, {int: number}, field, _item(_then(part, _numbers), position))
        for position, number in enumerate(form.numbers)
    )
    axes = tuple(Axis(numbers[2 * k], dimensions[k], numbers[2 * k + 1]) for k in range(rank))
    rest = numbers[2 * rank :]
    strides, offsets = tuple(rest[: len(rest) // 2]), tuple(rest[len(rest) // 2 :])
    return ArrayView(
        dtype, pointer, strides, offsets, axes, writable, owner, form.origins, is_new, form.is_regular
    )


def _select_chain(code: Emitter, options: Sequence[tuple[ir.Value, ir.Value | None]]) -> ir.Value | None:
    present = [(condition, value) for condition, value in options if value is not None]
    chain = present.pop()[1] if present else None
    while chain and present:
        condition, value = present.pop()
        chain = code.select(condition, value, chain)
    return chain


def _common_form(code: Emitter, values: Iterable[Object]) -> Form:
    return reduce(lambda a, b: join(code, a, b), (form_of(code, value) for value in values))


def choose(code: Emitter, options: Sequence[tuple[ir.Value, Object]]) -> Object:
    """Select among (condition, value) options, of which exactly one holds. No block is added."""
    options = [option for option in options if option[0] is not ir.FALSE]
    values = [value for _, value in options]
    if all(value is values[0] for value in values):
        return values[0]
    if all(isinstance(v, Number) and not v.is_complex for v in values) and all(
        (v.value, v.dtype) == (values[0].value, values[0].dtype) for v in values
    ):
        return _one_number(code, options)

    def field(type: ir.Type, extract: Extract) -> ir.Value:
        return _select_chain(code, [(c, extract(value)) for c, value in options]) or ir.zero(type)

    return build(code, _common_form(code, values), field)


def _one_number(code: Emitter, options: Sequence[tuple[ir.Value, Number]]) -> Object:
    """`choose` for options that share one IR value and differ only in type. Their bounds are kept."""
    first, bounds = options[0][1], hull(*(number.bounds for _, number in options))
    shared = replace(first, bounds=overlap(limits(first.dtype), bounds), casts={})
    if any(number.polynomial != first.polynomial for _, number in options):
        shared = integers.unknown(code, first.type, first.value)
    conditions: dict[type, ir.Value] = {}
    for condition, number in options:
        conditions[number.type] = code.either(condition, conditions.get(number.type, ir.FALSE))
    typed = tuple((condition, replace(shared, type=kind)) for kind, condition in conditions.items())
    return OneOf(typed) if len(typed) > 1 else typed[0][1]


def for_each_type(code: Emitter, function: Callable[..., Object], *operands: Object) -> Object:
    """Apply a function without effects, other than checks, to every type that the operands may have."""
    choices = list({id(operand): operand for operand in operands if isinstance(operand, OneOf)}.values())
    results, probes, cases = [], len(code.overflow.probes), set()
    for combination in product(*(choice.members for choice in choices)):
        condition = reduce(code.both, [ir.TRUE, *(condition for condition, _ in combination)])
        chosen = {id(choice): member for choice, (_, member) in zip(choices, combination, strict=True)}
        with code.only_if(condition):
            cases.add(code.enabled)
            results.append((condition, function(code, *(chosen.get(id(x), x) for x in operands))))
    unite(code, probes, cases)
    return choose(code, results)


def without_enums(code: Emitter, value: Object) -> Object:
    """The value with an int for each member of an IntEnum that it may be."""
    options = [
        (condition, constant(int(x.object)) if isinstance(getattr(x, "object", None), IntEnum) else x)
        for condition, x in members(value)
    ]
    return (
        choose(code, options)
        if any(a[1] is not b[1] for a, b in zip(options, members(value), strict=True))
        else value
    )


def merge(code: Emitter, paths: Iterable[Path | None], name: str) -> Path | None:
    """Lead the paths into one new block, with PHIs for the variables in which they differ."""
    arriving = [path for path in paths if path]
    if len(arriving) < 2:
        return arriving[0] if arriving else None
    facts = tuple(fact for fact in arriving[0].facts if all(fact in path.facts for path in arriving))
    merged = Path(code.function.add_block(name), {}, facts)
    for variable in dict.fromkeys(variable for path in arriving for variable in path.variables):
        merged.variables[variable] = _merge_variable(code, arriving, merged, variable)
    for path in arriving:
        code.enter(path)
        code.jump(merged.block)
    return merged


def either(
    code: Emitter, condition: Number, if_true: Callable[[], Object], if_false: Callable[[], Object]
) -> Object:
    """`if_true() if condition else if_false()`, with a branch. Neither may end its path."""
    ends = []
    for path, compute in zip(
        code.fork(condition, ("cond.true", "cond.false")), (if_true, if_false), strict=True
    ):
        if path:
            code.enter(path)
            value = compute()
            code.path.variables[_EITHER] = value
            ends.append(code.leave())
    code.enter(merge(code, ends, "cond.end"))
    return code.path.variables.pop(_EITHER)


def on_each_path(code: Emitter, value: Object, function: Callable[[Object], Object]) -> Object:
    """Like `for_each_type`, but with a branch for each type, so that the function may have effects."""
    (condition, first), *others = members(value)
    if not others:
        return function(first)
    rest = OneOf(tuple(others))
    holds = Number(bool, condition, (0, 1))
    return either(code, holds, lambda: function(first), lambda: on_each_path(code, rest, function))


def _merge_variable(code: Emitter, paths: list[Path], merged: Path, variable: str) -> Object:
    values = [path.variables.get(variable, UNBOUND) for path in paths]
    if all(value is values[0] for value in values):
        return values[0]
    forms = []
    for path, value in zip(paths, values, strict=True):
        code.enter(path)
        forms.append(form_of(code, value))

    def field(type: ir.Type, extract: Extract) -> ir.Value:
        phi = merged.block.insert(ir.Phi(type))
        phi.name = variable
        for path, value in zip(paths, values, strict=True):
            code.enter(path)
            phi.add_incoming(path.block, extract(value) or ir.zero(type))
        return phi

    code.enter(merged)
    return sums.noted(code, build(code, reduce(lambda a, b: join(code, a, b), forms), field))

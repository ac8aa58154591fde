"""NumPy's functions of elements, on numbers and on arrays. NumPy itself says which types they compute in."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polyscop import ir
from polyscop.frontend.python.arrays import elementwise, inner_loops
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import (
    NONE,
    ZERO,
    ArrayView,
    Elementwise,
    Number,
    Object,
    Unsupported,
    constant,
    describe,
    is_array,
    limits,
    number,
    number_type,
    numbers_in,
    within,
)
from polyscop.frontend.python.flow.merging import for_each_type
from polyscop.frontend.python.primitives import complexes, floats, integers
from polyscop.frontend.python.primitives.conversions import cast, for_computing

Emit = Callable[..., Number]
RELATIONS = {
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
}


def boolean(value: ir.Value) -> Number:
    return constant(bool(value.value)) if isinstance(value, ir.ConstantInt) else Number(bool, value, (0, 1))


def _with(function: Callable[..., Any], *fixed: Any, **named: Any) -> Emit:
    return lambda code, *operands: function(code, *fixed, *operands, **named)


def _same(code: Emitter, a: Number) -> Number:
    return a


def _logical(opcode: str) -> Emit:
    return lambda code, *operands: boolean(
        code.binary(opcode, *(cast(code, x, bool).value for x in operands))
    )


def logical_not(code: Emitter, a: Number) -> Number:
    truth = cast(code, a, bool)
    return replace(boolean(code.inverse(truth.value)), if_true=truth.if_false, if_false=truth.if_true)


def _integer_power(code: Emitter, base: Number, exponent: Number) -> Number:
    if not code.assume(exponent.polynomial):
        is_negative = integers.compare(code, operator.lt, exponent, ZERO).value
        code.check(is_negative, ValueError, "Integers to negative integer powers are not allowed.")
    return integers.power(code, base, exponent)


def _integer_sign(code: Emitter, a: Number) -> Number:
    at_most_one = integers.minimum(code, a, constant(a.type(1)))
    return at_most_one if a.dtype.kind == "u" else integers.maximum(code, at_most_one, constant(a.type(-1)))


def _scaled(code: Emitter, factor: Callable[[Any], Any], a: Number) -> Number:
    return floats.arithmetic(code, operator.mul, a, constant(factor(a.type(1))))


@dataclass(frozen=True, slots=True)
class _ByNumPy:
    """A ufunc that no table below has, mostly because only NumPy's code gives NumPy's bits."""

    ufunc: np.ufunc
    result: np.dtype

    def __call__(self, code: Emitter, *operands: Number) -> Number:
        return inner_loops.on_numbers(code, self.ufunc, self.result, *operands)


def exact_power(exponent: Object) -> Emit | None:
    """The exact operation that NumPy does for a constant exponent of 2, 0.5 or -1; otherwise None."""
    name = {2: "square", 0.5: "sqrt", -1: "reciprocal"}.get(getattr(exponent, "constant", 0))
    return (lambda code, base, _: _ON_FLOATS[name](code, base)) if name else None


def _sign_bit(code: Emitter, a: Number) -> Number:
    return boolean(code.compare("slt", code.cast("bitcast", a.value, ir.IntType(8 * a.dtype.itemsize)), 0))


_EXACT_IN_LIBM = {
    **{name: name for name in "sqrt floor ceil trunc fabs copysign fmod nextafter".split()},
    "absolute": "fabs",
    "rint": "roundeven",
}
_ON_FLOATS: dict[str, Emit] = {
    **{name: _with(floats.library, c_name) for name, c_name in _EXACT_IN_LIBM.items()},
    **{ufunc.__name__: _with(floats.compare, relation) for ufunc, relation in RELATIONS.items()},
    **dict.fromkeys(["radians", "deg2rad"], _with(_scaled, np.radians)),
    **dict.fromkeys(["degrees", "rad2deg"], _with(_scaled, np.degrees)),
    "add": _with(floats.arithmetic, operator.add),
    "subtract": _with(floats.arithmetic, operator.sub),
    "multiply": _with(floats.arithmetic, operator.mul),
    "divide": _with(floats.arithmetic, operator.truediv),
    "floor_divide": lambda code, a, b: floats.divide(code, a, b)[0],
    "remainder": lambda code, a, b: floats.divide(code, a, b)[1],
    "negative": floats.negate,
    **dict.fromkeys(["positive", "conjugate"], _same),
    "square": lambda code, a: floats.arithmetic(code, operator.mul, a, a),
    "reciprocal": lambda code, a: floats.arithmetic(code, operator.truediv, constant(a.type(1)), a),
    "maximum": _with(floats.extreme, max, keeps_nan=True),
    "minimum": _with(floats.extreme, min, keeps_nan=True),
    "fmax": _with(floats.extreme, max, keeps_nan=False),
    "fmin": _with(floats.extreme, min, keeps_nan=False),
    "sign": floats.sign,
    "signbit": _sign_bit,
    "isnan": lambda code, a: boolean(floats.is_nan(code, a)),
    "isinf": lambda code, a: boolean(floats.is_infinite(code, a)),
    "isfinite": lambda code, a: boolean(floats.is_finite(code, a)),
}
_ON_WHOLE_NUMBERS: dict[str, Emit] = {
    **dict.fromkeys(["positive", "floor", "ceil", "trunc"], _same),
    **dict.fromkeys(["isnan", "isinf"], lambda code, a: constant(False)),
    "isfinite": lambda code, a: constant(True),
}
_ON_INTEGERS: dict[str, Emit] = {
    **_ON_WHOLE_NUMBERS,
    **{ufunc.__name__: _with(integers.compare, relation) for ufunc, relation in RELATIONS.items()},
    **{f"bitwise_{opcode}": _with(integers.bitwise, opcode) for opcode in ("and", "or", "xor")},
    **dict.fromkeys(["maximum", "fmax"], integers.maximum),
    **dict.fromkeys(["minimum", "fmin"], integers.minimum),
    "add": integers.add,
    "subtract": integers.subtract,
    "multiply": integers.multiply,
    "floor_divide": lambda code, a, b: integers.divide(code, a, b)[0],
    "remainder": lambda code, a, b: integers.divide(code, a, b)[1],
    "power": _integer_power,
    "negative": integers.negate,
    "absolute": integers.absolute,
    "invert": integers.invert,
    "square": lambda code, a: integers.multiply(code, a, a),
    "sign": _integer_sign,
    "left_shift": integers.shift_left,
    "right_shift": integers.shift_right,
}
_ON_BOOLS: dict[str, Emit] = {
    **_ON_WHOLE_NUMBERS,
    **dict.fromkeys(["add", "bitwise_or", "maximum", "fmax"], _logical("or")),
    **dict.fromkeys(["multiply", "bitwise_and", "minimum", "fmin"], _logical("and")),
    "bitwise_xor": _logical("xor"),
    "invert": logical_not,
    "absolute": _same,
}
_ON_COMPLEX: dict[str, Emit] = {
    "add": _with(complexes.by_parts, operator.add),
    "subtract": _with(complexes.by_parts, operator.sub),
    "equal": _with(complexes.compare, operator.eq),
    "not_equal": _with(complexes.compare, operator.ne),
    "negative": complexes.negate,
    "positive": _same,
    "conjugate": complexes.conjugate,
    "isnan": lambda code, a: boolean(complexes.any_part(code, floats.is_nan, a)),
    "isinf": lambda code, a: boolean(complexes.any_part(code, floats.is_infinite, a)),
    "isfinite": lambda code, a: boolean(code.both(*(floats.is_finite(code, part) for part in a.parts))),
}
_ON_ANYTHING: dict[str, Emit] = {
    **{f"logical_{opcode}": _logical(opcode) for opcode in ("and", "or", "xor")},
    "logical_not": logical_not,
}
_TABLES = {"f": _ON_FLOATS, "c": _ON_COMPLEX, "i": _ON_INTEGERS, "u": _ON_INTEGERS, "b": _ON_BOOLS}


def _loop_types(ufunc: np.ufunc, operands: tuple[Object, ...]) -> list[type]:
    """The types to which NumPy converts the operands, and that of the result."""
    weak = [
        x.python_type if isinstance(x, Number) and x.python_type in (int, float, complex) else x.dtype
        for x in operands
    ]
    if all(isinstance(kind, type) for kind in weak):
        weak = [operands[0].dtype] if len(weak) == 1 else [np.dtype(kind) for kind in weak]
    try:
        return [number_type(dtype) for dtype in ufunc.resolve_dtypes((*weak, None))]
    except TypeError:
        names = " and ".join(map(describe, operands))
        raise Unsupported(f"np.{ufunc.__name__} is not defined for {names}") from None


def _plan(ufunc: np.ufunc, operands: tuple[Object, ...], is_operator: bool) -> tuple[Emit, list[type], type]:
    *kinds, result = _loop_types(ufunc, operands)
    kind = np.dtype(kinds[0]).kind
    if ufunc in RELATIONS and kind not in "fc":  # Integers of any types are compared exactly.
        kind, kinds = "i", [_comparable(operand, kinds[0]) for operand in operands]
    if getattr(np, ufunc.__name__, None) is not ufunc:
        raise Unsupported(f"the ufunc {ufunc.__name__} is not supported for {np.dtype(kinds[0])}")
    emit = _ON_ANYTHING.get(ufunc.__name__) or _TABLES[kind].get(ufunc.__name__)
    emit = emit or _ByNumPy(ufunc, np.dtype(result))
    if kind == "c" and ufunc in (np.multiply, np.square):
        fusion = complexes.fusion_of(ufunc, result, any(map(is_array, operands)))
        return lambda code, *factors: complexes.multiply(code, fusion, factors[0], factors[-1]), kinds, result
    if kind == "c" and ufunc is np.divide and complexes.fusion_of(operator.mul, result) == complexes.UNFUSED:
        return complexes.divide, kinds, result
    if ufunc is np.power and kind == "f":
        # The operator of a NumPy float calls libm, unless both operands need converting.
        uses_libm = is_operator and any(operand.type is result for operand in operands)
        emit = _with(floats.library, "pow") if uses_libm else exact_power(operands[1]) or emit
    return emit, kinds, result


def _comparable(operand: Object, common: type) -> type:
    if isinstance(operand, Number) and operand.python_type is int:
        return common if within(operand.bounds, limits(np.dtype(common))) else operand.type
    return np.uint8 if operand.dtype.kind == "b" else operand.dtype.type


def _converted(code: Emitter, operand: Number, kind: type) -> Number:
    return operand if operand.type is kind else for_computing(code, operand, kind)


def on_numbers(code: Emitter, ufunc: np.ufunc, *operands: Object, is_operator: bool = False) -> Number:
    numbers = tuple(map(number, operands))
    emit, kinds, result = _plan(ufunc, numbers, is_operator)
    if ufunc is np.divide:
        numbers = (
            numbers[0],
            positive_if_possible(code, numbers[1]) if numbers[0].bounds[0] >= 0 else numbers[1],
        )
    return replace(emit(code, *map(partial(_converted, code), numbers, kinds)), type=result)


def positive_if_possible(code: Emitter, divisor: Number) -> Number:
    """Guard that an integer divisor is positive, as a count is, so that the quotient's sign is known."""
    if (
        divisor.is_integer
        and divisor.bounds[0] < 1 <= divisor.bounds[1]
        and code.assume(divisor.polynomial - 1)
    ):
        return replace(divisor, bounds=(1, divisor.bounds[1]))
    return divisor


def apply(code: Emitter, ufunc: np.ufunc, *operands: Object) -> Object:
    """`ufunc(*operands)`."""
    if len(operands) != ufunc.nin or ufunc.nout != 1 or ufunc.signature:
        raise Unsupported(f"this call of np.{ufunc.__name__} is not supported")
    if not any(map(is_array, operands)):
        return for_each_type(code, lambda code, *numbers: on_numbers(code, ufunc, *numbers), *operands)
    emit, kinds, result = _single_plan(ufunc, operands)

    def prepared(operand: Object, kind: type) -> Object:
        if is_array(operand):
            return operand
        return for_each_type(code, lambda code, x: _converted(code, x, kind), operand)

    def compute(code: Emitter, *elements: Number) -> Number:
        return replace(emit(code, *map(partial(_converted, code), elements, kinds)), type=result)

    values = list(map(prepared, operands, kinds))
    lazy = elementwise.combine(code, compute, np.dtype(result), *values)
    if isinstance(emit, _ByNumPy):
        return inner_loops.on_arrays(code, ufunc, lazy, values, kinds)
    may_raise = ufunc is np.power and is_array(operands[1]) and np.dtype(result).kind == "i"
    return elementwise.in_memory(code, lazy) if may_raise else lazy  # Before any of it is stored.


def call(code: Emitter, ufunc: np.ufunc, *operands: Object, out: Object = NONE) -> Object:
    """`ufunc(*operands, out=out)`, where `out` may also be the last operand."""
    if len(operands) == ufunc.nin + 1 and out == NONE:
        operands, out = operands[:-1], operands[-1]
    result = apply(code, ufunc, *operands)
    if out == NONE:
        return result
    # The strides of `out` may affect how one of NumPy's loops rounds, so only expressions are stored here.
    is_expression = isinstance(out, ArrayView) and isinstance(result, Elementwise)
    if (
        not is_expression
        or len(result.shape) > len(out.shape)
        or not np.can_cast(result.dtype, out.dtype, "same_kind")
    ):
        raise Unsupported(f"{describe(result)} cannot be stored to {describe(out)}")
    elementwise.assign(code, out, result)
    return out


def _single_plan(ufunc: np.ufunc, operands: tuple[Object, ...]) -> tuple[Emit, list[type], type]:
    """`_plan` for arrays. Their dtype cannot depend on the path, so each type of a number must agree."""
    at = next((i for i, operand in enumerate(operands) if not is_array(operand)), 0)
    options = [operands[at]] if is_array(operands[at]) else numbers_in(operands[at])
    plans = [_plan(ufunc, (*operands[:at], option, *operands[at + 1 :]), False) for option in options]
    if any(list(map(np.dtype, plan[1])) != list(map(np.dtype, plans[0][1])) for plan in plans):
        hint = "give the number one type on all paths, for instance by starting from np.float32(0)"
        raise Unsupported(f"the type of this array would depend on {describe(operands[at])}", hint)
    return plans[0]

"""The functions, methods and attributes that a kernel may use, found by the objects that names stand for."""

import inspect
import math
import operator
import sys
from collections.abc import Callable, Hashable
from functools import partial, reduce
from typing import Any

import numpy as np

from polyscop.frontend.python.arrays import indexing, inner_loops
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import (
    NUMPY_TYPES,
    Number,
    Object,
    OneOf,
    Static,
    Unsupported,
    constant,
    describe,
    is_array,
    members,
    number,
    number_type,
    static,
)
from polyscop.frontend.python.flow.merging import for_each_type
from polyscop.frontend.python.library import (
    array_functions,
    delegation,
    iteration,
    mathematics,
    operators,
    prelude,
    ufuncs,
)
from polyscop.frontend.python.primitives import geometry
from polyscop.frontend.python.primitives.conversions import for_computing

Implementation = Callable[..., Object]


def _on_numbers(function: Any, implementation: Implementation) -> Implementation:
    """Wrap an implementation so that it folds constants, and takes each possible type in turn."""

    def one(code: Emitter, *operands: Object) -> Object:
        numbers = list(map(number, operands))
        return operators.fold(function, *numbers) or call(code, function, implementation, numbers, {})

    def apply(code: Emitter, *operands: Object) -> Object:
        is_text = [isinstance(x, Static) and isinstance(x.object, str) for x in operands] == [True]
        if is_text:  # As in float("inf").
            return constant(_at_compile_time(function)(code, *operands).object)
        return for_each_type(code, one, *operands)

    return apply


def _constructor(kind: type) -> Implementation:
    of_number = _on_numbers(kind, lambda code, x, /: for_computing(code, x, kind))
    return lambda code, x, /: (
        array_functions.asarray(code, x, Static(kind)) if is_array(x) else of_number(code, x)
    )


def _extreme(pick: Any) -> Implementation:
    return lambda code, first, /, *rest: reduce(partial(operators.extreme, code, pick), rest, first)


def _at_compile_time(function: Any) -> Implementation:
    def evaluate(_code: Emitter, *operands: Object) -> Static:
        try:
            return Static(function(*static(operands, f"an argument of {function.__name__}")))
        except (TypeError, ValueError) as error:
            raise Unsupported(str(error)) from None

    return evaluate


def _refuse(_code: Emitter, *texts: Object) -> None:
    raise Unsupported(*static(texts, "a message"))


def _addend(code: Emitter, item: Object) -> Object:
    def one(_code: Emitter, member: Object) -> Object:
        if sys.version_info >= (3, 12) and isinstance(member, Number) and member.type is float:
            raise Unsupported("sum() compensates for rounding when it adds Python floats", "write a loop")
        return member

    return for_each_type(code, one, item)


def _divmod(code: Emitter, a: Object, b: Object, /) -> Object:
    return operators.apply(code, operator.floordiv, a, b), operators.apply(code, operator.mod, a, b)


FUNCTIONS: dict[Any, Implementation] = {
    **array_functions.FUNCTIONS,
    **delegation.FUNCTIONS,
    **{function: _on_numbers(function, emit) for function, emit in mathematics.FUNCTIONS.items()},
    **{kind: _constructor(number_type(kind)) for kind in (*NUMPY_TYPES, np.longlong, np.ulonglong)},
    **{function: _at_compile_time(function) for function in (np.dtype, np.finfo, np.iinfo)},
    abs: lambda code, x, /: operators.apply(code, operator.abs, x),
    pow: lambda code, base, exp: operators.apply(code, operator.pow, base, exp),
    bool: lambda code, x, /: operators.truth(code, x),
    divmod: _divmod,
    operator.index: lambda code, x, /: indexing.as_integer(code, x),
    min: _extreme(min),
    max: _extreme(max),
    len: iteration.length,
    range: iteration.make_range,
    enumerate: iteration.make_enumerate,
    zip: iteration.make_zip,
    reversed: iteration.make_reversed,
    np.shape: lambda code, a: attribute(code, a, "shape"),
    np.size: lambda code, a: attribute(code, a, "size"),
    np.ndim: lambda code, a: attribute(code, a, "ndim"),
    prelude.by_numpy: delegation.reduce,
    prelude.happens_to_be_contiguous: array_functions.happens_to_be_contiguous,
    prelude.flat_view: lambda code, a: geometry.reshaped(code, a, [geometry.product(code, a.shape)]),
    prelude.empty_rows: array_functions.empty_rows,
    prelude.is_one_run: lambda code, a: constant(inner_loops.is_one_run(a)),
    prelude.sum_of_run: inner_loops.total,
    prelude.refuse: _refuse,
    prelude.addend: _addend,
    prelude.is_c_contiguous: lambda code, a: constant(array_functions.is_c_contiguous(a)),
}
WRITTEN_IN_PYTHON: dict[Any, Any] = {
    sum: prelude.builtin_sum,
    any: prelude.builtin_any,
    all: prelude.builtin_all,
    math.gcd: prelude.gcd,
    math.isclose: prelude.isclose,
    np.round: prelude.numpy_round,
    np.sum: prelude.array_sum,
    np.any: prelude.array_any,
    np.all: prelude.array_all,
    np.max: prelude.amax,
    np.min: prelude.amin,
    np.ndarray.flatten: prelude.flatten,
    **{
        getattr(np, name): getattr(prelude, name)
        for name in "amax amin argmax argmin count_nonzero mean outer ravel eye identity".split()
    },
}


def implementation_of(function: Any) -> Implementation | None:
    if isinstance(function, np.ufunc) and function not in FUNCTIONS:
        return lambda code, *operands: ufuncs.apply(code, function, *operands)
    return FUNCTIONS.get(function) if isinstance(function, Hashable) else None


def is_known(function: Any) -> bool:
    return isinstance(function, np.ufunc) or (
        isinstance(function, Hashable) and (function in FUNCTIONS or function in WRITTEN_IN_PYTHON)
    )


def method(name: str) -> Any:
    """The function that does what an array's method does, given the array first; None if there is none."""
    options = (getattr(np.ndarray, name), getattr(np, name, None)) if hasattr(np.ndarray, name) else ()
    return next(filter(is_known, options), None)


def name_of(function: Any) -> str:
    module = str(getattr(function, "__module__", ""))
    prefix = (
        f"np{module.removeprefix('numpy')}." if module.startswith("numpy") else "math." * (module == "math")
    )
    return prefix + getattr(function, "__name__", type(function).__name__)


def call(
    code: Emitter, function: Any, implementation: Implementation, positional: list, named: dict
) -> Object:
    try:
        inspect.signature(implementation).bind(code, *positional, **named)
    except TypeError as error:
        raise Unsupported(f"this call of {name_of(function)} is not supported: {error}") from None
    return implementation(code, *positional, **named)


def attribute(code: Emitter, value: Object, name: str) -> Object:
    """An attribute of an array or a NumPy number."""
    if name == "dtype" and isinstance(value, OneOf):
        return for_each_type(code, lambda code, member: attribute(code, member, name), value)
    if name == "dtype" and (is_array(value) or (isinstance(value, Number) and not value.is_python)):
        return Static(value.dtype)
    if name == "ndim" and all(isinstance(x, Number) and not x.is_python for _, x in members(value)):
        return constant(0)
    if is_array(value):
        match name:
            case "shape":
                return value.shape
            case "ndim":
                return constant(len(value.shape))
            case "size":
                return geometry.product(code, value.shape)
            case "itemsize":
                return constant(value.dtype.itemsize)
            case "T":
                return array_functions.transpose(code, value)
    raise Unsupported(f"the attribute {name} of {describe(value)} is not supported")


def is_immutable(owner: Any) -> bool:
    """Whether an object's attributes need no watching for changes."""
    return owner is math or owner is np or isinstance(owner, np.dtype | np.finfo | np.iinfo | np.ufunc)

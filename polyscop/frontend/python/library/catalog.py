"""The functions, methods and attributes that a kernel may use, found by the objects that names stand for."""

import cmath
import inspect
import math
import operator
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from polyscop.frontend.python.arrays import elementwise, indexing, sorting
from polyscop.frontend.python.calls import callbacks
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import (
    NONE,
    NUMPY_TYPES,
    Number,
    Object,
    OneOf,
    Static,
    Unsupported,
    complex_number,
    constant,
    describe,
    ir_type,
    is_array,
    members,
    number,
    number_type,
    numbers_in,
    real_number,
    static,
)
from polyscop.frontend.python.flow.merging import for_each_type
from polyscop.frontend.python.library import (
    array_functions,
    delegation,
    iteration,
    mathematics,
    operators,
    products,
    reductions,
    ufuncs,
)
from polyscop.frontend.python.library.prelude import basics, intrinsics, ordering, sequences, statistics
from polyscop.frontend.python.primitives import complexes, geometry, integers
from polyscop.frontend.python.primitives.conversions import cast, for_computing

Implementation = Callable[..., Object]
_STRING_METHODS = ("lower", "upper", "strip", "startswith", "endswith")  # For the names of options.


def _on_numbers(function: Any, implementation: Implementation, admit: Any = real_number) -> Implementation:
    """Wrap an implementation so that it folds constants, and takes each possible type in turn."""

    def one(code: Emitter, *operands: Object) -> Object:
        numbers = list(map(admit, operands))
        return operators.fold(function, *numbers) or call(code, function, implementation, numbers, {})

    def apply(code: Emitter, *operands: Object) -> Object:
        is_text = [isinstance(x, Static) and isinstance(x.object, str) for x in operands] == [True]
        if is_text:  # As in float("inf").
            return _at_compile_time(function)(code, *operands)
        return for_each_type(code, one, *operands)

    return apply


def _constructor(kind: type) -> Implementation:
    of_number = _on_numbers(kind, lambda code, x, /: for_computing(code, x, kind), number)
    return lambda code, x, /: (
        array_functions.asarray(code, x, Static(kind)) if is_array(x) else of_number(code, x)
    )


def _extreme(pick: Any) -> Implementation:
    return lambda code, first, /, *rest: reduce(partial(operators.extreme, code, pick), rest, first)


def _at_compile_time(function: Any) -> Implementation:
    def evaluate(_code: Emitter, *operands: Object) -> Object:
        try:
            result = function(*static(operands, f"an argument of {function.__name__}"))
        except (TypeError, ValueError) as error:
            raise Unsupported(str(error)) from None
        if isinstance(result, int | float | complex | np.generic):
            return constant(result)
        return Static(sys.intern(result) if type(result) is str else result)  # The same in every attempt.

    return evaluate


def _result_type(code: Emitter, *operands: Object) -> Object:
    def one(code: Emitter, *values: Object) -> Static:
        models = [
            x.type(0) if isinstance(x, Number) else x.dtype if is_array(x) else x.object for x in values
        ]
        return Static(np.dtype(number_type(np.result_type(*models))))

    if not all(is_array(x) or isinstance(x, Number | Static) for y in operands for _, x in members(y)):
        raise Unsupported("np.result_type takes numbers, arrays and dtypes")
    return for_each_type(code, one, *operands)


def _is_instance(code: Emitter, value: Object, classes: Object, /) -> Object:
    def one(_code: Emitter, member: Object) -> Number:
        if isinstance(member, Number):
            own = member.python_type
        else:
            own = (
                np.ndarray
                if is_array(member)
                else type(member if isinstance(member, tuple) else static(member, "this"))
            )
        try:
            return constant(issubclass(own, static(classes, "a class")))
        except TypeError as error:
            raise Unsupported(str(error)) from None

    return for_each_type(code, one, value)


def _complex(code: Emitter, real: Number, imag: Number | None = None, /) -> Number:
    if imag is None:
        return cast(code, real, complex)
    return complex_number(complex, *(cast(code, part, float) for part in (real, imag)))


def _conjugate(code: Emitter, x: Object, /) -> Object:
    """The method, which unlike the ufunc keeps a Python number's type and returns a real array itself."""

    def one(code: Emitter, member: Object) -> Number:
        is_complex = number(member).is_complex
        return complexes.conjugate(code, member) if is_complex else array_functions.component(0, code, member)

    if not is_array(x):
        return for_each_type(code, one, x)
    return ufuncs.apply(code, np.conjugate, x) if x.dtype.kind == "c" else x


def _item(code: Emitter, x: Number, /) -> Object:
    """The Python number that a NumPy one holds."""
    return FUNCTIONS[type(x.type(0).item())](code, x)


def _view(code: Emitter, x: Object, dtype: Object) -> Object:
    """The bits of a NumPy number, read as another type."""
    target = array_functions.dtype_of(dtype, np.dtype(float))

    def one(code: Emitter, member: Number) -> Number:
        if member.dtype.itemsize != target.itemsize or not {member.dtype.kind, target.kind} <= set("iuf"):
            raise Unsupported(f"{describe(member)} cannot be viewed as {target}")
        return integers.unknown(code, target.type, code.cast("bitcast", member.value, ir_type(target)))

    return for_each_type(code, one, x)


def _addend(code: Emitter, item: Object) -> Object:
    def one(_code: Emitter, member: Object) -> Object:
        if sys.version_info >= (3, 12) and isinstance(member, Number) and member.type is float:
            raise Unsupported("sum() compensates for rounding when it adds Python floats", "write a loop")
        return member

    return for_each_type(code, one, item)


def _print(code: Emitter, *values: Object, sep: Object = NONE, end: Object = NONE) -> Static:
    write = partial(print, sep=static(sep, "a separator"), end=static(end, "an ending"))
    callbacks.call(code, write, [elementwise.in_memory(code, value) for value in values], [])
    return NONE


def _tuple(_code: Emitter, items: Object, /) -> Object:
    if not isinstance(items, tuple):
        raise Unsupported(f"a tuple cannot be made of {describe(items)}, whose length is not fixed")
    return tuple(items)


def _divmod(code: Emitter, a: Object, b: Object, /) -> Object:
    return operators.apply(code, operator.floordiv, a, b), operators.apply(code, operator.mod, a, b)


FUNCTIONS: dict[Any, Implementation] = {
    **array_functions.FUNCTIONS,
    **reductions.FUNCTIONS,
    **products.FUNCTIONS,
    **{function: _on_numbers(function, emit) for function, emit in mathematics.FUNCTIONS.items()},
    **{kind: _constructor(number_type(kind)) for kind in (*NUMPY_TYPES, np.longlong, np.ulonglong)},
    **{function: _at_compile_time(function) for function in (np.dtype, np.finfo, np.iinfo, np.issubdtype)},
    **{getattr(str, name): _at_compile_time(getattr(str, name)) for name in _STRING_METHODS},
    np.result_type: _result_type,
    isinstance: _is_instance,
    complex: _on_numbers(complex, _complex, number),
    abs: lambda code, x, /: operators.apply(code, operator.abs, x),
    pow: lambda code, base, exp: operators.apply(code, operator.pow, base, exp),
    bool: lambda code, x, /: operators.truth(code, x),
    divmod: _divmod,
    print: _print,
    slice: lambda code, first, /, *rest: (
        slice(first, *(*rest, NONE)[:2]) if rest else slice(NONE, first, NONE)
    ),
    tuple: _tuple,
    operator.index: lambda code, x, /: indexing.as_integer(code, x),
    min: _extreme(min),
    max: _extreme(max),
    len: iteration.length,
    range: iteration.make_range,
    enumerate: iteration.make_enumerate,
    zip: iteration.make_zip,
    reversed: iteration.make_reversed,
    np.ndindex: iteration.make_ndindex,
    np.ndenumerate: iteration.make_ndenumerate,
    **dict.fromkeys([np.ndarray.conj, np.ndarray.conjugate], _conjugate),
    np.generic.item: lambda code, x, /: for_each_type(code, _item, x),
    np.generic.view: _view,
    np.shape: lambda code, a: attribute(code, a, "shape"),
    np.size: lambda code, a: attribute(code, a, "size"),
    np.ndim: lambda code, a: attribute(code, a, "ndim") if is_array(a) else numbers_in(a) and constant(0),
    intrinsics.by_numpy: lambda code, callee, *operands, **named: delegation.call(
        code, callee.object, operands, named
    ),
    intrinsics.happens_to_be_contiguous: array_functions.happens_to_be_contiguous,
    intrinsics.flat_view: lambda code, a: geometry.reshaped(code, a, [geometry.product(code, a.shape)]),
    intrinsics.empty_rows: array_functions.empty_rows,
    intrinsics.sort_run: sorting.sort,
    intrinsics.nearest_int: _on_numbers(round, mathematics.nearest_int),
    intrinsics.addend: _addend,
    intrinsics.is_c_contiguous: lambda code, a: constant(array_functions.is_c_contiguous(a)),
}
_TAKING_NONE = (
    *(bool, isinstance, np.bool_, np.dtype, np.result_type, np.ndim, np.shape, np.size, np.array, np.asarray),
    *(np.equal, np.not_equal, np.array_equal, np.any, np.all, np.count_nonzero),
)
_NAMESAKES = {  # The functions of the prelude that have NumPy's names.
    basics: "allclose ascontiguousarray atleast_1d atleast_2d cross eye identity isclose outer ravel tril "
    "triu",
    ordering: "argsort digitize median percentile quantile searchsorted sort unique",
    sequences: "append argmax argmin argwhere array_equal concatenate cumprod cumsum diff flatnonzero "
    "hstack linspace nonzero repeat roll",
    statistics: "nanmean nanstd nansum nanvar ptp",
}
WRITTEN_IN_PYTHON: dict[Any, Any] = {
    **{
        getattr(np, name): getattr(module, name)
        for module, names in _NAMESAKES.items()
        for name in names.split()
    },
    sum: basics.builtin_sum,
    any: basics.builtin_any,
    all: basics.builtin_all,
    math.gcd: basics.gcd,
    math.isclose: basics.math_isclose,
    cmath.exp: basics.complex_exp,
    round: basics.builtin_round,
    **dict.fromkeys([np.round, np.around], basics.numpy_round),
    np.ndarray.sort: ordering.sort_in_place,
    np.ndarray.flatten: basics.flatten,
    np.linalg.norm: statistics.norm,
}


def implementation_of(function: Any) -> Implementation | None:
    if isinstance(function, np.ufunc) and function not in FUNCTIONS:
        return lambda code, *operands, out=NONE: ufuncs.call(code, function, *operands, out=out)
    return FUNCTIONS.get(function) if isinstance(function, Hashable) else None


def is_known(function: Any) -> bool:
    return isinstance(function, np.ufunc) or (
        isinstance(function, Hashable) and (function in FUNCTIONS or function in WRITTEN_IN_PYTHON)
    )


def accepts(function: Any, positional: Sequence[Object], named: dict[str, Object]) -> bool:
    """Whether there is code for a function here, with parameters for these arguments."""
    if not is_known(function):
        return False
    implementation = implementation_of(function)
    signature = inspect.signature(implementation or WRITTEN_IN_PYTHON[function])
    try:
        signature.bind(*[None] * bool(implementation), *positional, **named)
    except TypeError:
        return False
    return True


def operands_that_exist(function: Any) -> int:
    """For how many of its first arguments a function raises TypeError if they are None."""
    if not is_known(function) or function in _TAKING_NONE:
        return 0
    return function.nin if isinstance(function, np.ufunc) else 2 if function in (np.dot, min, max) else 1


def is_free_of_stores(function: Any, count: int, keywords: Sequence[str | None]) -> bool:
    """Whether a call with so many positional arguments is sure to store to no array."""
    if isinstance(function, np.ufunc):
        return count <= function.nin and "out" not in keywords
    is_method = getattr(function, "__objclass__", None) is np.ndarray  # Such as `fill` and `sort`.
    # Apart from the ufuncs, the code here has no parameter for an `out`.
    return not is_method and accepts(function, [None] * count, dict.fromkeys(map(str, keywords)))


def method(name: str) -> Any:
    """The function that does what an array's method does, given the array first; None if there is none."""
    own = getattr(np.ndarray, name, None)
    options = (own, getattr(np, name, None)) if callable(own) else ()
    return next(filter(is_known, options), own if delegation.may_call(own) else None)


def method_of_number(value: Object, name: str) -> Any:
    """Like `method`, for a value that is no array."""
    if name == "conjugate":
        return method(name)
    if not all(isinstance(x, Number) and not x.is_python for _, x in members(value)):
        return None
    if name in ("item", "view"):
        return getattr(np.generic, name)
    return method(name) if name in ("astype", "clip", "conj") else None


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
    if name in ("real", "imag"):
        return array_functions.component(int(name == "imag"), code, value)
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
            case "nbytes":
                return geometry.product(code, [*value.shape, constant(value.dtype.itemsize)])
            case "strides":
                steps = geometry.flattened(code, elementwise.in_memory(code, value)).strides
                return tuple(geometry.product(code, [x, constant(value.dtype.itemsize)]) for x in steps)
            case "flat":
                return iteration.make_flat(code, elementwise.in_memory(code, value))
            case "T":
                return array_functions.transpose(code, value)
    raise Unsupported(f"the attribute {name} of {describe(value)} is not supported")


def is_immutable(owner: Any) -> bool:
    """Whether an object's attributes need no watching for changes."""
    return owner is math or owner is np or isinstance(owner, np.dtype | np.finfo | np.iinfo | np.ufunc)

"""The general way to call NumPy, for any function or form of one that kernels have no code of their own for.

    values, counts = np.unique(a, return_counts=True)

A trial at compile time shows that this gives two new vectors, and their dtypes; see `trials`. At run time a
first callback computes them, checks that they are of that kind and reports their lengths. The kernel then
allocates its own arrays, and a second callback fills them. Numbers, and views of the operands, need only the
first. So does a result whose shape the caller knows.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from polyscop.frontend.python.arrays import allocation, elementwise, layouts
from polyscop.frontend.python.calls import callbacks
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.source import KernelError
from polyscop.frontend.python.core.values import (
    NONE,
    ZERO,
    ArrayView,
    Number,
    Object,
    OneOf,
    Unsupported,
    constant,
    number_type,
    retupled,
)
from polyscop.frontend.python.flow.merging import on_each_path
from polyscop.frontend.python.library import trials
from polyscop.frontend.python.primitives import geometry, integers

_MODULES = (
    "numpy",
    "numpy.linalg",
    "numpy.fft",
    "numpy.lib.stride_tricks",
    "numpy.lib.scimath",
    "math",
    "cmath",
)
# These touch files or global state, or change more of an array than its elements.
_WITH_EFFECTS = frozenset(
    """save savez savez_compressed savetxt load loadtxt genfromtxt fromfile fromregex tofile dump info test
    show_config show_runtime set_printoptions setbufsize seterr seterrcall setflags""".split()
)
_KEEPING_SHAPE = (
    *(np.sort, np.argsort, np.partition, np.argpartition, np.ndarray.argsort, np.cumsum, np.cumprod, np.roll),
    *(np.triu, np.tril, np.round, np.nan_to_num, np.interp, np.digitize, np.linalg.inv, np.linalg.cholesky),
)

_computed = threading.local()  # `arrays` holds the new arrays from the first callback until the second.


def may_call(function: Any) -> bool:
    """Whether a function only computes, from its arguments, its result and the elements of arrays."""
    if getattr(function, "__name__", "") in _WITH_EFFECTS or function is np.ndarray.resize:
        return False
    if isinstance(function, np.ufunc) or isinstance(getattr(function, "__self__", None), np.ufunc):
        return True
    if getattr(function, "__objclass__", None) is np.ndarray or any(
        function is f for f in (round, pow, complex)
    ):
        return True
    return not isinstance(function, type) and getattr(function, "__module__", None) in _MODULES


def call(
    code: Emitter,
    function: Callable[..., Any],
    positional: Sequence[Object],
    named: dict[str, Object],
    shape: Sequence[Number] | None = None,
) -> Object:
    """`function(*positional, **named)`. If the result is an array, its `shape` may be given."""
    operands = tuple(elementwise.in_memory(code, value) for value in (*positional, *named.values()))
    bound = partial(_with_keywords, function, tuple(named)) if named else function
    has_same_shape = shape is None and positional and any(function is f for f in _KEEPING_SHAPE)
    if has_same_shape and isinstance(operands[0], ArrayView):
        shape = operands[0].shape
    name = f"{code.place.in_user_code()[0].location}: {getattr(function, '__name__', 'the function')}"
    return _for_each_case(code, partial(_call, code, name, bound, shape), operands)


def _with_keywords(function: Callable[..., Any], names: tuple[str, ...], *values: Any) -> Any:
    count = len(values) - len(names)
    return function(*values[:count], **dict(zip(names, values[count:], strict=True)))


def _for_each_case(code: Emitter, action: Callable[[Any], Object], operands: tuple[Object, ...]) -> Object:
    """Run `action` on a path of its own for each combination of types that the operands may have."""
    choice = next((leaf for leaf in trials.leaves(operands) if isinstance(leaf, OneOf)), None)
    if choice is None:
        return action(operands)
    return on_each_path(
        code, choice, lambda member: _for_each_case(code, action, _replaced(operands, choice, member))
    )


def _replaced(value: Object, old: Object, new: Object) -> Object:
    if isinstance(value, slice):
        return slice(*_replaced((value.start, value.stop, value.step), old, new))
    if isinstance(value, tuple):
        return retupled(value, (_replaced(item, old, new) for item in value))
    return new if value is old else value


@dataclass(frozen=True, slots=True)
class _Expected:
    """What the trial gave for one of the results. An array's `kind` is that of its elements."""

    kind: type
    rank: int = 0
    viewed: int | None = None  # Which of the operands' arrays it is a view of.
    is_c_ordered: bool = False  # Whether it is a new array that the kernel lays out in C order.

    def admits(self, result: Any, arrays: list[np.ndarray]) -> bool:
        if not self.rank:
            return type(result) is self.kind or (isinstance(result, np.generic) and result.dtype == self.kind)
        if type(result) is not np.ndarray or result.dtype != self.kind or result.ndim != self.rank:
            return False
        if self.viewed is not None:
            has_whole_steps = not any(stride % result.itemsize for stride in result.strides)
            return not result.size or (has_whole_steps and np.may_share_memory(result, arrays[self.viewed]))
        is_ordered = not self.is_c_ordered or result.flags.c_contiguous or _is_c_ordered(result)
        return is_ordered and (result.flags.owndata or _viewed(result, arrays) is None)


def _viewed(result: np.ndarray, arrays: Sequence[np.ndarray]) -> int | None:
    return next((k for k, array in enumerate(arrays) if np.may_share_memory(result, array)), None)


def _is_c_ordered(array: np.ndarray) -> bool:
    return np.empty_like(array).flags.c_contiguous


def _expected(result: Any, trial: trials.Trial) -> _Expected:
    if result is None:
        return _Expected(type(None))
    if type(result) in (bool, int, float, complex) or isinstance(result, np.generic):
        return _Expected(number_type(type(result)))
    if type(result) is not np.ndarray:
        raise Unsupported(
            f"this call gives an object of type {type(result).__name__}, which is not supported"
        )
    if not result.ndim:
        raise Unsupported("this call gives an array without dimensions, which is not supported")
    viewed = _viewed(result, trial.samples)
    # With other sizes, only a result that comes from nothing but C order is sure to have it again.
    is_sure = min(result.shape) > 1 and all(map(_is_c_ordered, [result, *trial.samples]))
    is_c_ordered = result.ndim == 1 or (is_sure and all(x.is_regular or not x.axes[1:] for x in trial.arrays))
    return _Expected(number_type(result.dtype), result.ndim, viewed, is_c_ordered and viewed is None)


def _call(
    code: Emitter,
    name: str,
    function: Callable[..., Any],
    shape: Sequence[Number] | None,
    operands: tuple[Object, ...],
) -> Object:
    trial = trials.attempt(function, operands)
    expected = [_expected(result, trial) for result in trials.leaves(trial.result)]
    compute = partial(_compute, name, function, expected)
    is_one_array = isinstance(trial.result, np.ndarray)
    if shape and is_one_array and expected[0].rank == len(shape) and expected[0].is_c_ordered:
        result = allocation.allocate(code, np.dtype(expected[0].kind), shape, range(len(shape)))
        callbacks.call(code, partial(_deliver, compute), [result, operands], [result, *trial.written])
        return result
    reports = tuple(_room_for_report(code, each) for each in expected)
    written = [*(report for report in reports if report != NONE), *trial.written]
    callbacks.call(code, partial(_report, compute, expected), [reports, operands], written)
    values = [
        _receive(code, each, report, sample, trial, shape if len(expected) == 1 else None)
        for each, report, sample in zip(expected, reports, trials.leaves(trial.result), strict=True)
    ]
    new = [value for value, x in zip(values, expected, strict=True) if x.rank and x.viewed is None]
    if new:
        callbacks.call(code, _collect, new, new)
    return _nested_like(trial.result, iter(values))


def _nested_like(model: Any, values: Iterator[Object]) -> Object:
    return (
        retupled(model, (_nested_like(x, values) for x in model))
        if isinstance(model, tuple)
        else next(values)
    )


def _room_for_report(code: Emitter, expected: _Expected) -> Object:
    """Room for a number, or for the shape and strides of an array and the offset of a view."""
    if expected.kind is type(None):
        return NONE
    return geometry.cells(
        code, ZERO.dtype if expected.rank else np.dtype(expected.kind), 2 * expected.rank + 1
    )


def _receive(
    code: Emitter,
    expected: _Expected,
    report: Object,
    sample: Any,
    trial: trials.Trial,
    shape: Sequence[Number] | None,
) -> Object:
    """The value that a report describes. A new array is allocated, and still to be filled."""
    rank = expected.rank
    if not rank:
        return NONE if report == NONE else replace(geometry.load(code, report, [ZERO]), type=expected.kind)

    def word(position: int, bounds: tuple[int, int] | None = None) -> Number:
        return integers.unknown(code, int, geometry.load(code, report, [constant(position)]).value, bounds)

    if shape is None or len(shape) != rank:
        shape = [word(k, (0, 1 << 62)) for k in range(rank)]
    dtype, strides = np.dtype(expected.kind), tuple(word(rank + k) for k in range(rank))
    if expected.viewed is None:
        array = layouts.allocate(code, dtype, shape, layouts.fixed(range(rank)))
        return array if expected.is_c_ordered else replace(array, strides=strides, is_regular=False)
    viewed = trial.arrays[expected.viewed]
    if dtype != viewed.dtype:
        raise Unsupported("a view with another dtype is not supported")
    view = geometry.restrided(code, viewed, word(2 * rank), shape, strides)
    return view if sample.flags.writeable else replace(view, writable=ZERO)


# What follows runs in the callbacks.


def _compute(
    name: str, function: Callable[..., Any], expected: list[_Expected], operands: tuple[Any, ...]
) -> tuple[list[Any], list[np.ndarray]]:
    """The function's results, once they are seen to be as expected, and the arrays among the operands."""
    result = function(*operands)
    results = list(trials.leaves(result)) if isinstance(result, tuple) else [result]
    arrays = [leaf for leaf in trials.leaves(operands) if type(leaf) is np.ndarray]
    if len(results) != len(expected) or not all(
        map(_Expected.admits, expected, results, [arrays] * len(results))
    ):
        raise KernelError(
            f"{name} gave a result of another type, rank or layout than for other arguments of these types\n"
            "  hint: call it outside the kernel"
        )
    return results, arrays


def _deliver(compute: Callable[..., Any], target: np.ndarray, operands: tuple[Any, ...]) -> None:
    target[...] = compute(operands)[0][0]


def _report(
    compute: Callable[..., Any],
    expected: list[_Expected],
    reports: tuple[Any, ...],
    operands: tuple[Any, ...],
) -> None:
    results, arrays = compute(operands)
    new = []
    for result, each, report in zip(results, expected, reports, strict=True):
        if each.viewed is not None:
            offset = (result.ctypes.data - arrays[each.viewed].ctypes.data) * bool(result.size)
            report[:] = (
                *result.shape,
                *(distance // result.itemsize for distance in (*result.strides, offset)),
            )
        elif each.rank:
            new.append(result)
            strides = result.strides if each.is_c_ordered else np.empty_like(result).strides
            report[:] = *result.shape, *[stride // result.itemsize for stride in strides], 0
        elif result is not None:
            report[0] = result
    _computed.arrays = new


def _collect(*targets: np.ndarray) -> None:
    for target, result in zip(targets, vars(_computed).pop("arrays"), strict=True):
        target[...] = result

"""Find out what a function of NumPy's returns and stores to, by calling it on small made-up arguments.

A kernel must know the dtype and rank of each result, though not its shape. Those hardly ever depend on more
than the types of the arguments. `delegation` tests at run time that they did not.
"""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from polyscop.frontend.python.core.values import ArrayView, Number, Object, Static, Unsupported, describe
from polyscop.frontend.python.primitives import geometry

_PLAIN_OBJECTS = str | np.dtype | type | np.ufunc | type(...) | None
_USUAL_EXTENT, _LARGEST_SAMPLE = 3, 1 << 22
_INTEGERS = (2, 1, 0)  # One of them suits a count, an axis and an index.


@dataclass(frozen=True, slots=True)
class Trial:
    result: Any
    arrays: list[ArrayView]  # Those among the operands, from left to right.
    samples: list[np.ndarray]  # What stood for each.
    written: list[ArrayView]


def leaves(value: Any) -> Iterator[Any]:
    """The items of nested tuples and slices, from left to right."""
    if isinstance(value, tuple | slice):
        for item in value if isinstance(value, tuple) else (value.start, value.stop, value.step):
            yield from leaves(item)
    else:
        yield value


def attempt(function: Callable[..., Any], operands: Sequence[Object]) -> Trial:
    """Call the function on samples of the operands, trying other sizes and integers until it accepts them."""
    found = list(leaves(tuple(operands)))
    arrays = [leaf for leaf in found if isinstance(leaf, ArrayView)]
    extents = [extent.constant for array in arrays for extent in array.shape if (extent.constant or 0) > 1]
    indices = [int(x.constant) for x in found if isinstance(x, Number) and x.is_integer and x.constant]
    sizes = dict.fromkeys(
        [_USUAL_EXTENT, *extents, max(map(abs, indices), default=0) + 1, 2, *map(abs, indices)]
    )
    problems: list[Exception] = []
    for size, integer in product(sizes, _INTEGERS):
        if any(math.prod(_shape(array, size)) > _LARGEST_SAMPLE for array in arrays) and problems:
            continue
        try:
            return _attempt(function, tuple(operands), arrays, size, integer)
        except Unsupported:
            raise
        except Exception as problem:  # Whatever the function raises is its verdict on these arguments.
            problems.append(problem)
    raise Unsupported(str(problems[0]))


def _attempt(
    function: Callable[..., Any],
    operands: tuple[Object, ...],
    arrays: list[ArrayView],
    size: int,
    integer: int,
) -> Trial:
    def run(locked: Sequence[int]) -> tuple[Any, list[np.ndarray]]:
        samples = [_sample_array(array, size) for array in arrays]
        for position in locked:
            samples[position].flags.writeable = False
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return function(*_sample(operands, iter(samples), integer)), samples

    def stores_to(locked: Sequence[int]) -> bool:
        try:
            run(locked)
        except (ValueError, TypeError):
            return True
        return False

    result, samples = run([])
    if isinstance(getattr(function, "__self__", None), np.ufunc) and function.__name__ == "at":
        return Trial(result, arrays, samples, arrays[:1])  # It stores even to an array that is locked.
    suspects = range(len(arrays)) if stores_to(range(len(arrays))) else ()
    return Trial(result, arrays, samples, [arrays[k] for k in suspects if stores_to([k])])


def _sample(value: Object, arrays: Iterator[np.ndarray], integer: int) -> Any:
    match value:
        case ArrayView():
            return next(arrays)
        case Number() if value.constant is not None:
            return value.constant
        case Number():
            return value.type(integer if value.is_integer else 0.5)
        case tuple():
            return tuple(_sample(item, arrays, integer) for item in value)
        case slice():
            return slice(*_sample((value.start, value.stop, value.step), arrays, integer))
        case Static(item) if isinstance(item, _PLAIN_OBJECTS):
            return item
    raise Unsupported(f"{describe(value)} cannot be an argument here")


def _shape(array: ArrayView, size: int) -> list[int]:
    return [size if extent.constant is None else extent.constant for extent in array.shape]


def _sample_array(array: ArrayView, size: int) -> np.ndarray:
    """An array laid out alike. Vectors ascend, integers are indices and matrices are positive definite."""
    shape, order = _shape(array, size), geometry.memory_order(array)
    counts = np.arange(math.prod(shape)).reshape(shape)
    values = counts % size if array.dtype.kind in "iu" else counts != 1
    if array.dtype.kind in "fc":
        values = (counts + 1) / (counts.size + 1)
    if len(shape) > 1 and shape[-1] == shape[-2] and array.dtype.kind in "fc":
        values += shape[-1] * np.eye(shape[-1])
    gap = 1 if geometry.is_dense(array) else 2
    memory = np.empty([*(shape[axis] for axis in order), gap], array.dtype)
    sample = memory[..., 0].transpose(np.argsort(order))
    sample[...] = values
    return sample

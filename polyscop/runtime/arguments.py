"""Check Python values against parameters and turn them into what ctypes passes. Nothing is ever copied."""

import ctypes
import operator
import struct
from collections.abc import Callable
from itertools import accumulate
from numbers import Number, Real
from typing import Any

import numpy as np

from polyscop.runtime.signature import Pointer, Scalar
from polyscop.support.diagnostics import ArgumentError

Converter = Callable[[Any], Any]

_CFI_VERSION = 20240719
_CFI_TYPES = {"i1": 7, "i2": 8, "i4": 9, "i8": 10, "f4": 27, "f8": 28, "c8": 34, "c16": 35}


def ctypes_type(parameter: Scalar | Pointer | None) -> Any:
    if isinstance(parameter, Scalar):
        dtype = parameter.dtypes[0]
        return ctypes.c_longdouble if dtype.char == "g" else np.ctypeslib.as_ctypes_type(dtype)
    return parameter and ctypes.c_void_p


def converter(function: str, parameter: Scalar | Pointer) -> Converter:
    """A function from the user's argument to a number or an address."""
    subject = f"{function}(): {parameter.name}"
    if isinstance(parameter, Pointer) and parameter.fortran_rank is not None:
        return _fortran_converter(subject, parameter)
    if isinstance(parameter, Pointer):
        return _pointer_converter(subject, parameter)
    if parameter.dtypes[0].kind == "f":
        return _float_converter(subject)
    return _integer_converter(subject, parameter.dtypes)


def check_extent(subject: str, value: Any, start: int, end: int) -> None:
    """Check that the bytes from `start` up to `end`, counted from the array's first, are there."""
    if isinstance(value, ctypes.c_void_p | Number) or start >= end:
        return
    if value is None:
        raise ArgumentError(f"{subject} is None, but these arguments make the function access it")
    array = value if isinstance(value, np.ndarray) else _as_array(subject, value)
    if end > array.nbytes:
        needed = -(-end // array.itemsize)
        raise ArgumentError(
            f"{subject} is too small: it has {array.size} elements, and {needed} are accessed"
        )
    if start < 0 and start < -_bytes_before(array):
        raise ArgumentError(f"{subject} is accessed at index {start // array.itemsize}, before its start")


def _bytes_before(array: np.ndarray) -> int:
    """As in C, a function may step back from `a[1:]` into `a`."""
    base = array.base
    return array.ctypes.data - base.ctypes.data if isinstance(base, np.ndarray) and base.flags.forc else 0


def _integer_converter(subject: str, dtypes: tuple[np.dtype, ...]) -> Converter:
    is_bool = dtypes[0].kind == "b"
    low, high = (0, 1) if is_bool else (np.iinfo(dtypes[0]).min, np.iinfo(dtypes[-1]).max)

    def convert(value: Any) -> int:
        try:
            number = int(value) if isinstance(value, np.bool_) else operator.index(value)
        except TypeError:
            raise ArgumentError(f"{subject} must be an integer, not {type(value).__name__}") from None
        if not low <= number <= high:
            raise ArgumentError(f"{subject} = {number} is outside the range of {dtypes[0]}")
        return number

    return convert


def _float_converter(subject: str) -> Converter:
    def convert(value: Any) -> float:
        if not isinstance(value, float | Real):
            raise ArgumentError(f"{subject} must be a real number, not {type(value).__name__}")
        try:
            return float(value)
        except OverflowError:
            raise ArgumentError(f"{subject} is too large for a float") from None

    return convert


def _pointer_converter(subject: str, parameter: Pointer) -> Converter:
    def convert(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            if isinstance(value, ctypes.c_void_p) or (value is None and parameter.may_be_null):
                return value
            value = _as_array(subject, value)
        if problem := _array_problem(value, parameter):
            raise ArgumentError(f"{subject} {problem}")
        return value.ctypes.data

    return convert


def _fortran_converter(subject: str, parameter: Pointer) -> Converter:
    """A number is put in a cell of its own, so only an array shows what the procedure assigns."""
    address_of, dtype = _pointer_converter(subject, parameter), parameter.dtypes[0]
    number = _integer_converter(subject, (dtype,)) if dtype.kind in "iub" else _float_converter(subject)

    def convert(value: Any) -> Any:
        if parameter.fortran_rank == 0 and isinstance(value, Number | np.bool_):
            return np.array(value if dtype.kind == "c" else number(value), dtype).ctypes.data_as(
                ctypes.c_void_p
            )
        address = address_of(value)
        if not parameter.has_descriptor or value is None:
            return address
        if not isinstance(value, np.ndarray) or value.ndim != parameter.fortran_rank:
            raise ArgumentError(f"{subject} must be an array of {parameter.fortran_rank} dimensions")
        return _descriptor(value)

    return convert


def _descriptor(array: np.ndarray) -> bytes:
    """The `CFI_cdesc_t` of ISO_Fortran_binding.h, as flang lays it out."""
    code = _CFI_TYPES.get(array.dtype.str[1:], -1)
    head = struct.pack("PNibbbb", array.ctypes.data, array.itemsize, _CFI_VERSION, array.ndim, code, 0, 0)
    strides = accumulate(array.shape, operator.mul, initial=array.itemsize)
    return head + b"".join(struct.pack("nnn", 1, *each) for each in zip(array.shape, strides, strict=False))


def _as_array(subject: str, value: Any) -> np.ndarray:
    """A view of bytes, a bytearray or any other buffer."""
    try:
        return np.asarray(memoryview(value))
    except (TypeError, ValueError):
        raise ArgumentError(f"{subject} must be a NumPy array, not {type(value).__name__}") from None


def _array_problem(array: np.ndarray, parameter: Pointer) -> str:
    flags, inner_shape = array.flags, parameter.inner_shape
    if parameter.dtypes and array.dtype not in parameter.dtypes:
        return f"must have dtype {parameter.dtypes[0]}, not {array.dtype}"
    if array.dtype.hasobject:
        return "holds Python objects"
    if parameter.fortran_rank is not None and not flags.f_contiguous:
        return "must be in Fortran order; np.asfortranarray makes such a copy"
    if parameter.fortran_rank is None and not flags.c_contiguous:
        return "must be C-contiguous; np.ascontiguousarray makes such a copy"
    if not flags.aligned:
        return "is not aligned for its dtype"
    if parameter.may_be_written and not flags.writeable:
        return "is read-only, but the function may write to it"
    if inner_shape and array.ndim > 1 and not _has_rows(array, inner_shape):
        return f"has shape {array.shape}, which does not fit the declaration {parameter}"
    return ""


def _has_rows(array: np.ndarray, inner_shape: tuple[int | None, ...]) -> bool:
    pairs = zip(reversed(inner_shape), reversed(array.shape), strict=False)
    return all(declared in (None, actual) for declared, actual in pairs)

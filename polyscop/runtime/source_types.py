"""The types of a function's parameters, read from debug info and reduced to what NumPy can express."""

from dataclasses import dataclass

import numpy as np

from polyscop.ir import Function, Module
from polyscop.ir.debug_types import bare, dimensions, is_const, is_pointer, pointee
from polyscop.ir.debuginfo import is_fortran, source_variable, subprogram, text_field

_KINDS = {
    "DW_ATE_float": "f",
    "DW_ATE_complex_float": "c",
    "DW_ATE_signed": "i",
    "DW_ATE_signed_char": "i",
    "DW_ATE_unsigned": "u",
    "DW_ATE_unsigned_char": "u",
    "DW_ATE_UTF": "u",
    "DW_ATE_boolean": "b",
}
_DTYPES = {(str(dtype.kind), dtype.itemsize * 8): dtype for dtype in map(np.dtype, "?bBhHiIqQefdgFDG")}
BYTE_DTYPES = tuple(map(np.dtype, ("i1", "u1", "S1")))


@dataclass(frozen=True, slots=True)
class SourceType:
    """A number, or a pointer to (arrays of) numbers. For other types `dtypes` is empty."""

    dtypes: tuple[np.dtype, ...] = ()  # Several only for plain `char` and for pointers to pointers.
    is_pointer: bool = False
    is_const: bool = False
    inner_shape: tuple[int | None, ...] = ()  # (3, None) for `double a[][3][n]`.
    is_record: bool = False
    is_fortran: bool = False  # An array, with its columns contiguous, or a number that is passed by address.
    rank: int = 0  # Of a Fortran array.
    has_descriptor: bool = False  # It has assumed shape.


def source_types(function: Function) -> list[SourceType]:
    """The result's type and then the parameters'; empty without debug info."""
    module = function.module
    listed = module.node(module.node(subprogram(function).fields.get("type")).fields.get("types"))
    read = _fortran_type if is_fortran(function) else _source_type
    return [read(module, reference) for reference in listed.elements]


def source_names(function: Function) -> dict[int, str]:
    """The names of the parameters, by position."""
    module = function.module
    if is_fortran(function):
        return {k: source_variable(function, argument) for k, argument in enumerate(function.arguments)}
    retained = map(module.node, module.node(subprogram(function).fields.get("retainedNodes")).elements)
    return {
        int(node.fields["arg"]) - 1: text_field(node, "name") for node in retained if "arg" in node.fields
    }


def _source_type(module: Module, type: str) -> SourceType:
    if not is_pointer(module, type):
        return SourceType(_dtypes(module, type), is_record=bare(module, type).kind == "DICompositeType")
    target = pointee(module, type)
    counts, element = dimensions(module, target)
    return SourceType(
        _dtypes(module, element),
        is_pointer=True,
        is_const=is_const(module, target) or is_const(module, element),
        inner_shape=tuple(count or None for count in counts),
        is_record=bare(module, element).kind == "DICompositeType",
    )


def _fortran_type(module: Module, type: str) -> SourceType:
    """Whatever is not made of numbers, or is an allocatable or a pointer, counts as a record."""
    counts, element = dimensions(module, type)
    fields, dtypes = bare(module, type).fields, _dtypes(module, element)
    is_record = type != "null" and (
        not dtypes or is_pointer(module, type) or bool({"allocated", "associated"} & set(fields))
    )
    return SourceType(
        dtypes,
        is_record=is_record,
        is_fortran=True,
        rank=len(counts),
        has_descriptor="dataLocation" in fields,
    )


def _dtypes(module: Module, type: str) -> tuple[np.dtype, ...]:
    if is_pointer(module, type):
        return np.dtype(np.uintp), np.dtype(np.intp)
    node = bare(module, type)
    if node.kind != "DIBasicType":
        return ()
    dtype = _DTYPES.get((_KINDS.get(node.fields.get("encoding", ""), ""), int(node.fields.get("size", 0))))
    if text_field(node, "name").startswith("logical"):  # Fortran's is as wide as an integer.
        dtype = _DTYPES.get(("i", int(node.fields.get("size", 0))))
    if dtype is None:
        return ()
    return tuple(dict.fromkeys((dtype, *BYTE_DTYPES))) if text_field(node, "name") == "char" else (dtype,)

"""The C types of a function's parameters, read from debug info and reduced to what NumPy can express."""

from dataclasses import dataclass

import numpy as np

from polyscop.ir import Function, Module
from polyscop.ir.debug_types import bare, dimensions, is_const, is_pointer, pointee
from polyscop.ir.debuginfo import subprogram, text_field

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


def source_types(function: Function) -> list[SourceType]:
    """The result's type and then the parameters'; empty without debug info."""
    module = function.module
    listed = module.node(module.node(subprogram(function).fields.get("type")).fields.get("types"))
    return [_source_type(module, reference) for reference in listed.elements]


def source_names(function: Function) -> dict[int, str]:
    """The names of the parameters, by position."""
    module = function.module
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


def _dtypes(module: Module, type: str) -> tuple[np.dtype, ...]:
    if is_pointer(module, type):
        return np.dtype(np.uintp), np.dtype(np.intp)
    node = bare(module, type)
    if node.kind != "DIBasicType":
        return ()
    dtype = _DTYPES.get((_KINDS.get(node.fields.get("encoding", ""), ""), int(node.fields.get("size", 0))))
    if dtype is None:
        return ()
    return tuple(dict.fromkeys((dtype, *BYTE_DTYPES))) if text_field(node, "name") == "char" else (dtype,)

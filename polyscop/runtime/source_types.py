"""The C types of a function's parameters, read from debug info and reduced to what NumPy can express."""

from dataclasses import dataclass

import numpy as np

from polyscop.ir import Function, MetadataNode, Module
from polyscop.ir.debuginfo import subprogram, text_field

_POINTER_TAGS = ("DW_TAG_pointer_type", "DW_TAG_reference_type", "DW_TAG_rvalue_reference_type")
_TRANSPARENT_TAGS = tuple(
    f"DW_TAG_{name}"
    for name in ("typedef", "const_type", "volatile_type", "restrict_type", "atomic_type", "enumeration_type")
)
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
    return [_source_type(module, module.node(reference)) for reference in listed.elements]


def source_names(function: Function) -> dict[int, str]:
    """The names of the parameters, by position."""
    module = function.module
    retained = map(module.node, module.node(subprogram(function).fields.get("retainedNodes")).elements)
    return {
        int(node.fields["arg"]) - 1: text_field(node, "name") for node in retained if "arg" in node.fields
    }


def _source_type(module: Module, node: MetadataNode) -> SourceType:
    node, _ = _stripped(module, node)
    if node.fields.get("tag") not in _POINTER_TAGS:
        return SourceType(_dtypes(node), is_record=node.kind == "DICompositeType")
    shape: list[int | None] = []
    node, is_const = _stripped(module, _base(module, node))
    while node.fields.get("tag") == "DW_TAG_array_type":
        ranges = map(module.node, module.node(node.fields.get("elements")).elements)
        counts = [subrange.fields.get("count", "") for subrange in ranges]
        shape += [int(count) if count.isdigit() else None for count in counts]
        node, has_const_elements = _stripped(module, _base(module, node))
        is_const |= has_const_elements
    return SourceType(_dtypes(node), True, is_const, tuple(shape), node.kind == "DICompositeType")


def _base(module: Module, node: MetadataNode) -> MetadataNode:
    return module.node(node.fields.get("baseType"))


def _stripped(module: Module, node: MetadataNode) -> tuple[MetadataNode, bool]:
    """The type under typedefs and qualifiers, and whether `const` was among them."""
    is_const = False
    while node.fields.get("tag") in _TRANSPARENT_TAGS:
        is_const |= node.fields["tag"] == "DW_TAG_const_type"
        node = _base(module, node)
    return node, is_const


def _dtypes(node: MetadataNode) -> tuple[np.dtype, ...]:
    if node.fields.get("tag") in _POINTER_TAGS:
        return np.dtype(np.uintp), np.dtype(np.intp)
    if node.kind != "DIBasicType":
        return ()
    dtype = _DTYPES.get((_KINDS.get(node.fields.get("encoding", ""), ""), int(node.fields.get("size", 0))))
    if dtype is None:
        return ()
    return tuple(dict.fromkeys((dtype, *BYTE_DTYPES))) if text_field(node, "name") == "char" else (dtype,)

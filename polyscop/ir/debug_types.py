"""Questions about the source's types, which are given as references to debug metadata."""

from itertools import accumulate
from operator import mul

from polyscop.ir.debuginfo import text_field
from polyscop.ir.module import MetadataNode, Module

_TRANSPARENT = {
    f"DW_TAG_{name}"
    for name in "typedef const_type volatile_type restrict_type atomic_type enumeration_type".split()
}
_POINTERS = {f"DW_TAG_{name}_type" for name in ("pointer", "reference", "rvalue_reference")}
_MAX_STEPS = 32  # Metadata may be cyclic.


def _layers(module: Module, type: str | None) -> list[MetadataNode]:
    nodes = [module.node(type)]
    while nodes[-1].fields.get("tag") in _TRANSPARENT and len(nodes) < _MAX_STEPS:
        nodes.append(module.node(nodes[-1].fields.get("baseType")))
    return nodes


def bare(module: Module, type: str | None) -> MetadataNode:
    """The type without its qualifiers and aliases."""
    return _layers(module, type)[-1]


def is_const(module: Module, type: str | None) -> bool:
    return any(node.fields.get("tag") == "DW_TAG_const_type" for node in _layers(module, type))


def is_pointer(module: Module, type: str) -> bool:
    return bare(module, type).fields.get("tag") in _POINTERS


def _number(node: MetadataNode, key: str) -> int:
    """A field that is a constant above zero; else 0."""
    text = node.fields.get(key, "")
    return int(text) if text.isdigit() else 0


def _elements(module: Module, node: MetadataNode) -> list[MetadataNode]:
    return [module.node(element) for element in module.node(node.fields.get("elements")).elements]


def pointee(module: Module, type: str) -> str:
    return bare(module, type).fields.get("baseType", "") if is_pointer(module, type) else ""


def member_at(module: Module, type: str, offset: int) -> tuple[list[str], str]:
    """The names that lead to the innermost field at a byte offset, and that field's type."""
    path, bit = [], 8 * offset
    for _ in range(_MAX_STEPS):
        fields = [
            field
            for field in _elements(module, bare(module, type))
            if field.fields.get("tag") in ("DW_TAG_member", "DW_TAG_inheritance")
            and 0 <= bit - _number(field, "offset") < _bits(module, field)
        ]
        if not fields:
            break
        field = max(fields, key=lambda candidate: _bits(module, candidate))
        path.append(text_field(field, "name"))
        type, bit = field.fields.get("baseType", ""), bit - _number(field, "offset")
    return list(filter(None, path)), type


def _bits(module: Module, field: MetadataNode) -> int:
    if "DIFlagStaticMember" in field.fields.get("flags", ""):
        return 0
    return _number(field, "size") or _number(bare(module, field.fields.get("baseType")), "size")


def is_array(module: Module, type: str) -> bool:
    return bare(module, type).fields.get("tag") == "DW_TAG_array_type"


def dimensions(module: Module, type: str) -> tuple[list[int], str]:
    """An array type's sizes, 0 where they are not constant, and its elements' type. Others have no sizes."""
    counts: list[int] = []
    while is_array(module, type) and len(counts) < _MAX_STEPS:
        node = bare(module, type)
        counts += [_number(subrange, "count") for subrange in _elements(module, node)] or [0]
        type = node.fields.get("baseType", "")
    return counts, type


def row_sizes(module: Module, type: str) -> list[int]:
    """The bytes in an array type, in its rows, in their rows and so on, as far as those are constant."""
    counts, element = dimensions(module, type)
    sizes = [_number(bare(module, element), "size") // 8]
    for count in reversed(counts):
        sizes.append(sizes[-1] * count)
    return [size for size in reversed(sizes[1:]) if size]


def column_sizes(module: Module, type: str) -> list[int]:
    """The bytes in a column of a Fortran array, in a plane and so on, as far as those are constant."""
    counts, element = dimensions(module, type)
    sizes = accumulate(counts[:-1], mul, initial=_number(bare(module, element), "size") // 8)
    return list(filter(None, sizes))[1:]

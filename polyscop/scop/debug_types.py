"""Questions about the source's types, which are given as references to debug metadata."""

from polyscop.ir import MetadataNode, Module
from polyscop.ir.debuginfo import text_field

_TRANSPARENT = {
    f"DW_TAG_{name}" for name in "typedef const_type volatile_type restrict_type atomic_type".split()
}
_POINTERS = {f"DW_TAG_{name}_type" for name in ("pointer", "reference", "rvalue_reference")}
_MAX_STEPS = 32  # Metadata may be cyclic.


def _bare(module: Module, type: str | None) -> MetadataNode:
    """The type without its qualifiers and aliases."""
    node = module.node(type)
    for _ in range(_MAX_STEPS):
        if node.fields.get("tag") in _TRANSPARENT:
            node = module.node(node.fields.get("baseType"))
    return node


def _number(node: MetadataNode, key: str) -> int:
    """A field that is a constant above zero; else 0."""
    text = node.fields.get(key, "")
    return int(text) if text.isdigit() else 0


def _elements(module: Module, node: MetadataNode) -> list[MetadataNode]:
    return [module.node(element) for element in module.node(node.fields.get("elements")).elements]


def pointee(module: Module, type: str) -> str:
    node = _bare(module, type)
    return node.fields.get("baseType", "") if node.fields.get("tag") in _POINTERS else ""


def member_at(module: Module, type: str, offset: int) -> tuple[list[str], str]:
    """The names that lead to the innermost field at a byte offset, and that field's type."""
    path, bit = [], 8 * offset
    for _ in range(_MAX_STEPS):
        fields = [
            field
            for field in _elements(module, _bare(module, type))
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
    return _number(field, "size") or _number(_bare(module, field.fields.get("baseType")), "size")


def is_array(module: Module, type: str) -> bool:
    return _bare(module, type).fields.get("tag") == "DW_TAG_array_type"


def row_sizes(module: Module, type: str) -> list[int]:
    """The bytes in an array type, in its rows, in their rows and so on, as far as those are constant."""
    node = _bare(module, type)
    counts: list[int] = []
    while node.fields.get("tag") == "DW_TAG_array_type" and len(counts) < _MAX_STEPS:
        counts += [_number(subrange, "count") for subrange in _elements(module, node)] or [0]
        node = _bare(module, node.fields.get("baseType"))
    sizes = [_number(node, "size") // 8]
    for count in reversed(counts):
        sizes.append(sizes[-1] * count)
    return [size for size in reversed(sizes[1:]) if size]

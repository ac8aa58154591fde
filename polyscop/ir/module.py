"""Modules: functions and globals, with the text that we carry through unchanged."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from polyscop.ir.function import Function
from polyscop.ir.layout import DataLayout
from polyscop.ir.names import quote
from polyscop.ir.types import FunctionType, Type
from polyscop.ir.values import Constant, Global

_STRING = r'"[^"]*"'
_ATTRIBUTE = re.compile(rf"{_STRING}(?:={_STRING})?|[\w=]+(?:\([^)]*\))?")
_GROUP = re.compile(rf"{_STRING}|(#\d+)")
_NODE = re.compile(r"(?:distinct )?!(\w*)[({](.*)[)}]", re.DOTALL)
_FIELD = re.compile(rf"(?:(\w+): )?((?:{_STRING}|\([^()]*(?:\([^()]*\)[^()]*)*\)|[^,\"(])+)(?:, |$)")


class GlobalVariable(Global):
    """A variable, alias or ifunc, kept as its line of text."""

    def __init__(self, type: Type, name: str, spelling: str, line: str) -> None:
        super().__init__(type, name, spelling)
        self.line = line
        self.keywords: frozenset[str] = frozenset()  # The words before the type: "private", "constant"...
        self.value_type: Type = type
        self.read_initializer: Callable[[], Constant] | None = None

    @property
    def is_alias(self) -> bool:
        """Whether this may be another name for some other global."""
        return not self.keywords & {"global", "constant"}

    @cached_property
    def constant_value(self) -> Constant | None:
        """What the variable holds, if neither the program nor the linker can change that."""
        replaceable = self.keywords & {"weak", "linkonce", "common", "externally_initialized"}
        if "constant" not in self.keywords or replaceable or self.read_initializer is None:
            return None
        return self.read_initializer()


@dataclass(frozen=True, slots=True)
class MetadataNode:
    """`!DILocation(line: 3)` has a kind and fields; `!{!1, i32 2}` has elements. All are as spelled."""

    kind: str
    fields: dict[str, str]
    elements: tuple[str, ...]


class Module:
    def __init__(self, name: str = "") -> None:
        self.name = name  # The input's file name, for locations in IR without debug info.
        # From a loaded copy of this module to a Python callable, if its code is not called as C is.
        self.convention: Callable[[Any], Callable[..., Any]] | None = None
        self.source: Any = None  # The `SourceText` that it was made from, if that is known.
        self.header: list[str] = []  # Target, inline assembly, types and comdats.
        self.layout = DataLayout()
        self.type_definitions: dict[str, str] = {}
        self.types: dict[str, Type] = {}  # By spelling; filled in as the reader meets them.
        self.globals: dict[str, Global] = {}  # By spelling, with the `@`.
        self.attribute_groups: dict[str, str] = {}  # {"#0": "nounwind memory(none)"}
        self.named_metadata: list[str] = []
        self.metadata: dict[str, str] = {}  # {"!0": "!{i32 1}"}
        self.taken_labels: dict[str, list[str]] = {}  # The blocks in `blockaddress` constants, by function.
        self._nodes: dict[str, MetadataNode] = {}
        self._attributes: dict[str, tuple[str, ...]] = {}

    @property
    def functions(self) -> list[Function]:
        """The functions that have a body."""
        return [f for f in self.globals.values() if isinstance(f, Function) and not f.is_declaration]

    def function(self, name: str) -> Function | None:
        found = self.globals.get(f"@{quote(name)}")
        return found if isinstance(found, Function) else None

    def add_function(self, name: str, signature: FunctionType, attributes: Iterable[str] = ()) -> Function:
        """A new function, a declaration until it gets a block. A taken name gets a numeric suffix."""
        function, count = Function(self, name, signature), 0
        while function.text in self.globals:
            count += 1
            function = Function(self, f"{name}.{count}", signature)
        self.globals[function.text] = function
        self.set_attributes(function, attributes)
        return function

    def declare(self, name: str, signature: FunctionType, attributes: Iterable[str] = ()) -> Function:
        """The function of that name, declared now if the module lacks it."""
        return self.function(name) or self.add_function(name, signature, attributes)

    def attributes_in(self, text: str) -> tuple[str, ...]:
        """The attributes in the groups (`#3`) that `text` names."""
        if text not in self._attributes:
            groups = (self.attribute_groups[group] for group in _GROUP.findall(text) if group)
            self._attributes[text] = tuple(_ATTRIBUTE.findall(" ".join(groups)))
        return self._attributes[text]

    def attribute_group(self, attributes: Iterable[str]) -> str:
        """The name of a group, such as `#3`, with just these attributes. Empty if there are none."""
        text, group = " ".join(attributes), ""
        if text:
            group = next((k for k, v in self.attribute_groups.items() if v == text), "")
            group = group or f"#{len(self.attribute_groups)}"
            self.attribute_groups[group] = text
        return group

    def set_attributes(self, function: Function, attributes: Iterable[str]) -> None:
        """Replace the function's attributes."""
        group = self.attribute_group(attributes)
        rest = _GROUP.sub(lambda found: "" if found[1] else found[0], function.suffix)
        before = re.match(r"\s*(?:\w*unnamed_addr ?)?(?:addrspace\(\d+\))?", rest)
        assert before is not None
        function.suffix = " ".join(filter(None, (before[0].strip(), group, rest[before.end() :].strip())))

    def add_metadata(self, text: str) -> str:
        """Add a node and return its reference. `!self` in `text` stands for the node itself."""
        reference = f"!{len(self.metadata)}"
        self.metadata[reference] = re.sub(rf"({_STRING})|!self\b", lambda found: found[1] or reference, text)
        return reference

    def forget(self, references: Iterable[str]) -> None:
        """Call this after removing these nodes or any attribute groups, whose numbers will recur."""
        self._attributes.clear()
        for reference in references:
            self._nodes.pop(reference, None)

    def node(self, reference: str | None) -> MetadataNode:
        """The node that `!12`, or a node written in place, stands for. Anything else gives an empty one."""
        reference = reference or ""
        if reference not in self._nodes:
            found = _NODE.fullmatch(self.metadata.get(reference, reference))
            parts = _FIELD.findall(found[2]) if found else []
            self._nodes[reference] = MetadataNode(
                found[1] if found else "",
                {key: value for key, value in parts if key},
                tuple(value for key, value in parts if not key),
            )
        return self._nodes[reference]

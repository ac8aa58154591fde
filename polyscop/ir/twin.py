"""Generate code into one copy of a function while reading another that stays as it is.

A model refers to the instructions that it was built from. Those are never edited, so models
and analyses stay valid, and one model can be compiled under many schedules.
"""

from __future__ import annotations

from typing import TypeVar, cast

from polyscop.ir.function import Function
from polyscop.ir.module import Module
from polyscop.ir.printer import print_function
from polyscop.ir.reader import read_function
from polyscop.ir.syntax import Cursor
from polyscop.ir.values import Constant, Value

AnyValue = TypeVar("AnyValue", bound=Value)


def _local_values(function: Function) -> list[Value]:
    return [*function.arguments, *function.blocks, *function.instructions()]


class Twin:
    """Two copies of one function. `twin[value]` maps a value, block or global of `source` to `target`."""

    def __init__(self, source: Function, target: Function) -> None:
        """The functions must have the same text; they may be in different modules."""
        self.source, self.target = source, target
        self._values = dict(zip(_local_values(source), _local_values(target), strict=True))

    @staticmethod
    def into(source: Function, module: Module) -> Twin:
        """A twin whose target is in `module`, which was read from the same text as the source's."""
        return Twin(source, cast(Function, module.globals[source.text]))

    @staticmethod
    def snapshot(function: Function) -> Twin:
        """A twin whose target is `function` and whose source is a copy that no module lists."""
        lines = iter(print_function(function).split("\n"))
        source = read_function(function.module, next(lines), lines)
        return Twin(source, function)

    def __getitem__(self, value: AnyValue) -> AnyValue:
        if not isinstance(value, Constant):
            return cast(AnyValue, self._values[value])
        if "@" not in value.text or value.text.startswith("asm "):
            return value
        return cast(AnyValue, Cursor(self.target.module, value.text).constant(value.type))

"""Edit each function apart from the others, and put the results together afterwards.

    patch, result = Patch.record(function, edit)    # In this process or in a fork: a patch pickles.
    patch.apply(function.module)                    # Once all patches have been recorded.

No edit sees another, so the result does not depend on their order or on how many ran at a time.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeVar

from polyscop.ir.function import Function
from polyscop.ir.module import Module
from polyscop.ir.names import quote
from polyscop.ir.printer import print_function
from polyscop.ir.reader import read_function

Result = TypeVar("Result")

_STRING_OR_REFERENCE = re.compile(r'@?"[^"]*"|[!#]\d+\b|@[-\w$.]+')


@dataclass(frozen=True, slots=True)
class Patch:
    """A function's new text, and what its edits have added to the module. All are by their spelling."""

    function: str
    helpers: dict[str, str]
    metadata: dict[str, str]
    attribute_groups: dict[str, str]

    @staticmethod
    def record(function: Function, edit: Callable[[Function], Result]) -> tuple[Patch, Result]:
        """Call `edit` on a copy of `function`, and leave the module as it was."""
        module = function.module
        tables: list[dict[str, Any]] = [module.globals, module.metadata, module.attribute_groups]
        sizes = list(map(len, tables))
        result = edit(copy := _define(module, print_function(function)))
        added, metadata, groups = map(_cut, tables, sizes)
        helpers = {name: print_function(helper) for name, helper in added.items()}
        module.globals[function.text] = function
        module.forget(metadata)
        return Patch(print_function(copy), helpers, metadata, groups), result

    def apply(self, module: Module) -> None:
        """Edit `module`, in which other patches may have taken the numbers and names that this one uses."""
        names = {old: f"!{number}" for number, old in enumerate(self.metadata, len(module.metadata))}
        names |= {old: module.attribute_group([text]) for old, text in self.attribute_groups.items()}

        def renamed(text: str) -> str:
            return _STRING_OR_REFERENCE.sub(lambda found: names.get(found[0], found[0]), text)

        taken = [name for name, text in self.helpers.items() if name in module.globals and "\n" in text]
        if any(print_function(_function(module, name)) != renamed(self.helpers[name]) for name in taken):
            names |= {name: self._free_name(module, _function(module, name).name) for name in taken}
        module.metadata |= {names[old]: renamed(text) for old, text in self.metadata.items()}
        for name, text in self.helpers.items():
            if names.get(name, name) not in module.globals:
                _define(module, renamed(text))
        _define(module, renamed(self.function))

    def _free_name(self, module: Module, stem: str) -> str:
        names = (f"@{quote(f'{stem}.copy{number}')}" for number in count(1))
        return next(name for name in names if name not in module.globals and name not in self.helpers)


def _cut(table: dict[str, Any], size: int) -> dict[str, Any]:
    """Remove and return the entries that `table` has gained since it had `size`."""
    return dict(reversed([table.popitem() for _ in range(len(table) - size)]))


def _function(module: Module, spelling: str) -> Function:
    found = module.globals[spelling]
    assert isinstance(found, Function)
    return found


def _define(module: Module, text: str) -> Function:
    """Put a function into `module`, in the place of any of the same name."""
    header, *body = text.split("\n")
    function = read_function(module, header, iter(body))
    module.globals[function.text] = function
    return function

"""How a kernel has read something from outside, so that it can be read again before each call."""

import builtins
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple


class Watch(NamedTuple):
    """`look(owner)` should go on giving the same object. `look` must pickle, and not refer to the owner."""

    owner: Any
    look: Callable[[Any], Any]


@dataclass(frozen=True, slots=True)
class LookAtGlobal:
    """Gives a function's global of that name, or else the built-in one, or raises KeyError."""

    name: str

    def __call__(self, function: Any) -> Any:
        scope = function.__globals__
        return (scope if self.name in scope else vars(builtins))[self.name]


@dataclass(frozen=True, slots=True)
class LookInClosure:
    position: int

    def __call__(self, function: Any) -> Any:
        return function.__closure__[self.position].cell_contents

"""Addresses within NumPy and CPython. They differ in each process, so a kernel takes them as parameters."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Foreign:
    """A recipe for an address, which can be pickled: `operator.index` gives `locate(*arguments)`.

    The address stays valid for as long as the recipe is kept.
    """

    locate: Callable[..., int]
    arguments: tuple[Hashable, ...] = ()

    def __index__(self) -> int:
        return self.locate(*self.arguments)

"""Notice when something that a kernel took for a constant changes, without keeping it alive.

A compiled kernel may outlive the functions that were passed to it, their closures and the arrays in those.
So it refers to them weakly. Numbers, strings, tuples and the like allow no weak reference, and are kept.
"""

import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

Reference = Callable[[], Any]  # Gives the object, or None once it is gone.


class Watch(NamedTuple):
    """`look(owner)` should go on giving the same object. `look` must not itself refer to the owner."""

    owner: Any
    look: Callable[[Any], Any]


def reference(item: Any) -> Reference:
    """A weak reference if the item allows one, otherwise a strong one."""
    try:
        return weakref.ref(item)
    except TypeError:
        return lambda: item


class Snapshot:
    """What some watches see now."""

    def __init__(self, watches: Iterable[Watch]) -> None:
        seen = [(owner, look, look(owner)) for owner, look in watches]
        self._seen = [(reference(owner), look, reference(item), item is None) for owner, look, item in seen]

    def is_current(self) -> bool:
        """Whether every watch still sees the same object. This runs on every call."""
        try:
            for owner, look, item, was_none in self._seen:
                now = look(owner())
                if now is not item() or (now is None and not was_none):
                    return False
        except (ValueError, AttributeError):  # An empty cell, or a missing attribute or owner.
            return False
        return True

"""Notice when something that a kernel took for a constant changes, without keeping it alive.

A compiled kernel may outlive the functions that were passed to it, their closures and the arrays in those.
So it refers to them weakly. A tuple, a SimpleNamespace and the like allow no weak reference, and may lead
back to the function. Such a *holder* is found again on each call, from the object that led to it. Numbers and
strings lead nowhere, and are kept.
"""

import gc
import operator
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

Reference = Callable[[], Any]  # Gives the object, or None once it is gone.


class Watch(NamedTuple):
    """`look(owner)` should go on giving the same object. `look` must not itself refer to the owner."""

    owner: Any
    look: Callable[[Any], Any]


def _reference(item: Any) -> Reference:
    """A weak reference if the item allows one, otherwise a strong one."""
    try:
        return weakref.ref(item)
    except TypeError:
        return lambda: item


def _is_holder(item: Any) -> bool:
    """Whether an object allows no weak reference, and keeping it could keep more than plain data alive."""
    if type(item) is tuple:
        return any(type(part).__weakrefoffset__ or _is_holder(part) for part in item)
    return not type(item).__weakrefoffset__ and gc.is_tracked(item)


class Snapshot:
    """What some watches see now. A watch on a holder must come after the one that sees the holder."""

    def __init__(self, watches: Iterable[Watch]) -> None:
        self._seen: list[tuple[Reference, Callable[[Any], Any], Reference, bool]] = []
        self._holders: list[tuple[Reference, int, Any, int | None]] = []  # With the id, class and length.
        routes: dict[int, Reference] = {}
        for owner, look in watches:
            self._add(routes.get(id(owner)) or _reference(owner), look, routes)

    def _add(self, owner: Reference, look: Callable[[Any], Any], routes: dict[int, Reference]) -> None:
        item = look(owner())
        if not _is_holder(item):
            self._seen.append((owner, look, _reference(item), item is None))
            return
        # Another object may take the holder's id once it is gone, so what was read from it is watched too.
        route = routes.setdefault(id(item), find := lambda: look(owner()))
        length = len(item) if type(item) is tuple else None
        self._holders.append((find, id(item), type(item), length))
        for position in range(length or 0):
            self._add(route, operator.itemgetter(position), routes)

    def is_current(self) -> bool:
        """Whether every watch still sees the same object. This runs on every call."""
        try:
            for find, address, kind, length in self._holders:
                now = find()
                if id(now) != address or type(now) is not kind or (length and len(now) != length):
                    return False
            for owner, look, item, was_none in self._seen:
                now = look(owner())
                if now is not item() or (now is None and not was_none):
                    return False
        except (ValueError, AttributeError, IndexError, TypeError):  # A cell, part or owner is gone.
            return False
        return True

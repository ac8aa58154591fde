"""Notice when something that a kernel took for a constant changes, without keeping it alive.

A snapshot numbers the objects that the kernel has read. The first are *roots*, such as the kernel's function.
Each of the others is seen from an earlier one:

    0  the function
    1  its global `settings`           Sight(0, LookAtGlobal("settings"), ...)
    2  the attribute `scale` of that   Sight(1, attrgetter("scale"), ...)

A compiled kernel may outlive the functions that were passed to it, their closures and the arrays in those.
So it refers to them weakly. A tuple, a SimpleNamespace and the like allow no weak reference, and may lead
back to the function. Of such a *holder* only the address is kept. Another object may take that address, so
what was read from the holder is watched too. Numbers and strings lead nowhere, and are kept.
"""

import gc
import operator
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from polyscop.frontend.python.core.source import Inlinable
from polyscop.frontend.python.core.watching import Watch

Step = tuple[int, Callable[[Any], Any]]  # The number of an object, and a look at it.


class Kept(NamedTuple):
    item: Any

    def __call__(self) -> Any:
        return self.item


class Holder(NamedTuple):
    address: int
    kind: type
    length: int | None  # Of a tuple.


class Sight(NamedTuple):
    owner: int
    look: Callable[[Any], Any]
    expected: weakref.ref | Kept | Holder


def _reference(item: Any) -> weakref.ref | Kept:
    return weakref.ref(item) if type(item).__weakrefoffset__ else Kept(item)


def _is_holder(item: Any) -> bool:
    """Whether an object allows no weak reference, and keeping it could keep more than plain data alive."""
    if isinstance(item, tuple):
        return any(type(part).__weakrefoffset__ or _is_holder(part) for part in item)
    return not type(item).__weakrefoffset__ and gc.is_tracked(item)


def _expectation(item: Any) -> weakref.ref | Kept | Holder:
    if _is_holder(item):
        return Holder(id(item), type(item), len(item) if isinstance(item, tuple) else None)
    return _reference(item)


def _meets(item: Any, expected: weakref.ref | Kept | Holder) -> bool:
    if type(expected) is Holder:
        address, kind, length = expected
        return id(item) == address and (length is None or len(item) == length) and type(item) is kind
    return item is expected() and (item is not None or type(expected) is Kept)  # type: ignore[operator]


class Snapshot:
    """What some steps lead to now, from some roots."""

    def __init__(self, roots: Sequence[Any], steps: Iterable[Step]) -> None:
        self.roots = list(map(_reference, roots))
        self.sights: list[Sight] = []
        objects = list(roots)
        for owner, look in steps:
            objects.append(look(objects[owner]))
            self.sights.append(Sight(owner, look, _expectation(objects[-1])))

    @staticmethod
    def of(watches: Iterable[Watch], wanted: Sequence[Any] = ()) -> "Snapshot":
        """A snapshot of these watches, in which each of the `wanted` objects has a number too.

        A watch on a holder must come after the one that sees the holder.
        """
        roots: dict[int, Any] = {}
        seen: dict[int, int] = {}  # By address, the step that leads there.
        steps: list[tuple[int, Callable[[Any], Any]]] = []

        def follow(owner: Any, look: Callable[[Any], Any]) -> None:
            if id(owner) not in seen:
                roots[id(owner)] = owner
            item = look(owner)
            seen.setdefault(id(item), len(steps))
            steps.append((id(owner), look))
            if isinstance(item, Inlinable):
                follow(item, operator.attrgetter("py_func"))
            for position in range(len(item) if isinstance(item, tuple) and _is_holder(item) else 0):
                follow(item, operator.itemgetter(position))

        for watch in watches:
            follow(*watch)
        roots |= {id(item): item for item in wanted if id(item) not in seen}
        numbers = {address: len(roots) + step for address, step in seen.items()}
        numbers |= {address: number for number, address in enumerate(roots)}
        return Snapshot(list(roots.values()), [(numbers[owner], look) for owner, look in steps])

    def objects(self) -> list[Any] | None:
        """The objects by their numbers, or None if any is no longer what it was."""
        objects = [root() for root in self.roots]
        try:
            for owner, look, expected in self.sights:
                objects.append(item := look(objects[owner]))
                if not _meets(item, expected):
                    return None
        except (ValueError, AttributeError, LookupError, TypeError):  # A name, part or owner is gone.
            return None
        return objects

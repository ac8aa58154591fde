"""Keep a kernel's programs on disk, so that another process can load them, and never a stale one.

What lowering gives depends on the signature and on the objects in its snapshot. An entry holds the steps that
lead to those objects, and a description of each that is the same in any process: a number's bits, a
function's bytecode and source text, an array's type and layout. Another process takes the same steps, and
uses the entry only if it arrives at the same descriptions. If an object has none, nothing is kept.
"""

import contextlib
import enum
import hashlib
import io
import pickle
import platform
import sys
import weakref
from collections.abc import Sequence
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from polyscop.frontend.python.calls.arguments import classify, droppable_objects
from polyscop.frontend.python.calls.calling import Lowered
from polyscop.frontend.python.calls.snapshots import Snapshot, Step
from polyscop.frontend.python.core.finding import essence
from polyscop.frontend.python.core.numba_types import without_numba
from polyscop.frontend.python.core.source import Inlinable, Source, python_function
from polyscop.support import disk_cache

_ENTRIES_PER_KEY = 8  # They differ in their globals, as do the closures from one factory.
_VALUES = (int, float, complex, str, bytes, enum.Enum, np.generic, np.dtype, np.finfo, np.iinfo, type(None))
_KNOWN_BY_NAME = (BuiltinFunctionType, np.ufunc, type(np.sum))


class _ShelfEntry(NamedTuple):
    roots: list[int | str]  # The position of an object that the call gives, or a name; see `_name_of`.
    steps: list[Step]
    digest: bytes
    pickled: bytes


class Shelf:
    """The place in the disk cache for one variant of a kernel. It holds on to no object of the user's."""

    def __init__(self, source: Source, signature: tuple[Any, ...], settings: object) -> None:
        """`repr(settings)` must show whatever else decides the variant."""
        self._source, self._signature, self._settings = source, signature, settings

    def load(self) -> tuple[Lowered, Any] | None:
        """What `store` was given in a process where the kernel read the same things."""
        with contextlib.suppress(pickle.PicklingError):
            for entry in disk_cache.load(self._key()) or ():
                with contextlib.suppress(Exception):  # A step that leads nowhere may raise anything.
                    if found := _restored(entry, self._given()):
                        return found
        return None

    def store(self, lowered: Lowered, machine_code: Any) -> None:
        with contextlib.suppress(Exception):  # An object that does not pickle may raise anything.
            key, entry = self._key(), _entry(lowered, machine_code, self._given())
            others = [other for other in disk_cache.load(key) or () if other.digest != entry.digest]
            disk_cache.store(key, [entry, *others][:_ENTRIES_PER_KEY])

    def _key(self) -> object:
        # The constants in a kernel are folded by NumPy's loops and by libm.
        libraries = np.show_config(mode="dicts").get("SIMD Extensions"), platform.libc_ver()
        described = _of_source(self._source), _description(self._signature)
        return "variant", described, self._settings, libraries, sys.flags.optimize

    def _given(self) -> list[Any]:
        droppable = list(droppable_objects(self._signature))
        functions = filter(None, map(python_function, droppable))
        return [self._source.function, *droppable, *functions, *_classes(self._signature)]


def _classes(kind: Any) -> list[type]:
    """Those in a signature, such as the classes of named tuples."""
    if isinstance(kind, tuple):
        return [found for part in kind for found in _classes(part)]
    return [kind] if isinstance(kind, type) else []


def _entry(lowered: Lowered, machine_code: Any, given: Sequence[Any]) -> _ShelfEntry:
    snapshot, positions = lowered.snapshot, {id(item): position for position, item in enumerate(given)}
    if (seen := snapshot.objects()) is None or not lowered.add_globals([], []):
        raise pickle.PicklingError("a global has changed since the kernel was lowered")
    roots = [positions[id(r)] if id(r) in positions else _name_of(r) for r in seen[: len(snapshot.roots)]]
    _Pickler(file := io.BytesIO(), [*given, *seen, snapshot]).dump((lowered, machine_code))
    return _ShelfEntry(
        roots, [sight[:2] for sight in snapshot.sights], _digest([*given, *seen]), file.getvalue()
    )


def _name_of(item: Any) -> str:
    """The name of a module, or "module:name" for a function such as those of the prelude."""
    name = item.__name__ if isinstance(item, ModuleType) else f"{item.__module__}:{item.__name__}"
    if _named(name) is not item:
        raise pickle.PicklingError("another process could not find this object")
    return name


def _named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    return getattr(sys.modules[module], attribute) if attribute else sys.modules[module]


def _restored(entry: _ShelfEntry, given: Sequence[Any]) -> tuple[Lowered, Any] | None:
    roots = [given[root] if isinstance(root, int) else _named(root) for root in entry.roots]
    snapshot = Snapshot(roots, entry.steps)
    objects = [*given, *(snapshot.objects() or ())]
    return (
        _Unpickler(entry.pickled, [*objects, snapshot]).load() if _digest(objects) == entry.digest else None
    )


class _Pickler(cloudpickle.Pickler):
    """Pickles closures too, and refers to the user's objects by their positions in a list."""

    def __init__(self, file: io.BytesIO, objects: Sequence[Any]) -> None:
        super().__init__(file)
        self._positions = {id(item): k for k, item in enumerate(objects) if _has_identity(item)}

    def persistent_id(self, item: Any) -> tuple[int, bool] | None:
        if type(item).__module__.startswith("polyscop.ir."):
            raise pickle.PicklingError("a closure holds on to the state of lowering")
        is_weak = type(item) is weakref.ref
        position = self._positions.get(id(item() if is_weak else item))
        return None if position is None else (position, is_weak)


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, objects: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._objects = objects

    def persistent_load(self, reference: tuple[int, bool]) -> Any:
        position, is_weak = reference
        return weakref.ref(self._objects[position]) if is_weak else self._objects[position]


def _has_identity(item: Any) -> bool:
    """Whether it matters to a kernel which object this is, and not only what its value is."""
    return isinstance(item, enum.Enum) or not isinstance(item, (tuple, *_VALUES))


def _digest(objects: Sequence[Any]) -> bytes:
    """A digest of the objects' descriptions, and of which of them are one and the same."""
    first: dict[int, int] = {}
    parts = [
        first[id(item)] if _has_identity(item) and first.setdefault(id(item), k) < k else _description(item)
        for k, item in enumerate(objects)
    ]
    return hashlib.sha256(ascii(parts).encode()).digest()


def _description(item: Any) -> Any:
    """All that lowering reads of an object, except for its attributes, which have their own steps."""
    item = without_numba(item() if type(item) is weakref.ref else item)
    if isinstance(item, tuple):
        return _description(type(item)), list(map(_description, item))
    if isinstance(item, float | complex | np.generic):
        return _description(type(item)), np.asarray(item).tobytes()
    if isinstance(item, enum.Enum):
        return _description(type(item)), item.name, repr(item.value)
    if isinstance(item, _VALUES):
        return _description(type(item)), hex(item) if isinstance(item, int) else repr(item)
    if isinstance(item, type):
        fields = getattr(item, "_fields", ()), tuple(getattr(item, "_field_defaults", {}).items())
        is_named_tuple = issubclass(item, tuple) and fields[0] and (repr(fields), sorted(vars(item)))
        dtype = repr(getattr(item, "dtype", None))  # NumPy takes a class that has one for that dtype.
        return [(base.__module__, base.__qualname__) for base in item.__mro__], is_named_tuple, dtype
    if isinstance(item, np.ndarray):
        return repr(classify(item, [], []))
    if isinstance(item, Inlinable | FunctionType):
        return _of_source(item.source if isinstance(item, Inlinable) else Source(item))
    if isinstance(item, ModuleType):
        return item.__name__, sys.modules.get(item.__name__) is item
    if isinstance(item, _KNOWN_BY_NAME):
        receiver = _description(getattr(item, "__self__", None))  # Of a method, such as `np.add.outer`.
        return getattr(item, "__module__", None), item.__name__, repr(item).partition(" at 0x")[0], receiver
    if isinstance(item, CodeType):
        return essence(item)
    if type(item).__module__ == "builtins" and type(item) is not object:
        raise pickle.PicklingError(f"the contents of a {type(item).__name__} are not watched")
    return _description(type(item))


def _of_source(source: Source) -> Any:
    function, text = source.function, source.text.encode(errors="backslashreplace")
    names = function.__module__, function.__name__, source.file
    return names, essence(source.code), hashlib.sha256(text).digest(), repr(source.dialect)

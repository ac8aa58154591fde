"""Lower Python functions over NumPy arrays to IR that computes what the interpreter computes."""

from polyscop.frontend.python.arguments import classify, droppable_objects
from polyscop.frontend.python.calling import ENTRY, NO_GUARDS, EntryPoint, Lowered
from polyscop.frontend.python.lowering import lower
from polyscop.frontend.python.source import Inlinable, KernelError, Source, python_function, unwrapping_hint

__all__ = [
    "ENTRY",
    "NO_GUARDS",
    "EntryPoint",
    "Inlinable",
    "KernelError",
    "Lowered",
    "Source",
    "classify",
    "droppable_objects",
    "lower",
    "python_function",
    "unwrapping_hint",
]

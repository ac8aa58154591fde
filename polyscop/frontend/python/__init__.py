"""Lower Python functions over NumPy arrays to IR that computes what the interpreter computes."""

from polyscop.frontend.python.arguments import classify
from polyscop.frontend.python.calling import ENTRY, NO_GUARDS, EntryPoint, Lowered
from polyscop.frontend.python.lowering import lower
from polyscop.frontend.python.source import KernelError, Source, python_function

__all__ = [
    "ENTRY",
    "NO_GUARDS",
    "EntryPoint",
    "KernelError",
    "Lowered",
    "Source",
    "classify",
    "lower",
    "python_function",
]

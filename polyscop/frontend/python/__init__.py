"""Lower Python functions over NumPy arrays to IR that computes what the interpreter computes.

`lowering` walks a function's syntax tree for one signature, and emits IR as it goes. An inequality that it
cannot prove becomes a guard on the arguments or, failing that, a check in the code. Each subpackage imports
only from those above it in this list:

    core          the source, the values of expressions, the prover, and the emitter that all code takes
    primitives    straight-line code for integers, floats and addresses
    flow          joins of paths, and loops
    calls         arguments, results and callbacks; running the compiled code
    arrays        allocation, layouts, subscripts and element-wise loops
    overflow      ruling out or detecting the overflow of integers
    library       Python's operators and the supported functions
    syntax        expressions and statements

docs/glossary.md explains the words that are used here.
"""

from polyscop.frontend.python.calls.arguments import classify, droppable_objects
from polyscop.frontend.python.calls.calling import CHECKED_ENTRY, ENTRY, NO_GUARDS, EntryPoint, Lowered
from polyscop.frontend.python.core.source import (
    Inlinable,
    KernelError,
    Source,
    python_function,
    unwrapping_hint,
)
from polyscop.frontend.python.lowering import lower

__all__ = [
    "CHECKED_ENTRY",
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

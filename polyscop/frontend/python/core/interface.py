"""What a kernel takes from outside: its parameters, its arrays and the globals that it reads."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from polyscop import ir
from polyscop.frontend.python.core.foreign import Foreign
from polyscop.frontend.python.core.values import ArrayView, Number
from polyscop.frontend.python.core.watching import Watch


class Interface:
    """The parameters of the kernel's function, and how the caller fills each from one word."""

    def __init__(self, function: ir.Function) -> None:
        self._function = function
        self.word_kinds: list[str] = []  # How each parameter is passed; see `arguments`.
        self.word_names: list[str] = []
        self.integer_arguments: dict[str, Number] = {}  # By the key of their symbol.
        self.arrays: list[ArrayView] = []  # The arguments, then the globals.
        self.arrays_are_dense: list[bool] = []  # For each of those: whether it is contiguous.
        self.local_arrays: list[Any] = []  # Temporaries that the caller allocates; see `allocation`.
        self.foreign_pointers: dict[Foreign, ir.Argument] = {}  # They become the last parameters.
        self.written: dict[Hashable, None] = {}  # The origins of the arrays that are stored to.
        self.watched: dict[Hashable, Watch] = {}  # Globals, which may change later.

    def add_parameter(self, type: ir.Type, name: str, word_kind: str) -> ir.Argument:
        self._function.arguments.append(ir.Argument(type, name))
        self.word_kinds.append(word_kind)
        self.word_names.append(name)
        return self._function.arguments[-1]

    def foreign_pointer(self, address: Foreign, name: str) -> ir.Argument:
        """A parameter for an address in NumPy or CPython, so that the IR is the same in each process."""
        return self.foreign_pointers.setdefault(address, ir.Argument(ir.PTR, name))

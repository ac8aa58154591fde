"""The variables from which new code reads its tile sizes.

Each is a weak definition, `long polyscop_tile_T = 32`, so that a program may set it or define its own.
"""

import ctypes
import operator
import re

from polyscop.support.diagnostics import ArgumentError

TILE_SIZE_PREFIX = "polyscop_tile_"
DEFAULT_TILE_SIZE = 32
LARGEST_TILE_SIZE = 1 << 20
_DEFINITION = re.compile(rf"^@{TILE_SIZE_PREFIX}(\w+) = weak\b.* global i64 {DEFAULT_TILE_SIZE}\b.*$", re.M)


class TileSizeCells:
    """Those of a module that the JIT loads. They live here, and `text` is the module that imports them."""

    def __init__(self, text: str) -> None:
        self._cells = {name: ctypes.c_int64(DEFAULT_TILE_SIZE) for name in _DEFINITION.findall(text)}
        self.text = _DEFINITION.sub(rf"@{TILE_SIZE_PREFIX}\1 = external global i64", text)
        self.addresses = {TILE_SIZE_PREFIX + name: ctypes.addressof(c) for name, c in self._cells.items()}

    def assign(self, sizes: dict[str, int]) -> None:
        """Sets all of them or, if one is refused, none."""
        for name, size in sizes.items():
            if name not in self._cells:
                raise ArgumentError(
                    f"there is no tile size {name!r}; there are: {', '.join(self._cells) or 'none'}"
                )
            if not hasattr(size, "__index__") or not 1 <= operator.index(size) <= LARGEST_TILE_SIZE:
                raise ArgumentError(f"{name} must be an integer from 1 to {LARGEST_TILE_SIZE}, not {size!r}")
        for name, size in sizes.items():
            self._cells[name].value = operator.index(size)

"""Compiled functions as Python callables. Arguments are checked first, and the call releases the GIL."""

import ctypes
import weakref
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from polyscop.ir import Function, IntType, Module
from polyscop.ir.debuginfo import source_name
from polyscop.native import Image, Library, Target
from polyscop.native.tile_sizes import TileSizeCells
from polyscop.runtime.arguments import check_extent, converter, ctypes_type
from polyscop.runtime.openmp import llvm_openmp_symbols, load_openmp
from polyscop.runtime.overlap import overlap, pairs_apart_by_type
from polyscop.runtime.signature import signature_of
from polyscop.support.diagnostics import ArgumentError, CompileError

# From the integer arguments, as signed values, to the bytes [start, end) that are certain to be accessed
# through each pointer argument. A pointer about which nothing is known is left out. Both go by position.
Extents = Callable[[Mapping[int, int]], Mapping[int, tuple[int, int]]]

_REMEMBERED_SIZES = 256


class NativeFunction:
    """One function of a library. `function` is its IR from before optimization."""

    def __init__(self, library: Library, function: Function, extents: Extents | None = None) -> None:
        self.signature = signature_of(function)
        self.__name__ = source_name(function)
        self._library = library  # The code lives only as long as this does.
        parameters = self.signature.parameters
        self._converters = [converter(self.__name__, parameter) for parameter in parameters]
        prototype = ctypes.CFUNCTYPE(ctypes_type(self.signature.result), *map(ctypes_type, parameters))
        self._native = prototype(library.address(function.name))
        self._integers = {
            i: a.type.bits for i, a in enumerate(function.arguments) if isinstance(a.type, IntType)
        }
        self._apart = pairs_apart_by_type(function)
        self._needed_bytes = extents and _remembering(extents, self._integers)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if named or len(arguments) != len(self._converters):
            arguments = self._in_order(arguments, named)
        values = [convert(argument) for convert, argument in zip(self._converters, arguments, strict=True)]
        if self._needed_bytes:
            for position, start, end in self._needed_bytes(*[values[index] for index in self._integers]):
                subject = f"{self.__name__}(): {self.signature.parameters[position].name}"
                check_extent(subject, arguments[position], start, end)
        for first, second in self._apart:
            if overlap(arguments[first], arguments[second]):
                one, other = (self.signature.parameters[position].name for position in (first, second))
                raise ArgumentError(
                    f"{self.__name__}(): {one} and {other} overlap, which C forbids as their types differ\n"
                    "  hint: pass a copy, or slices that do not overlap"
                )
        return self._native(*values)

    def _in_order(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        count = len(self._converters)
        rest = [parameter.name for parameter in self.signature.parameters[len(arguments) :]]
        if unexpected := [name for name in named if name not in rest]:
            raise ArgumentError(f"{self.signature} got an unknown or repeated argument {unexpected[0]!r}")
        if len(arguments) + len(named) != count:
            raise ArgumentError(
                f"{self.signature} takes {count} arguments, not {len(arguments) + len(named)}"
            )
        return (*arguments, *(named[name] for name in rest))

    def __repr__(self) -> str:
        return f"<native function {self.signature}>"


class NativeModule:
    """Compiled code whose functions are its attributes: `compiled.gemm`, or `compiled["odd.name"]`.

    `text` is the IR to load, `source` the module it was made from, and `extents_of` is asked about each
    function when that is first used.
    """

    def __init__(
        self,
        text: str,
        target: Target,
        source: Module,
        extents_of: Callable[[Function], Extents | None] = lambda function: None,
    ) -> None:
        if "@GOMP_" in text:
            load_openmp()
        sizes = TileSizeCells(text)
        image = Image.of(sizes.text, target)
        self._library = Library(image, provided={**llvm_openmp_symbols(image.imports), **sizes.addresses})
        self._tile_sizes = sizes
        weakref.finalize(self._library, id, sizes)  # The cells must live as long as the code.
        compiled = set(self._library.functions)
        self._sources = [function for function in source.functions if function.name in compiled]
        self._extents_of = extents_of
        self._functions: dict[str, NativeFunction] = {}

    def set_tile_sizes(self, **sizes: int) -> None:
        """Give values to the sizes that `tile` got as names. They hold for all later calls."""
        self._tile_sizes.assign(sizes)

    def address(self, symbol: str) -> int:
        """Where a function starts. The address is valid only while this module is alive."""
        return self._library.address(symbol)

    def __getitem__(self, name: str) -> NativeFunction:
        if name not in self._functions:
            function = self._find(name)
            self._functions[name] = NativeFunction(self._library, function, self._extents_of(function))
        return self._functions[name]

    def __getattr__(self, name: str) -> NativeFunction:
        if name.startswith("__") or "_functions" not in vars(self):
            raise AttributeError(name)
        return self[name]

    def __dir__(self) -> list[str]:
        return sorted({source_name(function) for function in self._sources})

    def __repr__(self) -> str:
        return f"<native code for {', '.join(dir(self)) or 'no function'}>"

    def _find(self, name: str) -> Function:
        """By its symbol, or by its name in the source if that is not overloaded."""
        found = [function for function in self._sources if function.name == name]
        found = found or [function for function in self._sources if source_name(function) == name]
        if len(found) > 1:
            symbols = ", ".join(function.name for function in found)
            raise UnknownFunction(f"{name} is overloaded; ask for one of {symbols}")
        if not found:
            raise UnknownFunction(f"no function named {name!r}; there are: {', '.join(dir(self)[:20])}")
        return found[0]


class UnknownFunction(CompileError, AttributeError, LookupError):
    """A compiled module has no function of that name."""


def _remembering(extents: Extents, widths: Mapping[int, int]) -> Callable[..., list[tuple[int, int, int]]]:
    """`extents` as a function of the integers in order. Calls tend to repeat their sizes, so it remembers."""

    @lru_cache(_REMEMBERED_SIZES)
    def needed_bytes(*integers: int) -> list[tuple[int, int, int]]:
        pairs = zip(widths.items(), integers, strict=True)
        ranges = extents({position: _signed(value, bits) for (position, bits), value in pairs})
        return [(position, *span) for position, span in ranges.items()]

    return needed_bytes


def _signed(value: int, bits: int) -> int:
    return value - (1 << bits) if value >= 1 << (bits - 1) else value

"""`@jit`: Python loops over NumPy arrays, through the same model and pipeline as C.

A kernel is compiled once for each signature, under guards on its arguments that make its checks needless.
A call that fails some guards gets a variant that does without those, and so on down to one without any.
"""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, NoReturn, cast, overload

from polyscop.containment import start_children
from polyscop.frontend.python import (
    ENTRY,
    NO_GUARDS,
    EntryPoint,
    Inlinable,
    KernelError,
    Lowered,
    Source,
    classify,
    droppable_objects,
    lower,
    python_function,
    unwrapping_hint,
)
from polyscop.frontend.python.calls.settings import Settings, read_settings
from polyscop.frontend.python.core.numba_types import is_signature
from polyscop.frontend.source_text import SourceText
from polyscop.ir import Function
from polyscop.native import Library
from polyscop.pipeline import Options
from polyscop.program import Program
from polyscop.runtime import NativeModule
from polyscop.support.diagnostics import ArgumentError
from polyscop.support.entry import lock

Signature = tuple[Hashable, ...]
Refuted = frozenset[str] | None  # The guards that a variant does without; None stands for all.

_MAX_VARIANTS = 24  # Of one signature. Lowering one is quick...
_MAX_COMPILED = 5  # ...but compiling it is not.


class Kernel(Inlinable):
    """A function that is compiled when it is first called with arguments of new types."""

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        plain = python_function(function)
        if plain is None:
            message = f"jit needs a Python function, not {type(function).__name__}"
            hint = unwrapping_hint(function)
            raise KernelError(f"{message}\n  hint: {hint}" if hint else message)
        functools.update_wrapper(self, plain)
        self.py_func, self._settings = plain, settings
        self.options = Options.of(threads=settings.threads, reassociate=settings.reassociate)
        self._read_function()

    def _read_function(self) -> None:
        self._parameters = inspect.signature(self.py_func, follow_wrapped=False)
        is_plain = all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in self._parameters.parameters.values())
        self._plain_count = len(self._parameters.parameters) if is_plain else -1
        self._variants: dict[tuple[Signature, Refuted], KernelProgram] = {}
        self._source = Source(self.py_func, self._settings.dialect)

    @property
    def source(self) -> Source:
        if self._source.code is not self.py_func.__code__:  # As after IPython's %autoreload.
            self._read_function()
        return self._source

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        program, words, arrays = self._prepare(arguments, named)
        return program.lowered.run(program.entry or self._compile(program), words, arrays)

    def program(self, /, *arguments: Any, **named: Any) -> KernelProgram:
        """The program that a call with these arguments would run. Nothing is run."""
        return self._prepare(arguments, named)[0]

    @property
    def programs(self) -> list[KernelProgram]:
        """The programs that calls have had compiled so far."""
        return [program for program in self._variants.copy().values() if program.entry]

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        return self.py_func.__qualname__  # Pickled by name, as a function is.

    def __repr__(self) -> str:
        return f"<kernel {self.py_func.__name__}{self._parameters}>"

    def flatten(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Signature, list, list]:
        """A call's signature, the words that it passes, and its arrays."""
        if named or len(arguments) != self._plain_count:
            bound = self._parameters.bind(*arguments, **named)
            bound.apply_defaults()
            arguments = tuple(bound.arguments.values())
        words: list[Any] = []
        arrays: list[Any] = []
        return tuple([classify(argument, words, arrays) for argument in arguments]), words, arrays

    def _prepare(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[KernelProgram, list, list]:
        if self._source.code is not self.py_func.__code__:  # As after IPython's %autoreload.
            self._read_function()
        signature, words, arrays = self.flatten(arguments, named)
        word_count, array_count = len(words), len(arrays)
        refuted: Refuted = NO_GUARDS
        while True:
            program = self._variants.get((signature, refuted)) or self._lower(signature, refuted)
            if not program.lowered.add_globals(words, arrays):
                self._variants, refuted = {}, NO_GUARDS
            elif (failed := program.lowered.admit(words, arrays)) is NO_GUARDS:
                return program, words, arrays
            else:
                refuted = None if failed is None or refuted is None else refuted | failed
            del words[word_count:], arrays[array_count:]

    def _lower(self, signature: Signature, refuted: Refuted) -> KernelProgram:
        start_children()
        with lock:
            variants = self._variants
            others = [program for program in variants.copy().values() if program.signature == signature]
            if (
                len(others) >= _MAX_VARIANTS
                or sum(bool(program.entry) for program in others) >= _MAX_COMPILED
            ):
                refuted = None
            if (signature, refuted) not in variants:
                types = dict(zip(self._parameters.parameters, signature, strict=True))
                program = KernelProgram(self, signature, lower(self.source, types, refuted))
                # Nothing can call a variant once a function in its signature is gone.
                forget = functools.partial(variants.pop, (signature, refuted))
                program.reminders = [weakref.ref(item, forget) for item in droppable_objects(signature)]
                variants[signature, refuted] = program
            return variants[signature, refuted]

    def _compile(self, program: KernelProgram) -> Any:
        with lock:
            if program.entry is None:
                options = self.options
                module = program.compile(threads=options.threads, reassociate=options.reassociate)
                program.entry = getattr(module, self.py_func.__name__).entry
            return program.entry


class KernelProgram(Program):
    """A kernel for one signature. Its `guards` are assumed in its IR, and tested before each call."""

    def __init__(self, kernel: Kernel, signature: Signature, lowered: Lowered) -> None:
        super().__init__(lowered.text, kernel.source.file, _text_of(kernel.source))
        self.kernel, self.signature, self.lowered = kernel, signature, lowered
        self.module.convention = lambda code: CompiledKernel(self, code, falls_back=False)
        self.entry: Any = None  # The code that the kernel itself calls, once it has been compiled.
        self.reminders: list[weakref.ref] = []  # Their callbacks take this program out of the kernel.

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a kernel's program cannot be pickled; send the kernel")

    @property
    def guards(self) -> list[str]:
        return self.lowered.readable_guards()

    def select(self, name: str | None) -> list[Function]:
        return [function for function in super().select(name) if not function.name.startswith("polyscop.")]

    def for_callers(self, module: NativeModule) -> Any:
        return SimpleNamespace(**{self.kernel.py_func.__name__: CompiledKernel(self, module)})


def _text_of(source: Source) -> SourceText:
    first, last = source.tree.lineno, source.tree.end_lineno or source.tree.lineno
    return SourceText(source.file, "python", "\n".join(map(source.line, range(first, last + 1))), first)


class CompiledKernel:
    """Takes the kernel's arguments. A call that fails the program's guards is left to the kernel."""

    def __init__(
        self, program: KernelProgram, module: NativeModule | Library, falls_back: bool = True
    ) -> None:
        self._program, self._falls_back = program, falls_back
        entry = cast(Any, EntryPoint(module.address(ENTRY)))
        entry.module = module  # Keeps the machine code alive as long as the entry point.
        self.entry = entry

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        program, lowered = self._program, self._program.lowered
        signature, words, arrays = program.kernel.flatten(arguments, named)
        if signature == program.signature:
            if lowered.add_globals(words, arrays) and lowered.admit(words, arrays) is NO_GUARDS:
                return lowered.run(self.entry, words, arrays)
            if self._falls_back:
                return program.kernel(*arguments, **named)
        raise ArgumentError(
            f"this program of {program.kernel.py_func.__name__} was not made for arguments like these\n"
            "  hint: their types, layouts or sizes differ; ask the kernel for the program that suits them"
        )


@overload
def jit(function: FunctionType | Kernel, /, **options: Any) -> Kernel: ...
@overload
def jit(signature: Any = None, /, **options: Any) -> Callable[[Callable[..., Any]], Kernel]: ...
def jit(function_or_signature: Any = None, /, **options: Any) -> Any:
    """Make a function a kernel: `@jit`, `@jit(threads=4)` or `@jit("f8(f8[:])", fastmath=True)`.

    threads=1           run the loops that are proven parallel on this many threads
    reassociate=False   let floating-point reductions be reordered
    cache=True          keep the compiled code on disk, for later processes

    Numba's options and signatures are accepted too: `parallel=True` asks for a thread on each core, and
    `fastmath=True` for `reassociate`.
    """
    if function_or_signature is None or is_signature(function_or_signature):
        settings = read_settings(function_or_signature, **options)
        Options.of(threads=settings.threads)  # Raises now, rather than when the decorator is applied.
        return functools.partial(Kernel, settings=settings)
    return Kernel(function_or_signature, read_settings(**options))


njit = jit
prange = range  # Which loops may run on threads is proved, not declared.

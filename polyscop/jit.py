"""`@jit`: Python loops over NumPy arrays, through the same model and pipeline as C.

A kernel is compiled once for each signature, under guards on its arguments that make its checks needless.
A call that fails some guards gets a variant that does without those, and so on down to one without any.
A few versions of a signature take the sizes of small windows for constants.
"""

from __future__ import annotations

import functools
import re
import weakref
from collections.abc import Callable, Hashable
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple, NoReturn, cast, overload

from polyscop.containment import start_children
from polyscop.frontend.python import (
    CHECKED_ENTRY,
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
from polyscop.frontend.python.calls.caching import Shelf
from polyscop.frontend.python.calls.dispatch import Dispatcher, Linkage, NotNative
from polyscop.frontend.python.calls.settings import Settings, read_settings
from polyscop.frontend.python.core.numba_types import is_signature
from polyscop.frontend.python.primitives.windows import Fixed, worth_fixing
from polyscop.frontend.source_text import SourceText
from polyscop.ir import Function, Module, read_module
from polyscop.native import Image, Library
from polyscop.pipeline import Options
from polyscop.program import Program
from polyscop.runtime import NativeModule, load_openmp
from polyscop.support import disk_cache
from polyscop.support.diagnostics import ArgumentError
from polyscop.support.entry import cached_result, lock

Signature = tuple[Hashable, ...]
Refuted = frozenset[str] | None  # The guards that a variant does without; None stands for all.

_MAX_VERSIONS = 3  # Of one signature, for the sizes of small windows.
_MAX_VARIANTS = 24  # Of one version. Lowering one is quick...
_MAX_COMPILED = 5  # ...but compiling it is not.
_MAX_DISPATCHERS = 32  # They are tried in turn.
_SCHEDULING = ("polyhedral", "lockstep")  # The passes that need loops without checks.
_PLACES = re.compile(r'\b(?:filename: "[^"]*"|line: \d+)')  # In debug info.


class Variant(NamedTuple):
    """Which of a kernel's programs this is."""

    signature: Signature
    fixed: Fixed = ()
    refuted: Refuted = NO_GUARDS


class Kernel(Inlinable):
    """A function that is compiled when it is first called with arguments of new types."""

    __slots__ = ("__call__",)  # So each kernel has its own, which Python calls without running any bytecode.
    __call__: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], settings: Settings) -> None:
        plain = python_function(function)
        if plain is None:
            message = f"jit needs a Python function, not {type(function).__name__}"
            hint = unwrapping_hint(function)
            raise KernelError(f"{message}\n  hint: {hint}" if hint else message)
        functools.update_wrapper(self, plain)
        self.py_func, self.settings = plain, settings
        self.options = Options.of(threads=settings.threads, reassociate=settings.dialect.reassociates)
        self._read_function()

    def _read_function(self) -> None:
        self._source = Source(self.py_func, self.settings.dialect)
        self._parameters = self._source.signature
        is_plain = all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in self._parameters.parameters.values())
        self._plain_count = len(self._parameters.parameters) if is_plain else -1
        self._variants: dict[Variant, KernelProgram] = {}
        self._link_dispatchers()

    @property
    def source(self) -> Source:
        if self._source.code is not self.py_func.__code__:  # As after IPython's %autoreload.
            self._read_function()
        return self._source

    def _call_in_python(self, /, *arguments: Any, **named: Any) -> Any:
        """Make a call that no dispatcher has taken."""
        program, words, arrays = self._prepare(arguments, named)
        if program.entry:
            return program.lowered.run(program.entry, words, arrays)
        del words, arrays  # They hold the local arrays.
        with lock:
            if not program.entry:
                program.load()
                self._link_dispatchers()
        return self(*arguments, **named)

    def _link_dispatchers(self) -> None:
        """Have calls try the latest programs' dispatchers: those for small windows, then the oldest."""
        call: Callable[..., Any] = self._call_in_python
        for program in sorted(
            self.programs[: -_MAX_DISPATCHERS - 1 : -1], key=lambda x: bool(x.variant.fixed)
        ):
            is_last = bool(program.variant.fixed) or len(self._versions(program.signature)) >= _MAX_VERSIONS
            call = program.in_front_of(call, takes_small_windows=is_last)
        self.__call__ = call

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
        variant = first = Variant(signature)
        while True:
            program = self._variants.get(variant) or self._add(variant)
            if not program.lowered.add_globals(words, arrays):
                self._variants, variant = {}, first
                self._link_dispatchers()
            elif variant is first and (fixed := self._version(program, words)):
                variant = Variant(signature, fixed)
            elif (failed := program.lowered.admit(words, arrays)) is NO_GUARDS:
                return program, words, arrays
            else:
                refuted = None if failed is None or variant.refuted is None else variant.refuted | failed
                variant = variant._replace(refuted=refuted)
            del words[word_count:], arrays[array_count:]

    def _version(self, general: KernelProgram, words: list[Any]) -> Fixed:
        """The words that the program for a call takes for constants."""
        fixed = worth_fixing(general.lowered.windows, words)
        versions = self._versions(general.signature) if fixed else set()
        return fixed if fixed in versions or len(versions) < _MAX_VERSIONS else ()

    def _versions(self, signature: Signature) -> set[Fixed]:
        return {each.fixed for each in list(self._variants) if each.fixed and each.signature == signature}

    def _add(self, variant: Variant) -> KernelProgram:
        with lock:
            variants = self._variants
            others = [program for other, program in variants.copy().items() if other[:2] == variant[:2]]
            if len(others) >= _MAX_VARIANTS or sum(bool(other.entry) for other in others) >= _MAX_COMPILED:
                variant = variant._replace(refuted=None)
            if variant not in variants:
                program, forget = KernelProgram(self, variant), functools.partial(self._forget, variant)
                program.reminders = [weakref.ref(x, forget) for x in droppable_objects(variant.signature)]
                variants[variant] = program
            return variants[variant]

    def _forget(self, variant: Variant, _: weakref.ref) -> None:
        """Drop a variant that nothing can call any more, since a function in its signature is gone."""
        self._variants.pop(variant, None)
        self._link_dispatchers()


class _MachineCode(NamedTuple):
    image: Image
    entry: str
    dispatcher: Dispatcher | None


class KernelProgram(Program):
    """A kernel for one signature. Its `guards` are assumed in its IR, and tested before each call."""

    def __init__(self, kernel: Kernel, variant: Variant) -> None:
        """Lower the kernel, or find it in the disk cache."""
        self.kernel, self.variant, self.signature = kernel, variant, variant.signature
        source = self._python = kernel.source
        settings = variant.fixed, None if variant.refuted is None else sorted(variant.refuted), kernel.options
        is_cached = kernel.settings.is_cached and disk_cache.folder()
        self._shelf = Shelf(source, variant.signature, settings) if is_cached else None
        self._machine_code: _MachineCode | None
        self.lowered, self._machine_code = (self._shelf and self._shelf.load()) or (self._lower(), None)
        lines = self.lowered.lines
        excerpt = SourceText(source.file, "python", "\n".join(map(source.line, lines)), lines.start)
        super().__init__(self.lowered.text, source.file, excerpt)
        self.entry: Any = None  # The code that the kernel itself calls, once it has been loaded.
        self._dispatcher: Library | None = None
        self.reminders: list[weakref.ref] = []  # Their callbacks take this program out of the kernel.

    def _lower(self) -> Lowered:
        start_children()
        types = dict(zip(self._python.signature.parameters, self.signature, strict=True))
        lowered = lower(self._python, types, self.variant.refuted, self.variant.fixed)
        if self._shelf:
            self._shelf.store(lowered, None)
        return lowered

    def load(self) -> None:
        """Give the program its `entry`, and compile it first if the disk cache had no machine code."""
        if self._machine_code is None:
            self._machine_code = _MachineCode(*self._image(), self._write_dispatcher())
            if self._shelf:
                self._shelf.store(self.lowered, self._machine_code)
        image, entry, dispatcher = self._machine_code
        if any(name.startswith("GOMP_") for name in image.imports):
            load_openmp()
        self._dispatcher = Library(dispatcher.image) if dispatcher else None
        self.entry = _entry_point(Library(image), entry)

    def _image(self) -> tuple[Image, str]:
        """The machine code and its entry. A function that has only moved, or has equal globals, shares it."""
        options = self.kernel.options

        def afresh() -> tuple[Image, str]:
            start_children()
            optimized = self.optimize(threads=options.threads, reassociate=options.reassociate)
            image = Image.of(optimized.text, options.target)
            has_new_loops = any(
                r.applied and r.stage in _SCHEDULING and r.location.line for r in optimized.remarks
            )
            return image, CHECKED_ENTRY if CHECKED_ENTRY in image.functions and not has_new_loops else ENTRY

        key = "kernel", _PLACES.sub("", self.text), options
        return disk_cache.remembered(key, afresh) if self._shelf else afresh()

    def _write_dispatcher(self) -> Dispatcher | None:
        if self.variant.refuted is None:  # Without guards, it would take calls that others suit better.
            return None
        try:
            return Dispatcher(self._python, self.signature, self.lowered, self.variant.refuted)
        except NotNative:
            return None

    def in_front_of(self, otherwise: Callable[..., Any], takes_small_windows: bool) -> Callable[..., Any]:
        """A native function that makes this program's usual calls, and leaves the rest to `otherwise`."""
        if not (self._dispatcher and self._machine_code and self._machine_code.dispatcher):
            return otherwise
        address = self.entry.module.address(self._machine_code.entry)
        linkage = Linkage(self._python, self.lowered, address, takes_small_windows, otherwise)
        return self._machine_code.dispatcher.function(self._dispatcher, linkage, self.entry)

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a kernel's program cannot be pickled; send the kernel")

    @cached_result
    def module(self) -> Module:
        module = read_module(self.text, self.name)
        module.convention = lambda code: CompiledKernel(self, code, falls_back=False)
        return module

    @property
    def guards(self) -> list[str]:
        return self.lowered.readable_guards()

    def select(self, name: str | None) -> list[Function]:
        return [function for function in super().select(name) if not function.name.startswith("polyscop.")]

    def for_callers(self, module: NativeModule) -> Any:
        return SimpleNamespace(
            set_tile_sizes=module.set_tile_sizes,
            **{self.kernel.py_func.__name__: CompiledKernel(self, module)},
        )


def _entry_point(module: NativeModule | Library, name: str = ENTRY) -> Any:
    entry = cast(Any, EntryPoint(module.address(name)))
    entry.module = module  # Keeps the machine code alive as long as the entry point.
    return entry


class CompiledKernel:
    """Takes the kernel's arguments. A call that fails the program's guards is left to the kernel."""

    def __init__(
        self, program: KernelProgram, module: NativeModule | Library, falls_back: bool = True
    ) -> None:
        self._program, self._falls_back = program, falls_back
        self.entry = _entry_point(module)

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

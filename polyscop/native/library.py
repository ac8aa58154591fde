"""Load compiled code into this process with LLVM's ORC linker.

A C file often holds a `main` or helpers that need symbols from elsewhere. Those do not stop its kernels
from being called: only asking for a function that can reach a missing symbol is an error.
"""

import contextlib
import ctypes
import re
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from polyscop.native import constructors, outline
from polyscop.native.compiler import emit_object, exported, normalized
from polyscop.native.target import Target
from polyscop.support.diagnostics import CompileError

# What a C or C++ compiler links by default; the back end itself emits calls into the first three.
_SYSTEM_LIBRARIES = ("libm.so.6", "libgcc_s.so.1", "libatomic.so.1", "libstdc++.so.6", "libc++.1.dylib")
_HANDLE = "polyscop.handle"
_NO_ADDRESS = "polyscop.no.address"
_THREAD_LOCAL = re.compile(rf"^(@({outline.NAME}) =[ a-z_]*?) thread_local(?:\(\w+\))?", re.M)
_AT_EXIT = f"""
define internal i32 @atexit(ptr %function) {{
  %failed = call i32 @__cxa_atexit(ptr %function, ptr null, ptr @{_HANDLE})
  ret i32 %failed
}}
"""


@dataclass(frozen=True)
class Image:
    """Machine code with all that is needed to load it. It pickles, and loading it compiles nothing."""

    code: bytes  # An object file.
    functions: list[str]  # Names are spelled as in the IR, here and below.
    references: dict[str, list[str]]
    imports: list[str]
    thread_locals: set[str]
    constructors: list[str]
    destructors: list[str]

    @staticmethod
    def of(text: str, target: Target) -> "Image":
        """Compile a module as it is, for this machine."""
        target = target.limited_to(Target.host())
        text = outline.edit_definitions(normalized(text), exported)
        references, imports = outline.reference_graph(text), _imports(text)
        text, thread_locals = _without_thread_locals(text)
        functions = [f.name for f in outline.definitions(text) if f.linkage != "available_externally"]
        first, last = (
            [entry.function for entry in constructors.entries(text, table)]
            for table in (constructors.CONSTRUCTORS, constructors.DESTRUCTORS)
        )
        code = emit_object(_with_own_handle(constructors.without_tables(text)), target)
        return Image(code, functions, references, imports, thread_locals, first, last)


class Library:
    """A module, compiled as it is and loaded. It is unloaded when the last reference to this object goes."""

    def __init__(
        self, module: str | Image, target: Target | None = None, provided: Mapping[str, int] | None = None
    ) -> None:
        """`module` is an image, or IR to make one from for `target`, which by default is the host.

        `provided` gives the addresses of symbols that are not to be looked up in this process.
        """
        image = module if isinstance(module, Image) else Image.of(module, target or Target.host())
        self._references, self._thread_local = image.references, image.thread_locals
        self._missing = {
            name for name in image.imports if not _system_address(outline.unquote(name).removeprefix("\x01"))
        }.difference(provided or ())
        self._functions = {outline.unquote(name): name for name in image.functions}
        first, last = image.constructors, image.destructors
        self._require(first, "a global constructor")
        self._require(last, "a global destructor")
        imports = {outline.unquote(name): _system_address("abort") for name in self._missing}
        jit, self._symbols = _load(image.code, {**imports, **(provided or {})}, [*self._functions, _HANDLE])
        weakref.finalize(self, _unload, jit, self._symbols).atexit = False
        handle = ctypes.c_void_p(self._symbols[_HANDLE])
        for name in last:  # They then run in reverse, at unloading or else when the process exits.
            _process()["__cxa_atexit"](ctypes.c_void_p(self._symbols[outline.unquote(name)]), None, handle)
        for name in first:
            ctypes.CFUNCTYPE(None)(self._symbols[outline.unquote(name)])()

    @property
    def functions(self) -> list[str]:
        return list(self._functions)

    def address(self, name: str) -> int:
        """Where a function starts. The address is valid only while this library is alive."""
        if name not in self._functions:
            raise CompileError(f"no function named {name!r} was compiled")
        self._require([self._functions[name]], name)
        return self._symbols[name]

    def _require(self, roots: list[str], user: str) -> None:
        needed = outline.reachable(self._references, roots) if self._missing or self._thread_local else []
        if variables := [outline.unquote(name) for name in needed if name in self._thread_local]:
            raise CompileError(
                f"{user} uses the thread-local variable {variables[0]}, which the JIT cannot provide\n"
                "  hint: write an object file with `polyscop opt` and link that"
            )
        if missing := [outline.unquote(name) for name in needed if name in self._missing]:
            is_libcxx = any("St3__1" in name for name in missing)
            remedy = "they are libc++'s; put clang on PATH" if is_libcxx else "define them"
            raise CompileError(
                f"{user} needs symbols that are defined nowhere: {', '.join(missing)}\n"
                f"  hint: {remedy}, or first load their library with ctypes.CDLL(path, ctypes.RTLD_GLOBAL)"
            )


def _imports(text: str) -> list[str]:
    """The symbols that this process must supply."""
    lines = outline.declarations(text)
    lines |= {name: line for name, line in outline.variables(text).items() if " = external " in line}
    return [
        name
        for name, line in lines.items()
        if not name.lstrip('"').startswith(("llvm.", "__dso_handle"))
        and name != "atexit"
        and " extern_weak " not in line
    ]


def _without_thread_locals(text: str) -> tuple[str, set[str]]:
    """Make thread-local variables plain, so that the rest of the module links, and name them."""
    names = {found[2] for found in _THREAD_LOCAL.finditer(text)}
    if names:
        text = outline.redirect(_THREAD_LOCAL.sub(r"\1", text), {"llvm.threadlocal.address.p0": _NO_ADDRESS})
        text = re.sub(rf"^declare .*@{_NO_ADDRESS}.*\n", "", text, flags=re.M)
        text += f"\ndefine ptr @{_NO_ADDRESS}(ptr) {{\n  unreachable\n}}\n"
    return text, names


def _with_own_handle(text: str) -> str:
    """Define the variable whose address identifies a library to `__cxa_atexit`, as a system linker would.

    `atexit` is linked into each library too, since it passes that address on.
    """
    declared = outline.declarations(text)
    if "atexit" in declared:
        text = text.replace(declared["atexit"], "") + _AT_EXIT
        text += "" if "__cxa_atexit" in declared else "declare i32 @__cxa_atexit(ptr, ptr, ptr)\n"
    text = re.sub(r"^@__dso_handle = .*\n", "", text, flags=re.M)
    return outline.redirect(text, {"__dso_handle": _HANDLE}) + f"\n@{_HANDLE} = global i8 0\n"


@cache
def _process() -> ctypes.CDLL:
    """This process's symbols, once LLVM and the system libraries are ready."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for name in _SYSTEM_LIBRARIES:
        with contextlib.suppress(OSError):
            ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(None)


def _system_address(name: str) -> int:
    try:
        return ctypes.cast(_process()[name], ctypes.c_void_p).value or 0
    except AttributeError:
        return 0


def _load(
    image: bytes, imports: dict[str, int], exports: list[str]
) -> tuple[llvm.LLJIT, llvm.ResourceTracker]:
    """Link into a JIT of its own: a shared one never gives back all of a library's memory."""
    _process()
    builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    jit = llvm.create_lljit_compiler(use_jit_link=True)
    try:
        return jit, builder.link(jit, "polyscop")
    except RuntimeError as error:
        jit.close()
        raise CompileError(
            f"the compiled code cannot be loaded: {error}\n"
            "  hint: the JIT takes no ifunc or target_clones, no assembly that names a missing symbol, and "
            "less than 2 GB of globals; write an object file with `polyscop opt` and link that"
        ) from None


def _unload(jit: llvm.LLJIT, symbols: llvm.ResourceTracker) -> None:
    _process()["__cxa_finalize"](ctypes.c_void_p(symbols[_HANDLE]))  # Runs the destructors.
    symbols.close()
    jit.close()

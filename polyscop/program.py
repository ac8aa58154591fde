"""A module of code as the user holds it: read it, ask about it, transform it, run it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from polyscop import native, pipeline
from polyscop.diagnostics import PolyscopError, Remark
from polyscop.frontend import Defines, Includes, load_file, load_text
from polyscop.ir import Function, Module, print_module, read_module
from polyscop.ir.debuginfo import source_name
from polyscop.output import write_file
from polyscop.pipeline import Options, Pass
from polyscop.runtime import NativeModule


class Program:
    """LLVM IR that never changes; `str` gives its text. Make one with `load` or `parse`."""

    def __init__(self, text: str, name: str = "<source>", remarks: Sequence[Remark] = ()) -> None:
        """`text` must be in LLVM's canonical form."""
        self.text, self.name = text, name
        self.remarks = tuple(remarks)  # What the passes that made this program did.

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Program {self.name}: {', '.join(self.functions)}>"

    @cached_property
    def module(self) -> Module:
        """The IR as objects, for reading only."""
        return read_module(self.text, self.name)

    @property
    def functions(self) -> list[str]:
        return [function.name for function in self.module.functions]

    def select(self, name: str | None) -> list[Function]:
        """The functions with that symbol or source name; all of them for None."""
        functions = self.module.functions
        if name is None:
            return functions
        found = [f for f in functions if f.name == name] or [f for f in functions if source_name(f) == name]
        if not found:
            known = ", ".join(list(dict.fromkeys(map(source_name, functions)))[:20]) or "none"
            raise PolyscopError(f"{self.name} has no function {name!r}; its functions: {known}")
        return found

    def run_passes(
        self, *names: str, cpu: str | None = None, threads: int = 1, reassociate: bool = False
    ) -> Program:
        """Run these passes and nothing else. The result's `remarks` say what they changed."""
        return self._after(pipeline.passes_named(names), Options.of(cpu, threads, reassociate))

    def optimize(self, *, cpu: str | None = None, threads: int = 1, reassociate: bool = False) -> Program:
        """Run the whole pipeline, LLVM's O3 included."""
        options = Options.of(cpu, threads, reassociate)
        program = self._after(pipeline.DEFAULT, options)
        return Program(native.optimize(program.text, options.target), self.name, program.remarks)

    def compile(
        self, *, optimize: bool = True, cpu: str | None = None, threads: int = 1, reassociate: bool = False
    ) -> NativeModule:
        """Native code whose functions are its attributes. With `optimize=False`, LLVM alone optimizes it."""
        options = Options.of(cpu, threads, reassociate)
        text = self._after(pipeline.DEFAULT, options).text if optimize else self.text
        text = native.optimize(text, options.target, keep_static=True)
        return NativeModule(text, options.target, self.module)

    def save(self, path: str | os.PathLike[str], *, cpu: str | None = None) -> None:
        """Write this program as it is: text (.ll), bitcode (.bc), assembly (.s) or an object file (.o)."""
        write_file(path, _FORMATS[output_format(path)](self.text, Options.of(cpu).target))

    def _after(self, passes: Sequence[Pass], options: Options) -> Program:
        module = read_module(self.text, self.name)
        remarks = pipeline.run(module, passes, options)
        return Program(native.read_text(print_module(module), "generated code"), self.name, remarks)


_FORMATS = {
    ".ll": lambda text, _: text,
    ".bc": lambda text, _: native.emit_bitcode(text),
    ".s": native.emit_assembly,
    ".o": native.emit_object,
}


def output_format(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix
    if suffix not in _FORMATS:
        raise PolyscopError(f"cannot write {path}: the name must end in one of {', '.join(_FORMATS)}")
    return suffix


def load(
    path: str | os.PathLike[str],
    *,
    includes: Includes = (),
    defines: Defines | None = None,
    canonicalize: bool = True,
) -> Program:
    """Read a .c, .cpp, .ll or .bc file. With `canonicalize=False`, IR is modelled exactly as given."""
    text = load_file(path, includes, defines)
    return Program(native.canonicalize(text) if canonicalize else text, os.fspath(path))


def parse(
    source: str,
    language: str = "c",
    *,
    includes: Includes = (),
    defines: Defines | None = None,
    canonicalize: bool = True,
) -> Program:
    """Read source text in "c", "c++" or "ll"."""
    text = load_text(source, language, includes, defines)
    return Program(native.canonicalize(text) if canonicalize else text)

"""One call of a function or a kernel, as the user names it to `tune` or to `validate`."""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

from polyscop.ir import Function
from polyscop.jit import Kernel, KernelProgram
from polyscop.native import outline
from polyscop.native.library import Image
from polyscop.pipeline import Options
from polyscop.program import Program
from polyscop.scop import find_scops
from polyscop.scop.extents import certain_extents
from polyscop.support.diagnostics import ArgumentError, PolyscopError
from polyscop.tuning.compiling import Subject
from polyscop.tuning.measuring import Bench, TrialFailed


@dataclass(frozen=True)
class Call:
    program: Program
    function: Function
    arguments: tuple[Any, ...]

    @staticmethod
    def of(subject: Program | Kernel, given: tuple[Any, ...], caller: str) -> Call:
        """A kernel needs no name before its arguments, but may be given its own."""
        name = given[0] if given and isinstance(given[0], str) else None
        if isinstance(subject, Kernel | KernelProgram):
            kernel = subject if isinstance(subject, Kernel) else subject.kernel
            arguments = given[1:] if name == kernel.py_func.__name__ else given
            program = kernel.program(*arguments) if isinstance(subject, Kernel) else subject
            return Call(program, program.select(kernel.py_func.__name__)[0], arguments)
        if name is None:
            raise ArgumentError(
                f'name the function before its arguments, as in {caller}(program, "solve", n, x)'
            )
        function, *others = subject.select(name)
        if others:
            symbols = ", ".join(each.name for each in (function, *others))
            raise ArgumentError(f"{name} is overloaded; ask for one of {symbols}")
        return Call(subject, function, given[1:])

    def options(self, threads: int | None = None, reassociate: bool | None = None) -> Options:
        """What is not given is as the kernel has it, or else the default."""
        usual = self.program.kernel.options if isinstance(self.program, KernelProgram) else Options.of()
        threads = usual.threads if threads is None else threads
        return Options.of(
            self.program.cpu, threads, usual.reassociate if reassociate is None else reassociate
        )

    def subject(self, options: Options) -> Subject:
        """For the jobs of a new session: the function that is called, and those that it may call."""
        program = self.program
        graph = outline.reference_graph(program.text)
        reached = {*map(outline.unquote, outline.reachable(graph, [self.function.text.removeprefix("@")]))}
        functions = tuple(each.name for each in program.select(None) if each.name in reached)
        plain = Program(program.text, program.name) if isinstance(program, KernelProgram) else program
        return Subject(uuid4().hex, pickle.dumps(plain), functions, options)

    def set_reference(self, bench: Bench, original: Image, limit: float) -> float:
        """Run the code as written, whose results `bench` then expects. Returns the seconds of a call."""

        def extents(integers: Any) -> dict[int, tuple[int, int]]:
            return certain_extents(self.function, find_scops(self.function).scops, integers)

        try:
            return bench.set_reference(original, extents, limit)
        except TrialFailed as failure:
            raise PolyscopError(
                f"{self.function.name} fails as it is on these arguments: {failure}"
            ) from None

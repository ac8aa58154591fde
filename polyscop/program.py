"""A module of code as the user holds it: read it, ask about it, transform it, run it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polyscop import native, pipeline
from polyscop.analysis.loops import loop_forest
from polyscop.analysis.marked import Mark
from polyscop.containment import SizeCheck, contained, start_children
from polyscop.explain import Explanation, explain_pipeline
from polyscop.frontend import Defines, Flags, Includes
from polyscop.frontend.fragments import Fragment
from polyscop.frontend.loading import open_file, open_text
from polyscop.frontend.openmp import ignored_directives
from polyscop.frontend.preparing import Preparation, read_source
from polyscop.frontend.purity import Names, function_names
from polyscop.frontend.rereading import Reading
from polyscop.frontend.source_text import SourceText
from polyscop.frontend.translation import Translation, compiler_options
from polyscop.ir import Function, Module, read_module
from polyscop.ir.debuginfo import source_name
from polyscop.ir.wording import is_library
from polyscop.pipeline import Options, UserPass
from polyscop.schedule import Schedule
from polyscop.scop import Detection, Scop, find_scops
from polyscop.scop.facade import check_level
from polyscop.scop.marked import empty_marks, find_marked_scops
from polyscop.splicing import CFile, splice
from polyscop.support.diagnostics import InputError, PolyscopError, Rejection, Remark, expect
from polyscop.support.effort import budget_factor
from polyscop.support.entry import cached_result, entry_point
from polyscop.support.output import write_file

if TYPE_CHECKING:
    from polyscop.runtime import Extents, NativeModule


class Program:
    """LLVM IR that never changes; `str` gives its text. Make one with `load` or `parse`."""

    def __init__(self, text: str, name: str = "<source>", source: SourceText | None = None) -> None:
        """`text` must be in LLVM's canonical form."""
        self.text, self.name = text, name
        self.source = source  # None for a program that was read as IR, or that passes have made.
        self.remarks: tuple[Remark, ...] = ()  # What the passes that made this program did.
        self.cpu: str | None = None  # The CPU that it was loaded or made for, if not this one.
        self.marks: tuple[Mark, ...] = ()  # The regions that `scops` keeps to, if there are any.
        self.fragment: Fragment | None = None  # What was made up for source that has no function.
        self._origin: Program | None = None  # The program before any pass, which defines how to call it.
        self._reading: Reading | None = None  # For a program straight from C or C++.
        self._reread: dict[native.Target, Program | None] = {}  # None where the CPU makes no difference.
        self._detections: dict[tuple[Function, str | None, float], Detection] = {}

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Program {Path(self.name).name}: {', '.join(self.functions)}>"

    def __getstate__(self) -> dict[str, Any]:
        """The IR as objects and the models are made again on demand."""
        return {name: value for name, value in vars(self).items() if name != "module"} | {"_detections": {}}

    def __copy__(self) -> Program:
        return self

    def __deepcopy__(self, _: object) -> Program:
        return self

    @cached_result
    def module(self) -> Module:
        """The IR as objects, for reading only."""
        module = read_module(self.text, self.name)
        module.source = (self._origin or self).source
        return module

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

    def scops(
        self, function: str | None = None, *, granularity: str | None = None, level: str = "ir"
    ) -> list[Scop]:
        """The SCoPs that hold a loop, in the terms of the IR or, with `level="source"`, of the source.

        With `granularity="bb"` each block of the IR is one statement. If the source has marks, the SCoPs are
        the marked regions. For each that is none, a warning says why.
        """
        check_level(level, granularity)
        found = [scop for each in self.select(function) for scop in self.detect(each, granularity).scops]
        for reason in self.unmodelled_regions(function, granularity):
            warnings.warn(str(reason), stacklevel=2)
        return [scop.at_level(level) for scop in found]

    def unmodelled_regions(
        self, function: str | None = None, granularity: str | None = None
    ) -> list[Rejection]:
        """Why marked regions are no SCoPs."""
        functions = self.select(function) if self.marks else []
        reasons = [reason for each in functions for reason in self.detect(each, granularity).unmodelled]
        return reasons + (empty_marks(self.module, self.marks) if self.marks and function is None else [])

    def without_marks(self) -> Program:
        """The same IR, in which SCoPs are found everywhere. Schedules for either program fit both."""
        program = Program(self.text, self.name, self.source)
        vars(program).update(vars(self), module=self.module, marks=(), _detections={})
        return program

    @entry_point
    def explain(
        self,
        function: str | None = None,
        *,
        cpu: str | None = None,
        threads: int = 1,
        reassociate: bool = False,
    ) -> Explanation:
        """Every loop: modelled, parallel, optimized, or why not."""
        options = Options.of(cpu or self.cpu, threads, reassociate)
        program = self._for_cpu(options)
        wanted = (each for each in program.select(function) if function or not is_library(each))
        names = [each.name for each in wanted if loop_forest(each).loops]
        reports = contained(explain_pipeline, program.text, self.name, names, options)
        notes = (*ignored_directives(self.text), *self._notes_on_marks(function))
        return Explanation(tuple(reports), (self._origin or self).source, notes)

    def _notes_on_marks(self, function: str | None) -> list[Remark]:
        """What was assumed of a fragment, and why marked regions are no SCoPs."""
        said = [(mark.location, f"assumed: {words}") for mark in self.marks[:1] for words in mark.assumed]
        said += [(reason.location, reason.message) for reason in self.unmodelled_regions(function)]
        return [Remark("model", place, words, applied=False) for place, words in said]

    @entry_point
    def detect(self, function: Function, granularity: str | None = None) -> Detection:
        """The SCoPs of one of this program's functions, and why its other loops are in none."""
        expect(granularity, str | None, "granularity", '"bb" or None')
        if (key := (function, granularity, budget_factor())) not in self._detections:
            self._detections[key] = (
                find_marked_scops(function, self.marks, granularity)
                if self.marks
                else find_scops(function, granularity)
            )
        return self._detections[key]

    def run_passes(
        self,
        *passes: str | UserPass,
        cpu: str | None = None,
        threads: int = 1,
        reassociate: bool = False,
        print_after: str | Sequence[str] = (),
    ) -> Program:
        """Run these passes and nothing else. The result's `remarks` say what they changed.

        A pass is a name, or a function that edits a `polyscop.ir.Function`. The IR is printed to standard
        error after each pass that `print_after` names, or after "all".
        """
        for each in passes:
            if not callable(each):
                expect(each, str, "each pass", "a name or a function, as an argument of its own")
        return self._after(passes, Options.of(cpu or self.cpu, threads, reassociate), print_after)

    def optimize(
        self,
        *schedules: Schedule,
        cpu: str | None = None,
        threads: int = 1,
        reassociate: bool = False,
        print_after: str | Sequence[str] = (),
    ) -> Program:
        """Run the whole pipeline, or generate code for the given schedules, and then LLVM's O3."""
        options = Options.of(cpu or self.cpu, threads, reassociate)
        if print_after and schedules:
            raise PolyscopError("no pass runs when schedules are given, so there is none to print after")
        program = (
            self._before_llvm(schedules, options) if schedules else self._after(None, options, print_after)
        )
        return program._derived(native.optimize(program.text, options.target), program.remarks, options)

    def _before_llvm(self, schedules: Sequence[Schedule], options: Options) -> Program:
        if not schedules:
            return self._after(None, options)
        program = self.apply(*schedules, cpu=options.cpu, threads=options.threads)
        for remark in (remark for remark in program.remarks if not remark.applied):
            warnings.warn(f"{remark.location}: {remark.message}", stacklevel=3)
        if options.threads == 1 and any(schedule.is_parallel for schedule in schedules):
            warnings.warn("the schedule's parallel loops run on one thread; pass threads=", stacklevel=3)
        return program

    def apply(self, *schedules: Schedule, cpu: str | None = None, threads: int = 1) -> Program:
        """Generate code for these schedules of this program's SCoPs, and change nothing else."""
        options = self._for_schedules(schedules, Options.of(cpu or self.cpu, threads))
        lowered = [schedule.executable for schedule in schedules]
        return self._generated(*pipeline.apply_schedules(self.text, self.name, lowered, options), options)

    @entry_point
    def to_c(
        self, *schedules: Schedule, cpu: str | None = None, threads: int = 1, reassociate: bool = False
    ) -> CFile:
        """The C source, with new loops in front of each nest that gains, or that has a schedule."""
        options = Options.of(cpu or self.cpu, threads, reassociate)
        program = self._for_cpu(self._for_schedules(schedules, options) if schedules else options)
        if self.fragment and self.fragment.left_out:
            raise InputError(self.fragment.left_out)
        unmodelled = [] if schedules else program.unmodelled_regions()
        return splice(
            self.name,
            program._reading,
            self.source,
            options,
            schedules,
            program._modelled_marks(),
            unmodelled,
        )

    def _modelled_marks(self) -> list[Mark] | None:
        """None where nothing is marked, as in a fragment without pragmas."""
        if all(mark.is_implicit for mark in self.marks):
            return None
        return [scop.mark for each in self.module.functions for scop in self.detect(each).scops if scop.mark]

    def _for_schedules(self, schedules: Sequence[Schedule], options: Options) -> Options:
        """`options`, if code can be made under them for these schedules."""
        if not all(isinstance(schedule, Schedule) for schedule in schedules):
            raise PolyscopError("give each schedule as an argument of its own, made with Schedule(scop)")
        for schedule in schedules:
            schedule.scop.require_code("compile")
        if any(schedule.scop.function.module is not self.module for schedule in schedules):
            raise PolyscopError(f"a schedule is for a SCoP of another program than {self.name}")
        if self._for_cpu(options) is not self:
            raise self._depends_on_cpu(options)
        return options

    def compile(
        self,
        *schedules: Schedule,
        optimize: bool = True,
        cpu: str | None = None,
        threads: int = 1,
        reassociate: bool = False,
    ) -> NativeModule:
        """Native code whose functions are its attributes.

        Without schedules the automatic pipeline runs, or with `optimize=False`, LLVM alone.
        """
        from polyscop.runtime import NativeModule  # It loads NumPy, which the commands do without.

        options = Options.of(cpu or self.cpu, threads, reassociate)
        program = self._before_llvm(schedules, options) if optimize or schedules else self._for_cpu(options)
        text = native.optimize(program.text, options.target, keep_static=True)
        origin = program._origin or program
        return origin.for_callers(NativeModule(text, options.target, origin.module, origin._extents))

    def for_callers(self, module: NativeModule) -> Any:
        """What `compile` returns. A Python kernel puts its own calling convention in front of the code."""
        return module

    def _extents(self, function: Function) -> Extents:
        plain = self.without_marks() if self.marks else self
        return SizeCheck(self.text, function, lambda: plain.detect(function).scops)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this program as it is: text (.ll), bitcode (.bc), assembly (.s) or an object file (.o)."""
        if (fragment := (self._origin or self).fragment) and fragment.left_out:
            raise InputError(fragment.left_out)
        write_file(path, _FORMATS[output_format(path)](self.text, Options.of(self.cpu).target))

    def _after(
        self, passes: Sequence[str | UserPass] | None, options: Options, print_after: str | Sequence[str] = ()
    ) -> Program:
        expect(print_after, str | list | tuple, "print_after", "the name of a pass, or a list of names")
        program = self._for_cpu(options)
        job = program.text, self.name, passes, options
        if print_after or any(map(callable, passes or ())):  # Their effects belong in this process.
            shown = [print_after] if isinstance(print_after, str) else print_after
            return program._generated(*pipeline.run(*job, shown), options)
        return program._generated(*contained(pipeline.run, *job), options)

    def _for_cpu(self, options: Options) -> Program:
        """This program, or its source read again if that means something else on the CPU of `options`."""
        origin, target = self._origin or self, options.target
        if origin._reading and target not in origin._reread:
            reading = origin._reading.again(target)
            origin._reread[target] = origin._as_read(reading, options.cpu) if reading else None
        other = origin._reread.get(target)
        if other and origin is not self:
            raise self._depends_on_cpu(options)
        return other or self

    def _as_read(self, reading: Reading, cpu: str | None) -> Program:
        program = Program(reading.text, self.name, self.source)
        program.cpu, program._reading = cpu, reading
        program.marks, program.fragment = reading.preparation.marks, reading.preparation.fragment
        return program

    def _depends_on_cpu(self, options: Options) -> PolyscopError:
        return PolyscopError(
            f"{self.name} depends on the CPU, and what was made from it is not for {options.target.cpu}\n"
            f"  hint: load it with cpu={options.cpu!r}"
        )

    def _generated(self, text: str, remarks: Sequence[Remark], options: Options) -> Program:
        return self._derived(native.read_text(text, "generated code"), remarks, options)

    def _derived(self, text: str, remarks: Sequence[Remark], options: Options) -> Program:
        program = Program(text, self.name)
        program.remarks, program.cpu, program._origin = tuple(remarks), options.cpu, self._origin or self
        if self._origin is None:
            program.remarks = (*ignored_directives(self.text), *remarks)
        return program


_FORMATS = {
    ".ll": lambda text, _: text,
    ".bc": lambda text, _: native.emit_bitcode(text),
    ".s": native.emit_assembly,
    ".o": native.emit_object,
}


def output_format(path: str | os.PathLike[str], also: Sequence[str] = ()) -> str:
    """`also` are the suffixes that the caller writes itself, for the message."""
    expect(path, str | os.PathLike, "the output", "a path")
    suffix = Path(path).suffix
    if suffix not in _FORMATS:
        raise PolyscopError(
            f"cannot write {path}: the name must end in one of {', '.join([*_FORMATS, *also])}"
        )
    return suffix


def load(
    path: str | os.PathLike[str],
    *,
    includes: Includes = (),
    defines: Defines | None = None,
    flags: Flags = (),
    canonicalize: bool = True,
    cpu: str | None = None,
    pure: Names = (),
    marks: bool = True,
) -> Program:
    """Read C, C++, Fortran or LLVM IR. With `canonicalize=False`, IR is modelled exactly as given.

    `flags` are the compiler's. `cpu` is the CPU that source is preprocessed for, and the default of the
    program's methods; without it, that is what `-march` says, or else this one.

    `pure` names functions that touch no memory. With `marks=False`, `#pragma scop` means nothing. C may be a
    fragment, with no function around it.
    """
    preparation = Preparation(canonicalize, function_names(pure))
    opened = open_file(path, compiler_options(includes, defines, flags))
    return _loaded(opened, os.fspath(path), SourceText.of_file(path), cpu, preparation, marks)


def parse(
    source: str,
    language: str = "c",
    *,
    includes: Includes = (),
    defines: Defines | None = None,
    flags: Flags = (),
    canonicalize: bool = True,
    cpu: str | None = None,
    pure: Names = (),
    marks: bool = True,
) -> Program:
    """Like `load`, for source text in "c", "c++", "fortran" or "ll"."""
    preparation = Preparation(canonicalize, function_names(pure))
    opened = open_text(source, language, compiler_options(includes, defines, flags))
    return _loaded(opened, "<source>", SourceText.of_string(source, language), cpu, preparation, marks)


def _loaded(
    opened: str | Translation,
    name: str,
    source: SourceText | None,
    cpu: str | None,
    preparation: Preparation,
    uses_marks: bool,
) -> Program:
    start_children()
    if isinstance(opened, str):
        program = Program(preparation.applied_to(opened, name), name, source)
        program.cpu = Options.of(cpu).cpu
        return program
    options = Options.of(opened.cpu if cpu is None else cpu)
    translation, ir, preparation = read_source(
        opened, source.text if source else "", options.target, preparation, uses_marks
    )
    reading = Reading(name, translation, preparation, options.target, preparation.applied_to(ir, name))
    return Program("", name, source)._as_read(reading, options.cpu)

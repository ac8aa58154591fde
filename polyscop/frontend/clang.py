"""C and C++ to IR, through clang.

Only clang's front end runs. It is told to optimize, so that it emits aliasing information and no
`optnone`, but none of LLVM's passes run, so the loops arrive as they were written.
"""

import os
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from polyscop.frontend import openmp
from polyscop.frontend.lifetimes import with_lifetimes
from polyscop.frontend.translation import Translation, front_end_job, run_front_end
from polyscop.native import Target, read_text
from polyscop.native.retargeting import mark_own_targets
from polyscop.support.diagnostics import InputError
from polyscop.support.processes import ChildFailed, call_program, run_program
from polyscop.toolchain.compilers import CPU_OPTION, Compiler, find_compiler
from polyscop.toolchain.flags import names_other_target
from polyscop.toolchain.jobs import Job

_DEFAULTS = ("-O2", "-g", "-fPIC", "-Qunused-arguments")
_ALWAYS = ("-O2", "-ferror-limit", "3", "-Wsource-uses-openmp")


def clang_ir(translation: Translation, target: Target | None) -> str:
    """Canonical IR text, from source that is preprocessed for `target`, or for None as its flags say."""
    with tempfile.TemporaryDirectory(prefix="polyscop-") as scratch:
        job, usual = _job(translation, target, scratch)
        job = for_model(job.without("-debug-info-kind=line*")).with_options(*_ALWAYS)
        ir, messages = run_front_end(without_markers(job), translation.folder)
        if "\ndefine " not in ir and translation.language == "c":  # It drops unused static functions.
            job = job.with_options("-femit-all-decls")
            ir, _ = run_front_end(without_markers(job), translation.folder)
        if not translation.file:
            ir = ir.replace(f'source_filename = "{job.source}"', 'source_filename = "<source>"', 1)
        ir = openmp.with_notes(
            mark_own_targets(ir, usual) if usual else ir, openmp.ignored_by_clang(messages)
        )
        return model_text(job, ir, translation.name, lambda: run_front_end(job, translation.folder)[0])


def preprocessed(translation: Translation, target: Target | None) -> str:
    """The source with its macros expanded, and with line markers."""
    with tempfile.TemporaryDirectory(prefix="polyscop-") as scratch:
        job = _job(translation, target, scratch)[0].without("-P")
        return run_front_end(job, translation.folder, "-E")[0]


def clang_messages(translation: Translation, target: Target | None) -> str:
    """All the errors and warnings that clang has for the source, with no guesses at misspelt names."""
    with tempfile.TemporaryDirectory(prefix="polyscop-") as scratch:
        job = _job(translation, target, scratch)[0].without("-w", "-Wno-*", "-Wfatal-errors")
        job = job.with_options("-ferror-limit", "0", "-fno-spell-checking")
        return call_program(job.words, translation.folder)[1]


def _job(translation: Translation, target: Target | None, scratch: str) -> tuple[Job, str]:
    """The job that reads the source, and the second result of `_cpu_option` if a CPU is chosen for it."""
    compiler = find_compiler(translation.language)
    is_for_target = target is not None and not names_other_target(translation.options)
    cpu, usual = _cpu_option(compiler, target) if target and is_for_target else ((), "")
    options = [*_DEFAULTS, "-x", translation.language, *translation.options, *cpu]
    options += [] if translation.file else [f"-ffile-prefix-map={scratch}/="]
    source = translation.file or _written(translation, scratch)
    return front_end_job([*compiler.command, *options, source], translation.folder, scratch), usual


def for_model(job: Job) -> Job:
    """The job with what a model needs in its IR: names, lines, element types and signedness."""
    job = job.without("-discard-value-names").with_options("-disable-llvm-passes")
    return job if job.has("-debug-info-kind=*") else job.with_options("-debug-info-kind=constructor")


def without_markers(job: Job) -> Job:
    """See `lifetimes`. Sanitizers need all markers, to find the uses of a variable outside its scope."""
    return job if job.has("-fsanitize=*") else job.with_options("-disable-lifetime-markers")


def model_text(job: Job, ir: str, name: str, ir_with_markers: Callable[[], str]) -> str:
    """The canonical text of `ir`, which `without_markers(job)` has written."""
    text = read_text(ir, name)
    if without_markers(job) == job:
        return text
    return with_lifetimes(text, lambda: read_text(ir_with_markers(), name))


def _written(translation: Translation, folder: str) -> str:
    """A file with the translation's text."""
    path = Path(folder, "source.c" if translation.language == "c" else "source.cpp")
    numbered = '#line 1 "<source>"\n' + translation.text.removeprefix("\ufeff")
    path.write_text(numbered, encoding="utf-8", errors="replace")
    return str(path)


@cache
def _cpu_option(compiler: Compiler, target: Target) -> tuple[tuple[str], str]:
    """The option for a CPU, and the IR of a function without attributes under that option.

    A compiler that does not know the CPU's name gets that of a generic CPU with the same vectors.
    """
    level = {512: "x86-64-v4", 256: "x86-64-v3" if target.has_fma else "sandybridge", 128: "x86-64"}
    generic = level[target.vector_bits] if target.is_x86 else "generic"
    with tempfile.NamedTemporaryFile("w", prefix="polyscop-", suffix=".c", buffering=1) as probe:
        probe.write("void probe(void) {}\n")
        for name in ("native" if target.is_this_machine else target.cpu, generic):
            command = [*compiler.command, CPU_OPTION + name, "-S", "-emit-llvm", "-o", "-", probe.name]
            try:
                return (CPU_OPTION + name,), run_program(command, os.sep)
            except (OSError, ChildFailed) as error:
                problem = str(error)
    raise InputError(f"cannot run {compiler.command[0]}: {problem}")

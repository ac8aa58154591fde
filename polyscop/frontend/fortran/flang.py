"""Run flang's front end.

It is told to optimize, so that it emits aliasing information and turns array expressions into loops. None of
LLVM's passes run, so the loops arrive as they were written, with their variables' names.
"""

import os
import re
import tempfile
from pathlib import Path

from polyscop.frontend import openmp
from polyscop.frontend.fortran.descriptors import simplify_descriptors
from polyscop.frontend.fortran.modules import ModuleSources
from polyscop.frontend.translation import Translation, front_end_job, run_front_end
from polyscop.ir import Call, Function, print_module, read_module
from polyscop.ir.names import quote, unquote
from polyscop.native import read_text
from polyscop.support.diagnostics import InputError
from polyscop.toolchain.compilers import find_compiler
from polyscop.toolchain.jobs import Job

_NO_PASSES = ("-mllvm", "-opt-bisect-limit=0")  # flang has no `-disable-llvm-passes`.
_REPLACED = ("-O*", "-debug-info-kind=*", "-module-dir _", "-fversion-loops-for-stride", "-Werror")
_FILE = re.compile(r'!DIFile\(filename: ("[^"]*"), directory: ("[^"]*")')


def flang_ir(translation: Translation) -> str:
    """Canonical IR text. The files that flang writes for modules go to a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="polyscop-") as scratch:
        source = translation.file or os.path.join(scratch, "source.f90")
        if not translation.file:
            Path(source).write_text(translation.text, encoding="utf-8", errors="replace")
        job = _job(translation, source, scratch)
        try:
            ir = ModuleSources(job, translation.folder).compile(
                source,
                lambda file: run_front_end(_job(translation, file, scratch, job), translation.folder)[0],
            )
        except InputError as error:
            raise InputError(str(error).replace(source, translation.name)) from None
        ir = _with_file_names(ir, source, translation)
        if not job.has("-fopenmp"):
            text = Path(translation.folder, source).read_text("utf-8-sig", errors="replace")
            ir = openmp.with_notes(ir, openmp.first_in_fortran(text, translation.name))
    module = read_module(read_text(ir, translation.name))
    for function in module.functions:
        _drop_empty_scopes(function)
        simplify_descriptors(function)
    return read_text(print_module(module), translation.name)


def _drop_empty_scopes(function: Function) -> None:
    """After a call with a complex result, flang saves the stack and restores it, which looks like a write."""
    for save in [i for i in function.instructions() if isinstance(i, Call) and i.intrinsic == "stacksave"]:
        restore = save.next
        while restore and not isinstance(restore, Call) and restore.opcode != "alloca":
            restore = restore.next
        if isinstance(restore, Call) and restore.intrinsic == "stackrestore" and save.users == [restore]:
            restore.erase()
            save.erase()


def _job(translation: Translation, file: str, scratch: str, known: Job | None = None) -> Job:
    """The job for the translation's source, or for that of a module which it uses."""
    if known and known.source == file:
        return known
    has_macros = any(option.startswith("-D") for option in translation.options)
    command = [*find_compiler("fortran").command, "-fPIC", *["-cpp"] * has_macros, *translation.options, file]
    job = front_end_job(command, translation.folder, scratch)
    places = filter(None, [job.value("-module-dir"), os.path.dirname(file)])
    job = Job((*job.words[:2], "-I", scratch, *job.words[2:])).without(*_REPLACED)
    own = ("-O2", "-debug-info-kind=standalone", "-module-dir", scratch, *_NO_PASSES)
    return job.with_options(*own, *(word for place in places for word in ("-I", place)))


def _with_file_names(ir: str, source: str, translation: Translation) -> str:
    """Have all locations name the source as the user did. flang splits off its folder in some."""
    path = os.path.abspath(os.path.join(translation.folder, source))

    def renamed(file: re.Match[str]) -> str:
        name, folder = map(unquote, file.groups())
        own = os.path.abspath(os.path.join(translation.folder, folder, name))
        spelled = (
            quote(part).strip('"') for part in (translation.name if own == path else own, translation.folder)
        )
        return '!DIFile(filename: "{}", directory: "{}"'.format(*spelled)

    return _FILE.sub(renamed, ir)

"""Run a compiler's command line: through polyscop where it compiles something to optimize, else by clang."""

import atexit
import gc
import os
import signal
import sys
import tempfile
from collections.abc import Sequence

from polyscop.driver import messages
from polyscop.driver.compiling import Compilation
from polyscop.driver.selection import is_optimized, may_optimize
from polyscop.support.errors import PolyscopError
from polyscop.support.processes import call_program
from polyscop.toolchain.compilers import Compiler, find_compiler
from polyscop.toolchain.flags import with_response_files
from polyscop.toolchain.jobs import Job, JobList, list_jobs

_THREADS = "-fpolyscop-threads="
_HELP = f"""\
polyscop cc takes clang's options, and optimizes loops under -O1, -O2, -O3 and -Ofast. Its own options:
  -Rpass=polyscop          Say which loops it changed, and how
  -Rpass-missed=polyscop   Say why it left the others alone
  {_THREADS}N     Run parallel loops on N threads; link with -fopenmp
"""
_NOT_FOR_ZIG = ("-x", "-march=", "-mcpu=", "-mtune=", "-O", "-R")


def cc(arguments: Sequence[str] | None = None) -> int:
    """The command `polyscop-cc`. Returns its exit status."""
    return _main("c", arguments)


def cxx(arguments: Sequence[str] | None = None) -> int:
    """The command `polyscop-c++`. Returns its exit status."""
    return _main("c++", arguments)


def _main(language: str, arguments: Sequence[str] | None) -> int:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # This way it cleans up.
    atexit.register(gc.freeze)  # This spares Python a last collection.
    try:
        return _run(find_compiler(language), sys.argv[1:] if arguments is None else arguments)
    except (PolyscopError, OSError) as error:
        messages.show(f"polyscop: error: {error}\n")
        return 1
    except KeyboardInterrupt:
        return 130


def _run(compiler: Compiler, arguments: Sequence[str]) -> int:
    words, threads = _own_options(given := with_response_files(arguments))
    line = arguments if words == given else words  # Response files keep it short.
    command = [*compiler.command, *line]
    if "--help" in words:
        print(_HELP, flush=True)
    if "-###" in words or not (may_optimize(words) or compiler.linker):
        return _hand_over(command)
    with tempfile.TemporaryDirectory(prefix="polyscop-") as scratch:
        colors = ["-fcolor-diagnostics"] * messages.are_colored(words)
        listed = list_jobs(compiler.command, [*colors, *line], None, {"TMPDIR": scratch})
        chosen = [job for job in listed.jobs if may_optimize(words) and is_optimized(job, compiler)]
        links_apart = bool(compiler.linker and listed.jobs and _is_link(listed.jobs[-1]))
        if links_apart:
            listed = _with_zigs_link(listed, compiler, words, scratch)
        elif not chosen:
            return _hand_over(command)
        compilations = {job: Compilation(job, compiler, threads, scratch) for job in chosen}
        status, said = _run_jobs(listed, compilations)
    if status == 0 or links_apart:
        messages.show(said)
        return status
    status = _hand_over(command)  # If the fault is the user's, clang reports it in its own way.
    if status == 0:
        messages.show(messages.failure("polyscop", said))
    return status


def _own_options(words: Sequence[str]) -> tuple[list[str], int]:
    """The words for clang, and the number of threads."""
    threads = ["1", *(word.removeprefix(_THREADS) for word in words if word.startswith(_THREADS))][-1]
    if not threads.isdecimal() or int(threads) < 1:
        raise PolyscopError(f"{_THREADS} needs a whole number above 0, not {threads!r}")
    return [word for word in words if not word.startswith(_THREADS)], int(threads)


def _hand_over(command: Sequence[str]) -> int:
    return call_program(command, is_captured=False)[0]


def _run_jobs(listed: JobList, compilations: dict[Job, Compilation]) -> tuple[int, str]:
    """Run the jobs until one fails. Return the last one's status, and all that they said."""
    status, said = 0, listed.messages
    for job in listed.jobs:
        status, own = compilations[job].run() if job in compilations else call_program(job.words)
        said += own
        if status:
            break
    return status, said


def _is_link(job: Job) -> bool:
    return os.path.basename(job.words[0]).startswith("ld")


def _with_zigs_link(listed: JobList, compiler: Compiler, words: Sequence[str], scratch: str) -> JobList:
    """Replace the last job by `zig cc` on the user's words, with each source replaced by its object."""
    *others, link = listed.jobs
    sources = (job.source for job in others if not job.source.startswith(scratch))
    objects = dict(zip(sources, (word for word in link.words if word.startswith(scratch)), strict=False))
    kept = (
        objects.get(word, word)
        for before, word in zip(["", *words], words, strict=False)
        if before != "-x" and (before == "-Xlinker" or not word.startswith(_NOT_FOR_ZIG))
    )
    return JobList((*others, Job((*compiler.linker, "-O2", *kept))), listed.messages)

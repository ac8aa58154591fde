"""Decide which compilations polyscop takes part in. Clang does the others alone."""

import os
import re
from collections.abc import Sequence

from polyscop.toolchain.compilers import LLVM_VERSION, MACHINE, Compiler
from polyscop.toolchain.jobs import Job

_LANGUAGES = ("c", "c++", "cpp-output", "c++-cpp-output")
_LEVELS = ("1", "2", "3", "fast")  # Under -Os, -Oz and -Og the user wants no more code than needed.
_LEFT_TO_CLANG = (
    "-disable-llvm-passes",
    # These count, or have counted, the branches and calls of the code as it is written.
    *("-fprofile-instrument*", "-fprofile-sample-use=*", "-coverage-*", "-finstrument-function*"),
    # New loops need vector registers, and may call `malloc`.
    *("-ffreestanding", "-no-implicit-float", "-msoft-float"),
    # The object would hold more than the code of one module.
    *("-fembed-*", "-fopenmp-targets=*", "--offload-targets=*", "-fmodule-output=*"),
)
# A clang that is older than our LLVM cannot read its IR. llvmlite then writes the object, and lacks these.
_NEEDING_CLANGS_BACK_END = (
    *("-emit-llvm", "-emit-llvm-bc", "-fsanitize*", "-fxray-*", "-fpass-plugin=*", "-mcmodel=*"),
    *("-split-dwarf-*", "-ffunction-sections", "-fdata-sections", "-fbasic-block-*", "-femulated-tls"),
    *("-stack-usage-file", "-fno-use-init-array", "-fno-zero-initialized-in-bss"),
)


def may_optimize(words: Sequence[str]) -> bool:
    """A first look at a command line, which spares most probes the question to clang's driver."""
    has_level = any(word.startswith(("-O", "--optimize")) for word in words)
    is_recorded = any(
        word == "-v" or word.startswith("-MJ") for word in words
    )  # Only clang can log its jobs.
    return has_level and not is_recorded


def is_optimized(job: Job, compiler: Compiler) -> bool:
    """Whether a job compiles a file of C or C++, for speed, for this architecture."""
    return (
        job.is_front_end
        and job.language in _LANGUAGES
        and job.action in ("-emit-obj", "-S", "-emit-llvm", "-emit-llvm-bc")
        and "".join(job.suffixes("-O")[-1:]) in _LEVELS
        and job.source != "-"
        and os.path.isfile(job.source)  # It is read twice.
        and _is_for_this_architecture(job)
        and not job.has(*_LEFT_TO_CLANG)
        and (compiler.version == LLVM_VERSION or not job.has(*_NEEDING_CLANGS_BACK_END))
    )


def _is_for_this_architecture(job: Job) -> bool:
    triple = job.value("-triple")
    return (
        triple.startswith(f"{MACHINE}-")
        and not re.search("windows|uefi|x32|ilp32", triple)
        and not any(word in ("-sse", "-sse2", "-neon", "-fp-armv8") for word in job.words)
    )

"""Compile one file as clang would, with polyscop between its front end and its optimizer.

    source --clang's front end--> IR --polyscop--> IR --clang's optimizer and back end--> object

The first step has the user's options, so the diagnostics and the dependency file are clang's. So has the
last, so sanitizers, sections, debug info and LTO are clang's too. Unless polyscop improves a loop, the last
step gets the IR of the first, and the object is the one that clang alone writes.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

from polyscop.driver import messages
from polyscop.driver.loops import functions_to_optimize
from polyscop.support.entry import seldom_collecting
from polyscop.support.output import write_file
from polyscop.support.processes import call_in_fork, call_program
from polyscop.toolchain.compilers import LLVM_VERSION, Compiler
from polyscop.toolchain.jobs import Job

_FROM_THE_FRONT_END = ("-dependency-file _", "-serialize-diagnostic-file _", "-discard-value-names")


class Compilation(NamedTuple):
    job: Job
    compiler: Compiler
    threads: int
    scratch: str  # A folder for files that the job does not leave behind.

    def run(self) -> tuple[int, str]:
        """Do what the job does. Return its status and its messages."""
        ir_file = Path(self.scratch, "module.ll")
        job = messages.with_openmp_warning(self.job)
        front_end = job.writing_ir(str(ir_file)).with_options("-disable-llvm-passes", "-emit-llvm-uselists")
        status, warnings = call_program(front_end.words)
        if status:
            return status, warnings
        ir = ir_file.read_text(encoding="utf-8", errors="surrogateescape")
        improved, remarks = self._improve(ir)
        if improved is None:
            status, said = self._back_end(ir_file)
            if said and job.value("-o") != "-":  # Only with the source at hand can clang say where.
                warnings, (status, said) = "", call_program(job.words)
        elif self.compiler.version < LLVM_VERSION:
            write_file("/dev/stdout" if job.value("-o") == "-" else job.value("-o"), improved)
            said = ""
        else:
            ir_file.write_bytes(improved)
            status, said = self._back_end(ir_file, "-Wno-pass-failed")  # Our loops carry hints too.
        return status, messages.reworded(warnings + said) + remarks

    def _improve(self, ir: str) -> tuple[bytes | None, str]:
        """What `optimizing.improve` makes of the file, and what there is to say about that."""

        @seldom_collecting()
        def improve() -> tuple[bytes | None, str]:
            from polyscop.driver import optimizing

            is_old = self.compiler.version < LLVM_VERSION
            improved, remarks = optimizing.improve(self.job, ir, names, self.threads, is_old)
            return improved, messages.remark_lines(self.job, remarks)

        try:
            names = functions_to_optimize(ir, self.threads > 1)
            if not (names or messages.remark_option(self.job, applied=False)):
                return None, ""
            return call_in_fork(improve)  # Not even a crash in isl must stop the build.
        except Exception as error:
            return None, messages.failure(self.job.source, f"{type(error).__name__}: {error}")

    def _back_end(self, ir_file: Path, *options: str) -> tuple[int, str]:
        """Clang reads the IR under the source's name, which sanitizers and LTO record in the object."""
        source, overlay = self.job.source, Path(self.scratch, "overlay.json")
        root = {"type": "file", "name": os.path.abspath(source), "external-contents": str(ir_file)}
        files = {"version": 0, "use-external-names": False, "roots": [root]}
        overlay.write_bytes(os.fsencode(json.dumps(files, ensure_ascii=False)))
        job = self.job.without(*_FROM_THE_FRONT_END).with_options(*options, "-ivfsoverlay", str(overlay))
        return call_program(job.with_input("ir", source).words)

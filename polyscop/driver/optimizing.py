"""polyscop's part in the compilation of one file.

The source is read a second time, with the debug info and names that a model needs. Unless the user has asked
for debug info, the object gets none.
"""

import re

from polyscop import native
from polyscop.driver.messages import remark_option
from polyscop.frontend.clang import for_model, model_text, without_markers
from polyscop.frontend.translation import run_front_end
from polyscop.native.isolation import llvm_service
from polyscop.native.retargeting import retarget_some, usual_target
from polyscop.support.diagnostics import Remark
from polyscop.support.disk_cache import remembered
from polyscop.toolchain.jobs import BY_PRODUCTS, Job

_EMISSION = re.compile(r"^(!\d+ = distinct !DICompileUnit\(.*emissionKind: )FullDebug", re.M)


def improve(
    job: Job, plain_ir: str, threads: int, to_machine_code: bool
) -> tuple[bytes | None, list[Remark]]:
    """The file's IR with better loops, or None if no loop gains; and the remarks on its loops.

    `plain_ir` is what the job's front end makes of the file. With `to_machine_code` the result is the job's
    output, an object or assembly.
    """
    llvm_service.start()
    reading = for_model(job.without(*BY_PRODUCTS)).with_options("-w")
    ir, _ = run_front_end(without_markers(reading), None)
    widths = [int(bits) for bits in job.suffixes("-mprefer-vector-width=")[-1:] if bits.isdecimal()]
    ir, target = usual_target(ir, job.value("-target-cpu") or "generic", *widths)
    explains = bool(remark_option(job, applied=False))

    def optimized() -> tuple[str, list[Remark]]:
        text = native.canonicalize(model_text(reading, ir, job.source, lambda: plain_ir))
        return _with_better_loops(text, job.source, target, threads, explains)

    text, remarks = remembered(("cc", ir, plain_ir, target, threads, explains), optimized)
    if not text:
        return None, remarks
    text = text if job.has("-debug-info-kind=*") else _without_debug_info(text)
    if to_machine_code:
        text = native.optimize(text, target)
        code = (
            native.emit_assembly(text, target).encode()
            if job.action == "-S"
            else native.emit_object(text, target)
        )
        return code, remarks
    return retarget_some(text, _improved_functions(remarks), target).encode(), remarks


def _with_better_loops(
    text: str, file: str, target: native.Target, threads: int, explains: bool
) -> tuple[str, list[Remark]]:
    """The text is empty if no loop gains."""
    if not explains and not native.promising_functions(text):
        return "", []
    from polyscop import pipeline  # It takes longer to load than most files take to compile.
    from polyscop.explain import LOOP_STAGES

    options = pipeline.Options(target, pipeline.Options.of(threads=threads).threads)
    optimized, remarks = pipeline.run(text, file, None, options)
    remarks = [remark for remark in remarks if remark.stage in LOOP_STAGES]
    if explains:
        served = {remark.location for remark in remarks if remark.applied}
        remarks += [remark for remark in _rejections(text, file) if remark.location not in served]
    return native.read_text(optimized, "generated code") if _improved_functions(remarks) else "", remarks


def _rejections(text: str, file: str) -> list[Remark]:
    from polyscop.ir import read_module
    from polyscop.scop import find_scops

    return [
        Remark("model", loop.location, f"loop not modelled: {rejection.message}", applied=False)
        for function in read_module(text, file).functions
        for loop, rejection in find_scops(function).rejections.items()
    ]


def _improved_functions(remarks: list[Remark]) -> set[str]:
    return {remark.location.function for remark in remarks if remark.applied}


def _without_debug_info(text: str) -> str:
    """The module keeps its locations, but has none of them emitted."""
    return _EMISSION.sub(r"\1NoDebug", re.sub(r"(?m)^ +#dbg_.*\n", "", text))

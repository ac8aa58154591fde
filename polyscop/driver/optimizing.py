"""polyscop's part in the compilation of one file.

The source is read a second time, with the debug info and names that a model needs. Unless the user has asked
for debug info, the object gets none. Only an excerpt with the promising functions is optimized, and those
that gain are spliced into clang's own IR.
"""

import re
from collections.abc import Sequence

from polyscop import native
from polyscop.driver.loops import functions_to_optimize
from polyscop.driver.messages import remark_option
from polyscop.frontend.clang import for_model, model_text, without_markers
from polyscop.frontend.translation import run_front_end
from polyscop.native import outline
from polyscop.native.excerpts import excerpt, have_same_globals, spliced
from polyscop.native.isolation import llvm_service
from polyscop.native.retargeting import retarget_some, usual_target, without_sse4a
from polyscop.support.diagnostics import Remark
from polyscop.support.disk_cache import remembered
from polyscop.toolchain.jobs import BY_PRODUCTS, Job

_EMISSION = re.compile(r"(= distinct !DICompileUnit\(.*emissionKind: )FullDebug")
_LEFT = "left to clang: no loop of this function looks worth the time to optimize it"


def improve(
    job: Job, plain_ir: str, names: Sequence[str], threads: int, to_machine_code: bool
) -> tuple[bytes | None, list[Remark]]:
    """The file's IR with better loops in the named functions, or None if none gains; and the remarks.

    `plain_ir` is what the job's front end makes of the file. With `to_machine_code` the result is the job's
    output, an object or assembly.
    """
    reading = for_model(job.without(*BY_PRODUCTS)).with_options("-w")
    llvm_service.start()
    ir, _ = run_front_end(without_markers(reading), None)
    widths = [int(bits) for bits in job.suffixes("-mprefer-vector-width=")[-1:] if bits.isdecimal()]
    ir, target = usual_target(ir, job.value("-target-cpu") or "generic", *widths)
    if not have_same_globals(ir, plain_ir):  # Debug info gives OpenMP's regions other functions.
        plain_ir, _ = run_front_end(reading, None)
        plain_ir = plain_ir if job.has("-debug-info-kind=*") else _without_debug_info(plain_ir)
        names = functions_to_optimize(plain_ir, threads > 1)
    part, plain_part = excerpt(ir, names), excerpt(plain_ir, names)

    def optimized() -> tuple[str, list[Remark]]:
        text = native.canonicalize(model_text(reading, part, job.source, lambda: plain_part))
        return _with_better_loops(text, job.source, names, target, threads)

    text, remarks = remembered(("cc", part, plain_part, names, target, threads), optimized)
    if remark_option(job, applied=False):
        remarks = remarks + _missed(native.canonicalize(native.read_text(ir)), job.source, remarks)
    if not (improved := _improved_functions(remarks)):
        return None, remarks
    changed = [name for name in names if outline.unquote(name) in improved]
    if not to_machine_code:
        text = without_sse4a(spliced(plain_ir, retarget_some(text, improved, target), changed), target)
        return text.encode(errors="surrogateescape"), remarks
    plain_ir, _ = usual_target(plain_ir, target.cpu)
    text = native.optimize(native.read_text(spliced(plain_ir, text, changed)), target)
    if job.action == "-S":
        return native.emit_assembly(text, target).encode(), remarks
    return native.emit_object(text, target), remarks


def _with_better_loops(
    text: str, file: str, names: Sequence[str], target: native.Target, threads: int
) -> tuple[str, list[Remark]]:
    """The text is empty if no loop gains."""
    if set(names).isdisjoint(native.promising_functions(text)):
        return "", []
    from polyscop import pipeline  # It takes longer to load than most files take to compile.
    from polyscop.explain import LOOP_STAGES

    options = pipeline.Options(target, pipeline.Options.of(threads=threads).threads)
    optimized, remarks = pipeline.run(text, file, None, options, among=names)
    remarks = [remark for remark in remarks if remark.stage in LOOP_STAGES]
    return native.read_text(optimized, "generated code") if _improved_functions(remarks) else "", remarks


def _missed(text: str, file: str, said: list[Remark]) -> list[Remark]:
    """A remark for each loop that is not modelled, and for each nest on which nothing was `said`."""
    from polyscop.ir import read_module
    from polyscop.scop import find_scops

    served = {(remark.location.line, remark.location.column) for remark in said if remark.applied}
    tried, missed = {remark.location.function for remark in said}, []
    for function in read_module(text, file).functions:
        found = find_scops(function)
        reasons = [(x.location, f"loop not modelled: {why.message}") for x, why in found.rejections.items()]
        reasons += [(scop.location, _LEFT) for scop in found.scops if function.name not in tried]
        missed += [
            Remark("model", place, reason, applied=False)
            for place, reason in reasons
            if (place.line, place.column) not in served
        ]
    return missed


def _improved_functions(remarks: list[Remark]) -> set[str]:
    return {remark.location.function for remark in remarks if remark.applied}


def _without_debug_info(text: str) -> str:
    """The module keeps its locations, but has none of them emitted."""
    return _EMISSION.sub(r"\1NoDebug", re.sub(r"\n +#dbg_.*", "", text))

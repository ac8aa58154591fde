"""LLVM's optimizer and back end. Every function takes IR text, which need not be canonical."""

import re
from collections.abc import Callable
from dataclasses import replace

from polyscop.native import constructors, libm, outline, worker
from polyscop.native.isolation import LLVMError, Result, in_child
from polyscop.native.outline import Definition
from polyscop.native.retargeting import foreign_triple, retarget, suffers_from_sse4a, without_sse4a
from polyscop.native.target import Target
from polyscop.support.diagnostics import CompileError

_FOLDING_ROUNDS = 3  # Calls on constants that are nested deeper are made at run time.


def optimize(text: str, target: Target, *, keep_static: bool = False) -> str:
    """Run O3 with both vectorizers at the full vector width.

    With `keep_static`, static functions become visible, so that they survive and can be called.
    IR for another architecture stays IR for that one.
    """
    text = normalized(text)
    if triple := foreign_triple(text, target):
        return _run(worker.run_o3, text, (triple, "", ""))
    text = retarget(text, target)
    if keep_static:
        text = outline.edit_definitions(text, exported)
    text = _run(worker.run_o3, text, target.machine)
    for _ in range(_FOLDING_ROUNDS):
        folded = libm.fold_pinned_calls(text)
        if folded == text:
            break
        text = _run(worker.run_o3, folded, target.machine)
    return text


def emit_object(text: str, target: Target) -> bytes:
    """A position-independent object file. This does not optimize."""
    return _run(worker.to_object, *_for_back_end(text, target))


def emit_assembly(text: str, target: Target) -> str:
    assembly = _run(worker.to_assembly, *_for_back_end(text, target))
    if re.search(r"^\t\.file\t0 ", assembly, re.M):
        return assembly
    # Before DWARF 5, which has a file 0, GNU as takes no folder beside a file's name.
    return re.sub(r'(?m)^(\t\.file\t\d+ ".*)" "(?!/)', r"\1/", assembly)


def emit_bitcode(text: str) -> bytes:
    return _run(worker.to_bitcode, text)


def normalized(text: str) -> str:
    """Verify generated IR, and put it in the canonical form that edits to the text rely on."""
    return _run(worker.reprint, text)


def exported(function: Definition) -> Definition:
    header = re.sub(r"^define (?:internal |private )?(?:hidden )?", "define ", function.header)
    return replace(function, header=header)


def _for_back_end(text: str, target: Target) -> tuple[str, worker.Machine]:
    text = normalized(text)
    if suffers_from_sse4a(text, target):
        target = replace(target, features=",".join(filter(None, [target.features, "-sse4a"])))
    text = retarget(constructors.in_elf_sections(text) if target.is_elf else text, target)
    return without_sse4a(text, target), target.machine


def _run(job: Callable[..., Result], *arguments: object) -> Result:
    try:
        return in_child(job, *arguments)
    except LLVMError as error:
        raise CompileError(f"LLVM cannot compile this module: {str(error).strip()[:2000]}") from None

"""Bring IR into the form that the analyses expect, changing as little as possible.

Variables move from the stack to SSA values, small callees are inlined, the control flow is tidied, every
loop gets a preheader, one latch and exits of its own, and the entry block is split after its allocas.
Loops are not rotated and InstCombine does not run, so subscripts stay as the user wrote them.
"""

import re
from dataclasses import replace

from polyscop.native import libm, outline, worker
from polyscop.native.inlining import choose_callees
from polyscop.native.isolation import LLVMError, in_child
from polyscop.native.outline import NAME, Definition
from polyscop.native.retargeting import foreign_triple
from polyscop.native.target import Target
from polyscop.support.diagnostics import InputError

_TIDY = ("sroa", "simplify_cfg", "sroa", "dead_code_elimination", "simplify_cfg")
_KEEP_ALIVE = "polyscop.keep"
_ADDED = '"polyscop-inline"'  # Tells our `alwaysinline` from the user's.

_STATIC_ALLOCA = re.compile(rf"^  %{NAME} = alloca (?!.*, i\d+ %).*\n", re.M)
_LABEL = re.compile(rf"^({NAME}):", re.M)
_PHI = re.compile(rf"^  %{NAME} = phi .*$", re.M)
_INCOMING_BLOCK = re.compile(rf", %({NAME}) \]")


def canonicalize(text: str) -> str:
    """Canonicalize a module, given and returned as LLVM's canonical text."""
    try:
        if _is_from_o0(text):
            text = outline.edit_attribute_groups(text, _allow_optimization)
        text = libm.mark_literal_calls(_inline_small_callees(_run(_with_layout(text), *_TIDY)))
        return _run(outline.edit_definitions(text, _split_entry), "loop_simplify")
    except LLVMError as error:
        raise InputError(f"LLVM cannot simplify this module: {error}") from None


def _run(text: str, *passes: str) -> str:
    """Run passes under the costs of no CPU in particular, so every host finds the same model.

    The module may be for another target, and LLVM dies on CPU names it does not know, so they are hidden.
    """
    hidden = outline.edit_attribute_groups(text, lambda _, group: re.sub(r'"(?=target-|tune-)', '"~', group))
    result = in_child(worker.run_passes, hidden, passes, (Target.host().triple, "", ""))
    return outline.edit_attribute_groups(result, lambda _, group: re.sub(r'"~(?=target-|tune-)', '"', group))


def _with_layout(text: str) -> str:
    """Give IR without a data layout the host's now, before any pass relies on LLVM's default offsets."""
    host = Target.host()
    if re.search("^target datalayout", text, re.M) or foreign_triple(text, host):
        return text
    return f'target datalayout = "{host.data_layout}"\n{text}'


def _is_from_o0(text: str) -> bool:
    """Whether `optnone` comes from -O0, which marks every function `noinline` too, and not from the user."""
    if "optnone" not in text or "isOptimized: true" in text or "!tbaa" in text:
        return False
    groups = outline.attribute_groups(text)
    attributes = (groups.get(function.attribute_group, "") for function in outline.definitions(text))
    return all(re.search(r"\b(?:noinline|alwaysinline)\b", own) for own in attributes)


def _allow_optimization(_number: str, attributes: str) -> str:
    return re.sub(r"\b(?:optnone|noinline) ?", "", attributes) if "optnone" in attributes else attributes


def _inline_small_callees(text: str) -> str:
    callees = choose_callees(text)
    if not callees:
        return text
    groups = outline.attribute_groups(text)
    chosen = {f.name for f in callees if "alwaysinline" not in groups.get(f.attribute_group, "")}
    text = outline.edit_definitions(text, lambda f: _marked(f) if f.name in chosen else f)
    # The inliner deletes what it has inlined, but users ask for their static functions by name.
    kept = [
        f"ptr @{f.name}"
        for f in callees
        if f.is_local and not re.search("inlinehint|alwaysinline", groups.get(f.attribute_group, ""))
    ]
    text += f"\n@{_KEEP_ALIVE} = global [{len(kept)} x ptr] [{', '.join(kept)}]\n"
    text = re.sub(rf"^@{_KEEP_ALIVE} = .*\n", "", _run(text, "always_inliner", *_TIDY), flags=re.M)
    return outline.edit_attribute_groups(text, _unmarked)


def _marked(function: Definition) -> Definition:
    return replace(function, header=function.header_with(f"alwaysinline {_ADDED}"))


def _unmarked(_number: str, attributes: str) -> str:
    if _ADDED not in attributes:
        return attributes
    return attributes.replace(_ADDED, "").replace("alwaysinline", "")


def _split_entry(function: Definition) -> Definition:
    """Move all that follows the allocas to a new block, as the entry block can be in no SCoP."""
    entry, gap, rest = function.body.partition("\n\n")
    if not rest:
        return function
    label = "entry.split"
    while re.search(rf"%{re.escape(label)}(?![-\w$.])|^{re.escape(label)}:", str(function), re.M):
        label += "_"
    label_line_end = entry.index("\n") + 1 if _LABEL.match(entry) else 0
    at = max((alloca.end() for alloca in _STATIC_ALLOCA.finditer(entry)), default=label_line_end)
    others = set(_LABEL.findall(rest))

    def redirect(incoming: re.Match[str]) -> str:
        return incoming[0] if incoming[1] in others else f", %{label} ]"

    rest = _PHI.sub(lambda phi: _INCOMING_BLOCK.sub(redirect, phi[0]), rest)
    return replace(function, body=f"{entry[:at]}  br label %{label}\n\n{label}:\n{entry[at:]}{gap}{rest}")

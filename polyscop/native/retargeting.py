"""Prepare a module for the CPU it will run on.

IR carries the choices of whoever produced it: a triple, a data layout, and a CPU on every function, which
would override ours. They are replaced here. IR for another architecture is refused, because its calling
convention and type sizes are already baked in.

`llvm.fmuladd` lets LLVM fuse or not at each use, so two copies of one statement could round differently.
It is pinned: to `llvm.fma` where the CPU has the instruction, to a product and a sum elsewhere.
"""

import re
from dataclasses import replace

from polyscop.diagnostics import CompileError
from polyscop.native import libm, outline
from polyscop.native.outline import Definition
from polyscop.native.target import Target, architecture_of

_CPU_ATTRIBUTE = re.compile(
    r'"(?:target-cpu|target-features|tune-cpu|prefer-vector-width|min-legal-vector-width)"="[^"]*" ?'
)
_OTHER_ABI = re.compile("windows|win32|mingw|cygwin|uefi|x32|ilp32")
_CPU_SPECIFIC_CODE = re.compile(r'@llvm\.(?:x86|aarch64)\.| asm [a-z ]*"[^"]')
_CALL = re.compile(r" (?:call|invoke) (?![^@\n]*@llvm\.).*")
_VECTOR = re.compile(r"<(\d+) x (?:i(\d+)|(\w+))>")
_BITS = {"float": 32, "double": 64, "ptr": 64}
_MULTIPLY_ADD = re.compile(r"^declare (.+) @llvm\.fmuladd\.(\w+)\(.*\n", re.M)
_LINKAGE_AND_DSO_LOCAL = re.compile(rf"^((?:define|declare|@{outline.NAME} =)(?: \w+)?) dso_local", re.M)


def retarget(text: str, target: Target) -> str:
    """The module for `target`; valid, though no longer in canonical form."""
    _check_architecture(text, target)
    text = _pin_multiply_add(_replace_cpu(libm.pin_calls(text), target), target)
    # Symbols that the producer assumed to be near would keep the object out of shared libraries.
    text = _LINKAGE_AND_DSO_LOCAL.sub(r"\1", text)
    text = re.sub(r"^target (?:triple|datalayout) = .*\n", "", text, flags=re.M)
    return f'target datalayout = "{target.data_layout}"\ntarget triple = "{target.triple}"\n{text}'


def foreign_triple(text: str, target: Target) -> str:
    """The module's triple if that is for another architecture or another way to call, else empty."""
    found = re.search(r'^target triple = "(.+)"', text, re.M)
    if not found or architecture_of(found[1]) == "unknown":
        return ""
    theirs, ours = ((architecture_of(t), _OTHER_ABI.findall(t)) for t in (found[1], target.triple))
    return found[1] if theirs != ours else ""


def _check_architecture(text: str, target: Target) -> None:
    if triple := foreign_triple(text, target):
        raise CompileError(
            f"this IR is for {triple}: it can be analysed, but not compiled for {target.triple}\n"
            "  hint: produce it again for this machine"
        )


def _needs_its_features(function: Definition) -> bool:
    """Intrinsics and assembly do not compile without them, and they decide how wide vectors are passed."""
    passed = _VECTOR.findall("".join([function.header, *_CALL.findall(function.body)]))
    sizes = (int(lanes) * int(bits or _BITS.get(kind, 16)) for lanes, bits, kind in passed)
    return any(size > 128 for size in sizes) or bool(_CPU_SPECIFIC_CODE.search(function.body))


def _replace_cpu(text: str, target: Target) -> str:
    needed = {f.attribute_group for f in outline.definitions(text) if _needs_its_features(f)}
    ours = f'"target-cpu"="{target.cpu}" "prefer-vector-width"="{target.vector_bits}"'

    def without_cpu(number: str, attributes: str) -> str:
        features = re.search(r'"target-features"="([^"]*)"', attributes)
        kept = ""
        if features and number in needed:
            enabled = [feature for feature in features[1].split(",") if feature.startswith("+")]
            kept = f' "target-features"="{",".join(filter(None, [target.features, *enabled]))}"'
        return _CPU_ATTRIBUTE.sub("", attributes) + kept

    def with_cpu(function: Definition) -> Definition:
        return replace(function, header=function.header_with(ours))

    return outline.edit_definitions(outline.edit_attribute_groups(text, without_cpu), with_cpu)


def _pin_multiply_add(text: str, target: Target) -> str:
    pinned: dict[str, str] = {}
    for kind, suffix in _MULTIPLY_ADD.findall(text):
        if target.has_fma and suffix.endswith(("f32", "f64")):
            pinned[f"llvm.fmuladd.{suffix}"] = f"llvm.fma.{suffix}"
        else:
            pinned[f"llvm.fmuladd.{suffix}"] = f"polyscop.muladd.{suffix}"
            text += (
                f"\ndefine private {kind} @polyscop.muladd.{suffix}({kind} %a, {kind} %b, {kind} %c) "
                f"alwaysinline {{\n  %product = fmul {kind} %a, %b\n  %sum = fadd {kind} %product, %c\n"
                f"  ret {kind} %sum\n}}\n"
            )
    return outline.redirect(_MULTIPLY_ADD.sub("", text), pinned)  # LLVM declares intrinsics by itself.

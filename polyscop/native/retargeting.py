"""Prepare a module for the CPU it will run on.

IR carries the choices of whoever produced it: a triple, a data layout, and a CPU on every function, which
would override ours. They are replaced here, except on a function to which the source gives a `target` of its
own. IR for another architecture is refused, because its calling convention and type sizes are baked in.

`llvm.fmuladd` lets LLVM fuse or not at each use, so two copies of one statement could round differently.
It is pinned: to `llvm.fma` where the CPU has the instruction, to a product and a sum elsewhere.

LLVM joins the loads of jammed rows into gather instructions, which can take three times as long as the loads.
Functions with the attribute `HAS_STRIPS` are compiled without those.
"""

import re
from collections.abc import Collection
from dataclasses import replace

from polyscop.native import libm, outline
from polyscop.native.outline import Definition
from polyscop.native.target import Target, architecture_of
from polyscop.support.diagnostics import CompileError

HAS_STRIPS = '"polyscop-strips"'

_NO_GATHERS = ["+prefer-no-gather", "+prefer-no-scatter"]
_FEATURES = re.compile(r'"target-features"="([^"]*)"')
_CPU = re.compile(r'"(?:target-cpu|target-features|tune-cpu)"="[^"]*" ?')
_VECTOR_WIDTH = re.compile(r'"(?:prefer|min-legal)-vector-width"="[^"]*" ?')
_OWN_TARGET = '"polyscop-own-target"'
_OTHER_ABI = re.compile("windows|win32|mingw|cygwin|uefi|x32|ilp32")
_SPECIFIC_CODE = re.compile(r'@llvm\.aarch64\.| asm [a-z ]*"[^"]')
# Every x86-64 CPU has SSE2, and the assembler takes any instruction. Only AVX-512's registers need a feature.
_SPECIFIC_X86_CODE = re.compile(
    r'@llvm\.x86\.(?!sse2?\.|rdtsc\b)| asm [a-z ]*"[^"]*", "(?:[^"]*[,=&Y{])?[kv]'
)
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


def mark_own_targets(text: str, usual: str) -> str:
    """Mark the functions whose CPU or features differ from those in the module `usual`."""
    expected = _cpu_and_features(usual)[:2]

    def marked(_number: str, attributes: str) -> str:
        return (
            attributes if _cpu_and_features(attributes) in ([], expected) else f"{attributes} {_OWN_TARGET}"
        )

    return outline.edit_attribute_groups(text, marked)


def usual_target(text: str, cpu: str, most_bits: int = 512) -> tuple[str, Target]:
    """The module with its own targets marked, and the target of the other functions, which name `cpu`.

    Those are the functions with the fewest features. Vectors have at most `most_bits`.
    """
    groups = outline.attribute_groups(text)
    found = (groups.get(function.attribute_group, "") for function in outline.definitions(text))
    usual = min(
        filter(_cpu_and_features, found),
        key=lambda group: _cpu_and_features(group)[-1].count("+"),
        default="",
    )
    features = "".join(_cpu_and_features(usual)[1:])
    target, enabled = replace(Target.named(cpu), features=features), features.split(",")
    if target.is_x86:
        bits = 512 if "+avx512f" in enabled else 256 if "+avx" in enabled else 128
        target = replace(
            target,
            vector_bits=min(bits, most_bits),
            vector_registers=32 if bits == 512 else 16,
            has_fma="+fma" in enabled or "+fma4" in enabled,
        )
    return mark_own_targets(text, usual), target


def retarget_some(text: str, names: Collection[str], target: Target) -> str:
    """Prepare the functions that have new loops for the compiler that wrote the module, and keep their CPU.

    Their math is pinned as `retarget` pins it, and their vectors get the full width. The parts that were
    moved out of a function count with it.
    """
    groups, written = outline.attribute_groups(text), {f.name: f for f in outline.definitions(text)}
    first = 1 + max((int(number[1:]) for number in groups), default=0)
    added: dict[str, str] = {}

    def prepared(function: Definition) -> Definition:
        name, group = outline.unquote(function.name), function.attribute_group
        if name not in names and re.split(r"\.(?:thread|nest|vector)", name)[0] not in names:
            return written.get(function.name, function)
        if not group:
            return function
        theirs = groups[group]
        ours = f'{_VECTOR_WIDTH.sub("", theirs)} "prefer-vector-width"="{target.vector_bits}"'
        if tuning := _tuning(function, theirs, target):
            ours = _FEATURES.sub("", ours) + _features([*_FEATURES.findall(theirs), *tuning])
        number = added.setdefault(ours, f"#{first + len(added)}")
        return replace(function, header=re.sub(rf" {group}(?= |$)", f" {number}", function.header))

    text = outline.edit_definitions(_pin_multiply_add(libm.pin_calls(text), target), prepared)
    return text + "".join(f"\nattributes {number} = {{ {ours} }}" for ours, number in added.items())


def suffers_from_sse4a(text: str, target: Target) -> bool:
    """Whether LLVM must be kept from shuffling bytes with `insertq` and `extrq`.

    They have no AVX encoding, and among 256-bit code a Zen takes a hundred times as long over each.
    """
    return target.cpu.startswith("znver") and "@llvm.x86.sse4a." not in text


def without_sse4a(text: str, target: Target) -> str:
    """Take that feature from all functions alike, so that they can still be inlined into each other."""
    if not suffers_from_sse4a(text, target):
        return text
    return outline.edit_attribute_groups(text, lambda _, attributes: attributes.replace("+sse4a", "-sse4a"))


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


def _cpu_and_features(attributes: str) -> list[str]:
    return re.findall(r'"target-(?:cpu|features)"="([^"]*)"', attributes)


def _needs_its_features(function: Definition, target: Target) -> bool:
    """Whether it has intrinsics or assembly that do not compile without them, or passes wide vectors."""
    passed = _VECTOR.findall("".join([function.header, *_CALL.findall(function.body)]))
    sizes = (int(lanes) * int(bits or _BITS.get(kind, 16)) for lanes, bits, kind in passed)
    specific = _SPECIFIC_X86_CODE if target.is_x86 else _SPECIFIC_CODE
    return any(size > 128 for size in sizes) or bool(specific.search(function.body))


def _tuning(function: Definition, attributes: str, target: Target) -> list[str]:
    """The features that only steer LLVM's choices. A gather under a mask would become a branch a lane."""
    is_wanted = target.is_x86 and HAS_STRIPS in attributes and "@llvm.masked.gather." not in function.body
    return _NO_GATHERS if is_wanted else []


def _features(features: list[str]) -> str:
    return f' "target-features"="{",".join(filter(None, features))}"'


def _replace_cpu(text: str, target: Target) -> str:
    groups = outline.attribute_groups(text)

    def without_cpu(_number: str, attributes: str) -> str:
        return _VECTOR_WIDTH.sub("", attributes if _OWN_TARGET in attributes else _CPU.sub("", attributes))

    def with_cpu(function: Definition) -> Definition:
        theirs = groups.get(function.attribute_group, "")
        if _OWN_TARGET in theirs:
            return function
        ours = f'"target-cpu"="{target.cpu}" "prefer-vector-width"="{target.vector_bits}"'
        features, enabled = _FEATURES.search(theirs), _tuning(function, theirs, target)
        if features and _needs_its_features(function, target):
            enabled = [feature for feature in features[1].split(",") if feature.startswith("+")] + enabled
        ours += _features([target.features, *enabled]) if enabled else ""
        return replace(function, header=function.header_with(ours))

    return outline.edit_definitions(outline.edit_attribute_groups(text, without_cpu), with_cpu)


def _pin_multiply_add(text: str, target: Target) -> str:
    groups, kinds = outline.attribute_groups(text), _MULTIPLY_ADD.findall(text)
    unfused = set()

    def pinned(function: Definition) -> Definition:
        attributes, names = groups.get(function.attribute_group, ""), {}
        has_fma = target.has_fma
        if _OWN_TARGET in attributes and target.is_x86:
            has_fma = bool(re.search(r'\+fma4?[,"]', attributes))
        for kind, suffix in kinds:
            if has_fma and suffix.endswith(("f32", "f64")):
                names[f"llvm.fmuladd.{suffix}"] = f"llvm.fma.{suffix}"  # LLVM declares intrinsics by itself.
            else:
                names[f"llvm.fmuladd.{suffix}"] = f"polyscop.muladd.{suffix}"
                unfused.add((kind, suffix))
        return replace(function, body=outline.redirect(function.body, names))

    text = outline.edit_definitions(_MULTIPLY_ADD.sub("", text), pinned) if kinds else text
    return text + "".join(
        f"\ndefine private {kind} @polyscop.muladd.{suffix}({kind} %a, {kind} %b, {kind} %c) "
        f"alwaysinline {{\n  %product = fmul {kind} %a, %b\n  %sum = fadd {kind} %product, %c\n"
        f"  ret {kind} %sum\n}}\n"
        for kind, suffix in sorted(unfused)
    )

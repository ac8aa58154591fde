"""The machine that code is generated for: its instruction set, vector registers and caches."""

import os
import re
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from polyscop.native import worker
from polyscop.native.isolation import LLVMError, in_child
from polyscop.support.diagnostics import CompileError

_CACHE_FOLDER = Path("/sys/devices/system/cpu/cpu0/cache")
_HOST_NAMES = ("native", "host")

# LLVM does not list the features of a named CPU, but the code it emits for this shows those we need.
_PROBE = """
define <16 x float> @probe(<16 x float> %a, <16 x float> %b) {
  %sum = call <16 x float> @llvm.fmuladd.v16f32(<16 x float> %a, <16 x float> %b, <16 x float> %a)
  ret <16 x float> %sum
}
"""


@dataclass(frozen=True, slots=True)
class Target:
    """A CPU of the host's architecture. The defaults stand in for facts that the system does not give."""

    triple: str
    cpu: str
    features: str  # In LLVM's form, "+avx2,-avx512f"; empty for all that `cpu` implies.
    vector_bits: int = 128
    vector_registers: int = 16
    has_fma: bool = False
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 8 << 20
    cache_line: int = 64

    @staticmethod
    @cache
    def host() -> "Target":
        """This machine, or the lesser CPU that the environment variable `POLYSCOP_CPU` names."""
        name = os.environ.get("POLYSCOP_CPU", "")
        return _this_machine() if name in ("", *_HOST_NAMES) else _named(name).limited_to(_this_machine())

    @staticmethod
    def named(cpu: str) -> "Target":
        """A CPU by its name in `clang -march`, such as "haswell". Cache sizes remain the host's."""
        return Target.host() if cpu in _HOST_NAMES else _named(cpu)

    def limited_to(self, host: "Target") -> "Target":
        """This CPU without the extensions that `host` lacks, such as another vendor's."""
        if self.vector_bits > host.vector_bits or self.has_fma > host.has_fma:
            raise CompileError(
                f"code for {self.cpu} needs instructions that this {host.cpu} CPU does not have"
            )
        absent = [feature for feature in host.features.split(",") if feature.startswith("-")]
        return replace(self, features=self.features or ",".join(absent))

    @property
    def architecture(self) -> str:
        return architecture_of(self.triple)

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def is_this_machine(self) -> bool:
        return self == _this_machine()

    @property
    def is_elf(self) -> bool:
        return not re.search("apple|darwin|windows", self.triple)

    @property
    def machine(self) -> worker.Machine:
        return self.triple, self.cpu, self.features

    @property
    def data_layout(self) -> str:
        return _data_layout(self.triple)


def architecture_of(triple: str) -> str:
    name = triple.partition("-")[0]
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


@cache
def _this_machine() -> Target:
    features = llvm.get_host_cpu_features()
    target = Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten())
    bits = 512 if features.get("avx512f") else 256 if features.get("avx") else 128
    return _with_host_caches(_with_vectors(target, bits, features.get("fma") or features.get("fma4")))


@cache
def _named(cpu: str) -> Target:
    target = replace(_this_machine(), cpu=cpu, features="")
    examples = "x86-64, x86-64-v3, haswell, znver4" if target.is_x86 else "generic, neoverse-n1, apple-m1"
    unknown = CompileError(f"unknown CPU {cpu!r} for {target.architecture}; try native, {examples}")
    if not re.fullmatch(r"[\w.-]+", cpu) or cpu == "help":
        raise unknown
    try:
        assembly = in_child(worker.to_assembly, _PROBE, target.machine)
    except LLVMError:
        raise unknown from None
    bits = 512 if "%zmm" in assembly else 256 if "%ymm" in assembly else 128
    return _with_vectors(target, bits, "vfmadd" in assembly)


@cache
def _data_layout(triple: str) -> str:
    return in_child(worker.data_layout, (triple, "", ""))


def _with_vectors(target: Target, x86_bits: int, x86_fma: bool) -> Target:
    if not target.is_x86:  # Every AArch64 CPU has NEON.
        return replace(target, vector_bits=128, vector_registers=32, has_fma=True)
    registers = 32 if x86_bits == 512 else 16
    return replace(target, vector_bits=x86_bits, vector_registers=registers, has_fma=bool(x86_fma))


def _with_host_caches(target: Target) -> Target:
    sizes = {}
    for folder in sorted(_CACHE_FOLDER.glob("index*")):
        try:
            kind, level, size, line = (
                (folder / name).read_text().strip()
                for name in ("type", "level", "size", "coherency_line_size")
            )
            if kind != "Instruction":
                sizes[level] = int(size[:-1]) << {"K": 10, "M": 20}[size[-1]]
                sizes["line"] = int(line)
        except (OSError, ValueError, LookupError):
            continue
    return replace(
        target,
        l1_bytes=sizes.get("1") or target.l1_bytes,
        l2_bytes=sizes.get("2") or target.l2_bytes,
        l3_bytes=sizes.get("3") or target.l3_bytes,
        cache_line=sizes.get("line") or target.cache_line,
    )

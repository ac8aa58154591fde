"""A suite is a TOML manifest that says how to build and call each kernel.

    includes = ["utilities"]          # Any key at the top is the default for every kernel.

    [kernels.matmul]
    source = "matmul.c"               # Default: the kernel's name and ".c". Paths start at the manifest.
    function = "matmul"               # Default: the kernel's name.
    sizes = { n = [16, 60, 250, 1000] }             # Mini, small, medium, large; or one value for all.
    arguments = "i32(n), random(n, n), zeros(n)"    # Python, over the sizes and the names in `inputs`.
    returns = "i64"                   # A scalar type of `inputs`, or "pointer" (into an argument).
    calls = 1                         # Calls per timing, for very short kernels that write nothing.
    defines = { NAME = "value" }
    define_sizes = false              # Whether each size is also passed as -Dn=1000.
    support = ["helpers.c"]           # Linked in, but not optimized by polyscop.
    reference = { name = "glibc", source = "glibc.c", function = "with_strlen" }

A reference is a hand-tuned rival: a C function with the kernel's signature, or `python = "..."`, an
expression over `arguments` whose result is not checked. A manifest is code: run only those you trust.
"""

import tomllib
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

SIZE_CLASSES = ("mini", "small", "medium", "large")


@dataclass(frozen=True)
class Kernel:
    """One kernel of a suite at one size."""

    name: str
    folder: Path
    source: str
    function: str
    arguments: str
    sizes: dict[str, int]
    returns: str = ""
    calls: int = 1
    includes: list[str] = field(default_factory=list)
    defines: dict[str, str] = field(default_factory=dict)
    define_sizes: bool = False
    support: list[str] = field(default_factory=list)
    reference: dict[str, str] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        return self.folder / self.source

    @property
    def preprocessor_flags(self) -> list[str]:
        defines = self.defines | (self.sizes if self.define_sizes else {})
        return [
            *(f"-I{self.folder / include}" for include in self.includes),
            *(f"-D{name}={value}" for name, value in defines.items()),
        ]


def read_suite(path: Path, size: str) -> list[Kernel]:
    """The kernels of a manifest, or of the manifest.toml in a folder."""
    path = (path / "manifest.toml" if path.is_dir() else path).resolve()
    try:
        defaults = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        entries = defaults.pop("kernels")
        return [_kernel(name, defaults | entry, path.parent, size) for name, entry in entries.items()]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise SystemExit(f"{path}: not a usable manifest: {error}") from None


def _kernel(name: str, entry: dict[str, Any], folder: Path, size: str) -> Kernel:
    sizes = {
        parameter: values[SIZE_CLASSES.index(size)] if isinstance(values, list) else values
        for parameter, values in entry.get("sizes", {}).items()
    }
    return Kernel(name, folder, **{"source": f"{name}.c", "function": name, **entry, "sizes": sizes})


def matching(kernels: list[Kernel], patterns: list[str]) -> list[Kernel]:
    if chosen := [kernel for kernel in kernels if any(fnmatch(kernel.name, glob) for glob in patterns)]:
        return chosen
    raise SystemExit(f"no kernel matches {','.join(patterns)}")

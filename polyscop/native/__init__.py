"""LLVM's part of the work, on IR text: reading, canonicalizing, optimizing, objects and the JIT."""

from polyscop.native.canonical import canonicalize
from polyscop.native.compiler import emit_assembly, emit_bitcode, emit_object, optimize
from polyscop.native.library import Image, Library
from polyscop.native.reading import LLVM_VERSION, read_bitcode, read_text
from polyscop.native.target import Target
from polyscop.native.triage import promising_functions

__all__ = [
    "LLVM_VERSION",
    "Image",
    "Library",
    "Target",
    "canonicalize",
    "emit_assembly",
    "emit_bitcode",
    "emit_object",
    "optimize",
    "promising_functions",
    "read_bitcode",
    "read_text",
]

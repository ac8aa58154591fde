"""Calling compiled functions with NumPy arrays and Python numbers."""

from polyscop.runtime.calling import Extents, NativeFunction, NativeModule
from polyscop.runtime.openmp import load_openmp
from polyscop.runtime.signature import Pointer, Scalar, Signature, signature_of

__all__ = [
    "Extents",
    "NativeFunction",
    "NativeModule",
    "Pointer",
    "Scalar",
    "Signature",
    "load_openmp",
    "signature_of",
]

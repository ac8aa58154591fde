"""Polyhedral modelling, dependence analysis and code generation for LLVM IR, C and Python loops."""

from polyscop.diagnostics import (
    BudgetExceeded,
    CompileError,
    InputError,
    Location,
    PolyscopError,
    Rejection,
    Remark,
)
from polyscop.frontend.python import KernelError
from polyscop.jit import Kernel, jit
from polyscop.program import Program, load, parse
from polyscop.runtime import ArgumentError

__all__ = [
    "ArgumentError",
    "BudgetExceeded",
    "CompileError",
    "InputError",
    "Kernel",
    "KernelError",
    "Location",
    "PolyscopError",
    "Program",
    "Rejection",
    "Remark",
    "jit",
    "load",
    "parse",
]

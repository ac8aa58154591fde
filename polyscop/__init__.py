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
from polyscop.program import Program, load, parse
from polyscop.runtime import ArgumentError

__all__ = [
    "ArgumentError",
    "BudgetExceeded",
    "CompileError",
    "InputError",
    "Location",
    "PolyscopError",
    "Program",
    "Rejection",
    "Remark",
    "load",
    "parse",
]

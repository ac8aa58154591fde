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

__all__ = [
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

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
from polyscop.explain import Explanation
from polyscop.frontend.python import KernelError
from polyscop.jit import Kernel, jit
from polyscop.program import Program, load, parse
from polyscop.runtime import ArgumentError
from polyscop.schedule import IllegalSchedule, Schedule
from polyscop.schedule.automatic import auto_schedule
from polyscop.validation import ModelMismatch, validate

__all__ = [
    "ArgumentError",
    "BudgetExceeded",
    "CompileError",
    "Explanation",
    "IllegalSchedule",
    "InputError",
    "Kernel",
    "KernelError",
    "Location",
    "ModelMismatch",
    "PolyscopError",
    "Program",
    "Rejection",
    "Remark",
    "Schedule",
    "auto_schedule",
    "jit",
    "load",
    "parse",
    "validate",
]

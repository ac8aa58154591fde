"""Polyhedral modelling, dependence analysis and code generation for LLVM IR, C and Python loops."""

from importlib import import_module
from typing import Any

from polyscop import display
from polyscop.autoschedule.entry import auto_schedule, isl_schedule
from polyscop.explain import Explanation
from polyscop.frontend.python import KernelError
from polyscop.jit import Kernel, jit, njit, prange
from polyscop.loops.entry import loop_ir
from polyscop.program import Program, load, parse
from polyscop.schedule import IllegalSchedule, Schedule
from polyscop.scop import Scop
from polyscop.support.diagnostics import (
    ArgumentError,
    BudgetExceeded,
    CompileError,
    InputError,
    Location,
    PolyscopError,
    Rejection,
    Remark,
)
from polyscop.survey import Survey, survey
from polyscop.tuning import Tuning, tune
from polyscop.verify.validation import ModelMismatch, validate

__version__ = "0.1.1"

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
    "Scop",
    "Survey",
    "Tuning",
    "auto_schedule",
    "display",
    "isl_schedule",
    "jit",
    "load",
    "loop_ir",
    "njit",
    "parse",
    "prange",
    "survey",
    "tune",
    "validate",
]

# These load sympy, which takes longer than all the rest together.
_ON_FIRST_USE = dict.fromkeys(("Counts", "NotCountable", "count"), "polyscop.scop.counting")


def __getattr__(name: str) -> Any:
    if name == "plot":  # It loads matplotlib.
        return import_module("polyscop.plot")
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'polyscop' has no attribute {name!r}")
    return getattr(import_module(_ON_FIRST_USE[name]), name)

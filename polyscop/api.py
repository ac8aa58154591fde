"""The public names of the package, which `polyscop` hands out on first use."""

from polyscop import display
from polyscop.autoschedule.entry import auto_schedule, isl_schedule
from polyscop.codegen.entry import c_function
from polyscop.explain import Explanation
from polyscop.frontend.python import KernelError
from polyscop.jit import Kernel, jit, njit, prange
from polyscop.loops.entry import loop_ir
from polyscop.program import Program, load, parse
from polyscop.schedule import IllegalSchedule, Schedule
from polyscop.scop import Scop
from polyscop.splicing import CFile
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
from polyscop.support.effort import work_budget
from polyscop.survey import Survey, survey
from polyscop.tuning import Tuning, tune, validate
from polyscop.verify.validation import ModelMismatch

__all__ = [
    "ArgumentError",
    "BudgetExceeded",
    "CFile",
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
    "c_function",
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
    "work_budget",
]

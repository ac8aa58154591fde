"""Operators on NumPy's integer scalars, which wrap and issue a RuntimeWarning.

NumPy itself is asked which operators and types warn, and it issues the warning: after the kernel has run, an
overflow of the same kind is repeated under the kernel's file and line. So `np.errstate` and filters apply.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.values import Number, limits
from polyscop.frontend.python.overflow import arithmetic
from polyscop.frontend.python.primitives.conversions import for_computing

_CALL = compile("operation(*operands)", "", "eval")


@dataclass(frozen=True, slots=True)
class _Warning:
    file: str
    line: int
    operation: Callable
    kind: type
    operands: tuple[Any, ...] = field(compare=False)
    scope: dict[str, Any] = field(
        compare=False
    )  # `warnings` finds the module here, and notes what it showed.

    def __call__(self) -> None:
        call = _CALL.replace(co_filename=self.file, co_firstlineno=self.line)
        eval(call, self.scope, {"operation": self.operation, "operands": self.operands})


@cache
def _example(operation: Callable, *kinds: type) -> tuple[type, tuple[Any, ...]] | None:
    """The type of the result, and operands of these types for which NumPy reports an overflow."""

    def extremes(kind: type) -> list[Any]:
        low, high = limits(np.dtype(kind))
        small = [x for x in (0, 1, 2, -1) if low <= x <= high]
        ends = [x for dtype in map(np.dtype, kinds) for x in limits(dtype) if low <= x <= high]
        return [kind(x) for x in (*small, *ends)]

    for operands in product(*map(extremes, kinds)):
        try:
            with np.errstate(all="ignore", over="raise"):
                operation(*operands)
        except (OverflowError, TypeError):
            continue
        except FloatingPointError:
            with np.errstate(all="ignore"):
                return type(operation(*operands)), operands
    return None


def apply(code: Emitter, operation: Callable, *operands: Number) -> Number | None:
    """The result, if this is an operation on integers of which NumPy would report an overflow."""
    if operation not in arithmetic.OPERATIONS or any(operand.is_float for operand in operands):
        return None
    example = _example(operation, *(operand.type for operand in operands))
    if example is None:
        return None
    kind, place = example[0], code.place.in_user_code()[0]
    scope = {"__name__": str(place.source.function.__module__)}
    warn = _Warning(place.source.file, place.location.line, operation, *example, scope)
    converted = [x if x.type is kind else for_computing(code, x, kind) for x in operands]
    return replace(arithmetic.apply(code, operation, *converted, warn=warn), type=kind)

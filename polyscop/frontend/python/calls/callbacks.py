"""Have the interpreter do something in the middle of a kernel.

The kernel describes the operands in its frame as it would a result, and calls back into Python. That takes
the GIL for a moment and costs some microseconds, but gives NumPy's own behaviour.
"""

from collections.abc import Callable, Sequence
from typing import Any

from polyscop import ir
from polyscop.frontend.python.calls import results
from polyscop.frontend.python.core.emitter import Emitter
from polyscop.frontend.python.core.frame import CALLBACK_WORD
from polyscop.frontend.python.core.values import ArrayView, Object, constant

# From a job's number and the frame to whether it raised.
_CALLBACK = ir.FunctionType(ir.I1, (ir.I64, ir.PTR))


def update(code: Emitter, action: Callable[..., Any], target: ArrayView, *operands: Object) -> None:
    """Run `action(target, *operands)`, which stores to the target and to nothing else."""
    decode = results.send(code, (target, *operands))
    code.frame.jobs.append(lambda frame, owners: action(*decode(frame, owners)))
    code.interface.written.update(dict.fromkeys(target.origins))
    callback = code.insert(ir.Load(ir.PTR, code.frame_word(CALLBACK_WORD), 8))
    has_raised = code.insert(
        ir.Call(_CALLBACK, callback, [constant(len(code.frame.jobs) - 1).value, code.frame.pointer])
    )
    code.check(has_raised, RuntimeError, "NumPy raised an exception")


def compute(
    code: Emitter, function: Callable[..., Any], target: ArrayView, operands: Sequence[Object]
) -> None:
    """Run `target[...] = function(*operands)`."""

    def action(result: Any, *values: Any) -> None:
        result[...] = function(*values)

    update(code, action, target, *operands)

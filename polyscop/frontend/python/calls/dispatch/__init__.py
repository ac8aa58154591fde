"""Warm calls without any Python code: a built-in function, compiled for one program of a kernel.

The function does what `Lowered` does in Python, ten times as fast:

    bind the arguments, and test their types               \\
    test that the globals are unchanged                      |  if any of this fails, pass the call on
    test the guards, and make the local arrays              /
    release the GIL, and run the kernel
    make the result                                            on an exception or a warning, Python finishes

A call is passed on to the dispatcher of another program, and at last to the kernel's Python code. So a
dispatcher need only handle the usual calls.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from polyscop import ir
from polyscop.frontend.python.calls.calling import Lowered
from polyscop.frontend.python.calls.dispatch import inputs
from polyscop.frontend.python.calls.dispatch.formulas import Formulas, PassedArray
from polyscop.frontend.python.calls.dispatch.outputs import Outputs
from polyscop.frontend.python.calls.dispatch.writer import (
    FUNCTION,
    CallWriter,
    Late,
    Linkage,
    NotNative,
    builtin_function,
)
from polyscop.frontend.python.core.source import Source
from polyscop.frontend.python.primitives import windows
from polyscop.native import Image, Library, Target

__all__ = ["Dispatcher", "Linkage", "NotNative"]

_ENTRY = ir.FunctionType(ir.VOID, (ir.PTR, ir.PTR))


class Dispatcher:
    """A function for the calls that pass a program's guards and fail the `refuted` ones. It pickles."""

    def __init__(
        self, source: Source, signature: Sequence[Hashable], lowered: Lowered, refuted: Collection[str]
    ) -> None:
        """Raises `NotNative` if no such function can be made."""
        writer = CallWriter()
        miss, call = writer.failure, Formulas(writer)
        _admit(call, source, signature, lowered)
        call.require(*lowered.guards, *(f"not ({guard})" for guard in sorted(refuted)))
        _leave_small_windows(call, lowered)
        _add_locals(call, lowered)
        call.words += [writer.address(partial(_foreign, k)) for k in range(len(lowered.addresses))]
        _finish(call, lowered, _run(call, lowered))
        writer.move_to_end(miss)
        writer.c_call("PyErr_Clear", ir.VOID)
        otherwise = writer.late(attrgetter("otherwise"))
        writer.give(writer.c_call("PyObject_Call", ir.PTR, otherwise, writer.positional, writer.named))
        self.image, self._table = Image.of(writer.finish(), Target.host()), writer.table

    def function(self, library: Library, linkage: Linkage, keeps: object) -> Callable[..., Any]:
        """The Python function, given a library of the `image`. It `keeps` the kernel's code alive."""
        table = [item.find(linkage) if isinstance(item, Late) else item for item in self._table]
        return builtin_function(library.address(FUNCTION), [*table, library, keeps])


def _foreign(number: int, linkage: Linkage) -> int:
    return linkage.lowered.addresses[number]


def _admit(call: Formulas, source: Source, signature: Sequence[Hashable], lowered: Lowered) -> None:
    """Take in the arguments and the global arrays."""
    writer = call.writer
    for item, kind in zip(
        inputs.bind(writer, list(source.signature.parameters.values())), signature, strict=True
    ):
        inputs.accept(call, item, kind)
    code = writer.borrowed("PyFunction_GetCode", writer.late(attrgetter("source.function")))
    writer.require_equal(code, writer.late(attrgetter("source.code")))
    objects = inputs.unchanged_objects(writer, lowered.snapshot)
    for number, kind in lowered.global_arrays:
        inputs.accept(call, objects[number], kind)


def _leave_small_windows(call: Formulas, lowered: Lowered) -> None:
    writer = call.writer
    for sizes in dict.fromkeys(window.sizes for window in lowered.windows):
        if all(call.words[word].type == ir.I64 for word in sizes):
            is_small = call.test(" and ".join(f"0 <= w[{word}] <= {windows.LARGEST}" for word in sizes))
            with writer.when(is_small):
                writer.require_equal(writer.late(attrgetter("takes_small_windows")), writer.object(True))


def _add_locals(call: Formulas, lowered: Lowered) -> None:
    writer = call.writer
    for local in lowered.local_arrays:
        shape = list(map(call.word, local.sizes))
        rank, extents = ir.constant(ir.I32, len(shape)), writer.vector(shape)
        make, dtype = "PyArray_Zeros" if local.is_zeroed else "PyArray_Empty", writer.object(local.dtype)
        array = writer.owns(make, rank, extents, writer.shared(dtype), ir.zero(ir.I32))
        call.arrays.append(PassedArray(array, local.dtype, len(shape)))
        call.words += [array, *(shape[dimension] for dimension in local.passed)]


def _run(call: Formulas, lowered: Lowered) -> ir.Value:
    """Call the kernel without the GIL, and give its frame."""
    writer = call.writer
    words, frame = writer.vector(call.words), writer.vector([ir.zero(ir.I64)] * lowered.frame.size)
    address = writer.address(attrgetter("entry"))
    thread = writer.c_call("PyEval_SaveThread", ir.PTR)
    writer.insert(ir.Call(_ENTRY, address, [words, frame]))
    writer.c_call("PyEval_RestoreThread", ir.VOID, thread)
    return frame


def _finish(call: Formulas, lowered: Lowered, frame: ir.Value) -> None:
    writer = call.writer
    unusual = writer.failure = writer.new_block("unusual")
    for word in (0, *lowered.frame.warnings.values()):
        writer.require_equal(writer.field(frame, 8 * word, ir.I64), 0)
    result = Outputs(writer, frame, call.arrays).make(lowered.decode)
    for slot in lowered.frame.pool_slots:
        writer.c_call("free", ir.VOID, writer.field(frame, 8 * slot))
    writer.give(writer.shared(result))
    writer.move_to_end(unusual)
    raised = writer.failure = writer.new_block("raised")
    writer.c_call("PyErr_Clear", ir.VOID)
    arguments = writer.owns("PyLong_FromVoidPtr", frame), *(array.object for array in call.arrays)
    writer.give(writer.shared(writer.python_call(Late(attrgetter("lowered.finish_at")), *arguments)))
    writer.move_to_end(raised)
    writer.give(ir.zero(ir.PTR))

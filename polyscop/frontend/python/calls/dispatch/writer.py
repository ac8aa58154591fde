"""Write a function of CPython's C API in LLVM IR, with NumPy's C API and the counting of references."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from polyscop import ir
from polyscop.frontend.python.calls.calling import Lowered
from polyscop.frontend.python.core.source import Source

FUNCTION = "polyscop.dispatch"

# These functions are part of NumPy's ABI, with their places in the table that it exports.
_NUMPY_FUNCTIONS = {
    "PyArray_Scalar": 60,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyArray_Zeros": 183,
    "PyArray_Empty": 184,
    "PyArray_SetBaseObject": 282,
}
HEADER = object.__basicsize__  # In bytes. An object's class comes just before its end, and its fields after.
_ARRAY_FIELDS = {
    name: (HEADER + 8 * position, ir.I32 if name in ("rank", "flags") else ir.PTR)
    for position, name in enumerate(["data", "rank", "shape", "strides", "base", "dtype", "flags"])
}
C_ORDER, F_ORDER, ALIGNED, WRITEABLE = 0x1, 0x2, 0x100, 0x400
NULL = ir.zero(ir.PTR)
_KEYWORDS_AND_TUPLE = 0x3  # METH_VARARGS | METH_KEYWORDS
_NAME = b"kernel"

_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class NotNative(Exception):
    """Something about a kernel has no native counterpart, so that its calls have to go through Python."""


class Linkage(NamedTuple):
    """What a dispatcher is linked to, in one process."""

    source: Source
    lowered: Lowered
    entry: int  # The address of the kernel's machine code.
    takes_small_windows: bool  # Or else those calls are passed on, to get versions of their own.
    otherwise: Callable[..., Any]  # Takes the calls that the dispatcher does not.


class Late(NamedTuple):
    """An item of a table that differs from process to process. `find` must pickle."""

    find: Callable[[Linkage], Any]


def builtin_function(address: int, table: Sequence[Any]) -> Any:
    """The Python function for code from a `CallWriter`. Its `table` must keep that code alive."""
    # As bytes, the definition outlasts the function even when the garbage collector breaks a cycle.
    definition = bytes(_MethodDefinition(_NAME, address, _KEYWORDS_AND_TUPLE, None))
    return _new_function(definition, (*table, definition), None)


def _numpy_table(_: Linkage) -> Any:
    return np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]


class CallWriter(ir.Builder):
    """Writes `PyObject *dispatch(PyObject *table, PyObject *positional, PyObject *named)`.

    The code holds no address. It finds the objects that it needs in `table`, so it suits any process.
    """

    def __init__(self) -> None:
        function = ir.Module().add_function(FUNCTION, ir.FunctionType(ir.PTR, (ir.PTR,) * 3), ["nounwind"])
        super().__init__(function.add_block("entry"))
        self._table, self.positional, self.named = function.arguments
        self.table: list[Any] = []
        self.failure = self.new_block("miss")  # Where an unmet `require` leads.
        self._references: list[ir.Value] = []
        self._result, self._exit = self.alloca(ir.PTR), self.new_block("exit")

    def new_block(self, name: str = "") -> ir.Block:
        return self.function.add_block(name)

    def require(self, *conditions: ir.Value) -> None:
        for condition in conditions:
            self.branch(condition, passed := self.new_block(), self.failure)
            self.move_to_end(passed)

    def require_equal(self, value: ir.Value, expected: ir.Value | int) -> None:
        self.require(self.compare("eq", value, expected))

    @contextmanager
    def when(self, condition: ir.Value) -> Iterator[None]:
        """What is written meanwhile runs only if the condition holds."""
        self.branch(condition, inside := self.new_block(), after := self.new_block())
        self.move_to_end(inside)
        yield
        self.jump(after)
        self.move_to_end(after)

    def give(self, result: ir.Value) -> None:
        """End the block by returning a new reference, or null for an exception."""
        self.store(result, self._result)
        self.jump(self._exit)

    def finish(self) -> str:
        """The module's text. Each way out of the function drops the references that it `owns`."""
        self.move_to_end(self._exit)
        for slot in self._references:
            self.c_call("Py_DecRef", ir.VOID, self.load(ir.PTR, slot))
        self.ret(self.load(ir.PTR, self._result))
        return ir.print_module(self.module)

    # Calls.

    def c_call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Call a function of CPython, NumPy or the C library."""
        signature = ir.FunctionType(result, tuple(argument.type for argument in arguments))
        callee: ir.Value
        if name in _NUMPY_FUNCTIONS:
            functions = self.c_call("PyCapsule_GetPointer", ir.PTR, self.late(_numpy_table), NULL)
            callee = self.field(functions, 8 * _NUMPY_FUNCTIONS[name])
        else:
            callee = self.module.declare(name, signature, ["nounwind"])
        return self.insert(ir.Call(signature, callee, arguments))

    def borrowed(self, name: str, *arguments: ir.Value) -> ir.Value:
        """The result of a function that lends an object. It is required not to be null."""
        item = self.c_call(name, ir.PTR, *arguments)
        self.require(self.compare("ne", item, NULL))
        return item

    def owns(self, name: str, *arguments: ir.Value) -> ir.Value:
        """Like `borrowed`, for a function that gives a new reference."""
        item, slot = self.borrowed(name, *arguments), self.alloca(ir.PTR)
        ir.Builder.before(self.function.entry.terminator).store(NULL, slot)
        self.store(item, slot)
        self._references.append(slot)
        return item

    def shared(self, item: ir.Value) -> ir.Value:
        """A new reference to `item`, for a function that takes one over."""
        return self.c_call("Py_NewRef", ir.PTR, item)

    def python_call(self, function: Any, *arguments: ir.Value) -> ir.Value:
        count = ir.constant(ir.I64, len(arguments))
        return self.owns("PyObject_Vectorcall", self.object(function), self.vector(arguments), count, NULL)

    def vector(self, words: Sequence[ir.Value]) -> ir.Value:
        """A C array of values that take 8 bytes each."""
        memory = self.alloca(ir.ArrayType(len(words), ir.I64))
        for position, word in enumerate(words):
            self.store(word, self.gep(ir.I64, memory, position))
        return memory

    # Objects.

    def object(self, item: Any) -> ir.Value:
        self.table.append(item)
        return self.tuple_item(self._table, len(self.table) - 1)

    def late(self, find: Callable[[Linkage], Any]) -> ir.Value:
        return self.object(Late(find))

    def address(self, find: Callable[[Linkage], int]) -> ir.Value:
        return self.c_call("PyLong_AsVoidPtr", ir.PTR, self.late(find))

    def field(self, pointer: ir.Value, offset: int, type: ir.Type = ir.PTR) -> ir.Value:
        return self.load(type, self.gep(ir.I8, pointer, offset))

    def require_class(self, item: ir.Value, kind: type | Late) -> None:
        self.require_equal(self.field(item, HEADER - 8), self.object(kind))

    def integer(self, item: ir.Value) -> ir.Value:
        """The value of a Python int, which is required to fit in 64 bits."""
        overflow = self.alloca(ir.I32)
        word = self.c_call("PyLong_AsLongLongAndOverflow", ir.I64, item, overflow)
        self.require_equal(self.load(ir.I32, overflow), 0)
        return word

    def tuple_length(self, items: ir.Value) -> ir.Value:
        return self.field(items, HEADER, ir.I64)

    def tuple_item(self, items: ir.Value, position: int) -> ir.Value:
        return self.field(items, tuple.__basicsize__ + 8 * position)

    def new_tuple(self, items: Sequence[ir.Value]) -> ir.Value:
        made = self.owns("PyTuple_New", ir.constant(ir.I64, len(items)))
        for position, item in enumerate(items):
            self.c_call("PyTuple_SetItem", ir.I32, made, ir.constant(ir.I64, position), self.shared(item))
        return made

    def array_field(self, array: ir.Value, name: str) -> ir.Value:
        return self.field(array, *_ARRAY_FIELDS[name])

    def of_axis(self, array: ir.Value, name: str, axis: int) -> ir.Value:
        """An entry of the array's "shape" or "strides"."""
        return self.field(self.array_field(array, name), 8 * axis, ir.I64)

    def has_dtype(self, array: ir.Value, dtype: np.dtype) -> ir.Value:
        same = self.c_call("PyArray_EquivTypes", ir.I8, self.array_field(array, "dtype"), self.object(dtype))
        return self.compare("ne", same, 0)

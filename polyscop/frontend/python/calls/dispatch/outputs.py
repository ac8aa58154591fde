"""Write the code that makes a result from a kernel's frame, as the decoders of `results` do."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from polyscop import ir
from polyscop.frontend.python.calls.dispatch.formulas import PassedArray
from polyscop.frontend.python.calls.dispatch.writer import NULL, WRITEABLE, CallWriter
from polyscop.frontend.python.calls.results import (
    ArrayResult,
    ChosenResult,
    ComplexResult,
    Decoder,
    KnownResult,
    NamedResult,
    NumberResult,
    TupleResult,
)
from polyscop.frontend.python.core.values import UnsignedInt

_CONSTRUCTORS = {
    int: ("PyLong_FromLongLong", ir.I64),
    UnsignedInt: ("PyLong_FromUnsignedLongLong", ir.I64),
    float: ("PyFloat_FromDouble", ir.DOUBLE),
}


class Outputs:
    """Where it cannot make a result, the code gives up through `require`, and Python does it."""

    def __init__(self, writer: CallWriter, frame: ir.Value, arrays: Sequence[PassedArray]) -> None:
        self._writer, self._frame, self._arrays = writer, frame, arrays

    def make(self, result: Decoder) -> ir.Value:
        """The object, which is alive until the function returns."""
        writer = self._writer
        match result:
            case KnownResult(item):
                return writer.object(item)
            case NumberResult():
                return self._number(result)
            case ArrayResult():
                return self._array(result)
            case TupleResult(parts):
                return writer.new_tuple(list(map(self.make, parts)))
            case NamedResult(kind, items):
                return writer.python_call(tuple.__new__, writer.object(kind), self.make(items))
            case ComplexResult(kind, TupleResult(parts)):
                return writer.python_call(kind, writer.python_call(complex, *map(self.make, parts)))
            case ChosenResult(options):
                slot = writer.alloca(ir.PTR)
                for is_chosen, option in options:
                    with writer.when(writer.compare("eq", self.make(is_chosen), writer.object(True))):
                        writer.store(self.make(option), slot)
                return writer.load(ir.PTR, slot)
        writer.require(ir.FALSE)
        return NULL

    def _word(self, word: int, type: ir.Type = ir.I64) -> ir.Value:
        return self._writer.field(self._frame, 8 * word, type)

    def _number(self, number: NumberResult) -> ir.Value:
        writer = self._writer
        if number.type is bool:
            is_true = writer.compare("ne", self._word(number.word, ir.I8), 0)
            return writer.select(is_true, writer.object(True), writer.object(False))
        if number.type in _CONSTRUCTORS:
            name, type = _CONSTRUCTORS[number.type]
            return writer.owns(name, self._word(number.word, type))
        data = writer.gep(ir.I64, self._frame, number.word)
        return writer.owns("PyArray_Scalar", data, writer.object(np.dtype(number.type)), NULL)

    def _array(self, array: ArrayResult) -> ir.Value:
        """The array of the call that owns the memory, if the result is all of it; otherwise a view."""
        writer, axes, data = self._writer, range(array.rank), self._word(array.word, ir.PTR)
        number, is_writable = self._word(array.word + 1), self._word(array.word + 2, ir.I32)
        writer.require(writer.compare("sge", number, 0))  # Python takes over the blocks of the pool.
        owners = writer.vector([passed.object for passed in self._arrays])
        owner = writer.load(ir.PTR, writer.gep(ir.PTR, owners, number))
        shape = [self._word(array.word + 3 + axis) for axis in axes]
        steps = [self._word(array.word + 3 + array.rank + axis) for axis in axes]
        one, slot = ir.constant(ir.I64, 1), writer.alloca(ir.PTR)
        strides = [
            writer.binary("mul", writer.select(writer.compare("sgt", n, 1), step, one), array.dtype.itemsize)
            for n, step in zip(shape, steps, strict=True)
        ]
        writer.store(NULL, slot)
        with writer.when(writer.compare("eq", writer.array_field(owner, "rank"), array.rank)):
            is_whole = self._is_whole(owner, array.dtype, data, shape, strides)
            writer.store(writer.select(is_whole, owner, NULL), slot)
        with writer.when(writer.compare("eq", writer.load(ir.PTR, slot), NULL)):
            kind = writer.object(np.ndarray), writer.shared(writer.object(array.dtype))
            geometry = ir.constant(ir.I32, array.rank), writer.vector(shape), writer.vector(strides), data
            flags = writer.binary("mul", is_writable, WRITEABLE)
            view = writer.owns("PyArray_NewFromDescr", *kind, *geometry, flags, NULL)
            writer.require_equal(
                writer.c_call("PyArray_SetBaseObject", ir.I32, view, writer.shared(owner)), 0
            )
            writer.store(view, slot)
        return writer.load(ir.PTR, slot)

    def _is_whole(
        self, owner: ir.Value, dtype: np.dtype, data: ir.Value, shape: list[ir.Value], strides: list[ir.Value]
    ) -> ir.Value:
        writer = self._writer

        def joined(opcode: str, *conditions: ir.Value) -> ir.Value:
            return reduce(lambda a, b: writer.binary(opcode, a, b), conditions)

        has_shape = [writer.compare("eq", n, writer.of_axis(owner, "shape", k)) for k, n in enumerate(shape)]
        has_elements = [writer.compare("eq", data, writer.array_field(owner, "data"))]
        for axis, (extent, stride) in enumerate(zip(shape, strides, strict=True)):
            has_stride = writer.compare("eq", stride, writer.of_axis(owner, "strides", axis))
            has_elements.append(joined("or", has_stride, writer.compare("eq", extent, 1)))
        is_empty = (writer.compare("eq", extent, 0) for extent in shape)
        is_same_memory = joined("or", joined("and", *has_elements), *is_empty)
        return joined("and", writer.has_dtype(owner, dtype), *has_shape, is_same_memory)

"""Write the code that takes a call's arguments and globals apart, if they are what a program was made for.

It adds the words that `arguments.classify` adds, and accepts only what that would give the same signature.
"""

import builtins
import inspect
import sys
import weakref
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from polyscop import ir
from polyscop.frontend.python.calls.arguments import LONGEST_CONSTANT_STEP, Nested, Strided
from polyscop.frontend.python.calls.dispatch.formulas import Formulas, PassedArray
from polyscop.frontend.python.calls.dispatch.writer import (
    ALIGNED,
    C_ORDER,
    F_ORDER,
    HEADER,
    NULL,
    WRITEABLE,
    CallWriter,
    Late,
    Linkage,
    NotNative,
)
from polyscop.frontend.python.calls.snapshots import Holder, Kept, Snapshot
from polyscop.frontend.python.core.values import ir_type, part_type
from polyscop.frontend.python.core.watching import LookAtGlobal, LookInClosure

_EQUAL = ir.constant(ir.I32, 2)  # Py_EQ


def bind(writer: CallWriter, parameters: Sequence[inspect.Parameter]) -> list[ir.Value]:
    """The object for each parameter: given by position, given by name, or its default."""
    count = writer.tuple_length(writer.positional)
    if all(p.kind != p.VAR_POSITIONAL for p in parameters):
        writer.require(writer.compare("sle", count, sum(p.kind != p.KEYWORD_ONLY for p in parameters)))
    has_names, unused = writer.compare("ne", writer.named, NULL), writer.alloca(ir.I64)
    writer.store(ir.zero(ir.I64), unused)
    with writer.when(has_names):
        writer.store(writer.c_call("PyDict_Size", ir.I64, writer.named), unused)
    objects: list[ir.Value] = []
    for position, parameter in enumerate(parameters):
        if parameter.kind == parameter.VAR_POSITIONAL:
            start = ir.constant(ir.I64, position)
            objects.append(writer.owns("PyTuple_GetSlice", writer.positional, start, count))
        else:
            objects.append(_argument(writer, parameter, position, unused))
    writer.require_equal(writer.load(ir.I64, unused), 0)
    return objects


def _argument(writer: CallWriter, parameter: inspect.Parameter, position: int, unused: ir.Value) -> ir.Value:
    """`unused` points to the number of named arguments that no parameter has taken so far."""
    slot, has_default = writer.alloca(ir.PTR), parameter.default is not parameter.empty
    writer.store(writer.late(partial(_default, parameter.name)) if has_default else NULL, slot)
    may_be_named = writer.compare("ne", writer.named, NULL)
    if parameter.kind != parameter.KEYWORD_ONLY:
        is_positional = writer.compare("sgt", writer.tuple_length(writer.positional), position)
        may_be_named = writer.select(is_positional, ir.FALSE, may_be_named)
        with writer.when(is_positional):
            writer.store(writer.tuple_item(writer.positional, position), slot)
    if parameter.kind != parameter.POSITIONAL_ONLY:
        with writer.when(may_be_named):
            _take_by_name(writer, parameter.name, slot, unused)
    writer.require(writer.compare("ne", item := writer.load(ir.PTR, slot), NULL))
    return item


def _default(name: str, linkage: Linkage) -> Any:
    return linkage.source.signature.parameters[name].default


def _take_by_name(writer: CallWriter, name: str, slot: ir.Value, unused: ir.Value) -> None:
    found = writer.c_call("PyDict_GetItem", ir.PTR, writer.named, writer.late(partial(_interned, name)))
    with writer.when(writer.compare("ne", found, NULL)):
        writer.store(found, slot)
        writer.store(writer.binary("sub", writer.load(ir.I64, unused), 1), unused)


def accept(call: Formulas, item: ir.Value, kind: Any) -> None:
    """Require that `item` has this entry of a signature, and add its words and arrays to the call."""
    writer = call.writer
    match kind:
        case type():
            writer.require_class(item, kind)
            call.words.append(_python_number(writer, item, kind))
        case ("number", dtype):
            writer.require_class(item, dtype.type)
            call.words.append(_numpy_number(writer, item, dtype))
        case ("array", dtype, rank, is_writable, layout):
            _accept_array(call, PassedArray(item, dtype, rank), is_writable, layout)
        case ("complex", whole):
            writer.require_class(item, whole)
            part = np.dtype(part_type(whole))
            for offset in (HEADER, HEADER + part.itemsize):
                call.words.append(writer.cast("fpext", writer.field(item, offset, ir_type(part)), ir.DOUBLE))
        case ("tuple", *parts):
            _accept_tuple(call, item, tuple, parts)
        case ("named", named, ("tuple", *parts)):
            _accept_tuple(call, item, named, parts)
        case ("static", static_class, value):
            writer.require_class(item, static_class)
            is_equal = writer.c_call("PyObject_RichCompareBool", ir.I32, item, writer.object(value), _EQUAL)
            writer.require_equal(is_equal, 1)
        case ("droppable", reference):
            writer.require_equal(item, _referent(writer, reference))
        case _:
            raise NotNative


def _accept_tuple(call: Formulas, item: ir.Value, kind: type, parts: Sequence[Any]) -> None:
    call.writer.require_class(item, kind)
    call.writer.require_equal(call.writer.tuple_length(item), len(parts))
    for position, part in enumerate(parts):
        accept(call, call.writer.tuple_item(item, position), part)


def _python_number(writer: CallWriter, item: ir.Value, kind: type) -> ir.Value:
    if kind is float:
        return writer.field(item, HEADER, ir.DOUBLE)
    if kind not in (int, bool):
        raise NotNative
    return writer.integer(item)


def _numpy_number(writer: CallWriter, item: ir.Value, dtype: np.dtype) -> ir.Value:
    if dtype.kind == "f":
        return writer.cast("fpext", writer.field(item, HEADER, ir_type(dtype)), ir.DOUBLE)
    if dtype.kind not in "biu":
        raise NotNative
    word = writer.resize(
        writer.field(item, HEADER, ir.IntType(8 * dtype.itemsize)), ir.I64, dtype.kind == "i"
    )
    if dtype == np.uint64:  # Formulas read words with a sign.
        writer.require(writer.compare("sge", word, 0))
    return word


def _accept_array(call: Formulas, array: PassedArray, is_writable: bool, layout: Any) -> None:
    writer, item, name = call.writer, array.object, f"a[{len(call.arrays)}]"
    writer.require_class(item, np.ndarray)
    writer.require_equal(writer.array_field(item, "rank"), array.rank)
    tested = ALIGNED | WRITEABLE | C_ORDER | F_ORDER * (layout != "C")
    expected = ALIGNED | WRITEABLE * is_writable | {"C": C_ORDER, "F": F_ORDER}.get(layout, 0)
    writer.require_equal(writer.binary("and", writer.array_field(item, "flags"), tested), expected)
    writer.require(writer.has_dtype(item, array.dtype))
    call.arrays.append(array)
    call.words += [item, *(writer.of_axis(item, "shape", axis) for axis in range(array.rank))]
    if isinstance(layout, Nested | Strided):
        _accept_view(call, name, array.dtype.itemsize, layout)
    elif array.rank == 1:
        call.require(f"{name}.strides[0] >= 0 or {name}.shape[0] != 1")


def _accept_view(call: Formulas, name: str, itemsize: int, layout: Nested | Strided) -> None:
    """Accept an array that is not contiguous, if its elements are distinct and its strides all differ."""
    if not layout.is_regular:
        raise NotNative
    shape = [f"{name}.shape[{axis}]" for axis in layout.order]
    in_bytes = [f"{name}.strides[{axis}]" for axis in layout.order]
    strides = [f"({stride} // {itemsize})" for stride in in_bytes]
    *outer, shortest = lengths = [f"abs{stride}" for stride in strides]
    call.require(*(f"{stride} % {itemsize} == 0" for stride in in_bytes), " > ".join([*lengths, "0"]))
    reach = "1"
    for extent, length in zip(shape[::-1], lengths[::-1], strict=True):
        call.require(f"{extent} <= 1 or {length} >= {reach}")
        reach += f" + {length} * ({extent} - 1)"
    is_long = f"{shortest} > {LONGEST_CONSTANT_STEP}"
    if isinstance(layout, Strided):
        *rest, last = (f"{longer} % {shorter} != 0" for longer, shorter in pairwise(lengths))
        call.require(" or ".join([*rest, f"{last} and {is_long}"]))
        call.words += map(call.word, strides)
        return
    steps = [layout.steps[axis] for axis in layout.order]
    is_short = layout.dimensions == len(steps)
    call.require(f"{shortest} == {abs(steps[-1])}" if is_short else is_long)
    call.require(*(f"{stride} {'<>'[step > 0]} 0" for stride, step in zip(strides, steps, strict=True)))
    for longer, shorter in pairwise([*(outer if is_short else lengths), "1"]):
        call.require(f"{longer} % {shorter} == 0")
        call.words.append(call.word(f"{longer} // {shorter}"))
    if backwards := [
        f"({n} - 1) * {s}" for n, s, step in zip(shape, in_bytes, steps, strict=True) if step < 0
    ]:
        call.words.append(call.word(" + ".join(backwards)))


def unchanged_objects(writer: CallWriter, snapshot: Snapshot) -> list[ir.Value]:
    """What `snapshot.objects` gives, and requires."""
    objects = [_referent(writer, Late(partial(_root, k))) for k in range(len(snapshot.roots))]
    for number, (owner, look, expected) in enumerate(snapshot.sights):
        objects.append(item := _look(writer, objects[owner], look))
        if isinstance(expected, Kept):
            writer.require_equal(item, writer.late(partial(_expected, number, "item")))
        elif isinstance(expected, Holder):
            writer.require_equal(item, writer.address(partial(_expected, number, "address")))
            writer.require_class(item, Late(partial(_expected, number, "kind")))
            if expected.length is not None:
                writer.require_equal(writer.tuple_length(item), expected.length)
            writer.owns("Py_NewRef", item)  # A later look might run code that drops it.
        else:
            writer.require_equal(item, _referent(writer, Late(partial(_expected, number, ""))))
    return objects


def _root(number: int, linkage: Linkage) -> Any:
    return linkage.lowered.snapshot.roots[number]


def _expected(number: int, field: str, linkage: Linkage) -> Any:
    expected = linkage.lowered.snapshot.sights[number].expected
    return getattr(expected, field) if field else expected


def _referent(writer: CallWriter, reference: weakref.ref | Late) -> ir.Value:
    item = writer.owns("PyObject_CallNoArgs", writer.object(reference))
    writer.require(writer.compare("ne", item, writer.object(None)))
    return item


def _look(writer: CallWriter, owner: ir.Value, look: Any) -> ir.Value:
    match look:
        case LookAtGlobal(name):
            return _global(writer, owner, writer.late(partial(_interned, name)))
        case LookInClosure(position):
            cells = writer.borrowed("PyFunction_GetClosure", owner)
            return writer.owns("PyCell_Get", writer.tuple_item(cells, position))
    return writer.python_call(look, owner)


def _global(writer: CallWriter, function: ir.Value, name: ir.Value) -> ir.Value:
    slot, scope = writer.alloca(ir.PTR), writer.borrowed("PyFunction_GetGlobals", function)
    writer.store(own := writer.c_call("PyDict_GetItem", ir.PTR, scope, name), slot)
    with writer.when(writer.compare("eq", own, NULL)):
        built_in = writer.c_call("PyModule_GetDict", ir.PTR, writer.object(builtins))
        writer.store(writer.borrowed("PyDict_GetItem", built_in, name), slot)
    return writer.load(ir.PTR, slot)


def _interned(name: str, _: Linkage) -> str:
    """A dict finds an interned name sooner, and unpickling loses that."""
    return sys.intern(name)

"""Translate guards and other formulas, which are Python expressions over words and arrays, into IR.

    (w[2] - w[1]*w[4]) >= 0 and apart(a[0], a[1])

Python's ints are held in 128 bits. Wherever that might be too few, Python would raise, or an array is too
long to scan here, the code gives up through `require`, and the call goes through Python.
"""

import ast
import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from polyscop import ir
from polyscop.frontend.python.calls.calling import apply_ufunc
from polyscop.frontend.python.calls.dispatch.writer import C_ORDER, F_ORDER, CallWriter, NotNative

_PRODUCT = ir.IntType(96)  # Products and constants fit this, so that no sum of them overflows.
_LONGEST_SCAN = 2048  # For more elements, NumPy's vector loops make up for going through Python.
_SUMS = {ast.Add: "add", ast.Sub: "sub"}
_FLOAT_OPERATIONS = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
_PREDICATES = {  # For integers, and for floats.
    ast.Lt: ("slt", "olt"),
    ast.LtE: ("sle", "ole"),
    ast.Gt: ("sgt", "ogt"),
    ast.GtE: ("sge", "oge"),
    ast.Eq: ("eq", "oeq"),
    ast.NotEq: ("ne", "une"),
}


class PassedArray(NamedTuple):
    object: ir.Value
    dtype: np.dtype
    rank: int


class Formulas:
    """The words and arrays of a call so far. It writes code without branches, and shares equal parts."""

    def __init__(self, writer: CallWriter) -> None:
        self.writer = writer
        self.words: list[ir.Value] = []  # Pointers, doubles, and integers of 64 bits with a sign.
        self.arrays: list[PassedArray] = []
        self._known: dict[str, ir.Value] = {}
        self._spans: dict[PassedArray, tuple[ir.Value, ir.Value]] = {}

    def require(self, *conditions: str) -> None:
        self.writer.require(*map(self.test, conditions))

    def test(self, condition: str) -> ir.Value:
        return self._value(_parsed(condition))

    def word(self, formula: str) -> ir.Value:
        return self._narrow(self._value(_parsed(formula)), ir.I64)

    def _value(self, node: ast.expr) -> ir.Value:
        key = ast.dump(node)
        if key not in self._known:
            self._known[key] = self._compute(node)
        return self._known[key]

    def _compute(self, node: ast.expr) -> ir.Value:
        writer = self.writer
        match node:
            case ast.Constant(int(number)) if number.bit_length() < _PRODUCT.bits:
                return ir.constant(ir.I128, number)
            case ast.Constant(float(number)) | ast.Name("inf" | "nan" as number):
                return ir.constant(ir.DOUBLE, float(number))
            case ast.Subscript(ast.Name("w"), ast.Constant(int(k))) if k < len(self.words):
                return self._wide(self.words[k])
            case ast.Subscript(ast.Attribute(array, "shape" | "strides" as name), ast.Constant(int(axis))):
                return self._wide(writer.of_axis(self._array(array).object, name, axis))
            case ast.Attribute(array, "size"):
                return self._wide(self._size(self._array(array)))
            case ast.UnaryOp(ast.Not(), operand):
                return writer.binary("xor", self._value(operand), ir.TRUE)
            case ast.UnaryOp(ast.USub(), operand):
                return self._negated(self._value(operand))
            case ast.BinOp(left, operator, right):
                return self._arithmetic(type(operator), self._value(left), self._value(right))
            case ast.BoolOp(operator, operands):
                opcode = "and" if isinstance(operator, ast.And) else "or"
                return reduce(lambda a, b: writer.binary(opcode, a, b), map(self._value, operands))
            case ast.Compare(left, [ast.IsNot()], [ast.Constant(None)]):  # That it raises nothing.
                self._value(left)
                return ir.TRUE
            case ast.Compare(left, operators, rest):
                links = map(self._compare, operators, [left, *rest], rest)
                return reduce(lambda a, b: writer.binary("and", a, b), links)
            case ast.Call(function, arguments):
                return self._call(ast.unparse(function), arguments)
        raise NotNative

    def _call(self, name: str, arguments: list[ast.expr]) -> ir.Value:
        match name.split("."), arguments:
            case ["apart"], [first, second]:
                return self._apart(self._array(first), self._array(second))
            case ["least" | "largest"], [array]:
                return self._scan(name, self._array(array))
            case ["ufunc"], [ast.Constant(ufunc), *operands]:
                return self._python_call(apply_ufunc, operands, self.writer.object(ufunc))
            case ["math", function], _:
                return self._python_call(getattr(math, function), arguments)
        values = list(map(self._value, arguments))
        match name, [value.type for value in values]:
            case "float", [ir.I128]:
                return self.writer.cast("sitofp", self._narrow(values[0], ir.I64), ir.DOUBLE)
            case "int", [ir.DOUBLE]:
                size = self.writer.intrinsic("fabs", ir.DOUBLE, values[0])
                self.writer.require(self.writer.compare("olt", size, 1 << 63))
                return self._wide(self.writer.cast("fptosi", values[0], ir.I64))
            case "abs", [ir.I128]:
                return self.writer.intrinsic("smax", ir.I128, values[0], self._negated(values[0]))
            case "min" | "max", [ir.I128, ir.I128]:
                return self.writer.intrinsic(f"s{name}", ir.I128, *values)
        raise NotNative

    # Numbers.

    def _wide(self, value: ir.Value) -> ir.Value:
        return value if value.type == ir.DOUBLE else self.writer.resize(value, ir.I128)

    def _narrow(self, value: ir.Value, type: ir.IntType) -> ir.Value:
        if isinstance(value, ir.Cast) and value.operands[0].type == type:
            return value.operands[0]
        narrow = self.writer.resize(value, type)
        if self._wide(narrow) is not value:
            self.writer.require_equal(self._wide(narrow), value)
        return narrow

    def _negated(self, value: ir.Value) -> ir.Value:
        if isinstance(value, ir.ConstantInt):
            return ir.constant(value.type, -value.value)
        if value.type == ir.DOUBLE:
            return self.writer.insert(ir.Instruction("fneg", ir.DOUBLE, (value,)))
        return self.writer.binary("sub", ir.zero(value.type), value)

    def _arithmetic(self, operator: type, left: ir.Value, right: ir.Value) -> ir.Value:
        writer = self.writer
        if left.type == right.type == ir.DOUBLE and operator in _FLOAT_OPERATIONS:
            if operator is ast.Div:
                writer.require(writer.compare("une", right, 0))
            return writer.binary(_FLOAT_OPERATIONS[operator], left, right)
        if left.type == right.type == ir.I128:
            if operator in _SUMS or operator is ast.BitAnd:
                return writer.binary(_SUMS.get(operator, "and"), left, right)
            left, right = self._narrow(left, ir.I64), self._narrow(right, ir.I64)
            if operator is ast.Mult:
                product = writer.binary("mul", self._wide(left), self._wide(right))
                return self._wide(self._narrow(product, _PRODUCT))
            if operator is ast.Pow:
                return self._power(left, right)
            if operator in (ast.FloorDiv, ast.Mod):
                return self._wide(self._divided(left, right)[operator is ast.Mod])
        raise NotNative

    def _power(self, base: ir.Value, exponent: ir.Value) -> ir.Value:
        writer = self.writer
        writer.require(writer.compare("ule", exponent, 64))
        operands = [writer.owns("PyLong_FromLongLong", operand) for operand in (base, exponent)]
        return self._wide(writer.integer(writer.python_call(pow, *operands)))

    def _divided(self, dividend: ir.Value, divisor: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Python's `divmod`, for a positive divisor."""
        writer = self.writer
        writer.require(writer.compare("sgt", divisor, 0))
        quotient, rest = writer.binary("sdiv", dividend, divisor), writer.binary("srem", dividend, divisor)
        borrow = writer.binary("ashr", rest, 63)
        added = writer.binary("and", borrow, divisor)
        return writer.binary("add", quotient, borrow), writer.binary("add", rest, added)

    def _compare(self, operator: ast.cmpop, *sides: ast.expr) -> ir.Value:
        left, right = map(self._value, sides)
        if left.type == ir.DOUBLE and right is ir.zero(ir.I128):
            right = ir.zero(ir.DOUBLE)
        if left.type != right.type or type(operator) not in _PREDICATES:
            raise NotNative
        return self.writer.compare(_PREDICATES[type(operator)][left.type == ir.DOUBLE], left, right)

    def _python_call(self, function: object, operands: list[ast.expr], *first: ir.Value) -> ir.Value:
        writer, values = self.writer, list(map(self._value, operands))
        if any(value.type != ir.DOUBLE for value in values):
            raise NotNative
        objects = [writer.owns("PyFloat_FromDouble", value) for value in values]
        return writer.c_call("PyFloat_AsDouble", ir.DOUBLE, writer.python_call(function, *first, *objects))

    # Arrays.

    def _array(self, node: ast.expr) -> PassedArray:
        match node:
            case ast.Subscript(ast.Name("a"), ast.Constant(int(k))) if k < len(self.arrays):
                return self.arrays[k]
        raise NotNative

    def _size(self, array: PassedArray) -> ir.Value:
        extents = (self.writer.of_axis(array.object, "shape", axis) for axis in range(array.rank))
        return reduce(lambda a, b: self.writer.binary("mul", a, b), extents)

    def _span(self, array: PassedArray) -> tuple[ir.Value, ir.Value]:
        """The first address of an array's memory, and the one after it. Both are zero if it is empty."""
        writer, zero = self.writer, ir.zero(ir.I64)
        if array not in self._spans:
            start = writer.cast("ptrtoint", writer.array_field(array.object, "data"), ir.I64)
            end = writer.binary("add", start, array.dtype.itemsize)
            for axis in range(array.rank):
                last = writer.binary("sub", writer.of_axis(array.object, "shape", axis), 1)
                reach = writer.binary("mul", last, writer.of_axis(array.object, "strides", axis))
                start = writer.binary("add", start, writer.intrinsic("smin", ir.I64, reach, zero))
                end = writer.binary("add", end, writer.intrinsic("smax", ir.I64, reach, zero))
            is_empty = writer.compare("eq", self._size(array), 0)
            self._spans[array] = writer.select(is_empty, zero, start), writer.select(is_empty, zero, end)
        return self._spans[array]

    def _apart(self, first: PassedArray, second: PassedArray) -> ir.Value:
        (start, end), (other_start, other_end) = self._span(first), self._span(second)
        is_before = self.writer.compare("ule", end, other_start)
        return self.writer.binary("or", is_before, self.writer.compare("ule", other_end, start))

    def _scan(self, name: str, array: PassedArray) -> ir.Value:
        """The "least" element or zero, or the "largest" absolute value, of a contiguous array of integers."""
        writer, size, is_signed = self.writer, self._size(array), array.dtype.kind == "i"
        order = writer.binary("and", writer.array_field(array.object, "flags"), C_ORDER | F_ORDER)
        writer.require(writer.compare("ne", order, 0), writer.compare("sle", size, _LONGEST_SCAN))
        data, before = writer.array_field(array.object, "data"), writer.block
        header, body, done = (writer.new_block(f"scan.{part}") for part in ("header", "body", "done"))
        writer.jump(header)
        writer.move_to_end(header)
        index, best = (writer.phi(ir.I64, [(before, ir.zero(ir.I64))]) for _ in range(2))
        writer.branch(writer.compare("slt", index, size), body, done)
        writer.move_to_end(body)
        type = ir.IntType(8 * array.dtype.itemsize)
        element = writer.resize(writer.load(type, writer.gep(type, data, index)), ir.I64, is_signed)
        if name == "largest" and is_signed:
            element = writer.intrinsic("abs", ir.I64, element, ir.FALSE)
        pick = "umax" if name == "largest" else "smin" if is_signed else "umin"
        best.add_incoming(body, writer.intrinsic(pick, ir.I64, best, element))
        index.add_incoming(body, writer.binary("add", index, 1))
        writer.jump(header)
        writer.move_to_end(done)
        return writer.resize(best, ir.I128, name == "least")


def _parsed(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body

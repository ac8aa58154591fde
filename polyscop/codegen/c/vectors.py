"""A run as operations on GNU vectors, one instance in each lane.

    C[i][j] += a * B[k][j]      =>      *(ps_double8 *)&C[i][j] += a * *(ps_double8 *)&B[k][j];

A value that all lanes share stays a scalar. An operation that vectors lack is done lane by lane, and a truth
value is a vector of integers with all bits set or none. A lane that is off loads 0 and stores nothing.
"""

from collections.abc import Sequence
from dataclasses import replace

from polyscop.analysis.scev import Atom, Polynomial
from polyscop.codegen.c.memory import LANE_TYPES, CMemory, split_by_lanes, vector_type
from polyscop.codegen.c.operations import OPERATORS, RELATIONS, WRAPPING, needs_unsigned, opposite_order
from polyscop.codegen.c.runs import RunWriter
from polyscop.codegen.c.syntax import (
    UNARY,
    Expr,
    assignment,
    binary,
    block,
    call,
    cast,
    choice,
    conditional,
    literal,
    subscripted,
    unary,
)
from polyscop.codegen.c.typing import c_type, converted, is_unsigned
from polyscop.ir import (
    DIVISIONS,
    I1,
    I32,
    Binary,
    Call,
    Cast,
    Compare,
    FloatType,
    Instruction,
    IntType,
    Select,
    Type,
)
from polyscop.ir.effects import is_speculatable
from polyscop.loops.affine import ZERO, Variable, mentions, slope, substituted
from polyscop.loops.ir import Home, Reference, Run


class NoVectorForm(Exception):
    """The run must be written as a loop over its lanes."""


def counter_below(name: str, count: int) -> Variable:
    """A variable that is known not to be negative, so that it can be divided as C divides."""
    variable = Variable(name, count)
    variable.interval = 0, count - 1
    return variable


class VectorWriter(RunWriter):
    """Writes one vector of a run. Raises `NoVectorForm`."""

    def __init__(self, memory: CMemory, run: Run, lane: Variable) -> None:
        """Only `lane` is left of the run's points. Its name is the one that the macros for vectors define."""
        if (run.recipe and run.recipe.statement.exit) or any(r.subscripts is None for r in run.references):
            raise NoVectorForm
        super().__init__(memory, run)
        self.lane, self.lanes = lane, lane.interval[1] + 1
        self._lane_name = self.context.variables[lane] = Expr(self.context.prelude.lane, "int")
        self._is_on = memory.arithmetic.test(run.mask) if run.mask else None
        self._elements: dict[
            str, tuple[Type, bool]
        ] = {}  # For each vector type; with whether it is unsigned.

    def read(self, reference: Reference, type: Type) -> Expr:
        if not mentions(reference.subscripts or (), [self.lane]):
            return super().read(reference, type)
        element = super().read(reference, type)
        vector = self._type(type, is_unsigned(element))
        if register := self._register(reference):
            return register
        if not self._is_adjacent(reference):
            return self._each(vector, choice(self._is_on, element, literal(0)) if self._is_on else element)
        if self._is_on:
            return self.context.helper(f"load{self.lanes}", vector, self._is_on, element, type=vector)
        return self._in_memory(reference, type, vector)

    def put(self, reference: Reference, value: Expr, type: Type) -> list[str]:
        if not mentions(reference.subscripts or (), [self.lane]) and not self._is_vector(value):
            return super().put(reference, value, type)
        if register := self._register(reference):
            return [assignment(register, self._vector(value, type, False))]
        value = self._vector(value, type)
        if not self._is_adjacent(reference) or self.run.only_changes:
            each = super().put(reference, self._in_lane(self.held(value)), type)
            name = self._lane_name
            loop = f"for (int {name} = 0; {name} < {self.lanes}; {name}++)"
            return block(loop, conditional(self._is_on, each) if self._is_on else each)
        if self._is_on:
            arguments = value.type, self._is_on, self.place(reference, type), value
            return [f"{self.context.helper(f'store{self.lanes}', *arguments, type='void')};"]
        return [assignment(self._in_memory(reference, type, value.type), value)]

    def recomputed(self, evolution: Polynomial, type: Type) -> Expr:
        value = super().recomputed(evolution, type)
        return self._each(self._type(type), value) if mentions([evolution], [self.lane]) else value

    def set_flag(self, word: Expr, condition: Expr) -> list[str]:
        if not self._is_vector(condition):
            return super().set_flag(word, condition)
        name, is_set = self._lane_name, self._in_lane(self.held(condition))
        is_set = binary(self._is_on, "&&", is_set) if self._is_on else is_set
        return block(f"for (int {name} = 0; {name} < {self.lanes}; {name}++)", super().set_flag(word, is_set))

    def expression(self, instruction: Instruction, operands: Sequence[Expr]) -> Expr:
        if not any(map(self._is_vector, operands)):
            return super().expression(instruction, operands)
        if self._is_on and not is_speculatable(instruction):
            raise NoVectorForm
        if instruction.opcode == "freeze":
            return operands[0]
        return self._at_once(instruction, operands) or self._lane_by_lane(instruction, operands)

    def _at_once(self, instruction: Instruction, operands: Sequence[Expr]) -> Expr | None:
        type = instruction.type
        if isinstance(instruction, Call):
            if instruction.intrinsic != "fmuladd":
                return None
            name = f"fma{'f' * (c_type(type) == 'float')}{self.lanes}"
            return self.context.helper(
                name, *(self._vector(o, type) for o in operands), type=self._type(type)
            )
        if isinstance(type, FloatType) and instruction.opcode in (*OPERATORS, "fneg"):
            return self.operations.floating(instruction, operands, self._type(type))
        if isinstance(instruction, Binary) and isinstance(type, IntType):
            return (
                self._logic(instruction, *operands) if type == I1 else self._integer(instruction, *operands)
            )
        if isinstance(instruction, Compare):
            return self._comparison(instruction, *operands)
        if isinstance(instruction, Select):
            return self._selection(type, *operands)
        return self._conversion(instruction, operands[0]) if isinstance(instruction, Cast) else None

    def _lane_by_lane(self, instruction: Instruction, operands: Sequence[Expr]) -> Expr:
        each = []
        for value, operand in zip(self.operands(instruction), operands, strict=True):
            operand = (
                operand if operand.code.isidentifier() or operand.number is not None else self.held(operand)
            )
            if self._is_vector(operand):
                operand = self._in_lane(operand)
                operand = binary(operand, "!=", literal(0)) if value.type == I1 else operand
            each.append(operand)
        result = self.operations.expression(instruction, each)
        if instruction.type == I1:
            return self._each(self._type(I32), unary("-", result))
        return self._each(self._type(instruction.type, is_unsigned(result)), result)

    def _integer(self, instruction: Binary, left: Expr, right: Expr) -> Expr:
        opcode, type = instruction.opcode, instruction.type
        left = self._vector(left, type, True if opcode in WRAPPING else needs_unsigned(opcode))
        unsigned = self._elements[left.type][1]
        if right.number is not None and opcode in (*DIVISIONS, "shl", "lshr", "ashr") and right.number > 0:
            return binary(left, OPERATORS[opcode], literal(right.number))
        return binary(left, OPERATORS[opcode], self._vector(right, type, unsigned))

    def _logic(self, instruction: Binary, left: Expr, right: Expr) -> Expr | None:
        width = self._elements[(left if self._is_vector(left) else right).type][0]
        if instruction.opcode not in ("and", "or", "xor"):
            return None
        return binary(self._mask(left, width), OPERATORS[instruction.opcode], self._mask(right, width))

    def _comparison(self, instruction: Compare, left: Expr, right: Expr) -> Expr | None:
        type, is_float = instruction.left.type, instruction.opcode == "fcmp"
        opposite = opposite_order(instruction.predicate) if is_float else None
        predicate = opposite or instruction.predicate
        if type == I1 or predicate[-2:] not in RELATIONS or predicate == "one":
            return None
        left = self._vector(left, type, None if is_float else needs_unsigned(predicate))
        result = binary(
            left, RELATIONS[predicate[-2:]], self._vector(right, type, self._elements[left.type][1])
        )
        mask = cast(result, self._type(self._as_integer(type)))
        return unary("~", mask) if opposite else mask

    def _selection(self, type: Type, condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
        if type == I1:
            width = next(
                self._elements[o.type][0] for o in (condition, if_true, if_false) if self._is_vector(o)
            )
            if_true, if_false = self._mask(if_true, width), self._mask(if_false, width)
        else:
            width, if_true = self._as_integer(type), self._vector(if_true, type)
            if_false = self._vector(if_false, type, self._elements[if_true.type][1])
        if not self._is_vector(condition):
            return choice(condition, if_true, if_false)
        mask = self._mask(condition, width)
        return self.context.helper("select", if_true.type, mask, if_true, if_false, type=if_true.type)

    def _conversion(self, instruction: Cast, operand: Expr) -> Expr | None:
        opcode, source, type = instruction.opcode, instruction.value.type, instruction.type
        if type == I1:
            return None
        result = self._type(type, opcode == "fptoui")
        if opcode == "bitcast":
            return cast(operand, result)
        if source == I1:
            operand = operand if opcode[0] == "s" else unary("-", operand)
        elif opcode in ("zext", "uitofp", "sext", "sitofp"):
            operand = self._vector(operand, source, opcode[0] != "s")
        return (
            operand if operand.type == result else call("__builtin_convertvector", (operand, result), result)
        )

    def _type(self, type: Type, unsigned: bool = False) -> str:
        if type not in LANE_TYPES:
            raise NoVectorForm
        name = vector_type(self.context, type, self.lanes, unsigned)
        self._elements[name] = type, unsigned and isinstance(type, IntType)
        return name

    def _as_integer(self, type: Type) -> IntType:
        return IntType(8 * self.context.size(type))

    def _is_vector(self, expression: Expr) -> bool:
        return expression.type in self._elements

    def _vector(self, value: Expr, type: Type, unsigned: bool | None = None) -> Expr:
        """`value` as a vector. With `unsigned` None, it keeps its sign."""
        if unsigned is None:
            unsigned = self._elements[value.type][1] if self._is_vector(value) else is_unsigned(value)
        vector = self._type(type, unsigned)
        if self._is_vector(value):
            return cast(value, vector)
        scalar = converted(value, c_type(type, unsigned))
        return self.context.helper("splat", vector, scalar, type=vector)

    def _mask(self, truth: Expr, width: Type) -> Expr:
        """A truth value as a vector of integers of the type `width`."""
        if not self._is_vector(truth):
            return self._vector(unary("-", truth), width, False)
        type = self._type(width)
        return truth if truth.type == type else call("__builtin_convertvector", (truth, type), type)

    def _each(self, vector: str, value: Expr) -> Expr:
        """The vector of what `value`, which may name the lane, is in each lane."""
        return self.context.helper(f"vector{self.lanes}", vector, value, type=vector)

    def _in_lane(self, vector: Expr) -> Expr:
        return subscripted(vector, [self._lane_name], c_type(*self._elements[vector.type]))

    def _register(self, reference: Reference) -> Expr | None:
        """The vector that holds just these elements, if they are in registers."""
        storage, subscripts = reference.storage, reference.subscripts or ()
        if self.memory.lanes.get(storage) != self.lanes:
            return None
        number, lane = split_by_lanes(subscripts[-1], self.lanes)
        if lane.atom != self.lane or mentions([*subscripts[:-1], number], [self.lane]):
            return None
        numbers = map(self.memory.arithmetic.offset, [*subscripts[:-1], number])
        return subscripted(self.memory.bases[storage], numbers, self._type(storage.element_type))

    def _is_adjacent(self, reference: Reference) -> bool:
        """Whether the lanes' elements lie in memory as those of a vector do."""
        storage, steps = reference.storage, [slope(s, self.lane) for s in reference.subscripts or ()]
        is_along = steps[-1:] == [1] and set(steps[:-1]) <= {0} and len(steps) > storage.row_subscripts
        return is_along and storage.home is not Home.REGISTERS

    def _in_memory(self, reference: Reference, type: Type, vector: str) -> Expr:
        first: dict[Atom, Polynomial] = {self.lane: ZERO}
        start = replace(reference, subscripts=substituted(reference.subscripts or (), first))
        return Expr(f"*({vector} *)&{self.place(start, type)}", vector, UNARY)

"""Straight-line instructions as C statements.

    %a = load A[i]
    %b = fmul %a, 2.0           =>      A[i] *= 2.0;
    store %b, A[i]

A value stays an expression, and is written where it is used. It gets a variable if it is used twice, or if it
reads memory and is still needed after the next store.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from polyscop.codegen.c.context import CContext
from polyscop.codegen.c.operations import COperations
from polyscop.codegen.c.syntax import (
    ATOM,
    UNARY,
    Expr,
    assignment,
    cast,
    conditional,
    pointed_at,
    pointer_to,
    variable_line,
)
from polyscop.codegen.c.typing import BYTES, c_type, constant_text, converted, holds
from polyscop.ir import (
    VOID,
    Block,
    Call,
    Constant,
    ConstantExpr,
    Global,
    Instruction,
    Load,
    MemoryInstruction,
    Phi,
    PointerType,
    Store,
    Value,
)
from polyscop.ir.effects import has_side_effects, is_libm_call, is_marker, may_read, sets_flag
from polyscop.loops.recipes import CannotGenerate
from polyscop.scop.source_names import value_name

_LONGEST = 240  # In characters. A longer expression gets a variable.
_SHORT = re.compile(r"(\([\w ]+\))*-?[\w.]+")  # A name or a number, perhaps converted.


def outside_value(context: CContext, value: Value) -> Expr:
    """A constant, or a value from before the code."""
    if isinstance(value, ConstantExpr):
        operands = [outside_value(context, operand) for operand in value.operands]
        return COperations(context).constant_expression(value, operands)
    is_number = isinstance(value, Constant) and not isinstance(value, Global)
    return constant_text(value) if isinstance(value, Constant) and is_number else context.given(value)


def stored(target: Expr, value: Expr) -> str:
    """The assignment. C converts between the two types of one width, but not between pointers."""
    if value.type.endswith("*") or target.type.endswith("*"):
        return assignment(
            target, cast(replace(value, type=""), target.type if target.type.endswith("*") else "void *")
        )
    return assignment(target, converted(value, target.type) if value.number is not None else value)


class StatementWriter:
    """Writes instructions one by one, and collects the `lines`."""

    def __init__(
        self, context: CContext, instructions: Iterable[Instruction], results: Iterable[Value] = ()
    ) -> None:
        """`results` lists a value once for each time that the caller will `use` it."""
        self.context, self.operations = context, COperations(context)
        self.lines: list[str] = []
        self.known: dict[Value, Expr] = {}
        self.uses = Counter([*(o for each in instructions for o in self.operands(each)), *results])
        self._volatile: dict[Value, None] = {}  # Those whose expression may change its value.

    def operands(self, instruction: Instruction) -> Sequence[Value]:
        """Those that appear in the C."""
        if isinstance(instruction, Call):
            return () if is_marker(instruction) else instruction.arguments
        return [operand for operand in instruction.operands if not isinstance(operand, Block)]

    def use(self, value: Value) -> Expr:
        self.uses[value] -= 1
        return self.known.get(value) or outside_value(self.context, value)

    def define(self, value: Value, expression: Expr, reads: bool, is_element: bool = False) -> None:
        """`reads` says whether a store may change the expression's value. An element may be repeated."""
        self.known[value] = expression
        self._volatile |= {value: None} if reads else {}
        is_cheap = (is_element and expression.level == ATOM) or _SHORT.fullmatch(expression.code)
        if len(expression.code) > _LONGEST or (self.uses[value] > 1 and not is_cheap):
            self.name(value)

    def name(self, value: Value) -> None:
        """Give a value that is known a variable."""
        self.known[value] = self.held(self.known[value], self.stem(value))
        self._volatile.pop(value, None)

    def stem(self, value: Value) -> str:
        name = value_name(self.context.function, value)
        return name if re.fullmatch(r"[\w.>-]+", name) else "t"

    def held(self, expression: Expr, stem: str = "t") -> Expr:
        """A new variable with the expression's value."""
        if not expression.type.replace(" ", "").rstrip("*").isidentifier():
            expression = cast(expression, BYTES)
        variable = self.context.new_variable(stem, expression.type)
        is_pointer = variable.type.endswith("*") and expression.level != UNARY  # It may have lost a `const`.
        self.lines.append(
            variable_line(
                variable, cast(replace(expression, type=""), variable.type) if is_pointer else expression
            )
        )
        return variable

    def settle(self) -> None:
        """Before memory changes or control branches: name what is still needed and reads memory."""
        for value in [value for value in self._volatile if self.uses[value] > 0]:
            self.name(value)
        self._volatile.clear()

    def write(self, instruction: Instruction) -> None:
        """Anything but a PHI or a terminator."""
        assert not isinstance(instruction, Phi)
        if isinstance(instruction, Load):
            self.load(instruction)
        elif isinstance(instruction, Store):
            self.store(instruction)
        elif not is_marker(instruction):
            self._compute(instruction)

    def load(self, load: Load) -> None:
        self.define(load, self.context.as_value(self._accessed(load), load.type), reads=True, is_element=True)

    def store(self, store: Store) -> None:
        value, place = self.use(store.value), self._accessed(store)
        self.settle()
        self.lines.append(stored(place, value))

    def expression(self, instruction: Instruction, operands: Sequence[Expr]) -> Expr:
        return self.operations.expression(instruction, operands)

    def declared_at(self, access: MemoryInstruction) -> str | None:
        """The type of the objects that `access` reaches, if that is known."""
        return self.context.pointee(access.pointer)

    def _accessed(self, access: MemoryInstruction) -> Expr:
        if not access.is_simple:
            raise CannotGenerate("it has a volatile or atomic access")
        pointer, type, declared = self.use(access.pointer), access.accessed_type, self.declared_at(access)
        own = pointed_at(pointer).type if pointer.type.endswith("*") else "void"
        if declared is None and own != "void" and not isinstance(type, PointerType) and own.isascii():
            declared = own if self.context.is_standalone and holds(own, type) else None
        wanted = pointer_to(self.context.access_type(type, declared, access.align))
        return pointed_at(
            pointer
            if isinstance(access, Load) and pointer.type == f"const {wanted}"
            else cast(pointer, wanted)
        )

    def _compute(self, instruction: Instruction) -> None:
        values = self.operands(instruction)
        if (
            isinstance(instruction, Call)
            and instruction.intrinsic not in ("", "fmuladd")
            and any(c_type(first.type) not in ("float", "double") for first in values[:1])
        ):
            for value in (v for v in values if v in self.known and not _SHORT.fullmatch(self.known[v].code)):
                self.name(value)  # Its C may name an argument twice.
        reads = may_read(instruction) or any(value in self._volatile for value in values)
        operands = [self.use(value) for value in values]
        if sets_flag(instruction):
            self.lines += self.set_flag(*operands)
            return
        result, has_effects = self.expression(instruction, operands), has_side_effects(instruction)
        if has_effects and not is_libm_call(instruction):
            self.settle()
        if has_effects and self.uses[instruction] <= 0:
            self.lines.append(f"{result if instruction.type == VOID else cast(result, 'void')};")
            return
        self.define(instruction, result, reads or has_effects)
        if has_effects and not is_libm_call(instruction) and instruction in self._volatile:
            self.name(instruction)

    def set_flag(self, word: Expr, condition: Expr) -> list[str]:
        return conditional(condition, [f"__atomic_store_n({cast(word, 'long *')}, 1, __ATOMIC_RELAXED);"])

"""Scalar expressions without control flow, kept outside the function until they are widened.

Equal expressions are one object. They carry no flags that make poison, except those of floating point.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import groupby

from polyscop.ir import (
    FALSE,
    FAST_MATH_FLAGS,
    TRUE,
    VOID,
    Binary,
    Builder,
    Call,
    Compare,
    ConstantInt,
    Function,
    FunctionType,
    Instruction,
    Module,
    Select,
    Value,
    constant,
    inverse_predicate,
)
from polyscop.ir.function import AnyInstruction


class ExpressionPool(Builder):
    """Builds expressions in a scratch block, outside any real function.

    They use the values of a real function, so the pool must be discarded in the end.
    """

    def __init__(self, module: Module) -> None:
        super().__init__(Function(module, "", FunctionType(VOID, ())).add_block())
        self.varying: set[Value] = set()  # The values that differ between iterations.
        self.simplify: Callable[[Instruction], Value] = lambda instruction: instruction
        self._known: dict[Hashable, Instruction] = {}

    def discard(self) -> None:
        for instruction in reversed(self.block.instructions):
            instruction.erase()

    def leaf(self, instruction: AnyInstruction) -> AnyInstruction:
        """Add `instruction` as a value that varies between iterations and is never merged with another."""
        self.varying.add(self.block.insert(instruction))
        return instruction

    def insert(self, instruction: AnyInstruction, name: str = "") -> AnyInstruction:
        self.block.insert(instruction)
        details = (getattr(instruction, field, None) for field in ("predicate", "source_type", "path"))
        key = instruction.opcode, instruction.type, instruction.flags, *instruction.operands, *details
        known = self._known.setdefault(key, instruction)
        if known is not instruction:
            instruction.erase()
        elif not self.varying.isdisjoint(instruction.operands):
            self.varying.add(instruction)
        assert isinstance(known, type(instruction))
        return known

    def copy(self, instruction: Instruction, operand: Callable[[Value], Value]) -> Value:
        if isinstance(instruction, Select):
            condition, if_true, if_false = map(operand, instruction.operands)
            return self.select(condition, if_true, if_false)
        copy = instruction.clone(operand)
        copy.flags = instruction.flags.intersection(FAST_MATH_FLAGS)
        copy.metadata = {key: node for key, node in instruction.metadata.items() if key == "dbg"}
        if isinstance(copy, Call):  # `noundef` would turn the poison of a lane past the exit into a fault.
            copy.prefix, copy.argument_attributes = "", ("",) * len(copy.arguments)
        if isinstance(copy, Compare) and copy.opcode == "icmp" and copy.predicate.endswith("e"):
            copy.predicate = inverse_predicate(copy.predicate)  # Vector units have only ==, < and >.
            return self.negate(self.simplify(self.insert(copy)))
        return self.simplify(self.insert(copy))

    def select(self, condition: Value, if_true: Value, if_false: Value, name: str = "") -> Value:
        if negated := _negated(condition):
            condition, if_true, if_false = negated, if_false, if_true
        if isinstance(condition, ConstantInt) or if_true is if_false:
            return if_false if condition is FALSE else if_true
        if if_true is TRUE and if_false is FALSE:
            return condition
        if if_true is FALSE and if_false is TRUE:
            return self.negate(condition)
        return super().select(condition, if_true, if_false)

    def negate(self, condition: Value) -> Value:
        if isinstance(condition, ConstantInt):
            return TRUE if condition is FALSE else FALSE
        return _negated(condition) or self.binary("xor", condition, TRUE)

    def both(self, first: Value, second: Value) -> Value:
        """The condition `first && second`. Where the first is false, the second may be poison."""
        return self.select(first, second, FALSE)

    def either(self, conditions: Iterable[Value]) -> Value:
        """The condition that any of `conditions` holds: `a || b || ...`."""
        return reduce(lambda first, second: self.select(first, TRUE, second), [FALSE, *conditions])

    def is_among(self, value: Value, numbers: Iterable[int]) -> Value:
        tests = []
        for low, high in runs(numbers):
            if low == high:
                test = Compare("icmp", "eq", value, constant(value.type, low))
            else:
                test = Compare(
                    "icmp", "ule", self.binary("sub", value, low), constant(value.type, high - low)
                )
            tests.append(self.simplify(self.insert(test)))
        return self.either(tests)

    def needed_for(self, roots: Iterable[Value]) -> list[Instruction]:
        """The instructions of this pool that `roots` are computed from, operands first."""
        needed = set(roots)
        for instruction in reversed(self.block.instructions):
            if instruction in needed:
                needed.update(instruction.operands)
        return [instruction for instruction in self.block if instruction in needed]

    def inputs(self, roots: Sequence[Value]) -> set[Value]:
        """`roots` and all that they depend on."""
        return {*roots, *(operand for step in self.needed_for(roots) for operand in step.operands)}

    def substitute(self, root: Value, replacements: Mapping[Value, Value]) -> Value:
        images = dict(replacements)
        for instruction in self.needed_for([root]):
            if instruction not in images and not images.keys().isdisjoint(instruction.operands):
                images[instruction] = self.copy(instruction, lambda value: images.get(value, value))
        return images.get(root, root)


def runs(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """The first and last of each series of consecutive numbers."""
    groups = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    return [(run[0][1], run[-1][1]) for run in (list(group) for _, group in groups)]


def _negated(condition: Value) -> Value | None:
    is_negation = isinstance(condition, Binary) and condition.opcode == "xor" and condition.right is TRUE
    return condition.left if isinstance(condition, Binary) and is_negation else None

"""Instructions. Operands change only through methods, which keep use lists and caches right."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, cast

from polyscop.ir.types import I1, LABEL, PTR, VOID, FunctionType, Type, VectorType, member_type
from polyscop.ir.values import Constant, ConstantInt, Global, Value

if TYPE_CHECKING:
    from polyscop.ir.function import Block, Function

FAST_MATH_FLAGS = ("fast", "reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn")
FLAGS = (*"atomic volatile inbounds nusw nuw nsw exact disjoint nneg samesign".split(), *FAST_MATH_FLAGS)
COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor", "fadd", "fmul"})
DIVISIONS = ("sdiv", "udiv", "srem", "urem")
SHIFTS = ("shl", "lshr", "ashr")
EXTREMA = ("smin", "smax", "umin", "umax")  # Intrinsics.
_TERMINATORS = frozenset(
    "br switch ret unreachable invoke callbr indirectbr resume catchswitch catchret cleanupret".split()
)
_SWAPPED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_INVERSE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}


def swapped_predicate(predicate: str) -> str:
    """The predicate that gives the same result with the operands exchanged."""
    return predicate[:-2] + _SWAPPED.get(predicate[-2:], predicate[-2:])


def inverse_predicate(predicate: str) -> str:
    """The integer predicate that gives the opposite result."""
    return predicate[:-2] + _INVERSE[predicate[-2:]]


@dataclass(frozen=True, slots=True)
class DebugRecord:
    """A `#dbg_` line. Its values are not uses: they keep nothing alive."""

    pieces: tuple[str, ...]  # The text before, between and after the values.
    values: tuple[Value, ...]


def _operand(index: int) -> property:
    return property(lambda self: self.operands[index], lambda self, value: self.set_operand(index, value))


class Instruction(Value):
    """An operation. This class itself serves where opcode and operands say everything:
    fneg, freeze, extractelement, insertelement, shufflevector, ret and unreachable."""

    def __init__(
        self, opcode: str, type: Type, operands: Iterable[Value] = (), flags: Iterable[str] = ()
    ) -> None:
        super().__init__(type)
        self.opcode = opcode
        self._flags = frozenset(flags)
        self.metadata: dict[str, str] = {}  # For instance {"dbg": "!12"}.
        self.debug_records: tuple[DebugRecord, ...] = ()  # Those that stand before this instruction.
        self._reset(operands)

    def _reset(self, operands: Iterable[Value]) -> None:
        self.parent: Block | None = None
        self.previous: Instruction | None = None
        self.next: Instruction | None = None
        self.order = 0
        self.operands: list[Value] = []  # Read-only for callers.
        for operand in operands:
            self._append_operand(operand)

    @property
    def block(self) -> Block:
        assert self.parent is not None, f"{self!r} is in no block"
        return self.parent

    @property
    def function(self) -> Function:
        return self.block.function

    @property
    def is_terminator(self) -> bool:
        return self.opcode in _TERMINATORS

    @property
    def targets(self) -> list[Block]:
        """The blocks that a terminator can jump to, once for each edge."""
        return cast("list[Block]", [operand for operand in self.operands if operand.type is LABEL])

    @property
    def flags(self) -> frozenset[str]:
        return self._flags

    @flags.setter
    def flags(self, flags: Iterable[str]) -> None:
        self._flags = frozenset(flags)
        self._edited()

    def _edited(self, control_flow: bool = False) -> None:
        if self.parent is not None:
            self.parent.function.edited(control_flow)

    def _use(self, value: Value, change: int) -> None:
        if not isinstance(value, Constant):
            count = value.uses.get(self, 0) + change
            if count:
                value.uses[self] = count
            else:
                del value.uses[self]
        self._edited(value.type is LABEL)

    def _append_operand(self, value: Value) -> None:
        self.operands.append(value)
        self._use(value, +1)

    def set_operand(self, index: int, value: Value) -> None:
        self._use(value, +1)
        self._use(self.operands[index], -1)
        self.operands[index] = value

    def replace_operand(self, old: Value, new: Value) -> None:
        for index, operand in enumerate(self.operands):
            if operand is old:
                self.set_operand(index, new)

    def map_operands(self, mapping: Callable[[Value], Value]) -> None:
        """Replace each operand, and each incoming block of a PHI, by what `mapping` gives for it."""
        for index, operand in enumerate(self.operands):
            self.set_operand(index, mapping(operand))

    def clone(self, mapping: Callable[[Value], Value] = lambda value: value) -> Self:
        """A copy in no block, with mapped operands, the same flags and metadata and no debug records."""
        clone = copy.copy(self)
        Value.__init__(clone, self.type, self.name)
        clone.metadata, clone.debug_records = dict(self.metadata), ()
        clone._reset(map(mapping, self.operands))
        return clone

    def move_before(self, other: Instruction) -> None:
        """Put this instruction, which may be in no block yet, before `other`."""
        other.block.insert(self, before=other)

    def erase(self) -> None:
        """Take this instruction out of its block and stop using its operands."""
        self.block.remove(self)
        while self.operands:
            self._use(self.operands.pop(), -1)

    def replace_and_erase(self, value: Value) -> None:
        self.replace_all_uses_with(value)
        self.erase()

    def comes_before(self, other: Instruction) -> bool:
        """Whether this instruction stands before another one of its block."""
        self.block.number_instructions()
        return self.order < other.order

    def __repr__(self) -> str:
        return f"<%{self.name} = {self.opcode}>" if self.name else f"<{self.opcode}>"


class Binary(Instruction):
    left, right = _operand(0), _operand(1)

    def __init__(self, opcode: str, left: Value, right: Value, flags: Iterable[str] = ()) -> None:
        super().__init__(opcode, left.type, (left, right), flags)


class Compare(Instruction):
    """icmp or fcmp."""

    left, right = _operand(0), _operand(1)

    def __init__(
        self, opcode: str, predicate: str, left: Value, right: Value, flags: Iterable[str] = ()
    ) -> None:
        super().__init__(opcode, left.type.with_scalar(I1), (left, right), flags)
        self.predicate = predicate


class Cast(Instruction):
    value = _operand(0)

    def __init__(self, opcode: str, value: Value, type: Type, flags: Iterable[str] = ()) -> None:
        super().__init__(opcode, type, (value,), flags)


class Select(Instruction):
    condition, if_true, if_false = _operand(0), _operand(1), _operand(2)

    def __init__(self, condition: Value, if_true: Value, if_false: Value, flags: Iterable[str] = ()) -> None:
        super().__init__("select", if_true.type, (condition, if_true, if_false), flags)

    @property
    def extremum(self) -> str:
        """`smin` for `a < b ? a : b` on signed integers, and likewise for all `EXTREMA`; else empty."""
        test, arms = self.condition, self.operands[1:]
        is_order = isinstance(test, Compare) and test.opcode == "icmp" and test.predicate[0] in "su"
        if not is_order or test.operands not in (arms, arms[::-1]):
            return ""
        takes_less = (test.predicate[1] == "l") == (test.operands == arms)
        return test.predicate[0] + ("min" if takes_less else "max")


class Phi(Instruction):
    """A PHI. Its operands are the incoming values, one for each edge; `blocks` says where each comes from."""

    def __init__(
        self, type: Type, incoming: Iterable[tuple[Block, Value]] = (), flags: Iterable[str] = ()
    ) -> None:
        super().__init__("phi", type, (), flags)
        self.blocks: list[Block] = []
        for block, value in incoming:
            self.add_incoming(block, value)

    @property
    def incoming(self) -> list[tuple[Block, Value]]:
        return list(zip(self.blocks, self.operands, strict=True))

    def value_from(self, block: Block) -> Value:
        return self.operands[self.blocks.index(block)]

    def add_incoming(self, block: Block, value: Value) -> None:
        self.blocks.append(block)
        self._append_operand(value)

    def remove_incoming(self, block: Block) -> None:
        """Forget one edge from `block`."""
        index = self.blocks.index(block)
        del self.blocks[index]
        self._use(self.operands.pop(index), -1)

    def replace_block(self, old: Block, new: Block) -> None:
        self.blocks = [new if block is old else block for block in self.blocks]
        self._edited()

    def map_operands(self, mapping: Callable[[Value], Value]) -> None:
        super().map_operands(mapping)
        self.blocks = [cast("Block", mapping(block)) for block in self.blocks]

    def clone(self, mapping: Callable[[Value], Value] = lambda value: value) -> Self:
        clone = super().clone(mapping)
        clone.blocks = [cast("Block", mapping(block)) for block in self.blocks]
        return clone


class GetElementPtr(Instruction):
    pointer = _operand(0)

    def __init__(
        self, source_type: Type, pointer: Value, indices: Sequence[Value], flags: Iterable[str] = ()
    ) -> None:
        shape = next((index.type for index in indices if isinstance(index.type, VectorType)), pointer.type)
        super().__init__("getelementptr", shape.with_scalar(pointer.type.scalar), (pointer, *indices), flags)
        self.source_type = source_type

    @property
    def indices(self) -> list[Value]:
        return self.operands[1:]


class MemoryInstruction(Instruction):
    """A load or a store. `volatile` and `atomic` are among its flags."""

    pointer = _operand(-1)
    align: int | None = None
    ordering = ""  # Of an atomic access, as spelled.

    @property
    def accessed_type(self) -> Type:
        return self.operands[0].type if self.opcode == "store" else self.type

    @property
    def is_simple(self) -> bool:
        """Whether the access is neither volatile nor atomic."""
        return not self.flags


class Load(MemoryInstruction):
    def __init__(
        self, type: Type, pointer: Value, align: int | None = None, flags: Iterable[str] = ()
    ) -> None:
        super().__init__("load", type, (pointer,), flags)
        self.align = align


class Store(MemoryInstruction):
    value = _operand(0)

    def __init__(
        self, value: Value, pointer: Value, align: int | None = None, flags: Iterable[str] = ()
    ) -> None:
        super().__init__("store", VOID, (value, pointer), flags)
        self.align = align


class Alloca(Instruction):
    """A stack slot. Its only operand, if it has one, is the number of elements."""

    def __init__(
        self, allocated_type: Type, count: Value | None = None, align: int | None = None, type: Type = PTR
    ) -> None:
        super().__init__("alloca", type, () if count is None else (count,))
        self.allocated_type = allocated_type
        self.align = align
        self.prefix = ""  # `inalloca` or `swifterror`.


class Call(Instruction):
    """call, invoke or callbr. Operands: the callee, the arguments, those of bundles, the targets."""

    callee = _operand(0)

    def __init__(
        self, signature: FunctionType, callee: Value, arguments: Sequence[Value], flags: Iterable[str] = ()
    ) -> None:
        super().__init__("call", signature.result, (callee, *arguments), flags)
        self.signature = signature
        self.argument_attributes: tuple[str, ...] = ("",) * len(arguments)  # One text for each argument.
        self.tail = ""  # `tail`, `musttail` or `notail`.
        self.prefix = ""  # The calling convention and the result's attributes.
        self.suffix = ""  # The call's attribute group.
        self.trailer: tuple[str, ...] = ("",)  # The text around the operands that follow the arguments.

    @property
    def arguments(self) -> list[Value]:
        return self.operands[1 : 1 + len(self.argument_attributes)]

    @property
    def callee_name(self) -> str:
        """The name of the called function; empty for an indirect call or inline assembly."""
        return self.operands[0].name if isinstance(self.operands[0], Global) else ""

    @property
    def intrinsic(self) -> str:
        """`smax` for a call of `llvm.smax.i32`, `lifetime` for `llvm.lifetime.start.p0`, else empty."""
        name = self.callee_name
        return name.split(".")[1] if name.startswith("llvm.") else ""

    def set_trailer(self, pieces: Sequence[str], operands: Iterable[Value]) -> None:
        self.trailer = tuple(pieces)
        for operand in operands:
            self._append_operand(operand)


class ExtractValue(Instruction):
    def __init__(self, aggregate: Value, path: Sequence[int]) -> None:
        type = aggregate.type
        for index in path:
            type = member_type(type, index)
        super().__init__("extractvalue", type, (aggregate,))
        self.path = tuple(path)


class InsertValue(Instruction):
    def __init__(self, aggregate: Value, member: Value, path: Sequence[int]) -> None:
        super().__init__("insertvalue", aggregate.type, (aggregate, member))
        self.path = tuple(path)


class Branch(Instruction):
    """`Branch(target)` or `Branch(condition, if_true, if_false)`."""

    def __init__(self, *operands: Value) -> None:
        super().__init__("br", VOID, operands)

    @property
    def condition(self) -> Value | None:
        return self.operands[0] if len(self.operands) == 3 else None


class Switch(Instruction):
    value, default = _operand(0), _operand(1)

    def __init__(self, value: Value, default: Block, cases: Iterable[tuple[Value, Block]]) -> None:
        super().__init__("switch", VOID, (value, default, *(part for case in cases for part in case)))

    @property
    def cases(self) -> list[tuple[ConstantInt, Block]]:
        pairs = zip(self.operands[2::2], self.operands[3::2], strict=True)
        return cast("list[tuple[ConstantInt, Block]]", list(pairs))


class Opaque(Instruction):
    """A rare instruction, carried through as text around its operands and assumed to do anything."""

    def __init__(self, opcode: str, type: Type, pieces: Sequence[str], operands: Sequence[Value]) -> None:
        super().__init__(opcode, type, operands)
        self.pieces = tuple(pieces)

"""Create instructions at an insertion point."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from polyscop.ir.function import AnyInstruction, Block, Function
from polyscop.ir.instructions import (
    Alloca,
    Binary,
    Branch,
    Call,
    Cast,
    Compare,
    GetElementPtr,
    Instruction,
    Load,
    Opaque,
    Phi,
    Select,
    Store,
)
from polyscop.ir.module import Module
from polyscop.ir.types import I32, I64, VOID, FloatType, FunctionType, IntType, PointerType, Type, VectorType
from polyscop.ir.values import Constant, ConstantAggregate, ConstantInt, Poison, Value, constant

PURE = ("nounwind", "willreturn", "speculatable", "memory(none)")
_RIGHT_IDENTITY = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "mul": 1, "and": -1}


def mangle(type: Type) -> str:
    """How a type is spelled in the name of an overloaded intrinsic."""
    if isinstance(type, VectorType):
        return f"v{type.count}{mangle(type.element)}"
    if isinstance(type, FloatType):
        return {"bfloat": "bf16", "ppc_fp128": "ppcf128"}.get(type.name, f"f{type.bits}")
    return f"p{type.address_space}" if isinstance(type, PointerType) else str(type)


class Builder:
    """Creates instructions and inserts them before `position`, or at the end of `block` if that is None."""

    def __init__(self, block: Block, position: Instruction | None = None) -> None:
        self.block, self.position = block, position
        self.debug_location = position.metadata.get("dbg") if position else None

    @staticmethod
    def before(instruction: Instruction) -> Builder:
        return Builder(instruction.block, instruction)

    def move_to_end(self, block: Block) -> None:
        self.block, self.position = block, None

    @property
    def function(self) -> Function:
        return self.block.function

    @property
    def module(self) -> Module:
        return self.block.function.module

    def insert(self, instruction: AnyInstruction, name: str = "") -> AnyInstruction:
        instruction.name = name or instruction.name
        if self.debug_location:
            instruction.metadata.setdefault("dbg", self.debug_location)
        return self.block.insert(instruction, self.position)

    def binary(
        self, opcode: str, left: Value, right: Value | int, flags: Iterable[str] = (), name: str = ""
    ) -> Value:
        """Insert a binary operation. If `right` is the operation's identity, return `left` instead."""
        right = constant(left.type, right) if isinstance(right, int) else right
        if isinstance(right, ConstantInt) and right.value == _RIGHT_IDENTITY.get(opcode):
            return left
        return self.insert(Binary(opcode, left, right, flags), name)

    def compare(self, predicate: str, left: Value, right: Value | int, name: str = "") -> Value:
        """Insert an icmp or an fcmp, by the type of the operands."""
        right = constant(left.type, right) if isinstance(right, int) else right
        opcode = "fcmp" if isinstance(left.type.scalar, FloatType) else "icmp"
        return self.insert(Compare(opcode, predicate, left, right), name)

    def select(self, condition: Value, if_true: Value, if_false: Value, name: str = "") -> Value:
        return self.insert(Select(condition, if_true, if_false), name)

    def cast(self, opcode: str, value: Value, type: Type, name: str = "") -> Value:
        return value if value.type == type else self.insert(Cast(opcode, value, type), name)

    def resize(self, value: Value, type: Type, signed: bool = True) -> Value:
        """Truncate or extend an integer, or each lane of a vector of them."""
        if isinstance(value, ConstantInt):
            return ConstantInt.get(type, value.value if signed else value.unsigned)
        source, target = value.type.scalar, type.scalar
        assert isinstance(source, IntType) and isinstance(target, IntType)
        return self.cast("trunc" if target.bits < source.bits else "sext" if signed else "zext", value, type)

    def fence(self) -> None:
        """Insert a fence that keeps LLVM from reasoning about memory across it. It costs no instruction."""
        self.insert(Opaque("fence", VOID, ['syncscope("singlethread") seq_cst'], []))

    def freeze(self, value: Value) -> Value:
        return self.insert(Instruction("freeze", value.type, (value,)))

    def gep(
        self, type: Type, pointer: Value, *indices: Value | int, flags: Iterable[str] = (), name: str = ""
    ) -> Value:
        values = [constant(I64, index) if isinstance(index, int) else index for index in indices]
        return self.insert(GetElementPtr(type, pointer, values, flags), name)

    def load(self, type: Type, pointer: Value, align: int | None = None, name: str = "") -> Load:
        return self.insert(Load(type, pointer, align), name)

    def store(self, value: Value, pointer: Value, align: int | None = None) -> Store:
        return self.insert(Store(value, pointer, align))

    def alloca(self, type: Type, name: str = "", align: int | None = None) -> Alloca:
        """Add a stack slot to the entry block, where LLVM can turn it into registers."""
        slot = Alloca(type, align=align)
        slot.name = name
        return self.function.entry.insert(slot, self.function.entry.first)

    def phi(self, type: Type, incoming: Iterable[tuple[Block, Value]] = (), name: str = "") -> Phi:
        """Insert a PHI at the start of the block."""
        phi = Phi(type, incoming)
        phi.name = name
        return self.block.insert(phi, self.block.first)

    def call(self, callee: Function, *arguments: Value, name: str = "") -> Call:
        return self.insert(Call(callee.signature, callee, arguments), name)

    def intrinsic(
        self,
        name: str,
        result: Type,
        *arguments: Value,
        overloads: Sequence[Type] | None = None,
        attributes: Iterable[str] = PURE,
    ) -> Call:
        """Call `llvm.NAME`, overloaded on the first argument's type unless `overloads` says otherwise."""
        suffixes = map(mangle, [arguments[0].type] if overloads is None else overloads)
        signature = FunctionType(result, tuple(argument.type for argument in arguments))
        callee = self.module.declare(".".join(["llvm", name, *suffixes]), signature, attributes)
        return self.call(callee, *arguments)

    def extract_element(self, vector: Value, lane: Value | int) -> Value:
        index = constant(I64, lane) if isinstance(lane, int) else lane
        return self.insert(Instruction("extractelement", vector.type.scalar, (vector, index)))

    def insert_element(self, vector: Value, value: Value, lane: int) -> Value:
        return self.insert(Instruction("insertelement", vector.type, (vector, value, constant(I64, lane))))

    def shuffle(self, first: Value, lanes: Sequence[int], second: Value | None = None) -> Value:
        mask = ConstantAggregate.get(VectorType(len(lanes), I32), [constant(I32, lane) for lane in lanes])
        operands = (first, second or Poison.get(first.type), mask)
        return self.insert(Instruction("shufflevector", mask.type.with_scalar(first.type.scalar), operands))

    def splat(self, value: Value, lanes: int) -> Value:
        type = VectorType(lanes, value.type)
        if isinstance(value, Constant):
            return ConstantAggregate.get(type, [value] * lanes)
        return self.shuffle(self.insert_element(Poison.get(type), value, 0), [0] * lanes)

    def jump(self, target: Block) -> Branch:
        return self.insert(Branch(target))

    def branch(self, condition: Value, if_true: Block, if_false: Block) -> Branch:
        return self.insert(Branch(condition, if_true, if_false))

    def ret(self, *value: Value) -> Instruction:
        return self.insert(Instruction("ret", VOID, value))

    def unreachable(self) -> Instruction:
        return self.insert(Instruction("unreachable", VOID))

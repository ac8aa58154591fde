"""Read the instructions of one function."""

import re
from collections.abc import Callable, Iterator
from typing import cast

from polyscop.ir.function import Block, Function
from polyscop.ir.instructions import (
    FLAGS,
    Alloca,
    Binary,
    Branch,
    Call,
    Cast,
    Compare,
    DebugRecord,
    ExtractValue,
    GetElementPtr,
    InsertValue,
    Instruction,
    Load,
    MemoryInstruction,
    Opaque,
    Phi,
    Select,
    Store,
    Switch,
)
from polyscop.ir.names import local_name, quote
from polyscop.ir.syntax import BINARIES, CASTS, Cursor
from polyscop.ir.types import I1, LABEL, METADATA, PTR, TOKEN, VOID, FunctionType, StructType, Type
from polyscop.ir.values import Constant, Value

_LABEL = re.compile(r'("[^"]*"|[^\s"]+):')
_ATTACHMENT = re.compile(r", !([-\w.$\\]+) (!\d+|!DIExpression\([^()]*\))$")
_FLAGS = frozenset(FLAGS)


class _LocalValues:
    """The values of a function by spelling. One that is used before its definition gets a stand-in."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.values: dict[str, Value] = {}
        self.unnamed = 0
        for argument in function.parameters:
            self.values[f"%{quote(argument.name)}" if argument.name else f"%{self.unnamed}"] = argument
            self.unnamed += not argument.name

    def lookup(self, spelling: str, type: Type) -> Value:
        if spelling not in self.values:
            is_block = type is LABEL
            self.values[spelling] = Block(self.function, local_name(spelling)) if is_block else Value(type)
        return self.values[spelling]

    def block(self, spelling: str) -> Block:
        return cast(Block, self.lookup(spelling, LABEL))

    def define(self, spelling: str, instruction: Instruction) -> None:
        instruction.name = local_name(spelling)
        if spelling in self.values:
            self.values[spelling].replace_all_uses_with(instruction)
        self.values[spelling] = instruction


def read_body(function: Function, lines: list[str]) -> None:
    scope = _LocalValues(function)
    blocks = [] if _LABEL.match(lines[0]) else [scope.block(f"%{scope.unnamed}")]
    records: list[DebugRecord] = []
    for line in _logical_lines(lines):
        if label := _LABEL.match(line):
            blocks.append(scope.block(f"%{label[1]}"))
        elif line.startswith("    #dbg_"):
            pieces, values = Cursor(function.module, line, scope.lookup).template()
            records.append(DebugRecord(tuple(pieces), tuple(values)))
        else:
            instruction = blocks[-1].insert(_read_instruction(scope, line))
            instruction.debug_records, records = tuple(records), []
    function.blocks = blocks
    taken = function.module.taken_labels.get(function.text, ())
    function.taken_blocks = {spelling: scope.block(spelling) for spelling in taken}


def _logical_lines(lines: list[str]) -> Iterator[str]:
    """Join the lines of a switch, invoke or landingpad, and drop blank lines and comments."""
    pending: list[str] = []
    for line in lines:
        if line.startswith("  ]") or (line.startswith("   ") and not line.startswith("    #dbg_")):
            pending.append(line.strip())
        elif line and not line.lstrip().startswith(";"):
            if pending:
                yield " ".join(pending)
            pending = [line]
    yield " ".join(pending)


def _read_instruction(scope: _LocalValues, line: str) -> Instruction:
    attachments = []
    while found := _ATTACHMENT.match(line, max(line.rfind(", !"), 0)):
        attachments.append((found[1], found[2]))
        line = line[: found.start()]
    cursor = Cursor(scope.function.module, line, scope.lookup)
    spelling = cursor.take() if cursor.peek(1) == "=" else ""
    cursor.accept("=")
    tail = cursor.take() if cursor.peek().endswith("tail") else ""
    opcode = cursor.take()
    if opcode in _READERS:
        flags = []
        while cursor.peek() in _FLAGS:
            flags.append(cursor.take())
        instruction = _READERS[opcode](cursor, opcode)
        instruction.flags = frozenset(flags)
    else:
        instruction = _opaque(cursor, opcode)
    if isinstance(instruction, Call):
        instruction.tail = tail
    instruction.metadata = dict(reversed(attachments))
    if spelling:
        scope.define(spelling, instruction)
    return instruction


def _operands(cursor: Cursor) -> list[Value]:
    """Read typed values for as long as they follow each other."""
    operands = []
    while cursor.at_type():
        operands.append(cursor.typed_value())
        cursor.accept(",")
    return operands


def _pair(cursor: Cursor) -> tuple[Value, Value]:
    left, _ = cursor.typed_value(), cursor.take()
    return left, cursor.value(left.type)


def _alignment(cursor: Cursor) -> int | None:
    cursor.accept(",")
    return int(cursor.take()) if cursor.accept("align") else None


def _cast(cursor: Cursor, opcode: str) -> Instruction:
    value, _ = cursor.typed_value(), cursor.take()
    return Cast(opcode, value, cursor.type())


def _phi(cursor: Cursor, _: str) -> Instruction:
    phi = Phi(cursor.type())
    while cursor.accept("["):
        value, _, block, _ = cursor.value(phi.type), cursor.take(), cursor.value(LABEL), cursor.take()
        phi.add_incoming(cast(Block, block), value)
        cursor.accept(",")
    return phi


def _getelementptr(cursor: Cursor, _: str) -> Instruction:
    source_type, _ = cursor.type(), cursor.take()
    pointer, *indices = _operands(cursor)
    return GetElementPtr(source_type, pointer, indices)


def _memory(cursor: Cursor, opcode: str) -> Instruction:
    instruction: MemoryInstruction
    if opcode == "load":
        type, _ = cursor.type(), cursor.take()
        instruction = Load(type, cursor.typed_value())
    else:
        value, _ = cursor.typed_value(), cursor.take()
        instruction = Store(value, cursor.typed_value())
    instruction.ordering = " ".join(cursor.words(until=lambda: cursor.peek() in (",", "")))
    instruction.align = _alignment(cursor)
    return instruction


def _alloca(cursor: Cursor, _: str) -> Instruction:
    prefix = cursor.words(until=cursor.at_type)
    allocated_type = cursor.type()
    count = cursor.typed_value() if cursor.accept(",") and cursor.at_type() else None
    align = _alignment(cursor)
    cursor.accept(",")
    alloca = Alloca(allocated_type, count, align, cursor.pointer_type())
    alloca.prefix = " ".join(prefix)
    return alloca


def _call(cursor: Cursor, opcode: str) -> Instruction:
    prefix = cursor.words(until=cursor.at_type)
    result = cursor.type()
    signature = cursor.signature(result) if cursor.peek() == "(" else None
    callee, _ = cursor.value(PTR), cursor.take()
    arguments, attributes = [], []
    for _item in cursor.items(")"):
        type = cursor.type()
        if type is METADATA and cursor.at_type():
            start, _value = cursor.position, cursor.typed_value()
            attributes.append("")
            arguments.append(cast(Value, Constant.spelled(type, cursor.since(start))))
        else:
            attributes.append(" ".join(cursor.words(until=cursor.at_value)))
            arguments.append(cursor.value(type))
    call = Call(signature or FunctionType(result, tuple(a.type for a in arguments)), callee, arguments)
    call.opcode, call.prefix, call.argument_attributes = opcode, " ".join(prefix), tuple(attributes)
    call.suffix = " ".join(cursor.words(until=lambda: cursor.peek() in ("", "[", "to")))
    call.set_trailer(*cursor.template())
    return call


def _aggregate(cursor: Cursor, opcode: str) -> Instruction:
    operands = _operands(cursor)
    path = [int(index) for index in cursor.rest().split(",")]
    if opcode == "extractvalue":
        return ExtractValue(operands[0], path)
    return InsertValue(operands[0], operands[1], path)


def _switch(cursor: Cursor, _: str) -> Instruction:
    value, _, default, _ = cursor.typed_value(), cursor.take(), cursor.typed_value(), cursor.take()
    parts = _operands(cursor)
    cases = zip(parts[::2], cast(list[Block], parts[1::2]), strict=True)
    return Switch(value, cast(Block, default), cases)


def _plain(cursor: Cursor, opcode: str) -> Instruction:
    operands = [] if cursor.accept("void") else _operands(cursor)
    if opcode in ("ret", "unreachable"):
        return Instruction(opcode, VOID, operands)
    type = operands[0].type
    if opcode == "extractelement":
        type = type.scalar
    elif opcode == "shufflevector":
        type = operands[2].type.with_scalar(type.scalar)
    return Instruction(opcode, type, operands)


def _opaque(cursor: Cursor, opcode: str) -> Instruction:
    start = cursor.position
    type: Type = TOKEN if opcode in ("catchpad", "cleanuppad", "catchswitch") else VOID
    if opcode == "va_arg":
        cursor.typed_value()
        cursor.take()
    if opcode in ("va_arg", "landingpad"):
        type = cursor.type()
    cursor.position = start
    pieces, operands = cursor.template()
    if opcode == "atomicrmw":
        type = operands[1].type
    elif opcode == "cmpxchg":
        type = StructType((operands[1].type, I1))
    return Opaque(opcode, type, pieces, operands)


_Reader = Callable[[Cursor, str], Instruction]
_READERS: dict[str, _Reader] = {
    **dict.fromkeys(BINARIES, lambda cursor, opcode: Binary(opcode, *_pair(cursor))),
    **dict.fromkeys(("icmp", "fcmp"), lambda cursor, opcode: Compare(opcode, cursor.take(), *_pair(cursor))),
    **dict.fromkeys(CASTS, _cast),
    **dict.fromkeys(("load", "store"), _memory),
    **dict.fromkeys(("call", "invoke", "callbr"), _call),
    **dict.fromkeys(("extractvalue", "insertvalue"), _aggregate),
    **dict.fromkeys("fneg freeze extractelement insertelement shufflevector ret unreachable".split(), _plain),
    "select": lambda cursor, _: Select(*_operands(cursor)[:3]),  # type: ignore[arg-type]
    "br": lambda cursor, _: Branch(*_operands(cursor)),
    "phi": _phi,
    "getelementptr": _getelementptr,
    "alloca": _alloca,
    "switch": _switch,
}

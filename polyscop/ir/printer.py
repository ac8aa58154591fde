"""Print IR as text that LLVM and our own reader both accept."""

import re
from collections.abc import Iterable, Sequence

from polyscop.ir.function import Function
from polyscop.ir.instructions import (
    FLAGS,
    Alloca,
    Binary,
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
    Switch,
)
from polyscop.ir.module import GlobalVariable, Module
from polyscop.ir.names import BLOCK_ADDRESS, quote
from polyscop.ir.types import VOID, PointerType
from polyscop.ir.values import Constant, Poison, Value


def print_module(module: Module) -> str:
    lines = list(module.header)
    lines += [value.line for value in module.globals.values() if isinstance(value, GlobalVariable)]
    for value in module.globals.values():
        if isinstance(value, Function):
            lines += ["", print_function(value)]
    lines += [f"attributes {group} = {{ {text} }}" for group, text in module.attribute_groups.items()]
    lines += module.named_metadata
    lines += [f"{reference} = {text}" for reference, text in module.metadata.items()]
    text = "\n".join(lines) + "\n"
    return _relabel_block_addresses(module, text) if module.taken_labels else text


def print_function(function: Function) -> str:
    return FunctionPrinter(function).text()


def _relabel_block_addresses(module: Module, text: str) -> str:
    """Update the `blockaddress` constants in `text`, as edits may have renumbered or deleted blocks."""
    printers = {f.text: FunctionPrinter(f) for f in module.functions if f.taken_blocks}

    def relabel(found: re.Match[str]) -> str:
        if found[1] not in printers:
            return found[0]
        printer = printers[found[1]]
        label = printer.spellings.get(printer.function.taken_blocks[found[2]])
        return f"blockaddress({found[1]}, {label})" if label else "inttoptr (i32 1 to ptr)"

    return BLOCK_ADDRESS.sub(relabel, text)


def _join(*words: object) -> str:
    return " ".join(str(word) for word in words if word)


class FunctionPrinter:
    """Gives each value of a function a spelling of its own, and prints with those."""

    def __init__(self, function: Function) -> None:
        self.function = function
        values: list[Value] = list(function.parameters)
        if function.unparsed_body is None:
            for block in function.blocks:
                values += [block, *(instruction for instruction in block if instruction.type != VOID)]
        self.spellings = self._spell(values)

    @staticmethod
    def _spell(values: list[Value]) -> dict[Value, str]:
        taken = {value.name for value in values}
        counts: dict[str, int] = {}
        spellings = {}
        for value in values:
            count = counts.get(value.name, 0)
            name = value.name
            if count and value.name:
                while (name := f"{value.name}.{count}") in taken:
                    count += 1
                taken.add(name)
            counts[value.name] = count + 1
            spellings[value] = f"%{quote(name)}" if name else f"%{count}"
        return spellings

    def text(self) -> str:
        function = self.function
        has_body = not function.is_declaration
        parameters = [_join(a.type, *a.attributes, has_body and self.spell(a)) for a in function.parameters]
        parameters += ["..."] * function.signature.variadic
        header = _join(
            "define" if has_body else "declare",
            function.prefix,
            function.signature.result,
            f"{function.text}({', '.join(parameters)})",
            function.suffix,
        )
        if not has_body:
            return header
        return "\n".join([f"{header} {{", *(function.unparsed_body or self._body()), "}"])

    def _body(self) -> list[str]:
        lines = []
        for block in self.function.blocks:
            lines.append(f"{self.spell(block)[1:]}:")
            records: list[DebugRecord] = []
            for instruction in block:
                records += instruction.debug_records
                if not isinstance(instruction, Phi):  # No record may stand before a PHI.
                    lines += [f"    {self._record(record)}" for record in records]
                    records.clear()
                lines.append(f"  {self.instruction(instruction)}")
        return lines

    def spell(self, value: Value) -> str:
        if isinstance(value, Constant):
            return value.text
        assert value in self.spellings, f"{value!r} is used in {self.function.text} but not defined there"
        return self.spellings[value]

    def _typed(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{value.type} {self.spell(value)}" for value in values)

    def _fill(self, pieces: Sequence[str], values: Iterable[Value]) -> str:
        return pieces[0] + "".join(self.spell(v) + text for v, text in zip(values, pieces[1:], strict=True))

    def _record(self, record: DebugRecord) -> str:
        return self._fill(record.pieces, map(self._survivor, record.values))

    def _survivor(self, value: Value) -> Value:
        """What stands for `value` now that it may have been replaced or deleted."""
        current: Value | None = value
        seen = set()
        while current is not None and current not in seen:
            if isinstance(current, Constant) or current in self.spellings:
                return current
            seen.add(current)
            current = current.replacement
        return Poison.get(value.type)

    def instruction(self, instruction: Instruction) -> str:
        result = instruction.type != VOID and f"{self.spell(instruction)} ="
        flags = [flag for flag in FLAGS if flag in instruction.flags] if instruction.flags else []
        tail = isinstance(instruction, Call) and instruction.tail
        text = _join(result, tail, instruction.opcode, *flags, self._operands(instruction))
        return text + "".join(f", !{kind} {node}" for kind, node in instruction.metadata.items())

    def _operands(self, instruction: Instruction) -> str:
        operands = instruction.operands
        match instruction:
            case Binary() | Compare():
                predicate = isinstance(instruction, Compare) and instruction.predicate
                return _join(predicate, f"{self._typed(operands[:1])}, {self.spell(operands[1])}")
            case Cast():
                return f"{self._typed(operands)} to {instruction.type}"
            case GetElementPtr():
                return f"{instruction.source_type}, {self._typed(operands)}"
            case MemoryInstruction():
                loaded = isinstance(instruction, Load) and f"{instruction.type},"
                align = f", align {instruction.align}" if instruction.align else ""
                return _join(loaded, self._typed(operands), instruction.ordering) + align
            case Phi():
                pairs = (f"[ {self.spell(v)}, {self.spell(block)} ]" for block, v in instruction.incoming)
                return f"{instruction.type} {', '.join(pairs)}"
            case Call():
                return self._call(instruction)
            case Alloca():
                return self._alloca(instruction)
            case ExtractValue() | InsertValue():
                return ", ".join([self._typed(operands), *map(str, instruction.path)])
            case Switch():
                return f"{self._typed(operands[:2])} [ {' '.join(map(self._typed, instruction.cases))} ]"
            case Opaque():
                return self._fill(instruction.pieces, operands)
        return "void" if instruction.opcode == "ret" and not operands else self._typed(operands)

    def _call(self, call: Call) -> str:
        arguments = ", ".join(
            _join(value.type, attributes, self.spell(value))
            for value, attributes in zip(call.arguments, call.argument_attributes, strict=True)
        )
        return _join(
            call.prefix,
            call.signature if call.signature.variadic else call.type,
            f"{self.spell(call.callee)}({arguments})",
            call.suffix,
            self._fill(call.trailer, call.operands[1 + len(call.argument_attributes) :]),
        )

    def _alloca(self, alloca: Alloca) -> str:
        assert isinstance(alloca.type, PointerType)
        parts = (
            _join(alloca.prefix, alloca.allocated_type),
            self._typed(alloca.operands),
            alloca.align and f"align {alloca.align}",
            alloca.type.address_space and f"addrspace({alloca.type.address_space})",
        )
        return ", ".join(str(part) for part in parts if part)

"""Source locations and variable names, from debug info where there is any."""

import os
import re
from dataclasses import dataclass
from itertools import pairwise

from polyscop.ir.function import Block, Function
from polyscop.ir.instructions import Cast, DebugRecord, Instruction, Phi
from polyscop.ir.module import GlobalVariable, MetadataNode, Module
from polyscop.ir.names import quote, unquote
from polyscop.ir.values import Value
from polyscop.support.diagnostics import Location

_SUBPROGRAM = re.compile(r"!dbg (!\d+)")
_GIVEN_NAME = "polyscop.name"
# The end of a debug record: its variable, the bit offset of a fragment, and its location.
DESCRIBED = re.compile(r", (!\d+), !DIExpression\((?:DW_OP_LLVM_fragment, (\d+), \d+)?\), (!\d+)\)")


@dataclass(frozen=True, slots=True)
class SourceVariable:
    """A variable of the source program."""

    name: str
    type: str  # A reference to its debug type, for `Module.node`.
    in_memory: bool  # The IR value is the variable's address rather than its value.
    is_inlined: bool = False
    field: int | None = None  # If the IR value is only a part of the variable, its offset in bytes.


def text_field(node: MetadataNode, key: str) -> str:
    return unquote(node.fields.get(key, '""'))


def subprogram(function: Function) -> MetadataNode:
    """The function's debug description; empty without debug info."""
    found = _SUBPROGRAM.search(function.suffix)
    return function.module.node(found and found[1])


def source_name(function: Function) -> str:
    """The name that the user gave the function, without mangling."""
    return text_field(subprogram(function), "name") or function.name


def compilation_folder(function: Function) -> str:
    """Where the compiler ran; empty without debug info."""
    unit = function.module.node(subprogram(function).fields.get("unit"))
    return text_field(function.module.node(unit.fields.get("file")), "directory")


def _file(function: Function, scope: MetadataNode) -> str:
    """The path of the file that `scope` is in: absolute, or relative to where the compiler ran."""
    file = function.module.node(scope.fields.get("file"))
    name, folder = text_field(file, "filename"), text_field(file, "directory")
    return name if folder == compilation_folder(function) else os.path.join(folder, name)


def resolve_location(function: Function, reference: str | None) -> Location | None:
    """The source position of a `!DILocation`. Code inlined from another file is placed at its call."""
    module = function.module
    home = _file(function, subprogram(function))
    node = module.node(reference)
    while node.kind == "DILocation":
        file, line = _file(function, module.node(node.fields["scope"])), int(node.fields.get("line", 0))
        if line and (file == home or "inlinedAt" not in node.fields):
            return Location(file, line, int(node.fields.get("column", 0)), function.name)
        node = module.node(node.fields.get("inlinedAt"))
    return None


def block_location(block: Block) -> Location:
    """The first source position in the block, else the block itself."""
    function = block.function
    found = (resolve_location(function, instruction.metadata.get("dbg")) for instruction in block)
    place = next(filter(None, found), None)
    if place is not None:
        return place
    return Location(function.module.name, function=function.name, block=block.label)


def location(instruction: Instruction) -> Location:
    found = resolve_location(instruction.function, instruction.metadata.get("dbg"))
    return found or block_location(instruction.block)


def describe_outlined(function: Function, home: Function) -> None:
    """Make the locations in code that was moved out of `home` valid again, as if it were inlined there."""
    module, fields = function.module, subprogram(home).fields
    shared = "".join(f"{key}: {fields[key]}, " for key in ("file", "line", "unit") if key in fields)
    own = module.add_metadata(
        f'distinct !DISubprogram(name: "polyscop.outlined", {shared}'
        "type: !DISubroutineType(types: !{null}), flags: DIFlagArtificial, "
        "spFlags: DISPFlagLocalToUnit | DISPFlagDefinition | DISPFlagOptimized)"
    )
    function.suffix += f" !dbg {own}"
    moved: dict[str | None, str] = {None: module.add_metadata(f"!DILocation(line: 0, scope: {own})")}
    for instruction in function.instructions():
        chain = [instruction.metadata.get("dbg")]
        while chain[-1] not in moved:
            chain.append(module.node(chain[-1]).fields.get("inlinedAt"))
        for call, place in pairwise(reversed(chain)):
            changed = module.node(place).fields | {"inlinedAt": moved[call]}
            text = ", ".join(f"{key}: {value}" for key, value in changed.items())
            moved[place] = module.add_metadata(f"!DILocation({text})")
        instruction.metadata["dbg"] = moved[chain[0]]


def name_argument(function: Function, argument: Value, name: str) -> None:
    """Make `argument` a source variable of a function that has been through `describe_outlined`."""
    first = function.entry.instructions[0]
    place, spelled = first.metadata["dbg"], quote(name).strip('"')
    scope = function.module.node(place).fields["scope"]
    variable = function.module.add_metadata(f'!DILocalVariable(name: "{spelled}", scope: {scope})')
    pieces = (f"#dbg_value({argument.type} ", f", {variable}, !DIExpression(), {place})")
    first.debug_records += (DebugRecord(pieces, (argument,)),)


def variables(function: Function) -> dict[Value, SourceVariable]:
    """The first source variable that each value stands for; inlined code and parts of structs come last."""
    if variables not in function.cache:
        module = function.module
        own: dict[Value, SourceVariable] = {}
        inlined: dict[Value, SourceVariable] = {}
        for record in (r for instruction in function.instructions() for r in instruction.debug_records):
            found = DESCRIBED.fullmatch(record.pieces[-1])
            if found and len(record.values) == 1:
                node, value = module.node(found[1]), record.values[0]
                if type(value) is Value:  # The reader's stand-in for a value that is defined later.
                    value = value.replacement or value
                name = text_field(node, "name")
                if name and "DIFlagArtificial" not in node.fields.get("flags", ""):
                    in_memory, is_inlined = (
                        "declare" in record.pieces[0],
                        "inlinedAt" in module.node(found[3]).fields,
                    )
                    field = int(found[2]) // 8 if found[2] else None
                    variable = SourceVariable(name, node.fields.get("type", ""), in_memory, is_inlined, field)
                    (own if field is None and not is_inlined else inlined).setdefault(value, variable)
        function.cache[variables] = inlined | _fortran_variables(function, own) | own
    return function.cache[variables]


def is_fortran(function: Function) -> bool:
    return "Fortran" in function.module.node(subprogram(function).fields.get("unit")).fields.get(
        "language", ""
    )


def give_name(instruction: Instruction, name: str) -> None:
    """Name a value for which debug info has no variable, such as the bound of a Fortran array."""
    if name:
        spelled = quote(name).strip('"')
        instruction.metadata[_GIVEN_NAME] = instruction.function.module.add_metadata(f'!{{!"{spelled}"}}')


def given_name(instruction: Instruction) -> str:
    names = instruction.function.module.node(instruction.metadata.get(_GIVEN_NAME)).elements
    return unquote(names[0].removeprefix("!")) if names else ""


def fortran_globals(module: Module, variable: GlobalVariable) -> dict[int, SourceVariable]:
    """The source's variables in a global, by their offsets in bytes."""
    found = {}
    for expression in map(module.node, _SUBPROGRAM.findall(variable.line)):
        node = module.node(expression.fields.get("var"))
        offset = re.search(r"plus_uconst, (\d+)", expression.fields.get("expr", ""))
        described = SourceVariable(text_field(node, "name"), node.fields.get("type", ""), in_memory=True)
        found[int(offset[1]) if offset else 0] = described
    return found


def _fortran_variables(function: Function, known: dict[Value, SourceVariable]) -> dict[Value, SourceVariable]:
    """The values that `give_name` has named, and the globals, whose symbols are mangled.

    Also the wide counters of `do concurrent`, of which only the truncations are among the `known`.
    """
    if not is_fortran(function):
        return {}
    module = function.module
    found: dict[Value, SourceVariable] = {
        value.value: variable
        for value, variable in known.items()
        if isinstance(value, Cast) and value.opcode == "trunc" and isinstance(value.value, Phi)
    }
    for each in (each for each in module.globals.values() if isinstance(each, GlobalVariable)):
        if list(members := fortran_globals(module, each)) == [0]:
            found[each] = members[0]
    for instruction in function.instructions():
        if name := given_name(instruction):
            found[instruction] = SourceVariable(name, "", in_memory=False)
    return found


def source_variable(function: Function, value: Value) -> str:
    """The user's name for a value, else its name in the IR, which may be empty."""
    variable = variables(function).get(value)
    return variable.name if variable else value.name

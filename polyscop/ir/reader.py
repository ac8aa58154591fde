"""Read LLVM's canonical text, as `native` prints it, into a Module."""

import re
from collections.abc import Iterator
from functools import partial

from polyscop.ir.body_reader import read_body
from polyscop.ir.function import Argument, Function
from polyscop.ir.layout import DataLayout
from polyscop.ir.module import GlobalVariable, Module
from polyscop.ir.names import BLOCK_ADDRESS, local_name, unquote
from polyscop.ir.syntax import Cursor
from polyscop.ir.types import PTR, FunctionType, Type
from polyscop.ir.values import Constant

_DEFINITION = re.compile(r'([%@!](?:"[^"]*"|\S+)) = (.*)')


def read_module(text: str, name: str = "") -> Module:
    """Parse a module's canonical text. `name` is the file that locations name without debug info."""
    module = Module(name)
    lines = iter(text.split("\n"))
    for line in lines:
        if line.startswith(("define ", "declare ")):
            function = read_function(module, line, lines)
            module.globals[function.text] = function
        elif line.startswith("attributes "):
            _, group, _, _, body = line.split(" ", 4)
            module.attribute_groups[group] = body[:-1].strip()
        elif found := _DEFINITION.fullmatch(line):
            _read_definition(module, found[1], found[2], line)
        elif line and line[0] != ";":
            module.header.append(line)
            if line.startswith("target datalayout"):
                module.layout = DataLayout(line.split('"')[1])
    for owner, block in BLOCK_ADDRESS.findall(text):
        module.taken_labels.setdefault(owner, []).append(block)
    return module


def _read_definition(module: Module, spelling: str, definition: str, line: str) -> None:
    if spelling[0] == "%":
        module.header.append(line)
        module.type_definitions[spelling] = definition.removeprefix("type ")
    elif spelling[0] == "@":
        module.globals[spelling] = _read_variable(module, spelling, definition, line)
    elif spelling[1:].isdigit():
        module.metadata[spelling] = definition
    else:
        module.named_metadata.append(line)


def _address_type(module: Module, words: list[str]) -> Type:
    """The type of the address of a global that has these keywords."""
    spaces = (Cursor(module, word).pointer_type() for word in words if word.startswith("addrspace"))
    return next(spaces, PTR)


def _read_variable(module: Module, spelling: str, definition: str, line: str) -> GlobalVariable:
    cursor = Cursor(module, definition)
    keywords = cursor.words(until=cursor.at_type)
    variable = GlobalVariable(_address_type(module, keywords), unquote(spelling[1:]), spelling, line)
    variable.keywords = frozenset(keywords)
    variable.value_type = cursor.type()
    if "constant" in keywords and cursor.peek() not in ("", ","):
        variable.read_initializer = partial(_read_constant, module, variable.value_type, cursor.rest())
    return variable


def _read_constant(module: Module, type: Type, text: str) -> Constant:
    return Cursor(module, text).constant(type)


def read_function(module: Module, header: str, lines: Iterator[str]) -> Function:
    """Read a header, and set aside the body that follows it in `lines`."""
    cursor = Cursor(module, header.removesuffix(" {"))
    has_body = cursor.take() == "define"
    prefix = cursor.words(until=cursor.at_type)
    result, spelling, _ = cursor.type(), cursor.take(), cursor.take()
    arguments, variadic = [], False
    for _item in cursor.items(")"):
        if variadic := cursor.accept("..."):
            continue
        type = cursor.type()
        attributes = cursor.words(until=lambda: cursor.peek()[0] in "%,)")
        name = local_name(cursor.take()) if cursor.peek()[0] == "%" else ""
        arguments.append(Argument(type, name, attributes))
    signature = FunctionType(result, tuple(argument.type for argument in arguments), variadic)
    suffix = cursor.rest()
    address_type = _address_type(module, suffix.split()[:2])
    function = Function(module, unquote(spelling[1:]), signature, spelling, address_type)
    function.parameters, function.prefix, function.suffix = arguments, " ".join(prefix), suffix
    if has_body:
        function.unparsed_body, function.parse_body = list(iter(lines.__next__, "}")), read_body
    return function

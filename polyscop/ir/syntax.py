"""A cursor over one line of LLVM's canonical text that reads types, constants and operands.

LLVM has verified and reprinted the text, so nothing here checks it.
"""

import re
from collections.abc import Callable, Iterator

from polyscop.ir.module import Module
from polyscop.ir.names import string_bytes
from polyscop.ir.types import (
    DOUBLE,
    FLOAT,
    FLOAT_BITS,
    I8,
    LABEL,
    METADATA,
    PTR,
    TOKEN,
    VOID,
    ArrayType,
    FloatType,
    FunctionType,
    IntType,
    OtherType,
    PointerType,
    StructType,
    Type,
    VectorType,
)
from polyscop.ir.values import (
    Constant,
    ConstantAggregate,
    ConstantExpr,
    ConstantFloat,
    ConstantInt,
    Poison,
    Undef,
    Value,
    zero,
)

CASTS = frozenset(
    "trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp ptrtoint ptrtoaddr inttoptr bitcast "
    "addrspacecast".split()
)
BINARIES = frozenset(
    "add sub mul udiv sdiv urem srem shl lshr ashr and or xor fadd fsub fmul fdiv frem".split()
)

_TOKEN = re.compile(r'[%@!$c]?"[^"]*"|[%@!$#]?[-+\w.$\\]+|\S')
_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_SIMPLE_TYPES: dict[str, Type] = {
    **{str(type): type for type in (VOID, LABEL, TOKEN, METADATA, OtherType("x86_amx"))},
    **{name: FloatType(name) for name in FLOAT_BITS},
}
_EXPRESSIONS = CASTS | BINARIES | {"getelementptr", "extractelement", "insertelement", "shufflevector"}
_CONSTANT_WORDS = _EXPRESSIONS | set(
    "true false null undef poison zeroinitializer none splat blockaddress dso_local_equivalent no_cfi "
    "ptrauth asm".split()
)

LocalLookup = Callable[[str, Type], Value]


class Cursor:
    def __init__(self, module: Module, line: str, local: LocalLookup | None = None) -> None:
        self.module, self.line, self.local = module, line, local
        self.matches = list(_TOKEN.finditer(line))
        self.tokens = [found[0] for found in self.matches]
        self.tokens += ["", ""]
        self.position = 0

    def peek(self, ahead: int = 0) -> str:
        """The next token; empty at the end."""
        return self.tokens[self.position + ahead]

    def take(self) -> str:
        self.position += 1
        return self.tokens[self.position - 1]

    def accept(self, token: str) -> bool:
        found = self.tokens[self.position] == token
        self.position += found
        return found

    def since(self, start: int) -> str:
        """The text from token `start` up to here."""
        if start == self.position:
            return ""
        return self.line[self.matches[start].start() : self.matches[self.position - 1].end()]

    def rest(self) -> str:
        start = self.position
        while self.peek():
            self.position += 1
        return self.since(start)

    def skip(self) -> None:
        """Pass one token, or a whole bracketed group."""
        depth = 0
        while token := self.take():
            depth += (token in _CLOSERS) - (token in (")", "]", "}", ">"))
            if depth <= 0:
                return

    def items(self, closer: str) -> Iterator[None]:
        """Yield at each item of a comma-separated list, then pass its closing bracket."""
        while not self.accept(closer):
            yield
            self.accept(",")

    def words(self, until: Callable[[], bool]) -> list[str]:
        """Read keywords and attributes, each with its arguments, up to where `until` holds."""
        found = []
        while not until():
            start, word = self.position, self.take()
            if word in ("align", "cc") or self.accept("=") or self.peek() == "(":
                self.skip()
            found.append(self.since(start))
        return found

    def at_type(self) -> bool:
        token = self.peek()
        return (
            token in _SIMPLE_TYPES
            or token in ("ptr", "[", "{", "<", "target")
            or token[:1] == "%"
            or (token[:1] == "i" and token[1:].isdigit())
        )

    def at_value(self) -> bool:
        token = self.peek()
        return token[0] in "%@!-0123456789[{<" or token in _CONSTANT_WORDS or token.startswith('c"')

    def type(self) -> Type:
        start, token = self.position, self.take()
        if token == "ptr":
            return self.pointer_type()
        if token in _SIMPLE_TYPES:
            return _SIMPLE_TYPES[token]
        if token[0] in "i%":
            if token not in self.module.types:
                self.module.types[token] = IntType(int(token[1:])) if token[0] == "i" else self._named(token)
            return self.module.types[token]
        if token == "target":
            self.skip()
            return OtherType(self.since(start))
        packed = token == "<" and self.accept("{")
        if packed or token == "{":
            fields = tuple(self.type() for _ in self.items("}"))
            self.position += packed
            return StructType(fields, packed)
        scalable = self.accept("vscale") and self.accept("x")
        count, _, element, _ = int(self.take()), self.take(), self.type(), self.take()
        return ArrayType(count, element) if token == "[" else VectorType(count, element, scalable)

    def pointer_type(self) -> Type:
        """A pointer into the address space that is named next, if one is."""
        if not self.accept("addrspace"):
            return PTR
        self.position += 3
        return PointerType(int(self.peek(-2)))

    def _named(self, spelling: str) -> Type:
        definition = self.module.type_definitions[spelling]
        if definition == "opaque":
            return OtherType(spelling)
        body = Cursor(self.module, definition).type()
        assert isinstance(body, StructType)
        return StructType(body.fields, body.packed, spelling)

    def signature(self, result: Type) -> FunctionType:
        """Read a parenthesized list of parameter types, for a function that returns `result`."""
        self.take()
        parameters = [None if self.accept("...") else self.type() for _ in self.items(")")]
        return FunctionType(result, tuple(filter(None, parameters)), None in parameters)

    def typed_value(self) -> Value:
        return self.value(self.type())

    def value(self, type: Type) -> Value:
        if self.peek()[0] != "%":
            return self.constant(type)
        assert self.local is not None
        return self.local(self.take(), type)

    def constant(self, type: Type) -> Constant:
        start, token = self.position, self.take()
        if token[0] == "@":
            return self.module.globals[token]
        if token in ("null", "zeroinitializer"):
            return zero(type)
        if token in ("undef", "poison"):
            return (Undef if token == "undef" else Poison).get(type)
        if token in _EXPRESSIONS:
            return self._expression(type, token, start)
        if isinstance(type, IntType):
            return ConstantInt.get(type, int(token == "true") if token[0] in "tf" else int(token))
        if type in (FLOAT, DOUBLE):
            if token.startswith("0x"):
                return ConstantFloat.from_double_bits(type, int(token, 16))
            return ConstantFloat.get(type, float(token))
        if token.startswith('c"'):
            return ConstantAggregate.get(type, [ConstantInt.get(I8, b) for b in string_bytes(token[1:])])
        if token == "splat" and isinstance(type, VectorType) and not type.scalable:
            _, lane, _ = self.take(), self.constant(self.type()), self.take()
            return ConstantAggregate.get(type, [lane] * type.count)
        if token in _CLOSERS:
            packed = token == "<" and self.accept("{")
            members = [self.constant(self.type()) for _ in self.items("}" if packed else _CLOSERS[token])]
            self.position += packed
            return ConstantAggregate.get(type, members)
        self._skip_arguments(token)
        return Constant.spelled(type, self.since(start))

    def _skip_arguments(self, token: str) -> None:
        """Pass the rest of a constant that we keep as text."""
        if token == "asm":
            while self.peek() != "(":
                self.take()
        elif token in ("dso_local_equivalent", "no_cfi", "!") or self.peek() == "(":
            self.skip()

    def _expression(self, type: Type, opcode: str, start: int) -> Constant:
        while (word := self.take()) != "(":
            if word == "inrange":
                self.skip()
        source_type = None
        if opcode == "getelementptr":
            source_type, _ = self.type(), self.take()
        operands = []
        for _item in self.items(")"):
            operands.append(self.constant(self.type()))
            if self.accept("to"):
                self.type()
        return ConstantExpr.get(type, self.since(start), opcode, operands, source_type)

    def template(self) -> tuple[list[str], list[Value]]:
        """Read the rest of the line as its operands and the text around them."""
        pieces, operands = [], []
        start = self.matches[self.position].start() if self.peek() else 0
        end = start
        while token := self.peek():
            operand_type = self._operand_type(token)
            if operand_type is not None:
                pieces.append(self.line[start : self.matches[self.position].start()])
                operands.append(self.value(operand_type))
                start = self.matches[self.position - 1].end()
            end = self.matches[self.position - 1].end()
        return [*pieces, self.line[start:end]], operands

    def _operand_type(self, token: str) -> Type | None:
        """Advance, and return a type if an operand of that type comes next."""
        opens_list = token == "[" and self.peek(2) != "x"
        if self.at_type() and not opens_list:
            type = self.type()
            return type if self.peek() and type is not METADATA and self.at_value() else None
        self.take()
        return TOKEN if token in ("within", "from") else None

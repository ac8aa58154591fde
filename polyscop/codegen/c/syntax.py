"""C as text: expressions with no more parentheses than they need, blocks of lines, and unused names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count

CHOICE, OR, AND, BITS, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(9)
INDENT = "  "
WIDTH = 110
_LEVELS = {
    "||": OR,
    "&&": AND,
    **dict.fromkeys("& | ^ << >>".split(), BITS),
    **dict.fromkeys("== != < <= > >=".split(), COMPARISON),
    **dict.fromkeys("+ -".split(), SUM),
    **dict.fromkeys("* / %".split(), PRODUCT),
}
_LEAST_BARE = {OR: COMPARISON, AND: COMPARISON, BITS: UNARY, COMPARISON: SUM}  # As -Wparentheses asks.
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_KEYWORDS = """alignas alignof asm auto bool break case char const constexpr continue default do double else
    enum extern false float for goto if inline int linux long nullptr register restrict return short signed
    sizeof static static_assert struct switch thread_local true typedef typeof union unix unsigned void
    volatile while"""
WORD = re.compile(r"[^\W\d][\w$]*")


@dataclass(frozen=True, slots=True)
class Expr:
    """An expression and its type, both as C spells them."""

    code: str
    type: str
    level: int = ATOM  # How tightly it binds.
    number: int | None = None  # The value of an integer literal.
    parts: tuple[Expr, str, Expr] | None = None  # Of a binary operation.

    def within(self, level: int) -> str:
        return self.code if self.level >= level else f"({self.code})"

    def __str__(self) -> str:
        return self.code


def literal(number: int, type: str = "int") -> Expr:
    """`number` must be a value of `type`. One that is narrower than `int` is spelled as an `int`."""
    is_unsigned = type.startswith("unsigned")
    if "__int128" in type:
        if abs(number) < 1 << 63:
            return replace(cast(literal(number, "long"), type), number=number)
        high, low = divmod(number % (1 << 128), 1 << 64)
        return Expr(f"({type})((unsigned __int128){high}UL << 64 | {low}UL)", type, UNARY, number)
    is_long = "long" in type or not -(1 << 31) <= number < 1 << (31 + is_unsigned)
    suffix = "U" * (is_unsigned and (is_long or type == "unsigned")) + "L" * is_long
    if number == -(1 << (63 if is_long else 31)):
        return Expr(f"({number + 1}{suffix} - 1)", type, ATOM, number)
    return Expr(f"{number}{suffix}", type, UNARY if number < 0 else ATOM, number)


def cast(operand: Expr, type: str) -> Expr:
    return operand if operand.type == type else Expr(f"({type}){operand.within(UNARY)}", type, UNARY)


def unary(operator: str, operand: Expr, type: str | None = None) -> Expr:
    code = operand.within(ATOM if operand.code.startswith(operator) else UNARY)
    return Expr(operator + code, type or operand.type, UNARY)


def binary(left: Expr, operator: str, right: Expr, type: str | None = None) -> Expr:
    """The type is that of `left`, or `int` for a comparison."""
    level = _LEVELS[operator]
    least = _LEAST_BARE.get(level, level)
    is_chain = level in (OR, AND)
    first = left.code if is_chain and left.level == level else left.within(least)
    second = right.code if is_chain and right.level == level else right.within(max(least, level + 1))
    if (
        right.number is not None
        and left.number is None
        and left.type == right.type
        and abs(right.number) < 1 << 31
    ):
        second = str(right.number)  # The other operand gives the type.
    type = type or ("int" if level in (OR, AND, COMPARISON) else left.type)
    return Expr(f"{first} {operator} {second}", type, level, parts=(left, operator, right))


def choice(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    test = condition.within(OR if condition.level not in (BITS, SUM, PRODUCT) else UNARY)
    return Expr(f"{test} ? {if_true.within(OR)} : {if_false.within(OR)}", if_true.type, CHOICE)


def call(function: str, arguments: Iterable[object], type: str) -> Expr:
    return Expr(f"{function}({', '.join(map(str, arguments))})", type)


def subscripted(array: Expr, subscripts: Iterable[object], type: str) -> Expr:
    return Expr(array.within(ATOM) + "".join(f"[{subscript}]" for subscript in subscripts), type)


def pointed_at(pointer: Expr) -> Expr:
    """`*pointer`, spelled `p[i]` for `p + i`, and `x` for `&x`."""
    type = pointer.type.removesuffix("*").rstrip()
    type = type if type.endswith("*") else type.removeprefix("const ")
    if pointer.parts and pointer.parts[1] == "+":
        return subscripted(pointer.parts[0], [pointer.parts[2]], type)
    if pointer.code.startswith("&") and pointer.level == UNARY:
        return Expr(pointer.code[1:], type)
    return subscripted(pointer, [0], type)


def pointer_to(type: str) -> str:
    return type + ("*" if type.endswith("*") else " *")


def conjunction(conditions: Iterable[Expr]) -> Expr:
    wanted = [condition for condition in dict.fromkeys(conditions) if condition.number != 1]
    return reduce(lambda a, b: binary(a, "&&", b), wanted) if wanted else literal(1)


def negated(condition: Expr) -> Expr:
    """An order between floating-point numbers is not turned round, since they may be NaNs."""
    if condition.number is not None:
        return literal(int(not condition.number))
    if condition.code.startswith("!") and condition.level == UNARY:
        return Expr(condition.code[1:], "int", UNARY)
    left, operator, right = condition.parts or (condition, "", condition)
    if operator in ("&&", "||"):
        return binary(negated(left), "||" if operator == "&&" else "&&", negated(right))
    if operator in ("==", "!=") or (operator in _OPPOSITES and not re.search("float|double", left.type)):
        return binary(left, _OPPOSITES[operator], right)
    return unary("!", condition, "int")


def assignment(target: Expr, value: Expr) -> str:
    left, operator, right = value.parts or (value, "", value)
    if operator and left.code == target.code and _LEVELS[operator] in (BITS, SUM, PRODUCT):
        return f"{target} {operator}= {right};"
    return f"{target} = {value};"


class VariableLine(str):
    """The line that declares a variable. It has no other effect, so `pruned` may drop it."""

    name: str


def declarator(type: str, name: str) -> str:
    return type + ("" if type.endswith("*") else " ") + name


def declaration(text: str, name: str) -> VariableLine:
    line = VariableLine(text)
    line.name = name
    return line


def variable_line(variable: Expr, value: object) -> VariableLine:
    return declaration(f"{declarator(variable.type, variable.code)} = {value};", variable.code)


def pruned(lines: Sequence[str]) -> list[str]:
    """`lines` without the variables that nothing names. One that is only written is marked as unused."""
    kept: list[str] = []
    named: set[str] = set()
    read: set[str] = set()
    for line in reversed(lines):
        if isinstance(line, VariableLine):
            if line.name not in named:
                continue
            line = line if line.name in read else f"__attribute__((unused)) {line}"
        words = WORD.findall(line)
        named.update(words)
        read.update(words[1:] if re.match(r"\s*\w+(\[[^=]*\])? \S?\S?= ", line) else words)
        kept.append(line)
    return kept[::-1]


def indented(lines: Iterable[str], indent: str = INDENT) -> list[str]:
    return [indent + line if line else "" for line in lines]


def block(header: str, body: Sequence[str]) -> list[str]:
    """A loop or an `if`. One plain statement needs no braces, nor does a nest of loops around one."""
    body = pruned(body)
    *headers, last = body or [""]
    is_bare = all(re.match(r" *(for \(.*\)$|#pragma GCC unroll)", line) for line in headers)
    if header.startswith(("for", "if")) and is_bare and re.match(r" *(?!if |for ).*;$", last):
        return [header, *indented(body)]
    return [f"{header} {{".lstrip(), *indented(body), "}"]


def conditional(condition: Expr, if_true: Sequence[str], if_false: Sequence[str] = ()) -> list[str]:
    if condition.number is not None:
        return block("", body) if (body := if_true if condition.number else if_false) else []
    if not if_true:
        return conditional(negated(condition), if_false) if if_false else []
    if not if_false:
        is_jump = len(if_true) == 1 and is_jump_line(if_true[0])
        return [f"if ({condition}) {if_true[0]}"] if is_jump else block(f"if ({condition})", if_true)
    return [f"if ({condition}) {{", *indented(pruned(if_true)), *block("} else", if_false)]


def is_jump_line(line: str) -> bool:
    return re.match(r"(break|continue|goto|return|__builtin_unreachable)\b", line) is not None


def wrapped(lines: Iterable[str]) -> Iterator[str]:
    """`lines`, with each long one broken where its parentheses are least deep."""
    for line in lines:
        margin = line[: len(line) - len(line.lstrip())] + 2 * INDENT
        while len(line) > WIDTH and not re.match(r"\s*(#|/?\*)", line) and (at := _break(line, len(margin))):
            yield line[:at]
            line = margin + line[at + 1 :]
        yield line


def _break(line: str, margin: int) -> int | None:
    """The position of the best space at which to break."""
    depth, found = 0, []
    for piece in re.finditer(r'"(?:\\.|[^"\\])*"|[][()]|(?:[,;]|&&|\|\|| [-+?:=]) ', line):
        depth += {"(": 1, ")": -1, "[": 4, "]": -4}.get(piece[0], 0)
        if piece[0].endswith(" ") and piece.end() > margin + 20:
            found.append((2 * depth + (piece[0][1] in "+-") - (piece[0][0] in ";|"), piece.end() - 1))
    fitting = [(depth, -at) for depth, at in found if at <= WIDTH]
    return -min(fitting)[1] if fitting else next((at for _, at in found if at > WIDTH), None)


class Identifiers:
    """Hands out names that hide nothing: no keyword, no macro, and no variable of a scope around."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {*_KEYWORDS.split(), *taken}

    def fresh(self, stem: str) -> str:
        stem = re.sub(r"\W+", "_", stem).strip("_")
        stem = stem if WORD.fullmatch(stem) else "t"
        joint = "_" * stem[-1].isdigit()
        candidates = ([stem, f"{stem}_"][k] if k < 2 else f"{stem}{joint}{k}" for k in count())
        self._taken.add(name := next(name for name in candidates if name not in self._taken))
        return name

    @contextmanager
    def scope(self, hidden: Iterable[str] = ()) -> Iterator[None]:
        """Names that are handed out meanwhile are free again afterwards. They may be among those `hidden`."""
        saved = set(self._taken)
        self._taken.difference_update(hidden)
        try:
            yield
        finally:
            self._taken = saved

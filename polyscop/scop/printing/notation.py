"""Expressions as C or Python text, with no more parentheses than they need."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

import islpy as isl

from polyscop.polyhedra.helpers import operands_of

Op = isl.ast_expr_op_type
Terms = dict["Text | None", int]  # A sum, as the coefficient of each term; None is the constant.

CHOICE, OR, AND, COMPARISON, BITS, SUM, PRODUCT, UNARY, ATOM = range(9)
_PRECEDENCE = {
    "||": OR,
    "&&": AND,
    **dict.fromkeys("== != < <= > >=".split(), COMPARISON),
    **dict.fromkeys("& | ^ << >>".split(), BITS),
    **dict.fromkeys("+ -".split(), SUM),
    **dict.fromkeys("* / // %".split(), PRODUCT),
}
_COMPARISONS = {Op.eq: "==", Op.le: "<=", Op.lt: "<", Op.ge: ">=", Op.gt: ">"}
_LOGIC = {Op.and_: "&&", Op.and_then: "&&", Op.or_: "||", Op.or_else: "||"}


@dataclass(frozen=True, slots=True)
class Text:
    code: str
    precedence: int = ATOM

    def within(self, precedence: int) -> str:
        return self.code if self.precedence >= precedence else f"({self.code})"

    def __str__(self) -> str:
        return self.code


@dataclass(frozen=True, slots=True)
class Notation:
    python: bool
    names: Mapping[str, tuple[Text, int]]  # For each isl identifier: what it stands for, and with which sign.

    def binary(self, left: Text, operator: str, right: Text) -> Text:
        level = _PRECEDENCE[operator]
        floor = {COMPARISON: SUM, BITS: PRODUCT}.get(level, level)  # C and Python differ in between.
        word = {"&&": "and", "||": "or"}.get(operator, operator) if self.python else operator
        return Text(f"{left.within(floor)} {word} {right.within(max(floor, level + 1))}", level)

    def call(self, function: str, arguments: Iterable[Text]) -> Text:
        return Text(f"{function}({', '.join(map(str, arguments))})")

    def choice(self, condition: Text, if_true: Text, if_false: Text) -> Text:
        test, yes, no = (text.within(OR) for text in (condition, if_true, if_false))
        return Text(f"{yes} if {test} else {no}" if self.python else f"{test} ? {yes} : {no}", CHOICE)

    def negation(self, condition: Text) -> Text:
        if self.python:
            return Text(f"not {condition.within(COMPARISON)}", AND)
        return Text(f"!{condition.within(ATOM)}", UNARY)

    def element(self, array: str, subscripts: Iterable[object]) -> Text:
        inside = (", " if self.python else "][").join(map(str, subscripts))
        return Text(f"{array}[{inside}]" if inside else array)

    def block(self, header: str, body: list[str]) -> list[str]:
        """The lines of a compound statement.

        `header` is a whole `for`, `if` or `else`, without colon or brace.
        """
        indented = [f"    {line}" for line in body]
        if self.python:
            return [f"{header}:", *(indented or ["    pass"])]
        return [f"{header} {{", *indented, "}"]

    def conditional(self, condition: Text, if_true: list[str], if_false: list[str]) -> list[str]:
        if not if_true:
            return self.conditional(self.negation(condition), if_false, []) if if_false else []
        lines = self.block(f"if {condition}" if self.python else f"if ({condition})", if_true)
        if not if_false:
            return lines
        return (
            lines + self.block("else", if_false)
            if self.python
            else lines[:-1] + self.block("} else", if_false)
        )

    def line(self, code: str) -> str:
        return code if self.python else f"{code};"

    def comment(self, words: str) -> str:
        return f"# {words}" if self.python else f"// {words}"

    def expression(self, expression: isl.AstExpr, factor: int = 1, offset: int = 0) -> Text:
        """`factor * expression + offset`, simplified."""
        kind = expression.op_get_type() if expression.get_type() == isl.ast_expr_type.op else None
        if kind in (Op.min, Op.max):
            name = "min" if (kind == Op.min) == (factor > 0) else "max"
            parts = [self.expression(operand, factor, offset) for operand in operands_of(expression)]
            return self.call(name, parts) if self.python else reduce(lambda *two: self.call(name, two), parts)
        return _sum(_add(self._terms(expression, factor), {None: offset}))

    def _terms(self, expression: isl.AstExpr, factor: int) -> Terms:
        if expression.get_type() == isl.ast_expr_type.int:
            return {None: factor * expression.get_val().to_python()}
        if expression.get_type() == isl.ast_expr_type.id:
            name = expression.get_id().get_name()
            text, sign = self.names.get(name, (Text(name), 1))
            return {text: factor * sign}
        kind, parts = expression.op_get_type(), operands_of(expression)
        if kind == Op.minus:
            return self._terms(parts[0], -factor)
        if kind in (Op.add, Op.sub):
            second = self._terms(parts[1], factor if kind == Op.add else -factor)
            return _add(self._terms(parts[0], factor), second)
        if kind == Op.mul and parts[0].get_type() == isl.ast_expr_type.int:
            return self._terms(parts[1], factor * parts[0].get_val().to_python())
        if kind in (Op.min, Op.max):
            return {self.expression(expression, factor): 1}
        return {self._operation(kind, parts): factor}

    def _operation(self, kind: isl.ast_expr_op_type, parts: list[isl.AstExpr]) -> Text:
        if kind in _COMPARISONS:  # Terms change sides so that none is negative.
            terms = _add(self._terms(parts[0], 1), self._terms(parts[1], -1))
            left, right = ({t: c * sign for t, c in terms.items() if c * sign > 0} for sign in (1, -1))
            return self.binary(_sum(left), _COMPARISONS[kind], _sum(right))
        texts = [self.expression(part) for part in parts]
        if kind in (Op.cond, Op.select):
            return self.choice(*texts)
        if kind == Op.fdiv_q and not self.python:
            return self.call("floord", texts)
        others = {**_LOGIC, Op.mul: "*", Op.pdiv_r: "%", Op.zdiv_r: "%"}
        return self.binary(texts[0], others.get(kind, "//" if self.python else "/"), texts[1])


def _add(first: Terms, second: Terms) -> Terms:
    return {term: first.get(term, 0) + second.get(term, 0) for term in first | second}


def _sum(terms: Terms) -> Text:
    """The text of a sum, with positive terms first, and among either kind the constant last."""
    kept = sorted(((t, c) for t, c in terms.items() if c), key=lambda pair: (pair[1] < 0, pair[0] is None))
    if not kept:
        return Text("0")
    if len(kept) == 1 and kept[0][1] == 1:
        return kept[0][0] or Text("1")
    words: list[str] = []
    for term, coefficient in kept:
        size = abs(coefficient)
        if term is None:
            word = str(size)
        elif size == 1:
            word = term.within(PRODUCT if words or coefficient > 0 else ATOM)
        else:
            word = f"{size} * {term.within(ATOM)}"
        words += ["-" if coefficient < 0 else "+", word]
    code = words[0].strip("+") + " ".join(words[1:])
    return Text(code, SUM if len(kept) > 1 else PRODUCT if kept[0][0] else UNARY)

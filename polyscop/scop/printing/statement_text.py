"""A statement's instructions as the source code that they might have come from.

    %a = load A[i0, i2]
    %c = load C[i0, i1]         =>      C[i][j] += A[i][k];
    %s = fadd %c, %a
    store %s, C[i0, i1]

The text is for people: conversions between widths are left out and `llvm.fmuladd` shows as `a * b + c`.
"""

from __future__ import annotations

import keyword
import re
from collections import Counter as Tally
from collections.abc import Callable, Container, Iterator
from itertools import count

import islpy as isl

from polyscop.analysis.dominators import post_dominators
from polyscop.analysis.scev import Atom, Iteration, Polynomial
from polyscop.analysis.scev.operations import SYMBOLS
from polyscop.ir import (
    TRUE,
    Binary,
    Block,
    Branch,
    Call,
    Cast,
    Compare,
    Constant,
    ConstantFloat,
    GetElementPtr,
    Global,
    Instruction,
    Load,
    MemoryInstruction,
    Phi,
    Select,
    Store,
    Value,
)
from polyscop.ir.effects import is_marker, may_write
from polyscop.polyhedra.helpers import integer
from polyscop.scop.kinds import Origin
from polyscop.scop.model import Array, MemoryAccess, Model, Statement
from polyscop.scop.printing.notation import ATOM, CHOICE, SUM, UNARY, Notation, Text
from polyscop.scop.source_names import expression, loop_variable, scalar_name

_OPERATORS = SYMBOLS | {"add": "+", "sub": "-", "mul": "*"}
_OPERATORS |= {"fadd": "+", "fsub": "-", "fmul": "*", "fdiv": "/", "frem": "%"}
_OPERATORS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_FUNCTIONS = {"smin": "min", "umin": "min", "smax": "max", "umax": "max", "minnum": "fmin", "maxnum": "fmax"}
_MAX_DEPTH = 12  # How far an expression is followed before a value goes by its name.
_MAX_WIDTH = 160  # A longer expression gets a variable.
_MAX_BLOCKS = 40  # A subregion with more is shown as a call.


def parameter_names(scop: Model) -> dict[str, tuple[Text, int]]:
    def text(name: str) -> Text:
        return Text(name, CHOICE if " " in name or "*" in name else ATOM)

    return {
        parameter.name: (text(parameter.source_name or parameter.name), 1) for parameter in scop.parameters
    }


def fresh_name(name: str, taken: Container[str]) -> str:
    """An identifier like `name` that is not among those `taken`."""
    name = re.sub(r"\W", "_", name) + "_" * keyword.iskeyword(name)
    return next(n for n in (name if k == 1 else f"{name}{k}" for k in count(1)) if n not in taken)


def array_names(scop: Model) -> dict[Array, str]:
    """The user's names, numbered where several arrays or scalars have one."""
    names: dict[Array, str] = {}
    for array in dict.fromkeys(a.array for statement in scop.statements for a in statement.accesses):
        name = array.source_name or array.name
        is_own = array.origin is Origin.EXPLICIT and name not in names.values()  # It may be `m->data`.
        names[array] = name if is_own else fresh_name(name, names.values())
    return names


def as_written(scop: Model, statement: Statement, access: MemoryAccess) -> str:
    """An access in terms of the source's loop variables, such as `g[row[y]][x + 1]`."""
    return str(_in_source_terms(scop, statement).element(access))


def statement_lines(scop: Model, statement: Statement) -> list[str]:
    """A statement as C, in terms of the source's loop variables."""
    return _in_source_terms(scop, statement).lines()


def _in_source_terms(scop: Model, statement: Statement) -> StatementText:
    names = parameter_names(scop)
    instance = isl.Map.from_range(statement.domain)
    for depth, loop in enumerate(statement.loops):
        name = f"__loop{depth}"
        names[name] = Text(scop.describe(loop).name), 1
        value = scop.describe(loop).value(statement)
        instance = instance.intersect_range(value.bind_id(isl.Id.read_from_str(value.get_ctx(), name)))
    iterators = isl.PwMultiAff.from_map(instance)
    build, notation = isl.AstBuild.from_context(instance.params()), Notation(False, names)

    def spell(function: isl.PwAff) -> Text:
        of_variables = function.pullback_pw_multi_aff(iterators).project_domain_on_params()
        return notation.expression(build.expr_from_pw_aff(of_variables))

    return StatementText(scop, statement, notation, spell)


class StatementText:
    """Writes one statement as source code. `spell` gives the text of an affine function of its instance."""

    def __init__(
        self, scop: Model, statement: Statement, notation: Notation, spell: Callable[[isl.PwAff], Text]
    ) -> None:
        self.scop, self.statement, self.notation, self.spell = scop, statement, notation, spell
        self.arrays = array_names(scop)
        self.explicit = {a.value: a for a in statement.accesses if a.origin is Origin.EXPLICIT}
        implicit = [access for access in statement.accesses if access.origin is not Origin.EXPLICIT]
        self.implicit_writes = [access for access in implicit if access.is_write]
        self.texts = {access.value: self.element(access) for access in implicit if not access.is_write}
        self.uses = Tally(self._uses())  # Those that are still to be printed.
        self.taken = {*self.arrays.values(), *(str(text) for text, _ in notation.names.values())}
        self.settled: set[Value] = set()  # Values that have a variable of their own.

    def _uses(self) -> Iterator[Value]:
        for instruction in self.statement.instructions:
            yield from self._printed_operands(instruction)
        for write in self.implicit_writes:
            yield from write.stored_values

    def _printed_operands(self, instruction: Instruction) -> list[Value]:
        access = self.explicit.get(instruction)
        has_subscripts = isinstance(instruction, MemoryInstruction) and access is not None and access.exact
        return instruction.operands[:-1] if has_subscripts else instruction.operands

    def element(self, access: MemoryAccess, depth: int = 0) -> Text:
        relation = access.relation.intersect_domain(self.statement.domain)
        name = self.arrays[access.array]
        if access.exact and relation.is_single_valued():
            element = isl.PwMultiAff.from_map(relation)
            subscripts = (element.get_pw_aff(k) for k in range(relation.dim(isl.dim_type.out)))
            return self.notation.element(name, map(self.spell, subscripts))
        if not isinstance(access.value, MemoryInstruction):
            return self.notation.element(name, ["..."])
        return self.notation.element(
            name, [self.text(i, depth + 1) for i in _indices(access.value.pointer)] or [0]
        )

    def text(self, value: Value, depth: int = 0) -> Text:
        if value in self.texts:
            return self.texts[value]
        if isinstance(value, Constant):
            return _constant(value)
        if isinstance(value, Phi) and (evolution := self.scop.recomputed(value, self.statement)) is not None:
            return self._induction(value, evolution)
        for loop in (loop for loop in map(self.scop.describe, self.statement.loops) if loop.lead):
            if (phi := loop_variable(loop.loop)) and value is phi.value_from(loop.loop.latches[0]):
                return self.spell(loop.value(self.statement))
        is_local = isinstance(value, Instruction) and value.block in self.scop.blocks
        if not isinstance(value, Instruction) or not is_local or isinstance(value, Phi) or depth > _MAX_DEPTH:
            return Text(scalar_name(self.scop.function, value))
        return self._operation(value, depth)

    def _induction(self, phi: Phi, evolution: Polynomial) -> Text:
        """The text of a PHI that is a loop's variable, or moves in step with the loops."""
        loops, space = self.statement.loops, self.statement.domain.get_space()
        counts = {loop: isl.PwAff.var_on_domain(space, isl.dim_type.set, k) for k, loop in enumerate(loops)}
        for loop in (loop for loop in loops if loop_variable(loop) is phi):
            described = self.scop.describe(loop)
            variable = described.value(self.statement).add_constant_val(integer(-described.lead))
            if not variable.is_equal(counts[loop]):  # Else its start may be one that isl has no name for.
                return self.spell(variable)

        def name(leaf: Atom) -> str:
            if isinstance(leaf, Iteration) and leaf.loop in counts:
                return self.spell(counts[leaf.loop]).within(ATOM)
            return expression(self.scop.function, Polynomial.of(leaf))

        return Text(evolution.describe(name), ATOM if evolution.atom else SUM)

    def _operation(self, instruction: Instruction, depth: int) -> Text:
        notation = self.notation
        if isinstance(instruction, Load) and instruction in self.explicit:
            return self.element(self.explicit[instruction], depth)
        arguments = instruction.arguments if isinstance(instruction, Call) else instruction.operands
        parts = [self.text(operand, depth + 1) for operand in arguments]
        if isinstance(instruction, Binary | Compare):
            return self._binary(instruction, *parts)
        if isinstance(instruction, Select):
            return notation.choice(*parts)
        if isinstance(instruction, Call):
            if instruction.intrinsic == "fmuladd":
                return notation.binary(parts[2], "+", notation.binary(parts[0], "*", parts[1]))
            name = instruction.intrinsic or instruction.callee_name.removeprefix("polyscop.")
            return notation.call(_FUNCTIONS.get(name, name), parts)
        if instruction.opcode == "fneg":
            return Text(f"-{parts[0].within(ATOM)}", UNARY)
        if instruction.opcode in ("fptosi", "fptoui"):
            return notation.call("int" if notation.python else "(long)", parts)
        if instruction.opcode in ("sitofp", "uitofp") and not notation.python:
            return Text(f"({instruction.type}){parts[0].within(ATOM)}", UNARY)
        is_silent = isinstance(instruction, Cast) or instruction.opcode == "freeze"
        return parts[0] if is_silent else notation.call(instruction.opcode, parts)

    def _binary(self, instruction: Binary | Compare, left: Text, right: Text) -> Text:
        if instruction.opcode == "xor" and instruction.right is TRUE:
            return self.notation.negation(left)
        key = instruction.predicate[-2:] if isinstance(instruction, Compare) else instruction.opcode
        if key not in _OPERATORS:
            return self.notation.call(getattr(instruction, "predicate", key), (left, right))
        is_whole = self.notation.python and key in ("sdiv", "udiv")
        return self.notation.binary(left, "//" if is_whole else _OPERATORS[key], right)

    def lines(self) -> list[str]:
        statement = self.statement
        if not self.scop.has_code:
            space = statement.domain.get_space()
            point = (isl.PwAff.var_on_domain(space, isl.dim_type.set, k) for k in range(len(statement.loops)))
            return [
                self.notation.line(str(self.notation.call(statement.blocks[0].name, map(self.spell, point))))
            ]
        if statement.exit is None:
            return self._straight(statement.instructions) + self._write_back(None)
        if not self._is_structured():
            call = self.notation.call(
                statement.name, (self.spell(self.scop.describe(n).value(statement)) for n in statement.loops)
            )
            return [f"{self.notation.line(str(call))}  {self.notation.comment(str(statement.location))}"]
        return self._region(statement.blocks[0], statement.exit)

    def _is_structured(self) -> bool:
        """Whether the subregion is made of `if`s alone, with no block that two arms share."""
        blocks, joins = self.statement.blocks, post_dominators(self.scop.function).parent
        if len(blocks) > _MAX_BLOCKS or not all(isinstance(block.terminator, Branch) for block in blocks):
            return False
        order = {block: index for index, block in enumerate(blocks)}
        forks = [joins.get(block) for block in blocks if len(block.successors) > 1]
        return all(
            order.get(after, len(blocks)) > order[b] for b in blocks for after in b.successors
        ) and all(len(block.predecessors) == 1 or block in forks for block in blocks[1:])

    def _region(self, block: Block, end: Block | None) -> list[str]:
        lines: list[str] = []
        while block is not end and block in self.statement.blocks:
            body = [i for i in self.statement.instructions if i.block is block and not i.is_terminator]
            lines += self._straight(body)
            join = post_dominators(self.scop.function).parent.get(block)
            if len(block.successors) == 1:
                lines += self._edge(block, block.successors[0])
            else:
                condition = self._use(block.terminator.operands[0])
                lines += self._settle(lambda _: True)
                arms = [self._edge(block, arm) + self._region(arm, join) for arm in block.successors]
                lines += self.notation.conditional(condition, *arms)
            if join is None:
                break
            block = join
        return lines

    def _edge(self, source: Block, target: Block) -> list[str]:
        if target not in self.statement.blocks:
            return self._write_back(source)
        lines = []
        for phi in (phi for phi in target.phis if self.uses[phi]):
            if phi not in self.settled:
                self._name(phi)
            lines += self._assign(self.texts[phi], phi.value_from(source))
        return lines

    def _write_back(self, source: Block | None) -> list[str]:
        lines = []
        for write in self.implicit_writes:
            values = [value for block, value in write.incoming if source in (None, block)]
            lines += self._assign(self.element(write), (values or [write.value])[0])
        return lines

    def _straight(self, instructions: tuple[Instruction, ...] | list[Instruction]) -> list[str]:
        lines: list[str] = []
        for instruction in instructions:
            if isinstance(instruction, Store) and instruction in self.explicit:
                lines += self._assign(self.element(self.explicit[instruction]), instruction.value)
            elif isinstance(instruction, Phi) or is_marker(instruction) or instruction in self.texts:
                continue
            elif not instruction.uses and may_write(instruction):
                lines += [*self._settle(lambda _: True), self.notation.line(str(self.text(instruction)))]
            elif self.uses[instruction] and not isinstance(instruction, GetElementPtr):
                text = self.texts[instruction] = self.text(instruction)
                self.uses.subtract(self._printed_operands(instruction))
                if len(text.code) > _MAX_WIDTH or (self.uses[instruction] > 1 and text.precedence < ATOM):
                    lines.append(self._declare(instruction))
        return lines

    def _use(self, value: Value) -> Text:
        self.uses[value] -= 1
        return self.text(value)

    def _assign(self, target: Text, value: Value) -> list[str]:
        """The assignment, after saving what is still needed and would be overwritten."""
        source, name = self._use(value), re.escape(target.code.split("[")[0])
        if source == target:
            return []
        lines = self._settle(lambda other: re.search(rf"\b{name}\b", self.texts[other].code) is not None)
        source = self.text(value)
        for operator in "+-*/":
            rest = source.code.removeprefix(f"{target} {operator} ")
            if rest != source.code and self._is_update(value, target):
                return [*lines, self.notation.line(f"{target} {operator}= {rest}")]
        return [*lines, self.notation.line(f"{target} = {source}")]

    def _is_update(self, value: Value, target: Text) -> bool:
        """Whether the outermost operation of `value` has `target` as its first operand in print."""
        if isinstance(value, Call) and value.intrinsic == "fmuladd":
            return self.text(value.arguments[2]) == target
        return isinstance(value, Binary) and self.text(value.left) == target

    def _settle(self, wanted: Callable[[Value], bool]) -> list[str]:
        """Give a variable to each wanted value that is still to be used."""
        waiting = [value for value in self.texts if self.uses[value] > 0 and value not in self.settled]
        return [self._declare(value) for value in waiting if wanted(value)]

    def _declare(self, value: Value) -> str:
        text, prefix = self.texts[value], "" if self.notation.python else "let "
        return self.notation.line(f"{prefix}{self._name(value)} = {text}")

    def _name(self, value: Value) -> Text:
        name = scalar_name(self.scop.function, value)
        name = fresh_name(name if name.isidentifier() else "t", self.taken)
        self.taken.add(name)
        self.settled.add(value)
        self.texts[value] = Text(name)
        return self.texts[value]


def _constant(value: Constant) -> Text:
    if isinstance(value, ConstantFloat):
        code = repr(value.value)
    else:
        code = (
            value.name
            if isinstance(value, Global)
            else {"true": "1", "false": "0"}.get(value.text, value.text)
        )
    return Text(code, UNARY if code.startswith("-") else ATOM)


def _indices(pointer: Value) -> list[Value]:
    """The indices on the way from the base pointer, without those that only step into a whole array."""
    indices: list[Value] = []
    while isinstance(pointer, GetElementPtr):
        first, *rest = pointer.indices
        indices[:0] = rest if rest and isinstance(first, Constant) and first.text == "0" else [first, *rest]
        pointer = pointer.pointer
    return indices

"""Blocks of the source as structured C, after Ramsey's "Beyond Relooper" (2022).

Code nests as the dominator tree does. A block with one way in is written where that is. One with several
follows the code of its dominator, and one that is reached by leaving a loop follows the loop. So most jumps
are falling off the end, `break` or `continue`, and the rest are `goto`. A PHI is a variable that each edge
assigns.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import loop_forest
from polyscop.codegen.c.context import CContext
from polyscop.codegen.c.statements import StatementWriter, stored
from polyscop.codegen.c.syntax import (
    WORD,
    Expr,
    binary,
    block,
    conditional,
    is_jump_line,
    negated,
    variable_line,
)
from polyscop.codegen.c.typing import c_type, converted, declared_type, holds
from polyscop.ir import Block, Branch, Instruction, Phi, Switch, Value
from polyscop.ir.debuginfo import variables
from polyscop.loops.recipes import CannotGenerate

Brought = Mapping[Block, Value]  # What a PHI gets, by the block that control comes from.


@dataclass(eq=False)
class Enclosure:
    """Blocks that are written within one pair of braces: a loop, or those that `around` puts there."""

    head: Block
    blocks: Collection[Block]
    around: Callable[[Callable[[], list[str]]], list[str]] | None = None  # Given the writer of the blocks.
    exit: Block | None = None  # Where control goes from the end of what `around` returns.
    followers: list[Block] = field(default_factory=list)


class FlowWriter(StatementWriter):
    """Writes straight-line code, and the blocks of a region with a single entry."""

    stray_jump = (
        "__builtin_unreachable();"  # For a branch that leaves the region by another way than its exit.
    )

    def __init__(
        self, context: CContext, instructions: Iterable[Instruction], results: Iterable[Value] = ()
    ) -> None:
        super().__init__(context, instructions, results)
        self.variables: dict[Value, Expr] = {}  # Those that are declared before the region.
        self._staying: dict[str, Expr] = {}  # For each line `if (...) break;`, the opposite condition.

    def arrange(
        self,
        contents: Mapping[Block, Sequence[Instruction]],
        exit: Block | None,
        exit_phis: Mapping[Value, Brought],
        enclosure: Enclosure | None = None,
        needed: Iterable[tuple[Value, Block | None]] = (),
    ) -> None:
        """Declare the variables of a region, whose first block is its entry.

        `exit_phis` are assigned on the way to `exit`. `needed` lists values that the caller will use, each
        with the block at which it will. Their uses, and those by `exit_phis`, must have been counted.
        """
        self.contents, self.exit = contents, exit
        self._tree, forest = dominators(self.context.function), loop_forest(self.context.function)
        loops = (loop for loop in map(forest.headed_by, contents) if loop and loop.latches[0] in contents)
        self._enclosures = [*filter(None, [enclosure]), *(Enclosure(x.header, x.blocks) for x in loops)]
        self._merges: dict[Block, list[Block]] = {each: [] for each in contents}
        self._inline = {each for each in list(contents)[1:] if self._is_inline(each)}
        self._loops: list[tuple[Block, Block | None]] = []  # Each open loop's header, and what follows it.
        self._labels: dict[tuple[Block | None, bool], str] = {}  # By target, and whether the jump goes back.
        self._phis: dict[Block | None, dict[Value, Brought]] = {
            each: {i: dict(i.incoming) for i in own if isinstance(i, Phi)} for each, own in contents.items()
        }
        self._phis[exit] = dict(exit_phis)
        self.variables = {value: self._declare(value) for value in self._long_lived(needed)}
        self.known |= self.variables

    def region(self) -> None:
        """Write the blocks that `arrange` was given."""
        self._place(next(iter(self.contents)), self.exit, 0)
        self._label(self.exit, is_back=False)

    def define(self, value: Value, expression: Expr, reads: bool, is_element: bool = False) -> None:
        if value in self.variables:
            self.lines.append(stored(self.variables[value], expression))
        else:
            super().define(value, expression, reads, is_element)

    def _is_inline(self, target: Block) -> bool:
        """Whether a block is written at the one jump to it. Else it is listed with what it follows."""
        parent, index = self._tree.parent[target], self._tree.index
        sources = [source for source in target.predecessors if source in self.contents]
        if any(
            index[source] >= index[target] and not self._tree.dominates(target, source) for source in sources
        ):
            raise CannotGenerate("it has a loop with two entries")
        left = [each for each in self._enclosures if parent in each.blocks and target not in each.blocks]
        ways = sum(
            source.terminator.targets.count(target) for source in sources if index[source] < index[target]
        )
        if left:
            max(left, key=lambda each: len(each.blocks)).followers.append(target)
        elif ways > 1 and parent is not None:
            self._merges[parent].append(target)
        return not left and ways == 1

    def _long_lived(self, needed: Iterable[tuple[Value, Block | None]]) -> list[Value]:
        """The PHIs, and the values that are used beyond the braces in which they are computed."""
        phis = {phi: brought for own in self._phis.values() for phi, brought in own.items()}
        uses = [*needed, *((value, source) for brought in phis.values() for source, value in brought.items())]
        plain = (i for own in self.contents.values() for i in own if not isinstance(i, Phi))
        uses += [(operand, user.block) for user in plain for operand in self.operands(user)]
        found = dict.fromkeys(phis)
        for value, place in uses:
            if isinstance(value, Instruction) and value.block in self.contents:
                around = (each.blocks for each in self._enclosures if value.block in each.blocks)
                found |= {value: None} if any(place not in own for own in (self.contents, *around)) else {}
        return list(found)

    def _declare(self, value: Value) -> Expr:
        function = self.context.function
        source = variables(function).get(value)
        type = declared_type(function.module, source.type) if source and not source.in_memory else None
        type = type if type and holds(type, value.type) else c_type(value.type)
        variable = self.context.new_variable(self.stem(value), type)
        self.lines.append(variable_line(variable, 0))
        return variable

    def _captured(self, write: Callable[[], None]) -> list[str]:
        outer, self.lines = self.lines, []
        write()
        inner, self.lines = self.lines, outer
        return inner

    def _place(self, head: Block, follow: Block | None, depth: int) -> None:
        """Write a block with all that it dominates. `follow` is where control goes from the end of that."""
        enclosures = [each for each in self._enclosures if each.head is head][depth:]
        followers = enclosures[0].followers if enclosures else self._merges[head]
        ends = [*followers, follow]
        if not enclosures:
            self._block(head, ends[0])
        elif (enclosure := enclosures[0]).around:
            self.lines += enclosure.around(lambda: self._captured(lambda: self._enclosed(enclosure, depth)))
            self._go(enclosure.exit, ends[0], is_back=any(h is enclosure.exit for h, _ in self._loops))
        else:
            self._loop(head, ends[0], depth)
        for follower, end in zip(followers, ends[1:], strict=True):
            self._label(follower, is_back=False)
            self._place(follower, end, 0)

    def _enclosed(self, enclosure: Enclosure, depth: int) -> None:
        self._place(enclosure.head, enclosure.exit, depth + 1)

    def _loop(self, header: Block, follow: Block | None, depth: int) -> None:
        self._loops.append((header, follow))
        body = self._captured(lambda: self._place(header, header, depth + 1))
        self._loops.pop()
        self._label(header, is_back=True)
        stays = self._staying.get(body[0]) if body else None
        self.lines += block(f"while ({stays})", body[1:]) if stays else block("while (1)", body)

    def _label(self, target: Block | None, is_back: bool) -> None:
        if label := self._labels.get((target, is_back)):
            self.lines.append(f"{label}:;")

    def _block(self, own: Block, follow: Block | None) -> None:
        *body, end = self.contents[own]
        for instruction in body:
            if not isinstance(instruction, Phi):
                self.write(instruction)
        if isinstance(end, Switch):
            self._switch(end, follow)
        elif isinstance(end, Branch) and end.condition is not None:
            self._branch(self.use(end.condition), own, end.targets, follow)
        elif isinstance(end, Branch):
            self._jump(own, end.targets[0], follow)
        elif end.opcode == "ret":
            self.lines.append(" ".join(["return", *(self.returned(value) for value in end.operands)]) + ";")
        elif end.opcode == "unreachable":
            self.lines.append("__builtin_unreachable();")
        else:
            raise CannotGenerate(f"the C back end cannot write the instruction `{end.opcode}`")

    def returned(self, value: Value) -> str:
        result = self.use(value)
        return f"(void *)({result})" if result.type.endswith("*") else result.code

    def _branch(self, condition: Expr, source: Block, targets: Sequence[Block], follow: Block | None) -> None:
        self.settle()
        first, second = (self._arm(source, target, follow) for target in targets)
        if (
            second
            and is_jump_line(second[-1])
            and not (first and is_jump_line(first[-1]) and len(first) <= len(second))
        ):
            condition, first, second = negated(condition), second, first
        if first and is_jump_line(first[-1]):
            lines = conditional(condition, first)
            if first == ["break;"] and lines:
                self._staying[lines[0]] = negated(condition)
            self.lines += lines + second
        else:
            self.lines += conditional(condition, first, second)

    def _switch(self, switch: Switch, follow: Block | None) -> None:
        """As a chain of `if`s, in which `break` still leaves the loop."""
        value = self.held(converted(self.use(switch.value), c_type(switch.value.type)))
        self.settle()
        lines = self._arm(switch.block, switch.default, follow)
        for target in reversed(dict.fromkeys(target for _, target in switch.cases)):
            tests = (binary(value, "==", self.use(number)) for number, own in switch.cases if own is target)
            arm = self._arm(switch.block, target, follow)
            lines = conditional(reduce(lambda a, b: binary(a, "||", b), tests), arm, lines)
        self.lines += lines

    def _arm(self, source: Block, target: Block, follow: Block | None) -> list[str]:
        return self._captured(lambda: self._jump(source, target, follow))

    def _jump(self, source: Block, target: Block, follow: Block | None) -> None:
        if target is not self.exit and target not in self.contents:
            self.lines.append(self.stray_jump)
            return
        brought = ((phi, values[source]) for phi, values in self._phis[target].items() if source in values)
        moves = [(self.variables[phi], self.use(value)) for phi, value in brought]
        self.settle()
        self._move([(variable, value) for variable, value in moves if variable.code != value.code])
        is_back = any(header is target for header, _ in self._loops)
        if target in self._inline and not is_back:
            self._place(target, follow, 0)
        else:
            self._go(target, follow, is_back)

    def _move(self, moves: Sequence[tuple[Expr, Expr]]) -> None:
        """Assign all variables at once: a value that names an earlier one is computed beforehand."""
        values, assigned = [], set[str]()
        for variable, value in moves:
            values.append(value if assigned.isdisjoint(WORD.findall(value.code)) else self.held(value))
            assigned.add(variable.code)
        self.lines += [stored(variable, value) for (variable, _), value in zip(moves, values, strict=True)]

    def _go(self, target: Block | None, follow: Block | None, is_back: bool) -> None:
        if target is follow:
            return
        if self._loops and target in self._loops[-1]:
            self.lines.append("continue;" if target is self._loops[-1][0] else "break;")
        else:
            if (target, is_back) not in self._labels:
                self._labels[target, is_back] = self.context.prelude.new_label()
            self.lines.append(f"goto {self._labels[target, is_back]};")

"""The C that is put in front of one span: the run-time check, the new loops, and their results."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from polyscop.analysis.marked import Mark
from polyscop.analysis.scev import Address, Unknown
from polyscop.codegen.c.context import CContext
from polyscop.codegen.c.flow import FlowWriter
from polyscop.codegen.c.overlap import require
from polyscop.codegen.c.prelude import Prelude
from polyscop.codegen.c.statements import outside_value
from polyscop.codegen.c.syntax import Expr, Identifiers, binary, conjunction, literal, pruned
from polyscop.codegen.c.typing import converted
from polyscop.codegen.c.version import CVersion, local_array, with_flag
from polyscop.ir import Alloca, Block, Call, ConstantInt, GlobalVariable, Instruction, Phi, Value
from polyscop.ir.effects import has_side_effects, is_marker
from polyscop.loops.escapes import all_leaves, exit_source, source_of
from polyscop.loops.recipes import CannotGenerate
from polyscop.loops.routine import Routine
from polyscop.scop import Scop, find_scops
from polyscop.scop.marked import find_marked_scops
from polyscop.scop.source_names import value_name
from polyscop.splicing.crossings import Crossing, SpanEnds, is_recomputable
from polyscop.splicing.macros import without_macros


class IsolatedSpan:
    """A span in IR that is ready for the model. The calls for its variables are taken out of the way."""

    def __init__(
        self, ends: SpanEnds, entering: Sequence[Call], inside: Sequence[Block], leaving: Sequence[Call]
    ) -> None:
        self.inside, self.function = inside, inside[0].function
        self.variables: dict[Value, Crossing] = {}
        self.constants: list[tuple[Crossing, ConstantInt]] = []
        for call in entering:
            if call.callee_name in ends.inputs:
                self.variables[call] = ends.inputs[call.callee_name]
            elif isinstance(value := call.arguments[0], ConstantInt):
                self.constants.append((ends.seen[call.callee_name], value))
            else:
                self.variables.setdefault(value, ends.seen[call.callee_name])
        self.outputs = [
            (ends.outputs[c.callee_name], c.arguments[0]) for c in leaving if c.callee_name in ends.outputs
        ]
        found = (v for v in self.function.module.globals.values() if isinstance(v, GlobalVariable))
        self.globals: dict[Value, Crossing] = {
            v: ends.globals[v.name] for v in found if v.name in ends.globals
        }
        for call in (call for call in (*entering, *leaving) if call.callee_name in ends.seen):
            call.erase()

    def scop(self, granularity: str | None = None, mark: Mark | None = None) -> Scop:
        """The first SCoP in the span, or the region that `mark` marks. Raises `CannotGenerate`."""
        if mark and not mark.is_implicit:
            found = find_marked_scops(self.function, [mark], granularity)
        else:
            others = set(self.function.blocks).difference(self.inside)
            found = find_scops(self.function, granularity, skipped=others)
        if not found.scops:
            reasons = (
                reason.message for loop, reason in found.rejections.items() if loop.header in self.inside
            )
            raise CannotGenerate(f"taken on its own, its text is no SCoP: {next(reasons, 'it has no loop')}")
        self.around(found.scops[0])
        return found.scops[0]

    def around(self, scop: Scop) -> tuple[list[Instruction], list[Instruction]]:
        """What the span does before and after its one SCoP. Raises `CannotGenerate` unless that is simple."""
        before, after = self._straight(self.inside[0], scop.entry), self._straight(scop.exit, None)
        if any(has_side_effects(instruction) and not is_marker(instruction) for instruction in before):
            raise CannotGenerate("it has an effect before its first loop starts")
        return before, [instruction for instruction in after if instruction not in scop.exit.phis]

    def _straight(self, block: Block, end: Block | None) -> list[Instruction]:
        found: list[Instruction] = []
        for _ in self.inside:
            if block is end or block not in self.inside:
                return found
            if len(block.successors) != 1 or (block.phis and found):
                break
            found, block = found + block.instructions[:-1], block.successors[0]
        raise CannotGenerate("taken on its own, its text is not one SCoP")


class PatchWriter(FlowWriter):
    """Writes the lines for one span."""

    def __init__(
        self, span: IsolatedSpan, routine: Routine, prelude: Prelude, taken: Collection[str]
    ) -> None:
        """`taken` are the names of macros, and others that new variables must leave alone."""
        self.span, self.routine, self.scop = span, routine, routine.scop
        self.before, self.after = span.around(routine.scop)
        own = [instruction for block in span.inside for instruction in block]
        self._crossings = span.variables | span.globals
        crossings = [*self._crossings.values(), *(c for c, _ in (*span.outputs, *span.constants))]
        named = [crossing.expression.code.lstrip("&") for crossing in crossings]
        callees = [instruction.callee_name for instruction in own if isinstance(instruction, Call)]
        arrays = {value: crossing.array for value, crossing in self._crossings.items() if crossing.array}
        names = Identifiers([*taken, *named, *callees, prelude.lane])
        context = CContext(span.function, prelude, names, self._given, is_standalone=False, arrays=arrays)
        leaves = [leaf.value for leaf in all_leaves(routine) if isinstance(leaf, Unknown | Address)]
        super().__init__(context, own, [*leaves, *leaves, *(value for _, value in span.outputs)])
        self._used: dict[Crossing, None] = {}
        self._slots: list[str] = []
        for slot in {
            o: None
            for each in own
            for o in each.operands
            if isinstance(o, Alloca) and o not in span.variables
        }:
            self.known[slot], line = local_array(context, slot)
            self._slots.append(line)

    def patch(
        self, done: str, expansions: Mapping[str, str], tests_types: bool, macros: Collection[str]
    ) -> list[str]:
        """`done` names the flag that is set if the new loops have run.

        `expansions` are the texts of the macros that the span uses, and `macros` the names of all the user's.
        """
        for instruction in self.before:
            self.write(instruction)
        self.settle()
        version = CVersion(self.routine, self.context)
        body = version.lines(lambda: [*self._captured(lambda: self._finish(version)), f"{done} = 1;"])
        helper = self.context.helper
        same = [helper("expands_to", text, use, type="int") for use, text in expansions.items()]
        types = list(self._type_tests()) if tests_types else []
        values = (
            binary(c.expression, "==", converted(literal(v.value), c.expression.type))
            for c, v in self.span.constants
        )
        tests = [*require(conjunction(types)), *require(conjunction(values))]
        lines = pruned([*tests, *self._slots, *self.lines, *body])
        _, words = self.context.prelude.words_for("\n".join(lines))
        lines = without_macros(words.intersection(macros), lines)
        return with_flag(done, [*require(conjunction(same)), *lines])

    def _type_tests(self) -> Iterator[Expr]:
        for crossing in self._used:
            if crossing.numbers:
                yield self.context.helper("is", *crossing.numbers, type="int")
            for depth, size in enumerate(crossing.array.row_sizes if crossing.array else (), 1):
                row = f"sizeof {crossing.expression}{'[0]' * depth}"
                yield from [binary(Expr(row, ""), "==", Expr(f"{size} * {row}[0]", ""))] if size else ()

    def _finish(self, version: CVersion) -> None:
        """Do what follows the SCoP, and assign the variables that are needed afterwards."""
        for value in self.scop.escaping:
            self.known[value] = version.fetch(source_of(self.routine, value), value)
        for phi in self.scop.exit.phis:
            self.known[phi] = version.fetch(exit_source(self.routine, phi), phi)
        for load in self.routine.givens.hoisted:
            self.known[load] = version.context.given(load)
        for instruction in self.after:
            self.write(instruction)
        outputs = [(crossing, self.use(value)) for crossing, value in self.span.outputs]
        self._used |= {crossing: None for crossing, _ in outputs}
        self._move([(crossing.expression, value) for crossing, value in outputs])

    def _given(self, value: Value) -> Expr:
        if isinstance(value, Phi) and value.block is self.scop.entry:
            [entering] = (own for source, own in value.incoming if source not in self.routine.givens.blocks)
            return self.known.get(entering) or outside_value(self.context, entering)
        if value in self.known:
            return self.known[value]
        if crossing := self._crossings.get(value):
            self._used[crossing] = None
            return crossing.expression
        if isinstance(value, Instruction) and is_recomputable(value):
            return self.expression(value, [outside_value(self.context, o) for o in self.operands(value)])
        raise CannotGenerate(f"no variable in front of it holds {value_name(self.scop.function, value)}")

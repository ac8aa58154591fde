"""One routine as a complete C function, with the source's own loops as its fallback.

If C can say all that the source's function does, the result is that function, with its name and parameters.
Otherwise it is only the SCoP: its parameters are the values that the SCoP takes, and then a pointer for each
value that it hands on.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from polyscop.analysis.dominators import dominators, post_order
from polyscop.analysis.regions import regions
from polyscop.analysis.scev import Address, Atom, Iteration, Unknown
from polyscop.codegen.c.arithmetic import counting_phi
from polyscop.codegen.c.context import CContext
from polyscop.codegen.c.flow import Enclosure, FlowWriter
from polyscop.codegen.c.operations import COperations
from polyscop.codegen.c.prelude import Prelude
from polyscop.codegen.c.statements import outside_value, stored
from polyscop.codegen.c.syntax import (
    Expr,
    Identifiers,
    block,
    declarator,
    indented,
    pointed_at,
    pointer_to,
    pruned,
    wrapped,
)
from polyscop.codegen.c.typing import c_type, declared_type, holds
from polyscop.codegen.c.version import CVersion, local_array, with_flag
from polyscop.ir import VOID, Alloca, Argument, Block, Call, Instruction, Phi, PointerType, Value
from polyscop.ir.debuginfo import source_name, subprogram, variables
from polyscop.ir.effects import is_speculatable, sets_flag
from polyscop.loops.escapes import all_leaves, exit_source, source_of
from polyscop.loops.recipes import CannotGenerate
from polyscop.loops.routine import Routine
from polyscop.scop.detect.references import is_obstacle
from polyscop.scop.model import Origin
from polyscop.scop.source_names import value_name

_NO_CONTRACTION = """\
#ifndef __clang__
#pragma GCC optimize("fp-contract=off")
#endif
"""


def function_text(routine: Routine, name: str | None, fuses: bool) -> str:
    """A file with one function. `fuses` says whether the CPU fuses multiply-adds. Raises `CannotGenerate`."""
    if routine.scop.function.module.convention is None:  # Else only Python knows how to call the function.
        with suppress(CannotGenerate, RecursionError):
            return _WholeFunction(routine, fuses).text(name)
    return _ScopFunction(routine, fuses).text(name)


def _values_of(leaves: Iterable[Atom]) -> list[Value]:
    """The values that the C for these leaves names."""
    found: list[Value] = []
    for leaf in leaves:
        if isinstance(leaf, Iteration):
            phi, start, _ = counting_phi(leaf)
            found += [phi, *_values_of(start.leaves)]
        elif isinstance(leaf, Unknown | Address):
            found.append(leaf.value)
    return found


class _FunctionWriter(FlowWriter):
    """Writes blocks of the source, with the choice between new and original loops at the SCoP."""

    def __init__(
        self, routine: Routine, fuses: bool, blocks: Sequence[Block], results: Sequence[Value]
    ) -> None:
        self.routine, self.scop, self.function = routine, routine.scop, routine.scop.function
        callees = [i.callee_name for i in self.function.instructions() if isinstance(i, Call)]
        prelude = Prelude([*callees, *(v.name for v in variables(self.function).values())], fuses)
        context = CContext(self.function, prelude, Identifiers([*callees, prelude.lane]), self._given, True)
        self.blocks = {each: each.instructions for each in blocks}
        bases = (storage.base for storage in routine.all_storages if storage.base)
        self.taken = [*_values_of(all_leaves(routine)), *bases]  # By the new code, besides the operands.
        super().__init__(context, (i for own in self.blocks.values() for i in own), [*self.taken, *results])

    def write(self, instruction: Instruction) -> None:
        if isinstance(instruction, Alloca):
            self.known[instruction], line = local_array(self.context, instruction)
            self.lines.append(line)
        else:
            super().write(instruction)

    def _given(self, value: Value) -> Expr:
        raise NotImplementedError

    def _enclosure(self) -> Enclosure:
        return Enclosure(self.scop.entry, set(self.scop.blocks), self._versions, self.scop.exit)

    def _versions(self, original: Callable[[], list[str]]) -> list[str]:
        routine, done = self.routine, self.context.names.fresh("done")
        version = CVersion(routine, self.context)

        def finish() -> list[str]:
            sources = {v: source_of(routine, v) for v in self.scop.escaping if v in self.variables}
            sources |= {phi: exit_source(routine, phi) for phi in self.scop.exit.phis}
            moves = [
                (self.variables[value], version.fetch(source, value)) for value, source in sources.items()
            ]
            return [*self._captured(lambda: self._move(moves)), f"{done} = 1;"]

        kept = {*self.scop.escaping, *(array.value for array in routine.storages)}
        counters = (phi for each in self.scop.loops for phi in each.loop.header.phis if phi not in kept)
        with self.context.names.scope(self.variables[phi].code for phi in counters if phi in self.variables):
            new = with_flag(done, version.lines(finish))
        return [*new, f"if (!{done}) {{", *indented(pruned(original())), "}"]

    def _parameter(self, value: Value) -> Expr:
        """A pointer whose target the source does not tell points to what the SCoP finds there."""
        source = variables(self.function).get(value)
        type = declared_type(self.function.module, source.type) if source and not source.in_memory else None
        if not (type and holds(type, value.type)):
            type = c_type(value.type, isinstance(value, Argument) and "zeroext" in value.attributes)
        if type == c_type(value.type) and isinstance(value.type, PointerType):
            arrays = (a for a in self.scop.source.arrays if a.origin is Origin.EXPLICIT and a.value is value)
            found = next(
                (c_type(array.element_type) for array in arrays), "long" if _is_flag(value) else "void"
            )
            type = pointer_to(self.context.pointee(value) or found)
        return self.context.new_variable(value_name(self.function, value), type)

    def _file(self, comment: str, result: str, name: str, parameters: Iterable[Expr]) -> str:
        listed = ", ".join(declarator(parameter.type, parameter.code) for parameter in parameters) or "void"
        code = "\n".join(wrapped(block(f"{declarator(result, name)}({listed})", self.lines)))
        threads = '#pragma GCC diagnostic ignored "-Wunknown-pragmas"\n' * ("#pragma omp" in code)
        helpers = self.context.prelude.text_for(code)
        return f"/* Written by polyscop. GNU C. */\n{_NO_CONTRACTION}{threads}{helpers}\n{comment}{code}\n"


class _WholeFunction(_FunctionWriter):
    """All of the source's function."""

    def __init__(self, routine: Routine, fuses: bool) -> None:
        super().__init__(routine, fuses, dominators(routine.scop.function).reverse_post_order, ())

    def text(self, name: str | None) -> str:
        function = self.function
        if function.signature.variadic or any(
            re.search("byval|sret", a) for p in function.arguments for a in p.attributes
        ):
            raise CannotGenerate("it takes or returns a structure")
        name = name or self.context.names.fresh(source_name(function))
        self.known |= {argument: self._parameter(argument) for argument in function.arguments}
        self.arrange(self.blocks, None, {}, self._enclosure(), [(v, self.scop.entry) for v in self.taken])
        self.region()
        if self.lines[-1:] == ["return;"]:
            self.lines.pop()
        return self._file("", self._result_type(), name, (self.known[each] for each in function.arguments))

    def _result_type(self) -> str:
        type, module = self.function.signature.result, self.function.module
        if type == VOID or isinstance(type, PointerType):
            return "void" if type == VOID else "void *"
        listed = module.node(module.node(subprogram(self.function).fields.get("type")).fields.get("types"))
        declared = declared_type(module, listed.elements[0]) if listed.elements else None
        return declared if declared and holds(declared, type) else c_type(type)

    def _given(self, value: Value) -> Expr:
        if value not in self.known:
            raise CannotGenerate(f"it names {value.name}, which is defined elsewhere")
        return self.known[value]


class _ScopFunction(_FunctionWriter):
    """Only the SCoP."""

    stray_jump = "return 1;"

    def __init__(self, routine: Routine, fuses: bool) -> None:
        scop, dead_ends = routine.scop, regions(routine.scop.function).dead_ends

        def following(each: Block) -> list[Block]:
            inside = (b for b in each.successors if b in routine.givens.blocks and b not in dead_ends)
            return [b for b in inside if not any(map(is_obstacle, b))]

        index = dominators(scop.function).index
        blocks = sorted(post_order([scop.entry], following), key=index.__getitem__)
        self.exit_phis: dict[Value, dict[Block, Value]] = {
            phi: {source: value for source, value in phi.incoming if source in blocks}
            for phi in scop.exit.phis
        }
        brought = [value for own in self.exit_phis.values() for value in own.values()]
        used_later = (
            v
            for v in scop.escaping
            if any(u.block not in blocks and u not in self.exit_phis for u in v.users)
        )
        self.results: list[Value] = [*used_later, *self.exit_phis]
        self.inputs: dict[Value, Expr] = {}
        super().__init__(routine, fuses, blocks, [*brought, *self.results])

    def text(self, name: str | None) -> str:
        name = name or self.context.names.fresh(f"{source_name(self.function)}_loops")
        for value in [
            *(o for own in self.blocks.values() for i in own for o in self._read_by(i)),
            *self.taken,
        ]:
            if not (isinstance(value, Instruction) and value.block in self.blocks):
                outside_value(self.context, value)
        self.arrange(
            self.blocks, self.scop.exit, self.exit_phis, self._enclosure(), [(v, None) for v in self.results]
        )
        self.lines += [stored(self.variables[phi], self._entering(phi)) for phi in self.scop.entry.phis]
        self.region()
        outputs = []
        for value in self.results:
            result = self.use(value)
            outputs.append(self.context.new_variable(f"last_{self.stem(value)}", pointer_to(result.type)))
            self.lines.append(stored(pointed_at(outputs[-1]), result))
        may_fail = any(self.stray_jump in line for line in self.lines)
        self.lines += ["return 0;"] * may_fail
        place = str(self.scop.location).replace("*/", "* /")
        comment = (
            f"/* The loops at {place}.{' Returns 1 where the source takes an error path.' * may_fail} */\n"
        )
        return self._file(comment, "int" if may_fail else "void", name, [*self._ordered_inputs(), *outputs])

    def _read_by(self, instruction: Instruction) -> Sequence[Value]:
        if isinstance(instruction, Phi):
            return [value for source, value in instruction.incoming if source in self.blocks]
        return self.operands(instruction)

    def _ordered_inputs(self) -> list[Expr]:
        """The function's own arguments come first, in their order."""
        order: dict[Value, int] = {each: position for position, each in enumerate(self.function.arguments)}
        return [self.inputs[value] for value in sorted(self.inputs, key=lambda v: order.get(v, len(order)))]

    def _entering(self, phi: Phi) -> Expr:
        brought = dict.fromkeys(value for source, value in phi.incoming if source not in self.blocks)
        if len(brought) == 1:
            return outside_value(self.context, *brought)
        self.inputs[phi] = self._parameter(phi)
        return self.inputs[phi]

    def _given(self, value: Value) -> Expr:
        """What follows from other values is no parameter, so that no two of those can disagree."""
        if value in self.known:
            return self.known[value]
        if isinstance(value, Instruction) and is_speculatable(value) and not _is_flag(value):
            operands = [outside_value(self.context, operand) for operand in self.operands(value)]
            return COperations(self.context).expression(value, operands)
        if value not in self.inputs:
            self.inputs[value] = self._parameter(value)
        return self.inputs[value]


def _is_flag(value: Value) -> bool:
    """Whether this is the address of a word in which a Python kernel notes an overflow."""
    return bool(value.users) and all(map(sets_flag, value.users))

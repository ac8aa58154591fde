"""The new code of one SCoP, and the choice between it and the original.

int done = 0;
do {
  if (n < 16) break;                          the run-time tests
  ...                                         the new loops
  done = 1;
} while (0);
if (!done) { the original }
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from polyscop.analysis.scev import Polynomial
from polyscop.codegen.c.context import CContext
from polyscop.codegen.c.loops import CLoops
from polyscop.codegen.c.memory import CMemory
from polyscop.codegen.c.overlap import OverlapTests, require
from polyscop.codegen.c.statements import outside_value, stored
from polyscop.codegen.c.syntax import (
    Expr,
    cast,
    choice,
    conditional,
    conjunction,
    declaration,
    indented,
    literal,
    pointed_at,
    pointer_to,
    pruned,
    variable_line,
)
from polyscop.codegen.c.typing import BYTES, constant_text, innermost
from polyscop.ir import Alloca, FloatType, IntType, Phi, PointerType, Value, constant, zero
from polyscop.loops.affine import Variable
from polyscop.loops.escapes import Source
from polyscop.loops.ir import Home, Storage
from polyscop.loops.preamble import preamble
from polyscop.loops.recipes import CannotGenerate
from polyscop.loops.routine import Routine
from polyscop.loops.tile_sizes import TileSize
from polyscop.scop.model import InvariantLoad, Origin
from polyscop.scop.source_names import declared_name


def with_flag(done: str, new: Sequence[str]) -> list[str]:
    """The lines of a `CVersion` in the block that a failed test leaves, after the declaration of `done`."""
    return [f"int {done} = 0;", "do {", *indented(pruned(new)), "} while (0);"]


class CVersion:
    """Writes one routine. `outer.given` is asked for a PHI of the SCoP's entry as it is on entering."""

    def __init__(self, routine: Routine, outer: CContext) -> None:
        self.routine, self.scop, self._outer = routine, routine.scop, outer
        self.context = replace(outer, given=self._given, variables={})
        self.memory = CMemory(self.context, routine)
        self.arithmetic = self.memory.arithmetic
        self._replaced: dict[Value, Expr] = {}  # Invariant loads, and variables that move to the heap.

    def lines(self, finish: Callable[[], list[str]]) -> list[str]:
        """`finish` writes what follows the new loops, and may `fetch` their results."""
        routine, memory = self.routine, self.memory
        lines = [*self._preamble(), *self._adopt(), *OverlapTests(memory, routine).lines()]
        on_heap = list(routine.heap.offsets)
        lines += [self._allocate(storage) for storage in on_heap]
        buffers = [memory.bases[storage] for storage in on_heap]
        shared = (s for s in routine.all_storages if s.home is Home.SHARED and s not in on_heap)
        body = [*self._readopt(), *map(memory.declare, shared), *self._enter_phis()]
        body += [*CLoops(memory, routine).lines(routine.nodes), *finish()]
        releases = [f"{self.context.helper('release', buffer, type='void')};" for buffer in buffers]
        return lines + (conditional(conjunction(buffers), body) if buffers else body) + releases

    def fetch(self, source: Source, value: Value) -> Expr:
        """What `value` is after the new loops."""
        if isinstance(source, Storage):
            return self.memory.element(source, ())
        if isinstance(source, Polynomial):
            return self.arithmetic.value(source, value.type)
        return constant_text(zero(value.type)) if source is None else outside_value(self.context, source)

    def _given(self, value: Value) -> Expr:
        if value in self._replaced:
            return self._replaced[value]
        if self.routine.givens.is_given(value) or (isinstance(value, Phi) and value.block is self.scop.entry):
            return self._outer.given(value)
        evolution = self.routine.givens.evolution(value, self.scop.entry)
        assert evolution is not None
        return self.arithmetic.value(evolution, value.type)

    def _preamble(self) -> Iterator[str]:
        stems = {parameter.name: parameter.source_name for parameter in self.scop.parameters}
        for each in preamble(self.routine):
            for variable, value in each.parameters.items():
                yield from self._define(variable, value, stems.get(variable.name, ""))
            yield from require(self.arithmetic.test(each.tests))
            if each.load is not None:
                yield from self._hoist(each.load, self.arithmetic.test(each.when))

    def _define(self, variable: Variable, value: Polynomial, stem: str) -> list[str]:
        """A signed variable of the source stands for itself."""
        number = self.context.variables[variable] = self.arithmetic.offset(value)
        if number.code.isidentifier() and not isinstance(value.atom, TileSize):
            return []
        stem = (
            stem
            if stem.replace("->", "_").replace(".", "_").isidentifier()
            else variable.name.removesuffix("__size")
        )
        self.context.variables[variable] = self.context.new_variable(stem, "long")
        return [variable_line(self.context.variables[variable], number)]

    def _hoist(self, group: InvariantLoad, condition: Expr) -> Iterator[str]:
        context, function = self.context, self.scop.function
        address = self.arithmetic.value(group.address, group.loads[0].pointer.type)
        alignment = min(load.align or 1 for load in group.loads)
        for type, load in {load.type: load for load in group.loads}.items():
            through = context.access_type(type, context.pointee(load.pointer), alignment)
            loaded = context.as_value(pointed_at(cast(address, pointer_to(through))), type)
            if isinstance(type, PointerType):
                loaded = cast(loaded, pointer_to(context.pointee(load) or "char"))
            variable = context.new_variable(declared_name(function, load) or load.name, loaded.type)
            yield variable_line(
                variable, loaded if condition.number else choice(condition, loaded, literal(0))
            )
            self._replaced |= {each: variable for each in group.loads if each.type == type}

    def _adopt(self) -> list[str]:
        adopted = [self.memory.adopt(storage) for storage in self.routine.all_storages if storage.base]
        tests = conjunction(test for _, own in adopted for test in own)
        return [*require(tests), *(line for own, _ in adopted for line in own)]

    def _allocate(self, storage: Storage) -> str:
        if storage.base is None:
            return self.memory.allocate(storage)
        variable = self.context.new_variable(storage.name, BYTES)
        self._replaced[storage.base] = self.memory.bases[storage] = variable
        size = Polynomial.of(self.context.size(storage.element_type))
        return variable_line(variable, self.memory.allocation([size], 1))

    def _readopt(self) -> Iterator[str]:
        """Lead the arrays whose variable has moved to the heap there."""
        moved = {storage.base for storage in self.routine.heap.offsets if storage.base}
        for storage in self.routine.all_storages:
            yield from self.memory.adopt(storage)[0] if storage.base in moved else ()

    def _enter_phis(self) -> Iterator[str]:
        """Store what the edge into the SCoP brings for each PHI, since no statement does that."""
        for array, storage in self.routine.storages.items():
            phi = array.value
            if array.origin is Origin.PHI and isinstance(phi, Phi) and phi.block is self.scop.entry:
                yield stored(self.memory.element(storage, ()), self._outer.given(phi))


def local_array(context: CContext, slot: Alloca) -> tuple[Expr, str]:
    """The address of a new variable in the place of a stack slot, and the line that declares it."""
    element, count = innermost(slot.allocated_type), context.size(slot.allocated_type)
    if slot.operands and slot.operands[0] is not constant(slot.operands[0].type, 1):
        raise CannotGenerate("it declares an array of variable length")
    type = "char"
    if isinstance(element, IntType | FloatType):
        type, count = context.access_type(element, context.pointee(slot)), count // context.size(element)
    name = context.names.fresh(declared_name(context.function, slot) or slot.name)
    line = f"{type} {name}[{max(count, 1)}] __attribute__((aligned({slot.align or 16})));"
    return Expr(name, pointer_to(type)), declaration(line, name)

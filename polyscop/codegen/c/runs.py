"""One instance of a statement, or one copy of an element, as C."""

from collections.abc import Sequence

from polyscop.analysis.scev import Atom, Iteration, Polynomial
from polyscop.codegen.c.flow import FlowWriter
from polyscop.codegen.c.memory import CMemory
from polyscop.codegen.c.statements import stored
from polyscop.codegen.c.syntax import Expr, binary, cast, conditional, pointed_at, pointer_to, unary
from polyscop.codegen.c.typing import constant_text
from polyscop.ir import Block, FloatType, Instruction, Load, MemoryInstruction, Store, Type, Value, zero
from polyscop.loops.ir import Reference, Run
from polyscop.loops.recipes import Recipe
from polyscop.scop.model import MemoryAccess, Origin


class RunWriter(FlowWriter):
    """Writes a run whose points all have values. Elements are named by its references."""

    def __init__(self, memory: CMemory, run: Run) -> None:
        self.memory, self.run = memory, run
        accesses = [(reference, reference.access) for reference in run.references if reference.access]
        self._explicit = {a.value: reference for reference, a in accesses if a.origin is Origin.EXPLICIT}
        self._implicit = [(reference, a) for reference, a in accesses if a.origin is not Origin.EXPLICIT]
        results = [value for _, access in self._implicit if access.is_write for value in access.stored_values]
        super().__init__(memory.context, run.recipe.instructions if run.recipe else (), results)

    def written(self) -> list[str]:
        """The lines of the whole run."""
        if self.run.recipe is None:
            self._copy()
        else:
            self._instance(self.run.recipe)
        return self.lines

    def operands(self, instruction: Instruction) -> Sequence[Value]:
        return instruction.operands[:-1] if self._reference(instruction) else super().operands(instruction)

    def declared_at(self, access: MemoryInstruction) -> str | None:
        reference = self._explicit.get(access)
        base = reference.storage.base if reference and not reference.storage.starts else None
        return self.context.pointee(base or access.pointer)

    def load(self, load: Load) -> None:
        if reference := self._reference(load):
            self.define(load, self.read(reference, load.type), reads=True, is_element=True)
        else:
            super().load(load)

    def store(self, store: Store) -> None:
        if reference := self._reference(store):
            self._assign(reference, self.use(store.value), store.value.type)
        else:
            super().store(store)

    def read(self, reference: Reference, type: Type) -> Expr:
        return self.context.as_value(self.place(reference, type), type)

    def put(self, reference: Reference, value: Expr, type: Type) -> list[str]:
        """The lines that store `value`."""
        place = self.place(reference, type)
        if not self.run.only_changes:
            return [stored(place, value)]
        old, new = self.context.as_value(place, type), value
        if isinstance(type, FloatType) and type.bits <= 64:
            bits = "long" if type.bits == 64 else "int"
            old, new = (self.context.helper("bits", bits, each.type, each, type=bits) for each in (old, new))
        elif isinstance(type, FloatType):  # A zero may have changed its sign.
            signs = (f"__builtin_signbit({each})" for each in (old, new))
            return conditional(Expr(f"{old} != {new} || {' != '.join(signs)}", "int"), [stored(place, value)])
        return conditional(binary(old, "!=", cast(new, old.type)), [stored(place, value)])

    def recomputed(self, evolution: Polynomial, type: Type) -> Expr:
        return self.memory.arithmetic.value(evolution, type)

    def place(self, reference: Reference, type: Type) -> Expr:
        assert reference.subscripts is not None
        storage = reference.storage
        element = self.memory.element(storage, reference.subscripts)
        if type == storage.element_type:
            return element
        return pointed_at(cast(unary("&", element, ""), pointer_to(self.context.access_type(type, "", 0))))

    def _reference(self, instruction: Instruction) -> Reference | None:
        """That of a load or a store whose element the model knows."""
        reference = self._explicit.get(instruction)
        return reference if reference and reference.subscripts is not None else None

    def _assign(self, reference: Reference, value: Expr, type: Type) -> None:
        self.settle()
        self.lines += self.put(reference, value, type)

    def _copy(self) -> None:
        *sources, target = self.run.references
        type = target.storage.element_type
        self._assign(target, self.read(sources[-1], type) if sources else constant_text(zero(type)), type)

    def _instance(self, recipe: Recipe) -> None:
        statement = recipe.statement
        iteration = dict(zip(statement.loops, self.run.iteration, strict=False))  # Packing has none.
        for value, evolution in recipe.recomputed.items():
            counters = [leaf for leaf in evolution.leaves if isinstance(leaf, Iteration)]
            known: dict[Atom, Polynomial] = {c: iteration[c.loop] for c in counters if c.loop in iteration}
            self.define(value, self.recomputed(evolution.substitute(known), value.type), reads=False)
        for reference, access in self._implicit:
            if not access.is_write:
                self.define(
                    access.value, self.read(reference, access.value.type), reads=True, is_element=True
                )
        writes = [(reference, access) for reference, access in self._implicit if access.is_write]
        if statement.exit is None:
            for instruction in recipe.instructions:
                self.write(instruction)
            results = [access.stored_values[0] for _, access in writes]
        else:
            results = self._subregion(recipe, [access for _, access in writes])
        for (reference, access), result in zip(writes, results, strict=True):
            self._assign(reference, self.use(result), access.value.type)

    def _subregion(self, recipe: Recipe, writes: Sequence[MemoryAccess]) -> list[Value]:
        """Write a statement with branches. Returns what each of its implicit `writes` stores."""
        contents: dict[Block, list[Instruction]] = {}
        for instruction in recipe.instructions:
            if instruction.block in recipe.statement.blocks:
                contents.setdefault(instruction.block, []).append(instruction)
            else:
                self.write(instruction)
        results = [Value(a.value.type, a.value.name) if a.incoming else a.value for a in writes]
        phis = {result: dict(a.incoming) for result, a in zip(results, writes, strict=True) if a.incoming}
        self.settle()
        self.arrange(contents, recipe.statement.exit, phis, needed=[(result, None) for result in results])
        self.region()
        return results

"""The block generator: one instance of a statement, or as many as a vector has lanes.

    implicit reads       %sum  = load MemRef_C[i, j]
    instructions         %next = fadd %sum, ...            lane by lane the same operations, so the same bits
    implicit writes      store %next, MemRef_C[i, j]

Addresses come from the run's references, so a redirected access needs no special care. An access
whose element the model does not know keeps the address computation of the original.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import cast

from polyscop.analysis.scev import Atom, Iteration, Polynomial, extremum, modular
from polyscop.codegen.llvm.arithmetic import Code
from polyscop.codegen.llvm.complex_products import checked_product
from polyscop.codegen.llvm.failures import Failures
from polyscop.codegen.llvm.memory import Memory
from polyscop.codegen.llvm.promises import Promises
from polyscop.ir import (
    DOUBLE,
    FLOAT,
    I1,
    I8,
    I32,
    I64,
    PTR,
    TRUE,
    Call,
    FloatType,
    Function,
    Instruction,
    IntType,
    Load,
    MemoryInstruction,
    Poison,
    Store,
    Value,
    constant,
    zero,
)
from polyscop.ir.effects import is_square_root
from polyscop.loops.affine import NEVER, mentions, slope, solve, substituted
from polyscop.loops.ir import Home, Reference, Run, linear_index
from polyscop.passes.complex_parts import product_part
from polyscop.passes.widening import LARGEST_SHUFFLED_STRIDE, Widener
from polyscop.scop.model import Origin


@dataclass
class Workshop:
    """The builder, storage and promises that all runs of one routine are emitted with."""

    code: Code
    memory: Memory
    promises: Promises
    failures: Failures
    given: Callable[[Value], Value]  # The new name of a value from before the SCoP.


class BlockGenerator:
    """Emits one copy of a run without branches: one instance, or one vector of them."""

    def __init__(self, shop: Workshop, run: Run, first: Mapping[Atom, Polynomial]) -> None:
        """`first` gives the run's points their values in the first lane."""
        self.shop, self.code, self.run, self.first = shop, shop.code, run, first
        self.lanes = run.lanes
        self.values = Widener(shop.code, self.lanes, shop.given)
        self.mask = self._active_lanes() if run.mask else None
        accesses = [(reference, reference.access) for reference in run.references if reference.access]
        self.explicit = {a.value: reference for reference, a in accesses if a.origin is Origin.EXPLICIT}
        self.implicit = [(reference, a) for reference, a in accesses if a.origin is not Origin.EXPLICIT]
        self._products: dict[tuple[Value, ...], list[Value]] = {}  # Both parts, by the operands of either.

    def generate(self) -> None:
        if self.run.recipe is None:
            self._copy()
            return
        self.prepare()
        for instruction in self.run.recipe.instructions:
            self.instruction(instruction, self.mask)
        self.finish({access.value: access.incoming[0][1] for _, access in self.implicit if access.incoming})

    def _copy(self) -> None:
        *sources, target = self.run.references
        code, moved = self.code, Value(target.storage.element_type)
        self.values.define_uniform(moved, zero(moved.type))
        for source in sources:
            self.load(source, moved, self.mask)
        mask = self._changed(moved, target) if self.run.only_changes else self.mask
        if mask is None or _is_register(target):
            self.store(target, moved, None)
        elif self.lanes == 1:
            with code.only_if(mask, "store"):
                self.store(target, moved, None)
        else:  # Some CPUs take dozens of cycles for a masked store, and most vectors are whole or empty.
            self.values.vector(moved)
            is_whole = code.intrinsic("vector.reduce.and", I1, mask)
            is_partial = code.binary("xor", self.values.any_lane(mask), is_whole)
            for condition, lanes in ((is_whole, None), (is_partial, mask)):
                with code.only_if(condition, "store"):
                    self.store(target, moved, lanes)

    def _changed(self, value: Value, target: Reference) -> Value:
        """The active lanes in which the target holds other bits than `value`."""
        code, old = self.code, Value(value.type)
        self.load(target, old, self.mask)
        sides = [self.values.vector(v) if self.lanes > 1 else self.values.lane(v, 0) for v in (old, value)]
        if isinstance(value.type, FloatType):
            sides = [code.cast("bitcast", s, s.type.with_scalar(IntType(value.type.bits))) for s in sides]
        differs = code.freeze(code.compare("ne", sides[0], sides[1]))
        return code.all_of([differs, self.mask or TRUE])

    def prepare(self) -> None:
        """Define the operands that the statement does not compute itself."""
        recipe = self.run.recipe
        assert recipe is not None
        iteration = dict(zip(recipe.statement.loops, self.run.iteration, strict=False))  # Packing has none.
        for value, evolution in recipe.recomputed.items():
            counters = [leaf for leaf in evolution.leaves if isinstance(leaf, Iteration)]
            known: dict[Atom, Polynomial] = {c: iteration[c.loop] for c in counters if c.loop in iteration}
            self._recompute(value, evolution.substitute(known))
        for reference, access in self.implicit:
            if not access.is_write:
                self.load(reference, access.value, self.mask)

    def finish(self, phi_results: Mapping[Value, Value]) -> None:
        """Do the implicit writes. `phi_results` says what goes to each PHI."""
        for reference, access in self.implicit:
            if access.is_write:
                self.store(
                    reference, phi_results[access.value] if access.incoming else access.value, self.mask
                )

    def instruction(self, instruction: Instruction, mask: Value | None) -> None:
        """Copy anything but a PHI or a terminator."""
        self.code.debug_location = instruction.metadata.get("dbg", self.code.debug_location)
        if isinstance(instruction, Load):
            self.load(self.explicit.get(instruction), instruction, mask, instruction)
        elif isinstance(instruction, Store):
            self.store(self.explicit.get(instruction), instruction.value, mask, instruction)
        elif self.lanes == 1:
            self.values.define_uniform(instruction, self._copy_for_lane(instruction, 0))
        elif isinstance(instruction, Call) and is_square_root(instruction):
            self._square_root(instruction, mask)
        elif isinstance(instruction, Call) and (part := product_part(instruction)) is not None:
            self._complex_product(instruction, part, mask)
        elif instruction in self.shop.failures.calls:
            self.values.define_lanes(
                instruction, [self._copy_for_lane(instruction, k) for k in range(self.lanes)]
            )
        else:
            self.values.widen(instruction, mask)

    def _copy_for_lane(self, instruction: Instruction, index: int) -> Value:
        copy = self.values.copy_for_lane(instruction, index)
        self._note_failure(instruction, index)
        return copy

    def _note_failure(self, instruction: Instruction, index: int) -> None:
        if instruction in self.shop.failures.calls:
            assert self.run.recipe is not None
            iteration = substituted(self.run.iteration, self._lane(index) if index else self.first)
            counters = [self.code.integer(counter) for counter in iteration]
            self.shop.failures.note(instruction, self.run.recipe.statement, counters)

    def load(
        self, reference: Reference | None, value: Value, mask: Value | None, original: Load | None = None
    ) -> None:
        if value.type == I1 and _holds_flags(reference):
            self.load(reference, byte := Value(I8), mask)
            self._convert(value, "trunc", byte)
            return
        load = Load(value.type, Poison.get(PTR))
        load.name = value.name
        address, stride = self._locate(load, reference, original)
        if reference is not None and reference.is_certain:
            mask = None if _is_register(reference) or stride == 0 else self.mask
        elif _is_register(reference):
            mask = None
        elif stride == 0 and mask is not None:  # One load serves all lanes. If none is on, it goes elsewhere.
            self.shop.memory.slots.append(self.code.alloca(value.type, "unused"))
            address = self.code.select(self.values.any_lane(mask), address, self.shop.memory.slots[-1])
            mask, load.metadata = None, {}
        if mask is None and isinstance(stride, int) and self._is_shuffled(value, stride):
            self.values.load_span(load, address, stride)
        else:
            self.values.load(load, address, stride, mask)
        self._define_like(value, load)

    def store(
        self, reference: Reference | None, value: Value, mask: Value | None, original: Store | None = None
    ) -> None:
        if value.type == I1 and _holds_flags(reference):
            self._convert(byte := Value(I8), "zext", value)
            value = byte
        store = Store(Value(value.type), Poison.get(PTR))  # The original's values must not gain users.
        self._define_like(store.value, value)
        if (
            reference
            and reference.storage.is_recurrence
            and self.lanes == 1
            and value.type in (FLOAT, DOUBLE)
        ):
            # Else LLVM joins jammed rows into vectors, whose loads then wait for the scalar stores.
            fenced = self.code.intrinsic("arithmetic.fence", value.type, self.values.lane(value, 0))
            self.values.define_uniform(store.value, fenced)
        address, stride = self._locate(store, reference, original)
        if _is_register(reference) and mask is not None and mask is not self.mask:  # On one path of several.
            old = Value(value.type)
            self.load(reference, old, None)
            merged = self.code.select(mask, self.values.vector(value), self.values.vector(old))
            self.values.define_vector(store.value, merged)
        self.values.store(store, address, stride, None if _is_register(reference) else mask)

    def _is_shuffled(self, value: Value, stride: int) -> bool:
        """Whether lanes this far apart are best picked out of whole vectors."""
        size = self.code.module.layout.size(value.type)
        return self.lanes > 1 and size < abs(stride) <= LARGEST_SHUFFLED_STRIDE * size and not stride % size

    def _convert(self, value: Value, opcode: str, source: Value) -> None:
        if self.values.is_uniform(source):
            self.values.define_uniform(value, self.code.cast(opcode, self.values.lane(source, 0), value.type))
        else:
            type = self.values.vector_type(value.type)
            self.values.define_vector(value, self.code.cast(opcode, self.values.vector(source), type))

    def _define_like(self, value: Value, other: Value) -> None:
        if self.values.is_uniform(other):
            self.values.define_uniform(value, self.values.lane(other, 0))
        else:
            self.values.define_vector(value, self.values.vector(other))

    def _locate(
        self, access: MemoryInstruction, reference: Reference | None, original: MemoryInstruction | None
    ) -> tuple[Value, Value | int | None]:
        """Describe `access`, and return its address and stride as the `Widener` takes them."""
        self.shop.promises.describe(access, reference, original)
        if reference is not None and reference.subscripts is not None:
            return self._element(reference, reference.subscripts)
        assert original is not None
        if self.values.is_uniform(original.pointer):
            return self.values.lane(original.pointer, 0), 0
        return self.values.vector(original.pointer), None

    def _element(
        self, reference: Reference, subscripts: tuple[Polynomial, ...]
    ) -> tuple[Value, Value | int | None]:
        storage, memory = reference.storage, self.shop.memory
        steps = [self._step(subscript) for subscript in subscripts]
        mask = self.mask if storage.starts else None
        if None in steps or any(steps[: storage.row_subscripts]):
            pointer = Value(memory.base(storage).type)
            addresses = [
                memory.address(
                    storage,
                    substituted(subscripts, self._lane(k)),
                    mask and self.code.extract_element(mask, k),
                )
                for k in range(self.lanes)
            ]
            self.values.define_lanes(pointer, addresses)
            return self.values.vector(pointer), None
        stride = linear_index(storage, [Polynomial.of(step or 0) for step in steps])
        stride *= self.code.module.layout.size(storage.element_type)
        address = memory.address(
            storage, substituted(subscripts, self.first), mask and self.values.any_lane(mask)
        )
        return address, self.code.integer(stride) if stride.constant is None else stride.constant

    def _step(self, polynomial: Polynomial) -> int | None:
        """How much the value grows from one lane to the next, if that is a constant."""
        return slope(polynomial, self.run.points[-1].variable) if self.lanes > 1 else 0

    def _lane(self, index: int) -> dict[Atom, Polynomial]:
        variable = self.run.points[-1].variable
        return {**self.first, variable: self.first[variable] + index}

    def _recompute(self, value: Value, evolution: Polynomial) -> None:
        if isinstance(value.type, IntType):
            evolution = modular(evolution, value.type.bits)
        first = self.code.value(evolution.substitute(dict(self.first)), value.type)
        if self.lanes == 1 or not mentions([evolution], [self.run.points[-1].variable]):
            self.values.define_uniform(value, first)
        elif parts := evolution.split(self.run.points[-1].variable):
            type = value.type if isinstance(value.type, IntType) else I64
            self.values.define_linear(
                value, first, self.code.integer(parts[1].substitute(dict(self.first)), type)
            )
        else:
            lanes = (evolution.substitute(self._lane(k)) for k in range(self.lanes))
            self.values.define_lanes(value, [self.code.value(lane, value.type) for lane in lanes])

    def _active_lanes(self) -> Value:
        code, variable = self.code, self.run.points[-1].variable
        lower, upper = solve(self.run.mask, variable)
        numbers, conditions = self.values.linear(constant(I32, 0), 1), []
        for predicate, kind, bounds in (("sge", "max", lower), ("sle", "min", upper)):
            if bounds:
                distance = (extremum(kind, bounds) - variable).substitute(dict(self.first))
                clamped = extremum("min", [extremum("max", [distance, NEVER]), Polynomial.of(self.lanes)])
                conditions.append(
                    code.compare(predicate, numbers, self.values.splat(code.integer(clamped, I32)))
                )
        return code.all_of(conditions)

    def _complex_product(self, call: Call, part: int, mask: Value | None) -> None:
        operands = tuple(call.arguments)
        if all(map(self.values.is_uniform, operands)):
            self.values.widen(call, mask)
            return
        if operands not in self._products:
            function = cast(Function, self.shop.given(call.callee))
            vectors = [self.values.vector(operand) for operand in operands]
            self._products[operands] = checked_product(self.code, self.shop.memory, function, vectors)
        self.values.define_vector(call, self._products[operands][part])

    def _square_root(self, call: Call, mask: Value | None) -> None:
        """One vector instruction. The library only has to be asked for a negative number, to set `errno`."""
        code, argument = self.code, self.values.vector(call.arguments[0])
        negative = code.compare("olt", argument, constant(argument.type, 0))
        negative = negative if mask is None else code.select(mask, negative, zero(mask.type))
        with code.only_if(self.values.any_lane(negative), "errno"):
            minus_one = {call.arguments[0]: constant(call.type, -1)}
            is_timed = call in self.shop.failures.calls  # Then it matters which lanes fail.
            for index in range(self.lanes if is_timed else 1):
                with (
                    code.only_if(code.extract_element(negative, index), "lane") if is_timed else nullcontext()
                ):
                    code.insert(
                        call.clone(lambda operand: minus_one.get(operand) or self.shop.given(operand))
                    )
                    self._note_failure(call, index)
        self.values.define_vector(call, code.intrinsic("sqrt", argument.type, argument))


def _holds_flags(reference: Reference | None) -> bool:
    """Whether it is to a temporary array. Booleans move there as bytes, or LLVM would use no vectors."""
    return reference is not None and reference.storage.home is Home.SHARED and bool(reference.storage.shape)


def _is_register(reference: Reference | None) -> bool:
    """Whether `reference` is to registers. Those need no mask: lanes that are off are never stored."""
    return reference is not None and reference.storage.home is Home.REGISTERS

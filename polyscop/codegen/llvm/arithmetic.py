"""Emit polynomials and tests, in integers that are wide enough for any value of their variables."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce

from polyscop.analysis.scev import Atom, Expander, Extremum, Polynomial, pointer_base
from polyscop.ir import (
    FALSE,
    I64,
    TRUE,
    Block,
    Builder,
    Call,
    FunctionType,
    IntType,
    PointerType,
    Type,
    Value,
)
from polyscop.loops.affine import Variable, conjuncts, magnitude
from polyscop.scop.detect.row_starts import TableEntry


def exact_type(*polynomials: Polynomial) -> IntType:
    """An integer type that holds every value of the polynomials."""
    return IntType(64 * (magnitude(*polynomials).bit_length() // 64 + 1))


class Code(Builder):
    """A builder for structured code. It emits an address computation once in each scope."""

    def __init__(self, block: Block, outside: Callable[[Atom], Value]) -> None:
        """`outside` gives the leaves that belong to the original program."""
        super().__init__(block)
        self.variables: dict[Atom, Value] = {}
        self._outside = outside
        self._expander = Expander(self, self._leaf)
        self._known: dict[Hashable, Value] = {}

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is emitted or bound meanwhile does not dominate the code that follows."""
        saved = dict(self._known), dict(self.variables)
        yield
        self._known, self.variables = saved

    @contextmanager
    def only_if(self, condition: Value, name: str) -> Iterator[None]:
        """Emit code that runs if `condition` holds."""
        inside, after = self.new_block(name), self.new_block(f"{name}.done")
        self.branch(condition, inside, after)
        self.move_to_end(inside)
        with self.scope():
            yield
        self.continue_in(after)

    def new_block(self, name: str) -> Block:
        return self.function.add_block(f"polyscop.{name}")

    def continue_in(self, block: Block) -> None:
        self.jump(block)
        self.move_to_end(block)

    def call_library(self, name: str, result: Type, *arguments: Value) -> Value:
        """Call a library function, whatever signature the module has declared it with."""
        signature = FunctionType(result, tuple(argument.type for argument in arguments))
        return self.insert(Call(signature, self.module.declare(name, signature, ["nounwind"]), arguments))

    def _once(self, key: Hashable, emit: Callable[[], Value]) -> Value:
        if key not in self._known:
            self._known[key] = emit()
        return self._known[key]

    def binary(
        self, opcode: str, left: Value, right: Value | int, flags: Iterable[str] = (), name: str = ""
    ) -> Value:
        key = opcode, left, right, frozenset(flags)
        return self._once(key, lambda: Builder.binary(self, opcode, left, right, key[3], name))

    def cast(self, opcode: str, value: Value, type: Type, name: str = "") -> Value:
        return self._once((opcode, value, type), lambda: Builder.cast(self, opcode, value, type, name))

    def frozen(self, value: Value) -> Value:
        return self._once(value, lambda: self.freeze(value))

    def table_entry(self, type: Type, address: Value, metadata: Mapping[str, str]) -> Value:
        """Load a pointer or an index that does not change while the new code runs."""

        def load() -> Value:
            entry = self.load(type, address, 1, "row")
            entry.metadata |= metadata
            return entry

        return self._once(("entry", type, address), load)

    def element(self, type: Type, base: Value, index: Value | int) -> Value:
        """The address `base + index`, which need not lie within the array."""
        return base if index == 0 else self._once((type, base, index), lambda: self.gep(type, base, index))

    def integer(self, polynomial: Polynomial, type: IntType = I64) -> Value:
        """The low bits of the value."""
        return self._expander.integer(polynomial, type)

    def value(self, polynomial: Polynomial, type: Type) -> Value:
        """An integer or a pointer of the original program, from its evolution."""
        if isinstance(type, PointerType) and pointer_base(polynomial):
            return self._expander.pointer(polynomial)
        assert isinstance(type, IntType)
        return self.integer(polynomial, type)

    def test(self, tests: Iterable[Polynomial]) -> Value:
        """Whether all tests hold."""
        return self.all_of([self._one_test(test) for test in conjuncts(tests)])

    def all_of(self, conditions: Iterable[Value]) -> Value:
        wanted = [condition for condition in conditions if condition is not TRUE]
        return reduce(lambda a, b: self.binary("and", a, b), wanted) if wanted else TRUE

    def _one_test(self, test: Polynomial) -> Value:
        if test.interval[1] < 0:
            return FALSE
        if isinstance(test.atom, Extremum):  # A maximum, since minima were taken apart.
            alternatives = (self.test([operand]) for operand in test.atom.operands)
            return reduce(lambda a, b: self.binary("or", a, b), alternatives)
        greater = Polynomial(term for term in test.terms.items() if term[1] > 0)
        lesser = greater - test
        type = exact_type(greater, lesser)
        return self.compare("sge", self.integer(greater, type), self.integer(lesser, type))

    def _leaf(self, atom: Atom) -> Value:
        return self.variables[atom] if isinstance(atom, Variable | TableEntry) else self._outside(atom)

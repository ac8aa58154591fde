"""The optimistic iteration: evaluate what was touched until the classes stop changing.

At first only the entry block is reachable, and all else is in the top class, equal to anything. A branch
makes an edge reachable unless its condition's number rules that out, and a PHI sees reachable edges only.
So two counters both start as the constant 0, and stay together when the back edge is found:

    %i = phi [0, %entry], [%i1, %loop]      %i1 = add %i, 1        {%i, %j}
    %j = phi [0, %entry], [%j1, %loop]      %j1 = add %j, 1        {%i1, %j1}

The result holds by induction over any run: each value is what its class says if its inputs were.
"""

from collections.abc import Iterable

from polyscop.analysis.dominators import DominatorTree, dominators
from polyscop.analysis.memory_ssa import MemoryDef, MemoryPhi, memory_ssa
from polyscop.ir import (
    Argument,
    Block,
    Branch,
    Call,
    Constant,
    ConstantFloat,
    ConstantInt,
    ConstantZero,
    Function,
    Global,
    Instruction,
    IntType,
    Load,
    Phi,
    Poison,
    Store,
    Switch,
    Undef,
    Value,
    is_sized,
)
from polyscop.ir.effects import may_read
from polyscop.passes.merging import value_promises
from polyscop.passes.value_numbering.contents import reinterpret
from polyscop.passes.value_numbering.expressions import Expression, expression_of, is_operation
from polyscop.passes.value_numbering.memory import MemoryNumbering
from polyscop.passes.value_numbering.partition import Partition
from polyscop.passes.value_numbering.predicates import Predicates
from polyscop.passes.value_numbering.relations import Relation
from polyscop.passes.value_numbering.simplification import implied, simplify
from polyscop.passes.value_numbering.worklist import Worklist

_EQUALITY_STEPS = 4  # How far a chain such as x == y, y == 5 is followed.


class Numbering:
    """The congruence classes of a function. Finding them does not change it."""

    def __init__(self, function: Function, before_model: bool = False) -> None:
        self.function, self.before_model = function, before_model
        self._tree, self._ssa = dominators(function), memory_ssa(function)
        self._contents = {block: self._values_in(block) for block in self._tree.pre_order}
        self.partition = Partition(Worklist(function, self._contents))
        self._predicates = Predicates(self._tree)
        self._memory = MemoryNumbering(function, self.partition)
        self._unsimplified: set[Instruction] = set()
        self.sources: dict[Block, dict[Block, None]] = {}  # Of each reachable block, by reachable edges.
        self._reach(None, function.entry)
        self.partition.solve(self._evaluate)

    def _values_in(self, block: Block) -> list[Value]:
        """The values to number in `block`, in order.

        A plain store appears as the memory state that it defines.
        """
        phi = self._ssa.phis.get(block)
        values: list[Value] = [
            self._ssa.defs[i] if isinstance(i, Store) and _is_plain(i) else i for i in block
        ]
        return [phi, *values] if phi else values

    def stop_simplifying(self, instructions: Iterable[Instruction]) -> None:
        """Solve again, with each of `instructions` as nothing but its own expression."""
        for instruction in instructions:
            self._unsimplified.add(instruction)
            self.partition.touch(instruction)
        self.partition.solve(self._evaluate)

    def reachable_tree(self) -> DominatorTree:
        """Dominance as it will be once the unreachable edges are gone."""
        targets = {b: [t for t in b.successors if b in self.sources.get(t, ())] for b in self.sources}
        if all(len(targets.get(block, ())) == len(block.successors) for block in self._tree.pre_order):
            return self._tree
        return DominatorTree([self.function.entry], targets.__getitem__, lambda b: list(self.sources[b]))

    def leader(self, value: Value) -> Value:
        return self.partition.numbers.get(value, value)

    def is_redundant(self, store: Store) -> bool:
        state = self._ssa.defs[store]
        return self.leader(state) is self.leader(state.previous)

    def number_at(self, value: Value, place: Instruction, edge: Iterable[Relation] = ()) -> Value:
        """The number of `value`, or a simpler one that the conditions in force there make it equal to."""
        number = self.partition.number(value)
        for _ in range(_EQUALITY_STEPS):
            if isinstance(number, Constant):
                break
            facts = self._facts(value, number, place)
            facts += (fact for fact in edge if fact.left is value or fact.left is number)
            equals = [self.partition.number(fact.right) for fact in facts if self._is_equality(fact)]
            value = min([number, *equals], key=self.partition.rank) if equals else number
            if value is number:
                break
            number = value
        return number

    def _facts(self, value: Value, number: Value, place: Instruction) -> list[Relation]:
        facts = self._predicates.about(value, place)
        return facts if number is value else facts + self._predicates.about(number, place)

    def _is_equality(self, fact: Relation) -> bool:
        """Whether one side may take the place of the other.

        Equal pointers may belong to different objects, and 0.0 equals -0.0. Before the model, `n == 4`
        would turn `A[i*n + j]` into an access of another shape.
        """
        if fact.predicate not in ("eq", "oeq"):
            return False
        other, type = self.partition.number(fact.right), fact.left.type
        if isinstance(type, IntType):
            return not isinstance(other, Undef) and (type.bits == 1 or not self.before_model)
        is_unambiguous = isinstance(other, ConstantFloat) and abs(other.value) >= 2.0**-126
        return is_unambiguous or (isinstance(other, ConstantZero) and fact.predicate == "eq")

    def _evaluate(self, value: Value) -> Value | Expression:
        if isinstance(value, MemoryPhi):
            states = {self.partition.number(value.incoming[block]) for block in self.sources[value.block]}
            states.discard(value)
            return states.pop() if len(states) == 1 else value
        if isinstance(value, MemoryDef):
            store = value.instruction
            assert isinstance(store, Store)
            pointer, stored = self.number_at(store.pointer, store), self.number_at(store.value, store)
            return self._memory.store(store, pointer, stored)
        assert isinstance(value, Instruction)
        if value.is_terminator:
            for target in self._targets(value):
                self._reach(value.block, target)
            return value
        simpler, expression = self._describe(value)
        if simpler is not None and value not in self._unsimplified:
            return simpler
        if expression is not None and self.before_model:
            return expression._replace(promises=value_promises(value))
        return expression or value

    def _describe(self, instruction: Instruction) -> tuple[Value | None, Expression | None]:
        """The number that an instruction simplifies to, and its expression; either may be missing."""
        if isinstance(instruction, Phi):
            return self._phi(instruction)
        if isinstance(instruction, Load) and _is_plain(instruction):
            return self._memory.load(instruction, self.number_at(instruction.pointer, instruction))
        if instruction.opcode == "freeze":
            frozen = self.number_at(instruction.operands[0], instruction)
            return frozen if _is_well_defined(frozen) else None, None
        if not is_operation(instruction):
            return None, None
        operands = [self.number_at(operand, instruction) for operand in instruction.operands]
        if isinstance(instruction, Call) and may_read(instruction):
            operands.append(self._memory.state_seen_by(instruction))
        expression = expression_of(instruction, operands).ordered(self.partition.rank)
        if expression.opcode == "getelementptr" and not self.before_model:
            expression = self._memory.in_bytes(expression)
            if address := self._memory.constant_address(expression):
                return address, expression
        simpler = simplify(expression, self.partition.define)
        if simpler is None and expression.opcode in ("icmp", "fcmp"):
            simpler = self._implied(instruction, expression)
        if simpler is None and expression.opcode == "bitcast":
            simpler = reinterpret(operands[0], expression.type, self.function.module.layout)
        return simpler, expression

    def _implied(self, compare: Instruction, expression: Expression) -> Value | None:
        known = [
            fact._replace(left=self.number_at(operand, compare), right=self.number_at(fact.right, compare))
            for operand in compare.operands
            for fact in self._facts(operand, self.partition.number(operand), compare)
        ]
        return implied(expression, known, self.partition.define) if known else None

    def _phi(self, phi: Phi) -> tuple[Value | None, Expression]:
        sources = self.sources[phi.block]
        incoming = {block: value for block, value in phi.incoming if block in sources}
        numbers = {block: self.partition.number(incoming[block]) for block in sources}
        expression = Expression("phi", phi.type, tuple(numbers.values()), phi.block)
        distinct = [number for number in dict.fromkeys(numbers.values()) if number is not phi]
        defined = [number for number in distinct if not isinstance(number, Undef)]
        if not defined:
            kind = Poison if all(isinstance(number, Poison) for number in distinct) else Undef
            return kind.get(phi.type), expression
        if len(defined) == 1 and (len(distinct) == 1 or self._may_stand_for_undef(defined[0], distinct, phi)):
            return defined[0], expression
        is_small = len(distinct) <= 2 and phi not in numbers.values()
        return self._equal_on_each_edge(phi, incoming, defined) if is_small else None, expression

    def _may_stand_for_undef(self, value: Value, inputs: list[Value], phi: Phi) -> bool:
        """Whether `value` may replace `phi`, whose other `inputs` are undef or poison.

        It must be available on their edges too, and must not bring poison where there was undef.
        """
        if isinstance(value, Instruction) and (
            value.block is phi.block or not self._tree.is_available(value, phi)
        ):
            return False
        return _is_well_defined(value) or all(isinstance(v, Poison) for v in inputs if v is not value)

    def _equal_on_each_edge(
        self, phi: Phi, incoming: dict[Block, Value], inputs: list[Value]
    ) -> Value | None:
        """The value that `phi` equals on every edge, given the edges' conditions.

        So `x == 0 ? 0 : x` is `x`, and `x == 0 ? x : 0` is 0.
        """
        for candidate in inputs:
            if all(
                self.number_on_edge(value, source, phi.block)
                is self.number_on_edge(candidate, source, phi.block)
                and self._exists_at_end(candidate, value, source)
                for source, value in incoming.items()
            ):
                return candidate
        return None

    def _exists_at_end(self, number: Value, incoming: Value, block: Block) -> bool:
        return self.leader(incoming) is number or self._tree.is_available(number, block.terminator)

    def number_on_edge(self, value: Value, source: Block, target: Block) -> Value:
        return self.number_at(value, source.terminator, self._predicates.on_edge.get((source, target), ()))

    def only_target(self, terminator: Instruction) -> Block | None:
        """Where a branch or switch on a known value goes."""
        if not isinstance(terminator, Branch | Switch) or len(terminator.operands) == 1:
            return None
        tested = self.number_at(terminator.operands[0], terminator)
        if not isinstance(tested, ConstantInt):
            return None
        if isinstance(terminator, Switch):
            return next((target for case, target in terminator.cases if case is tested), terminator.default)
        return terminator.targets[not tested.value]

    def _targets(self, terminator: Instruction) -> list[Block]:
        only = self.only_target(terminator)
        return [only] if only else terminator.targets

    def _reach(self, source: Block | None, target: Block) -> None:
        if target not in self.sources:
            self.sources[target] = {}
            for value in self._contents[target]:
                self.partition.touch(value)
        if source is not None and source not in self.sources[target]:
            self.sources[target][source] = None
            for value in self._contents[target]:
                if not isinstance(value, Phi | MemoryPhi):
                    break
                self.partition.touch(value)


def _is_plain(access: Load | Store) -> bool:
    return access.is_simple and is_sized(access.accessed_type)


def _is_well_defined(value: Value) -> bool:
    """Whether the value is surely neither undef nor poison."""
    if isinstance(value, Argument):
        return "noundef" in value.attributes
    if isinstance(value, Instruction):
        return value.opcode in ("freeze", "alloca")
    return isinstance(value, ConstantInt | ConstantFloat | ConstantZero | Global)

"""Phi-of-ops: an operation on PHIs becomes a PHI of values that exist already.

    left:  %a = add %x, 1
    right:                                  =>   join: %r = phi [%a, %left], [8, %right]
    join:  %p = phi [%x, %left], [7, %right]
           %r = add %p, 1

The operation is translated along each edge. If every translation simplifies, or is computed before the
end of that edge, the operation goes and no path gains work. What is reused keeps only the flags that the
operation had too. A load is translated likewise, over the memory PHI.

This runs once over the code that elimination leaves, outside the optimistic iteration. No result is ever
taken back, so it cannot cycle, even where a translation leads back to the operation itself.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import islice

from polyscop.analysis.alias import MemoryLocation
from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import loop_forest
from polyscop.analysis.memory_ssa import MemoryDef, memory_ssa
from polyscop.ir import Block, Builder, Call, Constant, Function, Instruction, Load, Phi, Store, Value
from polyscop.ir.effects import may_read
from polyscop.passes.merging import merge_into
from polyscop.passes.tally import Tally
from polyscop.passes.value_numbering.expressions import Expression, expression_of, is_operation
from polyscop.passes.value_numbering.simplification import simplify

_MAX_EDGES = 16
_MAX_DEPTH = 2  # Of the operations between a PHI and the one that is translated.
_MAX_CANDIDATES = 32


@dataclass
class _PhiTranslation:
    """The state of translating values through the PHIs of `join`, along the edge from `source`."""

    source: Block
    join: Block
    assumed: dict[Value, Value]
    reused: list[tuple[Instruction, Instruction]] = field(default_factory=list)  # Each with its original.


class PhiOfOps:
    def __init__(self, function: Function, around_loops: bool) -> None:
        self._tree, self._memory = dominators(function), memory_ssa(function)
        self._phis: dict[tuple[Block, Value], list[Phi]] = defaultdict(list)  # By their first input.
        self._replaced: dict[Instruction, None] = {}
        self._sources: dict[Block, list[Block]] = {}
        for block in self._tree.pre_order:
            is_join = 1 < sum(block.uses.values()) == len(block.uses) <= _MAX_EDGES
            if is_join and (around_loops or not loop_forest(function).headed_by(block)):
                self._sources[block] = sorted(block.predecessors, key=self._tree.index.__getitem__)
                for phi in block.phis:
                    self._remember(phi)

    def _remember(self, phi: Phi) -> None:
        if not phi.flags:
            self._phis[phi.block, phi.value_from(self._sources[phi.block][0])].append(phi)

    def run(self, tally: Tally) -> bool:
        """Return whether an operation turned out to be an old value, which may make more values equal."""
        found_old = False
        below_a_join: set[Block | None] = set()
        for block in self._tree.pre_order:
            if block in self._sources or self._tree.parent[block] in below_a_join:
                below_a_join.add(block)
        for instruction in [i for block in self._tree.pre_order if block in below_a_join for i in block]:
            join = self._join_of(instruction)
            if join is not None and (inputs := self._inputs(instruction, join)):
                tally.note("operations on PHIs replaced by PHIs", instruction)
                old = self._existing(instruction, join, inputs)
                found_old |= old is not None
                instruction.replace_all_uses_with(old or self._new_phi(instruction, join, inputs))
                self._replaced[instruction] = None
        for instruction in self._replaced:  # Only now, as alias analysis remembers them.
            instruction.erase()
        return found_old

    def _join_of(self, instruction: Instruction) -> Block | None:
        """The latest block with a PHI that the instruction depends on directly."""
        joins = [operand.block for operand in instruction.operands if isinstance(operand, Phi)]
        if isinstance(instruction, Load) and instruction.is_simple:
            state = self._memory.clobber(MemoryLocation.of(instruction), self._memory.before[instruction])
            join = max([*joins, state.block], key=self._tree.enter.__getitem__)
            is_overwritten = isinstance(state, MemoryDef) and state.block is join
            return join if join in self._sources and not is_overwritten else None
        # An address that is a PHI tells alias analysis less than the arithmetic did.
        if not joins or instruction.opcode == "getelementptr" or not _is_pure(instruction):
            return None
        join = max(joins, key=self._tree.enter.__getitem__)
        return join if join in self._sources else None

    def _inputs(self, instruction: Instruction, join: Block) -> list[Value] | None:
        """The value of `instruction` along each edge. What is reused for that is weakened."""
        sources = self._sources[join]
        entry = _PhiTranslation(sources[0], join, {})
        first = self._translate(instruction, entry, _MAX_DEPTH)
        if first is None:
            return None
        # Around a loop, it may take the hypothesis that the instruction equals a PHI to show that it does.
        for twin in (None, *self._phis.get((join, first), ())[:_MAX_CANDIDATES]):
            inputs, reused = [first], list(entry.reused)
            for source in sources[1:]:
                edge = _PhiTranslation(source, join, {instruction: twin} if twin else {}, reused)
                value = self._translate(instruction, edge, _MAX_DEPTH)
                if value is None or (twin and value is not twin.value_from(source)):
                    break
                inputs.append(value)
            else:
                for survivor, original in reused:
                    merge_into(survivor, original)
                return inputs
        return None

    def _translate(self, instruction: Instruction, edge: _PhiTranslation, depth: int) -> Value | None:
        operands = []
        for operand in instruction.operands:
            translated = self._translate_operand(operand, edge, depth)
            if translated is None:
                return None
            operands.append(translated)
        if isinstance(instruction, Load):
            return self._available_load(instruction, operands[0], edge)
        expression = expression_of(instruction, operands).ordered(lambda v: not isinstance(v, Constant))
        simpler = simplify(expression, _definition)
        if simpler is not None:
            return simpler if self._is_available(simpler, edge) else None
        forms = expression, expression.swapped()
        for other in self._candidates(operands, edge):
            if other.opcode == instruction.opcode and _definition(other) in forms:
                edge.reused.append((other, instruction))
                return other
        return None

    def _translate_operand(self, value: Value, edge: _PhiTranslation, depth: int) -> Value | None:
        if not isinstance(value, Instruction) or not self._tree.dominates(edge.join, value.block):
            return value
        if isinstance(value, Phi) and value.block is edge.join:
            incoming = value.value_from(edge.source)
            return edge.assumed.get(incoming, incoming)
        return self._translate(value, edge, depth - 1) if depth and _is_pure(value) else None

    def _is_available(self, value: Value, edge: _PhiTranslation) -> bool:
        return self._tree.is_available(value, edge.source.terminator)

    def _candidates(self, operands: list[Value], edge: _PhiTranslation) -> list[Instruction]:
        """Instructions that may have these operands, and have run by the end of the edge."""
        variables = [operand for operand in operands if not isinstance(operand, Constant)]
        users = min((operand.uses for operand in variables), key=len, default={})
        first = (user for user in islice(users, _MAX_CANDIDATES) if not user.is_terminator)
        return [user for user in first if user not in self._replaced and self._is_available(user, edge)]

    def _available_load(self, load: Load, pointer: Value, edge: _PhiTranslation) -> Value | None:
        # The promises of the load may not reach into the iteration before it, so its scopes are left out.
        location = replace(MemoryLocation.of(load), pointer=pointer, scopes=None, noalias=None)
        candidates = self._candidates([pointer], edge)
        if not candidates and not isinstance(pointer, Constant):
            return None
        state = self._memory.clobber(location, self._memory.at_end[edge.source])
        store = state.instruction if isinstance(state, MemoryDef) else None
        if isinstance(store, Store) and store.is_simple and store.pointer is pointer:
            return store.value if store.value.type == load.type else None
        for other in candidates:
            is_alike = isinstance(other, Load) and other.is_simple and other.type == load.type
            if is_alike and self._memory.clobber(location, self._memory.before[other]) is state:
                edge.reused.append((other, load))
                return other
        return None

    def _existing(self, instruction: Instruction, join: Block, inputs: list[Value]) -> Value | None:
        if all(value is inputs[0] or value is instruction for value in inputs):
            return inputs[0]
        for phi in self._phis.get((join, inputs[0]), ())[:_MAX_CANDIDATES]:
            if [phi.value_from(source) for source in self._sources[join]] == inputs:
                return phi
        return None

    def _new_phi(self, instruction: Instruction, join: Block, inputs: list[Value]) -> Phi:
        incoming = zip(self._sources[join], inputs, strict=True)
        phi = Builder(join).phi(instruction.type, incoming, instruction.name)
        self._remember(phi)
        return phi


def _is_pure(instruction: Instruction) -> bool:
    return is_operation(instruction) and not (isinstance(instruction, Call) and may_read(instruction))


def _definition(value: Value) -> Expression | None:
    return (
        expression_of(value, value.operands) if isinstance(value, Instruction) and _is_pure(value) else None
    )

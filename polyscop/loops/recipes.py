"""What must be copied to run one statement, and where its other operands come from."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from polyscop.analysis.dominators import dominators
from polyscop.analysis.loops import loop_forest
from polyscop.analysis.scev import Address, Atom, Iteration, Polynomial, Unknown, scalar_evolution
from polyscop.analysis.scev.evolution import has_evolution
from polyscop.ir import (
    I32,
    VOID,
    Block,
    Branch,
    Instruction,
    MemoryInstruction,
    Phi,
    Value,
)
from polyscop.ir.effects import has_side_effects, is_marker, is_square_root
from polyscop.passes.widening import can_be_masked, is_lane_type
from polyscop.scop import Scop
from polyscop.scop.model import Origin, Statement
from polyscop.support.diagnostics import PolyscopError


class CannotGenerate(PolyscopError):
    """A SCoP that must stay as it is. The message says why."""


class Givens:
    """Tells the values that exist before a SCoP's new code (*given* ones) from those that it must compute."""

    def __init__(self, scop: Scop) -> None:
        self.scop = scop
        self.blocks = dict.fromkeys(scop.blocks)
        self.hoisted = dict.fromkeys(load for group in scop.invariant_loads for load in group.loads)
        self.is_entered_once = not any(block in self.blocks for block in scop.entry.predecessors)

    def is_given(self, value: Value) -> bool:
        if not isinstance(value, Instruction) or value.block not in self.blocks or value in self.hoisted:
            return True
        return isinstance(value, Phi) and value.block is self.scop.entry and self.is_entered_once

    def is_given_leaf(self, leaf: Atom) -> bool:
        if isinstance(leaf, Iteration):
            return not all(block in self.blocks for block in leaf.loop.blocks)
        return not isinstance(leaf, Unknown | Address) or self.is_given(leaf.value)

    def evolution(self, value: Value, seen_from: Block) -> Polynomial | None:
        """The value in terms of loop counters and given values, if it has such a form."""
        found = self.scop.values.at(value, seen_from) if has_evolution(value) else None
        leaves = (leaf for leaf in found.leaves if not isinstance(leaf, Iteration)) if found else ()
        return found if all(map(self.is_given_leaf, leaves)) else None


@dataclass(frozen=True, eq=False)
class Recipe:
    """The instructions that a run of `statement` copies, and the operands that it computes from counters."""

    statement: Statement
    instructions: tuple[Instruction, ...]  # Those that matter, each after its operands, PHIs aside.
    recomputed: dict[Value, Polynomial]  # Operands that follow from the loop counters.

    @cached_property
    def is_straight(self) -> bool:
        """Whether the statement has no loop or switch, so that its paths can run in turn under masks."""
        blocks, loops = self.statement.blocks, loop_forest(self.statement.blocks[0].function)
        if self.statement.exit is None:
            return True
        index = dominators(blocks[0].function).index
        edges = [(block, target) for block in blocks for target in block.successors]
        return (
            all(isinstance(block.terminator, Branch) for block in blocks)
            and all(t is self.statement.exit or (t in blocks and index[t] > index[b]) for b, t in edges)
            and all(loops.innermost(block) is loops.innermost(blocks[0]) for block in blocks)
        )

    @cached_property
    def narrow_products(self) -> dict[Instruction, Instruction]:
        """Each 32-bit product of two 16-bit numbers whose only use is a sum, with that sum."""
        evolution = scalar_evolution(self.statement.blocks[0].function)
        return {
            product: total
            for product in self.instructions
            if product.opcode == "mul" and product.type == I32 and len(product.users) == 1
            if (total := product.users[0]) in self.instructions and total.opcode == "add"
            if all(-(2**15) <= end < 2**15 for x in product.operands for end in evolution.signed(x).interval)
        }

    @cached_property
    def allows_masks(self) -> bool:
        plain = (i for i in self.instructions if not isinstance(i, MemoryInstruction | Phi | Branch))
        return all(can_be_masked(instruction) or is_square_root(instruction) for instruction in plain)

    @cached_property
    def allows_vectors(self) -> bool:
        values = [*self.instructions, *(access.value for access in self.statement.accesses)]
        stored = [i.accessed_type for i in self.instructions if isinstance(i, MemoryInstruction)]
        types = [*stored, *(value.type for value in values if value.type != VOID)]
        is_controlled = self.statement.exit is None or (self.is_straight and self.allows_masks)
        return is_controlled and all(map(is_lane_type, types))


def make_recipe(givens: Givens, statement: Statement, addressed: Iterable[Value]) -> Recipe:
    """`addressed` are the loads and stores whose address comes from the model, not from their operand."""
    candidates, addressed = _candidates(statement), set(addressed)
    implicit = [access for access in statement.accesses if access.origin is not Origin.EXPLICIT]
    read = {access.value for access in implicit if not access.is_write}
    pending: list[Value] = [i for i in candidates if _is_wanted(i, statement)]
    pending += [value for access in implicit if access.is_write for value in access.stored_values]
    needed: set[Value] = set()
    recomputed: dict[Value, Polynomial] = {}
    while pending:
        value = pending.pop()
        if value in needed or value in recomputed or isinstance(value, Block):
            continue
        if isinstance(value, Instruction) and value in candidates:
            needed.add(value)
            pending += _operands(value, statement, value in addressed)
        elif value not in read and not givens.is_given(value):
            evolution = givens.scop.recomputed(value, statement)
            if evolution is None:
                raise CannotGenerate(f"the value %{value.name} is not available in {statement.name}")
            recomputed[value] = evolution
    return Recipe(statement, tuple(i for i in candidates if i in needed), recomputed)


def _candidates(statement: Statement) -> dict[Instruction, None]:
    """In a subregion, what was forwarded from elsewhere comes first, and each block after its dominators."""
    if statement.exit is None:
        return dict.fromkeys(i for i in statement.instructions if not isinstance(i, Phi))
    index = dominators(statement.exit.function).index
    rank = {block: index[block] for block in statement.blocks}
    return dict.fromkeys(
        sorted(statement.instructions, key=lambda instruction: rank.get(instruction.block, -1))
    )


def _is_wanted(instruction: Instruction, statement: Statement) -> bool:
    if instruction.is_terminator:
        return statement.exit is not None
    return not is_marker(instruction) and has_side_effects(instruction)


def _operands(instruction: Instruction, statement: Statement, is_addressed: bool) -> list[Value]:
    if isinstance(instruction, Phi):
        return [value for block, value in instruction.incoming if block in statement.blocks]
    return instruction.operands[:-1] if is_addressed else instruction.operands

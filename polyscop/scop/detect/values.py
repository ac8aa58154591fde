"""The values of a region as polynomials in its loop counters and in what is fixed while it runs.

    for (i = 0; i < m->rows / step; i++)        the bound is (rows / step), where `rows` is one
        m->data[i < 2 ? 0 : i] = 0;             load of m->rows before the region

This adds to scalar evolution what depends on the region. A load from a fixed address counts as fixed,
and all loads of one address become one variable. That is a hope, which the model turns into assumptions
for the loads that it needs (`hoist`); the others stay ordinary accesses. So the hope must leave a trace:
`after - before` does not become 0 for two loads of one address, unless they are hoisted already.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

from polyscop.analysis.loops import Loop
from polyscop.analysis.regions import Region
from polyscop.analysis.scev import (
    Address,
    Atom,
    Division,
    Iteration,
    Polynomial,
    Unknown,
    scalar_evolution,
    wrap,
)
from polyscop.analysis.scev.atoms import as_integer
from polyscop.analysis.scev.evolution import MAX_KEY_LENGTH, has_evolution, plain_evolution
from polyscop.analysis.scev.operations import SYMBOLS, IntegerOperation, choose
from polyscop.ir import (
    Binary,
    Block,
    Branch,
    Compare,
    ConstantZero,
    Instruction,
    IntType,
    Load,
    Phi,
    Select,
    Store,
    Type,
    Undef,
    Value,
)
from polyscop.scop.detect.running_sums import running_sum

MAX_NESTING = 10  # Of loads and operations within one polynomial.
_QUOTIENTS = ("sdiv", "udiv")


def is_remainder(atom: Atom) -> bool:
    """Whether this is `x % n` for an `n` that is not constant."""
    return isinstance(atom, Unknown) and getattr(atom.value, "opcode", "") in ("srem", "urem")


class RegionValues:
    def __init__(self, region: Region, plain: bool = False) -> None:
        self.region = region
        self.plain = plain  # Whether the region is to get a plain model; see `Outline`.
        self.evolution = (plain_evolution if plain else scalar_evolution)(region.entry.function)
        self.addresses: dict[Value, Polynomial] = {}  # Of each load that stands for all of a fixed address.
        self.hoisted: dict[Value, None] = {}  # Those of them that the model needs.
        self._loads: dict[tuple[Polynomial, Type], Load] = {}
        self._meanings: dict[Value, Polynomial] = {}
        self._nesting = 0
        stores = (i for block in region.blocks for i in block if isinstance(i, Store))
        self._overwritten = {self.evolution.signed(store.pointer) for store in stores}

    def at(self, value: Value, block: Block, signed: bool = True) -> Polynomial:
        """The polynomial of the integer or pointer `value`, as seen from `block`."""
        readings = self.evolution.readings(value)
        return self.seen_from(readings.signed if signed else readings.unsigned, block)

    def seen_from(self, polynomial: Polynomial, block: Block) -> Polynomial:
        polynomial = self.evolution.at_scope(polynomial, self.evolution.loops.innermost(block))
        meanings: dict[Atom, Polynomial] = {}
        for leaf in polynomial.leaves:
            if isinstance(leaf, Address) and isinstance(leaf.value, ConstantZero):
                meanings[leaf] = Polynomial()
            elif isinstance(leaf, Unknown | Address) and leaf.value in self.region:
                meaning = self._meaning(leaf.value)
                meaning = as_integer(meaning) if isinstance(leaf, Address) else meaning
                if meaning.atom != leaf and self._counters_are_open(meaning, block):
                    meanings[leaf] = meaning
        if not meanings:
            return polynomial
        found = polynomial.substitute(meanings)
        return found if self._keeps_loads(found, meanings.values()) else polynomial

    def _keeps_loads(self, result: Polynomial, ingredients: Iterable[Polynomial]) -> bool:
        """Whether `result` still names each fixed load of the `ingredients` that is not hoisted yet.

        Only then does hoisting `result` hoist all the loads that it relies on.
        """
        kept = self.loads_in(result)
        return all(x in kept or x in self.hoisted for part in ingredients for x in self.loads_in(part))

    def _counters_are_open(self, polynomial: Polynomial, block: Block) -> bool:
        loops = (leaf.loop for leaf in polynomial.leaves if isinstance(leaf, Iteration))
        return all(block in loop for loop in loops if loop in self.region)

    def is_counter(self, atom: Atom) -> bool:
        """Whether `atom` counts the iterations of one of the region's loops."""
        return isinstance(atom, Iteration) and atom.loop in self.region

    def is_fixed(self, item: Polynomial | Atom) -> bool:
        """Whether `item` has one value while the region runs."""
        if isinstance(item, Iteration):
            return item.loop not in self.region
        if isinstance(item, Unknown | Address):
            value = item.value
            return value in self.addresses or not (value in self.region or isinstance(value, Undef))
        return all(map(self.is_fixed, Polynomial.of(item).leaves))

    def is_known(self, polynomial: Polynomial) -> bool:
        """Whether `polynomial` depends only on the region's counters and on fixed values."""
        return all(self.is_fixed(leaf) or self.is_counter(leaf) for leaf in polynomial.leaves)

    def is_affine(self, polynomial: Polynomial, loops: Sequence[Loop]) -> bool:
        """Whether isl can express `polynomial` in the counters of `loops` and in parameters."""
        return all(
            all(map(self.is_fixed, term)) or (len(term) == 1 and self.is_affine_atom(term[0], loops))
            for term in polynomial.terms
        )

    def is_affine_atom(self, atom: Atom, loops: Sequence[Loop]) -> bool:
        if self.is_fixed(atom) or (isinstance(atom, Iteration) and atom.loop in loops):
            return True
        return bool(atom.operands) and all(self.is_affine(operand, loops) for operand in atom.operands)

    def is_linear(self, polynomial: Polynomial, block: Block) -> bool:
        """Whether each term is fixed but for at most one counter of a loop around `block`."""
        moving = ([atom for atom in term if not self.is_fixed(atom)] for term in polynomial.terms)
        return all(
            not atoms or (len(atoms) == 1 and isinstance(atoms[0], Iteration) and block in atoms[0].loop)
            for atoms in moving
        )

    def as_quotient(self, atom: Atom) -> tuple[Polynomial, Polynomial] | None:
        """The dividend and the divisor, if the fixed `atom` is a quotient."""
        if isinstance(atom, Division) and atom.kind in ("div", "floordiv"):
            return atom.operand, Polynomial.of(atom.divisor)
        if isinstance(atom, IntegerOperation) and atom.opcode in _QUOTIENTS:
            return atom.operands[0], atom.operands[1]
        if isinstance(atom, Unknown) and isinstance(atom.value, Binary) and atom.value.opcode in _QUOTIENTS:
            return self.at(atom.value.left, self.region.entry), self.at(atom.value.right, self.region.entry)
        return None

    def loads_in(self, polynomial: Polynomial) -> list[Value]:
        """The fixed loads that the polynomial names."""
        values = (leaf.value for leaf in polynomial.leaves if isinstance(leaf, Unknown | Address))
        return [value for value in values if value in self.addresses]

    def hoist(self, polynomial: Polynomial) -> None:
        """Decide that the fixed loads in `polynomial` happen before the region."""
        pending = self.loads_in(polynomial)
        while pending:
            if (load := pending.pop()) not in self.hoisted:
                self.hoisted[load] = None
                pending += self.loads_in(self.addresses[load])

    def is_hoisted(self, polynomial: Polynomial) -> bool:
        return all(load in self.hoisted for load in self.loads_in(polynomial))

    def hoisted_as(self, load: Load) -> Value | None:
        """The hoisted load that has this one's value."""
        atom = self._meaning(load).atom if self.hoisted and has_evolution(load) else None
        return atom.value if isinstance(atom, Unknown) and atom.value in self.hoisted else None

    def recomputed(self, value: Value, blocks: Sequence[Block], loops: Sequence[Loop]) -> Polynomial | None:
        """The polynomial from which a statement of these `blocks` and `loops` can compute `value` by itself.

        None if it needs a result of another statement.
        """
        if not has_evolution(value):
            return None
        if not isinstance(value, Instruction) or value not in self.region:
            return Polynomial.of(self.evolution.unknown(value))
        polynomial = self.at(value, value.block if value.block in blocks else blocks[0])
        for leaf in polynomial.leaves:
            if isinstance(leaf, Iteration) and leaf.loop in self.region and leaf.loop not in loops:
                return None
            if isinstance(leaf, Unknown | Address) and leaf.value in self.region:  # noqa: SIM102
                if leaf.value not in self.hoisted:
                    return None
        return polynomial

    def _meaning(self, value: Value) -> Polynomial:
        """The polynomial of an instruction that scalar evolution leaves opaque; at worst, its unknown."""
        assert isinstance(value, Instruction)
        if value not in self._meanings:
            self._meanings[value] = Polynomial.of(self.evolution.unknown(value))
            if self._nesting < MAX_NESTING:
                self._nesting += 1
                found = self._look_into(value)
                self._nesting -= 1
                if found is not None and len(found.key) <= MAX_KEY_LENGTH:
                    self._meanings[value] = found
        return self._meanings[value]

    def _look_into(self, instruction: Instruction) -> Polynomial | None:
        if isinstance(instruction, Load):
            return self._fixed_load(instruction)
        if isinstance(instruction, Phi) and self.plain:
            return None
        if isinstance(instruction, Phi) and (loop := self.evolution.loops.headed_by(instruction.block)):
            return self._running_sum(instruction, loop)
        if not isinstance(instruction.type, IntType):
            return None
        if isinstance(instruction, Select):
            return self._choice(instruction, *instruction.operands)
        if isinstance(instruction, Phi):
            return self._joined_choice(instruction)
        if instruction.opcode not in (*SYMBOLS, "freeze") or instruction.type.bits == 1:
            return None
        operands = [self.at(operand, instruction.block) for operand in instruction.operands]
        if instruction.opcode == "freeze" and self.is_known(operands[0]):
            return wrap(operands[0], instruction.type.bits, signed=True)
        if not all(map(self.is_fixed, operands)):
            return None
        return Polynomial.of(IntegerOperation(instruction.opcode, operands, instruction.type.bits))

    def _fixed_load(self, load: Load) -> Polynomial | None:
        if not load.is_simple or self.evolution.signed(load.pointer) in self._overwritten:
            return None
        address = self.at(load.pointer, load.block)
        if not self.is_fixed(address):
            return None
        first = self._loads.setdefault((address, load.type), load)
        self.addresses[first] = address
        return Polynomial.of(self.evolution.unknown(first))

    def _running_sum(self, phi: Phi, loop: Loop) -> Polynomial | None:
        total = running_sum(self.evolution, phi, loop) if loop in self.region else None
        total = total and self.seen_from(total, phi.block)
        return total if total and self.is_known(total) else None

    @cached_property
    def _bounds(self) -> set[Value]:
        """The instructions of the region from which the exit tests of its loops are computed."""
        loops = filter(None, map(self.evolution.loops.headed_by, self.region.blocks))
        pending: list[Value] = [block.terminator for loop in loops for block, _ in loop.exit_edges]
        found: set[Value] = set()
        while pending:
            value = pending.pop()
            if isinstance(value, Instruction) and value in self.region and value not in found:
                found.add(value)
                pending += [] if isinstance(value, Load) else value.operands
        return found

    def _joined_choice(self, phi: Phi) -> Polynomial | None:
        """The polynomial of a PHI that joins the arms of a `?:` in a loop's bound; else None.

        Such a `?:` is still a branch if an arm divides.
        """
        tree, loops = self.evolution.dominators, self.evolution.loops
        head = tree.parent[phi.block]
        if head is None or head not in self.region or phi not in self._bounds:
            return None
        branch = head.terminator
        is_forward = loops.innermost(head) is loops.innermost(phi.block)
        if not (is_forward and isinstance(branch, Branch) and len(head.successors) == len(phi.blocks) == 2):
            return None
        arms = [
            value
            for target in branch.targets
            for source, value in phi.incoming
            if (source is head if target is phi.block else tree.edge_dominates(head, target, source))
        ]
        if len(arms) != 2 or set(arms) != set(phi.operands):
            return None
        if any(self.loads_in(self.at(arm, phi.block)) for arm in arms):  # Those may not be safe to hoist.
            return None
        return self._choice(phi, branch.operands[0], *arms)

    def _choice(self, result: Instruction, test: Value, if_true: Value, if_false: Value) -> Polynomial | None:
        block = result.block
        if not (isinstance(test, Compare) and isinstance(test.left.type, IntType)):
            return None
        left, right = (self.at(operand, block, test.predicate[0] != "u") for operand in test.operands)
        yes, no = self.at(if_true, block), self.at(if_false, block)
        if test.predicate in ("ne", "sge", "uge", "sle", "ule"):
            yes, no = no, yes
        if test.predicate in ("eq", "ne"):
            found = choose(left - right, no, choose(right - left, no, yes))
        else:
            found = choose(left - right if test.predicate[1:] in ("lt", "ge") else right - left, yes, no)
        is_sound = self._keeps_loads(found, (left, right, yes, no))
        return found if self.is_known(found) and is_sound and self.evolution.bits(result) > 1 else None

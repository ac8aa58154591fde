"""Branch conditions as Boolean formulas over comparisons of polynomials."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from polyscop.analysis.scev import Address, Iteration, Polynomial, Wrap, pointer_base, wrap
from polyscop.ir import (
    FALSE,
    I1,
    TRUE,
    Block,
    Branch,
    Call,
    Compare,
    ConstantInt,
    Instruction,
    Select,
    Switch,
    Value,
)
from polyscop.scop.detect.values import RegionValues

MAX_TERMS = 64  # Of one condition. What lies beyond them is an opaque flag.


@dataclass(frozen=True, slots=True)
class IntegerComparison:
    relation: str  # "eq", "lt" or "le", between unbounded integers.
    left: Polynomial
    right: Polynomial
    is_flag: bool = False  # It tests a Boolean whose origin is not a comparison of integers.
    written: tuple[Polynomial, ...] = ()  # Both sides before anything cancelled, fixed loads included.


@dataclass(frozen=True, slots=True)
class Formula:
    connective: str  # "and", "or" or "not".
    parts: tuple[Condition, ...]


Condition = IntegerComparison | Formula
ALWAYS, NEVER = Formula("and", ()), Formula("or", ())


def negation(condition: Condition) -> Condition:
    return Formula("not", (condition,))


def comparisons(condition: Condition) -> Iterator[IntegerComparison]:
    if isinstance(condition, IntegerComparison):
        yield condition
    else:
        for part in condition.parts:
            yield from comparisons(part)


def polynomials(condition: Condition) -> list[Polynomial]:
    return [side for comparison in comparisons(condition) for side in (comparison.left, comparison.right)]


def edge_conditions(values: RegionValues, block: Block) -> dict[Block, Condition]:
    """When the `br` or `switch` at the end of `block` goes to each successor."""
    branch = block.terminator
    if len(block.successors) == 1:
        return {block.successors[0]: ALWAYS}
    if isinstance(branch, Branch):
        condition = read_condition(values, branch.operands[0], block)
        return dict(zip(branch.targets, (condition, negation(condition)), strict=True))
    assert isinstance(branch, Switch)
    tested = values.at(branch.value, block)
    ways: dict[Block, list[Condition]] = {target: [] for target in block.successors}
    for case, target in branch.cases:
        ways[target].append(IntegerComparison("eq", tested, Polynomial.of(case.value)))
    others = tuple(case for target, cases in ways.items() if target is not branch.default for case in cases)
    found: dict[Block, Condition] = {target: Formula("or", tuple(cases)) for target, cases in ways.items()}
    return found | {branch.default: negation(Formula("or", others))}


def read_condition(values: RegionValues, test: Value, block: Block) -> Condition:
    """An `i1` as `block` sees it."""
    return _Reader(values, block).read(test)


class _Reader:
    def __init__(self, values: RegionValues, block: Block) -> None:
        self.values, self.block, self.terms = values, block, 0

    def read(self, test: Value) -> Condition:
        self.terms += 1
        if isinstance(test, ConstantInt):
            return ALWAYS if test.value else NEVER
        found = self._look_into(test) if isinstance(test, Instruction) and self.terms <= MAX_TERMS else None
        return found or negation(
            IntegerComparison("eq", self.values.at(test, self.block), Polynomial(), is_flag=True)
        )

    def _look_into(self, test: Instruction) -> Condition | None:
        if isinstance(test, Compare) and test.opcode == "icmp":
            return self._comparison(test)
        if isinstance(test, Call) and test.intrinsic == "expect":
            return self.read(test.arguments[0])
        if test.opcode in ("and", "or"):
            return Formula(test.opcode, tuple(map(self.read, test.operands)))
        if test.opcode == "xor":
            left, right = map(self.read, test.operands)
            return negation(left) if test.operands[1] is TRUE else _either(left, negation(right), right)
        if isinstance(test, Select) and test.if_false is FALSE:
            return Formula("and", (self.read(test.condition), self.read(test.if_true)))
        if isinstance(test, Select) and test.if_true is TRUE:
            return Formula("or", (self.read(test.condition), self.read(test.if_false)))
        return _either(*map(self.read, test.operands)) if isinstance(test, Select) else None

    def _comparison(self, test: Compare) -> Condition:
        predicate, bits = test.predicate, self.values.evolution.bits(test.left)
        widened = test.left.operands[0] if getattr(test.left, "opcode", "") == "zext" else None
        is_zero = isinstance(test.right, ConstantInt) and not test.right.value
        if predicate in ("eq", "ne") and is_zero and widened is not None and widened.type == I1:
            return self.read(widened) if predicate == "ne" else negation(self.read(widened))
        left, right = self._without_shared_products(*self._sides(test, bits))
        compare = partial(
            IntegerComparison, written=tuple(self.values.at(x, self.block) for x in test.operands)
        )
        if predicate in ("eq", "ne"):
            if any(isinstance(atom, Wrap) and atom.bits >= bits for atom in (left - right).atoms):
                left, right = wrap(left - right, bits, signed=True), Polynomial()
            equal = compare("eq", left, right)
            return equal if predicate == "eq" else negation(equal)
        if predicate[1] == "g":
            left, right = right, left
        is_strict = predicate[2] == "t"
        if self._depth(right) > self._depth(left):  # The side that moves goes left, as in a range check.
            return negation(compare("le" if is_strict else "lt", right, left))
        return compare("lt" if is_strict else "le", left, right)

    def _sides(self, test: Compare, bits: int) -> tuple[Polynomial, Polynomial]:
        signed = test.predicate[0] != "u"
        left, right = (self.values.at(operand, self.block, signed) for operand in test.operands)
        base, other = pointer_base(left), pointer_base(right)
        if base is None:
            return left, right
        if base == other:
            return left - base, right - base
        assert other is not None
        first, second = (self.values.seen_from(Polynomial.of(Address(b)), self.block) for b in (base, other))
        if not signed:
            first, second = wrap(first, bits, signed), wrap(second, bits, signed)
        # No pointer is moved past either end of the address space, so only the offsets' difference counts.
        return first + wrap((left - base) - (right - other), bits, signed=True), second

    def _without_shared_products(self, left: Polynomial, right: Polynomial) -> tuple[Polynomial, Polynomial]:
        """A pointer into row `i` and the end of that row both hold `i*n`, which alone is not affine."""
        shared = Polynomial(
            (term, factor)
            for term, factor in left.terms.items()
            if right.terms.get(term) == factor and len(term) > 1 and any(map(self.values.is_counter, term))
        )
        return (left, right) if self.values.plain else (left - shared, right - shared)

    def _depth(self, polynomial: Polynomial) -> int:
        loops = (leaf.loop for leaf in polynomial.leaves if isinstance(leaf, Iteration))
        return max((loop.depth for loop in loops if loop in self.values.region), default=0)


def _either(test: Condition, if_true: Condition, if_false: Condition) -> Condition:
    return Formula("or", (Formula("and", (test, if_true)), Formula("and", (negation(test), if_false))))

"""Polynomials and conditions as isl functions and sets, with what must be assumed for that to be right.

    for (unsigned i = 0; i < n; i++) a[i + 1] = 0;      a[uint32(i + 1)]  ->  a[i + 1]  if i + 1 < 2^32

An integer that may wrap is taken not to, and that is recorded as an `Obligation`. Where this proves
impossible, the model is built again with that wrap as an exact remainder.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce

import islpy as isl

from polyscop.analysis.scev import Address, Atom, Division, Extremum, Iteration, Polynomial, Wrap, wrap
from polyscop.analysis.scev.atoms import fits
from polyscop.analysis.scev.operations import IntegerOperation, SignChoice
from polyscop.ir import Block, Instruction, Value
from polyscop.ir.debuginfo import is_fortran
from polyscop.polyhedra.helpers import integer
from polyscop.scop import limits
from polyscop.scop.construct import sets
from polyscop.scop.construct.parameters import Parameters
from polyscop.scop.detect import rejections
from polyscop.scop.detect.conditions import Condition, IntegerComparison
from polyscop.scop.detect.outline import Outline
from polyscop.scop.detect.rejections import Rejected
from polyscop.scop.source_names import expression

ALWAYS_EXACT_BITS = 7  # Integers this narrow are meant to wrap.
NARROW_BITS = 16  # Half of such an integer's values would be lost by assuming that it is not negative.

Guess = Wrap | tuple[Value, tuple[Polynomial, ...]]  # That it does not wrap, or a base pointer's inner sizes.


@dataclass(frozen=True, slots=True, eq=False)
class Obligation:
    """Something that the model must assume: `place` never runs with counters and parameters in `violated`."""

    kind: str
    description: str
    place: Instruction
    violated: isl.Set
    guess: Guess | None = None  # What to give up if this cannot be assumed.


class Affine:
    """Translates polynomials and conditions to isl.

    Every method takes the instruction that uses the value, whose statement's loops give the space.
    """

    def __init__(self, outline: Outline, parameters: Parameters, refuted: Collection[Guess]) -> None:
        self.outline, self.values, self.parameters = outline, outline.values, parameters
        self.refuted = refuted
        self.obligations: list[Obligation] = []
        self._assumed: set[tuple[Atom, Polynomial, Block]] = set()

    def depth(self, place: Instruction) -> int:
        return len(self.outline.loops_around(place.block))

    def is_affine(self, polynomial: Polynomial, place: Instruction) -> bool:
        return self.values.is_affine(polynomial, self.outline.loops_around(place.block))

    def function(self, polynomial: Polynomial, place: Instruction) -> isl.PwAff:
        depth = self.depth(place)
        total = sets.constant(polynomial.terms.get((), 0), depth)
        for term, coefficient in polynomial.terms.items():
            if len(term) == 1:
                value = self._atom(term[0], place)
                total = total.add(value if coefficient == 1 else value.scale_val(integer(coefficient)))
            elif term:
                product = self.parameters.variable(Polynomial([(term, 1)]), depth)
                total = total.add(product.scale_val(integer(coefficient)))
            self.check_pieces(total.n_piece(), place)
        return total

    def condition(self, condition: Condition, place: Instruction) -> isl.Set:
        if isinstance(condition, IntegerComparison):
            holds = self._comparison(condition, place)
            if any(piece.dim(isl.dim_type.div) > limits.MAX_FLOORS for piece in holds.get_basic_sets()):
                things = "divisions in one comparison"
                raise Rejected(rejections.too_large_at(place.block, things, limits.MAX_FLOORS))
            return holds
        parts = [self.condition(part, place) for part in condition.parts]
        if condition.connective == "not":
            return self.simplified(parts[0].complement(), place)
        if condition.connective == "or":
            return self.simplified(sets.union(parts, self.depth(place)), place)
        return self.simplified(reduce(isl.Set.intersect, parts, sets.universe(self.depth(place))), place)

    def simplified(self, points: isl.Set, place: Instruction) -> isl.Set:
        points = points.coalesce()
        self.check_pieces(points.n_basic_set(), place)
        return points

    def check_pieces(self, count: int, place: Instruction) -> None:
        if count > limits.MAX_DISJUNCTS:
            raise Rejected(
                rejections.too_large_at(place.block, "cases in one condition", limits.MAX_DISJUNCTS)
            )

    def is_assumed_away(self, atom: Atom | None) -> bool:
        """Whether this is a wrap that is taken not to happen."""
        return (
            isinstance(atom, Wrap)
            and atom.bits > ALWAYS_EXACT_BITS
            and atom not in self.refuted
            and not (atom.bits <= NARROW_BITS and self._is_parameter(atom))
        )

    def assume_no_wrap(self, atom: Wrap, value: Polynomial, violated: isl.Set, place: Instruction) -> None:
        """Take `atom` to equal `value`, which is one of several forms of its operand."""
        if (atom, value, place.block) not in self._assumed:
            self._assumed.add((atom, value, place.block))
            self.obligations.append(self._no_wrap(atom, violated, place))

    def _no_wrap(self, atom: Wrap, violated: isl.Set, place: Instruction) -> Obligation:
        text = expression(self.outline.function, atom.operand)
        if atom.operand.atom and not atom.signed and self.values.is_fixed(atom):
            return Obligation("no-wrap", f"{text} is not negative as a signed integer", place, violated, atom)
        if is_fortran(self.outline.function) and atom.bits == 64 and atom.operand.atom is None:
            text = "the index arithmetic"  # It is flang's, in bytes and from the arrays' descriptors.
        kind = "a signed" if atom.signed else "an unsigned"
        return Obligation("no-wrap", f"{text} fits {kind} {atom.bits}-bit integer", place, violated, atom)

    def _is_parameter(self, atom: Atom) -> bool:
        """Whether the fixed `atom` becomes one parameter, rather than an expression in its operands."""
        if not self.values.is_fixed(atom):
            return False
        if not atom.operands or isinstance(atom, IntegerOperation):
            return True
        operand = atom.operands[0]
        addresses = sum(isinstance(leaf, Address) for leaf in operand.leaves)
        if isinstance(atom, Wrap):
            is_narrow_variable = (
                ALWAYS_EXACT_BITS < atom.bits <= NARROW_BITS and not atom.signed and operand.atom is not None
            )
            is_product = any(len(term) > 1 for term in operand.terms)
            return is_narrow_variable or (atom.signed and is_product)
        return isinstance(atom, Division) and addresses > 1  # The length of a range of pointers.

    def _atom(self, atom: Atom, place: Instruction) -> isl.PwAff:
        if self._is_parameter(atom):
            return self.parameters.variable(Polynomial.of(atom), self.depth(place))
        if isinstance(atom, Iteration):
            loops = self.outline.loops_around(place.block)
            return sets.counter(loops.index(atom.loop), len(loops))
        if isinstance(atom, Wrap):
            return self._wrap(atom, place)
        operands = [self.function(operand, place) for operand in atom.operands]
        if isinstance(atom, Extremum):
            return reduce(isl.PwAff.min if atom.kind == "min" else isl.PwAff.max, operands).coalesce()
        if isinstance(atom, SignChoice):
            return operands[0].neg().pos_set().indicator_function().cond(operands[1], operands[2])
        assert isinstance(atom, Division)
        if atom.kind in ("div", "rem"):
            divisor = sets.constant(atom.divisor, self.depth(place))
            return operands[0].tdiv_q(divisor) if atom.kind == "div" else operands[0].tdiv_r(divisor)
        if atom.kind == "mod":
            return operands[0].mod_val(integer(atom.divisor))
        return operands[0].scale_down_val(integer(atom.divisor)).floor()

    def _wrap(self, atom: Wrap, place: Instruction) -> isl.PwAff:
        signed = wrap(atom.operand, atom.bits, signed=True)
        is_closed = signed.atom is not None and signed.atom != atom and self._is_parameter(signed.atom)
        operand = signed if is_closed else atom.operand
        value = self.function(operand, place)
        low, high = atom.interval
        if self.is_assumed_away(atom):
            self.assume_no_wrap(atom, operand, sets.outside(value, low, high), place)
            return value
        shifted = value.add_constant_val(integer(-low))
        return shifted.mod_val(integer(high - low + 1)).add_constant_val(integer(low))

    def _comparison(self, comparison: IntegerComparison, place: Instruction) -> isl.Set:
        compare = {"eq": isl.PwAff.eq_set, "lt": isl.PwAff.lt_set, "le": isl.PwAff.le_set}[
            comparison.relation
        ]
        moving, right = comparison.left.atom, self.function(comparison.right, place)
        if not (isinstance(moving, Wrap) and self._is_range_check(comparison, moving)):
            return compare(self.function(comparison.left, place), right)
        # Unsigned x < n says 0 <= x < n, unless x is so far out of range that it comes round again.
        left, period = self.function(moving.operand, place), 1 << moving.bits
        comes_round = compare(left.add_constant_val(integer(period)), right)
        too_large = left.add_constant_val(integer(-period)).nonneg_set()
        self.obligations.append(self._no_wrap(moving, comes_round.union(too_large), place))
        return left.nonneg_set().intersect(compare(left, right))

    def _is_range_check(self, comparison: IntegerComparison, moving: Wrap) -> bool:
        return (
            comparison.relation != "eq"
            and not moving.signed
            and self.is_assumed_away(moving)
            and not self.values.is_fixed(moving)
            and moving.operand.interval[0] < 0
            and fits(comparison.right, moving.interval)
        )

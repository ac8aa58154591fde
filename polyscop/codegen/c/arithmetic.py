"""Polynomials and tests as C, in types that hold every value of their variables.

n - 1        for an `int` n:  n - 1L
0 <= n - i - 1                i < n
"""

from collections.abc import Iterable, Iterator
from functools import reduce

from polyscop.analysis.scev import (
    Address,
    Atom,
    Division,
    Extremum,
    Iteration,
    Polynomial,
    Unknown,
    Wrap,
    modular,
    pointer_base,
    scalar_evolution,
)
from polyscop.analysis.scev.operations import SYMBOLS, IntegerOperation, SignChoice
from polyscop.codegen.c.context import CContext
from polyscop.codegen.c.syntax import (
    Expr,
    binary,
    cast,
    choice,
    conjunction,
    literal,
    pointed_at,
    pointer_to,
    unary,
)
from polyscop.codegen.c.typing import BYTES, c_type, converted
from polyscop.ir import I1, SHIFTS, IntType, Phi, PointerType, Type
from polyscop.loops.affine import Variable, conjuncts, magnitude
from polyscop.loops.recipes import CannotGenerate
from polyscop.loops.tile_sizes import TileSize
from polyscop.native.tile_sizes import DEFAULT_TILE_SIZE
from polyscop.scop.detect.row_starts import TableEntry

_WIDTHS = {"int": 31, "long": 63, "__int128": 127}  # Without the sign.
_WRAPPING = "unsigned long"


def holding_type(*polynomials: Polynomial, least: str = "long") -> str:
    """A signed type for all values of the polynomials, and for each sum of some of their terms."""
    reach = max(sum(magnitude(Polynomial([term])) for term in p.terms.items()) for p in polynomials)
    for type, bits in _WIDTHS.items():
        if reach >> bits == 0 and bits >= _WIDTHS[least]:
            return type
    raise CannotGenerate("its tests or bounds need integers of more than 128 bits")


def counting_phi(counter: Iteration) -> tuple[Phi, Polynomial, int]:
    """A PHI of the source that tells how often a loop has run, with its start and its step."""
    evolution = scalar_evolution(counter.loop.header.function)
    for phi in (phi for phi in counter.loop.header.phis if isinstance(phi.type, IntType)):
        if (parts := evolution.signed(phi).split(counter)) and parts[1].constant:
            return phi, parts[0], parts[1].constant
    raise CannotGenerate("it depends on how often a loop around it has run, which no variable tells")


class CArithmetic:
    """Writes the polynomials of the loop IR and of scalar evolution."""

    def __init__(self, context: CContext) -> None:
        self.context = context

    def integer(self, polynomial: Polynomial) -> Expr:
        """The exact value, as an `int`, a `long` or an `__int128`."""
        if polynomial.atom:
            return self._atom(polynomial.atom)
        return self._sum(polynomial, holding_type(polynomial, least="int"))

    def offset(self, polynomial: Polynomial) -> Expr:
        """The low 64 bits, as an `int` or a `long`."""
        polynomial = modular(polynomial, 64)
        if polynomial.atom:
            exact = self._atom(polynomial.atom)
            return cast(exact, "long") if exact.type == "__int128" else exact
        fits = sum(magnitude(Polynomial([term])) for term in polynomial.terms.items()) < 1 << 63
        return self.integer(polynomial) if fits else converted(self._sum(polynomial, _WRAPPING), "long")

    def value(self, polynomial: Polynomial, type: Type) -> Expr:
        """An integer or a pointer of the original program, from its evolution."""
        if isinstance(type, PointerType) and (base := pointer_base(polynomial)):
            return self.advanced(self.context.given(base.value), polynomial - base)
        if type == I1:
            return binary(self.offset(polynomial), "&", literal(1))
        assert isinstance(type, IntType)
        low = self.integer(polynomial) if type.bits > 64 else self.offset(modular(polynomial, type.bits))
        return converted(low, c_type(type))

    def advanced(self, pointer: Expr, offset: Polynomial, type: str = "char", size: int = 1) -> Expr:
        """`pointer` plus `offset` bytes, as a pointer to `type`, whose objects have `size` bytes."""
        wanted = pointer.type if pointer.type == f"const {pointer_to(type)}" else pointer_to(type)
        if offset.constant == 0:
            return cast(pointer, wanted)
        if offset.common_factor % size == 0:
            return binary(cast(pointer, wanted), "+", self.offset(offset // size))
        return cast(binary(cast(pointer, BYTES), "+", self.offset(offset)), wanted)

    def test(self, tests: Iterable[Polynomial]) -> Expr:
        """Whether all tests hold. They are evaluated in their order, up to the first that fails."""
        tests = conjuncts(tests)
        return literal(0) if any(t.interval[1] < 0 for t in tests) else conjunction(self._comparisons(tests))

    def _comparisons(self, tests: tuple[Polynomial, ...]) -> Iterator[Expr]:
        for position, test in enumerate(tests):
            if isinstance(test.atom, Extremum):  # A maximum, since minima were taken apart.
                ways = (self.test([operand]) for operand in test.atom.operands)
                yield reduce(lambda a, b: binary(a, "||", b), ways)
            elif -test not in tests[:position]:
                yield self._comparison(test, -test in tests)

    def _comparison(self, test: Polynomial, is_equality: bool) -> Expr:
        """Terms change sides so that none is negative, and a number stands on the right."""
        offset = test.terms.get((), 0)
        greater = Polynomial(term for term in test.terms.items() if term[0] and term[1] > 0)
        lesser = greater + offset - test
        if not lesser.terms:
            left, operator, right = greater, ">=", Polynomial.of(-offset)
        elif not greater.terms or offset >= 0:
            left, operator, right = lesser, "<=", greater + offset
        elif offset == -1 and not is_equality:
            left, operator, right = lesser, "<", greater
        else:
            left, operator, right = lesser - offset, "<=", greater
        return binary(self.integer(left), "==" if is_equality else operator, self.integer(right))

    def _sum(self, polynomial: Polynomial, type: str) -> Expr:
        """Positive terms come first and the number last. The first operation brings in `type`."""
        if polynomial.constant is not None:
            return converted(literal(polynomial.constant, "__int128"), type)
        terms = sorted(polynomial.terms.items(), key=lambda term: (term[1] < 0, not term[0]))
        total, *rest = (self._product(monomial, abs(factor), type) for monomial, factor in terms)
        if terms[0][1] < 0:
            total = self._product(terms[0][0], terms[0][1], type)
        for term, (_, factor) in zip(rest, terms[1:], strict=True):
            total = _operation(total, "-" if factor < 0 else "+", term, type)
        return total

    def _product(self, monomial: tuple[Atom, ...], factor: int, type: str) -> Expr:
        factors = [self._atom(atom) for atom in monomial]
        factors = [cast(f, "long") if f.type == "__int128" != type else f for f in factors]
        if factors and factor == -1:
            factors[0] = unary("-", factors[0] if type == "int" else cast(factors[0], type))
        elif not factors or factor != 1:
            number = (
                literal(factor) if abs(factor) < 1 << 31 else converted(literal(factor, "__int128"), type)
            )
            factors.insert(0, number)
        return reduce(lambda a, b: _operation(a, "*", b, type), factors)

    def _atom(self, atom: Atom) -> Expr:
        if isinstance(atom, Variable):
            return self.context.variables[atom]
        if isinstance(atom, Wrap):
            return self._wrapped(atom.operand, atom.bits, atom.signed)
        if isinstance(atom, Extremum):
            return reduce(lambda a, b: self._helper(atom.kind, a, b), map(self.integer, atom.operands))
        if isinstance(atom, Division):
            return self._division(atom)
        if isinstance(atom, SignChoice):
            values = [self.integer(operand) for operand in atom.operands[1:]]
            type = max((value.type for value in values), key=_WIDTHS.__getitem__)
            return choice(self.test(atom.operands[:1]), converted(values[1], type), values[0])
        if isinstance(atom, IntegerOperation):
            return self._opaque_operation(atom)
        return self._leaf(atom)

    def _leaf(self, atom: Atom) -> Expr:
        if isinstance(atom, TableEntry):
            type, base = IntType(atom.bits), pointer_base(atom.address)
            assert base is not None
            spelled = self.context.access_type(type, self.context.pointee(base.value))
            table = self.context.given(base.value)
            return _as_signed(
                pointed_at(self.advanced(table, atom.address - base, spelled, atom.bits // 8)), type
            )
        if isinstance(atom, TileSize):
            self.context.prelude.prototypes[
                f"__attribute__((weak)) long {atom.symbol} = {DEFAULT_TILE_SIZE};"
            ] = None
            return Expr(atom.symbol, "long")
        if isinstance(atom, Iteration):
            phi, start, step = counting_phi(atom)
            moved = binary(
                cast(_as_signed(self.context.given(phi), phi.type), "long"), "-", self.offset(start)
            )
            return moved if step == 1 else binary(moved, "/", literal(step))
        assert isinstance(atom, Unknown | Address)
        value = self.context.given(atom.value)
        return (
            cast(value, "long")
            if isinstance(atom.value.type, PointerType)
            else _as_signed(value, atom.value.type)
        )

    def _helper(self, name: str, first: Expr, second: Expr) -> Expr:
        is_wide = "__int128" in (first.type, second.type)
        return self.context.helper(
            name + "128" * is_wide, first, second, type="__int128" if is_wide else "long"
        )

    def _division(self, atom: Division) -> Expr:
        operand, divisor = self.integer(atom.operand), self.integer(Polynomial.of(atom.divisor))
        is_remainder = atom.kind in ("mod", "rem")
        if atom.operand.interval[0] < 0 and atom.kind in ("floordiv", "mod"):
            return self._helper("mod" if is_remainder else "floord", operand, divisor)
        type = max(operand.type, divisor.type, key=_WIDTHS.__getitem__)
        return binary(operand, "%" if is_remainder else "/", divisor, type)

    def _wrapped(self, operand: Polynomial, bits: int, signed: bool) -> Expr:
        if bits > 64:
            raise CannotGenerate(f"it counts in an integer of {bits} bits")
        leaf = operand.atom if isinstance(operand.atom, Unknown) else None
        low = (
            self.context.given(leaf.value)
            if leaf and leaf.value.type == IntType(bits)
            else self.offset(operand)
        )
        if bits in (8, 16, 32, 64):
            wide = "__int128" if bits - signed > 63 else "long" if bits - signed > 31 else "int"
            return cast(cast(low, c_type(IntType(bits), not signed)), wide)
        masked = binary(cast(low, "long"), "&", literal((1 << bits) - 1, "long"))
        half = literal(1 << (bits - 1), "long")
        return binary(binary(masked, "^", half), "-", half) if signed else masked

    def _opaque_operation(self, atom: IntegerOperation) -> Expr:
        """In twice the width, and with harmless operands in the place of those for which it is undefined."""
        signed = atom.opcode not in ("udiv", "urem", "lshr", "shl")
        left, right = (self._wrapped(operand, atom.bits, signed) for operand in atom.operands)
        left = cast(left, "__int128" if atom.bits > 31 else "long")
        if atom.opcode in SHIFTS:
            right = binary(cast(right, _WRAPPING), "%", literal(atom.bits))
        elif SYMBOLS[atom.opcode] in "/%":
            right = choice(binary(right, "!=", literal(0)), right, literal(1))
        return _as_signed(binary(left, SYMBOLS[atom.opcode], right), IntType(atom.bits))


def _as_signed(value: Expr, type: Type) -> Expr:
    """An integer of the IR, read as signed, in one of the types of `_WIDTHS`."""
    if type == I1:
        return unary("-", value)
    value = converted(value, c_type(type))
    return value if value.type in _WIDTHS else converted(value, "int")


def _operation(left: Expr, operator: str, right: Expr, type: str) -> Expr:
    """An operation that is done in `type`: one operand is converted, unless it has that type already."""
    type = "long" if type == "int" and "long" in (left.type, right.type) else type
    if type not in (left.type, right.type):
        if right.number is not None and type != "__int128":
            right = converted(right, type)
        else:
            left = converted(left, type)
    return binary(left, operator, right, type)

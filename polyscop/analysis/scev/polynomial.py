"""Polynomials with integer coefficients in a canonical form, so that equal ones compare equal."""

from __future__ import annotations

import math
from collections.abc import Callable, ItemsView, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache, reduce
from operator import attrgetter, mul

Interval = tuple[int, int]  # Both ends belong to it.
_key_of = attrgetter("key")


class Keyed:
    """An object that is compared, hashed and ordered by `key`, a text that is unique within a function."""

    key: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __lt__(self, other: Keyed) -> bool:
        return self.key < other.key

    def __repr__(self) -> str:
        return str(self)


class Atom(Keyed):
    """A variable of a polynomial: a leaf, or an operation that is not a sum or product."""

    operands: tuple[Polynomial, ...] = ()
    interval: Interval

    def with_operands(self, operands: Sequence[Polynomial]) -> Polynomial:
        raise NotImplementedError

    def describe(self, leaf: Callable[[Atom], str]) -> str:
        """Readable text, in which `leaf` names the leaves."""
        return leaf(self)

    def __str__(self) -> str:
        return self.describe(str) if self.operands else self.key


Monomial = tuple[Atom, ...]  # Sorted, with a power as repeats. Empty for the constant term.


class Polynomial(Keyed):
    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        sums: dict[tuple[str, ...], tuple[Monomial, int]] = {}  # Texts are far quicker to hash and sort.
        for term in terms:
            keys = tuple(map(_key_of, term[0]))
            sums[keys] = (sums[keys][0], sums[keys][1] + term[1]) if keys in sums else term
        self.terms: dict[Monomial, int] = {}
        parts = []
        for keys in sorted(sums):
            monomial, coefficient = sums[keys]
            if coefficient:
                self.terms[monomial] = coefficient
                parts.append("*".join((str(coefficient), *keys)))
        self.key = "+".join(parts)

    @staticmethod
    def of(item: Polynomial | Atom | int) -> Polynomial:
        if isinstance(item, Polynomial):
            return item
        return _constant(item) if isinstance(item, int) else _in_order({(item,): 1}, f"1*{item.key}")

    def _shifted(self, amount: int) -> Polynomial:
        """This plus a number. The constant term comes first, so the others keep their order and text."""
        if not amount:
            return self
        old = self.terms.get((), 0)
        terms, key = {(): 0} | self.terms, self.key.partition("+")[2] if old else self.key
        terms[()] = old + amount
        if not terms[()]:
            del terms[()]
            return _in_order(terms, key)
        return _in_order(terms, f"{terms[()]}+{key}" if key else str(terms[()]))

    def __add__(self, other: Polynomial | Atom | int) -> Polynomial:
        if (number := _number(other)) is not None:
            return self._shifted(number)
        if isinstance(other, Polynomial) and (number := self.constant) is not None:
            return other._shifted(number)
        return Polynomial([*self.terms.items(), *_terms(other)])

    def __neg__(self) -> Polynomial:
        return Polynomial((monomial, -coefficient) for monomial, coefficient in self.terms.items())

    def __sub__(self, other: Polynomial | Atom | int) -> Polynomial:
        if (number := _number(other)) is not None:
            return self._shifted(-number)
        return Polynomial([*self.terms.items(), *((m, -coefficient) for m, coefficient in _terms(other))])

    def __mul__(self, other: Polynomial | Atom | int) -> Polynomial:
        if (number := _number(other)) == 1 or not self.terms:
            return self
        if number is not None:
            return Polynomial([(m, coefficient * number) for m, coefficient in self.terms.items()])
        factors = _terms(other)
        return Polynomial(
            [(tuple(sorted(m + n, key=_key_of)), c * d) for m, c in self.terms.items() for n, d in factors]
        )

    def __floordiv__(self, divisor: int) -> Polynomial:
        """Divide by an integer that divides every coefficient."""
        return Polynomial((monomial, coefficient // divisor) for monomial, coefficient in self.terms.items())

    @property
    def constant(self) -> int | None:
        """The value, if there is no variable."""
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def atom(self) -> Atom | None:
        """The atom that this polynomial consists of, if it is one atom with the coefficient 1."""
        if len(self.terms) == 1:
            [(monomial, coefficient)] = self.terms.items()
            if len(monomial) == 1 and coefficient == 1:
                return monomial[0]
        return None

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """The atoms of the terms, without those inside their operands."""
        return tuple({atom.key: atom for monomial in self.terms for atom in monomial}.values())

    def walk(self) -> Iterator[Atom]:
        """The atoms at every depth."""
        for atom in self.atoms:
            yield atom
            for operand in atom.operands:
                yield from operand.walk()

    @cached_property
    def leaves(self) -> dict[Atom, None]:
        """The atoms without operands at every depth, as an ordered set."""
        found: dict[Atom, None] = {}
        for atom in self.atoms:
            for operand in atom.operands:
                found |= operand.leaves
            if not atom.operands:
                found[atom] = None
        return found

    @cached_property
    def interval(self) -> Interval:
        low = high = 0
        for monomial, coefficient in self.terms.items():
            least = most = coefficient
            for atom in monomial:
                start, end = atom.interval
                least, *_, most = sorted((least * start, least * end, most * start, most * end))
            low, high = low + least, high + most
        return low, high

    @property
    def common_factor(self) -> int:
        """The greatest number that divides every coefficient; 0 for the zero polynomial."""
        return math.gcd(*self.terms.values())

    def split(self, atom: Atom) -> tuple[Polynomial, Polynomial] | None:
        """`start` and `step` such that this is `start + step * atom`, with `atom` in neither."""
        start = Polynomial(term for term in self.terms.items() if atom not in term[0])
        step = Polynomial(
            (m[: m.index(atom)] + m[m.index(atom) + 1 :], c) for m, c in self.terms.items() if atom in m
        )
        return None if atom in start.walk() or atom in step.walk() else (start, step)

    def map_atoms(self, mapping: Callable[[Atom], Polynomial | Atom]) -> Polynomial:
        """Replace each of `atoms` by what `mapping` gives for it."""
        images = {atom.key: image for atom in self.atoms if (image := mapping(atom)) is not atom}
        terms: list[tuple[Monomial, int]] = []
        for monomial, coefficient in self.terms.items() if images else ():
            if images.keys().isdisjoint(map(_key_of, monomial)):
                terms.append((monomial, coefficient))
                continue
            product = reduce(mul, [Polynomial.of(images.get(atom.key, atom)) for atom in monomial])
            terms += [(factors, coefficient * scale) for factors, scale in product.terms.items()]
        return Polynomial(terms) if images else self

    def substitute(self, leaves: dict[Atom, Polynomial]) -> Polynomial:
        """Replace leaves at every depth."""

        def image(atom: Atom) -> Polynomial | Atom:
            if atom.operands:
                return atom.with_operands([operand.substitute(leaves) for operand in atom.operands])
            return leaves.get(atom, atom)

        return self.map_atoms(image) if self.leaves.keys() & leaves.keys() else self

    def describe(self, leaf: Callable[[Atom], str]) -> str:
        """Readable text, in which `leaf` names the leaves."""
        parts = []
        for monomial, coefficient in sorted(self.terms.items(), key=lambda term: not term[0]):
            factors = [atom.describe(leaf) for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            parts.append(("- " if coefficient < 0 else "+ ") + "*".join(factors))
        text = " ".join(parts) or "+ 0"
        return text[2:] if text[0] == "+" else f"-{text[2:]}"

    def __str__(self) -> str:
        return self.describe(str)


def _terms(item: Polynomial | Atom | int) -> ItemsView[Monomial, int]:
    return Polynomial.of(item).terms.items()


def _number(item: Polynomial | Atom | int) -> int | None:
    return item if isinstance(item, int) else item.constant if isinstance(item, Polynomial) else None


@lru_cache(maxsize=1024)
def _constant(number: int) -> Polynomial:
    return Polynomial([((), int(number))])


def _in_order(terms: dict[Monomial, int], key: str) -> Polynomial:
    """The polynomial with these terms, which are in canonical form already, and the key for them."""
    polynomial = Polynomial.__new__(Polynomial)
    polynomial.terms, polynomial.key = terms, key
    return polynomial
